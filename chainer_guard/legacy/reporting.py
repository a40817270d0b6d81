"""Tells the user, at their own line, about a repair or a difference that the run has just met."""

from __future__ import annotations

import collections
import os
import sys
from types import FrameType

from ..core.rundir import events
from ..core.source import ownership
from . import eras

# A project may meet one kind of difference at hundreds of lines. The first few tell the user all that there is to know.
_MAX_LINES_PER_TOPIC = 3
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_places_by_topic: dict[str, set[str]] = collections.defaultdict(set)


def note_repair(what: str) -> None:
    """Say that the calling line would be an error today, and gets its old meaning instead.

    `what` continues a sentence that begins with the line's place, and names the repair: "indexes an array with 3.0.
    NumPy allowed that until 1.12, so it is read as 3". Nothing is said if the file is known to be old. Otherwise the
    line may be a new mistake.
    """
    if eras.caller_has_numpy_1():
        return
    frame = calling_frame()
    if frame is not None and eras.decision_for(frame.f_code.co_filename) is not None:
        say_at_line("repair", f"{what}. If the line is new, it may be a mistake.")


def say_at_line(topic: str, what: str, max_lines: int = _MAX_LINES_PER_TOPIC, frame: FrameType | None = None) -> None:
    """Warn once about the line that has called us, or about the line of `frame`.

    `what` continues a sentence that begins with the line's place.
    """
    places = _places_by_topic[topic]
    if len(places) >= max_lines:
        return
    frame = frame or calling_frame()
    if frame is None:
        return
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    if place not in places:
        places.add(place)
        events.warning(f"{place} {what}")


def calling_frame() -> FrameType | None:
    """Return the innermost frame that is neither ours nor the standard library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_OUR_FOLDER) and not ownership.is_standard(file):
            break
        frame = frame.f_back
    return frame
