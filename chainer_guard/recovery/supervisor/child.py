"""Makes a Python that a job has started into the supervisor of its own script.

This happens as the interpreter starts, before any of the script has run. The process starts the same command again,
supervises that, and at last ends as the script did. A script that never imports Chainer is only started and waited
for: it is never restarted, nothing is said about it, and it leaves no directory.
"""

from __future__ import annotations

import hashlib
import os
import resource
import shutil
import signal
from pathlib import Path
from typing import BinaryIO, NoReturn

from ..._errors import GuardError
from ...core.rundir import children, events, heartbeat, journal, locks
from ...core.rundir.channel import ChildConfig
from ...core.rundir.masking import masked_command
from ...core.rundir.record import RunRecord
from ...core.rundir.totals import Totals
from ...core.rundir.units import shown
from ...core.system.processes import flush_output
from ..replay.ending import changed_paths
from . import leftovers, naming, retracing, trials
from .attempt import ExitInfo
from .options import RunOptions, SettleReleases
from .processes import GRACE
from .products import Products
from .runs import Run
from .supervising import Ending, Supervisor
from .transcript import Transcript

# A larger file that a child's command names is data, and is known by its size.
_MAX_DIGESTED = 16 << 20
_KNOWN_BY_ORDER = (
    "is taken for a finished trial, by its order alone. If the script skips the trials that it finds done, this one "
    "repeats an earlier one's results. Then give each trial its own command, as in `TRIAL=$i python ...`."
)


class ChildRun(Run):
    """A child's run directory. It lasts as long as its job's run, and gets its seed and its id from that."""

    def __init__(self, options: RunOptions, job: ChildConfig) -> None:
        self._job = job
        super().__init__(options._replace(directory=naming.take_child_directory(options.words, job)))

    def _take_lock(self) -> BinaryIO:
        # After a job was killed, its children may still be saving when it is started again.
        return locks.supervisor_lock(self.directory, patience=2 * GRACE)

    def _continue_or_begin(self, options: RunOptions) -> RunRecord:
        if found := RunRecord.read(self.directory):
            self.is_continued = True
            return found
        run_id = f"{self._job.run_id}/{self.directory.name}"
        seed = naming.child_seed(self.directory.name, self._job)
        return RunRecord(run_id, seed, masked_command(options.words), self._job.fresh)


class ChildSupervisor(Supervisor):
    """Supervises one child of a job. It keeps out of the way until the child turns out to use Chainer."""

    def __init__(self, options: RunOptions, run: ChildRun, job: ChildConfig) -> None:
        super().__init__(options, run)
        self._job = job
        self._products = Products(run.directory)
        self._transcript = Transcript(run.paths.transcript, job.output)
        self._is_on_record = run.is_continued

    def take_turn(self) -> NoReturn:
        """Run the child, or stand in for it if it has finished before. Then end as it did."""
        retracing.note_turn(self._run.directory)
        if self._run.record.finished:
            self._warn_if_known_by_order()
        if not self._must_run():
            self._say("has finished before, and isn't run again.")
            self._transcript.replay()
            self._tree.dismiss_keeper()
            _exit(0)
        self._transcript.begin(self._tree)
        ending = self.supervise()
        self._transcript.store()
        if self._is_worth_keeping(ending):
            self._products.keep()
            self._run.record = self._run.record._replace(
                inputs=_digest_of_inputs(self._run.directory, self._options.words)
            )
            self._run.save()
        else:
            shutil.rmtree(self._run.directory, ignore_errors=True)
        self._transcript.close()
        if ending.status > 128 and (ending.last.status < 0 or self._signals.stop):
            _die_of(ending.status - 128)
        _exit(ending.status)

    def _warn_if_known_by_order(self) -> None:
        directory = self._run.directory
        if retracing.may_be_a_later_trial(directory, self._options.words):
            with journal.opened(directory):
                retracing.report(f"`{self._run.name}` {_KNOWN_BY_ORDER}")
        elif trials.is_first_by_order(directory):
            self._say(_KNOWN_BY_ORDER)

    def _must_run(self) -> bool:
        """Put the child's files back, and return whether its script has anything left to do."""
        record = self._run.record
        lost = self._products.put_back()
        if self._run.is_continued:
            leftovers.compare(self._run.directory)
        if not record.finished:
            self._transcript.replay()
        elif lost:
            self._say(f"has finished before, but {shown(lost[0])} was overwritten since. It trains again.")
            self._run.paths.set_aside("replaced", nested=True)
        elif (
            record.inputs != _digest_of_inputs(self._run.directory, self._options.words)
            or not self._transcript.is_complete()
        ):
            self._say("has finished before, but runs again with its training restored.")
        else:
            return False
        if record.finished:
            self._transcript.forget()
            self._run.record = record._replace(finished=False)
        self._products.drop()
        return True

    def _begin(self) -> None:
        events.launch()
        if self._run.is_continued:
            self._say(f"continues its run in {shown(self._run.directory)}")

    def _record_run(self) -> None:
        if self._is_on_record:
            super()._record_run()

    def _attend(self) -> None:
        super()._attend()
        self._put_on_record()

    def _put_on_record(self) -> None:
        """Make the child known to `status` and to its job, once it uses Chainer or has children that do."""
        if self._is_on_record:
            return
        if self._channel.cells[heartbeat.USES_CHAINER] or children.directories(self._run.directory):
            self._is_on_record = True
            self._record_run()
            if self._job.resume:
                events.warning("--resume applies to the job's own script, and NOT to the Pythons that it starts.")

    def _is_guarding(self) -> bool:
        self._put_on_record()
        return self._is_on_record

    def _end_leftovers(self, ended: ExitInfo) -> None:
        """A child may start a server for the rest of its job. The job's supervisor ends that, in its turn."""
        if ended.status != 0 and self._is_guarding():
            super()._end_leftovers(ended)

    def _finish(self) -> None:
        # A child that has left trainings in the background has to start them again if the job is resumed.
        if not self._family.has_running_python():
            self._run.record = self._run.record._replace(finished=True)  # It is saved after the files are kept.

    def _take_stop_request(self) -> None:
        """Only the job's supervisor asks this of a child, after a Ctrl-C that may not have reached it."""
        if self._signals.stop is None:
            # A shell starts its background commands with SIGINT ignored.
            is_ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            self._signals.receive(signal.SIGTERM if is_ignored else signal.SIGINT)

    def _say_closing(self, line: str, outcome: events.Outcome) -> None:
        # The job may take the last line for the result, as in `python train.py 2>&1 | tail -1`. Its own closing line
        # counts this child too.
        if outcome != "finished" or not self._transcript.has_errors:
            self._say(line)

    def _say(self, line: str) -> None:
        journal.say(f"`{self._run.name}` {line}")

    def _is_worth_keeping(self, ending: Ending) -> bool:
        """Return whether the child has trained, or has failed in a way that its job mustn't pass over."""
        directory = self._run.directory
        totals = Totals.of(directory) if self._run.paths.journal.exists() else Totals()
        if self._has_trained or totals.counts["start"] or children.directories(directory):
            return True
        if self._family.has_running_python():  # Its directory is inside ours.
            return True
        is_probe = self._options.words[0] == "-c"  # Such as `python -c "import chainer, cupy" || GPU=-1`.
        return self._is_guarding() and ending.outcome == "failed" and bool(totals.faults) and not is_probe


def become_supervisor(
    job: ChildConfig, arguments: list[str], words: list[str], settle_releases: SettleReleases
) -> None:
    """Supervise `python ARGUMENTS`, and never return. If the child can't have a directory, say so and return.

    `words` are the script and its arguments as the job wrote them, by which the child is named.
    """
    options = RunOptions.for_child(job, arguments, settle_releases)._replace(words=tuple(words))
    try:
        supervisor = ChildSupervisor(options, ChildRun(options, job), job)
    except (GuardError, OSError) as error:
        journal.say(f"WARNING: {options.words[0]} runs without a supervisor: {error}")
        return
    supervisor.take_turn()


def _digest_of_inputs(directory: Path, words: tuple[str, ...]) -> str:
    """Digest the script, and the files that its arguments name. An edit to them may change what follows training."""
    digest = hashlib.sha256()
    outputs = {os.path.realpath(path) for path in changed_paths(directory)}
    for word in words:
        path = word.rpartition("=")[2]
        if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.realpath(path) not in outputs:
            size = os.path.getsize(path)
            digest.update(Path(path).read_bytes() if size <= _MAX_DIGESTED else b"%d" % size)
    return digest.hexdigest()


def _die_of(number: int) -> None:
    """End by the signal that ended the script. A shell gives up its loop after Ctrl-C only if it sees that."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core dump would replace the script's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _exit(status: int) -> NoReturn:
    """Leave from the middle of Python's start-up, where `sys.exit` would be a fatal error."""
    flush_output()
    os._exit(status)
