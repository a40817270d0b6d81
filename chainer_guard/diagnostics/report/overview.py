"""Boils a journal of any length down to what the page shows. It trusts no field's presence or type."""

from __future__ import annotations

import collections
from typing import Iterable, Iterator

from ...core.rundir.journal import Event
from ...core.rundir.totals import Totals, is_stop, is_validation
from .series import Series

_MOST_CURVES = 64
_MOST_VALIDATIONS = 5000
_MOST_MARKS = 1000
_MOST_TRAININGS = 50
_LARGEST = 1e100
_NOTES = ("resume", "verified", "rehearsal", "restart", "recovery", "warning", "inexact", "changed", "skipped")
# The fields of a `provenance` event, with their types.
_MADE_FROM = {"command": list, "folder": str, "seed": int, "git": dict, "packages": dict, "emulated": dict}


class FirstAndLast:
    """The first and the last of many events."""

    def __init__(self, each: int) -> None:
        self.count = 0
        self._each = each
        self._first: list[Event] = []
        self._last: collections.deque[Event] = collections.deque(maxlen=each)

    def add(self, event: Event) -> None:
        self.count += 1
        event["number"] = self.count
        (self._first if self.count <= self._each else self._last).append(event)

    def __iter__(self) -> Iterator[Event]:
        return iter([*self._first, *self._last])

    @property
    def left_out(self) -> int:
        return max(0, self.count - 2 * self._each)


class Marks:
    """Events along an axis. Of those too close together to tell apart, the first stays."""

    def __init__(self) -> None:
        self._width = 2.0**-10
        self._marks: dict[float, tuple[float, Event]] = {}

    def add(self, x: float, event: Event) -> None:
        self._marks.setdefault(x // self._width, (x, event))
        while len(self._marks) > _MOST_MARKS:
            self._width *= 2
            self._marks = {mark[0] // self._width: mark for mark in reversed(self._marks.values())}

    def __iter__(self) -> Iterator[tuple[float, Event]]:
        return iter(sorted(self._marks.values(), key=lambda mark: mark[0]))


class Plot:
    """The curves and marks of one chart."""

    def __init__(self) -> None:
        self.curves: dict[str, Series] = {}
        self.marks: dict[str, Marks] = collections.defaultdict(Marks)

    def add(self, x: float, values: object) -> None:
        if not isinstance(values, dict):
            return
        for key, value in values.items():
            if type(value) not in (int, float) or not -_LARGEST < value < _LARGEST:
                continue
            if key not in self.curves and (len(self.curves) < _MOST_CURVES or key == "main/loss" or is_validation(key)):
                self.curves[key] = Series()
            if key in self.curves:
                self.curves[key].add(x, value)


class TrainingPlot(Plot):
    """The curves of one training, and its validation values as they were reported."""

    def __init__(self) -> None:
        super().__init__()
        self.validations: dict[float, dict[str, object]] = {}
        """By iteration. A step that was redone counts once."""
        self.validations_left_out = 0

    @property
    def validation_keys(self) -> list[str]:
        return sorted({key for values in self.validations.values() for key in values})

    def add(self, x: float, values: object) -> None:
        super().add(x, values)
        if isinstance(values, dict) and (found := {key: values[key] for key in values if is_validation(key)}):
            self.validations.setdefault(x, {}).update(found)
        if len(self.validations) > _MOST_VALIDATIONS:
            del self.validations[next(iter(self.validations))]
            self.validations_left_out += 1


class Overview(Totals):
    """The totals of a whole journal, with its curves and the events worth listing, in bounded memory."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.trainings: collections.deque[TrainingPlot] = collections.deque([TrainingPlot()], maxlen=_MOST_TRAININGS)
        """Values by iteration. A run directory that is used again after a finish has more than one."""
        self.memory = Plot()
        self.listed_faults = FirstAndLast(40)
        self.notes = FirstAndLast(60)
        self.made_from: dict[str, object] = {}
        """The command, seed, commit, packages and emulated releases of the latest start."""
        self._provenance: dict[str, object] = {}
        self.first_time: float | None = None
        self.last_time: float | None = None
        self.has_inexact_child = False
        super().__init__(events)

    @property
    def is_exact(self) -> bool:
        """Whether the results are those of a run without faults. A job's are only if each child's are."""
        return not (self.counts["inexact"] or self.counts["skipped"] or self.has_inexact_child)

    def figures(self) -> dict[str, object]:
        """Return what `report --json` prints."""
        exact = self.is_exact
        resumes = sum(self.resumes.values())
        figures: dict[str, object] = {
            "state": self.state,
            "iteration": self.iteration,
            "events": sum(self.counts.values()),
            "faults": dict(self.faults),
            "restarts": self.restarts,
            "checkpoints": self.counts["checkpoint"],
            "exact": exact,
            "verified": exact and self.resumes["verified"] == resumes if resumes else None,
            "resumes": self.resumes,
            "steps_redone": self.steps_redone,
            "seconds": self.seconds,
            "seconds_lost": self.seconds_lost,
            "seconds_saved": self.seconds_saved,
        }
        if "command" in self.made_from:
            figures["made_from"] = self.made_from
        validations = [
            {"training": number, "iteration": iteration, "values": values}
            for number, training in enumerate(self.trainings, 1)
            for iteration, values in training.validations.items()
        ]
        if validations:
            figures["validation"] = validations
        return figures

    def add(self, event: Event) -> None:
        name = event["event"]
        if name == "recovery" and event.get("action") == "roll":  # Version 0.1 wrote this before each "roll-back".
            return
        if name == "start" and self._is_new_training(event) and self.trainings[-1].curves:
            self.trainings.append(TrainingPlot())
        if name == "progress" and self._comeback and self._comeback["event"] == "start":  # With nothing to resume from.
            self._mark("restart", self._comeback["iteration"], self._comeback)
        super().add(event)
        self.first_time = self.first_time or event["time"]
        self.last_time = event["time"] or self.last_time
        if name == "progress":
            self.trainings[-1].add(self.iteration, event.get("values"))
        elif name == "memory":
            self.memory.add(self.seconds, event.get("values"))
        elif name == "checkpoint":
            self.trainings[-1].marks[name].add(event["iteration"], event)
        elif name == "provenance":
            self._note_provenance(event)
        elif name == "start":
            self._note_start(event)
        elif is_stop(event) or (name == "request" and event.get("action") == "stop"):
            by_whom = "a signal" if name == "fault" else "`chainer-guard stop`"
            self.notes.add({**event, "event": "stop", "message": f"{by_whom} told the run to stop"})
        elif name == "fault":
            self.listed_faults.add(event)
            self._mark(name, self.iteration, event)
        elif name == "resume":
            self._mark("restart", self.iteration, event)
        if name in _NOTES:
            self.notes.add(event)

    def _note_provenance(self, event: Event) -> None:
        """Take up what a start was made from. If a resume differs from the start before it, list that as an event."""
        found = {name: event[name] for name, kind in _MADE_FROM.items() if isinstance(event.get(name), kind)}
        before = self._provenance
        self._provenance = found
        self.made_from = dict(found)
        changes = [change for name in ("git", "packages") for change in _changes(before.get(name), found.get(name))]
        if changes:
            self.notes.add({**event, "event": "changed", "message": f"since the last start: {'; '.join(changes)}"})

    def _note_start(self, event: Event) -> None:
        """Fall back on what every training records, in a journal that has no `provenance` event."""
        if isinstance(event.get("argv"), list):
            self.made_from.setdefault("command", event["argv"])
        if isinstance(event.get("git"), dict):
            self.made_from["git"] = event["git"]
        if isinstance(event.get("versions"), dict):
            self.made_from.setdefault("packages", event["versions"])

    def _mark(self, kind: str, iteration: int, event: Event) -> None:
        self.trainings[-1].marks[kind].add(iteration, event)
        self.memory.marks[kind].add(self.seconds, event)


def _changes(before: object, now: object) -> list[str]:
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return []
    return [
        f"{name} was {before[name]}, and is {now[name]}" for name in now if before.get(name, now[name]) != now[name]
    ]
