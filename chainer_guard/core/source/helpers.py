"""How rewritten code calls our functions: through one builtin, so that the script's own globals gain nothing."""

from __future__ import annotations

import ast
import builtins
import importlib
from typing import Any, Callable

from .names import last_name

_BUILTIN = "__chainer_guard__"
_FLAG_PREFIX = "flag "
COMPILERS = frozenset({"jit", "jitclass", "njit", "vectorize", "guvectorize", "stencil", "cfunc", "rawkernel"})


class _Helpers:
    """Has each of our functions as an attribute named "module:function", looked up on first use. Also has the flags."""

    def __getattr__(self, address: str) -> Any:
        if address.startswith(_FLAG_PREFIX):
            return vars(self).setdefault(address, True)
        module, colon, name = address.partition(":")
        if not colon:
            raise AttributeError(address)
        vars(self)[address] = found = getattr(importlib.import_module(module), name)
        return found


def install() -> None:
    vars(builtins).setdefault(_BUILTIN, _Helpers())


def helper(function: Callable[..., object]) -> ast.expr:
    """Return an expression for a module-level function or class of ours."""
    return helper_at(function.__module__, function.__name__)


def helper_at(module: str, name: str) -> ast.expr:
    return ast.Attribute(ast.Name(_BUILTIN, ast.Load()), f"{module}:{name}", ast.Load())


def flag(name: str) -> ast.expr:
    """Return an expression that is true until `lower_flag(name)` is called, and is much quicker than a call."""
    return ast.Attribute(ast.Name(_BUILTIN, ast.Load()), _FLAG_PREFIX + name, ast.Load())


def lower_flag(name: str) -> None:
    setattr(vars(builtins)[_BUILTIN], _FLAG_PREFIX + name, False)


def call(function: Callable[..., object], *arguments: ast.expr, at: ast.AST) -> ast.Call:
    """Return a call of one of our functions, which tracebacks show at the place of `at`."""
    return ast.copy_location(ast.Call(helper(function), list(arguments), []), at)


def insert_first(tree: ast.Module, expression: ast.expr) -> None:
    """Make a module evaluate the expression first, after only its docstring and its imports from `__future__`."""
    start = int(ast.get_docstring(tree) is not None)
    while start < len(tree.body) and getattr(tree.body[start], "module", None) == "__future__":
        start += 1
    tree.body.insert(start, ast.copy_location(ast.Expr(expression), expression))


def mark_compiled(tree: ast.Module) -> None:
    """Let `is_compiled` know the functions that are compiled without a decorator of their own, as by `njit(step)`."""
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.args and _is_compiler(node.func)]
    names = {last_name(node.args[0]) for node in calls}
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name in names:
            vars(node)["is_compiled"] = True
        elif isinstance(node, ast.ClassDef) and any(map(_is_compiler, node.decorator_list)):
            for statement in node.body:
                vars(statement)["is_compiled"] = True


def is_compiled(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Return whether Numba or CuPy compiles this function, and so couldn't call a helper."""
    return "is_compiled" in vars(function) or any(map(_is_compiler, function.decorator_list))


def _is_compiler(node: ast.expr) -> bool:
    """Return whether this is `njit`, `njit(cache=True)` or their like. `numpy.vectorize` compiles nothing."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute) and last_name(node.value) in ("np", "numpy"):
        return False
    return last_name(node) in COMPILERS
