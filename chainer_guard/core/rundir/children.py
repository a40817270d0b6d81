"""The children of a job: the Python scripts that a shell script or another Python script starts.

Each child has a run directory of its own inside its parent's, such as `children/train-3f9c1b7a20`. The name comes
from the child's command, so a job that runs again finds each child's directory again. A job may give one command
several times, as for repeated trials. Those children are numbered: `train-3f9c1b7a20`, `train-3f9c1b7a20.2` and so on.
`supervisor/trials.py` decides which one a start is. The numbering begins again whenever the parent starts.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Iterable

from ..system.files import read_from
from ..system.processes import lineage, stat_fields
from . import supervision
from .paths import RunPaths
from .record import RunRecord

_STARTS = ".starts"
# A line for each child: its name, its pid and those of its ancestors.
_LOG = ".log"


def begin_numbering(parent: Path) -> None:
    """Forget which children have started, because their parent is about to start from its top."""
    shutil.rmtree(starts_folder(parent), ignore_errors=True)


def numbered(parent: Path, command_name: str, number: int) -> Path:
    """Return the run directory of a command's first trial, its second, and so on."""
    if number == 1:
        return RunPaths(parent).children / command_name
    return RunPaths(parent).children / f"{command_name}.{number}"


def take(directory: Path) -> bool:
    """Take a child's directory for this process. Return False if another has done so since the parent started."""
    if count(directory.parents[1], directory.name) > 1:
        return False
    _log_start(directory)
    return True


def take_over(directory: Path) -> bool:
    """Take the directory of a child that has ended. Return False if it still runs, or another process is quicker."""
    parent = directory.parents[1]
    holders = [pids[0] for name, *pids in _entries(starts_folder(parent) / _LOG) if name == directory.name]
    if not holders or stat_fields(int(holders[-1])) or count(parent, f".after-{holders[-1]}") > 1:
        return False
    _log_start(directory)
    return True


def has_started(directory: Path) -> bool:
    return (starts_folder(directory.parents[1]) / directory.name).exists()


def started(parent: Path) -> list[Path]:
    """Return the directories that children have taken since their parent started. They may no longer exist."""
    return [RunPaths(parent).children / file.name for file in sorted(starts_folder(parent).glob("[!.]*"))]


def count(parent: Path, name: str) -> int:
    """Count something that has happened since the parent started, and return how often it has, from 1."""
    return _append(parent, name, b".")


def starts_folder(parent: Path) -> Path:
    """Return the folder for what holds only until the parent starts again."""
    return RunPaths(parent).children / _STARTS


def log_position() -> int:
    """Return the log's length, for `started_since`. The script's own process calls this and the next three."""
    log = _own_log()
    return log.stat().st_size if log is not None and log.exists() else 0


def started_since(position: int, command_pid: int | None) -> list[str]:
    """Return the children that have started since a `log_position`. With a pid, only that process's tree counts."""
    log = _own_log()
    if log is None:
        return []
    return [name for name, *pids in _entries(log, position) if command_pid is None or str(command_pid) in pids]


def have_finished(names: Iterable[str]) -> bool:
    """Return whether a restart may leave out the command that started these children.

    It may not if one has a training left to do. Nor may it for a repeated or a retried trial, since the restart
    couldn't tell that command from the same one of an unfinished trial. A finished child that is started again does
    no harm.
    """
    starts = started_since(0, None)
    for directory in own_directories(names):
        record = RunRecord.read(directory)
        is_repeated = "." in directory.name or starts.count(directory.name) > 1
        if record is not None and (is_repeated or not record.finished):
            return False
    return True


def own_directories(names: Iterable[str]) -> list[Path]:
    """Return the run directories of these children of the calling script."""
    supervised = supervision.of_process()
    if supervised is None:
        return []
    return [RunPaths(supervised.directory).children / name for name in names]


def pass_over(names: Iterable[str]) -> None:
    """Count these children as started. A restart calls this when it leaves out the command that started them."""
    supervised = supervision.of_process()
    if supervised is not None:
        for name in names:
            count(supervised.directory, name)


def directories(parent: Path) -> list[Path]:
    """Return the run directories of a run's children, by name."""
    return sorted(path for path in RunPaths(parent).children.glob("[!.]*") if RunPaths(path).record.exists())


def descendants(parent: Path) -> list[Path]:
    """Return the run directories of a run's children, each followed by those of its own children."""
    return [path for child in directories(parent) for path in (child, *descendants(child))]


def top_of(directory: Path) -> Path:
    """Return the run directory of the whole job that a run is part of. That may be the run's own."""
    parent = directory.resolve().parent.parent
    if RunPaths(parent).children == directory.resolve().parent and RunPaths(parent).record.exists():
        return top_of(parent)
    return directory


def _own_log() -> Path | None:
    supervised = supervision.of_process()
    if supervised is None:
        return None
    return starts_folder(supervised.directory) / _LOG


def _log_start(directory: Path) -> None:
    line = " ".join([directory.name, *map(str, lineage(os.getpid()))])
    _append(directory.parents[1], _LOG, f"{line}\n".encode())


def _entries(log: Path, position: int = 0) -> list[list[str]]:
    return [line.split() for line in read_from(log, position, limit=1 << 30).splitlines()]


def _append(parent: Path, name: str, data: bytes) -> int:
    """Add to one of the counting files, and return the offset after the addition. No other process gets the same."""
    folder = starts_folder(parent)
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, data)
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    finally:
        os.close(descriptor)
