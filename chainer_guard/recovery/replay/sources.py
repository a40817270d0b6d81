"""Tells whether the script or its arguments have been edited since the last start."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

from ...core.source import ownership
from .ledger import Ledger

_ARGUMENTS = "the arguments"


class Sources:
    """Keeps a digest of the arguments and of each of the script's own modules. The newest row for each counts."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._arguments = _digest(ascii(sys.argv).encode())
        self._recorded: dict[str, str] = dict(ledger.rows_of("source"))
        # They are read now, since a file may be edited again while this process runs the version that it has loaded.
        self._current = {name: self._digest_of(name) for name in self._recorded}
        self._modules_seen: set[str] = set()
        self.is_edited = self._current != self._recorded

    @property
    def files(self) -> list[str]:
        """The script's own modules, as far as any start has recorded them."""
        return [name for name in self._current if name != _ARGUMENTS]

    def record(self) -> None:
        """Make the sources of this start those that the next one is compared with."""
        names = [_ARGUMENTS]
        for module in sys.modules.keys() - self._modules_seen:
            self._modules_seen.add(module)
            file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
            if isinstance(file, str) and ownership.is_own(module, file):
                names.append(str(Path(file).absolute()))
        for name in names:
            if name not in self._current:
                self._current[name] = self._digest_of(name)
        for name, digest in self._current.items() - self._recorded.items():
            self._recorded[name] = digest
            self._ledger.add_later("source", name, digest)

    def _digest_of(self, name: str) -> str:
        if name == _ARGUMENTS:
            return self._arguments
        try:
            return _digest(Path(name).read_bytes())
        except OSError:
            return ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
