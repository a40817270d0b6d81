"""Counts, sizes, durations and paths for people."""

from __future__ import annotations

import os

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def some(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(count: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(count) >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count:.0f} B"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    for unit, name in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.1f} {name}"
    return f"{seconds:.1f} s" if seconds else "0 s"


def shown(path: str | os.PathLike[str]) -> str:
    """Return a path as a message gives it: relative to the working directory if it lies inside."""
    try:
        relative = os.path.relpath(path)
    except OSError:  # The working directory has been removed.
        return str(path)
    if relative.startswith(os.pardir):
        return str(path)
    return relative
