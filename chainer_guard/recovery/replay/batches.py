"""A quick way to record a script that writes thousands of new files into one folder.

Recording a file in the usual way takes four system calls and two rows, which is longer than writing a small one. Once
a folder has got a few new files, it is listed. After that, a name that isn't in the listing is known to be new, and is
only added to a *batch*: a list in a mapped file, which outlasts a kill. The history takes the whole batch at once,
before anything else happens to a file.
"""

from __future__ import annotations

import collections
import itertools
import mmap
import os
import weakref
from pathlib import Path
from typing import IO, Any, Container

from . import locations
from .history import FileHistory

# A folder is listed once this many new files have been recorded in it in the usual way.
_FILES_BEFORE_LISTING = 16
_BYTES = 1 << 20


class FileBatch:
    """The new files that the history doesn't know of yet. All but the last have been closed."""

    def __init__(self, history: FileHistory, file: Path, excluded: Container[str]) -> None:
        """A path in `excluded` is always recorded in the usual way."""
        self.paths: dict[str, None] = {}
        self.folders: dict[str, tuple[str, set[str]]] = {}
        """For each folder as the script spells it: its absolute path, and the names that it had when it was listed."""
        self.last_file: weakref.ref[IO[Any]] | None = None
        self._history = history
        self._file = file
        self._excluded = excluded
        self._counts: collections.Counter[str] = collections.Counter()
        self._memory: mmap.mmap | None = None
        locations.on_forgetting_links.append(self.folders.clear)

    def note_usual(self, given: str, path: str) -> None:
        """Note that a new file has been recorded in the usual way. `given` is the script's spelling of its path."""
        spelling = given[: given.rfind("/") + 1]
        self._counts[spelling] += 1
        if self._counts[spelling] < _FILES_BEFORE_LISTING or spelling in self.folders:
            return
        del self._counts[spelling]
        folder = path[: path.rfind("/") + 1]
        try:
            if os.path.samefile(spelling or ".", folder):
                self._memory = self._memory or _map(self._file)
                self.folders[spelling] = folder, set(os.listdir(folder))
        except OSError:
            return  # The usual way still works.

    def add(self, given: str) -> bool:
        """Add a file that is about to be opened, if that is all that it needs. Return whether it was added."""
        start_of_name = given.rfind("/") + 1
        known = self.folders.get(given[:start_of_name])
        if known is None:
            return False
        name = given[start_of_name:]
        path = known[0] + name
        if name in known[1] or path in self.paths or path in self._history.befores or path in self._excluded:
            return False
        if self.open_file() is not None or "\n" in path:
            return False
        try:
            self._memory.write(f"{path}\n".encode())  # type: ignore[union-attr]
        except ValueError:  # The memory is full, or the name isn't UTF-8.
            return False
        self.paths[path] = None
        return True

    def open_file(self) -> IO[Any] | None:
        """Return the last file, if it is still open."""
        return if_open(self.last_file)

    def hand_to_history(self) -> None:
        paths = list(self.paths)
        self.paths.clear()
        self.last_file = None
        # The files were written one after another, so none of ours is newer than the last in each folder.
        last_in_folder = {path[: path.rfind("/")]: path for path in paths}
        statuses = [status for status in map(locations.status_of, last_in_folder.values()) if status is not None]
        newest = None
        if len(statuses) == len(last_in_folder):
            newest = max(status.st_mtime_ns for status in statuses)
        self._history.add_batch(paths, newest)
        assert self._memory is not None
        used = self._memory.tell()
        self._memory[0] = 0  # This comes first, and alone says that the batch is empty.
        self._memory[:used] = bytes(used)
        self._memory.seek(0)


def left_in(file: Path) -> list[str]:
    """Return the paths of the batch that a start had when it ended. A kill may have torn the last line."""
    try:
        lines = file.read_bytes().split(b"\n")[:-1]
    except OSError:
        return []
    return [line.decode() for line in itertools.takewhile(lambda line: b"\0" not in line, lines)]


def _map(file: Path) -> mmap.mmap:
    with open(file, "w+b") as opened:
        opened.write(bytes(_BYTES))  # Writing to a map of a sparse file would be fatal on a full disk.
        opened.flush()
        return mmap.mmap(opened.fileno(), _BYTES)


def if_open(reference: weakref.ref[IO[Any]] | None) -> IO[Any] | None:
    """Return the file object behind a weak reference, unless it is closed or gone."""
    file = None if reference is None else reference()
    try:
        return None if file is None or file.closed else file
    except ValueError:  # It has been detached from its buffer.
        return None
