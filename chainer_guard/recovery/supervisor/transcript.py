"""Records what a child prints to its job, so that it can be printed again in place of the finished child.

A job may depend on that output, as in `accuracy=$(python train.py)`, or replace it, as in `python train.py > log`.
Output that goes where the whole job's goes, such as the terminal, is for the user and isn't recorded.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import stat
from pathlib import Path

from ...core.rundir.channel import output_identity
from ...core.system.files import remove
from ...core.system.processes import wait_until
from .processes import ProcessTree

# More output than this is not recorded. It is probably data on its way through a pipeline.
_MAX_BYTES = 64 << 20
_OUTPUT = 1
_ERRORS = 2
_AS_A_FILE = f"/proc/self/fd/{_OUTPUT}"


class Transcript:
    """The standard output of one child, with its standard error if both go to the same place."""

    def __init__(self, file: Path, jobs_output: list[int] | None) -> None:
        self._file = file
        mode = 0
        if output_identity(_OUTPUT) not in (None, jobs_output):
            mode = os.fstat(_OUTPUT).st_mode
        self._is_file = stat.S_ISREG(mode)
        self._is_pipe = stat.S_ISFIFO(mode)
        self.has_errors = (self._is_file or self._is_pipe) and _ERRORS in _descriptors_of_output()
        """Whether standard error, and so our own lines, go where the job collects the output."""
        self._start = 0
        self._tee: tuple[ProcessTree, int] | None = None

    def is_complete(self) -> bool:
        """Return whether `replay` would print all that the job got from the child."""
        if not (self._is_file or self._is_pipe):
            return True
        return self._file.exists() and self._file.stat().st_size < _MAX_BYTES

    def replay(self) -> None:
        """Print what was recorded, unless the output is a file that still has it."""
        if not (self._is_file or self._is_pipe) or not self.is_complete():
            return
        recorded = self._file.read_bytes()
        if self._is_file and recorded in _end_of_output():
            return
        # The reader may leave early, as `head` does.
        with contextlib.suppress(BrokenPipeError), open(_OUTPUT, "wb", closefd=False) as output:
            output.write(recorded)

    def forget(self) -> None:
        """Drop the record, because the child is about to print its results anew."""
        remove(self._file)

    def begin(self, tree: ProcessTree) -> None:
        """Record what this process and its children print from now on."""
        if self._is_file:
            self._start = os.fstat(_OUTPUT).st_size
        elif self._is_pipe:
            with contextlib.suppress(OSError):  # There is no `tee`, and so no record.
                self._start_tee(tree)

    def store(self) -> None:
        """Record what has been written to a file. What goes into a pipe is recorded as it passes."""
        if self._is_file:
            # A record that can't be written is missing, and then the child runs again.
            with contextlib.suppress(OSError), open(_AS_A_FILE, "rb") as output, open(self._file, "ab") as record:
                output.seek(self._start)
                record.write(output.read(_MAX_BYTES))

    def close(self) -> None:
        """Let a pipe's reader see its end."""
        if self._tee is not None:
            tree, pid = self._tee
            for descriptor in _descriptors_of_output():
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            # It goes on for as long as a daemon of the script's holds the pipe.
            wait_until(lambda: tree.status(pid) is not None, timeout=2)

    def _start_tee(self, tree: ProcessTree) -> None:
        reading, writing = os.pipe()
        try:
            blocked = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1]
            pid = tree.start_filter(["tee", "-a", str(self._file)], reading, blocked)
            self._tee = tree, pid
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (_MAX_BYTES, _MAX_BYTES))  # Past that, it only passes on.
            for descriptor in _descriptors_of_output():
                os.dup2(writing, descriptor)
        finally:
            os.close(reading)
            os.close(writing)


def _descriptors_of_output() -> list[int]:
    return [number for number in (_OUTPUT, _ERRORS) if output_identity(number) == output_identity(_OUTPUT)]


def _end_of_output() -> bytes:
    try:
        with open(_AS_A_FILE, "rb") as output:
            output.seek(max(0, os.fstat(_OUTPUT).st_size - _MAX_BYTES))
            return output.read()
    except OSError:  # It may only be written.
        return b""
