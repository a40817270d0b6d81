"""Takes the place of builtin functions, and tells whose code is calling them."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
import threading
import zlib
from types import FrameType
from typing import Any, Callable, ContextManager

from ...core.patches import Change, Stock, replace
from ...core.source import ownership

_HERE = os.path.dirname(__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
# These files stand for a function that the script has called. A call that they make is still the script's.
_STAND_INS = (_PACKAGE + "legacy", __file__, _HERE + "file_calls.py", _HERE + "libraries.py")
_SITE_DEPTH = 3
# These packages only start the commands that they are given, as in `pool.map(os.system, lines)` or a notebook's `!`.
_PASSING_COMMANDS_ON = frozenset({"IPython", "concurrent", "multiprocessing", "os", "subprocess", "threading"})


class _Lock:
    """A re-entrant lock. While a restart shares its stage with workers, it keeps those out too."""

    def __init__(self) -> None:
        self.among_threads = threading.RLock()
        self.among_processes: Callable[[], ContextManager[None]] | None = None
        self._depth = 0
        self._turn: contextlib.ExitStack | None = None

    def __enter__(self) -> None:
        self.among_threads.acquire()
        self._depth += 1
        if self.among_processes is not None and self._depth == 1:
            self._turn = contextlib.ExitStack()
            try:
                self._turn.enter_context(self.among_processes())
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        try:
            if self._turn is not None and self._depth == 1:
                self._turn.close()
                self._turn = None
        finally:
            self._depth -= 1
            self.among_threads.release()

    @property
    def is_nested(self) -> bool:
        """Whether its holder had it already, and so may be in the middle of a change."""
        return self._depth > 1

    def free_in_fork(self) -> None:
        """Take the lock from a thread that held it during a fork, and that doesn't exist in this process."""
        if self.among_threads.acquire(blocking=False):
            self.among_threads.release()
            return
        self.among_threads = threading.RLock()
        self._depth = 0
        self._abandoned_turn = self._turn  # If it were collected, it would end the script's turn a second time.
        self._turn = None


lock = _Lock()
"""Held by whoever uses the ledger, the history or the stage."""

is_active = True
"""False in a fork, which must not write to the script's ledger, and once the script has ended."""

is_in_worker = False
"""True in a worker whose file calls are still intercepted. See `forks.py`."""


class _Intercepted:
    """Calls `handler(stock, ...)` in place of `stock(...)`.

    It is no function, because it has to behave like a builtin: it doesn't become a method when it is put in a class,
    and it is pickled by its name.
    """

    def __init__(self, target: str, handler: Stock, in_forks: bool, in_workers: bool, stock: Stock) -> None:
        functools.update_wrapper(self, stock, updated=())
        vars(self).update(getattr(stock, "__dict__", {}))
        self.__module__, self.__qualname__ = target.split(":")
        self._handler = handler
        self._in_forks = in_forks
        self._in_workers = in_workers
        self._stock = stock

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if is_active or self._in_forks or (is_in_worker and self._in_workers):
            return self._handler(self._stock, *arguments, **options)
        return self._stock(*arguments, **options)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self._stock)

    # These two keep `os.stat in os.supports_fd` true.
    def __eq__(self, other: object) -> bool:
        return other is self or other == self._stock

    def __hash__(self) -> int:
        return hash(self._stock)


_INTERCEPTING = _Intercepted.__call__.__code__


def intercept(target: str, handler: Stock, *, in_forks: bool = False, in_workers: bool = False) -> Change:
    """Return the change that sends calls of `target`, such as "os:mkdir", to `handler(stock, ...)`.

    With `in_forks`, that also holds in every fork. With `in_workers`, it holds in those where `is_in_worker` is true.
    """
    return replace(target, functools.partial(_Intercepted, target, handler, in_forks, in_workers))


def intercept_os(name: str, handler: Callable[..., Any], *, in_forks: bool = False) -> list[Change]:
    """Intercept a function of `os`, and the copies of it that some releases of pathlib and glob have taken."""
    targets = [f"os:{name}"]
    for module, holder in (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber")):
        if getattr(getattr(sys.modules.get(module), holder, None), name, None) is getattr(os, name):
            targets.append(f"{module}:{holder}.{name}")
    return [intercept(target, handler, in_forks=in_forks, in_workers=True) for target in targets]


def direct_caller() -> FrameType | None:
    """Return the frame that called the intercepted function which is being handled."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not _INTERCEPTING:
        frame = frame.f_back
    return past_stand_ins(frame)


def past_stand_ins(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_code.co_filename.startswith(_STAND_INS):
        frame = frame.f_back
    return frame


def responsible(frame: FrameType | None) -> FrameType | None:
    """Return the nearest of a frame and its callers that isn't the standard library's, h5py's or a stand-in's."""
    while frame is not None and _passes_on(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def asking_script(frame: FrameType | None) -> FrameType | None:
    """Return the script's frame for which a library is working, as `numpy.load` does. An import works for nobody."""
    while frame is not None and not is_scripts(frame):
        file = frame.f_code.co_filename
        if file.startswith("<frozen importlib") or (is_guards(frame) and not _passes_on(file)):
            return None
        frame = frame.f_back
    return frame


def starter_of_command(frame: FrameType | None) -> FrameType | None:
    """Return the frame that starts a command for the script, or None if the command is a library's or the guard's."""
    while frame is not None and not is_scripts(frame):
        file = frame.f_code.co_filename
        is_stand_in = file.startswith((_HERE, *_STAND_INS))
        is_spawned_start = file == "<string>" and frame.f_back is None
        if not (is_stand_in or is_spawned_start or module_of(frame).partition(".")[0] in _PASSING_COMMANDS_ON):
            return None
        if frame.f_back is None:  # The command is the whole task of a thread or a worker.
            break
        frame = frame.f_back
    return frame


def is_guards(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_filename.startswith(_PACKAGE)


def is_scripts(frame: FrameType | None) -> bool:
    """Return whether a frame is the script's own, or that of a package built on Chainer."""
    return frame is not None and _is_scripts_file(frame.f_code.co_filename)


def module_of(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__"))


def site(frame: FrameType | None) -> int:
    """Name a call by its text and that of the calls that led to it. Line numbers would change with any edit."""
    lines: list[tuple[str, str]] = []
    while frame is not None and len(lines) < _SITE_DEPTH:
        code = frame.f_code
        lines.append((code.co_name, linecache.getline(code.co_filename, frame.f_lineno or 0).strip()))
        frame = frame.f_back
    return zlib.crc32(ascii(lines).encode())


@functools.lru_cache(maxsize=None)
def _is_scripts_file(file: str) -> bool:
    return not file.startswith(_PACKAGE) and ownership.is_repaired_file(file)


@functools.lru_cache(maxsize=None)
def _passes_on(file: str) -> bool:
    return ownership.is_standard(file) or f"{os.sep}h5py{os.sep}" in file or file.startswith(_STAND_INS)


def deactivate() -> None:
    global is_active
    is_active = False


os.register_at_fork(after_in_child=deactivate)
os.register_at_fork(after_in_child=lock.free_in_fork)
