"""All that passes between the supervisor and its child.

The files are anonymous, so a full disk doesn't matter and nothing is left behind. The child opens them through /proc
rather than inheriting them, which lets a script close its descriptors or `exec` itself.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import signal
import sys
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from ..system.files import anonymous_file, anonymous_file_of
from ..system.signals import ask
from . import heartbeat

VARIABLE = "CHAINER_GUARD_RUN"
SCRIPT_PID = "CHAINER_GUARD_SCRIPT_PID"
STARTUP_FOLDER = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3, "startup", "site"))
# These send a spawned worker its first data, to which the script adds its own under the name VARIABLE.
SPAWNING_MODULES = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn", "loky.backend.spawn")


class ChildConfig(NamedTuple):
    """What a supervisor tells the process that it starts, through the environment."""

    directory: str
    run_id: str
    seed: int
    fresh: bool
    resume: str | None
    every: float | None
    keep: int | None
    tolerate: Sequence[str]
    launched: bool
    """Whether a launcher such as mpiexec starts several ranks."""
    token: str
    """A word that is the same in every process that descends from one supervisor."""
    files: dict[str, str]
    rehearse: bool
    """Whether the script is to kill itself once in this start."""
    # The rest is for the Pythons that the script starts, which supervise themselves in the same way.
    max_restarts: int
    hang_timeout: float | None
    rehearse_children: bool
    folder: str
    """The working directory in which the script started."""
    variables: list[int]
    """A checksum of each environment variable that the script started with."""
    output: list[int] | None
    """The identity of the script's standard output."""

    @classmethod
    def received(cls) -> ChildConfig:
        return cls(**json.loads(os.environ[VARIABLE]))

    def reaches_supervisor(self) -> bool:
        """Return whether `files` lead to our supervisor.

        On another machine, or after the supervisor's death, the same paths may be another process's files.
        """
        try:
            return self.token in os.readlink(self.files["cells"])
        except OSError:
            return False

    def is_training(self) -> bool:
        """Return whether the script is in a step, an extension or a save, as far as this machine can see."""
        if not self.reaches_supervisor():
            return False
        cells = memoryview(Path(self.files["cells"]).read_bytes()).cast("q")
        return cells[heartbeat.PHASE] != heartbeat.SETUP

    def environment(self) -> dict[str, str]:
        return {
            SCRIPT_PID: "",
            VARIABLE: json.dumps(self._asdict()),
            "CHAINER_GUARD_PYTHON": f"{sys.prefix} {sys.hexversion}",
            "PYTHONPATH": with_startup_folder(os.environ.get("PYTHONPATH", "")),
        }


class Uncaught(NamedTuple):
    """The child's account of the exception that ends it."""

    diagnosis: dict[str, Any]
    findings: str
    """What to tell the user of its crash folder, should the run end here."""
    gpu: int | None
    """The GPU that was current."""
    visible: str | None
    """CUDA_VISIBLE_DEVICES, which the script may have set."""
    extension: str | None = None
    """The extension that raised the exception."""
    is_bug: bool = False
    """Whether its class points to a mistake in the code, rather than to an accident."""


def with_startup_folder(python_path: str) -> str:
    """Return a PYTHONPATH that begins with the folder through which the guard enters a Python."""
    if python_path.split(os.pathsep)[0] == STARTUP_FOLDER:
        return python_path
    return os.pathsep.join(filter(None, [STARTUP_FOLDER, python_path]))


def variable_checksum(name: str, value: str) -> int:
    return zlib.crc32(os.fsencode(f"{name}={value}"))


def output_identity(descriptor: int) -> list[int] | None:
    """Return numbers that are the same for all descriptors of one file, pipe or terminal. None if it is closed."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return [status.st_dev, status.st_ino]


def is_mpi_rank() -> bool:
    """Return whether this process is one of several that `mpiexec` has started."""
    return mpi_size() != "1"


def mpi_size() -> str:
    return os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or "1"


def stack_signal() -> int:
    """Return the signal that asks the script where it is. Scripts have their own uses for SIGUSR1 and SIGUSR2."""
    return signal.SIGRTMIN + 11


class ChildChannel:
    """The supervisor's end, which lasts through restarts. `reset` readies it for a new child."""

    def __init__(self, token: str) -> None:
        self._signals, signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._name = f"chainer-guard-{token}"
        self._files = {name: anonymous_file(self._name) for name in ("cells", "fault", "stack")}
        self._files["signals"] = signals_in
        os.write(self._files["cells"], bytes(heartbeat.SIZE))
        self.cells = memoryview(mmap.mmap(self._files["cells"], heartbeat.SIZE)).cast("q")

    def paths(self) -> dict[str, str]:
        return {name: f"/proc/{os.getpid()}/fd/{descriptor}" for name, descriptor in self._files.items()}

    def reset(self) -> None:
        for cell in range(heartbeat.FURTHEST_TRAINER):
            self.cells[cell] = 0
        os.ftruncate(self._files["fault"], 0)
        self.signals_handled()

    def signals_handled(self) -> bytes:
        """Return the numbers of the signals that have reached the child's Python since the last call."""
        try:
            return os.read(self._signals, 1 << 16)
        except BlockingIOError:
            return b""

    def fault(self) -> Uncaught | None:
        """Return the script's uncaught exception. Among ranks, it is the one that came first."""
        if size := os.fstat(self._files["fault"]).st_size:
            with contextlib.suppress(ValueError):  # It is being written.
                return Uncaught(*json.loads(os.pread(self._files["fault"], size, 0).partition(b"\n")[0]))
        return None

    def stack(self) -> list[str]:
        """Return the frames of the script's main thread, innermost first. This works while the GIL is held."""
        pid = self.cells[heartbeat.PID]
        if not anonymous_file_of(pid, self._name):  # It has no handler yet, or the pid is now another's.
            return []
        os.ftruncate(self._files["stack"], 0)
        text = ask({pid: Path(self.paths()["stack"])}, stack_signal(), timeout=1).get(pid, "")
        return [line.strip() for line in text.splitlines() if line.startswith("  ")]
