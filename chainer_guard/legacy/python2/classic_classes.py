"""Restores the order in which Python 2's classic classes, those without `object` among their bases, found attributes.

    class Experiment(Dataset, Flipping): ...

If both bases derive from `Base`, Python 2 searched `Dataset`, `Base` and then `Flipping`. Today `Base` comes last.
Only a metaclass can change that order, so such a class gets one, by way of an empty base that is added to its own.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Iterator, Sequence

_written_without_bases: weakref.WeakSet[type] = weakref.WeakSet()


def note_root(kind: type) -> type:
    """Note a class that was written without bases. This is used as a decorator."""
    _written_without_bases.add(kind)
    return kind


class DepthFirst(type):
    """The metaclass of a classic class that inherits from one base along two paths."""

    def mro(cls) -> list[type]:
        if type(cls) is not DepthFirst or not all(map(_is_classic, cls.__bases__)):
            return super().mro()
        return [cls, *dict.fromkeys(_depth_first(cls.__bases__)), object]


def _is_classic(kind: Any) -> bool:
    if type(kind) not in (type, DepthFirst) or kind is object:
        return False
    return kind in _written_without_bases or all(map(_is_classic, kind.__bases__))


def _depth_first(bases: Sequence[type]) -> Iterator[type]:
    for base in bases:
        if base is not object:
            yield base
            yield from _depth_first(base.__bases__)


@note_root
class Diamond(metaclass=DepthFirst):
    """The empty base that gives a class that metaclass."""


def bases_of(metaclass: Any, *bases: Any) -> tuple[Any, ...]:
    """Return the bases for a class that was written with these, and with this `__metaclass__` or None."""
    if metaclass is None and all(map(_is_classic, bases)):
        ancestors = list(_depth_first(bases))
        if len(set(ancestors)) < len(ancestors) and Diamond not in ancestors:
            return (*bases, Diamond)
        return bases
    if not any(isinstance(base, DepthFirst) for base in bases):
        return bases
    # Our metaclass would conflict with any other, such as that of Chainer's links.
    others = [each for each in (metaclass, *map(type, bases)) if isinstance(each, type) and each is not DepthFirst]
    other: Any = max(others, key=lambda each: len(each.__mro__), default=type)
    if other is type or issubclass(other, DepthFirst):
        return bases
    return (_base_with_both(other), *bases)  # Python gives up at the first conflict, so this goes first.


@functools.lru_cache(maxsize=None)
def _base_with_both(metaclass: type) -> type:
    """Return an empty class whose metaclass derives from both this one and ours."""
    both = type(metaclass.__name__, (metaclass, DepthFirst), {})
    # Calling `both` would run the script's metaclass, which may keep a list of its classes.
    return type.__new__(both, Diamond.__name__, (), {})
