"""A snapshot names what loader workers keep, if that changes later samples."""

import abc
import functools
import itertools

from chainer_guard.iterators import MultiprocessIterator
from chainer_guard.recovery.checkpoint import fileformat
from tests.recovery.state.restoring import Script

import numpy as np
import pytest


class Rows:
    def __init__(self, load):
        self.rows = np.ones((16, 2), "f")
        self.cache = {}
        self.calls = 0
        self.pool = list(range(99))
        self.recent = []
        self.loaded = []
        self.slots = [None] * 20
        self.settings = {"scale": 1.0, "seen": 0}
        self.load = load

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.load(self, index)


@functools.lru_cache(maxsize=None)
def unknown_word(index):
    return np.random.rand(2)


def remember(dataset, index):
    return unknown_word(index) + np.random.rand()


def centre_in_place(dataset, index):
    dataset.rows[index] -= 0.5
    return dataset.rows[index]


def cache_after_noise(dataset, index):
    if index not in dataset.cache:
        dataset.cache[index] = dataset.rows[index] + np.random.rand()
    return dataset.cache[index]


def cache_before_noise(dataset, index):
    return dataset.cache.setdefault(index, dataset.rows[index] * 2) + np.random.rand()


def warm_up(dataset, index):
    dataset.calls += 1
    return dataset.rows[index] * min(1, dataset.calls / 100)


def count_for_statistics(dataset, index):
    dataset.calls += 1
    return dataset.rows[index]


class Ramp(metaclass=abc.ABCMeta):  # noqa: B024
    level = 0


def ramp_in_a_class(dataset, index):
    Ramp.level += 1
    return dataset.rows[index] * Ramp.level


ANGLES = itertools.cycle([0, 90, 180])


def turn(dataset, index):
    return dataset.rows[index] + next(ANGLES)


def take_from_pool(dataset, index):
    return dataset.rows[index] + dataset.pool.pop()


def mix_with_recent(dataset, index):
    dataset.recent.append(dataset.rows[index])
    return sum(dataset.recent[-2:])


def ramping():
    ramp = (step / 10 for step in range(99))
    return lambda dataset, index: dataset.rows[index] * next(ramp)


def open_shard(dataset, index):
    dataset.recent = [dataset.rows[index].copy()]
    return dataset.recent[0]


def log_and_fill_slots(dataset, index):
    dataset.loaded.append(index)
    if dataset.slots[index] is None:
        dataset.slots[index] = dataset.rows[index] * 2
    return dataset.slots[index]


def evict_oldest(dataset, index):
    if index in dataset.cache:
        dataset.recent.remove(index)
    dataset.cache[index] = dataset.rows[index] * 2
    dataset.recent.append(index)
    if len(dataset.recent) > 3:
        oldest = dataset.recent.pop(0)
        del dataset.cache[oldest]
    return dataset.cache[index]


def use_scratch_items(dataset, index):
    dataset.settings["scale"] = np.random.rand()
    dataset.pool[0] = np.random.rand()
    return dataset.rows[index] * dataset.settings["scale"] + dataset.pool[0]


def use_the_last_scale(dataset, index):
    sample = dataset.rows[index] * dataset.settings["scale"]
    dataset.settings["scale"] = np.random.rand()
    return sample


def print_progress(dataset, index):
    dataset.settings["seen"] += 1
    dataset.loaded.append(index)
    if dataset.settings["seen"] % 1000 == 0:
        print(dataset.settings["seen"], np.mean(dataset.loaded))
    return dataset.rows[index]


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize(
    "load, habit",
    [
        (remember, "remember random results in the lru_cache of unknown_word"),
        (centre_in_place, "change the dataset's arrays in place"),
        (cache_after_noise, "keep samples that they have made at random"),
        (cache_before_noise, None),
        (warm_up, "carry `calls` from one sample to the next"),
        (ramp_in_a_class, "carry `level` from one sample to the next"),
        (turn, "carry `ANGLES` from one sample to the next"),
        (take_from_pool, "carry `pool` from one sample to the next"),
        (mix_with_recent, "carry `recent` from one sample to the next"),
        (ramping(), "carry `ramp` from one sample to the next"),
        (log_and_fill_slots, None),
        (use_the_last_scale, "carry `settings` from one sample to the next"),
        (evict_oldest, None),
        (use_scratch_items, None),
        (print_progress, None),
        (open_shard, None),
        (count_for_statistics, None),
    ],
)
def test_only_state_that_changes_later_samples_is_named(tmp_path, load, habit):
    with MultiprocessIterator(Rows(load), 8, n_processes=1) as batches:
        script = Script(batches=batches)
        while batches.epoch < 2:
            batches.next()
        notes = fileformat.read(script.save(tmp_path)).optional_document("#unsaved", [])
    note = f"the workers of script/module/batches {habit}, and what a worker holds can't be saved"
    assert notes == ([note] if habit else [])
