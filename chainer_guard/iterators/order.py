"""Decides which samples come when. Chainer's own private state machine gives stock SerialIterator's order."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Protocol

import numpy
from chainer.iterators._statemachine import IteratorState, iterator_statemachine

__all__ = ["Dataset", "IteratorState", "OrderSampler", "Span", "advance", "epoch_size", "upcoming"]

# It is given the current order and the position in it, and returns the next epoch's order.
OrderSampler = Callable[[numpy.ndarray, int], numpy.ndarray]


class Dataset(Protocol):
    """What Chainer accepts as a dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...


class Span(NamedTuple):
    """A stretch of an iterator's stream of samples."""

    seed: int
    start: int
    """The ordinal of its first sample: how many came before it."""
    indices: numpy.ndarray

    @property
    def key(self) -> tuple[int, int, bytes]:
        return self.seed, self.start, self.indices.tobytes()

    def cut(self, begin: int, end: int | None = None) -> Span:
        return Span(self.seed, self.start + begin, self.indices[begin:end])

    def split(self, parts: int) -> list[Span]:
        size = max(1, -(-len(self.indices) // parts))
        return [self.cut(begin, begin + size) for begin in range(0, len(self.indices), size)]


def epoch_size(state: IteratorState, dataset: Dataset) -> int:
    return len(dataset if state.order is None else state.order)


def advance(
    state: IteratorState, batch_size: int, repeat: bool, sampler: OrderSampler | None, size: int
) -> tuple[IteratorState, numpy.ndarray | None]:
    """Return the state after the next batch, and that batch's indices. No array of an earlier state is changed."""
    begin, epoch, _, order = state
    if order is None:
        return iterator_statemachine(state, batch_size, repeat, sampler, size)
    end = begin + batch_size
    if end < size and (repeat or not epoch):
        return IteratorState(end, epoch, False, order), numpy.asarray(order[begin:end])
    # A sampler may shuffle its argument in place, or hand out one buffer again and again.
    state, indices = iterator_statemachine(state._replace(order=numpy.array(order)), batch_size, repeat, sampler, size)
    return state._replace(order=numpy.array(state.order)), indices


def upcoming(state: IteratorState, batch_size: int, repeat: bool, size: int, seed: int, count: int) -> list[Span]:
    """Return what is known of the next `count` batches, one span each.

    It ends with a shuffled epoch. The next order isn't drawn early, since that would take numbers from a generator
    that the model may share, at a moment that depends on the prefetch depth.
    """
    position, epoch, _, order = state
    if not size or batch_size < 1 or (epoch and not repeat):
        return []
    end = position + count * batch_size
    if order is None and repeat:
        indices = numpy.arange(position, end, dtype=numpy.intp) % size
    elif order is None:
        indices = numpy.arange(position, min(end, size), dtype=numpy.intp)
    else:
        indices = numpy.asarray(order[position:end])
    start = epoch * size + position
    return [Span(seed, start + at, indices[at : at + batch_size]) for at in range(0, len(indices), batch_size)]
