"""The training process's side of the worker processes."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import multiprocessing.connection
import multiprocessing.util
import os
import sys
from typing import Any, ContextManager

from ..core.system import signals
from ..core.system.lifelines import Lifeline, close_in_forks
from . import packing, worker
from .loading import Loaded
from .order import Dataset
from .pool import STARTING, Pool, Task, Worker
from .slots import SlotReader

# Requests wait in the socket's buffer. Kept below its size, sending never blocks on a stalled worker.
_REQUEST_BUDGET = 96_000 if sys.platform == "linux" else 4_000
_REQUEST_OVERHEAD = 1_000
_DESCRIPTORS_PER_WORKER = 16
_SPARE_DESCRIPTORS = 256


class ProcessPool(Pool["_ProcessWorker"]):
    """Workers that are processes, started by `multiprocessing` in whichever way the script has chosen."""

    def __init__(
        self,
        dataset: Dataset,
        size: int,
        keep_going: bool,
        timeout: float | None,
        replace: bool,
        *,
        tasks_per_worker: int | None,
        watch: bool,
    ) -> None:
        """With `watch`, the first worker looks for state that it gathers: see `worker_state`."""
        super().__init__(dataset, size, keep_going, timeout, replace)
        self._tasks_per_worker = tasks_per_worker
        self._needs_watcher = watch
        self._finding = multiprocessing.RawArray(ctypes.c_char, worker.FINDING_BYTES)
        _allow_descriptors(_DESCRIPTORS_PER_WORKER * self.size)

    @property
    def unsaved_state(self) -> str:
        """What the workers do that no snapshot can hold, if they have been seen to do any such thing."""
        return self._finding.value.decode(errors="replace")

    def _start_worker(self) -> _ProcessWorker:
        finding_cell = self._finding if self._needs_watcher else None
        self._needs_watcher = False
        return _ProcessWorker(self.dataset, self.keep_going, self._tasks_per_worker, finding_cell)

    def _collect(self, timeout: float) -> None:
        children: dict[Any, _ProcessWorker] = {child.connection: child for child in self._workers}
        ready = multiprocessing.connection.wait(children, timeout)
        while ready:
            for connection in ready:
                reply = children[connection].receive()
                if reply:
                    self._finished(children[connection], *reply)
                else:
                    del children[connection]
            ready = multiprocessing.connection.wait(
                [end for end in ready if end in children and children[end].tasks], 0
            )


class _DataProcess(multiprocessing.Process):
    """A process that starts and ends whatever the script is doing."""

    def _bootstrap(self, *arguments: Any, **options: Any) -> int:
        # The base closes sys.stdin, which in a fork waits for ever if a thread of the parent was reading it.
        self._parents_stdin = sys.stdin
        sys.stdin = open(os.devnull)  # noqa: SIM115
        return super()._bootstrap(*arguments, **options)  # type: ignore[misc]

    def terminate(self) -> None:
        """Kill the worker. It ignores SIGTERM, and some scripts terminate and join all their children."""
        self.kill()


class _ProcessWorker(Worker):
    """A worker process, seen from its parent. Sending to it never blocks, and its death is never an exception."""

    def __init__(self, dataset: Dataset, keep_going: bool, most_tasks: int | None, finding_cell: Any) -> None:
        super().__init__()
        self._tasks_left = most_tasks or float("inf")
        self._slots = SlotReader()
        self._hung_up = False
        self._ordinal = multiprocessing.RawArray("q", [STARTING])
        self.connection, theirs = multiprocessing.Pipe()
        close_in_forks(self.connection)  # Otherwise workers wouldn't notice this process's death.
        arguments = dataset, keep_going, theirs, self._ordinal, finding_cell
        self._process = _DataProcess(target=worker.serve, args=arguments, name="data worker", daemon=True)
        with theirs, _signals_held():
            self._process.start()
        # At exit, this runs before multiprocessing sends SIGTERM to its children and waits for them.
        self._kill = multiprocessing.util.Finalize(self, self._process.kill, exitpriority=10)
        assert self._process.pid is not None
        self._lifeline = Lifeline(self._process.pid)
        self.name = f"worker {self._process.pid}"

    def ordinal(self) -> int:
        return self._ordinal[0]

    def accepts(self, task: Task) -> bool:
        queued = sum(each.span.indices.nbytes + _REQUEST_OVERHEAD for each in (*self.tasks, task))
        return not self.is_used_up() and (not self.tasks or queued <= _REQUEST_BUDGET)

    def is_used_up(self) -> bool:
        return self._tasks_left <= 0

    def send(self, task: Task) -> None:
        self._tasks_left -= 1
        seed, start, indices = task.span
        try:
            self.connection.send((self._slots.reserve(), seed, start, indices, task.lost))
        except ConnectionError:
            self._hung_up = True

    def receive(self) -> tuple[Loaded, float] | None:
        try:
            header, seconds = self.connection.recv()
            memory = self._slots.open(header, self.connection)
        except (EOFError, OSError) as error:
            if not isinstance(error, (EOFError, ConnectionError)) and error.errno:
                raise  # Not the worker's end, but a lack of descriptors or memory here.
            self._hung_up = True
            return None
        return packing.unpack(memory, f"data {self.name}"), seconds

    def death(self) -> str | None:
        if self._hung_up:
            self._process.join(1)
        status = self._process.exitcode
        if status is None:
            return "closed its connection" if self._hung_up else None
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by {signals.name_of(-status)}"

    def stop(self) -> None:
        self._kill()
        self.connection.close()
        self._lifeline.close()
        self._process.join(5)  # One that is stuck in the kernel, on a dead mount, can't even be killed.


def _allow_descriptors(count: int) -> None:
    """Raise the limit of open files. With a worker on each core of a large machine, the usual 1024 are too few."""
    with contextlib.suppress(ImportError, OSError, ValueError):  # The old limit may be enough. Windows has none.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = len(os.listdir("/dev/fd")) + count + _SPARE_DESCRIPTORS
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def _signals_held() -> ContextManager[None]:
    # A fork server that started now would hand the mask to the script's other children.
    return contextlib.nullcontext() if multiprocessing.get_start_method() == "forkserver" else signals.held()
