"""Reading samples from a dataset, wherever that happens, and what becomes of the ones that fail."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, Iterable, Mapping, NamedTuple

import numpy
from chainer.datasets import TupleDataset

from .._errors import GuardError
from ..core.rundir import heartbeat, journal
from ..diagnostics.catalogue import is_fault_of_the_code
from .order import Dataset, Span


class Loaded(NamedTuple):
    """The outcome of reading a span."""

    samples: list[Any]
    """The samples that could be read."""
    failures: dict[int, BaseException]
    """The exception of each sample that could not, by its ordinal in the stream."""


def load(
    dataset: Dataset,
    span: Span,
    keep_going: bool,
    before: Callable[[int, int], None] | None = None,
    lost: Mapping[int, str] | None = None,
    sink: Callable[[Any], None] | None = None,
) -> Loaded:
    """Read a span.

    Args:
        keep_going: Whether to read on after a sample has raised.
        before: Gets each sample's seed and ordinal.
        lost: Places that aren't to be tried again, and why.
        sink: Gets the samples, in place of the result.
    """
    if not (before or lost or sink) and (samples := _rows_of_arrays(dataset, span.indices)):
        return Loaded(samples, {})
    loaded = Loaded([], {})
    add = sink or loaded.samples.append
    seed = span.seed
    for ordinal, index in enumerate(span.indices, span.start):
        if before:
            before(seed, ordinal)
        try:
            if lost and ordinal in lost:
                raise GuardError(lost[ordinal], kind="data-worker")
            add(dataset[index])
        except Exception as error:
            loaded.failures[ordinal] = error
            if not keep_going:
                break
    return loaded


def _rows_of_arrays(dataset: Any, indices: numpy.ndarray) -> list[Any] | None:
    """Return the samples of a TupleDataset of arrays, read without Python's work for each."""
    if type(dataset) is TupleDataset and set(map(type, dataset._datasets)) == {numpy.ndarray}:
        with contextlib.suppress(IndexError):  # The slow way finds which sample is missing.
            return list(zip(*[map(array.__getitem__, indices.tolist()) for array in dataset._datasets]))
    return None


def name_sample(seed: int, ordinal: int) -> None:
    """Let `chainer-guard run` seed the generators that this sample makes for itself."""
    heartbeat.loading.sample = (seed, ordinal)


def join(parts: Iterable[Loaded]) -> Loaded:
    whole = Loaded([], {})
    for part in parts:
        whole.samples.extend(part.samples)
        whole.failures.update(part.failures)
    return whole


def is_samples_fault(error: BaseException) -> bool:
    """Return whether the sample is to blame for an error.

    It isn't for a lack of memory, CUDA's errors or a name that a library has removed, whichever sample meets them.
    """
    if not isinstance(error, Exception) or isinstance(error, MemoryError):
        return False
    is_cupys = type(error).__module__.startswith("cupy")
    return not is_cupys and not is_fault_of_the_code(error)


def blame(error: BaseException, note: str) -> BaseException:
    """Return the user's own exception, with the fault's kind and a note that tracebacks show."""
    with contextlib.suppress(AttributeError):  # A frozen exception goes as it is.
        if is_samples_fault(error) and not isinstance(error, GuardError):
            error.chainer_guard_kind = "bad-sample"  # type: ignore[attr-defined]
        notes = vars(error).setdefault("__notes__", [])
        if note not in notes:
            notes.append(note)
    if sys.version_info < (3, 11):  # Its tracebacks don't show notes.
        journal.say(note)
    return error
