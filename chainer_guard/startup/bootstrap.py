"""Prepares each Python of a run before its script starts. It imports neither Chainer nor NumPy.

A Python has one of three parts:

- The script's own process, which the supervisor has started, gets the repairs and the whole guard.
- A child that runs another script of the project's, as `python train.py` in a shell script does, becomes the
  supervisor of that script. One that plainly trains nothing is only seeded and repaired.
- Any other Python gets the repairs. If it trains, it says that it isn't guarded. A spawned worker's files are
  recorded with the script's.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import mmap
import os
import signal
import sys
from pathlib import Path
from typing import Any, Callable, Iterator

from ..core import hooks
from ..core.patches import Patch, wrap
from ..core.rundir import heartbeat, journal, supervision
from ..core.rundir.channel import SCRIPT_PID, SPAWNING_MODULES, VARIABLE, ChildConfig, is_mpi_rank, stack_signal
from ..core.rundir.paths import RunPaths
from ..core.source import launching, notebooks, ownership, shell
from ..legacy import cpu
from ..recovery.replay import entropy
from . import determinism, guarded_classes, inheriting, one_liners, repairs, uncaught, unguarded

_RANK = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_until_exit = contextlib.ExitStack()


def start() -> None:
    program = os.environ.pop(shell.PROGRAM_VARIABLE, "")
    if sys.argv[0] == "-c":
        one_liners.prepare(_own_arguments(), program)
    elif program and sys.argv[0] in ("", "-"):
        one_liners.prepare_standard_input(program)
    config = ChildConfig.received()
    # The first Python to come is the script's. Those that inherit its pid are its workers and subprocesses.
    os.environ[SCRIPT_PID] = os.environ.get(SCRIPT_PID) or str(os.getpid())
    is_the_script = os.environ[SCRIPT_PID] == str(os.getpid())
    rank = _rank() if config.launched else 0
    childs_seed = None if is_the_script else _start_as_child(config)
    if childs_seed is None:
        seeds = entropy.install((config.seed + rank) % 2**32, whole_process=is_the_script)
    else:
        seeds = entropy.install(childs_seed, whole_process=True)
    repairs.install()
    cpu.install_if_requested(ownership.is_repaired_file)
    determinism.install()
    guarded_classes.install()
    unguarded.install(config, is_guarded=is_the_script)
    if notebooks.is_notebook(sys.argv[0]):
        from . import notebook

        notebook.prepare(os.path.abspath(sys.argv[0]))
    if is_the_script:
        _guard(config, rank, seeds)
    else:
        hooks.after_import("chainer", _register_worker)
        parts = [wrap(f"{module}:prepare", _joining) for module in SPAWNING_MODULES]
        parts.append(wrap("multiprocessing.forkserver:main", _serving_forks))
        Patch("spawned worker", True, parts).install()


def _serving_forks(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap a fork server's main function, so that its imports' changes to files are recorded as a worker's are."""

    def main(*arguments: Any, **options: Any) -> None:
        search_path = options.get("sys_path") or [""]
        if search_path[-1].endswith(VARIABLE):
            with _standard_modules_first():
                from ..recovery.replay import starting

                starting.join_as_fork_server(Path(search_path.pop()).read_bytes())
        stock(*arguments, **options)

    return main


def _own_arguments() -> list[str]:
    """Return all that follows `python` in this process's command. `sys.argv` lacks Python's own options."""
    return [os.fsdecode(word) for word in Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]]


def _joining(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap the function with which a spawned worker begins, so that its files are recorded as the script's are."""

    def prepare(data: dict[str, Any], *arguments: Any, **options: Any) -> None:
        spared_logs: set[str] = set()
        if VARIABLE in data:
            with _standard_modules_first():
                from ..recovery.replay import starting

                spared_logs = starting.join(data[VARIABLE])
        stock(data, *arguments, **options)
        spared_logs.clear()

    return prepare


@contextlib.contextmanager
def _standard_modules_first() -> Iterator[None]:
    """Surround an import of ours, since a file of the project's may have a standard module's name."""
    sys.path[:0] = ownership.STANDARD_PATH
    try:
        yield
    finally:
        del sys.path[: len(ownership.STANDARD_PATH)]


def _start_as_child(job: ChildConfig) -> int | None:
    """Become a supervisor and never return, if this Python is a child that may train.

    Return the seed of a child that can't train, such as a script that splits the data. Return None for a Python that
    is no child.
    """
    arguments = _own_arguments()
    written = one_liners.as_written(arguments)
    if job.launched or is_mpi_rank() or not launching.runs_the_project(written, os.curdir):
        return None
    if job.is_training():  # What a step or an extension starts is part of that training, and is redone with it.
        return None
    words = shell.without_python_options(written)
    if launching.needs_supervisor(written, os.curdir):
        from ..recovery.supervisor import child

        repairs.choose_for_child(words)
        child.become_supervisor(job, arguments, words, repairs.settle)
    from ..recovery.supervisor import naming

    try:
        return naming.take_tool_seed(words, job)
    except OSError:  # The disk is full, which is no reason to keep the script from running.
        return None


def _guard(config: ChildConfig, rank: int, seeds: entropy.EntropySource) -> None:
    from ..diagnostics.watchers.mistakes import prediction
    from ..recovery.replay import starting

    prediction.watch()
    inheriting.install()
    is_near = config.reaches_supervisor()
    if is_near and rank == 0:
        _start_heartbeat(config.files)
    supervised = _supervise(config, rank, config.files["fault"] if is_near else os.devnull)
    own = RunPaths(RunPaths(supervised.directory).rank(rank))
    starting.install(own, supervised, seeds, config.token, is_rank=config.launched)
    if config.launched:
        from ..diagnostics.faults import mpi_exit

        mpi_exit.abort_on_uncaught_exception()


def _rank() -> int:
    return next((int(os.environ[name]) for name in _RANK if os.environ.get(name, "").isdigit()), 0)


def _start_heartbeat(files: dict[str, str]) -> None:
    with open(files["cells"], "r+b") as file:
        heartbeat.attach(memoryview(mmap.mmap(file.fileno(), heartbeat.SIZE)))
    faulthandler.register(stack_signal(), os.open(files["stack"], os.O_WRONLY | os.O_APPEND), all_threads=False)
    heartbeat.cells[heartbeat.PID] = os.getpid()
    signals = os.open(files["signals"], os.O_RDWR | os.O_NONBLOCK)  # With a reader of our own, the pipe never breaks.
    signal.set_wakeup_fd(signals, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=functools.partial(_detach_heartbeat, signals))
    Patch("prompts", True, [wrap("builtins:input", _noting_prompts)]).install()
    hooks.after_import("chainer", _note_chainer)


def _supervise(config: ChildConfig, rank: int, fault_file: str) -> supervision.Supervision:
    from ..diagnostics.watchers import crash

    supervised = supervision.Supervision(
        directory=Path(config.directory),
        run_id=config.run_id,
        fresh=config.fresh,
        resume=Path(config.resume) if config.resume else None,
        every=config.every,
        keep=config.keep,
        tolerate=config.tolerate,
        rehearse=config.rehearse,
        restarts=config.max_restarts > 0,
    )
    supervision.install(supervised)
    own = RunPaths(supervised.directory).rank(rank)
    _until_exit.enter_context(journal.opened(own, lambda: heartbeat.cells[heartbeat.ITERATION]))
    _until_exit.enter_context(crash.armed(own))
    uncaught.install(own, fault_file)
    return supervised


def _detach_heartbeat(signals: int) -> None:
    """Give a fork cells of its own, since what it does is no sign of the script's life."""
    heartbeat.attach(memoryview(bytearray(heartbeat.cells)))
    if (found := signal.set_wakeup_fd(-1)) != signals:
        signal.set_wakeup_fd(found)


def _noting_prompts(ask: Callable[..., str]) -> Callable[..., str]:
    """Wrap `input`, since a script that waits for an answer isn't hung."""

    def input(*prompt: object) -> str:
        heartbeat.cells[heartbeat.PROMPTS] += 1
        try:
            return ask(*prompt)
        finally:
            heartbeat.cells[heartbeat.PROMPTS] -= 1
            heartbeat.pulse()

    return input


def _note_chainer(_: object) -> None:
    heartbeat.cells[heartbeat.USES_CHAINER] = 1


def _register_worker(_: object) -> None:
    from ..diagnostics.watchers import crash

    crash.register_worker()
