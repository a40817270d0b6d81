"""The files as a restart sees them while it catches up: those of an earlier moment, with its own changes on top."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from pathlib import Path
from typing import Any, Iterable, Iterator, NoReturn

from .history import ABSENT, FOLDER, LINK, LOST, MAX_COPIED_IN_PLACE, Before, FileHistory, How
from .locations import MAX_LINKS, absolute, is_file, is_folder, is_link, status_of
from .shared_log import SharedLog


class Stage:
    """Gives each path a *location*, which is the real file that stands for it, or None if it doesn't exist.

    A location is the path itself, a kept copy, or a *draft* in the stage's folder. Only drafts are ever written to.
    Once the script has workers, each process has a copy of the stage, and a log keeps the copies alike.
    """

    def __init__(self, history: FileHistory, folder: Path, orders: dict[str, list[str]]) -> None:
        self.moment = 0
        self.true_time = 0
        """When that moment was, in nanoseconds."""
        self.changed: dict[str, str | None] = {}
        """The locations of the paths that the script has changed on the stage, in the order of the changes."""
        self.appended: set[str] = set()
        self.shown_early: set[str] = set()
        """The paths that are shown as they really are, whatever they were at the moment."""
        self._left_by_children: dict[str, str] = {}
        """Where to find the files that a command's children had left, and that later ones have overwritten."""
        self.hidden: set[str] = set()
        """The paths that a job's children have made, and that it mustn't see until it comes to their commands."""
        self.workers: list[int] = []
        """The ids of the processes that the script has started on the stage."""
        self.has_ended = False
        """Whether a worker has learnt that the script has left the stage."""
        self._log: SharedLog | None = None
        self._news: list[list[object]] = []
        """The rows that this process has yet to add to the log."""
        self._lent: list[str] = []
        self._history = history
        self._folder = os.path.realpath(folder)
        self._orders = orders
        self._names = history.names_by_folder()
        self._rebuilt: dict[tuple[str, int], str] = {}
        self._old_copies: set[str] = set()
        self._paths_of_folders: dict[str, str] = {}
        self._drafts = 0
        self.discard()

    def discard(self) -> None:
        for path in self._lent:
            if self.changed.get(path) is None and is_folder(path):
                shutil.rmtree(path, ignore_errors=True)
            elif self.changed.get(path) is None:
                Path(path).unlink(missing_ok=True)
        self._tell("ended")
        shutil.rmtree(self._folder, ignore_errors=True)

    # Sharing it with workers.

    def share(self) -> int:
        """Get ready for a new worker, and return the place in the log from which that has to read."""
        self.hidden.clear()  # We don't follow the children that a worker starts.
        if self._log is None:
            self._log = SharedLog(f"{self._folder}/log")
            self._log.create()
        return self._log.position

    def join(self, position: int) -> None:
        """Begin a worker's copy. Another thread may have been in mid-turn at the fork, so its rows are heard again."""
        assert self._log is not None
        self._log.position = position
        self._news.clear()

    @contextlib.contextmanager
    def turn(self, used_caches: dict[int, str]) -> Iterator[None]:
        """Have the stage to this process alone. The others' changes come in first, and its own go out afterwards."""
        assert self._log is not None
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._log.turn())
            except FileNotFoundError:
                self.has_ended = True
            else:
                for kind, *values in self._log.new_rows():
                    if kind == "used":
                        used_caches[values[0]] = values[1]
                    else:
                        self._hear(kind, values)
                stack.callback(self._send_news, self._log, used_caches, set(used_caches))
            yield

    def _send_news(self, log: SharedLog, used_caches: dict[int, str], known: set[int]) -> None:
        self._news += [["used", site, path] for site, path in used_caches.items() if site not in known]
        for row in self._news:
            log.add(*row)
        self._news.clear()

    def _tell(self, *row: object) -> None:
        if self._log is not None:
            self._news.append(list(row))

    def _hear(self, kind: str, values: list[Any]) -> None:
        if kind == "set":
            self._place(*values)
        elif kind == "appended":
            self.appended.add(values[0])
        elif kind == "folder":
            self._paths_of_folders[values[0]] = values[1]
        elif kind == "copy":
            self._old_copies.add(values[0])
        elif kind == "moved":
            self.moment, self.changed = values
        elif kind == "worker":
            self.workers.append(values[0])
        elif kind == "lent":
            self._lent.append(values[0])
        elif kind == "ended":
            self.has_ended = True

    def note_worker(self) -> None:
        self._tell("worker", os.getpid())

    def lend_drafts(self) -> None:
        """Copy drafts to their paths where nothing real is, for a command to read. Temporary ones go with the stage."""
        for path, location in self.changed.items():
            if location is not None and status_of(path) is None and is_folder(os.path.dirname(path)):
                self._tell("lent", path)
                if is_folder(location):
                    os.mkdir(path)
                else:
                    shutil.copy2(location, path, follow_symlinks=False)

    # Time.

    def move_to(self, moment: int, kept_changes: set[str], open_paths: set[str]) -> None:
        """Show another moment. The drafts of `open_paths` stay open, and are given that moment's contents."""
        drafts = self.changed
        for path in list(self._left_by_children):
            if any(before.moment < moment for before in self._history.since(path, self.moment)):
                del self._left_by_children[path]  # The script itself has changed it since.
        self.moment = moment
        self.changed = {}
        for path, draft in drafts.items():
            if path in kept_changes:
                self.changed[path] = draft
            elif path in open_paths and draft is not None and self.is_draft(draft):
                location = self.locate(path)
                if location is not None and is_file(location):
                    shutil.copyfile(location, draft)
                self.changed[path] = draft
        self._tell("moved", moment, dict(self.changed))

    def show_instead(self, path: str, file: str) -> None:
        """Show another file at a path, until the script changes that path. It is never written to."""
        self._left_by_children[path] = file

    def hide(self, paths: Iterable[str]) -> None:
        """Hide a child's new files. Those that the script itself has changed are shown as the history has them."""
        for path in paths:
            if path not in self._history.befores:
                self.hidden.add(path)
                folder, name = os.path.split(path)
                self._names[folder].add(name)

    # Looking.

    def locate(self, path: str) -> str | None:
        if path in self.changed:
            return self.changed[path]
        if path in self.hidden:
            return None
        if path in self._left_by_children:
            return self._left_by_children[path]
        state = None
        if path not in self.shown_early:
            state = self._history.state_at(path, self.moment)
        if state is None or state.kind == LOST:
            parent = path.rpartition("/")[0]
            return None if parent and self.locate(parent) is None else path
        if state.kind == ABSENT:
            return None
        key = path, state.moment
        if key not in self._rebuilt:
            self._rebuilt[key] = self._rebuild(path, state)
        return self._rebuilt[key]

    def _rebuild(self, path: str, state: Before) -> str:
        if state.kind == FOLDER:
            return self._folder_for(path)
        mode = self._history.mode_to_restore(path, state)
        if state.kind != LINK and os.path.getsize(state.detail) == state.length:
            has_other_mode = mode not in (None, stat.S_IMODE(os.stat(state.detail).st_mode))
            if not has_other_mode or state.length > MAX_COPIED_IN_PLACE or not os.access(state.detail, os.R_OK):
                return state.detail
        copy = self.new_file(path)
        self._old_copies.add(copy)
        self._tell("copy", copy)
        if state.kind == LINK:
            os.symlink(state.detail, copy)
        else:
            shutil.copyfile(state.detail, copy)
            os.truncate(copy, state.length)
        if mode is not None:
            os.chmod(copy, mode)
        return copy

    def follow(self, path: str) -> str:
        """Return the path that a symbolic link leads to on the stage, or the path itself if it is no link."""
        for _ in range(MAX_LINKS):
            location = self.locate(path)
            if location is None or not is_link(location):
                break
            path = absolute(os.path.join(os.path.dirname(path), os.readlink(location))) or path
        return path

    def existing(self, path: str) -> str | None:
        """Return the location of a path if there is something at it."""
        location = self.locate(path)
        return location if location is not None and status_of(location) is not None else None

    def require(self, path: str) -> str:
        return self.existing(path) or _fail(errno.ENOENT, path)

    def differs_in(self, folder: str) -> bool:
        """Return whether a folder's listing may differ from the real one."""
        return folder in self._names or self.locate(folder) != folder

    def names_in(self, folder: str) -> list[str]:
        """List a folder, in the order that the first start saw."""
        if not is_folder(self.require(folder)):
            _fail(errno.ENOTDIR, folder)
        real = os.listdir(folder) if is_folder(folder) else []
        names = dict.fromkeys([*self._orders.get(folder, ()), *real, *sorted(self._names.get(folder, ()))])
        return [name for name in names if self.existing(os.path.join(folder, name))]

    def true_path(self, path: str) -> str:
        """Translate a path that has been reached through a draft folder, as after `os.chdir` into one."""
        if not path.startswith(self._folder + "/"):
            return path
        name, slash, rest = path[len(self._folder) + 1 :].partition("/")
        draft = f"{self._folder}/{name}"
        return self._paths_of_folders.get(draft, draft) + slash + rest

    def is_draft(self, location: str) -> bool:
        return location.startswith(self._folder + "/") and location not in self._old_copies

    def tree(self, path: str) -> Iterator[str]:
        """Yield a path and all below it, except what others have put there since the moment."""
        yield path
        if is_folder(self.require(path)):
            for name in self.names_in(path):
                inner = f"{path}/{name}"
                if inner in self.changed or not self.is_newcomer(inner):
                    yield from self.tree(inner)

    def is_newcomer(self, path: str) -> bool:
        """Return whether a real path is none of the run's, and is newer than the moment with all that is in it."""
        status = status_of(path)
        if path in self._history.befores or path in self._history.linked:
            return False
        if status is None or status.st_ctime_ns <= self.true_time:
            return False
        names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else []
        return all(self.is_newcomer(f"{path}/{name}") for name in names) and not self._names.get(path)

    # Changing. Each method fails as the system would.

    def writable(self, path: str, how: How, *, may_create: bool = True, must_create: bool = False) -> str:
        """Return the location to open for writing. It holds the path's contents unless they are to be emptied."""
        location = self.existing(path)
        if location is None:
            if not may_create:
                _fail(errno.ENOENT, path)
            self._require_parent(path)
        elif must_create:
            _fail(errno.EEXIST, path)
        elif not is_file(location) or self.is_draft(location):
            return location
        elif how is How.EDIT and location == path and os.path.getsize(path) > MAX_COPIED_IN_PLACE:
            return location  # It is most likely a dataset, which `numpy.memmap` opens for writing by default.
        draft = self.new_file(path)
        if location is not None and how is How.EMPTY:
            Path(draft).touch()
        elif location is not None:
            shutil.copyfile(location, draft)
        if how is How.APPEND:
            self.appended.add(path)
            self._tell("appended", path)
        self._set(path, draft)
        return draft

    def mkdir(self, path: str) -> None:
        self._require_free(path)
        self._set(path, self._folder_for(path))

    def symlink(self, target: str, path: str) -> None:
        self._require_free(path)
        draft = self.new_file(path)
        os.symlink(target, draft)
        self._set(path, draft)

    def link(self, source: str, path: str) -> None:
        location = self.require(source)
        self._require_free(path)
        self._set(path, location)

    def remove(self, path: str) -> None:
        if is_folder(self.require(path)):
            _fail(errno.EISDIR, path)
        self._set(path, None)

    def rmdir(self, path: str) -> None:
        if self.names_in(path):
            _fail(errno.ENOTEMPTY, path)
        self._set(path, None)

    def rename(self, old: str, new: str) -> None:
        moves_folder = is_folder(self.require(old))
        self._require_parent(new)
        if old == new:
            return
        if new.startswith(old + "/"):
            _fail(errno.EINVAL, new)
        if self.existing(new):
            (self.rmdir if moves_folder else self.remove)(new)
        locations = {path: self.require(path) for path in self.tree(old)}
        for path, location in locations.items():
            target = new + path[len(old) :]
            self._set(target, self._folder_for(target) if is_folder(location) else location)
            self._set(path, None)

    def new_file(self, path: str) -> str:
        """Return an unused name in the stage's folder. It has the path's suffix, by which libraries choose a format."""
        os.makedirs(self._folder, exist_ok=True)
        self._drafts += 1
        return f"{self._folder}/{os.getpid()}-{self._drafts}{os.path.splitext(path)[1]}"

    def _folder_for(self, path: str) -> str:
        """Return a location for a folder. The real one serves if it exists, so that C code finds what is in it."""
        status = status_of(path)
        if status is not None and stat.S_ISDIR(status.st_mode):
            return path
        draft = self.new_file(path)
        os.mkdir(draft)
        self._paths_of_folders[draft] = path
        self._tell("folder", draft, path)
        return draft

    def _set(self, path: str, location: str | None) -> None:
        self._place(path, location)
        self._tell("set", path, location)

    def _place(self, path: str, location: str | None) -> None:
        self.changed.pop(path, None)
        self.changed[path] = location
        folder, name = os.path.split(path)
        self._names[folder].add(name)

    def _require_parent(self, path: str) -> None:
        parent = self.existing(os.path.dirname(path))
        if parent is None:
            _fail(errno.ENOENT, path)
        if not is_folder(parent):
            _fail(errno.ENOTDIR, path)

    def _require_free(self, path: str) -> None:
        if self.existing(path):
            _fail(errno.EEXIST, path)
        self._require_parent(path)


def _fail(number: int, path: str) -> NoReturn:
    raise OSError(number, os.strerror(number), path)
