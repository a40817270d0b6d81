"""What `chainer-guard run` costs: start-up, the time from a crash to the next step, and the supervisor's footprint."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Iterator

import psutil
from harness import seconds, verdict

ROUNDS = 5
CRASHES = 3
SECONDS_BETWEEN_CRASHES = 1.5
# The script reads no clock and counts nothing, since a restart would put both back. It says its pid at every step.
SCRIPT = """
import os, sys
if sys.argv[1] == "alone":
    import chainer_guard
import chainer, numpy

data = chainer.datasets.TupleDataset(numpy.ones((1000, 784), "f"), numpy.zeros(1000, "i"))
layers = chainer.links.Linear(784, 500), chainer.functions.relu, chainer.links.Linear(500, 10)
optimizer = chainer.optimizers.Adam().setup(chainer.links.Classifier(chainer.Sequential(*layers)))
updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 50), optimizer)
trainer = chainer.training.Trainer(updater, (10**9, "iteration"))
trainer.extend(lambda trainer: print(os.getpid(), flush=True))
trainer.run()
"""
RUN = [sys.executable, "-m", "chainer_guard", "run", "--fresh", "--max-restarts", "99"]
ALONE = [sys.executable, "train.py", "alone"]
SUPERVISED = [*RUN, "train.py", "supervised"]


@contextlib.contextmanager
def training(command: list[str], folder: Path) -> Iterator[psutil.Popen]:
    """Start the script, and stop it when the block ends."""
    with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def next_step(process: psutil.Popen) -> int:
    """Wait for a step, and return the pid that made it. Raises ValueError if the script has ended."""
    return int(process.stdout.readline())


def follow(process: psutil.Popen, span: float) -> int:
    """Let the script train for so many seconds, and return its pid."""
    until = time.monotonic() + span
    pid = next_step(process)
    while time.monotonic() < until:
        pid = next_step(process)
    return pid


def to_first_step(command: list[str], folder: Path) -> float:
    started = time.monotonic()
    with training(command, folder) as process:
        next_step(process)
        return time.monotonic() - started


def start_up(folder: Path) -> float:
    """Report what `run` adds to a start, and return how long the script takes by itself."""
    rounds = [(to_first_step(ALONE, folder), to_first_step(SUPERVISED, folder)) for _ in range(ROUNDS)]
    alone, supervised = map(median, zip(*rounds))
    verdict("script alone, to its first step", alone, unit=" s")
    verdict("added by run, to the first step", supervised - alone, at_most=0.3, unit=" s")

    def run_empty_script(command: list[str]) -> float:
        return seconds(lambda: subprocess.run([*command, "empty.py"], cwd=folder, check=True, capture_output=True))

    (folder / "empty.py").touch()
    added = median(run_empty_script(RUN) - run_empty_script([sys.executable]) for _ in range(ROUNDS))
    verdict("added by run, start to exit of an empty script", added, at_most=0.3, unit=" s")
    return alone


def recovery(folder: Path, alone: float) -> None:
    gaps = []
    with training(SUPERVISED, folder) as supervisor:
        next_step(supervisor)
        for _ in range(CRASHES):
            pid = follow(supervisor, SECONDS_BETWEEN_CRASHES)
            os.kill(pid, signal.SIGKILL)
            crashed = time.monotonic()
            while next_step(supervisor) == pid:
                pass
            gaps.append(time.monotonic() - crashed)
    verdict("SIGKILL to the next step, beyond the script's own start-up", median(gaps) - alone, at_most=1, unit=" s")


def footprint(folder: Path, span: float = 10) -> None:
    with training(SUPERVISED, folder) as supervisor:
        next_step(supervisor)
        before = cpu_seconds(supervisor)
        follow(supervisor, span)
        share = (cpu_seconds(supervisor) - before) / span
        keepers = [child for child in supervisor.children() if child.name() == "sh"]
        resident = sum(process.memory_info().rss for process in [supervisor, *keepers])
    verdict("supervisor's resident memory", resident / 1e6, at_most=50, unit=" MB")
    verdict("supervisor's share of a core", 100 * share, at_most=0.5, unit="%")


def cpu_seconds(process: psutil.Process) -> float:
    precise = Path(f"/proc/{process.pid}/schedstat")
    return int(precise.read_text().split()[0]) / 1e9 if precise.exists() else sum(process.cpu_times()[:2])


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(SCRIPT)
        # An installed package has its bytecode. A checkout may not, so the first run makes it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        to_first_step(SUPERVISED, folder)
        recovery(folder, start_up(folder))
        footprint(folder)


if __name__ == "__main__":
    main()
