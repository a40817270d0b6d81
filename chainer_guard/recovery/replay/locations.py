"""Gives each file one name, however the script spells it, and looks at real files without being intercepted."""

from __future__ import annotations

import functools
import os
import posix
import stat
from typing import Callable, Iterator

# Linux follows no more symbolic links than this in one path.
MAX_LINKS = 40

on_forgetting_links: list[Callable[[], object]] = []


def absolute(path: object, dir_fd: int | None = None) -> str | None:
    """Return the path with its folder's symbolic links resolved. Its last part may still be a link.

    The answer is None for a descriptor, and for anything else that names no file.
    """
    try:
        name = path if type(path) is str else os.fsdecode(path)  # type: ignore[arg-type]
        if not name or "\0" in name:
            return None
        if name[0] != "/":
            base = posix.getcwd() if dir_fd is None else path_of_descriptor(dir_fd)
            name = f"{base}/{name}"
        folder, _, last = name.rpartition("/")
        if last in ("", ".", ".."):
            return os.path.realpath(name)
        return f"{_real_folder(folder)}/{last}"
    except (TypeError, ValueError, OSError):
        return None


@functools.lru_cache(maxsize=4096)
def _real_folder(folder: str) -> str:
    return os.path.realpath(folder or "/").rstrip("/")


def forget_links() -> None:
    """Call this when the spelling of a folder may have come to mean another, as after a new symbolic link."""
    _real_folder.cache_clear()
    for forget in on_forgetting_links:
        forget()


def path_of_descriptor(descriptor: int) -> str:
    return posix.readlink(f"/proc/self/fd/{descriptor}")


def status_of(path: str) -> os.stat_result | None:
    """Return the `lstat` of a real path, or None if there is nothing."""
    try:
        return posix.lstat(path)
    except OSError:
        return None


def is_folder(path: str) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def is_link(path: str) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISLNK(status.st_mode)


def is_file(path: str) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISREG(status.st_mode)


def tree(path: str) -> Iterator[str]:
    """Yield a real path and all that is below it, each folder before its contents."""
    yield path
    if is_folder(path):
        try:
            names = posix.listdir(path)
        except OSError:
            return
        for name in names:
            yield from tree(f"{path}/{name}")
