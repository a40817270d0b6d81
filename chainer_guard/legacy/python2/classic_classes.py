"""Restores the order in which Python 2's classic classes, those without `object` among their bases, found attributes.

    class Experiment(Dataset, Flipping): ...

If both bases derive from `Base`, Python 2 searched `Dataset`, `Base` and then `Flipping`. Today `Base` comes last.
"""

from __future__ import annotations

import weakref
from typing import Iterator, Sequence

_written_without_bases: weakref.WeakSet[type] = weakref.WeakSet()


def note_root(kind: type) -> type:
    """Note a class that was written without bases. This is used as a decorator."""
    _written_without_bases.add(kind)
    return kind


def search_depth_first(kind: type) -> type:
    """Give a classic class with several bases the attributes that Python 2 found. This is used as a decorator."""
    if not _is_classic(kind):
        return kind
    found_then = _attributes(list(_depth_first(kind)))
    found_today = _attributes(kind.__mro__)
    for name, value in found_then.items():
        if found_today[name] is not value and name not in ("__dict__", "__weakref__"):
            setattr(kind, name, value)
    return kind


def _is_classic(kind: type) -> bool:
    if type(kind) is not type or kind is object:
        return False
    return kind in _written_without_bases or all(map(_is_classic, kind.__bases__))


def _depth_first(kind: type) -> Iterator[type]:
    yield kind
    for base in kind.__bases__:
        if base is not object:
            yield from _depth_first(base)


def _attributes(classes: Sequence[type]) -> dict[str, object]:
    """Return the attributes of these classes. The first class that has a name wins."""
    return {name: value for kind in reversed(classes) for name, value in vars(kind).items()}
