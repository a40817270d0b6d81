"""Samples and exceptions as bytes. Arrays are copied once, while still in the cache, and are read where they lie."""

from __future__ import annotations

import io
import pickle
import struct
from multiprocessing.reduction import ForkingPickler
from typing import Any, Mapping

import numpy

from ..core.system.exceptions import PackedException
from ..core.system.files import aligned
from .columns import SCALARS, Columns, samples_in
from .loading import Loaded
from .slots import SlotBuffer

_TRAILER = struct.Struct("q")
# The newest protocol that numbers its memo explicitly, so that each sample can start with an empty one.
_PROTOCOL = 3


class BatchPickler(ForkingPickler):
    """Fills a buffer with arrays, then a pickled description of them and of all else, then that one's offset."""

    def __init__(self, buffer: SlotBuffer, most: int) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, _PROTOCOL)
        self._buffer = buffer
        self._most = most
        self._columns: Columns | None = None
        self._pieces: list[tuple[Any, Any, Any]] = []
        self._count = self._end = 0

    def add(self, sample: Any) -> None:
        if self._columns is None:
            self._columns = Columns(sample, self._most, self._buffer)
            self._end = self._columns.end
        if not self._count and self._columns.add(sample):
            return
        before = self._stream.tell()
        try:
            self.dump(sample)
        except Exception:
            self._stream.truncate(self._stream.seek(before))
            raise
        finally:
            self.clear_memo()
        self._count += 1

    def persistent_id(self, value: Any) -> int | None:
        """Take NumPy's arrays and scalars out of the pickle, whose own way with them is several times slower.

        Pickle calls this for every object, however deep.
        """
        kind = type(value)
        if kind is numpy.ndarray and value.dtype.type in SCALARS:
            offset = self._end
            self._end += aligned(value.nbytes)
            numpy.ndarray(value.shape, value.dtype, self._buffer.holding(self._end), offset)[...] = value
            self._pieces.append((value.shape, value.dtype, offset))
        elif kind in SCALARS:
            self._pieces.append((None, kind, value.item()))
        else:
            return None
        return len(self._pieces) - 1

    def close(self, failures: Mapping[int, BaseException]) -> int:
        """Finish the batch, and return the number of bytes that it fills."""
        errors = {ordinal: PackedException(error) for ordinal, error in failures.items()}
        alike = self._columns.describe() if self._columns else (0, [])
        description = pickle.dumps((alike, self._pieces, self._stream.getvalue(), self._count, errors))
        tail = numpy.frombuffer(description + _TRAILER.pack(self._end), numpy.uint8)
        size = self._end + len(tail)
        self._buffer.holding(size)[self._end : size] = tail
        return size


class _BatchUnpickler(pickle.Unpickler):
    """An unpickler that can be given a `persistent_load`. Its base takes no attributes on some Pythons."""


def unpack(memory: numpy.ndarray, worker: str) -> Loaded:
    """Read a batch from `memory`. Its arrays are views of that memory."""
    (end,) = _TRAILER.unpack(memory[-_TRAILER.size :].data)
    alike, pieces, stream, count, errors = pickle.loads(memory[end : -_TRAILER.size].data)
    values = [kind(item) if shape is None else numpy.ndarray(shape, kind, memory, item) for shape, kind, item in pieces]
    reader = _BatchUnpickler(io.BufferedReader(io.BytesIO(stream)))  # type: ignore[arg-type]
    reader.persistent_load = values.__getitem__  # type: ignore[assignment, method-assign]
    samples = samples_in(memory, *alike) + [reader.load() for _ in range(count)]
    return Loaded(samples, {ordinal: error.unpack(worker) for ordinal, error in errors.items()})
