"""The link from a pandas column to the frame that it was taken from.

`legacy` makes the link, so that an old script's changes to the column reach the frame. `recovery` can't save it. A
column that a restore has made anew is therefore marked, and a later change to it is reported.
"""

from __future__ import annotations

import weakref
from typing import Any

_ORIGIN = "_chainer_guard_origin"


def link(column: Any, frame: Any, key: Any) -> None:
    vars(column)[_ORIGIN] = (weakref.ref(frame), key)


def mark_link_as_lost(column: Any) -> None:
    vars(column)[_ORIGIN] = None


def was_linked(value: object) -> bool:
    return _ORIGIN in getattr(value, "__dict__", ())


def has_lost_link(value: object) -> bool:
    return was_linked(value) and vars(value)[_ORIGIN] is None


def origin_of(value: object) -> tuple[Any, Any] | None:
    """Return a column's frame and its key there, or None if it has no frame that is still alive."""
    if not was_linked(value) or has_lost_link(value):
        return None
    reference, key = vars(value)[_ORIGIN]
    frame = reference()
    return None if frame is None else (frame, key)
