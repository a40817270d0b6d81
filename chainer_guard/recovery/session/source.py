"""Reads the script's source, to tell where a training is started, in which loops, and what has been edited."""

from __future__ import annotations

import ast
import functools
import sys
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

import xxhash

from ...core.source import source

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


class EnclosingLoop(NamedTuple):
    """A loop or a comprehension that a line stands in."""

    header: int
    lines: range
    counters: set[str]
    """The names that tell its passes apart: a `for`'s targets, or those in a `while`'s condition."""


class ModuleText:
    """One of the script's files. It is empty if it can't be read or parsed."""

    def __init__(self, file: str) -> None:
        self.name = Path(file).name
        self.lines: list[str] = []
        """A digest of each line."""
        self._loops: list[EnclosingLoop] = []
        self.definitions: dict[str, str] = {}
        """A digest of each function and class, and of what is outside them. Comments and layout don't count."""
        try:
            with source.deep_recursion():
                parsed = source.read(Path(file))
                self._loops = list(_loops_in(parsed.tree))
                self._note(parsed.tree, "")
        except (OSError, SyntaxError, ValueError, RecursionError):
            return
        self.lines = [digest(line.strip()) for line in parsed.text.split("\n")]

    def _note(self, scope: ast.AST, name: str) -> None:
        """Note the digest of a module, a class or a function. Its classes and methods get their own."""
        body = getattr(scope, "body", [])
        inner = []
        if not isinstance(scope, ast.FunctionDef):
            inner = [node for node in body if isinstance(node, _DEFINITIONS)]
        for node in inner:
            self._note(node, f"{name}.{node.name}".lstrip("."))
        rest = [node for node in body if node not in inner and not _is_docstring(node)]
        parts = [*rest, *getattr(scope, "bases", ()), *filter(None, [getattr(scope, "args", None)])]
        self.definitions[f"{name or 'the top level'} in {self.name}"] = digest(" ".join(map(ast.dump, parts)))

    def loops_around(self, line: int) -> list[EnclosingLoop]:
        return [loop for loop in self._loops if line in loop.lines]

    def describe_line(self, line: int) -> tuple[str, int, int]:
        """Return a line's digest, which of its like it is, and how many there are. Other lines may come and go."""
        if not 0 < line <= len(self.lines):
            return "", line, 0
        text = self.lines[line - 1]
        return text, self.lines[:line].count(text), self.lines.count(text)


@functools.lru_cache(maxsize=None)
def text_of(file: str) -> ModuleText:
    """Return a file's text. It is read once, since it may be edited while this process runs the old one."""
    return ModuleText(file)


def module_text(module: str) -> ModuleText:
    return text_of(getattr(sys.modules.get(module), "__file__", None) or "")


def definitions_in(modules: Iterable[str]) -> dict[str, str]:
    return {name: text for module in sorted(modules) for name, text in module_text(module).definitions.items()}


def digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="backslashreplace"))


def _loops_in(tree: ast.AST) -> Iterator[EnclosingLoop]:
    for node in ast.walk(tree):
        if isinstance(node, _COMPREHENSIONS):
            first = node.lineno
            heads = [each.target for each in node.generators]
        elif isinstance(node, ast.For):
            first = node.body[0].lineno
            heads = [node.target]
        elif isinstance(node, ast.While):
            first = node.body[0].lineno
            heads = [node.test]
        else:
            continue
        inside = list(ast.walk(node))
        assigned = {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        counters = {each.id for head in heads for each in ast.walk(head) if isinstance(each, ast.Name)} & assigned
        yield EnclosingLoop(node.lineno, range(first, (node.end_lineno or first) + 1), counters)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
