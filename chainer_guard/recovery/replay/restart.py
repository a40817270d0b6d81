"""Decides when a start of the script is catching up, which moment it is shown, and when it arrives."""

from __future__ import annotations

import os
import shutil
import sys
import time
from pathlib import Path
from types import CodeType, FrameType
from typing import IO, Any, Mapping, Sequence

from ...core.rundir import children, events, heartbeat, outputs
from ...core.rundir.outputs import Moment
from ...core.rundir.paths import RunPaths
from ...core.rundir.supervision import Supervision
from ...core.rundir.units import shown
from . import batches, descriptors, ending, interception, moving, upgrade
from .arriving import Arrival
from .caches import Caches
from .clock import ScriptClock
from .command_lines import CommandLine
from .commands import Commands
from .databases import Databases
from .history import FILE, NOTHING, FileHistory
from .inputs import Inputs
from .irreversible import ANY_MOMENT, IrreversibleActs
from .kept import KeptFiles
from .ledger import Ledger, ledger_file
from .locations import is_file, status_of
from .moments import Moments
from .open_files import OpenFiles
from .relaunch import Relauncher
from .side_effects import SideEffects, names_in
from .sources import Sources
from .stage import Stage
from .stdin import StandardInput
from .trainings import RecordedTraining, RecordedTrainings, leads_to_training
from .undoing import CHANGED_BY_OTHERS, is_changed_by_others, report
from .unseen import UnseenFiles
from .workers import Workers


class Restart(outputs.Tracker):
    """One start of the script, the first or a later one.

    A later one is on the `stage` until it arrives, which happens in one of three ways:

    - It comes to the unfinished training. The real files go back to the snapshot, and the drafts are dropped.
    - No training is unfinished, and it has redone all that is on record after the last one. The drafts become real.
    - It begins a training that isn't on record, as after an edit. The real files stay as they are.
    """

    def __init__(
        self, paths: RunPaths, supervision: Supervision, ledger: Ledger, history: FileHistory, caches: Caches
    ) -> None:
        """Join the parts, which changes nothing on disk. The script's own process uses `open` instead."""
        self._paths = paths
        self._supervision = supervision
        self.ledger = ledger
        self.history = history
        self.trainings = RecordedTrainings(ledger.earlier)
        self.caches = caches
        self.databases = Databases(ledger, history.kept)
        self.irreversible = IrreversibleActs(ledger)
        self.unseen_files = UnseenFiles(ledger, history, self.databases, self.irreversible)
        self.side_effects = SideEffects(ledger, self.history, self.caches)
        batch = batches.FileBatch(self.history, ending.batch_file(paths), self.caches.misses)
        self.workers = Workers(
            paths.replay / "workers", ledger, history, caches, self.trainings, self.databases, self.irreversible
        )
        self.open_files = OpenFiles(self.history, batch, self.workers)
        self.inputs = Inputs(ledger, supervision, self.note_activity)
        self.clock = ScriptClock(self.inputs)
        self.commands = Commands(ledger, paths.replay / "outputs", self)
        self.orders: dict[str, list[str]] = dict(ledger.rows_of("order"))
        """The order of the names in folders that the set-up has listed, and that have lost a name since."""
        self.listings = {(folder, set_up): set(names) for folder, set_up, names in ledger.rows_of("listing")}
        """What was in the folders that a set-up has listed before it added to them, as for the next free number."""
        self.stdin = StandardInput(ledger, paths.replay / "stdin")
        self.moments = Moments(ledger.run_id, self.history, self.open_files, self.clock, self.stdin)
        self.stage: Stage | None = None
        """None once this start has arrived, and in a first start."""
        self.last_question: tuple[str, int, str] | None = None
        """The source file and line that last asked about a path on the stage, and that path."""
        self.has_missed_or_redone_steps = bool(ledger.rows_of("began"))
        """Whether a library that counts this process's steps has another count than in an undisturbed run."""
        self._sources = Sources(ledger)
        self.is_edited = self._sources.is_edited
        self.may_train = bool(ledger.rows_of("may train"))
        self._judged_code: set[tuple[CodeType, int]] = set()
        """The code that has shown no sign of training, each with the number of modules that were loaded by then."""
        self._not_redone: set[str] = set()
        """The paths that an earlier start has changed after the moment on the stage, and this one hasn't yet."""
        self._made_on_the_way_in: set[str] = set()
        """The paths that a loop's opening statements have changed while the restart jumped to the saved pass."""
        self._changed_off_the_record: int | None = None
        """The moment at which this start left the stage for a training that isn't on record."""
        self._current = ""
        """The directory of the training that the script has come to last, relative to the run's."""
        self._last_passed = ""
        """The directory of the last training that the script has passed on the stage."""
        self._mended: set[str] = set()
        """The set-up's files that someone has changed since a start that never trained. They are shown as they are."""
        self._label = ""
        self._setup_digest = ""
        self._relauncher: Relauncher | None = None
        self._first_started: int = max((row[0] for row in ledger.rows_of("first started")), default=0)
        """When the first start began, in nanoseconds. It is 0 in that start, and for a run of an earlier release."""

    @classmethod
    def open(cls, paths: RunPaths, supervision: Supervision, *, may_relaunch: bool) -> Restart:
        """Begin a start of the script. If there have been earlier ones, it is on the stage."""
        ledger = _open_ledger(paths, supervision.run_id)
        history = FileHistory(ledger, KeptFiles(paths.replay / "kept", paths.rescued))
        restart = cls(paths, supervision, ledger, history, Caches(ledger))
        if ledger.earlier:
            restart._prepare_to_catch_up(may_relaunch)
        else:
            ledger.add_later("first started", time.time_ns())
        return restart

    def __reduce__(self) -> tuple[object, ...]:
        """Give a spawned worker the parts that its file calls use, as a forked one inherits them."""
        supervision = Supervision(self._supervision.directory, self._supervision.run_id)
        supervision.trainers_started = self._supervision.trainers_started
        supervision.open_sessions = self._supervision.open_sessions
        parts = self._paths, supervision, self.ledger, self.history, self.caches
        state = {"stage": self.stage, "listings": self.listings, "may_train": self.may_train}
        return Restart, parts, {**state, "is_edited": self.is_edited}

    def _prepare_to_catch_up(self, may_relaunch: bool) -> None:
        history = self.history
        self.workers.take_what_was_left()
        was_busy = set(history.busy)
        death = status_of(str(ending.death_mark(self._paths)))
        ending.seal_interrupted(history, self._paths)
        newest = self.trainings.by_name.get(self.trainings.newest)
        if death is not None and newest is not None and not newest.is_finished:
            self._note_side_effects(newest, death.st_mtime_ns)
        if death is not None:
            self.unseen_files.death_ns = death.st_mtime_ns
        self._write("start")
        if self.ledger.rows_of("incomplete"):
            message = "WARNING: an earlier start couldn't write its ledger, so some files may not be put back."
            events.inexact("files", message)
        self.databases.check_those_of_workers()
        self.unseen_files.rescue()
        self.irreversible.tell_since(ANY_MOMENT)
        self.side_effects.tell_of_losses()
        self._tell_of_rewritten_modules()
        if not self._paths.children.exists():  # A job's log rightly holds all that each start of a child has printed.
            self.commands.tell_of_interrupted()
        self.stage = Stage(history, self._paths.replay / "stage", self.orders)
        self.stage.true_time = self._first_started
        if not self.is_edited:
            self.commands.hide_childrens_files(self.stage, self._paths.directory)
        if may_relaunch:
            beginnings = sorted(each.beginning.number for each in self.trainings.by_name.values() if each.beginning)
            # After the last training, nothing checks the guess. A row that goes with a skipped file would be lost.
            has_rows = bool(was_busy) or [len(self.trainings.by_name)] in self.ledger.rows_of("appends")
            self.stage.shown_early = self.caches.choose(history, beginnings, was_busy, allows_last=not has_rows)
            if self.caches.choose_matches(history, beginnings) or self.stage.shown_early:
                self._relauncher = Relauncher()
        if not self.trainings.by_name:  # The user may have mended a file of the set-up's, to get it going.
            mended = {path for path in history.befores if not history.is_ours(path, status_of(path))}
            mended |= {path for path in was_busy if is_changed_by_others(history, path, history.moment)}
            mended -= self._filled_again_by_children(mended)
            self.stage.shown_early |= mended
            self._mended = set(filter(is_file, mended))
        self._count_what_is_left()

    def note_appending(self, path: str) -> None:
        """Name a file that the set-up adds to again, if the rows of its earlier start couldn't be taken out."""
        if path in self._mended and not self.is_training:
            report({path: CHANGED_BY_OTHERS})

    def _tell_of_rewritten_modules(self) -> None:
        """Name the script's modules that the run has changed after training began. `import` doesn't see the stage."""
        beginnings = [each.beginning.number for each in self.trainings.by_name.values() if each.beginning]
        if not beginnings:
            return
        for path in sorted(self.history.changed_since(min(beginnings)).intersection(self._sources.files)):
            message = (
                f"WARNING: the script imports {shown(path)}, which it has since rewritten. The restart imports the "
                "newest version, so it may have other values. A file that is read with `open` would be as at first."
            )
            events.inexact("files", message, once=message)

    def _filled_again_by_children(self, paths: set[str]) -> set[str]:
        """Return the paths whose file the job has removed or replaced, and that a later child has then written.

        A sweep that clears `result` between its trials must find each trial's own files there, not the newest.
        """
        befores = self.history.befores
        kept = {path for path in paths if any(before.kind == FILE for before in befores.get(path, ()))}
        if not kept:  # A sweep may have thousands of ledgers.
            return kept
        return kept & ending.childrens_paths(self._paths.directory)

    # Where the script is.

    @property
    def is_training(self) -> bool:
        return self._supervision.open_sessions > 0

    @property
    def _is_nested(self) -> bool:
        """Whether a training runs inside another's step or extension. Its files are simply the outer one's."""
        return self._supervision.open_sessions > 1

    @property
    def set_up(self) -> int:
        """How many trainings have begun."""
        return self._supervision.trainers_started

    @property
    def is_far_behind(self) -> bool:
        """Whether the run had got to a training that this start hasn't passed."""
        return bool(self.trainings.interrupted) or self._last_passed != self.trainings.newest

    def files_of_resumed_training(self) -> set[str]:
        """Return the paths that the newest training has changed or held open. A first start has none."""
        newest = self.trainings.by_name.get(self.trainings.newest)
        if not self.ledger.earlier or newest is None or newest.beginning is None or newest.is_finished:
            return set()
        return self.history.changed_since(newest.beginning.number)

    def note_activity(self, caller: FrameType | None) -> None:
        """Note that the script does something which a restart would have to repeat."""
        if self.may_train or caller is None or (caller.f_code, len(sys.modules)) in self._judged_code:
            return
        self._judged_code.add((caller.f_code, len(sys.modules)))
        if leads_to_training(caller):
            self._note_may_train()

    def _note_may_train(self) -> None:
        if not self.may_train:
            self.may_train = True
            self.ledger.add_later("may train")
        self._sources.record()

    def _write(self, *row: Any) -> None:
        self.ledger.add(*row)
        self.trainings.apply(list(row))

    # Catching up.

    def stage_for(self, paths: Sequence[str], *, is_new_work: bool) -> Stage | None:
        """Return the stage on which to change these paths, or None if the real ones are to be changed.

        `is_new_work` says that the change, unless it is on record, shows the script to be further than ever before.
        """
        stage = self.stage
        if stage is None:
            return None
        if self.is_training:
            self._made_on_the_way_in.update(paths)  # In a loop, with the initial weights. These never become real.
        elif not self.is_far_behind and not self.commands.are_ahead(self.set_up):
            is_beyond = is_new_work and not any(path in self.history.befores for path in paths)
            if is_beyond or not self._not_redone:
                self.arrive_with_drafts()
                return None
        self._not_redone.difference_update(paths)
        return stage

    def _count_what_is_left(self) -> None:
        """Work out which recorded changes this start has yet to redo, and arrive if nothing is left."""
        assert self.stage is not None
        self._not_redone = self.history.changed_since(self.stage.moment) - self.stage.shown_early
        # No call will name the files that are open, or were at the moment.
        self._not_redone -= {each.path for each in self.open_files}
        self._not_redone -= self.moments.to_continue
        if not (self._not_redone or self.stage.hidden or self.is_far_behind or self.commands.are_ahead(self.set_up)):
            self.arrive_with_drafts()

    def _move_to(self, moment: Moment | None) -> None:
        """Show the files and the time of a later moment. None stands for one that isn't known, so for today."""
        assert self.stage is not None
        number = self.history.moment + 1 if moment is None else moment.number
        if number < self.stage.moment:
            return
        drafts = [each for each in self.open_files if each.is_draft]
        continued = [each for each in drafts if not each.is_stream]
        unchanged = self._new_on_the_stage() | {each.path for each in drafts if each.is_stream}
        unchanged |= self._rewritten_by_an_edit(number)
        mapped_drafts = descriptors.mapped_paths()
        mapped = {path for path, draft in self.stage.changed.items() if draft in mapped_drafts}
        self.stage.move_to(number, unchanged, mapped | {each.path for each in continued})
        if moment is not None:
            self.stage.true_time = max(moment.true_time, self.stage.true_time)
        for opened in continued:
            opened.seek(None if moment is None else moment.offsets.get(opened.path))
        if moment is not None:
            self.moments.go_on_from(moment)

    def _new_on_the_stage(self) -> set[str]:
        """Return the paths that this start's set-up has made, and no earlier start did."""
        assert self.stage is not None
        made = {path for path, location in self.stage.changed.items() if location is not None}
        made -= self._made_on_the_way_in
        return {path for path in made if path not in self.history.befores}

    def _removed_by_others(self) -> set[str]:
        """Return the paths that this start's set-up has made, and that someone has removed since an earlier one did."""
        assert self.stage is not None
        made = {path for path, location in self.stage.changed.items() if location is not None}
        left = self.history.left
        return {path for path in made if left.get(path, NOTHING) != NOTHING and status_of(path) is None}

    def _rewritten_by_an_edit(self, moment: int) -> set[str]:
        """Return the files, such as a copy of the settings, that an edited script has written for good by a moment."""
        assert self.stage is not None
        if not self.is_edited:
            return set()
        later = self.history.changed_since(moment)
        written = {path for path, draft in self.stage.changed.items() if draft and self.stage.is_draft(draft)}
        written -= later | self.stage.appended | self._made_on_the_way_in
        return {path for path in written if is_file(path) and self.history.is_ours(path, status_of(path))}

    def relaunch_without_cache(self) -> None:
        """Start the script again, if a cache that it was shown may be why it has left the recorded path."""
        with interception.lock:
            if self.stage is not None and self.caches.used and self._relauncher is not None:
                self.caches.strike_off_last()
                message = "the set-up went another way with a file of its own in view, so it runs again"
                events.recovery("restart", message)
                self._relauncher.relaunch(self._paths.directory)

    # Arriving.

    def arrive_with_drafts(self, *, keeps_the_rest: bool = False) -> None:
        """Make the stage real. Unless `keeps_the_rest`, what this start hasn't redone yet is undone."""
        stage = self.stage
        assert stage is not None
        self.open_files.flush_buffers()
        arrival = Arrival(self.history, stage, self.open_files)
        if self.history.knows(stage.moment):
            spared = {*stage.changed, *stage.shown_early}
            if self.is_far_behind:  # It has skipped a finished training, whose results must not be lost.
                self._rescue(self.history.changed_since(stage.moment) & stage.changed.keys())
            if keeps_the_rest or self.caches.used:
                spared |= self._not_redone
            elif self.is_edited:
                self._rescue(self._not_redone)
            # The drafts come first, since a renamed file may still stand at its old name.
            arrival.adopt(stage.changed)
            arrival.undo(stage.moment, spared)
        else:
            arrival.adopt(stage.changed)
        self._complete(arrival, None)

    def _rescue(self, paths: set[str]) -> None:
        """Copy files into the run directory before they are undone, since this start may not make them again."""
        files = sorted(filter(is_file, paths))
        for path in files:
            self.history.kept.rescue(path)
        if files:
            events.warning(
                f"the script no longer does what an earlier start did. Files that may be replaced or removed, "
                f"such as {shown(files[0])}, were first copied to {shown(str(self._paths.rescued))}."
            )

    def _arrive_at(self, moment: Moment | None) -> None:
        """Put the real files back to a moment of the current training. Without one, they stay as they are."""
        assert self.stage is not None
        adopted = self._new_on_the_stage() | self._removed_by_others()
        arrival = Arrival(self.history, self.stage, self.open_files)
        if moment is not None:
            beginning = self.trainings.by_name[self._current].beginning
            adopted |= self._rewritten_by_an_edit(beginning.number if beginning else 0)
            if beginning is not None:
                self._warn_of_other_names()
            self._warn_of_other_tokens(adopted)
            arrival.undo(moment.number, ())
        else:
            self._changed_off_the_record = self.history.new_moment()
        arrival.adopt(adopted)
        self._complete(arrival, moment)

    def _warn_of_other_names(self) -> None:
        new = sorted(self._new_on_the_stage())
        if new and not self.is_edited:
            events.inexact(
                "files",
                f"WARNING: the restart has made {shown(new[0])}, which the first start didn't. Its name may come from "
                "the process id, random bytes, the machine or other runs' files. The run's results may now be in two "
                "places.",
            )

    def _warn_of_other_tokens(self, adopted: set[str]) -> None:
        """Name the files that keep the first start's key or random id, while the script now holds another."""
        assert self.stage is not None
        for path, draft in self.stage.changed.items():
            if path not in adopted and draft and self.stage.is_draft(draft) and self.inputs.has_new_token(draft):
                events.inexact(
                    "files",
                    f"WARNING: the set-up writes random bytes to {shown(path)}. The file keeps those of the first "
                    "start, but the restart has drawn others, since the guard stores no keys. If the script goes on "
                    "using them, have it read them from that file once it exists.",
                )

    def _check_unrecorded_drafts(self) -> None:
        """Call this before new drafts become real. In an earlier release's run, they may only seem to be new."""
        if self.stage is not None and self.trainings.began_in_earlier_release:
            made = self._new_on_the_stage()
            upgrade.rescue_from_drafts(made, self.stage, self.history.kept)
            if not self.is_edited:
                upgrade.warn_of_new_names(made)

    def _complete(self, arrival: Arrival, moment: Moment | None) -> None:
        self.stage = None
        self._tell_of_unchecked_caches()
        arrival.hand_over({} if moment is None else moment.offsets)
        self.moments.leftover_folders = arrival.leftover_folders
        if moment is not None:
            self.moments.go_on_from(moment)
            self.moments.follow_replaced(moment, arrival.adopted)
        self.open_files.carry_over()
        if self._relauncher is not None:
            self._relauncher.close()
        self._sources.record()

    def _tell_of_unchecked_caches(self) -> None:
        unchecked = self.caches.unchecked(self.set_up)
        if unchecked and not self.is_edited:
            events.inexact(
                "files",
                f"WARNING: the restart finds {shown(unchecked[0])}, which an earlier start has built, and so needn't "
                "build it again. No training had begun after that, so it can't be checked that loading it gives the "
                "script the same values as building it. If the code that builds it also sets variables that the "
                "script uses later, remove it and run again with --fresh.",
            )

    def at_exit(self) -> None:
        """Leave the files in order when the script ends."""
        if not interception.is_active:
            return
        self.open_files.flush()  # Python may close the script's files only after it has taken our modules apart.
        with interception.lock:
            has_failed = hasattr(sys, "last_value")
            is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
            if (has_failed or self.is_far_behind or self._not_redone) and not is_interrupted:
                self.relaunch_without_cache()
            if self.stage is not None and not has_failed and not self.trainings.interrupted:
                self.arrive_with_drafts(keeps_the_rest=True)
            if not is_interrupted and not self.trainings.by_name and not self._paths.children.exists():
                self.ledger.add_later("gave up")
            if self.stage is not None:
                self.ledger.add("went", self.last_question)
                self.stage.discard()
            else:
                self.open_files.settle()
            self.ledger.flush()
            interception.deactivate()

    # Commands.

    def before_command(self, line: CommandLine, caller: FrameType | None, *, is_new: bool) -> None:
        """Get ready for a command that really runs, and so sees the real files."""
        self.note_activity(caller)
        if self.stage is not None and not self.is_far_behind:
            self.arrive_with_drafts()
        elif self.stage is not None:
            if is_new and not self.is_edited:
                self.relaunch_without_cache()
            self._check_unrecorded_drafts()
            Arrival(self.history, self.stage, self.open_files).adopt(self._new_on_the_stage())
            if not is_new:
                self._rescue_products_of(line)
            elif self.trainings.began_in_earlier_release and not self.is_training:
                upgrade.rescue_from_command(line, self.history.kept)
        if self.stage is None:
            self.open_files.settle()
            self.open_files.note_inherited()
            if self.may_train:
                self.side_effects.record_found()
            if self.may_train and not self.is_training:
                self.side_effects.before_command(line)

    def _rescue_products_of(self, line: CommandLine) -> None:
        """Copy the files that a command has probably written, since it may empty them again, as `tee log` does."""
        for path in sorted(line.files() - self.history.befores.keys()):
            status = status_of(path)
            is_written = status is not None and 0 < self._first_started < status.st_mtime_ns
            if is_written and not path.endswith(".py") and (copy := self.history.kept.rescue(path)):
                events.inexact(
                    "files",
                    f"WARNING: {shown(path)} can't be put back to the saved step, since a command that runs again may "
                    f"write to it. A copy from before the restart is in {shown(copy)}.",
                )

    def after_command(self) -> Moment | None:
        """Return the moment at which a command has ended."""
        if self.stage is not None or self.is_training:
            return None
        self.open_files.catch_up()
        self.side_effects.after_command(self.set_up)
        return self.moments.new()

    def _note_side_effects(self, training: RecordedTraining, ended_at: int) -> None:
        """Record what a training's commands have made. If it ran none, a new file is someone else's, and is shown."""
        if training.beginning is not None and self.commands.have_run_in_training(training.beginning.number):
            self.open_files.catch_up()
            self.side_effects.after_training(training.beginning.number, ended_at)

    def pass_command(self, end: Moment | None) -> None:
        """Go on as after a command that an earlier start has run."""
        if self.stage is not None and end is not None:
            self._move_to(end)
            self._count_what_is_left()

    def before_outside_work(self) -> None:
        """Arrive if that is possible, because a worker or a database is about to use the real files."""
        with interception.lock:
            if self.stage is not None and not self.is_far_behind and not self.commands.are_ahead(self.set_up):
                self.arrive_with_drafts()

    # What the trainings say.

    def rebuffered(self, file: IO[bytes]) -> None:
        with interception.lock:
            self.open_files.attach(file)

    def approach(self, directory: Path, label: str, setup_digest: str) -> None:
        if self.is_training:
            return
        self.commands.notice_unwatched_ends()
        self._record_empty_folders()
        self._current = os.path.relpath(directory, self._paths.directory)
        self._label = label
        self._setup_digest = setup_digest
        if self.stage is None:
            return
        recorded = self.trainings.by_name.get(self._current)
        with interception.lock:
            if self.trainings.newest and not self.is_edited:
                is_same = recorded is not None and recorded.setup_digest in ("", setup_digest)
                if not is_same or self._new_on_the_stage():
                    self.relaunch_without_cache()

    def _record_empty_folders(self) -> None:
        """Keep the folders that the set-up has found empty free of whatever the training's commands put there."""
        with interception.lock:
            while self.side_effects.empty:
                folder, set_up = self.side_effects.empty.pop()
                if (folder, set_up) not in self.listings:
                    self.listings[folder, set_up] = names_in(folder)
                    self.ledger.add_later("listing", folder, set_up, [*self.listings[folder, set_up]])

    def note_set_up(self, outlines: Mapping[str, str]) -> None:
        if self._is_nested:
            return
        file = self._paths.replay / "set-ups" / f"{self.set_up}.json"
        if self._current not in self.trainings.by_name:
            self.caches.save_outlines(outlines, file)
        elif self.caches.used and self.caches.has_other_outlines(outlines, file, self._sources.files):
            self.note_other_data()

    def note_other_data(self) -> None:
        if not self.is_edited and not self._is_nested:
            self.relaunch_without_cache()

    def start(self, iteration: int, saved: Moment | None, *, is_finished: bool) -> None:
        if self._is_nested:
            return
        self.open_files.flush()
        self.unseen_files.before_training(self._supervision.directory, self._paths.directory / self._current)
        with interception.lock:
            recorded = self.trainings.by_name.get(self._current)
            if recorded is not None:
                self.caches.used.clear()
            is_another = recorded is not None and recorded.label not in ("", self._label) and not self.is_edited
            if recorded is None or (is_another and saved is None):
                self._begin(iteration)
                return
            moment = self._moment_to_resume(recorded, iteration, moving.translated(saved, self.ledger))
            if moment is not None:
                has_read = recorded.beginning and moment.input_position != recorded.beginning.input_position
                if has_read or not self.is_edited:  # An edited set-up may read another amount.
                    self.stdin.move_to(moment.input_position)
            is_newest = self._current == self.trainings.newest
            if is_newest:
                is_passed = recorded.is_finished and is_finished
            else:
                is_passed = self._current not in self.trainings.interrupted
            if is_passed:
                recorded.end = recorded.end or moment
                if self.stage is not None:
                    self._move_to(moment or recorded.end)
                return
            if moment is not None and not self.history.knows(moment.number):
                moment = None
            self._resume(moment if is_newest or self.stage is None else None)

    def _moment_to_resume(self, recorded: RecordedTraining, iteration: int, saved: Moment | None) -> Moment | None:
        if saved is not None and saved.old_record:
            is_last = self._current == self.trainings.newest and saved.run_id == self.ledger.run_id
            return upgrade.moment_of(saved, self.history, self.ledger) if is_last else None
        if saved is not None and saved.run_id == self.ledger.run_id:
            return saved
        # At any other iteration, the script has resumed by itself from somewhere that we know nothing of.
        return recorded.beginning if iteration == recorded.first_iteration else None

    def _begin(self, iteration: int) -> None:
        """Note a training that no earlier start has begun."""
        if self.stage is not None and self.is_far_behind:
            self._arrive_at(None)
        elif self.stage is not None:
            self.arrive_with_drafts()
        self._note_may_train()
        moment = self.moments.new()
        self._write("began", self._current, self._label, self._setup_digest, iteration, moment)
        self.side_effects.before_training(moment.number)
        self.unseen_files.check_descriptors()

    def _resume(self, moment: Moment | None) -> None:
        self._write("resumed", self._current)
        if moment is not None:
            self._note_return(moment)
        if self.stage is not None:
            self._check_unrecorded_drafts()
            self._arrive_at(moment)
        elif moment is not None and self._changed_off_the_record is not None:
            self.moments.roll_back(moment, self.history.changed_since(self._changed_off_the_record))
        else:
            moment = None
        beginning = self.trainings.by_name[self._current].beginning
        if moment is None and beginning is not None and self.history.changed_since(beginning.number):
            message = "WARNING: the script's files can't be put back to this step, so its logs may repeat rows."
            events.inexact("files", message)

    def _note_return(self, moment: Moment) -> None:
        """Name what commands and workers may have done since a moment, and what we can't undo."""
        self.commands.note_return(self.set_up)
        self.irreversible.tell_since(moment.number)
        self.unseen_files.tell_of_changes_since(moment.true_time)
        self.has_missed_or_redone_steps = True

    def moment(self, iteration: int, *, is_saved: bool) -> Moment | None:
        if self._is_nested:
            return None
        self.commands.notice_unwatched_ends()
        self.open_files.flush()
        self.unseen_files.check_unnamed()
        with interception.lock:
            training = self.trainings.by_name[self._current]
            if self.stage is not None and iteration <= training.last_iteration:
                return Moment(self.ledger.run_id, self.stage.moment, self.clock.now())
            if self.stage is not None:  # An edit has made an earlier training longer.
                self._resume(None)
            moment = self.moments.new_for_snapshot(self._current, iteration, is_saved=is_saved)
            self.moments.forget_snapshots(self._current, self._paths.directory / self._current, is_finished=False)
            self.unseen_files.check_descriptors()
            self.unseen_files.check_suspects()
            self.databases.note_snapshot(moment.number)
            self.history.kept.make_room()
            self.ledger.flush()
            return moment

    def roll_back(self, saved: Moment | None) -> None:
        self.open_files.flush()
        self.unseen_files.check_unnamed()
        with interception.lock:
            if self.stage is not None or saved is None or saved.old_record or not self.history.knows(saved.number):
                return
            self.open_files.catch_up()
            self.unseen_files.check_descriptors()
            self._note_return(saved)
            self.moments.roll_back(moving.translated(saved, self.ledger))
            self.databases.note_roll_back(saved.number)

    def end(self, iteration: int) -> None:
        if not interception.is_active or self._is_nested:
            return
        self.open_files.flush()
        with interception.lock:
            training = self.trainings.by_name[self._current]
            is_finished = bool(heartbeat.cells[heartbeat.HAS_FINISHED])
            if self.stage is not None:
                self._move_to(training.end)
                self._last_passed = self._current
                self._count_what_is_left()
            else:
                self._note_side_effects(training, time.time_ns())
                self.unseen_files.check_suspects()
                self._write("ended", self._current, iteration, is_finished, self.moments.new())
                self.moments.forget_snapshots(
                    self._current, self._paths.directory / self._current, is_finished=is_finished
                )


def _open_ledger(paths: RunPaths, run_id: str) -> Ledger:
    """Return the run's ledger. It is emptied if the script has given no sign of training, and so is left alone."""
    upgrade.convert(paths, run_id)
    ledger = Ledger(ledger_file(paths), run_id)
    if not (ledger.rows_of("may train") or any(map(ending.may_train, children.directories(paths.directory)))):
        ledger.clear()
    if not ledger.earlier:
        shutil.rmtree(paths.replay, ignore_errors=True)
    if new_files := batches.left_in(ending.batch_file(paths)):
        ledger.add("batch", new_files, None)
        ledger.earlier.append(["batch", new_files, None])
        ending.batch_file(paths).unlink()
    moving.follow(ledger, paths)
    return ledger
