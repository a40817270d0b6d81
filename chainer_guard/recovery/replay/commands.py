"""Keeps a restart from running a command again that had finished, such as `os.system("rm -rf out")`.

We can't see what a command does to files, so it can neither run on the stage nor be undone. Instead its status and
its piped output are recorded, and a restart gets those. A `Popen` object still has a real process: a shell that
prints the recorded output and exits with the recorded status.
"""

from __future__ import annotations

import collections
import functools
import os
import re
import select
import sys
import threading
import weakref
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import IO, TYPE_CHECKING, Any, Callable, Iterable, Protocol

from ...core.patches import Patch, Stock, wrap
from ...core.rundir import children, events, heartbeat
from ...core.rundir.outputs import Moment
from ...core.rundir.units import shown
from . import interception, irreversible
from .command_changes import CommandChanges
from .command_lines import READERS, CommandLine
from .ending import made_paths, new_paths
from .history import NOTHING, FileHistory, How, Signature
from .irreversible import IrreversibleActs
from .ledger import Ledger
from .locations import absolute, forget_links, status_of
from .open_files import OpenFiles
from .stage import Stage

if TYPE_CHECKING:
    from subprocess import Popen

    from ..supervisor.products import Products

# A command that pipes more than this is a decoder or the like. It is run again, which is cheaper than a copy.
_MAX_OUTPUT_BYTES = 16 << 20
_MAX_TOTAL_BYTES = 1 << 30
# What a shell has started with `&` ends with the script, although the shell itself had finished.
_IN_BACKGROUND = re.compile(r"(?<![&<>|])&(?=\s|$|['\"])")
# The place of `cwd` among the arguments of `Popen._execute_child` that follow the executable.
_INDEX_OF_CWD = 3
# The commands of these packages only look at the machine, fill caches or draw a picture anew.
_HARMLESS_STARTERS = frozenset({"chainer", "ctypes", "cupy", "joblib", "matplotlib", "platform", "pydot", "uuid"})
# These programs only leave files behind. Any other may start a server, which a restart has to start again.
_FILE_TOOLS = re.compile(
    f"{READERS.pattern}|7z|awk|bunzip2|bzip2|chmod|cp|curl|ffmpeg|gunzip|gzip|ln|mkdir|mv|rm|rmdir|rsync|sed|sort|tar|"
    "tee|touch|unxz|unzip|wget|xz|zip|"
)
# Its input is drained in the background, so that the script can write to it.
_REPEAT = """
if [ -n "$4" ]; then exec 3<&0; cat <&3 >/dev/null 2>&1 & fi
cat "$1"
cat "$2" >&2
if [ "$3" -lt 0 ]; then kill "$3" $$; fi
exit "$3"
"""


@dataclass
class CommandRecord:
    """One command that the script has started."""

    number: int
    set_up: int
    """How many trainings had begun."""
    text: int
    """A digest of the command line, which may hold secrets."""
    site: int
    in_training: bool
    status: int | None = None
    end: Moment | None = None
    children: list[str] = field(default_factory=list)
    """The supervised Pythons that it has started."""
    output_bytes: int = 0
    is_repeated: bool = False
    pid: int | None = None
    children_position: int = 0
    pipes: list[weakref.ref[IO[bytes]]] = field(default_factory=list)
    must_run_again: bool = False
    """Whether it may have left a training unfinished, which only running it again resumes."""


class CommandListener(Protocol):
    """What commands need of a `Restart`, where each member is described."""

    history: FileHistory
    irreversible: IrreversibleActs
    open_files: OpenFiles
    stage: Stage | None
    is_edited: bool

    @property
    def is_training(self) -> bool: ...

    @property
    def is_far_behind(self) -> bool: ...

    @property
    def set_up(self) -> int: ...

    def note_activity(self, caller: FrameType | None) -> None: ...

    def before_command(self, line: CommandLine, caller: FrameType | None, *, is_new: bool) -> None: ...

    def after_command(self) -> Moment | None: ...

    def pass_command(self, end: Moment | None) -> None: ...


class Commands:
    """Records the script's commands, and finds the record of one that a restart is about to start again."""

    def __init__(self, ledger: Ledger, folder: Path, restart: CommandListener) -> None:
        self._ledger = ledger
        self._folder = folder
        self._restart = restart
        self._total_bytes = 0
        self._running: dict[int, CommandRecord] = {}
        self._started_sites = {row[0] for row in ledger.rows_of("started")}
        self._unfollowed_earlier = set(map(tuple, ledger.rows_of("unfollowed")))
        """The set-ups and sites at which libraries have started commands for earlier starts."""
        self._unfollowed_now: set[tuple[int, int]] = set()
        self._last_in_training: int = max((row[0] for row in ledger.rows_of("ran")), default=-1)
        """The newest moment after which a training has started a command."""
        self._changing: set[str] = set()
        """The paths that a training's commands may still be changing."""
        self._last_number = max((row[0] for row in ledger.rows_of("command")), default=0)
        self._recorded: dict[int, CommandRecord] = {}
        self._read_ledger()
        self._by_text: dict[tuple[int, int], collections.deque[CommandRecord]]
        self._by_text = collections.defaultdict(collections.deque)
        for command in self._recorded.values():
            self._by_text[command.set_up, command.text].append(command)

    def _read_ledger(self) -> None:
        last_failed = None
        for kind, *values in self._ledger.earlier:
            if kind == "command":
                command = CommandRecord(*values)
                command.end = command.end and Moment(*command.end)
                self._recorded[command.number] = command
                last_failed = command.number if command.status else None
            elif kind == "run again":
                self._recorded.pop(values[0], None)
            elif kind == "gave up":  # It failed by itself before any training, perhaps through one of these.
                self._recorded.clear()
            elif kind in ("began", "resumed"):
                last_failed = None
        if last_failed in self._recorded:  # It may be what ended the script, and the user may have mended it since.
            self._forget(self._recorded[last_failed])
        self._recorded = dict(sorted(self._recorded.items()))

    def are_ahead(self, set_up: int) -> bool:
        """Return whether a set-up has finished commands on record that this start hasn't come to."""
        return any(command.set_up == set_up and not command.in_training for command in self._recorded.values())

    def hide_childrens_files(self, stage: Stage, job: Path) -> None:
        """Keep a job from seeing what its children have made, until it starts them again.

        Otherwise `glob("out*/model.npz")` would find later models, and the job would give other commands.
        """
        recorded = {name for command in self._recorded.values() for name in command.children}
        for child in children.directories(job):
            if child.name in recorded or not children.have_finished([child.name]):
                stage.hide(path for run in _with_descendants([child]) for path in new_paths(run))

    def have_run_in_training(self, since: int) -> bool:
        """Return whether a training has started a command since a moment."""
        return self._last_in_training >= since

    def note_return(self, set_up: int) -> None:
        """Note that a training goes back, so that the commands from its beginning on will really run."""
        self.seal_changes()
        for command in list(self._recorded.values()):
            if command.set_up >= set_up:
                self._forget(command)

    def _forget(self, command: CommandRecord) -> None:
        del self._recorded[command.number]
        self._ledger.add_later("run again", command.number)

    # One command, from its start to its end.

    def begin(
        self,
        words: object,
        caller: FrameType | None,
        folder: object = None,
        *,
        is_awaited: bool = True,
        text: int | None = None,
    ) -> CommandRecord | None:
        """Return the record of a command that the script starts, or None if it isn't recorded.

        `is_awaited` says that the call which starts the command also waits for its end, as `os.system` does. `text`
        is the digest that the command is known by, by default that of its words.
        """
        restart = self._restart
        if text is None:
            text = zlib.crc32(ascii(words).encode())
        site = interception.site(caller)
        restart.open_files.flush()
        with interception.lock:
            command = self._find(text, site)
            if command is not None:
                del self._recorded[command.number]
                command.is_repeated = True
                if restart.stage is not None and restart.stage.hidden:
                    for run in _with_descendants(children.own_directories(command.children)):
                        restart.stage.hidden -= {*new_paths(run), *map(str, made_paths(run))}
                return command
            if restart.stage is not None:
                restart.stage.hidden.clear()  # This command really runs, and may start any child.
            line = CommandLine(words, folder)
            restart.before_command(line, caller, is_new=site not in self._started_sites)
            if site in self._started_sites and restart.stage is not None and not restart.is_edited:
                message = (
                    f"`{line.name}` isn't on record as finished, so the restart runs it again. What a command "
                    "does to files can't be undone, so check any file that it writes."
                )
                events.warning(message, once=message)
            if site not in self._started_sites:
                self._started_sites.add(site)
                self._ledger.add("started", site)
            if restart.is_training:
                self._expect_changes(CommandChanges(line), line.name, is_awaited=is_awaited)
            if line.may_compress():
                restart.history.kept.separate_all()
            if restart.is_training:
                if restart.history.moment > self._last_in_training:
                    self._last_in_training = restart.history.moment
                    self._ledger.add("ran", restart.history.moment)
                # A restart meets a training's commands again only on its way into a hand-written loop.
                if not heartbeat.cells[heartbeat.IN_PASSES] or heartbeat.cells[heartbeat.PHASE] == heartbeat.STEP:
                    return None
            self._last_number += 1
            command = CommandRecord(self._last_number, restart.set_up, text, site, restart.is_training)
            command.children_position = children.log_position()
            command.must_run_again = _IN_BACKGROUND.search(str(words)) is not None
            if is_awaited and not (restart.is_training or command.must_run_again):
                self._note_appends(command, line)
            return command

    def _note_appends(self, command: CommandRecord, line: CommandLine) -> None:
        """Record the size of each file that a set-up's command adds to, in case it is interrupted and runs again."""
        for each in line.commands():
            for path in each.paths(name for operator, name in each.redirections if operator == ">>"):
                self._ledger.add("command appends", command.number, path, max(Signature.of(status_of(path)).size, 0))

    def tell_of_interrupted(self) -> None:
        """Name the files that an earlier start's command had added to, and that it will now add to again."""
        finished = {row[0] for row in self._ledger.rows_of("command")}
        for number, path, size in self._ledger.rows_of("command appends"):
            if number not in finished and Signature.of(status_of(path)).size > size:
                irreversible.tell(
                    f"a command was interrupted after adding to {shown(path)}, and runs again from its start. That "
                    "file may hold some rows twice."
                )

    def _expect_changes(self, changes: CommandChanges, first_program: str, *, is_awaited: bool) -> None:
        """Record the paths that a training's command is about to change, and the sizes that it may give them.

        A file of any other size may hold another run's row, and is never cut. Even an overwritten file may, unless we
        see it as soon as the command ends.
        """
        history = self._restart.history
        is_on_stage = self._restart.stage is not None
        program = changes.unknown_program
        if is_on_stage and changes.paths:  # It changes the real files, which aren't those that the script sees.
            program = program or first_program
        if program is not None:
            self._note_irreversible(program)
        if is_on_stage:
            return
        for path, how in changes.paths.items():
            status = status_of(path)
            history.before_change(path, how, status)
            self._changing.add(path)
            size = Signature.of(status).size
            if how is How.APPEND:
                history.expect(path, [size, max(size, 0), max(size, 0) + changes.growth[path]])
            elif not is_awaited and path in changes.growth:
                history.expect(path, [size, NOTHING.size, 0, changes.growth[path]])

    def _note_irreversible(self, program: str) -> None:
        warning = (
            f"the steps that are redone have run `{program}`, and will run it again. What it does to files can't be "
            "seen or undone, so check any file that it adds to, moves or removes."
        )
        self._restart.irreversible.note(warning, self._restart.history.moment)

    def _begin_for_library(
        self, words: object, folder: object, frame: FrameType | None, *, is_awaited: bool
    ) -> CommandRecord | None:
        """Return the record of a command that a library starts for the script, or None if it isn't recorded.

        Only a set-up's file tools are, and only the very same command in the same folder is skipped. Any other may
        work in the library's temporary folder, whose name a restart doesn't repeat.
        """
        if interception.asking_script(frame) is None:
            return None
        while frame is not None and not interception.is_scripts(frame):
            if interception.module_of(frame).partition(".")[0] in _HARMLESS_STARTERS:
                return None
            frame = frame.f_back
        line = CommandLine(words, folder)
        changes = CommandChanges(line)
        if changes.unknown_program is None and not changes.paths:
            return None
        program = changes.unknown_program or line.name
        restart = self._restart
        if restart.is_training:
            with interception.lock:
                self._note_irreversible(program)
            return None
        text = zlib.crc32(ascii((words, absolute(folder or "."))).encode())
        is_recorded = is_awaited and all(_FILE_TOOLS.fullmatch(each.program) for each in line.commands())
        with interception.lock:
            is_skipped = is_recorded and self._with_text(text) is not None
            if not is_skipped:
                self._note_unfollowed_in_set_up(program, frame)
            is_behind = restart.stage is not None and (restart.is_far_behind or self.are_ahead(restart.set_up))
        if is_skipped or (is_recorded and not is_behind):
            return self.begin(words, frame, folder, text=text)
        return None

    def _note_unfollowed_in_set_up(self, program: str, caller: FrameType | None) -> None:
        """Record a library's command that really runs in a set-up, and name it if an earlier start has run it too."""
        self._restart.note_activity(caller)
        call = self._restart.set_up, interception.site(caller)
        if call in self._unfollowed_earlier:
            irreversible.tell(
                f"the set-up runs `{program}` for the second time, since a library starts it in a way that the guard "
                "can't follow. Check any file that it adds to, moves or removes. If the script itself started it with "
                "`subprocess`, it would run only once."
            )
        elif call not in self._unfollowed_now:
            self._unfollowed_now.add(call)
            self._ledger.add("unfollowed", *call)

    def seal_changes(self) -> None:
        """Note how a training's commands have left their files. Any later change is someone else's, and stays."""
        if not self._changing or not interception.is_active:
            return
        forget_links()  # `ln -sfn epoch7 latest` gives "latest/model" another meaning.
        history = self._restart.history
        with interception.lock:
            for path in self._changing & history.befores.keys():
                status = status_of(path)
                if not history.is_ours(path, status):
                    history.note_others(path)
                history.seal(path, status)
            self._changing.clear()
            self._ledger.flush()

    def _find(self, text: int, site: int) -> CommandRecord | None:
        restart = self._restart
        if restart.is_training and restart.stage is None:
            return None
        command = self._with_text(text)
        if command is not None:
            return command
        if restart.stage is None or (restart.is_edited and not restart.is_training) or not restart.is_far_behind:
            return None
        # The same line has made another command line, with a process id or a score in it.
        same_site = (each for each in self._recorded.values() if (each.set_up, each.site) == (restart.set_up, site))
        return next((each for each in same_site if not each.children), None)  # Other arguments make another training.

    def _with_text(self, text: int) -> CommandRecord | None:
        """Return this set-up's first finished command with that digest, unless this start has passed it."""
        same_text = self._by_text[self._restart.set_up, text]
        while same_text and same_text[0].number not in self._recorded:
            same_text.popleft()
        return same_text[0] if same_text else None

    def end(self, command: CommandRecord, status: int) -> None:
        """Note that the script has learnt a command's status."""
        restart = self._restart
        restart.open_files.flush()
        with interception.lock:
            if command.is_repeated:
                if not restart.is_far_behind:
                    _put_back_files_of(command, restart.history)
                restart.pass_command(command.end)
                if restart.stage is not None and restart.is_far_behind:
                    _show_files_of(command, restart.stage)
                children.pass_over(command.children)
                command.end = None
                command.children = []
                return
            if command.status is None:
                forget_links()
                _note_children(command)
                if not command.in_training:
                    command.end = restart.after_command()
            command.status = status
            if command.output_bytes <= _MAX_OUTPUT_BYTES and not command.must_run_again:
                where = command.number, command.set_up, command.text, command.site, command.in_training
                self._ledger.add("command", *where, status, command.end, command.children)

    def note_output(self, command: CommandRecord, stream: int, data: bytes) -> None:
        if command.is_repeated or not data or not interception.is_active or command.output_bytes > _MAX_OUTPUT_BYTES:
            return
        command.output_bytes += len(data)
        self._total_bytes += len(data)
        file = self._output_file(command, stream)
        try:
            if command.output_bytes > _MAX_OUTPUT_BYTES or self._total_bytes > _MAX_TOTAL_BYTES:
                raise OSError("the output is too long to keep")
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(file, "ab") as output:
                output.write(data)
        except OSError:
            command.output_bytes = _MAX_OUTPUT_BYTES + 1
            with interception.lock:
                self._ledger.add("run again", command.number)

    def _output_file(self, command: CommandRecord, stream: int) -> Path:
        return self._folder / f"{command.number}.{stream}"

    def notice_unwatched_ends(self) -> None:
        """Record the commands that have ended without the script asking for their status."""
        self.seal_changes()
        for pid, command in list(self._running.items()):
            if command.status is None and not command.in_training:
                try:
                    result = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                except ChildProcessError:  # The script has dropped its `Popen`, and `subprocess` has reaped it.
                    self.end(command, 0)
                    continue
                if result is None or result.si_code != os.CLD_EXITED:
                    continue
                if not any(_has_unread_data(pipe()) for pipe in command.pipes):
                    self.end(command, result.si_status)

    # The functions that are intercepted.

    def system(self, stock: Stock, /, command: Any) -> int:
        return self._run(command, functools.partial(stock, command))

    def spawn(self, stock: Stock, /, mode: int, file: Any, words: Any, *rest: Any) -> int:
        """Stand for `os._spawnvef`, which `os.spawnlp` and all its relatives call."""
        start = functools.partial(stock, mode, file, words, *rest)
        if mode == os.P_WAIT:
            return self._run(words, start)
        self._begin_for_library(words, None, interception.direct_caller(), is_awaited=False)
        return start()

    def _run(self, command: object, run: Callable[[], int]) -> int:
        """Return the status of a command that the script waits for. `run` is called unless that is on record."""
        caller = interception.starter_of_command(interception.direct_caller())
        if caller is None:
            record = self._begin_for_library(command, None, interception.direct_caller(), is_awaited=True)
        else:
            record = self.begin(command, caller)
        status = run() if record is None or record.status is None else record.status
        self.seal_changes()
        if record is not None:
            self.end(record, status)
        return status

    def starting(self, stock: Stock) -> Stock:
        """Wrap `Popen._execute_child`, whose first parameters are the same in every Python."""

        def execute_child(process: Popen[Any], words: Any, executable: Any, *rest: Any) -> None:
            caller = interception.starter_of_command(sys._getframe(1))
            command = None
            if interception.is_active and caller is not None:
                command = self.begin(words, caller, folder=rest[_INDEX_OF_CWD], is_awaited=_is_awaited(caller))
            elif interception.is_active:
                frame = sys._getframe(1)
                is_awaited = _is_awaited(interception.responsible(frame))
                command = self._begin_for_library(words, rest[_INDEX_OF_CWD], frame, is_awaited=is_awaited)
            if command is not None and command.is_repeated:
                import inspect  # Slow to import, and only a restart needs it.

                arguments = dict(zip(inspect.unwrap(stock).__code__.co_varnames[3:], rest))
                arguments.update(shell=False, cwd=None, env=None)
                stock(process, self._stand_in(command, process), None, *arguments.values())
            else:
                stock(process, words, executable, *rest)
            self._running.pop(process.pid, None)
            if command is not None:
                self._follow(process, command)

        return execute_child

    def _stand_in(self, command: CommandRecord, process: Popen[Any]) -> list[str]:
        files = [self._output_file(command, stream) for stream in (1, 2)]
        outputs = [str(file) if file.exists() else os.devnull for file in files]
        script = f"PATH={os.defpath}:$PATH; {_REPEAT}"
        return ["/bin/sh", "-c", script, "sh", *outputs, str(command.status), "drain" if process.stdin else ""]

    def _follow(self, process: Popen[Any], command: CommandRecord) -> None:
        self._running[process.pid] = command
        command.pid = process.pid
        for stream, pipe in ((1, process.stdout), (2, process.stderr)):
            if not command.is_repeated:
                self._output_file(command, stream).unlink(missing_ok=True)
            raw = getattr(getattr(pipe, "buffer", pipe), "raw", None)
            if raw is not None:
                command.pipes.append(weakref.ref(raw))
                _copy_reads(raw, functools.partial(self._after_read, command, stream))
            elif pipe is not None:
                command.output_bytes = _MAX_OUTPUT_BYTES + 1  # An unbuffered pipe can't be followed.

    def _after_read(self, command: CommandRecord, stream: int, data: bytes) -> None:
        self.note_output(command, stream, data)
        # `os.popen(...).read()` never asks for the status.
        is_awaited = command.status is None or command.is_repeated
        if not data and stream == 1 and is_awaited and interception.is_active:
            reader = interception.past_stand_ins(sys._getframe(1).f_back)
            if interception.is_scripts(reader):
                self.end(command, 0)

    def communicating(self, stock: Stock) -> Stock:
        """Wrap `Popen._communicate`, which reads several pipes by their descriptors."""

        def communicate(process: Any, *arguments: Any) -> Any:
            command = self._running.get(process.pid)
            result = stock(process, *arguments)
            for stream, pipe in ((1, process.stdout), (2, process.stderr)):
                if command is not None and pipe is not None:
                    self.note_output(command, stream, b"".join(process._fileobj2output[pipe]))
            return result

        return communicate

    def waiting(self, stock: Stock) -> Stock:
        """Wrap `Popen.wait` or `Popen.poll`."""

        def wait(process: Popen[Any], *arguments: Any, **options: Any) -> int | None:
            was_running = process.returncode is None
            status = stock(process, *arguments, **options)
            if was_running and status is not None:
                self.seal_changes()
            if was_running and status is not None and interception.is_active and process.pid in self._running:
                self.end(self._running.pop(process.pid), status)
            return status

        return wait


def install(commands: Commands) -> None:
    parts = [
        interception.intercept("os:system", commands.system),
        interception.intercept("os:_spawnvef", commands.spawn),
        wrap("subprocess:Popen._execute_child", commands.starting),
        wrap("subprocess:Popen._communicate", commands.communicating),
        wrap("subprocess:Popen.wait", commands.waiting),
        wrap("subprocess:Popen.poll", commands.waiting),
    ]
    Patch("commands", True, parts).install()


def _note_children(command: CommandRecord) -> None:
    command.children = children.started_since(command.children_position, command.pid)
    # `os.system` gives no pid, so among threads we can't tell whose a child is.
    may_be_others = command.pid is None and threading.active_count() > 1
    if command.children and (may_be_others or not children.have_finished(command.children)):
        command.must_run_again = True


def _put_back_files_of(command: CommandRecord, history: FileHistory) -> None:
    """Let a Python job find its children's files, since it may go on to read or copy `result/model.npz`."""
    for products in _products_of(command):
        # What the job itself went on to move or change is shown on the stage, as it was.
        products.put_back_overwritten(history.changed_since(command.end.number) if command.end else ())


def _show_files_of(command: CommandRecord, stage: Stage) -> None:
    """Do the same on the stage alone, for a job that has a training of its own ahead."""
    for products in _products_of(command):
        for path, kept in products.overwritten(stage.existing):
            stage.show_instead(path, str(kept))


def _with_descendants(runs: Iterable[Path]) -> list[Path]:
    return [each for run in runs for each in (run, *children.descendants(run))]


def _products_of(command: CommandRecord) -> list[Products]:
    if not command.children:
        return []
    from ..supervisor.products import Products  # That module imports this package.

    return [Products(directory) for directory in children.own_directories(command.children)]


def _has_unread_data(pipe: IO[bytes] | None) -> bool:
    """Return whether a pipe holds output that the script may yet read, and that isn't on record."""
    if pipe is None or pipe.closed:
        return False
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    return any(event & select.POLLIN for _, event in poller.poll(0))


def _is_awaited(caller: FrameType | None) -> bool:
    """Return whether a `Popen` is being made by `subprocess.call` or `run`, on which the other waiting calls build."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not caller:
        if interception.module_of(frame) == "subprocess" and frame.f_code.co_name in ("call", "run"):
            return True
        frame = frame.f_back
    return False


def _copy_reads(raw: Any, after_read: Callable[[bytes], None]) -> None:
    """Hook a pipe below its buffer. `after_read` gets nothing at the pipe's end."""
    descriptor = raw.fileno()

    def readinto(buffer: Any) -> int | None:
        try:
            count = os.readv(descriptor, [buffer])
        except BlockingIOError:
            return None
        after_read(bytes(buffer[:count]))
        return count

    def readall() -> bytes | None:
        chunks = []
        try:
            while chunk := os.read(descriptor, 1 << 20):
                chunks.append(chunk)
                after_read(chunk)
            after_read(b"")
        except BlockingIOError:
            return b"".join(chunks) or None
        return b"".join(chunks)

    raw.readinto = readinto
    raw.readall = readall
