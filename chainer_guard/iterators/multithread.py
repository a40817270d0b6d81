"""The iterator that reads in threads."""

from __future__ import annotations

import collections
import contextlib
import operator
import os
import queue
import threading
import time
from typing import Any, Iterator

from ..core.rundir import events
from .loading import Loaded, load, name_sample
from .order import Dataset, IteratorState, OrderSampler, Span, advance
from .pool import BETWEEN_SAMPLES, Pool, Task, Worker
from .prefetch import PrefetchingIterator
from .seeding import DrawDetector


class MultithreadIterator(PrefetchingIterator):
    """Chainer's MultithreadIterator, in stock SerialIterator's order.

    Threads share the global generators with the model. A dataset that draws from them can't be replayed, and the
    iterator says so.

    Args:
        device: One device or a list, in any form that `resolve_devices` takes. Batches then carry their arrays on it.
        on_error: "raise", or "skip" to leave out and record samples that raise, up to 5% of an epoch.
        replace_workers: If false, a thread that stalls is an error.
    """

    _ORDER_KEYS = ("_order", "order")
    # Long, because a stalled thread can't be ended: its replacement reads beside it, even with n_threads=1.
    _STALL_SECONDS = 300.0
    _internals = PrefetchingIterator._internals | {"n_threads", "_probed", "_next"}
    _NOT_CALLED = ("_invoke_prefetch", "_get")
    _probed = False

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_threads: int | None = 1,
        order_sampler: OrderSampler | None = None,
        *,
        device: Any = None,
        on_error: str = "raise",
        replace_workers: bool = True,
    ) -> None:
        if n_threads is not None and n_threads < 1:
            raise ValueError(f"n_threads must be at least 1, not {n_threads}.")
        self.n_threads = n_threads
        self._replace_workers = replace_workers
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler, device, on_error)

    def _new_pool(self) -> Pool:
        size = self.n_threads or os.cpu_count() or 1
        return _ThreadPool(self.dataset, size, self._on_error == "skip", self._STALL_SECONDS, self._replace_workers)

    def _depth(self) -> int:
        return 1 if self._probed else 0

    def _load(self, span: Span, known: int) -> Loaded:
        if self._probed:
            return super()._load(span, known)
        # The first batch is read while the model waits, so any draw is the dataset's.
        watch = DrawDetector(self.dataset)
        loaded = super()._load(span, known)
        self._probed = True
        if watch.saw_draws():
            message = (
                "The dataset draws random numbers in MultithreadIterator's threads, in an order that can't be "
                "repeated, so a resume won't be exact. Use MultiprocessIterator or SerialIterator to make it so."
            )
            events.inexact("threads share a generator", message, once="threads-draw")
        self._await([])
        return loaded

    # The rest is the stock class's private interface, for the scripts that use it.
    _next = None
    _get = PrefetchingIterator.__next__

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_pool": None, "_next": None}

    def _invoke_prefetch(self) -> None:
        self._leave_parents_resources()
        self._await([])

    @staticmethod
    def _read(arguments: tuple[Any, int]) -> Any:
        return operator.getitem(*arguments)

    @property
    def _next_state(self) -> IteratorState:
        """Return the state after the next batch.

        The next epoch's order isn't drawn early, so this epoch's stands in.
        """
        return advance(self._state, self.batch_size, self.repeat, lambda order, _: order, self._epoch_size)[0]

    @_next_state.setter
    def _next_state(self, state: IteratorState) -> None:
        """Do nothing. Scripts set this to drop what was read ahead, which here is never used out of turn."""


class _ResultQueue:
    """What the threads have finished. Neither of Python's queues will do.

    Before Python 3.13, SimpleQueue.get waits for ever if its deadline passes just as it begins. Ctrl-C can leave Queue
    locked.
    """

    def __init__(self) -> None:
        self._items: collections.deque[tuple[_ThreadWorker, Loaded, float]] = collections.deque()
        self._news = threading.Lock()

    def put(self, item: tuple[_ThreadWorker, Loaded, float]) -> None:
        self._items.append(item)
        with contextlib.suppress(RuntimeError):  # Released already.
            self._news.release()

    def take_all(self, timeout: float) -> Iterator[tuple[_ThreadWorker, Loaded, float]]:
        """Take the results that have come in. This may return early with nothing."""
        if not self._items:
            self._news.acquire(timeout=timeout)
        while self._items:
            yield self._items.popleft()


class _ThreadPool(Pool["_ThreadWorker"]):
    """Workers that are threads. What a replaced one still delivers is dropped."""

    def __init__(self, dataset: Dataset, size: int, keep_going: bool, timeout: float | None, replace: bool) -> None:
        super().__init__(dataset, size, keep_going, timeout, replace)
        self._results = _ResultQueue()

    def _start_worker(self) -> _ThreadWorker:
        return _ThreadWorker(self.dataset, self.keep_going, self._results)

    def _collect(self, timeout: float) -> None:
        for worker, result, seconds in self._results.take_all(timeout):
            if not worker.stopped:
                self._finished(worker, result, seconds)


class _Stopped(BaseException):
    """Ends a stopped thread before its next sample."""


class _ThreadWorker(Worker):
    """A daemon thread. It can't be killed, so `stop` asks it to end and doesn't wait long."""

    name = "thread"

    def __init__(self, dataset: Dataset, keep_going: bool, results: _ResultQueue) -> None:
        super().__init__()
        self.stopped = False
        self._ordinal = BETWEEN_SAMPLES
        self._inbox: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, args=(dataset, keep_going, results), name="data worker")
        self._thread.daemon = True
        self._thread.start()

    def ordinal(self) -> int:
        return self._ordinal

    def send(self, task: Task) -> None:
        self._inbox.put(task)

    def stop(self) -> None:
        self.stopped = True
        self._inbox.put(None)
        if self._thread is not threading.current_thread():  # The garbage collector runs in any thread.
            self._thread.join(0.2)

    def _serve(self, dataset: Dataset, keep_going: bool, results: _ResultQueue) -> None:
        for task in iter(self._inbox.get, None):
            began = time.monotonic()
            try:
                loaded = load(dataset, task.span, keep_going, self._before_sample, task.lost)
            except _Stopped:
                return
            except BaseException as error:  # Such as SystemExit, which would end only this thread.
                loaded = Loaded([], {self._ordinal: error})
            self._ordinal = BETWEEN_SAMPLES
            results.put((self, loaded, time.monotonic() - began))

    def _before_sample(self, seed: int, ordinal: int) -> None:
        if self.stopped:
            raise _Stopped
        self._ordinal = ordinal
        name_sample(seed, ordinal)
