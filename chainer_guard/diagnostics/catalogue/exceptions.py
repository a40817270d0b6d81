"""Diagnoses a live exception: by its tag, its status code or its type, and only failing those by its text.

A tag is the kind that the guard has put on an exception. An iterator, for one, tags what a dataset raises as
"bad-sample".
"""

from __future__ import annotations

import errno
import traceback
from dataclasses import replace

from ..._errors import GuardError
from ...core.rundir import supervision
from ...core.system.exceptions import chain
from .diagnosis import Diagnosis
from .entry import Entry, ErrorText, Weight
from .exits import diagnose_exit
from .loading import entry_named, kinds
from .statuses import by_status
from .table import blames_the_code, describe_frames, is_users_file, match

_LONGEST_MESSAGE = 2000
_LINES_OF_CODE = 4
# Windows has no EDQUOT.
_NO_SPACE = (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC))
# These kinds say how another process ended. In an exception's message they are only words.
_ONLY_IN_LOGS = ("native-crash", "hang", "preempted")


def diagnose_exception(error: BaseException) -> Diagnosis:
    """Diagnose an exception, or the one in its chain that explains it."""
    if isinstance(error, SystemExit) and isinstance(error.code, int) and (found := diagnose_exit(error.code)):
        return found

    culprit, entry = _culprit_in_chain(error)
    evidence = [_headline(culprit), *_raising_line(culprit)]
    if culprit is not error:
        evidence.append(f"which led to {_headline(error)}")

    # The guard's own messages begin with what happened, so their first line is the best summary.
    summary = None
    if isinstance(culprit, GuardError) and _tag(culprit):
        summary = _message(culprit).partition("\n")[0]

    last_frames = traceback.extract_tb(culprit.__traceback__, -_LINES_OF_CODE)
    code = "\n".join(frame.line or "" for frame in last_frames)
    # The compiler's message is in CuPy's CompileException, and not in the NVRTCError that caused it.
    message = _headline(culprit)
    if entry.kind == "kernel-compile":
        message = "\n".join(map(_headline, chain(error)))
    text = ErrorText(message, _frames(culprit), code, is_guarded=supervision.of_process() is not None)
    diagnosis = entry.diagnosis(evidence, summary, text)

    # The user sees the exception itself, and to add that we know no cause for it would only be noise.
    no_known_cause = entry_named("user-error").causes_given("")
    return replace(diagnosis, causes=tuple(cause for cause in diagnosis.causes if cause not in no_known_cause))


def is_fault_of_the_code(error: BaseException) -> bool:
    """Return whether any sample would have raised this, as with a missing module or a library's changed interface."""
    return blames_the_code(_entry_of(error))


def _culprit_in_chain(error: BaseException) -> tuple[BaseException, Entry]:
    """Return the exception that explains the others, and its entry. Among equals, that is the earliest one."""
    links = [(link, _entry_of(link)) for link in chain(error)]
    culprit, entry = max(reversed(links), key=lambda link: _rank(*link))
    if entry.kind == "user-error" or _is_final(error):
        return links[0]
    return culprit, entry


def _is_final(error: BaseException) -> bool:
    """Return whether whatever this exception interrupted or wraps is beside the point."""
    return isinstance(error, KeyboardInterrupt) or (isinstance(error, GuardError) and _tag(error) is not None)


def _rank(error: BaseException, entry: Entry) -> tuple[bool, bool, Weight]:
    weight = Weight.CAUSE if _tag(error) else entry.weight
    return entry.kind == "dead-context", entry.kind != "user-error", weight


def _tag(error: BaseException) -> str | None:
    kind = getattr(error, "chainer_guard_kind", None)
    if kind is None and isinstance(error, GuardError):
        kind = error.kind
    if isinstance(kind, str) and kind in kinds():
        return kind
    return None


def _frames(error: BaseException) -> str:
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return describe_frames((code.co_filename, code.co_name) for code in codes)


def _entry_of(error: BaseException) -> Entry:
    frames = _frames(error)
    by_code = by_status(error, frames) or _by_type(error, frames)
    entry = by_code or _by_text(error, frames)
    tag = _tag(error)
    if tag == "user-error" and isinstance(error, GuardError):
        return entry_named("user-error")  # Its message has the remedy.
    if tag is None or tag == entry.kind:
        return entry
    if tag == "bad-sample" and blames_the_code(entry):
        return entry
    if by_code and not isinstance(error, GuardError):
        return by_code  # A tag on another's exception says where it was raised, but its code says why.
    if tag == "bad-sample":
        return entry_named("sample-raised")
    return kinds()[tag]


def _by_type(error: BaseException, frames: str) -> Entry | None:
    if isinstance(error, MemoryError):
        return entry_named("host-memory")
    if isinstance(error, KeyboardInterrupt):
        return entry_named("interrupted")
    if isinstance(error, FloatingPointError):
        return entry_named("non-finite")
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return entry_named("host-memory")
    if isinstance(error, OSError) and error.errno in _NO_SPACE:
        shared_memory = entry_named("shared-memory-full")
        return shared_memory if shared_memory.fits(frames) else entry_named("disk-full")
    return None


def _by_text(error: BaseException, frames: str) -> Entry:
    one_line = " ".join(_headline(error).split())
    entry = match(one_line, frames, raised=True)
    if entry is None or entry.kind in _ONLY_IN_LOGS or entry.name == "killed":
        return entry_named("user-error")
    if entry.weight < Weight.SYMPTOM:
        return replace(entry, weight=Weight.SYMPTOM)  # What is only a hint in a log has really been raised here.
    return entry


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()[:_LONGEST_MESSAGE]
    except Exception:  # The class's own `__str__` may raise anything.
        return "(its message can't be printed)"


def _headline(error: BaseException) -> str:
    message = _message(error)
    if not message:
        return type(error).__name__
    return f"{type(error).__name__}: {message}"


def _raising_line(error: BaseException) -> list[str]:
    """Return a line of evidence for the last frame of the user's own code, or else for the last frame of all."""
    frames = list(traceback.walk_tb(error.__traceback__))
    own_frames = [(frame, line) for frame, line in frames if is_users_file(frame.f_code.co_filename)]
    last = (own_frames or frames)[-1:]
    return [f"raised at {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in last]
