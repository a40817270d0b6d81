"""Works out the values of simple expressions in a module's source, without running it.

Two kinds of expression decide what a script imports: folders that it adds to `sys.path`, such as
`os.path.join(os.path.dirname(__file__), "lib")`, and conditions, such as `sys.platform == "darwin"`. Only the
functions in this module's tables are ever called, and none of them changes anything.
"""

from __future__ import annotations

import ast
import collections
import functools
import operator
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any, Callable

from ...core.source import names
from ...core.source.source import Source
from .hints import Hints, position
from .options import ScriptOptions, Unknown

# What is the same in every run on this machine. A script for Python 2 is told the truth about the version, too.
_FACTS: dict[str, object] = {
    "os.curdir": os.curdir,
    "os.name": os.name,
    "os.pardir": os.pardir,
    "os.path.curdir": os.curdir,
    "os.path.pardir": os.pardir,
    "os.path.sep": os.sep,
    "os.sep": os.sep,
    "six.PY2": False,
    "six.PY3": True,
    "sys.hexversion": sys.hexversion,
    "sys.platform": sys.platform,
    "sys.version": sys.version,
    "sys.version_info": tuple(sys.version_info),
    "sys.version_info.major": sys.version_info.major,
    "sys.version_info.minor": sys.version_info.minor,
    "typing.TYPE_CHECKING": False,
}
_PATH_FUNCTIONS = ("abspath", "basename", "dirname", "expanduser", "join", "normpath", "realpath", "split")
_FUNCTIONS: dict[str, Callable[..., object]] = {
    **{f"os.path.{name}": getattr(os.path, name) for name in _PATH_FUNCTIONS},
    "builtins.int": int,
    "builtins.str": str,
    "os.getcwd": os.getcwd,
    "pathlib.Path": Path,
    "pathlib.Path.cwd": Path.cwd,
    "platform.python_version": platform.python_version,
    "platform.python_version_tuple": platform.python_version_tuple,
    "platform.system": platform.system,
}
_METHODS = {"absolute", "as_posix", "endswith", "joinpath", "lower", "resolve", "rsplit", "split", "startswith"}
_OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Div: operator.truediv,
    ast.Eq: operator.eq,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Not: operator.not_,
    ast.NotEq: operator.ne,
    ast.NotIn: lambda item, items: item not in items,
    ast.USub: operator.neg,
}
_PLAIN_FIELD = re.compile(r"%s|\{\}")


class Constants:
    """The values that are known in one module. `assign` is told of each assignment, in the order in which they run."""

    def __init__(self, source: Source, options: ScriptOptions, script: Path, hints: Hints) -> None:
        self._hinted = hints.values
        self._source = source
        self._options = options
        self._facts = {**_FACTS, "sys.argv": (str(script),), "sys.path": (str(script.parent),)}
        self._variables: dict[str, object] = {}
        self._is_condition = False
        self._is_fixed = True
        self.aliases = {
            "int": "builtins.int",
            "str": "builtins.str",
            "os": "os",
            "sys": "sys",
            **names.aliases(source.tree),
        }

    def assign(self, name: str, value: ast.expr | None) -> None:
        """Record what a variable now holds. None stands for a value that can't be known."""
        try:
            self._variables[name] = self.value(value)
        except Unknown:
            self._variables.pop(name, None)

    def bind(self, name: str, value: object) -> None:
        self._variables[name] = value

    def value(self, node: ast.AST | None) -> Any:
        """Return the expression's value, or raise `Unknown`."""
        try:
            return self._evaluate(node)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, OSError):
            raise Unknown from None  # The script would fail here too, or we have misread it.

    def decide(self, condition: ast.expr) -> tuple[bool, bool]:
        """Return whether the condition holds, and whether that is so in every run. Raise `Unknown` if we can't tell.

        The result isn't fixed if it rests on the script's arguments, or on a setting that the user may edit.
        """
        self._is_condition = True
        self._is_fixed = True
        try:
            return bool(self.value(condition)), self._is_fixed
        finally:
            self._is_condition = False

    def _evaluate(self, node: ast.AST | None) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if self._hinted and (place := position(self._source, node)) in self._hinted:
            self._is_fixed = False
            return self._hinted[place]
        if isinstance(node, (ast.Name, ast.Attribute)) and (name := names.resolve(node, self.aliases)) in self._facts:
            if self._is_condition and name in ("sys.argv", "sys.path"):
                raise Unknown  # We know only their first items.
            return self._facts[name]
        if isinstance(node, ast.Name):
            return self._variable(node.id)
        if isinstance(node, ast.Attribute):
            return self._attribute(node)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, (ast.Tuple, ast.List)):
            return tuple(self._evaluate(item) for item in node.elts)
        if isinstance(node, ast.Subscript):
            return self._evaluate(node.value)[self._evaluate(node.slice)]
        if isinstance(node, ast.Slice):
            bounds = (node.lower, node.upper, node.step)
            return slice(*(bound and self._evaluate(bound) for bound in bounds))
        if isinstance(node, ast.JoinedStr):
            return "".join(str(self._evaluate(part)) for part in node.values)
        if type(node).__name__ in ("Index", "FormattedValue"):  # Python 3.8 wraps a subscript in an Index.
            return self._evaluate(vars(node)["value"])
        return self._operation(node)

    def _operation(self, node: ast.AST | None) -> Any:
        if isinstance(node, ast.BoolOp):
            return self._and_or(node)
        if isinstance(node, ast.UnaryOp):
            return _OPERATORS[type(node.op)](self._evaluate(node.operand))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            values = self._evaluate(node.right)
            return _fill(self._evaluate(node.left), values if isinstance(values, tuple) else (values,))
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](self._evaluate(node.left), self._evaluate(node.right))
        if isinstance(node, ast.Compare):
            operands = [self._evaluate(each) for each in (node.left, *node.comparators)]
            comparisons = zip(node.ops, operands, operands[1:])
            return all(_OPERATORS[type(kind)](left, right) for kind, left, right in comparisons)
        raise Unknown

    def _and_or(self, node: ast.BoolOp) -> Any:
        """In a condition, one operand may settle the result although another is unknown."""
        settling = isinstance(node.op, ast.Or)
        has_unknown = False
        for operand in node.values:
            try:
                value = self.value(operand)
            except Unknown:
                if not self._is_condition:
                    raise
                has_unknown = True
                continue
            if bool(value) == settling:
                return value
        if has_unknown:
            raise Unknown
        return value

    def _variable(self, name: str) -> object:
        if name == "__name__":
            return self._source.module
        if name == "__file__":
            return str(self._source.path)
        if self._is_condition:
            # Which of several assignments ran last is more than we follow, and a list may have grown since.
            if self._stores[name] != 1 or isinstance(self._variables[name], tuple):
                raise Unknown
            self._is_fixed = False
        return self._variables[name]

    def _attribute(self, node: ast.Attribute) -> object:
        if node.attr in ("parent", "parents") and not self._options.holds_arguments(node.value):
            return getattr(self._evaluate(node.value), node.attr)
        if self._options.holds_arguments(node.value) and not self._stores[f".{node.attr}"]:
            self._is_fixed = False
            return self._options.value(node.attr)
        raise Unknown

    def _call(self, node: ast.Call) -> object:
        name = names.resolve(node.func, self.aliases)
        method = getattr(node.func, "attr", None)
        if node.keywords or (name not in _FUNCTIONS and method not in (*_METHODS, "format")):
            raise Unknown
        arguments = tuple(self._evaluate(argument) for argument in node.args)
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*arguments)
        owner = self._evaluate(vars(node.func)["value"])
        if method == "format":
            return _fill(owner, arguments)
        return getattr(owner, str(method))(*arguments)

    @functools.cached_property
    def _stores(self) -> collections.Counter[str]:
        """How many places assign each variable, and each attribute under ".name"."""
        counts: collections.Counter[str] = collections.Counter()
        for node in ast.walk(self._source.tree):
            if isinstance(node, ast.arg):
                counts[node.arg] += 2  # Each call assigns it.
            elif isinstance(node, ast.For) and isinstance(node.target, ast.Name):
                counts[node.target.id] += 2  # Each pass assigns it.
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                counts[node.id] += 1
            elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
                counts[f".{node.attr}"] += 1
        return counts


def _fill(template: str, values: tuple[object, ...]) -> str:
    """Format a text whose fields are all a bare `%s` or `{}`."""
    pieces = _PLAIN_FIELD.split(template)
    if len(pieces) != len(values) + 1:
        raise Unknown
    return "".join(f"{piece}{value}" for piece, value in zip(pieces, (*values, "")))
