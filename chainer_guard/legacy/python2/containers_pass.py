"""The pass that makes a Python 2 file's dicts and sets keep Python 2's order. `ordering` has its helpers.

    {"a": 1}              becomes    make_dict({"a": 1}, 1)
    set(words)            becomes    ours(set)(words)
    for key in settings   becomes    for key in in_order(settings)

Where the order can't show, as in `sorted(set(words))` or `word in {...}`, the quicker builtin stays.
"""

from __future__ import annotations

import ast

from ...core import containers
from ...core.source.helpers import call, is_compiled
from ...core.source.names import last_name
from . import ordering

_CLASS_NAMES = frozenset(builtin.__name__ for builtin in containers.BUILTIN_OF.values())
# The methods that scripts take from the class, as in `dict.fromkeys(words)` or `reduce(set.union, groups)`.
_METHODS_OF_CLASS = frozenset({"fromkeys", "union", "intersection", "difference"})
_REMOVES_ITEM = frozenset({"pop", "popitem"})
_IGNORES_ORDER = frozenset({"all", "any", "len"})
# Without a `key`, these have no ties that could show.
_SORTS = frozenset({"max", "min", "sorted"})
_ITERATES = {"chain", "enumerate", "extend", "filter", "iter", "izip", "join", "list", "map", "product", "tuple", "zip"}
_ITERATES |= {"combinations", "cycle", "ifilter", "imap", "islice", "izip_longest", "permutations"}
_GOES_THROUGH = _SORTS | _ITERATES | {"nlargest", "nsmallest"}
# What these return has its order already. Any other call may give a library's dict, or a subclass of dict.
_RETURNS_SEQUENCE = _ITERATES | {"items", "keys", "range", "sorted", "split", "values", "xrange"}


def rewrite(tree: ast.Module) -> set[ast.AST]:
    """Rewrite the module, and return the expressions whose order can't show."""
    rewriter = _ContainerRewriter()
    rewriter.visit(tree)
    return rewriter.in_any_order


class _ContainerRewriter(ast.NodeTransformer):
    """Rewrites one module."""

    def __init__(self) -> None:
        self.in_any_order: set[ast.AST] = set()
        self._is_in_subclass_of_set = False

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        was_in_subclass = self._is_in_subclass_of_set
        self._is_in_subclass_of_set = any(map(_names_set, node.bases))
        self.generic_visit(node)
        self._is_in_subclass_of_set = was_in_subclass
        node.bases = [call(ordering.as_base, base, at=base) if _names_set(base) else base for base in node.bases]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if is_compiled(node):
            return node
        keywords = node.args.kwarg
        is_init = node.name == "__init__"
        # A plain dict forgets a key that is removed, whose slot has decided where the others lie.
        needs_our_dict = keywords is not None and (is_init or _removes_from(keywords.arg, node))
        self.generic_visit(node)
        if keywords is not None and needs_our_dict:
            convert = ordering.keywords_of_init if is_init else ordering.make_dict
            ours = call(convert, ast.Name(keywords.arg, ast.Load()), at=node)
            assignment = ast.Assign([ast.Name(keywords.arg, ast.Store())], ours)
            node.body.insert(ast.get_docstring(node) is not None, ast.copy_location(assignment, node))
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        self.generic_visit(node)
        if node.arg is None:
            node.value = call(ordering.mapping_in_order, node.value, at=node.value)
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        self.generic_visit(node)
        if node in self.in_any_order:
            return node
        return call(ordering.make_dict, node, ast.Constant(len(node.keys)), at=node)

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        self.generic_visit(node)
        return call(ordering.make_dict, node, at=node)

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        if node in self.in_any_order:
            return node
        return call(containers.Python2Set, ast.List(node.elts, ast.Load()), at=node)

    def visit_SetComp(self, node: ast.SetComp) -> ast.AST:
        self.generic_visit(node)
        if node in self.in_any_order:
            return node
        items = ast.copy_location(ast.GeneratorExp(node.elt, node.generators), node)
        return call(containers.Python2Set, items, at=node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if isinstance(node.ops[-1], (ast.In, ast.NotIn)):
            self.in_any_order.add(node.comparators[-1])
        return self.generic_visit(node)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _in_order(node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = last_name(node.func)
        is_builtin = isinstance(node.func, ast.Name)
        ignores_order = is_builtin and (name in _IGNORES_ORDER or (name in _SORTS and not node.keywords))
        if ignores_order and len(node.args) == 1:
            self.in_any_order.add(node.args[0])
        if node in self.in_any_order:
            self.in_any_order.add(node.func)
        self.generic_visit(node)
        if name in ("defaultdict", "map") and node.args:
            node.args[0] = _our_class(node.args[0])
        if is_builtin and name == "dict" and not node.args and [each.arg for each in node.keywords] == [None]:
            # Python 2 merged the mapping of `dict(**mapping)` in as it was.
            node.args = [node.keywords.pop().value]
        if name in _GOES_THROUGH and not ignores_order:
            node.args = [_in_order(argument) for argument in node.args]
        if name == "OrderedDict" and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
            node.args[0] = call(ordering.mapping_in_order, node.args[0], at=node.args[0])
        if name == "OrderedDict" and not node.args and node.keywords and all(each.arg for each in node.keywords):
            keywords = call(ordering.keywords_of_class, at=node)
            keywords.keywords = node.keywords
            node.args = [keywords]
            node.keywords = []
        if node not in self.in_any_order:
            node.func = _our_class(node.func)
        if is_builtin and name == "type" and len(node.args) == 1:
            return call(ordering.builtin, node, at=node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if self._is_in_subclass_of_set and _names_set(node.value) and node.attr not in _METHODS_OF_CLASS:
            node.value = call(ordering.as_base, node.value, at=node.value)  # As in `set.add(self, word)`.
        elif node.attr in _METHODS_OF_CLASS:
            node.value = _our_class(node.value)
        elif node.attr == "most_common":
            node.value = call(ordering.counter_in_order, node.value, at=node.value)
        elif node.attr in _REMOVES_ITEM and isinstance(node.ctx, ast.Load):
            node.value = call(ordering.before_removal, node.value, at=node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Del):
            node.value = call(ordering.before_removal, node.value, at=node.value)
        return node


def _removes_from(name: str, function: ast.FunctionDef) -> bool:
    """Return whether the function removes an item from the variable of this name."""
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute) and node.attr in _REMOVES_ITEM and last_name(node.value) == name:
            return True
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Del) and last_name(node.value) == name:
            return True
    return False


def _names_set(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id in ("set", "frozenset")


def _our_class(node: ast.expr) -> ast.expr:
    """Only the run can tell whether a name such as `set` is still the builtin."""
    if last_name(node) in _CLASS_NAMES:
        return call(ordering.ours, node, at=node)
    return node


def _in_order(node: ast.expr) -> ast.expr:
    may_need_order = isinstance(node, ast.Call) and last_name(node.func) not in _RETURNS_SEQUENCE
    may_be_set = isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Sub, ast.BitAnd, ast.BitOr, ast.BitXor))
    if may_need_order or may_be_set or isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)):
        return call(ordering.in_order, node, at=node)
    return node
