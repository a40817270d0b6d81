"""Decides which trial a child is, when a job gives one command several times.

    for i in 1 2 3; do                     until python train.py; do
        [ -e r$i ] && continue                 sleep 60
        python train.py                    done
        mv result r$i
    done

Trials are known by their order, with two exceptions. The loop on the left skips its first trials when the job runs
again, so each trial also has a digest of its *pass* on record, such as "i=2". The loop on the right gives its command
again to retry it, so a command continues a trial of the same pass that has ended unfinished.
"""

from __future__ import annotations

import itertools
from pathlib import Path

from ...core.rundir import children, journal
from ...core.rundir.paths import RunPaths
from ...core.rundir.record import RunRecord
from ...core.system.files import read_from


def take(parent: Path, command_name: str, loop_pass: str) -> Path:
    """Return the run directory of the trial that this start of a command is. `loop_pass` is "" if none is known."""
    trials = (children.numbered(parent, command_name, number) for number in itertools.count(1))
    known = list(itertools.takewhile(lambda trial: children.has_started(trial) or _pass_file(trial).exists(), trials))
    of_this_pass = [trial for trial in known if pass_of(trial) == loop_pass]
    for trial in reversed(of_this_pass):
        if children.has_started(trial) and _is_worth_retrying(trial) and children.take_over(trial):
            return trial
    # The loop may count in another way this time. An unfinished trial has given no result yet, so any pass may have it.
    unfinished = [trial for trial in known if _is_unfinished(trial)]
    new = (children.numbered(parent, command_name, number) for number in itertools.count(len(known) + 1))
    taken = next(filter(children.take, itertools.chain(of_this_pass, unfinished, new)))
    _pass_file(taken).parent.mkdir(exist_ok=True)
    _pass_file(taken).write_text(loop_pass, encoding="ascii")
    return taken


def is_first_by_order(trial: Path) -> bool:
    """Return whether only the order says that this is the first of several trials."""
    return not pass_of(trial) and trial.with_name(f"{trial.name}.2").exists()


def passed_over(parent: Path) -> Path | None:
    """Return an unfinished trial whose turn has probably gone to the first one, as the job comes to its end.

    That happens if the trials are known by their order alone, and the job has skipped those that it found done.
    """
    for trial in children.directories(parent):
        first = trial.with_name(trial.name.partition(".")[0])
        is_left = not children.has_started(trial) and _is_unfinished(trial) and not pass_of(trial)
        if is_left and children.has_started(first) and not pass_of(first) and not _is_unfinished(first):
            return trial
    return None


def _pass_file(trial: Path) -> Path:
    return trial.parent / ".passes" / trial.name


def pass_of(trial: Path) -> str:
    """Return the digest of a trial's loop pass, or "" if none is known."""
    return read_from(_pass_file(trial))


def _is_unfinished(trial: Path) -> bool:
    record = RunRecord.read(trial)
    return record is not None and not record.finished


def _is_worth_retrying(trial: Path) -> bool:
    """Return whether a trial is unfinished, and may get further.

    One that has twice ended at the same step won't. It may have diverged, and a new trial has another seed.
    """
    if not _is_unfinished(trial) or not RunPaths(trial).journal.exists():
        return False
    ends = [event for event in journal.read(trial) if event["event"] == "summary"]
    if ends and ends[-1].get("outcome") == "finished":  # It has left its own children running in the background.
        return False
    return len(ends) < 2 or not 0 < ends[-2]["iteration"] == ends[-1]["iteration"]
