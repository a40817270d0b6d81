"""Brings a training that is about to start to the checkpoint or the stock snapshot that it continues."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Callable, Sequence

from ..._errors import CheckpointError
from ...core.rundir import events, journal, outputs
from ...core.rundir.paths import RunPaths
from ..checkpoint.state import State
from ..state import imports
from ..state.baseline import Roots, Setup, values_of
from ..state.capture import capture
from ..state.edits import END_OF_TRAINING, Edits
from ..state.restore import Restore, put_back
from .findings import compare, note_stock_snapshot
from .identity import Identity
from .placement import Origin
from .step import Stepper
from .training import Training, current_roots


class Resumption:
    """The resume of one training, if it has one. The attributes say what `resume` has found."""

    def __init__(self, training: Training, stepper: Stepper, *, is_supervised: bool) -> None:
        self._training = training
        self._stepper = stepper
        self._is_supervised = is_supervised
        self.is_finished = False
        """Whether the saved training had finished, so that no step is left to take."""
        self.may_have_another_end = False
        """Whether the stop trigger may have been set up otherwise than in the saved run."""
        self.is_edited = False
        self.edited: list[str] = []
        """The paths of the settings that the script has changed since the checkpoint."""
        self.unused_edits: list[str] = []
        """The edits that have no effect unless a further step is taken."""

    def resume(
        self, origin: Origin, setup: Setup, identity: Identity, directory: Path, journal_directory: Path
    ) -> bool:
        """Load the origin into the training, whose checkpoints go to `directory`. Return whether that was done."""
        state = origin.state
        if state is None:
            self._load_stock_snapshot(origin.path, setup)
            self.may_have_another_end = True
            return True
        loaded = self._training.iteration()
        if loaded > state.iteration and not _saw_script_save(loaded, directory, journal_directory):
            return False
        imports.import_again(state, values_of(self._roots()))
        roots = self._roots()
        try:
            restore = _load_checkpoint(origin.path, state, roots, setup, loaded=loaded)
        except CheckpointError:
            if state.iteration or origin.path.parent != directory:
                raise
            return False  # No step is lost by starting afresh.
        self._stepper.restored(roots)
        self._stepper.objects.repeatability.resumed(state.about)
        self.is_finished = origin.finished and not restore.edits.moves_the_end
        of_the_end = [path for path in restore.edits.now if path.startswith(END_OF_TRAINING)]
        self.may_have_another_end = any(map(restore.edits.edited, of_the_end))
        if origin.path == RunPaths(directory).diverged:
            events.diverged(f"the training at {identity.label} has diverged before, and isn't trained again.")
        self._say_resumed(origin.path)
        self._check(state, restore, roots, identity)
        return True

    def _roots(self) -> Roots:
        return current_roots(self._training, self._stepper)

    def _load_stock_snapshot(self, path: Path, setup: Setup) -> None:
        missing = _all_or_nothing(lambda: self._training.load_stock(path), self._roots(), setup)
        self._say_resumed(path)
        note_stock_snapshot(str(path), missing)

    def _say_resumed(self, path: Path) -> None:
        what = "restored the finished training of" if self.is_finished else "resumed from"
        events.resume(f"{what} iteration {self._training.iteration()} ({path})", path, finished=self.is_finished)

    def _check(self, state: State, restore: Restore, roots: Roots, identity: Identity) -> None:
        """Say what differs from the saved run, and get ready to compare the steps that are redone."""
        if restore.other_data:
            outputs.tracker.note_other_data()
        findings = compare(state, restore, roots, identity)
        findings.say(finished=self.is_finished)
        self.edited = list(restore.edits.notes)
        self.is_edited = findings.is_edited
        if not self.is_finished:
            self.unused_edits = findings.unused
        is_exact = not findings.inexact
        is_rehearsed = bool(state.about.get("rehearsed")) and self._is_supervised
        aloud = is_rehearsed or not self._is_supervised  # Otherwise the closing summary says it.
        timeline = state.about.get("history")
        can_compare = self._stepper.verifier.resumed(timeline, is_edited=self.is_edited, is_exact=is_exact, aloud=aloud)
        if is_rehearsed and is_exact and not (can_compare or self.is_finished):
            journal.say("the rehearsal can't verify this resume: no step that is redone has called `backward`.")


def _load_checkpoint(path: Path, state: State, roots: Roots, setup: Setup, *, loaded: int) -> Restore:
    """Load the state. `loaded` is the iteration of a snapshot that the script has loaded by itself, or 0."""
    then = state.document("#setup")
    now = setup.outlines
    preloaded = loaded > 0
    if loaded > state.iteration:  # What the steps between have changed would pass for edits.
        now = {**then, **{key: value for key, value in now.items() if key.startswith(END_OF_TRAINING)}}
    edits = Edits(then, now, preloaded=preloaded)
    try:
        restore = Restore(state, roots, setup, edits)
        restore.apply()
    except CheckpointError as error:
        raise CheckpointError(
            f"{path} doesn't fit this script: {error}.\nUndo that change to go on, or start from zero with "
            "resume=False (`chainer-guard run --fresh`). `chainer-guard inspect --export` keeps the weights."
        ) from error.__cause__
    if preloaded:
        setup.outlines.update(edits.then)
    return restore


def _all_or_nothing(load: Callable[[], Sequence[str]], roots: Roots, setup: Setup) -> Sequence[str]:
    """Call `load`, and put everything back as it was if that fails half-way."""
    before = copy.deepcopy(capture(roots, setup))
    try:
        return load()
    except BaseException:
        put_back(before, roots, setup)
        raise


def _saw_script_save(iteration: int, directory: Path, journal_directory: Path) -> bool:
    """Return whether this run wrote the script's own snapshot of that iteration.

    If so, it got ahead of our checkpoint only by a fault, and redoing the steps between is exact.
    """
    wanted = "script-snapshot", iteration, directory.name
    found = journal.read(journal_directory)
    return any((event["event"], event.get("iteration"), event.get("directory")) == wanted for event in found)
