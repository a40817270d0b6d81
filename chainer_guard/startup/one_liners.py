"""Runs a command such as `python -c "print 7 / 2"`, which old shell scripts use for their arithmetic.

Python has no hook for the code after `-c`. So if that code is Python 2, the process starts again with code that
compiles it through the repairs.
"""

from __future__ import annotations

import builtins
import os
import sys
import warnings
from pathlib import Path
from types import CodeType

from ..core.source import shell

_COMPILER = "_compile_python_2"


def prepare(arguments: list[str]) -> None:
    """Start again if `python ARGUMENTS` has Python 2's syntax after its `-c`. Otherwise, return."""
    code = shell.without_python_options(arguments)[1]
    if code.startswith(f"exec({_COMPILER}("):
        setattr(builtins, _COMPILER, _compile_python_2)
    elif code in arguments and _is_only_python_2(code):
        replaced = list(arguments)
        replaced[arguments.index(code)] = f"exec({_COMPILER}({code!a}))"
        os.execv(sys.executable, [sys.executable, *replaced])


def _is_only_python_2(code: str) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python is about to give them itself.
        try:
            compile(code, "<string>", "exec", dont_inherit=True)
            return False
        except (SyntaxError, ValueError):
            pass
        try:
            return _compile_python_2(code) is not None
        except (SyntaxError, ValueError):  # Python's own error is the right one.
            return False


def _compile_python_2(code: str) -> CodeType | None:
    from ..legacy.eras import Era
    from ..legacy.rewriting import compiling, parsing

    parsed = parsing.parse(os.fsencode(code + "\n"), Path("<string>"), "__main__", 2)
    return compiling.compile_changed(parsed, even_unchanged=True, era=Era().with_settings(2, None))
