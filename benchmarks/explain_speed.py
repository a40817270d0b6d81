"""`explain` on 1 GB logs, piped in: under 20 s, in memory that doesn't grow with the log."""

from __future__ import annotations

import json
import os
import random
import string
import subprocess
import sys
import time

from harness import verdict

GIGABYTE = 10**9
FAULT = b"\ncupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,024 bytes (allocated so far: 0 bytes).\n"
FLOOD = (
    "Traceback (most recent call last):\n"
    '  File "cupy/cuda/driver.pyx", line 9, in cupy.cuda.driver.moduleUnload\n'
    "TypeError: 'NoneType' object is not callable\n"
    "Exception ignored in: 'cupy.cuda.function.Module.__dealloc__'\n"
)


def training(chance: random.Random) -> str:
    step, done = chance.randrange(10**6), chance.randrange(50)
    return (
        f"\x1b[J{step // 999:<12}{step:<12}{chance.random():<12.6f}{chance.random():<12.6f}\n"
        f"     total [{'#' * done:.<50}] {done * 2:.2f}%\n"
        f"iteration {step}: validation error {chance.random():.4f} on cuda:0\n\x1b[4A"
    )


def unique_lines(chance: random.Random) -> str:
    """The hard case: no two lines have one shape."""
    return " ".join("".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(12)) + "\n"


def explain(block: bytes, size: int) -> tuple[float, float]:
    """Seconds, and the peak memory in MB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "chainer_guard", "explain", "--json"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for _ in range(-(-size // len(block))):
        child.stdin.write(block)
    child.stdin.write(FAULT)
    child.stdin.close()
    assert json.load(child.stdout)["kind"] == "out-of-memory"
    usage = os.wait4(child.pid, 0)[2]
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main() -> None:
    chance = random.Random(0)
    logs = {"training output": training, "a destructor flood": lambda _: FLOOD, "unique lines": unique_lines}
    for name, lines in logs.items():
        block = "".join(lines(chance) for _ in range(20_000)).encode()
        flat = block.replace(b"\n", b" ")
        verdict(f"explain, 1 GB of {name} on one line", explain(flat, GIGABYTE)[0], at_most=20, unit=" s")
        seconds, peak = explain(block, GIGABYTE)
        verdict(f"explain, 1 GB of {name}", seconds, at_most=20, unit=" s")
    verdict("explain, peak memory on 1 GB", peak, unit=" MB")
    verdict("explain, peak memory on 1 GB against 20 MB", peak / explain(block, GIGABYTE // 50)[1], at_most=1.2)


if __name__ == "__main__":
    main()
