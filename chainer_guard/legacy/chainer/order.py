"""Lists a link's parameters and children in the order that the script's release had.

Since Chainer 5 they come sorted by name, with "beta" before "gamma" and "l10" before "l2". A script that pairs its
parameters with a list of saved arrays, or draws noise for each, depends on the older order.

Chainer 1 kept lists, in the order of adding. Those given as keywords were added in the order of a dictionary, which on
Python 2 wasn't the order of writing.

Chainer 2 to 4 kept sets, whose order on Python 3 was another in each process. They stay sorted here, since a set from a
pickle no longer shows its order, and must pair off with a new one. A Python 2 script is told so.
"""

from __future__ import annotations

import sys
from typing import Any, Iterable, Iterator, MutableSet

import chainer

from ...core.hash_order import insertion_order
from ...core.patches import Patch, Stock, edit, wrap
from .. import eras, reporting
from ..python2.keywords import arrival_order
from . import script

# How many of its first children each of Chainer 1's own chains gave as keywords. Today's add them one by one.
_KEYWORD_CHILDREN = {
    "BottleneckA": 8,
    "BottleneckB": 6,
    "GoogLeNet": 19,
    "GRUBase": 6,
    "Highway": 2,
    "Inception": 6,
    "InceptionBN": 10,
    "LSTMBase": 2,
    "ResNetLayers": 7,
    "StatefulPeepholeLSTM": 5,
    "StatefulZoneoutLSTM": 2,
    "VGG16Layers": 16,
}


class OrderedNames(MutableSet[str]):
    """The names of a link's parts: a set to today's Chainer, and to a script the list that Chainer 1 kept."""

    def __init__(self, names: Iterable[str] = (), keyword_count: int = 0) -> None:
        """Once `keyword_count` names have been added, they take the order that they had as Python 2's keywords."""
        self._names = dict.fromkeys(names)
        self._keyword_count = keyword_count

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __repr__(self) -> str:
        return repr(list(self))

    def __add__(self, other: Iterable[str]) -> list[str]:
        return [*self, *other]

    def index(self, name: str) -> int:
        return list(self).index(name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds a list, as Chainer 1's did, and so opens without this package.
        return list, (list(self),)

    def add(self, name: str) -> None:
        self._names[name] = None
        if len(self._names) == self._keyword_count:
            self._names = dict.fromkeys(insertion_order(self._names))
            self._keyword_count = 0

    append = add

    def discard(self, name: str) -> None:
        self._names.pop(name, None)

    def update(self, names: Iterable[str]) -> None:
        self._names.update(dict.fromkeys(names))

    def copy(self) -> OrderedNames:
        return OrderedNames(self)


def move_to_end(link: chainer.Link, name: str) -> None:
    """Chainer 1 added a parameter only once its shape was known, and so after all the others."""
    if isinstance(link._params, OrderedNames):
        link._params.discard(name)
        link._params.add(name)


def init_link(init: Stock, link: chainer.Link, /, **parts: Any) -> None:
    """Take the place of `Link.__init__` and `Chain.__init__`. The caller is the wrapper from `arguments`."""
    init(link)
    # FunctionSet was obsolete before Python 3 kept the order of keywords, so Python 2's is the only one it had.
    is_function_set = any(cls.__name__ == "FunctionSet" for cls in type(link).__mro__)
    is_python_2 = is_function_set or eras.of_caller().python == 2
    names = list(parts)
    if is_python_2 and parts:
        names = insertion_order(arrival_order(names, sys._getframe(2)))
    if is_function_set:
        # Its own `__init__` passed them on, in one more dictionary.
        names = insertion_order(names)

    link._params = OrderedNames()
    if isinstance(link, chainer.Chain):
        link._children = OrderedNames(keyword_count=_keyword_children(type(link)) if is_python_2 else 0)
        for name in names:
            link.add_link(name, parts[name])
    else:
        for name in names:
            link.add_param(name, *chainer.link._ensure_shape_dtype(parts[name]))


def _keyword_children(cls: type) -> int:
    stock_names = [base.__name__ for base in cls.__mro__ if base.__module__.startswith("chainer.links.")]
    return next((_KEYWORD_CHILDREN[name] for name in stock_names if name in _KEYWORD_CHILDREN), 0)


def _noting_sorted_order(walk: Stock) -> Stock:
    def call(link: chainer.Link, *arguments: Any, **options: Any) -> Any:
        if script.owns(sys._getframe(1)) and eras.of_caller().python == 2:
            reporting.say_at_line(
                "order of parameters",
                f"calls {walk.__name__}(), which now goes by the names' alphabetical order. Chainer 2 to 4 went by the "
                "order of a Python 2 set. That matters only if the result is paired with a list saved back then.",
                max_lines=1,
            )
        return walk(link, *arguments, **options)

    return call


def _sorted_unless_ordered(names: Iterable[str]) -> list[str]:
    if isinstance(names, OrderedNames):
        return list(names)
    return sorted(names)


def patches() -> list[Patch]:
    walks = ["Link.params", "Link.namedparams"]
    walks += [f"Chain.{name}" for name in ("params", "namedparams", "links", "namedlinks", "children")]
    parts = [
        *(edit(f"chainer:{walk}", "sorted(", "_sorted_unless_ordered(", _sorted_unless_ordered) for walk in walks),
        edit("chainer:Link.copy", "set(self._params)", "self._params.copy()"),
        edit("chainer:Chain.copy", "set(ret._children)", "ret._children.copy()"),
    ]
    notes = [wrap(f"chainer:{walk}", _noting_sorted_order) for walk in walks]
    return [
        Patch("old-chainer-link-order", script.before(2), parts),
        Patch("old-chainer-set-order", script.before(5) and not script.before(2), notes),
    ]
