"""Says which code gets the CPU in place of a GPU. The rest of the process keeps its GPUs."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Callable

_file_tests: list[Callable[[str], bool]] = []


def add(is_own_file: Callable[[str], bool]) -> None:
    """Cover the files that `is_own_file` accepts."""
    _file_tests.append(is_own_file)
    covers_file.cache_clear()


def covers(frame: FrameType) -> bool:
    """Return whether the code that runs in this frame is covered."""
    return covers_file(frame.f_code.co_filename)


def innermost_frame() -> FrameType | None:
    """Return the frame of covered code that has led to the current call, if there is one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not covers(frame):
        frame = frame.f_back
    return frame


def is_active() -> bool:
    """Return whether the current call is made by covered code, or by a library on its behalf."""
    return bool(_file_tests) and innermost_frame() is not None


@functools.lru_cache(maxsize=None)
def covers_file(file: str) -> bool:
    """Return whether the code in this file is covered."""
    return any(is_own_file(file) for is_own_file in _file_tests)
