"""One step, and the one way back after a step or an extension has failed.

Say that the step after iteration 60 runs out of memory, and the newest snapshot is of iteration 52:

1. `heal` has the healer plan a remedy for that place, at first a plain retry.
2. `roll_back` loads the snapshot, and steps 53 to 60 are redone, with their fingerprints compared.
3. `wants_snapshot` asks for a snapshot of iteration 60, so that each further attempt costs only one load.
4. `begin` puts the remedy in force, and the step is tried again.

Only a Trainer can be rolled back in the running process. The frames of a hand-written loop are gone by the time that we
hear of its exception. So `chainer-guard run` restarts that script, and the new process loads the snapshot and redoes
the steps.
"""

from __future__ import annotations

import contextlib
import math
import traceback
from typing import Callable, Collection, Iterator

from ..._errors import CheckpointError
from ...core.rundir import events, heartbeat
from ...diagnostics.faults.recording import record_fault
from ..checkpoint.state import State
from ..state.baseline import Roots, Setup
from ..state.restore import plan_return
from . import splitting
from .cudnn import CudnnSettings
from .fingerprints import Verifier
from .finite import (
    GatheredGradients,
    GradientCheck,
    NonFinite,
    WeightsCheck,
    scales_loss_dynamically,
    warn_of_harmless_nan,
)
from .healing import FaultClass, Healer, Remedy, faults_to_heal, iterators_of
from .objects import TrainingObjects
from .restarts import Place

# For how many steps after a NaN the gradients are checked at each step, since more is likely to come.
_CAREFUL_STEPS = 1000
# For how many steps snapshots wait for a graph to be backpropagated.
_LONGEST_GRAPH = 1000
# For how many steps snapshots wait for unused gradients with NaN to be cleared.
_LONGEST_GATHERING = 1000


class RollBack(BaseException):
    """Tells the Trainer's driver that a step has failed and will be healed, past the script's `except Exception`."""


class NoSnapshot(BaseException):
    """Ends a capture that must not become a snapshot. It passes the saver, which turns an Exception into a warning."""


class Stepper:
    """Takes the steps of one training, and decides what follows when one fails."""

    verifier: Verifier
    """Compares the steps that are redone. Whoever takes the snapshots sets it before the first step."""

    def __init__(self, objects: TrainingObjects, heal: Collection[str] | None = None) -> None:
        """`heal` names the faults that a GuardedUpdater heals. Without one, only a restart can heal anything."""
        self.objects = objects
        self.healer = Healer(objects, heal or ())
        self.restarts_for_nan = heal is None and FaultClass.NON_FINITE.value in faults_to_heal(None)
        self.check = GradientCheck()
        self.fault: Exception | None = None
        """The fault that training has to be rolled back for, before anything else happens."""
        self.fault_place = Place(0)
        self.saved_at: Place | None = None
        """The step or the extension with which training goes on after a load of the newest snapshot."""
        self.snapshot_wanted_at: Place | None = None
        """A place that has failed without a remedy. It is redone only to have the state before it saved."""
        self.is_in_step = False
        """Whether a Trainer's own call of `update` is running. An extension may call that too."""
        self._place = Place(0)
        self._cudnn = CudnnSettings()
        self._is_alone = objects.ranks().size == 1
        self._has_been_inexact = False
        self._has_tried_snapshot = False

        self._heals_nan = FaultClass.NON_FINITE in self.healer.enabled
        self._checks_gradients = False
        self._careful_until: int | None = None
        self._suspect_iterations: set[int] = set()
        """The steps whose NaN in unused gradients is a fault, because it was followed by NaN in an update."""
        self._gathered = GatheredGradients(objects)
        self.has_unchecked_steps = False
        self._is_searching = False
        """Whether the weights have held NaN, and we are still looking for the step that put it there."""

        self._backward_calls: int | None = None
        """How many backward passes had been made when the last step began. It is None after a load."""
        self._forward_steps = 0
        self._carries_graphs = False

    # A step or an extension.

    def begin(self, iteration: int) -> None:
        """Get ready for the step that follows this iteration."""
        heartbeat.beat(heartbeat.STEP, iteration)
        self._place = Place(iteration)
        self.healer.wants_restart = False  # The script has dealt with the last fault, if there was one.
        if self.objects.has_custom_step:
            if self._heals_nan and self._backward_calls is None:
                self._gathered.note_cleared()
            self._forward_steps = self._forward_steps + 1 if self._only_went_forward() else 0
            self._backward_calls = self.verifier.backward_calls
        self.objects.start_step(iteration)
        if self._heals_nan:
            self._checks_gradients = self._must_check_gradients(iteration)
        if self.healer.remedies or self.healer.notes:
            self.apply_remedy(self._place)

    def apply_remedy(self, place: Place, extension: object = None) -> None:
        """Put in force whatever has been planned for this place, and the lasting remedies."""
        remedy = self.healer.remedies.get(place)
        if remedy is not None:
            self.healer.notes.update(remedy.notes)
            for name, batch_size in remedy.batch_sizes.items():
                splitting.set_batch_size(iterators_of(extension)[name], batch_size)
            if remedy.needs_room:
                splitting.free_memory(self.objects.models())
        if self.healer.notes:
            self._cudnn.apply(self.healer.notes)

    def run(self, update_core: Callable[[], object]) -> bool:
        """Call a GuardedUpdater's `update_core`, and return True. Return False if its batch is skipped instead."""
        if not self.is_in_step:  # A fault here is the calling extension's, and is healed as such.
            self.has_unchecked_steps = self._heals_nan
            update_core()
            return True
        healer = self.healer
        remedy = healer.remedies.get(self._place)
        if remedy is not None and remedy.bad_batch is not None:
            remedy.bad_batch.skip()
            self.verifier.start_new_timeline()  # The later steps may have been taken before, with that batch's NaN.
            healer.skips_in_a_row += 1
            return False

        healer.samples_per_device = None
        if self._heals_nan and not self._checks_gradients:
            self.has_unchecked_steps = True
        try:
            if remedy is None and not self._checks_gradients:
                update_core()
            else:
                self._run_watched(update_core, remedy)
        except Exception as error:
            if self.heal(error, self._place):
                raise RollBack from None
            raise

        healer.skips_in_a_row = 0
        if remedy is not None:
            healer.passed(self._place)
        if healer.notes and splitting.is_trying_whole(healer.notes, self._place.iteration):
            splitting.stop_splitting(healer.notes)
            events.recovery("whole", "the whole batch fits again", aloud=True)
        return True

    def _run_watched(self, update_core: Callable[[], object], remedy: Remedy | None) -> None:
        with contextlib.ExitStack() as stack:
            if remedy is not None and remedy.hook is not None:
                stack.enter_context(remedy.hook)
            if self._checks_gradients:
                self.check.attach(self.objects.optimizers())
                stack.callback(self.check.detach)
            update_core()
            if self._place.iteration in self._suspect_iterations:
                self.check.check_gathered(self._gathered.optimizers())
            if self._place.iteration < (self._careful_until or 0):
                self._note_gathered_nan()

    def parts_for(self, samples: int, devices: int) -> int:
        """Return into how many parts `update_core` is to split each device's share of this many samples."""
        self.healer.samples_per_device = math.ceil(samples / devices)
        return splitting.parts(self.healer.notes, self._place.iteration)

    # NaN.

    def _must_check_gradients(self, iteration: int) -> bool:
        """Return whether this step needs a check of its own, because a later check of the weights wouldn't do."""
        if self._careful_until is None:
            self._careful_until = max(iteration, self._interrupted_iteration()) + 1
        if iteration < self._careful_until:
            return True
        if not self._checks_gradients:
            return False

        # The last step was checked. See whether that can stop now.
        if self.saved_at is None or not self._is_alone or any(map(scales_loss_dynamically, self.objects.optimizers())):
            return True
        self._is_searching = False
        if self._check_weights().passes():
            return False
        self._careful_until = iteration + _CAREFUL_STEPS  # No gradient did that. The script wants it, as for a mask.
        return True

    def _interrupted_iteration(self) -> int:
        restarts = self.healer.restarts
        if restarts is None or restarts.restarted_for is None:
            return 0
        return restarts.restarted_for.iteration

    def _check_weights(self) -> WeightsCheck:
        return WeightsCheck(self.objects.optimizers())

    def finds_nan(self) -> bool:
        """Check the weights, unless every step since the last check had its own. If they are bad, set `fault`."""
        if self.has_unchecked_steps:
            # The check is no part of the script. If the GPU is failing, the script's next call will meet that.
            with contextlib.suppress(RuntimeError, MemoryError):
                self._conclude(self._check_weights())
        return self.fault is not None

    def look_at_loss(self) -> None:
        """Check the weights if the last loss that is known isn't finite. From a GPU, it comes a few steps late."""
        loss = self.verifier.last_loss
        if loss is None or math.isfinite(loss) or not self._heals_nan:
            return
        if not self.finds_nan() and not self.objects.accumulating():  # The script may have skipped its update.
            warn_of_harmless_nan()

    def _conclude(self, check: WeightsCheck) -> None:
        if check.passes():
            self.has_unchecked_steps = False
        elif self.fault is None:
            self.fault = NonFinite(f"NaN or infinity at or shortly before iteration {self._place.iteration + 1}")
            self.fault_place = self._place
            self._be_careful(self.fault)
            self._is_searching = True

    def _be_careful(self, error: Exception) -> None:
        self._careful_until = self._place.iteration + _CAREFUL_STEPS
        if not self._is_searching:  # Otherwise this fault is on record, and its step has now been found.
            record_fault(error, "retry")
            events.recovery("retry", "retry")
        self._is_searching = False

    def _note_gathered_nan(self) -> None:
        if self._heals_nan:
            self._gathered.look(self._place.iteration)

    def _suspects_earlier_steps(self, error: Exception, place: Place) -> bool:
        """Return whether NaN that a retry hasn't cured may come from gathered gradients, and if so mark their steps."""
        since = self._gathered.nan_since
        if not isinstance(error, NonFinite) or since is None or place not in self.healer.remedies:
            return False
        earlier = set(range(since, place.iteration)) - self._suspect_iterations
        self._suspect_iterations |= earlier
        return bool(earlier)

    # A fault.

    def heal(self, error: BaseException, place: Place, extension: object = None) -> bool:
        """Decide whether to roll back for this fault. If so, set `fault` and return True."""
        # The ranks of a job take each step together, so none may go back by itself.
        if not isinstance(error, Exception) or not self.healer.enabled or self.saved_at is None or not self._is_alone:
            return False
        if not self.objects.context_alive():
            return False
        if self.finds_nan():  # Which may well be the cause of this error.
            return True
        if not self._suspects_earlier_steps(error, place) and not self.healer.choose_remedy(error, place, extension):
            return False
        if isinstance(error, NonFinite) and self.healer.remedies[place].bad_batch is None:
            self._be_careful(error)
        self.fault = error
        self.fault_place = place
        return True

    def can_come_back_to(self, place: Place) -> bool:
        """Return whether redoing the steps up to this place would give a later snapshot than the newest."""
        was_tried = place in self.healer.remedies
        return self._is_alone and self.saved_at not in (None, place) and not was_tried

    def go_back_to_save(self, error: Exception, place: Place) -> None:
        self.fault = error
        self.fault_place = place
        self.snapshot_wanted_at = place

    def roll_back(self, state: State, roots: Roots, setup: Setup, *, only_if_exact: bool = False) -> bool:
        """Load the newest snapshot into the live objects. Return False, and load nothing, if a restart would be better.

        That is so if this process can't go back exactly, for instance because a generator can't be rewound.
        """
        assert self.fault is not None
        if self.fault_place != self.snapshot_wanted_at or self.healer.class_of(self.fault):
            traceback.clear_frames(self.fault.__traceback__)  # They hold arrays, which only a debugger would want.
        if self.objects.gpu_random.in_use:
            splitting.free_memory(self.objects.models())

        nan_since = self.saved_at if isinstance(self.fault, NonFinite) else None
        try:
            restore = plan_return(state, roots, setup)
        except CheckpointError:  # The objects no longer fit the snapshot, but those of a new process will.
            if only_if_exact or self.healer.leaves_to_a_restart(self.fault_place, nan_since):
                return False
            raise
        if restore.inexact:
            if only_if_exact:
                return False
            if not self._has_been_inexact and self.healer.leaves_to_a_restart(self.fault_place, nan_since):
                return False
            self._has_been_inexact = True
        redoes_steps = state.iteration < self.fault_place.iteration - self.healer.skips_in_a_row
        self._cudnn.apply({})  # Undo our changes to cuDNN's settings. `restored` makes them again.
        restore.apply()
        self.restored(roots)

        # A GPU's kernels may turn NaN into 0, so the steps before a late finding say nothing about how they should go.
        self.verifier.rolled_back(were_sound=not (self._is_searching and self.objects.gpu_random.in_use))
        self.fault = None
        events.recovery("roll-back", f"rolled back to iteration {state.iteration}", aloud=redoes_steps)
        return True

    def restored(self, roots: Roots) -> None:
        """Forget the last step, since the objects have been given a saved state."""
        self.objects.restored(roots)
        self._cudnn.apply(self.healer.notes)
        self.healer.skips_in_a_row = 0
        self.has_unchecked_steps = False
        self._gathered = GatheredGradients(self.objects)
        self._backward_calls = None

    def withdraw_remedy(self, place: Place) -> None:
        """Take back a change to cuDNN's settings that hasn't helped. The script may catch the error and go on."""
        remedy = self.healer.remedies.get(place)
        if remedy is not None and remedy.cudnn_error:
            self._cudnn.apply({})

    # Snapshots.

    def wants_snapshot(self, place: Place) -> bool:
        """Return whether to take a snapshot just before this place, because it has failed or is likely to."""
        if place == self.saved_at:
            return False
        if place == self.snapshot_wanted_at:
            return True
        if not self._has_tried_snapshot and place.extension:  # The run has resumed between two extensions.
            return bool(self.healer.enabled) and self._is_alone
        remedy = self.healer.remedies.get(place)
        if remedy is not None:
            return bool(remedy.attempts) and remedy.bad_batch is None
        notes = self.healer.notes
        return bool(notes) and not place.extension and splitting.is_trying_whole(notes, place.iteration)

    def forbids_snapshot(self) -> bool:
        """Return whether the state is unfit to go back to.

        While batches are being skipped, the trouble may lie in the weights. And no snapshot can hold a graph that the
        last step has left for a later one to backpropagate.
        """
        if self.fault is not None or self.healer.skips_in_a_row:
            return True
        return self._carries_graphs and self._may_be_within_graph()

    @contextlib.contextmanager
    def capturing(self, setup: Setup, *, finished: bool = False) -> Iterator[None]:
        """Go around a capture, and raise NoSnapshot if it has caught NaN, or a graph in use."""
        self._has_tried_snapshot = True
        if not finished and self.waits_for_clean_gradients():
            raise NoSnapshot
        check = self._check_weights() if self.has_unchecked_steps else None
        yield
        if check is not None:
            self._conclude(check)  # The capture has waited for the GPU, so this costs no further wait.
        if self.fault is not None:
            raise NoSnapshot
        if finished or not setup.graphs or not self._only_went_forward():
            return
        self._carries_graphs = True
        if self._may_be_within_graph():
            raise NoSnapshot
        message = f"a graph was kept for over {_LONGEST_GRAPH} steps with no backward pass. It is saved without it."
        events.inexact("unsaved", message, once="graph")

    def took_snapshot(self, place: Place) -> None:
        self.saved_at = place
        self.healer.forget_remedies_before(place.iteration)

    def waits_for_clean_gradients(self) -> bool:
        """Return whether the last step has left NaN in gradients that a later update may yet use."""
        self._note_gathered_nan()
        since = self._gathered.nan_since
        return since is not None and self._place.iteration < since + _LONGEST_GATHERING

    def _may_be_within_graph(self) -> bool:
        return self._only_went_forward() and self._forward_steps < _LONGEST_GRAPH

    def _only_went_forward(self) -> bool:
        """Return whether the last step neither backpropagated nor updated anything."""
        return self._backward_calls == self.verifier.backward_calls and self.objects.no_optimizer_stepped()
