"""Lets a change to a DataFrame's column reach the frame, as it did before pandas 3.

    frame["age"].fillna(0, inplace=True)
    frame["age"][frame["age"] > 90] = 90

A column was a view then, and is a copy now. So a column that an old file takes remembers its frame, and is assigned to
the frame after each change. pandas' own methods for writing are left unwrapped: they count references to detect such
lines, and must still warn about those that aren't repaired here.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from ...core import columns
from ...core.patches import Change, Stock, wrap
from ...core.rundir import events
from .. import eras

#: The methods that changed a column's values, if they were given `inplace=True`.
CHANGING_METHODS = frozenset({"bfill", "clip", "ffill", "fillna", "interpolate", "mask", "replace", "where"})


def changes() -> list[Change]:
    return [
        wrap("pandas:DataFrame.__getitem__", _noting_origin),
        wrap("pandas:DataFrame.__getattr__", _noting_origin),
        wrap("pandas:Series._inplace_method", _updating_frame),
    ]


def _noting_origin(stock: Stock) -> Stock:
    def get(frame: Any, key: Any) -> Any:
        found = stock(frame, key)
        era = eras.of_file(sys._getframe(1).f_code.co_filename)
        if era is not None and era.age >= eras.Age.NUMPY_1 and isinstance(found, sys.modules["pandas"].Series):
            columns.link(found, frame, key)
        return found

    return get


def _updating_frame(stock: Stock) -> Stock:
    """Wrap the method behind `column -= mean` and its like."""

    def update(column: Any, *arguments: Any) -> Any:
        return _change(column, stock, column, *arguments)

    return update


def _change(column: Any, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a function that changes the column, and give the column's frame the new values."""
    if columns.has_lost_link(column):
        _tell_of_lost_link(column)
    origin = columns.origin_of(column)
    if origin is None:
        return function(*arguments, **options)
    frame, key = origin
    is_view = _is_view_of(column, frame, key)
    result = function(*arguments, **options)
    if is_view and column.index.equals(frame.index):
        frame[key] = column
    return result


def _tell_of_lost_link(column: Any) -> None:
    message = (
        f"the script changes the column {column.name!r}, which it took from a DataFrame during the training. Since "
        "the fault, such changes don't reach the frame. Write `frame[column][row] = value` instead."
    )
    events.inexact("resume", message, once=message)


def _is_view_of(column: Any, frame: Any, key: Any) -> bool:
    """Return whether the frame still holds the column's data. The script may have replaced or deleted it since."""
    if callable(key) or key not in frame.columns:
        return False
    current = frame[key]
    # A Categorical would be converted to a new array each time.
    stored = [getattr(array, "codes", array) for array in (column.array, current.array)]
    if sys.modules["numpy"].may_share_memory(*stored):
        return True
    # After a fault, the frame and the column each get their own copy of the saved values.
    return bool(column.equals(current))


def in_place(method: Any) -> Any:
    """Return what to call for a method that is given `inplace=`, and that may be a column's."""
    # A stand-in from the table is a partial call that holds the method.
    bound = method.args[-1] if isinstance(method, functools.partial) and method.args else method
    column = getattr(bound, "__self__", None)
    if columns.was_linked(column):
        return functools.partial(_change, column, method)
    return method


def indexable(value: Any) -> Any:
    """Return what to index for one of pandas' objects. It may be a column, or a column's `loc`, `iloc` or `at`."""
    if columns.was_linked(value):
        return _ColumnIndexing(value, value)
    if type(value).__name__.endswith("Indexer") and columns.was_linked(getattr(value, "obj", None)):
        return _ColumnIndexing(value.obj, value)
    return value


class _ColumnIndexing:
    """Stands for a column, or for one of its indexers, during one indexing."""

    def __init__(self, column: Any, indexed: Any) -> None:
        self._column = column
        self._indexed = indexed

    def __getitem__(self, index: Any) -> Any:
        return self._indexed[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        _change(self._column, self._indexed.__setitem__, index, value)
