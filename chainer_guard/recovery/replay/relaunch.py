"""Starts the script again in the same process, when an attempt to catch up has gone astray."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
from pathlib import Path
from typing import NoReturn

# The copies of the standard descriptors are kept above the numbers that scripts choose for themselves.
_FIRST_SPARE_DESCRIPTOR = 200


class Relauncher:
    """Remembers how the process was started. Make it before the script has run."""

    def __init__(self) -> None:
        self._command = Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]
        self._environment = dict(os.environ)
        self._directory = os.getcwd()
        self._standard: dict[int, int] = {}
        for descriptor in (0, 1, 2):
            with contextlib.suppress(OSError):  # The script was started with this one closed.
                self._standard[descriptor] = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_SPARE_DESCRIPTOR)
        os.register_at_fork(after_in_child=self.close)

    def close(self) -> None:
        for copy in self._standard.values():
            with contextlib.suppress(OSError):  # The script has closed all descriptors.
                os.close(copy)
        self._standard = {}

    def relaunch(self, run_directory: Path) -> NoReturn:
        import psutil

        from ...diagnostics.watchers.crash import postmortem

        postmortem.discard(run_directory, os.getpid())  # The new start would take this one's record for a crash.
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):  # It has ended by itself.
                child.kill()
        for descriptor, copy in self._standard.items():
            with contextlib.suppress(OSError):  # The script has closed all descriptors.
                os.dup2(copy, descriptor)
        os.chdir(self._directory)
        os.execve(sys.executable, self._command, self._environment)
