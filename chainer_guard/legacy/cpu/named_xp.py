"""Tells an `xp` that the script has set to NumPy from one that it has taken from a model."""

from __future__ import annotations

import ast
from typing import Iterator

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def calls_of_named_module(scope: ast.AST, is_named: bool = False) -> Iterator[ast.Call]:
    """Yield the calls through an `xp` that the script has set to a module by name, as with `xp = np`.

    Such an `xp` is what it says. Only a model's `xp` is NumPy in place of CuPy. `is_named` is for the enclosing scope.
    """
    own = list(_nodes_of_scope(scope))
    # A function may set the module's `xp`, and one method sets `self.xp` for the others.
    setters = [node for node in ast.walk(scope) if _declares_xp(node)]
    bindings = _xp_bindings([*own, *(node for setter in setters for node in _nodes_of_scope(setter))], "xp")
    if bindings and not _declares_xp(scope):
        is_named = all(bindings)
    if isinstance(scope, ast.ClassDef):
        members = list(ast.walk(scope))
        if (bindings := _xp_bindings(members, "self.xp")) and all(bindings):
            yield from _calls_through(members, "self.xp")
    if is_named:
        yield from _calls_through(own, "xp")
    for node in own:
        if isinstance(node, _SCOPES):
            yield from calls_of_named_module(node, is_named)


def _nodes_of_scope(scope: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES):
            pending.extend(ast.iter_child_nodes(node))


def _declares_xp(node: ast.AST) -> bool:
    if not isinstance(node, ast.FunctionDef):
        return False
    return any(isinstance(each, (ast.Global, ast.Nonlocal)) and "xp" in each.names for each in node.body)


def _xp_bindings(nodes: list[ast.AST], name: str) -> list[bool]:
    """Return, for each place that sets `name`, whether it names the module."""
    values = {target: node.value for node in nodes if isinstance(node, ast.Assign) for target in node.targets}
    bindings = []
    for node in nodes:
        if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store) and _path(node) == name:
            bindings.append(node in values and _names_a_module(values[node]))
        elif isinstance(node, ast.alias) and (node.asname or node.name) == name:
            bindings.append(node.name == "numpy")
        elif isinstance(node, ast.arg) and node.arg == name:
            bindings.append(False)
    return bindings


def _names_a_module(value: ast.expr) -> bool:
    if isinstance(value, ast.IfExp):
        return _names_a_module(value.body) and _names_a_module(value.orelse)
    return _path(value).rpartition(".")[2] in ("np", "numpy", "cp", "cupy")


def _calls_through(nodes: list[ast.AST], name: str) -> Iterator[ast.Call]:
    for node in nodes:
        # An earlier pass may have put a helper around the function.
        if isinstance(node, ast.Call) and name in map(_path, ast.walk(node.func)):
            yield node


def _path(node: ast.AST) -> str:
    """Return a dotted name such as "self.xp.asarray". Any other expression in it is left empty."""
    if isinstance(node, ast.Attribute):
        return f"{_path(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
