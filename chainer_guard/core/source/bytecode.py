"""Lists the instructions of compiled code, in the same way in every release of Python."""

from __future__ import annotations

import dis
from types import CodeType
from typing import Iterator


def instructions_of(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions, without the `EXTENDED_ARG` prefixes that would come between two neighbours."""
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def with_lines(code: CodeType) -> Iterator[tuple[int, dis.Instruction]]:
    """Yield each of `instructions_of(code)` after the number of its line."""
    starts = dict(dis.findlinestarts(code))
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname != "EXTENDED_ARG":
            yield line, instruction
