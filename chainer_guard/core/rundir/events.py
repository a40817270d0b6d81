"""Every event of the journal, as the function that writes it. docs/reference.md describes the file.

An event with a message also says it on the console. Of those that share a `once` key, only a run's first counts.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Literal, Mapping, Sequence

from .journal import announce, record
from .masking import masked_command

Outcome = Literal["finished", "stopped", "failed"]
RecoveryAction = Literal[
    "retry", "split", "whole", "evaluate", "roll-back", "replace-worker", "replace-replica", "save", "restart"
]


def launch() -> None:
    """`run` is about to start the script for the first time in this command."""
    record("launch")


def provenance(
    *,
    command: Sequence[str],
    folder: str,
    seed: int,
    git: Mapping[str, object] | None,
    packages: Mapping[str, str],
    emulated: Mapping[str, str],
) -> None:
    """`run` notes what the model is made from. `git` has the commit, the branch and the files that differ."""
    record("provenance", command=command, folder=folder, seed=seed, git=git, packages=packages, emulated=emulated)


def start(versions: Mapping[str, str], git: Mapping[str, object] | None = None) -> None:
    """A Trainer or a loop begins. `git` is as in `provenance`, which only `run` writes."""
    record("start", versions=versions, argv=masked_command(sys.argv), pid=os.getpid(), **_given(git=git))


def resume(message: str, path: Path, *, finished: bool = False) -> None:
    """A `finished` training is only restored."""
    announce("resume", message, once=None, path=path, **_given(finished=finished or None))


def rehearsal(message: str) -> None:
    """The script is about to kill itself, for `run --rehearse`."""
    announce("rehearsal", message)


def verified(message: str, steps: int, *, aloud: bool = False) -> None:
    """The steps that were redone after a resume gave what they had given before."""
    (announce if aloud else record)("verified", message=message, steps=steps)


def progress(values: Mapping[str, object], elapsed: float, total: int | None = None) -> None:
    """`total` is the iteration at which this training is expected to end."""
    record("progress", values=values, elapsed=round(elapsed, 3), **_given(total=total))


def memory(values: Mapping[str, float]) -> None:
    record("memory", values=values)


def checkpoint(iteration: int, path: Path, size: int, seconds: float) -> None:
    """A checkpoint is safe on disk."""
    record("checkpoint", iteration=iteration, path=path, bytes=size, seconds=round(seconds, 3))


def script_snapshot(directory: Path) -> None:
    """The script is about to write a snapshot that it autoloads. `directory` is where its Trainer saves."""
    record("script-snapshot", directory=directory.name)


def interrupted(directory: Path, iteration: int, extension: str, *, by_machine: bool) -> None:
    """An exception has ended that directory's training, in this extension or else in the step after `iteration`.

    `by_machine` says that memory or CUDA has failed. Any other exception may be how the script stops early.
    """
    record("interrupted", directory=directory.name, iteration=iteration, extension=extension, by_machine=by_machine)


def fault(diagnosis: Mapping[str, object], action: str, time: float | None = None) -> None:
    """`time` is for a fault that is found only later."""
    record("fault", **diagnosis, action=action, **_given(time=time))


def recovery(action: RecoveryAction, message: str, *, aloud: bool = False) -> None:
    """A fault was healed. Write a roll-back once it is done, so that it has the iteration that it went back to."""
    if aloud:
        announce("recovery", message, action=action)
    else:
        record("recovery", action=action, message=message)


def restart(attempt: int, kind: str, unsaved_steps: int) -> None:
    """`unsaved_steps` were taken outside any Trainer or loop that is saved, so the new process takes them again."""
    record("restart", attempt=attempt, kind=kind, **_given(unsaved_steps=unsaved_steps or None))


def inexact(reason: str, message: str, *, once: str | None = None) -> None:
    """From here on, results may differ from an unfaulted run's. `reason` is a short, fixed name for programs."""
    announce("inexact", message, once=once, reason=reason)


def skipped(message: str, samples: Sequence[object], kind: str | None = None) -> None:
    announce("skipped", message, None, samples=samples, **_given(kind=kind))


def changed(message: str) -> None:
    """The resumed run differs from the saved one."""
    announce("changed", message)


def warning(message: str, *, once: str | None = None, kind: str | None = None, runs_out_at: int | None = None) -> None:
    """`kind` names a kind of fault. `runs_out_at` is the iteration at which a leak will have filled memory."""
    announce("warning", message, once=once, **_given(kind=kind, runs_out_at=runs_out_at))


def request(action: Literal["save", "stop"]) -> None:
    """The run has taken up the `save` or `stop` command."""
    record("request", action=action)


def diverged(message: str) -> None:
    """`run` has ended one training, and lets the script go on."""
    announce("diverged", message)


def finish() -> None:
    """A Trainer or a loop has completed."""
    record("finish")


def summary(outcome: Outcome, faults: int, steps_redone: int, seconds_lost: float) -> None:
    """`run` exits."""
    record("summary", faults=faults, steps_redone=steps_redone, seconds_lost=round(seconds_lost, 2), outcome=outcome)


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
