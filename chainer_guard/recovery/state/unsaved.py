"""Watches the objects that no checkpoint can hold, and names each one that the training changes.

A restart builds such an object again as the set-up made it. That is exact for as long as the training leaves it alone,
and the object's digest tells whether it has. State that only native code can see escapes the digest.
"""

from __future__ import annotations

from typing import Any

import chainer

from ...core.cuda_errors import cuda_library
from ...core.rundir import events
from . import digests, streams
from .kinds import LRU_CACHE, rules_for
from .originals import Originals

# The digest of an object that can't be looked at. Nothing shows that such an object is unchanged.
_UNREADABLE = ""


class UnsavedObjects:
    """The set-up's objects that can't be saved, each with the digest that it had before the first step."""

    def __init__(self, originals: Originals) -> None:
        self._originals = originals
        self._digests: dict[str, str] = {}
        self.graph_notes: set[str] = set()
        """Gets a note once a graph that a snapshot left out has been backpropagated after all."""

    def watch(self, objects: dict[str, Any]) -> None:
        """Begin to watch these objects, which are given by path. Call this once all the originals are known."""
        replayed = streams.feeding_open_loops()
        for path, value in objects.items():
            if id(value) not in replayed:
                self._digests[path] = self.digest(value)

    def watch_graph(self, node: chainer.FunctionNode) -> None:
        set_alarm(node, self.graph_notes, "a step backpropagates through a graph that an earlier step has kept")

    def changed(self) -> dict[str, str]:
        """Return a note for each object that isn't known to be as the set-up made it, by path."""
        notes = {}
        for path, digest in self._digests.items():
            value = self._originals.get(path)
            if value is not None and (digest == _UNREADABLE or self.digest(value) != digest):
                notes[path] = note_for(path, value)
        return notes

    def digest(self, value: Any) -> str:
        """Return a digest that leaves out what snapshots do hold, such as a model that the object refers to."""
        try:
            return digests.read(value, is_apart=self._is_saved).digest
        except Exception:  # The object's own methods may raise anything.
            return _UNREADABLE

    def _is_saved(self, value: Any) -> bool:
        return self._originals.path_of(value) is not None and rules_for(type(value)).kind not in ("opaque", "stream")


def is_fault_of_the_run(error: Exception) -> bool:
    """Return whether an error that we met in an object is the machine's, and not that object's doing."""
    return isinstance(error, MemoryError) or cuda_library(error) is not None


def note_for(path: str, value: Any) -> str:
    if type(value) is LRU_CACHE:
        return f"{path} remembers random results in an lru_cache, which can't be saved as a dictionary could"
    name = type(value).__name__
    article = "an" if name.startswith(tuple("AEIO")) else "a"
    return f"{path} is {article} {name}, whose state can't be saved"


def announce(note: str) -> None:
    events.inexact("unsaved", f"{note}: a resume may not be exact.", once=note)


def set_alarm(node: chainer.FunctionNode, notes: set[str], note: str) -> None:
    """Have `note` added to `notes` if the graph that ends in this node is ever backpropagated."""
    node.local_function_hooks[f"{_GraphAlarm.name} {note}"] = _GraphAlarm(notes, note)


class _GraphAlarm(chainer.FunctionHook):
    """Sits on a graph that a snapshot had to leave out. Most such graphs are spent, but only their fate can tell."""

    name = "chainer-guard-graph-alarm"

    def __init__(self, notes: set[str], note: str) -> None:
        self._notes = notes
        self._note = note

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return chainer.FunctionHook, ()  # The script's own pickles must open without our package.

    def backward_preprocess(self, *_: Any) -> None:
        self._notes.add(self._note)
