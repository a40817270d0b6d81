"""One entry of the catalogue: how to recognise a fault, and what to say about it."""

from __future__ import annotations

import enum
import re
import string
from dataclasses import dataclass
from typing import Callable, Iterable, NamedTuple

from .diagnosis import Cause, Diagnosis, Recovery


class Weight(enum.IntEnum):
    """How well a finding explains the others near it. The heaviest wins, and among equals the first."""

    HINT = 0
    """The finding counts only if there is nothing else."""
    AFTERMATH = 1
    """The finding says how a process ended, but not why."""
    SYMPTOM = 2
    """The finding is an error that another may be hiding behind."""
    CAUSE = 3
    """The finding explains the errors around it."""
    VERDICT = 4
    """The guard itself found it in the live process."""


class ErrorText(NamedTuple):
    """What there is to read about one error, whether it is live or in a log. Any part may be empty."""

    message: str = ""
    frames: str = ""
    """The traceback, as `table.describe_frames` writes it."""
    code: str = ""
    """The source lines that the traceback quotes."""
    is_guarded: bool = True
    """Whether the run is known to have had the guard, even if no frame shows it."""


class PossibleCause(NamedTuple):
    """A cause of an entry, and the evidence that it needs."""

    cause: Cause
    evidence: str = ""
    """A regular expression for the lower-cased `ErrorText`. It is empty if the fault's own wording is enough."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A fault that the catalogue knows. docs/internals/catalogue.md describes the fields."""

    name: str
    summary: str
    causes: tuple[PossibleCause, ...]
    kind: str = "user-error"
    recovery: Recovery = Recovery.STOP
    message: tuple[str, ...] = ()
    traceback: tuple[str, ...] = ()
    weight: Weight = Weight.SYMPTOM
    certain: bool = False
    after_progress: str = ""
    offer: str = ""
    reader: Callable[[Entry, ErrorText], Entry] | None = None
    only_exceptions: bool = False
    inside_library: bool = False
    blames_code: bool = False
    may_lack_gpu: bool = False
    by_name_only: bool = False

    def fits(self, frames: str) -> bool:
        """Return whether the traceback passes through a place that this entry requires, if it requires any."""
        if not self.traceback:
            return True
        return any(re.search(pattern, frames) for pattern in self.traceback)

    def causes_given(self, text: str) -> list[Cause]:
        """Return the causes whose evidence is in the text. If there are none, return those that need no evidence."""
        text = text.lower()
        supported = [each for each in self.causes if each.evidence and re.search(each.evidence, text, re.MULTILINE)]
        if not supported:
            supported = [each for each in self.causes if not each.evidence]
        return list(dict.fromkeys(each.cause for each in supported))

    def diagnosis(
        self, evidence: Iterable[str] = (), summary: str | None = None, error: ErrorText | None = None
    ) -> Diagnosis:
        """Explain one occurrence of this fault. A `summary` replaces the entry's own."""
        error = error or ErrorText()
        entry = self
        if self.reader is not None:
            entry = self.reader(self, error)

        words = entry._words_in(error.message)
        causes = []
        for cause, remedy in entry.causes_given(f"{error.message}\n{error.frames}\n{error.code}"):
            causes.append(Cause(_fill_in(cause, words), _fill_in(remedy, words)))

        had_guard = error.is_guarded or "chainer_guard/" in error.frames
        if entry.offer and not had_guard:
            causes[0] = Cause(causes[0].cause, f"{causes[0].remedy} {entry.offer}")

        summary = summary or _fill_in(entry.summary, words)
        return Diagnosis(
            entry.kind, summary, tuple(evidence), tuple(causes), entry.recovery, entry.certain, entry.may_lack_gpu
        )

    def _words_in(self, message: str) -> dict[str, str]:
        """Return what the named groups of this entry's patterns find in the message."""
        for pattern in self.message:
            if "(?P<" in pattern and (found := re.search(pattern, message, re.IGNORECASE)):
                return found.groupdict("")
        return {}


def _fill_in(text: str, words: dict[str, str]) -> str:
    """Replace each `$name` that is among the words. Others, such as `$PATH` in a remedy, stay as they are."""
    return string.Template(text).safe_substitute(words)
