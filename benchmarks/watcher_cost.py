"""What GPUMemoryWatcher and FaultHandler add to a step, and how long a report on a million events takes."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from chainer_guard.extensions.fault_handler import FaultHandler
from chainer_guard.extensions.memory_watcher import GPUMemoryWatcher

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from harness import seconds, verdict

STEPS = 2000
EVENTS = 1_000_000


def timed(extension, samples: list[float]):
    """The extension, with the CPU time of each call added to `samples`."""

    class Timed(type(extension)):
        def __call__(self, trainer):
            started = time.thread_time()
            super().__call__(trainer)
            samples.append(time.thread_time() - started)

    extension.__class__ = Timed
    return extension


class Idle(chainer.training.Extension):
    """Shows what the timer itself costs."""

    def __call__(self, trainer):
        pass


def mlp_trainer(out: str) -> chainer.training.Trainer:
    generator = np.random.default_rng(0)
    data = chainer.datasets.TupleDataset(generator.random((2000, 784), np.float32), generator.integers(10, size=2000))
    model = chainer.Sequential(L.Linear(784, 500), F.relu, L.Linear(500, 500), F.relu, L.Linear(500, 10))
    optimizer = chainer.optimizers.MomentumSGD(1e-4).setup(L.Classifier(model))
    updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 100), optimizer)
    return chainer.training.Trainer(updater, (STEPS, "iteration"), out=out)


def watchers(out: str) -> None:
    """Timed within a real run, whose steps leave the caches cold."""
    trainer, has_readings = mlp_trainer(out), []
    handler, watcher, log, idle = [], [], [], []
    trainer.extend(timed(FaultHandler(), handler))
    trainer.extend(timed(GPUMemoryWatcher(), watcher))
    trainer.extend(timed(chainer.training.extensions.LogReport(trigger=(100, "iteration"), filename=None), log))
    trainer.extend(timed(Idle(), idle))
    trainer.extend(lambda _: has_readings.append("memory/host/free" in trainer.observation))
    started = time.thread_time()
    trainer.run()
    whole = time.thread_time() - started
    log, has_readings = np.array(log), np.array(has_readings)
    logging = (np.median(log[has_readings]) - np.median(log[~has_readings])) * has_readings.sum()
    verdict("An MLP's step", 1e3 * whole / STEPS, unit=" ms")
    share = 100 * (sum(watcher) - sum(idle) + logging) / whole
    verdict("GPUMemoryWatcher and LogReport's work on its keys, of a step", share, at_most=0.5, unit="%")
    verdict("FaultHandler, of a step", 100 * (sum(handler) - sum(idle)) / whole, unit="%")
    verdict(
        "Both, on an ordinary step",
        1e6 * (np.median(np.add(handler[-STEPS:], watcher)) - 2 * np.median(idle)),
        unit=" us",
    )


def report(directory: Path) -> None:
    directory.mkdir()
    with (directory / "events.jsonl").open("w") as file:
        for step in range(EVENTS):
            event = {"event": "progress", "values": {"main/loss": 9 / (step + 9), "main/accuracy": step / EVENTS}}
            if step % 500 == 499:
                event = {"event": "checkpoint"} if step % 10_000 < 9_999 else {"event": "fault", "kind": "hang"}
            print(json.dumps({"time": 1.7e9 + step, "iteration": step, **event}), file=file)
    command = [sys.executable, "-m", "chainer_guard", "report", str(directory)]
    elapsed = seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
    verdict("report on a million events: time", elapsed, unit=" s")
    verdict("report on a million events: the page", (directory / "report.html").stat().st_size / 1e3, unit=" kB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        watchers(scratch)
        report(Path(scratch) / "long")
