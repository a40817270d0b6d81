"""A file of rows through which the script and its workers tell each other what they have done."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import posix
from typing import Iterator

from .ledger import Row


class SharedLog:
    """Lines of JSON, which one process at a time reads and adds to. No descriptor stays open, for a worker to close."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = -1
        self.position = 0
        """How far this process has read."""

    def create(self) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        os.close(posix.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600))

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other processes out. The methods below may only be called meanwhile."""
        self._descriptor = posix.open(self.path, os.O_RDWR | os.O_APPEND)
        try:
            with contextlib.suppress(OSError):  # The file system has no locks. Rows are still appended whole.
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(self._descriptor)

    def new_rows(self) -> list[Row]:
        """Return the rows that other processes have added since this one last read."""
        size = os.fstat(self._descriptor).st_size
        lines = os.pread(self._descriptor, size - self.position, self.position).splitlines()
        self.position = size
        rows = []
        for line in filter(None, lines):
            with contextlib.suppress(ValueError):  # A kill or a full disk has torn this line.
                rows.append(json.loads(line))
        return rows

    def add(self, *row: object) -> None:
        self.position += os.write(self._descriptor, f"\n{json.dumps(row)}".encode())

    def clear(self) -> None:
        os.ftruncate(self._descriptor, 0)
        self.position = 0
