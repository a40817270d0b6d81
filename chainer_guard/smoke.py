"""`python -m chainer_guard.smoke`: trains two models and a hand-written loop, kills and resumes them, and compares."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table

from ._errors import GuardError
from .core.devices import resolve_devices
from .core.system.processes import python_command

__all__ = ["main"]

_LOOP = "Hand-written loop"
_JOBS = ("SVHN", "VoxResNet", _LOOP) if sys.platform == "linux" else ("SVHN", "VoxResNet")  # `run` needs Linux.
_STEPS = 36
_KILL_AT = 18
# A model that learns ends with at most this share of its first loss.
_MOST_OF_FIRST_LOSS = 0.7
_PATIENCE_SECONDS = 600  # A first step on a GPU compiles every kernel.


class _SmokeFailure(Exception):
    """A training of the smoke test has failed. The argument is the diagnosis to print."""


@dataclass
class _JobOutput:
    """What one training printed."""

    losses: dict[int, float] = field(default_factory=dict)
    weights: str | None = None


@dataclass
class _Comparison:
    """An undisturbed training beside one that was killed and resumed."""

    whole: _JobOutput
    resumed: _JobOutput

    @property
    def losses(self) -> tuple[float, float]:
        values = list(self.whole.losses.values())
        return statistics.mean(values[:3]), statistics.mean(values[-3:])

    @property
    def resumed_at(self) -> int:
        return min(self.resumed.losses) - 1

    def problem(self) -> str | None:
        """Return what is wrong with the two trainings, or None."""
        first, last = self.losses
        if not last < _MOST_OF_FIRST_LOSS * first:
            return f"the loss only went from {first:.3g} to {last:.3g}. Run `chainer-guard doctor`."
        if not self.resumed_at:
            return "the second start found no checkpoint, and began from zero. Check the temporary directory's disk."
        if self.whole.weights != self.resumed.weights:
            differing = [step for step, loss in self.resumed.losses.items() if loss != self.whole.losses[step]]
            return (
                f"the resumed run differs from the unfaulted one from step {min(differing, default=_STEPS)} "
                "on. Some operation on this device doesn't repeat bit for bit, or some state wasn't restored."
            )
        return None


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m chainer_guard.smoke", description=__doc__)
    parser.add_argument("--device", default="cpu", metavar="SPEC", help='such as "cpu", "0", "0,1" or "auto"')
    try:
        device = ",".join(map(str, resolve_devices(parser.parse_args(argv).device)))
    except (GuardError, ImportError) as error:
        print(f"smoke test FAILED: {error}", file=sys.stderr)
        return 1
    console = Console()
    console.print(f"Each model on {device}: train, train again and get killed, resume, compare.", highlight=False)
    bars = Progress("{task.description}", BarColumn(), MofNCompleteColumn(), console=console)
    with tempfile.TemporaryDirectory(prefix="chainer-guard-smoke-") as folder, bars, ThreadPoolExecutor() as pool:
        trials = {name: pool.submit(_trial, name, device, Path(folder, name), bars) for name in _JOBS}
        errors = {name: trial.exception() for name, trial in trials.items()}
    results = {name: trial.result() for name, trial in trials.items() if not errors[name]}
    console.print(_table(results))
    problems = {name: errors[name] or results[name].problem() for name in _JOBS}
    for name, problem in problems.items():
        if problem:
            print(f"smoke test FAILED for {name}: {problem}", file=sys.stderr)
    if not any(problems.values()):
        print("smoke test passed")
    return int(any(problems.values()))


def _trial(name: str, device: str, folder: Path, bars: Progress) -> _Comparison:
    """Train one model undisturbed, and then again with a kill and a resume."""

    def run_job(label: str, out: str, kill_at: int = 0) -> _JobOutput:
        task = bars.add_task(f"{name}: {label}", total=kill_at or _STEPS)
        training = _train(_command(name, device, folder / out), kill_at, lambda step: bars.update(task, completed=step))
        if not bars.console.is_terminal:
            print(f"{name}: {label}: done", flush=True)
            bars.remove_task(task)
        return training

    whole = run_job("unfaulted", "whole")
    run_job("until killed", "killed", _KILL_AT)
    return _Comparison(whole, run_job("resumed", "killed"))


def _command(name: str, device: str, out: Path) -> list[str]:
    if name != _LOOP:
        return python_command("chainer_guard.cli.smoke_job", name, device, out, _STEPS, _KILL_AT)
    out.mkdir(parents=True, exist_ok=True)
    # Inside this package, `run` would take the script for the guard's own code.
    script = shutil.copy(Path(__file__).parent / "cli" / "smoke_loop.py", out / "train.py")
    options = ["--dir", str(out / "run"), "--seed", "0", "--max-restarts", "0"]
    words = [str(script), device.split(",")[0], str(_STEPS), str(_KILL_AT)]
    return [sys.executable, "-m", "chainer_guard", "run", *options, *words]


def _train(command: list[str], kill_at: int, on_step: Callable[[int], object]) -> _JobOutput:
    """Run one training, and kill it after step `kill_at` unless that is 0.

    A job reads its input at `_KILL_AT`, so one whose input stays open waits there to be killed.
    """
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
    training = _JobOutput()
    pipe = subprocess.PIPE
    stdin = pipe if kill_at else subprocess.DEVNULL
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, stdin=stdin, stdout=pipe, stderr=log, env=environment, text=True) as child:
            watchdog = threading.Timer(_PATIENCE_SECONDS, child.kill)
            watchdog.start()
            for report in (json.loads(line) for line in child.stdout or () if line.startswith("{")):
                training.weights = report.get("weights")
                if "iteration" in report:
                    training.losses[report["iteration"]] = report["loss"]
                    on_step(report["iteration"])
                if report.get("iteration") == kill_at:
                    os.kill(report["pid"], signal.SIGKILL)  # Under `run`, the training is the child's child.
            watchdog.cancel()
        if kill_at not in training.losses and (child.returncode or training.weights is None):
            log.seek(0)
            raise _SmokeFailure(_diagnosis(log.read(), child.returncode))
    return training


def _diagnosis(log: str, status: int) -> str:
    explain = [sys.executable, "-m", "chainer_guard", "explain", "-"]
    explained = subprocess.run(explain, input=log, capture_output=True, text=True).stdout
    tail = "\n".join(log.splitlines()[-15:])
    return f"training ended with status {status}.\n{tail}\n\n{explained}"


def _table(results: dict[str, _Comparison]) -> Table:
    table = Table("Training", "Loss", "Killed at", "Resumed at", "Weights")
    for name, result in results.items():
        same = "identical" if result.whole.weights == result.resumed.weights else "DIFFERENT"
        table.add_row(name, "{:.2f} -> {:.2f}".format(*result.losses), str(_KILL_AT), str(result.resumed_at), same)
    return table


if __name__ == "__main__":
    sys.exit(main())
