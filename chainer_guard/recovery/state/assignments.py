"""Saves what the training's own code assigns outside the script: in libraries, and in the environment.

    if epoch == 10:
        F.dropout = lambda x, ratio=0.5: x
        os.environ["PHASE"] = "fine-tuning"

Each is compared with its value before the first step, and a snapshot holds only those that differ. A checkpoint can
set only a name that the script's code sets too.
"""

from __future__ import annotations

import dis
import functools
import os
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator

from ...core.source import bytecode
from ...core.source.ownership import is_own_namespace
from .kinds import MISSING, Unsavable, class_name, is_incidental
from .references import References, named_in
from .variables import inner_code, texts_in

_ENVIRONMENT = "os.environ"


class Assignments:
    """The assignments of one training, by keys such as "chainer.functions dropout" and "os.environ PHASE"."""

    def __init__(self) -> None:
        # Each module and class that the code reaches, with the attributes that it had, by name.
        self._owners: dict[str, tuple[Any, dict[str, Any]]] = {}
        self._first_environment: dict[str, str] | None = None
        self._assigned_names: set[str] = set()
        self._texts: set[str] = set()
        """The texts in the code and its globals, which are all that may name a variable of the environment."""
        self._computes_names = False
        """Whether the code may set a variable of the environment whose name is none of those texts."""
        self._seen_code: dict[int, tuple[CodeType, str]] = {}

    def watch(self, references: References) -> None:
        """Begin to watch whatever the training's code has been found to reach."""
        if references.code.keys() <= self._seen_code.keys():
            return
        self._seen_code.update(references.code)
        for code, _ in references.code.values():
            self._assigned_names |= _attributes_assigned_in(code)
        for name, owner in _libraries_owners(references):
            if name not in self._owners:
                self._owners[name] = owner, dict(vars(owner))
        if "environ" in references.names:
            self._watch_environment(references)

    def _watch_environment(self, references: References) -> None:
        if self._first_environment is None:
            self._first_environment = dict(os.environ)
        for code, _ in references.code.values():
            self._texts.update(texts_in(code))
            self._computes_names |= _sets_computed_variable(code)
        for namespace in references.globals.values():
            self._texts.update(value for value in named_in(namespace, references.names).values() if type(value) is str)

    def changed(self) -> dict[str, Any]:
        """Return the values that differ from the first ones. A variable that has left the environment is None."""
        values: dict[str, Any] = {}
        for owner_name, (owner, first) in self._owners.items():
            attributes = vars(owner)
            for name in attributes.keys() & self._assigned_names:
                value = attributes[name]
                if value is not first.get(name, MISSING) and _may_be_the_scripts(value):
                    values[f"{owner_name} {name}"] = value
        if self._first_environment is not None:
            for name, _ in os.environ.items() ^ self._first_environment.items():
                key = f"{_ENVIRONMENT} {name}"
                if name in self._texts:
                    values[key] = os.environ.get(name)
                elif self._computes_names:  # Otherwise a library has set it for itself, and it may be a secret.
                    values[key] = Unsavable("the training sets variables in os.environ under names that it computes")
        return dict(sorted(values.items()))

    def put(self, key: str, value: Any) -> bool:
        """Make a saved assignment again. Return False, and do nothing, if the script's code can't have made it."""
        owner_name, _, name = key.partition(" ")
        if owner_name == _ENVIRONMENT and name in self._texts:
            _set_variable(name, value)
            return True
        if owner_name == _ENVIRONMENT:
            return os.environ.get(name) == value
        if owner_name in self._owners and name in self._assigned_names:
            setattr(self._owners[owner_name][0], name, value)
            return True
        return False

    def undo(self, key: str) -> None:
        owner_name, _, name = key.partition(" ")
        if owner_name == _ENVIRONMENT and self._first_environment is not None:
            _set_variable(name, self._first_environment.get(name))
            return
        owner, first = self._owners[owner_name]
        if name in first:
            setattr(owner, name, first[name])
        elif name in vars(owner):
            delattr(owner, name)


def is_assignment(key: str) -> bool:
    return " " in key


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _sets_computed_variable(code: CodeType) -> bool:
    """Return whether code does more with `environ` than to read it, or to use it under a name that it spells out."""
    instructions = bytecode.instructions_of(code)
    for first, second, third in zip(instructions, instructions[1:], instructions[2:]):
        if first.argval != "environ" or not first.opname.startswith("LOAD_"):
            continue
        is_read = second.argval in ("copy", "get", "items", "keys") or second.opname.startswith(("COMPARE", "CONTAINS"))
        is_spelt = second.opname == "LOAD_CONST" and third.opname.endswith("_SUBSCR")
        is_spelt |= second.argval in ("pop", "setdefault") and third.opname == "LOAD_CONST"
        if not (is_read or is_spelt):
            return True
    return any(map(_sets_computed_variable, inner_code(code)))


def _may_be_the_scripts(value: Any) -> bool:
    """Return whether the script may have assigned a library's new attribute. Imports and our patches set some too."""
    namespace = value.__globals__ if type(value) is FunctionType else {}
    is_ours = str(namespace.get("__name__")).startswith("chainer_guard.")
    return not (is_ours or issubclass(type(value), ModuleType) or is_incidental(value))


def _libraries_owners(references: References) -> Iterator[tuple[str, Any]]:
    """Yield the modules and classes that aren't the script's, and that its code mentions or has instances of."""
    reached = [*references.parts, *references.used]
    pending = [*reached, *set(map(type, reached))]
    seen = {id(sys)}  # Its streams and hooks belong to the process.
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(type(value), type):
            pending += value.__mro__
            if not is_own_namespace(str(value.__module__)):
                yield class_name(value), value
        elif type(value) is ModuleType and not is_own_namespace(value.__name__):
            pending += named_in(vars(value), references.names).values()
            yield value.__name__, value


@functools.lru_cache(maxsize=4096)
def _attributes_assigned_in(code: CodeType) -> set[str]:
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_ATTR"}
    if "setattr" in code.co_names:
        names |= texts_in(code)
    return names.union(*map(_attributes_assigned_in, inner_code(code)))
