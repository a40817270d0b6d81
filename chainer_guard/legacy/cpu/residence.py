"""Remembers which arrays the script takes to be on a GPU.

A transfer copies an array, unless that is already where it is to go. Scripts rely on both:

    x = cupy.asarray(batch)               # A copy, so `batch` can be refilled.
    cupy.asarray(link.W.data)[0] = 0      # No copy, so this changes the weights.

An array counts as being on a GPU if it comes from a transfer, from a function of the `cupy` stand-in, or from one of
Chainer's functions on such arrays. So do its views, and what the script computes from it: `arrays` follows its
methods, and `following` its operators.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable, TypeVar

import numpy

from ..arrays import lenient

_Value = TypeVar("_Value")

# Arrays can't be hashed, so they are listed by their ids.
_on_gpu: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
parameters_on_gpu: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def is_on_gpu(array: object) -> bool:
    return id(_owner_of_memory(array)) in _on_gpu


def put_on_gpu(value: _Value) -> _Value:
    """Count an array, or each one in a list or a tuple, as being on a GPU. Return the value."""
    for array in value if isinstance(value, (list, tuple)) else [value]:
        if isinstance(array, numpy.ndarray):
            owner = _owner_of_memory(array)
            _on_gpu[id(owner)] = owner
    return value


def computing(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Callable[[], Any]:
    """Return a call for the script to make. Its result counts as being on a GPU if one of its arguments does.

    Other calls then run in the script's own frame, so that their errors and warnings name its line.
    """
    prepared = functools.partial(function, *arguments, **options)
    for argument in prepared.args:
        if type(argument) in (list, tuple) and argument:  # As in `xp.concatenate([a, b])`.
            argument = argument[0]
        if type(argument) is numpy.ndarray and is_on_gpu(argument):
            return lambda: _put_result_on_gpu(prepared())
    return prepared


def indexing(value: Any) -> Any:
    """Return `value`, or for a GPU's array something whose selections count as being on a GPU too."""
    array = value.array if type(value) is lenient.OldIndexing else value
    if type(array) is numpy.ndarray and is_on_gpu(array):
        return _GpuIndexing(value)
    return value


class _GpuIndexing:
    """Indexes a GPU's array. A list, a mask or an array as the index gives a copy, which isn't a view of it."""

    def __init__(self, indexed: Any) -> None:
        self._indexed = indexed

    def __getitem__(self, index: object) -> Any:
        return put_on_gpu(self._indexed[index])


def _put_result_on_gpu(result: Any) -> Any:
    """Count an array as being on a GPU. A list or a tuple is left alone: `gpu_arrays + host_arrays` moves nothing."""
    result = float_as_array(result)
    if isinstance(result, numpy.ndarray):
        put_on_gpu(result)
    return result


def float_as_array(result: Any) -> Any:
    """Turn a NumPy float into an array without axes, as CuPy returns and as Chainer demands.

    An integer stays a scalar. A script that takes its branch for the CPU may use `y.argmax()` as a dictionary's key.
    """
    if isinstance(result, numpy.floating):
        return numpy.asarray(result)
    return result


def _owner_of_memory(array: object) -> object:
    """Return the array that a view looks into. NumPy makes that the base of a view's view too."""
    if isinstance(array, numpy.ndarray) and isinstance(array.base, numpy.ndarray):
        return array.base
    return array
