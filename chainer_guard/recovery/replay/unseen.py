"""Notices the files that a training keeps open for writing, and whose changes the history doesn't hold.

C code opens files without passing through any function of ours, as a video writer does. Rather than know each such
library, we ask the system what is open. A `tempfile.TemporaryFile` is out of reach too, since it has no name.

A file that C code closes again at once is found by its time of change. If the project has a compiled library of its own
that can open files, any change since the snapshot is named. In other projects, such a change is far more likely someone
else's. There, a file is named only if it keeps step with the run: it changed in the steps that were lost, rested
while the script was down, and grows as those steps are redone. The script must also use `ctypes`, or import an
installed library that can open files.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import posix
import re
import sys
import time
import weakref
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import IO, Any, Iterator

from ...core.patches import Patch, Stock, wrap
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
from .side_effects import TICK_NS

# Libraries keep their scratch files here, and in hidden folders such as ~/.cache.
_SCRATCH = ("/dev/", "/proc/", "/run/", "/sys/", "/tmp/", "/var/")
# A script that has more than this writes them in passing, and naming a few is enough.
_MAX_NAMED = 20
# A folder with more names than this holds a dataset, and looking at each file would slow every restart.
_MAX_NAMES_IN_FOLDER = 1000
# We follow the files of these packages, or they write none.
_FOLLOWED = ownership.FRAMEWORK | {"PIL", "h5py", "matplotlib", "psutil", "scipy"}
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
        self.death_ns = 0
        """When the last start ended, if that is known."""
        self._suspects: dict[str, int] = {}
        """The sizes of the unexplained files that last changed during the steps which are now being redone."""
        self._lost_ns = 0
        self._redone_by_ns = 0
        self._loaded_by_ctypes: dict[str, str] = {}
        """The name of a library that each package or top-level module has loaded."""

    def loading_library(self, stock: Stock) -> Stock:
        """Wrap the constructor of `ctypes.CDLL`."""

        def initialize(library: Any, /, *arguments: Any, **options: Any) -> None:
            stock(library, *arguments, **options)
            loader = interception.module_of(interception.responsible(sys._getframe(1)))
            self._loaded_by_ctypes[loader.partition(".")[0]] = str(library._name or "ctypes")

        return initialize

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
        """Name or watch the files that C code may have written since a time to which the run returns."""
        if not time_ns:
            return
        library = next(filter(_opens_files, filter(self._is_projects_library, _loaded_libraries())), None)
        if library is not None:
            for path in itertools.islice(self._changed_since(time_ns, None), _MAX_NAMED):
                _tell_of_change(path, library)
        elif self.death_ns > time_ns:
            for path in itertools.islice(self._changed_since(time_ns, _MAX_NAMES_IN_FOLDER), _MAX_NAMED):
                signature = Signature.of(status_of(path))
                if signature.modified <= self.death_ns:
                    self._suspects[path] = signature.size
            self._lost_ns = self.death_ns - time_ns
        self.death_ns = 0

    def check_suspects(self) -> None:
        """Name the watched files that the redone steps have added to. Call this at each snapshot and at the end."""
        if not self._suspects:
            return
        grown = [path for path, size in self._suspects.items() if Signature.of(status_of(path)).size > size]
        library = self._installed_library_in_use() if grown else None
        for path in grown:
            del self._suspects[path]
            if library is not None and self._is_unexplained(path):
                _tell_of_change(path, library)
        if not self._redone_by_ns:  # The first steps of a process are slow, so the count begins at a snapshot.
            self._redone_by_ns = time.monotonic_ns() + 2 * self._lost_ns
        elif time.monotonic_ns() > self._redone_by_ns:
            self._suspects.clear()

    def _changed_since(self, time_ns: int, most_names: int | None) -> Iterator[str]:
        """Yield the unexplained files that have changed after a time, looking at so many names in each folder.

        They are looked for in the working directory, the folders in it, and the folders that the run has written to.
        """
        folders = {self._project.rstrip("/"), *self._history.names_by_folder()}
        folders.update(filter(is_folder, _first_paths_in(self._project.rstrip("/"), most_names)))
        for folder in sorted(folders):
            for path in _first_paths_in(folder, most_names):
                if path not in self._found and self._is_unexplained(path) and _is_newer_file(path, time_ns - TICK_NS):
                    yield path

    def _is_projects_library(self, path: str) -> bool:
        is_cached = "/." in path[len(self._project) - 1 :]
        return path.startswith(self._project) and not is_cached and not ownership.is_installed(path)

    def _installed_library_in_use(self) -> str | None:
        """Return a library that can open files, and that the script or one of its direct imports has loaded."""
        packages = _packages_of_script(self._project) - _FOLLOWED
        loaders = packages.intersection(self._loaded_by_ctypes)
        if loaders:
            return self._loaded_by_ctypes[min(loaders)]
        for path in _loaded_libraries():
            top = ownership.installed_top(path)
            if top is not None and os.path.basename(top).partition(".")[0] in packages and _opens_files(path):
                return path
        return None

    def _is_unexplained(self, path: str) -> bool:
        if path in self._history.befores or path in self._inherited or path.startswith(tuple(self._guards_folders)):
            return False
        if path.startswith(self._project):
            is_scratch = "/." in path[len(self._project) - 1 :]
        else:
            is_scratch = "/." in path or path.startswith((*_SCRATCH, os.environ.get("TMPDIR") or "/tmp/"))
        return not (is_scratch or paths.is_ours(os.path.basename(path)) or self._databases.includes(path))


def install(files: UnseenFiles) -> None:
    parts = [
        interception.intercept("tempfile:TemporaryFile", files.open_unnamed),
        wrap("ctypes:CDLL.__init__", files.loading_library),
    ]
    Patch("unseen files", True, parts).install()


def _tell_of_change(path: str, library: str) -> None:
    name = shown(library) if os.path.isabs(library) else library
    irreversible.tell(
        f"{shown(path)} has changed since the saved step, perhaps through {name}, whose writes the guard can't "
        "follow. It is left as it is, so it may hold the results of some steps twice."
    )


def _loaded_libraries() -> list[str]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    executable = {line.split(maxsplit=5)[-1] for line in lines if "x" in line.split()[1]}
    return sorted(path for path in executable if path.endswith(".so"))


def _opens_files(library: str) -> bool:
    try:
        return _OPENS_FILES.search(Path(library).read_bytes()) is not None
    except OSError:  # It has been removed since it was loaded.
        return False


def _packages_of_script(project: str) -> set[str]:
    """Return the top-level names of the project's modules, and of those that they have imported something from."""
    names = set()
    for name, module in list(sys.modules.items()):
        if type(module) is not ModuleType:
            continue
        file = vars(module).get("__file__") or ""
        if name != "__main__" and not (file.startswith(project) and ownership.is_own(name, file)):
            continue
        names.add(name)
        for value in list(vars(module).values()):
            if type(value) is ModuleType:
                names.add(value.__name__)
            elif issubclass(type(value), (type, FunctionType, BuiltinFunctionType)):
                names.add(str(getattr(value, "__module__", "")))
    return {name.partition(".")[0] for name in names}


def _first_paths_in(folder: str, count: int | None) -> list[str]:
    try:
        with posix.scandir(folder or "/") as entries:
            return sorted(entry.path for entry in itertools.islice(entries, count))
    except OSError:
        return []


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
