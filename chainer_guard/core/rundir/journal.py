"""The run's journal, `events.jsonl`, and the guard's lines on the console.

Parts call the functions of `events`, which write to whichever journal is open, or only to the console if none is.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator

from ..system.line_names import name_cells
from .masking import masked_text
from .paths import JOURNAL as FILE_NAME

Event = Dict[str, Any]
"""One line of a journal, as it is read back."""


class Journal:
    """Appends events to one run directory. Several processes may do so at once."""

    def __init__(self, directory: str | os.PathLike[str], iteration: Callable[[], int] = lambda: 0) -> None:
        self.directory = Path(directory).absolute()
        self.iteration = iteration
        self.inexact_reasons: set[object] = set()
        """The reasons of the `inexact` events that have been written through this object."""
        self._failing = False

    def write(self, event: str, **fields: object) -> None:
        if event == "inexact":
            self.inexact_reasons.add(fields.get("reason"))
        entry = {"time": round(time.time(), 3), "event": event, "iteration": self.iteration(), **fields}
        line = json.dumps({**strict(entry), "event": event}).encode() + b"\n"
        try:
            if not os.path.isdir(self.directory):
                self.directory.mkdir(parents=True, exist_ok=True)
            with open(self.directory / FILE_NAME, "a+b", buffering=0) as file:
                if file.seek(0, os.SEEK_END):
                    file.seek(-1, os.SEEK_END)
                    if file.read(1) != b"\n":  # A crash tore the last line.
                        line = b"\n" + line
                file.write(line)
        except OSError as error:
            if not self._failing:
                say(f"WARNING: can't write the journal in {self.directory}: {error}. Training goes on.")
            self._failing = True
        else:
            self._failing = False


_open: list[Journal] = []
_said: set[str] = set()
_console: dict[int, os.stat_result] = {}
# Our copy of standard error is kept above the numbers that scripts choose for themselves.
_FIRST_SPARE_DESCRIPTOR = 200
_muted_threads: list[int] = []


@contextlib.contextmanager
def opened(directory: str | os.PathLike[str], iteration: Callable[[], int] = lambda: 0) -> Iterator[Journal]:
    """Send this process's events to `directory` for a while. The journal opened last gets them."""
    journal = Journal(directory, iteration)
    if not _open:
        _said.clear()
    _open.append(journal)
    try:
        yield journal
    finally:
        _open.remove(journal)
        if not _open:
            _said.clear()


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drop whatever this thread would announce for a while."""
    _muted_threads.append(threading.get_ident())
    try:
        yield
    finally:
        _muted_threads.remove(threading.get_ident())


def active() -> Journal | None:
    return _open[-1] if _open else None


def inexact_reasons() -> set[object]:
    """Return the reasons of the `inexact` events in the journals that this process has open, since it opened them."""
    return {reason for journal in _open for reason in journal.inexact_reasons}


def record(event: str, **fields: object) -> None:
    """Write an event, and say nothing on the console. Only the functions of `events` call this."""
    if _open:
        _open[-1].write(event, **fields)


def keep_console() -> None:
    """Send our lines to today's standard error from now on, even if the script redirects its own into a log."""
    import fcntl

    with contextlib.suppress(OSError):  # Standard error is closed.
        descriptor = fcntl.fcntl(2, fcntl.F_DUPFD_CLOEXEC, _FIRST_SPARE_DESCRIPTOR)
        _console[descriptor] = os.fstat(descriptor)
        os.register_at_fork(after_in_child=_release_console)


def _console_descriptor() -> int | None:
    """Return the descriptor that `keep_console` has made, unless the script has closed it."""
    for descriptor, status in _console.items():
        with contextlib.suppress(OSError):  # The script has closed it.
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def _release_console() -> None:
    """Close our copy of standard error in a fork. That may become a daemon, which must not keep a pipe open."""
    descriptor = _console_descriptor()
    _console.clear()
    if descriptor is not None:
        os.close(descriptor)


def say(message: str) -> None:
    # The line end is in the same write, so that two ranks' lines don't run together.
    line = f"chainer-guard: {_for_the_user(message)}\n"
    descriptor = _console_descriptor()
    with contextlib.suppress(OSError, ValueError):  # A closed terminal must not end the run.
        if descriptor is not None:
            os.write(descriptor, line.encode(sys.getfilesystemencoding(), "backslashreplace"))
        elif sys.stderr is not None:
            print(line, end="", file=sys.stderr, flush=True)


def announce(event: str, message: str, once: str | None = None, **fields: object) -> None:
    """Record an event and say it. Of those that share a `once` key, only a run's first counts."""
    if threading.get_ident() in _muted_threads:
        return
    if once is not None:
        if once in _said:
            return
        _said.add(once)
    say(f"WARNING: {message}" if event == "warning" else message)
    record(event, message=message, **fields)


class JournalReader:
    """Follows a journal: each pass gives the events that have been added since the last. Torn lines are passed over."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path = path
        self.offset = offset

    def __iter__(self) -> Iterator[Event]:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            for line in file:
                try:
                    entry = json.loads(line.decode(errors="replace").lstrip("\ufeff"))
                except ValueError:
                    if not line.endswith(b"\n"):  # It may still be being written.
                        return
                    entry = None
                self.offset += len(line)
                if isinstance(entry, dict) and "event" in entry:
                    yield entry


def read(path: str | os.PathLike[str]) -> Iterator[Event]:
    """Stream the events of a journal, or of a run directory."""
    return iter(JournalReader(Path(path, FILE_NAME) if os.path.isdir(path) else Path(path)))


def strict(value: object) -> Any:
    """Return what strict JSON can hold of a value. NaN and anything foreign become text. Secrets are masked."""
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [strict(item) for item in value]
    if hasattr(value, "tolist"):
        return strict(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int) else _for_the_user(str(value))


def _for_the_user(text: str) -> str:
    """Return the text with its secrets masked, and with a notebook's lines named by their cells."""
    return name_cells(masked_text(text))
