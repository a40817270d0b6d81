"""The calls by which a training has the script's own files put back to a snapshot.

A session makes them on `tracker`. Under `run`, that is the `Restart` of `recovery/replay/restart.py`. Otherwise it is a
plain `Tracker`, which does nothing.
"""

from __future__ import annotations

from pathlib import Path
from typing import IO, Any, Mapping, NamedTuple, Sequence

ARRAY = "#moment"
"""The name under which a snapshot holds its `Moment`."""


class Moment(NamedTuple):
    """A point in a run that the script's files can be put back to."""

    run_id: str
    number: int
    time: int = 0
    """The reading of the script's clock in nanoseconds, or 0 if that isn't known."""
    offsets: Mapping[str, int] = {}
    """Where each open file was being written."""
    opened_once: Sequence[str] = ()
    """The open files that the script opens only once, and so means to go on writing."""
    true_time: int = 0
    input_position: int | None = None
    """How many bytes of standard input the script had consumed, if that is known."""
    old_record: Sequence[Any] = ()
    """What an earlier release saved instead. The moment then has no number until `replay/upgrade.py` gives it one."""


class Tracker:
    """Keeps the script's files in step with its trainings. This one is idle, and `run` puts another in its place.

    A training calls `approach`, `note_set_up` and `start`, then `moment` and `roll_back` at will, and `end`.
    """

    is_edited = False
    """Whether the script or its arguments differ from those of the run's last start."""

    def rebuffered(self, file: IO[bytes]) -> None:
        """Note that an open file has been detached from its buffer, and given this one."""

    def approach(self, directory: Path, label: str, setup_digest: str) -> None:
        """Note that the script has come to a training.

        `setup_digest` is a digest of what the training would start from.
        """

    def note_set_up(self, outlines: Mapping[str, str]) -> None:
        """Note the outline of each value that the script has built for the training, by its path."""

    def note_other_data(self) -> None:
        """Note that the script has given the training other data than its snapshot was made with."""

    def start(self, iteration: int, saved: Moment | None, *, is_finished: bool) -> None:
        """Put the files back to the snapshot that the training has loaded. `is_finished` if it will take no step."""

    def moment(self, iteration: int, *, is_saved: bool) -> Moment | None:
        """Return the moment for a snapshot. `is_saved` says that the snapshot is to be written to disk."""
        return None

    def roll_back(self, saved: Moment | None) -> None:
        """Put the files back to a snapshot that the training has returned to. All later moments are void."""

    def end(self, iteration: int) -> None:
        """Note that the training is over, for whatever reason."""


tracker = Tracker()
