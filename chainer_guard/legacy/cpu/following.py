"""The pass that lets `residence` follow a GPU's arrays through operators, indexing and the functions of `xp`.

    c = a + b       becomes    c = computing(add, a, b)()
    d = c[order]    becomes    d = indexing(c)[order]
    xp = model.xp   becomes    xp = module_of(model)

NumPy offers no hook for these on plain arrays. Without the pass, `c` would count as being on the host, so
`cupy.asarray(c)` would copy it, and a write to that copy would be lost.
"""

from __future__ import annotations

import ast
from typing import Callable, Iterator

from ...core.source import names
from ...core.source.helpers import call, helper_at, is_compiled
from ...core.source.source import Source
from ..arrays import lenient
from ..arrays.rewriting import COMPARISONS, MAX_DEPTH, OPERATORS, UNEVALUATED_FIELDS
from ..python2 import operators
from . import gpu_numpy, residence

_OPERATORS: dict[object, str] = {ast.MatMult: "matmul", ast.USub: "neg", ast.Invert: "invert"}
_OPERATORS.update([*OPERATORS.items(), *COMPARISONS.items()])
# Earlier passes have made `add(*operands(a, b))` of `a + b`, and `division(a, b)()` of Python 2's `a / b`.
_REWRITTEN_OPERATORS = ("operator:", *(f"{operators.__name__}:{name}" for name in ("compare", "division", "modulo")))
# The standard library's functions that make a GPU's array of a GPU's array.
_KEEP_THE_DEVICE = ("abs", "copy", "deepcopy")
_TRANSFERS = ("asnumpy", "get", "to_cpu", "to_gpu")
# These are transfers too, unless they are NumPy's.
_CONVERSIONS = ("array", "asanyarray", "asarray")
# What a branch may call beside a transfer, and still need no CUDA kernel.
_BESIDE_TRANSFERS = (
    *("Device", "get_array_module", "get_device", "get_device_from_array", "get_device_from_id", "use"),
    *("Variable", "append", "ascontiguousarray", "astype", "copy", "reshape", "TypeError", "ValueError"),
    *("dict", "isinstance", "items", "len", "list", "print", "range", "tuple", "type"),
)


def rewrite(source: Source) -> bool:
    """Run this after all other passes, which go by the shape of the expressions as they were written."""
    follower = _Follower()
    follower.visit(source.tree)
    return follower.has_changed


class _Follower(ast.NodeTransformer):
    """Puts the helpers into one module."""

    def __init__(self) -> None:
        self.has_changed = False
        self._depth = 0
        # The statements after each `if` that ends with `return` or `continue`. They are its other branch.
        self._skipped_by: dict[ast.AST, list[ast.stmt]] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        if self._depth > MAX_DEPTH or (isinstance(node, ast.FunctionDef) and is_compiled(node)):
            return node
        self._skipped_by.update(_early_exits(node))
        unevaluated = {field: vars(node).pop(field) for field in UNEVALUATED_FIELDS if field in vars(node)}
        self._depth += isinstance(node, ast.expr)
        visited: ast.AST = super().visit(node)
        self._depth -= isinstance(node, ast.expr)
        vars(node).update(unevaluated)
        return visited

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr == "xp" and isinstance(node.ctx, ast.Load):
            return self._call(gpu_numpy.module_of, node.value, at=node)
        return node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        """Give a GPU's answer to a test that only guards a transfer, as in `a.get() if xp is not np else a`.

        Elsewhere the script takes its branch for the CPU, which needs no kernel. Here that would skip a copy.
        """
        branches = [part for part in ast.iter_child_nodes(node) if part is not node.test]
        if _only_transfers(branches) or _only_transfers([*branches, *self._skipped_by.get(node, [])]):
            for test in list(ast.walk(node.test)):
                if isinstance(test, ast.Compare) and len(test.ops) == 1:
                    test.left = self._call(gpu_numpy.module_on_gpu, test.left, at=test)
                    test.comparators = [self._call(gpu_numpy.module_on_gpu, test.comparators[0], at=test)]
                elif isinstance(test, ast.Call) and names.last_name(test.func).endswith(":equality_operands"):
                    # An earlier pass has made this of an old project's `xp == np`.
                    test.args = [self._call(gpu_numpy.module_on_gpu, side, at=test) for side in test.args]
                elif isinstance(test, ast.Call) and _asks_for_kind_of_array(test):
                    test.func = self._call(gpu_numpy.isinstance_on_gpu, at=test).func
                elif isinstance(test, ast.Call) and _is_builtin(test, "type") and _names_ndarray(node.test):
                    test.func = self._call(gpu_numpy.type_on_gpu, at=test).func
                elif isinstance(test, ast.Attribute) and test.attr in ("ndarray", "__name__"):
                    test.value = self._call(gpu_numpy.module_on_gpu, test.value, at=test)
        return self.generic_visit(node)

    visit_IfExp = visit_If

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._operation(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return self._operation(node, node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        tests_identity = all(isinstance(each, (ast.Is, ast.IsNot)) for each in node.ops)
        if tests_identity and not any(isinstance(side, ast.Constant) for side in sides):
            node.left = self._call(gpu_numpy.identity, node.left, at=node.left)
            node.comparators = [self._call(gpu_numpy.identity, side, at=side) for side in node.comparators]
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
        if names.last_name(node.func) == "get_array_module":
            helper: Callable[..., object] = gpu_numpy.choosing_module
        elif is_operator or is_of_xp or is_of_python:
            helper = residence.computing
        else:
            return node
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


def _early_exits(node: ast.AST) -> Iterator[tuple[ast.If, list[ast.stmt]]]:
    """Yield each `if` directly inside a node that leaves its block early, with the rest of that block."""
    for field in ("body", "orelse"):
        block = getattr(node, field, None)
        if not isinstance(block, list):
            continue
        for index, statement in enumerate(block):
            if isinstance(statement, ast.If) and isinstance(statement.body[-1], (ast.Return, ast.Continue)):
                yield statement, block[index + 1 :]


def _only_transfers(branches: list[ast.AST]) -> bool:
    """Return whether the branches move an array between the devices, and call nothing that may be a kernel."""
    has_transfer = False
    for node in (node for branch in branches for node in ast.walk(branch)):
        if not isinstance(node, ast.Call):
            continue
        function = _as_written(node.func)
        name = names.last_name(function)
        if name in _CONVERSIONS:
            has_transfer |= isinstance(function, ast.Attribute) and names.last_name(function.value) not in (
                "np",
                "numpy",
            )
        elif name in _TRANSFERS:
            has_transfer |= name != "get" or not node.args  # With an argument, it looks up a key.
        elif name not in _BESIDE_TRANSFERS and not _is_our_helper(function):
            return False
    return has_transfer


def _as_written(function: ast.expr) -> ast.expr:
    """Return the `xp.array` of `lenient.function(xp.array, "array")`, which an earlier pass has made of it."""
    if isinstance(function, ast.Call) and names.last_name(function.func) == f"{lenient.__name__}:function":
        return function.args[0]
    return function


def _is_our_helper(function: ast.expr) -> bool:
    """Return whether an earlier pass has put this function here."""
    while isinstance(function, ast.Call):
        function = function.func
    return ":" in names.last_name(function) or ":" in names.last_name(getattr(function, "value", function))


def _asks_for_kind_of_array(test: ast.Call) -> bool:
    return _is_builtin(test, "isinstance") and len(test.args) == 2 and _names_ndarray(test.args[1])


def _is_builtin(test: ast.Call, name: str) -> bool:
    return isinstance(test.func, ast.Name) and test.func.id == name


def _names_ndarray(expression: ast.expr) -> bool:
    parts = (part for part in ast.walk(expression) if isinstance(part, (ast.Attribute, ast.Name)))
    return any(names.last_name(part) == "ndarray" for part in parts)
