"""Samples as bytes. Pickling arrays one by one is slow, so each field's arrays are laid side by side instead."""

from __future__ import annotations

import contextlib
import os
import pickle
import struct
import traceback
from multiprocessing.reduction import ForkingPickler
from typing import Any, Sequence

import numpy

from .loading import Loaded

_ALIGNMENT = 64
_TRAILER = struct.Struct("q")
_NUMBERS = "biufc"


class Parcel:
    """Arrays, then a pickled description of them and of all else, then that description's offset."""

    def __init__(self, loaded: Loaded, start: int) -> None:
        try:
            self._plan(loaded)
        except Exception:
            self._plan(_without_unpicklable(loaded, start))

    def write(self, memory: numpy.ndarray) -> None:
        for offset, arrays in self._blocks:
            first = arrays[0]
            # Joined along their first axis, they lie just as they would if stacked.
            shape = (len(arrays) * len(first), *first.shape[1:])
            numpy.concatenate(arrays, out=numpy.ndarray(shape, first.dtype, memory, offset))  # type: ignore[arg-type]
        memory[self._end : self.size] = numpy.frombuffer(self._description, numpy.uint8)

    def _plan(self, loaded: Loaded) -> None:
        self._blocks: list[tuple[int, Sequence[numpy.ndarray]]] = []
        self._end = 0
        form, columns = _to_columns(loaded.samples)
        failures = {place: _pack_error(error) for place, error in loaded.failures.items()}
        description = form, [self._plan_column(column) for column in columns], failures
        self._description = bytes(ForkingPickler.dumps(description)) + _TRAILER.pack(self._end)
        self.size = self._end + len(self._description)

    def _plan_column(self, column: Sequence[Any]) -> tuple[str, Any]:
        kinds = set(map(type, column))
        if kinds == {numpy.ndarray}:
            forms = {(array.shape, array.dtype) for array in column}
            if all(dtype.kind in _NUMBERS and shape for shape, dtype in forms):
                groups = [column] if len(forms) == 1 else [[array] for array in column]
                return "arrays", [self._place(group) for group in groups]
        elif len(kinds) == 1 and isinstance(column[0], numpy.generic) and column[0].dtype.kind in _NUMBERS:
            return "items", numpy.array(column)
        return "items", column

    def _place(self, arrays: Sequence[numpy.ndarray]) -> tuple[Any, ...]:
        offset, first = self._end, arrays[0]
        self._blocks.append((offset, arrays))
        self._end += -(-len(arrays) * first.nbytes // _ALIGNMENT) * _ALIGNMENT
        return (len(arrays), *first.shape), first.dtype.str, offset


def unpack(memory: Any) -> Loaded:
    """The arrays are views of `memory`."""
    (end,) = _TRAILER.unpack(memory[-_TRAILER.size :])
    form, described, failures = pickle.loads(memory[end : -_TRAILER.size])
    columns = [
        [row for shape, dtype, at in content for row in numpy.ndarray(shape, dtype, memory, at)]
        if kind == "arrays"
        else list(content)
        for kind, content in described
    ]
    return Loaded(_to_samples(form, columns), {place: _unpack_error(*error) for place, error in failures.items()})


def _to_columns(samples: list[Any]) -> tuple[Any, list[Sequence[Any]]]:
    """The samples' common form (tuple, list, or a dictionary's keys; else None), and their fields."""
    kinds = set(map(type, samples))
    if kinds in ({tuple}, {list}) and len(set(map(len, samples))) == 1 and 0 < len(samples[0]) <= 32:
        return kinds.pop(), list(zip(*samples))
    if kinds == {dict} and samples[0] and len(set(map(tuple, samples))) == 1:
        return list(samples[0]), list(zip(*(sample.values() for sample in samples)))
    return None, [samples]


def _to_samples(form: Any, columns: list[list[Any]]) -> list[Any]:
    if form is None:
        return columns[0]
    if isinstance(form, list):
        return [dict(zip(form, fields)) for fields in zip(*columns)]
    return list(map(form, zip(*columns)))


def _without_unpicklable(loaded: Loaded, start: int) -> Loaded:
    kept = Loaded([], dict(loaded.failures))
    places = range(start, start + len(loaded.samples) + len(loaded.failures))
    for place, sample in zip((place for place in places if place not in loaded.failures), loaded.samples):
        try:
            ForkingPickler.dumps(sample)
        except Exception as error:
            kept.failures[place] = error
        else:
            kept.samples.append(sample)
    return kept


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
