"""Reads and sets the variables of a running frame, and tells which of them still matter."""

from __future__ import annotations

import bisect
import ctypes
import dis
import functools
import inspect
import sys
from types import CodeType, FrameType
from typing import Any, Callable, Iterator, Mapping

# Code that names one of these may read any of its variables.
_READ_LOCALS = frozenset({"locals", "vars", "exec", "eval"})
_NEVER_FALL_THROUGH = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_ABSOLUTE")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_FAST_STORE_FAST")
CELL_ASSIGNMENTS = ("STORE_DEREF", "DELETE_DEREF")
_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})
_COMPREHENSIONS_CAN_CRASH = (3, 13) <= sys.version_info < (3, 13, 3)


def variables_of(frame: FrameType) -> Mapping[str, Any]:
    """Return `frame.f_locals`, without any variable that can't be read. Use it wherever all the values are read.

    Python 3.13.0 to 3.13.2 crash on reading `n` while this comprehension runs, since `n` is also a closure's variable
    in that function (CPython's gh-128396):

        scores = [train(n) for n in sizes]
        makers = [lambda: Net(n) for n in sizes]
    """
    variables = frame.f_locals
    if not _COMPREHENSIONS_CAN_CRASH:
        return variables
    unreadable = _closure_variables_in_comprehension(frame.f_code, frame.f_lasti)
    if not unreadable:
        return variables
    return {name: variables[name] for name in variables if name not in unreadable}


@functools.lru_cache(maxsize=4096)
def _closure_variables_in_comprehension(code: CodeType, offset: int) -> frozenset[str]:
    """Return the names that closures share, and that a comprehension which is running at this offset uses too."""
    shared = {*code.co_cellvars, *code.co_freevars}
    if not shared:
        return frozenset()
    instructions, _, _ = _disassembled(code)
    names = set()
    for index, instruction in enumerate(instructions):
        if instruction.opname == "LOAD_FAST_AND_CLEAR" and instruction.argval in shared:
            # The comprehension's own loop comes next. Its `FOR_ITER` jumps to where it ends.
            loop = next(each for each in instructions[index:] if each.opname in ("FOR_ITER", "GET_ANEXT"))
            if loop.opname == "FOR_ITER" and loop.offset < offset < loop.argval:
                names.add(instruction.argval)
    return frozenset(names)


def locals_of(frame: FrameType) -> dict[str, Any]:
    variables = dict(variables_of(frame))
    drop_copy(frame)
    return variables


def drop_copy(frame: FrameType) -> None:
    """Drop the copy that reading `f_locals` leaves on a frame before Python 3.13. It keeps old graphs alive."""
    code = frame.f_code
    is_copy = sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and _READ_LOCALS.isdisjoint(code.co_names) and frame.f_trace is None:
        frame.f_locals.clear()


def set_locals(frame: FrameType, values: dict[str, Any]) -> None:
    frame.f_locals.update(values)
    if sys.version_info < (3, 13):  # Until then, a function's `f_locals` is only a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def names_in(code: CodeType) -> set[str]:
    """Return the globals and attributes that code mentions, with those of its inner functions and comprehensions."""
    return set(code.co_names).union(*map(names_in, inner_code(code)))


def texts_in(code: CodeType) -> set[str]:
    texts = {constant for constant in code.co_consts if type(constant) is str}
    return texts.union(*map(texts_in, inner_code(code)))


def inner_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def is_defined_by_running_frame(code: CodeType) -> bool:
    """Return whether this is the code of a function that one of our callers defines."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if any(inner is code for inner in inner_code(frame.f_code)):
            return True
        frame = frame.f_back
    return False


def is_read_later(frame: FrameType, name: str) -> bool:
    """Return whether the value that a variable has now may still be used. In doubt, the answer is yes.

    At the head of this loop, `image` still holds the last pass's picture, which nothing will look at again:

        for path in paths:
            image = Image.open(path)
            train_on(image)
    """
    return _is_read_after(frame.f_code, frame.f_lasti, name)


@functools.lru_cache(maxsize=4096)
def _is_read_after(code: CodeType, offset: int, name: str) -> bool:
    """Search every path through the bytecode for a use of the name that comes before any assignment to it."""
    if name in (*code.co_cellvars, *code.co_freevars) or not {*_READ_LOCALS, "globals"}.isdisjoint(code.co_names):
        return True
    is_global = not code.co_flags & inspect.CO_OPTIMIZED
    if is_global and any(name in names_in(inner) for inner in inner_code(code)):
        return True

    def assigns(instruction: dis.Instruction) -> bool:
        return _mentions(instruction, name) and instruction.opname in _STORES

    return any(_mentions(each, name) and not assigns(each) for each in _reachable(code, offset, assigns))


def is_assigned_later(frame: FrameType, name: str) -> bool:
    """Return whether a frame may still assign or delete a variable that it shares with its inner functions."""
    later = _reachable(frame.f_code, frame.f_lasti, lambda instruction: False)
    return any(each.opname in CELL_ASSIGNMENTS and each.argval == name for each in later)


def _reachable(code: CodeType, offset: int, ends_path: Callable[[dis.Instruction], bool]) -> Iterator[dis.Instruction]:
    """Yield each instruction that may run from this offset on."""
    instructions, offsets, handlers = _disassembled(code)
    pending = [max(0, bisect.bisect_right(offsets, offset) - 1)]
    seen = set()
    while pending:
        index = pending.pop()
        if index in seen or index == len(instructions):
            continue
        seen.add(index)
        instruction = instructions[index]
        yield instruction
        if ends_path(instruction):
            continue
        targets = [target for start, end, target in handlers if start <= instruction.offset < end]
        if instruction.opcode in _JUMPS:
            targets.append(instruction.argval)
        pending += [bisect.bisect_left(offsets, target) for target in targets]
        if not instruction.opname.startswith((*_NEVER_FALL_THROUGH, "JUMP_BACKWARD")):
            pending.append(index + 1)


def _mentions(instruction: dis.Instruction, name: str) -> bool:
    if not any(word in instruction.opname for word in ("FAST", "NAME", "GLOBAL")):
        return False
    # Since Python 3.13, one instruction may deal with two variables.
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return name in names


@functools.lru_cache(maxsize=64)
def _disassembled(code: CodeType) -> tuple[list[dis.Instruction], list[int], list[tuple[int, int, int]]]:
    """Return the instructions, their offsets, and for each `try` its start, its end and its handler."""
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    # Before Python 3.11 a handler is the target of an ordinary jump.
    handlers = [(entry.start, entry.end, entry.target) for entry in getattr(bytecode, "exception_entries", ())]
    return instructions, [instruction.offset for instruction in instructions], handlers
