"""What the ledger says about the script's trainings: which have begun, which have ended, and which await a resume."""

from __future__ import annotations

import dis
import functools
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Iterable, Iterator, Mapping

from ...core.rundir.outputs import Moment
from ...core.source import ownership
from . import interception
from .ledger import Row

# A script that uses one of these names makes an optimizer or a Trainer.
_SIGNS_OF_TRAINING = frozenset({"optimizers", "Trainer", "Adam", "MomentumSGD", "SGD"})


@dataclass
class RecordedTraining:
    """One training of the run. It is known by its directory, relative to the run's."""

    label: str
    """Where the script starts it, for messages."""
    setup_digest: str
    """A digest of what the set-up gave it to start from."""
    first_iteration: int
    beginning: Moment | None
    """It is None for a training that an earlier release began."""
    last_iteration: int = 0
    end: Moment | None = None
    is_finished: bool = False


class RecordedTrainings:
    """The trainings of a run, as its ledger's rows tell of them."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.by_name: dict[str, RecordedTraining] = {}
        self.newest = ""
        self.interrupted: dict[str, None] = {}
        """The trainings that a start was interrupted in, and that no later start has come to."""
        for row in rows:
            self.apply(row)

    @property
    def began_in_earlier_release(self) -> bool:
        return any(training.beginning is None for training in self.by_name.values())

    def apply(self, row: Row) -> None:
        kind = row[0]
        if kind == "start":
            if self.newest and not self.by_name[self.newest].is_finished:
                self.interrupted[self.newest] = None
        elif kind == "began":
            _, name, label, setup_digest, iteration, moment = row
            if name in self.interrupted:  # It left no checkpoint, and so another training has been given its directory.
                self.by_name[f"{name} {len(self.by_name)}"] = self.by_name[name]
                self.interrupted[next(reversed(self.by_name))] = None
            self.by_name[name] = RecordedTraining(label, setup_digest, iteration, moment and Moment(*moment))
            self.newest = name
            self.interrupted.pop(name, None)
        elif kind == "resumed" and row[1] in self.by_name:
            self.newest = row[1]
            self.interrupted.pop(row[1], None)
            self.by_name[row[1]].is_finished = False
        elif kind == "ended" and row[1] in self.by_name:
            training = self.by_name[row[1]]
            training.last_iteration, training.is_finished = row[2:4]
            training.end = row[4] and Moment(*row[4])


def leads_to_training(frame: FrameType | None) -> bool:
    """Return whether the script's running code, or any of its own that this refers to, goes on to train.

    A script that is killed in its set-up has given no other sign yet, and one that trains nothing is left alone.
    """
    pending: list[tuple[CodeType, Mapping[str, object]]] = []
    while frame is not None:
        if interception.is_scripts(frame):
            pending.append((frame.f_code, frame.f_globals))
        frame = frame.f_back
    seen = set()
    while pending:
        code, namespace = pending.pop()
        if code in seen:
            continue
        seen.add(code)
        names = _loaded_names(code)
        if not _SIGNS_OF_TRAINING.isdisjoint(names):
            return True
        pending += [(inner, namespace) for inner in code.co_consts if isinstance(inner, CodeType)]
        pending += [(function.__code__, function.__globals__) for function in _functions_named(names, namespace)]
    return False


@functools.lru_cache(maxsize=None)
def _loaded_names(code: CodeType) -> frozenset[str]:
    """Return the globals and attributes that some code uses.

    An import alone says nothing, since scripts that only predict often begin as copies of the one that trains.
    """
    loads = (each for each in dis.get_instructions(code) if each.opname.startswith("LOAD_"))
    return frozenset(each.argval for each in loads if each.opcode in dis.hasname)


def _functions_named(names: frozenset[str], namespace: Mapping[str, object]) -> Iterator[FunctionType]:
    """Yield the script's functions that these names reach, as `solver`, `Solver` and `train` reach a method."""
    namespaces = [namespace]
    seen = set()
    while namespaces:
        members = namespaces.pop()
        for name in (*names, "__init__", "__call__"):
            value: Any = members.get(name)
            if id(value) in seen:
                continue
            seen.add(id(value))
            if type(value) is FunctionType and ownership.is_own_file(value.__code__.co_filename):
                yield value
            elif type(value) is ModuleType and ownership.is_own_module(vars(value).get("__name__")):
                namespaces.append(vars(value))
            elif issubclass(type(value), type):
                namespaces += [vars(base) for base in value.__mro__ if ownership.is_own_module(base.__module__)]
