"""Describes a lambda or an inner function that the run has made, so that a restart can make it again.

    if epoch == 10:
        model.schedule = lambda step: rate / step

A checkpoint holds no code. It gives a digest by which the code is found among the script's own, and the values of the
function's defaults and closure. Here that is `rate`. The new function gets a closure of its own, which is right only if
nothing can assign `rate` again.
"""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, Iterator, NamedTuple

from ...core.source.ownership import is_own_namespace
from . import digests, members
from .variables import CELL_ASSIGNMENTS, inner_code, is_assigned_later


class FunctionParts(NamedTuple):
    """The values that a function holds beside its code."""

    closure: tuple[Any, ...]
    defaults: tuple[Any, ...] | None
    keyword_defaults: dict[str, Any] | None


def parts_of(function: FunctionType) -> FunctionParts:
    return FunctionParts(tuple(members.cells_of(function).values()), function.__defaults__, function.__kwdefaults__)


def put_together(module: str, code: CodeType, name: str, parts: FunctionParts) -> FunctionType:
    closure = tuple(map(CellType, parts.closure))
    function = FunctionType(code, vars(sys.modules[module]), None, parts.defaults, closure)
    function.__kwdefaults__ = parts.keyword_defaults
    function.__qualname__ = name
    return function


def can_make_again(function: FunctionType) -> bool:
    """Return whether a function that is put together from this one's parts would always act as this one does."""
    module = function.__module__
    code = function.__code__
    if not is_own_namespace(module) or getattr(sys.modules.get(module), "__dict__", None) is not function.__globals__:
        return False
    if vars(function) or len(members.cells_of(function)) != len(code.co_freevars):
        return False
    nesting = next((nesting for nesting in _all_code(module) if nesting[-1] is code), None)
    return nesting is not None and all(_stays_assigned(name, nesting) for name in code.co_freevars)


def find_code(module: str, digest: str) -> CodeType | None:
    """Return the code with this digest in one of the script's own modules."""
    if module not in sys.modules or not is_own_namespace(module):
        return None
    return next((nesting[-1] for nesting in _all_code(module) if digest_of_code(nesting[-1]) == digest), None)


def digest_of_code(code: CodeType) -> str:
    """Return a digest of what the code does, whatever line it stands on."""
    constants = [digest_of_code(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return digests.digest_of((code.co_code, code.co_argcount, names, constants))


def is_made_before_running_line(function: FunctionType) -> bool:
    """Return whether a caller defines the function above the line that it is on. A restart passes there too."""
    code = function.__code__
    return any(code in inner_code(frame.f_code) and code.co_firstlineno <= frame.f_lineno for frame in _callers())


def _stays_assigned(name: str, nesting: tuple[CodeType, ...]) -> bool:
    """Return whether a variable in the closure of the innermost code will keep its value."""
    owner = next((code for code in reversed(nesting[:-1]) if name in code.co_cellvars), None)
    if owner is None:
        return False
    if any(name in _nonlocals_assigned(inner[-1]) for inner in _with_inner_code((owner,))):
        return False
    if owner.co_flags & inspect.CO_GENERATOR:  # It may be suspended, and go on later.
        return False
    return not any(frame.f_code is owner and is_assigned_later(frame, name) for frame in _callers())


@functools.lru_cache(maxsize=4096)
def _nonlocals_assigned(code: CodeType) -> set[str]:
    assigned = {each.argval for each in dis.get_instructions(code) if each.opname in CELL_ASSIGNMENTS}
    return assigned.intersection(code.co_freevars)


def _all_code(module: str) -> Iterator[tuple[CodeType, ...]]:
    """Yield each piece of a module's code that is still in memory, after the pieces that it stands in."""
    namespace = vars(sys.modules[module])
    for frame in _callers():
        if frame.f_globals is namespace:
            yield from _with_inner_code((frame.f_code,))
    for value in list(namespace.values()):
        for member in list(vars(value).values()) if issubclass(type(value), type) else [value]:
            function = member.__func__ if type(member) in (staticmethod, classmethod) else member
            if type(function) is FunctionType and function.__globals__ is namespace:
                yield from _with_inner_code((function.__code__,))


def _with_inner_code(nesting: tuple[CodeType, ...]) -> Iterator[tuple[CodeType, ...]]:
    yield nesting
    for inner in inner_code(nesting[-1]):
        yield from _with_inner_code((*nesting, inner))


def _callers() -> list[FrameType]:
    """Return the running frames, the outermost first."""
    frames = []
    frame = sys._getframe(1).f_back  # A frame that held a list with itself in it would outlive its call.
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]
