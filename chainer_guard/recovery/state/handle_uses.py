"""Tells from the script's code whether a result can depend on a handle.

    if warmed_up.is_set(): ...      # This Event is state. One that is only waited for is as harmless as a lock.
    batch = job.result()            # This Future holds a value. One whose result is dropped has only been waited for.
    if self.file is None: self.file = h5py.File(path)       # A restart opens this file again by itself.

Only names are compared, so in doubt a handle matters.
"""

from __future__ import annotations

import dis
import sys
from types import CodeType
from typing import Any, Iterable

from ...core.source import bytecode
from ...core.source.ownership import own_frames
from .scopes import reached_from
from .variables import inner_code

_NAMED_LOADS = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_CALLS = ("PRECALL", "CALL", "CALL_METHOD")


class HandleUses:
    """How the code that a training can reach uses its handles."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.reads_results = False
        """Whether any line uses the value that a `result()` returns."""
        self._polled: set[str] = set()
        self._polls_unnamed = False
        self._assigned: set[str] = set()
        self._tested_first: set[str] = set()
        for code, _ in reached_from(roots).code.values():
            self._add(code)
        for frame in own_frames(sys._getframe()):
            self._add(frame.f_code)

    def may_be_polled(self, name: str) -> bool:
        """Return whether `is_set` may be called on the variable or attribute of this name."""
        return self._polls_unnamed or name in self._polled

    def is_assigned_untested(self, name: str) -> bool:
        """Return whether the code assigns this name without testing it first, and so won't notice that it is empty."""
        return name in self._assigned and name not in self._tested_first

    def _add(self, code: CodeType) -> None:
        instructions = bytecode.instructions_of(code)
        seen: set[str] = set()
        for index, instruction in enumerate(instructions):
            name = instruction.argval
            if type(name) is not str:
                continue
            if instruction.opname.startswith("STORE_"):
                self._assigned.add(name)
                if name in seen:
                    self._tested_first.add(name)
                continue
            seen.add(name)  # A text counts too, as in `hasattr(self, "file")`.
            if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                continue
            if name in ("is_set", "isSet"):
                self._note_poll(instructions[index - 1])
            elif name == "result" and _is_value_used(instructions[index + 1 : index + 4]):
                self.reads_results = True
        for inner in inner_code(code):
            self._add(inner)

    def _note_poll(self, receiver: dis.Instruction) -> None:
        if receiver.opname in _NAMED_LOADS:
            self._polled.add(receiver.argval)
        else:
            self._polls_unnamed = True


def _is_value_used(following: list[dis.Instruction]) -> bool:
    """Return False if the instructions after a method's load only call it, and drop what it returns."""
    operations = [instruction.opname for instruction in following if instruction.opname not in _CALLS]
    return operations[:1] != ["POP_TOP"]
