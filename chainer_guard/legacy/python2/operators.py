"""Restores Python 2's division, rounding and ordering, and the special methods of its classes."""

from __future__ import annotations

import decimal
import functools
import math
import numbers
import operator
import sys
from typing import Any, Callable, Iterable

from ...core.strings import ByteString
from ..arrays import lenient, promotion
from . import differences, formatting

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_RENAMED_METHODS = {
    "next": "__next__",
    "__div__": "__truediv__",
    "__rdiv__": "__rtruediv__",
    "__idiv__": "__itruediv__",
}
# Each method for `items[start:stop]`, with the method that gets a slice today.
_SLICE_METHODS = {"__getslice__": "__getitem__", "__setslice__": "__setitem__", "__delslice__": "__delitem__"}
#: A class that defines one of these needs `adapt_class`.
OLD_METHODS = frozenset({*_RENAMED_METHODS, *_SLICE_METHODS, "__nonzero__", "__cmp__", "__eq__"})


def division(left: Any, right: Any) -> Callable[[], Any]:
    """Return `left / right` for the script to call. Errors and NumPy's warnings then name its line, and not ours."""
    divide = operator.floordiv if are_whole(left, right) else operator.truediv
    return functools.partial(divide, *promotion.operands(left, right))


def division_in_place(left: Any, right: Any) -> Callable[[], Any]:
    """Return `left /= right` for the script to call."""
    divide = operator.ifloordiv if are_whole(left, right) else operator.itruediv
    return functools.partial(divide, left, promotion.beside(left, right))


def modulo(left: Any, right: Any) -> Callable[[], Any]:
    """Return `left % right` for the script to call. Only the run can tell whether `left` is a template."""
    if isinstance(left, (str, ByteString)):
        right = formatting.shown_each(str(left), right)
    return functools.partial(operator.mod, *lenient.modulo_operands(left, right))


def modulo_in_place(left: Any, right: Any) -> Callable[[], Any]:
    """Return `left %= right` for the script to call."""
    if isinstance(left, (str, ByteString)):
        return modulo(left, right)
    return functools.partial(operator.imod, left, promotion.beside(left, right))


def divide_arrays(library: str, left: Any, right: Any, *out: Any, **options: Any) -> Any:
    """Stand for the `divide` of NumPy or CuPy, which did what `/` did."""
    module = sys.modules[library]
    divide = module.floor_divide if are_whole(left, right) else module.true_divide
    return divide(left, right, *out, **options)


def are_whole(*values: Any) -> bool:
    """Return whether all values are ints or hold only ints, so that Python 2 rounded their quotient down."""
    for value in values:
        if isinstance(value, int):
            continue
        if isinstance(value, (list, tuple, range)):
            if not are_whole(*value):
                return False
        # Arrays and their scalars. Chainer's Variables, pandas' tables and sparse matrices always divided truly.
        elif not hasattr(value, "strides") or hasattr(value, "iloc") or value.dtype.kind not in "iub":
            return False
    return True


def round_away(number: Any, ndigits: int = 0) -> float:
    """Stand for `round`. It rounded halves away from zero, and gave a float."""
    number = float(number)
    if not math.isfinite(number):
        return number
    unit = decimal.Decimal(1).scaleb(-operator.index(ndigits))
    return float(decimal.Decimal(number).quantize(unit, decimal.ROUND_HALF_UP, decimal.Context(decimal.MAX_PREC)))


def compare(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Apply `<` or its like. None came before numbers, numbers before all else, and the rest by its type's name."""
    try:
        return test(*promotion.operands(left, right))
    except TypeError:
        if isinstance(left, (list, tuple)) and type(left) is type(right):
            unequal = filter(None, map(cmp, left, right))
            return test(next(unequal, len(left) - len(right)), 0)
        if isinstance(left, dict) and isinstance(right, dict):
            return compare(test, (len(left), sorted_list(left.items())), (len(right), sorted_list(right.items())))
        if _went_by_address(left, right):
            differences.ordered_by_address(left)
            return test(0, 0)
        ranks = _rank(left), _rank(right)
        if (ranks[0] == ranks[1] and left is not None) or any(getattr(each, "ndim", 0) for each in (left, right)):
            raise
        return test(*ranks)


def _went_by_address(left: object, right: object) -> bool:
    """Return whether these are two objects of a class without an order, such as a tree's nodes of equal weight."""
    kind = type(left)
    is_unordered = all(getattr(kind, name) is getattr(object, name) for name in ("__lt__", "__gt__"))
    return is_unordered and kind is type(right) and left is not None


def _rank(value: object) -> tuple[bool, str]:
    is_number = value is None or isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0
    return value is not None, "" if is_number else type(value).__name__


def cmp(left: Any, right: Any) -> int:
    if left == right:
        return 0
    if compare(operator.lt, left, right):
        return -1
    return 0 if _went_by_address(left, right) else 1


def sort(items: list[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> None:
    items[:] = sorted_list(items, cmp, key, reverse)


def sorted_list(iterable: Iterable[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> list[Any]:
    """Stand for `sorted`. It took a function that compares, and could order values of any types."""
    items = list(iterable)
    keys = items if key is None else list(map(key, items))

    def by(keys: list[Any]) -> list[Any]:
        return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]

    if cmp is not None:
        return by(list(map(functools.cmp_to_key(cmp), keys)))
    try:
        return by(keys)
    except TypeError:
        return by(list(map(_mixed, keys)))


_mixed = functools.cmp_to_key(cmp)


def extreme(choose: Callable[..., Any], *values: Any, **options: Any) -> Any:
    """Call `max` or `min`, which took values of any types."""
    try:
        return choose(*values, **options)
    except TypeError:
        if len(values) == 1 and not isinstance(values[0], (list, tuple)):
            raise
        key = options.pop("key", lambda value: value)
        return choose(*values, key=lambda value: _mixed(key(value)), **options)


def adapt_class(kind: Any) -> Any:
    """Give a class's special methods their new names too. This is used as a decorator."""
    own = dict(vars(kind))
    methods = {new: own[old] for old, new in _RENAMED_METHODS.items() if callable(own.get(old))}
    if "__nonzero__" in own:
        methods["__bool__"] = lambda self: bool(self.__nonzero__())
    if "__cmp__" in own:
        methods.update({f"__{name}__": _through_cmp(getattr(operator, name)) for name in _COMPARISONS})
    elif "__eq__" in own and kind.__ne__ is object.__ne__ and "__lt__" not in own:
        methods["__ne__"] = lambda self, other: self is not other  # `!=` didn't ask `__eq__`.
    for name in methods.keys() - own.keys():
        setattr(kind, name, methods[name])
    for old, new in _SLICE_METHODS.items():
        if old in own:
            setattr(kind, new, _through_slice_method(old, getattr(kind, new, None)))
    if "__eq__" in own and own.get("__hash__") is None:  # Defining equality didn't take the hash away.
        kind.__hash__ = kind.__mro__[1].__hash__
    return kind


def _through_cmp(test: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    return lambda self, other: test(self.__cmp__(other), 0)


def _through_slice_method(name: str, for_items: Callable[..., Any] | None) -> Callable[..., Any]:
    """Return a `__getitem__` or its like that hands `start:stop` to the method `name`, and all else to `for_items`."""

    def method(self: Any, index: Any, *value: Any) -> Any:
        # Many a `__getslice__` only calls `__getitem__` with a slice.
        if isinstance(index, slice) and index.step is None and sys._getframe(1).f_code.co_name != name:
            bounds = [index.start or 0, sys.maxsize if index.stop is None else index.stop]
            if all(isinstance(bound, numbers.Integral) for bound in bounds):
                if min(bounds) < 0 and hasattr(self, "__len__"):
                    bounds = [bound + len(self) if bound < 0 else bound for bound in bounds]
                return getattr(self, name)(*bounds, *value)
        if for_items is None:
            raise TypeError(f"{type(self).__name__!r} object takes only a slice as its index")
        return for_items(self, index, *value)

    return method


def exception(kind: Any, value: Any = None, traceback: Any = None) -> BaseException:
    """Return what `raise kind, value, traceback` raised."""
    if not isinstance(kind, type):
        value = kind
    elif value is None:
        value = kind()
    elif isinstance(value, tuple):
        value = kind(*value)
    elif not isinstance(value, kind):
        value = kind(value)
    if traceback is None:
        return value
    return value.with_traceback(traceback)
