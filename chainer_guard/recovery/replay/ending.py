"""What the supervisor does with a run's records when the script has ended."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

from ...core.rundir import children
from ...core.rundir.paths import RunPaths
from ...core.rundir.units import shown
from . import batches
from .history import ABSENT, FileHistory
from .ledger import Ledger, Row, ledger_file, read_rows
from .locations import is_file, is_folder, status_of
from .trainings import RecordedTrainings


def note_death(directory: Path) -> None:
    """Note the time by which all the script's processes have ended. A later change to a file is someone else's."""
    for rank in RunPaths(directory).ranks():
        with contextlib.suppress(OSError):  # The script has recorded nothing.
            death_mark(RunPaths(rank)).touch()


def seal_interrupted(history: FileHistory, paths: RunPaths) -> None:
    """Decide whose the files are that the last start was still writing when it ended."""
    death = status_of(str(death_mark(paths)))
    for path in list(history.busy):
        status = status_of(path)
        is_later = death is not None and status is not None and status.st_mtime_ns > death.st_mtime_ns
        is_ours = history.is_ours(path, status) or (death is not None and path in history.exclusive and is_file(path))
        if path in history.befores and ((is_later and is_file(path)) or not is_ours):
            history.note_others(path)
        history.seal(path, status)
    death_mark(paths).unlink(missing_ok=True)


def batch_file(paths: RunPaths) -> Path:
    return paths.replay / "batch"


def death_mark(paths: RunPaths) -> Path:
    return paths.replay / "ended"


def unfinished(directory: Path) -> str | None:
    """Return what to tell the user if the script has ended without resuming an interrupted training."""
    rows = read_rows(ledger_file(RunPaths(directory)))
    trainings = RecordedTrainings(rows)
    if not trainings.interrupted:
        return None
    name = next(iter(trainings.interrupted))
    last_start = max(index for index, row in enumerate(rows) if row[0] == "start")
    instead = "It ended without coming to it"
    for kind, *values in rows[last_start:]:
        if kind == "began":
            instead = f"It trained at {values[1]} instead"
            break
        elif kind == "went" and values[0]:
            file, line, path = values[0]
            instead = f"It ended without coming to it, after {shown(file)}:{line} had looked at {shown(path)}"
    label = trainings.by_name[name].label
    remedy = (
        "Undo what has sent the script another way and give the same command again, or start from zero with --fresh"
    )
    if ["study"] in rows:
        remedy = (
            "The Optuna study didn't return to its interrupted trial, but its other trials are stored. "
            "To try that trial's values again, pass them to `study.enqueue_trial`, and run with --fresh"
        )
    return (
        f"the run is NOT finished: it didn't resume the interrupted training{label and ' at '}{label}. "
        f"{instead}. The checkpoints stay in {shown(str(directory))}. {remedy}"
    )


def may_train(directory: Path) -> bool:
    """Return whether a run's script, or one of its children, has given a sign that it trains."""
    for run in map(RunPaths, [directory, *children.descendants(directory)]):
        if run.checkpoints() or ["may train"] in read_rows(ledger_file(run)):
            return True
    return False


def changed_paths(directory: Path) -> list[Path]:
    """Return the files that a run has written or renamed into place, and that still exist."""
    return _changed_paths(directory, read_rows(ledger_file(RunPaths(directory))))


def _changed_paths(directory: Path, rows: list[Row]) -> list[Path]:
    first_changes: dict[str, int] = {}
    moment = 0
    for kind, *values in rows:
        if kind in ("moment", "rewind"):
            moment = values[0]
        elif kind == "before":
            first_changes.setdefault(values[0], values[1])
        elif kind == "undone" and first_changes.get(values[0], -1) >= moment:
            del first_changes[values[0]]
    paths = set(first_changes)
    paths.update(path for row in rows if row[0] == "batch" for path in row[1])
    paths.update(batches.left_in(batch_file(RunPaths(directory))))
    return [Path(path) for path in sorted(paths) if is_file(path)]


def made_paths(directory: Path) -> set[Path]:
    """Return the `changed_paths`, with the folders that the run has made or that hold those files."""
    rows = read_rows(ledger_file(RunPaths(directory)))
    files = _changed_paths(directory, rows)
    folders = [Path(row[1]) for row in rows if row[0] == "before" and is_folder(row[1])]
    return {*files, *folders, *(folder for file in files for folder in file.parents)}


def childrens_paths(job: Path) -> set[str]:
    """Return the `made_paths` of all of a job's children."""
    return {str(path) for child in children.descendants(job) for path in made_paths(child)}


def new_paths(directory: Path) -> set[str]:
    """Return the files and folders that a run has made where there was nothing."""
    was_absent: dict[str, bool] = {}
    for kind, *values in read_rows(ledger_file(RunPaths(directory))):
        if kind == "new":  # `discard` has left this row.
            return set(values[0])
        if kind == "before":
            was_absent.setdefault(values[0], values[2] == ABSENT)
        elif kind == "batch":
            was_absent.update({path: True for path in values[0] if path not in was_absent})
    return {path for path, is_new in was_absent.items() if is_new}


def discard(directory: Path) -> None:
    """Remove the kept copies and the recorded input of a run that has finished. The list of its files stays."""
    for rank in map(RunPaths, RunPaths(directory).ranks()):
        paths = changed_paths(rank.directory)
        new = new_paths(rank.directory)
        for folder in (rank.replay, rank.drafts, rank.kept_files):
            shutil.rmtree(folder, ignore_errors=True)
        ledger = Ledger(ledger_file(rank), "finished")
        if paths:
            ledger.add("batch", list(map(str, paths)), None)
            ledger.add("new", sorted(new))
