"""The pass that lets `residence` follow a GPU's arrays through operators, indexing and the functions of `xp`.

    c = a + b       becomes    c = computing(add, a, b)()
    d = c[order]    becomes    d = indexing(c)[order]

NumPy offers no hook for these on plain arrays. Without the pass, `c` would count as being on the host, so
`cupy.asarray(c)` would copy it, and a write to that copy would be lost.
"""

from __future__ import annotations

import ast
from typing import Callable

from ...core.source import names
from ...core.source.helpers import call, helper_at, is_compiled
from ...core.source.source import Source
from ..python2 import operators
from . import named_xp, residence

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
# Earlier passes have made `add(*operands(a, b))` of `a + b`, and `division(a, b)()` of Python 2's `a / b`.
_REWRITTEN_OPERATORS = ("operator:", *(f"{operators.__name__}:{name}" for name in ("compare", "division", "modulo")))
# The standard library's functions that make a GPU's array of a GPU's array.
_KEEP_THE_DEVICE = ("abs", "copy", "deepcopy")
_UNEVALUATED_FIELDS = ("annotation", "returns", "pattern", "type_params")
# Python compiles nested calls recursively, and gives up far sooner than on a long sum.
_MAX_DEPTH = 40


def rewrite(source: Source) -> bool:
    """Run this after all other passes, which go by the shape of the expressions as they were written."""
    follower = _Follower(source.tree)
    follower.visit(source.tree)
    return follower.has_changed


class _Follower(ast.NodeTransformer):
    """Puts the helpers into one module."""

    def __init__(self, module: ast.Module) -> None:
        self.has_changed = False
        self._calls_of_named_module = set(named_xp.calls_of_named_module(module))
        self._depth = 0
        # Whether `xp` is some array's module in the current function, rather than the one that the model uses.
        self._is_xp_of_array = False

    def visit(self, node: ast.AST) -> ast.AST:
        if self._depth > _MAX_DEPTH or (isinstance(node, ast.FunctionDef) and is_compiled(node)):
            return node
        unevaluated = {field: vars(node).pop(field) for field in _UNEVALUATED_FIELDS if field in vars(node)}
        outer_xp = self._is_xp_of_array
        if isinstance(node, ast.FunctionDef):
            self._is_xp_of_array |= "get_array_module" in names.used([node])
        self._depth += isinstance(node, ast.expr)
        visited: ast.AST = super().visit(node)
        self._depth -= isinstance(node, ast.expr)
        self._is_xp_of_array = outer_xp
        vars(node).update(unevaluated)
        return visited

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._operation(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return self._operation(node, node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1:
            return node
        return self._operation(node, node.ops[0], node.left, node.comparators[0])

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, (ast.Slice, ast.Constant)):  # Those are views.
            node.value = self._call(residence.indexing, node.value, at=node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_operator = names.last_name(getattr(node.func, "func", node.func)).startswith(_REWRITTEN_OPERATORS)
        words = names.used([node.func])
        is_of_xp = "xp" in words and "asnumpy" not in words
        is_of_python = names.last_name(node.func) in _KEEP_THE_DEVICE
        self.generic_visit(node)
        if not (is_operator or is_of_xp or is_of_python):
            return node
        helper = residence.computing
        if is_of_xp and not self._is_xp_of_array and node not in self._calls_of_named_module:
            helper = residence.computing_with_xp
        prepared = self._call(helper, node.func, *node.args, at=node)
        prepared.keywords = node.keywords
        return ast.copy_location(ast.Call(prepared, [], []), node)

    def _operation(self, node: ast.expr, operator: ast.AST, *operands: ast.expr) -> ast.expr:
        if type(operator) not in _OPERATORS or all(isinstance(each, ast.Constant) for each in operands):
            return node
        function = helper_at("operator", _OPERATORS[type(operator)])
        return ast.copy_location(ast.Call(self._call(residence.computing, function, *operands, at=node), [], []), node)

    def _call(self, function: Callable[..., object], *arguments: ast.expr, at: ast.AST) -> ast.Call:
        self.has_changed = True
        return call(function, *arguments, at=at)
