"""Remembers what a run has done that can't be undone, and says so if the run goes back to before it."""

from __future__ import annotations

import sys

from ...core.rundir import events
from .ledger import Ledger

ANY_MOMENT = sys.maxsize
"""The moment of an act that matters to every restart and roll-back, however short a way it goes back."""


class IrreversibleActs:
    """The acts of one run, such as running a command. Each is stored as its warning, with the last moment before it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._moments: dict[str, int] = dict(ledger.rows_of("irreversible"))

    def note(self, warning: str, moment: int = ANY_MOMENT) -> None:
        if self._moments.get(warning) != moment:
            self._moments[warning] = moment
            self._ledger.add("irreversible", warning, moment)

    def tell_since(self, moment: int) -> None:
        """Give the warnings for a return to a moment. The run isn't exact if there are any."""
        for warning, its_moment in self._moments.items():
            if its_moment >= moment:
                tell(warning)


def tell(warning: str) -> None:
    events.inexact("files", f"WARNING: {warning}", once=warning)
