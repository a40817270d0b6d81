"""A run's state and totals, added up from its journal. It trusts no field's presence or type."""

from __future__ import annotations

import collections
import contextlib
import json
import re
from pathlib import Path
from typing import Iterable

from ..system.files import replacing
from .journal import Event, JournalReader
from .paths import RunPaths

# A longer wait between two processes counts as this many seconds.
_LONGEST_PAUSE = 60.0
# The totals are written to a file once this many bytes of the journal had to be read.
_WORTH_KEEPING = 1 << 15
# With this factor, the recent pace rests on about the last fifty stretches between two samples.
_FADE = 0.98
_MISMATCHES = ("resume", "stock-snapshot", "data-differs", "state-lost", "rounding")
# These may be found before the resume that they make inexact.
_OF_THE_SET_UP = ("files", "stdin")
_NO_SETBACK = ("save", "whole", "restart")
# An Evaluator puts its own name, whatever that is, before `/main/`.
_VALIDATION = re.compile(r"/main/|(^|[/_])(val|valid|validation|test|dev|eval|evaluation)\d*([/_]|$)", re.IGNORECASE)


def loss_keys(keys: Iterable[str]) -> list[str]:
    """Return the keys that are losses, the likeliest to be the training's own first."""
    return sorted((key for key in keys if "loss" in key.lower()), key=lambda key: (key != "main/loss", key.count("/")))


def is_validation(key: str) -> bool:
    """Return whether a reported value comes from held-out data, as `validation/main/loss` and `test_accuracy` do."""
    return _VALIDATION.search(key) is not None


def is_stop(event: Event) -> bool:
    """Return whether an event tells of an orderly stop on a signal. It is journalled as a fault, but isn't one."""
    if event["event"] != "fault" or event.get("kind") != "preempted":
        return False
    # A process that was killed without a trace has this kind too.
    return event.get("action") == "stopping" or str(event.get("summary")).startswith("the run was sent")


class Totals:
    """Takes events in the order in which they were written, in constant memory.

    Time lost is how much longer the stretches with a fault took than their net progress takes at the undisturbed pace.
    """

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.state = "unfinished"
        """One of "unfinished", "finished" and "stopped". The journal alone can't tell whether the run is live."""
        self.iteration = self.restarts = 0
        self.counts: dict[str, int] = collections.Counter()
        self.faults: dict[str, int] = collections.Counter()
        """How many faults there were of each kind."""
        self._is_set_up_inexact = False
        self._is_load_inexact = False  # A warning during a load comes before that load's `resume` event.
        self.has_inexact_files = False
        """Whether the script's files or input may have differed at any time, with or without a resume."""
        self.resumes = {"verified": 0, "inexact": 0, "unverified": 0}
        """How many resumes of unfinished trainings had each verdict."""
        self._verdict: str | None = None  # The latest one's, while its training lasts.
        self.last: dict[str, Event] = {}
        """The newest event of each name."""
        self.loss: float | str | None = None
        """The last loss of the latest training."""
        self.seconds = 0.0
        """The time since the first event. Long waits between processes, as in a queue, are cut short."""
        self.seconds_disturbed = 0.0
        self._seconds_calm = 0.0
        self._steps_calm = self._steps_disturbed = self._steps_redone = self._steps_kept = 0
        self._time: float | None = None
        # The stretch that is being timed began at these seconds and this iteration.
        self._since: tuple[float, int] | None = None
        self._is_disturbed = self._has_finished = self._awaits_start = False
        self._furthest = 0
        self._recent = 0.0, 0.0
        # Where a new process seems to go on from. That is sure only once it trains: it may restore finished ones.
        self._comeback: Event | None = None
        for event in events:
            self.add(event)

    @staticmethod
    def of(directory: Path) -> Totals:
        """Return a run's totals. This is quick for any journal, since the totals so far are kept beside it."""
        paths = RunPaths(directory)
        totals = Totals()
        with open(paths.journal, "rb") as file:
            opening = file.read(64).hex()
            size = file.seek(0, 2)
        reader = JournalReader(paths.journal)
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # None are kept, or they are damaged.
            kept_for, offset, kept = json.loads(paths.totals.read_bytes())
            if kept_for == opening and offset <= size and kept.keys() == vars(totals).keys():
                vars(totals).update(kept, **{name: collections.Counter(kept[name]) for name in ("counts", "faults")})
                reader.offset = offset
        unread = size - reader.offset
        for event in reader:
            totals.add(event)
        if unread > _WORTH_KEEPING:
            # The directory may be another user's.
            with contextlib.suppress(OSError), replacing(paths.totals, durable=False) as file:
                file.write(json.dumps([opening, reader.offset, vars(totals)]).encode())
        return totals

    @property
    def outcome(self) -> str | None:
        """How the latest `run` command ended: "finished", "stopped" or "failed". None if it didn't get to say."""
        summary = self.last.get("summary", {})
        if (summary.get("time") or 0) < (self.last.get("launch", {}).get("time") or 0):
            return None
        return summary.get("outcome")

    @property
    def steps_redone(self) -> int:
        if not self._comeback:
            return self._steps_redone
        return self._steps_redone + max(0, self._furthest - self._comeback["iteration"])

    @property
    def seconds_per_step(self) -> float | None:
        return self._seconds_calm / self._steps_calm if self._steps_calm else None

    @property
    def recent_seconds_per_step(self) -> float | None:
        """The recent pace of the latest training."""
        return self._recent[0] / self._recent[1] if self._recent[1] else None

    @property
    def seconds_lost(self) -> float | None:
        if self.seconds_per_step is None and (self._steps_disturbed or (self._is_disturbed and "start" in self.last)):
            return None
        return max(0.0, self.seconds_disturbed - self._steps_disturbed * (self.seconds_per_step or 0))

    @property
    def seconds_saved(self) -> float | None:
        """The work that the last recovery kept. Without any recovery, at least that would have been done again."""
        if self.seconds_per_step is None:
            return None if self._steps_kept else 0.0
        return self._steps_kept * self.seconds_per_step

    def add(self, event: Event) -> None:
        """Count an event, after mending its `time` and `iteration`."""
        name = str(event["event"])
        time = event.get("time")
        iteration = event.get("iteration")
        if type(iteration) is not int or not 0 <= iteration < 1 << 63:
            iteration = event["iteration"] = self.iteration
        if not isinstance(time, (int, float)) or not 0 <= time < 1e11:
            event["time"] = None
        elif (gap := 0.0 if self._time is None else time - self._time) >= 0:  # A crash found later has its own time.
            self.seconds += min(gap, _LONGEST_PAUSE) if name in ("launch", "start") else gap
            self._time = time
        if name in ("progress", "finish"):
            self._reach(iteration)
            self._note_loss(event.get("values"))
            self._has_finished = name == "finish"
            self.state = "finished" if self._has_finished else "unfinished"
            self._furthest = 0 if self._has_finished else iteration
        elif name in ("launch", "restart"):
            self._launch(event)
        elif name == "start":
            self._start(event)
        elif name == "resume":
            self._resume(event)
        elif name == "fault":
            self._fault(event)
        elif name == "rehearsal":
            self._furthest = max(self._furthest, iteration)
            self._is_disturbed = True
        elif name == "recovery" and event.get("action") not in _NO_SETBACK:
            self._go_back(iteration)
        elif name == "summary" and event.get("outcome") == "finished":
            self.state = "finished"
        elif name == "summary" and event.get("outcome") == "stopped":
            self.state = "stopped"
            self.iteration = iteration or self.iteration
        self._judge_resume(name, event)
        self.counts[name] += 1
        self.last[name] = event

    def _note_loss(self, values: object) -> None:
        if isinstance(values, dict):
            losses = (values[key] for key in loss_keys(values))
            self.loss = next((loss for loss in losses if isinstance(loss, (float, int, str))), self.loss)

    def _judge_resume(self, name: str, event: Event) -> None:
        is_mismatch = name == "inexact" and event.get("reason") in _MISMATCHES
        if name == "inexact" and event.get("reason") in _OF_THE_SET_UP:
            is_mismatch = self._is_set_up_inexact = True
            self.has_inexact_files = True
        if name == "inexact" and event.get("reason") == "resume" and self._verdict is None:
            self._is_load_inexact = True
        elif name in ("launch", "restart", "start"):
            self._is_load_inexact = False
        if name in ("launch", "restart"):
            self._is_set_up_inexact = False
            self._verdict = None
        elif name == "start":
            self._verdict = None
        elif name == "resume" and not event.get("finished"):
            self._verdict = "inexact" if self._is_set_up_inexact or self._is_load_inexact else "unverified"
            self.resumes[self._verdict] += 1
        elif self._verdict == "unverified" and (name == "verified" or is_mismatch):
            self._change_verdict(self._verdict, name)
        elif self._verdict == "verified" and name == "inexact" and event.get("reason") == "resume":
            # Some of what a resume lacks shows only when a later step uses it.
            self._change_verdict(self._verdict, "inexact")

    def _change_verdict(self, old: str, new: str) -> None:
        """Count the latest resume under another verdict."""
        self.resumes[old] -= 1
        self.resumes[new] += 1
        self._verdict = new

    def _launch(self, event: Event) -> None:
        if self._since is None:
            self._since = self.seconds, 0
        if event["event"] == "restart" or "launch" in self.last or "start" in self.last:
            self.restarts += 1
            unsaved_steps = event.get("unsaved_steps")
            if type(unsaved_steps) is int:
                self._steps_redone += unsaved_steps
            # Counted now, since a script without a Trainer never says that it is back.
            self.seconds_disturbed += self.seconds - self._since[0]
            self._since = (self.seconds, self._since[1])
            self._is_disturbed = "start" in self.last
            self._comeback = {**event, "iteration": 0}
        self.state = "unfinished"
        self._awaits_start = True

    def _start(self, event: Event) -> None:
        if self._is_new_training(event):
            self._since = (self.seconds, event["iteration"])
            self._is_disturbed = False
            self._comeback = None
            self._furthest = 0
            self._recent = (0.0, 0.0)
            self.iteration = event["iteration"]
            self.loss = None
            self.last.pop("progress", None)
        else:
            self.restarts += not (self._awaits_start or self._is_same_process(event))
            self._comeback = event
            self._is_disturbed = True
        self.state = "unfinished"
        self._has_finished = False
        self._awaits_start = False

    def _is_new_training(self, start: Event) -> bool:
        """Return whether a start begins another training. A script may also drop one that hasn't finished."""
        return "start" not in self.last or self._has_finished or (self._is_same_process(start) and not self._comeback)

    def _is_same_process(self, start: Event) -> bool:
        # The pid alone isn't enough: in a container, every process may get the same.
        has_lived_on = not self._awaits_start and self.state != "stopped"
        return has_lived_on and "pid" in start and start["pid"] == self.last["start"].get("pid")

    def _resume(self, event: Event) -> None:
        self.iteration = self._steps_kept = event["iteration"]
        if self._comeback is None:  # Nothing that this journal has seen is lost.
            self._since = self.seconds, self.iteration
        self.state = "unfinished"
        self._comeback = event

    def _fault(self, event: Event) -> None:
        iteration = event["iteration"]
        if not is_stop(event):
            self.faults[str(event.get("kind"))] += 1
        if self._comeback and iteration > self._comeback["iteration"]:
            self._go_back(self._comeback["iteration"])
        if not (self._has_finished or self._comeback):
            self._furthest = max(self._furthest, iteration)
        self.iteration = iteration or self.iteration
        self.state = "stopped"
        self._is_disturbed = True

    def _go_back(self, iteration: int) -> None:
        self._steps_redone += max(0, self._furthest - iteration)
        self.iteration = self._furthest = self._steps_kept = iteration
        self.state = "unfinished"
        self._comeback = None
        self._is_disturbed = True

    def _reach(self, iteration: int) -> None:
        """End a stretch, since training stood at this iteration."""
        if self._since is not None:
            seconds = self.seconds - self._since[0]
            steps = iteration - self._since[1]
            if self._is_disturbed:
                self.seconds_disturbed += seconds
                self._steps_disturbed += steps
            elif steps > 0:
                self._seconds_calm += seconds
                self._steps_calm += steps
                self._recent = _FADE * self._recent[0] + seconds, _FADE * self._recent[1] + steps
        if self._comeback:
            self._go_back(self._comeback["iteration"])
        self._since = (self.seconds, iteration)
        self._is_disturbed = False
        self.iteration = iteration
