"""Where a script stands in its loops, and the jump back to there after a restart."""

from __future__ import annotations

import collections
import itertools
import os
import sys
from typing import Any, Sequence

import numpy

from ....core.rundir import events, outputs
from ...state import generators, streams
from ...state.kinds import ATOMS
from ...state.scopes import saves_itself
from ...state.tracking import OpenLoop
from ...state.variables import set_locals
from . import openings

# A restart takes an outer loop that loads its items through at most this many of them again.
_MAX_REPLAYED_ITEMS = 100
# A loop's item is saved with its pass if it is a number, a text, or a tuple of at most this many.
_MAX_PARTS_OF_AN_ITEM = 100


class LoopPosition:
    """One open loop's place in the run. `saved` returns what a checkpoint keeps of it."""

    def __init__(self, loop: OpenLoop, parent: LoopPosition | None) -> None:
        self.loop = loop
        self._is_inner = parent is not None
        self.entry = 0
        """How many times the same loop had already run in the enclosing pass."""
        if parent is not None:
            self.entry = parent.count_entry(loop.site.name)
        self.opening: dict[str, Any] | None = None
        """What the current pass began with, if an inner loop trains."""
        self.length: int | None = None
        """How many passes the loop has in all, if that is known."""
        self.was_clean = False
        """Whether no graph was being built at the loop's last head."""
        self._entries: collections.Counter[str] = collections.Counter()
        self._pass_of_entries = 0
        self._line_of_inner_loop = 0
        self._out_of_reach: set[str] = set()
        """The variables that the current pass began with, and that its opening doesn't hold."""
        self._read_before_line: dict[int, set[str]] = {}

    def count_entry(self, site: str) -> int:
        """Note that an inner loop begins, and return how often it has done so before in this pass."""
        if self.loop.frame is not None:
            self._line_of_inner_loop = max(self.loop.frame.f_lineno, self._line_of_inner_loop)
        if self._pass_of_entries != self.loop.passes:
            self._pass_of_entries = self.loop.passes
            self._entries.clear()
        self._entries[site] += 1
        return self._entries[site] - 1

    def measure(self) -> None:
        """Find the loop's length, if its iterator tells it."""
        if self.length is None:
            left = streams.items_left(self.loop.iterator)
            if left is not None:
                self.length = self.loop.passes + left

    def is_described(self) -> bool:
        """Return whether the iterator is saved like a variable. Otherwise, a restart takes a new one past its items."""
        iterator = self.loop.iterator
        return iterator is not None and not streams.only_counts(iterator) and streams.is_whole(iterator, saves_itself)

    def can_reopen(self) -> bool:
        """Return whether a restart could begin the current pass again, soon and as it began."""
        loop = self.loop
        is_near = loop.iterator is None or loop.passes <= _MAX_REPLAYED_ITEMS or streams.is_quick(loop.iterator)
        return is_near and (self.opening is not None or loop.passes == 1)

    def variable_out_of_reach(self) -> str | None:
        """Return a variable that this pass has read on its way to the inner loop, and that a restart would lack."""
        frame = self.loop.frame
        if not self._out_of_reach or frame is None:
            return None
        line = frame.f_lineno
        if line not in self._read_before_line:
            self._read_before_line[line] = openings.read_before_set(frame.f_code, range(self.loop.site.line, line))
        return min(self._out_of_reach & self._read_before_line[line], default=None)

    def saved(self, *, at_head: bool) -> dict[str, Any]:
        """`at_head` says that the loop stands between two passes, and not inside one."""
        passes_done = self.loop.passes
        opening = None
        if not at_head:
            passes_done -= 1
            opening = self.opening
        return {
            "site": self.loop.site.name,
            "entry": self.entry,
            "passes": passes_done,
            "described": self.is_described(),
            "opening": opening,
            "range": self._range_left(at_head=at_head),
        }

    def _range_left(self, *, at_head: bool) -> list[Any] | None:
        """Describe what an inner loop over ranges has left. A pass that has begun takes its item once more.

        A restart can't be trusted to compute `range(len(replay_buffer) // 32)` alike, since it does so before the
        snapshot is loaded.
        """
        if not self._is_inner:
            return None
        return streams.numbers_left(self.loop.iterator, again=0 if at_head else 1)

    def jump(self, saved: dict[str, Any], *, is_innermost: bool) -> None:
        """Turn the loop's first head into the head of the saved pass."""
        loop = self.loop
        self.measure()
        if loop.iterator is not None:
            # An outer pass needs its item at once. The innermost iterator is about to be restored, if it was saved.
            will_be_restored = is_innermost and saved["described"] and not streams.is_quick(loop.iterator)
            if not will_be_restored:
                streams.pass_over(loop.iterator, saved["passes"])
        loop.passes = saved["passes"]
        self.opening = saved["opening"]
        if saved.get("range") not in (None, self._range_left(at_head=True)):
            self._settle_range(saved["range"])

    def _settle_range(self, saved: list[Any]) -> None:
        """Go on with the saved range, unless an edit may have changed the loop's bounds on purpose."""
        loop = self.loop
        numbers = streams.from_numbers(saved)
        length = loop.passes + (streams.items_left(numbers) or 0)
        if not outputs.tracker.is_edited:
            loop.iterator = numbers
            self.length = length
            return
        events.warning(
            f"the loop at {line_of(loop)} had {length} passes, and the edited script gives it another range, which is "
            "used. If your edit didn't cause that, the resume isn't exact: the range was computed before the snapshot "
            "was loaded."
        )

    def note_opening(self, first_values: openings.FirstValues, sources: Sequence[Any], iteration: int) -> None:
        """Note what this pass's opening statements start from. `sources` are the random generators."""
        frame = self.loop.frame
        assert frame is not None
        # In the first pass no inner loop has run yet, so any line from the head on may belong to the opening.
        names = first_values.names_used(frame, self.loop.site.line, self._line_of_inner_loop or sys.maxsize)
        if not self._is_inner:  # An inner loop's variables may come from the opening of the pass around it.
            read = set().union(*self._read_before_line.values()) if self._read_before_line else names
            self._out_of_reach = first_values.out_of_reach(frame, read)
        self.opening = {
            "values": first_values.changed(frame, names),
            "generators": [generators.peek(source) for source in sources],
            "iteration": iteration,
        }
        # The order of a list may come from the shuffles of all the epochs before, which a restart jumps over.
        if self.loop.iterator is not None and not streams.only_counts(self.loop.iterator):
            items = list(itertools.islice(self.loop.iterator, 1))
            self.loop.ahead = iter(items)
            if items and _is_small(items[0]):
                self.opening["item"] = items[0]

    def reopen(self, first_values: openings.FirstValues, sources: Sequence[Any]) -> None:
        """Give the pass that has been jumped to what it began with at first."""
        if self.opening is not None and self.loop.frame is not None:
            set_locals(self.loop.frame, self.opening.get("variables", {}))  # Of format versions 1 and 2.
            first_values.put_back(self.loop.frame, self.opening.get("values", []))
            if len(sources) == len(self.opening["generators"]):
                for generator, state in zip(sources, self.opening["generators"]):
                    generators.rewind(generator, state)
            if "item" in self.opening and list(itertools.islice(self.loop.iterator, 1)):
                self.loop.ahead = iter([self.opening["item"]])


def line_of(loop: OpenLoop) -> str:
    """Return a loop's file and line, for messages."""
    file = os.path.relpath(loop.frame.f_code.co_filename) if loop.frame else ""
    return f"{file}:{loop.site.line}"


def _is_small(item: Any) -> bool:
    if type(item) is tuple:
        return len(item) <= _MAX_PARTS_OF_AN_ITEM and all(map(_is_small, item))
    return type(item) in ATOMS or issubclass(type(item), (numpy.number, numpy.str_))
