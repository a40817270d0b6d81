"""The file in which a run writes down all that a restart has to know about its earlier starts."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Callable, Collection, Iterable, List

from ...core.rundir import journal
from ...core.rundir.paths import RunPaths
from ...core.system.files import replacing

Row = List[Any]
"""One line of the ledger: a word for its kind, and then its values."""

# The descriptor is moved to this offset, and `pwrite` never moves it again. So finding another offset means that the
# script has closed our descriptor, and that the number may now be one of its own files.
_OUR_OFFSET = 0x6775_6172
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def ledger_file(paths: RunPaths) -> Path:
    return paths.replay / "ledger.jsonl"


def read_rows(file: Path) -> list[Row]:
    """Return the rows of a ledger, or none if it can't be read."""
    try:
        lines = file.read_bytes().splitlines()
    except OSError:
        return []
    rows = []
    for line in lines:
        with contextlib.suppress(ValueError):  # A crash or a full disk has torn this line.
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, list) and row]


class Ledger:
    """Appends rows as lines of JSON. A row outlasts the process once `add` returns, and no failure raises.

    It isn't safe for several threads: callers hold `interception.lock`.
    """

    def __init__(self, file: Path, run_id: str) -> None:
        self.run_id = run_id
        self.earlier = read_rows(file)
        """The rows that earlier starts have written."""
        self.rows_written = len(self.earlier)
        self.is_muted = False
        """True in a worker, whose rows are dropped."""
        self._file = file
        self._descriptor = -1
        self._size = 0
        self._waiting: list[str] = []
        self._has_failed = False
        if self.earlier[:1] != [["run", run_id]]:
            self.clear()
        else:
            self._waiting.append("")  # The last line may be torn, so the next row begins on a new one.

    def __getstate__(self) -> dict[str, object]:
        """Give a spawned worker a muted ledger with no rows."""
        return {**vars(self), "earlier": [], "is_muted": True, "_descriptor": -1, "_waiting": []}

    def rows_of(self, kind: str) -> list[Any]:
        """Return the values of the earlier rows of one kind, in order."""
        return [row[1:] for row in self.earlier if row[0] == kind]

    def read_again(self) -> None:
        """Count the rows that were added so far as earlier ones, because they tell of an earlier start."""
        self.flush()
        self.earlier = read_rows(self._file) or self.earlier

    def add(self, *row: object) -> None:
        self._waiting.append(_encode(row))
        self.flush()

    def add_later(self, *row: object) -> None:
        """Write a row together with the next one. This saves a system call where its loss does no harm."""
        self._waiting.append(_encode(row))

    def flush(self) -> None:
        if self.is_muted:
            self._waiting.clear()
        if not self._waiting:
            return
        lines = self._waiting
        self._waiting = []
        self.rows_written += len(lines)
        try:
            descriptor = self._opened()
            data = ("\n".join(lines) + "\n").encode()
            while data:
                written = os.pwrite(descriptor, data, self._size)
                self._size += written
                data = data[written:]
        except OSError as error:
            self._waiting = ["", _encode(["incomplete"])]
            self._warn(error)

    def clear(self) -> None:
        """Forget every earlier start."""
        with contextlib.suppress(OSError):  # There may be no file yet.
            self._file.unlink()
        self.earlier = []
        self._close()
        self._waiting = [_encode(["run", self.run_id])]

    def replace(self, kinds: Collection[str], make_rows: Callable[[], Iterable[Row]]) -> None:
        """Rewrite the file with new rows in place of all those of the given kinds."""
        self.flush()
        rows = [row for row in read_rows(self._file) if row[0] not in kinds]
        rows.extend(make_rows())
        self.rows_written = len(rows)
        try:
            with replacing(self._file) as file:
                file.write("".join(_encode(row) + "\n" for row in rows).encode())
        except OSError:
            return  # The longer file says the same.
        self._close()

    def _is_open(self) -> bool:
        try:
            return os.lseek(self._descriptor, 0, os.SEEK_CUR) == _OUR_OFFSET
        except OSError:
            return False

    def _opened(self) -> int:
        if not self._is_open():
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # Only the owner may read it, since it holds the answers to prompts.
            self._descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600)
            self._size = os.fstat(self._descriptor).st_size
            os.lseek(self._descriptor, _OUR_OFFSET, os.SEEK_SET)
        return self._descriptor

    def _close(self) -> None:
        if self._is_open():
            os.close(self._descriptor)
        self._descriptor = -1

    def _warn(self, error: OSError) -> None:
        if not self._has_failed:
            self._has_failed = True
            journal.say(
                f"WARNING: can't write {self._file} ({error.strerror}). A restart may not be able to put the script's "
                "files back. Make room on that disk."
            )
