"""Decides who gets a removed name: code that would fail without it, and not code that asks whether it exists."""

from __future__ import annotations

import ast
import functools
import importlib
import linecache
import opcode
import os
from types import FrameType
from typing import Iterator

from . import eras

_USES = {opcode.opmap.get(name) for name in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_NAME", "IMPORT_FROM")}
_IMPORT_SYSTEM = (
    "<frozen importlib",
    os.path.dirname(importlib.__file__) + os.sep,
    os.path.join(os.path.dirname(os.__file__), "pickle.py"),
)
_IMPORT_HOOKS = ("find_spec", "__import__", "find_class")
# Our code that loads a pickle for the script.
_UNPICKLING = (
    os.path.join(os.path.dirname(__file__), "python2", "files.py"),
    os.path.join(os.path.dirname(__file__), "pickled_classes.py"),
)
_MISSING = {"ImportError", "ModuleNotFoundError", "AttributeError"}
_ANYTHING = {"Exception", "BaseException"}


def needs_it(frame: FrameType | None) -> bool:
    """Return whether to give a removed name to the code that is asking for it in this frame."""
    while frame and _imports_for_its_caller(frame):
        frame = frame.f_back
    if frame is None:
        return False
    file = frame.f_code.co_filename
    era = eras.of_file(file)
    if era is not None and era.age is eras.Age.OLD:
        return True
    is_own = era is not None
    if not is_own and not eras.covers_whole_process():
        return False
    if not is_own and not _is_outright(frame):
        return False
    return (frame.f_lineno, _is_outright(frame)) not in _probes(file, is_own)


def _imports_for_its_caller(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_filename.startswith((*_IMPORT_SYSTEM, *_UNPICKLING)) or code.co_name in _IMPORT_HOOKS


def _is_outright(frame: FrameType) -> bool:
    """Return whether the name is written in the code, rather than handed to a function such as `hasattr`."""
    code, at = frame.f_code.co_code, frame.f_lasti
    while at > 0 and code[at] == opcode.opmap.get("CACHE"):
        at -= 2
    while code[at] == opcode.EXTENDED_ARG:
        at += 2
    return code[at] in _USES


@functools.lru_cache(maxsize=None)
def _probes(file: str, is_own: bool) -> frozenset[tuple[int, bool]]:
    """Return the lines that can do without a name, each with whether that holds for a name that is written outright."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return frozenset()
    found: set[tuple[int, bool]] = set()
    for node in ast.walk(tree):
        if _asks(node):
            found.update((line, False) for line in _lines([node]))
        elif _has_fallback(node, is_own):
            found.update((line, outright) for line in _lines(vars(node)["body"]) for outright in (False, True))
    return frozenset(found)


def _asks(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    return bool(names_in(node.func) & {"hasattr", "find_spec"}) or (
        names_in(node.func) == {"getattr"} and len(node.args) == 3
    )


def _has_fallback(node: ast.AST, is_own: bool) -> bool:
    if isinstance(node, ast.With):
        return any("suppress" in names_in(item.context_expr) for item in node.items) and not is_own
    if not isinstance(node, ast.Try):
        return False
    # A script's catch-all around more than imports is there to skip bad data, or to save before it ends.
    broad = not is_own or all(isinstance(each, (ast.Import, ast.ImportFrom)) for each in node.body)
    caught = _MISSING | _ANYTHING if broad else _MISSING
    return any(
        (names_in(handler.type) if handler.type else _ANYTHING) & caught and not (is_own and _gives_up(handler))
        for handler in node.handlers
    )


def _gives_up(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise) or bool(names_in(handler.body[-1]) & {"exit", "quit"})


def names_in(tree: ast.AST) -> set[str]:
    return {getattr(node, "attr", None) or getattr(node, "id", "") for node in ast.walk(tree)} - {""}


def _lines(nodes: list[ast.AST]) -> Iterator[int]:
    yield from range(vars(nodes[0])["lineno"], vars(nodes[-1])["end_lineno"] + 1)
