"""Notices the files that a training keeps open for writing, and whose changes the history doesn't hold.

C code opens files without passing through any function of ours, as a video writer does. Rather than know each such
library, we ask the system what is open. A `tempfile.TemporaryFile` is out of reach too, since it has no name.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import weakref
from pathlib import Path
from typing import IO, Any, Iterator

from ...core.patches import Patch, Stock
from ...core.rundir import paths
from ...core.rundir.units import shown
from ...core.system.files import open_files
from . import interception
from .databases import Databases
from .history import FileHistory, Signature
from .irreversible import IrreversibleActs
from .ledger import Ledger
from .locations import is_file

# Libraries keep their scratch files here, and in hidden folders such as ~/.cache.
_SCRATCH = ("/dev/", "/proc/", "/run/", "/sys/", "/tmp/", "/var/")
# A script that has more than this writes them in passing, and naming a few is enough.
_MAX_NAMED = 20


class UnseenFiles:
    """Records those files, so that a restart or a roll-back can warn of them.

    Make it before the script runs, since it ignores the files that are open by then, such as redirected output.
    """

    def __init__(self, ledger: Ledger, history: FileHistory, databases: Databases, acts: IrreversibleActs) -> None:
        self._ledger = ledger
        self._history = history
        self._databases = databases
        self._acts = acts
        self._project = os.path.realpath(".") + "/"
        self._inherited = set(_open_for_writing())
        self._guards_folders: set[str] = set()
        self._found = {path for (path,) in ledger.rows_of("unseen")}
        self._unnamed: weakref.WeakKeyDictionary[IO[Any], Signature | None] = weakref.WeakKeyDictionary()
        """How the set-up has left each unnamed file, which a restart repeats."""

    def open_unnamed(self, stock: Stock, /, *arguments: Any, **options: Any) -> Any:
        file = stock(*arguments, **options)
        if interception.is_scripts(interception.direct_caller()):
            self._unnamed[file] = None
        return file

    def rescue(self) -> None:
        """Copy the files that an earlier start had open, before the set-up opens and perhaps empties them again."""
        for path in filter(is_file, self._found):
            self._history.kept.rescue(path)

    def before_training(self, *guards_folders: Path) -> None:
        self._guards_folders.update(os.path.realpath(folder) + "/" for folder in guards_folders)
        for file in list(self._unnamed):
            self._unnamed[file] = _signature(file)

    def check_unnamed(self) -> None:
        """Note whether the training has written to a `TemporaryFile`. This flushes them, so don't hold the lock."""
        if any(_signature(file) not in (None, signature) for file, signature in list(self._unnamed.items())):
            with interception.lock:
                self._acts.note(
                    "the training writes to a `tempfile.TemporaryFile`, which can't be put back to the saved step, so "
                    "it may lack or repeat rows. Use `NamedTemporaryFile`, which is put back."
                )

    def check_descriptors(self) -> None:
        """Note each file that is open for writing and isn't in the history, which must be up to date.

        A file counts even if it hasn't grown, since C code may hold its rows in a buffer.
        """
        for path in _open_for_writing():
            if path not in self._found and len(self._found) < _MAX_NAMED and self._is_unexplained(path):
                self._found.add(path)
                self._ledger.add_later("unseen", path)
                self._acts.note(
                    f"{shown(path)} is written by code that the guard can't follow, so it can't be put back to the "
                    "saved step, and may lack or repeat rows. A restart first copies it to "
                    f"{shown(str(self._history.kept.rescued))}."
                )

    def _is_unexplained(self, path: str) -> bool:
        if path in self._history.befores or path in self._inherited or path.startswith(tuple(self._guards_folders)):
            return False
        if path.startswith(self._project):
            is_scratch = "/." in path[len(self._project) - 1 :]
        else:
            is_scratch = "/." in path or path.startswith((*_SCRATCH, os.environ.get("TMPDIR") or "/tmp/"))
        return not (is_scratch or paths.is_ours(os.path.basename(path)) or self._databases.includes(path))


def install(files: UnseenFiles) -> None:
    Patch("unnamed files", True, [interception.intercept("tempfile:TemporaryFile", files.open_unnamed)]).install()


def _open_for_writing() -> Iterator[str]:
    for descriptor, path in open_files(os.getpid()).items():
        with contextlib.suppress(OSError):  # Another thread has just closed it.
            if path[0] == "/" and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE and is_file(path):
                yield path


def _signature(file: IO[Any]) -> Signature | None:
    with contextlib.suppress(OSError, ValueError):  # It is closed, or the script's own flush will tell it.
        file.flush()
        return Signature.of(os.fstat(file.fileno()))
    return None
