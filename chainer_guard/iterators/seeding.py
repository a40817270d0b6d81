"""A sample's randomness, from its iterator's seed and its ordinal in the stream."""

from __future__ import annotations

import operator
from typing import Any, Callable

import numpy
import xxhash

from ..recovery.state import datasets, generators
from ..recovery.state.libraries import LibraryGenerators
from ..recovery.state.members import refill
from .order import Dataset

_NUMPY = generators.GLOBAL["numpy"]
_PYTHON = generators.GLOBAL["python"]
_WORD = 0xFFFFFFFF
_TOP_BIT = 0x80000000
_GOLDEN = 0x9E3779B9


def new_seed() -> int:
    """Return a seed that follows from NumPy's global generator, and leave its later numbers as they were."""
    state = _NUMPY.get_state(legacy=False)
    if state["bit_generator"] != "MT19937" or not state["state"]["pos"]:
        return int(_NUMPY.randint(1 << 62, dtype=numpy.int64))
    words = state["state"]["key"]
    seed = xxhash.xxh64_intdigest(words.tobytes(), seed=state["state"]["pos"]) >> 1
    # The next iterator must get another seed, unless the user seeds again. The twister never again reads the low
    # 31 bits of its first word, so they can count the seeds given out.
    first = int(words[0])
    words[0] = first & _TOP_BIT | (first + 1) & (_TOP_BIT - 1)
    _NUMPY.set_state(state)
    return seed


def generators_of(owner: Any) -> list[Any]:
    """Return the generators that a dataset or a sampler can reach, other than the global ones."""
    return datasets.survey_of(owner).generators


class DrawDetector:
    """Tells whether loading has drawn from any generator that the dataset can reach."""

    def __init__(self, dataset: Dataset) -> None:
        survey = datasets.survey_of(dataset)
        self._generators = [_NUMPY, _PYTHON, *survey.generators, *LibraryGenerators().by_name.values()]
        self.holders = [holder for holder, _ in survey.holders]
        self.start()

    def start(self) -> None:
        self._before = [generators.peek(generator) for generator in self._generators]

    def saw_draws(self) -> bool:
        return not all(map(_same, map(generators.peek, self._generators), self._before))

    def undo(self) -> None:
        for generator, state in zip(self._generators, self._before):
            generators.rewind(generator, state)


class AttributeSnapshot:
    """The attributes of a dataset and its transforms at one moment."""

    def __init__(self, holders: list[Any]) -> None:
        self._then = [(vars(holder), vars(holder).copy()) for holder in holders]

    def changed(self) -> bool:
        return any(
            len(now) != len(then) or any(map(operator.is_not, now.values(), then.values())) for now, then in self._then
        )

    def undo(self) -> None:
        for now, then in self._then:
            refill(now, then)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return all(_same(one[name], other[name]) for name in one)
    return numpy.array_equal(one, other) if isinstance(one, numpy.ndarray) else one == other


def sample_seeder(dataset: Dataset, libraries: LibraryGenerators, python: bool = True) -> Callable[[int, int], None]:
    """Return a worker's function of seed and ordinal, which seeds each generator that loading a sample can reach."""
    reached = [_NUMPY, *generators_of(dataset)]
    if python:
        reached.append(_PYTHON)
    seeders = [generators.seeder(generator) for generator in reached]
    # Which libraries are loaded differs from worker to worker, so their generators are told apart by name.
    named_seeders = [
        (generators.seeder(generator), xxhash.xxh32_intdigest(name.encode()))
        for name, generator in sorted(libraries.by_name.items())
        if generator not in reached
    ]

    def seed_sample(seed: int, ordinal: int) -> None:
        # One word, because NumPy takes six times as long over a longer seed. An odd factor makes it a
        # permutation of the ordinals, so no two of 2**32 samples get the same.
        word = (seed >> 31 | 1) * ordinal + seed
        for seeder, offset in named_seeders:
            seeder((word + offset) & _WORD)
        for seeder in seeders:
            seeder(word & _WORD)
            word += _GOLDEN

    return seed_sample
