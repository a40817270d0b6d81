"""Decides which directory a Trainer or loop gets, and what it starts from.

The trainings of one script share a run directory. The first saves in the directory itself, the second in `trainer-2`,
and so on. A training gets the number of the saved one that it continues (see `identity.py`), or else the next free
one. Checkpoints of another run that are in its way are set aside, never removed.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import sys
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from ..._errors import CheckpointError
from ...core.rundir import events, journal, paths
from ...core.rundir.paths import RunPaths
from ...core.rundir.supervision import Supervision
from ..checkpoint import fileformat
from ..checkpoint.options import CheckpointOptions
from ..checkpoint.state import State
from . import divergence
from .identity import Identity, SavedTraining, match, objections
from .ranks import Ranks

# By directory, the numbers that belong to earlier trainings of this process. The next one there gets another.
_claimed: dict[str, set[int]] = collections.defaultdict(set)
# The directories whose trainings had all finished when an earlier start of the script failed.
_with_work_left: set[Path] = set()


class Origin(NamedTuple):
    """What a training starts from."""

    path: Path
    state: State | None
    """The checkpoint's contents, or None if the path is one of Chainer's own snapshots."""
    finished: bool = False
    """Whether the Trainer is only to be restored."""


class Placement:
    """Gives a training its directory, and decides whether the checkpoints there are its own or are set aside."""

    def __init__(
        self,
        identity: Identity,
        options: CheckpointOptions,
        default: Path,
        ranks: Ranks,
        supervision: Supervision | None,
    ) -> None:
        self._identity = identity
        self._ranks = ranks
        self.run_id = supervision.run_id if supervision else None
        # An empty path, as argparse defaults often are, asks for nothing special.
        resume = True if options.resume in (None, "") else options.resume
        self._is_fresh = resume is False or bool(supervision and supervision.fresh)
        self._is_nested = supervision is not None and supervision.open_sessions > 0
        """Whether this training runs inside a step or an extension of another."""
        self._moved: list[tuple[Path, Path, str]] = []
        self._passed_over: list[SavedTraining] = []
        if supervision is not None and options.directory is None:
            self._take_number(supervision.directory, after=supervision.trainers_started, is_named=False)
            self._claimed.add(self._number)
            supervision.trainers_started = self._number - 1  # Unseeded generators are seeded from the number.
        else:
            self._take_number(Path(options.directory or default).absolute(), after=0, is_named=True)
        if supervision is not None and supervision.begin_training() == 1 and supervision.resume:
            resume = supervision.resume
        self.directory = self._directory_of(self._number)
        self.source = None if isinstance(resume, bool) else os.path.abspath(resume)
        """The path that the run was started from. It is saved, so that the same command again goes on from further."""

    def _take_number(self, base: Path, *, after: int, is_named: bool) -> None:
        """`is_named` says that the script has chosen the directory, and not `run`."""
        self._base = base
        self._claimed = _claimed[os.path.realpath(base)]
        self._number = max([after, *self._claimed]) + 1
        self._number = self._agreed_number(is_named=is_named)

    def _directory_of(self, number: int) -> Path:
        return self._ranks.directory(RunPaths(self._base).training(number))

    def _agreed_number(self, *, is_named: bool) -> int:
        """Return the training's number. The first rank decides."""
        try:
            choice: dict[str, Any] = {"number": self._find_number(is_named)}
        except CheckpointError as refusal:
            choice = {"refusal": str(refusal)}
        choice = self._ranks.shared_about({**choice, "finished": False}) or choice
        if "refusal" in choice:
            raise CheckpointError(choice["refusal"])
        return int(choice["number"])

    def _find_number(self, is_named: bool) -> int:
        """Return the number of the saved training that this one continues, or else a new number."""
        new = self._identity
        in_turn = self._number
        about = self._newest_about(self._directory_of(in_turn))
        if about is not None:
            old = Identity.saved_in(about)
            if old is None or not self._is_continued(about):
                return in_turn
            if new.has_key_of(old) and not objections(new, SavedTraining(in_turn, old, about["finished"])):
                return in_turn  # This is the usual case, which needs no look at the other trainings.
        saved = self._saved_trainings()
        # A directory that the script names for one training says which training is meant, unless a loop reuses it.
        if is_named and [(each.number, each.finished) for each in saved] == [(in_turn, False)]:
            old = saved[0].identity
            if not new.is_other_pass(old) or new.beginning == old.beginning:
                return in_turn
        found = match(new, saved)
        if found is None:
            # An earlier start has begun a training here and saved nothing of it, as when it diverged at once.
            was_never_saved = about is None and self.run_id is not None and self._directory_of(in_turn).exists()
            if not was_never_saved:
                self._passed_over = saved
            return max([in_turn, *(each.number + 1 for each in saved)])
        if differences := objections(new, found):
            raise CheckpointError(self._refusal(found, differences))
        return found.number

    def _saved_trainings(self) -> list[SavedTraining]:
        """Return this run's saved trainings that no training of this process has claimed."""
        saved = []
        for number in RunPaths(self._base).training_numbers():
            if number in self._claimed:
                continue
            about = self._newest_about(self._directory_of(number))
            identity = Identity.saved_in(about or {})
            if about is not None and identity is not None and self._is_continued(about):
                saved.append(SavedTraining(number, identity, about["finished"]))
        return saved

    def _is_of_this_run(self, about: dict[str, Any] | None) -> bool:
        """Return whether `run` has saved a checkpoint in an earlier start of the run that it now supervises."""
        return about is not None and self.run_id is not None and about.get("run_id") == self.run_id

    def _is_continued(self, about: dict[str, Any]) -> bool:
        """Return whether a checkpoint belongs to the run that this process goes on with."""
        if self._is_of_this_run(about):
            return True
        if self._is_fresh:
            return False
        return not about["finished"] or (self.run_id is None and self._script_unfinished())

    def _refusal(self, saved: SavedTraining, differences: list[str]) -> str:
        directory = self._directory_of(saved.number)
        return (
            f"The training at {self._identity.label} may or may not be the one that is saved in {directory}. They "
            f"differ in: {', '.join(sorted(differences))}. Nothing was loaded.\nIf it is another, as when the script "
            "skips finished work, start it from zero with resume=False (`chainer-guard run --fresh`). If it is the "
            f"same, name that directory in resume= (`chainer-guard run --resume {directory}`)."
        )

    def _say_passed_over(self) -> None:
        """Say that this training is new to the run, although the run holds some that the script hasn't come to."""
        new = self._identity
        last = self._passed_over[-1]
        if not last.finished:
            message = (
                f"the training at {new.label} starts from zero: it isn't the unfinished one of {last.identity.label}, "
                f"which stays in {self._directory_of(last.number)}."
            )
            events.warning(message, once=f"passed over {last.number}")
        elif last.number == self._number - 1:
            events.warning(
                f"the script has skipped the finished training of {last.identity.label}, and so its random draws. "
                f"Unless each training is seeded, as with numpy.random.seed(k), the one at {new.label} isn't exact, "
                "and may end as a copy of an earlier one."
            )

    def note_finished(self) -> None:
        """Note that the training has come to its end, so that the next one in this directory gets another number."""
        self._claimed.add(self._number)
        if self.run_id is None:
            atexit.register(self._note_uncaught_exception, os.getpid())

    def pass_nested(self, last: int) -> None:
        """Claim the numbers of the trainings that ran inside this one before its checkpoint, up to `last`."""
        self._claimed.update(range(self._number + 1, last + 1))

    def note_script_unfinished(self) -> None:
        """Note that training is over, but the script didn't reach its end. The next start must not train again."""
        with contextlib.suppress(OSError):  # The checkpoints couldn't be written there either, which has been said.
            RunPaths(self._base).script_unfinished.touch()

    def _note_uncaught_exception(self, pid: int) -> None:
        if pid == os.getpid() and hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
            self.note_script_unfinished()

    def _script_unfinished(self) -> bool:
        """Return whether the script's last start, without `run`, ended before the script did."""
        if not self._claimed:
            with contextlib.suppress(OSError):  # There is no such note.
                RunPaths(self._base).script_unfinished.unlink()
                _with_work_left.add(self._base)
        if any(self._was_interrupted(directory) for directory in self._later_directories()):
            _with_work_left.add(self._base)
        return self._base in _with_work_left

    def _was_interrupted(self, directory: Path) -> bool:
        """Return whether the training in a directory was cut short.

        A training that is killed before its first checkpoint leaves only the record of its process.
        """
        if RunPaths(directory).process_records():
            return True
        about = self._newest_about(directory)
        return about is not None and not about["finished"]

    def origin(self) -> Origin | None:
        """Return what the training starts from, or None if it starts from zero."""
        if self._passed_over:
            self._say_passed_over()
        if (state := divergence.load(self.directory, self.run_id)) is not None:
            return Origin(RunPaths(self.directory).diverged, state, finished=True)
        about = self._ranks.shared_about(self._newest_about(self.directory))
        finished = bool(about and about["finished"])
        if self._goes_on_in_place(about, finished):
            found = self._ranks.newest(self.directory)
            if found is not None:
                return Origin(*found, finished=finished)
        origin = None
        if self.source:
            origin = _read_source(self._ranks.counterpart(Path(self.source)), self._ranks)
        self._set_aside("finished" if finished else "replaced")
        return origin

    def _goes_on_in_place(self, about: dict[str, Any] | None, finished: bool) -> bool:
        """Return whether the checkpoints in the training's own directory are to be resumed or restored."""
        if self._is_of_this_run(about):
            # A nested training that has finished is redone with the step around it, whose files have been undone.
            return not (finished and self._is_nested)
        has_other_source = self.source is not None and (about or {}).get("source") != self.source
        if self._is_fresh or has_other_source:
            return False
        if not finished:
            return True
        return self.run_id is None and not self._ranks.everywhere(not self._script_unfinished())

    def _newest_about(self, directory: Path) -> dict[str, Any] | None:
        """Return the description in a directory's newest checkpoint that can be read."""
        for path in RunPaths(directory).saved_states():
            with contextlib.suppress(CheckpointError, OSError):  # The resume names a damaged file.
                return fileformat.read_about(path)
        return None

    def _later_directories(self) -> list[Path]:
        return [self._ranks.directory(later) for later in RunPaths(self._base).trainings(after=self._number)]

    def _set_aside(self, label: str) -> None:
        """Move the checkpoints of this training and of the later ones out of the way."""
        trainings = [RunPaths(directory) for directory in [self.directory, *self._later_directories()]]
        if not any(training.checkpoints() for training in trainings):
            return
        for training in trainings:
            target = training.set_aside(label, only_checkpoints=self.run_id is not None)
            if target is not None:
                self._moved.append((training.directory, target, label))

    @contextlib.contextmanager
    def making_room(self) -> Iterator[None]:
        """Surround the load of the origin. If that is refused, the run that was set aside for it comes back."""
        try:
            yield
        except BaseException:
            for _, target, _ in self._moved:
                paths.put_back(target)
            raise
        for directory, target, label in self._moved:
            if directory == self.directory:
                journal.say(f"the checkpoints of the {label} run are now in {target}")


def next_directory(base: Path) -> Path:
    """Return where the next training goes, unless it turns out to continue a saved one."""
    return RunPaths(base).training(max(_claimed[os.path.realpath(base)], default=0) + 1)


def _read_source(path: Path, ranks: Ranks) -> Origin:
    """Read what `resume=` names: a checkpoint, one of Chainer's snapshots, a run directory or a Trainer's `out`."""
    try:
        if path.is_dir():
            directory = path if RunPaths(path).checkpoints() else paths.default_directory(path)
            found = ranks.newest(directory, tidy=False)
            if found is None:
                raise CheckpointError(f"{path} holds no checkpoint. Name a checkpoint or a snapshot file.")
            return Origin(*found)
        if fileformat.is_ours(path):
            return Origin(path, fileformat.read(path))
        return Origin(path, None)
    except fileformat.DamagedCheckpoint as error:
        raise CheckpointError(f"{path} is damaged: {error}. Resume from an earlier checkpoint.") from None
    except OSError as error:
        raise CheckpointError(f"Can't resume from {path}: {error.strerror}. Check the path.") from None
