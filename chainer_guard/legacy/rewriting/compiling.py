"""Compiles a module through the passes."""

from __future__ import annotations

import ast
import os
import warnings
from pathlib import Path
from types import CodeType
from typing import Callable, Sequence

from ...core.source import helpers
from ...core.source.notebooks import is_notebook
from ...core.source.source import Source, deep_recursion
from .. import python314
from ..arrays import rewriting as arrays
from ..cpu import scope as cpu_scope
from ..eras import Age, Era
from ..python2 import meaning, open_python
from . import generators, main_file, notebooks, pickles
from .parsing import SourceError, parse

# A pass changes `source.tree` in place and returns whether it did. Its result is cached, so it may depend only on the
# source, its era, and whether it runs with `--cpu`.
Pass = Callable[[Source], bool]


@deep_recursion()
def compile_file(data: bytes, path: Path, module: str, era: Era, more_passes: Sequence[Pass] = ()) -> CodeType | None:
    """Return the file's code, or None to leave it to Python: no pass changes it, or Python's own error is right."""
    python_can_read = not is_notebook(path)
    try:
        parsed = parse(data, path, module, era.syntax)
    except SyntaxError as error:
        if python_can_read and not isinstance(error, SourceError):
            return None
        return _raising(error)
    try:
        return compile_changed(parsed, not python_can_read, more_passes, era)
    except SyntaxError as error:
        if parsed.refusal is None and _is_valid(parsed):
            raise  # A pass is at fault.
        return _raising(error)


def _orders_a_set(tree: ast.Module) -> bool:
    """Return whether a set literal's order may show. Its order from a .pyc differs, so the module must have none."""
    tested = {node.comparators[-1] for node in ast.walk(tree) if isinstance(node, ast.Compare)}
    return any(isinstance(node, ast.Set) and node not in tested for node in ast.walk(tree))


def _is_valid(source: Source) -> bool:
    try:
        return bool(compile(source.text, str(source.path), "exec", dont_inherit=True))
    except SyntaxError:
        return False


def _raising(error: SyntaxError) -> CodeType:
    """Return code that raises the error. Raised by the module itself, it has none of our frames."""
    place = error.filename, error.lineno, max(error.offset or 1, 1), error.text
    text = "\n" * ((error.lineno or 1) - 1) + f"raise SyntaxError({error.msg!r}, {place!r})"
    return compile(text, str(error.filename), "exec")


def rewrite(source: Source, era: Era, more_passes: Sequence[Pass] = ()) -> bool:
    """Run the passes that a file of this era needs over its tree, in place. Return whether any changed it."""
    age = Age.OLD if source.python == 2 else era.age
    passes: list[Pass] = [notebooks.rewrite, meaning.rewrite]
    if age is not Age.TODAY:
        passes += [generators.rewrite, pickles.rewrite, python314.rewrite]
    if age is Age.OLD:
        passes.append(main_file.rewrite)
    passes += more_passes
    if era.is_python_open and source.python == 3:
        passes.append(open_python.rewrite)
    helpers.mark_compiled(source.tree)
    changes = [each_pass(source) for each_pass in passes]
    changes.append(arrays.rewrite(source, age))
    if cpu_scope.covers_file(os.path.abspath(source.path)):
        from ..cpu import following  # It imports NumPy.

        changes.append(following.rewrite(source))
    return any(changes)


def compile_changed(
    source: Source, even_unchanged: bool = False, more_passes: Sequence[Pass] = (), era: Era | None = None
) -> CodeType | None:
    """Rewrite and compile a parsed file. Return None if it would come out as Python compiles it."""
    is_changed = rewrite(source, era or Era(age=Age.OLD), more_passes) or source.refusal is not None
    if not is_changed and not even_unchanged and not _orders_a_set(source.tree):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python would give them only once, before it writes a .pyc.
        return compile(ast.fix_missing_locations(source.tree), str(source.path), "exec", dont_inherit=True)
