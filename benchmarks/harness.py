"""How every benchmark times its work and states its result."""

from __future__ import annotations

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, TypeVar

_Result = TypeVar("_Result")


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def on_one_core(run: Callable[[bool, str], _Result]) -> list[_Result]:
    """Call `run(is_guarded, pipe)` for stock and for guarded at once, with their processes on one core.

    A machine's speed can drift by half between two runs. On one core the kernel makes the two take turns, so their CPU
    times can be compared. The guarded script starts later, so just before the part that is measured, each script opens
    one end of the named pipe. That returns once both ends are open.
    """
    # The threads' children inherit the core.
    pool = ThreadPoolExecutor(initializer=os.sched_setaffinity, initargs=(0, [min(os.sched_getaffinity(0))]))
    with tempfile.TemporaryDirectory() as folder, pool:
        pipe = os.path.join(folder, "pipe")
        os.mkfifo(pipe)
        return list(pool.map(run, (False, True), (pipe, pipe)))


def verdict(
    label: str, measured: float, *, at_most: float | None = None, at_least: float | None = None, unit: str = "×"
) -> None:
    target = ""
    if at_most is not None:
        target = f"target at most {at_most:g}{unit}: {'met' if measured <= at_most else 'MISSED'}"
    elif at_least is not None:
        target = f"target at least {at_least:g}{unit}: {'met' if measured >= at_least else 'MISSED'}"
    print(f"{label:<72} {measured:>9.3g}{unit:<4} {target}".rstrip(), flush=True)
