"""Puts the parts of this package between the script and the system, before the script runs."""

from __future__ import annotations

import atexit
import os
import sys
from types import TracebackType

from ...core.patches import Patch, Stock
from ...core.rundir import journal, outputs
from ...core.rundir.paths import RunPaths
from ...core.rundir.supervision import Supervision
from . import clock, commands, file_calls, forks, inputs, interception, libraries, stdin, studies, unseen
from .entropy import EntropySource
from .restart import Restart
from .script_files import ScriptFiles, shared_folders

_worker: forks.Forks | None = None
"""Follows the files of this process, if it is a spawned worker."""


def install(paths: RunPaths, supervision: Supervision, seeds: EntropySource, command: str, *, is_rank: bool) -> None:
    """Record what the script gets from outside and does to its files, and in a restart, repeat that.

    `command` is a token that is unique to this `chainer-guard run`. An MPI rank can't start itself again, so it is
    shown no caches.
    """
    journal.keep_console()
    restart = Restart.open(paths, supervision, may_relaunch=not is_rank)
    outputs.tracker = restart
    if restart.ledger.rows_of("study"):
        # The study's database has the earlier trials, so a sampler that repeated its draws would repeat those.
        seeds.vary("optuna", len(restart.ledger.rows_of("study")))
    files = ScriptFiles(restart, str(supervision.directory), shared_folders())
    restart.stdin.note_command(command)
    clock.install(restart.clock)
    inputs.install(restart.inputs, restart.caches)
    stdin.install(restart.stdin, restart.inputs)
    forks.Forks(files).install()  # Before `commands`, whose functions have to be the ones that the script calls.
    commands.install(restart.commands)
    file_calls.install(files, restart.stdin)
    libraries.install(files)
    studies.install(restart)
    unseen.install(restart.unseen_files)
    _follow_to_the_end(restart)


def join(data: bytes) -> set[str]:
    """Make a spawned process one of the script's workers. `data` is the briefing that `forks.py` has sent it.

    Return the logs that are kept from being emptied. Clear that set when the process has imported the script.
    """
    import pickle  # Only a spawned worker needs it.

    interception.deactivate()
    briefing: forks.Briefing = pickle.loads(data)
    if briefing.copy is not None:
        _begin_worker(*pickle.loads(briefing.copy))
    reporter = None if _worker is None else _worker.files.reporter
    file_calls.keep_from_emptying(briefing.logs, reporter)
    return briefing.logs


def join_as_fork_server(data: bytes) -> None:
    """Make a fork server a worker until its first fork, by when it has imported its modules."""
    logs = join(data)

    def leave() -> None:
        logs.clear()
        interception.is_in_worker = False
        if _worker is not None:
            _worker.files.reporter = None
            _worker.files.restart.stage = None

    os.register_at_fork(before=leave)


def _begin_worker(restart: Restart, run_directory: str, untracked: tuple[str, ...]) -> None:
    global _worker
    restart.open_files.leave_to_the_script()
    if _worker is None:
        files = ScriptFiles(restart, run_directory, untracked)
        file_calls.install(files, None)
        libraries.install(files)
        _worker = forks.Forks(files)
        _worker.install()
    else:  # It has inherited the fork server's intercepted functions.
        _worker.files.change_to(restart)
    _worker.begin_worker(is_scripts=True)


def _follow_to_the_end(restart: Restart) -> None:
    show_exception = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if interception.is_active and isinstance(error, Exception) and error is getattr(sys, "last_value", None):
            restart.relaunch_without_cache()
        show_exception(kind, error, traceback)

    def exit_at_once(stock: Stock, /, status: int) -> None:
        if status == 0:
            restart.at_exit()
        stock(status)

    sys.excepthook = excepthook
    Patch("exit", True, [interception.intercept("os:_exit", exit_at_once)]).install()
    atexit.register(restart.at_exit)
