"""Tells from the script's code whether a result can depend on a handle.

    if warmed_up.is_set(): ...      # This Event is state. One that is only waited for is as harmless as a lock.
    rate = 1 / (1 + bar.n)          # This progress bar is more than a display.
    batch = job.result()            # This Future holds a value. One whose result is dropped has only been waited for.
    if self.file is None: self.file = h5py.File(path)       # A restart opens this file again by itself.

Only names are compared, so in doubt a handle matters.
"""

from __future__ import annotations

import collections
import dis
import linecache
import sys
from types import CodeType
from typing import Any, Iterable

from ...core.source import bytecode
from ...core.source.ownership import own_frames
from .scopes import reached_from
from .variables import inner_code

_NAMED_LOADS = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_CALLS = ("KW_NAMES", "PRECALL", "CALL", "CALL_METHOD")
# An Event's `wait` with a shorter timeout than this only asks whether it is set.
_SHORTEST_WAIT_SECONDS = 1
_UNKNOWN = object()


class HandleUses:
    """How the code that a training can reach uses its handles."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.reads_results = False
        """Whether any line uses the value that a `result()` returns."""
        self.asks_for_current_reporter = False
        """Whether the code gets a Reporter from `get_current_reporter`, and so may read it under any name."""
        self._polled: set[str] = set()
        self._polls_unnamed = False
        self._attributes_read: dict[str, set[str]] = collections.defaultdict(set)
        self._assigned: set[str] = set()
        self._tested_first: set[str] = set()
        references = reached_from(roots)
        globals_by_file = {namespace.get("__file__"): namespace for namespace in references.globals.values()}
        for code, _ in references.code.values():
            self._add(code, globals_by_file.get(code.co_filename, {}))
        for frame in own_frames(sys._getframe()):
            self._add(frame.f_code, frame.f_globals)

    def may_be_polled(self, name: str) -> bool:
        """Return whether `is_set` or `wait(0)` may be called on the variable or attribute of this name."""
        return self._polls_unnamed or name in self._polled

    def reads_any(self, name: str, attributes: Iterable[str]) -> bool:
        """Return whether the code reads one of these attributes from a variable or an attribute of this name."""
        return not self._attributes_read[name].isdisjoint(attributes)

    def reads_under_any_name(self, attributes: list[str]) -> bool:
        """Return whether the code reads one of these attributes from anything."""
        return any(not read.isdisjoint(attributes) for read in self._attributes_read.values())

    def is_assigned_untested(self, name: str) -> bool:
        """Return whether the code assigns this name without testing it first, and so won't notice that it is empty."""
        return name in self._assigned and name not in self._tested_first

    def _add(self, code: CodeType, namespace: dict[str, Any]) -> None:
        instructions = bytecode.instructions_of(code)
        self.asks_for_current_reporter |= "get_current_reporter" in code.co_names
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
            self._attributes_read[_name_loaded_by(instructions[index - 1])].add(name)
            if name in ("is_set", "isSet") or (
                name == "wait" and _is_polling_wait(code, namespace, instructions[index + 1 :])
            ):
                self._note_poll(instructions[index - 1])
            elif name == "result" and _is_value_used(instructions[index + 1 : index + 4]):
                self.reads_results = True
        for inner in inner_code(code):
            self._add(inner, namespace)

    def _note_poll(self, receiver: dis.Instruction) -> None:
        if receiver.opname in _NAMED_LOADS:
            self._polled.add(receiver.argval)
        else:
            self._polls_unnamed = True


def _name_loaded_by(instruction: dis.Instruction) -> str:
    loaded = instruction.argval
    if type(loaded) is tuple and loaded:  # Since Python 3.13, one instruction may deal with two local variables.
        loaded = loaded[-1]
    return loaded if type(loaded) is str else ""


def _is_polling_wait(code: CodeType, namespace: dict[str, Any], following: list[dis.Instruction]) -> bool:
    """Return whether the instructions after the load of `wait` only ask whether an Event is set.

    They do if they use the result, and the timeout is short or unknown. But `while not ready.wait(0.1)` does wait.
    """
    first = following[0]
    if first.opname in _CALLS:
        return False
    end = next((index for index, each in enumerate(following) if each.opname in _CALLS), len(following))
    if not _is_value_used(following[end:]):
        return False
    timeout: object = _UNKNOWN
    if end == 1 and first.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        timeout = first.argval
    elif end == 1 and first.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
        timeout = namespace.get(first.argval, _UNKNOWN)
    if timeout is None:
        return False
    if isinstance(timeout, (int, float)):
        if timeout <= 0:
            return True
        if timeout >= _SHORTEST_WAIT_SECONDS:
            return False
    return not _line_of(code, first).lstrip().startswith("while ")


def _line_of(code: CodeType, instruction: dis.Instruction) -> str:
    number = next(line for line, each in bytecode.with_lines(code) if each.offset == instruction.offset)
    return linecache.getline(code.co_filename, number)


def _is_value_used(following: list[dis.Instruction]) -> bool:
    """Return False if the instructions after a method's load only call it, and drop what it returns."""
    operations = [instruction.opname for instruction in following if instruction.opname not in _CALLS]
    return operations[:1] != ["POP_TOP"]
