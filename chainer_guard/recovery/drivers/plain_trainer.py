"""Heals a GuardedUpdater in a Trainer that has no CrashCheckpoint, from snapshots that stay in this process."""

from __future__ import annotations

import copy
import time

from chainer.training import Trainer

from ...core.rundir import events, journal
from ..checkpoint.options import BUDGET
from ..checkpoint.schedule import Schedule
from ..checkpoint.state import State, to_host
from ..session.fingerprints import Verifier
from ..session.restarts import Place
from ..session.step import NoSnapshot
from ..session.training import roots_of
from ..state.capture import capture, survey
from ..state.kinds import is_guards_extension
from .entries import ExtensionEntry, by_priority
from .trainer_loop import TrainerLoop


class PlainTrainerRun(TrainerLoop):
    """One call of `Trainer.run` that writes no file, takes no signal and starts no process."""

    def __init__(self, trainer: Trainer) -> None:
        entries = [
            ExtensionEntry(name, entry)
            for name, entry in by_priority(trainer)
            if not is_guards_extension(type(entry.extension))
        ]
        super().__init__(trainer, entries)
        self._schedule = Schedule(BUDGET, None, time.monotonic())
        self._newest: State | None = None
        self._stepper.verifier = Verifier(None, self.iteration, self._stepper.healer.notes, self._objects.repeatability)
        self._install_proxies()

    def close(self) -> None:
        super().close()
        self._stepper.verifier.close()
        self._newest = None

    def _begin(self) -> None:
        super()._begin()
        self._objects.follow_devices()
        roots = roots_of(self, self._stepper)
        self._objects.find_variables(value for group in roots.values() for value in group.values())
        with journal.muted():  # Its warnings are about resumes. A roll-back that isn't exact says so itself.
            self._setup = survey(roots_of(self, self._stepper))

    def _between_steps(self) -> None:
        self._stepper.verifier.between_steps()
        self._stepper.look_at_loss()
        if self._schedule.snapshot_due(time.monotonic()) or self._stepper.wants_snapshot(Place(self.iteration())):
            self._snapshot("", with_gradients=False)

    def _snapshot(self, extension: str, *, with_gradients: bool) -> None:
        if self._stepper.forbids_snapshot():
            return
        started = time.monotonic()
        try:
            self._newest = self._capture(with_gradients)
            self._stepper.took_snapshot(Place(self.iteration(), extension))
        except NoSnapshot:
            pass
        except Exception as error:
            message = f"the run's state can't be copied ({type(error).__name__}: {error}), so a fault may not heal."
            events.warning(message, once=message)
        self._schedule.took(started, time.monotonic(), saved=False)

    def _capture(self, with_gradients: bool) -> State:
        models = self._objects.models() if with_gradients else self._objects.with_needed_gradients()
        with self._stepper.capturing(self._setup), journal.muted():
            state = capture(roots_of(self, self._stepper), self._setup, models)
        state.arrays = {name: copy.copy(to_host(array)) for name, array in state.arrays.items()}
        state.about["iteration"] = self.iteration()
        return state

    def _load_snapshot(self, *, only_if_exact: bool) -> bool:
        assert self._newest is not None
        if self._newest.iteration < self.iteration():
            self._schedule.lost_work(time.monotonic())
        return self._stepper.roll_back(self._newest, roots_of(self, self._stepper), self._setup)
