"""The life of a worker process."""

from __future__ import annotations

import collections
import contextlib
import gc
import random
import time
from multiprocessing.connection import Connection
from typing import Any, Callable

from ..core.system import signals
from ..diagnostics.watchers import crash
from ..diagnostics.watchers.errors import warn_on_error
from ..recovery.state.libraries import LibraryGenerators
from .loading import load, name_sample
from .order import Dataset, Span
from .packing import BatchPickler
from .pool import BETWEEN_SAMPLES, STARTING
from .seeding import sample_seeder
from .slots import SlotBuffer
from .worker_state import WorkerWatch

# A sample that loads in less time than this is quick.
_QUICK_SECONDS = 200e-6
FINDING_BYTES = 256


def serve(dataset: Dataset, keep_going: bool, connection: Connection, ordinal_cell: Any, finding_cell: Any) -> None:
    """Read spans until the connection closes.

    Both cells are shared memory. `ordinal_cell` shows which sample is being read. `finding_cell` gets the finding of a
    `WorkerWatch`, and is None in a worker that keeps no watch.
    """
    gc.freeze()  # The parent's garbage, CUDA's objects among it, is not this process's to finalise.
    signals.ignore_stopping()
    crash.register_worker()
    reader = _SpanReader(dataset, keep_going, ordinal_cell)
    if finding_cell is not None:
        with warn_on_error("watch what the data workers keep"):
            reader.watch = WorkerWatch(dataset)
    buffers: dict[int, SlotBuffer] = collections.defaultdict(SlotBuffer)
    ordinal_cell[0] = BETWEEN_SAMPLES
    with contextlib.suppress(EOFError, ConnectionError):  # The training process has gone, or is done with us.
        while True:
            slot, seed, start, indices, lost = connection.recv()
            began = time.monotonic()
            size = reader.read(Span(seed, start, indices), lost, buffers[slot])
            seconds = time.monotonic() - began
            if finding := reader.finding():
                finding_cell.value = finding.encode()[:FINDING_BYTES]
            buffers[slot].send(connection, size, seconds)


class _SpanReader:
    """Reads spans into shared memory, and seeds the generators before each sample.

    Seeding Python's generator takes as long as a quick sample does, and few datasets use it. So for quick samples it is
    left out, and a span that does turn out to use it is read again, properly seeded. So is a span during which a
    library makes a generator of its own.
    """

    def __init__(self, dataset: Dataset, keep_going: bool, ordinal_cell: Any) -> None:
        self._dataset = dataset
        self._keep_going = keep_going
        self._ordinal_cell = ordinal_cell
        self.watch: WorkerWatch | None = None
        self._libraries = LibraryGenerators()
        self._make_seeders()
        self._is_quick = self._uses_python = False

    def _make_seeders(self) -> None:
        self._seed_all = sample_seeder(self._dataset, self._libraries)
        self._seed_others = sample_seeder(self._dataset, self._libraries, python=False)

    def read(self, span: Span, lost: dict[int, str], buffer: SlotBuffer) -> int:
        size = self._read_seeded(span, lost, buffer)
        while self._libraries.find_more():
            self._make_seeders()
            size = self._read_seeded(span, lost, buffer)
        return size

    def finding(self) -> str | None:
        """Return what the watch has found in the last span, if anything. That ends it, and so does a failure."""
        if self.watch is None:
            return None
        if self.watch.will_read_data:
            self._ordinal_cell[0] = STARTING  # That may take a while, and is no stall.
        watch = self.watch
        self.watch = None
        finding = None
        with warn_on_error("watch what the data workers keep"):
            finding = watch.after()
            if finding is None:
                self.watch = watch
        self._ordinal_cell[0] = BETWEEN_SAMPLES
        return finding

    def _read_seeded(self, span: Span, lost: dict[int, str], buffer: SlotBuffer) -> int:
        if self._is_quick and not self._uses_python:
            before = random.getstate()
            size = self._read(span, lost, buffer, self._seed_others)
            if random.getstate() == before:
                return size
            self._uses_python = True
        return self._read(span, lost, buffer, self._seed_all)

    def _read(
        self, span: Span, lost: dict[int, str], buffer: SlotBuffer, seed_sample: Callable[[int, int], None]
    ) -> int:
        ordinal_cell = self._ordinal_cell
        pickler = BatchPickler(buffer, len(span.indices))
        began = time.perf_counter()

        def before_sample(seed: int, ordinal: int) -> None:
            ordinal_cell[0] = ordinal
            seed_sample(seed, ordinal)
            name_sample(seed, ordinal)

        dataset = self._dataset if self.watch is None else self.watch.before(span)
        failures = load(dataset, span, self._keep_going, before_sample, lost, pickler.add).failures
        ordinal_cell[0] = BETWEEN_SAMPLES
        self._is_quick = time.perf_counter() - began < _QUICK_SECONDS * len(span.indices)
        return pickler.close(failures)
