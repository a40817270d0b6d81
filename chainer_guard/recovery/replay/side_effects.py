"""Finds what commands have done to the files that a set-up depends on.

    out = "runs/%d" % len(os.listdir("runs"))
    os.system("mkdir " + out)

Their changes can't be intercepted, yet a restart must count the folders that the first start counted. So the paths
that the set-up has lately missed, listed or read are looked at before and after such work. What has changed goes into
the history as someone else's doing: a restart is shown the earlier state, but the change is never undone.
"""

from __future__ import annotations

import collections
import itertools
import os
import stat
import time

from ...core.rundir import events
from ...core.rundir.units import shown
from .caches import Caches
from .command_lines import CommandLine
from .history import ABSENT, FOLDER, MAX_COPIED_IN_PLACE, Before, FileHistory, How, Signature
from .ledger import Ledger
from .locations import absolute, is_file, is_folder, status_of, tree

# This many of the latest paths of each kind are looked at. A set-up that reads more is loading its samples.
_RECENT_PATHS = 100
# A file up to this size is copied rather than linked, since a command may change it in place.
_MAX_ALWAYS_COPIED = 1 << 20
# A file's time comes from a clock that may lag by a tick.
TICK_NS = 10**7


class SideEffects:
    """Keeps the history informed of changes that other processes make for the script."""

    def __init__(self, ledger: Ledger, history: FileHistory, caches: Caches) -> None:
        self.read: collections.deque[object] = collections.deque(maxlen=_RECENT_PATHS)
        """The files that the set-up has read since the last command, as it has spelt them."""
        self.listed: collections.deque[str] = collections.deque(maxlen=_RECENT_PATHS)
        """The folders that it has listed since then."""
        self.found: collections.deque[str] = collections.deque(maxlen=_RECENT_PATHS)
        """The paths that it has found to exist, as by `os.path.exists`."""
        self.empty: collections.deque[tuple[str, int]] = collections.deque(maxlen=_RECENT_PATHS)
        """The folders that it has found empty, each with the number of that set-up."""
        self._ledger = ledger
        self._history = history
        self._caches = caches
        self._recorded_as_found: set[str] = set()
        self._began = time.time_ns() - TICK_NS
        self._names_before: dict[str, set[str]] = {}
        self._folders_at_risk: set[str] = set()
        """The folders that a running command may remove."""
        self._kept: dict[str, tuple[list[Before], Signature]] = {}
        """The history's notes on each file that was kept before a command, and how the file was then."""
        self._not_kept: dict[str, Signature] = {}
        """How the other files that the set-up has read were before a command."""
        self._missed_by_moment: dict[int, list[str]] = dict(ledger.rows_of("still missing"))

    def record_found(self) -> None:
        """Record the paths that the set-up has relied on, since a command may remove any without naming it."""
        paths = {*self.found, *filter(None, map(absolute, self.read))} - self._recorded_as_found
        self.found.clear()
        self._recorded_as_found |= paths
        for path in paths:
            if self._is_unexplained(path) and not path.startswith(("/proc/", "/sys/")):
                self._ledger.add_later("found", path)
        self._ledger.flush()

    def before_command(self, line: CommandLine) -> None:
        """Note the names in the listed folders, and keep the files that the command may replace or remove."""
        for folder in set(self.listed.copy()) - self._names_before.keys():
            self._names_before[folder] = names_in(folder)
        history = self._history
        removed = line.removed()
        named = line.files() | removed
        # Before a command that may compress, links are turned into copies. That is worth it only for what it removes.
        may_link = not line.may_compress()
        for path in {*filter(None, map(absolute, self.read)), *removed}:
            self._keep(path, is_named=path in named, may_link=may_link or path in removed)
            if is_file(path) and not path.startswith(("/proc/", "/sys/")) and path not in history.befores:
                self._not_kept[path] = Signature.of(status_of(path))
        for folder in filter(is_folder, removed):
            for path in tree(folder):
                if is_folder(path):
                    self._folders_at_risk.add(path)
                else:
                    self._keep(path, is_named=True, may_link=True, prefers_link=True)
        self.listed.clear()
        self.read.clear()

    def _keep(self, path: str, *, is_named: bool, may_link: bool, prefers_link: bool = False) -> None:
        history = self._history
        status = status_of(path)
        if status is None or not stat.S_ISREG(status.st_mode) or path in history.busy:
            return
        is_temporary = status.st_mtime_ns >= self._began and not path.startswith(("/proc/", "/sys/"))
        if (is_named or is_temporary) and not history.since(path, history.moment):
            limit = MAX_COPIED_IN_PLACE if is_named or not may_link else _MAX_ALWAYS_COPIED
            is_copied = status.st_size <= limit and not (prefers_link and history.kept.can_link(status))
            if not is_copied and not (may_link and history.kept.can_link(status)):
                return
            history.before_change(path, How.EDIT if is_copied else How.UNLINK, status)  # A link outlasts `rm *.tmp`.
            history.seal(path, status)
            self._kept[path] = history.since(path, history.moment), Signature.of(status)

    def after_command(self, set_up: int) -> None:
        """Put on record what a command has changed. The command won't run again."""
        history = self._history
        for path, (notes, signature) in self._kept.items():
            status = status_of(path)
            if (
                history.since(path, history.moment) != notes
                or history.left.get(path) != signature
                or path in history.busy
            ):
                continue  # The script has changed it while the command ran.
            if Signature.of(status) != signature:
                history.note_others(path)
                history.seal(path, status)
            elif [each for each in history.befores.get(path, ()) if each.moment == history.moment] == notes:
                history.note_undone(path)  # The command has only read it, so the copy goes.
        for folder in self._folders_at_risk:
            if status_of(folder) is None and not history.since(folder, history.moment):
                history.add(folder, FOLDER)
                history.note_others(folder)
                history.seal(folder, None)
        self._folders_at_risk.clear()
        for path, signature in self._not_kept.items():
            if path not in history.befores and Signature.of(status_of(path)) != signature:
                self._ledger.add_later("changed unseen", path)
        self._not_kept.clear()
        made = self._recent_misses()
        for folder, names in self._names_before.items():
            names_now = names_in(folder)
            made += [os.path.join(folder, name) for name in names_now - names]
            gone = [os.path.join(folder, name) for name in sorted(names - names_now)]
            lost = [path for path in gone if path not in history.befores]
            if lost:
                self._ledger.add_later("changed unseen", lost[0])
        for path in made:
            if self._is_unexplained(path):
                self._caches.note_made(path, set_up)
                self._note_made(path, history.moment)
        self._kept.clear()
        self._names_before.clear()

    def tell_of_losses(self) -> None:
        """Say that this restart can't be shown a file as the first start saw it."""
        changed = [path for (path,) in self._ledger.rows_of("changed unseen")]
        found = [path for (path,) in self._ledger.rows_of("found") if path not in self._history.befores]
        for path in changed + [path for path in found if status_of(path) is None]:
            message = (
                f"WARNING: {shown(path)} has been changed or removed, probably by one of the script's commands, and no "
                "copy was kept. The set-up had looked at it before, so the restart may go another way."
            )
            events.inexact("files", message, once="changed unseen")

    def before_training(self, moment: int) -> None:
        """Record what the set-up has missed, such as a best model that a command will copy into place."""
        self._names_before.clear()  # They are of a command that is still running.
        self._folders_at_risk.clear()
        missing = [path for path in self._recent_misses() if status_of(path) is None]
        if missing:
            self._missed_by_moment[moment] = missing
            self._ledger.add("still missing", moment, missing)

    def after_training(self, moment: int, ended_at: int) -> None:
        """Put on record which of those paths were made by the time that the training of this moment ended."""
        for path in self._missed_by_moment.get(moment, ()):
            status = status_of(path)
            is_in_time = status is not None and status.st_mtime_ns <= ended_at
            if is_in_time and self._is_unexplained(path) and self._history.knows(moment):
                self._note_made(path, moment)

    def _recent_misses(self) -> list[str]:
        return list(itertools.islice(reversed(self._caches.misses), _RECENT_PATHS))

    def _is_unexplained(self, path: str) -> bool:
        return path not in self._history.befores and status_of(path) is not None

    def _note_made(self, path: str, moment: int) -> None:
        self._history.add(path, ABSENT, moment=moment)
        self._history.note_others(path)
        self._history.seal(path, status_of(path))


def names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()
