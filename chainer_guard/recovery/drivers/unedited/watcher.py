"""Finds out which of the script's loops train."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
from typing import Any, Callable

import chainer

from ...._errors import CheckpointError
from ....core.patches import Patch, wrap
from ....core.rundir import events, heartbeat, paths
from ....core.rundir.paths import RunPaths
from ....core.rundir.supervision import Supervision
from ....diagnostics.watchers.errors import warn_on_error
from ...checkpoint import fileformat
from ...session.job import ranks_of
from ...state import tracking
from ...state.tracking import OpenLoop
from .optimizers import OptimizerRegistry
from .training import ABOUT, LoopTraining

# A loop that has run this often without training is no longer surveyed, until an optimizer steps outside any training.
_MAX_FRUITLESS_SURVEYS = 20
_NOTICED_STEPS = 10


class LoopWatcher:
    """Hears of every marked loop and every optimizer. A loop trains once a model that it outlives has stepped in it.

    By then its first pass has changed the script's objects. So each loop that could be the outermost of a training
    is a candidate, whose objects are surveyed at its first head.
    """

    def __init__(self, supervision: Supervision) -> None:
        self._supervision = supervision
        self._registry = OptimizerRegistry()
        self._candidates: list[tuple[LoopTraining, list[Any]]] = []
        self._training: LoopTraining | None = None
        self._models_trained = 0
        self._entries: collections.Counter[str] = collections.Counter()
        """How often each loop was entered since the last training. A function may train only in its second call."""
        self._fruitless_surveys: collections.Counter[str] = collections.Counter()
        self._known = _loops_on_record(supervision)
        self._thread = threading.main_thread().ident

    def entered(self, loop: OpenLoop) -> None:
        for training in self._following():
            training.entered(loop)
        if self._training is None and not self._supervision.open_sessions:
            models_known = self._candidates[-1][0].models_before if self._candidates else 0
            if len(self._registry) > models_known:
                loop.on_head = self._consider

    def left(self, loop: OpenLoop, error: BaseException | None) -> None:
        for training in self._following():
            if training.stack.innermost is loop:
                if len(training.stack.positions) == 1:
                    self._drop(training)
                training.left(loop, error)

    def set_up(self, optimizer: chainer.Optimizer) -> None:
        self._registry.add(optimizer)
        self._fruitless_surveys.clear()
        tracking.listen(self)  # No loop that began before the first optimizer can be a training's.

    def stepped(self, optimizer: chainer.Optimizer) -> None:
        if self._supervision.open_sessions > (self._training is not None) or tracking.is_forked:
            return  # It is a Trainer's, or that of `loop`, or a fork's.
        is_ours = threading.get_ident() == self._thread
        tracking.follow_loops_around(sys._getframe())
        if self._training is None and is_ours and self._candidates and ranks_of([optimizer]).size == 1:
            number = self._registry.add(optimizer)
            self._open(next((each for each in self._candidates if number < each[0].models_before), None))
        if self._training is not None and is_ours:
            self._training.stepped(optimizer)
        elif heartbeat.cells[heartbeat.PHASE] == heartbeat.SETUP:
            self._fruitless_surveys.clear()
            _count_loose_step()

    def _following(self) -> list[LoopTraining]:
        return [training for training, _ in self._candidates]

    def _consider(self, loop: OpenLoop) -> None:
        loop.on_head = None
        site = loop.site.name
        name = [site, self._entries[site]]
        self._entries[site] += 1
        if name not in self._known and self._fruitless_surveys[site] >= _MAX_FRUITLESS_SURVEYS:
            return
        alive = self._registry.alive()
        untrained = {number: optimizer for number, optimizer in alive.items() if number >= self._models_trained}
        candidate = None
        with warn_on_error("follow a loop"):
            candidate = (LoopTraining(loop, self._registry, untrained or alive), name) if alive else None
        self._fruitless_surveys[site] += 1
        if candidate is not None:
            self._candidates.append(candidate)
            if name in self._known:
                self._open(candidate)

    def _open(self, candidate: tuple[LoopTraining, list[Any]] | None) -> None:
        if candidate is not None:
            training, name = candidate
            self._training = training
            self._candidates = [candidate]
            self._fruitless_surveys.pop(name[0], None)
            training.open(self._supervision, name)

    def _drop(self, training: LoopTraining) -> None:
        self._candidates = [each for each in self._candidates if each[0] is not training]
        if training is self._training:
            self._training = None
            self._models_trained = len(self._registry)
            self._entries.clear()


def install(supervision: Supervision) -> None:
    """Start watching the loops. Call this in the script's own process, once Chainer is imported."""
    watcher = LoopWatcher(supervision)
    parts = [
        wrap("chainer.optimizer:Optimizer.setup", _followed_by(watcher.set_up)),
        wrap("chainer.optimizer:GradientMethod.update", _followed_by(watcher.stepped)),
    ]
    Patch("hand-written loops", True, parts).install()


def _followed_by(notice: Callable[[chainer.Optimizer], None]) -> Callable[[Any], Callable[..., Any]]:
    def make(stock: Callable[..., Any]) -> Callable[..., Any]:
        def method(self: chainer.Optimizer, /, *arguments: Any, **options: Any) -> Any:
            result = stock(self, *arguments, **options)
            notice(self)
            return result

        return method

    return make


def _count_loose_step() -> None:
    """Count a step outside any session. It is the only sign of progress that such a training gives."""
    heartbeat.cells[heartbeat.LOOSE_STEPS] += 1
    heartbeat.pulse()
    if heartbeat.cells[heartbeat.LOOSE_STEPS] == _NOTICED_STEPS:
        events.warning(
            "this training is NOT saved, and a crash starts it from its beginning: its optimizer steps in a thread, "
            "among MPI ranks, or in no loop of the script that its model outlives. See chainer_guard.loop."
        )


def _loops_on_record(supervision: Supervision) -> list[Any]:
    """Return the loops in which this run's checkpoints, and the one that `--resume` names, were saved."""
    directories = RunPaths(supervision.directory).trainings()
    files = []
    if supervision.resume is not None:
        directories.append(paths.run_directory_at(supervision.resume))
        files.append(supervision.resume)
    files += [path for directory in directories for path in RunPaths(directory).saved_states()]
    names = []
    for path in files:
        with contextlib.suppress(CheckpointError, OSError):
            names.append(fileformat.read_about(path).get(ABOUT))
    return names
