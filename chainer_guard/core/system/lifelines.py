"""Has the kernel kill a child when this process ends, without any help from the child.

A forked child can hang before its first statement, for example on a lock that another thread held at the fork. So it
can't be left to the child to ask for a signal at its parent's death.

A lifeline is a pipe, both of whose ends only the parent holds. When the parent ends, the kernel closes one end first,
and announces that on the other by a signal. The signal is set to be SIGKILL, and its receiver to be the child.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import weakref
from typing import TYPE_CHECKING

from .processes import after_fork

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class Lifeline:
    """Kills a process when this object is closed or dropped, or this process ends. Outside Linux it does nothing.

    Make it just after the child has started, so that the child has no copy of it.
    """

    def __init__(self, pid: int) -> None:
        self._ends = multiprocessing.Pipe(duplex=False)
        close_in_forks(*self._ends)
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):  # The child has ended already, or a sandbox lacks these calls.
                for end in self._ends:
                    fcntl.fcntl(end, fcntl.F_SETOWN, pid)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        for end in self._ends:
            end.close()


_parents_ends: weakref.WeakSet[Connection] = weakref.WeakSet()


def close_in_forks(*ends: Connection) -> None:
    """Have every fork close its copies of these ends of pipes, which would keep them open after this process's end."""
    _parents_ends.update(ends)


def _close_copies() -> None:
    for end in list(_parents_ends):
        end.close()


after_fork(_close_copies)
