"""Gives a ledger to an unfinished run of an earlier release.

Format version 1 recorded nothing but its checkpoints. Version 2 had a ledger of another kind, `.ledger.jsonl`, with
the clock's readings, the folders that the run had made, and the length of each log. It kept few old contents, so most
files are shown to a restart as they are today. What such a run's set-up would destroy by running again is first copied.
"""

from __future__ import annotations

import filecmp
import hashlib
import os
import re
import shutil
import zlib
from typing import Any, Iterable, Mapping, NamedTuple

from ...core.rundir import events, journal
from ...core.rundir.outputs import Moment
from ...core.rundir.paths import RunPaths
from ...core.rundir.units import shown
from .command_changes import CommandChanges
from .command_lines import CommandLine
from .history import ABSENT, FILE, LOST, PREFIX, FileHistory
from .kept import KeptFiles
from .ledger import Ledger, Row, ledger_file, read_rows
from .locations import absolute, is_file, status_of, tree
from .stage import Stage

_NO_FILE = -1


class Lengths(NamedTuple):
    """The state of the script's files at a snapshot, as format version 2 saved it in place of a moment."""

    run_id: str
    folders: int
    """How many folders the script had made."""
    logs: Mapping[str, tuple[int, int, bool]]
    """The files that grow. Each has how often it had been begun anew, its length, and whether it was open."""


class OldFile(NamedTuple):
    """A file's row in a ledger of version 2."""

    path: str
    missed_by: list[int]
    made_after: str | None
    generation: int
    """How often it had been emptied, replaced or removed."""
    base: int | None
    """Its length when this generation was first opened to append."""
    length: int
    last_growth: int
    tail: list[int]
    """The number and the checksum of its last bytes."""
    is_shared: bool

    def is_as_left(self) -> bool:
        """Return whether the file is as the run left it, with or without the run's last write."""
        status = status_of(self.path)
        if self.is_shared or status is None:
            return False
        if status.st_size != self.length:
            return status.st_size == self.length - self.last_growth
        count, checksum = self.tail
        with open(self.path, "rb") as file:
            return zlib.crc32(os.pread(file.fileno(), count, self.length - count)) == checksum


def convert(paths: RunPaths, run_id: str) -> None:
    """Write the ledger of a run that has begun to train, and has none of today's kind."""
    if ledger_file(paths).exists():
        return
    old_rows = read_rows(paths.ledger)
    if old_rows[:1] != [["run", run_id]]:
        old_rows = _rows_for_version_1(paths)
    if not any(row[0] == "training" for row in old_rows):
        return
    rows: list[Row] = [["may train"], *_converted(old_rows, paths, run_id)]
    rows += [["home", home] for home in _old_homes(paths)[-1:]]
    ledger = Ledger(ledger_file(paths), run_id)
    for row in rows:
        ledger.add_later(*row)
    ledger.flush()


def _rows_for_version_1(paths: RunPaths) -> list[Row]:
    """Return the rows that version 2 would have written, as far as the checkpoints tell."""
    trainings = [training for training in paths.trainings() if RunPaths(training).checkpoints()]
    if not trainings or not _was_launched_before(paths):
        return []
    rows: list[Row] = []
    for training in trainings:
        name = os.path.relpath(training, paths.directory)
        rows += [["training", name, 0], ["end", name, RunPaths(training).checkpoints()[-1][0]]]
    return rows


def _was_launched_before(paths: RunPaths) -> bool:
    """Return whether an earlier command has run here. Version 1 wrote no `launch` event, so its `start` counts."""
    launches = 0
    for event in _events(paths):
        if event["event"] == "launch" or event.get("versions", {}).get("chainer-guard") == "0.1.0":
            launches += 1
    return launches > 1


def _old_homes(paths: RunPaths) -> list[str]:
    """Return the places where the run directory has been, as the paths of its checkpoints tell."""
    homes = []
    for event in _events(paths):
        if event["event"] == "checkpoint":
            folder = os.path.dirname(event["path"])
            homes.append(os.path.realpath(re.sub(r"/trainer-\d+(?=/rank-\d+$|$)", "", folder)))
    return homes


def _events(paths: RunPaths) -> list[journal.Event]:
    return list(journal.read(paths.journal)) if paths.journal.exists() else []


def _converted(old_rows: list[Row], paths: RunPaths, run_id: str) -> list[Row]:
    """Translate the rows of an old ledger into today's.

    The old rows have no moments. They are in the order in which things first happened, so a new moment begins
    wherever a training began or ended.
    """
    milestones = [event["event"] for event in _events(paths) if event["event"] in ("start", "finish")]
    newest = [row[1] for row in old_rows if row[0] == "training"][-1]
    rows: list[Row] = []
    files: list[str] = []
    moment = 0
    for kind, *values in old_rows:
        if kind == "clock":
            set_up, site, count, _, reading = values
            rows.append(["input", "time", set_up, site, count, reading])
        elif kind == "folder":
            rows.append(["old folder", absolute(values[0])])
            rows.append(["before", absolute(values[0]), moment, ABSENT, 0, ""])
        elif kind == "file":
            old = OldFile(*values)
            files.append(old.path)
            was_missing = old.base == _NO_FILE or (bool(old.missed_by) and old.made_after != "")
            rows.append(["old file", *old])
            rows.append(["before", absolute(old.path), moment, ABSENT if was_missing else LOST, 0, ""])
        elif kind == "training":
            moment += 1
            rows += [["moment", moment], ["began", values[0], "", "", values[1], None]]
        elif kind == "end" and (values[0] != newest or milestones[-1:] == ["finish"]):
            moment += 1
            rows += [["moment", moment], ["ended", *values, True, Moment(run_id, moment)]]
            rows += _copies_read_after(values[0], files, moment, paths, run_id, first_name=len(rows))
    return rows


def _copies_read_after(
    training: str, files: list[str], moment: int, paths: RunPaths, run_id: str, first_name: int
) -> list[Row]:
    """Take over the copies of files that the script read after a training, and later replaced."""
    rows: list[Row] = []
    for path in files if paths.kept_files.is_dir() else ():
        digest = hashlib.sha256(ascii((path, (training, run_id))).encode()).hexdigest()
        copy = paths.kept_files / (digest[:24] + os.path.splitext(path)[1])
        if copy.exists():
            name = str(first_name + len(rows))
            (paths.replay / "kept").mkdir(parents=True, exist_ok=True)
            shutil.copy2(copy, paths.replay / "kept" / name)
            rows.append(["before", absolute(path), moment, FILE, copy.stat().st_size, name])
    return rows


def warn_of_new_names(made: set[str]) -> None:
    """Warn if the set-up has made a path that doesn't really exist, and that the first start so can't have left."""
    new = sorted(path for path in made if status_of(path) is None)
    if new:
        events.warning(
            f"the restart has made {shown(new[0])}, which wasn't there before. Its name may come from a UUID or "
            "the like, of which the run has no record (chainer-guard 0.1.0 kept none). If the run's earlier results "
            "are under another name, they stay there, and the rest go to this one."
        )


def rescue_from_drafts(made: set[str], stage: Stage, kept: KeptFiles) -> None:
    """Copy the files that the set-up's drafts are about to replace, such as a log that it has opened with "w"."""
    drafts = {path: stage.changed[path] for path in made - stage.appended if is_file(path)}
    replaced = [path for path, draft in drafts.items() if draft and is_file(draft) and not filecmp.cmp(path, draft)]
    _rescue(replaced, kept, "the set-up empties or rewrites files again")


def rescue_from_command(line: CommandLine, kept: KeptFiles) -> None:
    """Copy the files that a set-up's command is about to change. Warn if its words don't tell which those are."""
    changes = CommandChanges(line)
    removed = [path for top in line.removed() for path in tree(top)]
    _rescue(filter(is_file, {*removed, *changes.paths}), kept, f"a command that begins with `{line.name}` runs again")
    if changes.unknown_program is not None:
        events.inexact(
            "files",
            f"WARNING: `{changes.unknown_program}` runs again, since chainer-guard 0.1.0 didn't record that the set-up "
            "had already run it. If it removes or rewrites the run's results, check them.",
        )


def _rescue(paths: Iterable[str], kept: KeptFiles, what_happens: str) -> None:
    files = sorted(paths)
    for path in files:
        kept.rescue(path)
    if files:
        events.inexact(
            "files",
            f"WARNING: {what_happens}, since chainer-guard 0.1.0 didn't record that it had already done so. "
            f"The files that change, such as {shown(files[0])}, were first copied to {shown(str(kept.rescued))}.",
        )


def moment_of(saved: Moment, history: FileHistory, ledger: Ledger) -> Moment:
    """Return a moment for a snapshot of version 2, and give the history what has changed since."""
    lengths = Lengths(saved.run_id, *saved.old_record)
    offsets = {str(absolute(path)): length for path, (_, length, was_open) in lengths.logs.items() if was_open}
    known: dict[str, Any] = dict(ledger.rows_of("old moment"))
    number = known.get(repr(lengths))
    if number is None:
        number = history.new_moment()
        for (folder,) in ledger.rows_of("old folder")[lengths.folders :]:
            history.add(folder, ABSENT)
            history.seal(folder, status_of(folder))
        for row in ledger.rows_of("old file"):
            _note_growth(OldFile(*row), lengths, history)
        ledger.add("old moment", repr(lengths), number)
    return Moment(lengths.run_id, number, 0, offsets, list(offsets))


def _note_growth(old: OldFile, lengths: Lengths, history: FileHistory) -> None:
    """Record the length that a log had at the snapshot, so that the resume cuts off the later rows."""
    length = old.base
    if old.path in lengths.logs:
        generation, length, _ = lengths.logs[old.path]
        if generation != old.generation:
            return  # It has been begun anew since, and will be again.
    path = str(absolute(old.path))
    status = status_of(path)
    if length is None or status is None or status.st_size == length:
        return
    history.add(path, ABSENT if length == _NO_FILE else PREFIX, max(length, 0))
    if not old.is_as_left():
        history.note_others(path)
    history.seal(path, status)
