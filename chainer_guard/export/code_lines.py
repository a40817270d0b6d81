"""Finds the line of the user's code that is running, for messages about the model."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import re
import sys
from types import FrameType
from typing import NamedTuple

from ..core.source import ownership
from ..core.system.line_names import line_name

_REFERENCE_MODELS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "models", "")


class CodeLine(NamedTuple):
    """A line of a source file."""

    file: str
    number: int

    def __str__(self) -> str:
        return line_name(os.path.basename(self.file), self.number)

    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def branch(self) -> list[str]:
        """Return the first line of each statement that this line's `if` governs, followed by any `else` or `elif`."""
        head, *rest = linecache.getlines(self.file)[self.number - 1 :] or [""]
        if not re.match(r"\s*if\b.*:\s*(#.*)?$", head):
            return []
        code = [line for line in rest if line.strip() and not line.lstrip().startswith("#")]
        block = list(itertools.takewhile(lambda line: _indent(line) > _indent(head), code))
        statements = [line.strip() for line in block if _indent(line) == _indent(block[0]) and line.strip() != ")"]
        following = [line.strip() for line in code[len(block) :][:1] if _indent(line) == _indent(head)]
        return statements + [line for line in following if re.match(r"el(se|if)\b", line)]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


@functools.lru_cache(maxsize=None)
def is_model_file(file: str) -> bool:
    """Return whether a file is the project's, a library's that is built on Chainer, or one of our reference models."""
    return file.startswith(_REFERENCE_MODELS) or ownership.is_repaired_file(file)


def current_line() -> CodeLine:
    """Return the innermost line of the user's code that is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if is_model_file(frame.f_code.co_filename):
            return CodeLine(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return CodeLine("<unknown>", 0)
