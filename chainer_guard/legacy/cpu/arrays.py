"""Gives NumPy's arrays the members that only CuPy's have, such as `get`, in the eyes of covered code."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from typing import Any, Callable

import numpy

from . import residence, scope
from .devices import Device

# The methods of CuPy's arrays that may return a new array, rather than a view.
_MAKE_ARRAYS = (
    *("all", "any", "argmax", "argmin", "argsort", "astype", "clip", "copy", "cumprod", "cumsum", "dot", "flatten"),
    *("max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "reshape", "round", "std", "sum", "take", "var"),
)


def copy_to_host(array: Any, stream: object = None, order: Any = "C", out: Any = None) -> numpy.ndarray:
    """Return a copy, as a transfer from a GPU does. Scripts rely on that when they keep their best weights."""
    if out is None:
        return numpy.array(array, order=order)
    out[...] = array
    return out


def _set(array: numpy.ndarray, source: numpy.ndarray, stream: object = None) -> None:
    array[...] = source


def scatter_add(a: numpy.ndarray, slices: Any, value: Any) -> None:
    numpy.add.at(a, slices, value)


class _Member:
    """An attribute that covered code gets from `compute(array)`. All other code finds what NumPy has."""

    def __init__(self, owner: type, name: str, compute: Callable[[Any], object]) -> None:
        self._name = name
        self._stock = vars(owner).get(name)
        self._compute = compute

    def __get__(self, array: object, owner: type) -> object:
        if array is not None and scope.covers(sys._getframe(1)):
            return self._compute(array)
        if self._stock is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return self._stock.__get__(array, owner)


def _method(function: Callable[..., object]) -> Callable[[Any], object]:
    return lambda array: functools.partial(function, array)


def _staying_on_its_device(method: Any) -> Callable[[Any], object]:
    def bind(array: numpy.ndarray) -> Callable[..., object]:
        bound = method.__get__(array)
        if not residence.is_on_gpu(array):
            return bound
        return lambda *arguments, **options: residence.put_on_gpu(
            residence.float_as_array(bound(*arguments, **options))
        )

    return bind


@functools.lru_cache(maxsize=None)
def add_members() -> None:
    """Add the members to NumPy's arrays, and to its scalars, which stand where CuPy has arrays without axes.

    A subclass wouldn't do, because Chainer returns plain arrays. Python refuses `setattr` on a class written in C, so
    this writes to the dictionary behind the class's read-only `__dict__`, and then clears Python's cache of lookups.
    """
    members: dict[str, Callable[[Any], object]] = {
        "get": _method(copy_to_host),
        "set": _method(_set),
        "scatter_add": _method(scatter_add),
        "device": lambda _: Device(),
    }
    _add(numpy.generic, members)
    for name in _MAKE_ARRAYS:
        members[name] = _staying_on_its_device(getattr(numpy.ndarray, name))
    _add(numpy.ndarray, members)


def _add(owner: type, members: dict[str, Callable[[Any], object]]) -> None:
    (namespace,) = gc.get_referents(vars(owner))
    for name, compute in members.items():
        namespace[name] = _Member(owner, name, compute)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
