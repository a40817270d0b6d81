"""Remembers what a run has done that can't be undone, and says so if the run goes back to before it."""

from __future__ import annotations

import sys

from ...core.rundir import events
from .ledger import Ledger

ANY_MOMENT = sys.maxsize
"""Stands for the moment of something that every restart and every roll-back gets wrong."""


class IrreversibleActs:
    """Knows each act by its warning, and holds the newest moment after which it has happened."""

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
