"""Tells whether loading a cache has left the script with other values than building it did.

    pid = os.getpid()
    scale = 1
    if not os.path.exists("features.npy"):
        for name in names:
            ...
        scale = 3

A restart that finds the file has another `pid`, `name` and `scale`. Only `scale` is a reason to build the file again.
The `pid` would differ all the same, and nothing but its own loop reads `name`.
"""

from __future__ import annotations

import ast
import collections
import sys
import urllib.parse
from pathlib import Path
from types import FrameType
from typing import Iterable, Iterator, Mapping

from ...core.source import names, source
from ..state.scopes import SCRIPT
from ..state.variables import is_read_later

# These outlines hold how far the training is, such as the time that it has taken. The set-up doesn't choose them.
_PROGRESS = "progress/"
# These functions give each process another answer, and no restart repeats it.
_UNREPEATED = frozenset(
    {"os.getpid", "os.getppid", "os.times", "os.uname", "platform.node", "platform.uname", "resource.getrusage"}
    | {"socket.getfqdn", "socket.gethostname", "timeit.default_timer"}
    | {"time.clock", "time.monotonic", "time.perf_counter", "time.process_time"}
)
# These functions and methods only convert what they are given.
_CONVERTING = frozenset({"float", "format", "int", "join", "round", "split", "str"})
_LOOPS = (ast.For, ast.While, ast.DictComp, ast.GeneratorExp, ast.ListComp, ast.SetComp)


def matter(then: Mapping[str, str], now: Mapping[str, str], files: Iterable[str]) -> bool:
    """Return whether two set-ups' outlines differ in a way that a cache may explain. `files` are the script's sources.

    A variable that only one of them has isn't compared. Neither is one that holds an object in both, such as a
    dictionary that comes back as an `NpzFile`.
    """
    changed_paths = []
    for path in then.keys() & now.keys():
        outlines = then[path], now[path]
        if then[path] == now[path] or path.startswith(_PROGRESS) or all(each.startswith("<") for each in outlines):
            continue
        if "#" in path or any(each.startswith(("<", "[")) for each in outlines):
            return True  # A container may be in use under another name.
        changed_paths.append([urllib.parse.unquote(part) for part in path.split("/")])
    if not changed_paths:
        return False
    trees = _trees(files)
    changed_names = {parts[-1] for parts in changed_paths if not _is_leftover(parts, trees)}
    return not changed_names <= _unrepeated_names(trees)


def _is_leftover(path: list[str], trees: list[ast.Module]) -> bool:
    """Return whether a path is that of a running frame's variable whose value has gone no further.

    That it is never read again isn't enough. `def step(factor=scale)` has put the value where no outline shows it.
    """
    if len(path) != 3 or path[0] != SCRIPT:
        return False
    _, scope, name = path
    if not trees or any(_is_read_outside_its_loops(tree, name) for tree in trees):
        return False
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if _has_scope(frame, scope):
            frames.append(frame)
        frame = frame.f_back
    return bool(frames) and not any(is_read_later(each, name) for each in frames)


def _is_read_outside_its_loops(node: ast.AST, name: str) -> bool:
    """Return whether some code reads a variable anywhere but in a loop that assigns it, or in the test of an `if`."""
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Load)
    if isinstance(node, _LOOPS) and _assigns(node, name):
        return False
    children = [*node.body, *node.orelse] if isinstance(node, ast.If) else ast.iter_child_nodes(node)
    return any(_is_read_outside_its_loops(child, name) for child in children)


def _assigns(code: ast.AST, name: str) -> bool:
    variables = (node for node in ast.walk(code) if isinstance(node, ast.Name))
    return any(variable.id == name and isinstance(variable.ctx, ast.Store) for variable in variables)


def _has_scope(frame: FrameType, scope: str) -> bool:
    """Return whether a frame is that of a scope such as "module __main__" or "frame 0 main"."""
    code = frame.f_code
    if code.co_name != "<module>":
        return scope.startswith("frame ") and scope.endswith(f" {code.co_name}")
    # A notebook's cell isn't the whole module: the cells after it may use any of the variables.
    is_whole_module = code.co_filename == frame.f_globals.get("__file__")
    return is_whole_module and scope == f"module {frame.f_globals.get('__name__')}"


def _trees(files: Iterable[str]) -> list[ast.Module]:
    try:
        return [source.read(Path(file)).tree for file in files if file.endswith(".py")]
    except (OSError, SyntaxError):  # That file might assign any name, so none can be excused.
        return []


def _unrepeated_names(trees: Iterable[ast.Module]) -> set[str]:
    """Return the variables, attributes and keys that are only ever set from the process id, the host or a timer."""
    assignments: dict[str, list[tuple[ast.expr, dict[str, str]]]] = collections.defaultdict(list)
    bound_otherwise = set()
    for tree in trees:
        aliases = names.aliases(tree)
        for name, value in _bindings(tree):
            if value is None:
                bound_otherwise.add(name)
            else:
                assignments[name].append((value, aliases))
    found: set[str] = set()
    while more := {
        name
        for name in assignments.keys() - bound_otherwise - found
        if all(_is_unrepeated(value, aliases, found) for value, aliases in assignments[name])
    }:
        found |= more
    return found


def _bindings(tree: ast.Module) -> Iterator[tuple[str, ast.expr | None]]:
    """Yield each variable, attribute and key that is given a value, with that value if the statement shows it."""
    nodes = names.walk(tree)
    values = {target: node.value for node in nodes if isinstance(node, ast.Assign) for target in node.targets}
    for node in nodes:
        if isinstance(node, ast.arg):
            yield node.arg, None
        elif isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store):
            yield names.last_name(node), values.get(node)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            for key in ast.walk(node.slice):
                if isinstance(key, ast.Constant):
                    yield str(key.value), values.get(node)
        elif isinstance(node, ast.Dict):
            for written_key, value in zip(node.keys, node.values):
                if isinstance(written_key, ast.Constant):
                    yield str(written_key.value), value


def _is_unrepeated(value: ast.expr, aliases: dict[str, str], known: set[str]) -> bool:
    """Return whether an expression uses an unrepeated function or a `known` name, and calls nothing of the script's."""
    nodes = list(ast.walk(value))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    others = [function for function in functions if names.resolve(function, aliases) not in _UNREPEATED]
    if any(names.last_name(function) not in _CONVERTING for function in others):
        return False
    return len(others) < len(functions) or any(names.last_name(node) in known for node in nodes)
