"""Keeps a worker's file calls intercepted, so that they are recorded or staged as the script's own are.

    with multiprocessing.Pool() as pool:
        pool.map(convert_and_append_to_list, names)

In the first start, the workers report their changes: see `workers.py`. In a restart that is catching up, they share the
script's stage, so the list is built in a draft, and the real one isn't doubled. When the script arrives, they go on
with the real files. The guard's own forks, such as loaders, share the stage but report nothing.

A forked worker inherits the script's `Restart`. One that is spawned, as joblib's are, gets a copy of it among the data
that `multiprocessing` sends to every new process. A fork server is a spawned worker while it imports its modules.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from types import FrameType
from typing import Any, Iterator, NamedTuple

from ...core.patches import Patch, Stock, wrap
from ...core.rundir import outputs
from ...core.rundir.channel import SPAWNING_MODULES, STARTUP_FOLDER, VARIABLE
from . import interception
from .command_lines import CommandLine
from .restart import Restart
from .script_files import ScriptFiles
from .workers import WorkerReporter

# The name under which `multiprocessing` prepares the data for a fork server.
_FORK_SERVER = "ignore"


class Briefing(NamedTuple):
    """What a spawned process is told about the script's files."""

    copy: bytes | None
    """The pickled arguments of its `ScriptFiles`. The guard's own loaders get none."""
    logs: set[str]
    """The files that it mustn't empty while it imports the script."""


class Forks:
    """Prepares the script for each new worker, and then the worker itself.

    Our lock isn't held across a fork. A thread that waited for it could hold a lock that the fork needs, such as the
    import lock or that of `logging`.
    """

    def __init__(self, files: ScriptFiles) -> None:
        self.files = files
        self._forking = threading.local()

    @property
    def _restart(self) -> Restart:
        return self.files.restart

    def install(self) -> None:
        parts = [wrap(f"{module}:get_preparation_data", self._spawning) for module in SPAWNING_MODULES]
        parts.append(interception.intercept("os:system", self._system, in_workers=True))
        parts.append(wrap("subprocess:Popen._execute_child", self._starting_command))
        Patch("workers", True, parts).install()
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def _system(self, stock: Stock, /, command: Any) -> Any:
        self._before_command(command)
        return stock(command)

    def _starting_command(self, stock: Stock) -> Stock:
        def execute_child(process: object, words: Any, *rest: Any) -> None:
            if interception.starter_of_command(sys._getframe(1)) is not None:
                self._before_command(words)
            stock(process, words, *rest)

        return execute_child

    def _before_command(self, words: object) -> None:
        if not interception.is_in_worker:
            return
        with interception.lock:
            stage = self._restart.stage
            if stage is not None:
                stage.lend_drafts()
            if self.files.reporter is not None:
                line = CommandLine(words)
                self.files.reporter.before_command(line.name, is_on_stage=stage is not None)
                if line.may_compress():
                    self.files.reporter.separate_links()

    def _spawning(self, stock: Stock) -> Stock:
        def get_preparation_data(name: str, *arguments: Any, **options: Any) -> Any:
            import pickle  # Only a script that spawns needs it.

            caller = interception.responsible(sys._getframe(1))
            if not (interception.is_active or interception.is_in_worker):
                return stock(name, *arguments, **options)
            briefing = self._brief(caller)
            data = stock(name, *arguments, **options)
            if briefing.copy is None and not briefing.logs:
                return data
            if name == _FORK_SERVER:
                self._leave_for_fork_server(pickle.dumps(briefing), data["sys_path"])
                return data
            return {**data, VARIABLE: pickle.dumps(briefing)}

        return get_preparation_data

    def _brief(self, caller: FrameType | None) -> Briefing:
        import pickle  # Only a script that spawns needs it.

        restart = self._restart
        if interception.is_guards(caller):
            with interception.lock:
                return Briefing(None, restart.files_of_resumed_training())
        with interception.lock:
            self._prepare(interception.asking_script(caller) or caller, is_scripts=True)
        with interception.lock:
            if STARTUP_FOLDER not in os.environ.get("PYTHONPATH", ""):
                restart.irreversible.note(
                    "the script has replaced PYTHONPATH, so its spawned workers have run without the guard. What they "
                    "do to files can't be seen or undone, so check those for missing or repeated rows."
                )
            copy = pickle.dumps((restart, self.files.run_directory, self.files.untracked))
            return Briefing(copy, restart.files_of_resumed_training() if restart.stage is None else set())

    def _leave_for_fork_server(self, briefing: bytes, search_path: list[str]) -> None:
        """Name a file with the briefing in the server's `sys.path`, since it is sent no other data."""
        file = self._restart.workers.folder / f"{os.getpid()}.{VARIABLE}"
        with contextlib.suppress(OSError):  # The disk is full, which the ledger reports.
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(briefing)
            search_path.append(str(file))

    def _before_fork(self) -> None:
        caller = interception.responsible(sys._getframe().f_back)
        self._forking.is_scripts = not interception.is_guards(caller)
        self._forking.position = None
        if interception.is_active or interception.is_in_worker:
            with interception.lock:
                self._forking.position = self._prepare(caller, is_scripts=self._forking.is_scripts)

    def _prepare(self, caller: FrameType | None, *, is_scripts: bool) -> int | None:
        """Get ready for a new worker. Return its place in the stage's log, if there is a stage."""
        restart = self._restart
        if is_scripts and interception.is_active:
            restart.before_outside_work()
            restart.note_activity(caller)
            if restart.may_train:
                restart.open_files.catch_up()
                restart.workers.before_starting()
                restart.ledger.flush()
        if restart.stage is None:
            return None
        interception.lock.among_processes = self._turn_on_the_stage
        return restart.stage.share()

    def _after_fork(self) -> None:
        restart = self._restart
        if "tempfile" in sys.modules:
            # A thread holds this while it looks for the temporary folder, and may have been waiting for our lock.
            vars(sys.modules["tempfile"])["_once_lock"] = threading.Lock()
        outputs.tracker = outputs.Tracker()
        restart.ledger.is_muted = True
        restart.open_files.leave_to_the_script()
        if restart.stage is not None and self._forking.position is not None:
            restart.stage.join(self._forking.position)
        self.begin_worker(is_scripts=self._forking.is_scripts)

    def begin_worker(self, *, is_scripts: bool) -> None:
        restart = self._restart
        if is_scripts and restart.may_train:
            self.files.reporter = WorkerReporter(restart.workers, restart.history, restart.set_up)
            restart.open_files.report_append = self.files.reporter.before_append
        if restart.stage is not None:
            restart.stage.share()
            interception.lock.among_processes = self._turn_on_the_stage
        interception.is_in_worker = restart.stage is not None or self.files.reporter is not None
        if is_scripts and interception.is_in_worker:
            with interception.lock:
                if restart.stage is not None:
                    restart.stage.note_worker()
            _watch_worker(self.files)

    @contextlib.contextmanager
    def _turn_on_the_stage(self) -> Iterator[None]:
        restart = self._restart
        stage = restart.stage
        if stage is None:
            interception.lock.among_processes = None
            yield
            return
        with stage.turn(restart.caches.used):
            if stage.has_ended:
                restart.stage = None
                with contextlib.suppress(OSError):  # The working directory was a draft, and has gone with the stage.
                    os.chdir(stage.true_path(os.getcwd()))
            yield


def _watch_worker(files: ScriptFiles) -> None:
    def stepping(stock: Stock) -> Stock:
        def update(*arguments: Any, **options: Any) -> Any:
            if files.reporter is not None:
                with interception.lock:
                    files.reporter.stop()
            return stock(*arguments, **options)

        return update

    Patch("a worker's steps", True, [wrap("chainer.optimizer:GradientMethod.update", stepping)]).install()
