"""What a supervisor does about the trainings in its script's other processes."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator, NamedTuple

from ...core.rundir import children, contact, events, journal, workers
from ...core.rundir.channel import STARTUP_FOLDER
from ...core.rundir.paths import RunPaths
from ...core.rundir.record import RunRecord
from ...core.rundir.totals import Totals
from ...core.rundir.units import shown
from ...core.source.launching import needs_supervisor
from ...core.source.shell import PYTHON, SHELLS
from ...core.system.files import anonymous_file_of, open_files
from ...core.system.processes import name_of, proc_text, wait_until
from . import retracing, trials
from .naming import command_of
from .processes import GRACE, ProcessTree, WorkMeter, send
from .products import Products

if TYPE_CHECKING:
    from psutil import Process

# Seconds that a Python in the background gets to import Chainer, and seconds that it may be idle meanwhile.
_LONGEST_START = 60.0
_LONGEST_IDLE_START = 2.0
# Seconds that it may be idle between importing Chainer and its first training.
_LONGEST_IDLE_SETUP = 30.0
_SECONDS_BETWEEN_LOOKS = 2.0


class LiveChild(NamedTuple):
    """A process that holds a child's run directory: the child's supervisor, or its training."""

    process: Process
    directory: Path
    is_supervisor: bool


class Unfinished(NamedTuple):
    """The reason why a job that came to its end hasn't finished."""

    outcome: events.Outcome
    reason: str


class Family:
    """The children of one supervised script, and the workers in which it trains without a guard."""

    def __init__(self, directory: Path, tree: ProcessTree) -> None:
        self._directory = directory
        self._inside = os.path.join(os.path.realpath(RunPaths(directory).children), "")
        self._tree = tree
        self._told_to_stop: set[Process] = set()
        self._dead_workers: list[str] = []
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def begin(self) -> None:
        """Get ready for a start of the script."""
        children.begin_numbering(self._directory)
        self._dead_workers.clear()

    @property
    def has_lost_workers(self) -> bool:
        return bool(self._dead_workers)

    def live(self, *, spare_detached: bool = False) -> list[LiveChild]:
        """Return the children that are running on this machine, at any depth."""
        members = self._tree.attached_members() if spare_detached else self._tree.members()
        holders = filter(None, map(held_directory, members))
        return [child for child in holders if str(child.directory).startswith(self._inside)]

    def is_training(self) -> bool:
        """Return whether a child that has begun to train is running."""
        return any(RunPaths(child.directory).trainer_lock.exists() for child in self.live())

    def has_running_python(self) -> bool:
        """Return whether a child is running, including one that hasn't yet taken its directory."""
        return bool(self.live()) or any(map(self._may_become_child, self._tree.members()))

    def stop(self, script_pid: int) -> None:
        """Have each child save and end."""
        self._stop(self.live(), script_pid)

    def interrupt(self, script_pid: int) -> None:
        """Pass Ctrl-C on to the children, in case it was sent to us alone.

        A child gets a request instead of the signal, since a second Ctrl-C would make it leave without saving.
        """
        live = self.live()
        for process in in_stopping_order(live, self._tree.members()):
            if process.pid != script_pid and proc_text(process.pid, "comm").strip() in SHELLS:
                send(process, signal.SIGINT)
        for child in live:
            if child.is_supervisor:
                with contextlib.suppress(OSError):  # It has just ended.
                    contact.send(child.directory, "stop")

    def end(self, sleep: Callable[[float], None], *, spare_detached: bool = False) -> dict[int, str]:
        """After the script's end, stop the children and wait until they have saved. Return their names by pid."""
        deadline = time.monotonic() + GRACE
        names = {}
        while live := self.live(spare_detached=spare_detached):
            supervisors = [child.process for child in live if child.is_supervisor]
            # A supervisor keeps its own time limits. A training whose supervisor was killed has only ours.
            if time.monotonic() > deadline and not supervisors:
                break
            names.update({process.pid: name_of(process) for process in supervisors if process.pid not in names})
            self._stop(live, script_pid=0)
            sleep(0.1)
        return names

    def wait_for_background(self, pause: Callable[[float], bool]) -> None:
        """Wait for the trainings that the script has left running, as `nohup python train.py &` does.

        A child that hasn't begun to train may be a server, which never ends. It is waited for only while it looks
        like a set-up. `pause` sleeps, and returns False once the run is told to stop.
        """
        meter = WorkMeter(self._tree)
        meter.was_busy()
        has_said = False
        trained_at = busy_at = time.monotonic()
        # A subshell needs a moment to start its next command.
        while self._has_leftovers() and wait_until(self.has_running_python, 1.0, pause=0.1) and pause(0.5):
            now = time.monotonic()
            uses_chainer = any(RunPaths(child.directory).record.exists() for child in self.live())
            if uses_chainer and not has_said:
                has_said = True
                journal.say("the script has ended. Waiting for the Python that it left running in the background.")
            if meter.was_busy():
                busy_at = now
            if self.is_training():
                trained_at = busy_at = now
            if now - busy_at > (_LONGEST_IDLE_SETUP if uses_chainer else _LONGEST_IDLE_START):
                return
            if not uses_chainer and now - trained_at > _LONGEST_START:
                return

    def keep_products(self) -> None:
        """Keep the files of children that were killed outright, before the script can remove them."""
        for directory in children.descendants(self._directory):
            Products(directory).keep()

    def drop_products(self) -> None:
        for directory in children.descendants(self._directory):
            Products(directory).drop()

    def notice_dead_workers(self) -> None:
        """Record a fault for each unguarded training that has died since the last call."""
        for pid, failure in workers.take_deaths(self._directory):
            from ...diagnostics.catalogue import diagnose_kind
            from ...diagnostics.faults.recording import record_fault

            death = f"the training in process {pid} {failure or 'was killed or crashed'}"
            self._dead_workers.append(death)
            kind = "user-error" if failure else "native-crash"
            record_fault(diagnose_kind(kind, f"{death[0].upper()}{death[1:]}."), "it can't be restarted")

    def notice_unguarded_pythons(self, now: float) -> None:
        """Warn of a training script that was started in a way that keeps the guard out."""
        if now < self._next_look:
            return
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        for process in self._tree.members():
            if _has_lost_the_guard(process):
                name = name_of(process)
                events.warning(
                    f"{name} runs WITHOUT the guard, since it was started with another PYTHONPATH. Nothing in it is "
                    "saved or repaired. Add to that variable instead, as in PYTHONPATH=.:$PYTHONPATH.",
                    once=name,
                )

    def unfinished(self) -> Unfinished | None:
        """Return what keeps the job from counting as finished, though its script has ended well."""
        if self._dead_workers:
            return Unfinished("failed", self._dead_workers[0])
        if trial := trials.passed_over(self._directory):
            return Unfinished(
                "failed",
                f"it never came back to the unfinished trial in {shown(trial)}. If it skips the trials that it finds "
                "done, an EARLIER trial's results now stand in that one's place. Remove them, and give each trial its "
                "own command, as in `TRIAL=$i python ...`. If that trial is no longer wanted, remove its folder",
            )
        running = {child.directory for child in self.live()}
        return min(_unfinished_children(self._directory, running), default=None)  # "failed" comes first.

    def warn_of_forgotten(self) -> None:
        """Name the unfinished children of an earlier command that the script hasn't started again."""
        started = children.started(self._directory)
        for directory in children.directories(self._directory):
            record = RunRecord.read(directory)
            if directory not in started and record is not None and not record.finished:
                command = command_of(record)
                message = (
                    f"`{command}` had NOT finished, and this time the script didn't start it with that "
                    f"command. To finish it: chainer-guard run --dir {shlex.quote(shown(directory))} {command}"
                )
                if _outcome_in(directory) == "failed":  # The user has probably mended its command.
                    events.warning(message)
                else:
                    retracing.report(message)

    def _stop(self, live: list[LiveChild], script_pid: int) -> None:
        """Signal the children's supervisors and the processes above them, each of them once."""
        for process in in_stopping_order(live, self._tree.members()):
            if process.pid != script_pid and process not in self._told_to_stop:
                self._told_to_stop.add(process)
                send(process, signal.SIGTERM)

    def _has_leftovers(self) -> bool:
        return len(self._tree.members()) > len(self._tree.writers())

    def _may_become_child(self, process: Process) -> bool:
        """Return whether a Python is still starting. A fork of the script has the same command, but has our files."""
        return _may_train(process) and not anonymous_file_of(process.pid, "chainer-guard")


def _unfinished_children(parent: Path, running: set[Path]) -> Iterator[Unfinished]:
    for directory in children.started(parent):
        record = RunRecord.read(directory)
        if record is None or record.finished or directory.resolve() in running:
            continue
        outcome = _outcome_in(directory)
        if outcome == "finished":  # It has left its own children running in the background.
            yield from _unfinished_children(directory, running)
        elif outcome == "failed":
            yield Unfinished("failed", f"`{command_of(record)}` failed. The same command tries it again")
        else:
            yield Unfinished("stopped", f"`{command_of(record)}` was stopped early. The same command resumes it")


def in_stopping_order(live: list[LiveChild], members: list[Process]) -> list[Process]:
    """Return the children's supervisors, each after the members that it descends from.

    Those, such as a subshell or `xargs`, must be stopped first. Otherwise they would go on to their next command,
    with the child's unfinished results.
    """
    ordered = []
    for child in live:
        if child.is_supervisor:
            ordered += [process for process in reversed(_ancestors(child.process)) if process in members]
            ordered.append(child.process)
    return list(dict.fromkeys(ordered))


def held_directory(process: Process) -> LiveChild | None:
    """Return the run directory whose lock a process has open."""
    for file in map(Path, open_files(process.pid).values()):
        paths = RunPaths(file.parent)
        if file.name in (paths.supervisor_lock.name, paths.trainer_lock.name):
            return LiveChild(process, paths.directory, is_supervisor=file == paths.supervisor_lock)
    return None


def _outcome_in(directory: Path) -> str | None:
    try:
        return Totals.of(directory).outcome
    except OSError:  # The child was killed before it had a journal.
        return None


def _ancestors(process: Process) -> list[Process]:
    import psutil

    try:
        return process.parents()
    except psutil.Error:  # It has just ended.
        return []


def _may_train(process: Process) -> bool:
    import psutil

    try:
        program, *words = process.cmdline() or [""]
        return PYTHON.fullmatch(os.path.basename(program)) is not None and needs_supervisor(words, process.cwd())
    except psutil.Error:  # It has just ended.
        return False


def _has_lost_the_guard(process: Process) -> bool:
    import psutil

    try:
        environment = process.environ()
        if not environment or STARTUP_FOLDER in environment.get("PYTHONPATH", "") or not _may_train(process):
            return False
        return any("numpy" in region.path for region in process.memory_maps())
    except (psutil.Error, OSError):  # It has just ended, or is another user's.
        return False
