"""Follows the files that the script has open for writing, from the call that opens each until it is closed."""

from __future__ import annotations

import codecs
import contextlib
import gc
import io
import os
import posix
import sys
import weakref
from dataclasses import dataclass
from typing import IO, Any, Callable, Iterator

from . import interception
from .batches import FileBatch, if_open
from .descriptors import mapped_paths
from .history import MAX_COPIED_IN_PLACE, FileHistory, How
from .locations import status_of
from .workers import Workers

STOCK_FILE_IO = io.FileIO
STREAM_SUFFIXES = (".bz2", ".gz", ".npz", ".pdf", ".tar", ".tgz", ".wav", ".xz", ".zip")
STANDARD_OUTPUTS = (1, 2)


@dataclass(eq=False)
class OpenFile:
    """One file that the script has opened for writing. We don't keep it alive."""

    path: str
    descriptor: int
    file: weakref.ref[IO[Any]] | None = None
    """None if the script has only the descriptor."""
    wrappers: tuple[weakref.ref[IO[Any]], ...] = ()
    """What the script has put around an unbuffered file, from the outside in. It may take them off with `detach`."""
    inode: int = 0
    appends: bool = False
    is_stream: bool = False
    """Whether its writer has a state of its own, as a compressor has, so that it can't go on from a length."""
    may_be_mapped: bool = False
    is_first_opening: bool = False
    is_of_logging: bool = False
    is_of_codecs: bool = False
    is_draft: bool = False
    is_inherited: bool = False
    """Whether a command may have its descriptor, and so go on writing for the script after it is closed here."""
    is_watched: bool = False
    settled_size: int = 0
    """How long it was at the newest moment. A write below that destroys something."""
    synced_at: int | None = None
    """The time of change that a large mapped file had when we synced it."""

    def stays_unwritten(self, status: os.stat_result) -> bool:
        """Return whether a mapped file has been left alone since this was first asked, as a dataset is.

        A write through a map changes the file's time only if the page was clean, so the file is synced once.
        """
        if self.synced_at is None:
            self.synced_at = status.st_mtime_ns
            with contextlib.suppress(OSError), open(self.path, "rb") as file:  # It then counts as unwritten.
                os.fsync(file.fileno())
        return self.synced_at == status.st_mtime_ns

    def python_file(self) -> IO[Any] | None:
        """Return its outermost file object, unless that is closed or gone."""
        for reference in self.wrappers:
            wrapper = if_open(reference)
            if wrapper is not None:
                return wrapper
        return if_open(self.file)

    def follow_wrappers(self) -> None:
        """Find the buffers that the script has put around an unbuffered file, since they hold its newest rows."""
        file: Any = if_open(self.file)
        if not isinstance(file, Unbuffered) or not file.may_be_wrapped:
            return
        file.may_be_wrapped = False
        self.wrappers = ()
        for kinds in ((io.BufferedWriter, io.BufferedRandom), (io.TextIOWrapper,)):
            file = next((each for each in gc.get_referrers(file) if issubclass(type(each), kinds)), file)
            self.wrappers = (weakref.ref(file), *self.wrappers)

    def has_descriptor(self) -> bool:
        if self.file is not None:
            return self.python_file() is not None
        try:
            return os.fstat(self.descriptor).st_ino == self.inode
        except OSError:
            return False

    def seek(self, offset: int | None) -> None:
        """Go on writing at an offset, or else at the end. Its buffers must be empty."""
        size = os.fstat(self.descriptor).st_size
        if offset is None and self.may_be_mapped and not self.appends:
            return  # It is open for reading too, and the script hasn't written to it.
        position = size if offset is None else min(offset, size)
        os.lseek(self.descriptor, position, os.SEEK_SET)
        file = self.python_file()
        if file is not None:
            with contextlib.suppress(OSError, ValueError):  # The descriptor is right, and only `tell` may be wrong.
                file.seek(0, os.SEEK_END)  # This makes the buffer ask the system, and an encoder leave out its BOM.
                if position != size:
                    getattr(file, "buffer", file).seek(position)
            if self.is_of_codecs and position and not self.appends:
                _leave_out_byte_order_mark(file)


class Unbuffered(io.FileIO):
    """The file that `buffering=0` gives. A function in its attributes couldn't keep it alive during a `write`.

    Its methods also accept a real `FileIO`, since the script reaches them as `io.FileIO.write(file, data)`.
    """

    before_write: Callable[[Any], None] | None = None
    may_be_wrapped = False

    def writable(self) -> bool:
        """A buffer or a `TextIOWrapper` asks this as it is put around the file."""
        self.may_be_wrapped = True
        return STOCK_FILE_IO.writable(self)

    def write(self, data: Any) -> int:
        before_write = getattr(self, "before_write", None)
        if before_write is not None and not self.closed:
            before_write(data)
        return STOCK_FILE_IO.write(self, data)


class OpenFiles:
    """Keeps the history informed about open files, whose contents change without any call that names their path.

    Most files are closed again before the next moment, and cost nothing while they are open. A file that appends, or
    that stays open across a moment, is *watched*: each write is noted, so that others' rows can be told from ours.
    """

    def __init__(self, history: FileHistory, batch: FileBatch, workers: Workers) -> None:
        self.batch = batch
        self.queues: list[weakref.WeakMethod[Callable[[], object]]] = []
        """The methods that make libraries write out what their threads still hold."""
        self.report_append: Callable[[str, int, int], None] | None = None
        """In a worker, this is told the path, the file's size and the number of bytes before each append."""
        self._history = history
        self._workers: Workers | None = workers
        self._files: list[OpenFile] = []
        self._maybe_mapped: dict[str, OpenFile] = {}
        """The files that are closed, but that a memory map may still write to."""

    def __iter__(self) -> Iterator[OpenFile]:
        return (each for each in list(self._files) if each.has_descriptor())

    def leave_to_the_script(self) -> None:
        """Forget the script's files and the other workers' reports. Call this in a worker."""
        self.batch.folders.clear()
        self.batch.paths.clear()
        self._files.clear()
        self._workers = None
        self.report_append = None

    def add(self, opened: OpenFile) -> None:
        self._files.append(opened)
        if opened.appends and not opened.is_draft:
            self.watch(opened)
        elif not opened.is_draft and not opened.may_be_mapped:
            self._notice_closing(opened)

    def note_inherited(self) -> None:
        """Note that a command starts, which may be given any of the open files."""
        for opened in self._files:
            opened.is_inherited = True

    def attach(self, file: IO[Any]) -> None:
        """Note that the script has put a new file object around a descriptor that we may know."""
        descriptor = file.fileno()
        if self.batch.paths and _is_file_of(descriptor, next(reversed(self.batch.paths))):
            self.batch.last_file = weakref.ref(file)
        for opened in self._files:
            is_candidate = opened.descriptor == descriptor and opened.python_file() is None
            if is_candidate and (opened.is_draft or _is_file_of(descriptor, opened.path)):
                opened.file = weakref.ref(file)
                if opened.is_watched:
                    self._notice_writes(opened)

    def before_replacing(self, descriptor: int) -> None:
        """Look at a descriptor's offset for the last time, since `os.dup2` is about to put another file behind it."""
        self.catch_up()
        for opened in self:
            if opened.descriptor == descriptor and opened.is_watched:
                self._notice_unseen_writes(opened)

    def note_duplicate(self, original: int, duplicate: int) -> None:
        """Follow a second descriptor of an open file. It may outlive the first, as after `os.dup2(log.fileno(), 1)`."""
        for replaced in [opened for opened in self._files if opened.descriptor == duplicate]:
            replaced.is_watched = False
            self._forget(replaced)
        first = next((opened for opened in self if opened.descriptor == original), None)
        if first is None:
            return
        second = OpenFile(
            first.path,
            duplicate,
            inode=os.fstat(duplicate).st_ino,
            appends=first.appends,
            is_stream=first.is_stream,
            may_be_mapped=first.may_be_mapped,
            is_first_opening=first.is_first_opening,
            is_draft=first.is_draft,
        )
        self.add(second)

    def renamed(self, old: str, new: str | None) -> None:
        """Follow a file or a folder to its new name. None means that the file has been removed."""
        for opened in list(self._files):
            is_moved = opened.path == old or opened.path.startswith(old + "/")
            if is_moved and new is not None:
                opened.path = new + opened.path[len(old) :]
            elif is_moved or opened.path == new:
                opened.is_watched = False
                self._files.remove(opened)

    def flush(self) -> None:
        """Call this without holding the lock, which a thread in the middle of a write may be waiting for."""
        for reference in self.queues:
            flush_queue = reference()
            if flush_queue is not None:
                with contextlib.suppress(Exception):  # The script has closed it, or will hear of the error itself.
                    flush_queue()
        self.flush_buffers()

    def flush_buffers(self) -> None:
        for opened in list(self._files):
            opened.follow_wrappers()
        files = [self.batch.open_file(), *(opened.python_file() for opened in list(self._files))]
        for file in [*files, *self._redirected_streams()]:
            if file is not None:
                with contextlib.suppress(OSError, ValueError, RuntimeError):  # The script's own flush will tell it.
                    file.flush()

    def _redirected_streams(self) -> list[io.IOBase]:
        """Return Python's standard streams, if the script has put one of its files behind their descriptors."""
        if not any(opened.descriptor in STANDARD_OUTPUTS for opened in list(self._files)):
            return []
        streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        return [stream for stream in streams if isinstance(stream, io.IOBase)]

    def catch_up(self) -> None:
        """Tell the history of all the files that have been made or closed. Do this before a change to any path."""
        if self.batch.paths:
            file = self.batch.open_file()
            path = next(reversed(self.batch.paths))
            self.batch.hand_to_history()
            if file is not None:
                self._history.expect(path, [])
                is_stream = path.endswith(STREAM_SUFFIXES) or "+" in file.mode
                self.add(OpenFile(path, file.fileno(), weakref.ref(file), is_stream=is_stream, is_first_opening=True))
        self.seal_closed()

    def seal_closed(self) -> bool:
        """Note how the script has left the files that it has closed since the last call. Return whether it has."""
        if self._workers is not None:
            self._workers.take_reports()
        closed = [opened for opened in self._files if not opened.has_descriptor()]
        for opened in closed:
            self._forget(opened)
        return bool(closed)

    def _forget(self, opened: OpenFile) -> None:
        self._files.remove(opened)
        if not opened.is_draft:
            self._seal(opened)
            if opened.may_be_mapped:
                self._maybe_mapped[opened.path] = opened

    def _seal(self, opened: OpenFile) -> None:
        history = self._history
        status = status_of(opened.path)
        if opened.path in history.befores and not any(each.path == opened.path for each in self._files):
            if not history.is_ours(opened.path, status):
                history.note_others(opened.path)
            if opened.may_be_mapped:
                history.expect(opened.path, [])
            else:
                history.seal(opened.path, status)

    def settle(self) -> None:
        """Bring the history up to date with all files, before a moment or a return to one."""
        self.catch_up()
        if self._workers is not None:
            self._workers.seal()
        mapped = mapped_paths() if self._maybe_mapped else set()
        for path in self._maybe_mapped.keys() - mapped:
            opened = self._maybe_mapped.pop(path)
            opened.may_be_mapped = False
            self._seal(opened)
        for opened in self:
            if opened.is_watched:
                with contextlib.suppress(OSError):  # Another thread has just closed it.
                    self._check_size(opened, os.fstat(opened.descriptor).st_size, 0)

    def carry_over(self) -> dict[str, int]:
        """Note the state of each open file at a new moment, and return the offsets at which they are being written."""
        offsets = {}
        files = [opened for opened in self if not opened.is_draft]
        mapped = mapped_paths() if any(opened.may_be_mapped for opened in files) else set()
        for opened in [*files, *self._maybe_mapped.values()]:
            is_mapped = opened.path in mapped or opened.path in self._maybe_mapped
            status = status_of(opened.path)
            if status is None:
                continue
            if opened.is_stream:  # Cutting an archive to an earlier length would only ruin it.
                self._history.note_lost(opened.path, status, has_true_time=True)
            elif is_mapped and status.st_size > MAX_COPIED_IN_PLACE:
                self._history.note_lost(opened.path, status, has_true_time=opened.stays_unwritten(status))
            elif is_mapped:
                self._history.before_change(opened.path, How.EDIT, status)
            else:
                self._history.before_change(opened.path, How.APPEND, status)
                with contextlib.suppress(OSError):  # Another thread has just closed it.
                    offsets[opened.path] = os.lseek(opened.descriptor, 0, os.SEEK_CUR)
                    self.watch(opened)
        return offsets

    def keep_mapped(self, path: str) -> None:
        self._maybe_mapped[path] = OpenFile(path, -1, may_be_mapped=True)

    def watch(self, opened: OpenFile) -> None:
        status = os.fstat(opened.descriptor)
        opened.settled_size = status.st_size
        opened.inode = status.st_ino
        if not opened.appends and (opened.file is None or opened.is_stream):
            return
        if not opened.is_watched:
            opened.is_watched = True
            self._notice_writes(opened)
        self._history.expect(opened.path, [opened.settled_size])
        if self.report_append is not None and opened.appends:
            self.report_append(opened.path, opened.settled_size, 0)
        # C code and commands write through the descriptor unseen. That matters only for a file which runs may share.
        if not opened.appends or any(_is_file_of(standard, opened.path) for standard in STANDARD_OUTPUTS):
            self._history.note_exclusive(opened.path)

    def before_bare_write(self, descriptor: int, data: Any) -> None:
        """Note a call of `os.write`, if the descriptor is that of a watched file."""
        for opened in self._files:
            if opened.descriptor == descriptor and opened.is_watched and opened.has_descriptor():
                self._before_write(opened, memoryview(data).nbytes)

    def _notice_closing(self, opened: OpenFile) -> None:
        """Hook the `flush` below a file's buffers, which only closing it calls."""
        file = opened.python_file()
        raw = getattr(getattr(file, "buffer", file), "raw", None)
        switches = vars(interception)  # The file may be closed while Python shuts down.

        def flush() -> None:
            if switches.get("is_active"):
                self._seal_at_once(opened)

        if raw is not None:
            raw.flush = flush

    def _seal_at_once(self, opened: OpenFile) -> None:
        """Record a file as it is being closed. Otherwise a row that another run adds next would pass for ours."""
        with interception.lock:
            # The garbage collector may close a file at any point of our own work.
            if opened in self._files and not (opened.is_inherited or interception.lock.is_nested):
                self._files.remove(opened)
                self._seal(opened)
                self._history.flush()

    def _notice_writes(self, opened: OpenFile) -> None:
        """Hook the file below its buffers, so that a buffered `write` costs what it did."""
        if opened.file is None:
            return
        # These functions may run while Python shuts down, when our modules' globals are gone.
        descriptor = opened.descriptor
        system_write = posix.write
        system_truncate = os.ftruncate
        system_seek = os.lseek
        switches = vars(interception)

        def before_write(data: Any) -> None:
            if opened.is_watched and (switches.get("is_active") or switches.get("is_in_worker")):
                self._before_write(opened, memoryview(data).nbytes)

        def write(data: Any) -> int:
            before_write(data)
            return system_write(descriptor, data)

        def truncate(size: int | None = None) -> int:
            length = system_seek(descriptor, 0, 1) if size is None else size
            if switches.get("is_active") and opened.is_watched:
                self._before_truncate(opened, length)
            system_truncate(descriptor, length)
            return length

        def check_offset() -> None:
            if switches.get("is_active") and opened.is_watched:
                self._notice_unseen_writes(opened)

        def flush() -> None:
            """The buffer calls this just before the file is closed, which is the last chance to see its offset."""
            check_offset()
            if switches.get("is_active") and is_buffered and not (opened.appends or opened.may_be_mapped):
                self._seal_at_once(opened)

        def tell() -> int:
            check_offset()
            return system_seek(descriptor, 0, 1)

        def seek(offset: int, whence: int = 0) -> int:
            """NumPy's `tofile` writes in C. It calls `tell` before that, and afterwards seeks to where it has ended."""
            position = system_seek(descriptor, offset, whence)
            if whence == 0:
                check_offset()
            return position

        file = opened.python_file()
        buffer = getattr(file, "buffer", file)
        raw: Any = getattr(buffer, "raw", buffer)
        is_buffered = raw is not buffer
        if isinstance(raw, Unbuffered):
            raw.before_write = before_write
        elif raw is not file:
            raw.write = write
        else:
            opened.is_watched = False
            return
        raw.truncate = truncate
        raw.flush = flush
        if opened.appends:
            raw.tell = tell
            raw.seek = seek

    def _before_write(self, opened: OpenFile, count: int) -> None:
        if not interception.is_active:
            if self.report_append is not None and opened.appends and opened in self._files:
                with interception.lock:
                    self.report_append(opened.path, os.fstat(opened.descriptor).st_size, count)
            return
        with interception.lock:
            size = os.fstat(opened.descriptor).st_size
            position = size if opened.appends else os.lseek(opened.descriptor, 0, os.SEEK_CUR)
            if position < opened.settled_size:
                self._before_overwriting(opened, size)
            self._check_size(opened, size, position + count)

    def _notice_unseen_writes(self, opened: OpenFile) -> None:
        with interception.lock, contextlib.suppress(OSError):  # The script has closed the descriptor by itself.
            status = os.fstat(opened.descriptor)
            if status.st_ino == opened.inode and not self._history.is_ours(opened.path, status):
                self._check_size(opened, status.st_size, 0)

    def _before_truncate(self, opened: OpenFile, length: int) -> None:
        with interception.lock:
            size = os.fstat(opened.descriptor).st_size
            self._before_overwriting(opened, size)
            self._history.expect(opened.path, [size, length])

    def _before_overwriting(self, opened: OpenFile, size: int) -> None:
        self._check_size(opened, size, 0)
        self._history.before_change(opened.path, How.EDIT, status_of(opened.path))
        opened.settled_size = 0

    def _check_size(self, opened: OpenFile, size: int, end_of_write: int) -> None:
        """Notice whether others have changed a file's size, and note the size that our next write will give it."""
        history = self._history
        if opened.path not in history.befores:
            return
        # A command or a fork that has inherited the descriptor writes for the script, and moves the same offset.
        is_ours = history.is_ours(opened.path, os.fstat(opened.descriptor))
        if not is_ours and size != os.lseek(opened.descriptor, 0, os.SEEK_CUR):
            history.note_others(opened.path)
        history.expect(opened.path, [size, max(size, end_of_write)])


def _leave_out_byte_order_mark(file: IO[Any]) -> None:
    """Have the writer of `codecs.open` go on in mid-file. In UTF-16 or "utf-8-sig", its first text gets a mark."""
    for holder in gc.get_objects():
        if issubclass(type(holder), codecs.StreamWriter) and vars(holder).get("stream") is file:
            holder.encode("", holder.errors)


def _is_file_of(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.fstat(descriptor))
    except OSError:
        return False
