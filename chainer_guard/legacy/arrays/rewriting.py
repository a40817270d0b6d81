"""The pass that lets arithmetic, indexing and calls accept what NumPy and other libraries once accepted.

In a file that predates NumPy 2, `a[i] * s` becomes `mul(*operands(indexable(a)[i], s))`. The helpers only prepare the
operands, so the work is still done in the script's own frame, and its errors and warnings name the script's line.

An undated file keeps today's arithmetic, and gets only the helpers that turn an error into the old result. A file of
today doesn't come through this pass at all.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
from typing import Any

from ...core.source import names
from ...core.source.helpers import call, helper_at, is_compiled
from ...core.source.names import last_name
from ...core.source.source import Source
from .. import table
from ..eras import Age
from . import columns, lenient, promotion, updates

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}
COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
# These only call the function that they are given first.
_APPLIES_FUNCTION = frozenset({"imap", "map", "partial", "reduce", "starmap"})
_NEVER_ARRAYS = (ast.JoinedStr, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.Lambda)
_MAY_SKIP_PARTS = (ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)
# Code that catches one of these around a line or two may count on today's refusal.
_REFUSALS = {"TypeError", "IndexError", "ValueError", "OverflowError", "AttributeError"}
UNEVALUATED_FIELDS = ("annotation", "returns", "pattern", "type_params")
# Python compiles nested calls recursively, and gives up far sooner than on a long sum.
MAX_DEPTH = 40
# Every integer type holds these.
_SMALL_INTEGERS = range(128)


def rewrite(source: Source, age: Age) -> bool:
    if age is Age.TODAY:
        return False
    rewriter = _LenientRewriter(source.tree, age)
    rewriter.visit(source.tree)
    return rewriter.has_changed


class _LenientRewriter(ast.NodeTransformer):
    """Puts the helpers into one module."""

    def __init__(self, tree: ast.Module, age: Age) -> None:
        self.has_changed = False
        self._has_numpy_1 = age >= Age.NUMPY_1
        self._depth = 0
        self._original_names: dict[str, str] = {}
        self._names: set[str] = set()
        self._imported: set[str] = set()
        # The `a.b` of `a.b()` and of `a.b.c`, which isn't passed on as a value.
        self._called_or_opened: set[ast.AST] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                self._names.add(node.id)
            elif isinstance(node, ast.ImportFrom):
                self._original_names.update({alias.asname: alias.name for alias in node.names if alias.asname})
                self._imported.update(alias.asname or alias.name for alias in node.names)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        unevaluated = {field: vars(node).pop(field) for field in UNEVALUATED_FIELDS if field in vars(node)}
        super().generic_visit(node)
        vars(node).update(unevaluated)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if is_compiled(node):
            return node
        return self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if self._has_numpy_1 or not _expects_refusal(node):
            return self.generic_visit(node)
        body = node.body
        node.body = []
        self.generic_visit(node)
        node.body = body
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        """Follow `from numpy import *` with a call that adds the removed names which this module uses."""
        if node.names[0].name != "*" or node.level:
            return [node]
        rows = (table.find(f"{node.module}.{name}") for name in sorted(self._names - vars(builtins).keys()))
        missing = [ast.Constant(row.name) for row in rows if row and row.source]
        hides_builtins = node.module == "numpy" and self._names & lenient.SHADOWED_BUILTINS
        if not missing and not hides_builtins:
            return [node]
        addition = ast.Expr(self._call(lenient.import_all, *missing, at=node))
        return [node, ast.copy_location(addition, node)]

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        """Make `total += x` into `total += beside(total, x)`."""
        is_arithmetic = type(node.op) in OPERATORS and not _is_no_array(node.value)
        self.generic_visit(node)
        if not (self._has_numpy_1 and is_arithmetic):
            return node
        is_item = isinstance(node.target, ast.Subscript)
        return updates.rewrite(node, functools.partial(self._prepare_update, is_item=is_item))

    def _prepare_update(self, variable: str, node: ast.AugAssign, *, is_item: bool) -> ast.stmt:
        value = node.value
        node.value = self._call(promotion.beside, ast.Name(variable, ast.Load()), value, at=value)
        if _is_small_int(value):
            # `counts[word] += 1` is what tight loops are made of. An int needs no helper, nor do most arrays.
            needs_no_helper = _is_int(ast.Name(variable, ast.Load()))
            if is_item:
                owner = ast.Name(updates.OWNER, ast.Load())
                is_in_array = self._call(updates.is_wide_array, owner, at=value)
                needs_no_helper = ast.BoolOp(ast.Or(), [needs_no_helper, is_in_array])
            node.value = ast.copy_location(ast.IfExp(needs_no_helper, copy.copy(value), node.value), value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        prepare = self._preparer_of_operands(node)
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
        if prepare is None or self._depth > MAX_DEPTH:
            return node
        operands = ast.Starred(self._call(prepare, node.left, node.right, at=node), ast.Load())
        operator = helper_at("operator", OPERATORS[type(node.op)])
        return ast.copy_location(ast.Call(operator, [operands], []), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """NumPy 1 compared a float32 with 0.1 in the same types in which it would have added them."""
        sides = (node.left, node.comparators[0])
        is_plain = len(node.ops) == 1 and type(node.ops[0]) in COMPARISONS
        is_exact = any(_is_no_array(side) or _is_whole_literal(side) for side in sides)
        prepare: Any = promotion.operands
        if isinstance(node.ops[0], (ast.Eq, ast.NotEq)):
            prepare = lenient.equality_operands
            is_exact = is_exact and not any(isinstance(side, ast.List) for side in sides)
        self.generic_visit(node)
        if self._has_numpy_1 and len(node.ops) > 1 and all(type(each) in COMPARISONS for each in node.ops):
            node.left, *node.comparators = map(self._in_chain, (node.left, *node.comparators))
        if not self._has_numpy_1 or not is_plain or is_exact:
            return node
        operands = ast.Starred(self._call(prepare, node.left, node.comparators[0], at=node), ast.Load())
        operator = helper_at("operator", COMPARISONS[type(node.ops[0])])
        return ast.copy_location(ast.Call(operator, [operands], []), node)

    def _in_chain(self, side: ast.expr) -> ast.expr:
        if _is_number(side) or _is_no_array(side):
            return side
        return self._call(promotion.in_chain, side, at=side)

    def visit_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        if self._has_numpy_1:
            node.test = self._as_condition(node.test)
        return node

    visit_IfExp = visit_While = visit_If

    def _as_condition(self, test: ast.expr) -> ast.expr:
        """Return a test in which a variable may hold an empty array. What a pass has added has no line, and stays."""
        if isinstance(test, ast.BoolOp):
            test.values = list(map(self._as_condition, test.values))
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._as_condition(test.operand)
        elif isinstance(test, (ast.Name, ast.Attribute, ast.Subscript)) and hasattr(test, "lineno"):
            return self._call(lenient.condition, test, at=test)
        return test

    def _preparer_of_operands(self, node: ast.BinOp) -> Any:
        """Return the helper that prepares the two operands, or None if they need none."""
        sides = (node.left, node.right)
        if type(node.op) not in OPERATORS or all(map(_is_number, sides)):
            return None
        if isinstance(node.op, ast.Mod) and _is_no_array(node.left):
            return lenient.format_operands
        if any(map(_is_no_array, sides)):
            return None
        if self._has_numpy_1:
            return lenient.modulo_operands if isinstance(node.op, ast.Mod) else promotion.operands
        if any(map(_may_not_fit, sides)) and not isinstance(node.op, ast.Div):
            return promotion.operands_if_refused
        return None

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        # Until Python 3.9, a plain index is wrapped in an Index node.
        index = node.slice if isinstance(node.slice, ast.expr) else getattr(node.slice, "value", node.slice)
        if isinstance(node.ctx, ast.Load):
            may_be_old = not _is_literal(index)
        else:
            may_be_old = isinstance(node.ctx, ast.Store) and not _is_key(index)
        may_be_old = may_be_old and not _is_no_array(node.value)
        self.generic_visit(node)
        if not may_be_old:
            return node
        if self._has_numpy_1 and last_name(node.value) in ("r_", "c_"):
            node.value = self._call(lenient.joining, node.value, at=node.value)
            return node
        indexed: ast.expr = self._call(lenient.indexable, node.value, at=node.value)
        if isinstance(node.ctx, ast.Load) and isinstance(node.value, ast.Name) and isinstance(index, ast.Name):
            # `items[i]` is what tight loops are made of, and an int needs no helper.
            indexed = ast.IfExp(_is_int(index), copy.copy(node.value), indexed)
        node.value = ast.copy_location(indexed, node.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_value = isinstance(node.ctx, ast.Load) and node not in self._called_or_opened
        name = self._name_of(node)
        if self._has_numpy_1 and is_value and node.id in self._imported and name in lenient.OTHER_RESULTS:
            return self._call(lenient.passed_on, node, ast.Constant(name), at=node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self._called_or_opened.add(node.value)
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        if self._has_numpy_1 and node.attr in lenient.OTHER_RESULTS and node not in self._called_or_opened:
            return self._call(lenient.passed_on, node, ast.Constant(node.attr), at=node)
        if node.attr == "values":
            return self._call(lenient.values, node.value, at=node)
        if node.attr in lenient.MEMBERS:
            node.value = self._call(lenient.with_member, node.value, ast.Constant(node.attr), at=node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        applied = _function_applied_by(node)
        callee_name = self._name_of(node.func)
        applied_name = self._name_of(applied) if applied else ""
        self._called_or_opened.update(filter(None, (node.func, applied)))
        self.generic_visit(node)
        keywords = {keyword.arg for keyword in node.keywords}
        takes_one = len(node.args) == 1 and not node.keywords and not isinstance(node.args[0], ast.Starred)
        if callee_name in lenient.TAKES_NUMBER and takes_one and _can_be_read_twice(node.func):
            # Tight loops are full of `int(x)`, and looking at `x` is much quicker than standing in for `int`.
            function = copy.deepcopy(node.func)
            node.args[0] = self._call(lenient.number, node.args[0], function, ast.Constant(callee_name), at=node)
        elif callee_name != "fillna" or keywords & {"method", None}:
            # Any other `fillna` needs no stand-in, which would keep pandas from warning that the line has no effect.
            node.func = self._as_it_was(node.func, callee_name)
        if self._has_numpy_1 and "inplace" in keywords and callee_name in columns.CHANGING_METHODS:
            node.func = self._call(columns.in_place, node.func, at=node.func)
        if applied:
            node.args[0] = self._as_it_was(node.args[0], applied_name)
        return node

    def _name_of(self, function: ast.expr) -> str:
        if isinstance(function, ast.Name):
            return self._original_names.get(function.id, function.id)
        return last_name(function)

    def _as_it_was(self, function: ast.expr, name: str) -> ast.expr:
        if name in lenient.CALLS:
            return self._call(lenient.function, function, ast.Constant(name), at=function)
        return function

    def _call(self, function: Any, *arguments: ast.expr, at: ast.AST) -> ast.Call:
        self.has_changed = True
        return call(function, *arguments, at=at)


def _function_applied_by(node: ast.Call) -> ast.expr | None:
    """Return the `f` of a call such as `map(f, items)`, which only calls it."""
    if not node.args or last_name(node.func) not in _APPLIES_FUNCTION:
        return None
    # In `numpy.ufunc.reduce(numpy.logaddexp, x)`, the first argument is the method's owner.
    if isinstance(node.func, ast.Attribute) and last_name(node.func.value) == "ufunc":
        return None
    return node.args[0]


def _expects_refusal(node: ast.Try) -> bool:
    is_short = len(node.body) <= 2 and not any(map(_is_compound, node.body))
    caught = names.used(handler.type for handler in node.handlers if handler.type)
    return is_short and not _REFUSALS.isdisjoint(caught)


def _is_compound(statement: ast.stmt) -> bool:
    """Return whether the script's statement holds others. An `if` that a pass has added tests no line of the script."""
    if isinstance(statement, ast.If):
        return hasattr(statement.test, "lineno")
    return hasattr(statement, "body")


def _is_int(name: ast.expr) -> ast.expr:
    """Return the expression `type(name) is int`, written so that the script's own `type` or `int` can't disturb it."""
    return ast.Compare(_class_of(copy.copy(name)), [ast.Is()], [_class_of(ast.Constant(0))])


def _class_of(value: ast.expr) -> ast.expr:
    return ast.Attribute(value, "__class__", ast.Load())


def _is_small_int(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value in _SMALL_INTEGERS


def _may_not_fit(node: ast.AST) -> bool:
    """Return whether this is a written-out int that NumPy 2 refuses beside an array of a small type, as 256 or -1."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return isinstance(node.operand, ast.Constant) and isinstance(node.operand.value, int)
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value not in _SMALL_INTEGERS


def _can_be_read_twice(node: ast.AST) -> bool:
    """Return whether the expression calls nothing, and has no item that is read only under a condition."""
    for each in ast.walk(node):
        if isinstance(each, (ast.Call, ast.NamedExpr, ast.Yield, ast.Await)):
            return False
        if isinstance(each, _MAY_SKIP_PARTS) and any(isinstance(part, ast.Subscript) for part in ast.walk(each)):
            return False
    return True


def _is_whole_literal(node: ast.AST) -> bool:
    """Return whether this is None, a length or a written-out int, with which any type compares as it always did."""
    if isinstance(node, ast.Call):
        return last_name(node.func) == "len"
    return isinstance(node, ast.Constant) and not isinstance(node.value, float)


def _is_number(node: ast.AST) -> bool:
    """Return whether the expression is evidently one of Python's own numbers."""
    if isinstance(node, ast.BinOp):
        return _is_number(node.right) and _is_number(node.left)
    if isinstance(node, ast.UnaryOp):
        return _is_number(node.operand)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in ("len", "int", "float")
    return isinstance(node, ast.Constant) and isinstance(node.value, (int, float))


def _is_no_array(node: ast.AST) -> bool:
    return isinstance(node, _NEVER_ARRAYS) or (isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes)))


def _is_key(index: ast.AST) -> bool:
    return _is_no_array(index) and isinstance(index, (ast.Constant, ast.JoinedStr))


def _is_literal(index: ast.AST) -> bool:
    """Return whether the index is written out, with no float and no list in it."""
    return not any(
        isinstance(node, (ast.Name, ast.List, ast.BinOp)) or isinstance(getattr(node, "value", None), float)
        for node in ast.walk(index)
    )
