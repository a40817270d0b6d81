"""Puts a fault in the journal and on the console, once."""

from __future__ import annotations

from dataclasses import replace

from ..._errors import GuardError
from ...core.cuda_errors import cuda_library
from ...core.rundir import events, journal
from ...core.system.exceptions import chain
from ..catalogue import Diagnosis, diagnose_exception, entry_named
from .context import context_alive, has_driver

# An exception keeps its diagnosis in this attribute.
_RECORDED = "_chainer_guard_diagnosis"


def record_fault(fault: BaseException | Diagnosis, action: str = "") -> Diagnosis:
    """Record a fault and what is being done about it. An exception that comes by again is not recorded again."""
    if isinstance(fault, Diagnosis):
        _write(fault, action)
        return fault
    if _RECORDED not in vars(fault):
        vars(fault)[_RECORDED] = _diagnose_and_probe(fault)
        _write(vars(fault)[_RECORDED], action)
    return vars(fault)[_RECORDED]


def _diagnose_and_probe(error: BaseException) -> Diagnosis:
    """Diagnose an exception, and correct that by what this process can find out about its GPU."""
    diagnosis = diagnose_exception(error)
    if diagnosis.may_lack_gpu and not has_driver():
        no_driver = entry_named("no-driver-at-all").diagnosis()
        summary = diagnosis.summary if isinstance(error, GuardError) else no_driver.summary
        return replace(diagnosis, summary=summary, causes=no_driver.causes)
    if diagnosis.kind == "dead-context" or not any(map(cuda_library, chain(error))) or context_alive():
        return diagnosis
    dead = entry_named("dead-context").diagnosis([*diagnosis.evidence, "a later test call to CUDA failed too"])
    return replace(dead, certain=False)


def _write(diagnosis: Diagnosis, action: str) -> None:
    events.fault(diagnosis.as_dict(), action)
    if not diagnosis.causes and not action:
        return  # There is nothing to add to the exception.

    line = f"fault [{diagnosis.label}]: {diagnosis.summary}"
    if diagnosis.evidence:
        headline = diagnosis.evidence[0].partition("\n")[0]
        if headline and diagnosis.summary not in headline:
            line += f" ({headline})"
    if action:
        line += f" -> {action}"
    journal.say(line)
