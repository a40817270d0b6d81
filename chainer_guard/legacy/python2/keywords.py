"""Works out the order in which Python 2 handed a call's keywords to an `__init__`.

Chainer 1 added a chain's links in that order. Where two names want one slot of the dict, it depends on the call:

    super(Net, self).__init__(a=1, b=2)    A bound method got its keywords directly.
    Net(a=1, b=2)                          Any other call first collected them in a dict, from the last to the first.
    Net(a=1, **links)                      That dict began as a copy of the mapping.

Only the caller's source shows which it was, so the call is looked up there, by its line and its keywords.
"""

from __future__ import annotations

import ast
import functools
import linecache
from pathlib import Path
from types import FrameType
from typing import Any, Sequence

from ...core.hash_order import insertion_order, python2_hash
from ...core.source.names import last_name
from .. import eras
from ..reporting import say_at_line
from ..rewriting import parsing

# The keywords that each `functools.partial` of a Python 2 file holds. No call's source shows those.
_held_by_partials: set[frozenset[str]] = set()


def note_partial(made: Any) -> Any:
    """Return what the script's `partial(...)` has made."""
    if isinstance(made, functools.partial) and made.keywords:
        _held_by_partials.add(frozenset(made.keywords))
    return made


def arrival_order(names: Sequence[str], caller: FrameType) -> list[str]:
    """Return the order in which these keywords entered the `**kwargs` of the `__init__` that `caller` is calling."""
    in_lambda = caller.f_code.co_name == "<lambda>"
    held = frozenset(name for each in list(_held_by_partials) if each.issubset(names) for name in each)
    order, is_certain = _arrival_order(tuple(names), held, caller.f_code.co_filename, caller.f_lineno, in_lambda)
    if not is_certain:
        say_at_line(
            "order of keywords",
            f"passes the keywords {', '.join(names)} in a way that hides their order in Python 2, such as through "
            "`partial`. If they are links, `params()` may have another order. Passing them in one call, on a line of "
            "its own, restores the old order.",
            frame=caller,
        )
    return list(order)


@functools.lru_cache(maxsize=1024)
def _arrival_order(
    names: tuple[str, ...], held: frozenset[str], file: str, line: int, in_lambda: bool
) -> tuple[tuple[str, ...], bool]:
    """Return the order, and whether it is certain. The names in `held` may have come from a `partial`."""
    # A library's call is in Python 3, and isn't worth parsing.
    if not _may_collide(names) or eras.of_file(file) is None:
        return names, True
    calls = [call for call in _calls_with_keywords(file, in_lambda) if line in (call.lineno, call.func.end_lineno)]
    calls = [call for call in calls if _may_have_passed(call, names)]
    orders = [_order_through(call, names) for call in calls]
    if not orders:
        return tuple(insertion_order(reversed(names))), False
    results = {tuple(insertion_order(order)) for order in orders}
    may_be_partial = any(held.difference(_written(call)) for call in calls if not _is_method_of_super(call.func))
    return tuple(orders[0]), len(results) == 1 and not may_be_partial


def _may_collide(names: Sequence[str]) -> bool:
    """Return whether two of the names want one slot. If not, every way of passing them gives one order."""
    size = 8
    while 3 * len(names) >= 2 * size:
        size *= 4
    slots = {(python2_hash(name) or 0) % size for name in names}
    return len(slots) < len(names)


@functools.lru_cache(maxsize=None)
def _calls_with_keywords(file: str, in_lambda: bool) -> list[ast.Call]:
    """Return the file's calls that have keywords, inside lambdas or outside them.

    Those of a `partial` are left out, since it has more keywords of its own.
    """
    text = "".join(linecache.getlines(file))
    try:
        tree = parsing.parse_text(text, Path(file)).tree
    except SyntaxError:  # The file has been edited since it was loaded.
        return []
    nodes = list(ast.walk(tree))
    assignments = [node for node in nodes if isinstance(node, ast.Assign) and _makes_partial(node.value)]
    partials = {last_name(target) for node in assignments for target in node.targets}
    in_lambdas = {inner for node in nodes if isinstance(node, ast.Lambda) for inner in ast.walk(node.body)}
    nodes = [node for node in nodes if (node in in_lambdas) == in_lambda]
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.keywords and not _makes_partial(node)]
    return [call for call in calls if not _makes_partial(call.func) and last_name(call.func) not in partials]


def _makes_partial(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) == "partial"


def _written(call: ast.Call) -> list[str]:
    return [keyword.arg for keyword in call.keywords if keyword.arg]


def _spreads_mapping(call: ast.Call) -> bool:
    return any(keyword.arg is None for keyword in call.keywords)


def _may_have_passed(call: ast.Call, names: Sequence[str]) -> bool:
    """Return whether the names are this call's. Today they arrive as written, and before those of a mapping."""
    arrived = [name for name in _written(call) if name in names]
    if list(names[: len(arrived)]) != arrived:
        return False
    return len(arrived) == len(names) or _spreads_mapping(call)


def _order_through(call: ast.Call, names: Sequence[str]) -> list[str]:
    written = _written(call)
    spreads_arguments = any(isinstance(argument, ast.Starred) for argument in call.args)
    is_direct = _is_method_of_super(call.func) and not spreads_arguments and not _spreads_mapping(call)
    if is_direct or not written:
        return list(names)
    spread = [name for name in names if name not in written]
    return [name for name in insertion_order([*spread, *reversed(written)]) if name in names]


def _is_method_of_super(function: ast.expr) -> bool:
    """Return whether this is `super(...).__init__`, or a like method of what a call returns."""
    return isinstance(function, ast.Attribute) and isinstance(function.value, ast.Call)
