"""The functions through which a script finds, reads, writes and removes files, each put before `ScriptFiles`.

Each handler is given the real function first. When nothing is staged, it calls that with the script's own arguments,
so results and errors are the system's.
"""

from __future__ import annotations

import abc
import functools
import os
import posix
import sys
import weakref
from pathlib import PurePath
from types import FrameType
from typing import Any, Callable, Collection, Iterator

from ...core.patches import Change, Patch, Stock, replace, wrap
from ...core.rundir.paths import HOME
from . import interception
from .history import How
from .interception import intercept, intercept_os, lock
from .listings import Listing, StagedEntry
from .locations import absolute, forget_links, is_folder, path_of_descriptor, status_of
from .open_files import STANDARD_OUTPUTS, STOCK_FILE_IO, Unbuffered
from .script_files import STREAM_MODULES, Opening, ScriptFiles
from .stdin import StandardInput
from .workers import WorkerReporter

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_FLAGS_OF_MODE = {"w": os.O_CREAT | os.O_TRUNC, "a": os.O_CREAT | os.O_APPEND, "x": os.O_CREAT | os.O_EXCL}
_OPEN_PARAMETERS = ("buffering", "encoding", "errors", "newline", "closefd", "opener")
_STANDARD_INPUT = frozenset({"/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"})
_HIDDEN = (HOME.name, os.fsencode(HOME.name))


class _Opens:
    """Handles `open`, `os.open`, `os.write`, `os.dup` and `os.dup2`."""

    def __init__(self, files: ScriptFiles, standard_input: StandardInput | None) -> None:
        self._files = files
        self._standard_input = standard_input
        self._batch = files.restart.open_files.batch

    def open(self, stock: Stock, /, file: Any, mode: Any = "r", *rest: Any, **options: Any) -> Any:
        batch = self._batch
        if batch.folders and not rest and _may_be_batched(mode, options) and isinstance(file, (str, PurePath)):
            with lock.among_threads:
                if not self._files.is_in_background() and batch.add(str(file)):
                    opened = stock(file, mode, **options)
                    batch.last_file = weakref.ref(opened)
                    return opened
        flags = _flags_of(mode) if isinstance(mode, str) else 0
        if rest:
            if len(rest) > len(_OPEN_PARAMETERS) or not options.keys().isdisjoint(_OPEN_PARAMETERS[: len(rest)]):
                return stock(file, mode, *rest, **options)  # It raises TypeError.
            options.update(zip(_OPEN_PARAMETERS, rest))
        if isinstance(file, int) or options.get("opener") is not None:  # An opener comes by `os.open`.
            return self._wrap_descriptor(stock(file, mode, **options), flags)
        if not flags:
            return self._open_to_read(stock, file, mode, options)
        path = self._files.tracked(file)
        if path is not None:
            with lock:
                opening = self._files.before_opening(path, flags)
                if opening is not None:
                    return self._open_to_write(stock, file, mode, options, opening)
        return stock(file, mode, **options)

    def _open_to_write(self, stock: Stock, file: Any, mode: str, options: dict[str, Any], opening: Opening) -> Any:
        if opening.is_elsewhere:
            options["opener"] = lambda _, flags: posix.open(opening.location, opening.flags | os.O_CLOEXEC, 0o666)
        try:
            if options.get("buffering") == 0 and "b" in mode:
                opened = Unbuffered(os.fspath(file), mode, opener=options.get("opener"))
            else:
                opened = stock(file, mode, **options)
        except BaseException:
            self._files.seal(opening)
            raise
        self._files.after_opening(opening, opened.fileno(), opened)
        is_usual = opening.is_first and not opening.is_elsewhere and interception.is_active
        if is_usual and isinstance(file, (str, PurePath)):
            self._batch.note_usual(str(file), opening.path)
        return opened

    def _open_to_read(self, stock: Stock, file: Any, mode: Any, options: dict[str, Any]) -> Any:
        files = self._files
        if not files.restart.is_training:
            files.note_closed_files()
        try:
            location = files.location(file)
            if location is not None:
                options["opener"] = lambda _, flags: posix.open(location, flags)
            opened = stock(file, mode, **options)
        except FileNotFoundError:
            files.note_miss(file)
            raise
        if not files.restart.is_training:
            files.note_read(file)
        files.note_read_in_background(file)
        if type(file) is str and file in _STANDARD_INPUT and self._standard_input is not None:
            self._standard_input.attach(opened)
        return opened

    def _wrap_descriptor(self, opened: Any, flags: int) -> Any:
        if flags:
            self._files.restart.rebuffered(opened)
        elif opened.fileno() == 0 and self._standard_input is not None:
            self._standard_input.attach(opened)
        return opened

    def os_open(self, stock: Stock, /, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        files = self._files
        if not flags & _WRITING or flags & os.O_DIRECTORY:
            location = files.location(path, dir_fd, follows_links=not flags & os.O_NOFOLLOW)
            return stock(location or path, flags, mode, dir_fd=dir_fd)
        name = files.tracked(path, dir_fd)
        if name is not None and not files.is_librarys_temporary(name):
            with lock:
                opening = files.before_opening(name, flags)
                if opening is not None:
                    try:
                        target = opening.location if opening.is_elsewhere else path
                        descriptor = stock(target, opening.flags, mode, dir_fd=dir_fd)
                    except BaseException:
                        files.seal(opening)
                        raise
                    files.after_opening(opening, descriptor, None)
                    return descriptor
        return stock(path, flags, mode, dir_fd=dir_fd)

    def os_write(self, stock: Stock, descriptor: int, data: Any, /) -> int:
        self._files.restart.open_files.before_bare_write(descriptor, data)
        return stock(descriptor, data)

    def os_dup(self, stock: Stock, fd: int, /) -> int:
        """Follow a copy of standard output or error, which a script makes so that it can put the stream back later."""
        duplicate = stock(fd)
        if fd in STANDARD_OUTPUTS and not interception.is_guards(interception.direct_caller()):
            with lock:
                self._files.restart.open_files.note_duplicate(fd, duplicate)
        return duplicate

    def os_dup2(self, stock: Stock, /, fd: int, fd2: int, inheritable: bool = True) -> int:
        if fd == fd2 or interception.is_guards(interception.direct_caller()):
            return stock(fd, fd2, inheritable)
        open_files = self._files.restart.open_files
        with lock:
            open_files.before_replacing(fd2)
            duplicate = stock(fd, fd2, inheritable)
            open_files.note_duplicate(fd, duplicate)
        return duplicate


class _LikeStockFileIO(abc.ABCMeta):
    """Lets our `io.FileIO` pass for the real one, whose instances `open` goes on making."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls._stands_for(), subclass)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._stands_for()

    def __hash__(cls) -> int:
        return type.__hash__(cls._stands_for())

    def _stands_for(cls) -> type:
        """Return the real `FileIO` for our class. A subclass of the script's stands only for itself."""
        return STOCK_FILE_IO if cls.__base__ is Unbuffered else cls


def _followed_file_io(files: ScriptFiles) -> type:
    """Return a class to stand for `io.FileIO`, which opens its file in C. This one goes through `os.open`."""

    class FileIO(Unbuffered, metaclass=_LikeStockFileIO):
        """An unbuffered file."""

        __module__ = "io"
        __qualname__ = "FileIO"

        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            if opener is None:
                opener = functools.partial(os.open, mode=0o666)
            super().__init__(file, mode, closefd, opener)
            if _flags_of(mode) and (interception.is_active or interception.is_in_worker):
                files.restart.rebuffered(self)

    return FileIO


class _Looking:
    """Handles the functions that only look."""

    def __init__(self, files: ScriptFiles) -> None:
        self._files = files

    def look(self, follows_links: bool, stock: Stock, /, path: Any, *rest: Any, **options: Any) -> Any:
        """Stand for a function whose first argument is the path that it looks at."""
        files = self._files
        try:
            location = None
            if files.may_redirect:
                follows_links = options.get("follow_symlinks", follows_links)
                location = files.location(path, options.get("dir_fd"), follows_links=follows_links)
            result = stock(location or path, *rest, **options)
        except FileNotFoundError:
            files.note_miss(path, options.get("dir_fd"))
            raise
        files.note_found(path, options.get("dir_fd"))
        return result

    def getctime(self, stock: Stock, /, filename: Any) -> float:
        """Stand for `os.path.getctime`, by which scripts find their newest or oldest snapshot.

        Putting a file back gives it a new ctime. So after a fault, the run's files answer with their time of writing.
        """
        restart = self._files.restart
        if restart.has_missed_or_redone_steps and self._files.tracked(filename) in restart.history.befores:
            return os.path.getmtime(filename)
        return stock(filename)

    def chdir(self, stock: Stock, /, path: Any) -> None:
        with lock:
            forget_links()
            self.look(True, stock, path)

    def access(self, stock: Stock, /, path: Any, mode: int, **options: Any) -> bool:
        try:
            is_allowed = self.look(True, stock, path, mode, **options)
        except FileNotFoundError:
            return False
        if not is_allowed and mode in (os.F_OK, os.R_OK):
            self._files.note_miss(path, options.get("dir_fd"))
        return is_allowed

    def listdir(self, stock: Stock, /, path: Any = None) -> Any:
        staged = self._staged_names(path)
        names = stock(path) if staged is None else staged[1]
        if not names:
            self._files.note_empty(path)
        hidden = self._logs_not_yet_made(path)
        if any(name in names for name in _HIDDEN) and _hides_our_folder():
            hidden.update(_HIDDEN)
        if hidden:
            return [name for name in names if name not in hidden]
        return names

    def scandir(self, stock: Stock, /, path: Any = None) -> Any:
        staged = self._staged_names(path)
        stage = self._files.restart.stage
        if staged is not None and stage is not None:
            folder, names = staged
            base = "" if isinstance(path, int) else os.fspath(path or ".")
            return Listing(
                [
                    StagedEntry(name, os.path.join(base, name), os.path.join(folder, os.fsdecode(name)), stage)
                    for name in names
                    if name not in _HIDDEN
                ]
            )
        entries = stock(path)
        hidden = self._logs_not_yet_made(path)
        if not isinstance(path, int) and is_folder(f"{os.fsdecode(path or '.')}/{HOME}") and _hides_our_folder():
            hidden.update(_HIDDEN)
        if not hidden:
            return entries
        with entries:
            return Listing([entry for entry in entries if entry.name not in hidden])

    def iglob(self, stock: Stock, /, pathname: Any, **options: Any) -> Any:
        """Stand for `glob.iglob`, which `glob.glob` calls. A set-up may look for a cache by it."""
        caller = interception.responsible(interception.direct_caller())
        return self._matches(functools.partial(stock, pathname, **options), pathname, caller)

    def path_globbing(self, prefix: str, stock: Stock) -> Stock:
        """Wrap `Path.glob`, or `Path.rglob` with the prefix that it gives a pattern."""

        def glob(folder: PurePath, pattern: Any, **options: Any) -> Any:
            search = functools.partial(stock, folder, pattern, **options)
            return self._matches(search, f"{folder}/{prefix}{pattern}", sys._getframe(1))

        return glob

    def _matches(self, search: Callable[[], Iterator[Any]], given: object, caller: FrameType | None) -> Iterator[Any]:
        restart = self._files.restart
        if restart.is_training or not interception.is_active or caller is None or not interception.is_scripts(caller):
            return search()
        pattern = absolute(given)
        if pattern is None:
            return search()
        with lock:
            if restart.stage is not None:
                restart.stage.shown_early |= restart.caches.take_matches(pattern, restart.set_up)
        return self._noting_none(search(), pattern, caller)

    def _noting_none(self, matches: Iterator[Any], pattern: str, caller: FrameType) -> Iterator[Any]:
        is_empty = True
        for match in matches:
            is_empty = False
            yield match
        if is_empty and self._files.restart.stage is None:
            self._files.note_no_match(pattern, caller)
            if pattern.endswith("/*"):
                self._files.note_empty(os.path.dirname(pattern))

    def _logs_not_yet_made(self, given: Any) -> set[str | bytes]:
        moments = self._files.restart.moments
        if not moments.opened_early:
            return set()
        folder = self._files.tracked(given or ".")
        return {os.path.basename(path) for path in moments.not_yet_made() if os.path.dirname(path) == folder}

    def _staged_names(self, given: Any) -> tuple[str, list[Any]] | None:
        """Return a folder's absolute path and the names in it on the stage, or None if the real ones will do."""
        files = self._files
        stage = files.restart.stage
        is_followed = interception.is_active or interception.is_in_worker
        if not is_followed:
            return None
        files.note_listed_in_background(given or ".")
        if stage is None and files.restart.is_training:
            return None
        path = files.tracked(path_of_descriptor(given) if isinstance(given, int) else "." if given is None else given)
        if path is None:
            return None
        if stage is None:
            files.note_listed(path)
            return None
        with lock:
            if stage.has_ended:
                return None
            path = stage.follow(path)
            files.note_listed(path)
            files.restart.caches.note_use(path)
            if not stage.differs_in(path) and (path, files.restart.set_up) not in files.restart.listings:
                return None
            names = files.without_newcomers(path, stage.names_in(path), stage)
        return path, [os.fsencode(name) for name in names] if isinstance(given, bytes) else names


class _Changing:
    """Handles the functions that change a path at once."""

    def __init__(self, files: ScriptFiles) -> None:
        self._files = files

    def mkdir(self, stock: Stock, /, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        files = self._files
        name = files.tracked(path, dir_fd)
        if name is None or files.is_librarys_temporary(name):
            return stock(path, mode, dir_fd=dir_fd)
        with lock:
            # `makedirs` with `exist_ok` tries folders that exist, which says nothing about how far the script is.
            stage = files.stage_for(name, is_new_work=status_of(name) is None)
            if stage is not None:
                files.restart.caches.note_use(name)
                return stage.mkdir(name)
            if name in files.restart.moments.leftover_folders and is_folder(name):
                return files.restart.moments.leftover_folders.discard(name)
            if status_of(name) is not None:
                return stock(path, mode, dir_fd=dir_fd)  # It raises FileExistsError.
            with files.recording([name]):
                return stock(path, mode, dir_fd=dir_fd)

    def remove(self, is_for_folders: bool, stock: Stock, /, path: Any, *, dir_fd: int | None = None) -> None:
        files = self._files
        name = files.tracked(path, dir_fd)
        if name is None:
            return stock(path, dir_fd=dir_fd)
        with lock:
            stage = files.stage_for(name, is_new_work=False)
            if stage is None:
                with files.recording([name] if status_of(name) else []):
                    stock(path, dir_fd=dir_fd)
                    files.restart.open_files.renamed(name, None)
                return None
            if is_for_folders:
                stage.rmdir(name)
            else:
                stage.remove(name)
            return files.restart.open_files.renamed(name, None)

    def rename(self, stock: Stock, /, src: Any, dst: Any, **options: Any) -> None:
        files = self._files
        ends = (src, options.get("src_dir_fd")), (dst, options.get("dst_dir_fd"))
        old = files.tracked(*ends[0])
        new = files.tracked(*ends[1])
        source = old or absolute(*ends[0])
        target = new or absolute(*ends[1])
        if (old is None and new is None) or source is None or target is None:
            return stock(src, dst, **options)
        return files.rename(old, new, (source, target), lambda: stock(src, dst, **options))

    def link(self, is_symbolic: bool, stock: Stock, /, src: Any, dst: Any, *rest: Any, **options: Any) -> None:
        files = self._files
        name = files.tracked(dst, options.get("dir_fd", options.get("dst_dir_fd")))
        if name is None:
            return stock(src, dst, *rest, **options)
        with lock:
            stage = files.stage_for(name)
            if stage is None:
                with files.recording([] if status_of(name) else [name]):
                    stock(src, dst, *rest, **options)
                return forget_links()
            if is_symbolic:
                return stage.symlink(os.fsdecode(src), name)
            return stage.link(str(absolute(src, options.get("src_dir_fd"))), name)

    def truncate(self, stock: Stock, /, path: Any, length: int) -> None:
        files = self._files
        name = files.tracked(path)
        if name is None:
            return stock(path, length)
        with lock:
            stage = files.stage_for(name)
            if stage is not None:
                return stock(stage.writable(stage.follow(name), How.APPEND, may_create=False), length)
            with files.recording([name] if status_of(name) else [], How.EDIT):
                return stock(path, length)

    def set_attribute(self, stock: Stock, /, path: Any, *rest: Any, **options: Any) -> None:
        """Stand for `chmod`, `utime` and the like. On the stage they reach only drafts. Only permissions are undone."""
        files = self._files
        is_descriptor = isinstance(path, int)
        name = files.tracked(_file_behind(path) if is_descriptor else path, options.get("dir_fd"))
        if name is None:
            return stock(path, *rest, **options)
        follows_links = options.get("follow_symlinks", stock.__name__ != "lchown")
        with lock:
            stage = files.restart.stage
            if stage is None:
                if stock.__name__.endswith("chmod") and follows_links:
                    files.before_chmod(os.path.realpath(name))
                with files.resealing(name):
                    return stock(path, *rest, **options)
            location = stage.require(stage.follow(name) if follows_links else name)
            if stage.is_draft(location):
                stock(path if is_descriptor else location, *rest, **options)
            return None

    def set_attribute_of_descriptor(self, stock: Stock, /, fd: Any, *rest: Any, **options: Any) -> None:
        return self.set_attribute(stock, fd, *rest, **options)


def install(files: ScriptFiles, standard_input: StandardInput | None) -> None:
    opening = _Opens(files, standard_input)
    looking = _Looking(files)
    changing = _Changing(files)
    of_os: dict[str, Stock] = {
        "open": opening.os_open,
        "write": opening.os_write,
        "access": looking.access,
        "chdir": looking.chdir,
        "fchdir": looking.chdir,
        "mkdir": changing.mkdir,
        "rmdir": functools.partial(changing.remove, True),
        "link": functools.partial(changing.link, False),
        "symlink": functools.partial(changing.link, True),
        "truncate": changing.truncate,
        **dict.fromkeys(("stat", "statvfs", "listxattr", "getxattr"), functools.partial(looking.look, True)),
        **dict.fromkeys(("lstat", "readlink"), functools.partial(looking.look, False)),
        **dict.fromkeys(("remove", "unlink"), functools.partial(changing.remove, False)),
        **dict.fromkeys(("rename", "replace"), changing.rename),
        **dict.fromkeys(("chmod", "chown", "lchown", "utime", "setxattr", "removexattr"), changing.set_attribute),
        **dict.fromkeys(("fchmod", "fchown"), changing.set_attribute_of_descriptor),
    }
    parts: list[Change] = [change for name, handler in of_os.items() for change in intercept_os(name, handler)]
    parts += intercept_os("listdir", looking.listdir, in_forks=True)
    parts += intercept_os("scandir", looking.scandir, in_forks=True)
    opens = ["builtins:open", "io:open"]
    if sys.version_info[:2] == (3, 10):
        opens.append("pathlib:_NormalAccessor.open")
    # These modules take `open` as they are imported, which may have happened already.
    opens += [target for target in ("bz2:_builtin_open", "tarfile:bltn_open") if target.split(":")[0] in sys.modules]
    parts += [intercept(target, opening.open, in_workers=True) for target in opens]
    parts.append(intercept("os:dup", opening.os_dup))
    parts.append(intercept("os:dup2", opening.os_dup2))
    parts.append(replace("io:FileIO", lambda _: _followed_file_io(files)))
    parts.append(intercept("posixpath:getctime", looking.getctime))
    parts.append(intercept("glob:iglob", looking.iglob))
    parts.append(wrap("pathlib:Path.glob", functools.partial(looking.path_globbing, "")))
    parts.append(wrap("pathlib:Path.rglob", functools.partial(looking.path_globbing, "**/")))
    Patch("the script's files", True, parts).install()


def keep_from_emptying(paths: Collection[str], reporter: WorkerReporter | None) -> None:
    """Make `open(path, "w")` leave the contents of a file, for as long as it is among these paths.

    A spawned process imports the script again, and so repeats a top-level `log = open("log", "w")`. In the first start
    that has emptied a log with no rows. After a resume, it would destroy those of all the earlier steps.
    """

    def opener(file: str, flags: int) -> int:
        descriptor = os.open(file, flags & ~os.O_TRUNC, 0o666)
        if reporter is not None and flags & os.O_TRUNC and os.fstat(descriptor).st_size:
            with lock:
                reporter.note_spared(os.path.realpath(file))
        return descriptor

    def open_file(stock: Stock, /, file: Any, *rest: Any, **options: Any) -> Any:
        name = absolute(file) if paths else None
        if name is not None and os.path.realpath(name) in paths:
            options.setdefault("opener", opener)
        return stock(file, *rest, **options)

    parts = [intercept(target, open_file, in_forks=True) for target in ("builtins:open", "io:open")]
    Patch("the script's logs", bool(paths), parts).install()


@functools.lru_cache(maxsize=64)
def _flags_of(mode: str) -> int:
    """Return the flags that `open` gives the system for a mode, or 0 if it only reads."""
    flags = sum(_FLAGS_OF_MODE.get(letter, 0) for letter in mode)
    if "+" in mode:
        return flags | os.O_RDWR
    return flags and flags | os.O_WRONLY


def _may_be_batched(mode: object, options: dict[str, Any]) -> bool:
    """Return whether a call of `open` is of the kind that writes a new file from its start, and needs no hooks."""
    if options and (options.get("opener") is not None or options.get("buffering") == 0):
        return False
    if mode == "w+b":  # Pillow and zipfile use this mode, but so does a memory map.
        return interception.module_of(interception.direct_caller()).partition(".")[0] in STREAM_MODULES
    return mode in ("w", "wb", "wt")


def _file_behind(descriptor: int) -> str | None:
    """Return the real file or folder that a descriptor leads to. That is None for a draft, which needs no care."""
    try:
        path = path_of_descriptor(descriptor)
    except OSError:
        return None
    return path if path.startswith("/") and status_of(path) is not None else None


def _hides_our_folder() -> bool:
    """Return whether a listing is to leave out `.chainer-guard`. `rmtree` has to see it, or it would fail."""
    caller = interception.direct_caller()
    return caller is None or "rmtree" not in caller.f_code.co_name
