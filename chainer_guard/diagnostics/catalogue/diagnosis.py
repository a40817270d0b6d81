"""A diagnosis is what the catalogue says about one fault."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from typing import Any, Mapping, NamedTuple


class Recovery(enum.Enum):
    """The least that can help after a fault."""

    RETRY = "retry"
    ROLL_BACK = "roll-back"
    RESTART = "restart"
    OTHER_GPU = "other-gpu"
    STOP = "stop"


class Cause(NamedTuple):
    """One reason that a fault can have, and what the user does about it."""

    cause: str
    remedy: str


@dataclass(frozen=True)
class Diagnosis:
    """One fault, explained. `as_dict` is its released form in journals, crash folders and JSON output."""

    kind: str
    summary: str
    evidence: tuple[str, ...]
    causes: tuple[Cause, ...]
    """The causes, with the likeliest first."""
    recovery: Recovery
    certain: bool = True
    """Whether the evidence settles the cause."""
    may_lack_gpu: bool = field(default=False, compare=False)
    """Whether a machine without a GPU would explain it. Only the process that met the fault needs this."""

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Diagnosis:
        causes = tuple(Cause(cause["cause"], cause["remedy"]) for cause in fields["causes"])
        evidence = tuple(map(str, fields["evidence"]))
        return cls(fields["kind"], fields["summary"], evidence, causes, Recovery(fields["recovery"]), fields["certain"])

    @property
    def label(self) -> str:
        """The kind as the console names it. A bare SIGKILL is filed under host-memory, but isn't called that."""
        return "killed" if self.kind == "host-memory" and not self.certain else self.kind

    def with_evidence(self, *more: str) -> Diagnosis:
        return replace(self, evidence=(*self.evidence, *more))

    def render(self) -> str:
        lines = [f"Diagnosis [{self.label}]: {self.summary}"]
        if self.evidence:
            lines += ["", "Evidence:", *(f"  {line}" for item in self.evidence for line in item.splitlines())]
        if self.causes:
            lines += ["", self._causes_heading()]
        for number, (cause, remedy) in enumerate(self.causes, 1):
            lines += [f"  {number}. {cause}", f"     -> {remedy}"]
        return "\n".join(lines)

    def _causes_heading(self) -> str:
        if len(self.causes) == 1:
            return "What to do:" if self.certain else "What we can tell:"
        if self.certain:
            return "Likely causes, in order:"
        return "This has several possible causes, and the evidence doesn't settle which. The likeliest first:"

    def as_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "summary": self.summary,
            "evidence": list(self.evidence),
            "causes": [cause._asdict() for cause in self.causes],
            "recovery": self.recovery.value,
            "certain": self.certain,
        }
