"""Runs a command such as `python -c "print 7 / 2"`, which old shell scripts use for their arithmetic.

Python has no hook for the code after `-c`. So if that code is Python 2, the process starts again with code that
compiles it through the repairs.
"""

from __future__ import annotations

import builtins
import os
import re
import sys
import warnings
from pathlib import Path
from types import CodeType

from ..core.source import shell

_COMPILER = "_compile_python_2"
# Code that compiles is searched for signs of Python 2 only if it has one of these. Every spawned worker comes here.
_MAY_BE_OLD = re.compile(r"print *>>|\b(xrange|unicode|raw_input|reduce|has_key|iter(items|keys|values)|cPickle)\b")


def prepare(arguments: list[str]) -> None:
    """Start again if `python ARGUMENTS` has code that only Python 2 can run after its `-c`. Otherwise, return."""
    _, code, *rest = shell.without_python_options(arguments)
    if code.startswith(f"exec({_COMPILER}("):
        setattr(builtins, _COMPILER, _compile_python_2)
    elif _is_only_python_2(code):
        replaced = list(arguments)
        index = -1 - len(rest)
        option = arguments[index][: -len(code)]  # The code may be joined to its `-c`.
        replaced[index] = f"{option}exec({_COMPILER}({code!a}))"
        os.execv(sys.executable, [sys.executable, *replaced])


def _is_only_python_2(code: str) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python is about to give them itself.
        try:
            compile(code, "<string>", "exec", dont_inherit=True)
            if not (_MAY_BE_OLD.search(code) and _has_old_name(code)):
                return False
        except (SyntaxError, ValueError):
            pass
        try:
            return _compile_python_2(code) is not None
        except (SyntaxError, ValueError):  # Python's own error is the right one.
            return False


def _has_old_name(code: str) -> bool:
    """Return whether code that is valid in Python 3 would fail there, as `sum(xrange(4))` does."""
    from ..legacy.project.graph import Graph
    from ..legacy.python2 import signs
    from ..legacy.rewriting import parsing

    source = parsing.parse(os.fsencode(code + "\n"), Path("<string>"), "__main__", 3)
    if parsing.has_new_syntax(source.tree):
        return False
    return any(sign.is_proof for sign in signs.in_sources([source], Graph(["-c"]), with_uses=False))


def _compile_python_2(code: str) -> CodeType | None:
    from ..legacy.eras import Era
    from ..legacy.rewriting import compiling, parsing

    parsed = parsing.parse(os.fsencode(code + "\n"), Path("<string>"), "__main__", 2)
    return compiling.compile_changed(parsed, even_unchanged=True, era=Era().with_settings(2, None))
