"""Takes over the loop of `Trainer.run`, so that a step or an extension that fails can be gone back to.

Chainer offers no hook before a step or around an extension. But it reads the stop trigger, the updater's `update` and
each extension's trigger only after the last `initialize`, so proxies that are put there see every phase of the loop:

    while not stop_trigger(trainer):     _should_stop: roll back if need be, take a snapshot if one is due
        update()                         _step
        for entry in extensions:
            if entry.trigger(trainer):   _run_extension: calls the extension itself, and answers False
                ...

After a fault, the proxies do nothing for the rest of that pass. The roll-back then sets the updater's iteration back,
and Chainer's own loop redoes the steps.
"""

from __future__ import annotations

import abc
import functools
import sys
from typing import Any, Collection

import chainer
from chainer.training import Trainer, extensions

from ...core.rundir import events, heartbeat
from ...core.rundir.supervision import FAILED_EXTENSION
from ...iterators.batches import name_odd_sample
from ...updaters import GuardedUpdater
from ..session.objects import TrainingObjects
from ..session.restarts import Place
from ..session.step import RollBack, Stepper
from ..state.baseline import Roots
from ..state.kinds import as_root
from .entries import ExtensionEntry, TriggerProxy, never, scopes_of
from .stop_trigger import StopTrigger


class TrainerLoop(abc.ABC):
    """Runs the steps and extensions of one call of `Trainer.run`. A subclass says where the snapshots are kept."""

    def __init__(self, trainer: Trainer, entries: list[ExtensionEntry]) -> None:
        self.trainer = trainer
        self._updater = trainer.updater
        self._entries = entries
        self._stop_trigger = StopTrigger(trainer.stop_trigger)
        self._objects = TrainingObjects(self._updater)
        self._objects.drivers_scopes = scopes_of(trainer, entries)
        is_guarded = isinstance(self._updater, GuardedUpdater)
        self._stepper = Stepper(self._objects, self._updater._faults_to_heal if is_guarded else None)
        self._progress: dict[str, Any] = {"owed": [], "fired": False, "called": []}
        """Saved with the run. A snapshot from between two extensions lists those yet to run, under "owed"."""
        self._tolerated: Collection[str] = ()
        self._has_begun = False
        self._has_ended_early = False
        self._final_error: Exception | None = None
        """An exception that goes to the script, once the run has been redone up to it and saved there."""
        self._furthest = 0

    # What a subclass provides.

    @abc.abstractmethod
    def _between_steps(self) -> None:
        """Take the snapshot that is due, if any."""

    @abc.abstractmethod
    def _snapshot(self, extension: str, *, with_gradients: bool) -> None:
        """Take a snapshot now, just before this extension."""

    @abc.abstractmethod
    def _load_snapshot(self, *, only_if_exact: bool) -> bool:
        """Roll back to the newest snapshot, and return whether that was done."""

    def _is_worth_redoing(self, error: Exception, place: Place) -> bool:
        """Return whether to redo the run up to an error that has no remedy, so as to save its last whole step."""
        return False

    def _fail(self, error: BaseException, place: Place) -> bool:
        """End the training because of this exception. Return whether the script goes on without it being raised."""
        return False

    def _is_forgiven(self, entry: ExtensionEntry, error: BaseException) -> bool:
        return False

    # What a snapshot holds.

    def iteration(self) -> int:
        return int(self._updater.iteration)

    def roots(self) -> Roots:
        optimizers = self._updater.get_all_optimizers()
        self._progress.update(observation=self.trainer.observation, elapsed=self.trainer.elapsed_time)
        return {
            "model": {name: optimizer.target for name, optimizer in optimizers.items()},
            "optimizer": {name: as_root(optimizer) for name, optimizer in optimizers.items()},
            "iterator": self._objects.iterators(),
            "updater": {"self": as_root(self._updater)},
            "extension": {entry.name: entry.root for entry in self._entries},
            # Chainer lets no extension be called "training".
            "trigger": {
                "training": as_root(self._stop_trigger.trigger),
                **{entry.name: entry.trigger_root for entry in self._entries},
            },
            "progress": {"trainer": self._progress},
        }

    def _adopt_progress(self) -> None:
        """Give the Trainer what a load has put into `_progress`."""
        trainer = self.trainer
        trainer.observation = self._progress["observation"]
        trainer._start_at -= self._progress["elapsed"] - trainer.elapsed_time
        for entry in self._entries:
            graph = entry.extension
            if isinstance(graph, extensions.DumpGraph) and graph._flag_called and graph._original_flag is not None:
                chainer.config.keep_graph_on_report = graph._original_flag  # Its `initialize` turned this on.

    # The proxies.

    def _install_proxies(self) -> None:
        self._update = self._updater.update
        self._own_update = vars(self._updater).get("update")
        self._updater.update = self._step
        self.trainer.stop_trigger = TriggerProxy(self._stop_trigger.trigger, self._should_stop)
        for index, entry in enumerate(self._entries):
            if entry.trigger is not never:
                entry.install(functools.partial(self._run_extension, index))

    def _follow_replacements(self) -> None:
        for entry in self._entries:
            entry.follow_replacements()

    def _begin(self) -> None:
        """Let the script see the real stop trigger and `update` again. Chainer's loop has taken the proxies."""
        self._has_begun = True
        self._show_real_objects()
        if isinstance(self._updater, GuardedUpdater):
            self._updater._stepper = self._stepper

    def _show_real_objects(self) -> None:
        self.trainer.stop_trigger = self._stop_trigger.trigger
        del self._updater.update
        if self._own_update is not None:
            self._updater.update = self._own_update

    def close(self) -> None:
        if not self._has_begun:
            self._show_real_objects()
        vars(self._updater).pop("_stepper", None)
        self._objects.repeatability.close()
        for entry in self._entries:
            entry.stock.trigger = entry.trigger

    def _should_stop(self) -> bool:
        """Answer for the stop trigger, after any roll-back and any extensions that are left to run for this step."""
        if not self._has_begun:
            self._begin()
        while not self._has_ended_early:
            if self._stepper.fault is not None:
                self._roll_back()
            elif self._progress["owed"]:
                self._run_remaining()
            else:
                is_over = self._end_iteration()
                if self._stepper.fault is None:
                    return is_over
        return True

    def _end_iteration(self) -> bool:
        """Do what comes between two steps, and return whether the training is over."""
        stepper = self._stepper
        place = Place(self.iteration())
        try:
            self._between_steps()
            if stepper.fault is not None:
                return False
            is_over = self._final_error is None and self._ask_stop_trigger()
        except BaseException as error:
            if not self._absorbs(error, place):
                raise
            return False

        if self._final_error is not None and self._has_reached_final_error(place):
            self._give_up(self._final_error, place)
        elif self._final_error is not None:
            self._stop_trigger.ask(self.trainer)  # It said no at this step before. Asking may change its state.
        if is_over and not stepper.finds_nan():
            self._finish()
        return is_over

    def _ask_stop_trigger(self) -> bool:
        return self._stop_trigger.ask(self.trainer)

    def _finish(self) -> None:  # noqa: B027
        """Do what follows the last step."""

    def _step(self) -> None:
        """Take one step. If it fails and will be healed, return as usual: `_should_stop` then rolls back."""
        if self._has_ended_early:
            return
        iteration = self.iteration()
        try:
            self._stepper.begin(iteration)
            self._stepper.is_in_step = True
            self._update()
        except RollBack:
            pass
        except BaseException as error:
            name_odd_sample(error)
            if not self._absorbs(error, Place(iteration)):
                raise
        finally:
            self._stepper.is_in_step = False
            self._follow_replacements()

    def _run_remaining(self) -> None:
        """Run the rest of the extensions, after the load of a snapshot that was taken among them."""
        remaining = self._progress["owed"]
        has_fired = self._progress["fired"]
        self._progress.update(owed=[], fired=False)
        for entry in self._entries:
            if entry.name in self._progress.get("called", ()):
                entry.called_at = self._updater.iteration
        with self.trainer.reporter.scope(self.trainer.observation):
            for index, entry in enumerate(self._entries):
                if entry.name in remaining:
                    self._run_extension(index, has_fired=has_fired and entry.name == remaining[0])

    def _run_extension(self, index: int, has_fired: bool = False) -> bool:
        """Ask an extension's trigger, and call it if that fires. It returns False, so that Chainer doesn't call it."""
        stepper = self._stepper
        if stepper.fault is not None or self._has_ended_early:
            return False
        entry = self._entries[index]
        may_have_plans = stepper.healer.remedies or stepper.snapshot_wanted_at is not None or stepper.saved_at is None
        if may_have_plans and not self._arrive_at(index, has_fired):
            return False
        try:
            if has_fired or entry.trigger(self.trainer):
                self._call(index)
        except BaseException as error:
            if not self._is_forgiven(entry, error) and not self._absorbs(error, Place(self.iteration(), entry.name)):
                raise
        return False

    def _arrive_at(self, index: int, has_fired: bool) -> bool:
        """Do what an earlier failure of this extension calls for. Return whether to go on and run it."""
        entry = self._entries[index]
        place = Place(self.iteration(), entry.name)
        if self._stepper.wants_snapshot(place):
            self._snapshot_before(index, has_fired=has_fired)
        if self._final_error is not None and self._has_reached_final_error(place):
            self._give_up(self._final_error, place)
        self._stepper.apply_remedy(place, entry.extension)
        return self._stepper.fault is None

    def _snapshot_before(self, index: int, *, has_fired: bool) -> None:
        remaining = self._entries[index:]
        self._note_remaining(index, has_fired=has_fired)
        try:
            self._snapshot(remaining[0].name, with_gradients=any(entry.may_read_gradients for entry in remaining))
        finally:
            self._progress.update(owed=[], fired=False)

    def _note_remaining(self, index: int, *, has_fired: bool) -> None:
        called = [entry.name for entry in self._entries if entry.called_at == self._updater.iteration]
        self._progress.update(owed=[entry.name for entry in self._entries[index:]], fired=has_fired, called=called)

    def _call(self, index: int) -> None:
        entry = self._entries[index]
        stepper = self._stepper
        iteration = self._updater.iteration
        on_gpu = self._objects.gpu_random.in_use
        if stepper.has_unchecked_steps and entry.needs_sound_weights(self._updater, on_gpu) and stepper.finds_nan():
            return
        if entry.is_stock_snapshot:
            self._before_stock_snapshot(index)
        heartbeat.beat(heartbeat.EXTENSION, iteration)
        if on_gpu and entry.may_draw_random_numbers:
            self._objects.gpu_random.reseed(iteration, entry.name)

        try:
            if iteration <= self._furthest and entry.prints_to(sys.__stdout__):
                entry.call_silently(self.trainer)
            else:
                entry.extension(self.trainer)
        except Exception as error:
            if stepper.heal(error, Place(iteration, entry.name), entry.extension):
                return
            if not self._tolerates(entry, error):
                raise
        finally:
            self._follow_replacements()
        entry.called_at = iteration
        if stepper.healer.remedies:
            stepper.healer.passed(Place(iteration, entry.name))

    def _before_stock_snapshot(self, index: int) -> None:  # noqa: B027
        """Get ready for the script to save a snapshot of its own."""

    # A fault.

    def _tolerates(self, entry: ExtensionEntry, error: Exception) -> bool:
        """Return whether training goes on without this call. What the extension had changed so far stays."""
        if not self._objects.context_alive():
            return False
        if entry.name not in self._tolerated:
            vars(error)[FAILED_EXTENSION] = entry.name
            return False
        what = f"{entry.name} raised {type(error).__name__}"
        events.warning(f"{what}: {error}. Training goes on, and more of the same won't be mentioned.", once=what)
        return True

    def _absorbs(self, error: BaseException, place: Place) -> bool:
        """Deal with an exception that has no remedy. Return False if it is to go to the script now."""
        stepper = self._stepper
        # Ctrl-C, a signal and `sys.exit` can't wait for steps to be redone.
        if isinstance(error, Exception):
            if self._final_error is not None:  # The steps that are redone for that one have failed too.
                self._give_up(self._final_error, place)
                return True
            if self._objects.context_alive():
                if stepper.finds_nan():  # Which may well be the cause of this error.
                    return True
                if stepper.can_come_back_to(place) and self._is_worth_redoing(error, place):
                    self._final_error = error
                    stepper.go_back_to_save(error, place)
                    return True
        stepper.withdraw_remedy(place)
        return self._fail(error, place)

    def _has_reached_final_error(self, place: Place) -> bool:
        wanted = self._stepper.snapshot_wanted_at
        assert wanted is not None
        # An iteration's step comes after its extensions.
        return place == wanted or (not place.extension and place.iteration >= wanted.iteration)

    def _give_up(self, error: BaseException, place: Place) -> None:
        """End the training with an exception from earlier."""
        if not self._fail(error, place):
            raise error

    def _roll_back(self) -> None:
        error = self._stepper.fault
        assert error is not None
        place = self._stepper.fault_place
        elapsed = self.trainer.elapsed_time
        self._furthest = max(self._furthest, place.iteration - bool(place.extension))
        try:
            is_loaded = self._load_snapshot(only_if_exact=self._final_error is not None)
        except Exception as failure:
            events.warning(f"training can't go back to its last snapshot ({type(failure).__name__}: {failure}).")
            is_loaded = False
        if not is_loaded:
            self._give_up(self._final_error or error, place)
            return
        for entry in self._entries:
            entry.forget_calls()
        self._progress["elapsed"] = elapsed
        self._adopt_progress()
