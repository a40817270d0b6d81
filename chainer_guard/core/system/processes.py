"""Starting a helper process of ours, tying a child's life to its parent's, and asking the kernel about one."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING, Callable, Sequence

if TYPE_CHECKING:
    from psutil import Process

_ROOT = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
# Options of Linux's `prctl`.
_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36


def python_command(module: str, *arguments: object, flags: Sequence[str] = ()) -> list[str]:
    """Return the command for a new Python, with this one's `sys.path`, that exits with `module.main(*arguments)`.

    The arguments arrive as text. The module's name is a word of the command, by which the process can be known.
    """
    # Not `-m`, which would look in the current directory first, and perhaps miss this very package.
    path = [*map(str, sys.path), _ROOT]
    code = f"import sys; sys.path[:] = {path!a}; del sys.argv[1]; import {module} as m; sys.exit(m.main(*sys.argv[1:]))"
    return [sys.executable, *flags, "-c", code, module, *map(str, arguments)]


def die_with_parent(parent: int, number: int) -> None:
    """Have the kernel send this process a signal when its parent ends. That works if it is stuck, and after `exec`.

    Linux takes the *thread* that started the child for its parent.
    """
    _prctl(_SET_PARENT_DEATH_SIGNAL, number)
    if os.getppid() != parent:  # It has ended already.
        os._exit(1)


def after_fork(action: Callable[[], object]) -> None:
    """Have each forked child do this first. Windows has no forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def flush_output() -> None:
    """Write out what the script has printed. A fork would print it again, and an abrupt end would lose it."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # The script may have closed or replaced it.
            stream.flush()


def has_children() -> bool:
    """Return whether this process may have children. psutil can only tell by reading about every process there is."""
    if not hasattr(os, "waitid"):  # As on Windows.
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def wait_until(condition: Callable[[], object], timeout: float, pause: float = 0.01) -> bool:
    """Wait for a condition. Return False if it still doesn't hold after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def exit_status(waited: int) -> int:
    """Convert a status from `os.waitpid` to that of `subprocess`, which is negative for a signal."""
    return -os.WTERMSIG(waited) if os.WIFSIGNALED(waited) else os.WEXITSTATUS(waited)


def proc_text(pid: int, name: str) -> str:
    """Return one of a process's files in /proc. It is empty if the process has ended, and outside Linux."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def stat_fields(pid: int) -> list[str]:
    """Return the fields of /proc/PID/stat from the state on. The name before them may hold spaces."""
    return proc_text(pid, "stat").rpartition(")")[2].split()


def start_time(pid: int) -> str:
    """Return when a process started, in the kernel's ticks, which tells it from a later one with its pid.

    The result is empty if the process has ended.
    """
    fields = stat_fields(pid)
    if not fields or fields[0] == "Z":
        return ""
    return fields[19]


def lineage(pid: int) -> list[int]:
    """Return a process's pid, followed by its parent's, its grandparent's and so on."""
    pids = []
    while fields := stat_fields(pid):
        pids.append(pid)
        pid = int(fields[1])
    return pids


def name_of(process: Process) -> str:
    """Return a process's program and the script that it runs. Its other arguments may be secret."""
    import psutil

    try:
        program = process.name()
        scripts = [word for word in process.cmdline()[1:3] if os.path.isfile(os.path.join(process.cwd(), word))]
    except psutil.AccessDenied:  # It is another user's.
        return process.name()
    except psutil.Error:
        return "a process that has ended"
    if scripts and os.path.basename(scripts[0]) != program:
        return f"{program} {os.path.basename(scripts[0])}"
    return program


def _prctl(option: int, value: int) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
