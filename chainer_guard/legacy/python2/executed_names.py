"""Lets a function read the new variables that its `exec` statement has made, as in `exec "import config as c"`.

Python 3 compiles such a `c` as a global. `exec` still puts it into `locals()`, so it is looked for there first.
"""

from __future__ import annotations

import ast
import re

from ...core.source.helpers import helper_at
from ...core.source.names import last_name
from . import scopes


def find(function: ast.FunctionDef) -> set[str]:
    """Return the names that the function's `exec` statements may make, apart from its own variables.

    Those are the words of a literal text. A computed text, as in `exec "h%d = x" % i`, may make any name.
    """
    calls = [node for node in scopes.walk(function) if isinstance(node, ast.Call)]
    statements = [node for node in calls if last_name(node.func) == "__exec__"]
    literals = [node.value for each in statements for node in ast.walk(each) if isinstance(node, ast.Constant)]
    words = {word for text in literals if isinstance(text, str) for word in re.findall(r"\w+", text)}
    if any(len(each.args) == 1 and not isinstance(each.args[0], ast.Constant) for each in statements):
        words |= {node.id for node in scopes.walk(function) if isinstance(node, ast.Name)}
    return words - scopes.bound(function)


def look_up_locally(function: ast.FunctionDef, names: set[str]) -> None:
    if names:
        function.body = list(map(_LocalLookup(names).visit, function.body))


class _LocalLookup(ast.NodeTransformer):
    """Turns `c` into `locals()["c"] if "c" in locals() else c`."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._names or not isinstance(node.ctx, ast.Load):
            return node
        variables = ast.Call(helper_at("builtins", "locals"), [], [])
        is_local = ast.Compare(ast.Constant(node.id), [ast.In()], [variables])
        local = ast.Call(helper_at("operator", "getitem"), [variables, ast.Constant(node.id)], [])
        return ast.copy_location(ast.IfExp(is_local, local, node), node)
