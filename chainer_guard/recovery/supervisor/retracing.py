"""Checks that a job which runs again retraces what it did before.

A shell starts from its top, among the files that it has already made. It ends like an undisturbed job only if it
gives each earlier child's command again, or skips a finished one, and if what its own commands repeat does no harm.
Where that doesn't hold, or we can't tell, the run says so and isn't called exact.
"""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from ...core.rundir import children, events
from ...core.rundir.record import RunRecord
from ...core.source import shell_loops, shell_syntax
from ...core.system.files import read_from
from . import naming, shell_job, trials


def report(departure: str) -> None:
    """Say how the job may differ from an undisturbed one."""
    events.inexact("files", f"WARNING: the job is NOT exact: {departure}")


def note_turn(child: Path) -> None:
    """Note which finished children a starting child may have come in place of. `check_children` judges that.

    They are those of the same script and loop pass that the job hasn't come back to. Once it has reached the child
    that was interrupted, it has only skipped them.
    """
    parent = child.parents[1]
    caught_up = children.starts_folder(parent) / ".caught-up"
    if record := RunRecord.read(child):
        if not record.finished:
            caught_up.touch()
        return
    rivals = []
    if not caught_up.exists():
        for other in children.directories(parent):
            is_of_script = other.name.rpartition("-")[0] == child.name.rpartition("-")[0]
            if is_of_script and not children.has_started(other) and trials.pass_of(other) == trials.pass_of(child):
                rivals.append(other.name)
    if rivals:
        _rivals_file(child).write_text("\n".join(rivals), encoding="utf-8")


def check_children(parent: Path) -> None:
    """Report each new training that has taken an earlier one's place, now that the job has come to its end."""
    for child in children.directories(parent):
        for name in read_from(_rivals_file(child)).split():
            rival = child.with_name(name)
            earlier = RunRecord.read(rival)
            later = RunRecord.read(child)
            if earlier and later and earlier.finished and not children.has_started(rival):
                report(
                    f"it never came back to `{naming.command_of(earlier)}`, and trained `{naming.command_of(later)}`. "
                    "That is right if it skips what it finds done, or if you have edited it. If it builds its "
                    "commands from the files that it finds, as with `$(ls -t ...)`, it has trained once too often."
                )
                break


def may_be_a_later_trial(child: Path, words: Sequence[str]) -> bool:
    """Return whether a start that is taken for a finished trial may be a later one, after the shell has skipped."""
    if trials.pass_of(child):
        return False
    script = naming.script_name(words)
    shells = map(shell_syntax.split, shell_job.scripts_of_shells_above())
    return any(shell_loops.may_skip_trials(commands, script) for commands in shells)


def _rivals_file(child: Path) -> Path:
    return child.with_name(f".rivals-{child.name}")
