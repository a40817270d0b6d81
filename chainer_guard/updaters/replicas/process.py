"""Starts a replica's process."""

from __future__ import annotations

import contextlib
import gc
import os
import stat
import sys
import traceback
import warnings
from typing import Callable, Collection, NoReturn

from chainer.backends.cuda import cudnn_enabled

from ...core.system import signals
from ...core.system.helper_processes import ForkedHelper, Helper, SpawnedHelper
from ...core.system.processes import flush_output


def fork_replica(run: Callable[[], None], descriptors: Collection[int]) -> Helper:
    flush_output()
    with signals.held(), warnings.catch_warnings():
        # Python warns of locks that other threads hold. A replica that meets one is timed out and replaced.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
        if pid == 0:
            gc.freeze()  # The parent's garbage has finalizers that are the parent's to run.
            _drop_connections(keep=descriptors)
            run_and_exit(run)
    return ForkedHelper(pid)


def spawn_replica(module: str, arguments: Collection[object], descriptors: Collection[int]) -> Helper:
    """Start a new interpreter, which doesn't run the user's script again."""
    variables = {} if cudnn_enabled else {"CHAINER_CUDNN": "0"}  # One warning is enough.
    with signals.held():
        return SpawnedHelper(module, *arguments, variables=variables, pass_fds=descriptors)


def run_and_exit(run: Callable[[], None]) -> NoReturn:
    """Leave without the interpreter's clean-up, which is the parent's in a fork and can hang on a dead GPU."""
    status = 1
    try:
        run()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        flush_output()
        os._exit(status)


def _drop_connections(keep: Collection[int]) -> None:
    """Let go of the parent's pipes and sockets. Whoever waits for one to close must not wait for our copy."""
    kept = {*keep, 1, 2}
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # The script has closed or replaced it.
            kept.add(stream.fileno())
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept:
        with contextlib.suppress(OSError):  # One of these was for the listing itself, and is closed.
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                os.dup2(nothing, descriptor)  # Not closed: the object that owns it would later close another's.
