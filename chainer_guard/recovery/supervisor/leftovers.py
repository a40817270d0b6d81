"""Finds out from the disk whether a shell script's own commands have done harm by running again.

    [ -d result ] && mv result result.bak
    python train.py

The second time, this job finds the interrupted training's `result`, and leaves a `result.bak` that an undisturbed job
wouldn't. One rule covers all such commands: a job that has come back to where it was interrupted must have the files
that it had then. So its folder is listed before it runs again, and compared when it reaches its last child.

Names and sizes are compared, but not contents, which often hold the time at which they were written.
"""

from __future__ import annotations

import collections
import json
import os
from pathlib import Path
from typing import Dict

from ...core.rundir import children
from ...core.rundir.paths import RunPaths
from ...core.rundir.record import RunRecord
from ...core.rundir.units import shown
from ...core.system.files import open_files, read_from, replacing
from ..replay.ending import childrens_paths
from . import retracing

# Folders are listed from the top down, until they have given this many names. The rest is most likely a dataset.
_MAX_LISTED = 100_000
_MAX_NAMED = 3
# The size that stands for a folder.
_FOLDER = -1

Sizes = Dict[str, int]


def note_files(job: Path) -> None:
    """List the working directory, because the job in the run directory `job` is about to run again."""
    listings: dict[str, Sizes] = {}
    waiting = collections.deque([os.getcwd()])
    listed = 0
    while waiting and listed < _MAX_LISTED:
        folder = waiting.popleft()
        if RunPaths(Path(folder)).record.exists():  # It is a run directory.
            continue
        listings[folder] = _sizes_in(folder)
        listed += len(listings[folder])
        waiting.extend(path for path, size in listings[folder].items() if size == _FOLDER)
    # The job hasn't started yet, so a file that is open is someone else's: nohup.out, or the log of a `tee` after us.
    outputs = [path for pid in os.listdir("/proc") if pid.isdigit() for path in open_files(int(pid)).values()]
    outputs = [path for path in set(outputs) if os.path.dirname(path) in listings]
    _write(_listing_file(job), [listings, outputs])


def compare(child: Path) -> None:
    """Note how the job's files differ, if this child is as far as the job had got. `report` has the last word."""
    job = child.parents[1]
    record = RunRecord.read(child)
    if record is None or not _listing_file(job).exists():
        return
    if record.finished and not all(map(children.has_started, children.directories(job))):
        return
    if children.count(job, ".compared") > 1:
        return
    listings, outputs = json.loads(_listing_file(job).read_bytes())
    before = {path: size for sizes in listings.values() for path, size in sizes.items()}
    now = {path: size for folder in listings for path, size in _sizes_in(folder).items()}
    changes = dict.fromkeys(now.keys() - before.keys(), "made")
    # After a finished child, the job had gone on, and so had later files. A shorter file is being written anew.
    if not record.finished:
        changes.update(dict.fromkeys(before.keys() - now.keys(), "removed"))
        changes.update({path: "added to" for path in now.keys() & before.keys() if now[path] > before[path]})
    explained = {*outputs, *childrens_paths(job)}
    _write(_changes_file(job), {path: change for path, change in changes.items() if path not in explained})


def report(job: Path) -> None:
    """Name the differences that have lasted until the job's end. The others were temporary."""
    changes = json.loads(read_from(_changes_file(job), limit=1 << 30) or "{}")
    lasting = [path for path, change in sorted(changes.items()) if os.path.lexists(path) != (change == "removed")]
    if not lasting:
        return
    deeds = ", ".join(f"{changes[path]} {shown(path)}" for path in lasting[:_MAX_NAMED])
    if len(lasting) > _MAX_NAMED:
        deeds += f" and changed {len(lasting) - _MAX_NAMED} more"
    retracing.report(
        f"its shell commands ran again, and {deeds} before it was back where it had been interrupted. "
        "Check those files, unless an edit of yours or another program explains them."
    )


def _sizes_in(folder: str) -> Sizes:
    """Return the size at each path in a folder, other than hidden files and Python's caches."""
    sizes = {}
    try:
        entries = list(os.scandir(folder))
    except OSError:  # It has been removed, or is another user's.
        return {}
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__pycache__":
            continue
        try:
            is_folder = entry.is_dir(follow_symlinks=False)
            sizes[entry.path] = _FOLDER if is_folder else entry.stat(follow_symlinks=False).st_size
        except OSError:  # It has just been removed.
            continue
    return sizes


def _write(file: Path, value: object) -> None:
    try:
        file.parent.mkdir(exist_ok=True)
        with replacing(file, durable=False) as output:
            output.write(json.dumps(value).encode())
    except OSError as error:
        retracing.report(f"what its shell commands did when they ran again can't be checked: {error}")


def _listing_file(job: Path) -> Path:
    return children.starts_folder(job) / ".files"


def _changes_file(job: Path) -> Path:
    return children.starts_folder(job) / ".changes"
