"""What the script had built before the first step. Each snapshot holds only how the training differs from it."""

from __future__ import annotations

import collections
import sys
import weakref
from typing import Any, Dict

import chainer

from . import datasets, members, unsaved
from .data import Data
from .handle_uses import HandleUses
from .kinds import saves_only_itself
from .logs import GrowingLog
from .originals import Originals
from .presets import Presets
from .texts import Texts

# The objects of a training by role, such as "model" or "iterator", and then by name.
Roots = Dict[str, Dict[str, Any]]
# The root that holds what the user asked to have saved, whatever its size.
REGISTERED = "state"
# Two roots that the walk adds itself: the iterators' datasets, and what bound methods and partial functions hold.
DATASETS = "dataset"
HELD = "held"


class Setup:
    """The run's objects as the script built them, before any step or resume."""

    def __init__(self) -> None:
        self.outlines: dict[str, str] = {}
        self.originals = Originals()
        self.data = Data()
        self.texts = Texts()
        self.unsaved = unsaved.UnsavedObjects(self.originals)
        self.modules = set(sys.modules)
        self.connected: set[str] = set()
        """The paths of libraries' objects that hold a socket, a process or an output file. They aren't looked into."""
        self.never_finite: set[str] = set()
        """The names of arrays such as a mask of minus infinity."""
        self.unserializable: set[str] = set()
        """The paths of objects whose own way of saving failed from the start."""
        self.lengths: dict[str, int | None] = {}
        """The lengths of the datasets, by their iterators' paths."""
        self.shapes: dict[str, tuple[int, ...]] = {}
        """The shapes of the parameters that had one, by their paths."""
        self.frozen: dict[str, tuple[bool, bool]] = {}
        """The `members.gradient_flags` of the parameters that need no gradient, by their paths."""
        self.handle_uses: HandleUses | None = None
        """How the script uses its Events, Futures and open files. It is None until a capture meets one."""
        self.presets = Presets()
        self.surveys = datasets.Surveys()
        self.graphs: list[weakref.ref[chainer.FunctionNode]] = []
        """The ends of the graphs that the last capture met, and couldn't hold."""
        self.logs: dict[str, GrowingLog] = collections.defaultdict(GrowingLog)

    def watch_graphs(self) -> None:
        """Have later snapshots called inexact if one of the graphs that the last one met turns out to be in use."""
        for reference in self.graphs:
            if (node := reference()) is not None:
                self.unsaved.watch_graph(node)

    def attributes_of(self, owner: Any, path: str) -> dict[str, Any]:
        if saves_only_itself(owner) and path not in self.unserializable:
            return {}
        return members.attributes_of(owner)


def values_of(roots: Roots) -> list[Any]:
    return [value for group in roots.values() for value in group.values()]
