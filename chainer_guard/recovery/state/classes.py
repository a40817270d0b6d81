"""Finds the class that a node names, among those that the process already has and that may be made blank."""

from __future__ import annotations

import collections
from typing import Any, Iterator

import numpy

from . import named
from .kinds import WITH_ATTRIBUTES, class_name, is_users, rules_for

_STANDARD_CONTAINERS: dict[str, Any] = {
    class_name(cls): cls
    for cls in (list, set, tuple, frozenset, dict, collections.deque, collections.OrderedDict, collections.Counter)
}


class CannotRebuild(Exception):
    """The run made an object that a checkpoint can't describe."""


def array_class(name: str) -> Any:
    cls = named.look_up(name)
    is_array = isinstance(cls, type) and issubclass(cls, numpy.ndarray)
    if not (is_array and (cls in (numpy.matrix, numpy.memmap, numpy.recarray) or is_users(cls))):
        raise CannotRebuild
    return cls


def container_class(name: str, kind: str, likely: Any = None) -> Any:
    standard = _STANDARD_CONTAINERS.get(name)
    if standard is not None and rules_for(standard).kind == kind:
        return standard
    return loaded_class(name, kind, likely)


def loaded_class(name: str, kind: str, likely: Any) -> Any:
    """Return a class of this kind that the process already has. Nothing is imported or called on a file's say-so."""
    is_likely = likely is not None and likely.__qualname__ == name.partition(":")[2]
    found = likely if is_likely else named.look_up(name)
    if found is None:  # It may be defined inside a function, or be a named tuple under another name.
        candidates = _subclasses(tuple if kind == "tuple" else object)
        found = next((cls for cls in candidates if class_name(cls) == name), None)
    if not isinstance(found, type) or rules_for(found).kind != kind:
        raise CannotRebuild
    if kind in WITH_ATTRIBUTES and (found.__new__ is not object.__new__ or hasattr(found, "__del__")):
        raise CannotRebuild
    return found


def _subclasses(base: type) -> Iterator[type]:
    """Yield all the classes that derive from `base`, the newest first."""
    classes: list[type] = type.__subclasses__(base)
    for cls in reversed(classes):
        if isinstance(getattr(cls, "__module__", None), str):
            yield cls
        yield from _subclasses(cls)
