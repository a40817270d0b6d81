"""The files that an armed process keeps on disk, so that another process can write its crash folder."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import shutil
import struct
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from ....core.rundir.paths import RunPaths
from ....core.system.files import read_from, remove, replacing, try_lock

# The step file has the iteration, whether that is exact, and the number of the next batch's dataset indices.
# Those indices follow, as 64-bit integers.
STEP_HEADER = struct.Struct("=q?q")
BYTES_PER_INDEX = 8
# In the file of requested stacks, this line ends the description of the process.
HEADER_END = "-" * 40 + "\n"

# Two readings of one process's start time differ by less than this many seconds.
_START_TIME_ERROR = 2


class LastStep(NamedTuple):
    """The last completed step that a process wrote down."""

    iteration: int | None
    # If this is False, a few more steps may have been completed.
    is_exact: bool
    next_indices: list[int]


class ProcessRecord:
    """One process's files in a run directory. They outlast its death, and any process may read them."""

    def __init__(self, directory: str | os.PathLike[str], pid: int, host: str | None = None) -> None:
        self.pid = pid
        self.host = platform.node() if host is None else host
        paths = RunPaths(Path(directory).absolute())
        self.path = paths.process_record(self.host, pid)
        self.requested = paths.requested_stacks(self.host, pid)
        self.fatal = self.path / "fatal.txt"
        self.workers = self.path / "workers.txt"
        self.step = self.path / "step"
        self.details = self.path / "details.json"
        self.lock = self.path / "lock"
        self._written_details = ""

    @classmethod
    def all_in(cls, directory: Path) -> list[ProcessRecord]:
        """Return the records in a run directory, of live processes and of dead ones."""
        return [cls(directory, pid, host) for host, pid in RunPaths(directory).process_records()]

    def hold(self) -> IO[bytes]:
        """Take the lock that shows other machines that the owner lives, and return its open file.

        Unlike `flock`, this kind of lock isn't inherited by forked workers, which may outlive the owner.
        """
        file = self.lock.open("ab")
        try_lock(file, inherited=False)
        return file

    def owner_lives(self) -> bool:
        """Return whether the process that keeps this record is still running.

        Never ask this of the record that this process holds, because closing the file would drop its lock.
        """
        # Where the lock can't be opened, the process ID has to decide.
        with contextlib.suppress(OSError), self.lock.open("ab") as file:
            if not try_lock(file, inherited=False):
                return True
        if self.host != platform.node() or self.pid == os.getpid():
            return False
        try:
            process = psutil.Process(self.pid)
            started = self.read_details().get("started", process.create_time())
            is_same_process = abs(process.create_time() - started) < _START_TIME_ERROR  # IDs are used again.
            return is_same_process and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def write_details(self, details: dict[str, Any]) -> None:
        text = json.dumps(details, default=str)
        if text == self._written_details:
            return
        with replacing(self.details, durable=False) as file:
            file.write(text.encode())
        self._written_details = text

    def read_details(self) -> dict[str, Any]:
        try:
            return dict(json.loads(read_from(self.details)))
        except (ValueError, TypeError):  # The machine went down before the file reached the disk.
            return {}

    def read_step(self) -> LastStep:
        try:
            data = self.step.read_bytes()
            iteration, is_exact, count = STEP_HEADER.unpack_from(data)
            indices = struct.unpack_from(f"={count}q", data, STEP_HEADER.size)
        except (OSError, struct.error):  # The process died before its first step.
            return LastStep(None, True, [])
        return LastStep(iteration, is_exact, list(indices))

    def requested_stacks(self) -> str:
        """Return the stacks that SIGUSR2 has written so far."""
        return read_from(self.requested).rpartition(HEADER_END)[2]

    def remove(self, *, with_stacks: bool = False) -> None:
        """Delete the record. Stacks that somebody asked for stay, unless `with_stacks` says that a folder has them."""
        if with_stacks or not self.requested_stacks():
            remove(self.requested)
        shutil.rmtree(self.path, ignore_errors=True)
