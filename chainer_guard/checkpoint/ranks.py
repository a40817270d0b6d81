"""What the processes of a ChainerMN job must agree on. A single process agrees with itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable

from . import store
from .state import State


class Ranks:
    size = 1

    def directory(self, shared: Path) -> Path:
        """This rank's own directory. Not a collective."""
        return shared

    def everywhere(self, holds: bool) -> bool:
        return holds

    def newest(self, directory: Path) -> tuple[Path, State] | None:
        """The newest checkpoint that every rank has. Newer ones of this rank must not stay in the way."""
        return store.newest(directory)

    def agree(self, wishes: int) -> int:
        """The bitwise or of every rank's wishes. Called at each step boundary."""
        return wishes

    def abandon(self, error: BaseException) -> None:
        """This rank has failed by itself, and has saved what it could. The others must not wait for it."""


def ranks_of(optimizers: Iterable[Any]) -> Ranks:
    """Cheap, and not a collective."""
    return Ranks()
