"""What `chainer-guard run` tells the checkpoints of the script that it supervises."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterator, Sequence

from . import heartbeat

FAILED_EXTENSION = "_chainer_guard_extension"
"""The attribute in which an exception carries the name of the extension that raised it."""


def _raise(error: Exception) -> None:
    raise error


@dataclass
class Supervision:
    """The settings of a supervised script. A session is handed this, or None if there is no supervisor."""

    directory: Path
    """Holds the journal and the first Trainer's checkpoints. Later Trainers get `trainer-2` and so on inside it."""
    run_id: str
    """The same in every restart of one run. A Trainer that finished under this id is restored, not trained again."""
    fresh: bool = False
    """Set aside checkpoints of other runs, in directories that the script names itself."""
    resume: Path | None = None
    """Where the first Trainer starts from, until this run has a checkpoint of its own."""
    every: float | None = None
    keep: int | None = None
    """`run --every` and `--keep`, which replace the script's own numbers."""
    tolerate: Sequence[str] = ()
    """The names of the extensions whose exceptions are only warnings."""
    rehearse: bool = False
    """Whether the script is to kill itself once, early."""
    restarts: bool = True
    """Whether the script may be started again after an uncaught exception."""
    leave: Callable[[Exception], None] = _raise
    """Ends the process with this error at once, past the script's own `except`, so that it is restarted."""
    trainers_started: int = 0
    open_sessions: int = 0
    pid: int = field(default_factory=os.getpid)

    @contextlib.contextmanager
    def in_session(self) -> Iterator[None]:
        self.open_sessions += 1
        try:
            yield
        finally:
            self.open_sessions -= 1

    def begin_training(self) -> int:
        """Count one more Trainer or loop, tell the supervisor, and return its number, from 1."""
        self.trainers_started += 1
        heartbeat.begin_trainer(self.trainers_started)
        return self.trainers_started


_installed: Supervision | None = None


def install(supervision: Supervision | None) -> None:
    global _installed
    _installed = supervision


def of_process() -> Supervision | None:
    """Return the settings, or None without `run`. A fork gets None too, so as not to share the checkpoints."""
    return _installed if _installed is not None and _installed.pid == os.getpid() else None
