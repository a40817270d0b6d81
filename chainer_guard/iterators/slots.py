"""The shared memory that carries batches from a worker.

Each slot is a memfd: outside /dev/shm's limit, and gone with its processes. Samples are views of a slot, which is used
again only when the last of them has been dropped. Where there is no memfd, batches go through the connection.
"""

from __future__ import annotations

import collections
import mmap
import os
import weakref
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy

from .packing import Parcel

# Beyond this many, the caller is keeping batches, and gets copies.
_MOST_LENT = 8


class Receipt(NamedTuple):
    size: int
    new_memory: bool
    """A descriptor follows."""
    content: bytearray | None


class Slots:
    """The receiving side, for one worker."""

    def __init__(self) -> None:
        self._memory: dict[int, mmap.mmap] = {}
        self._count = 0
        self._free: list[int] = []
        self._reserved: collections.deque[int] = collections.deque()
        self._lent: dict[int, weakref.ref[numpy.ndarray]] = {}

    def reserve(self) -> int:
        """The slot for the worker's next task."""
        for slot in [slot for slot, view in self._lent.items() if view() is None]:
            del self._lent[slot]
            self._free.append(slot)
        if not self._free:
            self._free.append(self._count)
            self._count += 1
        self._reserved.append(self._free.pop())
        return self._reserved[-1]

    def open(self, receipt: Receipt, connection: Any) -> numpy.ndarray:
        """The bytes of the oldest task's result."""
        slot = self._reserved.popleft()
        if receipt.content is not None:
            self._free.append(slot)
            return numpy.frombuffer(receipt.content, numpy.uint8)
        if receipt.new_memory:
            with open(reduction.recv_handle(connection), "r+b", buffering=0) as file:
                self._memory[slot] = mmap.mmap(file.fileno(), 0)
        view = numpy.frombuffer(self._memory[slot], numpy.uint8, receipt.size)
        if len(self._lent) >= _MOST_LENT:
            self._free.append(slot)
            return view.copy()
        self._lent[slot] = weakref.ref(view)
        return view


class Sender:
    """The worker's side."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._memory: dict[int, mmap.mmap] = {}

    def send(self, slot: int, parcel: Parcel, seconds: float) -> None:
        too_small = len(self._memory.get(slot, b"")) < parcel.size
        descriptor = self._renew(slot, parcel.size) if too_small else None
        content = bytearray(parcel.size) if too_small and descriptor is None else None
        parcel.write(numpy.frombuffer(self._memory[slot] if content is None else content, numpy.uint8))
        self._connection.send((Receipt(parcel.size, descriptor is not None, content), seconds))
        if descriptor is not None:
            reduction.send_handle(self._connection, descriptor, 0)
            os.close(descriptor)

    def _renew(self, slot: int, size: int) -> int | None:
        descriptor = None
        try:
            descriptor = os.memfd_create("chainer-guard-batch")
            os.ftruncate(descriptor, 2 * size)  # Room for ragged batches. Untouched pages cost nothing.
            self._memory[slot] = mmap.mmap(descriptor, 0)
        except (AttributeError, OSError):  # Not Linux, or a limit on the size of files.
            if descriptor is not None:
                os.close(descriptor)
            return None
        return descriptor
