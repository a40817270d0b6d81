"""How a run is going, from its files alone."""

from __future__ import annotations

import contextlib
import os
import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path

from ..core.rundir import children
from ..core.rundir.contact import Owner
from ..core.rundir.paths import RunPaths, is_ours
from ..core.rundir.record import RunRecord
from ..core.rundir.totals import Totals


@dataclass
class RunStatus:
    """One run as `status --json` gives it. None is unknown."""

    directory: str
    state: str
    iteration: int | None = None
    total: int | None = None
    iterations_per_second: float | None = None
    seconds_left: float | None = None
    loss: float | str | None = None
    faults: dict[str, int] = field(default_factory=dict)
    checkpoint_age: float | None = None
    disk_bytes: int | None = None
    command: str | None = None
    host: str | None = None
    pid: int | None = None
    problem: str | None = None
    """What is wrong with a damaged run directory."""
    parent: str | None = None
    """The job's directory, if this run is a child of a job."""


def status_with_children(directory: Path) -> list[RunStatus]:
    """Return the status of a run, followed by those of the trainings that it has started as other processes."""
    found = [status_of(directory)]
    for child in sorted(children.directories(directory), key=_latest_start):
        statuses = status_with_children(child)
        statuses[0].parent = str(directory)
        found += statuses
    return found


def status_of(directory: Path) -> RunStatus:
    try:
        return _read(directory)
    except Exception as error:  # Whatever its files hold, one run must not hide the others.
        return RunStatus(str(directory), "damaged", problem=str(error) or type(error).__name__)


def active_training(directory: Path) -> Path:
    """Return where the run's newest events are. Without `run`, each Trainer of a script has a journal of its own."""
    paths = RunPaths(directory)
    trainings = [] if paths.record.exists() else paths.trainings()
    return next((each for each in reversed(trainings) if RunPaths(each).journal.exists()), directory)


def is_running(directory: Path) -> bool | None:
    """Return whether a run is live, or None if it has fallen silent on another machine."""
    if owner := Owner.read(directory):
        return owner.lives()
    if not RunPaths(directory).process_records():
        return False
    from .watchers.crash.record import ProcessRecord  # All that a FaultHandler alone keeps. Slow to import.

    return any(record.owner_lives() for record in ProcessRecord.all_in(directory))


def state_of(directory: Path, totals: Totals) -> str:
    """Return the journal's state, unless the run lives, or its supervisor knows better."""
    record = RunRecord.read(directory)
    has_finished = record.finished if record else totals.state == "finished"
    if has_finished:
        return "finished"
    if is_running(directory):
        return "running"
    if totals.state == "finished":  # A training has, but the script as a whole hasn't.
        return "unfinished"
    return totals.state


def _read(directory: Path) -> RunStatus:
    active = active_training(directory)
    paths = RunPaths(active)
    record = RunRecord.read(active)
    owner = Owner.read(active)
    totals = Totals.of(active) if paths.journal.is_file() else Totals()
    status = RunStatus(str(directory), state_of(active, totals), totals.iteration, faults=dict(totals.faults))
    if status.state != "running" and not totals.counts:
        raise ValueError(f"no events in {paths.journal.name}")
    if status.state != "running" and record is None and paths.record.exists():
        raise ValueError(f"{paths.record.name} can't be read")
    if owner and status.state != "finished":
        status.host = owner.host
        status.pid = owner.pid
        status.iteration = max(owner.iteration, totals.iteration)
        if owner.lives() is None:
            status.state = "silent"
    elif status.state != "finished" and totals.outcome == "failed":
        status.state = "failed"
    _add_progress(status, totals)
    command = record.command if record else totals.last.get("start", {}).get("argv", [])
    status.command = shlex.join(command) or None
    status.disk_bytes = _size(directory, only_ours=True)
    return status


def _add_progress(status: RunStatus, totals: Totals) -> None:
    total = totals.iteration if status.state == "finished" else totals.last.get("progress", {}).get("total")
    status.total = None if total is None else int(total)
    status.loss = totals.loss
    if pace := totals.recent_seconds_per_step:
        status.iterations_per_second = 1 / pace
        if status.state == "running" and status.total is not None:
            status.seconds_left = max(0, status.total - (status.iteration or 0)) * pace
    if saved_at := totals.last.get("checkpoint", {}).get("time"):
        status.checkpoint_age = max(0, time.time() - saved_at)


def _latest_start(directory: Path) -> float:
    try:
        return RunPaths(directory).supervisor_lock.stat().st_mtime
    except OSError:  # It has just been removed.
        return 0


def _size(folder: str | Path, only_ours: bool = False) -> int:
    size = 0
    with contextlib.suppress(OSError), os.scandir(folder) as entries:  # It may not be ours to read.
        for entry in (entry for entry in entries if not only_ours or is_ours(entry.name)):
            with contextlib.suppress(OSError):  # A live run has just removed it.
                size += _size(entry.path) if entry.is_dir(follow_symlinks=False) else entry.stat().st_size
    return size
