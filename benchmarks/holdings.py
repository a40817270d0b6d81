"""The guard's cost to scripts that hold a lot, or loop by hand, as ratios to stock. Each also at ten times the size.

Stock and guarded run at once on one core, and their CPU times are compared. Short Trainers wait for the disk, so they
go by the clock.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import on_one_core, verdict

ROUNDS = 3
SCRIPT = '''
import os, signal, sys, time
import chainer, chainer.functions as F, chainer.links as L, numpy as np

IS_GUARDED = "CHAINER_GUARD_RUN" in os.environ
np.random.seed(0)
X, Y = np.random.randn(2000, 784).astype("f"), np.random.randint(10, size=2000).astype("i")

def start_together():
    """Wait for the other script of a pair."""
    for pipe in sys.argv[3:]:
        os.close(os.open(pipe, os.O_WRONLY if IS_GUARDED else os.O_RDONLY))

def mlp():
    return chainer.Sequential(L.Linear(784, 256), F.relu, L.Linear(256, 256), F.relu, L.Linear(256, 10))

def train(net, steps, batch=100):
    batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(X, Y), batch)
    updater = chainer.training.StandardUpdater(batches, chainer.optimizers.Adam(1e-5).setup(L.Classifier(net)))
    trainer, times = chainer.training.Trainer(updater, (steps, "iteration")), []

    def clock(_):
        if not times:
            start_together()
        times.append(time.process_time())

    trainer.extend(clock, trigger=(steps // 2, "iteration"))  # The first half has the first, closely spaced snapshots.
    trainer.run()
    return (times[1] - times[0]) / (steps // 2)

def trainer(steps):
    return train(mlp(), steps)

class Starved(L.Linear):
    """Runs out of memory once in every 50 steps. A file remembers that, where no roll-back reaches."""
    steps = 0

    def forward(self, x):
        self.steps += 1
        if IS_GUARDED and self.steps % 50 == 0 and not os.path.lexists(f"starved-{self.steps}"):
            os.mknod(f"starved-{self.steps}")
            raise MemoryError
        return super().forward(x)

def out_of_memory(megabytes):
    width = int((megabytes * 2**20 / 12) ** 0.5)  # Adam keeps three float32 for each weight.
    seconds = train(chainer.Sequential(L.Linear(784, 10), L.Linear(10, width), Starved(width, width)), 300, 32)
    assert not IS_GUARDED or os.path.lexists("starved-300")
    return seconds

def persistent(megabytes):
    net = mlp()
    net.add_persistent("vectors", np.ones(megabytes << 18, "f"))
    return train(net, 2000)

class Layers(chainer.ChainList):
    """A Sequential that is quick to build. That one renames all its layers for each new one."""

    def forward(self, x):
        for layer in self:
            x = layer(x)
        return x

def parameters(count):
    return train(Layers(L.Linear(784, 10), *(L.Linear(10, 10) for _ in range(count // 2 - 1))), 24, 10)

def trainers(count):
    net, started = L.Linear(784, 10), time.perf_counter()
    for _ in range(count):
        train(net, 5, 10)
    return (time.perf_counter() - started) / count

def by_hand(steps):
    model, times = L.Classifier(mlp()), []
    optimizer = chainer.optimizers.Adam(1e-5).setup(model)
    for epoch in range(steps // 20):
        order = np.random.permutation(2000)
        for start in range(0, 2000, 100):
            optimizer.update(model, X[order[start : start + 100]], Y[order[start : start + 100]])
        if epoch == 49:
            start_together()
        times.append(time.process_time())
    return (times[-1] - times[49]) / (len(times) - 50) / 20

class Vocabulary(dict):
    def number(self, word):
        return self.setdefault(word.lower(), len(self))

def other_loops(lines):
    vocabulary, text = Vocabulary(), [f"The {n % 977} of a line {n}" for n in range(lines)]
    start_together()
    started = time.process_time()
    for line in text:
        numbers = []
        for word in line.split():
            numbers.append(vocabulary.number(word))
    return time.process_time() - started

def later_loops(lines):
    optimizer = chainer.optimizers.SGD().setup(mlp())  # From here on, any loop may be a training's.
    return other_loops(lines)

def reentry(samples):
    model = L.Classifier(L.Linear(784, 10))
    optimizer, started = chainer.optimizers.SGD().setup(model), time.perf_counter()
    for epoch in range(2):
        for place, index in enumerate(np.random.permutation(samples)):
            if os.path.lexists("killed") if place > samples - 100 else False:
                print(time.perf_counter() - started)
                os._exit(0)
            if place < 3 or place > samples - 100:
                optimizer.update(model, X[index % 2000 :][:1], Y[index % 2000 :][:1])
                time.sleep(0.02)
            if place == samples - 1:
                os.mknod("killed")
                os.kill(os.getpid(), signal.SIGKILL)

print(globals()[sys.argv[1]](int(sys.argv[2])))
'''
STOCK = ["-c", "import chainer_guard, runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"]
GUARDED = ["-m", "chainer_guard", "run"]


def measure(way: list[str], task: str, size: int, *pipe: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        command = [sys.executable, *way, "train.py", task, str(size), *pipe]
        return float(subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout)


def pair(task: str, size: int) -> list[float]:
    return on_one_core(lambda is_guarded, pipe: measure(GUARDED if is_guarded else STOCK, task, size, pipe))


def added(label: str, task: str, size: int, target: float, rounds: int = ROUNDS) -> None:
    times = [pair(task, size) for _ in range(rounds)]
    share = median(guarded / stock for stock, guarded in times) - 1
    verdict(f"{label} ({median(stock for stock, _ in times) * 1e3:.1f} ms)", 100 * share, at_most=target, unit="%")


def short_trainers(count: int, rounds: int) -> None:
    extra = median(measure(GUARDED, "trainers", count) - measure(STOCK, "trainers", count) for _ in range(rounds))
    verdict(f"added to each of {count} short Trainers", extra * 1e3, at_most=20, unit="ms")


def healing(megabytes: int) -> None:
    stock, guarded = pair("out_of_memory", megabytes)
    label = f"one step in 50 out of memory, with {megabytes} MB of state ({stock * 1e3:.0f} ms)"
    verdict(label, guarded / stock, at_most=1.3)


if __name__ == "__main__":
    scales = (1,) if "--small" in sys.argv else (1, 10)
    added("added to a Trainer's step", "trainer", 2000, 2)
    added("added to a hand-written step", "by_hand", 2000, 2)
    added("added to other loops, which call the script's own methods", "other_loops", 500_000, 3)
    added("the same, once an optimizer has been set up", "later_loops", 500_000, 3)
    verdict("back into the end of an epoch of a million", measure(GUARDED, "reentry", 10**6), at_most=2, unit="s")
    for scale in scales:
        rounds = ROUNDS if scale == 1 else 1
        added(f"added to a step by a constant persistent of {200 * scale} MB", "persistent", 200 * scale, 3)
        added(f"added to a step of {5000 * scale} parameter arrays", "parameters", 5000 * scale, 3, rounds)
        short_trainers(100 * scale, rounds)
        healing(100 * scale)
