"""Restores Python 2's methods, and the members of its modules.

Only the run can tell what `counts` is in `counts.keys()`. So each attribute whose name is in one of the tables here is
compiled as `adapt(counts, "keys").keys`. For a dict, `adapt` returns an object whose `keys` gives a list. For anything
that the tables don't know, it returns the owner itself.
"""

from __future__ import annotations

import base64
import codecs
import collections.abc
import configparser
import functools
import hashlib
import importlib
import io
import itertools
import json
import math
import os
import pickle
import random
import re
import string
import struct
import subprocess
import sys
import zipfile
import zlib
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Callable

from ...core import strings
from ...core.containers import BUILTIN_OF, is_plain_dict
from . import builtin, classic_classes, differences, draws, files, formatting, heaps, operators, ordering, patterns


def _converting(function: Callable[..., object], convert: Callable[[Any], Any]) -> Callable[..., object]:
    """Return the function with `convert` applied to each positional argument, and with a result that equals text."""

    def converting(*arguments: object, **named: object) -> object:
        return strings.from_library(function(*map(convert, arguments), **named))

    return converting


def _imported_late(address: str) -> Callable[..., object]:
    """Return a function such as "urllib.request.urlopen", without importing its module before it is called."""
    module, _, name = address.rpartition(".")

    def call(*arguments: object, **named: object) -> object:
        function = getattr(importlib.import_module(module), name)
        return strings.mixable(function(*arguments, **named))

    return call


def _to_json(stock: Callable[..., object]) -> Callable[..., object]:
    def write(*arguments: object, encoding: object = None, **named: object) -> object:
        named.setdefault("separators", (", ", ": "))  # With an indent, Python 3 drops the space after a comma.
        return stock(*map(_for_json, arguments), **named)

    return write


def _for_json(value: object) -> object:
    """Return the value with text for all bytes in it, and with its dicts in Python 2's order.

    NumPy's int64, such as a count of correct answers, was a subclass of `int` and so could be written.
    """
    if "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].int64):
        return int(value)
    if isinstance(value, dict):
        return {_for_json(key): _for_json(item) for key, item in ordering.mapping_in_order(value).items()}
    if isinstance(value, list):
        return list(map(_for_json, value))
    if isinstance(value, tuple):  # It may be a key.
        return tuple(map(_for_json, value))
    return strings.to_text(value)


def _iterating(name: str) -> Callable[..., object]:
    """Return what stands for `six.iteritems` or its like, which on Python 2 called the method of that name."""
    return lambda mapping, **named: getattr(adapt(mapping, name), name)(**named)


def _from_json(stock: Callable[..., object]) -> Callable[..., object]:
    return lambda *arguments, encoding=None, **named: ordering.loaded(stock(*arguments, **named))


class OldRawConfigParser(configparser.RawConfigParser):
    """A parser for which a semicolon after a value begins a comment, and a key may come twice."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{"inline_comment_prefixes": (";",), "strict": False, **options})


class OldConfigParser(OldRawConfigParser, configparser.ConfigParser):
    """An `OldRawConfigParser` with interpolation."""


class _Digest:
    """One of `hashlib`'s objects that takes text too."""

    def __init__(self, stock: Any) -> None:
        self._stock = stock
        self.name = stock.name
        self.digest_size = stock.digest_size
        self.block_size = stock.block_size
        self.hexdigest = stock.hexdigest

    def update(self, data: str | bytes) -> None:
        self._stock.update(strings.to_bytes(strings.encoded_array(data)))

    def digest(self) -> bytes:
        return strings.ByteString(self._stock.digest())

    def copy(self) -> _Digest:
        return _Digest(self._stock.copy())


def _new_digest(name: str, data: str | bytes = b"") -> _Digest:
    return _Digest(hashlib.new(name, strings.to_bytes(strings.encoded_array(data))))


def _signed_crc32(data: str | bytes, start: int = 0) -> int:
    """Stand for `crc32`, with which scripts put words into buckets. Its result had a sign."""
    return (zlib.crc32(strings.to_bytes(data), start) ^ 2**31) - 2**31


def _from_buffer(buffer: object, *arguments: object, **named: object) -> object:
    return sys.modules["numpy"].frombuffer(strings.to_bytes(buffer), *arguments, **named)


def _with_bounds(for_items: Callable[..., object]) -> Callable[..., object]:
    """Return `__getslice__` of a builtin, given its `__getitem__`."""
    return lambda *arguments: for_items(*arguments[:-2], slice(*(max(bound, 0) for bound in arguments[-2:])))


_DRAW_NAMES = ("seed", "randrange", "randint", "choice", "shuffle", "sample", "betavariate", "gammavariate")
_DRAWS = {name: getattr(draws, name) for name in _DRAW_NAMES}
_DIGESTS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
_STRING_METHODS = ("split", "strip", "lstrip", "rstrip", "replace", "find", "lower", "upper")
_TYPES = {"Int": int, "Long": int, "Float": float, "Boolean": bool, "String": str, "Unicode": str, "None": type(None)}
_TYPES.update(List=list, Tuple=tuple, Dict=dict, Dictionary=dict, Slice=slice, Type=type, Class=type)

#: The members that are gone or have changed, by their module's name in Python 3.
MEMBERS: dict[str, dict[str, object]] = {
    "argparse": {"FileType": files.FileType},
    "base64": {name: _converting(getattr(base64, name), strings.to_bytes) for name in ("b64encode", "b64decode")},
    **{name: {"crc32": _signed_crc32} for name in ("binascii", "zlib")},
    "builtins": vars(builtin.VALUES),
    "codecs": {
        **{name: files.stream_codec(getattr(codecs, name)) for name in ("getreader", "getwriter")},
        "open": files.open_with_codec,
    },
    "configparser": {
        "RawConfigParser": OldRawConfigParser,
        "ConfigParser": OldConfigParser,
        "SafeConfigParser": OldConfigParser,
    },
    "fileinput": {"input": files.lines_of_files},
    "gzip": {"open": files.open_gzip},
    "hashlib": {"new": _new_digest, **{name: functools.partial(_new_digest, name) for name in _DIGESTS}},
    "heapq": {name: getattr(heaps, name) for name in heaps.FUNCTIONS},
    "itertools": {
        "izip": zip,
        "imap": map,
        "ifilter": filter,
        "ifilterfalse": itertools.filterfalse,
        "izip_longest": itertools.zip_longest,
    },
    "json": {
        **{name: _to_json(getattr(json, name)) for name in ("dump", "dumps")},
        **{name: _from_json(getattr(json, name)) for name in ("load", "loads")},
    },
    "math": {"floor": lambda x: float(math.floor(x)), "ceil": lambda x: float(math.ceil(x))},
    "numpy": {"divide": functools.partial(operators.divide_arrays, "numpy"), "frombuffer": _from_buffer},
    "cupy": {"divide": functools.partial(operators.divide_arrays, "cupy")},
    "operator": {"div": lambda left, right: operators.division(left, right)()},
    "os": {"getcwdu": os.getcwd, "fdopen": files.open_descriptor},
    "pickle": {
        "load": files.load_python2_pickle,
        "loads": files.load_pickled_string,
        "dumps": _converting(pickle.dumps, lambda value: value),
    },
    "posixpath": {"join": _converting(os.path.join, strings.to_text)},
    "queue": {"PriorityQueue": heaps.PriorityQueue},
    "random": {name: functools.partial(draw, vars(random)["_inst"]) for name, draw in _DRAWS.items()},
    "re": patterns.FUNCTIONS,
    "six": {
        "StringIO": files.StringIO,
        "add_metaclass": classic_classes.add_metaclass,
        "with_metaclass": classic_classes.with_metaclass,
        **{name: _iterating(name) for name in ("iteritems", "iterkeys", "itervalues")},
    },
    "six.moves": {"StringIO": files.StringIO, "cStringIO": files.StringIO},
    "string": {
        **{name: getattr(string, f"ascii_{name}") for name in ("letters", "lowercase", "uppercase")},
        **{name: getattr(str, name) for name in _STRING_METHODS},
        "atof": float,
        "atoi": int,
        "join": lambda words, sep=" ": strings.join(sep, words),
        "maketrans": str.maketrans,
    },
    "struct": {
        name: _converting(getattr(struct, name), strings.to_bytes) for name in ("pack", "unpack", "unpack_from")
    },
    "subprocess": {"check_output": _imported_late("subprocess.check_output")},
    "sys": {
        "exc_clear": lambda: None,
        "maxint": sys.maxsize,
        "platform": sys.platform.replace("linux", "linux2"),
        "setdefaultencoding": lambda name: None,
    },
    "tempfile": {name: files.temporary(name) for name in ("NamedTemporaryFile", "TemporaryFile")},
    "types": {**{f"{name}Type": kind for name, kind in _TYPES.items()}, "StringTypes": (str, bytes)},
    "urllib": {
        **{name: _imported_late(f"urllib.request.{name}") for name in ("urlopen", "urlretrieve")},
        **{name: _imported_late(f"urllib.parse.{name}") for name in ("quote", "quote_plus", "unquote", "urlencode")},
    },
}


def _listed(name: str) -> Callable[..., object]:
    """Return the method `keys`, `values` or `items` that gives a list."""

    def method(mapping: Any, *arguments: object) -> object:
        if _has_plain_view(mapping, name):
            return ordering.view_in_order(mapping, name)
        found = getattr(mapping, name)(*arguments)
        if isinstance(found, (collections.abc.Set, collections.abc.ValuesView)):
            return list(found)
        return found

    return method


def _has_plain_view(owner: object, name: str) -> bool:
    return is_plain_dict(owner) and getattr(type(owner), name) is getattr(dict, name)


def _communicate(process: subprocess.Popen[Any], *arguments: Any, **named: Any) -> object:
    return strings.from_library(process.communicate(*arguments, **named))


VIEWS = ("keys", "values", "items")
_STRINGS = (str, bytes)
# For each method, the types that it belongs to, and the function that gets the owner and the arguments in its place.
_CHANGED_METHODS: dict[str, tuple[type | tuple[type, ...], Callable[..., object]]] = {
    **{name: (collections.abc.Mapping, _listed(name)) for name in VIEWS},
    **{name: (random.Random, draw) for name, draw in _DRAWS.items()},
    **{name: (re.Pattern, method) for name, method in patterns.METHODS.items()},
    "communicate": (subprocess.Popen, _communicate),
    "decode": (_STRINGS, strings.decode),
    "encode": (_STRINGS, strings.encode),
    "format": ((str, strings.ByteString), formatting.format_text),
    "join": (_STRINGS, strings.join),
    "read": ((io.BufferedIOBase, zipfile.ZipFile), files.read),
    "readline": (io.BufferedIOBase, files.read_line),
    "readlines": (io.BufferedIOBase, files.read_lines),
    "sort": (list, operators.sort),
    "splitlines": (str, differences.split_lines),
    "translate": (str, strings.translate),
    "write": ((io.TextIOWrapper, io.BufferedIOBase), files.write),
    "writelines": ((io.TextIOWrapper, io.BufferedIOBase), files.write_lines),
}

#: For each attribute that is gone, today's attribute, and a function that makes the old one from it.
REMOVED: dict[str, tuple[str, Callable[[Any], object]]] = {
    **{f"iter{name}": (name, lambda method: lambda: iter(method())) for name in VIEWS},
    **{f"view{name}": (name, lambda method: method) for name in VIEWS},
    "__getslice__": ("__getitem__", _with_bounds),
    "func_code": ("__code__", lambda code: code),
    "func_name": ("__name__", str),
    "has_key": ("__contains__", lambda method: method),
    "im_func": ("__func__", lambda function: function),
    "message": ("args", lambda arguments: arguments[0] if len(arguments) == 1 else ""),
    "next": ("__next__", lambda method: method),
    "tostring": ("tobytes", lambda method: _converting(method, lambda argument: argument)),
    "xreadlines": ("__iter__", lambda method: method),
}

NAMES = frozenset(itertools.chain(_CHANGED_METHODS, REMOVED, *MEMBERS.values()))


def adapt(owner: Any, name: str) -> Any:
    """Return an object on which `name` is what it was on the owner in Python 2. That is often the owner itself."""
    if isinstance(owner, ModuleType):
        members = MEMBERS.get(owner.__name__, {})
        if name in members:
            return SimpleNamespace(**{name: members[name]})
    elif name in _CHANGED_METHODS:
        kinds, function = _CHANGED_METHODS[name]
        if isinstance(owner, kinds) and not _is_overridden(owner, name):
            return SimpleNamespace(**{name: MethodType(function, owner)})
    elif name in REMOVED and _lacks_old_attribute(owner, name):
        successor, convert = REMOVED[name]
        if successor in VIEWS and name.startswith("iter") and _has_plain_view(owner, successor):
            return SimpleNamespace(**{name: lambda: iter(ordering.view_in_order(owner, successor))})
        if hasattr(owner, successor):
            return SimpleNamespace(**{name: convert(getattr(owner, successor))})
    return owner


def _lacks_old_attribute(owner: object, name: str) -> bool:
    """Return whether to use `REMOVED`. NumPy kept `tostring` until 2.3, but its bytes equal no text."""
    return not hasattr(owner, name) or (name == "tostring" and type(owner).__module__ == "numpy")


def adapt_in_any_order(owner: Any, name: str) -> Any:
    """Do as `adapt` does for `word in counts.keys()` and its like, where working out the order would only take time."""
    if name in VIEWS and (type(owner) is dict or type(owner) in BUILTIN_OF) and isinstance(owner, dict):
        return SimpleNamespace(**{name: lambda: list(getattr(dict, name)(owner))})
    return adapt(owner, name)


def _is_overridden(owner: object, name: str) -> bool:
    """Return whether the method is that of a subclass in the script, which has Python 2's meaning already."""
    method = getattr(type(owner), name, None)
    return (
        isinstance(method, FunctionType)
        and isinstance(owner, (list, str, random.Random))
        and (method.__module__ != "random")
    )
