"""Tells from a dataset's code how it uses each name, so that `worker_state` watches only what can reach a sample."""

from __future__ import annotations

import collections
import dis
from types import CodeType
from typing import Tuple

from ..core.source import bytecode
from ..recovery.state.references import References
from ..recovery.state.variables import inner_code

_Line = Tuple[str, int]
_LOADS = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_REPORTING = ("print", "debug", "info", "warning")
_ORDERING = ("append", "appendleft", "insert", "len", "pop", "popleft", "remove", "in", "not in")


class LinesByName:
    """The lines of the user's code that read and that set each variable or attribute."""

    def __init__(self, references: References) -> None:
        self._reads: dict[str, set[_Line]] = collections.defaultdict(set)
        self._writes: dict[str, set[_Line]] = collections.defaultdict(set)
        self._adding: set[_Line] = set()
        """The lines that put something into a container."""
        self._ordering: set[_Line] = set()
        """The lines that add to a list, take from it, or ask for its length or whether it holds something."""
        self._reporting: set[_Line] = set()
        """The lines that print or log, or only decide whether to."""
        self._keys_set_first: dict[str, set[object]] = collections.defaultdict(set)
        self._keys_set_later: dict[str, set[object]] = collections.defaultdict(set)
        for code, _ in references.code.values():
            if code.co_name != "__init__":
                self._add(code)

    def is_counted_and_read(self, name: str) -> bool:
        """Return whether one line updates the name, as `self.calls += 1` does, and another makes use of it."""
        reads = self._reads[name]
        writes = self._writes[name]
        return bool(reads & writes) and bool(reads - writes - self._reporting)

    def is_consulted(self, name: str) -> bool:
        """Return whether some line reads a container, other than to add to it or to print it."""
        return bool(self._reads[name] - self._adding - self._reporting)

    def is_only_kept_in_order(self, name: str) -> bool:
        """Return whether a list is used only as a queue, such as one that says what a cache evicts next."""
        return not self._reads[name] - self._ordering - self._reporting

    def scratch_keys(self, name: str) -> set[object]:
        """Return the keys of a container that are set before they are read, as by `self.jitter["angle"] = draw()`."""
        return self._keys_set_first[name] - self._keys_set_later[name]

    def _add(self, code: CodeType) -> None:
        lines: dict[int, _Line] = {}
        instructions = []
        for line, instruction in bytecode.with_lines(code):
            lines[instruction.offset] = code.co_filename, line
            instructions.append(instruction)
            self._add_instruction(instruction, lines[instruction.offset])
        self._add_conditions_of_reports(instructions, lines)
        self._add_keys(instructions)
        for inner in inner_code(code):
            self._add(inner)

    def _add_instruction(self, instruction: dis.Instruction, line: _Line) -> None:
        name = instruction.argval if instruction.opname not in _CONSTANTS else None
        if name in _ORDERING or instruction.opname == "CONTAINS_OP":
            self._ordering.add(line)
        if instruction.opname == "STORE_SUBSCR" or name in ("append", "extend"):
            self._adding.add(line)
        elif name in _REPORTING and _is_called(instruction):
            self._reporting.add(line)
        elif instruction.opname in _LOADS:
            self._reads[instruction.argval].add(line)
        elif instruction.opname in _STORES:
            self._writes[instruction.argval].add(line)

    def _add_conditions_of_reports(self, instructions: list[dis.Instruction], lines: dict[int, _Line]) -> None:
        """Note each `if` that has no `else`, and whose body does nothing but print or log."""
        for jump in filter(_is_condition, reversed(instructions)):
            body = [each for each in instructions if jump.offset < each.offset < jump.argval]
            is_straight = not any(each.opname.startswith(("JUMP", "RETURN")) for each in body)
            if body and is_straight and all(lines[each.offset] in self._reporting for each in body):
                self._reporting.add(lines[jump.offset])

    def _add_keys(self, instructions: list[dis.Instruction]) -> None:
        """Note, for each constant key that a function sets, whether it always does so before it reads that item."""
        read = set()
        stored = set()
        conditional_until = 0
        for container, key, operation in zip(instructions, instructions[1:], instructions[2:]):
            if _is_condition(container):
                conditional_until = max(conditional_until, container.argval)
            if container.opname not in _LOADS or key.opname not in _CONSTANTS:
                continue
            item = container.argval, key.argval
            if operation.opname != "STORE_SUBSCR":
                read.add(item)
            elif item not in stored:
                stored.add(item)
                is_first = item not in read and container.offset >= conditional_until
                keys = self._keys_set_first if is_first else self._keys_set_later
                keys[container.argval].add(key.argval)


def _is_condition(instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith("POP_JUMP") and instruction.argval > instruction.offset


def _is_called(load: dis.Instruction) -> bool:
    """Return whether a name is loaded in order to be called, so that `self.info[index]` isn't taken for logging."""
    return load.argval == "print" or load.opname == "LOAD_METHOD" or "NULL" in load.argrepr
