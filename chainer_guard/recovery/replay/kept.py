"""Keeps the old contents of files that the script replaces or removes."""

from __future__ import annotations

import collections
import contextlib
import filecmp
import itertools
import os
import shutil
import stat
from pathlib import Path
from typing import Callable

from ...core.rundir import events
from ...core.rundir.units import shown
from ...core.system.files import open_files
from .locations import status_of

# A file of this size is worth a look at the free space, and is moved away where a smaller one is copied.
_LARGE_BYTES = 16 << 20
# We leave a tenth of the disk free, or this much if that is less.
_RESERVE_BYTES = 2 << 30


class KeptFiles:
    """A folder of numbered files. Each is a copy, or a hard link to a file that was about to lose its name."""

    def __init__(self, folder: Path, rescued: Path) -> None:
        self.rescued = rescued
        """The folder for copies that outlast the run, because they may hold something that is nowhere else."""
        self.before_linking: Callable[[str], None] | None = None
        """A function to call with each real file that is about to get a hard link."""
        self._folder = folder
        self._last_number = 0
        self._unchecked_bytes = 0
        self._large: dict[str, int] = {}
        self._names_by_inode: dict[tuple[int, int], set[str]] = collections.defaultdict(set)

    def adopt(self, wanted: set[str]) -> None:
        """Take over the files that earlier starts have kept, and remove those that aren't wanted any more."""
        self._last_number = max(map(int, wanted), default=0)
        for name in os.listdir(self._folder) if self._folder.is_dir() else ():
            status = status_of(self.path(name))
            if name not in wanted:
                self.drop(name)
            elif status is not None:
                self._note(name, status)

    def path(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def keep(self, path: str, status: os.stat_result, *, stays_in_place: bool) -> str | None:
        """Keep a file, and return the name that it is kept under. None means that it couldn't be kept.

        `stays_in_place` says that the file is about to be overwritten, so that a hard link would change with it.
        """
        if not stays_in_place and self.before_linking is not None:
            self.before_linking(path)
        return self._add(path, status, may_link=not stays_in_place)

    def take_over(self, file: str) -> str | None:
        """Keep what a worker has kept in its own folder, and return the name that it has here."""
        status = status_of(file)
        return None if status is None else self._add(file, status, may_link=True)

    def _add(self, path: str, status: os.stat_result, *, may_link: bool) -> str | None:
        self._last_number += 1
        name = str(self._last_number)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if not self._has_room_for(status.st_size):
                _warn_of(path, f"the disk that holds {shown(str(self._folder))} is nearly full")
                return None
            if not (may_link and _link(path, self.path(name))):
                shutil.copy2(path, self.path(name))
            self._note(name, os.stat(self.path(name)))
        except OSError as error:
            self.drop(name)
            _warn_of(path, str(error.strerror))
            return None
        return name

    def rescue(self, path: str, source: str | None = None) -> str | None:
        """Make a lasting copy of a file, or of a version of it. Return where, or None if that has failed."""
        names = (self.rescued / str(number) / path.lstrip("/") for number in itertools.count(1))
        try:
            for copy in names:
                if not copy.exists():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(source or path, copy)
                    break
                if filecmp.cmp(source or path, copy):
                    break
        except OSError as error:
            _warn_of(path, str(error.strerror))
            return None
        return str(copy)

    def can_move_away(self, path: str, status: os.stat_result) -> bool:
        """Return whether a file that is about to be emptied may be swapped for a new one, which saves a long copy."""
        is_plain = status.st_nlink == 1 and (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
        if status.st_size < _LARGE_BYTES or not is_plain or not os.access(path, os.W_OK):
            return False
        return os.access(os.path.dirname(path), os.W_OK) and path not in open_files(os.getpid()).values()

    def can_link(self, status: os.stat_result) -> bool:
        """Return whether a file is ours and on the run directory's disk, so that keeping it takes no copy."""
        home = status_of(str(self.rescued.parent))
        return home is not None and home.st_dev == status.st_dev and status.st_uid == os.geteuid()

    def is_linked_to(self, status: os.stat_result) -> bool:
        """Return whether a real file is also one of the kept ones, as it is after a rename."""
        return status.st_nlink > 1 and bool(self._names_by_inode.get((status.st_dev, status.st_ino)))

    def separate_from(self, status: os.stat_result) -> None:
        """Turn the links to a real file into copies, because that file is about to be overwritten."""
        self._separate(self._names_by_inode.pop((status.st_dev, status.st_ino), set()))

    def separate_all(self) -> None:
        """Turn all links to real files into copies, because a compressor refuses a file with a second link."""
        while self._names_by_inode:
            _, names = self._names_by_inode.popitem()
            status = status_of(self.path(min(names)))
            if status is not None and status.st_nlink > len(names) and self._has_room_for(status.st_size):
                self._separate(names)
            elif status is not None and status.st_nlink > len(names):
                for name in names:
                    self.drop(name)

    def _separate(self, names: set[str]) -> None:
        for name in names:
            try:
                partial = self.path(f"partial-{os.getpid()}")  # A worker may be doing the same.
                os.replace(shutil.copy2(self.path(name), partial), self.path(name))
            except OSError:
                self.drop(name)  # The history treats a missing copy as one that couldn't be made.

    def make_room(self) -> None:
        """Give up large copies if the disk has filled since they were made. The script's own writes come first."""
        while self._large and self._free_bytes() < 0:
            self.drop(max(self._large, key=self._large.__getitem__))
            message = (
                f"the disk that holds {shown(str(self._folder))} is nearly full, so old copies of the script's files "
                "were given up. A restart may not be able to put those files back. Make room on that disk."
            )
            events.warning(message, once=message)

    def drop(self, name: str) -> None:
        self._large.pop(name, None)
        status = status_of(self.path(name))
        if status is None:
            return
        inode = status.st_dev, status.st_ino
        self._names_by_inode[inode].discard(name)
        if not self._names_by_inode[inode]:
            del self._names_by_inode[inode]
        with contextlib.suppress(OSError):  # It then goes with the whole folder, when the run finishes.
            os.unlink(self.path(name))

    def _note(self, name: str, status: os.stat_result) -> None:
        if status.st_nlink > 1:
            self._names_by_inode[status.st_dev, status.st_ino].add(name)
        if status.st_size >= _LARGE_BYTES:
            self._large[name] = status.st_size

    def _has_room_for(self, size: int) -> bool:
        self._unchecked_bytes += size
        if self._unchecked_bytes < _LARGE_BYTES:
            return True
        if self._free_bytes() < size:
            return False
        self._unchecked_bytes = 0
        return True

    def _free_bytes(self) -> int:
        """Return how much we may still use."""
        try:
            disk = shutil.disk_usage(self._folder)
        except OSError:
            return 0
        return disk.free - min(disk.total // 10, _RESERVE_BYTES)


def swap_for_empty(path: str, status: os.stat_result) -> None:
    """Put an empty file with the same permissions in the place of one that has been kept by a link."""
    os.unlink(path)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT))
    os.chmod(path, stat.S_IMODE(status.st_mode))


def _link(path: str, link: str) -> bool:
    try:
        os.link(path, link)
    except OSError:  # It is on another disk, or on one without hard links.
        return False
    return True


def _warn_of(path: str, reason: str) -> None:
    events.warning(
        f"the script is about to replace or remove {shown(path)}, and no copy can be kept: {reason}. A restart won't "
        "be able to put that file back. Make room, or give --dir a folder on another disk.",
        once=f"not kept: {reason}",
    )
