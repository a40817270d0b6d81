"""Runs the script until it finishes, is told to stop, or can't be helped."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...core.rundir import children, events, heartbeat, journal
from ...core.rundir.channel import ChildChannel, ChildConfig, output_identity, variable_checksum
from ...core.rundir.contact import Contact
from ...core.rundir.paths import RunPaths
from ...core.system.files import remove
from ..replay import ending as records
from . import leftovers, naming, retracing, shell_job
from .attempt import Attempt, ExitInfo
from .family import Family
from .notifying import Notifier
from .options import RunOptions
from .processes import ProcessTree, end_all, wait_for_end
from .runs import Run
from .signals import Signals
from .summary import Summary
from .watchdog import Timeouts

if TYPE_CHECKING:
    from ...diagnostics.catalogue import Diagnosis
    from .policy import Decision, Policy

# Seconds that the last checkpoint may take to write, before `run` leaves its writer behind.
_LONGEST_WRITE = 3600.0


class Ending(NamedTuple):
    """How a command ends."""

    outcome: events.Outcome
    status: int
    last: ExitInfo
    """How the script's last start ended."""


class Supervisor:
    """One `run` command. It owns the run directory and every process of the run until `supervise` returns."""

    def __init__(self, options: RunOptions, run: Run) -> None:
        self._options = options
        self._run = run
        self._token = os.urandom(8).hex()
        self._channel = ChildChannel(self._token)
        self._signals = Signals(self._channel, options.terminate)
        self._tree = ProcessTree(self._token)
        self._family = Family(run.directory, self._tree)
        self._timeouts = Timeouts(options.hang_timeout, has_trained_before=bool(run.paths.checkpoints()))
        self._summary = Summary(run.paths)
        self._contact = Contact(run.directory, ("stop",))
        self._notifier = Notifier(options.notify, self._tree, run.title)
        self._is_shell_script = options.is_shell_script
        self._jobs_output = output_identity(1)
        self._reason = ""
        # What to say of the files that a shell script has destroyed for good by running again.
        self._loss: str | None = None
        self._ended_by_us: dict[int, str] = {}
        self._has_trained = False
        self._rehearses = False
        self._was_asked_to_stop = False
        self._restarts = 0

    def supervise(self) -> Ending:
        cells = self._channel.cells
        with journal.opened(self._run.directory, lambda: cells[heartbeat.ITERATION]):
            self._begin()
            ending = self._keep_alive()
            if self._ended_by_us:
                names = ", ".join(f"{name} (pid {pid})" for pid, name in self._ended_by_us.items())
                journal.say(f"ended what the script left running: {names}")
            self._wait_for_writers()
            has_children = bool(children.directories(self._run.directory))
            if ending.outcome == "finished":
                self._family.warn_of_forgotten()
                retracing.check_children(self._run.directory)
                self._finish()
                if self._run.record.finished:
                    records.discard(self._run.directory)
                if self._is_rehearsing() and self._is_guarding() and not has_children:
                    events.warning("nothing was rehearsed: no training was long enough to be saved and then killed.")
            line = self._summary.close(ending.outcome, ending.status, cells[heartbeat.ITERATION])
            if self._has_trained or self._restarts or has_children or self._family.has_lost_workers:
                self._say_closing(line, ending.outcome)
            self._contact.close()
            self._notifier.close(self._summary.news(), self._reason + line, hurried=self._signals.stop is not None)
        if ending.outcome == "failed":
            self._run.reinstate_displaced()
        self._tree.dismiss_keeper()
        return ending

    # The supervisor of a job's child does these differently.

    def _begin(self) -> None:
        events.launch()
        journal.say(self._run.opening_line())
        self._family.keep_products()

    def _record_run(self) -> None:
        from ...core import provenance

        self._run.save()
        record = self._run.record
        events.provenance(
            command=naming.script_words(record.command),
            folder=os.getcwd(),
            seed=record.seed,
            git=provenance.git_state(self._options.words[0]),
            packages=provenance.installed_packages(),
            emulated=self._options.emulated,
        )

    def _is_guarding(self) -> bool:
        """Return whether the script's faults are ours to restart and to explain."""
        return True

    def _end_leftovers(self, ended: ExitInfo) -> None:
        """End what the script has left running. After a good end, what it has detached on purpose is spared."""
        if ended.status == 0 and not self._is_stopping():
            self._family.wait_for_background(self._pause)
        if ended.status == 0 and not self._is_stopping():
            ended_children = self._family.end(self._sleep, spare_detached=True)
            self._ended_by_us = {**ended_children, **end_all(self._tree.attached_members, patience=1.0)}
        else:
            self._family.end(self._sleep)
            self._ended_by_us = end_all(self._tree.members, patience=0.1)

    def _finish(self) -> None:
        self._run.finish()
        self._family.drop_products()

    def _take_stop_request(self) -> None:
        self._was_asked_to_stop = True
        self._signals.receive(signal.SIGTERM)

    def _say_closing(self, line: str, outcome: events.Outcome) -> None:
        journal.say(line)

    def _say(self, line: str) -> None:
        journal.say(line)

    # Starting and restarting.

    def _keep_alive(self) -> Ending:
        """Start the script, and start it again after each fault for which the policy allows that."""
        pid = self._start({})
        # The wait for the disk and these imports happen while the script starts, not before.
        self._record_run()
        from .policy import Policy
        from .remedies import Remedies

        # Only the first rank's GPUs are known, so a launched job stays where it is.
        remedies = Remedies(self._run.directory, self._is_stopping, may_move=not self._options.launcher)
        with contextlib.closing(remedies):
            policy = Policy(0 if self._is_shell_script else self._options.max_restarts, remedies)
            while True:
                ended = self._watch(pid)
                if not self._is_guarding():
                    return Ending("failed" if ended.status else "finished", ended.shell_status, ended)
                if self._rehearses and not self._is_rehearsing() and not self._is_stopping():
                    self._prepare_restart_after_rehearsal(ended)
                else:
                    diagnosis, decision = self._judge(ended, policy)
                    if diagnosis is None or not decision.restart or not self._pause(decision.delay):
                        outcome, status = self._conclude(ended, diagnosis, decision.reason)
                        if outcome == "failed":  # The user may mend the cause, so the next start tries them again.
                            remove(*(RunPaths(each).diverged for each in RunPaths(self._run.directory).trainings()))
                        return Ending(outcome, status, ended)
                    self._prepare_restart(ended, diagnosis.kind, decision.reason, policy.stalled)
                pid = self._start(remedies.environment)

    def _start(self, changes: dict[str, str]) -> int:
        self._rehearses = self._is_rehearsing()
        self._rescue_files(has_finished=False)  # The last command may have been killed before it could.
        self._family.begin()
        if children.directories(self._run.directory) or (self._is_shell_script and self._run.is_continued):
            leftovers.note_files(self._run.directory, Path(self._options.words[0]))
        seed = self._run.record.seed
        environment = {**os.environ, **self._config().environment(), **changes}
        if environment.get("PYTHONHASHSEED", "") in ("", "random"):
            environment["PYTHONHASHSEED"] = str(seed)
        if self._is_shell_script:
            environment.update(shell_job.prepare(self._run.directory, self._options.words[0], seed))
        elif self._options.emulated.get("Python") == "2":
            environment.update(shell_job.prepare_python_2(self._run.directory))
        self._signals.forward(None)
        self._channel.reset()
        return self._tree.start(self._options.command, environment, self._options.terminate)

    def _config(self) -> ChildConfig:
        record = self._run.record
        options = self._options
        return ChildConfig(
            directory=str(self._run.directory),
            run_id=record.run_id,
            seed=record.seed,
            fresh=record.fresh,
            resume=record.resume,
            every=options.every,
            keep=options.keep,
            tolerate=options.tolerate,
            launched=bool(options.launcher),
            token=self._token,
            files=self._channel.paths(),
            rehearse=self._rehearses,
            max_restarts=options.max_restarts,
            hang_timeout=options.hang_timeout,
            rehearse_children=options.rehearse,
            folder=os.getcwd(),
            variables=[variable_checksum(name, value) for name, value in os.environ.items()],
            output=self._jobs_output,
        )

    def _watch(self, pid: int) -> ExitInfo:
        """Wait for this start of the script to end, and clear up after it."""
        attempt = Attempt(pid, self._run.directory, self._channel, self._tree, self._signals, self._family)
        ended = attempt.watch(self._timeouts, self._attend)
        self._has_trained |= ended.trained
        if not self._is_stopping():
            self._family.notice_dead_workers()
        self._end_leftovers(ended)
        records.note_death(self._run.directory)
        leftovers.report(self._run.directory)
        self._rescue_files(has_finished=ended.status == 0 and not self._family.unfinished())
        return ended

    def _rescue_files(self, *, has_finished: bool) -> None:
        if self._is_shell_script:
            self._loss = leftovers.rescue_destroyed(self._run.directory, has_finished) or self._loss

    def _is_rehearsing(self) -> bool:
        return self._options.rehearse and not self._summary.catch_up().counts["rehearsal"]

    def _prepare_restart_after_rehearsal(self, ended: ExitInfo) -> None:
        """Record the kill that `--rehearse` asked for. It is no fault, and counts against no limit."""
        from . import verdict

        verdict.put_on_record(self._run.directory, ended, None, restarting=True)
        self._restarts += 1
        events.restart(self._restarts, "rehearsal", 0)

    def _judge(self, ended: ExitInfo, policy: Policy) -> tuple[Diagnosis | None, Decision]:
        """Name the fault that ended this start, if any, decide whether to restart, and record both."""
        from . import verdict
        from .policy import Decision

        diagnosis = verdict.diagnose(ended, bool(self._options.launcher))
        decision = Decision(False)
        if self._is_stopping():
            if ended.status == -signal.SIGKILL and not ended.hang:
                diagnosis = None  # We killed it, because its time was up.
        elif diagnosis is not None:
            decision = policy.decide(ended, diagnosis, time.monotonic())
        verdict.put_on_record(self._run.directory, ended, diagnosis, restarting=decision.restart)
        return diagnosis, decision

    def _prepare_restart(self, ended: ExitInfo, kind: str, change: str, stalled: int) -> None:
        self._restarts += 1
        events.restart(self._restarts, kind, ended.position.loose_steps)
        if change:
            events.recovery("restart", f"restarting {change}", aloud=True)
            self._timeouts.expect_compilation()
        if not stalled:
            self._timeouts.trust()
        if ended.hang:
            self._timeouts.doubt()

    # Waiting.

    def _attend(self) -> None:
        """Look after unguarded workers, and after those who follow the run from elsewhere."""
        if self._signals.stop not in (None, signal.SIGINT):  # A stuck disk must not hold the stop up.
            return
        now = time.monotonic()
        if self._contact.poll(now, self._channel.cells[heartbeat.ITERATION]):
            self._take_stop_request()
        if self._signals.stop is None:
            self._family.notice_dead_workers()
        if self._notifier.is_ready(now):
            self._notifier.tell(self._summary.news(), now)

    def _wait_for_writers(self) -> None:
        self._signals.allow_interrupt()  # A writer finishes without us.
        writers = self._tree.writers()
        deadline = time.monotonic() + _LONGEST_WRITE
        while not wait_for_end(writers, 0.25):
            self._sleep(0)
            if self._signals.is_overdue or time.monotonic() > deadline:
                events.warning(f"the last checkpoint is still being written, by pid {writers[0].pid}")
                return

    def _is_stopping(self) -> bool:
        self._signals.sleep(0)
        return self._signals.stop is not None

    def _sleep(self, seconds: float) -> None:
        self._signals.sleep(seconds)
        self._attend()

    def _pause(self, seconds: float) -> bool:
        """Wait, and return True. Return False as soon as the run is told to stop."""
        deadline = time.monotonic() + seconds
        while not self._is_stopping() and time.monotonic() < deadline:
            self._sleep(min(max(deadline - time.monotonic(), 0), 0.5))
        return not self._is_stopping()

    # The verdict.

    def _conclude(self, ended: ExitInfo, diagnosis: Diagnosis | None, reason: str) -> tuple[events.Outcome, int]:
        if self._signals.stop or self._signals.child_interrupted or (diagnosis and diagnosis.kind == "preempted"):
            return "stopped", self._conclude_stop(ended, diagnosis)
        if ended.status == 0:
            return self._conclude_good_end(ended)
        if diagnosis is not None and (diagnosis.causes or reason):
            self._reason = f"giving up: {reason}.\n" if reason else "giving up.\n"
            self._say((self._reason + (diagnosis.render() if diagnosis.causes else "")).rstrip())
        if ended.uncaught and (name := ended.uncaught.extension):
            option = f"--tolerate {shlex.quote(name)}"
            journal.say(f"the extension {name} ended the run. If training can do without it, resume with {option}.")
        return "failed", ended.shell_status

    def _conclude_good_end(self, ended: ExitInfo) -> tuple[events.Outcome, int]:
        """The script has ended with status 0. Find out whether its work is really done."""
        if not (ended.pid or self._options.launcher or self._is_shell_script):
            events.warning("the script ran unguarded: something kept Python from importing our `sitecustomize`.")
            return "stopped", 0
        outcome: events.Outcome
        totals = self._summary.catch_up()
        caught = self._summary.last_interruption
        if totals.counts["diverged"]:
            outcome = "failed"
            reason = "a training in it diverged"
        elif not_resumed := records.unfinished(self._run.directory):
            outcome = "failed"
            reason = not_resumed
        elif caught and caught["by_machine"]:
            outcome = "failed"
            reason = (
                f"the run is NOT finished: memory or CUDA failed after iteration {caught['iteration']} of its last "
                "training, and the script caught the exception. The same command resumes that training"
            )
        elif unfinished := self._family.unfinished():
            outcome, reason = unfinished
        elif self._loss:
            outcome = "failed"
            reason = self._loss
        else:
            if caught:
                journal.say(
                    f"the last training ended early, after iteration {caught['iteration']}, by sys.exit or by an "
                    "exception that the script caught."
                )
            return "finished", 0
        self._reason = f"the script came to its end, but {reason}.\n"
        journal.say(self._reason.rstrip())
        return outcome, 1 if outcome == "failed" else 0

    def _conclude_stop(self, ended: ExitInfo, diagnosis: Diagnosis | None) -> int:
        """Record which signal stopped the run, and return the exit status."""
        from ...diagnostics.catalogue import diagnose_exit

        stop = self._signals.stop
        stop_status = 128 + stop if stop else ended.shell_status
        if not self._was_asked_to_stop and (signalled := diagnose_exit(stop_status)):
            events.fault(signalled.as_dict(), "stopping")
        has_chosen_status = ended.status >= 0 and not self._options.launcher and diagnosis is None
        if has_chosen_status and not self._is_shell_script:
            return ended.status
        return stop_status
