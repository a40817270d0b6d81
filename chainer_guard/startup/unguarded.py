"""Speaks up about a training in a process that `run` can't guard, such as a forked Hogwild worker.

Such a process can't be started again by itself, so nothing in it is saved. At its first optimizer step it says so,
and registers with the supervisor, which then counts its death as a fault.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Callable

from ..core.patches import Patch, Stock, wrap
from ..core.rundir import events, journal, locks, workers
from ..core.rundir.channel import ChildConfig, is_mpi_rank


class _ProcessWatch:
    """Notices a process's first step and its end. A fork inherits this object, and starts afresh."""

    def __init__(self, config: ChildConfig) -> None:
        self._config = config
        self._directory = Path(config.directory)
        self._is_patched = False
        self._stepped_in: int | None = None
        self._registered_in: int | None = None

    def watch_steps(self) -> None:
        if not self._is_patched:
            self._is_patched = True
            parts = [
                wrap("chainer.optimizer:GradientMethod.update", self._noticing_steps),
                wrap("multiprocessing.process:BaseProcess._bootstrap", self._noticing_status),
            ]
            Patch("unguarded trainings", True, parts).install()

    def noticing_requests_to_end(self, stock: Stock) -> Callable[[int, int], None]:
        """A worker that its own job ends, as `Pool.terminate` does, hasn't died of a fault."""

        def kill(pid: int, number: int, /) -> None:
            if number in (signal.SIGTERM, signal.SIGINT) and pid != os.getpid():
                workers.unregister(self._directory, pid)
            stock(pid, number)

        return kill

    def _noticing_steps(self, stock: Stock) -> Callable[..., object]:
        def update(optimizer: object, /, *arguments: object, **options: object) -> object:
            if self._stepped_in != os.getpid():
                self._stepped_in = os.getpid()
                if not _is_our_replica():
                    self._first_step()
            return stock(optimizer, *arguments, **options)

        return update

    def _first_step(self) -> None:
        is_first = True
        if self._config.reaches_supervisor():
            with contextlib.suppress(OSError):  # The disk is full. The warning still matters.
                is_first = workers.register(self._directory)
                self._registered_in = os.getpid()
                atexit.register(self._at_exit)
                # A fork usually ends this way, without running `atexit`.
                Patch("a worker's end", True, [wrap("os:_exit", self._noticing_exit)]).install()
        if is_first:
            with journal.opened(self._directory):
                events.warning(_warning())

    def _noticing_status(self, stock: Stock) -> Callable[..., int]:
        """`multiprocessing` catches a worker's exception, and turns it into the status that this method returns."""

        def _bootstrap(*arguments: object, **options: object) -> int:
            status = stock(*arguments, **options)
            self._exited(status)
            return status

        return _bootstrap

    def _noticing_exit(self, stock: Stock) -> Callable[[int], None]:
        def _exit(status: int) -> None:
            self._exited(status)
            stock(status)

        return _exit

    def _exited(self, status: int) -> None:
        self._ended(f"exited with status {status}" if status else "")

    def _at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        self._ended(f"raised {type(error).__name__}" if isinstance(error, Exception) else "")

    def _ended(self, failure: str) -> None:
        if self._registered_in != os.getpid():
            return
        self._registered_in = None
        if failure:
            workers.note_failure(self._directory, failure)
        else:
            workers.unregister(self._directory, os.getpid())


def install(config: ChildConfig, *, is_guarded: bool) -> None:
    """Watch this process's steps, or only those of its forks if the process itself is guarded."""
    watch = _ProcessWatch(config)
    Patch("ended workers", True, [wrap("os:kill", watch.noticing_requests_to_end)]).install()
    if is_guarded:
        os.register_at_fork(after_in_child=watch.watch_steps)
    else:
        watch.watch_steps()


def _is_our_replica() -> bool:
    """Return whether this is a process of our own parallel updater, which replaces those that die."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("chainer_guard.updaters.replicas.") for module in modules)


def _warning() -> str:
    what = "is NOT restarted" if locks.is_training() else "is NOT saved or restarted"
    if is_mpi_rank():
        remedy = 'It is a rank of an MPI job. Guard the ranks together: chainer-guard run --launcher "mpiexec" SCRIPT'
    else:
        remedy = (
            "It runs in a worker, a kernel or another Python that can't be started again by itself. "
            "To guard it, train in the script's own process, or in a script that it starts."
        )
    return f"the training in process {os.getpid()} {what}. {remedy}"
