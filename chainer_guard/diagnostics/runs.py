"""Finds the run directories in a project's folder."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator, Sequence

from .._errors import GuardError
from ..core.rundir import children, paths
from ..core.rundir.paths import RunPaths

_NEVER_HOLD_RUNS = ("site-packages", "node_modules", "__pycache__")
_LARGE_LISTING = 4096


def find_runs(folder: Path) -> list[Path]:
    """Return the runs at or under a folder, without their later trainings, ranks, children and runs set aside."""
    if not folder.is_dir():
        problem = "isn't a folder" if folder.exists() else "doesn't exist"
        raise GuardError(f"{folder} {problem}. Give a run directory, or the project's folder.")
    return sorted({os.path.realpath(run): run for run in _walk(folder)}.values())


def find_job(folder: Path) -> Path:
    """Return the run that a user means by a run directory, a Trainer's `out`, or a folder with only one run in it."""
    named = paths.run_directory_at(folder)
    if RunPaths(named).holds_run():
        return named
    return only_one(find_runs(folder), folder, "run")


def find_run(folder: Path) -> Path:
    """Do as `find_job`, but return the child in place of a job that has no checkpoint or crash of its own."""
    job = find_job(folder)
    own = RunPaths(job)
    if (found := children.directories(job)) and not own.checkpoints() and not own.crash_folders():
        return find_run(only_one(found, job, "training"))
    return job


def only_one(runs: Sequence[Path], folder: Path, noun: str) -> Path:
    if not runs:
        raise GuardError(
            f"there is no {noun} in or under {folder.absolute()}. Give a run directory, or the project's folder."
        )
    if len(runs) > 1:
        listed = "".join(f"\n  {run}" for run in runs)
        raise GuardError(f"there are {len(runs)} {noun}s under {folder.absolute()}. Name one:{listed}")
    return runs[0]


def _walk(folder: Path) -> Iterator[Path]:
    if is_run := RunPaths(folder).holds_run():
        yield folder
    for entry in _subfolders(folder):
        name = entry.name
        path = folder / name
        if name == paths.HOME.name:
            yield from _walk(path)
        elif name.startswith(".") or name in _NEVER_HOLD_RUNS or (is_run and paths.is_ours(name)):
            continue
        elif entry.is_symlink():  # Often `result`, on another disk. It may as well lead to a dataset, or in a circle.
            yield from (run for run in (path, paths.default_directory(path)) if RunPaths(run).holds_run())
        else:
            yield from _walk(path)


def _subfolders(folder: Path) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError):  # It may not be ours to read.
        status = folder.stat()
        # Two links mean no subfolder, which saves listing a dataset's images.
        if status.st_nlink != 2 or status.st_size <= _LARGE_LISTING:
            with os.scandir(folder) as entries:
                return [entry for entry in entries if entry.is_symlink() or entry.is_dir()]
    return []
