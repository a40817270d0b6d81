"""Packs the usual samples quickly: tuples of arrays and numbers, each laid out as the first is.

For samples such as `(image, label)`, the images are copied one below the other into shared memory, and the labels
become one array. No sample is pickled. `packing` takes over at the first sample that has another layout.
"""

from __future__ import annotations

from typing import Any

import numpy

from ..core.system.files import aligned
from .slots import SlotBuffer

SCALARS = frozenset(numpy.dtype(code).type for code in "?bBhHiIlLqQefdFD")
_PLAIN = frozenset({bool, int, float, str})


class Columns:
    """Takes samples for as long as they are alike. Their arrays fill the start of the buffer."""

    def __init__(self, first: Any, most: int, buffer: SlotBuffer) -> None:
        self.count = self.end = 0
        # Each column of arrays has its shape, dtype and offset here. Any other column has None.
        self._layouts: list[tuple[Any, ...] | None] = []
        # Each column has the class, shape and dtype that its values must have, and then its rows.
        self._columns: list[tuple[Any, Any, Any, Any]] = []
        if type(first) is not tuple or not all(map(_fits, first)):
            return
        for value in first:
            if type(value) is numpy.ndarray:
                self._layouts.append((value.shape, value.dtype, self.end))
                self.end += most * aligned(value.nbytes)
            else:
                self._layouts.append(None)
        memory = buffer.holding(self.end)
        for value, layout in zip(first, self._layouts):
            if layout:
                self._columns.append((numpy.ndarray, value.shape, value.dtype, _rows(memory, most, *layout)))
            else:
                self._columns.append((type(value), None, None, [None] * most))

    def add(self, sample: Any) -> bool:
        """Take a sample. Return False, and leave it, if it has another layout than the first."""
        if type(sample) is not tuple or len(sample) != len(self._columns) or not sample:
            return False
        row = self.count
        for value, (kind, shape, dtype, column) in zip(sample, self._columns):
            if type(value) is not kind or (shape and (value.shape != shape or value.dtype != dtype)):
                return False
            column[row] = value
        self.count = row + 1
        return True

    def describe(self) -> tuple[int, list[Any]]:
        """Return the arguments for `samples_in`: the number of samples, and each column's layout or values."""
        described: list[Any] = []
        for layout, (kind, _, _, column) in zip(self._layouts, self._columns):
            values = column[: self.count]
            described.append(layout or (numpy.array(values, kind) if kind in SCALARS else values))
        return self.count, described


def samples_in(memory: numpy.ndarray, count: int, described: list[Any]) -> list[Any]:
    """Return the samples that `Columns.describe` has described. Their arrays are views of `memory`."""
    columns = [_rows(memory, count, *column) if type(column) is tuple else column for column in described]
    return list(zip(*columns))


def _fits(value: Any) -> bool:
    if type(value) is numpy.ndarray:
        return bool(value.ndim and value.size) and value.dtype.type in SCALARS
    return type(value) in SCALARS or type(value) in _PLAIN


def _rows(memory: numpy.ndarray, count: int, shape: tuple[int, ...], dtype: Any, offset: int) -> numpy.ndarray:
    row: numpy.ndarray = numpy.ndarray(shape, dtype, memory, offset)
    return numpy.ndarray((count, *shape), dtype, memory, offset, (aligned(row.nbytes), *row.strides))
