"""Finds the line of the user's code that is running, for messages about the model."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import linecache
import os
import re
import sys
from types import CodeType, FrameType
from typing import Collection, Iterator, NamedTuple

from ..core.source import ownership
from ..core.system.line_names import line_name

_REFERENCE_MODELS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "models", "")
_CHOICE = re.compile(r"\b(if|elif|while)\b|(?<![\w.])(min|max)\(")
_ASSIGNMENT = re.compile(r"([\w., ]+?)\s*[-+*/]?=(?!=)")
_ONE_LINE_IF = re.compile(r"\s*if\b(?:\[[^]]*]|[^:#[])*:\s*([^\s#].*)")
_TEXT_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|#.*""")
_TEST_OF_A_NAME = re.compile(r"\bif (?:not )?([\w.]+)(?: is(?: not)? None)? else\b")
_NAME = re.compile(r"[\w.]+")
# A line that only checks or shows a value has no effect on the model's outputs.
HARMLESS = re.compile(r"(assert|raise|print|logging|logger|warnings|sys\.std(out|err))\b")
_PLAIN_ASSIGNMENT = re.compile(r"(?:self\.)?(\w+)\s*=([^=;]*)")
_CALLED = re.compile(r"(\w*)(?<=[\w)\]])\(")
_WITHOUT_EFFECTS = {"abs", "float", "int", "item", "max", "mean", "min", "norm", "std", "sum", "to_cpu"}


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
        one_line = _ONE_LINE_IF.match(head)
        if not one_line and not re.match(r"\s*if\b.*:\s*(#.*)?$", head):
            return []
        code = [line for line in rest if line.strip() and not line.lstrip().startswith("#")]
        block = list(itertools.takewhile(lambda line: _indent(line) > _indent(head), code))
        statements = [line.strip() for line in block if _indent(line) == _indent(block[0]) and line.strip() != ")"]
        if one_line and not block:
            statements = [statement.strip() for statement in one_line[1].split(";")]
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
    for frame in _model_frames():
        return CodeLine(frame.f_code.co_filename, frame.f_lineno)
    return CodeLine("<unknown>", 0)


def choices_by_current_value() -> Iterator[CodeLine]:
    """Yield the lines that choose something by the number that the running line computes.

        peak = float(x.max())
        scale = peak / 2
        if 1 < scale < 128:      # This line is yielded.

    A plain float can't be traced, so the text is read instead. It is followed through assignments and `return`.
    """
    for frame in _model_frames():
        holders: set[str] = set()
        is_returned = False
        for line in _rest_of_function(frame):
            code = _TEXT_OR_COMMENT.sub("", line.text())
            if line.number != frame.f_lineno and holders.isdisjoint(_NAME.findall(code)):
                continue
            for test in list(_TEST_OF_A_NAME.finditer(code)):
                if test[1] not in holders:  # As in `float(loss) if train else 0`, where something else chooses.
                    code = code.replace(test[0], " ")
            if _CHOICE.search(code):
                yield line
            if assignment := _ASSIGNMENT.match(code):
                holders.update(_NAME.findall(assignment[1]))
            is_returned |= code.startswith("return ")
        if not is_returned:
            return


@contextlib.contextmanager
def running_code() -> Iterator[set[CodeType]]:
    """Collect the code of each function that is called meanwhile."""
    codes: set[CodeType] = set()
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, *_: codes.add(frame.f_code))
    try:
        yield codes
    finally:
        sys.setprofile(earlier)


def only_keeps_a_record(line: CodeLine, codes: Collection[CodeType]) -> bool:
    """Return whether a line's choice only sets variables that none of the call's `codes` uses.

    Examples are `self.best = max(self.best, peak)` and `if peak > self.best: self.best = peak`.
    """
    statements = line.branch() or [line.text()]
    own_texts = {line.text(), *statements}
    for statement in statements:
        code = _TEXT_OR_COMMENT.sub("", statement)
        if HARMLESS.match(code):
            continue
        assignment = _PLAIN_ASSIGNMENT.fullmatch(code)
        if not assignment or code.count("(") != code.count(")") or not set(_CALLED.findall(code)) <= _WITHOUT_EFFECTS:
            return False
        if any(_uses(each, assignment[1], own_texts) for each in codes):
            return False
    return True


def _uses(code: CodeType, name: str, ignored_texts: Collection[str]) -> bool:
    """Return whether a function mentions a name, other than to show it or on one of the ignored lines."""
    if not is_model_file(code.co_filename):
        return name in code.co_names and not code.co_filename.startswith(os.path.dirname(__file__))
    last = max((number or 0 for _, number in dis.findlinestarts(code)), default=0)
    for number in range(code.co_firstlineno, last + 1):
        text = CodeLine(code.co_filename, number).text()
        is_ignored = text in ignored_texts or HARMLESS.match(text) or text.startswith(("#", "global ", "nonlocal "))
        if not is_ignored and re.search(rf"\b{name}\b", text):
            return True
    return False


def _rest_of_function(frame: FrameType) -> Iterator[CodeLine]:
    last = max(number or 0 for _, number in dis.findlinestarts(frame.f_code))
    for number in range(frame.f_lineno, last + 1):
        yield CodeLine(frame.f_code.co_filename, number)


def _model_frames() -> Iterator[FrameType]:
    """Yield the frames of the user's code, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if is_model_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back
