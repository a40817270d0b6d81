"""Finds everything that a training's code can reach: through attributes, containers, closures, globals and classes.

The walk goes on to the end, however deep or long that is. It calls none of the script's code.
"""

from __future__ import annotations

import argparse
import collections
import functools
import gc
import itertools
import sys
import types
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import chainer

from ...core.source.ownership import is_own_module, is_own_namespace, is_stock
from . import streams
from .kinds import ATOMS, CONTAINERS, LRU_CACHE, is_users, rules_for
from .members import all_attributes, cells_of, own_dict
from .variables import names_in, texts_in, variables_of

# The items of a longer container are taken for samples: they are used by its owner, but are no part of it.
_FEW_ITEMS = 16
# A longer container is searched level by level, which is quicker, for whatever in it isn't plain data.
_ITEMS_WALKED_SINGLY = 512
_RUN_THE_SCRIPTS_CODE = (chainer.dataset.Iterator, chainer.training.Updater)
_ENTRY_POINTS = ("get_example", "__getitem__", "__call__")


class Leads(NamedTuple):
    """What one object refers to. The three sorts are visited in this order.

    The order matters because checkpoints number a dataset's random generators by it.
    """

    parts: Iterable[Any] = ()
    """What it is made of."""
    used: Iterable[Any] = ()
    """Its classes, modules, globals and samples."""
    remote: Iterable[Any] = ()
    """What lies within iterators, libraries' objects, very long containers and modules that a function imports."""


class References:
    """Every object that `roots` can reach, each once.

    `members_of` may give an object's parts in place of the usual rules, or return None to leave it to them.
    """

    def __init__(self, roots: Iterable[Any], members_of: Callable[[Any], Iterable[Any] | None]) -> None:
        self.names: set[str] = set()
        """The globals and attributes that the user's code mentions."""
        self.globals: dict[int, dict[str, Any]] = {}
        """The namespaces of the user's modules that were reached, by id."""
        self.code: dict[int, tuple[types.CodeType, str]] = {}
        """The user's code that was reached, by id, with the name of its package."""
        self._members_of = members_of
        self._seen: dict[int, Any] = {}
        self._scopes: list[Any] = []
        self._used: list[Any] = []
        self._remote: list[Any] = []
        self.parts = list(self._walk(list(roots)))
        """What the roots are made of, depth first."""
        self.used: list[Any] = []
        """All the rest."""
        while pending := self._pending():
            self.used += self._walk(pending)

    def _walk(self, values: list[Any]) -> Iterator[Any]:
        stack = values[::-1]
        while stack:
            value = stack.pop()
            if self._is_new(value):
                self._seen[id(value)] = value
                yield value
                stack += list(self._parts_of(value))[::-1]

    def _is_new(self, value: Any) -> bool:
        return type(value) not in ATOMS and id(value) not in self._seen

    def _pending(self) -> list[Any]:
        # Which attributes of a module or a class matter is known only once the code that uses it has been seen.
        named = (value for scope in self._scopes for value in named_in(vars(scope), self.names).values())
        pending = list(filter(self._is_new, [*self._used, *named]))
        self._used = []
        if not pending:
            pending = self._remote or self._constructors()
            self._remote = []
        return pending

    def _constructors(self) -> list[Any]:
        """Return each `__init__` that the training may call, because its code mentions the class."""
        classes = [scope for scope in self._scopes if isinstance(scope, type) and scope.__name__ in self.names]
        methods = [vars(base).get("__init__") for cls in classes for base in cls.__mro__ if is_users(base)]
        return list(filter(self._is_new, methods))

    def _parts_of(self, value: Any) -> Iterable[Any]:
        cls: Any = type(value)
        if is_users(cls):
            self._used.append(cls)
        members = self._members_of(value)
        if members is not None:
            return members
        leads = _rule_for(cls)(self, value)
        self._used += leads.used
        self._remote += leads.remote
        return leads.parts

    def _container(self, container: Any) -> Leads:
        items = list(dict.values(container) if isinstance(container, dict) else container)
        attributes = own_dict(container).values()
        if isinstance(container, collections.defaultdict):
            self._remote.append(container.default_factory)
        if not isinstance(container, (list, tuple, dict)):
            return Leads(remote=_not_plain_data(items))
        if len(items) <= _FEW_ITEMS or _acts(items[0]):
            return Leads(items, attributes)
        if len(items) <= _ITEMS_WALKED_SINGLY:
            return Leads(used=[*items, *attributes])
        return Leads(used=attributes, remote=_not_plain_data(items))

    def _function(self, function: Any) -> Leads:
        mentioned = (function.__globals__.get(name) for name in function.__code__.co_names)
        generators = [value for value in mentioned if rules_for(type(value)).kind == "generator"]
        parts = [*cells_of(function).values(), *(function.__defaults__ or ()), *generators]
        if not is_own_namespace(function.__module__):
            return Leads(parts, [getattr(function, "__wrapped__", None)])
        from_code = self._own_code(function.__code__, function.__globals__)
        extras = [*(function.__kwdefaults__ or {}).values(), *vars(function).values()]
        return Leads(parts, [*extras, *from_code.used], from_code.remote)

    def _frame(self, frame: types.FrameType) -> Leads:
        variables = [] if frame.f_locals is frame.f_globals else list(variables_of(frame).values())
        if not is_own_namespace(frame.f_globals.get("__name__")):
            return Leads(variables)
        return self._own_code(frame.f_code, frame.f_globals)._replace(parts=variables)

    def _own_code(self, code: types.CodeType, namespace: dict[str, Any]) -> Leads:
        names = names_in(code)
        if "globals" in names:  # As in `globals()["rate"]`.
            names |= texts_in(code) & namespace.keys()
        self.names |= names
        self.globals[id(namespace)] = namespace
        self.code[id(code)] = code, namespace.get("__package__") or ""
        imported_inside = sorted(name for name in names & sys.modules.keys() if name not in namespace)
        modules = [sys.modules[name] for name in imported_inside if name != "__main__" and is_own_module(name)]
        return Leads(used=named_in(namespace, names).values(), remote=modules)

    def _stream(self, stream: Any) -> Leads:
        return Leads(used=[getattr(stream, "gi_frame", None)], remote=streams.drawn_from(stream))

    def _class(self, cls: type) -> Leads:
        if not is_own_namespace(cls.__module__):
            return Leads()
        self._scopes.append(cls)
        members = [member for name, member in vars(cls).items() if name != "__init__"]
        return Leads(used=[*cls.__bases__, *members])

    def _module(self, module: types.ModuleType) -> Leads:
        if is_own_namespace(module.__name__):
            self._scopes.append(module)
            self.globals[id(vars(module))] = vars(module)
        return Leads()

    def _instance(self, value: Any) -> Leads:
        cls = type(value)
        if hasattr(cls, "__self__"):  # It is a bound method.
            return Leads([value.__self__], [getattr(value, "__func__", None)])
        if not (is_stock(cls) or is_own_namespace(cls.__module__) or issubclass(cls, chainer.dataset.DatasetMixin)):
            # Our own iterators and updaters lead to the script's dataset, converter and loss function.
            is_open = rules_for(cls).kind == "foreign" or issubclass(cls, _RUN_THE_SCRIPTS_CODE)
            return Leads(remote=all_attributes(value).values() if is_open else ())
        methods = (getattr(cls, name, None) for name in _ENTRY_POINTS)
        parts = [*own_dict(value).values(), *(method for method in methods if not is_stock(method))]
        return Leads(parts, all_attributes(value).values() if rules_for(cls).slots else ())


_Rule = Callable[[References, Any], Leads]
_RULES: tuple[tuple[Any, _Rule], ...] = (
    ((list, tuple, dict, set, frozenset, collections.deque), References._container),
    (types.FunctionType, References._function),
    (types.FrameType, References._frame),
    (tuple(streams.CLASSES), References._stream),
    (type, References._class),
    (types.ModuleType, References._module),
    (functools.partial, lambda _, partial: Leads([partial.func, partial.args, partial.keywords])),
    (LRU_CACHE, lambda _, cache: Leads(remote=[vars(cache).get("__wrapped__")])),
    ((staticmethod, classmethod), lambda _, method: Leads(used=[method.__func__])),
    (property, lambda _, attribute: Leads(used=[attribute.fget], remote=[attribute.fset])),
    ((argparse.Namespace, types.SimpleNamespace), lambda _, namespace: Leads(used=vars(namespace).values())),
    (object, References._instance),
)


@functools.lru_cache(maxsize=4096)
def _rule_for(cls: type) -> _Rule:
    return next(rule for classes, rule in _RULES if issubclass(cls, classes))


def named_in(namespace: Any, names: set[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in sorted(names & namespace.keys()) if not name.startswith("__")}


def _acts(value: Any) -> bool:
    """Return whether a value does something, as a function, a dataset or a random generator does."""
    cls = type(value)
    rules = rules_for(cls)
    is_dataset = hasattr(cls, "__getitem__") and (rules.may_be_data or cls.__module__.startswith("chainer.data"))
    return is_dataset or callable(value) or rules.kind == "generator"


def _not_plain_data(items: list[Any]) -> list[Any]:
    """Return whatever lies within these items and is no number, text, array, container or record of those."""
    found: dict[int, Any] = {}
    seen: set[int] = set()
    # The garbage collector has already worked out that most samples refer to nothing of interest.
    while items := list(filter(gc.is_tracked, items)):
        unseen = {id(item): item for item in items if id(item) not in seen}
        seen.update(unseen)
        classes = set(map(type, unseen.values()))
        passive = {cls for cls in classes if _only_holds_values(cls)}
        is_passive = list(map(passive.__contains__, map(type, unseen.values())))
        if passive != classes:
            found.update(item for item, skipped in zip(unseen.items(), is_passive) if not skipped)
        items = gc.get_referents(*itertools.compress(unseen.values(), is_passive))
    return list(found.values())


def _only_holds_values(cls: type) -> bool:
    rules = rules_for(cls)
    return rules.kind in CONTAINERS or (rules.kind == "object" and rules.may_be_data)
