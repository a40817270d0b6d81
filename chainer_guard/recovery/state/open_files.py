"""Reads and sets the position of a file that the script has open for reading.

Files that are open only for writing are put back by `recovery/replay`, together with their contents.
"""

from __future__ import annotations

import functools
import gc
import io
import os
from typing import Any, Dict, NamedTuple

from . import native

Description = Dict[str, Any]
_TRIAL_LINE_LENGTH = 4321


def is_being_read(file: Any) -> bool:
    """Return whether the file's position is part of the training's state. Standard input is replayed instead."""
    try:
        if file.closed or not file.readable() or str(getattr(file, "mode", "r")).startswith(("w", "a", "x")):
            return False
        return getattr(file, "name", None) not in ("<stdin>", 0)
    except ValueError:  # Its buffer has been detached.
        return False


def has_position(file: Any) -> bool:
    return is_being_read(file) and file.seekable()


def describe(file: Any) -> Description:
    """Return the file's position, and its name. For an ordinary file, "open" says how to open it again."""
    name = getattr(file, "name", None)
    description: Description = {"name": os.fsdecode(name) if isinstance(name, (str, bytes, os.PathLike)) else None}
    description["position"] = _position(file)
    binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
    if isinstance(getattr(binary, "raw", binary), io.FileIO) and description["name"] and not file.writable():
        description["open"] = {"is_text": binary is not file}
        if binary is not file:
            description["open"].update(encoding=file.encoding, errors=file.errors, newline=_newline(file))
    return description


def is_the_one(file: Any, description: Description) -> bool:
    return isinstance(file, io.IOBase) and has_position(file) and describe(file)["name"] == description["name"]


def reopen(description: Description) -> Any:
    """Open the described file for reading. Raise OSError if it is gone, or is no ordinary file."""
    if "open" not in description or not os.path.isfile(description["name"]):
        raise FileNotFoundError(description["name"])
    how = description["open"]
    if not how["is_text"]:
        return open(description["name"], "rb")
    return open(description["name"], encoding=how["encoding"], errors=how["errors"], newline=how["newline"])


def move_to(file: Any, position: Any) -> None:
    """Raise OSError if the file has changed so that it has no such position."""
    if _position(file) == position:
        return
    if isinstance(position, int):
        file.seek(position)
        return
    file.seek(0)
    for _ in file:
        if file.buffer.tell() > position[0]:
            break
        if _position_among_lines(file) == position:
            return
    raise OSError("the file no longer has the line at which the run was saved")


def _position(file: Any) -> Any:
    try:
        return file.tell()
    except OSError:
        if not isinstance(file, io.TextIOWrapper):
            raise
        return _position_among_lines(file)


def _position_among_lines(file: Any) -> tuple[int, int]:
    """Return the end of the block that a text file has last decoded, and how many of its characters have been read.

    Python refuses `tell` after `next(file)`. Any way round that would move the file, and could disturb a healthy run.
    This pair is no position for `seek`, but reading the file's lines from its start comes to the same pair again.
    """
    return file.buffer.tell(), _words_in(file)[_hidden_fields().characters_used]


def unread_text(file: io.TextIOWrapper) -> str:
    """Return what a text file has decoded, but not yet given to the script."""
    index = _hidden_fields().characters_used
    words = _words_in(file)
    address = words[index - 1]  # CPython keeps the decoded block just before its count.
    block = next((held for held in gc.get_referents(file) if id(held) == address), "")
    return block[words[index] :]


def _newline(file: io.TextIOWrapper) -> str | None:
    """Return the `newline` argument with which a text file was opened."""
    address = _words_in(file)[_hidden_fields().newline]
    return next((held for held in gc.get_referents(file) if id(held) == address), None)


class _HiddenFields(NamedTuple):
    """Where a text file keeps two values that Python doesn't show, as indices into `_words_in(file)`."""

    characters_used: int
    newline: int


@functools.lru_cache(maxsize=None)
def _hidden_fields() -> _HiddenFields:
    """Find the fields in a trial file, for which their values are known."""
    newline = "\n"
    text = b"x" * (_TRIAL_LINE_LENGTH - 1) + b"\nrest"
    with io.TextIOWrapper(io.BytesIO(text), encoding="ascii", newline=newline) as trial:
        next(trial)
        words = _words_in(trial)
    return _HiddenFields(words.index(_TRIAL_LINE_LENGTH), words.index(id(newline)))


def _words_in(file: io.TextIOWrapper) -> list[int]:
    return memoryview(native.fields_of(file)).cast("P").tolist()
