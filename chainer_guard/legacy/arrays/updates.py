"""Takes an augmented assignment apart, so that a pass can look at the target's value without reading it again.

`total[f(k)] += x` becomes these statements, which evaluate each part once and in Python's order:

    try:
        __part0__ = total
        __part1__ = f(k)
        __value__ = __part0__[__part1__]
        __value__ += x
        __part0__[__part1__] = __value__
    finally:
        __part0__ = __part1__ = __value__ = None
        del __part0__, __part1__, __value__

A pass then needs to rewrite only the update of a plain variable. The work stays in the script's frame, so errors and
warnings name the script's line, and the variables are gone when the statement ends.
"""

from __future__ import annotations

import ast
import copy
from typing import Any, Callable

from . import lenient

_VALUE = "__value__"
#: The variable that holds the owner of the item or the attribute.
OWNER = "__part0__"


def rewrite(node: ast.AugAssign, rewrite_update: Callable[[str, ast.AugAssign], ast.stmt]) -> ast.stmt:
    """Return what replaces `node`. `rewrite_update` gets the name of a variable, and the statement that updates it."""
    target = node.target
    if isinstance(target, ast.Name):
        return rewrite_update(target.id, node)
    parts: dict[str, ast.expr] = {}
    target.value = _set_aside(target.value, parts)
    if isinstance(target, ast.Subscript):
        target.slice = _set_index_aside(target.slice, parts)
    reading = copy.deepcopy(target)
    reading.ctx = ast.Load()
    node.target = ast.Name(_VALUE, ast.Store())

    body: list[ast.stmt] = [ast.Assign([ast.Name(name, ast.Store())], part) for name, part in parts.items()]
    body.append(ast.Assign([ast.Name(_VALUE, ast.Store())], reading))
    body.append(rewrite_update(_VALUE, node))
    body.append(ast.Assign([target], ast.Name(_VALUE, ast.Load())))
    names = [*parts, _VALUE]
    # After an error, some of the variables are unbound, and `del` alone would fail.
    cleanup: list[ast.stmt] = [
        ast.Assign([ast.Name(name, ast.Store()) for name in names], ast.Constant(None)),
        ast.Delete([ast.Name(name, ast.Del()) for name in names]),
    ]
    for statement in (*body, *cleanup):
        ast.copy_location(statement, node)
    return ast.copy_location(ast.Try(body, [], [], cleanup), node)


def is_wide_array(owner: object) -> bool:
    """Return whether `owner[i] += 1` gives today what it gave in NumPy 1, which worked it out in 64 bits.

    An item of 8 or 16 bits would warn of an overflow. An array of objects would keep the narrower result.
    """
    if type(owner) is not lenient.OldIndexing:
        return False
    dtype = getattr(owner.array, "dtype", None)
    return dtype is not None and dtype.char in "iIlLqQfd"


def _set_aside(part: ast.expr, parts: dict[str, ast.expr]) -> ast.expr:
    """Add an expression to `parts`, and return the variable that will hold its value."""
    name = f"__part{len(parts)}__"
    parts[name] = part
    return ast.copy_location(ast.Name(name, ast.Load()), part)


def _set_index_aside(index: Any, parts: dict[str, ast.expr]) -> Any:
    """Do as `_set_aside` does to each expression in an index. A slice can be written only between the brackets."""
    if index is None or isinstance(index, ast.Constant):
        return index
    if isinstance(index, ast.Starred):
        return ast.Starred(_set_aside(ast.Tuple([index], ast.Load()), parts), ast.Load())
    # Until Python 3.9, an index is wrapped in nodes that aren't expressions.
    if isinstance(index, ast.expr) and not isinstance(index, (ast.Slice, ast.Tuple)):
        return _set_aside(index, parts)
    for field, value in ast.iter_fields(index):
        if isinstance(value, list):
            setattr(index, field, [_set_index_aside(each, parts) for each in value])
        elif field != "ctx":
            setattr(index, field, _set_index_aside(value, parts))
    return index
