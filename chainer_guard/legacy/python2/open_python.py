"""The pass for a file that may be Python 2 or 3. It runs as Python 3, and says where Python 2 would have differed.

`a / b` becomes `truediv(*watch_division(a, b, name)) if flag(name) else a / b`, where the name stands for that place in
the file. The flag turns false once the line has been reported, or has run so often that it is evidently about floats,
so that a tight loop runs at its own speed. The result is Python 3's either way.
"""

from __future__ import annotations

import ast
import copy
import zlib
from typing import Any

from ...core.source import helpers
from ...core.source.helpers import call, helper_at, is_compiled
from ...core.source.names import futures, last_name
from ...core.source.source import Source
from ...core.strings import to_bytes
from .. import open_choices
from . import scopes

_NUMBERS_ITEMS = frozenset({"enumerate", "list", "zip"})
_GIVES_FLOAT = frozenset({"float", "float32", "float64", "mean", "sqrt", "log", "exp", "time"})


def rewrite(source: Source) -> bool:
    watcher = _OperationWatcher(source)
    watcher.visit(source.tree)
    return watcher.flag_count > 0


class _OperationWatcher(ast.NodeTransformer):
    """Puts a watched form beside each division, each call of `round`, and each set or dict that is numbered."""

    def __init__(self, source: Source) -> None:
        self.flag_count = 0
        # A notebook's cells share a path, and a module may be edited and reloaded.
        self._file_name = f"{source.path} {zlib.crc32(to_bytes(source.text))}"
        self._watches_division = "division" not in futures(source.tree)
        self._in_any_order: set[ast.AST] = set()
        self._watches_round = "round" not in scopes.bound(source.tree)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if is_compiled(node):
            return node
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not self._may_divide_ints(node.op, node.left, node.right):
            return self.generic_visit(node)
        plain = copy.deepcopy(node)
        self.generic_visit(node)
        flag = self._new_flag()
        operands = call(open_choices.watch_division, node.left, node.right, ast.Constant(flag), at=node)
        watched = ast.Call(helper_at("operator", "truediv"), [ast.Starred(operands, ast.Load())], [])
        return _choice(flag, ast.copy_location(watched, node), plain)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.target, ast.Name) or not self._may_divide_ints(node.op, node.value):
            return self.generic_visit(node)
        flag = self._new_flag()
        target = ast.Name(node.target.id, ast.Load())
        watched = call(open_choices.watch_divisor, target, copy.deepcopy(node.value), ast.Constant(flag), at=node)
        node.value = _choice(flag, watched, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = getattr(node.func, "id", "")
        if name in ("len", "sorted"):
            self._in_any_order.update(node.args)
        self.generic_visit(node)
        if name in _NUMBERS_ITEMS and node not in self._in_any_order and node.args and _may_be_unordered(node.args[0]):
            keys = node.args[0]
            flag = self._new_flag()
            watched = call(open_choices.watch_numbering, copy.deepcopy(keys), ast.Constant(flag), at=keys)
            node.args[0] = _choice(flag, watched, keys)
        is_round = self._watches_round and name == "round"
        if is_round and len(node.args) == 1 and not node.keywords and not isinstance(node.args[0], ast.Starred):
            number = node.args[0]
            flag = self._new_flag()
            watched = call(open_choices.watch_rounding, copy.deepcopy(number), ast.Constant(flag), at=number)
            node.args[0] = _choice(flag, watched, number)
        return node

    def _may_divide_ints(self, operator: ast.operator, *operands: ast.expr) -> bool:
        return self._watches_division and isinstance(operator, ast.Div) and not any(map(_is_no_int, operands))

    def _new_flag(self) -> str:
        self.flag_count += 1
        return f"{self._file_name} {self.flag_count}"


def _choice(flag: str, watched: ast.expr, plain: ast.expr) -> ast.expr:
    return ast.copy_location(ast.IfExp(helpers.flag(flag), watched, plain), plain)


def _may_be_unordered(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("set", "keys")
    return isinstance(node, (ast.SetComp, ast.Name, ast.Attribute))


def _is_no_int(node: Any) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_no_int(node.right) or _is_no_int(node.left)
    if isinstance(node, ast.Call):
        return last_name(node.func) in _GIVES_FLOAT
    return isinstance(node, ast.Constant) and not isinstance(node.value, int)
