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

STEPS = 1500
EVENTS = 1_000_000


class Timed:
    """Runs a callable and adds up its time."""

    def __init__(self, action):
        self.action, self.seconds = action, 0.0

    def __call__(self, *arguments):
        started = time.thread_time()
        self.action(*arguments)
        self.seconds += time.thread_time() - started


def time_parts(out: str, *extensions) -> dict[str, float]:
    """CPU seconds for each step of an MLP, timed within a real run, whose steps leave the caches cold."""
    generator = np.random.default_rng(0)
    data = chainer.datasets.TupleDataset(generator.random((2000, 784), np.float32), generator.integers(10, size=2000))
    model = chainer.Sequential(L.Linear(784, 500), F.relu, L.Linear(500, 500), F.relu, L.Linear(500, 10))
    optimizer = chainer.optimizers.MomentumSGD(1e-4).setup(L.Classifier(model))
    updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 100), optimizer)
    trainer = chainer.training.Trainer(updater, (STEPS, "iteration"), out=out)
    updater.update = Timed(updater.update)
    parts = {"step": updater.update}
    log = chainer.training.extensions.LogReport(trigger=(100, "iteration"), filename=None)
    for extension in (*extensions, log):
        trainer.extend(extension)
    for extension in (*extensions, log):
        parts[extension.name] = timed = Timed(type(extension).__call__)
        extension.__class__ = type(extension.name, (type(extension),), {"__call__": lambda *both, t=timed: t(*both)})
    parts["timer"] = Timed(lambda trainer: None)
    trainer.extend(parts["timer"], name="timer")
    trainer.run()
    return {name: (part.seconds - parts["timer"].seconds) / STEPS for name, part in parts.items()}


def watchers(out: str) -> None:
    stock, watched = time_parts(out), time_parts(out, FaultHandler(), GPUMemoryWatcher())
    step = watched["step"]
    logging_its_keys = max(0, watched["LogReport"] - stock["LogReport"] * step / stock["step"])
    verdict("An MLP's step", step * 1e3, unit=" ms")
    share = 100 * (watched["GPUMemoryWatcher"] + logging_its_keys) / step
    verdict("GPUMemoryWatcher and LogReport's work on its keys, of a step", share, at_most=0.5, unit="%")
    verdict("FaultHandler, of a step", 100 * watched["FaultHandler"] / step, unit="%")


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
