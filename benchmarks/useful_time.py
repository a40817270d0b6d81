"""The share of time that moves training on, with a SIGKILL every 30 s: `run`, and stock snapshots at their best.

Useful is the time in the forward pass, backward pass and optimizer of steps that were kept.
The model has 100 MB of state. Stock gets `snapshot(autoload=True)`, an instant restart, and Young's interval,
sqrt(2 × the cost of a snapshot × the time between crashes). The runs take turns, so this needs about 7 minutes.
"""

from __future__ import annotations

import functools
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness import seconds, verdict

CRASH_SECONDS = 30
CRASHES = 5


def make_trainer():
    import chainer_guard  # noqa: F401  Stock Chainer needs it to import at all.

    import chainer
    import numpy as np

    source = np.random.default_rng(0)
    layers = [
        chainer.links.Linear(1024, 1024, initialW=source.standard_normal((1024, 1024), "f") / 32) for _ in range(12)
    ]
    data = chainer.datasets.TupleDataset(
        source.standard_normal((999, 1024), "f"), source.integers(9, size=999, dtype="i")
    )
    optimizer = chainer.optimizers.MomentumSGD(1e-4).setup(chainer.links.Classifier(chainer.Sequential(*layers)))
    updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 32), optimizer)
    return chainer.training.Trainer(updater, (10**9, "iteration")), chainer.training.extensions.snapshot


def train(snapshot_every):
    trainer, snapshot = make_trainer()
    if snapshot_every:
        trainer.extend(snapshot(autoload=True, n_retains=2), trigger=(snapshot_every, "iteration"))

    optimizer_class, work = type(trainer.updater.get_optimizer("main")), [0.0]
    update = optimizer_class.update

    @functools.wraps(update)
    def timed_update(*arguments):
        work[0] = seconds(lambda: update(*arguments))

    def tell(trainer):
        print(os.getpid(), trainer.updater.iteration, work[0], flush=True)

    optimizer_class.update = timed_update

    trainer.extend(tell)
    trainer.run()


class Step(NamedTuple):
    """One line of the script's output."""

    pid: int
    iteration: int
    work: float


def steps_in(log):
    rows = map(str.split, log.read_text().split("\n")[:-1])
    return [Step(int(pid), int(iteration), float(work)) for pid, iteration, work in rows]


def wait_for_new_process(log, known_pids):
    """Return the first step of a process that isn't known yet."""
    while True:
        for step in steps_in(log):
            if step.pid not in known_pids:
                return step
        time.sleep(0.05)


def useful_share(command, folder, restarts_itself):
    """Measure from the first step of one process to that of a later one, so that whole cycles are counted."""
    log = folder / "steps"
    first_steps = []
    # These are read here, because under `run` the script's own clock leaves out the time for which it was down.
    first_times = []
    with open(log, "a") as out:
        crash_at = time.monotonic()
        for life in range(CRASHES + 1):
            if life == 0 or not restarts_itself:
                process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=subprocess.DEVNULL)
            first_steps.append(wait_for_new_process(log, {step.pid for step in first_steps}))
            first_times.append(time.monotonic())
            if life < CRASHES:
                crash_at += CRASH_SECONDS
                time.sleep(max(0, crash_at - time.monotonic()))
                os.kill(first_steps[-1].pid, signal.SIGKILL)
                if not restarts_itself:
                    process.wait()
        process.terminate()
        process.wait()
    work_of = {step.iteration: step.work for step in steps_in(log)}  # A step that was redone counts once.
    kept = range(first_steps[1].iteration, first_steps[-1].iteration)
    return sum(work_of[iteration] for iteration in kept) / (first_times[-1] - first_times[1])


def main(folder):
    trainer, snapshot = make_trainer()
    trainer.out, trainer._start_at = str(folder), 0
    step = statistics.median(seconds(trainer.updater.update) for _ in range(9))
    interval = math.sqrt(2 * seconds(lambda: snapshot()(trainer)) * CRASH_SECONDS)
    script = [os.path.abspath(__file__), "train"]
    for name in ("stock", "ours"):
        (folder / name).mkdir()
    stock = useful_share([sys.executable, *script, str(round(interval / step))], folder / "stock", False)
    verdict(f"useful time with stock snapshots every {interval:.0f} s", 100 * stock, unit="%")
    ours = useful_share([sys.executable, "-m", "chainer_guard", "run", *script, "0"], folder / "ours", True)
    verdict("useful time under chainer-guard run", 100 * ours, at_least=90, unit="%")


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        train(int(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            main(Path(scratch).absolute())
