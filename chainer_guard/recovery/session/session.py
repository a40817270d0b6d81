"""One guarded Trainer or loop, from its resume to its last checkpoint. docs/internals/protocol.md tells the story."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

from ..._errors import CheckpointError
from ...core import provenance, stack
from ...core.cuda_errors import cuda_library, is_out_of_memory
from ...core.rundir import events, heartbeat, journal, locks, outputs
from ...core.rundir.contact import Contact
from ...core.rundir.paths import RunPaths
from ...core.rundir.supervision import Supervision
from ...diagnostics.catalogue import diagnose_kind
from ...diagnostics.faults.recording import record_fault
from ...diagnostics.watchers.curve import Curve
from ...diagnostics.watchers.errors import warn_on_error
from ...diagnostics.watchers.mistakes.check import Watched
from ...diagnostics.watchers.mistakes.watcher import MistakeWatcher
from ..checkpoint import store
from ..checkpoint.options import CheckpointOptions
from ..checkpoint.saver import Saver
from ..checkpoint.state import State, pack_document
from ..checkpoint.tiers import WRITER_PATIENCE
from ..state.baseline import Roots, Setup, values_of
from ..state.capture import capture, survey
from . import divergence, findings, identity, running_ahead
from .cost import CostWatch
from .fingerprints import Verifier
from .finite import NonFinite, WeightsCheck
from .identity import Identity
from .placement import Origin, Placement
from .rehearsal import Rehearsal
from .reported import ReportedValues
from .restarts import Place, Restarts
from .resumption import Resumption
from .signals import StopRequests
from .step import NoSnapshot, Stepper
from .training import Training, current_roots

# What may be due between two steps. These are bits of one integer, on which the ranks of a job agree.
_SNAPSHOT = 1
_SAVE = 2
_STOP = 4


class Session:
    """Everything between the steps of one training: its resume, its snapshots, its stop and its last checkpoint.

    Call `open`, then `between_steps` before each step, then `finish` or `fail`, and in any case `close`.
    """

    def __init__(
        self,
        training: Training,
        stepper: Stepper,
        options: CheckpointOptions,
        default: Path,
        supervision: Supervision | None,
    ) -> None:
        if supervision is not None:
            options = replace(options, every=supervision.every or options.every, keep=supervision.keep or options.keep)
        self._training = training
        self._iteration = training.iteration
        self._options = options
        self._stepper = stepper
        self._objects = stepper.objects
        self._supervision = supervision
        self._is_supervised = supervision is not None
        self._default = default
        self.ranks = self._objects.ranks()
        self.stop_requests = StopRequests()
        self.resumption = Resumption(training, stepper, is_supervised=self._is_supervised)
        self.about: dict[str, Any] = {}
        """Entries that the driver adds to each checkpoint's description."""
        self._exits = contextlib.ExitStack()
        self._saver: Saver | None = None
        self._mistakes = MistakeWatcher()
        self._reported = ReportedValues(training, Curve(self._mistakes.sampled))
        self._cost = CostWatch()
        self._verifier: Verifier | None = None
        self._rehearsal: Rehearsal | None = None
        self._nan_has_come_back = False
        self._pid = os.getpid()
        self._stop_deadline: float | None = None
        self._running_ahead_to: int | None = None
        """The iteration at which to leave, once a clean stop has been saved."""
        self._stopped_at: int | None = None
        """Where that stop was saved. The steps after it don't count as lost."""

    def open(self) -> bool:
        """Take the directory and resume. Return whether there was something to resume from."""
        return self.start(self.locate())

    def locate(self, setup: Setup | None = None, which: Identity | None = None) -> Origin | None:
        """Do the first half of `open`. If the first step has passed, the arguments must be from before it."""
        with self._closed_on_error():
            self._choose_directory(which)
            return self._locate(setup)

    def start(self, origin: Origin | None) -> bool:
        """Do the second half of `open`, once the script has made everything that `origin` holds."""
        with self._closed_on_error():
            return self._start(origin)

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _choose_directory(self, which: Identity | None) -> None:
        """Work out which of the run's trainings this is, and so which directory it has."""
        if which is None:
            self._objects.find_variables(values_of(self._roots()))
        self._identity = which or Identity.of(self._roots(), out=str(self._default))
        supervision = self._supervision
        self.placement = Placement(self._identity, self._options, self._default, self.ranks, supervision)
        self.directory = self.placement.directory
        self._number = supervision.trainers_started if supervision else 0
        outputs.tracker.approach(self.directory, self._identity.label, self._identity.beginning)
        self.journal_directory = self.ranks.directory(supervision.directory) if supervision else self.directory

    def _locate(self, setup: Setup | None) -> Origin | None:
        """Lock the directory, note what the set-up has built, and read the checkpoint to resume from, if any."""
        self._take_directory()
        self._exits.enter_context(journal.opened(self.journal_directory, self._iteration))
        self._contact = Contact(self.journal_directory, ("save",) if self._is_supervised else ("save", "stop"))
        self._exits.callback(self._contact.close)
        self._objects.follow_devices()
        if self._supervision is not None:
            self._exits.enter_context(self._supervision.in_session())
        self._is_unedited_loop = setup is not None
        self.setup = setup or survey(self._roots())
        outputs.tracker.note_set_up(self.setup.outlines)
        origin = self.placement.origin()
        self._versions = stack.versions()
        events.start(self._versions, None if self._is_supervised else provenance.git_state(sys.argv[0]))
        return origin

    def _start(self, origin: Origin | None) -> bool:
        """Load the origin, put the script's files back to it, and get ready to save. Return whether it was loaded."""
        self._verifier = Verifier(
            RunPaths(self.directory).fingerprints,
            self._iteration,
            self._stepper.healer.notes,
            self._objects.repeatability,
        )
        self._stepper.verifier = self._verifier
        with self.placement.making_room():
            resumed = origin is not None and self.resumption.resume(
                origin, self.setup, self._identity, self.directory, self.journal_directory
            )
        if self._supervision is not None and self._supervision.restarts and self.ranks.size == 1:
            restarts = self._stepper.healer.restarts = Restarts(self.journal_directory, self.directory)
            if resumed:
                restarts.read_journal()
                self._stepper.snapshot_wanted_at = restarts.interrupted_at
        moment = _moment_of(origin.state) if origin and resumed else None
        outputs.tracker.start(self._iteration(), moment, is_finished=self.resumption.is_finished)
        self._exits.callback(lambda: outputs.tracker.end(self._iteration()))
        if resumed and origin is not None and origin.state is not None:
            self._pass_nested_trainings(origin.state.about)
        self._arrived_at = self._snapshot_at = self._began_at = self._iteration()
        self._began_time = time.monotonic()
        if self._supervision is not None and self._supervision.rehearse:
            self._rehearsal = Rehearsal(self._arrived_at, time.monotonic(), by_clock=self.ranks.size == 1)
        self.ranks.begin(self._arrived_at)
        # Ranks need a checkpoint in common from the start, and remove old ones only by agreement.
        self._needs_file = self.ranks.size > 1 and (origin is None or origin.path.parent != self.directory)
        self._needs_file |= origin is not None and not origin.path.exists()  # It was set aside with its run.
        keep = store.KEEP_ALL if self.ranks.size > 1 else self._options.keep
        self._setup_document = pack_document(self.setup.outlines)
        if not self.resumption.is_finished:
            self._saver = Saver(self.directory, self._options, keep, self._objects.context_alive)
            self._exits.callback(self._mistakes.close)
            trainer = getattr(self._training, "trainer", None)
            watched = Watched(self._objects.optimizers, self._training.observation, trainer)
            self._mistakes.start(watched, self._arrived_at)
        return resumed

    def _pass_nested_trainings(self, about: dict[str, Any]) -> None:
        """Go on counting from the last Trainer that this training had started, as an extension that fits a probe does.

        Otherwise the next of those would be taken for the first.
        """
        last = about.get("last_nested")
        if last and self._supervision is not None and about.get("run_id") == self.placement.run_id:
            self.placement.pass_nested(last)
            self._supervision.trainers_started = last
            heartbeat.cells[heartbeat.TRAINER] = last

    def _take_directory(self) -> None:
        try:
            self._exits.enter_context(locks.training_in(self.directory))
        except OSError as error:
            journal.say(f"WARNING: can't write in {self.directory} ({error.strerror}). Training goes on, NOT saved.")
        heartbeat.beat(heartbeat.SAVING, self._iteration())
        if not locks.wait_for_writer(self.directory, WRITER_PATIENCE):
            raise CheckpointError(
                f"An earlier run is still writing its checkpoint in {self.directory}. Check the disk."
            )
        store.remove_partial_files(self.directory)

    def _roots(self) -> Roots:
        return current_roots(self._training, self._stepper)

    def save_before_autoloaded(self, extension: str) -> None:
        """Save just before the script writes a snapshot that its next start will load, which alone can't be exact."""
        events.script_snapshot(self.directory)
        is_first = not RunPaths(self.directory).checkpoints()
        self.snapshot(save=True, before=extension)
        if is_first:
            self._save_and_wait(whole=False)

    def between_steps(self, *, save: bool) -> None:
        """Take whatever snapshot is due. This is also where a signal takes effect."""
        saver = self._saver
        now = time.monotonic()
        assert saver is not None and self._verifier is not None
        self._verifier.between_steps()
        if self._running_ahead_to is not None:
            if self._iteration() >= self._running_ahead_to or not self.stop_requests.pending:
                self._leave()
            return
        self._stepper.look_at_loss()
        if self._stepper.fault is not None:
            return
        if (iteration := self._iteration()) > self._arrived_at:
            self._reported.record(iteration, self._verifier)
        self._mistakes.between_steps(iteration)
        if request := self._contact.poll(now, iteration):
            save = True
            if request == "stop":
                self.stop_requests.pending = self.stop_requests.pending or signal.SIGTERM
        if saver.tier.busy:
            saver.poll()
        if not save and not saver.tier.busy:
            save = saver.schedule.save_due(now, failing=saver.outcomes.failure is not None)
        save = save or self._needs_file
        self._needs_file = False
        due = save * _SAVE | saver.schedule.snapshot_due(now) * _SNAPSHOT | bool(self.stop_requests.pending) * _STOP
        if self._rehearsal is not None:
            due = self._rehearse(self._rehearsal, due, now)
        if self._stepper.wants_snapshot(Place(iteration)):
            due |= _SNAPSHOT
        due = self.ranks.agree(due)
        if due & _SAVE:
            self.ranks.prune(self.directory, self._options.keep)
        if due & _STOP:
            if self.ranks.everywhere(not self._delays_stop(now)):
                self._stop()
        elif due and self._job_waits_for_clean_gradients():
            self._needs_file = bool(due & _SAVE)
        elif due:
            if not self._stepper.forbids_snapshot():
                self._snapshot_with_values(save=bool(due & _SAVE))
            self._needs_file = bool(due & _SAVE) and self._stepper.forbids_snapshot()

    def _job_waits_for_clean_gradients(self) -> bool:
        """Return whether any rank of an MPI job has NaN in gradients that it is gathering. This is a collective.

        No rank may take a snapshot then, since they have to keep one in common. A single process finds such NaN
        when it captures its state.
        """
        return self.ranks.size > 1 and not self.ranks.everywhere(not self._stepper.waits_for_clean_gradients())

    def _snapshot_with_values(self, *, save: bool) -> None:
        copies = self._reported.start_copies()
        if self.snapshot(save=save) and copies and self._iteration() > self._arrived_at:
            self._reported.record_copies(self._iteration(), copies)

    def _rehearse(self, rehearsal: Rehearsal, due: int, now: float) -> int:
        assert self._saver is not None
        moment = self._iteration(), now, self._training.total()
        if rehearsal.kill_due(*moment, self._snapshot_at) and self.ranks.everywhere(not due & _STOP):
            self._saver.flush()
            self.ranks.everywhere(True)
            rehearsal.kill()
        if rehearsal.save_due(*moment):
            return due | _SAVE
        return due & ~_SNAPSHOT if rehearsal.has_saved else due

    def snapshot(self, *, save: bool, before: str = "", finished: bool = False, with_gradients: bool = False) -> bool:
        """Take a snapshot, and return whether that worked. `before` names the extension that comes next, if any."""
        assert self._saver is not None
        stepper = self._stepper
        if not finished and stepper.forbids_snapshot():
            return False
        place = Place(self._iteration(), before)
        heartbeat.beat(heartbeat.SAVING, place.iteration)
        self._saver.poll()
        self._objects.repeatability.announce()
        if not self._saver.tier.has_memory:  # Then a file is the only way back, so write those that healing needs.
            is_first = stepper.saved_at is None and bool(stepper.healer.enabled)
            save = save or is_first or stepper.wants_snapshot(place)
        started = time.monotonic()
        try:
            is_taken = self._saver.take(lambda: self._capture(save, finished, with_gradients), save=save)
        except NoSnapshot:
            return False
        finally:
            self._cost.seconds_saving += time.monotonic() - started
        if is_taken:
            stepper.took_snapshot(place)
        elif self._saver.has_diverged and stepper.restarts_for_nan and self._is_supervised:
            self._restart_for_nan(place, finished)
        return is_taken

    def _restart_for_nan(self, place: Place, finished: bool) -> None:
        """Restart once for NaN in the weights, in case it was an accident. If it comes back, the script goes on."""
        stepper = self._stepper
        if self.stop_requests.pending or WeightsCheck(self._objects.optimizers()).passes():
            return
        if stepper.saved_at is not None and not self._nan_has_come_back:
            if stepper.healer.leaves_to_a_restart(place, nan_since=stepper.saved_at):
                self.fail(NonFinite(f"NaN or infinity in the weights at iteration {place.iteration}"), place)
            self._nan_has_come_back = True
        if finished:
            events.diverged("this training has diverged: it ends with NaN or infinity in its weights.")
            self.keep_diverged()

    def keep_diverged(self) -> None:
        """Save how a diverged training ends, since the script goes on and a restart must get past it."""
        if self.ranks.size > 1:
            return
        with warn_on_error("save the end of the diverged training"):
            heartbeat.beat(heartbeat.SAVING, self._iteration())
            roots = self._roots()
            state = capture(roots, self.setup, self._objects.accumulating())
            self._describe(state, roots, save=True, finished=True)
            divergence.save(state, self.directory)
        self._objects.gpu_random.reseed(self._iteration(), "finished")
        heartbeat.beat(heartbeat.SETUP, self._iteration())

    def _capture(self, save: bool, finished: bool, with_gradients: bool) -> State:
        roots = self._roots()
        models = list(roots["model"].values()) if with_gradients else self._objects.with_needed_gradients()
        with self._stepper.capturing(self.setup, finished=finished):
            state = capture(roots, self.setup, models)
        if not self._is_unedited_loop:  # That watches its graphs itself, and can fall back to an enclosing loop.
            self.setup.watch_graphs()
        self._cost.check(state)
        self._describe(state, roots, save=save, finished=finished)
        return state

    def _describe(self, state: State, roots: Roots, *, save: bool, finished: bool) -> None:
        """Add what a resume needs beside the objects: the set-up, the script's files, and which training this is."""
        state.arrays["#setup"] = self._setup_document
        moment = outputs.tracker.moment(self._iteration(), is_saved=save)
        if moment is not None:
            state.arrays[outputs.ARRAY] = pack_document(moment)
        self._snapshot_at = self._iteration()
        state.about[identity.ABOUT] = vars(self._identity)
        if self._supervision is not None and self._supervision.trainers_started > self._number:
            state.about["last_nested"] = self._supervision.trainers_started
        state.about.update(
            iteration=self._iteration(),
            finished=finished,
            time=time.time(),
            versions=self._versions,
            devices=findings.devices_of(roots),
            run_id=self.placement.run_id,
            source=self.placement.source,
            ranks=self.ranks.size,
            rehearsed=self._rehearsal is not None,
            history=self._verifier and self._verifier.timeline,
            **self._objects.repeatability.describe(),
            **self.about,
        )

    def _delays_stop(self, now: float) -> bool:
        """Return whether to take another step before a stop, so that NaN in unused gradients may be cleared."""
        if self._stop_deadline is None:
            self._stop_deadline = now + running_ahead.MAX_SECONDS
        return now < self._stop_deadline and self._stepper.waits_for_clean_gradients()

    def _stop(self) -> None:
        """Save, and give the waiting signal its effect."""
        self._stop_deadline = None
        self.stop_requests.saving()
        number = self.stop_requests.pending = self.stop_requests.pending or signal.SIGTERM
        self._save_and_wait(whole=not self._job_waits_for_clean_gradients())
        if number != signal.SIGINT and not self._is_supervised:
            record_fault(diagnose_kind("preempted", f"the run was sent {signal.Signals(number).name}"))
        self._say_saved()
        if not self._run_ahead():
            self._leave()

    def _run_ahead(self) -> bool:
        """Arrange for a few more steps by which the resume can be checked, and return whether there will be any."""
        assert self._saver is not None
        iteration = self._iteration()
        is_saved = self._saver.outcomes.saved == iteration > self._began_at
        if not (is_saved and self._is_supervised and self.ranks.size == 1 and self.stop_requests.can_interrupt()):
            return False
        seconds_training = time.monotonic() - self._began_time - self._cost.seconds_saving
        last = running_ahead.last_iteration(
            iteration, self._training.total(), seconds_training / (iteration - self._began_at)
        )
        if last == iteration:
            return False
        self._running_ahead_to = last
        self._stopped_at = iteration
        self.stop_requests.interrupt_after(running_ahead.MAX_SECONDS)
        return True

    def _leave(self) -> None:
        """Give the waiting signal its effect. This returns if the script's own handler does."""
        if self._running_ahead_to is not None:
            self._running_ahead_to = None
            self._objects.context_alive()  # This waits for a GPU, so that the last fingerprints arrive.
        try:
            self.stop_requests.deliver()
        except BaseException:
            self.release()
            raise
        self._stopped_at = None

    def roll_back(self, *, only_if_exact: bool) -> bool:
        """Return the live objects and the script's files to the newest snapshot. Return whether that was done."""
        assert self._saver is not None
        state = self._saver.tier.newest()
        if state is None:
            newest_file = store.newest(self.directory, tidy=False)
            if newest_file is None:
                return False
            _, state = newest_file
        if state.iteration < self._iteration():
            self._saver.schedule.lost_work(time.monotonic())
        heartbeat.beat(heartbeat.SAVING, self._iteration())
        if not self._stepper.roll_back(state, self._roots(), self.setup, only_if_exact=only_if_exact):
            return False
        outputs.tracker.roll_back(_moment_of(state))
        self._arrived_at = self._iteration()
        return True

    def fail(self, error: BaseException, place: Place) -> None:
        """Write the newest snapshot to disk, since an exception at this place ends the training."""
        if self._saver is None or os.getpid() != self._pid:
            return
        if self._running_ahead_to is not None and isinstance(error, Exception):
            self._leave()  # The stop may be the cause: a scheduler signals the script's workers too.
        try:
            if self.stop_requests.impatient:
                self.release(wait=False)
                return
            self.stop_requests.saving()
            if isinstance(error, Exception) and not self._is_supervised:
                record_fault(error)
            if self.ranks.size > 1:  # No other rank has this step: the writer saves the snapshots that they share.
                self.release(wait=False)
                return
            if self._stepper.healer.wants_restart:
                Restarts.announce()
            if self._is_supervised and not self.stop_requests.pending:
                by_machine = is_out_of_memory(error) or cuda_library(error) is not None
                events.interrupted(self.directory, place.iteration, place.extension, by_machine=by_machine)
            self._save_and_wait(whole=False)
            self._say_saved()
        except Exception as ours:  # The user's exception is the one that must come through.
            events.warning(f"the last snapshot could NOT be saved ({type(ours).__name__}: {ours}).")
            self.release(wait=False)
        finally:
            self.release(wait=not self.stop_requests.impatient)
            self.ranks.abandon(error)
        if self._stepper.healer.wants_restart and self._supervision is not None and isinstance(error, Exception):
            self._supervision.leave(error)

    def finish(self) -> None:
        assert self._verifier is not None
        self.stop_requests.saving()
        self._stopped_at = None
        self._verifier.finish()
        if self.resumption.unused_edits and self._iteration() == self._began_at:
            findings.say_too_late(self.resumption.unused_edits)
        if not self.resumption.is_finished:
            self._save_and_wait(whole=True, finished=True)
            self.ranks.everywhere(True)  # Until all have written, the last file isn't common.
            self.ranks.prune(self.directory, self._options.keep)
            events.finish()
        self._objects.gpu_random.reseed(self._iteration(), "finished")
        self.placement.note_finished()
        heartbeat.cells[heartbeat.HAS_FINISHED] = 1
        self.release()
        if self.stop_requests.pending:
            self.placement.note_script_unfinished()
            self.stop_requests.deliver()

    def suspend(self) -> None:
        """End the training so that a restart goes on from the newest snapshot, and not from its end."""
        assert self._verifier is not None
        self.stop_requests.saving()
        self._verifier.close()
        self._save_and_wait(whole=False)
        events.finish()
        heartbeat.cells[heartbeat.HAS_FINISHED] = 1
        self.release()
        self.stop_requests.deliver()

    def _save_and_wait(self, *, whole: bool, finished: bool = False) -> None:
        assert self._saver is not None
        heartbeat.beat(heartbeat.SAVING, self._iteration())
        if whole:
            self.snapshot(save=True, finished=finished)
        self._saver.flush()

    def _say_saved(self) -> None:
        assert self._saver is not None
        if self._saver.outcomes.saved is not None and self._saver.outcomes.failure is None and not self._is_supervised:
            journal.say(f"saved iteration {self._saver.outcomes.saved} in {self.directory}. Run again to resume.")

    def release(self, *, wait: bool = True) -> None:
        """Stop saving, and give the signals back."""
        saver = self._saver
        self._saver = None
        try:
            if self._verifier is not None:
                self._verifier.close()
            if saver is not None and os.getpid() == self._pid:
                saver.tier.close(wait=wait)
        finally:
            self.stop_requests.uninstall()
            heartbeat.beat(heartbeat.SETUP, self._stopped_at or self._iteration())

    def close(self) -> None:
        self.release(wait=False)
        self._objects.repeatability.close()
        self._exits.close()


def _moment_of(state: State | None) -> outputs.Moment | None:
    """Return what a snapshot says about the script's files."""
    if state is not None and outputs.ARRAY in state.arrays:
        return outputs.Moment(*state.document(outputs.ARRAY))
    return None
