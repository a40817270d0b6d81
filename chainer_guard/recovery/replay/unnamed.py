"""Notices when a training keeps something in a `tempfile.TemporaryFile`, which has no name and dies with the script."""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import IO, Any

from ...core.patches import Patch, Stock
from ...core.rundir import events
from . import interception
from .history import Signature
from .ledger import Ledger


class UnnamedFiles:
    """Compares the script's unnamed files with how its set-up left them, which a restart repeats."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._as_set_up: weakref.WeakKeyDictionary[IO[Any], Signature | None] = weakref.WeakKeyDictionary()
        self._has_changed = bool(ledger.rows_of("unnamed"))

    def open(self, stock: Stock, /, *arguments: Any, **options: Any) -> Any:
        file = stock(*arguments, **options)
        if interception.is_scripts(interception.direct_caller()):
            self._as_set_up[file] = None
        return file

    def before_training(self) -> None:
        for file in list(self._as_set_up):
            self._as_set_up[file] = _signature(file)

    def check(self) -> None:
        """Record it if the training has written to one that is still open. Call this without holding the lock."""
        for file, signature in list(self._as_set_up.items()):
            if not self._has_changed and _signature(file) not in (None, signature):
                self._has_changed = True
                with interception.lock:
                    self._ledger.add("unnamed")

    def note_return(self) -> None:
        if self._has_changed:
            message = (
                "WARNING: the training writes to a `tempfile.TemporaryFile`, which can't be put back to the saved "
                "step, so it may lack or repeat rows. Use `NamedTemporaryFile`, which is put back."
            )
            events.inexact("files", message, once=message)


def install(files: UnnamedFiles) -> None:
    Patch("unnamed files", True, [interception.intercept("tempfile:TemporaryFile", files.open)]).install()


def _signature(file: IO[Any]) -> Signature | None:
    with contextlib.suppress(OSError, ValueError):  # It is closed, or the script's own flush will tell it.
        file.flush()
        return Signature.of(os.fstat(file.fileno()))
    return None
