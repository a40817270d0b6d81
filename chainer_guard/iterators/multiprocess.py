"""The iterator that reads in processes."""

from __future__ import annotations

import functools
import multiprocessing
import weakref
from typing import Any

import numpy

from . import pool
from .order import Dataset, IteratorState, OrderSampler
from .prefetch import PrefetchingIterator
from .processes import ProcessPool


class MultiprocessIterator(PrefetchingIterator):
    """Chainer's MultiprocessIterator, in stock SerialIterator's order.

    A sample's random numbers follow from the seed and its ordinal in the stream, so the batches are the same with any
    number of workers, after a worker's death and after a resume. Shared memory is sized as needed: `shared_mem` is
    accepted and has no effect.

    Args:
        dataset_timeout: Seconds after which a late batch warns, and a worker stuck on one sample is replaced.
        device: One device or a list, in any form that `resolve_devices` takes. Batches then carry their arrays on it.
        on_error: "raise", or "skip" to leave out and record samples that raise, up to 5% of an epoch.
        replace_workers: If false, a worker that dies or stalls is an error.
    """

    TimeoutWarning = pool.TimeoutWarning
    _internals = PrefetchingIterator._internals.union(
        ("shuffle", "n_processes", "n_prefetch", "shared_mem", "dataset_timeout", "_maxtasksperchild", "_finalized"),
        ("_prefetch_loop", "_comm", "_interruption_testing"),
    )
    _PROCESS_BOUND = (*PrefetchingIterator._PROCESS_BOUND, "_prefetch_loop", "_comm")
    _NOT_CALLED = ("_initialize_loop", "_reset_state")
    _finalized = _interruption_testing = False

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_processes: int | None = None,
        n_prefetch: int = 1,
        shared_mem: int | None = None,
        order_sampler: OrderSampler | None = None,
        dataset_timeout: float | None = 30.0,
        maxtasksperchild: int | None = None,
        *,
        device: Any = None,
        on_error: str = "raise",
        replace_workers: bool = True,
    ) -> None:
        if n_processes is not None and n_processes < 0:
            raise ValueError(f"n_processes must be at least 1, or None for one on each CPU, not {n_processes}.")
        if maxtasksperchild is not None and maxtasksperchild < 1:
            raise ValueError(f"maxtasksperchild must be at least 1, or None for no limit, not {maxtasksperchild}.")
        self.shuffle = shuffle
        self.n_processes = n_processes or multiprocessing.cpu_count()
        self.n_prefetch = max(n_prefetch, 1)
        self.shared_mem = shared_mem
        self.dataset_timeout = dataset_timeout
        self._maxtasksperchild = maxtasksperchild
        self._replace_workers = replace_workers
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler, device, on_error)

    def reset(self) -> None:
        self._refuse_if_finalized()
        super().reset()

    def finalize(self) -> None:
        self._finalized = True
        super().finalize()
        self.__dict__.update(_prefetch_loop=None, _comm=None)

    def __copy__(self) -> MultiprocessIterator:
        other = object.__new__(type(self))
        other.__dict__.update(super().__getstate__(), _finalized=False)
        if self.order_sampler is not None:  # Stock's copy draws an order that it drops, and later numbers follow on.
            self.order_sampler(numpy.arange(len(self.dataset)), 0)
        return other

    def __getstate__(self) -> dict[str, Any]:
        """Return the state in the form that the stock class loads."""
        attributes = {**super().__getstate__(), "_finalized": False, "repeat": self._repeat}
        position = attributes.pop("_state")._asdict()
        return {"init": attributes, "previous_epoch_detail": self._previous_epoch_detail, **position}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state.get("init", state))
        if "init" in state:  # Our first release pickled just the attributes.
            self._repeat = self.__dict__.pop("repeat")
            self._previous_epoch_detail = state["previous_epoch_detail"]
            self._reset_state(*(state[name] for name in IteratorState._fields))

    def _refuse_if_finalized(self) -> None:
        if self._finalized:
            raise NotImplementedError("A finalized MultiprocessIterator can't be reset. Make a new one.")

    def _new_pool(self) -> pool.Pool:
        settings = self._on_error == "skip", self.dataset_timeout, self._replace_workers
        return ProcessPool(
            self.dataset, self.n_processes, *settings, tasks_per_worker=self._maxtasksperchild, watch=self._repeat
        )

    def _depth(self) -> int:
        """Return how many batches to read ahead.

        Chainer holds `n_prefetch` batches and works on one more. Up to four let a few workers take whole batches.
        """
        return max(self.n_prefetch + 1, min(2 * self.n_processes, 4))

    # The rest is the stock class's private interface, for the scripts that use it.

    def _initialize_loop(self) -> None:
        self._close_pool()
        self.reset()

    def _reset_state(self, current_position: int, epoch: int, is_new_epoch: bool, order: Any) -> None:
        self._refuse_if_finalized()
        self._state = IteratorState(current_position, epoch, is_new_epoch, order)

    @functools.cached_property
    def _prefetch_loop(self) -> _StockHelperView:
        return _StockHelperView(self)

    @functools.cached_property
    def _comm(self) -> _StockHelperView:
        return _StockHelperView(self)


class _StockHelperView:
    """Stands for the stock iterator's `_prefetch_loop` and `_comm`. Their copies of its settings are here its own."""

    _iterator: MultiprocessIterator
    _RENAMED = (("mem_size", "shared_mem"), ("maxtasksperchild", "_maxtasksperchild"), ("prefetch_state", "_state"))
    thread = _thread = None
    is_terminated = False

    def __init__(self, iterator: MultiprocessIterator) -> None:
        vars(self)["_iterator"] = weakref.proxy(iterator)  # A cycle would put off the workers' end.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_iterator"), dict(self._RENAMED).get(name, name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._iterator, dict(self._RENAMED).get(name, name), value)

    def reset(self, state: IteratorState) -> None:
        self._iterator._reset_state(*state)

    def terminate(self) -> None:
        self._iterator._close_pool()
