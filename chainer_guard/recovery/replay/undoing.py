"""Puts real files back to how they were at a moment."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from typing import Collection

from ...core.rundir import events
from ...core.rundir.units import shown
from .history import ABSENT, FILE, FOLDER, LINK, LOST, NOTHING, OTHERS, PREFIX, Before, FileHistory
from .locations import forget_links, is_file, is_folder, is_link, status_of

CHANGED_BY_OTHERS = "a command or someone else has changed it too"
_BUILT_IN_BACKGROUND = "a thread or a worker has saved it, and its name or contents may depend on earlier files"
_MAX_NAMED = 5


class Undoing:
    """One return to a moment. A kill may interrupt it anywhere, and the next start then completes it."""

    def __init__(self, history: FileHistory, moment: int) -> None:
        self.failures: dict[str, str] = {}
        """The paths that were left as they are, each with the reason."""
        self.leftover_folders: set[str] = set()
        """Folders that didn't exist at the moment, but hold files which aren't ours to remove."""
        self._history = history
        self._moment = moment

    def run(self, spared: Collection[str] = (), still_open: Collection[str] = ()) -> None:
        """Undo every change since the moment, except those to `spared`.

        A file that is `still_open` is emptied instead of removed, since the script will go on writing to it.
        """
        history = self._history
        history.rewind(self._moment)
        states = {}
        for path in sorted(history.changed_since(self._moment).difference(spared)):
            state = history.state_at(path, self._moment)
            if state is not None and self._may_undo(path, state):
                states[path] = state
                history.expect(path, [])
        modes = {path: history.mode_to_restore(path, state) for path, state in states.items()}
        for path in history.chmodded.intersection(states):
            _allow_changes(path)
        # Removing comes first, from the inside out. Then each folder is made before its contents.
        for path, state in reversed(states.items()):
            self._try(path, state, is_removing=True, is_open=path in still_open)
        for path, state in states.items():
            self._try(path, state, is_removing=False, is_open=path in still_open)
        for path, mode in reversed(modes.items()):
            if mode is not None and (is_file(path) or is_folder(path)):
                with contextlib.suppress(OSError):  # It is someone else's, so the script's own call has failed too.
                    os.chmod(path, mode)
        forget_links()

    def _may_undo(self, path: str, state: Before) -> bool:
        status = status_of(path)
        if state.kind == ABSENT and status is None:
            return True
        may_stay = path in self._history.in_background and state.kind != PREFIX
        is_shared = any(before.kind == OTHERS for before in self._history.since(path, self._moment))
        if may_stay and status is not None and not is_shared:
            # No redone step may write it again. If one does, that finds a folder in place, and replaces a file.
            if stat.S_ISDIR(status.st_mode):
                self.leftover_folders.add(path)
            return False
        if is_changed_by_others(self._history, path, self._moment):
            has_only_been_open = state.kind == PREFIX and self._history.left.get(path, NOTHING).size == state.length
            if not has_only_been_open:
                self.failures[path] = _BUILT_IN_BACKGROUND if may_stay else CHANGED_BY_OTHERS
            if state.kind in (FILE, PREFIX) and state.detail != path:
                self._history.kept.rescue(path, state.detail)  # The run may have renamed it, to a name that now goes.
            if state.kind != PREFIX and is_file(path):
                self._history.kept.rescue(path)  # A redone step may overwrite it, and with it what others have added.
            return False
        if state.kind == LOST and (status is None or str(status.st_mtime_ns) != state.detail):
            self.failures[path] = "no copy of it as it was then could be kept"
        return state.kind != LOST

    def _try(self, path: str, state: Before, *, is_removing: bool, is_open: bool) -> None:
        if path in self.failures or path in self.leftover_folders:
            return
        try:
            if is_open and state.kind == ABSENT:
                self._empty(path)
            elif is_removing:
                self._clear_the_way(path, state)
            else:
                _restore(path, state)
                self._history.note_undone(path)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY and state.kind == ABSENT:
                self.leftover_folders.add(path)
            else:
                self.failures[path] = str(error.strerror)
            self._history.seal(path, status_of(path))

    def _empty(self, path: str) -> None:
        status = status_of(path)
        if status is not None and not self._history.kept.is_linked_to(status):
            os.truncate(path, 0)
        elif status is not None:
            os.unlink(path)
        self._history.seal(path, status_of(path))

    def _clear_the_way(self, path: str, state: Before) -> None:
        """Remove what is at the path, unless it can be given the old contents in place."""
        status = status_of(path)
        if status is None:
            return
        if stat.S_ISDIR(status.st_mode):
            if state.kind != FOLDER:
                os.rmdir(path)
        elif state.kind not in (FILE, PREFIX) or stat.S_ISLNK(status.st_mode):
            os.unlink(path)
        elif self._history.kept.is_linked_to(status) and not os.path.samefile(path, state.detail):
            os.unlink(path)  # Writing to it would also change the kept contents of another path.


def is_changed_by_others(history: FileHistory, path: str, moment: int) -> bool:
    """Return whether someone else has changed a path since the run first did after a moment."""
    if any(before.kind == OTHERS for before in history.since(path, moment)):
        return True
    return not history.is_ours(path, status_of(path))


def _allow_changes(path: str) -> None:
    """Make a path writable again that the script has protected, so that it can be put back."""
    status = status_of(path)
    if status is not None and not stat.S_ISLNK(status.st_mode) and not status.st_mode & stat.S_IWUSR:
        with contextlib.suppress(OSError):  # Putting it back then fails, and says so.
            os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)


def _restore(path: str, state: Before) -> None:
    if state.kind == ABSENT:
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if state.kind == FOLDER:
        if not is_folder(path):
            os.mkdir(path)
    elif state.kind == LINK:
        if not is_link(path):
            os.symlink(state.detail, path)
    else:
        _restore_contents(path, state.detail)
        if os.path.getsize(path) != state.length:
            os.truncate(path, state.length)


def _restore_contents(path: str, source: str) -> None:
    if status_of(path) is None:
        if os.stat(source).st_nlink == 1 and os.stat(source).st_dev == os.stat(os.path.dirname(path)).st_dev:
            try:
                os.link(source, path)
            except OSError:  # This disk has no hard links.
                shutil.copy2(source, path)
        else:
            shutil.copy2(source, path)
    elif not os.path.samefile(path, source):
        shutil.copy2(source, path)


def report(failures: dict[str, str]) -> None:
    """Name the files that couldn't be put back. The run isn't exact then."""
    for reason in dict.fromkeys(failures.values()):
        paths = sorted(shown(path) for path, its_reason in failures.items() if its_reason == reason)
        names = ", ".join(paths[:_MAX_NAMED])
        if len(paths) > _MAX_NAMED:
            names += f" and {len(paths) - _MAX_NAMED} more"
        message = (
            f"WARNING: {names} can't be put back to the saved step: {reason}. It is left as it is, so it may hold "
            "the results of some steps twice."
        )
        events.inexact("files", message, once=message)
