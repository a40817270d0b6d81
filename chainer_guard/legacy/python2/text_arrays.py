"""Keeps a Python 2 file's arrays of strings as text, so that their items equal its words.

    labels.astype("S")          becomes    as_text(labels.astype("S"))
    letters.view(numpy.uint8)   becomes    encoded_array(letters).view(numpy.uint8)

An item of the type "S" was Python 2's `str`. Today it is `bytes`, which no vocabulary holds. So such an array becomes
one of the type "U" as it is made, and is encoded again where the script looks at its memory.
"""

from __future__ import annotations

import ast
import sys
from typing import Any

from ...core import strings
from ...core.source.helpers import call, is_compiled
from ...core.source.names import last_name, words_in

_FROM_VALUES = frozenset({"array", "asanyarray", "asarray", "astype", "fromiter", "full", "zeros"})
# The records from these may describe a binary format, and keep their layout.
_FROM_MEMORY = frozenset({"frombuffer", "fromfile", "fromstring"})
_NUMPY_NAMES = frozenset({"np", "numpy"})
_SHOWS_MEMORY = frozenset({"tobytes", "tofile", "tostring", "view"})
# A view as one of these is of a class, or of `unicode`, which had four bytes for a character then too.
_VIEWS_OF_TEXT = frozenset({"ndarray", "recarray", "chararray", "int32", "uint32", "i4", "u4", "U1", "<U1"})


def rewrite(tree: ast.Module) -> None:
    """Run this before `meaning` has put a helper of its own around the owner of `tostring`."""
    _TextArrayRewriter().visit(tree)


class _TextArrayRewriter(ast.NodeTransformer):
    """Puts the helpers around the calls that may make an array of strings, or show its memory."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if is_compiled(node):
            return node
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = last_name(node.func)
        is_numpys = name in ("array", "asarray") or _root(node.func) in _NUMPY_NAMES
        if is_numpys and name != "shuffle":
            node.args = list(map(_for_numpy, node.args))
            for keyword in node.keywords:
                keyword.value = _for_numpy(keyword.value)
        if name in _SHOWS_MEMORY and isinstance(node.func, ast.Attribute):
            arguments = [*node.args, *node.keywords]
            if name == "view" and (not arguments or any(_VIEWS_OF_TEXT & words_in(each) for each in arguments)):
                return node
            node.func.value = call(strings.encoded_array, node.func.value, at=node.func.value)
        if name in _FROM_VALUES:
            return call(as_text, node, at=node)
        if name in _FROM_MEMORY:
            return call(as_text_unless_records, node, at=node)
        if name == "empty":
            return call(as_blank_text, node, at=node)
        if name == "view":
            return call(as_text_if_printable, node, at=node)
        return node


def _root(node: ast.expr) -> str:
    """Return the `a` of `a.b.c`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return last_name(node)


def _for_numpy(argument: ast.expr) -> ast.expr:
    if isinstance(argument, (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.ListComp)):
        return call(strings.for_numpy, argument, at=argument)
    return argument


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


def as_text_if_printable(view: Any) -> Any:
    """Do as `as_text` does for a view. Scripts also view rows of numbers as strings, to sort or to compare them."""
    is_text = _kind(view) == "S" and strings.to_text(b"".join(view.flat)).isprintable()
    return as_text(view) if is_text else view


def _kind(value: Any) -> str:
    numpy = sys.modules.get("numpy")
    return value.dtype.kind if numpy and type(value) is numpy.ndarray else ""
