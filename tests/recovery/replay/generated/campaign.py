"""Strikes generated scripts at random moments, and compares the whole folder with that of plain Python.

    python -m tests.recovery.replay.generated.campaign --trials 1000 --seed 0

Each start is a fork of this process, with the real file handling and a light stand-in for the Trainer.
"""

import argparse
import atexit
import collections
import gc
import json
import os
import posix
import random
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from chainer_guard.core.rundir import journal, supervision
from chainer_guard.core.rundir.paths import RunPaths
from chainer_guard.recovery.replay import arriving, batches, caches, ending, entropy, interception, relaunch, starting
from tests.recovery.replay.generated import light, scripts

RELAUNCHED, STRUCK = 77, 78
THEIRS = "theirs\n"


def contents(folder):
    def read(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_dir() or path.read_bytes()

    found = {str(path.relative_to(folder)): read(path) for path in Path(folder).rglob("*")}
    return {name: value for name, value in found.items() if not name.startswith(".chainer-guard")}


class Trial:
    def __init__(self, base, seed):
        self.base, self.seed, self.dice = base, seed, random.Random(seed)
        self.script, self.run, self.folder = base / "script.py", base / "run", base / "struck"
        self.script.write_text(scripts.generate(self.dice))
        self.code = compile(self.script.read_text(), str(self.script), "exec")
        self.finds_caches = self.dice.random() < 0.3
        self.files_before_listing = self.dice.choice([1, 16])
        self.tally = collections.Counter()

    def start(self, name, *, guarded, strike=None):
        """Run the script once in the folder of that name, and return its status."""
        (self.base / name).mkdir(exist_ok=True)
        (self.base / "arrived").unlink(missing_ok=True)
        light.strike, light.dice = strike, random.Random(self.dice.random())
        pid = os.fork()
        if not pid:
            status = 1
            try:
                status = self.be_the_script(name, guarded)
            except BaseException:
                traceback.print_exc()
            finally:
                posix._exit(status)
        status = os.waitpid(pid, 0)[1]
        ending.note_death(self.run)
        return os.WEXITSTATUS(status) if os.WIFEXITED(status) else STRUCK

    def be_the_script(self, name, guarded):
        atexit._clear()
        os.chdir(self.base / name)
        sys.modules["trainer"] = light
        report = posix.open(self.base / "counts", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        if guarded:
            self.guard(self.run if name == "struck" else self.base / "healthy-run")
            light.arm()
        status, variables = 0, {"__name__": "__main__"}
        try:
            exec(self.code, variables)
        except light.Struck as error:
            status, sys.last_value = STRUCK, error
        atexit._run_exitfuncs()
        sys.setprofile(None)
        variables.clear()  # As Python does, which closes the script's files.
        gc.collect()
        posix.write(report, json.dumps(light.counts).encode())
        return status

    def guard(self, directory):
        if not os.environ.get("VERBOSE"):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        interception.is_active = True
        relaunch.Relauncher.relaunch = lambda *_: posix._exit(RELAUNCHED)
        batches._FILES_BEFORE_LISTING = self.files_before_listing
        caches._WORTH_KEEPING_SECONDS = 0 if self.finds_caches else float("inf")
        # Unlike a real one, this script shows in its results whether it has found a cache. No training checks the last.
        choose, begin_arrival = caches.Caches.choose, arriving.Arrival.__init__
        caches.Caches.choose = lambda *arguments, allows_last: choose(*arguments, allows_last=False)

        def note_arrival(*arguments):
            posix.close(posix.open(self.base / "arrived", os.O_CREAT))
            begin_arrival(*arguments)

        arriving.Arrival.__init__ = note_arrival
        self.journal = journal.opened(directory)
        self.journal.__enter__()
        supervision.install(run := supervision.Supervision(directory, "the run"))
        starting.install(RunPaths(directory), run, entropy.EntropySource(0, True), "the command", is_rank=False)

    def judge(self):
        """Return "same", "said" if it differs and the guard has said so, or else what is wrong."""
        for name in ("plain", "healthy", "struck"):
            scripts.fill_folder(self.base / name, self.seed)
        assert self.start("plain", guarded=False) == 0
        expected = contents(self.base / "plain")
        if self.start("healthy", guarded=True) or contents(self.base / "healthy") != expected:
            return "a healthy run differs"
        counts = json.loads((self.base / "counts").read_text())
        strikes = [self.choose_strike(counts) for _ in range(self.dice.randint(1, 4))]
        is_shared, theirs = self.dice.random() < 0.1, 0
        while True:
            before, is_restart = contents(self.folder), self.has_begun()
            strike = strikes.pop() if strikes else None
            status = self.start("struck", guarded=True, strike=strike)
            if status != STRUCK and status != RELAUNCHED:
                break
            self.tally["relaunches" if status == RELAUNCHED else strike[0]] += 1
            if is_restart and not (self.base / "arrived").exists():
                self.tally["ended while catching up"] += 1
                if contents(self.folder) != before:
                    return "a restart changed files before it had caught up"
            if is_shared and (self.folder / scripts.SHARED).exists():
                theirs += 1
                with open(self.folder / scripts.SHARED, "a") as file:
                    file.write(THEIRS)
        if status or ending.unfinished(self.run):
            return "it didn't finish"
        self.tally["heal"] += json.loads((self.base / "counts").read_text()).get("healed", 0)
        return self.compare(contents(self.folder), expected, theirs)

    def has_begun(self):
        ledger = self.run / ".replay/ledger.jsonl"
        return ledger.exists() and b"may train" in ledger.read_bytes()

    def choose_strike(self, counts):
        kind = self.dice.choice(["kill", "kill", "kill", "raise", "heal"])
        return kind, self.dice.randint(1, counts["calls" if kind == "kill" else "ticks"])

    def compare(self, found, expected, theirs):
        if theirs:
            rows = found[scripts.SHARED]
            if rows.count(THEIRS.encode()) != theirs or rows.count(b"ours") < expected[scripts.SHARED].count(b"ours"):
                return "rows of the shared file are lost"
            found[scripts.SHARED] = rows.replace(THEIRS.encode(), b"")
        if found == expected:
            return "same"
        differing = sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))
        events = list(journal.read(self.run)) if RunPaths(self.run).journal.exists() else []
        if any(event["event"] == "inexact" for event in events):
            return "said" if theirs else f"inexact without need: {differing}"
        return f"differs silently: {differing}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first trial")
    parser.add_argument("--keep", type=Path, help="leave the folders of failed trials here")
    options = parser.parse_args()
    import contextlib, ctypes, datetime, glob, gzip, logging.handlers, mmap, zlib  # noqa: E401, F401, I001  For the forks.

    gc.freeze()
    tally = collections.Counter()
    for seed in range(options.seed, options.seed + options.trials):
        with tempfile.TemporaryDirectory() as base:
            trial = Trial(Path(base).resolve(), seed)
            verdict = trial.judge()
            tally.update(trial.tally)
            tally[verdict if verdict in ("same", "said") else "wrong"] += 1
            if verdict not in ("same", "said"):
                print(f"seed {seed}: {verdict}", flush=True)
                if options.keep:
                    shutil.copytree(base, options.keep / str(seed), symlinks=True, dirs_exist_ok=True)
    print(json.dumps(tally))
    return 1 if tally["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
