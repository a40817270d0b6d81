"""Numbers objects as they are met, so that one which is met again can be named in place of being written twice."""

from __future__ import annotations

import itertools
from typing import Any


class Numbering:
    """Gives each object a number, from 0. It takes whole lists, and runs no Python for each of their items."""

    def __init__(self) -> None:
        self.by_id: dict[int, int] = {}
        self._alive: list[list[Any]] = []  # An id is unique only while its object lives.

    def add(self, values: list[Any]) -> tuple[list[Any], list[int] | None]:
        """Return the values that haven't been met yet, each once. Unless that is all, return each one's number too."""
        ids = list(map(id, values))
        fresh = dict(zip(ids, values))
        for key in list(filter(self.by_id.__contains__, fresh)):
            del fresh[key]
        self.by_id.update(zip(fresh, itertools.count(len(self.by_id))))
        self._alive.append(values)
        numbers = None
        if len(fresh) < len(values):
            numbers = list(map(self.by_id.__getitem__, ids))
        return list(fresh.values()), numbers
