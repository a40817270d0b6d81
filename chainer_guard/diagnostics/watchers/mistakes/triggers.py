"""Checks for a trigger that extensions share, and for a key that nothing reports."""

from __future__ import annotations

import difflib
import math
import re
from typing import Any, Iterator

from chainer.training import Trainer, Updater, extensions, triggers

from ....core.source.ownership import is_stock
from . import user_lines
from .check import FIRST_STEPS, MistakeCheck, Watched

_FIRE_ONCE_A_STEP = {
    cls.__call__
    for cls in (triggers.IntervalTrigger, triggers.ManualScheduleTrigger, triggers.OnceTrigger, triggers.TimeTrigger)
}
_STOCK_REPORTERS = (extensions.Evaluator, extensions.MicroAverage, extensions.ParameterStatistics)
_EARLY_STOPPING = "EarlyStoppingTrigger"

# Two names this similar, as difflib measures it, are taken for a misspelling.
_MISSPELLING_RATIO = 0.85
_MAX_KEYS_SHOWN = 12


class SharedTrigger(MistakeCheck):
    """Warns of one trigger object that serves two extensions.

    Chainer's triggers remember when they were last asked, so the second extension to ask in a step always hears no.
    """

    name = "shared-trigger"

    def started(self) -> None:
        self.is_done = True
        if self.watched.trainer is None:
            return
        first_users: dict[int, str] = {}
        for user, trigger in _triggers(self.watched.trainer):
            # A trigger such as BestValueTrigger keeps its time with another one.
            clock = getattr(trigger, "_interval_trigger", trigger)
            if type(clock).__call__ not in _FIRE_ONCE_A_STEP or not is_stock(type(trigger).__call__):
                continue
            if id(clock) in first_users:
                kind = type(trigger).__name__
                self.warn(
                    user_lines.mentioning(rf"\b{kind}\("),
                    f"{first_users[id(clock)]} and {user} share one {kind}, which fires only for the first that asks "
                    "it. Make one for each.",
                )
                return
            first_users[id(clock)] = user


def _triggers(trainer: Trainer) -> Iterator[tuple[str, Any]]:
    """Yield each of a Trainer's triggers, after a description of what uses it."""
    for name, entry in trainer._extensions.items():
        yield repr(name), entry.trigger
        if type(entry.extension) in (extensions.LogReport, extensions.PlotReport):
            yield f"the summary of {name!r}", entry.extension._trigger
    yield "the Trainer's stop", trainer.stop_trigger


class UnreportedKey(MistakeCheck):
    """Warns of a key that is watched, printed or plotted, but hasn't come after everything that may report has run.

    Scripts often list columns that only some options fill, so a column counts only if it looks like a misspelling.
    """

    name = "unreported-key"

    def __init__(self, watched: Watched) -> None:
        super().__init__(watched)
        self._seen = {"epoch", "iteration", "elapsed_time"}
        # The class that reads each key.
        self._readers: dict[str, str] = {}
        # By then, every extension that may report has run once.
        self._due = {"epoch": 0.0, "iteration": 0.0}
        self._knows_all_reporters = True

    def started(self) -> None:
        trainer = self.watched.trainer
        if trainer is not None:
            for entry in trainer._extensions.values():
                self._note_extension(entry.extension, entry.trigger, trainer.updater)
            if isinstance(trainer.stop_trigger, triggers.EarlyStoppingTrigger):
                self._readers[trainer.stop_trigger.monitor] = _EARLY_STOPPING
        self.is_done = not self._readers or math.inf in self._due.values()

    def _note_extension(self, extension: Any, trigger: object, updater: Updater) -> None:
        module = str(getattr(extension, "__module__", ""))
        if type(extension) is extensions.PrintReport:
            self._readers.update(dict.fromkeys(extension._entries or (), "PrintReport"))
        elif type(extension) is extensions.PlotReport:
            self._readers.update(dict.fromkeys(extension._y_keys or (), "PlotReport"))
        elif isinstance(extension, extensions.LogReport):
            if getattr(extension, "_postprocess", None):  # That function may add keys.
                self._wait_for(extension._trigger, updater)
                self._wait_for(trigger, updater)
        elif isinstance(extension, _STOCK_REPORTERS):
            self._wait_for(trigger, updater)
        elif module.endswith(".value_observation") or not module.startswith(("chainer.", "chainer_guard.")):
            if not is_stock(extension):
                self._knows_all_reporters = False
            self._wait_for(trigger, updater)

    def _wait_for(self, trigger: Any, updater: Updater) -> None:
        if type(trigger) is triggers.IntervalTrigger:
            periods_done = _progress(updater, trigger.unit) // trigger.period
            next_firing = (periods_done + 1) * trigger.period
            self._due[trigger.unit] = max(self._due[trigger.unit], next_firing)
        elif not isinstance(trigger, triggers.BestValueTrigger):
            self._due["iteration"] = math.inf  # There is no telling when it fires.

    def stepped(self, count: int) -> None:
        trainer = self.watched.trainer
        assert trainer is not None
        updater = trainer.updater
        self._seen.update(self.watched.observation())
        self.is_done = self._seen.issuperset(self._readers)
        if self.is_done or any(due and _progress(updater, unit) < due for unit, due in self._due.items()):
            return
        has_ended_epoch = count >= 2 and getattr(updater, "is_new_epoch", False)
        if count >= FIRST_STEPS or has_ended_epoch:
            self.is_done = True
            for entry in trainer._extensions.values():
                if isinstance(entry.extension, extensions.LogReport):
                    self._seen.update(*getattr(entry.extension, "log", ()))
            self._warn_of_first_missing_key()

    def _warn_of_first_missing_key(self) -> None:
        reported = sorted(key for key in map(str, self._seen) if not key.startswith("memory/"))
        for key, reader in self._readers.items():
            if key in self._seen:
                continue
            stops_the_run = reader == _EARLY_STOPPING
            candidates = [other for other in reported if stops_the_run or other not in self._readers]
            similar = [other for other in candidates if _is_alike(key, other)]
            if similar or (stops_the_run and self._knows_all_reporters):
                subject = f"{reader} will never stop the run: it" if stops_the_run else reader
                suggestions = ", ".join((similar or reported)[:_MAX_KEYS_SHOWN])
                self.warn(
                    user_lines.mentioning(rf"['\"]{re.escape(key)}['\"]"),
                    f"{subject} reads {key!r}, which nothing has reported. Use a key that is reported: {suggestions}.",
                )
                return


def _is_alike(wanted: str, reported: str) -> bool:
    """Return whether two keys have the same name from different observers, or nearly the same name from one."""
    wanted_observer, _, wanted_name = wanted.rpartition("/")
    observer, _, name = reported.rpartition("/")
    if observer != wanted_observer:
        # "validation/main/loss" is no misspelling of "main/loss", because a validation is often optional.
        return name == wanted_name and not wanted_observer.endswith(f"/{observer}")
    similarity = difflib.SequenceMatcher(None, wanted_name, name).ratio()
    return name.startswith(wanted_name) or similarity >= _MISSPELLING_RATIO


def _progress(updater: Updater, unit: str) -> float:
    return updater.epoch_detail if unit == "epoch" else updater.iteration
