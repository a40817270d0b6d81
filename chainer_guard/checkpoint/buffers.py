"""A snapshot in anonymous shared memory, which lasts as long as any process holds its descriptor."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import struct
from typing import Any

import numpy

from .state import NonFiniteState, State, copy_array

_ALIGNMENT = 64
_POPULATE_FOR_WRITING = 23  # MADV_POPULATE_WRITE
# The snapshot's number, 0 while there is no whole one, and the offset and size of its index.
_HEADER = struct.Struct("<3Q")
_NUMBER = struct.Struct("<Q")


class Buffer:
    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = os.memfd_create("chainer-guard") if descriptor is None else descriptor
        self._memory: Any = b""

    @property
    def number(self) -> int:
        return _NUMBER.unpack(os.pread(self.descriptor, _NUMBER.size, 0).ljust(_NUMBER.size, b"\0"))[0]

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def fill(self, state: State, number: int) -> None:
        """If this fails or the process dies, the buffer is left empty."""
        entries, end = [], _ALIGNMENT
        for name, array in state.arrays.items():
            entries.append((name, array.dtype.str, array.shape, end))
            end += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        index = json.dumps({"about": state.about, "arrays": entries}).encode()
        if end + len(index) > len(self._memory):
            # Pages cost nothing until they are touched, so leave room for a log to grow.
            os.ftruncate(self.descriptor, max(self.size, end + len(index) + end // 32 + (1 << 20)))
            self._memory = mmap.mmap(self.descriptor, 0)
            with contextlib.suppress(OSError):  # Before Linux 5.14, the copy takes a fault for each page.
                self._memory.madvise(_POPULATE_FOR_WRITING, 0, end)
        _NUMBER.pack_into(self._memory, 0, 0)
        for name, dtype, shape, offset in entries:
            target = numpy.ndarray(shape, dtype, self._memory, offset)
            if not copy_array(state.arrays[name], target, name in state.must_be_finite):
                raise NonFiniteState(name)
        self._memory[end : end + len(index)] = index
        _HEADER.pack_into(self._memory, 0, 0, end, len(index))
        _NUMBER.pack_into(self._memory, 0, number)

    def state(self) -> State:
        """Views of the buffer, good until it is filled again."""
        if len(self._memory) != self.size:
            self._memory = mmap.mmap(self.descriptor, 0)
        _, start, length = _HEADER.unpack_from(self._memory)
        index = json.loads(self._memory[start : start + length])
        arrays = {name: numpy.ndarray(shape, dtype, self._memory, at) for name, dtype, shape, at in index["arrays"]}
        return State(index["about"], arrays)

    def close(self) -> None:
        self._memory = b""
        os.close(self.descriptor)
