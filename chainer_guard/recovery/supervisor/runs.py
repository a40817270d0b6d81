"""Takes a run directory, and decides whether a command continues the run in it or begins another."""

from __future__ import annotations

import contextlib
import os
import shlex
from pathlib import Path
from typing import BinaryIO

from ..._errors import GuardError
from ...core.rundir import children, events, journal, locks
from ...core.rundir.contact import Owner
from ...core.rundir.masking import masked_command
from ...core.rundir.paths import HOME, RunPaths, put_back
from ...core.rundir.record import RunRecord
from ...core.rundir.units import shown
from . import naming
from .options import RunOptions


class Run:
    """A run directory, locked for as long as this object lives, with the record of the run that is now in it."""

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self.is_continued = False
        # Where an unfinished run was moved to, to make way for this one's `--resume`.
        self._displaced: Path | None = None
        self.directory = (options.directory or naming.default_directory(options)).absolute()
        self.paths = RunPaths(self.directory)
        if options.directory is None and not (options.fresh or options.resume or self.directory.exists()):
            _take_over_shorter_run(self.directory, naming.identity(options))
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._lock = self._take_lock()
            self.record = self._continue_or_begin(options)
        except OSError as error:
            raise GuardError(f"can't use {self.directory} for the run: {error}. Name another with --dir.") from None
        self._settle_releases()
        if options.directory is None:
            with contextlib.suppress(OSError):  # Git will only list the folder as untracked.
                (HOME / ".gitignore").write_text("*\n", encoding="ascii")

    @property
    def name(self) -> str:
        """The script and its arguments, without secrets."""
        return naming.command_of(self.record)

    @property
    def title(self) -> str:
        return f"{self.name} on {os.uname().nodename} ({self.directory})"

    def opening_line(self) -> str:
        if self.is_continued:
            return f"resuming the run in {shown(self.directory)}"
        line = f"new run in {shown(self.directory)}"
        if self._options.fresh:
            return line
        if self._options.resume:
            return f"{line}, from {self._options.resume}"
        for directory, other in _runs_beside(self.directory):
            if offer := self._offer(directory, other):
                return line + offer
        return line

    def save(self) -> None:
        try:
            self.record.write(self.directory)
        except OSError as error:
            journal.say(
                f"WARNING: can't write {self.paths.record}: {error}. "
                f"To replay this run's set-up later, give --seed {self.record.seed}."
            )

    def finish(self) -> None:
        self.record = self.record._replace(finished=True)
        self.save()

    def reinstate_displaced(self) -> None:
        """Bring back the unfinished run that made way for `--resume`, if this one failed before it had a checkpoint."""
        if self._displaced is not None and not self.paths.checkpoints():
            with contextlib.suppress(OSError):  # Both runs are still in the directory, for `--resume` to name.
                self.paths.set_aside("abandoned", nested=True)
                put_back(self._displaced)

    def _settle_releases(self) -> None:
        """Keep the releases of the run whose state this one takes up. One that saved nothing binds nobody."""
        has_saved = self.is_continued and bool(self.paths.checkpoints() or children.directories(self.directory))
        earlier = self.record if has_saved else _record_of(self.record.resume)
        releases = self._options.settle_releases(earlier.releases if earlier else None, has_saved)
        self.record = self.record._replace(releases=releases)

    def _take_lock(self) -> BinaryIO:
        return locks.supervisor_lock(self.directory)

    def _offer(self, directory: Path, other: RunRecord) -> str:
        """Say how to continue another run, if this new one may have been meant to."""
        ours = self.record.command
        theirs = other.command
        owner = Owner.read(directory)
        if owner and owner.lives():
            return ""
        if other.finished and naming.is_longer(ours, theirs):
            state = "A finished"
            option = "--resume"
            words = ours
        elif not other.finished and naming.is_same_script(ours, theirs):
            state = "An unfinished"
            option = "--dir"
            words = theirs
        else:
            return ""
        command = ["chainer-guard", "run", option, shown(directory)]
        if self._options.launcher:
            command += ["--launcher", shlex.join(self._options.launcher)]
        command += naming.script_words(words)
        difference = naming.difference(ours, theirs)
        return f", from zero. {state} run {difference}. To continue that one: {shlex.join(command)}"

    def _continue_or_begin(self, options: RunOptions) -> RunRecord:
        found = RunRecord.read(self.directory)
        command = masked_command(naming.identity(options))
        resume = None if options.resume is None else os.path.abspath(options.resume)
        if found and not (found.finished or options.fresh) and resume in (None, found.resume_given):
            if options.seed in (None, found.seed):
                return self._continue(found, command)
            if self.paths.checkpoints() or children.directories(self.directory):
                raise GuardError(
                    f"the unfinished run in {self.directory} has the seed {found.seed}, not {options.seed}. "
                    "Leave out --seed to continue it, or add --fresh to start again."
                )
        if resume is not None and not os.path.exists(resume):
            raise GuardError(f"--resume {options.resume}: there is no such checkpoint, snapshot or run directory.")
        seed = _choose_seed(options.seed, resume)
        record = RunRecord(os.urandom(8).hex(), seed, command, options.fresh, resume, resume)
        if found or options.fresh or resume:
            record = self._clear_for(record, "finished" if found and found.finished else "abandoned")
        return record

    def _continue(self, found: RunRecord, command: list[str]) -> RunRecord:
        self.is_continued = True
        before = shlex.join(naming.script_words(found.command))
        now = shlex.join(naming.script_words(command))
        if before != now:
            with journal.opened(self.directory):
                events.changed(f"continuing the unfinished run of `{before}` as `{now}`")
        return found._replace(command=command)

    def _clear_for(self, record: RunRecord, label: str) -> RunRecord:
        """Set the earlier run aside. `--resume` may name something that moves with it."""
        source = Path(record.resume).resolve() if record.resume else None
        moved = self.paths.set_aside(label, nested=True)
        if moved is None:
            return record
        if record.resume and label == "abandoned" and not record.fresh:
            self._displaced = moved
        here = self.directory.resolve()
        if source is not None and (source == here or not source.exists()):
            return record._replace(resume=str(moved / source.relative_to(here)))
        return record


def _choose_seed(given: int | None, resume: str | None) -> int:
    """Choose a new run's seed. One that continues another needs that one's, or test data might become training data."""
    if given is not None:
        return given
    if found := _record_of(resume):
        return found.seed
    return int.from_bytes(os.urandom(4), "little")


def _record_of(resume: str | None) -> RunRecord | None:
    """Return the record of the run that `--resume` names, or whose checkpoint it names."""
    if resume:
        for folder in [Path(resume), *Path(resume).parents][:3]:
            if found := RunRecord.read(folder):
                return found
    return None


def _take_over_shorter_run(directory: Path, command: list[str]) -> None:
    """Rename the directory of an idle, unfinished run that differs from this one only in being shorter."""
    for other, found in _runs_beside(directory):
        is_shorter = not found.finished and naming.is_longer(masked_command(command), found.command)
        if is_shorter and naming.has_secrets_of(command, found.command, other):
            # If that run is in use, this one starts by itself.
            with contextlib.suppress(GuardError, OSError), locks.supervisor_lock(other):
                locks.wait_for_writer(other, 60)
                other.rename(directory)
                return


def _runs_beside(directory: Path) -> list[tuple[Path, RunRecord]]:
    """Return the other runs in the same folder, the latest first."""
    found = []
    for other in directory.parent.glob("*"):
        with contextlib.suppress(OSError):  # It has just been moved.
            if other != directory and (record := RunRecord.read(other)):
                found.append((-RunPaths(other).record.stat().st_mtime, other, record))
    return [(other, record) for _, other, record in sorted(found)]
