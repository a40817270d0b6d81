"""Keeps a Python 2 file's arrays of strings as text, so that their items equal its words.

    labels.astype("S")          becomes    as_text(labels.astype("S"))
    letters.view(numpy.uint8)   becomes    memory_of(letters).view(numpy.uint8)

An item of the type "S" was Python 2's `str`. Today it is `bytes`, which no vocabulary holds. So such an array becomes
one of the type "U" as it is made, and is encoded again where the script looks at its memory.
"""

from __future__ import annotations

import ast
import sys
from typing import Any, Callable

from ...core import strings
from ...core.source.helpers import call, is_compiled
from ...core.source.names import last_name, words_in
from ..reporting import say_at_line

_FROM_VALUES = frozenset({"array", "asanyarray", "asarray", "astype", "fromiter", "full", "zeros"})
# The records from these may describe a binary format, and keep their layout.
_FROM_MEMORY = frozenset({"frombuffer", "fromfile", "fromstring"})
_NUMPY_NAMES = frozenset({"np", "numpy"})
_SHOWS_MEMORY = frozenset({"tobytes", "tofile", "tostring", "view"})
# A view as one of these is of a class, or of `unicode`, which had four bytes for a character then too.
_VIEWS_OF_TEXT = {"ndarray", "recarray", "chararray", "int32", "uint32", "i4", "u4", "<i4", "<u4", "U1", "<U1"}
# The arrays from these are of subclasses, which can't be converted.
_KEEPS_BYTES = frozenset({"chararray", "memmap"})
# A view that has only one of these called is never written to, and is gone before its array can change.
_READS_AT_ONCE = frozenset({"all", "any", "astype", "copy", "max", "min", "sum", "tobytes", "tolist", "tostring"})
_GIVES_VIEW = frozenset({"ravel", "reshape", "view"})


def rewrite(tree: ast.Module) -> None:
    """Run this before `meaning` has put a helper of its own around the owner of `tostring`."""
    _TextArrayRewriter().visit(tree)


class _TextArrayRewriter(ast.NodeTransformer):
    """Puts the helpers around the calls that may make an array of strings, or show its memory."""

    def __init__(self) -> None:
        self._only_read: set[ast.AST] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if is_compiled(node):
            return node
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = last_name(node.func)
        is_only_read = node in self._only_read
        if isinstance(node.func, ast.Attribute) and (name in _READS_AT_ONCE or (name in _GIVES_VIEW and is_only_read)):
            self._only_read.add(node.func.value)
        self.generic_visit(node)
        show = memory_of if is_only_read or name not in ("view", "frombuffer") else memory_to_view
        borrows_dtype = name in _FROM_MEMORY and _encode_borrowed_dtype(node)
        is_numpys = name in ("array", "asarray") or _root(node.func) in _NUMPY_NAMES
        if is_numpys and name != "shuffle":
            node.args = list(map(_for_numpy, node.args))
            for keyword in node.keywords:
                keyword.value = _for_numpy(keyword.value)
        if name in _SHOWS_MEMORY and isinstance(node.func, ast.Attribute):
            if name == "view" and not _may_view_bytes(node):
                return node
            node.func.value = call(show, node.func.value, at=node.func.value)
        if name == "frombuffer" and node.args and not _names_view_of_text(node):
            node.args[0] = _through(show, node.args[0])
        if name in _KEEPS_BYTES:
            return call(say_if_bytes, node, at=node)
        if name in _FROM_VALUES or borrows_dtype:
            return call(as_text, node, at=node)
        if name in _FROM_MEMORY:
            return call(as_text_unless_records, node, at=node)
        if name == "empty":
            return call(as_blank_text, node, at=node)
        if name == "view":
            return call(as_text_if_printable, node, ast.Constant(is_only_read), at=node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in ("itemsize", "nbytes") and isinstance(node.ctx, ast.Load):
            node.value = call(say_if_measuring_text, node.value, at=node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if node in self._only_read:
            self._only_read.add(node.value)
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self._only_read.update((node.left, node.right))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        kinds = set("".join(word for word in words_in(node.comparators[0]) if word.isalpha() and len(word) < 10))
        asks_kind = last_name(node.left) in ("kind", "char") and "dtype" in words_in(node.left)
        self._only_read.update((node.left, *node.comparators))
        self.generic_visit(node)
        if asks_kind and len(kinds & {"S", "U"}) == 1:
            node.left = call(say_if_text, node.left, at=node.left)
        return node


def _may_view_bytes(node: ast.Call) -> bool:
    return bool(node.args or node.keywords) and not _names_view_of_text(node)


def _names_view_of_text(node: ast.Call) -> bool:
    return any(_VIEWS_OF_TEXT & words_in(argument) for argument in (*node.args, *node.keywords))


def _encode_borrowed_dtype(node: ast.Call) -> bool:
    """Let `fromfile(name, words.dtype)` read what `words.tofile` wrote. Return whether the call has such a dtype."""
    if len(node.args) > 1 and _is_borrowed_dtype(node.args[1]):
        node.args[1] = _through(strings.encoded_array, node.args[1])
        return True
    for keyword in node.keywords:
        if _is_borrowed_dtype(keyword.value):
            keyword.value = _through(strings.encoded_array, keyword.value)
            return True
    return False


def _is_borrowed_dtype(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "dtype"


def _through(helper: Callable[[Any], Any], argument: ast.expr) -> ast.expr:
    if isinstance(argument, ast.Starred):
        return argument
    return call(helper, argument, at=argument)


def _root(node: ast.expr) -> str:
    """Return the `a` of `a.b.c`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return last_name(node)


def _for_numpy(argument: ast.expr) -> ast.expr:
    if isinstance(argument, (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.ListComp)):
        return call(strings.for_numpy, argument, at=argument)
    return argument


def memory_of(value: Any) -> Any:
    """Return an array of text as its bytes, and anything else as it is."""
    encoded = strings.encoded_array(value)
    if encoded is not value and _kind(encoded) == "S" and not encoded.tobytes().isascii():
        say_at_line(
            "memory of text",
            "reads the memory of an array of text beyond ASCII, and gets UTF-8. In Python 2, an array of unicode had "
            "four bytes for each character.",
        )
    return encoded


def memory_to_view(value: Any) -> Any:
    """Do as `memory_of` does, for a view that the script may keep or write to."""
    encoded = memory_of(value)
    if encoded is not value:
        _say_view_is_copy()
    return encoded


def _say_view_is_copy() -> None:
    say_at_line(
        "view of text",
        "takes a view to or from an array of text, and gets a copy. Reading it is right, but a later change to either "
        "array doesn't reach the other, as it did in Python 2. If the script changes one, take the view afterwards.",
    )


def say_if_measuring_text(value: Any) -> Any:
    """Return the owner of `itemsize` or `nbytes`."""
    if _holds_text(value):
        say_at_line("size of text", 'measures an array of text. A character has four bytes here, and had one in "S".')
    return value


def _holds_text(value: Any) -> bool:
    """Return whether this is an array or a dtype with text, also in a field."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, (numpy.ndarray, numpy.dtype)):
        return False
    dtype = getattr(value, "dtype", value)
    return bool(strings.encoded_array(dtype) != dtype)


def say_if_text(kind: Any) -> Any:
    """Return the `dtype.kind` that the script compares with "S" or with "U"."""
    if isinstance(kind, str) and kind == "U":
        say_at_line("kind", 'asks whether an array is of the kind "S" or "U". All text is "U" here, also what was "S".')
    return kind


def say_if_bytes(made: Any) -> Any:
    """Return a new `memmap` or `chararray`, with a warning if it holds strings, which can't be made text."""
    if getattr(getattr(made, "dtype", None), "kind", "") == "S":
        say_at_line("mapped bytes", "makes an array whose strings stay bytes. A dictionary of words won't find them.")
    return made


def as_text(made: Any) -> Any:
    """Return an array of strings or of records as text, and anything else as it is."""
    return strings.from_library(made) if _kind(made) in ("S", "V") else made


def as_text_unless_records(made: Any) -> Any:
    return strings.from_library(made) if _kind(made) == "S" else made


def as_blank_text(made: Any) -> Any:
    """Do as `as_text` does for the result of `numpy.empty`, whose bytes may be no text."""
    if _kind(made) in ("S", "V") and not made.dtype.hasobject:
        made = sys.modules["numpy"].zeros_like(made)
    return as_text(made)


def as_text_if_printable(view: Any, is_only_read: bool) -> Any:
    """Do as `as_text` does for a view. Scripts also view rows of numbers as strings, to sort or to compare them."""
    is_text = _kind(view) == "S" and strings.to_text(b"".join(view.flat)).isprintable()
    if not is_text:
        return view
    if not is_only_read:
        _say_view_is_copy()
    return as_text(view)


def _kind(value: Any) -> str:
    numpy = sys.modules.get("numpy")
    return value.dtype.kind if numpy and type(value) is numpy.ndarray else ""
