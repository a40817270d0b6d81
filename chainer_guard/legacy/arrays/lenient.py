"""Holds the helpers that `rewriting` puts into a file, so that it accepts what the old libraries accepted."""

from __future__ import annotations

import functools
import reprlib
import sys
import types
from typing import Any, Callable

from ...core.strings import ByteString, to_text
from .. import eras, table
from ..reporting import note_repair, say_at_line
from ..rows import Kind, Removal, load
from ..substitutes.arguments import single, whole
from . import columns, promotion

_ARRAYS = {("numpy", "ndarray"), ("cupy", "ndarray"), ("chainer.variable", "Variable")}
_MAX_DIMENSIONS = 32
_PLAIN_VALUES = frozenset({int, float, str})
_GIVES_OLD_RESULTS = (
    ":mix",
    ":clip",
    ":unique",
    ":resize",
    ":rescale",
    ":convert",
    ":with_reflection",
    ":order_of",
    ":fourier",
    ":to_whole",
    ":spaced",
    ":percentile",
    ":partition",
    ":choose",
    ":select",
    ":polyval",
    ":kron",
    ":lstsq",
    ":solve",
    ":eigen",
)
_OLD_ASSIGNMENT = "assigns a value that doesn't fit the array's element. NumPy once cast it, as is done here"
_FORMATS_ARRAY = "formats an array as a number. NumPy allowed that until 2.4, so its one element is taken"
#: `from numpy import *` has hidden these builtins only since NumPy 2.
SHADOWED_BUILTINS = frozenset({"abs", "bool", "max", "min", "pow", "round"})


def _by_attribute(wanted: Callable[[Removal], bool]) -> dict[str, list[Removal]]:
    found: dict[str, list[Removal]] = {}
    for row in table.ROWS:
        if row.source and wanted(row):
            found.setdefault(row.attribute, []).append(row)
    return found


#: The functions that have changed, and the attributes that classes have lost, by their last name.
CALLS = _by_attribute(lambda row: row.kind in (Kind.CALL, Kind.KEYWORD))
MEMBERS = _by_attribute(lambda row: row.kind is Kind.NAME and row.is_member)
#: The names of those functions that give other results today, rather than an error.
OTHER_RESULTS = frozenset(
    name for name, rows in CALLS.items() if any(row.source.endswith(_GIVES_OLD_RESULTS) for row in rows)
)
#: The names of those that only stopped taking an array of one element for a number, as `float` and `math.log` did.
TAKES_NUMBER = frozenset(name for name, rows in CALLS.items() if all(":single_elements" in row.source for row in rows))
_load = functools.lru_cache(maxsize=None)(load)


def _owner(row: Removal) -> Any:
    """Return the row's module or class, if it has been imported."""
    module = sys.modules.get(row.module)
    if module is None or not row.is_member:
        return module
    return vars(module).get(row.owner.partition(":")[2])


@functools.lru_cache(maxsize=1024)
def _candidates(name: str, modules_loaded: int) -> list[tuple[Any, bool, Removal]]:
    """Return the rows of this name that apply. `modules_loaded` only makes the answer expire after an import."""
    owners = ((_owner(row), row) for row in CALLS[name])
    return [(owner, row.is_member, row) for owner, row in owners if owner is not None and row.applies()]


def function(found: Any, name: str) -> Any:
    """Return what to call for `found`, which the script knows by this name."""
    for owner, is_member, row in _candidates(name, len(sys.modules)):
        if is_member:
            is_match = _is_method_of(owner, found, name)
        else:
            is_match = getattr(owner, name, None) is found
        if is_match:
            return functools.partial(_call, row.source, found)
    return found


def number(value: Any, found: Any, name: str) -> Any:
    """Return what to give one of the functions in `TAKES_NUMBER`, which is `found`, in place of `value`."""
    if type(value) in _PLAIN_VALUES:
        return value
    element = single(value)
    if element is value or function(found, name) is found:
        return value
    note_repair(f"gives {name} an array of one element. NumPy allowed that until 2.4, so the element is taken")
    return element


def passed_on(found: Any, name: str) -> Any:
    """Return a function that the script stores or passes on. Its caller won't come through `function`."""
    if callable(found) and not isinstance(found, type) and function(found, name) is not found:
        say_at_line(
            "passed on",
            f"passes {name} on as a value, so it computes as it does today, and its results may differ from the old "
            "release's. A call by name, as in a lambda, gets the old results.",
        )
    return found


def _is_method_of(owner: type, found: Any, name: str) -> bool:
    is_method = isinstance(found, (types.MethodType, types.BuiltinMethodType))
    if not is_method or getattr(found, "__name__", None) != name:
        return False
    return isinstance(found.__self__, owner) or found.__self__ is owner


def _call(source: str, /, *arguments: Any, **options: Any) -> Any:
    """Call a substitute. It is given by its address, so that `pool.map` can pickle the call."""
    try:
        return _load(source)(*arguments, **options)
    except Exception as error:
        _hide_our_frames(error)
        raise


def _hide_our_frames(error: BaseException) -> None:
    """Make the traceback read as it would without us. Python before 3.11 puts them back."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith("chainer_guard.legacy."):
        trace = trace.tb_next
    error.__traceback__ = trace


def with_member(value: Any, name: str) -> Any:
    """Return `value`, or something that has its removed method or property."""
    if type(value) in (list, dict):
        return value
    instance = value
    kind = type(value)
    if isinstance(value, type):
        instance = None
        kind = value
    for row in MEMBERS[name]:
        if issubclass(kind, _owner(row) or ()) and not hasattr(value, name):
            note_repair(f"uses {row.name}, which {row.library} removed in {row.release}, so it gets a stand-in")
            return types.SimpleNamespace(**{name: _load(row.source).__get__(instance, kind)})
    return value


def values(data: Any) -> Any:
    """Return `data.values`, which pandas 3 would make read-only."""
    if type(data).__module__.startswith("pandas"):
        return _load(".substitutes.numpy:writable")(data.values)
    return data.values


def indexable(value: Any) -> Any:
    """Return `value`, or for an array something that takes the old kinds of index too."""
    kind: Any = type(value)
    stand_in = _indexing_for(kind)
    return value if stand_in is None else stand_in(value)


@functools.lru_cache(maxsize=1024)
def _indexing_for(kind: type) -> Callable[[Any], Any] | None:
    if any((each.__module__, each.__name__) in _ARRAYS for each in kind.__mro__):
        return OldIndexing
    if str(kind.__module__).partition(".")[0] == "pandas":
        return columns.indexable
    return None


class OldIndexing:
    """Indexes an array as it is asked to, and if that is refused, with the index as NumPy once read it."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Any:
        if type(index) is list and eras.caller_has_numpy_1():
            if _names_fields(self.array, index) and eras.of_caller().chainer < (6, 0):
                # Until NumPy 1.16, several fields gave a copy without the others' bytes, which `view` then showed.
                return self.array[index].astype([(name, self.array.dtype[name]) for name in index])
            index = _as_tuple(index)
        try:
            return self.array[index]
        except (IndexError, TypeError, ValueError) as error:
            mended = whole(_as_tuple(index))
            if mended is index:
                _hide_our_frames(error)
                raise
        note_repair(_old_index(index, mended))
        return self.array[mended]

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is list and eras.caller_has_numpy_1():
            index = _as_tuple(index)
        try:
            self.array[index] = value
            return
        except (IndexError, TypeError, ValueError, OverflowError) as error:
            mended = whole(_as_tuple(index))
            element = to_text(value) if isinstance(error, UnicodeDecodeError) else single(value)
            if isinstance(error, OverflowError) and type(value) is int and abs(value) < 2**63:
                element = sys.modules["numpy"].array(value).astype(self.array.dtype)
            if mended is index and element is value:
                _hide_our_frames(error)
                raise
        note_repair(_old_index(index, mended) if element is value else _OLD_ASSIGNMENT)
        self.array[mended] = element


def _names_fields(array: Any, index: list[Any]) -> bool:
    return bool(index) and isinstance(index[0], str) and bool(array.dtype.names)


def joining(value: Any) -> Any:
    """Do as `indexable` does for a name that may be NumPy's `r_` or `c_`, which gave scalars their old types."""
    if type(value).__name__ in ("RClass", "CClass"):
        return _OldJoining(value)
    return indexable(value)


class _OldJoining:
    """Stands for `r_` or `c_` during one indexing."""

    def __init__(self, stock: Any) -> None:
        self._stock = stock

    def __getitem__(self, parts: Any) -> Any:
        if type(parts) is tuple:
            parts = promotion.promote(*parts)
        return self._stock[parts]


def _as_tuple(index: Any) -> Any:
    """Return a tuple for a short list that holds anything but numbers. NumPy read that as one item for each axis."""
    if not isinstance(index, list) or len(index) > _MAX_DIMENSIONS:
        return index
    for item in index:
        if item is None or item is ... or isinstance(item, (slice, list, tuple, range)) or getattr(item, "ndim", False):
            return tuple(index)
    return index


def _old_index(index: Any, mended: Any) -> str:
    written = reprlib.repr(index)
    read = reprlib.repr(mended)
    return f"indexes an array with {written}. Older releases of NumPy allowed that, so it is read as {read}"


def equality_operands(a: Any, b: Any) -> tuple[Any, ...]:
    """Return the operands of `==` or `!=`. Until NumPy 1.25, arrays whose shapes don't match were simply unequal."""
    if type(a) in _PLAIN_VALUES and type(b) in _PLAIN_VALUES:
        return a, b
    if ByteString in (type(a), type(b)) and (_is_numpy_array(a) or _is_numpy_array(b)):
        return to_text(a), to_text(b)
    if _have_unmatched_shapes(a, b) or _have_unmatched_shapes(b, a):
        return False, True
    return promotion.operands(a, b)


def _have_unmatched_shapes(array: Any, other: Any) -> bool:
    if not _is_numpy_array(array):
        return False
    if _is_numpy_array(other):
        other_shape = other.shape
    elif type(other) in (list, tuple) and all(type(item) in _PLAIN_VALUES for item in other):
        other_shape = (len(other),)
    else:
        return False
    return any(own != its and 1 not in (own, its) for own, its in zip(reversed(array.shape), reversed(other_shape)))


def condition(value: Any) -> Any:
    """Return what to test in `if value:`. Until NumPy 2.2, an empty array was false."""
    if type(value) is not bool and _is_numpy_array(value) and value.size == 0:
        return False
    return value


def _is_numpy_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


def modulo_operands(a: Any, b: Any) -> tuple[Any, ...]:
    """Return the operands of `%`, which is arithmetic or formatting."""
    if isinstance(a, str):
        return format_operands(a, b)
    return promotion.operands(a, b)


def format_operands(template: Any, values: Any) -> tuple[Any, ...]:
    """Return the operands of `template % values`. An array of one element could stand for a number there."""
    if type(values) is tuple:
        return template, tuple(map(_formattable, values))
    return template, _formattable(values)


def _formattable(value: Any) -> Any:
    return value if single(value) is value else _OneElement(value)


class _OneElement:
    """Formats as its array does, and as the element where a number is wanted."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]

    def __str__(self) -> str:
        return str(self._array)

    def __repr__(self) -> str:
        return repr(self._array)

    def __float__(self) -> float:
        note_repair(_FORMATS_ARRAY)
        return float(single(self._array))

    def __int__(self) -> int:
        note_repair(_FORMATS_ARRAY)
        return int(single(self._array))


def import_all(*names: str) -> None:
    """Add these removed names to what `from module import *` has given the calling module."""
    namespace = sys._getframe(1).f_globals
    numpy = vars(sys.modules["numpy"]) if eras.caller_has_numpy_1() and "numpy" in sys.modules else {}
    for name in SHADOWED_BUILTINS & namespace.keys() & numpy.keys():
        if namespace[name] is numpy[name]:
            del namespace[name]
    for row in filter(None, map(table.find, names)):
        if row.attribute not in namespace:
            namespace[row.attribute] = load(row.source)
