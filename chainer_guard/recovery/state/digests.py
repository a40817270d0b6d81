"""Digests any value, whole, however large or deep it is. Equal values get the same digest in every process.

The walk goes level by level, and deals with all the values of one class at once. Nearly all of it then runs in C, which
matters for a list of a million samples.
"""

from __future__ import annotations

import gc
import itertools
import marshal
import operator
import os
import pathlib
import types
from typing import Any, Callable, Iterable, NamedTuple

import numpy
import xxhash

from ..checkpoint import nodes
from . import generators, members, native, reducing, streams
from .kinds import (
    CODE,
    LRU_CACHE,
    WITH_ATTRIBUTES,
    container_base,
    has_state_beside_items,
    is_incidental,
    is_process_queue,
    rules_for,
)
from .numbering import Numbering
from .variables import is_defined_by_running_frame

_MARSHAL_VERSION = 2  # Later versions write a value differently when it is shared.
# Texts are joined to be digested. Joining all at once would double the memory that a corpus takes.
_TEXTS_AT_ONCE = 4096
_PICKLING_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__")


class Digested(NamedTuple):
    """What one walk over a value has found."""

    digest: str
    is_plain: bool
    """Whether it holds nothing but numbers, text, arrays and containers of those."""
    has_folders: bool
    """Whether any of its texts looks like a path."""
    size: int
    """A rough number of bytes."""


def digest_of(value: Any) -> str:
    return read(value).digest


def read(value: Any, *, without_folders: bool = False, is_apart: Callable[[Any], bool] | None = None) -> Digested:
    """Walk a value.

    With `without_folders`, only the last part of a text that looks like a path counts: each job on a cluster may have
    the same data in another folder. Inner values for which `is_apart` is true aren't looked into.
    """
    return _DigestWalk(without_folders, is_apart).run(value)


class _DigestWalk:
    """One walk. Each `_read` method digests a group of values of one class, and returns the values inside them."""

    def __init__(self, without_folders: bool, is_apart: Callable[[Any], bool] | None) -> None:
        self._without_folders = without_folders
        self._is_apart = is_apart
        self._hash = xxhash.xxh3_64()
        self._is_plain = True
        self._has_folders = False
        self._size = 0
        # The mutable values met so far are numbered, by their ids. An id is unique only while its object lives.
        self._numbering = Numbering()

    def run(self, root: Any) -> Digested:
        level = [root]
        if rules_for(type(root)).kind == "opaque":
            level = list(self._look_inside(root))
        while level:
            if self._is_apart is not None:
                level = [None if value is not root and self._is_apart(value) else value for value in level]
            self._size += 8 * len(level)
            level = self._read_level(level)
        return Digested(self._hash.hexdigest(), self._is_plain, self._has_folders, self._size)

    def _read_level(self, values: list[Any]) -> list[Any]:
        if len(set(map(type, values))) == 1:
            return list(self._read_group(type(values[0]), values))
        classes = list(map(type, values))
        codes = dict(zip(dict.fromkeys(classes), itertools.count()))
        self._hash.update(numpy.fromiter(map(codes.__getitem__, classes), numpy.uint16, len(classes)))
        inner: list[Any] = []
        for cls in codes:
            is_member = map(operator.is_, classes, itertools.repeat(cls))
            inner += self._read_group(cls, list(itertools.compress(values, is_member)))
        return inner

    def _read_group(self, cls: type, group: list[Any]) -> Iterable[Any]:
        kind = rules_for(cls).kind
        self._write(cls.__name__)
        if cls is str:
            return self._read_texts(group)
        if issubclass(cls, pathlib.PurePath):
            return self._read_texts(list(map(str, group)))
        if kind == "atom":
            self._write(group)
        elif kind == "bytes":
            self._size += sum(map(len, group))
            self._write(group)
        elif kind == "scalar":
            self._hash.update(numpy.array(group).tobytes())
        elif kind == "array":
            return self._read_arrays(group)
        elif kind == "tuple":
            return self._read_containers(cls, group)
        else:
            return self._read_mutables(cls, kind, self._not_yet_met(group))
        return ()

    def _read_mutables(self, cls: type, kind: str, group: list[Any]) -> Iterable[Any]:
        if kind in ("sequence", "dict"):
            return self._read_containers(cls, group)
        if kind == "reduced":
            return [self._parts_of(value) for value in group]
        if kind == "generator":
            self._is_plain = False
            return [generators.get_state(value) for value in group]
        if kind in ("variable", "parameter"):
            self._is_plain = False
            return [value.raw_array for value in group]
        if kind in WITH_ATTRIBUTES:
            self._is_plain = False
            return map(members.all_attributes, group)
        inner = []
        for value in group:
            if isinstance(value, CODE):
                self._write(str(getattr(value, "__name__", "")))
            elif not is_incidental(value):
                self._is_plain = False
                inner.append(tuple(self._look_inside(value)))
        return inner

    def _not_yet_met(self, group: list[Any]) -> list[Any]:
        fresh, numbers = self._numbering.add(group)
        if numbers is not None:
            self._write(numbers)
        return fresh

    def _read_texts(self, texts: list[str]) -> Iterable[Any]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = texts[start : start + _TEXTS_AT_ONCE]
            joined = "\0".join(some)
            self._size += len(joined)
            if os.sep in joined:
                self._has_folders = True
                if self._without_folders:
                    joined = "\0".join([text.rpartition(os.sep)[2] for text in some])
            self._write(joined)
        return ()

    def _read_arrays(self, arrays: list[Any]) -> Iterable[Any]:
        self._write(list(map(operator.attrgetter("shape"), arrays)))
        self._size += sum(map(operator.attrgetter("nbytes"), arrays))
        dtypes = list(dict.fromkeys(map(operator.attrgetter("dtype"), arrays)))
        self._write([dtype.str for dtype in dtypes])
        has_objects = any(dtype.hasobject for dtype in dtypes)
        inner: list[Any] = []
        for array in arrays:
            if has_objects and array.dtype.hasobject:
                inner += array.ravel().tolist()
                continue
            try:
                self._hash.update(array)
            except (ValueError, TypeError, BufferError):  # It is strided, holds dates, or is on a GPU.
                self._write(nodes.array_digest(nodes.in_memory_order(array)))
        return inner

    def _read_containers(self, cls: type, containers: list[Any]) -> Iterable[Any]:
        extras = []
        if has_state_beside_items(cls):
            extras = [members.extras_of(container) for container in containers]
        if issubclass(cls, (set, frozenset)):  # Their order differs from process to process.
            containers = [sorted(container, key=repr) for container in containers]
        self._write(list(map(len, containers)))
        if issubclass(cls, dict):
            base = container_base(cls)
            keys = itertools.chain.from_iterable(map(base.keys, containers))
            values = itertools.chain.from_iterable(map(base.values, containers))
            return itertools.chain(keys, values, extras)
        return itertools.chain(itertools.chain.from_iterable(containers), extras)

    def _look_inside(self, value: Any) -> Iterable[Any]:
        """Return what Python can see of an object that no checkpoint can hold."""
        cls = type(value)
        self._write(cls.__name__)
        if cls is types.FunctionType:
            code = value.__code__
            constants = [constant for constant in code.co_consts if not isinstance(constant, types.CodeType)]
            # The variables that it shares with a running frame are saved with that frame.
            cells = {} if is_defined_by_running_frame(code) else members.cells_of(value)
            return code.co_code, code.co_names, constants, value.__defaults__, cells
        if cls is property and value.fget is not None:
            return self._look_inside(value.fget)
        if cls is numpy.memmap:
            return (numpy.asarray(value),)
        if cls in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            return value.__name__, value.__self__
        if isinstance(value, CODE):
            return (str(getattr(value, "__name__", "")),)
        if is_process_queue(value):  # Its items are in a pipe, where they can only be counted.
            return (value._sem._semlock._get_value(),)
        if cls is LRU_CACHE:
            return gc.get_referents(value)  # Its keys and results are among these.
        if cls is types.GeneratorType and value.gi_frame is not None:
            return value.gi_frame.f_lasti, dict(value.gi_frame.f_locals), streams.iterators_in(value)
        if streams.is_iterator(value) and not members.all_attributes(value):
            return native.fields_of(value), gc.get_referents(value)  # Its counters are among those fields.
        if any(getattr(cls, name, None) is not getattr(object, name, None) for name in _PICKLING_METHODS):
            return self._parts_of(value)
        return self._fields_of(value)

    def _parts_of(self, value: Any) -> tuple[Any, ...]:
        try:
            return tuple(reducing.take_apart(value))
        except Exception:  # A class may refuse to be pickled in any way that it likes.
            return self._fields_of(value)

    def _fields_of(self, value: Any) -> tuple[Any, ...]:
        try:
            return (memoryview(value).tobytes(),)
        except (TypeError, ValueError, BufferError):  # It is no block of memory.
            return (members.all_attributes(value) or gc.get_referents(value),)

    def _write(self, plain: Any) -> None:
        self._hash.update(marshal.dumps(plain, _MARSHAL_VERSION))
