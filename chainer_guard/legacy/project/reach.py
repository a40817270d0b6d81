"""Finds which statements of a script's modules run, by walking them roughly in the order in which Python would.

The walk has one round for each degree of `Reach`. The first round starts at the script. It enters a module at its
import, and a function once some statement that it has walked names that function. A block that the round must pass
over, such as the body of `if sys.platform == "darwin"`, is left for a later round. So every statement is walked once,
and its round is its reach:

    def plot():                      # REACHED
        import seaborn               # NEVER: nothing names `plot`
    if args.gpu >= 0:                # REACHED
        import cupy                  # PERHAPS, unless the command line has --gpu 0

Names are matched by their spelling alone, and a condition that can't be worked out counts as both true and false.
"""

from __future__ import annotations

import ast
import collections
import enum
import functools
import re
from pathlib import Path
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence, Union

from ...core.source import names
from ...core.source.source import Source
from .constants import Constants
from .hints import Hints
from .options import ScriptOptions, Unknown
from .search_path import PathChanges

ImportNode = Union[ast.Import, ast.ImportFrom]
_Function = (ast.FunctionDef, ast.AsyncFunctionDef)
# Methods that Chainer or the standard library calls, though the project never names them.
_CALLBACK = re.compile(
    r"__\w+__|(forward|backward|update|init_state|check_type|to_[cg]pu|serialize|get_example)\w*"
    r"|evaluate|finalize|initialize|next|reset|run"
)
_LOOKS_UP_BY_NAME = {"eval", "exec", "getattr", "getmembers", "globals", "locals", "vars", "__dict__"}
_ASKS_WHAT_IS_INSTALLED = re.compile(r"version|find_spec|find_loader", re.IGNORECASE)
# Each takes a module's name and then its file.
_LOADS_PATH = ("SourceFileLoader", "load_source", "spec_from_file_location")
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ANY_ERROR = {"BaseException", "Exception"}


class Reach(enum.IntEnum):
    """How surely a statement runs."""

    REACHED = 0
    # With other arguments or settings, or if the script or a library finds its function by a computed name.
    PERHAPS = 1
    # On another platform, in a function that nothing names, or in a module that is only imported on trial.
    NEVER = 2


class _Surroundings(NamedTuple):
    """Where a statement stands."""

    source: Source
    constants: Constants
    path_changes: PathChanges
    # The functions that the module defines at its top level.
    functions: frozenset[str]
    # Whether the script catches the failure of an import here, and goes on.
    is_tried: bool = False


class ImportSite(NamedTuple):
    """An import statement that the walk has come to."""

    source: Source
    node: ImportNode
    is_tried: bool
    # Whether the way to it leads through a branch whose condition we couldn't work out.
    is_conditional: bool


class Walk:
    """The walk over one script.

    `follow_import` enters the modules of a statement, and returns whether they exist. `follow_files` enters files
    that the script loads by their paths.
    """

    def __init__(
        self,
        script: Path,
        arguments: Sequence[str],
        folders: list[str],
        follow_import: Callable[[ImportSite], bool],
        follow_files: Callable[[Sequence[str]], None],
        hints: Hints,
    ) -> None:
        self.reach = Reach.REACHED
        self.lines: dict[Path, dict[int, Reach]] = collections.defaultdict(dict)
        self._script = script
        self._folders = folders
        self._follow_import = follow_import
        self._follow_files = follow_files
        self._hints = hints
        self._options = ScriptOptions(arguments)
        self._used = set(arguments)
        self._waiting: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)
        self._put_off: dict[Reach, list[Callable[[], None]]] = collections.defaultdict(list)
        self._missing_imports = 0
        self._tried_packages: set[str] = set()
        self._open_conditions = 0

    def enter(self, source: Source, name: str) -> None:
        """Walk a module's own statements. `name` is its `__name__`."""
        constants = Constants(source._replace(module=name), self._options, self._script, self._hints)
        path_changes = PathChanges(self._folders, source, constants)
        functions = frozenset(each.name for each in source.tree.body if isinstance(each, _Function))
        self._walk(source.tree.body, _Surroundings(source, constants, path_changes, functions))

    def use(self, used: Iterable[str]) -> None:
        """Walk the functions and classes of these names, now or once they are defined."""
        for name in used:
            self._used.add(name)
            for work in self._waiting.pop(name, ()):
                work()

    def put_off(self, reach: Reach, work: Callable[[], None]) -> None:
        if reach <= self.reach:
            work()
        else:
            self._put_off[reach].append(work)

    def finish(self) -> None:
        """Make the rounds after the first."""
        for reach in (Reach.PERHAPS, Reach.NEVER):
            self.reach = reach
            for work in self._put_off.pop(self.reach, ()):
                work()
            if self.reach is Reach.NEVER or self._used & _LOOKS_UP_BY_NAME:
                while self._waiting:
                    self.use(list(self._waiting))

    def _when_used(self, name: str, work: Callable[[], None]) -> None:
        if name in self._used:
            work()
        else:
            self._waiting[name].append(work)

    def _walk(self, statements: Sequence[ast.stmt], block: _Surroundings) -> None:
        for index, statement in enumerate(statements):
            self._read_expressions(statement, block)
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._import(statement, block)
            elif isinstance(statement, _Function):
                self._function(statement, block)
            elif isinstance(statement, ast.ClassDef):
                self._class(statement, block)
            elif isinstance(statement, ast.If):
                if self._if(statement, statements[index + 1 :], block):
                    return
            elif isinstance(statement, ast.Try):
                self._try(statement, block)
            elif _leaves(statement):
                self.put_off(Reach.NEVER, functools.partial(self._walk, statements[index + 1 :], block))
                return
            else:
                _follow_assignments(statement, block, self._options)
                is_tried = block.is_tried or _suppresses_import_errors(statement)
                self._walk(list(_inner_statements(statement)), block._replace(is_tried=is_tried))

    def _walk_conditionally(self, statements: Sequence[ast.stmt], block: _Surroundings) -> None:
        """Walk statements that may not run. That also holds for the functions and modules that they lead to."""
        self._open_conditions += 1
        self._walk(statements, block)
        self._open_conditions -= 1

    def _read_expressions(self, statement: ast.stmt, block: _Surroundings) -> None:
        """Take in the names and calls of a statement, but not those of the statements inside it."""
        lines = self.lines[block.source.path]
        lines.setdefault(statement.lineno, self.reach)
        for node in _own_nodes(statement):
            lines.setdefault(getattr(node, "lineno", statement.lineno), self.reach)
            if isinstance(node, ast.Call):
                self._call(node, block)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.use([node.value])
            elif isinstance(node, ast.alias) and node.asname:
                self._when_used(node.asname, functools.partial(self.use, [node.name]))
            elif isinstance(node, ast.Name) and node.id in block.functions:
                self.use([_local_name(node.id, block)])
            elif isinstance(getattr(node, "ctx", None), ast.Load) and (name := names.last_name(node)):
                self.use([name])

    def _call(self, call: ast.Call, block: _Surroundings) -> None:
        self._options.note_call(call)
        if self.reach is not Reach.NEVER:
            block.path_changes.follow_call(call)
        if names.last_name(call.func) in _LOADS_PATH and len(call.args) > 1 and not block.is_tried:
            try:
                path = block.constants.value(call.args[1])
            except Unknown:
                return
            self._follow_files([str(path)])
        if names.last_name(call.func) in ("import_module", "__import__") and call.args:
            try:
                name = block.constants.value(call.args[0])
            except Unknown:
                return  # `named` guesses at such modules.
            if isinstance(name, str) and all(part.isidentifier() for part in name.split(".")):
                self._import(ast.copy_location(ast.Import([ast.alias(name, None)]), call), block)

    def _import(self, node: ImportNode, block: _Surroundings) -> None:
        packages = _packages_of(node)
        is_conditional = self._open_conditions > 0
        # After `try: import cv2`, a condition such as `if has_cv2` stands for that attempt.
        is_tried = block.is_tried or (is_conditional and bool(packages & self._tried_packages))
        if not self._follow_import(ImportSite(block.source, node, is_tried, is_conditional)):
            self._missing_imports += 1
            if block.is_tried:
                self._tried_packages |= packages

    def _function(self, function: ast.FunctionDef | ast.AsyncFunctionDef, block: _Surroundings) -> None:
        walk = self._walk
        if function.name.endswith("_gpu"):  # Such as `forward_gpu`, which Chainer calls only for a GPU's arrays.
            walk = self._walk_conditionally
        body = functools.lru_cache(maxsize=None)(functools.partial(walk, function.body, block._replace(is_tried=False)))
        if _is_registered(function):
            body()
            return
        # The cache sees to it that the body is walked once, whichever of the two names comes first.
        self._when_used(function.name, body)
        self._when_used(_local_name(function.name, block), body)

    def _class(self, definition: ast.ClassDef, block: _Surroundings) -> None:
        self._walk([each for each in definition.body if not isinstance(each, _Function)], block)
        methods = [each for each in definition.body if isinstance(each, _Function)]

        def walk_methods() -> None:
            self._walk(methods, block)
            self.use(method.name for method in methods if _CALLBACK.fullmatch(method.name))
            if any(names.last_name(base) != "object" for base in definition.bases):
                # The base class may be a library's, which calls methods that we don't know.
                self.put_off(Reach.PERHAPS, lambda: self.use(method.name for method in methods))

        if definition.decorator_list:
            walk_methods()
        else:
            self._when_used(definition.name, walk_methods)

    def _if(self, statement: ast.If, following: Sequence[ast.stmt], block: _Surroundings) -> bool:
        """Walk an `if`. Return whether it has also dealt with the statements that follow, which it may skip."""
        try:
            holds, is_fixed = block.constants.decide(statement.test)
        except Unknown:
            # A branch that asks what is installed imports only what it has found.
            is_tried = block.is_tried or any(map(_ASKS_WHAT_IS_INSTALLED.search, names.words_in(statement.test)))
            for branch in (statement.body, statement.orelse):
                self._walk_conditionally(branch, block._replace(is_tried=is_tried))
            return False
        taken = statement.body
        passed = statement.orelse
        if not holds:
            taken, passed = passed, taken
        self._walk(taken, block)
        skips_rest = bool(taken) and _leaves(taken[-1])
        if skips_rest:
            passed = [*passed, *following]
        self.put_off(Reach.NEVER if is_fixed else Reach.PERHAPS, functools.partial(self._walk, passed, block))
        return skips_rest

    def _try(self, statement: ast.Try, block: _Surroundings) -> None:
        fallback = fallback_for_imports(statement)
        missing_before = self._missing_imports
        self._walk(statement.body, block._replace(is_tried=block.is_tried or fallback is not None))
        fails = fallback is not None and self._missing_imports > missing_before
        for handler in statement.handlers:
            reach = Reach.PERHAPS
            if handler is fallback:
                reach = self.reach if fails else Reach.NEVER
            self.put_off(reach, functools.partial(self._walk, handler.body, block))
        self.put_off(Reach.NEVER if fails else self.reach, functools.partial(self._walk, statement.orelse, block))
        self._walk(statement.finalbody, block)


def _follow_assignments(statement: ast.stmt, block: _Surroundings, options: ScriptOptions) -> None:
    if isinstance(statement, ast.For):
        block.path_changes.follow_loop(statement)
    elif isinstance(statement, ast.AugAssign):
        block.path_changes.follow_assignment(statement.target, statement.value)
        if isinstance(statement.target, ast.Name):
            result = ast.BinOp(statement.target, statement.op, statement.value)
            block.constants.assign(statement.target.id, result)
    elif isinstance(statement, ast.Assign):
        for target in statement.targets:
            block.path_changes.follow_assignment(target, statement.value)
            if isinstance(target, ast.Name):
                block.constants.assign(target.id, statement.value)
                options.note_assignment(target.id, statement.value)


def _local_name(name: str, block: _Surroundings) -> str:
    """Return the key for a module's use of its own function. Many modules have a `main`, and each means its own."""
    return f"{block.source.path}:{name}"


def _packages_of(node: ImportNode) -> set[str]:
    if isinstance(node, ast.ImportFrom):
        return {(node.module or "").partition(".")[0]}
    return {alias.name.partition(".")[0] for alias in node.names}


def _leaves(statement: ast.stmt) -> bool:
    """Return whether the statements after this one in its block can't run."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        function = statement.value.func
        is_plain = isinstance(function, ast.Name) or names.last_name(getattr(function, "value", function)) == "sys"
        return is_plain and names.last_name(function) in ("exit", "quit")
    return isinstance(statement, (ast.Raise, ast.Return))


def _suppresses_import_errors(statement: ast.stmt) -> bool:
    words = (names.words_in(item) for item in getattr(statement, "items", ()))
    return any("suppress" in each and each & (_IMPORT_ERRORS | _ANY_ERROR) for each in words)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of a statement outside its inner statements. As in a run, a call's arguments come first."""
    for child in reversed(list(ast.iter_child_nodes(node))):
        if not isinstance(child, ast.stmt):
            yield from _own_nodes(child)
            yield child


def _inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif not isinstance(child, ast.expr):  # Such as a case of `match`.
            yield from _inner_statements(child)


def _is_registered(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Return whether a decorator may call the function, as that of a command-line library does."""
    plain = ("classmethod", "property", "setter", "staticmethod")
    return any(names.last_name(decorator) not in plain for decorator in function.decorator_list)


def fallback_for_imports(statement: ast.Try) -> ast.ExceptHandler | None:
    """Return the handler with which the script goes on if an import in the statement's body fails."""
    starts_with_import = any(isinstance(each, (ast.Import, ast.ImportFrom)) for each in statement.body[:2])
    for handler in statement.handlers:
        caught = names.words_in(handler.type) if handler.type else _ANY_ERROR
        # A catch-all around other work is there to log or to save before the script ends.
        if caught & _IMPORT_ERRORS or (caught & _ANY_ERROR and starts_with_import):
            last = handler.body[-1]
            gives_up = _leaves(last) and not isinstance(last, ast.Return)
            return None if gives_up else handler
    return None
