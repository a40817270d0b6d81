"""Methods and arguments that pandas has dropped."""

from __future__ import annotations

import collections
import contextlib
from typing import Any

import numpy
import pandas

from .. import eras
from ..reporting import note_repair
from .arguments import Function
from .numpy import writable


def as_matrix(data: Any, columns: Any = None) -> Any:
    return writable((data if columns is None else data[list(columns)]).to_numpy())


get_values = as_matrix


def iteritems(data: Any) -> Any:
    return data.items()


def get_value(frame: Any, index: Any, col: Any, takeable: bool = False) -> Any:
    return (frame.iat if takeable else frame.at)[index, col]


def set_value(frame: Any, index: Any, col: Any, value: Any, takeable: bool = False) -> Any:
    (frame.iat if takeable else frame.at)[index, col] = value
    return frame


@staticmethod  # type: ignore[misc]
def from_csv(path: Any, header: Any = 0, sep: str = ",", index_col: Any = 0, **options: Any) -> Any:
    return pandas.read_csv(path, header=header, sep=sep, index_col=index_col, **{"parse_dates": True, **options})


def append(data: Any, other: Any, ignore_index: bool = False, **options: Any) -> Any:
    others = list(other) if isinstance(other, (list, tuple)) else [other]
    if data.ndim == 2 and others and not isinstance(others[0], pandas.DataFrame):
        rows = pandas.DataFrame(others)
        is_one_row = isinstance(other, (dict, pandas.Series))
        # Rows left the frame's columns in their order, unless a list of them brought new ones.
        if is_one_row and eras.caller_is_old():
            with contextlib.suppress(TypeError):  # Labels that can't be compared stayed as they were.
                rows = rows.sort_index(axis=1)
        if is_one_row or rows.columns.isin(data.columns).all():
            options.setdefault("sort", False)
        others = [rows]
    # An empty frame had no say in the types of the columns.
    joined = concat(pandas.concat, [data, *others], ignore_index=ignore_index, **options)
    return joined if len(data) else joined.infer_objects()


class _MixedIndexer:
    """`ix`: a key is a label, unless it is made of ints and its axis isn't."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, key: Any) -> Any:
        return self._data.loc[self._labels(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._data.loc[self._labels(key)] = value

    def _labels(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return _label(key, self._data.index)
        return tuple(map(_label, key, self._data.axes))


def _label(key: Any, axis: Any) -> Any:
    parts = [bound for bound in (key.start, key.stop) if bound is not None] if isinstance(key, slice) else key
    is_position = numpy.asarray(parts).dtype.kind in "iu" and axis.inferred_type not in ("integer", "floating")
    return axis[key] if is_position else key


ix = property(_MixedIndexer)


# Each of the rest is called in the place of pandas' own function, which is its first argument.


def to_numpy(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    return writable(stock(*arguments, **options))


def with_axis(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    if len(arguments) == 2:
        note_repair("passes the axis by position. pandas allowed that until 2.0, so it is passed by keyword")
        return stock(arguments[0], axis=arguments[1], **options)
    return stock(*arguments, **options)


def concat(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `concat`. Until 1.0, it sorted the other axis if the tables' labels along it differed."""
    if arguments and isinstance(arguments[0], (list, tuple)) and eras.caller_is_old():
        axis = arguments[1] if len(arguments) > 1 else options.get("axis", 0)
        name = "index" if axis in (1, "columns") else "columns"
        labels = [getattr(table, name) for table in arguments[0] if hasattr(table, name)]
        labels = [each for each in labels if len(each)]
        if options.get("join", "outer") == "outer" and any(not each.equals(labels[0]) for each in labels):
            options.setdefault("sort", True)
    return with_axis(stock, *arguments, **options)


def get_dummies(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `get_dummies`, which gave numbers. Today's booleans turn a frame's `values` into objects."""
    if eras.caller_is_old():
        options.setdefault("dtype", numpy.uint8)
    return stock(*arguments, **options)


def from_mapping(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Make a DataFrame or a Series. The keys of a dict were sorted, which decided the order of a model's features.

    That held on Python 2, and until pandas 0.23, which came out with Chainer 4. For a list of dicts it held until 0.25,
    which came out with Chainer 6.
    """
    made = stock(*arguments, **options)
    data: Any = arguments[0] if arguments else options.get("data")
    is_rows = isinstance(data, list) and bool(data) and made.ndim == 2 and _is_unordered(data[0])
    if not is_rows and not _is_unordered(data):
        return made
    era = eras.of_caller()
    if era.python != 2 and era.chainer >= ((6, 0) if is_rows else (4, 0)):
        return made
    names = ("data", "index", "columns") if isinstance(stock, type) else ("data", "orient")
    given = {**dict(zip(names, arguments)), **options}
    if given.get("orient", "columns") != "columns":
        return made
    has_keys_as_index = made.ndim == 1 or (not is_rows and any(isinstance(each, dict) for each in data.values()))
    with contextlib.suppress(TypeError):  # Keys that can't be compared stayed as they were.
        if made.ndim == 2 and given.get("columns") is None:
            made = made.sort_index(axis=1)
        if has_keys_as_index and given.get("index") is None:
            made = made.sort_index()
    return made


def _is_unordered(value: object) -> bool:
    return isinstance(value, dict) and not isinstance(value, collections.OrderedDict)


def fillna(stock: Any, /, *arguments: Any, method: str | None = None, **options: Any) -> Any:
    if method is None:
        return stock(*arguments, **options)
    note_repair("passes method= to fillna. pandas allowed that until 3.0, so ffill or bfill is called")
    return (stock.__self__.ffill if method in ("ffill", "pad") else stock.__self__.bfill)(**options)


def read_table(stock: Function, /, *arguments: Any, squeeze: bool = False, **options: Any) -> Any:
    given = set(options)
    if len(arguments) == 2:
        options["sep"] = arguments[1]
    if options.pop("delim_whitespace", False):
        options["sep"] = r"\s+"
    warns = options.pop("warn_bad_lines", True)
    if options.pop("error_bad_lines", True) is False:
        options["on_bad_lines"] = "warn" if warns else "skip"
    if squeeze or given != set(options):
        note_repair("passes a reader options that pandas has removed, so they are put in today's terms")
    table = stock(*arguments[:1], **options)
    return table.squeeze("columns") if squeeze else table
