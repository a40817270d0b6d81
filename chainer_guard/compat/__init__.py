"""Chainer on today's Python, NumPy and CuPy, repaired in memory as it is imported."""

from __future__ import annotations

import functools

from . import importing
from .hooks import after_import
from .stack import versions

__all__ = ["activate", "after_import", "versions"]


@functools.lru_cache(maxsize=None)
def activate() -> None:
    """Repair Chainer, now or whenever it is imported. Imports neither it nor NumPy."""
    importing.register()
