"""Works out the order in which Python 2.7 went through a dict or a set, on 64-bit Linux or macOS.

That order was the same in every process, so projects numbered their words with `enumerate(set(words))` and never saved
the numbers. Their published weights fit only that order.

The keys lay in a table, and came out in the order of its slots. A key's slot depended on its hash, on the keys that
came before it and on the table's size, which in turn depended on how the container was built. `Slots` follows all that.
"""

from __future__ import annotations

import functools
import math
import numbers
import os
import threading
from typing import Any, Hashable, Iterable

from .rundir import events
from .strings import to_bytes

_WORD = 2**64 - 1
_MIN_SIZE = 8
_EMPTY, _USED, _DELETED = range(3)

# The builtins could be shared between threads, as a vocabulary is between a loader's. Whoever changes slots holds this.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

# Whether the project decodes its text. Beyond ASCII, Python 2 hashed `unicode` by character and `str` by byte.
text_is_unicode = False
# The warning about a key whose hash we had to guess, until an order is read.
_pending_doubt = ""


def python2_hash(key: object) -> int | None:
    """Return what `hash` gave, or None if that depended on the object's address or on code of its own."""
    if isinstance(key, (str, bytes)):
        unsigned = _hash_of_text(key, text_is_unicode)
    elif isinstance(key, numbers.Integral):
        unsigned = _hash_of_int(int(key))
    elif isinstance(key, numbers.Real):
        unsigned = _hash_of_float(float(key))
    elif isinstance(key, tuple):
        hashes = [python2_hash(item) for item in key]
        if None in hashes:
            return None
        unsigned = _hash_of_tuple(hashes)
    else:
        if key is not None and type(key).__hash__ is not object.__hash__:
            _doubt(f"a key of type {type(key).__name__}, whose hash in Python 2 is unknown. Its place is a guess")
        return None
    signed = ((unsigned & _WORD) ^ 2**63) - 2**63
    return -2 if signed == -1 else signed


@functools.lru_cache(maxsize=4096)
def _hash_of_text(text: str | bytes, is_unicode: bool) -> int:
    units: Any = memoryview(to_bytes(text))
    if isinstance(text, str) and not text.isascii():
        kind = "unicode" if is_unicode else "UTF-8 bytes"
        _doubt(f"text beyond ASCII, which Python 2 placed differently as bytes and as unicode. It is taken for {kind}")
        if is_unicode:
            units = list(map(ord, text))
    if not units:
        return 0
    value = units[0] << 7
    for unit in units:
        value = (value * 1000003 ^ unit) & _WORD
    return value ^ len(units)


def _hash_of_int(number: int) -> int:
    if -(2**63) <= number < 2**63:
        return number
    magnitude = (abs(number) - 1) % _WORD + 1
    return magnitude if number > 0 else -magnitude


def _hash_of_float(number: float) -> int:
    if not math.isfinite(number):
        return {math.inf: 314159, -math.inf: -271828}.get(number, 0)
    if number.is_integer():
        return _hash_of_int(int(number))
    fraction, exponent = math.frexp(number)
    high = int(fraction * 2**31)
    low = int((fraction * 2**31 - high) * 2**31)
    return high + low + (exponent << 15)


def _hash_of_tuple(hashes: list[Any]) -> int:
    value = 0x345678
    multiplier = 1000003
    for left, item in zip(reversed(range(len(hashes))), hashes):
        value = (value ^ item) * multiplier & _WORD
        multiplier += 82520 + 2 * left
    return value + 97531


def _doubt(what: str) -> None:
    global _pending_doubt
    _pending_doubt = _pending_doubt or what


@functools.lru_cache(maxsize=1)
def _say_doubt() -> None:
    events.warning(
        f"a dict or set of Python 2 holds {_pending_doubt}. If the script numbers its words or labels in that order, "
        "weights that were trained under Python 2 may not fit."
    )


class Slots:
    """The slots of the keys of one dict or set. It is a mixin, and its attributes are plain data for checkpoints."""

    _slot_of: dict[Any, int]
    #: The same the other way round. Only `pop` and `popitem` need it, so it is empty until the first of them.
    _key_at: dict[int, Any]
    #: For each slot, whether it is empty, used, or was used by a key that is now deleted.
    _states: bytearray
    #: How many slots aren't empty.
    _filled: int
    _is_sorted: bool
    #: Where `popitem` and `pop` begin to search.
    _finger: int

    def _reset(self, size: int = _MIN_SIZE) -> None:
        self._slot_of = {}
        self._key_at = {}
        self._states = bytearray(size)
        self._filled = 0
        self._is_sorted = True
        self._finger = 0

    def _ordered(self) -> list[Any]:
        if not self._is_sorted:
            slot_of = self._slot_of
            self._slot_of = {key: slot_of[key] for key in sorted(slot_of, key=slot_of.__getitem__)}
            self._is_sorted = True
        return list(self._slot_of)

    def _read(self) -> list[Any]:
        """Return the keys in order, for the script."""
        with LOCK:
            keys = self._ordered()
        if _pending_doubt and len(keys) > 1:
            _say_doubt()
        return keys

    def _place(self, key: Hashable) -> None:
        """Give a slot to a key that has none."""
        states = self._states
        mask = len(states) - 1
        code = python2_hash(key)
        # The order of keys without a known hash was arbitrary. Counting them keeps it the same in every process.
        perturbation = len(self._slot_of) if code is None else code & _WORD
        slot = perturbation & mask
        reusable = None
        while states[slot] != _EMPTY:
            if states[slot] == _DELETED and reusable is None:
                reusable = slot
            slot = (5 * slot + perturbation + 1) & mask
            perturbation >>= 5
        if reusable is None:
            self._filled += 1
        else:
            slot = reusable
        states[slot] = _USED
        self._slot_of[key] = slot
        if self._key_at:
            self._key_at[slot] = key
        self._is_sorted = False

    def _add(self, key: Hashable) -> None:
        """Give a slot to a key that has none, and grow the table if that leaves it two thirds full."""
        self._place(key)
        if 3 * self._filled >= 2 * len(self._states):
            self._grow()

    def _grow(self) -> None:
        used = len(self._slot_of)
        self._resize(used * (2 if used > 50000 else 4))

    def _resize(self, more_than: int) -> None:
        size = max(_MIN_SIZE, 1 << more_than.bit_length())
        if size == len(self._states) == _MIN_SIZE and self._filled == len(self._slot_of):
            return
        keys = self._ordered()
        self._reset(size)
        for key in keys:
            self._place(key)

    def _make_room(self, count: int) -> None:
        """Grow once for all the keys of another dict or set, as Python 2 did before it merged them in."""
        if 3 * (self._filled + count) >= 2 * len(self._states):
            self._resize(2 * (len(self._slot_of) + count))

    def _merge(self, keys: list[Any]) -> None:
        if keys:
            self._make_room(len(keys))
        for key in keys:
            if key not in self._slot_of:
                self._place(key)

    def _vacate(self, key: Hashable) -> None:
        slot = self._slot_of.pop(key)
        self._states[slot] = _DELETED
        self._key_at.pop(slot, None)
        if slot == 0:  # The finger was kept where the first slot's hash was.
            self._finger = python2_hash(key) or 0

    def _vacate_next(self) -> Any:
        """Free the slot from which `popitem` or `pop` took, and return its key. There must be one."""
        slot = 0
        if self._states[0] != _USED:
            start = self._finger if 1 <= self._finger < len(self._states) else 1
            slot = self._states.find(_USED, start)
            if slot < 0:
                slot = self._states.find(_USED)
        if not self._key_at:
            self._key_at = {each: key for key, each in self._slot_of.items()}
        key = self._key_at[slot]
        self._vacate(key)
        self._finger = slot + 1
        return key


def insertion_order(keys: Iterable[Hashable]) -> list[Any]:
    """Return the keys in the order of a dict or set that was made empty, and then given them one by one."""
    slots = Slots()
    slots._reset()
    for key in dict.fromkeys(keys):
        slots._add(key)
    return slots._read()
