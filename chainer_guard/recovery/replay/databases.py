"""Looks after the databases that C code changes, such as SQLite's. They can be neither staged nor put back."""

from __future__ import annotations

import os
import shutil

from ...core.rundir import events
from ...core.rundir.units import shown
from .history import Signature
from .kept import KeptFiles
from .ledger import Ledger
from .locations import is_file, status_of, tree
from .stage import Stage

# SQLite keeps its newest changes in these files beside the database, and ndbm adds a suffix to the name.
_SIDE_FILES = ("-wal", "-journal", ".db", ".dir", ".pag")


class Databases:
    """Knows each database that the script has connected to. One that the run has changed is named and kept whole."""

    def __init__(self, ledger: Ledger, kept: KeptFiles) -> None:
        self._ledger = ledger
        self._kept = kept
        self._at_first = dict(ledger.rows_of("database"))
        self._connected: set[str] = set()
        self._unchanged: dict[str, tuple[int, list[int]]] = {}
        """For each database of the script or a worker: a moment, and the signature that it has had since."""

    def before_connecting(self, path: str, stage: Stage | None) -> None:
        if path in self._connected:
            return
        self._connected.add(path)
        self._unchanged.setdefault(path, (0, database_signature(path)))
        if path not in self._at_first:
            self._ledger.add("database", path, database_signature(path))
        elif database_signature(path) != self._at_first[path]:
            self._keep_whole(path, stage)

    def includes(self, file: str) -> bool:
        """Return whether a file is a database that is looked after here, or one of its side files."""
        return file.startswith(tuple(self._unchanged))

    def note_workers(self, path: str, signature: list[int]) -> None:
        """Note how a database was when a worker connected to it."""
        self._ledger.add_later("worker's database", path, signature)
        self._unchanged.setdefault(path, (0, signature))

    def check_those_of_workers(self) -> None:
        """Name the databases that an earlier start's workers have changed, and keep them whole."""
        at_first = dict(reversed(self._ledger.rows_of("worker's database")))
        for path, signature in at_first.items():
            if database_signature(path) != signature:
                self._keep_whole(path, None)

    def _keep_whole(self, path: str, stage: Stage | None) -> None:
        """Copy a database before the set-up, which may well drop its tables, runs on it for the second time."""
        copies = [self._kept.rescue(file) for file in _files_of(path)]
        where = f" A copy from before the restart is in {shown(copies[0])}." if copies and copies[0] else ""
        events.inexact(
            "files",
            f"WARNING: the database {shown(path)} can't be put back to the saved step, so it may hold the results of "
            f"some steps twice.{where}",
        )
        if stage is not None and path in stage.changed and all(copies):
            # The script has removed or replaced it, and counts on finding none of its old tables.
            for file in _files_of(path):
                os.unlink(file)
            draft = stage.changed.pop(path)
            if draft is not None and is_file(draft):
                shutil.copyfile(draft, path)
            stage.shown_early.add(path)

    def note_snapshot(self, moment: int) -> None:
        for path, (_, signature) in self._unchanged.items():
            if database_signature(path) != signature:
                self._unchanged[path] = moment, database_signature(path)

    def note_roll_back(self, moment: int) -> None:
        for path, (since, signature) in self._unchanged.items():
            if since > moment or database_signature(path) != signature:
                message = f"WARNING: the database {shown(path)} can't be rolled back, so it may hold some rows twice."
                events.inexact("files", message, once=message)


def _files_of(path: str) -> list[str]:
    """Return the files that hold a database's contents. LMDB's are in a folder, beside a lock that readers change."""
    candidates = [*tree(path), *(path + suffix for suffix in _SIDE_FILES)]
    return [file for file in candidates if is_file(file) and not file.endswith("/lock.mdb")]


def database_signature(path: str) -> list[int]:
    signatures = (Signature.of(status_of(file)) for file in _files_of(path))
    return [number for signature in signatures if signature.size > 0 for number in signature]
