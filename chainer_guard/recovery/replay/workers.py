"""Records what the script's workers do to files, as a `multiprocessing.Pool` that prepares data does.

Only the script's own process writes the history. So before a worker changes a path, it keeps the old contents and
sends a *report* of what the path was. The script takes the reports in before its own next change or moment, and a
restart takes in those that a kill has left. While a restart catches up, its workers share its stage instead.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import posix
import shutil
import stat
import time
from pathlib import Path
from typing import Iterable, NamedTuple

from ...core.rundir.units import shown
from . import irreversible
from .caches import Caches, Miss
from .databases import Databases, database_signature
from .history import ABSENT, FILE, FOLDER, LINK, LOST, MAX_COPIED_IN_PLACE, PREFIX, FileHistory, How
from .irreversible import IrreversibleActs
from .kept import KeptFiles
from .ledger import Ledger
from .locations import status_of
from .shared_log import SharedLog
from .trainings import RecordedTrainings


class Report(NamedTuple):
    """Tells of a change that a worker is about to make."""

    path: str
    pid: int
    appends: bool
    forked_at: int
    """The moment that was the newest when the worker began."""
    set_up: int
    miss: Miss | None
    """The question by which the worker has found the path missing, if it has asked."""
    has_read: bool
    """Whether the worker has just read the file or listed its folder, so that it may build on what it found."""
    kind: str = ""
    """What the path is, as in a `Before`. It is empty if the worker has told that since the newest moment."""
    length: int = 0
    detail: str = ""


class Workers:
    """Takes the workers' reports into the history."""

    def __init__(
        self,
        folder: Path,
        ledger: Ledger,
        history: FileHistory,
        caches: Caches,
        trainings: RecordedTrainings,
        databases: Databases,
        acts: IrreversibleActs,
    ) -> None:
        self.folder = folder
        self.log = SharedLog(str(folder / "reports"))
        self._counter = str(folder / "moments")
        """A file that grows with each moment, by which a worker knows that it has to describe each path again."""
        self._databases = databases
        self._acts = acts
        self._ran_in_set_ups: set[int] = set()
        self._earlier_set_ups: list[list[int]] = []
        """The set-ups in which the workers of earlier starts have run commands."""
        self._ledger = ledger
        self._history = history
        self._caches = caches
        self._trainings = trainings
        self._may_have_reports = os.path.exists(self.log.path)
        self._unsealed: dict[int, set[str]] = collections.defaultdict(set)
        """The paths that each worker may still be writing."""
        self._spared: list[tuple[int, str]] = []
        """The logs that workers have been kept from emptying, each after its worker's process id."""
        self._appending_set_up = -1

    def before_starting(self) -> None:
        with contextlib.suppress(OSError):  # The disk is full, which the ledger reports.
            self.log.create()
            self._may_have_reports = True
            os.close(posix.open(self._counter, os.O_WRONLY | os.O_CREAT, 0o600))

    def moments_made(self) -> int:
        status = status_of(self._counter)
        return 0 if status is None else status.st_size

    def take_what_was_left(self) -> None:
        """Take in the reports of the last start's workers. The files that they hadn't closed may be incomplete."""
        if self._may_have_reports:
            self._read_log()
            self._ledger.read_again()
            self._unsealed.clear()
            self._ran_in_set_ups.clear()
            self._spared.clear()
            self._may_have_reports = False
            shutil.rmtree(self.folder, ignore_errors=True)
        self._earlier_set_ups = self._ledger.rows_of("worker ran in set-up")

    def take_reports(self) -> None:
        if not self._may_have_reports:
            return
        ended = [pid for pid in self._unsealed if status_of(f"/proc/{pid}") is None]
        self._read_log()
        for pid in ended:
            self._seal(self._unsealed.pop(pid))
            self._ledger.flush()

    def _read_log(self) -> None:
        status = status_of(self.log.path)
        if status is None or not status.st_size:
            return
        with self.log.turn():
            for kind, values in self.log.new_rows():
                if kind == "change":
                    self._take(Report(*values))
                elif kind == "closed":
                    pid, paths = values
                    self._unsealed[pid].difference_update(paths)
                    self._seal(paths)
                elif kind == "append":
                    self._take_append(*values)
                elif kind == "linked":
                    self._history.note_linked(values)
                elif kind == "spared":
                    self._spared.append(tuple(values))
                elif kind == "database":
                    self._databases.note_workers(*values)
                elif kind == "command":
                    self._take_command(*values)
                else:
                    self._disown(values)
            self._ledger.flush()
            self.log.clear()

    @property
    def _is_training(self) -> bool:
        newest = self._trainings.by_name.get(self._trainings.newest)
        return newest is not None and not newest.is_finished

    def _take_append(self, path: str, size: int, count: int) -> None:
        """Add up the workers' writes. If the file grows by more, it holds another run's row."""
        if path in self._history.befores:
            expected = (self._history.busy.get(path) or [size])[-1]
            self._history.expect(path, [expected, expected + count])

    def _take_command(self, program: str, is_on_stage: bool) -> None:
        set_up = len(self._trainings.by_name)
        warning = (
            f"a worker has run `{program}`, and runs it again after the fault. What a command does to files can't be "
            "undone, so check any file that it adds to."
        )
        if is_on_stage:
            irreversible.tell(warning)
        elif self._is_training:
            self._acts.note(warning, self._history.moment)
        elif set_up not in self._ran_in_set_ups:
            self._ran_in_set_ups.add(set_up)
            self._ledger.add_later("worker ran in set-up", set_up)
            if [set_up] in self._earlier_set_ups:
                irreversible.tell(warning)

    def _take(self, report: Report) -> None:
        history = self._history
        path = report.path
        is_training = self._is_training
        if report.miss is not None:
            self._caches.misses.setdefault(path, Miss(*report.miss)._replace(generators=None))
        self._caches.note_made(path, None if is_training else report.set_up)
        if report.appends and not is_training and self._appending_set_up != report.set_up:
            self._appending_set_up = report.set_up
            self._ledger.add_later("appends", report.set_up)
        self._note_state(report)
        self._unsealed[report.pid].add(path)
        # A worker that has outlived a snapshot may be finishing an earlier step's work, which no redone step repeats.
        if is_training and report.forked_at < history.moment and path in history.befores:
            if report.appends or report.has_read:
                history.note_others(path)
            else:
                history.note_background(path)

    def _note_state(self, report: Report) -> None:
        history = self._history
        path = report.path
        if report.kind and history.lacks_state(path, How.APPEND if report.appends else How.EDIT):
            left = history.left.get(path)
            is_unexplained = left is not None and report.kind == PREFIX and 0 <= left.size < report.length
            if is_unexplained and path in history.befores and path not in history.busy:
                history.note_others(path)
            kind = report.kind
            detail = report.detail
            if kind == FILE:
                detail = history.kept.take_over(detail) or ""
                kind = FILE if detail else LOST
            history.add(path, kind, report.length, detail)
        elif path in history.befores and (path not in history.busy or (history.busy[path] and not report.appends)):
            history.expect(path, [])
        if report.kind == FILE:
            Path(report.detail).unlink(missing_ok=True)

    def _disown(self, paths: list[str]) -> None:
        for path in paths:
            if path in self._history.befores:
                self._history.note_others(path)

    def seal(self) -> None:
        """Note how the workers have left their files, before a moment or a return to one."""
        if self._may_have_reports:
            with contextlib.suppress(OSError):  # The disk is full, which the ledger reports.
                posix.truncate(self._counter, self.moments_made() + 1)
        while self._unsealed:
            self._seal(self._unsealed.popitem()[1])
        self._tell_of_spared_logs()

    def _tell_of_spared_logs(self) -> None:
        """Name the logs that an undisturbed run would have emptied.

        A worker that lasts only replaces one that the fault has ended. One that ends during the training, as a pool
        for one epoch does, would have been started without the fault too.
        """
        if not self._is_training:
            self._spared.clear()
        for pid, path in list(self._spared):
            if status_of(f"/proc/{pid}") is None:
                self._spared.remove((pid, path))
                irreversible.tell(
                    f"each worker that the script spawns imports it again, and so empties {shown(path)}. "
                    "Since the resume that has been prevented, so the file has other rows than in an undisturbed run. "
                    'Open it under `if __name__ == "__main__":` to keep all its rows.'
                )

    def _seal(self, paths: Iterable[str]) -> None:
        for path in paths:
            is_open_elsewhere = any(path in others for others in self._unsealed.values())
            if path in self._history.befores and not is_open_elsewhere:
                status = status_of(path)
                if path in self._history.busy and not self._history.is_ours(path, status):
                    self._history.note_others(path)
                self._history.seal(path, status)


class WorkerReporter:
    """Sends one worker's reports. Make it in the worker."""

    def __init__(self, workers: Workers, history: FileHistory, set_up: int) -> None:
        self._log = workers.log
        self._moments_made = workers.moments_made
        self._forked_at = history.moment
        self._set_up = set_up
        self._scripts_kept = history.kept
        self._kept = KeptFiles(workers.folder / f"{os.getpid()}-{time.time_ns()}", history.kept.rescued)
        self._kept.before_linking = functools.partial(self._send, "linked")
        self._described: dict[str, str] = {}
        """The kind that was last reported for each path since `_described_at` moments were made."""
        self._described_at = 0
        self._changed: set[str] = set()
        self._unclosed: set[str] = set()
        self._databases: set[str] = set()
        self._has_stopped = False

    def before_change(
        self, path: str, how: How, status: os.stat_result | None, miss: Miss | None, has_read: bool
    ) -> None:
        for kept in (self._kept, self._scripts_kept):
            if status is not None and how in (How.EMPTY, How.EDIT) and kept.is_linked_to(status):
                kept.separate_from(status)
        if self._has_stopped:
            return
        moments_made = self._moments_made()
        if self._described_at != moments_made:
            self._described_at = moments_made
            self._described.clear()
        report = Report(path, os.getpid(), how is How.APPEND, self._forked_at, self._set_up, miss, has_read)
        known = self._described.get(path)
        if known is None or (known == PREFIX and how is not How.APPEND):
            kind, length, detail = self._describe(path, how, status)
            report = report._replace(kind=kind, length=length, detail=detail)
            self._described[path] = kind
        self._changed.add(path)
        self._unclosed.add(path)
        self._send("change", report)

    def before_append(self, path: str, size: int, count: int) -> None:
        if not self._has_stopped:
            self._send("append", [path, size, count])

    def note_spared(self, path: str) -> None:
        """Report that this worker has been kept from emptying a log."""
        if not self._has_stopped:
            self._send("spared", [os.getpid(), path])

    def before_connecting(self, path: str) -> None:
        """Report how a database is now, so that a restart can tell whether it has changed."""
        if path not in self._databases and not self._has_stopped:
            self._databases.add(path)
            self._send("database", [path, database_signature(path)])

    def before_command(self, program: str, *, is_on_stage: bool) -> None:
        if not self._has_stopped:
            self._send("command", [program, is_on_stage])

    def separate_links(self) -> None:
        self._kept.separate_all()
        self._scripts_kept.separate_all()

    def note_open(self, still_open: Iterable[str]) -> None:
        """Report that all other files are complete, so that a restart may keep those of a cache."""
        closed = self._unclosed.difference(still_open)
        if closed and not self._has_stopped:
            self._unclosed -= closed
            self._send("closed", [os.getpid(), sorted(closed)])

    def _describe(self, path: str, how: How, status: os.stat_result | None) -> tuple[str, int, str]:
        if status is None:
            return ABSENT, 0, ""
        if stat.S_ISDIR(status.st_mode):
            return FOLDER, 0, ""
        if stat.S_ISLNK(status.st_mode):
            return LINK, 0, os.readlink(path)
        if how is How.APPEND:
            return PREFIX, status.st_size, ""
        name = None
        if stat.S_ISREG(status.st_mode) and (how is not How.EDIT or status.st_size <= MAX_COPIED_IN_PLACE):
            name = self._kept.keep(path, status, stays_in_place=how is not How.UNLINK)
        if name is None:
            return LOST, status.st_size, str(status.st_mtime_ns)
        return FILE, status.st_size, self._kept.path(name)

    def stop(self) -> None:
        """Have this worker's files left alone. It trains, and they are all that is saved of that training."""
        if not self._has_stopped:
            self._has_stopped = True
            self._send("disown", sorted(self._changed))

    def _send(self, kind: str, values: object) -> None:
        try:
            with self._log.turn():
                self._log.add(kind, values)
        except OSError:  # The run has finished, or its disk is full. The worker's own work must go on.
            self._has_stopped = True
