"""One training in a hand-written loop: from the outermost loop that its model outlives, to that loop's end."""

from __future__ import annotations

import contextlib
import math
import time
from pathlib import Path
from typing import Any

import chainer

from ...._errors import CheckpointError
from ....core.devices.resolving import gpu_numbers
from ....core.rundir import events, heartbeat, outputs
from ....core.rundir.supervision import Supervision
from ....diagnostics.watchers import crash
from ....diagnostics.watchers.errors import warn_on_error
from ....diagnostics.watchers.memory.monitor import Monitor
from ...checkpoint.options import CheckpointOptions
from ...checkpoint.state import State
from ...session.healing import Place
from ...session.identity import Identity
from ...session.objects import TrainingObjects
from ...session.placement import Origin
from ...session.session import Session
from ...session.step import Stepper
from ...session.training import roots_of
from ...state import generators, streams, tracking
from ...state.baseline import Roots
from ...state.capture import survey
from ...state.decoding import plain_value
from ...state.kinds import as_root, rules_for
from ...state.tracking import LeaveLoop, OpenLoop
from ...state.variables import locals_of
from .openings import FirstValues, lend_weights
from .optimizers import OptimizerRegistry, of_class
from .position import line_of
from .savepoints import SavePoints
from .stack import LoopStack

ABOUT = "loop"
"""The key under which a checkpoint's description names the loop."""
_BEARABLE_PAUSE = 5.0


class LoopTraining:
    """The training in a hand-written loop. Its iteration counts the passes in which an optimizer has stepped.

    It is made as the first pass of a loop that may train begins, and is opened once the loop does train. A pass's
    *head* is the moment before its first statement.

    Snapshots are taken at the head of a pass that follows an optimizer's step, when no graph is being built.
    """

    session: Session

    def __init__(self, loop: OpenLoop, registry: OptimizerRegistry, optimizers: dict[int, chainer.Optimizer]) -> None:
        self._registry = registry
        self.models_before = len(registry)
        self._optimizers = {self._name(number): optimizer for number, optimizer in optimizers.items()}
        self._stepping = list(optimizers.values())
        self._objects = TrainingObjects(optimizers=self._stepping)
        self._objects.keeps_gradients = True
        self._stepper = Stepper(self._objects)
        self.stack = LoopStack(loop, self._objects)
        self._length = streams.items_left(loop.iterator)
        self._progress: dict[str, Any] = {"iteration": 0, "heads": 0}
        self._is_open = False
        self._is_over = False
        self._has_stepped = False
        self._is_clean = False
        self._route: list[dict[str, Any]] = []
        """The saved positions, while the script is on its way back to them."""
        self._arrived = 0
        self._saved_idle_runs: dict[str, int] = {}
        self._last_pause = math.inf
        self._paused_at = 0.0
        self._exits = contextlib.ExitStack()
        # Whether an optimizer that the script has dropped is still alive depends on the garbage collector.
        held = set(map(id, self.stack.find_variables(of_optimizers=False))) if len(optimizers) > 1 else ()
        if kept := {name: optimizer for name, optimizer in self._optimizers.items() if id(optimizer.target) in held}:
            self._optimizers = kept
            self._stepping[:] = kept.values()
        reached = self.stack.find_variables()
        self._objects.scope_numbers.keep()
        self._points = SavePoints(self.stack, reached)
        self._setup = survey(roots_of(self, self._stepper))
        self._identity = Identity.of(roots_of(self, self._stepper), is_loop=True)
        self.stack.forget_variables()
        self._generators = [
            *generators.GLOBAL.values(),
            *(v for v in reached if rules_for(type(v)).kind == "generator"),
        ]
        self._first_values = FirstValues(loop.frame)

    # What the session asks.

    def iteration(self) -> int:
        return self._progress["iteration"]

    def total(self) -> int | None:
        """Return the expected number of steps, or None until the outermost loop has completed a pass."""
        outermost = self.stack.positions[0]
        if len(self.stack.positions) == 1:
            passes = outermost.loop.passes
            steps = self.iteration()
        else:
            passes = outermost.loop.passes - 1
            steps = outermost.opening["iteration"] if outermost.opening else 0
        return round(self._length * steps / passes) if self._length and passes else None

    def roots(self) -> Roots:
        stack = self.stack
        if self._is_open:
            stack.find_variables()
        at_head = None if self._is_over else stack.positions[-1]
        loops = [position.saved(at_head=position is at_head) for position in stack.positions]
        self._progress.update(loops=loops, direct=sorted(stack.direct), outer=sorted(stack.outer))
        self._progress.update(idle_runs=tracking.idle_runs())
        self._progress.update(unfit=sorted(self._points.unfit), left_out=self._points.left_out)
        return {
            "model": {name: optimizer.target for name, optimizer in self._optimizers.items()},
            "optimizer": {name: as_root(optimizer) for name, optimizer in self._optimizers.items()},
            "trigger": {"training": self._length},
            "progress": {"loops": self._progress},
        }

    def observation(self) -> dict[str, Any]:
        variables = locals_of(self.stack.frames()[-1]).items()
        return {name: value for name, value in variables if "loss" in name and isinstance(value, chainer.Variable)}

    def load_stock(self, path: Path) -> list[str]:
        raise CheckpointError(f"{path} is not a checkpoint of chainer-guard. A loop can't resume from stock snapshots.")

    # What the script does.

    def open(self, supervision: Supervision, name: list[Any]) -> None:
        """Open the session. This happens at the first step, or at the first head if an earlier start trained here."""
        self.session = session = Session(self, self._stepper, CheckpointOptions(), supervision.directory, supervision)
        session.about[ABOUT] = name
        self._is_open = True
        self._exits.callback(self.stack.forget_variables)
        self._exits.callback(session.close)
        origin = session.locate(self._setup, self._identity)
        self._recorder = self._exits.enter_context(crash.armed(session.journal_directory))
        self._monitor = Monitor(self._gpus, lambda: 0)
        self._exits.callback(self._monitor.close)
        if origin is None or origin.state is None:
            self._start(origin)
        else:
            self._set_out(origin, origin.state, name[0])

    def entered(self, loop: OpenLoop) -> None:
        self.stack.push(loop)
        self._points.entered()
        if self._route and self._is_next_on_route():
            loop.on_head = self._jump
        elif self.stack.trains(loop):
            loop.keep_following(_only_once if self._route else self._head)

    def stepped(self, optimizer: chainer.Optimizer) -> None:
        if self._route:
            return
        self._has_stepped = self._is_clean = True
        if self._paused_at:
            self._last_pause = time.monotonic() - self._paused_at
            self._paused_at = 0.0
        if not any(optimizer is known for known in self._stepping):
            self._choose({**self._optimizers, self._name(self._registry.add(optimizer)): optimizer})
        *outer, inner = (position.loop for position in self.stack.positions)
        if inner.site.name not in self.stack.direct or any(loop.on_head is None for loop in (*outer, inner)):
            self.stack.direct.add(inner.site.name)
            self.stack.outer.update(loop.site.name for loop in outer)
            for position in self.stack.positions:
                position.loop.keep_following(self._head)
                position.measure()

    def left(self, loop: OpenLoop, error: BaseException | None) -> None:
        positions = self.stack.positions
        if self._route and error is None and len(positions) == self._arrived:
            self._give_up_route(loop)
        if len(positions) > 1:
            position = positions.pop()
            if loop.on_head is not None and not self._route:
                self._is_clean |= position.was_clean
                self._paused_at = self._paused_at or time.monotonic()
                self._beat(heartbeat.EXTENSION)
        elif self._is_open:
            with self._exits:
                self._end(loop, error)

    def _end(self, loop: OpenLoop, error: BaseException | None) -> None:
        self._is_over = True
        if error is not None:
            self.session.fail(error, Place(self.iteration()))
        elif tracking.RETURNS in loop.site.traits:
            self.session.suspend()  # Only by taking its last steps again can a restart have it return the same value.
        else:
            self._count_step()
            self.session.finish()

    def _head(self, loop: OpenLoop) -> None:
        position = self.stack.positions[-1]
        if not loop.passes:
            position.measure()
        position.was_clean = self._is_clean
        self._is_clean = False
        has_moved = self._count_step()
        if position.was_clean and self._points.is_here():
            self.session.between_steps(save=False)
            # No step may come for a long time after an epoch's last, and a signal can't wait for one.
            if self._last_pause > _BEARABLE_PAUSE and len(self.stack.positions) > 1 and loop.passes == position.length:
                self.session.snapshot(save=False)
            self.stack.forget_variables()
            self._points.watch_graphs(self._setup)
        self._begin_pass(loop, has_moved)

    def _count_step(self) -> bool:
        stepped = self._has_stepped
        self._has_stepped = False
        if stepped:
            iteration = self._progress["iteration"] = self._progress["iteration"] + 1
            self._recorder.step(iteration)
            if iteration >= self._monitor.due_iteration or time.monotonic() >= self._monitor.due_time:
                with warn_on_error("watch memory"):
                    self._monitor.sample(iteration, time.monotonic())
        return stepped

    def _begin_pass(self, loop: OpenLoop, has_moved: bool) -> None:
        progress = self._progress
        progress["heads"] += 1
        if loop.site.name in self.stack.outer:
            self.stack.positions[-1].note_opening(self._first_values, self._generators, progress["iteration"])
        self._beat(heartbeat.STEP if loop.site.name in self.stack.direct else heartbeat.EXTENSION, has_moved)
        self._objects.gpu_random.reseed(progress["heads"], "pass")

    def _beat(self, phase: int, has_moved: bool = False) -> None:
        # Unseeded generators are seeded from the beat, so passes that share an iteration must share one.
        if has_moved or heartbeat.cells[heartbeat.PHASE] != phase:
            heartbeat.beat(phase, self.iteration())
        else:
            heartbeat.pulse()

    # The way back in: each saved loop jumps to its pass, and that pass's opening statements lead to the next.

    def _set_out(self, origin: Origin, state: State, site: str) -> None:
        loop = self.stack.outermost
        saved = state.about.get(ABOUT)
        if not saved or saved[0] != site or loop.passes:
            raise CheckpointError(
                f"{origin.path} was not saved in the loop at {line_of(loop)}. Undo the change to that loop's "
                "variable or function, or start from zero with `chainer-guard run --fresh`."
            )
        progress = plain_value(state, "progress", "loops", self._setup)
        self.stack.direct = set(progress["direct"])
        self.stack.outer = set(progress["outer"])
        self._points.unfit = set(progress["unfit"])
        self._points.left_out = progress["left_out"]
        self._saved_idle_runs = progress.get("idle_runs", {})
        tracking.report_always(self.stack.direct | self.stack.outer)
        self._route = progress["loops"]
        self._destination = (origin, state)
        if len(self._route) > 1:
            lend_weights(state, {name: optimizer.target for name, optimizer in self._optimizers.items()})
        self._jump(loop)

    def _is_next_on_route(self) -> bool:
        positions = self.stack.positions
        saved = self._route[self._arrived]
        here = len(positions) - 1, positions[-1].loop.site.name, positions[-1].entry
        return here == (self._arrived, saved["site"], saved["entry"])

    def _jump(self, loop: OpenLoop) -> None:
        position = self.stack.positions[-1]
        saved = self._route[self._arrived]
        self._arrived += 1
        is_innermost = self._arrived == len(self._route)
        position.jump(saved, is_innermost=is_innermost)
        loop.keep_following(self._miss)
        if is_innermost:
            self._restore()
            if self.session.resumption.is_finished:
                raise LeaveLoop
            self._begin_pass(loop, has_moved=True)
        else:
            position.reopen(self._first_values, self._generators)
            heartbeat.beat(heartbeat.EXTENSION, position.opening["iteration"] if position.opening else 0)

    def _miss(self, loop: OpenLoop) -> None:
        self._give_up_route(loop)
        self._begin_pass(loop, has_moved=True)

    def _give_up_route(self, loop: OpenLoop) -> None:
        """Handle a pass that has ended without coming to the loop in which the run was saved."""
        if not outputs.tracker.is_edited:
            raise CheckpointError(
                f"The restart didn't come to the step that {self._destination[0].path} was saved at: the loop at "
                f"{line_of(loop)} has ended or moved on before it. Its data may have changed, or a statement on the "
                "way may depend on the weights. No file was changed. Undo that change to go on, or start "
                "from zero with `chainer-guard run --fresh`."
            )
        self._restore()
        events.inexact("resume", f"WARNING: the loop at {line_of(loop)} no longer leads to where the run was saved.")

    def _restore(self) -> None:
        origin, state = self._destination
        del self._destination
        alive = {self._name(number): optimizer for number, optimizer in self._registry.alive().items()}
        chosen, outlines = {}, state.document("#setup")
        for name, saved in state.document("#tree")["optimizer"].items():
            if name in alive:
                # A pass that was jumped over may have given the model another kind of optimizer.
                is_edited = outlines.get(f"optimizer/{name}") != self._setup.outlines.get(f"optimizer/{name}")
                chosen[name] = alive[name] if is_edited else of_class(alive[name], saved["class"])
        self._choose(chosen)
        self._route = []
        tracking.set_idle_runs(self._saved_idle_runs)
        self._start(origin)
        for position in self.stack.positions:
            position.loop.on_head = self._head
        if left_out := self._points.left_out:
            events.inexact("resume", f"WARNING: the resume may not be exact: it lacks {left_out}.")

    def _start(self, origin: Origin | None) -> None:
        self.session.start(origin)
        self.session.stop_requests.install()
        heartbeat.cells[heartbeat.IN_PASSES] = 1
        self.stack.forget_variables()
        self._beat(heartbeat.STEP)

    # The script's models.

    def _name(self, number: int) -> str:
        """Return the name under which a model is saved, such as "main" or "main-1".

        Names count from the model that was set up last before the loop, since a restart may skip earlier work.
        """
        offset = number + 1 - self.models_before
        return f"main{offset:+}" if offset else "main"

    def _choose(self, optimizers: dict[str, chainer.Optimizer]) -> None:
        self._optimizers = optimizers
        self._stepping[:] = optimizers.values()
        self._objects.follow_devices()

    def _gpus(self) -> list[int]:
        return gpu_numbers(model.device for model in self._objects.models())


def _only_once(loop: OpenLoop) -> None:
    """Leave a training loop that lies on the way to the saved one, after a single pass.

    The statements after it may need the values that a pass leaves behind.
    """
    if loop.passes:
        raise LeaveLoop
