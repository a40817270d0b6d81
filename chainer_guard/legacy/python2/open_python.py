"""The pass for a file that may be Python 2 or 3. It runs as Python 3, and says where Python 2 would have differed.

`a / b` becomes `truediv(*watch_division(a, b, name)) if flag(name) else a / b`, where the name stands for that place in
the file. The flag turns false once the line has been reported, or has run so often that it is evidently about floats,
so that a tight loop runs at its own speed. The result is Python 3's either way.
"""

from __future__ import annotations

import ast
import copy
import zlib
from typing import Any, Callable, cast

from ...core.source import helpers
from ...core.source.helpers import call, helper_at, is_compiled
from ...core.source.names import futures, last_name, words_in
from ...core.source.source import Source
from ...core.strings import to_bytes
from .. import open_choices
from ..arrays import updates
from . import scopes

_NUMBERS_ITEMS = frozenset({"enumerate", "list", "zip"})
_VIEWS = frozenset({"items", "iteritems", "iterkeys", "keys"})
# The special methods that Python 3 passes over without an error, each with those that a ported class has beside it.
_IGNORED_METHODS = {"__nonzero__": {"__bool__"}, "__cmp__": {"__eq__", "__lt__"}}
# The functions of `random` that give other results from the same seed than in Python 2.
_CHANGED_DRAWS = frozenset({"choice", "randint", "randrange", "sample", "shuffle"})
_GIVES_FLOAT = frozenset({"float", "float32", "float64", "mean", "sqrt", "log", "exp", "time"})


def rewrite(source: Source) -> bool:
    watcher = _OperationWatcher(source)
    watcher.visit(source.tree)
    return watcher.flag_count > 0


class _OperationWatcher(ast.NodeTransformer):
    """Puts a watched form beside each division, `round` and random draw, and each numbered set or dict."""

    def __init__(self, source: Source) -> None:
        self.flag_count = 0
        # A notebook's cells share a path, and a module may be edited and reloaded.
        self._file_name = f"{source.path} {zlib.crc32(to_bytes(source.text))}"
        self._watches_division = "division" not in futures(source.tree)
        self._in_any_order: set[ast.AST] = set()
        self._watches_round = "round" not in scopes.bound(source.tree)
        imports = (node for node in ast.walk(source.tree) if isinstance(node, ast.Import))
        self._names_of_random = {
            alias.asname or alias.name for node in imports for alias in node.names if alias.name == "random"
        }

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if is_compiled(node):
            return node
        return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.generic_visit(node)
        members = scopes.bound(node)
        for old, successors in _IGNORED_METHODS.items():
            if old in members and not successors & members:
                header = ast.Pass(lineno=node.lineno, end_lineno=node.lineno, col_offset=0, end_col_offset=0)
                note = call(open_choices.watch_method, ast.Constant(old), ast.Constant(self._new_flag()), at=header)
                node.body.append(ast.copy_location(ast.Expr(note), header))
        return node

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
        if not self._may_divide_ints(node.op, node.value):
            return self.generic_visit(node)
        plain = copy.deepcopy(node)
        self.generic_visit(node)
        flag = self._new_flag()

        def watch(variable: str, update: ast.AugAssign) -> ast.stmt:
            dividend = ast.Name(variable, ast.Load())
            update.value = call(open_choices.watch_divisor, dividend, update.value, ast.Constant(flag), at=update)
            return update

        return ast.copy_location(ast.If(helpers.flag(flag), [updates.rewrite(node, watch)], [plain]), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = getattr(node.func, "id", "")
        if name in ("len", "sorted"):
            self._in_any_order.update(node.args)
        self.generic_visit(node)
        if node not in self._in_any_order:
            self._watch_order_in_call(node, name)
        is_round = self._watches_round and name == "round"
        if is_round and len(node.args) == 1 and not node.keywords:
            self._watch_first_argument(node, open_choices.watch_rounding)
        elif isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", "") in self._names_of_random:
            if node.func.attr == "seed":
                self._watch_first_argument(node, open_choices.watch_seed)
            elif node.func.attr in _CHANGED_DRAWS:
                self._watch_first_argument(node, open_choices.watch_draw)
        return node

    def _watch_first_argument(self, node: ast.Call, watch: Callable[..., object]) -> None:
        if node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = self._watched(node.args[0], watch)

    def visit_For(self, node: ast.For) -> ast.AST:
        numbers_items = _numbers_items(node)
        self.generic_visit(node)
        if numbers_items:
            node.iter = self._watch_order(node.iter, open_choices.watch_numbering)
        return node

    def _watch_order_in_call(self, node: ast.Call, name: str) -> None:
        walks = [each.func for each in node.args if isinstance(each, ast.Call) and _walks_parameters(each)]
        if name in _NUMBERS_ITEMS and len(walks) == 1:  # Two models pair off in any order.
            walk = cast(ast.Attribute, walks[0])
            walk.value = self._watched(walk.value, open_choices.watch_parameters)
        elif name in _NUMBERS_ITEMS and node.args:
            node.args[0] = self._watch_order(node.args[0], open_choices.watch_numbering)
        elif name == "sorted" and node.args and any(map(_sorts_by_count, node.keywords)):
            node.args[0] = self._watch_order(node.args[0], open_choices.watch_ranking)
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "most_common":
            node.func.value = self._watch_order(node.func.value, open_choices.watch_ranking)

    def _watch_order(self, items: ast.expr, watch: Callable[..., object]) -> ast.expr:
        """Return the expression with a watch on the set or dict from which its order may come."""
        if isinstance(items, (ast.ListComp, ast.GeneratorExp)):
            loop = items.generators[0]
            loop.iter = self._watch_order(loop.iter, watch)
        elif isinstance(items, ast.Call) and isinstance(items.func, ast.Attribute) and items.func.attr in _VIEWS:
            if items.args:  # As in `six.iteritems(counts)`.
                items.args[0] = self._watch_order(items.args[0], watch)
            else:
                items.func.value = self._watch_order(items.func.value, watch)
        elif _may_be_unordered(items):
            return self._watched(items, watch)
        return items

    def _watched(self, value: ast.expr, watch: Callable[..., object]) -> ast.expr:
        """Return an expression that passes the value through `watch`, until its flag is lowered."""
        flag = self._new_flag()
        return _choice(flag, call(watch, copy.deepcopy(value), ast.Constant(flag), at=value), value)

    def _may_divide_ints(self, operator: ast.operator, *operands: ast.expr) -> bool:
        return self._watches_division and isinstance(operator, ast.Div) and not any(map(_is_no_int, operands))

    def _new_flag(self) -> str:
        self.flag_count += 1
        return f"{self._file_name} {self.flag_count}"


def _choice(flag: str, watched: ast.expr, plain: ast.expr) -> ast.expr:
    return ast.copy_location(ast.IfExp(helpers.flag(flag), watched, plain), plain)


def _walks_parameters(node: ast.Call) -> bool:
    return isinstance(node.func, ast.Attribute) and node.func.attr in ("params", "namedparams")


def _may_be_unordered(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("set", "Counter")
    return isinstance(node, (ast.SetComp, ast.Name, ast.Attribute))


def _numbers_items(loop: ast.For) -> bool:
    """Return whether the loop hands out numbers, as with `ids[word] = len(ids)`, or `ids[word] = n` and `n += 1`."""
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    counters = {last_name(node.target) for node in nodes if isinstance(node, ast.AugAssign) and _counts_up(node)}
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            table = node.targets[0].value
            value = node.value
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "setdefault":
            table = node.func.value
            value = node.args[-1] if node.args else node
        else:
            continue
        if last_name(value) in counters or _takes_length(value, table):
            return True
    return False


def _counts_up(node: ast.AugAssign) -> bool:
    return bool(last_name(node.target)) and getattr(node.value, "value", 0) == 1


def _takes_length(value: ast.expr, table: ast.expr) -> bool:
    """Return whether the value is the table's length, perhaps with an offset."""
    if isinstance(value, ast.BinOp):
        return _takes_length(value.left, table) or _takes_length(value.right, table)
    is_length = isinstance(value, ast.Call) and last_name(value.func) == "len"
    return is_length and last_name(table) in words_in(value)


def _sorts_by_count(keyword: ast.keyword) -> bool:
    """Return whether this is a `key=` such as `counts.get` or `lambda item: -item[1]`, which leaves ties open."""
    if keyword.arg != "key":
        return False
    nodes = list(ast.walk(keyword.value))
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    if 0 in constants or any(isinstance(node, ast.Tuple) for node in nodes):
        return False
    return 1 in constants or "get" in words_in(keyword.value) or any(isinstance(node, ast.Subscript) for node in nodes)


def _is_no_int(node: Any) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_no_int(node.right) or _is_no_int(node.left)
    if isinstance(node, ast.Call):
        return last_name(node.func) in _GIVES_FLOAT
    return isinstance(node, ast.Constant) and not isinstance(node.value, int)
