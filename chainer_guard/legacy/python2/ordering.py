"""The helpers that give Python 2's order to the dicts and sets of a Python 2 file. `containers_pass` puts them in.

What the file makes itself, as `{}`, `set(words)` or `Counter(words)`, becomes one of `core.containers`' classes. A
plain dict from elsewhere, such as `json.load` or `**kwargs`, still knows in which order its keys came, so `in_order`
can work out Python 2's order wherever the file goes through it.
"""

from __future__ import annotations

import collections
import io
import sys
from typing import Any

from ...core import hash_order
from ...core.containers import BUILTIN_OF, Python2Counter, Python2Dict, is_plain_dict
from ...core.strings import ByteString
from ..reporting import say_at_line
from .keywords import arrival_order
from .set_subclasses import FrozenSetBase, SetBase

# Working out an order takes a microsecond or two for each key, and a script may ask for its vocabulary's at each word.
_REMEMBERED_FROM_LENGTH = 64
_MAX_REMEMBERED = 8
_remembered: collections.deque[tuple[list[Any], list[Any]]] = collections.deque(maxlen=_MAX_REMEMBERED)
_MAY_NOT_FIT = "If the script numbers its words or labels in that order, weights from Python 2 may not fit."


def make_dict(items: dict[Any, Any], literal_length: int = 0) -> Python2Dict:
    return Python2Dict.from_pairs(items, literal_length)


def ours(kind: Any) -> Any:
    """Return our class in place of `dict`, `set` or their like, and anything else as it is."""
    for our_class, builtin in BUILTIN_OF.items():
        if kind is builtin:
            return our_class
    return kind


def as_base(kind: Any) -> Any:
    """Return the class from which the script's subclass of `set` or `frozenset` inherits in its place."""
    return {set: SetBase, frozenset: FrozenSetBase}.get(kind, kind)


def builtin(kind: Any) -> Any:
    """Return the builtin in place of one of our classes, so that `type(settings) == dict` holds."""
    if kind is ByteString:
        return str
    return BUILTIN_OF.get(kind, kind) if isinstance(kind, type) else kind


def in_order(iterable: Any) -> Any:
    """Return what Python 2 went through: the keys of a plain dict or set in its order, or a binary file's lines."""
    if isinstance(iterable, io.BufferedIOBase) and not hasattr(iterable, "as_text"):
        return map(ByteString, iterable)
    if not isinstance(iterable, (dict, set, frozenset)) or len(iterable) < 2:
        return iterable
    if is_plain_dict(iterable):
        return _order_of_plain_dict(list(iterable))
    if type(iterable).__iter__ in (set.__iter__, frozenset.__iter__):
        return _order_of_plain_set(iterable)
    return iterable


def _order_of_plain_dict(keys: list[Any]) -> list[Any]:
    if len(keys) < _REMEMBERED_FROM_LENGTH:
        return hash_order.insertion_order(keys)
    for known, order in list(_remembered):
        if known == keys:
            return list(order)
    order = hash_order.insertion_order(keys)
    _remembered.append((keys, order))
    return list(order)


def _order_of_plain_set(keys: Any) -> Any:
    """Return an order that is the same in every process, and is Python 2's unless two keys wanted one slot."""
    hashes = {key: hash_order.python2_hash(key) for key in keys}
    if None in hashes.values():
        return keys
    ascending = sorted(hashes, key=hashes.__getitem__)  # type: ignore[arg-type]
    order = hash_order.insertion_order(ascending)
    if order != hash_order.insertion_order(reversed(ascending)):
        say_at_line("order", f"goes through a set that a library made, whose order in Python 2 is lost. {_MAY_NOT_FIT}")
    return order


def view_in_order(mapping: Any, view: str) -> list[Any]:
    """Return the "keys", "values" or "items" of a plain dict as Python 2 listed them."""
    keys = list(in_order(mapping))
    if view == "keys":
        return keys
    values = [dict.__getitem__(mapping, key) for key in keys]
    return values if view == "values" else list(zip(keys, values))


def mapping_in_order(mapping: Any) -> Any:
    """Return a copy of a plain dict that has Python 2's order, for a library to go through. Others stay as they are."""
    if is_plain_dict(mapping):
        return Python2Dict.from_pairs(mapping)
    return mapping


def keywords_of_class(**keywords: Any) -> Python2Dict:
    """Return the keywords of `OrderedDict(a=1, b=2)` in the order in which it went through them.

    The call collected them from the last to the first. `__init__` and then `update` each got a dict of their own.
    """
    collected = Python2Dict.from_pairs(reversed(list(keywords.items())))
    return Python2Dict.from_pairs(Python2Dict.from_pairs(collected.items()).items())


def keywords_of_init(keywords: dict[str, Any]) -> Python2Dict:
    """Return the `**kwargs` of the `__init__` that calls this, in Python 2's order."""
    names = arrival_order(list(keywords), sys._getframe(2))
    return Python2Dict.from_pairs((name, keywords[name]) for name in names)


def counter_in_order(counter: Any) -> Any:
    """Return what to call `most_common` on."""
    if type(counter) is collections.Counter:
        return Python2Counter.from_pairs(counter)
    return counter


def before_removal(container: Any) -> Any:
    """Return the container from which the script is about to delete an item. A plain dict forgets that it had it."""
    if is_plain_dict(container) and len(container) > 2:
        say_at_line(
            "order",
            f"removes a key from a dict that a library made, so its order may differ from Python 2's. {_MAY_NOT_FIT}",
            max_lines=1,
        )
    return container


def loaded(value: Any) -> Any:
    """Return what `pickle` or `json` has loaded, with our class for its outermost dicts. Scripts prune those."""
    if type(value) is dict:
        return Python2Dict.from_pairs(value)
    if type(value) is tuple:
        return tuple(Python2Dict.from_pairs(item) if type(item) is dict else item for item in value)
    return value


def python2_hash(value: object) -> int:
    """Return what the builtin `hash` gave. Scripts put words into buckets with it."""
    current = hash(value)
    old = hash_order.python2_hash(value)
    return current if old is None else old
