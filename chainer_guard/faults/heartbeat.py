"""Where training is, told to `chainer-guard run` through memory that the two processes share.

The supervisor reads it from outside, so it works when this process holds the GIL or has died. Without a supervisor
the cells are private memory that nobody reads.
"""

from __future__ import annotations

import threading

SETUP, STEP, EXTENSION, SAVING = range(4)
"""The phases. Each has a timeout of its own."""

PULSES, PHASE, ITERATION, STEPS_BEGUN, TRAINER, LOOSE_STEPS, PROMPTS, PID = range(8)
"""The cells, 64 bits each. TRAINER counts from 1; LOOSE_STEPS are optimizer updates outside any Trainer or `loop`."""
SIZE = 8 * 8

cells = memoryview(bytearray(SIZE)).cast("q")

loading = threading.local()
"""An iterator that loads ahead sets `loading.sample`, in the loading thread, before each sample: a new tuple of
integers that names the sample's place in the run. Unseeded generators made meanwhile are seeded from it."""


def beat(phase: int, iteration: int) -> None:
    """Say that a phase begins. A step that is tried again begins again."""
    cells[PHASE] = phase
    cells[ITERATION] = iteration
    cells[PULSES] += 1
    if phase == STEP:
        cells[STEPS_BEGUN] += 1


def pulse() -> None:
    """Say that the current phase is getting on, as a long evaluation does with each batch."""
    cells[PULSES] += 1


def attach(memory: memoryview) -> None:
    """Keep the cells in `memory` from now on."""
    global cells
    cells = memory.cast("q")
