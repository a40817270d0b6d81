"""What a command has been through, for its closing line and its notifier."""

from __future__ import annotations

import collections
import contextlib
from pathlib import Path

from ...core.rundir import children, events, journal
from ...core.rundir.paths import RunPaths
from ...core.rundir.record import RunRecord
from ...core.rundir.totals import Totals, is_stop
from ...core.rundir.units import some

_LONGEST_NEWS = 300
_VERDICTS = {"verified": "verified", "inexact": "NOT exact", "unverified": "not verified (no step to compare)"}


class _Followed:
    """One journal, read from where it ended when this command began."""

    def __init__(self, directory: Path, offset: int) -> None:
        self.new_events = journal.JournalReader(RunPaths(directory).journal, offset)
        self.totals = Totals()


class Summary:
    """Follows the journals of a run and its children, and so also learns of the faults that heal in place."""

    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        self._followed = {directory: _Followed(directory, _journal_size(directory)) for directory in self._runs()}
        self._labels: dict[str, None] = {}
        self._saved: int | None = None
        self._untold: collections.Counter[str] = collections.Counter()
        self._latest: dict[str, str] = {}
        self.last_interruption: journal.Event | None = None
        """The event of the exception that ended the script's newest training, if one did."""

    def catch_up(self) -> Totals:
        """Read the new events, and return the totals of the run itself, without its children."""
        for directory in self._runs():
            followed = self._followed.setdefault(directory, _Followed(directory, 0))
            with contextlib.suppress(OSError):  # There is no journal yet, or the disk is full.
                for event in followed.new_events:
                    followed.totals.add(event)
                    self._notice(event, directory)
        return self._followed[self._paths.directory].totals

    def news(self) -> list[str]:
        """Return a line for each kind of trouble since the last call."""
        self.catch_up()
        lines = []
        for kind, count in self._untold.items():
            times = f" {count} times, last" if count > 1 else ""
            lines.append(f"{kind}{times} {self._latest[kind]}")
        self._untold.clear()
        return lines

    def close(self, outcome: events.Outcome, status: int, iteration: int) -> str:
        """Journal the totals, and return the closing line. `iteration` is where the script last stood."""
        self.catch_up()
        every = [followed.totals for followed in self._followed.values()]
        # If the whole job was killed, each of its processes has recorded that one fault.
        vanished = [totals.faults.get("preempted", 0) for totals in every]
        faults = sum(sum(totals.faults.values()) for totals in every) - sum(vanished) + max(vanished)
        redone = sum(totals.steps_redone for totals in every)
        lost = sum(map(_seconds_lost, every))
        events.summary(outcome, faults, redone, lost)
        how = ""
        if outcome == "stopped":
            how = f" ({self._prospect(iteration)})"
        elif outcome == "failed":
            how = f" with status {status}"
        kinds = f" ({', '.join(self._labels)})" if faults else ""
        figures = f"{some(faults, 'fault')}{kinds}, {some(redone, 'step')} redone, {lost:.1f} s lost"
        return f"{outcome}{how}: {self._children()}{figures}{self._proof(every)}"

    def _runs(self) -> list[Path]:
        return [self._paths.directory, *children.descendants(self._paths.directory)]

    def _notice(self, event: journal.Event, directory: Path) -> None:
        name = event["event"]
        if name == "fault" and not is_stop(event):
            label = _label(event)
            self._labels[label] = None
            self._note(f"fault [{label}]", event, event.get("summary"), directory)
        elif name == "inexact":
            self._note(f"inexact [{event.get('reason')}]", event, event.get("message"), directory)
        elif name in ("checkpoint", "resume") and directory == self._paths.directory:
            self._saved = event["iteration"]
        elif name in ("start", "interrupted") and directory == self._paths.directory:
            self.last_interruption = event if name == "interrupted" else None

    def _note(self, kind: str, event: journal.Event, text: object, directory: Path) -> None:
        where = "" if directory == self._paths.directory else f" of {directory.name}"
        self._untold[kind] += 1
        self._latest[kind] = f"at iteration {event['iteration']}{where}: {str(text)[:_LONGEST_NEWS]}"

    def _children(self) -> str:
        records = list(filter(None, map(RunRecord.read, self._runs()[1:])))
        if not records:
            return ""
        finished = sum(record.finished for record in records)
        return f"{finished} of {len(records)} {'child' if len(records) == 1 else 'children'} finished, "

    def _prospect(self, iteration: int) -> str:
        """Say what the same command will do. Only what is on disk counts."""
        saved = self._saved
        if saved is None and (files := self._paths.checkpoints()):
            saved = files[-1][0]
        if saved is None and not self._runs()[1:]:
            return "NOT saved: the same command starts from the beginning"
        if saved is not None and saved < iteration:
            return f"iteration {iteration} is NOT saved: the same command goes back to {saved}"
        return "the same command resumes it"

    def _proof(self, every: list[Totals]) -> str:
        """Say how the resumes compared with the steps before them."""
        counts = {verdict: sum(totals.resumes[verdict] for totals in every) for verdict in _VERDICTS}
        found = [f"{some(count, 'resume')} {_VERDICTS[verdict]}" for verdict, count in counts.items() if count]
        proof = f"; {', '.join(found)}" if found else ""
        # The last line of a run must not hide what an earlier command has said.
        journals = [directory for directory in self._runs() if _journal_size(directory)]
        whole = [Totals.of(directory) for directory in journals]
        earlier = sum(totals.resumes["inexact"] for totals in whole) - counts["inexact"]
        if earlier > 0:
            proof += f"; {some(earlier, 'earlier resume')} NOT exact"
        elif not counts["inexact"] and any(totals.has_inexact_files for totals in whole):
            proof += "; files or input NOT exact"
        return proof


def _journal_size(directory: Path) -> int:
    path = RunPaths(directory).journal
    return path.stat().st_size if path.is_file() else 0


def _seconds_lost(totals: Totals) -> float:
    if totals.seconds_lost is None:  # No stretch was undisturbed, so there is no pace to compare with.
        return totals.seconds_disturbed
    return totals.seconds_lost


def _label(fault: journal.Event) -> str:
    from ...diagnostics.catalogue import Diagnosis

    try:
        return Diagnosis.from_dict(fault).label
    except (LookupError, TypeError, ValueError):
        return str(fault.get("kind"))
