"""Ends an MPI job when one rank fails. Left alone, that rank waits in MPI_Finalize and the others wait for it."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import time
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING

from ...core.rundir import journal
from ...core.system.processes import flush_output

if TYPE_CHECKING:
    from mpi4py.MPI import Request

LEAVING_SECONDS = 15.0
"""How long a rank that has failed may take to exit, or the others to fail with it."""
_POLL_SECONDS = 0.05
_doomed = threading.Event()


@functools.lru_cache(maxsize=None)
def abort_on_uncaught_exception() -> None:
    """Make an uncaught exception end the whole MPI job. Outside such a job, this changes nothing."""
    previous = sys.excepthook
    owner = os.getpid()

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        try:
            previous(kind, error, traceback)
        finally:
            if os.getpid() == owner and not hasattr(sys, "ps1") and running_job() is not None:
                _abort_soon()

    sys.excepthook = hook


def abort_unless(everyone_left: Request) -> None:
    """Abort the job if this MPI request doesn't complete in time."""
    mpi = running_job()
    deadline = time.monotonic() + LEAVING_SECONDS
    owner = os.getpid()
    lock = threading.Lock()

    def watch() -> None:
        with lock:
            while os.getpid() == owner and not _doomed.is_set() and running_job() and not everyone_left.Test():
                if time.monotonic() > deadline:
                    _abort()
                _doomed.wait(_POLL_SECONDS)

    atexit.register(watch)
    if mpi is not None and mpi.Query_thread() == mpi.THREAD_MULTIPLE:  # The script may catch the error and go on.
        threading.Thread(target=watch, daemon=True).start()


def _abort_soon() -> None:
    """Abort the job once the interpreter has cleaned up, or has had the time to."""
    from mpi4py.run import set_abort_status

    _doomed.set()
    set_abort_status(1)
    timer = threading.Timer(LEAVING_SECONDS, _abort)
    timer.daemon = True
    timer.start()


def _abort() -> None:
    mpi = running_job()
    if mpi is not None:
        journal.say(f"rank {mpi.COMM_WORLD.rank} has failed and the others can't go on without it: ending the job.")
        flush_output()
        mpi.COMM_WORLD.Abort(1)


def running_job() -> ModuleType | None:
    """Return the MPI module if this process is one of several running ranks, and otherwise None."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized() or mpi.Is_finalized() or mpi.COMM_WORLD.size == 1:
        return None
    return mpi
