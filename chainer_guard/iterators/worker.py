"""The life of a worker process."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
import time
from typing import Any, Callable

from ..faults import crash
from . import packing
from .loading import load, name_sample
from .order import Span
from .pool import BETWEEN_SAMPLES
from .seeding import sample_seeder
from .slots import Sender

# A terminal and a batch scheduler signal every process. The trainer needs its workers to finish its step.
IGNORED_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, name)
]


def serve(dataset: Any, keep_going: bool, connection: Any, lifeline: Any, place_cell: Any) -> None:
    gc.freeze()  # The parent's garbage, CUDA's objects among it, is not this process's to finalise.
    _ignore_signals()
    _end_with_parent(lifeline)
    crash.register_worker()
    before_sample = _preparer(dataset, place_cell)
    sender = Sender(connection)
    place_cell[0] = BETWEEN_SAMPLES
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            slot, seed, start, indices, lost = connection.recv()
            began = time.monotonic()
            loaded = load(dataset, Span(seed, start, indices), keep_going, before_sample, lost)
            place_cell[0] = BETWEEN_SAMPLES
            sender.send(slot, packing.Parcel(loaded, start), time.monotonic() - began)


def _preparer(dataset: Any, place_cell: Any) -> Callable[[int, int], None]:
    seed_sample = sample_seeder(dataset)

    def before_sample(seed: int, place: int) -> None:
        place_cell[0] = place
        seed_sample(seed, place)
        name_sample(seed, place)

    return before_sample


def _ignore_signals() -> None:
    for number in IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, IGNORED_SIGNALS)


def _end_with_parent(lifeline: Any) -> None:
    """Nothing is ever written to the lifeline: it stirs only when the parent's end closes."""
    if sys.platform == "linux":
        import fcntl

        # The kernel then does the killing, even if this process is stopped or stuck with the GIL held.
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        with contextlib.suppress(OSError):
            lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
