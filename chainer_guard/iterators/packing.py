"""Samples and exceptions as bytes. Arrays are copied once, while still in the cache, and are read where they lie."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import struct
import traceback
from multiprocessing.reduction import ForkingPickler
from typing import Any, Mapping

import numpy

from .columns import SCALARS, Columns, aligned, samples_in
from .loading import Loaded
from .slots import Buffer

_TRAILER = struct.Struct("q")
# The newest protocol that numbers its memo explicitly, so that each sample can start with an empty one.
_PROTOCOL = 3


class Parcel(ForkingPickler):
    """Fills a buffer with arrays, then a pickled description of them and of all else, then that one's offset."""

    def __init__(self, buffer: Buffer, most: int) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, _PROTOCOL)
        self._buffer, self._most = buffer, most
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
        """Pickle asks about every object, however deep. NumPy's own pickles are several times slower."""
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
        """The number of bytes filled."""
        errors = {place: _pack_error(error) for place, error in failures.items()}
        alike = self._columns.describe() if self._columns else (0, [])
        description = pickle.dumps((alike, self._pieces, self._stream.getvalue(), self._count, errors))
        tail = numpy.frombuffer(description + _TRAILER.pack(self._end), numpy.uint8)
        size = self._end + len(tail)
        self._buffer.holding(size)[self._end : size] = tail
        return size


class _Unpickler(pickle.Unpickler):
    """Unlike its base, it takes attributes on every Python."""


def unpack(memory: Any) -> Loaded:
    """The arrays are views of `memory`."""
    (end,) = _TRAILER.unpack(memory[-_TRAILER.size :])
    alike, pieces, stream, count, errors = pickle.loads(memory[end : -_TRAILER.size])
    values = [kind(item) if shape is None else numpy.ndarray(shape, kind, memory, item) for shape, kind, item in pieces]
    reader = _Unpickler(io.BufferedReader(io.BytesIO(stream)))  # type: ignore[arg-type]
    reader.persistent_load = values.__getitem__  # type: ignore[assignment, method-assign]
    samples = samples_in(memory, *alike) + [reader.load() for _ in range(count)]
    return Loaded(samples, {place: _unpack_error(*error) for place, error in errors.items()})


class WorkerTraceback(Exception):
    """Stands as the cause of an exception that was raised in a worker, and holds its traceback there."""


def _pack_error(error: BaseException) -> tuple[bytes, str]:
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    text = f"in data worker {os.getpid()}:\n{''.join(lines).rstrip()}"
    with contextlib.suppress(Exception):
        packed = pickle.dumps(error)
        if str(pickle.loads(packed)) == str(error):
            return packed, text
    # Its constructor takes other arguments than it keeps, or it holds a lock or a file, or its class is local.
    cls = next(base for base in type(error).__mro__ if issubclass(base, BaseException) and _travels(base))
    args = error.args if _travels(error.args) else (str(error),)
    attributes = {name: value for name, value in vars(error).items() if _travels(value)}
    return pickle.dumps((cls, args, attributes)), text


def _travels(value: Any) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


def _unpack_error(packed: bytes, text: str) -> BaseException:
    error = pickle.loads(packed)
    if isinstance(error, tuple):
        cls, args, attributes = error
        error = cls.__new__(cls, *args)
        error.args = args
        vars(error).update(attributes)
    BaseException.__setattr__(error, "__cause__", WorkerTraceback(text))
    return error
