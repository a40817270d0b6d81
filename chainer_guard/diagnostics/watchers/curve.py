"""Writes reported values to the journal, from which the report draws its curves.

A step's own values, such as `main/loss`, are sampled. Results that an evaluation reports now and then, such as
`validation/main/accuracy`, are all written.
"""

from __future__ import annotations

import contextlib
import numbers
import time
from typing import Any, Callable, Collection, Mapping

import chainer
import numpy

from ...core.rundir import events
from ...core.rundir.totals import is_validation
from .reported import is_number, without_weight

# A sample has at most this many values, apart from validation results and accuracies.
_MAX_SAMPLED_VALUES = 16
# A value that comes and goes, and isn't named as a validation result, is written this often and then only once in
# `_STEPS_PER_OCCASIONAL` steps. A GAN may report its generator's loss in every other step.
_FREE_OCCASIONAL = 1000
_STEPS_PER_OCCASIONAL = 100
# A result may be an array, such as a score for each class. Of a larger one, only the shape is written.
_MAX_ARRAY_SIZE = 1024
# The same goes for all arrays once they have taken this many numbers, plus one for each step. It bounds the journal.
_FREE_ARRAY_NUMBERS = 1_000_000


class Curve:
    """Takes samples close together at first, then about once a second, and ever more rarely in a long run."""

    def __init__(self, listener: Callable[[Mapping[str, float]], None]) -> None:
        self._listener = listener
        self._started = time.monotonic()
        self._next_time = self._started
        self._next_iteration = 0.0
        self._last_keys: set[str] = set()
        self._last_validation_keys: list[str] = []
        self._occasional = 0
        self._array_numbers = 0

    def is_due(self, iteration: int) -> bool:
        return iteration >= self._next_iteration or time.monotonic() >= self._next_time

    def results_in(self, iteration: int, observation: Mapping[str, object]) -> list[str]:
        """Return the keys of a Trainer's step that must be written, whether or not a sample is due."""
        if observation.keys() == self._last_keys:
            # Reading a GPU's value in every step would slow the training, unless an Evaluator has waited for it.
            return [key for key in self._last_validation_keys if "/main/" in key or _is_on_host(observation[key])]
        new_keys = [key for key in observation if key not in self._last_keys and not _is_memory(key)]
        is_first = not self._last_keys
        self._last_keys = set(observation)
        self._last_validation_keys = [
            key for key in observation if isinstance(key, str) and is_validation(key) and not _is_memory(key)
        ]
        occasional = [key for key in new_keys if _is_on_host(observation[key])]
        if is_first or not occasional or self._occasional > _FREE_OCCASIONAL + iteration // _STEPS_PER_OCCASIONAL:
            return self._last_validation_keys
        self._occasional += 1
        return list(dict.fromkeys([*self._last_validation_keys, *occasional]))

    def record(
        self, iteration: int, observation: Mapping[str, object], total: int | None = None, results: Collection[str] = ()
    ) -> None:
        """Write a sample of these values. All of the `results` are in it."""
        elapsed = time.monotonic() - self._started
        self._next_time = self._started + elapsed + max(1, elapsed / 1000)
        self._next_iteration = iteration * 1.2
        values: dict[str, float] = {}
        arrays: dict[str, object] = {}
        # A CUDA error that matters comes back in the next step, where it can be dealt with.
        with contextlib.suppress(RuntimeError, MemoryError):
            for key, reported in observation.items():
                is_wanted = len(values) < _MAX_SAMPLED_VALUES or key in results or "accuracy" in str(key)
                value = _as_array(without_weight(reported))
                if is_wanted and not _is_memory(key) and is_number(value):
                    values[key] = float(value)
                elif key in results and key in self._last_validation_keys and _is_numeric_array(value):
                    arrays[key] = self._entry_for(value, iteration)
        events.progress({**values, **arrays}, elapsed, total)
        self._listener(values)

    def _entry_for(self, array: numpy.ndarray, iteration: int) -> object:
        """Return what the journal holds of an array: its only number, a list of them, or its shape."""
        if array.size == 1:
            return float(array.item())
        if array.size > _MAX_ARRAY_SIZE or self._array_numbers > _FREE_ARRAY_NUMBERS + iteration:
            return f"an array of shape {array.shape}"
        self._array_numbers += array.size
        return array.tolist()


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, (numpy.ndarray, chainer.backends.cuda.ndarray)) and value.dtype.kind in "biuf"


def _is_on_host(reported: object) -> bool:
    return isinstance(_as_array(without_weight(reported)), (numbers.Real, numpy.ndarray))


def _as_array(value: object) -> Any:
    """Return a Variable's array, or a short list of numbers as an array. Anything else stays as it is."""
    if isinstance(value, list) and len(value) <= _MAX_ARRAY_SIZE and all(isinstance(x, numbers.Real) for x in value):
        return numpy.array(value, float)
    return chainer.as_array(value)


def _is_memory(key: str) -> bool:
    return str(key).startswith("memory/")
