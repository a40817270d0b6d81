"""Finds what a call changes in the script outside its links, and undoes it.

    def __call__(self, x):
        global first
        if first:
            first = False
            x = x / 255
        return self.layer(x)

An export begins at the call's first Chainer function, when `first` has already been cleared. So we note the variables
that a call's code can reach: globals, closures, and the items and attributes of what those hold. Arrays are copied,
since a first call may scale its weights in place.

The notes may be incomplete. If we set a flag back, but not all that it guards, a set-up would be done twice. So such a
model is exported as its first function finds it, and only a last check goes back to the call's beginning.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import operator
import sys
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Iterator

import chainer
import numpy

from . import nesting, weights
from .code_lines import is_model_file

# A container with more items is data. Its items are noted, but not what is inside them.
_MAX_FOLLOWED_ITEMS = 100
# The nearest objects are noted first. Any beyond this many are a dataset's.
_MAX_OBJECTS = 10_000
# The nearest arrays are copied, up to this many bytes. The others keep whatever a call does to them.
_MAX_COPIED = 32 << 20
_ABSENT = object()


class _SavedObject:
    """The items of a container, the value in a closure's cell, or the attributes of anything else."""

    def __init__(self, name: str, owner: Any) -> None:
        self._name = name
        self._owner = owner
        # Most notes are never looked at, and a plain copy of a large container is much quicker than reading it.
        self._copy = owner.copy() if type(owner) in (dict, list, set) else _contents_of(owner)

    @functools.cached_property
    def contents(self) -> dict[Any, Any]:
        """What the object held when it was noted."""
        return _contents_of(self._copy)

    def changed_names(self) -> list[str]:
        keys = self._changed_keys()
        if keys and isinstance(self._owner, (list, set, CellType)):
            return [self._name]
        return [_joined(self._name, key) for key in keys]

    def has_gained_link(self) -> bool:
        now = _contents_of(self._owner)
        return any(value is not self.contents.get(key) and weights.is_link(value) for key, value in now.items())

    def restore(self) -> None:
        owner = self._owner
        keys = self._changed_keys()
        if keys and isinstance(owner, list):
            owner[:] = self.contents.values()
        elif keys and isinstance(owner, set):
            owner.clear()
            owner.update(self.contents.values())
        else:
            for key in keys:
                self._write(key, self.contents.get(key, _ABSENT))

    def changed_numbers(self) -> dict[Any, Any]:
        """Return the numbers that have taken the place of other numbers, by their keys."""
        now = _contents_of(self._owner)
        return {key: now[key] for key in self._changed_keys() if _are_numbers(now.get(key), self.contents.get(key))}

    def advance_counters(self, calls: int, later: dict[Any, Any]) -> bool:
        """Give each counter the value that it has after `calls` calls. Return whether there is any."""
        now = self.changed_numbers()
        counters = [key for key in now if now[key] != later.get(key)]
        for key in counters:
            step = now[key] - self.contents[key]
            self._write(key, self.contents[key] + step * calls)
        return bool(counters)

    def _changed_keys(self) -> list[Any]:
        """Return the keys that hold other values. A module or a link that a first call adds is there for good."""
        now = _contents_of(self._owner)
        # A vocabulary may have a million items, and this test runs in C.
        if all(map(operator.is_, now.values(), self.contents.values())) and list(now) == list(self.contents):
            return []
        return [
            key
            for key in {**self.contents, **now}
            if now.get(key, _ABSENT) is not self.contents.get(key, _ABSENT)
            and not (isinstance(key, str) and key.startswith("__") and key.endswith("__"))
            and not isinstance(now.get(key), ModuleType)
            and not weights.is_link(now.get(key))
        ]

    def _write(self, key: Any, value: object) -> None:
        owner = self._owner
        if isinstance(owner, (type, CellType)):
            if value is _ABSENT:
                delattr(owner, key)
            else:
                setattr(owner, key, value)
            return
        items = owner if isinstance(owner, (dict, list)) else vars(owner)
        if value is _ABSENT:
            del items[key]
        else:
            items[key] = value


def _are_numbers(*values: object) -> bool:
    return all(type(value) in (int, float) for value in values)


def _contents_of(owner: Any) -> dict[Any, Any]:
    if isinstance(owner, dict):
        return dict(dict.items(owner))
    if isinstance(owner, list):
        return dict(enumerate(owner))
    if isinstance(owner, set):
        return {item: item for item in owner}
    if isinstance(owner, CellType):
        with contextlib.suppress(ValueError):  # The cell is empty.
            return {"cell_contents": owner.cell_contents}
        return {}
    return dict(vars(owner))


class _SavedArray:
    """The values in an array, and the parameter that holds it, if one does."""

    def __init__(self, name: str, array: numpy.ndarray, parameter: chainer.Parameter | None) -> None:
        self._name = name
        self._array = array
        self._parameter = parameter
        self._values = array.copy()

    def changed_names(self) -> list[str]:
        is_replaced = self._parameter is not None and self._parameter.array is not self._array
        if is_replaced or self._array.tobytes() != self._values.tobytes():
            return [self._name]
        return []

    def restore(self) -> None:
        if not self.changed_names():
            return
        self._array[...] = self._values
        if self._parameter is not None:
            self._parameter.array = self._array


class ScriptState:
    """The script's variables that a frame's code can reach, as they are now. Without a frame there are none."""

    def __init__(self, frame: FrameType | None = None, arguments: dict[str, Any] | None = None) -> None:
        self._saved: dict[int, _SavedObject] = {}
        self._arrays: list[_SavedArray] = []
        self._room = _MAX_COPIED
        self._is_complete = True
        # Each link, with its number of attributes.
        self._links: list[tuple[chainer.Link, int]] = []
        self._seen: dict[int, object] = {}
        self._waiting: collections.deque[tuple[str, Any]] = collections.deque()
        # Only those of a module's variables are followed that some code names.
        self._used_names: set[str] = set()
        self._modules: list[dict[str, Any]] = []
        if frame is not None and arguments is not None:
            self._waiting.extend(arguments.items())
            self._follow_code(frame.f_code, frame.f_globals)
        while self._waiting and len(self._seen) < _MAX_OBJECTS:
            name, value = self._waiting.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._follow(name, value)

    def add_closure(self, function: FunctionType, values: dict[str, Any]) -> None:
        """Note the values that a running function's closure began with. A frame doesn't show the cells themselves."""
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if name in values:
                self._save(name, cell).contents = {"cell_contents": values[name]}

    def changed_names(self) -> list[str]:
        return [name for saved in self._everything() for name in saved.changed_names()]

    def changed_variables(self) -> list[str]:
        """Return the changed names, without those of the arrays that were written in place."""
        return [name for saved in self._saved.values() for name in saved.changed_names()]

    def may_restore_in_part(self) -> bool:
        """Return whether `restore` might set a flag back without all that it guards, or the other way round."""
        if any(len(vars(link)) != size for link, size in self._links):
            return True
        if any(saved.has_gained_link() for saved in self._saved.values()):
            return True
        return not self._is_complete and bool(self.changed_variables())

    def restore(self) -> None:
        for saved in self._everything():
            saved.restore()

    def changed_numbers(self) -> list[dict[Any, Any]]:
        """Return the changed numbers of each object, for `advance_counters`."""
        return [saved.changed_numbers() for saved in self._saved.values()]

    def advance_counters(self, calls: int, later: list[dict[Any, Any]]) -> bool:
        """After one call, set the counters to what they would be after `calls`. Return whether there is any.

        `later` holds the numbers after several calls. One that is the same there is set only once, and is no counter.
        """
        advanced = [saved.advance_counters(calls, numbers) for saved, numbers in zip(self._saved.values(), later)]
        return any(advanced)

    def _everything(self) -> list[_SavedObject | _SavedArray]:
        return [*self._saved.values(), *self._arrays]

    def _save_array(self, name: str, array: Any, parameter: chainer.Parameter | None = None) -> None:
        if type(array) is numpy.ndarray and array.flags.writeable and array.nbytes <= self._room:
            self._room -= array.nbytes
            self._arrays.append(_SavedArray(name, array, parameter))
        elif array is not None:
            self._is_complete = False

    def _save(self, name: str, owner: object) -> _SavedObject:
        if id(owner) not in self._saved:
            self._saved[id(owner)] = _SavedObject(name, owner)
        return self._saved[id(owner)]

    def _follow(self, name: str, value: Any) -> None:
        kind = type(value)  # `isinstance` would ask a proxy for its `__class__`.
        if kind is FunctionType:
            self._follow_function(value)
        elif kind in (MethodType, staticmethod, classmethod):
            self._waiting.extend([(name, value.__func__), (name, getattr(value, "__self__", None))])
        elif kind is numpy.ndarray:
            self._save_array(name, value)
        elif issubclass(kind, chainer.Parameter):
            self._save_array(name, value.array, value)
        elif kind is chainer.Variable:
            self._waiting.append((name, value.array))
        elif hasattr(kind, "__next__") and not _is_scripts_class(kind):  # An iterator or a file can't be set back.
            self._is_complete = False
        elif kind is property:
            self._waiting.append((name, value.fget))
        elif kind is ModuleType:
            if _is_scripts_module(value):
                self._follow_module(vars(value))
        elif weights.is_link(value):
            # `SavedLink` puts back a link's attributes, and the containers in them.
            self._links.append((value, len(vars(value))))
            self._waiting.append((kind.__name__, kind))
            attributes = {key: each for key, each in vars(value).items() if not _lists_parts(key, each)}
            self._follow_items(name, nesting.leaves(attributes))
        elif issubclass(kind, tuple):
            if len(value) <= _MAX_FOLLOWED_ITEMS:
                self._follow_items(name, dict(enumerate(value)))
        elif issubclass(kind, (dict, list, set)):
            saved = self._save(name, value)
            if len(value) <= _MAX_FOLLOWED_ITEMS:
                self._follow_items(name, saved.contents)
        elif kind is CellType:
            self._waiting.extend((name, each) for each in self._save(name, value).contents.values())
        elif issubclass(kind, type):
            if _is_scripts_class(value):
                self._follow_items(value.__name__, self._save(value.__name__, value).contents)
                self._waiting.extend((base.__name__, base) for base in value.__bases__)
        elif kind in (argparse.Namespace, SimpleNamespace) or (_is_scripts_class(kind) and kind.__dictoffset__):
            self._waiting.append((kind.__name__, kind))
            self._follow_items(name, self._save(name, value).contents)

    def _follow_items(self, name: str, items: dict[Any, Any]) -> None:
        self._waiting.extend((_joined(name, key), item) for key, item in items.items())

    def _follow_function(self, function: FunctionType) -> None:
        code = function.__code__
        if not is_model_file(code.co_filename):
            self._waiting.append((function.__name__, vars(function).get("__wrapped__")))
            return
        self._follow_code(code, function.__globals__)
        self._waiting.extend(zip(code.co_freevars, function.__closure__ or ()))
        self._waiting.append((function.__name__, vars(function)))
        self._waiting.append((f"{function.__name__}.__defaults__", function.__defaults__))

    def _follow_code(self, code: CodeType, variables: dict[str, Any]) -> None:
        if not is_model_file(code.co_filename):
            return
        new_names = set(_names_in(code)) - self._used_names
        self._used_names |= new_names
        for module in self._modules:
            self._waiting.extend((name, module[name]) for name in sorted(new_names & module.keys()))
        self._follow_module(variables)

    def _follow_module(self, variables: dict[str, Any]) -> None:
        if id(variables) in self._saved:
            return
        self._save("", variables)
        self._modules.append(variables)
        self._waiting.extend((name, variables[name]) for name in sorted(self._used_names & variables.keys()))


def _lists_parts(attribute: str, value: object) -> bool:
    """Return whether a link keeps the names of its parts in this attribute. A call may add parts for good."""
    return attribute in ("_children", "_params", "_persistent") and isinstance(value, set)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_scripts_class(cls: type) -> bool:
    return _is_scripts_module(sys.modules.get(cls.__module__))


def _is_scripts_module(module: ModuleType | None) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file is not None and is_model_file(file)


def _joined(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)
