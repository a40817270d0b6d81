"""Gives arithmetic with scalars the types that it had in NumPy 1. It imports NumPy only once the script has.

A scalar counted by its value beside an array, so float32 stayed float32. Beside another scalar, a Python number
counted as 64 bits. An undated file keeps today's rules, but for what they refuse.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..reporting import note_repair

_NUMBERS = (int, float, complex)
_PLAIN = frozenset({int, float, bool, str, list, tuple, dict, set, type(None)})
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def operands(a: Any, b: Any) -> tuple[Any, ...]:
    """Return two operands that give today what these gave then."""
    return (a, b) if type(a) in _PLAIN and type(b) in _PLAIN else promote(a, b)


def operands_if_refused(a: Any, b: Any) -> tuple[Any, ...]:
    """Return the operands as they are, unless NumPy 2 would refuse them."""
    return (a, b) if type(a) in _PLAIN and type(b) in _PLAIN else promote(a, b, only_if_refused=True)


def beside(target: Any, value: Any) -> Any:
    """Return the right side of `target += value`."""
    if type(target) in _PLAIN and type(value) in _PLAIN:
        return value
    first, second = promote(target, value)
    if first is target or not hasattr(second, "astype"):
        return second
    return second.astype(sys.modules["numpy"].result_type(first, second))  # The target itself can't be converted.


def in_chain(value: Any) -> Any:
    """Return what to compare in `a < value < b`. NumPy 1 compared a float32 scalar with 0.7 in double precision."""
    if type(value) in _PLAIN:
        return value
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.ndarray, numpy.floating)) and not value.ndim and value.dtype.char in "ef":
        return value.astype(numpy.float64)
    return value


def rank(dtype: Any) -> int:
    return _RANKS.get(dtype.kind, 4)


def promote(*values: Any, only_if_refused: bool = False, takes_any_int: bool = False) -> tuple[Any, ...]:
    """Return `values`, with each scalar in the type that the result used to have.

    Most operations refuse a Python int that doesn't fit the array's type. `takes_any_int` is for the others.
    """
    numpy = sys.modules.get("numpy")
    if numpy is None or not _has_new_rules():
        return values
    arrays: list[Any] = []
    scalars: list[Any] = []
    for value in values:
        if isinstance(value, (numpy.ndarray, numpy.generic)):
            if value.dtype.kind not in _RANKS or (not value.ndim and hasattr(value, "mask")):
                return values
            (arrays if value.ndim else scalars).append(value)
        elif isinstance(value, _NUMBERS):
            scalars.append(value)
        elif _is_new_cupy_array(value):
            arrays.append(numpy.empty(1, value.dtype))
        elif value is not None:
            return values
    if _is_unchanged(numpy, arrays, scalars):
        return values
    old, new = _old_type(numpy, arrays, scalars), numpy.result_type(*arrays, *scalars)
    if old == new or old.kind not in _RANKS:
        return values
    if only_if_refused:
        if takes_any_int or all(_fits(numpy, value, new) for value in scalars):
            return values
        note_repair(f"has a number that doesn't fit {new}. NumPy 1 widened the result to {old}, as is done here")
    return tuple(old.type(value) if any(value is scalar for scalar in scalars) else value for value in values)


def _is_new_cupy_array(value: object) -> bool:
    """Return whether this is an array of CuPy 14, which has NumPy 2's rules. Old CuPy never went by a 0-d's value."""
    cupy: Any = sys.modules.get("cupy")
    return isinstance(value, getattr(cupy, "ndarray", ())) and int(cupy.__version__.split(".")[0]) >= 14


def _is_unchanged(numpy: Any, arrays: list[Any], scalars: list[Any]) -> bool:
    """Return a quick answer for the commonest cases."""
    if not arrays:
        return all(type(value) in (int, float, bool, numpy.float64, numpy.int64) for value in scalars)
    if not scalars:
        return True
    if len(arrays) == 1 and arrays[0].dtype.char in "fd":
        own = arrays[0].dtype.type
        return all(type(value) is own or (type(value) in (int, float) and abs(value) < 2**15) for value in scalars)
    return False


@functools.lru_cache(maxsize=None)
def _has_new_rules() -> bool:
    return not sys.modules["numpy"].__version__.startswith("1.")


def _old_type(numpy: Any, arrays: list[Any], scalars: list[Any]) -> Any:
    declared = [numpy.asarray(value).dtype for value in scalars]
    if not arrays:
        return numpy.result_type(*declared)
    of_arrays = numpy.result_type(*arrays)
    # Floats and complex numbers counted as one kind, so a float32 array times 1j was complex64.
    if of_arrays.kind not in "fc" and max(map(rank, declared)) > rank(of_arrays):
        return numpy.result_type(of_arrays, *declared)
    # A positive int counts as signed, if it fits, beside signed ones.
    signed = of_arrays.kind == "i" or any(each.kind == "i" and value < 0 for each, value in zip(declared, scalars))
    smallest = [
        numpy.min_scalar_type(-int(value) - 1 if signed and each.kind in "iu" and value >= 0 else value)
        for each, value in zip(declared, scalars)
    ]
    return functools.reduce(numpy.promote_types, smallest, of_arrays)


def _fits(numpy: Any, value: Any, dtype: Any) -> bool:
    """Return whether NumPy 2 takes the value beside this type. A Python int must now fit it."""
    return type(value) is not int or dtype.kind not in "iu" or numpy.iinfo(dtype).min <= value <= numpy.iinfo(dtype).max
