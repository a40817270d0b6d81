"""Restores what Python 2 allowed with a caught exception.

except OSError as error:
    print error[0]         It could be indexed like its `args`.
print error                Its variable outlived the handler.
"""

from __future__ import annotations

import ast
from typing import Any

from ...core.source.helpers import call
from ...core.source.names import last_name
from . import scopes

#: A handler that binds this name begins by assigning it to the script's variable, which Python 3 then doesn't delete.
CAUGHT = "__caught__"


def restore(handler: ast.ExceptHandler, scope: ast.AST) -> None:
    """Rewrite one handler of the module, class or function `scope`."""
    name = handler.name
    first = handler.body[0]
    if name is None:
        return
    if name == CAUGHT and isinstance(first, ast.Assign):
        name = last_name(first.targets[0])
    elif _is_read_outside_handlers(name, scope):
        assignment = ast.Assign([ast.Name(name, ast.Store())], ast.Name(CAUGHT, ast.Load()))
        handler.body.insert(0, ast.copy_location(assignment, first))
        handler.name = CAUGHT
    for node in ast.walk(handler):
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) and node.value.id == name:
            node.value = call(indexable_exception, node.value, at=node.value)


def _is_read_outside_handlers(name: str, scope: ast.AST) -> bool:
    """Return whether the variable is needed later. A kept exception holds its frames, and so their arrays."""
    nodes = list(scopes.walk(scope))
    own_handlers = [node for node in nodes if isinstance(node, ast.ExceptHandler) and node.name == name]
    inside = {node for handler in own_handlers for node in ast.walk(handler)}
    reads = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    return any(node.id == name and node not in inside for node in reads)


def indexable_exception(value: Any) -> Any:
    """Return what to index in the place of a caught exception."""
    if isinstance(value, BaseException) and not hasattr(value, "__getitem__"):
        return value.args
    return value
