"""Stands between the script and its files: it records each change, or sends it to the stage."""

from __future__ import annotations

import collections
import contextlib
import errno
import functools
import linecache
import os
import re
import shutil
import stat
import sys
import threading
import weakref
import zlib
from types import CodeType, FrameType
from typing import IO, Callable, Iterator, NamedTuple, Sequence

from ...core.rundir import paths
from . import interception
from .history import How
from .locations import absolute, forget_links, is_folder, is_link, status_of, tree
from .open_files import STREAM_SUFFIXES, OpenFile
from .restart import Restart
from .stage import Stage
from .workers import WorkerReporter

_SYSTEM = ("/dev/", "/proc/", "/sys/")
# Downloads and libraries' caches belong to no run. Other programs use them too, and a restart should find them.
_SHARED_AT_HOME = (".cache", ".chainer/dataset", ".config", ".cupy", ".matplotlib", ".nv")
_SHARED_BY_VARIABLE = ("CHAINER_DATASET_ROOT", "CUPY_CACHE_DIR", "MPLCONFIGDIR", "XDG_CACHE_HOME")
STREAM_MODULES = frozenset({"PIL", "bz2", "gzip", "h5py", "imageio", "lzma", "matplotlib", "tarfile", "zipfile"})
_NUMBER = re.compile(r"\d+")
_EVENTS = ".out.tfevents."
# joblib passes large arrays to its workers through this folder, which a process of its own removes.
_JOBLIBS_SCRATCH = "/joblib_memmapping_folder_"


class Opening(NamedTuple):
    """How to open a file that the script wants to write."""

    path: str
    location: str
    flags: int
    is_draft: bool = False
    is_first: bool = False
    is_continued: bool = False

    @property
    def is_elsewhere(self) -> bool:
        """Whether the script's own name and flags won't do."""
        return self.is_draft or self.is_continued or _EVENTS in self.path


class ScriptFiles:
    """The part that all intercepted file functions share. Its methods take paths as `tracked` returns them."""

    def __init__(self, restart: Restart, run_directory: str, untracked: tuple[str, ...]) -> None:
        self.restart = restart
        self.reporter: WorkerReporter | None = None
        """Takes the history's place in a worker of the script's."""
        self._history = restart.history
        self.run_directory = os.path.realpath(run_directory) + "/"
        self.untracked = untracked
        self._libraries_temporary: collections.deque[str] = collections.deque(maxlen=64)
        self._read_in_background: collections.deque[object] = collections.deque(maxlen=8)
        self._found_in_background: object = None
        self._main_thread = threading.get_ident()
        self._listed: dict[str, int] = {}
        self._appending_set_up = -1
        self._event_files: dict[str, str] = {}
        self.continued_event_files: set[str] = set()
        """The new names that stand for an event file which has its first record already."""

    def change_to(self, restart: Restart) -> None:
        """Go on with a newer copy of the script's state, as a fork server's worker does."""
        self.restart = restart
        self._history = restart.history

    # Which paths count.

    def tracked(self, file: object, dir_fd: int | None = None) -> str | None:
        """Return the absolute path, unless the guard itself is calling, or the path is none of the run's."""
        if interception.is_guards(interception.responsible(interception.direct_caller())):
            return None
        path = absolute(file, dir_fd)
        if path is None:
            return None
        if self.restart.stage is not None:
            path = self.restart.stage.true_path(path)
        if path.startswith(self.run_directory):
            return None if paths.is_ours(path[len(self.run_directory) :].partition("/")[0]) else path
        if path.startswith(self.untracked) or (path.startswith(_SYSTEM) and not path.startswith("/dev/shm/")):
            return None
        if _JOBLIBS_SCRATCH in path:
            return None
        if self._libraries_temporary and f"{path}/".startswith(tuple(self._libraries_temporary)):
            return None
        return self._event_file(path) if _EVENTS in path else path

    def is_librarys_temporary(self, path: str) -> bool:
        """Return whether `tempfile` is making a scratch file for a library or a worker. That is left alone."""
        caller = interception.direct_caller()
        if interception.module_of(caller) != "tempfile":
            return False
        if interception.is_scripts(interception.responsible(caller)) and not interception.is_in_worker:
            return False
        if os.path.dirname(path) != os.path.realpath(sys.modules["tempfile"].tempdir or "/tmp"):
            return False
        self._libraries_temporary.append(path + "/")
        return True

    def _event_file(self, path: str) -> str:
        """Return the file that an earlier start's TensorBoard writer used. Each process would begin a new one."""
        if path in self._event_files or path in self._history.befores:
            return self._event_files.get(path, path)
        stage = self.restart.stage
        prefix = path.partition(_EVENTS)[0] + _EVENTS
        earlier = [each for each in self._history.befores if each.startswith(prefix)]
        free = [each for each in earlier if each not in self._event_files.values()]
        continued = [each for each in free if each in self.restart.moments.to_continue]
        if continued:  # The writer was made during the training, as those of `add_scalars` are.
            self._event_files[path] = continued[0]
            self.continued_event_files.add(path)
        elif stage is not None and stage.existing(path) is None:
            self._event_files[path] = next((each for each in free if stage.existing(each) is None), path)
        return self._event_files.get(path, path)

    # Looking.

    @property
    def may_redirect(self) -> bool:
        return self.restart.stage is not None or bool(self._event_files or self.restart.moments.opened_early)

    def location(self, file: object, dir_fd: int | None = None, *, follows_links: bool = True) -> str | None:
        """Return what to look at in place of a file, or None for the file itself. Raise if it isn't on the stage."""
        stage = self.restart.stage
        if not self.may_redirect:
            return None
        path = self.tracked(file, dir_fd)
        if path is None:
            return None
        if stage is None:
            if path in self.restart.moments.not_yet_made():
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), file)
            return path if _EVENTS in path else None
        with interception.lock:
            if stage.has_ended:
                return None
            if follows_links:
                path = stage.follow(path)
            self._note_question(path)
            location = stage.locate(path)
        if location is None and self._is_asked_for_by_an_edit(path, stage):
            return path
        if location is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), file)
        return None if location == absolute(file, dir_fd) else location

    def _note_question(self, path: str) -> None:
        self.restart.caches.note_use(path)
        caller = interception.responsible(interception.direct_caller())
        if caller is not None and interception.is_scripts(caller):
            self.restart.last_question = caller.f_code.co_filename, caller.f_lineno, path

    def _is_asked_for_by_an_edit(self, path: str, stage: Stage) -> bool:
        """An edited script may want a file that the run has made, such as its model. The first start never asked."""
        restart = self.restart
        if not restart.is_edited or restart.is_training or path in stage.changed:
            return False
        status = status_of(path)
        return path not in restart.caches.ever_missed and status is not None and stat.S_ISREG(status.st_mode)

    def note_miss(self, file: object, dir_fd: int | None = None) -> None:
        """Note that the script, or a library that it has called, has asked for a file that doesn't exist."""
        if self.restart.is_training:
            self._note_counting_up(file)
            return
        caller = interception.asking_script(sys._getframe(1))
        if caller is not None and (path := absolute(file, dir_fd)):
            with interception.lock:
                self.restart.caches.note_miss(path, _line_digest(caller.f_code, caller.f_lineno), self.restart.set_up)

    def note_found(self, file: object, dir_fd: int | None) -> None:
        """Note that the script's own code has found a path to exist."""
        if self.restart.is_training:
            if interception.is_in_worker or self.is_in_background():
                self._found_in_background = file
            return
        if interception.is_scripts(interception.responsible(sys._getframe(2))) and (path := absolute(file, dir_fd)):
            with interception.lock:
                self.restart.side_effects.found.append(path)

    def _note_counting_up(self, missed: object) -> None:
        """Notice a thread or a worker that tries `1.png`, `2.png` and so on. That is as good as listing the folder."""
        if self._found_in_background is None or not (interception.is_in_worker or self.is_in_background()):
            return
        found = absolute(self._found_in_background)
        path = absolute(missed)
        if found and path and found != path and _NUMBER.sub("", found) == _NUMBER.sub("", path):
            self.note_read_in_background(os.path.dirname(path))

    def note_no_match(self, pattern: str, caller: FrameType) -> None:
        with interception.lock:
            self.restart.caches.note_no_match(
                pattern, _line_digest(caller.f_code, caller.f_lineno), self.restart.set_up
            )

    def note_empty(self, folder: object) -> None:
        """Record that the set-up has found a folder empty. Commands and C code may fill it unseen."""
        restart = self.restart
        if restart.is_training or restart.stage is not None or not interception.is_active:
            return
        if interception.asking_script(sys._getframe(1)) is not None and (path := absolute(folder)):
            restart.side_effects.empty.append((path, restart.set_up))

    def note_read(self, file: object) -> None:
        if self.restart.stage is None and interception.asking_script(sys._getframe(1)) is not None:
            with interception.lock:
                self.restart.side_effects.read.append(file)

    def note_listed(self, folder: str) -> None:
        self._listed[folder] = self.restart.set_up
        self.restart.side_effects.listed.append(folder)

    def note_closed_files(self) -> None:
        """Put it on record that files are complete. A cache that is read back at once then survives a kill."""
        with interception.lock:
            if self.restart.open_files.seal_closed():
                self.restart.ledger.flush()
            self._report_closed_files()

    def _report_closed_files(self) -> None:
        if self.reporter is not None:
            self.reporter.note_open(each.path for each in self.restart.open_files)

    # Changing.

    def stage_for(self, *paths: str, is_new_work: bool = True) -> Stage | None:
        """Return the stage if the change is to be made there. Hold the lock until it has been made."""
        if self.restart.stage is None:
            return None
        if interception.is_in_worker:  # Only the script decides when to arrive.
            return self.restart.stage
        if interception.module_of(interception.direct_caller()) == "tempfile":
            is_new_work = False  # A library's random name says nothing about how far the script is.
        return self.restart.stage_for(paths, is_new_work=is_new_work)

    @contextlib.contextmanager
    def recording(self, changed: Sequence[str], how: How = How.UNLINK) -> Iterator[None]:
        """Surround a call that changes real paths, and is complete when it returns."""
        open_files = self.restart.open_files
        open_files.catch_up()
        for path in changed:
            self._before_change(path, how, status_of(path))
        try:
            yield
        finally:
            still_open = {each.path for each in open_files}
            for path in changed:
                if path not in still_open:
                    self._history.seal(path, status_of(path))

    @contextlib.contextmanager
    def resealing(self, path: str) -> Iterator[None]:
        """Surround a call that may change a real file's time, which would then look like someone else's doing."""
        self.restart.open_files.catch_up()
        is_sealed = path in self._history.left and path not in self._history.busy
        was_ours = is_sealed and self._history.is_ours(path, status_of(path))
        if was_ours:
            self._history.expect(path, [])
        try:
            yield
        finally:
            if was_ours:
                self._history.seal(path, status_of(path))

    def before_chmod(self, path: str) -> None:
        """Record a path's permissions before a training changes them. That counts as appending nothing."""
        history = self._history
        if not self.restart.is_training or interception.is_in_worker or self.is_in_background():
            return
        self.restart.open_files.catch_up()
        status = status_of(path)
        if status is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return
        history.note_chmod(path)
        if history.lacks_state(path, How.APPEND):
            with self.recording([path], How.APPEND):
                pass

    def _before_change(self, path: str, how: How, status: os.stat_result | None) -> None:
        restart = self.restart
        if interception.is_in_worker:
            if status is not None and not stat.S_ISREG(status.st_mode):
                forget_links()
            if self.reporter is not None:
                self.reporter.before_change(
                    path, how, status, restart.caches.misses.pop(path, None), self._builds_on_earlier(path, status)
                )
            return
        if not restart.may_train:
            restart.note_activity(interception.responsible(interception.direct_caller()))
        if status is None:
            restart.inputs.note_path(path)
        if path in restart.caches.misses:
            restart.caches.note_made(path, None if restart.is_training else restart.set_up)
        if status is None and self._listed and not restart.is_training:
            self._note_listing(os.path.dirname(path))
        if status is not None and how is How.UNLINK:
            self._note_order(os.path.dirname(path))
            if not stat.S_ISREG(status.st_mode):
                forget_links()
        self._history.before_change(path, how, status)
        if how is not How.APPEND and self.is_in_background():
            self._history.note_background(path)
            if self._builds_on_earlier(path, status):
                self._history.note_others(path)

    def note_read_in_background(self, file: object) -> None:
        """Remember what another thread or a worker reads."""
        if interception.is_in_worker or self.is_in_background():
            self._read_in_background.append(file)
            self._found_in_background = None  # It was after the contents, as a cache of samples is, and isn't counting.

    def note_listed_in_background(self, folder: object) -> None:
        """Remember a folder that the script's own code lists there. Chainer lists one only to remove old snapshots."""
        is_background = interception.is_in_worker or self.is_in_background()
        if is_background and interception.is_scripts(interception.responsible(interception.direct_caller())):
            self._read_in_background.append(folder)

    def _builds_on_earlier(self, path: str, status: os.stat_result | None) -> bool:
        """Return whether a thread or a worker rewrites a file that it has read, or adds to a folder that it has listed.

        Such a file can't just stay after a fault, since the redone step would count it once more.
        """
        read = set(map(absolute, self._read_in_background.copy()))
        return path in read or (status is None and os.path.dirname(path) in read)

    def is_in_background(self) -> bool:
        return threading.get_ident() != self._main_thread and self.restart.is_training

    def _note_listing(self, folder: str) -> None:
        """Record what is in a folder that this set-up has listed, before a name is added which may follow from that."""
        restart = self.restart
        if self._listed.get(folder) == restart.set_up and (folder, restart.set_up) not in restart.listings:
            with contextlib.suppress(OSError):  # The folder has gone, and the script's own call is about to fail.
                restart.listings[folder, restart.set_up] = set(os.listdir(folder))
                restart.ledger.add_later("listing", folder, restart.set_up, [*restart.listings[folder, restart.set_up]])

    def without_newcomers(self, folder: str, names: list[str], stage: Stage) -> list[str]:
        """Leave out what other runs have added to a folder, if the script numbers its own by what it finds there."""
        restart = self.restart
        known = restart.listings.get((folder, restart.set_up))
        if known is None or restart.is_training:
            return names
        paths = {name: os.path.join(folder, name) for name in names}
        return [
            name
            for name, path in paths.items()
            if name in known or path in stage.changed or path in self._history.befores
        ]

    def _note_order(self, folder: str) -> None:
        """Record the order of a folder that the set-up has listed, before a name goes. It may be the data's order."""
        if folder in self._listed and folder not in self.restart.orders:
            with contextlib.suppress(OSError):  # The script can't have listed it either.
                self.restart.orders[folder] = os.listdir(folder)
                self.restart.ledger.add_later("order", folder, self.restart.orders[folder])

    def rename(self, old: str | None, new: str | None, given: tuple[str, str], really: Callable[[], None]) -> None:
        """Rename a file or a folder. One of the paths is None if it isn't tracked. `given` has both."""
        with interception.lock:
            stage = self.stage_for(*filter(None, (old, new)))
            if stage is None:
                self._rename_really(old, new, given, really)
            elif old is not None and new is not None:
                stage.rename(old, new)
            elif is_folder(given[0] if old is None else stage.require(old)):
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV), given[0])  # `shutil.move` then copies.
            elif old is not None:
                shutil.copy2(stage.require(old), given[1])
                stage.remove(old)
            elif new is not None:
                shutil.move(given[0], stage.writable(new, How.EMPTY))
            if stage is not None:
                self.restart.open_files.renamed(*given)

    def _rename_really(
        self, old: str | None, new: str | None, given: tuple[str, str], really: Callable[[], None]
    ) -> None:
        source, target = given
        if status_of(source) is None or source == target:
            really()
            return
        moves = {path: target + path[len(source) :] for path in tree(source)}
        with self.recording([*(moves if old else ()), *(moves.values() if new else ())]):
            really()
            self.restart.open_files.renamed(source, target)
            for path, moved in moves.items():
                if old and new and not interception.is_in_worker:
                    self._history.note_renamed(path, moved)
            if len(moves) > 1 or is_link(target):
                forget_links()

    # Opening.

    def before_opening(self, path: str, flags: int) -> Opening | None:
        """Get ready for a file to be opened for writing. None means that it is no plain file, or is bound to fail."""
        restart = self.restart
        how = _how(flags)
        if how is How.APPEND:
            restart.note_appending(path)
        is_continued = path in restart.moments.to_continue
        if is_continued:
            restart.moments.to_continue.discard(path)
            flags &= ~(os.O_TRUNC | os.O_EXCL)
            how = How.APPEND
        if restart.stage is not None:
            path = restart.stage.follow(path)
            stage = self.stage_for(path)
            if stage is not None:
                creates = bool(flags & os.O_CREAT)
                location = stage.writable(
                    path, how, may_create=creates, must_create=creates and bool(flags & os.O_EXCL)
                )
                if stage.is_draft(location) and not is_folder(location):
                    return Opening(path, location, flags & ~os.O_EXCL, True, is_continued, is_continued)
                return None
        restart.open_files.catch_up()
        self._report_closed_files()
        status = status_of(path)
        if status is not None and stat.S_ISLNK(status.st_mode):
            target = os.path.realpath(path)
            return None if is_link(target) or target.startswith(_SYSTEM) else self.before_opening(target, flags)
        if status is None and not flags & os.O_CREAT:
            return None
        if status is not None and (flags & os.O_EXCL or not stat.S_ISREG(status.st_mode)):
            return None
        if how is How.APPEND and self._appending_set_up != restart.set_up and not restart.is_training:
            self._appending_set_up = restart.set_up
            restart.ledger.add_later("appends", restart.set_up)
        is_first = is_continued or path not in self._history.befores
        self._before_change(path, how, status)
        return Opening(path, path, flags, False, is_first, is_continued)

    def seal(self, opening: Opening) -> None:
        """Note that an opening has left nothing open."""
        if not opening.is_draft:
            self._history.seal(opening.path, status_of(opening.path))

    def after_opening(
        self, opening: Opening, descriptor: int, file: IO[bytes] | None, *, is_stream: bool = False
    ) -> None:
        flags = opening.flags
        package = interception.module_of(interception.direct_caller()).partition(".")[0]
        is_stream = is_stream or package in STREAM_MODULES or opening.path.endswith(STREAM_SUFFIXES)
        opened = OpenFile(opening.path, descriptor, is_stream=is_stream, is_draft=opening.is_draft)
        opened.appends = bool(flags & os.O_APPEND)
        opened.may_be_mapped = bool(flags & os.O_RDWR) and not is_stream
        opened.is_first_opening = opening.is_first
        opened.is_of_logging = package == "logging"
        opened.is_of_codecs = package == "codecs"
        if file is None:
            opened.inode = os.fstat(descriptor).st_ino
        else:
            opened.file = weakref.ref(file)
        self.restart.open_files.add(opened)
        if opening.is_continued:
            opened.seek(os.fstat(descriptor).st_size)
        if opening.is_continued and not opening.is_draft:
            self.restart.open_files.watch(opened)


def shared_folders() -> tuple[str, ...]:
    """Return the folders that belong to no run."""
    shared = [os.path.expanduser(f"~/{name}") for name in _SHARED_AT_HOME]
    shared += filter(None, map(os.environ.get, _SHARED_BY_VARIABLE))
    here = os.getcwd() + "/"
    folders = (os.path.realpath(folder) + "/" for folder in shared)
    return tuple(folder for folder in folders if not here.startswith(folder))


def _how(flags: int) -> How:
    if flags & os.O_TRUNC:
        return How.EMPTY
    if flags & os.O_APPEND or not flags & (os.O_WRONLY | os.O_RDWR):
        return How.APPEND
    return How.EDIT


@functools.lru_cache(maxsize=4096)
def _line_digest(code: CodeType, line: int) -> int:
    return zlib.crc32(ascii((code.co_name, linecache.getline(code.co_filename, line).strip())).encode())
