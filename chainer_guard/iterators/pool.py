"""Deals work to threads or processes, and replaces those that die or stall. It runs in the training thread."""

from __future__ import annotations

import abc
import collections
import time
import warnings
from typing import Generic, Sequence, TypeVar

from chainer.iterators.multiprocess_iterator import MultiprocessIterator as _Stock

from .._errors import GuardError
from ..core.rundir import events, heartbeat
from ..diagnostics.catalogue import diagnose_kind
from ..diagnostics.faults.recording import record_fault
from .loading import Loaded
from .order import Dataset, Span

TimeoutWarning = _Stock.TimeoutWarning

# A worker shows one of these as its ordinal when it isn't reading a sample.
STARTING = -2
BETWEEN_SAMPLES = -1

_TICK = 0.05
_TRIES_PER_SAMPLE = 3
_TRIES_PER_WORKER = 5
_PATIENCE_GROWTH = 4
_SECONDS_TO_START = 300.0


class Task:
    """A span for one worker to read. It keeps count across the workers that die on it."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.wanted = True
        self.result: Loaded | None = None
        self.failures_at: collections.Counter[int] = collections.Counter()
        """How many workers have died or stalled at each ordinal."""
        self.lost: dict[int, str] = {}
        """The ordinals at which too many have, with the text of the error to raise for each."""


class Worker(abc.ABC):
    """A thread or a process that does its tasks in order."""

    name = "worker"

    def __init__(self) -> None:
        self.tasks: collections.deque[Task] = collections.deque()
        self.idle_losses = 0
        """How many of the workers before it in a row were lost away from any sample."""
        self.last_ordinal = STARTING
        self.seconds_still = 0.0

    @abc.abstractmethod
    def ordinal(self) -> int:
        """Return the ordinal of the sample that the worker is reading."""

    def accepts(self, task: Task) -> bool:
        return True

    def is_used_up(self) -> bool:
        return False

    @abc.abstractmethod
    def send(self, task: Task) -> None: ...

    def death(self) -> str | None:
        """Return how the worker died, or None if it is alive."""
        return None

    @abc.abstractmethod
    def stop(self) -> None: ...


W = TypeVar("W", bound=Worker)


class Pool(abc.ABC, Generic[W]):
    """Gets each wanted task a result, whatever befalls the workers, or raises GuardError. It acts only in `wait`."""

    def __init__(self, dataset: Dataset, size: int, keep_going: bool, timeout: float | None, replace: bool) -> None:
        self.dataset = dataset
        self.size = size
        self.keep_going = keep_going
        self._timeout = timeout
        self._replace = replace
        self._workers: list[W] = []
        self._backlog: collections.deque[Task] = collections.deque()
        self._slowest = 0.0

    def submit(self, span: Span) -> Task:
        self._backlog.append(Task(span))
        return self._backlog[-1]

    def wait(self, tasks: Sequence[Task]) -> None:
        while len(self._workers) < self.size:
            self._workers.append(self._start_worker())
        self._collect(0)
        self._assign()
        waited = 0.0
        warned = False
        while not all(task.result for task in tasks):
            began = time.monotonic()
            self._collect(_TICK)
            # Time in which the whole job was suspended doesn't count.
            passed = min(time.monotonic() - began, 4 * _TICK)
            waited += passed
            if self._timeout is not None and waited > self._timeout and not warned:
                warned = True
                message = f"Stalled dataset is detected: a batch has taken more than {self._timeout:g} s."
                warnings.warn(message, TimeoutWarning, stacklevel=2)
            self._check_workers(passed)
            self._assign()

    def close(self) -> None:
        """End the workers. Another `wait` starts new ones, which take over their tasks."""
        while self._workers:
            worker = self._workers.pop()
            self._backlog.extendleft(reversed(worker.tasks))
            worker.stop()

    # Scripts take this for the `multiprocessing` pool that a stock iterator has.
    terminate = join = close

    @abc.abstractmethod
    def _start_worker(self) -> W: ...

    @abc.abstractmethod
    def _collect(self, timeout: float) -> None:
        """Call `_finished` for each result that is in, waiting up to `timeout` for the first."""

    def _finished(self, worker: Worker, result: Loaded, seconds: float) -> None:
        worker.tasks.popleft().result = result
        worker.idle_losses = 0
        worker.seconds_still = 0.0
        self._slowest = max(self._slowest, seconds)

    def _assign(self) -> None:
        for number, worker in enumerate(self._workers):
            if not worker.tasks and worker.is_used_up():
                self._restart(number)
        while self._backlog:
            task = self._backlog[0]
            if task.wanted:
                willing = [worker for worker in self._workers if worker.accepts(task)]
                if not willing:
                    return
                worker = min(willing, key=lambda worker: len(worker.tasks))
                worker.send(task)
                worker.tasks.append(task)
            self._backlog.popleft()

    def _check_workers(self, passed: float) -> None:
        for number, worker in enumerate(self._workers):
            ordinal = worker.ordinal()
            stuck = worker.tasks and ordinal == worker.last_ordinal
            worker.last_ordinal = ordinal
            worker.seconds_still = worker.seconds_still + passed if stuck else 0.0
            cause = worker.death()
            if cause is None and stuck and worker.seconds_still > self._patience(worker.tasks[0], ordinal):
                cause = f"made no progress for {worker.seconds_still:.3g} s"
            if cause:
                self._recover(number, cause)

    def _patience(self, task: Task, ordinal: int) -> float:
        """Return how many seconds a worker may spend on one sample.

        That grows with each try, and with what the dataset has been seen to need, so that slow samples get through.
        """
        if self._timeout is None:
            return float("inf")
        patience = max(self._timeout, 2 * self._slowest)
        if ordinal < 0:
            return max(patience, _SECONDS_TO_START if ordinal == STARTING else 10.0)
        return patience * _PATIENCE_GROWTH ** task.failures_at[ordinal]

    def _recover(self, number: int, cause: str) -> None:
        worker = self._workers[number]
        task, ordinal = _current_task(worker)
        summary = f"Data {worker.name} {cause}."
        if task:
            sample = f"dataset[{task.span.indices[ordinal - task.span.start]}]"
            summary = f"Data {worker.name} {cause} while loading {sample}."
        if not self._replace:
            raise GuardError(f"{summary} With replace_workers=True it would be replaced.", kind="data-worker")
        idle_losses = 0 if task else worker.idle_losses + 1
        if idle_losses >= _TRIES_PER_WORKER:
            raise GuardError(
                f"{summary} So did the {idle_losses - 1} before it, without finishing a batch. Look for their output "
                "above, and for a lack of memory. Under spawn and forkserver, the script needs "
                "`if __name__ == '__main__':`.",
                kind="data-worker",
            )
        if task:
            task.failures_at[ordinal] += 1
            if task.failures_at[ordinal] >= _TRIES_PER_SAMPLE:
                task.lost[ordinal] = (
                    f"{_TRIES_PER_SAMPLE} data workers were lost while loading {sample}. The last one {cause}. "
                    f"Run {sample} by itself to see why, or pass on_error='skip' to leave it out."
                )
        record_fault(diagnose_kind("data-worker", summary), "replace the worker")
        events.recovery("replace-worker", "Started another worker, which redoes its work.")
        self._backlog.extendleft(reversed(worker.tasks))
        self._restart(number)
        self._workers[number].idle_losses = idle_losses
        heartbeat.pulse()

    def _restart(self, number: int) -> None:
        self._workers[number].stop()
        self._workers[number] = self._start_worker()


def _current_task(worker: Worker) -> tuple[Task | None, int]:
    """Return the task whose sample a worker is reading, if there is one, and that sample's ordinal."""
    ordinal = worker.ordinal()
    for task in worker.tasks:
        if 0 <= ordinal - task.span.start < len(task.span.indices):
            return task, ordinal
    return None, ordinal
