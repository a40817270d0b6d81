"""Notices when loading changes a worker's own copy of the dataset.

    def get_example(self, i):
        image = self.images[i]
        image -= self.mean        # This changes the worker's copy, and again in each epoch.

No snapshot can hold that, and a restart's workers begin afresh. Most changes are harmless, such as a cache of decoded
images. So one worker looks only for those that change later samples, and the next snapshot names what it has found.
It never loads a sample for that purpose.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import types
from typing import Any, Callable, Iterator, Mapping

import numpy

from ..recovery.state import caches, datasets, native, streams
from ..recovery.state.data import FEWEST_SAMPLES
from ..recovery.state.digests import digest_of
from ..recovery.state.kinds import is_users, rules_for
from ..recovery.state.members import cells_of, own_dict
from ..recovery.state.references import References
from ..recovery.state.variables import is_read_later, variables_of
from .lines import LinesByName
from .order import Dataset, Span
from .seeding import DrawDetector

# A counter shows within the first spans, and later ones needn't pay for the look.
_LOOKS_AT_VALUES = 16
_ITEMS_READ = 16
_NUMBERS = (int, float, numpy.number)
_SEQUENCES = (list, collections.deque)
_KEYS = (int, str, tuple, numpy.int32, numpy.int64, numpy.str_)
_GetNamespace = Callable[[], Mapping[str, Any]]
_Reader = Callable[[Any], object]


class WorkerWatch:
    """Surrounds the reading of each span in one worker: call `before`, and then `after`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        references = datasets.references_of(dataset)
        reached = [*references.parts, *references.used]
        self._caches = [(each, each.cache_info().misses) for each in reached if caches.remembers_draws(each)]
        # A list is copied, so that only a change within its samples counts, and not one of their order.
        self._data = [list(each) if type(each) is list else each for each in reached if _holds_samples(each)]
        self._digest = digest_of(self._data)
        self._carried = _CarriedValues(references, datasets.length(dataset))
        self._draws = DrawDetector(dataset)
        self._first_indices: set[int] = set()
        self._has_drawn: set[int] = set()
        """Those of the first span's samples that drew random numbers."""
        self._keeps_random_samples = False

    def before(self, span: Span) -> Dataset:
        """Return what to read the span from. That is this watch whenever the first span's samples come by."""
        indices = span.indices.tolist()
        if not self._first_indices:
            self._first_indices = set(indices)
        return self._dataset if self._first_indices.isdisjoint(indices) else self

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        self._draws.start()
        sample = self._dataset[index]
        if self._draws.saw_draws():
            if index in self._first_indices:
                self._has_drawn.add(index)
        elif index in self._has_drawn:
            self._keeps_random_samples = True
        return sample

    @property
    def will_read_data(self) -> bool:
        """Whether `after` is going to read all the data, which it does after the first span only."""
        return bool(self._data)

    def after(self) -> str | None:
        """Return what the workers have been seen to do, as the end of a sentence about them, or None."""
        data = self._data
        self._data = []
        if data and digest_of(data) != self._digest:
            return "change the dataset's arrays in place"
        for cache, misses in self._caches:
            if cache.cache_info().misses != misses:
                return f"remember random results in the lru_cache of {cache.__name__}"
        if self._keeps_random_samples:
            return "keep samples that they have made at random"
        if name := self._carried.find():
            return f"carry `{name}` from one sample to the next"
        return None


class _CarriedValues:
    """The variables and attributes in which loading may carry something from one sample to the next.

    Examples are `self.calls += 1`, `next(self.angles)` and `self.pool.pop()`. A value matters only if some line makes
    use of it, other than to update it. That leaves out a mere statistic, and the key of a cache. It must also change
    twice, since a size that is found lazily changes once. Scratch items and a cache's order of use don't matter either.
    """

    def __init__(self, references: References, samples: int | None) -> None:
        uses = LinesByName(references)
        self._places: list[tuple[str, Callable[[], object]]] = []
        for get_namespace in _namespaces(references):
            variables = dict(get_namespace())
            dictionaries = [(value, len(value)) for value in variables.values() if type(value) is dict]
            for name, value in variables.items():
                reader = _reader_for(name, value, uses, samples)
                if reader is None:
                    continue
                if isinstance(value, _SEQUENCES) and uses.is_only_kept_in_order(name):
                    reader = functools.partial(_unless_keys_of_a_cache, dictionaries, reader, reader(value))
                self._places.append((name, functools.partial(_read_place, get_namespace, name, reader)))
        self._readings = self._read()
        self._changed: set[int] = set()
        self._looks_left = _LOOKS_AT_VALUES

    def find(self) -> str | None:
        """Look again, and return the name of a value that has now changed for the second time."""
        if not self._looks_left:
            self._places = []  # They may keep an old container alive.
            return None
        self._looks_left -= 1
        before = self._readings
        self._readings = self._read()
        for index, (old, new) in enumerate(zip(before, self._readings)):
            if old != new:
                if index in self._changed:
                    return self._places[index][0]
                self._changed.add(index)
        return None

    def _read(self) -> list[object]:
        return [read() for _, read in self._places]


def _namespaces(references: References) -> Iterator[_GetNamespace]:
    """Yield a function for each module, object, class and closure of the user's, which returns its variables."""
    for namespace in references.globals.values():
        yield functools.partial(types.MappingProxyType, namespace)
    for value in (*references.parts, *references.used):
        if issubclass(type(value), type) and is_users(value):
            yield functools.partial(vars, value)
        elif rules_for(type(value)).may_be_data:
            yield functools.partial(own_dict, value)
        elif type(value) is types.FunctionType and is_users(value):
            yield functools.partial(_closure_of, value)


def _closure_of(function: types.FunctionType) -> dict[str, Any]:
    return {function.__code__.co_freevars[index]: value for index, value in cells_of(function).items()}


def _read_place(get_namespace: _GetNamespace, name: str, reader: _Reader) -> object:
    return reader(get_namespace().get(name))


def _unless_keys_of_a_cache(
    dictionaries: list[tuple[dict[Any, Any], int]], read: _Reader, first_reading: object, items: Any
) -> object:
    """Read a list, unless it holds just the keys of a dictionary that has grown: it then says what to evict next."""
    if isinstance(items, _SEQUENCES) and all(type(item) in _KEYS for item in items):
        for dictionary, first_length in dictionaries:
            if len(items) == len(dictionary) > first_length and all(item in dictionary for item in items):
                return first_reading
    return read(items)


def _reader_for(name: str, value: Any, uses: LinesByName, samples: int | None) -> _Reader | None:
    """Return the function that shows a change in this value, or None if no change in it would matter."""
    if isinstance(value, _NUMBERS) or (type(value) is numpy.ndarray and not _holds_samples(value)):
        return digest_of if uses.is_counted_and_read(name) else None
    if type(value) in streams.CLASSES:
        return _position_of
    if not uses.is_consulted(name):
        return None
    scratch = uses.scratch_keys(name)
    if isinstance(value, dict):  # A new key is an entry in a cache.
        keys = [key for key, item in itertools.islice(dict.items(value), _ITEMS_READ) if isinstance(item, _NUMBERS)]
        return _ChangesInPlace(functools.partial(_items_under, [key for key in keys if key not in scratch]))
    if isinstance(value, _SEQUENCES):
        is_cache = len(value) == samples or any(item is None for item in itertools.islice(value, _ITEMS_READ))
        reader: _Reader = operator.length_hint if is_cache else functools.partial(_first_items, scratch)
        return reader if uses.is_counted_and_read(name) else _ChangesInPlace(reader)
    return None


class _ChangesInPlace:
    """Counts the changes in place to a variable's container. Replacing it, as by the next shard, doesn't count."""

    def __init__(self, read: _Reader) -> None:
        self._read = read
        self._container: object = None
        self._reading: object = None
        self._changes = 0

    def __call__(self, container: object) -> int:
        reading = self._read(container)
        if container is self._container and reading != self._reading:
            self._changes += 1
        self._container = container
        self._reading = reading
        return self._changes


def _items_under(keys: list[Any], mapping: Any) -> object:
    return [_token_of(dict.get(mapping, key)) for key in keys] if isinstance(mapping, dict) else None


def _first_items(scratch: set[object], items: Any) -> object:
    if not isinstance(items, _SEQUENCES):
        return None
    first = enumerate(itertools.islice(items, _ITEMS_READ))
    return len(items), [_token_of(item) for index, item in first if index not in scratch]


def _token_of(item: Any) -> object:
    """Return something cheap that differs when the item is replaced by another."""
    return repr(item) if isinstance(item, (*_NUMBERS, str)) else id(item)


def _position_of(stream: Any) -> object:
    """Return where an iterator stands, with all those that it draws from. Their data isn't read."""
    position: list[object] = []
    seen = set()
    pending = [stream]
    while pending:
        inner = pending.pop()
        if id(inner) in seen or type(inner) not in streams.CLASSES:
            continue
        seen.add(id(inner))
        pending += streams.drawn_from(inner)
        if type(inner) is not types.GeneratorType:
            position.append(native.fields_of(inner))
        elif (frame := inner.gi_frame) is not None:
            needed = [value for name, value in variables_of(frame).items() if is_read_later(frame, name)]
            position += [frame.f_lasti, *map(_token_of, needed)]
    return position


def _holds_samples(value: Any) -> bool:
    """Return whether a value is an array or a list of samples, and not a cache that is yet to be filled."""
    if type(value) is list:
        return len(value) >= FEWEST_SAMPLES and type(value[0]) in (numpy.ndarray, tuple)
    if type(value) is not numpy.ndarray or not value.ndim or len(value) < FEWEST_SAMPLES:
        return False
    return value.flags.writeable and value.dtype.kind in "iuf" and bool(value[:FEWEST_SAMPLES].any())
