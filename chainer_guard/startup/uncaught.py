"""Tells the supervisor about the exception that ends the script. One that the script catches is no fault."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
from pathlib import Path
from types import TracebackType

from ..core.rundir import heartbeat, supervision
from ..core.rundir.channel import Uncaught
from ..core.rundir.supervision import FAILED_EXTENSION
from ..core.system.processes import flush_output

_REPAIRS = (
    "chainer_guard.core.source.",
    "chainer_guard.core.strings",
    "chainer_guard.legacy.",
    "chainer_guard.recovery.replay.",
    "chainer_guard.recovery.state.tracking",
    "chainer_guard.startup.inheriting",
    "chainer_guard.startup.shadowing",
    "chainer_guard.startup.unguarded",
)
_BUGS = (AttributeError, FileNotFoundError, ImportError, LookupError, NameError, SyntaxError, TypeError)


class _Reporter:
    """Records the fault once, and writes it to `file` for the supervisor."""

    def __init__(self, directory: Path, file: str) -> None:
        self._directory, self._file = directory, file
        self._pid = os.getpid()
        self._show = sys.excepthook
        self._reported = False

    def hook(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        flush_output()  # As Python does after a file that it has compiled itself.
        if error is getattr(sys, "last_value", None):
            _hide_repairs(error, set())
            traceback = error.__traceback__
        self._show(kind, error, traceback)
        self._report_once()

    def _report_once(self) -> None:
        # Only the interpreter sets this. Libraries also call the hook for exceptions that end nothing.
        error = getattr(sys, "last_value", None)
        has_quit_debugger = type(error).__module__ == "bdb"
        if isinstance(error, Exception) and not has_quit_debugger and not self._reported and os.getpid() == self._pid:
            self._reported = True
            self._report(error)

    at_exit = _report_once  # For a script with a `sys.excepthook` of its own.

    def leave(self, error: Exception) -> None:
        """End the process as a kill would, but with this error as the reason."""
        self._report(error)
        flush_output()
        os._exit(1)

    def _report(self, error: Exception) -> None:
        from ..diagnostics.faults.recording import record_fault
        from ..diagnostics.watchers import crash

        diagnosis = record_fault(error)
        has_trained = heartbeat.cells[heartbeat.TRAINER] or heartbeat.cells[heartbeat.LOOSE_STEPS]
        findings: list[str] = []
        if has_trained or diagnosis.kind != "user-error":
            crash.write_folder(self._directory, error, say=findings.append)
        visible, extension = os.environ.get("CUDA_VISIBLE_DEVICES"), vars(error).get(FAILED_EXTENSION)
        is_bug = isinstance(error, _BUGS)
        account = Uncaught(diagnosis.as_dict(), "\n".join(findings), _current_gpu(), visible, extension, is_bug)
        with contextlib.suppress(OSError), open(self._file, "a", encoding="ascii") as file:
            file.write(json.dumps(account) + "\n")


def install(directory: Path, file: str) -> None:
    reporter = _Reporter(directory, file)
    sys.excepthook = reporter.hook
    atexit.register(reporter.at_exit)
    if (supervised := supervision.of_process()) is not None:
        supervised.leave = reporter.leave


def _hide_repairs(error: BaseException | None, seen: set[int]) -> None:
    """What stands for a builtin or a library's function shouldn't show in a traceback as code of ours."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    entries, entry = [], error.__traceback__
    while entry is not None:
        if not str(entry.tb_frame.f_globals.get("__name__")).startswith(_REPAIRS):
            entries.append(entry)
        entry = entry.tb_next
    for outer in reversed(entries):
        outer.tb_next, entry = entry, outer
    BaseException.with_traceback(error, entry)
    _hide_repairs(error.__cause__, seen)
    _hide_repairs(error.__context__, seen)


def _current_gpu() -> int | None:
    runtime = getattr(sys.modules.get("cupy.cuda"), "runtime", None)
    if runtime is None or not heartbeat.cells[heartbeat.GPUS]:
        return None
    try:
        return int(runtime.getDevice())
    except runtime.CUDARuntimeError:
        return None
