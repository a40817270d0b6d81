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
        self._at_snapshot: dict[str, list[int]] = {}

    def before_connecting(self, path: str, stage: Stage | None) -> None:
        if path in self._at_snapshot:
            return
        self._at_snapshot[path] = database_signature(path)
        if path not in self._at_first:
            self._ledger.add("database", path, database_signature(path))
        elif database_signature(path) != self._at_first[path]:
            self._keep_whole(path, stage)

    def check_those_of_workers(self) -> None:
        """Name the databases that an earlier start's forked workers have changed, and keep them whole."""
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

    def note_snapshot(self) -> None:
        self._at_snapshot = {path: database_signature(path) for path in self._at_snapshot}

    def note_roll_back(self) -> None:
        for path, signature in self._at_snapshot.items():
            if database_signature(path) != signature:
                message = f"WARNING: the database {shown(path)} can't be rolled back, so it may hold some rows twice."
                events.inexact("files", message, once=message)


def _files_of(path: str) -> list[str]:
    """Return the files that hold a database's contents. LMDB's are in a folder, beside a lock that readers change."""
    candidates = [*tree(path), *(path + suffix for suffix in _SIDE_FILES)]
    return [file for file in candidates if is_file(file) and not file.endswith("/lock.mdb")]


def database_signature(path: str) -> list[int]:
    signatures = (Signature.of(status_of(file)) for file in _files_of(path))
    return [number for signature in signatures if signature.size > 0 for number in signature]
