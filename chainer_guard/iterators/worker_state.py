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
import dis
import itertools
from types import CodeType
from typing import Any, Mapping

import numpy

from ..recovery.state import caches, datasets, native
from ..recovery.state.data import FEWEST_SAMPLES
from ..recovery.state.digests import digest_of
from ..recovery.state.kinds import is_users, rules_for
from ..recovery.state.members import own_dict
from ..recovery.state.references import References
from ..recovery.state.variables import inner_code
from .order import Dataset, Span
from .seeding import DrawDetector

# A counter shows within the first spans, and later ones needn't pay for the look.
_LOOKS_AT_COUNTERS = 16
_NUMBERS = (int, float, numpy.number)
_ENDLESS_ITERATORS = (itertools.count, itertools.cycle)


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
        self._counters = _Counters(references)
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
        if name := self._counters.find():
            return f"keep a count or a position in `{name}`"
        return None


class _Counters:
    """The variables and attributes that loading may count in, as with `self.calls += 1` or `next(self.angles)`.

    A number matters only if one line computes it from itself, and another reads it. That leaves out a mere statistic,
    and the key of a cache. It must also change twice, since a size that is found lazily changes once.
    """

    def __init__(self, references: References) -> None:
        uses = _LinesByName(references)
        reached = [*references.parts, *references.used]
        namespaces: list[Mapping[str, Any]] = [*references.globals.values()]
        namespaces += [own_dict(each) for each in reached if rules_for(type(each)).may_be_data]
        namespaces += [vars(each) for each in reached if type(each) is type and is_users(each)]
        self._places = [
            (namespace, name)
            for namespace in namespaces
            for name, value in list(namespace.items())
            if type(value) in _ENDLESS_ITERATORS or (isinstance(value, _NUMBERS) and uses.is_counted_and_read(name))
        ]
        self._readings = self._read()
        self._changed: set[int] = set()
        self._looks_left = _LOOKS_AT_COUNTERS

    def find(self) -> str | None:
        """Look again, and return the name of a value that has now changed for the second time."""
        if not self._looks_left:
            return None
        self._looks_left -= 1
        before = self._readings
        self._readings = self._read()
        for index, (old, new) in enumerate(zip(before, self._readings)):
            if old != new:
                if index in self._changed:
                    return self._places[index][1]
                self._changed.add(index)
        return None

    def _read(self) -> list[str | None]:
        return [_reading_of(namespace.get(name)) for namespace, name in self._places]


def _reading_of(value: Any) -> str | None:
    """Return where a number or an iterator stands, and None for any other value."""
    if isinstance(value, _NUMBERS):
        return repr(value)
    if type(value) in _ENDLESS_ITERATORS:
        return repr(native.fields_of(value))
    return None


class _LinesByName:
    """The lines of the user's code that read and that set each global or attribute."""

    def __init__(self, references: References) -> None:
        self._reads: dict[str, set[tuple[str, int]]] = collections.defaultdict(set)
        self._writes: dict[str, set[tuple[str, int]]] = collections.defaultdict(set)
        for code, _ in references.code.values():
            self._add(code)

    def is_counted_and_read(self, name: str) -> bool:
        reads = self._reads.get(name, set())
        writes = self._writes.get(name, set())
        return bool(reads & writes) and bool(reads - writes)

    def _add(self, code: CodeType) -> None:
        lines = dict(dis.findlinestarts(code))
        line = 0
        for instruction in dis.get_instructions(code):
            line = lines.get(instruction.offset) or line
            if instruction.opname in ("LOAD_ATTR", "LOAD_GLOBAL"):
                self._reads[instruction.argval].add((code.co_filename, line))
            elif instruction.opname in ("STORE_ATTR", "STORE_GLOBAL"):
                self._writes[instruction.argval].add((code.co_filename, line))
        for inner in inner_code(code):
            self._add(inner)


def _holds_samples(value: Any) -> bool:
    """Return whether a value is an array or a list of samples, and not a cache that is yet to be filled."""
    if type(value) is list:
        return len(value) >= FEWEST_SAMPLES and type(value[0]) in (numpy.ndarray, tuple)
    if type(value) is not numpy.ndarray or not value.ndim or len(value) < FEWEST_SAMPLES:
        return False
    return value.flags.writeable and value.dtype.kind in "iuf" and bool(value[:FEWEST_SAMPLES].any())
