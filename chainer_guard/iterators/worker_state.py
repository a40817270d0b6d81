"""Notices when loading changes a worker's own copy of the dataset.

    def get_example(self, i):
        image = self.images[i]
        image -= self.mean        # This changes the worker's copy, and again in each epoch.

No snapshot can hold that, and a restart's workers begin afresh. Most changes are harmless, such as a cache of decoded
images. So one worker looks only for those that change later samples, and the next snapshot names what it has found.
It never loads a sample for that purpose.
"""

from __future__ import annotations

from typing import Any

import numpy

from ..recovery.state import caches, datasets
from ..recovery.state.data import FEWEST_SAMPLES
from ..recovery.state.digests import digest_of
from .order import Dataset, Span
from .seeding import DrawDetector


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
        return None


def _holds_samples(value: Any) -> bool:
    """Return whether a value is an array or a list of samples, and not a cache that is yet to be filled."""
    if type(value) is list:
        return len(value) >= FEWEST_SAMPLES and type(value[0]) in (numpy.ndarray, tuple)
    if type(value) is not numpy.ndarray or not value.ndim or len(value) < FEWEST_SAMPLES:
        return False
    return value.flags.writeable and value.dtype.kind in "iuf" and bool(value[:FEWEST_SAMPLES].any())
