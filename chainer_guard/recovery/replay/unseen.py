"""Notices the files that a training keeps open for writing, and whose changes the history doesn't hold.

C code opens files without passing through any function of ours, as a video writer does. Rather than know each such
library, we ask the system what is open. A `tempfile.TemporaryFile` is out of reach too, since it has no name.

A file that C code closes again at once is found by its time of change, but only if the project has a compiled library
that can open files. In any other project, such a change is far more likely someone else's.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import weakref
from pathlib import Path
from typing import IO, Any, Iterator

from ...core.patches import Patch, Stock
from ...core.rundir import paths
from ...core.rundir.units import shown
from ...core.source import ownership
from ...core.system.files import open_files
from . import interception, irreversible
from .databases import Databases
from .history import FileHistory, Signature
from .irreversible import IrreversibleActs
from .ledger import Ledger
from .locations import is_file, is_folder, status_of
from .side_effects import TICK_NS, names_in

# Libraries keep their scratch files here, and in hidden folders such as ~/.cache.
_SCRATCH = ("/dev/", "/proc/", "/run/", "/sys/", "/tmp/", "/var/")
# A script that has more than this writes them in passing, and naming a few is enough.
_MAX_NAMED = 20
# A compiled library has one of these among its symbols if it opens files, in C, C++ or Fortran.
_OPENS_FILES = re.compile(rb"\0f?open(64)?\0|basic_filebuf|basic_o?fstream|_gfortran_st_open")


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
                self.note(path)

    def note(self, path: str) -> None:
        """Have a file copied before each restart, and named after each fault."""
        if path in self._found:
            return
        self._found.add(path)
        self._ledger.add_later("unseen", path)
        self._acts.note(
            f"{shown(path)} is written by code that the guard can't follow, so it can't be put back to the "
            "saved step, and may lack or repeat rows. A restart first copies it to "
            f"{shown(str(self._history.kept.rescued))}."
        )

    def tell_of_changes_since(self, time_ns: int) -> None:
        """Name the files that the project's own C code may have written since a time to which the run returns.

        They are looked for in the working directory, the folders in it, and the folders that the run has written to.
        """
        library = next(self._libraries_that_open_files(), None)
        if library is None or not time_ns:
            return
        folders = {self._project.rstrip("/"), *self._history.names_by_folder()}
        folders.update(filter(is_folder, (self._project + name for name in names_in(self._project))))
        files = (f"{folder}/{name}" for folder in sorted(folders) for name in sorted(names_in(folder)))
        changed = [file for file in files if _is_newer_file(file, time_ns - TICK_NS) and self._is_unexplained(file)]
        for path in [path for path in changed if path not in self._found][:_MAX_NAMED]:
            irreversible.tell(
                f"{shown(path)} has changed since the saved step, perhaps through {shown(library)}, whose writes the "
                "guard can't follow. It is left as it is, so it may hold the results of some steps twice."
            )

    def _libraries_that_open_files(self) -> Iterator[str]:
        """Yield those of the project's own compiled libraries that are loaded, and that can open files."""
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        executable = {line.split(maxsplit=5)[-1] for line in lines if "x" in line.split()[1]}
        for path in sorted(executable):
            if not path.startswith(self._project) or not path.endswith(".so") or ownership.is_installed(path):
                continue
            is_cached = "/." in path[len(self._project) - 1 :]
            with contextlib.suppress(OSError):  # It has been removed since it was loaded.
                if not is_cached and _OPENS_FILES.search(Path(path).read_bytes()):
                    yield path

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


def _is_newer_file(path: str, time_ns: int) -> bool:
    """Return whether a file has been written after a time. Source files are the user's to edit."""
    status = status_of(path)
    is_newer = status is not None and status.st_mtime_ns > time_ns
    return is_newer and is_file(path) and not path.endswith((".py", ".pyc"))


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
