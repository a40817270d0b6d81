"""Restores the order in which Python 2's classic classes, those without `object` among their bases, found attributes.

    class Experiment(Dataset, Flipping): ...

If both bases derive from `Base`, Python 2 searched `Dataset`, `Base` and then `Flipping`. Today `Base` comes last.
Only a metaclass can change that order, so such a class gets one, by way of an empty base that is added to its own.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable, Iterator, Sequence

_written_without_bases: weakref.WeakSet[type] = weakref.WeakSet()


def note_root(kind: type) -> type:
    """Note a class that was written without bases. This is used as a decorator."""
    _written_without_bases.add(kind)
    return kind


class DepthFirst(type):
    """The metaclass of a classic class that inherits from one base along two paths."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **options: Any) -> DepthFirst:
        written = tuple(base for base in bases if base is not Diamond)
        return super().__new__(cls, name, written, members, **options)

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
    """The empty base that gives a class that metaclass. The class doesn't keep it among its `__bases__`."""


def bases_of(metaclass: Any, *bases: Any) -> tuple[Any, ...]:
    """Return the bases for a class that was written with these, and with this `__metaclass__` or None."""
    bases = _with_object_last(bases)
    if metaclass is None and all(map(_is_classic, bases)):
        ancestors = list(_depth_first(bases))
        if len(set(ancestors)) < len(ancestors):
            return (*bases, Diamond)
        return bases
    both = _combined(metaclass, bases)
    if both is metaclass:
        return bases
    # Calling `both` would run the script's metaclass, which may keep a list of its classes.
    empty = type.__new__(both, Diamond.__name__, (), {})
    return (empty, *bases)  # Python gives up at the first conflict, so this goes first.


def _with_object_last(bases: tuple[Any, ...]) -> tuple[Any, ...]:
    """Reorder the bases of `class Model(object, Mixin)`, which Python 3 refuses.

    If the mixin has a method that `object` hid, such as `__init__`, the order matters and the refusal stays.
    """
    if not bases or bases[0] is not object or not all(map(_is_classic, bases[1:])):
        return bases
    defined = {name for kind in _depth_first(bases[1:]) for name in vars(kind)}
    if defined & (vars(object).keys() - {"__doc__"}):
        return bases
    return (*bases[1:], object)


def add_metaclass(metaclass: type) -> Callable[[Any], Any]:
    """Stand for `six.add_metaclass`, which makes the class anew from its bases."""
    import six

    return lambda kind: six.add_metaclass(_combined(metaclass, kind.__bases__))(kind)


def with_metaclass(metaclass: type, *bases: Any) -> Any:
    """Stand for `six.with_metaclass`."""
    import six

    return six.with_metaclass(_combined(metaclass, bases), *bases)


def _combined(metaclass: Any, bases: Sequence[Any]) -> Any:
    """Return `metaclass`, or one that also derives from ours if the two would conflict, as that of a Link does."""
    if not any(isinstance(base, DepthFirst) for base in bases):
        return metaclass
    others = [each for each in (metaclass, *map(type, bases)) if isinstance(each, type) and each is not DepthFirst]
    other: Any = max(others, key=lambda each: len(each.__mro__), default=type)
    if other is type or issubclass(other, DepthFirst):
        return metaclass
    return _with_ours(other)


@functools.lru_cache(maxsize=None)
def _with_ours(metaclass: type) -> type:
    return type(metaclass.__name__, (metaclass, DepthFirst), {})
