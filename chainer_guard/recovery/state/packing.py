"""Stores the items of a long container, such as a replay buffer, as a few arrays.

Like values are put side by side in a column. A million tuples of (state, action, reward) become three columns, and so
three arrays, where a node for each value would take seconds. A column's "c" says how it holds its values: see
docs/internals/format.md. Each pass over a column runs in C, which is why `map` is used so much here.
"""

from __future__ import annotations

import itertools
import json
import math
import operator
from typing import Any, Callable, Collection, Dict, Iterable, Sequence

import numpy

from ...core.strings import ByteString
from ..checkpoint.nodes import Node, axes_in_memory, copy_with_axes
from ..checkpoint.state import pack_document
from . import sets
from .data import Data
from .kinds import Rules, class_name, may_be_id, rules_for
from .members import own_dict
from .numbering import Numbering

Column = Dict[str, Any]
# Tuples, lists and dictionaries that all have one length, up to this, get a column for each position.
_MAX_FIELDS = 32
# Values that are nested deeper get ordinary nodes.
_MAX_DEPTH = 24
_NUMBER_CLASSES = (int, float, numpy.floating, numpy.integer, numpy.bool_)
_DTYPE = operator.attrgetter("dtype")
_LAYOUT = operator.attrgetter("shape", "strides")


class Joined:
    """Many arrays' numbers, end to end. Like an array on a GPU, it is copied only when `get` is called."""

    def __init__(self, arrays: list[numpy.ndarray], size: int) -> None:
        self._arrays = arrays
        self.dtype = arrays[0].dtype
        self.size = size
        self.shape = (size,)
        self.nbytes = size * self.dtype.itemsize

    def get(self, out: numpy.ndarray | None = None) -> numpy.ndarray:
        return numpy.concatenate(self._arrays, axis=None, out=out)


class Packer:
    """Makes the columns of one capture. An array, list, dictionary or object is stored once, and numbered."""

    def __init__(
        self, arrays: dict[str, Any], data: Data, encode: Callable[[Any, str], Node], known: Sequence[Collection[int]]
    ) -> None:
        """`encode` takes the values that fit no column, and those whose ids are `known` elsewhere in the state."""
        self.encode = encode
        self._numbering = Numbering()
        self.numbers = self._numbering.by_id
        """The number of each value that has been stored, by its id."""
        self.uses: dict[str, float] = {}
        """The share of each constant that has been referred to, by its path."""
        self.array_columns: list[list[numpy.ndarray]] = []
        """The live arrays whose numbers have been joined."""
        self._arrays = arrays
        self._data = data
        self._known = known
        self._suffixes = itertools.count()

    def pack(self, values: list[Any], path: str, depth: int = 0) -> Column:
        classes = list(map(type, values))
        if len(set(classes)) != 1:
            return self._split(values, classes, path, lambda _, group: self.pack(group, path, depth))
        if rules_for(classes[0]).kind in ("atom", "scalar"):
            return self._plain(values, classes[0], path)
        located = self._data.locate(list(map(id, values)))
        if located is None:
            return self._of_one_class(values, path, depth)
        owners, which, positions = located

        def of_owner(owner: int, group: list[Any]) -> Column:
            if owner < 0:
                return self._of_one_class(group, path, depth)
            samples = owners[owner]
            self.uses[samples.path] = self.uses.get(samples.path, 0) + len(group) / len(samples.items)
            return {"c": "samples", "of": samples.path, "at": self._indices(positions[which == owner], path)}

        return self._split(values, which.tolist(), path, of_owner)

    def _split(self, values: list[Any], keys: list[Any], path: str, part: Callable[[Any, list[Any]], Column]) -> Column:
        """Group the values by their keys, and have `part` make a column of each group."""
        distinct, codes = _coded(keys)
        if len(distinct) == 1:
            return part(distinct[0], values)
        ordered = list(map(values.__getitem__, codes.argsort(kind="stable").tolist()))
        groups = _cut(ordered, numpy.bincount(codes).tolist())
        return {"c": "mixed", "which": self._indices(codes, path), "v": list(map(part, distinct, groups))}

    def _plain(self, values: list[Any], cls: type, path: str) -> Column:
        if cls is str or cls is type(None):
            distinct, codes = _coded(values)
            texts = [self.encode(text, path + "#text") for text in distinct]  # Any may be one of the set-up's.
            return {"c": "json", "v": self._store(pack_document(texts), path), "at": self._indices(codes, path)}
        if not issubclass(cls, _NUMBER_CLASSES) or cls is numpy.timedelta64:
            return self._as_nodes(values, path)
        try:
            array = numpy.array(values, cls)
        except OverflowError:
            return self._as_nodes(values, path)
        if cls is int and may_be_id(int(array.max())) and self._has_known_id(values):
            return self._as_nodes(values, path)
        return {"c": "scalars" if issubclass(cls, numpy.generic) else "numbers", "v": self._store(array, path)}

    def _has_known_id(self, numbers: list[int]) -> bool:
        return any(any(map(ids.__contains__, numbers)) for ids in self._known)

    def _of_one_class(self, values: list[Any], path: str, depth: int) -> Column:
        """Return the column of compound values of one class, none of which is one of the set-up's samples."""
        cls = type(values[0])
        rules = rules_for(cls)
        if depth > _MAX_DEPTH or not _has_columns(cls, rules):
            return self._as_nodes(values, path)
        if rules.kind == "bytes":
            joined = self._store(numpy.frombuffer(b"".join(values), numpy.uint8), path)
            lengths = self._indices(list(map(len, values)), path)
            return {"c": "bytes", "v": joined, "lengths": lengths, "python2": cls is not bytes}

        ids = list(map(id, values))
        elsewhere = set().union(*(filter(known.__contains__, ids) for known in self._known))
        if elsewhere:

            def by_being_known(is_known: bool, group: list[Any]) -> Column:
                return self._as_nodes(group, path) if is_known else self.pack(group, path, depth)

            return self._split(values, list(map(elsewhere.__contains__, ids)), path, by_being_known)

        if rules.kind == "tuple":
            return self._tuples(values, cls, path, depth)
        if cls is numpy.ndarray:
            return self._arrays_and_views(values, path)
        fresh, column = self._number(values, path)
        if cls is list:
            return {**column, "c": "lists", **self._rows(fresh, fresh, path, depth)}
        if cls is not dict:
            fresh = list(map(own_dict, fresh))
            column.update({"class": class_name(cls), "kind": rules.kind})
        keys = self._rows(fresh, fresh, path, depth)
        return {**column, "c": "dicts", "keys": keys, **self._rows(fresh, map(dict.values, fresh), path, depth)}

    def _tuples(self, values: list[Any], cls: type, path: str, depth: int) -> Column:
        column = {"c": "tuples", "class": class_name(cls), **self._rows(values, values, path, depth)}
        if cls is frozenset and any(slots := list(map(sets.unusual_slots, values))):
            column["slots"] = self.pack(slots, path)
        return column

    def _number(self, values: list[Any], path: str) -> tuple[list[Any], Column]:
        """Return the values that haven't been stored yet, and the fields by which all of them are found again."""
        first = len(self.numbers)
        fresh, numbers = self._numbering.add(values)
        column: Column = {"first": first, "count": len(fresh)}
        if numbers is not None:
            column["numbers"] = self._indices(numbers, path)
        return fresh, column

    def _rows(self, rows: list[Any], contents: Iterable[Iterable[Any]], path: str, depth: int) -> Column:
        lengths = list(map(len, rows))
        flat = list(itertools.chain.from_iterable(contents))
        if len(set(lengths)) == 1 and 0 < lengths[0] <= _MAX_FIELDS:
            width = lengths[0]
            return {"fields": [self.pack(flat[position::width], path, depth + 1) for position in range(width)]}
        return {"lengths": self._indices(lengths, path), "v": self.pack(flat, path, depth + 1)}

    def _arrays_and_views(self, arrays: list[numpy.ndarray], path: str) -> Column:
        views: dict[int, tuple[str, int]] = {}
        if self._data.may_have_views(arrays):
            views = {id(array): view for array in arrays if (view := self._data.view_of(array))}

        def of_dtype(key: Any, group: list[numpy.ndarray]) -> Column:
            if key is not None:
                return self._arrays_of_one_dtype(group, path)
            described = [(*views[id(array)], array.dtype.str, array.shape, array.strides) for array in group]
            return {"c": "views", "v": self.pack(described, path)}

        if views:
            keys = [None if id(array) in views else array.dtype.str for array in arrays]
        else:
            keys = list(map(_DTYPE, arrays))
        return self._split(arrays, keys, path, of_dtype)

    def _arrays_of_one_dtype(self, arrays: list[numpy.ndarray], path: str) -> Column:
        dtype = arrays[0].dtype
        if dtype.kind not in "biufc" or not dtype.isnative:
            return self._as_nodes(arrays, path)
        fresh, column = self._number(arrays, path)
        self.array_columns.append(fresh)
        layouts, codes = _coded(list(map(_LAYOUT, fresh)))
        shapes = [shape for shape, _ in layouts]
        axes = list(itertools.starmap(axes_in_memory, layouts))
        if any(axes):
            column["axes"] = axes
        sizes = numpy.array(list(map(math.prod, shapes)), numpy.int64)
        joined = Joined(fresh, int(sizes[codes].sum())) if fresh else numpy.empty(0, dtype)
        column.update(c="arrays", v=self._store(joined, path), shapes=shapes, at=self._indices(codes, path))
        return column

    def _as_nodes(self, values: list[Any], path: str) -> Column:
        name = f"{path}#{next(self._suffixes)}"
        nodes = [self.encode(value, f"{name}/{index}") for index, value in enumerate(values)]
        return {"c": "nodes", "path": name, "v": nodes}

    def _indices(self, numbers: Any, path: str) -> str:
        array = numpy.asarray(numbers, numpy.int64)
        return self._store(array.astype(numpy.min_scalar_type(array.max(initial=0))), path)

    def _store(self, array: numpy.ndarray | Joined, path: str) -> str:
        name = f"{path}#{next(self._suffixes)}"
        self._arrays[name] = array
        return name


class Unpacker:
    """Reads the columns of one state, in the order in which they were made. It makes only new values."""

    def __init__(
        self,
        arrays: dict[str, Any],
        decode: Callable[[Node, str], Any],
        find_class: Callable[[str, str], Any],
        find_samples: Callable[[str], list[Any]],
        make_view: Callable[..., numpy.ndarray],
        make_array: Callable[[int, numpy.ndarray], numpy.ndarray],
    ) -> None:
        self.numbered: dict[int, Any] = {}
        self._stored = arrays
        self._decode = decode
        self._find_class = find_class
        self._find_samples = find_samples
        self._make_view = make_view
        self._make_array = make_array

    def unpack(self, column: Column) -> list[Any]:
        """Return a column's values. Raise LookupError if it refers to something that isn't there."""
        values = _READERS[column["c"]](self, column)
        if "numbers" in column:
            return self._picked(self.numbered, column["numbers"])
        return values

    def _picked(self, values: Any, indices_name: str) -> list[Any]:
        return list(map(values.__getitem__, self._stored[indices_name].tolist()))

    def _number(self, column: Column, values: list[Any]) -> list[Any]:
        self.numbered.update(enumerate(values, column["first"]))
        return values

    def _mixed(self, column: Column) -> list[Any]:
        parts = [iter(self.unpack(part)) for part in column["v"]]
        return list(map(next, self._picked(parts, column["which"])))

    def _samples(self, column: Column) -> list[Any]:
        return self._picked(self._find_samples(column["of"]), column["at"])

    def _json(self, column: Column) -> list[Any]:
        distinct = json.loads(self._stored[column["v"]].tobytes())
        return self._picked([self._decode(node, "") for node in distinct], column["at"])

    def _numbers(self, column: Column) -> list[Any]:
        return self._stored[column["v"]].tolist()

    def _scalars(self, column: Column) -> list[Any]:
        return list(self._stored[column["v"]])

    def _bytes(self, column: Column) -> list[Any]:
        parts = _cut(self._stored[column["v"]].tobytes(), self._stored[column["lengths"]].tolist())
        return list(map(ByteString, parts)) if column["python2"] else parts

    def _nodes(self, column: Column) -> list[Any]:
        return [self._decode(node, f"{column['path']}/{index}") for index, node in enumerate(column["v"])]

    def _views(self, column: Column) -> list[Any]:
        return list(itertools.starmap(self._make_view, self.unpack(column["v"])))

    def _arrays(self, column: Column) -> list[Any]:
        shapes = self._picked(column["shapes"], column["at"])
        parts = _cut(self._stored[column["v"]], list(map(math.prod, shapes)))
        saved = list(map(numpy.ndarray.reshape, parts, shapes))
        if "axes" in column:
            for index, axes in enumerate(self._picked(column["axes"], column["at"])):
                if axes:
                    saved[index] = copy_with_axes(saved[index], axes)
        return self._number(column, list(map(self._make_array, itertools.count(column["first"]), saved)))

    def _rows(self, column: Column) -> list[Any]:
        if "fields" in column:
            return list(zip(*map(self.unpack, column["fields"])))
        return _cut(self.unpack(column["v"]), self._stored[column["lengths"]].tolist())

    def _tuples(self, column: Column) -> list[Any]:
        cls = self._find_class(column["class"], "tuple")
        rows = self._rows(column)
        if cls not in (tuple, frozenset):
            return [tuple.__new__(cls, row) for row in rows]
        made = list(map(cls, rows))
        if cls is frozenset and "slots" in column:
            for each, row, slots in zip(made, rows, self.unpack(column["slots"])):
                sets.lay_out_frozen(each, row, slots)
        return made

    def _lists(self, column: Column) -> list[Any]:
        # They are numbered before they are filled, since they may hold each other.
        lists = self._number(column, [[] for _ in range(column["count"])])
        for each, row in zip(lists, self._rows(column)):
            each += row
        return lists

    def _dicts(self, column: Column) -> list[Any]:
        cls = self._find_class(column["class"], column["kind"]) if "class" in column else dict
        made = self._number(column, [cls.__new__(cls) for _ in range(column["count"])])
        for each, keys, row in zip(made, self._rows(column["keys"]), self._rows(column)):
            items = each if cls is dict else own_dict(each)
            items.update(zip(keys, row))
        return made


_READERS: dict[str, Callable[[Unpacker, Column], list[Any]]] = {
    "arrays": Unpacker._arrays,
    "bytes": Unpacker._bytes,
    "dicts": Unpacker._dicts,
    "json": Unpacker._json,
    "lists": Unpacker._lists,
    "mixed": Unpacker._mixed,
    "nodes": Unpacker._nodes,
    "numbers": Unpacker._numbers,
    "samples": Unpacker._samples,
    "scalars": Unpacker._scalars,
    "tuples": Unpacker._tuples,
    "views": Unpacker._views,
}


def _has_columns(cls: type, rules: Rules) -> bool:
    if cls in (numpy.ndarray, list, dict, frozenset) or rules.kind == "bytes":
        return True
    if rules.kind == "tuple":
        return issubclass(cls, tuple)
    is_only_attributes = not (rules.protocol or rules.slots or rules.ignored)
    return rules.kind in ("object", "foreign") and is_only_attributes


def _coded(values: list[Any]) -> tuple[list[Any], numpy.ndarray]:
    """Return the distinct values, and each value's place among them."""
    places = dict(zip(dict.fromkeys(values), itertools.count()))
    if len(places) == 1:
        return list(places), numpy.zeros(len(values), numpy.int64)
    return list(places), numpy.fromiter(map(places.__getitem__, values), numpy.int64, len(values))


def _cut(flat: Any, lengths: list[int]) -> list[Any]:
    return [flat[end - length : end] for end, length in zip(itertools.accumulate(lengths), lengths)]
