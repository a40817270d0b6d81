"""Stands for Python 2's `str`, which held both text and bytes.

Here text is a `str`, and binary data is a `ByteString` that mixes with it: `ByteString(b"cat") == "cat"`, and either
finds the other in a dict.

Bytes that aren't UTF-8 pass through a `str` as lone surrogates, as in Python 3's file names.
"""

from __future__ import annotations

import codecs
import contextlib
import sys
from typing import Any, Callable, Iterator

_BINARY_CODECS = ("hex", "base64", "zlib", "bz2")


def to_bytes(value: Any) -> Any:
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def to_text(value: Any) -> Any:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def mixable(value: Any) -> Any:
    """Return bytes as a ByteString, and anything else as it is."""
    return ByteString(value) if isinstance(value, bytes) else value


def from_library(value: Any) -> Any:
    """Return what a library has read, with bytes that equal text, also in a tuple and in an array of strings.

    Without that, a word from a file that Python 2 saved is missing from every vocabulary, and nothing raises an error.
    """
    if type(value) is tuple:
        return tuple(map(mixable, value))
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.void:  # One record.
        return from_library(numpy.asarray(value))[()]
    if numpy is None or type(value) is not numpy.ndarray or not value.size:
        return mixable(value)
    as_text = _with_strings_as("U", value.dtype)
    if as_text == value.dtype:
        return value
    try:
        if value.dtype.names:
            return value.astype(as_text)
        return numpy.char.decode(value, "utf-8").astype(as_text)
    except UnicodeDecodeError:  # It holds binary data, such as JPEG files.
        return value


def encoded_array(value: Any) -> Any:
    """Return an array of text, or its dtype, as Python 2 held it in bytes. Anything else is returned as it is."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.dtype):
        return _with_strings_as("S", value)
    if numpy is None or not isinstance(value, numpy.ndarray):
        return value
    as_bytes = _with_strings_as("S", value.dtype)
    if as_bytes == value.dtype:
        return value
    if value.dtype.names:
        records = numpy.empty_like(value, as_bytes)
        for name in value.dtype.names:
            records[name] = encoded_array(value[name])
        return records
    encoded = numpy.char.encode(value, "utf-8", "surrogateescape")
    return encoded.astype(f"S{max(as_bytes.itemsize, encoded.itemsize)}")


def for_numpy(value: Any) -> Any:
    """Return the value without ByteStrings, also in nested lists. NumPy takes a subclass of `bytes` for an int8."""
    first = value
    while type(first) in (list, tuple) and first:
        first = first[0]
    if type(first) is not ByteString:
        return value
    if first is not value:
        with contextlib.suppress(UnicodeDecodeError):
            return _converting_items(value, lambda item: item.decode("ascii"))
    return _converting_items(value, lambda item: memoryview(item).tobytes())


def _converting_items(value: Any, convert: Callable[[bytes], object]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_converting_items(item, convert) for item in value)
    return convert(value) if type(value) is ByteString else value


def _with_strings_as(kind: str, dtype: Any) -> Any:
    """Return the dtype with its strings, or those of its fields, of the kind "S" or "U".

    Their lengths stay, since those limit the text that can be assigned later.
    """
    numpy = sys.modules["numpy"]
    if dtype.kind in "SU" and dtype.kind != kind:
        return numpy.dtype((kind, dtype.itemsize // numpy.dtype((dtype.kind, 1)).itemsize))
    fields = [(name, dtype[name]) for name in dtype.names or ()]
    if fields and dtype == numpy.dtype(fields):  # One with gaps describes a binary format.
        return numpy.dtype([(name, _with_strings_as(kind, field)) for name, field in fields])
    return dtype


class ByteString(bytes):
    """Bytes that equal, hash as and combine with the `str` of the same text. Their items are strings, not numbers."""

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return to_text(self)

    def __repr__(self) -> str:
        return super().__repr__()[1:]

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return ByteString([item] if isinstance(item, int) else item)

    def __iter__(self) -> Iterator[Any]:
        return (ByteString([byte]) for byte in super().__iter__())

    def __radd__(self, other: str | bytes) -> ByteString:
        return ByteString(b"".join([to_bytes(other), self]))

    def __mod__(self, values: object) -> Any:
        return str(self) % values

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[bytes]]:
        return bytes, (memoryview(self).tobytes(),)  # The script's files must load without us.

    def __copy__(self) -> ByteString:
        return self

    def __deepcopy__(self, memo: object) -> ByteString:
        return self

    def format(self, *values: object, **named: object) -> str:
        return str(self).format(*values, **named)


def _taking_text(name: str) -> Callable[..., object]:
    """Return a method of `bytes` that takes text too, and gives ByteStrings."""

    def method(self: bytes, *arguments: object) -> object:
        given = (tuple(map(to_bytes, each)) if isinstance(each, tuple) else to_bytes(each) for each in arguments)
        result = getattr(bytes, name)(self, *given)
        if isinstance(result, (list, tuple)):
            return type(result)(map(mixable, result))
        return mixable(result)

    return method


for _name in (
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__add__", "__mul__", "__contains__"),
    *("count", "find", "rfind", "index", "startswith", "endswith", "replace", "lower", "upper", "ljust", "rjust"),
    *("capitalize", "center", "title", "zfill"),
    *("split", "rsplit", "splitlines", "partition", "rpartition", "strip", "lstrip", "rstrip"),
):
    setattr(ByteString, _name, _taking_text(_name))


def encode(string: str | bytes, encoding: str = "ascii", errors: str = "strict") -> ByteString:
    if codecs.lookup(encoding).name in _BINARY_CODECS:
        return ByteString(codecs.encode(to_bytes(string), encoding))
    return ByteString(to_text(string).encode(encoding, "surrogateescape" if errors == "strict" else errors))


def decode(string: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> Any:
    if encoding.replace("-", "_") == "string_escape":
        return to_text(codecs.escape_decode(to_bytes(string))[0])
    return mixable(codecs.decode(to_bytes(string), encoding, errors))


def join(separator: str | bytes, parts: Any) -> str | bytes:
    parts = list(parts)
    if isinstance(separator, bytes) or any(isinstance(part, bytes) for part in parts):
        return ByteString(to_bytes(separator).join(map(to_bytes, parts)))
    return separator.join(parts)


def translate(string: str, table: Any, deleted: str = "") -> str:
    return string.translate(dict.fromkeys(map(ord, deleted))).translate(table or {})


def comparable(value: Any) -> Any:
    """Return what to compare with a literal in a value's place. The bytes that libraries return equalled text."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray) and value.dtype.kind == "S" and value.ndim:
        return numpy.char.decode(value, "utf-8", "surrogateescape")
    return mixable(value)


class _TakingBytes:
    """Stands for a `str` during one call of a method, or one `in`, that may be given encoded text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __contains__(self, part: str | bytes) -> bool:
        return to_text(part) in self._text

    def __getattr__(self, name: str) -> Callable[..., object]:
        def method(*arguments: object, **named: object) -> object:
            given = (tuple(map(to_text, each)) if isinstance(each, tuple) else to_text(each) for each in arguments)
            return getattr(self._text, name)(*given, **named)

        return method


def taking_bytes(owner: Any) -> Any:
    """Return what to search in the place of `line` in `line.split(mark)` or `mark in line`, as `mark` may be bytes."""
    return _TakingBytes(owner) if isinstance(owner, str) else owner


def character(number: int) -> str:
    """Stand for `chr`, which gave one byte."""
    return to_text(bytes([number])) if number < 256 else chr(number)


def ordinal(item: Any) -> int:
    """Stand for `ord`. An item of plain bytes is a number already."""
    if isinstance(item, int):
        return item
    code = ord(item)
    if 0xDC80 <= code <= 0xDCFF:  # A byte that passes through text as a lone surrogate.
        return code - 0xDC00
    return code
