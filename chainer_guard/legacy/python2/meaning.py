"""The pass that gives a module Python 2's meaning, where Python 3 reads the same words otherwise.

total / count     becomes    division(total, count)()
best < loss       becomes    compare(lt, best, loss)
map(f, items)     becomes    VALUES.map(f, items), unless the script has a `map` of its own
table.has_key     becomes    adapt(table, "has_key").has_key
"""

from __future__ import annotations

import ast
import copy
import functools
import operator
from typing import Any, Callable

from ...core import strings
from ...core.source import helpers, notebooks
from ...core.source.helpers import call, helper, helper_at, is_compiled
from ...core.source.names import futures, last_name, words_in
from ...core.source.source import Source
from ..arrays import updates
from . import (
    attributes,
    builtin,
    classic_classes,
    comprehensions,
    containers_pass,
    differences,
    draws,
    executed_names,
    handlers,
    imports,
    keywords,
    libraries,
    operators,
    printing,
    scopes,
    text_arrays,
)
from .formatting import shown

_ORDERINGS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_VERSION_NAMES = frozenset({"version_info", "PY2", "PY3"})
_SHOWS_TEXT = frozenset({"__print__", "__print_to__", "print", "add_argument", "ArgumentParser", "decode"})
_SEARCHES_TEXT = frozenset(
    {"count", "find", "rfind", "index", "rindex", "startswith", "endswith", "replace"}
    | {"split", "rsplit", "partition", "rpartition", "strip", "lstrip", "rstrip"}
)
_HAD_MORE_INSTANCES = frozenset({"str", "bytes", "binary_type", "int", "integer_types"})
# The functions that are given a file's name, or the settings whose hash becomes one.
_TAKES_NAME = frozenset(
    {"open", "file", "File", "exists", "isdir", "isfile", "makedirs", "mkdir", "md5", "sha1", "sha256", "Trainer"}
    | {"load", "load_hdf5", "load_npz", "save", "save_hdf5", "save_npz", "savefig", "savetxt", "savez"}
)
_RUNS_TEXT = {"__exec__": "execute", "eval": "evaluate", "execfile": "execute_file"}


def rewrite(source: Source) -> bool:
    if source.python != 2:
        return False
    literal = _first_undecoded_literal(source)
    text_arrays.rewrite(source.tree)
    _Rewriter(source, containers_pass.rewrite(source.tree)).visit(source.tree)
    if source.text.strip():
        helpers.insert_first(source.tree, call(libraries.install, at=ast.parse("pass").body[0]))
    if literal is not None:
        place = ast.Constant(f"{source.path}:{literal.lineno}")
        helpers.insert_first(source.tree, call(differences.characters, place, at=literal))
    return True


def _first_undecoded_literal(source: Source) -> ast.Constant | None:
    """Return the first string beyond ASCII that Python 2 held as bytes, unless it is only shown to the user."""
    if (source.text.isascii() and "\\x" not in source.text) or "unicode_literals" in futures(source.tree):
        return None
    only_shown: set[ast.AST] = set()
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Expr):
            only_shown.add(node.value)
        elif isinstance(node, ast.Call) and last_name(node.func) in _SHOWS_TEXT:
            only_shown.update(ast.walk(node))
        elif isinstance(node, ast.Subscript) or (isinstance(node, ast.Call) and last_name(node.func) == "len"):
            only_shown.difference_update(ast.iter_child_nodes(node))  # What is shown depends on its bytes.
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_bytes = node.kind != "u" and len(node.value) != len(node.value.encode("utf-8", "replace"))
            if is_bytes and node not in only_shown:
                return node
    return None


class _Rewriter(ast.NodeTransformer):
    """Rewrites one module, keeping track of the names that each enclosing scope binds."""

    def __init__(self, source: Source, in_any_order: set[ast.AST]) -> None:
        self._source = source
        self._futures = futures(source.tree)
        self._division_from = notebooks.first_line_of_future(source.path, "division")
        self._scopes: list[tuple[ast.AST, set[str]]] = []
        self._in_any_order = in_any_order
        self._only_iterated: set[ast.AST] = set()
        self._has_unicode_literal = any(getattr(node, "kind", None) == "u" for node in ast.walk(source.tree))

    def _visit_scope(self, node: Any) -> Any:
        self._scopes.append((node, scopes.bound(node)))
        if isinstance(node, (ast.Module, ast.FunctionDef)):
            comprehensions.leak_variables(node)
        self.generic_visit(node)
        self._scopes.pop()
        return node

    visit_Module = visit_Lambda = visit_GeneratorExp = visit_SetComp = visit_DictComp = _visit_scope

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        declarations = [each for each in scopes.walk(node) if isinstance(each, ast.Global)]
        if is_compiled(node):
            for each in ast.walk(node):
                if isinstance(each, ast.Name) and each.id == "xrange":
                    each.id = "range"
            if "division" not in self._futures and any(isinstance(each, ast.Div) for each in ast.walk(node)):
                message = f"{self._source.path}:{node.lineno} is compiled by a library: its `/` is Python 3's."
                warning = call(differences.say, ast.Constant("compiled"), ast.Constant(message), at=node)
                return [ast.copy_location(ast.Expr(warning), node), node]  # type: ignore[return-value]
            return node
        executed = executed_names.find(node)
        self._visit_scope(node)
        executed_names.look_up_locally(node, executed)
        # Python 2 let `global x` follow a use of x, so the declarations move to the function's start.
        if declarations:
            names = [name for each in declarations for name in each.names]
            node.body.insert(ast.get_docstring(node) is not None, ast.copy_location(ast.Global(names), node))
        return node

    def visit_Global(self, node: ast.Global) -> ast.AST:
        if isinstance(self._scopes[-1][0], ast.ClassDef):
            return node
        return ast.copy_location(ast.Pass(), node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        defined = scopes.bound(node)
        self._visit_scope(node)
        metaclass: ast.expr | None = None
        for statement in node.body:
            if isinstance(statement, ast.Assign) and getattr(statement.targets[0], "id", "") == "__metaclass__":
                metaclass = statement.value
                node.keywords.append(ast.keyword("metaclass", copy.deepcopy(metaclass)))
        if defined & operators.OLD_METHODS:
            node.decorator_list.append(helper(operators.adapt_class))
        if len(node.bases) > 1 or (node.bases and metaclass is not None):
            written = copy.deepcopy(metaclass) or ast.Constant(None)
            node.bases = [ast.Starred(call(classic_classes.bases_of, written, *node.bases, at=node), ast.Load())]
        elif not node.bases and "__metaclass__" not in defined | self._scopes[0][1]:
            node.decorator_list.append(helper(classic_classes.note_root))
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        handlers.restore(node, self._scopes[-1][0])
        return self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        scope, variables = self._scopes[-1]
        if not isinstance(scope, ast.ClassDef):
            # Its variables hide builtins inside it, but not in its first iterable, which is evaluated before them.
            self._scopes.append((node, scopes.bound(node) - words_in(node.generators[0].iter)))
            self.generic_visit(node)
            self._scopes.pop()
            return node
        earlier = ast.ClassDef("", [], [], [each for each in scope.body if each.lineno < node.lineno], [])
        return comprehensions.seeing_class_variables(self._visit_scope(node), variables & scopes.bound(earlier))

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        statements = imports.rewrite(self._source, node, "absolute_import" not in self._futures)
        if len(self._scopes) > 1 and isinstance(star := statements[0], ast.ImportFrom) and star.names[0].name == "*":
            source = ast.Constant(star.module or ""), ast.Constant(star.level)
            statements[0] = ast.copy_location(ast.Expr(call(imports.import_all, *source, at=node)), node)
        return statements

    visit_ImportFrom = visit_Import

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self._only_iterated.add(node.iter)
        return self.generic_visit(node)

    visit_comprehension = visit_For

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        asks_version = _asks_version(node.test)
        self.generic_visit(node)
        if asks_version:
            node.test = call(differences.version_test, node.test, at=node.test)
        return node

    visit_IfExp = visit_If

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        asks_version = isinstance(node.value, ast.Compare) and _asks_version(node.value)
        self.generic_visit(node)
        if asks_version:
            node.value = call(differences.version_test, node.value, at=node.value)
        return node

    def visit_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        statements = printing.split(node)
        for statement in statements:
            self.generic_visit(statement)
        return statements

    def visit_Name(self, node: ast.Name) -> ast.AST:
        # An object must hash as the strings that it equals do.
        if node.id == "hash" and any(getattr(scope, "name", "") == "__hash__" for scope, _ in self._scopes):
            return node
        if isinstance(node.ctx, ast.Load) and node.id in vars(builtin.VALUES):
            return self._unless_bound(node, _from_table("VALUES", node.id))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        name = getattr(function, "id", "")
        asks_for_unicode = name == "isinstance" and [last_name(each) for each in node.args[1:]] == ["unicode"]
        asks_for_type = name == "isinstance" and len(node.args) == 2 and _HAD_MORE_INSTANCES & words_in(node.args[1])
        self.generic_visit(node)
        has_only_literals = all(isinstance(argument, ast.Constant) for argument in node.args)
        if asks_for_type:
            node.args[1] = call(builtin.with_old_subclasses, node.args[1], at=node)
        if name == "print" or last_name(function) == "text_type":
            node.args = [_shown(argument) for argument in node.args]
        if asks_for_unicode:
            node.args[0] = call(differences.tested_for_unicode, node.args[0], at=node.args[0])
        has_first = bool(node.args) and not isinstance(node.args[0], ast.Starred)
        if last_name(function) == "Random" and has_first:
            node.args[0] = call(draws.first_argument, copy.deepcopy(node.func), node.args[0], at=node.args[0])
        if last_name(function) in ("imap", "map") and has_first and "str" in words_in(node.args[0]):
            node.args[0] = call(builtin.as_function, node.args[0], at=node.args[0])
        if last_name(function) in _TAKES_NAME:
            self._watch_names(node, has_first)
        if last_name(function) == "partial" and node.keywords:
            return call(keywords.note_partial, node, at=node)
        if isinstance(function, ast.Name):
            if name == "range" and node in self._only_iterated:  # Nothing can tell, and a list may fill the memory.
                node.func = function
            elif name in vars(builtin.CALLS):
                node.func = self._unless_bound(function, _from_table("CALLS", name))
            elif name in _RUNS_TEXT:
                node.func = self._unless_bound(function, helper_at(f"{__package__}.running", _RUNS_TEXT[name]))
        elif isinstance(function, ast.Attribute) and function.attr in _SEARCHES_TEXT and not has_only_literals:
            function.value = call(strings.taking_bytes, function.value, at=function.value)
        return node

    def _watch_names(self, node: ast.Call, has_first: bool) -> None:
        """Watch the call's first argument, and the `out` of a Trainer."""
        has_literal = ast.Constant(self._has_unicode_literal)
        if has_first and not isinstance(node.args[0], ast.Constant):
            node.args[0] = call(differences.used_as_name, node.args[0], has_literal, at=node.args[0])
        for keyword in node.keywords:
            if keyword.arg == "out":
                keyword.value = call(differences.used_as_name, keyword.value, has_literal, at=keyword.value)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr in attributes.NAMES:
            adapt = attributes.adapt_in_any_order if node in self._in_any_order else attributes.adapt
            node.value = call(adapt, node.value, ast.Constant(node.attr), at=node.value)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, bytes):
            return call(strings.ByteString, node, at=node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        is_classic = self._is_classic(node.op, node.left, node.right)
        self.generic_visit(node)
        if is_classic:
            return _result(call(operators.division, node.left, node.right, at=node))
        if _may_format(node.op, node.right):
            return _result(call(operators.modulo, node.left, node.right, at=node))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        is_classic = self._is_classic(node.op, node.value)
        self.generic_visit(node)
        if is_classic:
            return updates.rewrite(node, functools.partial(_update_through, operators.division_in_place))
        if _may_format(node.op, node.value):
            return updates.rewrite(node, functools.partial(_update_through, operators.modulo_in_place))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_literal_sought = _is_text(node.left)
        asks_for_unicode = last_name(node.comparators[0]) == "unicode"
        self.generic_visit(node)
        if asks_for_unicode:
            node.left = call(differences.tested_for_unicode, node.left, at=node.left)
        literals = getattr(node.comparators[0], "elts", node.comparators[:1])
        if any(map(_is_text, literals)) and not isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            node.left = call(strings.comparable, node.left, at=node.left)
        if isinstance(node.ops[-1], (ast.In, ast.NotIn)) and not is_literal_sought:
            node.comparators[-1] = call(strings.taking_bytes, node.comparators[-1], at=node.comparators[-1])
        if len(node.ops) > 1 or type(node.ops[0]) not in _ORDERINGS:
            return node
        return call(operators.compare, helper(_ORDERINGS[type(node.ops[0])]), node.left, *node.comparators, at=node)

    def _is_classic(self, operation: ast.operator, *operands: ast.expr) -> bool:
        """Return whether this is a `/` that may round down."""
        has_float = any(isinstance(each, ast.Constant) and isinstance(each.value, float) for each in operands)
        is_before_import = 0 < getattr(operands[0], "lineno", 0) < self._division_from
        is_old = "division" not in self._futures or is_before_import
        return isinstance(operation, ast.Div) and is_old and not has_float

    def _unless_bound(self, name: ast.Name, old: ast.expr) -> ast.expr:
        """Return the old builtin, if that is what the name means here."""
        (_, module), *inner = self._scopes
        visible = [names for scope, names in inner if not isinstance(scope, ast.ClassDef) or scope is inner[-1][0]]
        if any(name.id in names for names in visible):
            return name
        if module & {name.id, "*"}:  # Only the run can tell whether it is bound yet.
            is_bound_now = call(builtin.is_hidden, ast.Constant(name.id), at=name)
            old = ast.IfExp(is_bound_now, name, old)
        return ast.copy_location(old, name)


def _update_through(operation: Callable[..., object], variable: str, node: ast.AugAssign) -> ast.stmt:
    """Return `x = operation(x, y)()` for `x /= y` or `x %= y`."""
    value = _result(call(operation, ast.Name(variable, ast.Load()), node.value, at=node))
    return ast.copy_location(ast.Assign([node.target], value), node)


def _asks_version(test: ast.expr) -> bool:
    for node in ast.walk(test):
        is_of_sys = isinstance(node, ast.Attribute) and last_name(node.value) == "sys"
        if last_name(node) in _VERSION_NAMES or (is_of_sys and last_name(node) in ("version", "hexversion")):
            return True
    return False


def _may_format(operation: ast.operator, right: ast.expr) -> bool:
    """Return whether this is a `%` that may put a float or bytes into a template. `i % 100` can't."""
    return isinstance(operation, ast.Mod) and not (isinstance(right, ast.Constant) and isinstance(right.value, int))


def _shown(argument: ast.expr) -> ast.expr:
    """Return an argument of `print` or `six.text_type`, made to read as it did in Python 2."""
    if isinstance(argument, (ast.Starred, ast.Constant)):
        return argument
    return call(shown, argument, at=argument)


def _from_table(table: str, name: str) -> ast.expr:
    return ast.Attribute(helper_at(builtin.__name__, table), name, ast.Load())


def _result(function: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(function, [], []), function)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
