"""One run of the subject under its strikes, started again as a user would until it ends."""

import contextlib
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

from chainer_guard.core.rundir import journal
from chainer_guard.core.rundir.paths import RunPaths
from tests import support
from tests.chaos import generating, plans

import psutil

HERE = support.ROOT / "tests/chaos"
PATIENCE = 600  # A first step on the simulator compiles its kernels.
MOST_STARTS = 30


class Hung(Exception):
    pass


class Trial:
    def __init__(self, folder, subject, strikes=(), seed=0):
        self.folder, self.subject, self.waiting = Path(folder), subject, list(strikes)
        self.directory = self.folder / ("run" if subject.way == "run" else "result/guard")
        self.struck, self.statuses = [], []
        self._draw, self._process, self._moment = random.Random(seed), None, time.monotonic()
        (self.folder / "tmp").mkdir(parents=True)
        self.script = HERE / subject.script
        if subject.model == "generated":
            self.script = self.folder / subject.script
            self.script.write_text(generating.script(subject.state_seed, subject.shape))

    def run(self):
        while not (self.folder / "outcome.json").exists() and len(self.statuses) < MOST_STARTS:
            with open(self.folder / "console", "a") as console, self._start(console) as self._process:
                self._moment = time.monotonic()
                self._strike_until_it_ends()
                self.statuses.append(self._process.returncode)
                with contextlib.suppress(AssertionError):
                    support.wait_until(lambda: not self.processes(), 60)
                if self.processes() or self.subject.incurable:
                    return

    @property
    def outcome(self):
        path = self.folder / "outcome.json"
        return json.loads(path.read_text()) if path.exists() else None

    @property
    def files(self):
        """The script's own, with their folders' names left out. A second folder would show as more files."""
        return sorted((path.name, path.read_bytes()) for path in self.folder.glob("logs-*/*"))

    @property
    def faults(self):
        """Those that really fired."""
        fired = self.folder / "fired"
        inside = [line.split()[0] for line in fired.read_text().splitlines()] if fired.exists() else []
        return self.struck + (inside[:1] if self.subject.incurable else inside)

    def events(self, *names):
        journals = sorted(self.directory.rglob("events.jsonl"))
        return [event for path in journals for event in journal.read(path) if event["event"] in names]

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("CHAOS_TRIAL") == str(self.folder):
                    found.append(process)
        return found

    def leftover_files(self):
        partial = (path for path in self.directory.rglob("*.partial") if not path.is_symlink())
        return [*partial, *self.directory.rglob(".running-*"), *(self.folder / "tmp").glob("*chainer*")]

    def _start(self, console):
        words = [self.script, json.dumps(self.subject._asdict())]
        if self.subject.way == "run":
            # The old script shares helpers with the new ones, which would spoil the guess.
            words = ["--chainer", "1"] * (self.subject.shape == "old") + words
            words = [HERE / "impatient.py", "run", "--dir", "run", "--seed", "5", "--hang-timeout", "3", *words]
        if self.subject.on_gpu:
            words = [support.ROOT / "tests/cudasim/run", sys.executable, *words]
        environment = {"CHAOS_TRIAL": self.folder, "TMPDIR": self.folder / "tmp"}
        if not self.subject.on_gpu:  # Importing CuPy would double each of the many starts.
            environment["PYTHONPATH"] = f"{support.ROOT / 'tests/without/cupy'}{os.pathsep}{support.ROOT}"
        return support.start(*words, env=environment, cwd=self.folder, stdout=console, stderr=console)

    def _position(self):
        with contextlib.suppress(OSError, ValueError):
            pid, step = map(int, (self.folder / ".position").read_text().split())
            return pid, step
        return None, 0

    def _strike_until_it_ends(self):
        seen, changed = self._position(), time.monotonic()
        struck_at = seen
        while self._process.poll() is None:
            now, position = time.monotonic(), self._position()
            if position != seen:
                seen, changed = position, now
            if now > changed + PATIENCE:
                raise Hung(f"no step for {PATIENCE} s")
            strike = self.waiting[0] if self.waiting else None
            if position[1] > 0.85 * self.subject.steps * self.subject.trainers:
                self.waiting.clear()
            elif strike and strike.hasty and now >= self._moment + strike.delay:
                self._strike(self.waiting.pop(0).fault)
                struck_at = position
            elif strike and position != struck_at and position[1] >= strike.after_step:
                time.sleep(0 if strike.hasty else strike.delay)
                self._strike(self.waiting.pop(0).fault)
                struck_at = self._position()
            time.sleep(0.003)

    def _strike(self, fault):
        self._moment = time.monotonic()
        with contextlib.suppress(psutil.Error, ProcessLookupError, IndexError):
            everyone = self.processes()
            writers = [process for process in everyone if "checkpoint.writer" in " ".join(process.cmdline())]
            trainer = self._trainer(everyone)
            if fault in plans.INSIDE:
                if trainer.pid == self._position()[0]:  # It has its handlers.
                    trainer.send_signal(signal.SIGRTMIN + plans.INSIDE.index(fault))
                return
            if fault in ("SIGTERM", "SIGINT", "SIGUSR1"):
                os.killpg(self._process.pid, getattr(signal, fault))
            elif fault in plans.SIGNALS:
                trainer.send_signal(getattr(signal, fault))
            elif fault == "kill supervisor":
                self._process.kill()
            elif fault == "kill writer":
                writers[-1].kill()
            elif fault == "kill helper":
                self._draw.choice([child for child in trainer.children() if child not in writers]).kill()
            elif fault == "disk-full":
                self._fill_disk()
            else:
                self._lose_machine(everyone, damage=fault == "damage")
            self.struck.append(fault)

    def _trainer(self, everyone):
        if self.subject.way != "run":
            return psutil.Process(self._process.pid)
        children = (process for process in everyone if process.ppid() == self._process.pid)
        return [child for child in children if self.subject.script in " ".join(child.cmdline()[:2])][-1]

    def _fill_disk(self):
        """The next few saves really get ENOSPC."""
        step = self._position()[1]
        for iteration in range(step + 1, step + 8):
            with contextlib.suppress(OSError):
                (self.directory / f".checkpoint-{iteration}.h5.partial").symlink_to("/dev/full")

    def _lose_machine(self, everyone, damage):
        while everyone:
            for process in everyone:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            everyone = self.processes()
        found = RunPaths(self.directory).checkpoints()
        if damage and len(found) > 1 and not list(self.directory.glob("trainer-*")) and self._is_sound(found[-2][1]):
            data = bytearray(found[-1][1].read_bytes())
            position = self._draw.randrange(64, max(65, len(data)))
            data[position:] = b"" if self._draw.random() < 0.5 else bytes(byte ^ 4 for byte in data[position:])
            found[-1][1].write_bytes(data)

    @staticmethod
    def _is_sound(path):
        return support.python("-m", "chainer_guard", "inspect", path, check=False).returncode == 0
