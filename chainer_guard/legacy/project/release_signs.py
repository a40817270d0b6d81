"""Finds what a module's source shows of the release of Chainer that it was written for.

    with self.init_scope():        works since Chainer 2
    F.dropout(x, train=True)       worked until Chainer 2

Each such line is a `ReleaseSign`, and `release` weighs them. A name that the project defines itself is no sign, and nor
is any name in code that tests which release it is running on.
"""

from __future__ import annotations

import ast
import functools
import re
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple

from ...core.source import names
from ...core.source.names import last_name, words_in
from ..chainer import table
from ..chainer.signatures import REMOVED, SIGNATURES, VARIABLE, OldSignature
from ..eras import Release

# What a release brought. A name with a dot in front is an attribute of anything.
_NEW = {
    (1, 9): "chainer.initializers",
    (1, 11): "chainer.training chainer.iterators chainer.dataset chainer.datasets chainer.report chainer.reporter",
    (1, 15): ".cleargrads",
    (2, 0): "chainer.using_config chainer.config chainer.global_config chainer.configuration chainer.Parameter "
    "chainer.variable.Parameter chainer.should_use_cudnn chainer.links.StatelessGRU chainer.optimizer.UpdateRule "
    ".init_scope .disable_update .enable_update .update_rule .register_persistent",
    (3, 0): "chainer.FunctionNode chainer.function_node chainer.grad chainer.as_variable",
    (4, 0): "chainer.backends chainer.optimizer_hooks chainer.Sequential chainer.training.updaters.StandardUpdater",
    (5, 0): "chainer.backend chainer.get_dtype chainer.LinkHook chainer.distributions chainer.links.Convolution1D "
    "chainer.links.Convolution3D chainer.iterators.OrderSampler",
    (6, 0): "chainer.get_device chainer.using_device chainer.dataset.converter chainer.link_hooks chainerx",
    (7, 0): "chainer.dataset.tabular chainer.dataset.TabularDataset chainer.as_array",
}
_SINCE = {name: release for release, words in _NEW.items() for name in words.split()}
_GONE = {row.name: row for row in table.ROWS if row.library == "chainer" and not row.keyword and not row.is_member}
_GONE_MEMBERS = {row.attribute: row for row in table.NAMES if row.is_member}
_ERRORS_OF_ANOTHER_RELEASE = {"ImportError", "AttributeError", "TypeError", "ValueError"}


def _short(name: str) -> tuple[str, str]:
    """Return the package and the last part of a name. A function has several full names, which share those."""
    parts = name.split(".")
    return parts[1] if parts[1:2] in (["functions"], ["links"]) else "", parts[-1]


_CALLS = {_short(row.name): row for row in (VARIABLE, *SIGNATURES) if row.removed}


class ReleaseSign(NamedTuple):
    """One line that works only `since` a release, or only `until` one."""

    path: Path
    line: int
    what: str
    since: Release | None = None
    until: Release | None = None
    #: False if newer code could have this line too, and mean something else.
    is_certain: bool = True
    #: What one writes today, for what the table of removed names can't match by a name or a keyword.
    remedy: str = ""

    @property
    def reason(self) -> str:
        return f"{self.path.name}:{self.line} {self.what}"


def signs(modules: Mapping[Path, ast.Module]) -> list[ReleaseSign]:
    """Return the signs of each module in turn, in the order of their lines."""
    defined = {
        getattr(node, "name", None) or last_name(node)
        for tree in modules.values()
        for node in names.walk(tree)
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) or _is_stored_in_self(node)
    }
    reads_version = any(map(_reads_chainers_version, modules.values()))
    readers = (_SignReader(path, tree, defined, reads_version) for path, tree in modules.items())
    return [sign for reader in readers for sign in sorted(reader.signs(), key=lambda sign: sign.line)]


def _reads_chainers_version(tree: ast.Module) -> bool:
    words = words_in(tree)
    return "chainer" in words and not words.isdisjoint(("__version__", "get_distribution"))


def _is_probe(node: ast.AST, reads_version: bool) -> bool:
    """Return whether it is code that chooses between releases, and so may name things of either.

    A `try` around a whole loop is no such code. Nor is `if model_version == 2`, unless the project `reads_version`
    from Chainer somewhere.
    """
    if isinstance(node, ast.Try):
        has_loop = any(isinstance(each, (ast.For, ast.While)) for each in node.body)
        caught = names.used(handler.type for handler in node.handlers if handler.type)
        return not has_loop and not caught.isdisjoint(_ERRORS_OF_ANOTHER_RELEASE)
    if not isinstance(node, (ast.If, ast.IfExp)):
        return False
    tested = " ".join(words_in(node.test)).lower()
    return "hasattr" in tested or ("version" in tested and (reads_version or "chainer" in tested))


def _asks_for_chainer_2(node: ast.AST) -> bool:
    """Return whether this is a test such as `chainer.__version__[0] == "2"`, from the move away from Chainer 1."""
    is_equality = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq)
    is_test = is_equality or (isinstance(node, ast.Call) and last_name(node.func) == "startswith")
    return is_test and {"chainer", "__version__", "2"} <= {word.rstrip(".") for word in words_in(node)}


class _SignReader:
    """Finds the signs in one module. `defined` are the names of the project's own functions and attributes."""

    def __init__(self, path: Path, tree: ast.Module, defined: set[str], reads_version: bool) -> None:
        self._path = path
        self._tree = tree
        self._defined = defined
        self._reads_version = reads_version
        self._bound_to = functools.lru_cache(maxsize=None)(self._find_bound_to)
        self._known = names.aliases(tree)
        self._nodes = list(names.walk(tree))

    def signs(self) -> Iterator[ReleaseSign]:
        probing = {
            line
            for node in self._nodes
            if _is_probe(node, self._reads_version)
            for line in range(node.lineno, node.end_lineno + 1)  # type: ignore[attr-defined]
        }
        for sign in (*self._names(), *self._attributes(), *self._calls(), *self._classes()):
            if sign.line not in probing:
                yield sign
        for node in filter(_asks_for_chainer_2, self._nodes):
            yield self._old(node, "takes any release but 2 for 1", 3, is_certain=False)

    def _old(
        self, node: ast.AST, what: str, major: int | str, is_certain: bool = True, remedy: str = ""
    ) -> ReleaseSign:
        """Return the sign of a line that works only before this major release."""
        return ReleaseSign(self._path, vars(node)["lineno"], what, None, (int(major), 0), is_certain, remedy)

    def _new(self, node: ast.AST, what: str, release: Release) -> ReleaseSign:
        """Return the sign of a line that works only from this release on."""
        return ReleaseSign(self._path, vars(node)["lineno"], what, since=release)

    def _names(self) -> Iterator[ReleaseSign]:
        for name, node in names.dotted_names(self._tree):
            if name in _SINCE:
                yield self._new(node, f"uses {name}", _SINCE[name])
            elif name in _GONE:
                yield self._old(node, f"uses {name}", _GONE[name].release)

    def _attributes(self) -> Iterator[ReleaseSign]:
        """Yield the signs among methods and attributes, whose owner the source doesn't show."""
        called = {node.func for node in self._nodes if isinstance(node, ast.Call)}
        for node in self._nodes:
            if isinstance(node, ast.FunctionDef) and node.name in ("update_one_cpu", "update_one_gpu"):
                yield self._old(node, f"defines {node.name}", 2, is_certain=False)
            if not isinstance(node, ast.Attribute) or names.resolve(node, self._known):
                continue
            is_stored = isinstance(node.ctx, ast.Store)
            of_self = last_name(node.value) == "self"
            if f".{node.attr}" in _SINCE:
                yield self._new(node, f"uses {node.attr}", _SINCE[f".{node.attr}"])
            elif node.attr in _GONE_MEMBERS and self._is_chainers(node, node in called):
                yield self._old(node, f"uses {node.attr}", 2)
            elif is_stored and not of_self and node.attr in ("current_position", "is_new_epoch"):
                if node.attr not in self._defined:
                    yield self._old(node, f"sets an iterator's {node.attr}", 6, remedy="Call its reset().")
            elif node.attr == "array" and not is_stored and node not in called and "array" not in self._defined:
                if last_name(node.value) not in ("xp", "np", "numpy", "cupy", "cp"):
                    yield self._new(node, "uses a Variable's array", (3, 0))
            elif node.attr == "new_epoch" and node in called and self._uses("Trainer") and not self._uses("auto"):
                remedy = "Pass auto_new_epoch=False to the updater."
                yield self._old(node, "calls new_epoch beside a Trainer", 5, is_certain=False, remedy=remedy)

    def _is_chainers(self, node: ast.Attribute, is_called: bool) -> bool:
        """Return whether the attribute is Chainer's. `args.weight_decay` and a project's own `clip_grads` aren't."""
        if node.attr == "volatile":
            return (
                isinstance(node.ctx, ast.Load) and "volatile" not in self._defined and last_name(node.value) != "args"
            )
        return (is_called or node.attr.startswith("has_")) and node.attr not in self._defined

    def _uses(self, name: str) -> bool:
        return any(name == last_name(node) or name in (getattr(node, "arg", "") or "") for node in self._nodes)

    def _calls(self) -> Iterator[ReleaseSign]:
        for node in self._nodes:
            if not isinstance(node, ast.Call):
                continue
            name = names.resolve(node.func, self._known) or ""
            keywords = {keyword.arg for keyword in node.keywords}
            if name.startswith("chainer."):
                yield from self._arguments(node, name)
            elif "invoke_before_training" in keywords and last_name(node.func) == "extend":
                yield self._old(node, "passes invoke_before_training=", 3)
            elif "test" in keywords and self._is_link(node.func, "BatchNormalization", r"bn|norm"):
                yield self._old(node, "passes test= to a link", 2, is_certain=False, remedy=REMOVED["test"])
            elif "train" in keywords and self._is_link(node.func, "NStep|CaffeFunction"):
                yield self._old(node, "passes train= to a link", 2, is_certain=False, remedy=REMOVED["train"])

    def _arguments(self, call: ast.Call, name: str) -> Iterator[ReleaseSign]:
        """Yield the signs among the arguments of a call to one of Chainer's functions or classes."""
        row = _CALLS.get(_short(name))
        callee = name.rpartition(".")[2]
        if _short(name) == ("links", "Linear") and len(call.args) == 1 and not call.keywords:
            yield self._new(call, "leaves out the input's size", (2, 0))
        if row is None:
            return
        for keyword in call.keywords:
            if keyword.arg in row.removed:
                yield self._old(call, f"passes {keyword.arg}= to {callee}", row.removed_in(keyword.arg))
        # The place of the first argument that has changed. A call of a class doesn't pass `self`.
        first = row.kept
        if row.target.endswith(".__init__"):
            first -= 1
        if len(call.args) > first and row.rest[0] in row.removed and _is_old_argument(row, call.args[first]):
            what = f"passes {row.rest[0]} to {callee} by position"
            is_certain = row.rest[0] != "wscale" or isinstance(call.args[first], ast.Constant)
            yield self._old(call, what, row.removed_in(row.rest[0]), is_certain=is_certain, remedy=REMOVED[row.rest[0]])

    def _is_link(self, callee: ast.expr, classes: str, usual_names: str = "") -> bool:
        """Return whether a link of these classes seems to be called. `classes` and `usual_names` are patterns."""
        bound = self._bound_to(classes)
        is_looked_up = not isinstance(callee, ast.Attribute) and last_name(callee) not in self._defined
        has_usual_name = usual_names and re.search(usual_names, " ".join(words_in(callee)), re.IGNORECASE)
        return bool(bound and (last_name(callee) in bound or has_usual_name or is_looked_up))

    def _find_bound_to(self, classes: str) -> set[str]:
        """Return the names that links of these classes are given. "" stands for those without one."""
        made = {
            node
            for node in self._nodes
            if isinstance(node, ast.Call)
            and re.match(rf"chainer\..*({classes})", names.resolve(node.func, self._known) or "")
        }
        keywords = {node.arg or "" for node in self._nodes if isinstance(node, ast.keyword) and node.value in made}
        targets = (node.targets[0] for node in self._nodes if isinstance(node, ast.Assign) and node.value in made)
        return {"", *keywords, *map(last_name, targets)} if made else set()

    def _classes(self) -> Iterator[ReleaseSign]:
        """Yield the signs in the project's subclasses of Chainer's classes."""
        for cls in self._nodes:
            bases = [names.resolve(base, self._known) or "" for base in getattr(cls, "bases", ())]
            base = next((each for each in bases if each.startswith("chainer.")), "")
            had_a_number = base.endswith("Updater") or (base.endswith("Evaluator") and "device" not in self._defined)
            for node in ast.walk(cls) if base else ():
                if isinstance(node, ast.Call) and last_name(node.func) == "__init__" and "super" in words_in(node.func):
                    yield from self._arguments(node, base)
                elif isinstance(node, ast.Attribute) and node.attr == "device" and _is_stored_in_self(node):
                    if base.endswith(("Link", "Chain", "ChainList", "StandardUpdater")):
                        until = 7 if base.endswith("Updater") else 6
                        yield self._old(node, "sets self.device", until, remedy="Give the attribute another name.")
                elif base.startswith("chainer.functions.") and getattr(node, "name", "") == "backward_cpu":
                    yield self._old(node, "overrides backward_cpu", 5, remedy="Subclass chainer.Function instead.")
                elif had_a_number and _takes_device_as_number(node):
                    yield self._old(node, "takes device for a number", 6, remedy="Use the Device's xp or use().")


def _is_stored_in_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and last_name(node.value) == "self"


def _is_old_argument(row: OldSignature, argument: ast.expr) -> bool:
    """Return whether an argument is the old one of its place. Today, `nobias` is where `wscale` was."""
    if isinstance(argument, ast.Starred):
        return False
    words = " ".join(words_in(argument)).lower()
    if row.rest[0] == "wscale" and row.rest[1] == "bias":
        if isinstance(argument, ast.Constant):
            return isinstance(argument.value, float) or argument.value not in (None, True, False)
        return isinstance(argument, (ast.Call, ast.BinOp, ast.Name, ast.Attribute)) and bool(
            re.search(r"sqrt|scale|\bw\b", words)
        )
    return row.rest[0] in ("train", "volatile") or (row.rest[0] == "use_cudnn" and "cudnn" in words)


def _takes_device_as_number(node: ast.AST) -> bool:
    """Return whether this is `self.device >= 0`, `cuda.Device(self.device)` or the like."""
    if isinstance(node, ast.Compare) and isinstance(node.comparators[0], (ast.Constant, ast.UnaryOp)):
        is_number = type(getattr(node.comparators[0], "value", 0)) is int
        operands = [node.left] if is_number else []
    elif isinstance(node, ast.Call) and "cuda" in words_in(node.func):
        operands = node.args if last_name(node.func) in ("get_device_from_id", "Device", "to_gpu") else []
    else:
        return False
    return any(isinstance(each, ast.Attribute) and words_in(each) == {"self", "device"} for each in operands)
