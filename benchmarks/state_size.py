"""How a snapshot's cost follows what the script holds: constant data, replay buffers and many parameter arrays.

Times are this process's CPU time. `--small` takes a tenth of each size.
"""

from __future__ import annotations

import collections
import random
import statistics
import sys
import tempfile
import time
from types import SimpleNamespace

from chainer_guard.recovery.checkpoint import fileformat
from chainer_guard.recovery.checkpoint.buffers import SnapshotBuffer
from chainer_guard.recovery.state.capture import capture, survey
from chainer_guard.recovery.state.restore import put_back

import chainer
import chainer.links as L
import numpy as np
from harness import verdict

SCALE = 0.1 if "--small" in sys.argv else 1


def cpu_seconds(action):
    started = time.process_time()
    action()
    return time.process_time() - started


class Run:
    """A model that Adam has stepped, and the script's variables."""

    def __init__(self, model, **variables):
        self.variables = SimpleNamespace(**variables)
        optimizer = chainer.optimizers.Adam().setup(model)
        self.roots = {
            "model": {"main": model},
            "optimizer": {"main": optimizer},
            "state": {},
            "script": {"module": self.variables},
        }
        self.setup, self.buffer = survey(self.roots), SnapshotBuffer()
        model.zerograds()
        optimizer.update()

    def snapshot(self):
        state = capture(self.roots, self.setup)
        state.about["iteration"] = 1
        self.buffer.fill(state, 1)

    def snapshot_seconds(self, times=3):
        return statistics.median(cpu_seconds(self.snapshot) for _ in range(times))

    def file_bytes(self):
        self.snapshot()
        with tempfile.TemporaryFile() as file:
            fileformat.write(self.buffer.state(), file)
            return file.seek(0, 2)


def wide():
    """Its snapshot takes 100 MB."""
    return chainer.ChainList(*(L.Linear(1024, 1024) for _ in range(8)))


def constant_data():
    def with_persistent():
        model = wide()
        model.add_persistent("vectors", np.ones(int(5e7 * SCALE), "f"))
        return Run(model)

    def with_samples():
        return Run(wide(), samples=[(np.ones(256, "f"), 1) for _ in range(int(2e5 * SCALE))])

    def with_batches():
        run = with_samples()
        samples = run.variables.samples
        random.shuffle(samples)
        run.variables.batches = [samples[start : start + 100] for start in range(0, len(samples), 100)]
        return run

    bare = Run(wide())
    for label, make in [
        (f"a {4 * SCALE:g} GB array", lambda: Run(wide(), data=np.ones(int(1e9 * SCALE), "f"))),
        (f"a {200 * SCALE:g} MB persistent", with_persistent),
        (f"a list of {2e5 * SCALE:,.0f} samples", with_samples),
        ("that list, shuffled and cut into batches", with_batches),
    ]:
        run = make()
        ratios = [cpu_seconds(run.snapshot) / cpu_seconds(bare.snapshot) for _ in range(15)]
        # Each snapshot reads all the data, and the schedule then spaces them further apart.
        verdict(f"snapshot with {label} / without", statistics.median(ratios))
        verdict(f"file with {label} / without", run.file_bytes() / bare.file_bytes(), at_most=1.02)
        run.buffer.close()


def replay_buffers():
    items = {
        "tuples": lambda state, following: (state, 1, 0.5, following),
        "lists of dicts": lambda state, following: [{"state": state, "action": 1, "reward": 0.5, "next": following}],
    }
    few = int(1e5 * SCALE)
    for label, item in items.items():
        seconds = {}
        for count in (few, 10 * few):
            run = Run(L.Linear(8, 8), replay=collections.deque())
            states = [np.random.rand(8).astype("f") for _ in range(count + 1)]
            run.variables.replay.extend(map(item, states, states[1:]))
            seconds[count] = cpu_seconds(run.file_bytes)
            run.buffer.close()
        verdict(f"checkpoint of {few:,} {label}", seconds[few], at_most=2, unit=" s")
        verdict(f"ten times as many {label} / that", seconds[10 * few] / seconds[few], at_most=15)


def many_arrays():
    seconds = {}
    for count in (int(500 * SCALE), int(5000 * SCALE)):
        run = Run(chainer.ChainList(*(L.Linear(4, 4) for _ in range(count // 2))))
        seconds[count] = run.snapshot_seconds(), restore_seconds(run)
    (few, small), (many, large) = seconds.items()
    for index, label in enumerate(["snapshot", "restore"]):
        verdict(f"{label} of {many:,} parameter arrays / of {few:,}", large[index] / small[index], at_most=15)
    verdict(f"snapshot of {many:,} parameter arrays / Adam's update", large[0] / update_seconds(run))


def restore_seconds(run):
    return cpu_seconds(lambda: put_back(run.buffer.state(), run.roots, run.setup))


def update_seconds(run):
    run.roots["model"]["main"].zerograds()
    return cpu_seconds(run.roots["optimizer"]["main"].update)


if __name__ == "__main__":
    constant_data()
    replay_buffers()
    many_arrays()
