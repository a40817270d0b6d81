"""Makes moments, gives up those that nothing needs, and returns to one while the script goes on running."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Collection, Sequence

from ...core.rundir import events
from ...core.rundir.outputs import Moment
from ...core.rundir.paths import RunPaths
from ...core.rundir.units import shown
from . import descriptors
from .clock import ScriptClock
from .history import ABSENT, LOST, FileHistory
from .locations import status_of
from .open_files import OpenFile, OpenFiles
from .stdin import StandardInput
from .undoing import Undoing, is_changed_by_others, report

# A roll-back goes to one of the two snapshots in memory, and one more may be on its way there.
_RECENT_SNAPSHOTS = 3
# A snapshot that was to be saved may still be on its way to the disk.
_RECENT_SAVES = 2


class Moments:
    """Joins the history's numbered moments with what the open files, the clock and standard input were at each."""

    def __init__(
        self, run_id: str, history: FileHistory, open_files: OpenFiles, clock: ScriptClock, stdin: StandardInput
    ) -> None:
        self.to_continue: set[str] = set()
        """The files that were open at the moment which this start goes on from, and that it opens only later."""
        self.leftover_folders: set[str] = set()
        """The folders that the script is going to make again, although they couldn't be removed."""
        self.opened_early: set[str] = set()
        """The logs that a roll-back could only empty, since a handler of `logging` has opened them after the moment."""
        self._run_id = run_id
        self._history = history
        self._open_files = open_files
        self._clock = clock
        self._stdin = stdin

    def new(self, label: Sequence[object] = ()) -> Moment:
        """Return a moment for now. The open files must have been flushed."""
        open_files = self._open_files
        open_files.settle()
        number = self._history.new_moment(*label)
        offsets = open_files.carry_over()
        opened_once = [each.path for each in open_files if each.is_first_opening and each.path in offsets]
        opened_once += self.to_continue
        consumed = self._stdin.consumed()
        return Moment(self._run_id, number, self._clock.now(), offsets, opened_once, time.time_ns(), consumed)

    def new_for_snapshot(self, training: str, iteration: int, *, is_saved: bool) -> Moment:
        return self.new([training, iteration, is_saved])

    def forget_snapshots(self, training: str, directory: Path, *, is_finished: bool) -> None:
        """Give up the moments of a training's snapshots that are neither recent nor in its directory."""
        iterations = {}
        saves = []
        for number, (its_training, iteration, is_saved) in sorted(self._history.labels.items()):
            if its_training == training:
                iterations[number] = iteration
                if is_saved:
                    saves.append(number)
        if is_finished:
            needed = list(iterations)[-1:]
        else:
            needed = list(iterations)[-_RECENT_SNAPSHOTS:] + saves[-_RECENT_SAVES:]
        for number, iteration in iterations.items():
            if number not in needed and (is_finished or not RunPaths(directory).checkpoint(iteration).exists()):
                self._history.forget(number)

    def go_on_from(self, moment: Moment) -> None:
        """Note that a restart has come to a moment of an earlier start."""
        self.to_continue = set(moment.opened_once) - {each.path for each in self._open_files}
        if moment.time:
            self._clock.set(moment.time)

    def roll_back(self, moment: Moment, spared: Collection[str] = ()) -> None:
        """Put the real files back while the script has them open."""
        self._open_files.settle()
        self._take_replaced(moment)
        opened = list(self._open_files)
        streams = {each.path for each in opened if self._cannot_go_back(each, moment)}
        for each in opened:
            state = self._history.state_at(each.path, moment.number)
            if each.is_of_logging and state is not None and state.kind == ABSENT:
                self.opened_early.add(each.path)
        undoing = Undoing(self._history, moment.number)
        undoing.run({*spared, *streams}, still_open={each.path for each in opened})
        undoing.failures.update(dict.fromkeys(streams, "it is open, and a file of its kind can't be cut"))
        for each in opened:
            if not each.is_stream and each.path not in undoing.failures:
                try:
                    self._reconnect(each)
                    each.seek(moment.offsets.get(each.path))
                except OSError as error:
                    undoing.failures[each.path] = str(error.strerror)
        self._stdin.move_to(moment.input_position)
        self.leftover_folders |= undoing.leftover_folders
        self._open_files.carry_over()
        report(undoing.failures)

    def follow_replaced(self, moment: Moment, new_paths: Collection[str]) -> None:
        """Deal with a file that the run had replaced by another, when a restart has arrived at a moment.

        `new_paths` are those which no earlier start has made.
        """
        opened = self._take_replaced(moment, new_paths)
        if opened is not None:
            try:
                self._reconnect(opened)
                opened.seek(moment.offsets[opened.path] if self._is_put_back(opened.path, moment) else None)
            except OSError as error:
                report({opened.path: str(error.strerror)})

    def _is_put_back(self, path: str, moment: Moment) -> bool:
        return not is_changed_by_others(self._history, path, moment.number)

    def _take_replaced(self, moment: Moment, new_paths: Collection[str] = ()) -> OpenFile | None:
        """Notice that the script holds another file than it did at a moment, as after `log = open(next_name, "w")`.

        No snapshot holds a file object that is open for writing, so `log` would send rows to the wrong file. If only
        one file can be meant, the object is given that path and returned. The caller has to reconnect it.
        """
        opened = list(self._open_files)
        ignored = self._history.in_background.union(new_paths)
        missing = sorted(moment.offsets.keys() - ignored - {each.path for each in opened})
        if not missing:
            return None
        ignored.update(moment.offsets, descriptors.mapped_paths())
        surplus = [each for each in opened if not each.is_stream and each.path not in ignored]
        if not surplus:
            return None
        is_clear = len(surplus) == len(missing) == 1
        _tell_of_replaced(missing[0], surplus[0].path, is_redirected=is_clear)
        if not is_clear:
            return None
        (replaced,) = surplus
        if self._history.is_ours(replaced.path, status_of(replaced.path)):
            self._history.seal(replaced.path, status_of(replaced.path))
        replaced.path = missing[0]
        return replaced

    def not_yet_made(self) -> set[str]:
        """Return the logs to hide from the script, until the redone steps come to their first row."""
        statuses = {path: status_of(path) for path in self.opened_early}
        self.opened_early = {path for path, status in statuses.items() if status is not None and not status.st_size}
        return self.opened_early

    def _cannot_go_back(self, opened: OpenFile, moment: Moment) -> bool:
        if not opened.is_stream:
            return False
        if opened.file is not None:  # A compressor may hold data that the file doesn't show yet.
            return True
        # An HDF5 file is often open for writing although it is only read. If it was open at the moment, its time tells.
        state = self._history.state_at(opened.path, moment.number)
        return state is not None and state.kind != LOST

    def _reconnect(self, opened: OpenFile) -> None:
        """Follow an open file's path, if another file has been put back there, as after a rotation."""
        status = status_of(opened.path)
        if status is None or not os.path.samestat(status, os.fstat(opened.descriptor)):
            descriptors.reconnect([opened.descriptor], opened.path)
            self._history.seal(opened.path, status_of(opened.path))
            opened.inode = os.fstat(opened.descriptor).st_ino


def _tell_of_replaced(missing: str, surplus: str, *, is_redirected: bool) -> None:
    if is_redirected:
        outcome = f"What it writes there now goes to {shown(missing)}, but the object's `name` is still the other's."
    else:
        outcome = "Rows may go to the wrong file, or be lost."
    message = (
        f"WARNING: at the saved step the script had {shown(missing)} open, and now it holds {shown(surplus)} instead, "
        f"since a file object that is open for writing can't be saved. {outcome} To avoid this, open the file with "
        'mode "a" for each write.'
    )
    events.inexact("files", message, once=message)
