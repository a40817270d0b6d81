"""Keeps the end of a training that has diverged, so that a restart of a sweep doesn't train that member again.

That state may hold NaN, so it is no checkpoint. It lies in a file of its own beside the last good one. The file is
dropped once the script is edited or the run has failed, and the training then goes on from that checkpoint.
"""

from __future__ import annotations

from pathlib import Path

from ..._errors import CheckpointError
from ...core.rundir import outputs
from ...core.rundir.paths import RunPaths
from ...core.system.files import remove, replacing
from ..checkpoint import constants, fileformat
from ..checkpoint.state import State


def save(state: State, directory: Path) -> None:
    constants.put_beside(state, directory)
    with replacing(RunPaths(directory).diverged) as file:
        fileformat.write(state, file)


def load(directory: Path, run_id: str | None) -> State | None:
    """Return the state in which this run's training ended, or None if it is to be trained."""
    path = RunPaths(directory).diverged
    try:
        state = fileformat.read(path, mapped=True)
    except (CheckpointError, OSError):  # There is usually no such file. Without it, the same steps are redone.
        return None
    if state.about["run_id"] != run_id or outputs.tracker.is_edited:
        remove(path)
        return None
    return state
