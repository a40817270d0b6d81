"""Saves and resumes a Trainer, by connecting its loop to a Session."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Any

from chainer.training import Extension, Trainer, extensions

from ...core.rundir import events, paths
from ...core.rundir.supervision import Supervision
from ...core.source.ownership import is_own_module, is_stock
from ...diagnostics.faults.recording import record_fault
from ...diagnostics.watchers import crash
from ...diagnostics.watchers.errors import warn_on_error
from ...extensions.fault_handler import FaultHandler
from ..checkpoint.nodes import child_path
from ..checkpoint.options import CheckpointOptions
from ..session.findings import note_stock_snapshot
from ..session.finite import NonFinite
from ..session.restarts import Place
from ..session.session import Session
from ..state import stock
from ..state.kinds import is_guards_extension
from .entries import ExtensionEntry, by_priority, names_among, reapply_shift, require_last, speed_up_trigger
from .trainer_loop import TrainerLoop

_LIBRARY_NAMES = frozenset({"chainer_guard", "GuardError", "GuardedUpdater", "CrashCheckpoint", "guard"})


class TrainerRun(TrainerLoop):
    """One call of `Trainer.run` that has checkpoints. Making it resumes the Trainer."""

    def __init__(
        self, trainer: Trainer, checkpoint: Extension, options: CheckpointOptions, supervision: Supervision | None
    ) -> None:
        stock_entries = by_priority(trainer)
        require_last(checkpoint, stock_entries)
        entries = []
        for name, entry in stock_entries:
            if entry.extension is checkpoint or not is_guards_extension(type(entry.extension)):
                entries.append(ExtensionEntry(name, entry))
            else:  # Our watchers have no state to save, and raise nothing.
                speed_up_trigger(entry)
        super().__init__(trainer, entries)

        self.save_wanted = False
        self._objects.registered = dict(options.state)
        self._is_supervised = supervision is not None
        self._is_forgiving = False
        self._session = Session(self, self._stepper, options, paths.default_directory(trainer.out), supervision)
        self._resumed = self._session.open()
        self._is_just_resumed = self._resumed
        if self._resumed:
            self._adopt_progress()
            self._add_edited_to_remaining()
        elif trainer._snapshot_elapsed_time:
            note_stock_snapshot(f"what the script has loaded, of iteration {self.iteration()},")
        self._tolerated = names_among(self._entries, supervision.tolerate if supervision else ())
        self._install_proxies()

        # We call these ourselves, where an exception still reaches `finalize`, and not again after a resume.
        self._before_training = [entry for entry in entries if getattr(entry.stock, "call_before_training", False)]
        for each in self._before_training:
            each.stock.call_before_training = False

    def close(self) -> None:
        super().close()
        self._session.close()

    # What the session asks.

    def observation(self) -> dict[str, Any]:
        return self.trainer.observation

    def total(self) -> int | None:
        try:
            length, unit = self._stop_trigger.trigger.get_training_length()
            steps_per_unit = 1 if unit == "iteration" else self.iteration() / self._updater.epoch_detail
            return math.ceil(round(length * steps_per_unit, 3))
        except (AttributeError, TypeError, ValueError, ArithmeticError):  # It is endless, or not Chainer's own.
            return None

    def load_stock(self, path: Path) -> list[str]:
        missing = stock.load(path, self.trainer)
        for entry in self._entries:
            reapply_shift(entry.extension, self.trainer)
        self._progress["elapsed"] = self.trainer.elapsed_time
        return [name for name in missing if name != self._entries[-1].name]

    # The start.

    def _add_edited_to_remaining(self) -> None:
        """Run the edited extensions for the saved step too. The correction for one that failed may be in another."""
        remaining = self._progress["owed"]
        called = self._progress.get("called")
        if not remaining or called is None:  # The first release didn't note which had been called.
            return
        for entry in self._entries:
            prefixes = child_path("trigger", entry.name) + "/", child_path("extension", entry.name) + "/"
            is_edited = any(f"{path}/".startswith(prefixes) for path in self._session.resumption.edited)
            if is_edited and entry.name not in (*remaining, *called):
                entry.ask_again(self._updater)
                remaining.append(entry.name)

    def _begin(self) -> None:
        super()._begin()
        if self._resumed:
            for handler in self._fault_handlers():
                handler(self.trainer)  # It noted the iteration before the resume.
        elif self.iteration() == 0:
            self._call_before_training()
        self._session.stop_requests.install()

    def _call_before_training(self) -> None:
        with self.trainer.reporter.scope(self.trainer.observation):
            for entry in self._before_training:
                self._objects.gpu_random.reseed(0, "before training")
                try:
                    entry.extension(self.trainer)
                except Exception as error:
                    if not self._tolerates(entry, error):
                        raise

    def _fault_handlers(self) -> list[FaultHandler]:
        found = (entry.extension for entry in self.trainer._extensions.values())
        return [extension for extension in found if isinstance(extension, FaultHandler)]

    def _run_remaining(self) -> None:
        has_more_steps = self._stop_trigger.has_length() and not self._stop_trigger.is_past_the_end(self._updater)
        self._is_forgiving = self._is_just_resumed and self._session.resumption.is_edited and has_more_steps
        super()._run_remaining()
        self._is_forgiving = False

    def _is_forgiven(self, entry: ExtensionEntry, error: BaseException) -> bool:
        """Return whether a corrected extension misses a key that its step, from before the edit, didn't report."""
        if not self._is_forgiving or not isinstance(error, KeyError):
            return False
        events.warning(
            f"{entry.name} is left out for iteration {self.iteration()}, which was trained before the edit "
            f"(KeyError: {error})."
        )
        return True

    # Between steps.

    def _end_iteration(self) -> bool:
        if self._session.resumption.is_finished:
            if is_stock(self._stop_trigger.trigger):  # It was saved as before it fired, and may be used again.
                self._stop_trigger.ask(self.trainer)
            self._session.finish()
            return True
        return super()._end_iteration()

    def _between_steps(self) -> None:
        save = self.save_wanted
        self.save_wanted = False
        self._session.between_steps(save=save)

    def _ask_stop_trigger(self) -> bool:
        is_over = super()._ask_stop_trigger()
        if self._is_just_resumed:
            self._is_just_resumed = False
            # The script may now ask for fewer steps than are done. Otherwise a length that is passed means nothing:
            # a subclass of IntervalTrigger may use its period only for how often it looks.
            if self._session.resumption.may_have_another_end:
                return is_over or self._stop_trigger.is_past_the_end(self._updater)
        return is_over

    def _finish(self) -> None:
        with self._stop_trigger.as_before_asking():
            self._session.finish()

    def _snapshot(self, extension: str, *, with_gradients: bool) -> None:
        self._session.snapshot(save=False, before=extension, with_gradients=with_gradients)

    def _before_stock_snapshot(self, index: int) -> None:
        """Take a snapshot too, so that a script that loads its own snapshots never has a newer one than we do."""
        if self._session.ranks.size > 1:  # Ranks take snapshots only together.
            return
        entry = self._entries[index]
        self._note_remaining(index, has_fired=True)
        if entry.extension.autoload:
            self._session.save_before_autoloaded(entry.name)
        else:
            self._session.snapshot(save=False, before=entry.name)
        self._progress.update(owed=[], fired=False)

    # A fault.

    def _load_snapshot(self, *, only_if_exact: bool) -> bool:
        self.save_wanted = False
        return self._session.roll_back(only_if_exact=only_if_exact)

    def _is_worth_redoing(self, error: Exception, place: Place) -> bool:
        # A restart redoes the steps anyway. And a script that catches the error finds all as Chainer left it.
        if self._stepper.healer.restarts is not None or self._session.stop_requests.pending:
            return False
        for handler in self._fault_handlers():
            handler.note_crash(self.trainer, error)  # Now, while the failed batch is still known.
        return True

    def _fail(self, error: BaseException, place: Place) -> bool:
        self._session.fail(error, place)
        may_go_on = self._is_supervised and self._session.ranks.size == 1
        if not isinstance(error, NonFinite) or not may_go_on or _script_uses_the_library():
            return False
        if any(isinstance(entry.extension, extensions.FailOnNonNumber) for entry in self._entries):
            # A sweep may catch that extension's RuntimeError, and ours is one too.
            events.diverged("this training has diverged, and ends with an error, as its FailOnNonNumber asks.")
            return False
        self._end_diverged(error)
        return True

    def _end_diverged(self, error: NonFinite) -> None:
        """End this training only. Stock Chainer would have come to its end, and the script may have more to train."""
        self._has_ended_early = True
        diagnosis = record_fault(error, "ending this training")
        crash.write_folder(self._session.journal_directory, error)
        events.diverged(f"this training has diverged, and ends here. The script goes on.\n{diagnosis.render()}")
        # A sweep usually reads each member's result from the last observation or the last entry of its log.
        for entry in self._entries:
            with warn_on_error(f"run {entry.name} for the diverged training"):
                entry.report_one_last_time(self.trainer)
        self._session.keep_diverged()


def _script_uses_the_library() -> bool:
    """Return whether the script has imported any of our names, so that it may well catch a GuardError."""
    modules = [module for name, module in list(sys.modules.items()) if is_own_module(name)]
    return any(not _LIBRARY_NAMES.isdisjoint(getattr(module, "__dict__", ())) for module in modules)
