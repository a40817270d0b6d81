"""Saves the values that the opening statements of a loop's pass look at.

    for epoch in range(100):
        if epoch >= 2 and losses[-1] > losses[-2]:      # An opening statement.
            optimizer.lr /= 2
        for batch in batches:                           # The snapshot is taken in here.
            ...

A restart jumps to the saved epoch, and runs its opening statements to get to the inner loop. Only there is the
snapshot loaded. So `losses` has to be saved once more, as it was when the epoch began.
"""

from __future__ import annotations

import argparse
import collections.abc
import contextlib
import re
import weakref
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any, Iterable, Iterator, Mapping, Tuple

import chainer
import numpy

from ....core.source import bytecode, ownership
from ...checkpoint.state import State
from ...checkpoint.weights import stock_weights
from ...state.variables import locals_of, set_locals

Route = Tuple[str, ...]
"""A variable's name, followed by those of the attributes that lead from it to a value."""

# A container with more items than this is a dataset or a replay buffer, unless it is a plain list of numbers.
_MAX_ITEMS = 10_000
_MAX_ATTRIBUTES_IN_A_ROUTE = 3
_NUMBERS = (bool, int, float, complex, numpy.number, numpy.bool_)
_ATOMS = (*_NUMBERS, str, bytes, type(None))
_HOLDERS = (argparse.Namespace, SimpleNamespace, chainer.Optimizer, chainer.optimizer.Hyperparameter)
_NOT_PLAIN = object()


class FirstValues:
    """The script's plain values as they were before the training. One that is still the same needn't be saved.

    Leaving it out also lets an edit of it take effect.
    """

    def __init__(self, frame: FrameType | None) -> None:
        self._code = frame and frame.f_code
        self._names: dict[tuple[CodeType, int, int], set[str]] = {}
        self._values: dict[Route, Any] = {}
        self._rows = {name: _rows_of(value) for name, value in _variables_of(frame).items() if value is not None}
        """Has every variable that the set-up has given a value, with its length if it is a pandas table."""
        self._arrays: dict[Route, weakref.ref[numpy.ndarray]] = {}
        for route, value in _reachable(_variables_of(frame), None):
            if type(value) is numpy.ndarray:
                self._arrays[route] = weakref.ref(value)
            is_data = type(value) in (list, tuple) and len(value) > _MAX_ITEMS
            self._values[route] = _NOT_PLAIN if is_data else _plain_copy(value)

    def names_used(self, frame: FrameType, first_line: int, last_line: int) -> set[str]:
        """Return the names in some lines of a frame's code, and in the script's functions that those may call."""
        key = frame.f_code, first_line, last_line
        if key not in self._names:
            self._names[key] = _names_used(frame, first_line, last_line)
        return self._names[key]

    def changed(self, frame: FrameType, names: set[str]) -> list[list[Any]]:
        """Return each changed value of these names: its route, a copy, and whether it replaced a set-up's array."""
        own = () if frame.f_code is self._code else frame.f_code.co_varnames
        found = []
        for route, value in _reachable(_variables_of(frame), names):
            is_known = route in self._values and route[0] not in own
            if is_known and self._values[route] is _NOT_PLAIN:
                continue
            copy = _plain_copy(value)
            if copy is _NOT_PLAIN and is_known and isinstance(value, collections.abc.Sized):
                self._values[route] = _NOT_PLAIN  # It has outgrown the limit, so later passes needn't try.
            elif copy is not _NOT_PLAIN and not (is_known and _is_same(self._values[route], copy)):
                is_replaced = is_known and route in self._arrays and self._arrays[route]() is not value
                found.append([list(route), copy, is_replaced])
        return found

    def put_back(self, frame: FrameType, values: list[list[Any]]) -> None:
        """Give the frame the values that `changed` has returned."""
        variables = _variables_of(frame)
        for route, saved, is_replaced in values:
            value = _plain_copy(saved)
            name, *attributes = route
            holder = None
            current = variables.get(name)
            for attribute in attributes:
                holder = current
                current = _attributes_of(holder).get(attribute)
            is_shared = type(current) is numpy.ndarray and (is_replaced or self._is_borrowed(tuple(route), current))
            if not is_shared and _refill(current, value):
                continue
            if not attributes:
                _set_variable(frame, name, value)
            elif _is_holder(holder):
                vars(holder)[attributes[-1]] = value

    def _is_borrowed(self, route: Route, array: numpy.ndarray) -> bool:
        """Return whether a variable that the loop has made holds the set-up's data, as after `best = initial`."""
        routes = [each for each, reference in self._arrays.items() if reference() is array]
        if routes:
            return route not in routes
        return array.base is not None

    def out_of_reach(self, frame: FrameType, names: set[str]) -> set[str]:
        """Return those variables that a restart has no likeness of: a new object, or a table that has grown."""
        found = set()
        for name, value in _variables_of(frame).items():
            is_new = name not in self._rows or self._rows[name] != _rows_of(value)
            if name in names and is_new and _plain_copy(value) is _NOT_PLAIN:
                found.add(name)
        return found


def read_before_set(code: CodeType, lines: range) -> set[str]:
    """Return the variables that these lines read before they assign them."""
    is_read_first: dict[str, bool] = {}
    for line, instruction in bytecode.with_lines(code):
        # Python 3.13 has instructions for two variables, such as STORE_FAST_LOAD_FAST.
        actions = re.findall(r"(LOAD|STORE)_(?:FAST(?!_AND_CLEAR)|NAME|GLOBAL|DEREF)", instruction.opname)
        if line in lines:
            for action, name in zip(actions, _names_in([instruction.argval])):
                is_read_first.setdefault(name, action == "LOAD")
    return {name for name, is_read in is_read_first.items() if is_read}


def _rows_of(value: Any) -> int | None:
    cls = type(value)
    return len(value) if cls.__name__ in ("DataFrame", "Series") and cls.__module__.startswith("pandas") else None


def lend_weights(state: State, models: Mapping[str, chainer.Link]) -> None:
    """Give the models a snapshot's weights ahead of the rest of it.

    The weights that the pass began with aren't saved. These are from later in the same pass, and near enough that an
    opening statement such as `if validate(model) > best: break` is likely to decide as it did.
    """
    for name, model in models.items():
        # A model that doesn't fit is refused, with the reason, when the snapshot is really loaded.
        with contextlib.suppress(Exception):
            weights = {key: numpy.array(array) for key, array in stock_weights(state, name).items()}
            chainer.serializers.NpzDeserializer(weights, strict=False).load(model)


def _names_used(frame: FrameType, first_line: int, last_line: int) -> set[str]:
    names = {"hyperparam", "_hyperparam"}
    for line, instruction in bytecode.with_lines(frame.f_code):
        if first_line <= line <= last_line:
            names.update(_names_in([instruction.argval]))
    known = 0
    while known != len(names):
        known = len(names)
        for _, value in list(_reachable(_variables_of(frame), names, with_holders=True)):
            for function in _functions_of(value, names):
                names.update(_names_in([function.__code__]))
    return names


def _names_in(arguments: Iterable[Any]) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, str):
            yield argument
        elif isinstance(argument, tuple):  # Python 3.13 loads two variables with one instruction.
            yield from _names_in(argument)
        elif isinstance(argument, CodeType):
            yield from (*argument.co_names, *argument.co_freevars)
            yield from _names_in(each for each in argument.co_consts if isinstance(each, CodeType))


def _functions_of(value: Any, names: set[str]) -> list[FunctionType]:
    """Return the script's own functions among a value and those of its methods that are named."""
    members = [value]
    for cls in type(value).__mro__:
        members += [member for name, member in vars(cls).items() if name in names or name == "__call__"]
    return [each for each in members if type(each) is FunctionType and ownership.is_own_namespace(each.__module__)]


def _variables_of(frame: FrameType | None) -> dict[str, Any]:
    return {} if frame is None else {**frame.f_globals, **locals_of(frame)}


def _set_variable(frame: FrameType, name: str, value: Any) -> None:
    code = frame.f_code
    if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        set_locals(frame, {name: value})
    else:
        frame.f_globals[name] = value


def _reachable(
    variables: Mapping[str, Any], names: set[str] | None, *, with_holders: bool = False, route: Route = ()
) -> Iterator[tuple[Route, Any]]:
    """Yield the values of these names among the variables and their attributes. None stands for all names."""
    for name, value in list(variables.items()):
        if type(name) is not str or name.startswith("__") or (names is not None and name not in names):
            continue
        is_holder = _is_holder(value)
        if with_holders or not is_holder:
            yield (*route, name), value
        if is_holder and len(route) < _MAX_ATTRIBUTES_IN_A_ROUTE:
            yield from _reachable(vars(value), names, with_holders=with_holders, route=(*route, name))


def _is_holder(value: Any) -> bool:
    cls = type(value)
    is_known = issubclass(cls, _HOLDERS) or ownership.is_own_module(cls.__module__)
    return is_known and bool(cls.__dictoffset__) and not issubclass(cls, type)


def _attributes_of(value: Any) -> dict[str, Any]:
    return vars(value) if _is_holder(value) else {}


def _plain_copy(value: Any) -> Any:
    """Return a deep copy of numbers, texts and small arrays in builtin containers, or else `_NOT_PLAIN`."""
    if type(value) is list and all(issubclass(cls, _NUMBERS) for cls in set(map(type, value))):
        return list(value)
    try:
        return _Copier().copy(value)
    except (ValueError, RecursionError):
        return _NOT_PLAIN


class _Copier:
    """Copies one value, and raises ValueError if that isn't plain or has too many items."""

    def __init__(self) -> None:
        self._items_left = _MAX_ITEMS

    def copy(self, value: Any) -> Any:
        cls = type(value)
        is_array = cls is numpy.ndarray and not value.dtype.hasobject
        if cls is chainer.backends.cuda.ndarray and value.ndim == 0:  # A list of losses often holds these.
            self._items_left -= 1
            return value
        self._items_left -= max(value.size, 1) if is_array else 1
        if self._items_left < 0:
            raise ValueError("too many items")
        if is_array:
            return value.copy()
        if cls is chainer.Variable:
            return chainer.Variable(self.copy(value.array), requires_grad=value.requires_grad)
        if cls in _ATOMS or issubclass(cls, numpy.generic):
            return value
        if cls in (list, tuple, set):
            return cls(map(self.copy, value))
        if cls is collections.deque:
            return cls(map(self.copy, value), value.maxlen)
        if cls in (dict, collections.OrderedDict, collections.defaultdict, collections.Counter):
            return {self.copy(key): self.copy(item) for key, item in value.items()}
        raise ValueError("not plain")


def _is_same(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, chainer.Variable):
        return _is_same(one.array, other.array)
    if isinstance(one, dict):
        return _is_same(list(one.items()), list(other.items()))
    if isinstance(one, (list, tuple, collections.deque)):
        return len(one) == len(other) and all(map(_is_same, one, other))
    if isinstance(one, chainer.backends.cuda.ndarray):
        return one is other  # Comparing their values would wait for the GPU.
    if isinstance(one, numpy.ndarray):
        return one.shape == other.shape and one.tobytes() == other.tobytes()
    return one is other or one == other


def _refill(container: Any, value: Any) -> bool:
    """Give a container new contents in place, since other names may refer to it. Return whether that was possible."""
    if isinstance(container, (list, collections.deque)) and type(container) is type(value):
        container.clear()
        container.extend(value)
    elif isinstance(container, (dict, set)) and isinstance(container, type(value)):
        container.clear()
        container.update(value)  # type: ignore[arg-type]
    elif type(container) is numpy.ndarray and _fits(value, container):
        container[...] = value
    else:
        return False
    return True


def _fits(value: Any, array: numpy.ndarray) -> bool:
    """Return whether a value is an array that can be written over this one."""
    is_alike = type(value) is numpy.ndarray and value.shape == array.shape and value.dtype == array.dtype
    return is_alike and array.flags.writeable
