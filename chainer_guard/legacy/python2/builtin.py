"""Restores the builtins of Python 2 that are gone or have changed. `meaning` compiles `map` as `VALUES.map`."""

from __future__ import annotations

import abc
import builtins
import functools
import importlib
import io
import itertools
import sys
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from ...core import strings
from .. import eras
from . import files, formatting, operators, ordering

# The removed methods by which scripts know a mapping or an iterator, and a method that shows the same today.
_SUCCESSORS = {"iteritems": "items", "iterkeys": "keys", "itervalues": "values", "has_key": "keys", "next": "__next__"}


def is_hidden(name: str) -> bool:
    """Return whether the caller has a global of this name, or a variable that `exec` or `eval` was given."""
    frame = sys._getframe(1)
    return name in frame.f_globals or (frame.f_code.co_name == "<module>" and name in frame.f_locals)


def with_old_subclasses(kinds: Any) -> Any:
    """Return the second argument of `isinstance`. `bytes` was `str`, and NumPy's int64 was a subclass of `int`."""
    if isinstance(kinds, tuple):
        return tuple(map(with_old_subclasses, kinds))
    if kinds is str:
        return str, strings.ByteString
    if kinds is bytes:
        return bytes, str
    if kinds is int and "numpy" in sys.modules:
        return int, sys.modules["numpy"].int64
    return kinds


def _bytearray(*arguments: Any, **named: str) -> bytearray:
    if len(arguments) == 1 and not named:
        return bytearray(strings.to_bytes(arguments[0]))
    return bytearray(*arguments, **named)


def _bytes(value: Any = "", *encoding: str, **named: str) -> Any:
    """Stand for `bytes`, which was `str`. So `bytes(12)` is "12", and not twelve zeros."""
    if encoding or named or isinstance(value, (bytes, bytearray, memoryview)):
        return strings.ByteString(value, *encoding, **named)
    return formatting.to_str(value)


def as_function(function: Any) -> Any:
    """Return the function that the script gives to `map` or its like. `str` showed 12 digits of a float."""
    return formatting.to_str if function is str else function


def _map(function: Any, *sequences: Any) -> list[Any]:
    """Stand for `map`. It padded the shorter sequences with None, and took None for the identity."""
    function = as_function(function)
    if len(sequences) == 1:
        if function is None:
            return list(sequences[0])
        return list(map(function, sequences[0]))
    rows = itertools.zip_longest(*sequences)
    if function is None:
        return list(rows)
    return list(itertools.starmap(function, rows))


def _filter(function: Any, sequence: Any) -> Any:
    """Stand for `filter`. It gave a string for a string, a tuple for a tuple, and otherwise a list."""
    kept = list(filter(function, sequence))
    if isinstance(sequence, (str, strings.ByteString)):
        return strings.join("", kept)
    if isinstance(sequence, tuple):
        return tuple(kept)
    return kept


def _input(*prompt: object) -> Any:
    caller = sys._getframe(1)
    return eval(builtins.input(*prompt), caller.f_globals, caller.f_locals)


def _hasattr(owner: object, name: str) -> bool:
    """Return whether the attribute can be read. Python 2 took any error for a missing attribute."""
    if name == "__iter__" and isinstance(owner, (str, bytes)):  # That is how scripts told text from a list.
        return False
    if name in _SUCCESSORS and _has_library_method(owner, _SUCCESSORS[name]):
        return True
    # The repairs go by the file that reads an attribute, so it is read under the caller's file name.
    lookup = _lookup_in(sys._getframe(1).f_code.co_filename)
    try:
        return eval(lookup, {"owner": owner, "name": name})
    except Exception:
        return False


def _has_library_method(owner: object, name: str) -> bool:
    """Return whether Python or a library gives the owner this method. The script's own classes have lost none."""
    methods = (vars(base)[name] for base in type(owner).__mro__ if name in vars(base))
    codes = (getattr(method, "__code__", None) for method in methods)
    return any(code is None or eras.decision_for(code.co_filename) is None for code in codes)


@functools.lru_cache(maxsize=None)
def _lookup_in(file: str) -> CodeType:
    return compile("hasattr(owner, name)", file, "eval")


def _reload(module: ModuleType) -> ModuleType:
    """Stand for `reload`. Scripts reloaded `sys` only to get at `setdefaultencoding`."""
    if module is sys:
        return module
    return importlib.reload(module)


class _File(metaclass=abc.ABCMeta):  # noqa: B024
    """`file` was both the type of all files and a way to open one."""

    def __new__(cls, *arguments: Any) -> Any:
        return files.open_file(*arguments)


_File.register(io.IOBase)
REMOVED = {
    "StandardError": Exception,
    "apply": lambda function, arguments=(), named={}: function(*arguments, **named),
    "basestring": (str, bytes),
    "buffer": lambda data: memoryview(strings.to_bytes(data)),
    "cmp": operators.cmp,
    "file": _File,
    "intern": sys.intern,
    "long": int,
    "raw_input": lambda *prompt: builtins.input(*prompt),
    "reduce": functools.reduce,
    "reload": _reload,
    "unichr": chr,
    "unicode": str,
    "xrange": range,
}
#: What each name stands for.
VALUES = SimpleNamespace(
    **REMOVED,
    chr=strings.character,
    filter=_filter,
    hasattr=_hasattr,
    hash=ordering.python2_hash,
    input=_input,
    map=_map,
    oct=lambda number: oct(number).replace("0o", "0") if number else "0",
    open=files.open_file,
    ord=strings.ordinal,
    range=lambda *bounds: list(range(*bounds)),
    repr=formatting.to_repr,
    round=operators.round_away,
    sorted=operators.sorted_list,
    zip=lambda *sequences: list(zip(*sequences)),
)

#: What a name stands for where it is called, if that differs. `syntax` turns statements into calls of the last three.
CALLS = SimpleNamespace(
    bytearray=_bytearray,
    bytes=_bytes,
    format=lambda value, spec="": formatting.format_text("{:{}}", value, spec),
    max=functools.partial(operators.extreme, max),
    min=functools.partial(operators.extreme, min),
    str=formatting.to_str,
    unicode=formatting.to_unicode,
    __print__=functools.partial(files.print_to, None),
    __print_to__=files.print_to,
    __raise__=operators.exception,
)
