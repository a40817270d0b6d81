"""How every benchmark times its work and states its result."""

from __future__ import annotations

import time
from typing import Callable


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def verdict(
    label: str, measured: float, *, at_most: float | None = None, at_least: float | None = None, unit: str = "×"
) -> None:
    target = ""
    if at_most is not None:
        target = f"target at most {at_most:g}{unit}: {'met' if measured <= at_most else 'MISSED'}"
    elif at_least is not None:
        target = f"target at least {at_least:g}{unit}: {'met' if measured >= at_least else 'MISSED'}"
    print(f"{label:<72} {measured:>9.3g}{unit:<4} {target}".rstrip(), flush=True)
