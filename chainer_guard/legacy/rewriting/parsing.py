"""Reads a file of source as Python does, or as the Python that it was written for did."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from importlib.machinery import all_suffixes
from pathlib import Path

from ...core.source import names, notebooks
from ...core.source.source import Source, decode

# Names until Python 3.7, and spellings of the same length that today's parser takes.
_NEW_KEYWORDS = {"async": "a5ync", "await": "awa1t", "nonlocal": "n0nlocal"}
_PRINT_AS_A_NAME = "pr1nt"
_SPELLINGS = {**_NEW_KEYWORDS, "print": _PRINT_AS_A_NAME}
_NEW_SYNTAX = (ast.JoinedStr, ast.AnnAssign, ast.AsyncFunctionDef, ast.YieldFrom, ast.NamedExpr, ast.MatMult)
_ENCODING_REMEDY = "Save the file as UTF-8, or name its encoding in its first line, as in `# coding: latin-1`."
# Python 2's `except IOError, error:`. The name after the comma is in lower case, unlike a class of exceptions.
_OLD_EXCEPT = re.compile(r"\s*except\b *(\([\w\s.,]*\)|[\w.]+) *, *([a-z_]\w*|[A-Z]|\([a-z_, ]+\)) *:")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_STRING_OR_COMMENT = re.compile(r"""#.*|('''|\"\"\"|'|")(?:\\[\s\S]|[\s\S])*?\1""")


class SourceError(SyntaxError):
    """A fault that Python's own error wouldn't place: it names no line, or stops earlier at what is Python 2."""


def parse(data: bytes, path: Path, module: str, python: int | None = None) -> Source:
    """Parse a file, or raise SyntaxError with its name and line.

    With `python` 2, the file is Python 3 only if Python 2 would refuse it. With None, it is the other way round. With
    3, Python 2's syntax is an error.
    """
    return parse_text(_decode(data, path), path, module, python)


def parse_text(text: str, path: Path, module: str = "", python: int | None = None) -> Source:
    """Do as `parse` does, for a file that has been decoded."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python gives them itself, if it compiles the file.
        try:
            current = Source(path, module, text, _parse_python3(text, path), 3)
        except SyntaxError as refusal:
            return _parse_old(Source(path, module, text, ast.Module([], []), 3, refusal), python)
        if python != 2 or has_new_syntax(current.tree):
            return current
        try:
            return _parse_python2(current)
        except SyntaxError:  # It has some other syntax of Python 3.
            return current


def has_module(folder: Path, name: str) -> bool:
    return any(os.path.isfile(folder / f"{name}{ending}") for ending in (*all_suffixes(), "/__init__.py"))


def _decode(data: bytes, path: Path) -> str:
    if notebooks.is_notebook(path):
        return notebooks.script_text(data, path)
    try:
        text = decode(data)
    except (SyntaxError, LookupError) as error:
        raise SourceError(f"{getattr(error, 'msg', error)}. {_ENCODING_REMEDY}", (str(path), 1, 1, None)) from None
    if stray := _STRAY_BYTE.search(_without_comments(text)):
        line = 1 + stray.string.count("\n", 0, stray.start())
        raise SourceError(f"it has a byte that its encoding lacks. {_ENCODING_REMEDY}", (str(path), line, 1, None))
    text = _STRAY_BYTE.sub("\ufffd", text)
    if "\0" in text:
        line = 1 + text.count("\n", 0, text.index("\0"))
        raise SourceError("it has null bytes. Save the file as UTF-8.", (str(path), line, 1, None))
    return text


def _without_comments(text: str) -> str:
    """Return the text without its comments, where Python 2 let stray bytes pass. Return nothing if it has none."""
    if not _STRAY_BYTE.search(text):
        return ""
    return _STRING_OR_COMMENT.sub(lambda match: "" if match[0].startswith("#") else match[0], text)


def _parse_python3(text: str, path: Path) -> ast.Module:
    try:
        tree = ast.parse(text, str(path))
    except (RecursionError, MemoryError):
        raise SyntaxError("it is nested too deeply for Python's parser", (str(path), 1, 1, None)) from None
    if sys.version_info >= (3, 14):
        _refuse_old_except(tree, text, path)
    return tree


def _refuse_old_except(tree: ast.Module, text: str, path: Path) -> None:
    """Raise the error that Python 3.13 did. Python 3.14 reads `except IOError, error:` as catching two types."""
    if not _OLD_EXCEPT.search(text) or has_new_syntax(tree):
        return
    lines = text.split("\n")
    for node in names.walk(tree):
        if isinstance(node, ast.ExceptHandler) and _OLD_EXCEPT.match("\n".join(lines[node.lineno - 1 :])):
            raise SyntaxError("multiple exception types must be parenthesized", (str(path), node.lineno, 1, None))


def _parse_old(refused: Source, python: int | None) -> Source:
    assert refused.refusal is not None
    renamed = _without_keywords(refused.text, "async", "await")
    if python != 2 and renamed != refused.text:
        try:
            return refused._replace(tree=_with_keywords(_parse_python3(renamed, refused.path)))
        except SyntaxError:  # The new keywords weren't the only fault.
            pass
    if python == 3:
        raise refused.refusal
    try:
        found = _parse_python2(refused)
    except SyntaxError as error:
        if python == 2 or (error.lineno or 0) > (refused.refusal.lineno or 0):
            raise SourceError(*error.args) from None
        raise refused.refusal from None
    if has_new_syntax(found.tree):  # Such as a print without brackets, in a script of today's.
        raise refused.refusal
    return found


def _parse_python2(source: Source) -> Source:
    from ..python2 import syntax  # fissix is slow to import.

    text = _without_keywords(source.text, *_NEW_KEYWORDS)
    if start := notebooks.first_line_of_future(source.path, "print_function"):
        text = _with_print_as_a_name(text, start)
    return source._replace(tree=_with_keywords(syntax.translate(text, source.path)), python=2)


def _with_print_as_a_name(text: str, start: int) -> str:
    """Hide a notebook's `print_function` from the parser, and its `print` from that line on."""
    lines = text.split("\n")
    for index in (0, *range(start - 1, len(lines))):
        lines[index] = re.sub(r"\bprint(?=\b|_function)", _PRINT_AS_A_NAME, lines[index])
    return "\n".join(lines)


def has_new_syntax(tree: ast.Module) -> bool:
    """Return whether a module has syntax that only Python 3 allows, though fissix parses it too."""
    return any(isinstance(node, _NEW_SYNTAX) or getattr(node, "annotation", None) for node in names.walk(tree))


def _without_keywords(text: str, *keywords: str) -> str:
    if re.search(r"^\s*async def ", text, re.M):
        return text
    return re.sub(rf"\b({'|'.join(keywords)})\b", lambda word: _NEW_KEYWORDS[word[0]], text)


def _with_keywords(tree: ast.Module) -> ast.Module:
    """Undo `_without_keywords`, in names and in strings. A tree, unlike text, may have a keyword as a name."""

    def restore(value: object) -> object:
        for keyword, spelling in _SPELLINGS.items():
            if isinstance(value, str):
                value = value.replace(spelling, keyword)
            elif isinstance(value, bytes):
                value = value.replace(spelling.encode(), keyword.encode())
        return list(map(restore, value)) if isinstance(value, list) else value

    for node in ast.walk(tree):
        vars(node).update({field: restore(value) for field, value in ast.iter_fields(node)})
    return tree
