"""The `trainer` module of a generated script, without Chainer, so that a start costs a fork and little more.

It tells the keeper of the files what a real session does. Its snapshot is a number and the script's digest.
"""

import json
import posix
import random
import signal
import sys

from chainer_guard.core.rundir import heartbeat, outputs, supervision
from chainer_guard.core.rundir.paths import RunPaths

strike = None
"""What is to happen in this start: ("kill", system calls), ("raise", ticks), ("heal", ticks) or None."""
dice = random.Random(0)
counts = {"ticks": 0, "calls": 0}


class Struck(Exception):
    pass


def arm():
    """A kill comes before any call into the system, whether the script makes it or the guard does."""

    def count_call(frame, event, function):
        if event == "c_call" and getattr(function, "__module__", None) in ("posix", "io", "_io"):
            counts["calls"] += 1
            if strike == ("kill", counts["calls"]):
                posix.kill(posix.getpid(), signal.SIGKILL)

    sys.setprofile(count_call)


def tick():
    counts["ticks"] += 1
    if strike in (("raise", counts["ticks"]), ("heal", counts["ticks"])):
        raise Struck


class Trainer:
    def __init__(self, step, seen, steps):
        self.step, self.seen, self.steps = step, seen, steps
        self.number = 0

    def run(self):
        run = supervision.of_process()
        if run is None:
            for number in range(self.steps):
                self.step(number)
            return
        number = run.begin_training()
        self.file = f"{run.directory}-snapshot-{number}"
        outputs.tracker.approach(RunPaths(run.directory).training(number), f"training {number}", str(self.seen))
        with run.in_session():
            moment, is_finished = self.load()
            outputs.tracker.start(self.number, moment, is_finished=is_finished)
            try:
                if not is_finished:
                    self.train()
                heartbeat.cells[heartbeat.HAS_FINISHED] = 1
            finally:
                outputs.tracker.end(self.number)

    def train(self):
        has_snapshot = False
        while self.number < self.steps:
            if dice.random() < 0.5:
                has_snapshot = self.save(is_finished=False)
            try:
                self.step(self.number)
                self.number += 1
            except Struck:
                if strike[0] != "heal" or not has_snapshot:
                    raise
                counts["healed"] = 1
                outputs.tracker.roll_back(self.load()[0])
        self.save(is_finished=True)

    def save(self, is_finished):
        state = self.number, self.seen[0], outputs.tracker.moment(self.number, is_saved=False), is_finished
        descriptor = posix.open(self.file + ".partial", posix.O_WRONLY | posix.O_CREAT | posix.O_TRUNC)
        posix.write(descriptor, json.dumps(state).encode())
        posix.close(descriptor)
        posix.rename(self.file + ".partial", self.file)
        return True

    def load(self):
        if not posix.access(self.file, posix.F_OK):
            return None, False
        descriptor = posix.open(self.file, posix.O_RDONLY)
        self.number, self.seen[0], moment, is_finished = json.loads(posix.read(descriptor, 1 << 16))
        posix.close(descriptor)
        return outputs.Moment(*moment), is_finished
