"""Runs a command such as `python -c "print 7 / 2"`, which old shell scripts use for their arithmetic.

Python has no hook for the code after `-c`. So if that code is Python 2, the process starts again with code that
compiles it through the repairs.

`print(7 / 2)` is valid in both versions. Such code is Python 2 if the job has started it as `python2`, or as `python`
in a Python 2 project, or if a Python 2 script has started it as `sys.executable`.
"""

from __future__ import annotations

import ast
import builtins
import os
import re
import sys
import warnings
from pathlib import Path
from types import CodeType

from ..core.source import shell
from ..core.source.source import Source
from . import repairs

_COMPILER = "_compile_python_2"
_REPLACED = re.compile(rf"(-\w+|)exec\({_COMPILER}\((.*)\)\)")
# The code with which a library starts its workers and helpers.
_OF_A_LIBRARY = re.compile(r"^from (multiprocess(ing)?|joblib|loky|billiard)\.|chainer_guard\.")
# Code that compiles is searched for signs of Python 2 only if it has one of these.
_MAY_BE_OLD = re.compile(r"print *>>|\b(xrange|unicode|raw_input|reduce|has_key|iter(items|keys|values)|cPickle)\b")


def prepare(arguments: list[str], program: str) -> None:
    """Start again if `PROGRAM ARGUMENTS` has Python 2 code after its `-c`. Otherwise, return.

    `program` is the name under which a job has found this Python on its PATH, or "".
    """
    _, code, *rest = shell.without_python_options(arguments)
    if code.startswith(f"exec({_COMPILER}("):
        setattr(builtins, _COMPILER, _compile_python_2)
    elif (program or not _OF_A_LIBRARY.search(code)) and _is_python_2(code, program):
        repairs.choose_for_python_2_code()
        replaced = list(arguments)
        index = -1 - len(rest)
        option = arguments[index][: -len(code)]  # The code may be joined to its `-c`.
        replaced[index] = f"{option}exec({_COMPILER}({code!a}))"
        os.execv(sys.executable, [sys.executable, *replaced])


def as_written(arguments: list[str]) -> list[str]:
    """Return Python's arguments with the code that the job gave, if `prepare` has replaced it."""
    found = [_REPLACED.fullmatch(word) for word in arguments]
    return [match[1] + ast.literal_eval(match[2]) if match else word for match, word in zip(found, arguments)]


def prepare_standard_input(program: str) -> None:
    """Do the same for `python <<EOF`. Python hasn't read that code yet, so it is enough to replace standard input."""
    if sys.stdin is None or sys.stdin.isatty() or sys.flags.interactive or not _means_python_2(program):
        return
    import tempfile

    with open(0, "rb", closefd=False) as given:
        code = os.fsdecode(given.read())
    if _is_python_2(code, program):
        repairs.choose_for_python_2_code()
        setattr(builtins, _COMPILER, _compile_python_2)
        code = f"exec({_COMPILER}({code!a}))"
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(code))
        file.seek(0)
        os.dup2(file.fileno(), 0)


def _means_python_2(program: str) -> bool:
    if not program:
        started_as = os.fsdecode(Path("/proc/self/cmdline").read_bytes().partition(b"\0")[0])
        return started_as == sys.executable and repairs.inherits_python_2()
    return program.startswith("python2") or (program == "python" and repairs.is_python_2_project())


def _is_python_2(code: str, program: str) -> bool:
    means_python_2 = _means_python_2(program)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python is about to give them itself.
        try:
            compile(code, "<string>", "exec", dont_inherit=True)
            if not (means_python_2 or _MAY_BE_OLD.search(code)):
                return False
            source = _parse(code, 3)
            if _has_new_syntax(source) or not (means_python_2 or _has_old_name(source)):
                return False
        except (SyntaxError, ValueError):
            pass
        try:
            return _compile_python_2(code) is not None
        except (SyntaxError, ValueError):  # Python's own error is the right one.
            return False


def _has_new_syntax(source: Source) -> bool:
    from ..legacy.rewriting import parsing

    return parsing.has_new_syntax(source.tree)


def _has_old_name(source: Source) -> bool:
    """Return whether code that is valid in Python 3 would fail there, as `sum(xrange(4))` does."""
    from ..legacy.project.graph import Graph
    from ..legacy.python2 import signs

    return any(sign.is_proof for sign in signs.in_sources([source], Graph(["-c"]), with_uses=False))


def _compile_python_2(code: str) -> CodeType | None:
    from ..legacy.eras import Era
    from ..legacy.rewriting import compiling

    return compiling.compile_changed(_parse(code, 2), even_unchanged=True, era=Era().with_settings(2, None))


def _parse(code: str, python: int) -> Source:
    from ..legacy.rewriting import parsing

    return parsing.parse(os.fsencode(code + "\n"), Path("<string>"), "__main__", python)
