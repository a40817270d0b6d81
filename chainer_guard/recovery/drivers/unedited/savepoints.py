"""Decides at which loops' heads a snapshot may be taken.

The innermost loop that trains is preferred, since a crash then loses least. But a restart must be able to get back into
it, and no snapshot can hold a graph or work in flight, such as a queue. Otherwise an enclosing loop's head is used.
"""

from __future__ import annotations

import collections
import types
from typing import Any, Iterable

import chainer

from ....core.rundir import events
from ...state import streams
from ...state.baseline import Setup
from ...state.kinds import qualified_name
from ...state.scopes import reached_from, saves_itself
from ...state.unsaved import set_alarm
from ...state.variables import is_read_later, variables_of
from .position import line_of
from .stack import LoopStack

_MAX_NAMED_VARIABLES = 4
# The user is told that an inner loop is saved only as a whole if it is this long. A short one loses little.
_PASSES_WORTH_A_WARNING = 1000
_IN_FLIGHT = frozenset(
    {"queue.Queue", "_queue.SimpleQueue", "concurrent.futures._base.Future"}
    | {f"multiprocessing.{name}" for name in ("queues.Queue", "queues.SimpleQueue", "connection._ConnectionBase")}
    | {"multiprocessing.pool.ApplyResult", "multiprocessing.pool.IMapIterator"}
)


class SavePoints:
    """The heads of one training's loops. It says once what falling back to an enclosing loop costs, and why."""

    def __init__(self, stack: LoopStack, reached: list[Any]) -> None:
        """`reached` is what the script's variables lead to before the first pass."""
        self.unfit: set[str] = set()
        """The inner loops that have been fallen back from."""
        self.left_out = ""
        """What the snapshots lack, because no head is free of it."""
        self._stack = stack
        self._lasting = _unsavable(reached)
        self._inspected: set[str] = set()
        self._entries = collections.Counter([stack.outermost.site.name])
        self._is_reachable: dict[str, bool] = {}
        self._with_graphs: set[str] = set()
        """The loops at whose heads a graph was still in use."""

    def entered(self) -> None:
        """Judge, when an inner loop first runs, whether a restart could get back into it.

        A restart jumps to the saved pass of the enclosing loop while its objects are still as the set-up made them.
        So it gets to an inner loop that the very first pass got to, or that only a condition such as `epoch >= 5`
        stands before. It wouldn't get to this one:

            for step in range(steps):
                if len(replay_buffer) > 1000:
                    for _ in range(4):
                        optimizer.update(...)
        """
        enclosing, inner = (position.loop for position in self._stack.positions[-2:])
        name = inner.site.name
        self._entries[name] += 1
        if name not in self._is_reachable:
            is_very_first_pass = enclosing.passes <= 1 and self._entries[enclosing.site.name] == 1
            was_judged_before_a_resume = self._stack.trains(inner)  # Then `unfit` has the verdict.
            self._is_reachable[name] = (
                is_very_first_pass or was_judged_before_a_resume or enclosing.is_under_plain_conditions()
            )

    def is_here(self) -> bool:
        """Return whether a snapshot may be taken at the head at which the innermost loop stands."""
        *enclosing, innermost = self._stack.positions
        name = innermost.loop.site.name
        if innermost.loop.is_within_unreported and not self._stack.outermost.is_within_unreported:
            return False  # The stack lacks one of the loops around this head.
        for outer, inner in zip(enclosing, self._stack.positions[1:]):
            if outer.loop.unreported_run == (outer.loop.passes, inner.loop.site.name):
                return False  # A restart would count more runs of the inner loop in this pass than we have heard of.
        if not all(self._is_reachable.get(position.loop.site.name, True) for position in self._stack.positions):
            self._count_as_part_of_a_step("the script comes to it only after some training")
            return False
        if name in self._with_graphs:
            if any(position.loop.site.name in self._stack.direct for position in enclosing):  # As a GAN's critic is.
                self._count_as_part_of_a_step("the pass around it keeps a graph")
                return False
            if name not in self.unfit:
                self._fall_back("a graph that is backpropagated in a later pass", can=bool(enclosing))
        if enclosing and name not in self.unfit and (variable := enclosing[0].variable_out_of_reach()):
            self._fall_back(f"`{variable}`, which the lines above it read and an earlier pass has made", can=True)
        if name not in self._inspected and name not in self.unfit:
            self._inspected.add(name)
            has_graphs = self._inspect()
            if has_graphs and enclosing:
                return False  # The next step shows whether those graphs are spent.
        return name not in self.unfit and all(position.can_reopen() for position in enclosing)

    def _count_as_part_of_a_step(self, reason: str) -> None:
        loop = self._stack.innermost
        self.unfit.add(loop.site.name)
        if loop.passes == _PASSES_WORTH_A_WARNING:
            message = (
                f"the loop at {line_of(loop)} isn't saved between its passes, because {reason}. "
                "A crash loses all its passes so far."
            )
            events.warning(message, once=message)

    def watch_graphs(self, setup: Setup) -> None:
        """Watch the graphs that a snapshot has just left out. Most are spent, but only their fate can tell."""
        while setup.graphs:
            self._set_alarm(setup.graphs.pop()())

    def _set_alarm(self, node: chainer.FunctionNode | None) -> None:
        if node is not None:
            set_alarm(node, self._with_graphs, self._stack.innermost.site.name)

    def _inspect(self) -> bool:
        """Look for work in flight, at a loop's first chance of a snapshot. Return whether any variable has a graph."""
        stack = self._stack
        reached = stack.find_variables()
        found = [value for value in _unsavable(reached) if _is_in_use(value, stack.frames())]
        reached_ids = set(map(id, reached))
        lasting = [value for value in self._lasting if id(value) in reached_ids and _is_unsavable(value)]
        lasting = [value for value in lasting if _is_in_use(value, stack.frames())]
        is_inner = len(stack.positions) > 1
        # At the head of an outer loop, those that each pass makes anew are the last pass's, and done with.
        if lasting or (found and (is_inner or not stack.outer)):
            culprits = (lasting or found)[:_MAX_NAMED_VARIABLES]
            names = dict.fromkeys(_variable_for(value, stack.frames()) for value in culprits)
            reason = f"the {type(culprits[0]).__name__} in {' and '.join(names)}"
            self._fall_back(reason, can=is_inner and not lasting)
        stack.forget_variables()
        graphs = [value.creator_node for value in reached if issubclass(type(value), chainer.Variable)]
        for node in graphs:
            self._set_alarm(node)
        return any(node is not None for node in graphs)

    def _fall_back(self, reason: str, *, can: bool) -> None:
        """Say what can't be saved at this head. Unless it `can` be left to an outer one, it is used all the same."""
        outermost = line_of(self._stack.outermost)
        if can:
            self.unfit.add(self._stack.innermost.site.name)
            events.warning(
                f"the loop at {line_of(self._stack.innermost)} can't be saved between its passes, because of "
                f"{reason}. A crash loses up to one whole pass of the loop at {outermost}."
            )
        elif not self.left_out:
            self.left_out = reason
            events.warning(
                f"no snapshot of the loop at {outermost} can hold {reason}. Everything else is saved, so a crash "
                "loses only seconds, but the resume may not be exact."
            )


def _unsavable(values: Iterable[Any]) -> list[Any]:
    """Return the queues and streams among the values that neither a snapshot nor a restart's replay can bring back."""
    replayed = streams.feeding_open_loops()
    return [value for value in values if _is_unsavable(value) and id(value) not in replayed]


def _is_unsavable(value: Any) -> bool:
    cls = type(value)
    if cls in streams.CLASSES:
        return not streams.is_whole(value, saves_itself)
    is_librarys_stream = cls.__module__ == "itertools" and streams.is_iterator(value)
    return is_librarys_stream or not _IN_FLIGHT.isdisjoint(map(qualified_name, cls.__mro__))


def _is_in_use(value: Any, frames: list[types.FrameType]) -> bool:
    """Return False for a stream that only variables hold which will never be read again, as the set-up leaves some."""
    holders = [(frame, name) for frame in frames for name, held in variables_of(frame).items() if held is value]
    is_leftover = streams.is_iterator(value) and holders and not any(is_read_later(*holder) for holder in holders)
    return not is_leftover


def _variable_for(value: Any, frames: list[types.FrameType]) -> str:
    """Return, for a message, the variable that is the value, or else one that leads to it."""
    variables = [
        item for frame in reversed(frames) for item in variables_of(frame).items() if not item[0].startswith("__")
    ]
    for name, held in variables:
        if held is value:
            return f"`{name}`"
    for name, held in sorted(variables, key=lambda item: callable(item[1])):
        references = reached_from([held])
        if any(found is value for found in (*references.parts, *references.used)):
            return f"`{name}`"
    return "a variable"
