"""Makes values read as they did in Python 2, in `print`, `str`, `%` and `format`.

A float had 12 digits, so `"lr_%s" % (0.1 * 3)` named the folder "lr_0.3". A dict was shown in Python 2's order.
"""

from __future__ import annotations

import argparse
import collections
import re
import sys
from typing import Any

from ...core.containers import Python2Dict, Python2FrozenSet, Python2Set
from ...core.strings import decode, mixable, to_text
from ..substitutes.arguments import whole
from .ordering import in_order

_FIELD = re.compile(r"%[-+ #\d.]*[hlL]?([A-Za-z%])")
# A format with neither a precision nor a type, such as ">8".
_LAYOUT = re.compile(r"(.?[<>=^])?[-+ ]?\d*,?")
_WHOLE_FIELD = re.compile(r"%[-+ #\d.]*[hlL]?[oxX]")
_KEEP_THEIR_REPR = frozenset({str, float, bool, type(None)})


class _ShortFloat(float):
    """A float whose `str` has 12 digits, as in Python 2. That shows in the names of files as well as in logs."""

    def __str__(self) -> str:
        return super().__format__(".12")

    def __format__(self, spec: str) -> str:
        has_only_layout = _LAYOUT.fullmatch(spec)
        return super().__format__(f"{spec}.12" if has_only_layout else spec)


def shown(value: Any) -> Any:
    """Return what to format in a value's place, so that it reads as it did in Python 2."""
    kind: Any = type(value)
    if kind is float:
        return _ShortFloat(value)
    if kind is bytearray:
        return mixable(bytes(value))
    return _with_old_repr(value)


class _Long(int):
    """An int beyond 64 bits, whose `repr` ends in L."""

    def __str__(self) -> str:
        return super().__repr__()

    def __repr__(self) -> str:
        return f"{self}L"


class _ListedOrderedDict(collections.OrderedDict):  # type: ignore[type-arg]
    """An OrderedDict that shows a list of pairs, as until Python 3.12."""

    def __repr__(self) -> str:
        return f"OrderedDict({list(self.items()) or ''})"


class _ShownDict(collections.OrderedDict):  # type: ignore[type-arg]
    """A copy of a dict that keeps its order. Filling a new Python2Dict may give another one."""

    def __repr__(self) -> str:
        return repr(dict(self))


def _with_old_repr(value: Any) -> Any:
    """Return an equal value whose `repr` is Python 2's, also for what it contains."""
    try:
        return _converted(value)
    except RecursionError:  # It contains itself.
        return value


def _converted(value: Any) -> Any:
    kind: Any = type(value)
    if kind in _KEEP_THEIR_REPR:
        return value
    if kind is int:
        return value if -sys.maxsize - 1 <= value <= sys.maxsize else _Long(value)
    if kind in (list, tuple):
        return kind(map(_converted, value))
    if kind is set:
        return Python2Set(in_order(value))
    if kind is frozenset:
        return Python2FrozenSet(in_order(value))
    if kind is argparse.Namespace:
        return kind(**{name: _converted(item) for name, item in sorted(vars(value).items())})
    if kind is collections.OrderedDict:
        return _ListedOrderedDict((key, _converted(item)) for key, item in value.items())
    if kind is Python2Dict:
        return _ShownDict((key, _converted(item)) for key, item in value.items())
    if kind.__repr__ is dict.__repr__ and kind.__str__ is object.__str__:
        return _converted(Python2Dict.from_pairs(value))
    return mixable(value)


def to_repr(value: object, /) -> str:
    """Stand for `repr`."""
    return repr(_with_old_repr(value))


class _Field:
    """Stands for an argument of `str.format`, and so do its attributes and items, for a field such as `{args.lr}`.

    An object without a format of its own is formatted as its text, so that `{:10}` takes None, a list or an array.
    """

    def __init__(self, value: object) -> None:
        self.value = value

    def __getattribute__(self, name: str) -> _Field:
        return _Field(getattr(_value_of(self), name))

    def __getitem__(self, key: object) -> _Field:
        return _Field(_value_of(self)[key])

    def __str__(self) -> str:
        return str(shown(_value_of(self)))

    def __repr__(self) -> str:
        return repr(shown(_value_of(self)))

    def __format__(self, spec: str) -> str:
        value = _value_of(self)
        if _is_numpy_float(value):  # NumPy hands it to Python's float.
            value = float(value)
        try:
            return format(shown(value), spec)
        except TypeError:
            return format(str(self), spec)


def _is_numpy_float(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, (numpy.ndarray, numpy.generic)):
        return False
    return value.ndim == 0 and value.dtype.kind == "f" and not hasattr(value, "mask")


def _value_of(field: _Field) -> Any:
    return object.__getattribute__(field, "value")


def format_text(template: str | bytes, /, *values: object, **named: object) -> str:
    """Stand for `str.format`."""
    fields = [value if type(value) in (str, int) else _Field(value) for value in values]
    return str.format(to_text(template), *fields, **{name: _Field(value) for name, value in named.items()})


class _ShownItems:
    """Stands for the mapping in `"%(lr)s" % settings`."""

    def __init__(self, mapping: Any) -> None:
        self._mapping = mapping

    def __getitem__(self, key: str) -> Any:
        return shown(self._mapping[key])


def _cut_for_whole_fields(template: str, values: Any) -> Any:
    """Cut the floats for `%x` and `%o` to ints, as in `"#%02x" % (red * 255)`. Today only `%d` does that."""
    kinds = [kind for kind in _FIELD.findall(template) if kind != "%"]
    items = values if type(values) is tuple else (values,)
    if len(kinds) != len(items):
        return values
    return tuple(whole(item) if kind in "oxX" else item for kind, item in zip(kinds, items))


def shown_each(template: str, values: Any) -> Any:
    """Return what to format in the place of `values` in `template % values`."""
    if _WHOLE_FIELD.search(template) and "%(" not in template:
        values = _cut_for_whole_fields(template, values)
    if type(values) is tuple:
        return tuple(map(shown, values))
    if "%(" in template.replace("%%", ""):
        return _ShownItems(values)
    return shown(values)


def to_str(value: object = "", *decoding: str, **named: str) -> Any:
    """Stand for `str(value)`, and for `unicode(value, encoding)`."""
    if decoding or named:
        return decode(value, *decoding, **named)  # type: ignore[arg-type]
    return str(shown(value))


def to_unicode(value: Any = "", *decoding: str, **named: str) -> Any:
    """Stand for `unicode(value)`."""
    if hasattr(type(value), "__unicode__") and not decoding and not named:
        return to_text(value.__unicode__())
    return to_str(value, *decoding, **named)
