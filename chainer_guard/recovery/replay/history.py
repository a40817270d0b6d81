"""Remembers what each path was before the script changed it, so that the files of an earlier moment can be had again.

Only the first change after each moment is noted. If `model.npz` is saved five times between moments 3 and 4, one
`Before` holds the file as it was at moment 3. A path with no `Before` since a moment is still as it was then.
"""

from __future__ import annotations

import collections
import enum
import os
import stat
from typing import Iterator, NamedTuple

from .kept import KeptFiles, swap_for_empty
from .ledger import Ledger, Row
from .locations import status_of

# What a path was. These words are written in the ledger.
ABSENT = "absent"
FOLDER = "folder"
LINK = "link"
FILE = "file"  # Its contents are kept.
PREFIX = "prefix"  # It has only grown since, so its length is enough.
LOST = "lost"  # Its contents couldn't be kept.
OTHERS = "others"  # This is no state. It says that someone else has changed the path at this point.

# A file that is changed in place, as a memory map is, has to be copied at every moment. A larger one isn't.
MAX_COPIED_IN_PLACE = 32 << 20

_ROW_KINDS = frozenset(
    {"before", "background", "batch", "exclusive", "left", "linked", "busy", "moment", "forget", "rewind", "undone"}
)
_ROWS_BEFORE_COMPACTING = 20_000


class How(enum.Enum):
    """The ways in which a path can be changed."""

    APPEND = enum.auto()
    EMPTY = enum.auto()
    EDIT = enum.auto()
    UNLINK = enum.auto()
    """The name is made, removed or given to another file. The old file's contents aren't touched."""


class Before(NamedTuple):
    """What a path was at a moment."""

    moment: int
    kind: str
    length: int = 0
    detail: str = ""
    """The name of a FILE's kept copy, a LINK's target, or a LOST file's time of change."""
    mode: int | None = None
    """The permissions of a file or a folder, if they are known."""


class Signature(NamedTuple):
    """Tells whether a path is as the run left it. A negative size stands for something other than a file."""

    size: int
    modified: int = 0

    @classmethod
    def of(cls, status: os.stat_result | None) -> Signature:
        if status is None:
            return NOTHING
        if stat.S_ISDIR(status.st_mode):
            return _A_FOLDER
        return cls(status.st_size, status.st_mtime_ns)


NOTHING = Signature(-1)
_A_FOLDER = Signature(-2)
IN_A_BATCH = -3
"""Stands for the size of a file of which we know only that we haven't changed it after a certain time."""


class FileHistory:
    """The changes that the script has made to real files, in all its starts. It is read from the ledger's rows."""

    def __init__(self, ledger: Ledger, kept: KeptFiles) -> None:
        self.kept = kept
        self.moment = 0
        """The newest moment, which all new changes come after."""
        self.befores: dict[str, list[Before]] = {}
        self.left: dict[str, Signature] = {}
        self.busy: dict[str, list[int]] = {}
        """The paths that are being changed, with the sizes that each may have by our doing. Empty allows any."""
        self.exclusive: set[str] = set()
        """The open files that nobody else would add to while the script lives, whatever their sizes say."""
        self.in_background: set[str] = set()
        """The files that another thread has saved during a training. It may have been working for an earlier step."""
        self.linked: set[str] = set()
        """The files that were about to get a hard link. That changes their ctime, so they would look new."""
        self.chmodded = {path for (path,) in ledger.rows_of("chmod")}
        """The paths whose permissions a training has changed. Those of any other path are the user's to change."""
        self.labels: dict[int, Row] = {}
        """What some moments are, in their maker's words."""
        self._ledger = ledger
        self._last_number = 0
        self._changed_after: dict[int, set[str]] = {0: set()}
        self._is_loading = True
        for row in ledger.earlier:
            if row[0] in _ROW_KINDS:
                self._apply(row)
        self._is_loading = False
        self._compact_at = max(2 * ledger.rows_written, _ROWS_BEFORE_COMPACTING)
        kept.before_linking = self.note_linked
        kept.adopt({each.detail for befores in self.befores.values() for each in befores if each.kind == FILE})

    # Recording.

    def before_change(self, path: str, how: How, status: os.stat_result | None) -> None:
        """Note what a path is now, unless that is known. `seal` must follow when the change is complete."""
        befores = self.befores.get(path)
        if befores and not self.is_ours(path, status):
            self.note_others(path)
        if status is not None and how in (How.EMPTY, How.EDIT) and self.kept.is_linked_to(status):
            self.kept.separate_from(status)
        if self.lacks_state(path, how):
            self._note_state(path, how, status)
        elif self.busy.get(path) != []:
            self.expect(path, [])

    def lacks_state(self, path: str, how: How) -> bool:
        """Return whether a change would destroy something of the newest moment's that isn't noted yet."""
        befores = self.befores.get(path)
        if not befores or befores[-1].moment != self.moment:
            return True
        return befores[-1].kind == OTHERS or (befores[-1].kind == PREFIX and how is not How.APPEND)

    def _note_state(self, path: str, how: How, status: os.stat_result | None) -> None:
        if status is None:
            self.add(path, ABSENT)
        elif stat.S_ISDIR(status.st_mode):
            self.add(path, FOLDER, status=status)
        elif stat.S_ISLNK(status.st_mode):
            self.add(path, LINK, detail=os.readlink(path))
        elif how is How.APPEND:
            self.add(path, PREFIX, status.st_size, status=status)
        else:
            self._keep(path, how, status)

    def _keep(self, path: str, how: How, status: os.stat_result) -> None:
        moves_away = how is How.EMPTY and self.kept.can_move_away(path, status)
        name = None
        if stat.S_ISREG(status.st_mode) and (how is not How.EDIT or status.st_size <= MAX_COPIED_IN_PLACE):
            name = self.kept.keep(path, status, stays_in_place=how is not How.UNLINK and not moves_away)
        if name is None:
            self.add(path, LOST, status.st_size, str(status.st_mtime_ns))
            return
        self.add(path, FILE, status.st_size, name, status=status)
        if moves_away:
            swap_for_empty(path, status)

    def add(
        self,
        path: str,
        kind: str,
        length: int = 0,
        detail: str = "",
        *,
        moment: int | None = None,
        status: os.stat_result | None = None,
    ) -> None:
        """Note what a path was at a moment, by default the newest. It counts as being changed from now on."""
        mode = None if status is None else stat.S_IMODE(status.st_mode)
        before = Before(self.moment if moment is None else moment, kind, length, detail, mode)
        self._ledger.add("before", path, *before)
        self._add(path, before)

    def note_lost(self, path: str, status: os.stat_result, *, has_true_time: bool) -> None:
        """Note that a file can't be put back to the newest moment. Its time may show that it needn't be."""
        self.add(path, LOST, status.st_size, str(status.st_mtime_ns) if has_true_time else "")

    def note_linked(self, path: str) -> None:
        """Note that a file is about to get a hard link. A kill may come between that and the row that names it."""
        if path not in self.befores:
            self._write("linked", path)

    def note_chmod(self, path: str) -> None:
        if path not in self.chmodded:
            self.chmodded.add(path)
            self._ledger.add("chmod", path)

    def note_exclusive(self, path: str) -> None:
        if path not in self.exclusive:
            self._write("exclusive", path)

    def note_background(self, path: str) -> None:
        if path not in self.in_background:
            self._write("background", path)

    def add_batch(self, paths: list[str], newest: int | None) -> None:
        """Note that these files are new. `newest` is the latest time at which we changed any, if that is known."""
        self._write("batch", paths, newest)

    def note_others(self, path: str) -> None:
        """Note that someone else has changed a path, so that nothing from before now is ever undone."""
        if self.befores[path][-1].kind != OTHERS:
            self.add(path, OTHERS)

    def note_renamed(self, old: str, new: str) -> None:
        """If the old name can't be given its file back, the new name must keep it."""
        if old in self.chmodded:
            self.note_chmod(new)
        if any(before.kind in (OTHERS, LOST) for before in self.since(old, self.moment)):
            self.note_others(new)

    def expect(self, path: str, sizes: list[int]) -> None:
        """Note the sizes that a file has before and after a write, since a kill may come at either time."""
        self._ledger.add("busy", path, sizes)
        self.busy[path] = sizes

    def seal(self, path: str, status: os.stat_result | None) -> None:
        """Note how the run has left a path."""
        signature = Signature.of(status)
        self._ledger.add_later("left", path, *signature)
        self.left[path] = signature
        self.exclusive.discard(path)
        self.busy.pop(path, None)

    def flush(self) -> None:
        """Make the seals so far outlast a kill."""
        self._ledger.flush()

    def is_ours(self, path: str, status: os.stat_result | None) -> bool:
        """Return whether nobody else has changed a path since the run last did."""
        signature = Signature.of(status)
        if path in self.busy:
            return not self.busy[path] or signature.size in self.busy[path]
        left = self.left.get(path, signature)
        if left.size == IN_A_BATCH:
            return signature.modified <= left.modified
        return left == signature

    # Moments.

    def new_moment(self, *label: object) -> int:
        self._write("moment", self._last_number + 1, *label)
        if self._ledger.rows_written > self._compact_at:
            self._ledger.replace(_ROW_KINDS, self._rows)
            self._compact_at = max(2 * self._ledger.rows_written, _ROWS_BEFORE_COMPACTING)
        return self.moment

    def knows(self, moment: int) -> bool:
        return moment in self._changed_after

    def forget(self, moment: int) -> None:
        """Give up a moment that nothing will return to, and the copies that only it needed."""
        if self.knows(moment) and 0 < moment < self.moment:
            self._write("forget", moment)

    def rewind(self, moment: int) -> None:
        """Make an earlier moment the newest. The files don't change here: see `undoing.py`."""
        self._write("rewind", moment)

    def note_undone(self, path: str) -> None:
        """Note that a path is again as it was at the newest moment."""
        self.seal(path, status_of(path))
        self._write("undone", path)

    # Looking back.

    def changed_since(self, moment: int) -> set[str]:
        return {path for number, paths in self._changed_after.items() if number >= moment for path in paths}

    def since(self, path: str, moment: int) -> list[Before]:
        """Return the notes on a path from the run's first change after a moment on."""
        befores = self.befores.get(path, [])
        for index, before in enumerate(befores):
            if before.moment >= moment and before.kind != OTHERS:
                return befores[index:]
        return []

    def state_at(self, path: str, moment: int) -> Before | None:
        """Return what a path was at a moment, or None if the run hasn't changed it since.

        For a FILE or a PREFIX, `detail` is the full path of a file that begins with those bytes.
        """
        befores = self.since(path, moment)
        if not befores:
            return None
        first = befores[0]
        if first.kind not in (FILE, PREFIX):
            return first
        whole = next((each for each in befores if each.kind not in (PREFIX, OTHERS)), None)
        if whole is not None and whole.kind != FILE:
            return Before(first.moment, LOST, first.length, whole.detail)
        source = path if whole is None else self.kept.path(whole.detail)
        status = status_of(source)
        if status is None or status.st_size < first.length:
            return Before(first.moment, LOST, first.length)
        return first._replace(detail=source)

    def mode_to_restore(self, path: str, state: Before) -> int | None:
        """Return the permissions that a path had in an earlier state, if the run may have changed them since."""
        return state.mode if path in self.chmodded else None

    def names_by_folder(self) -> dict[str, set[str]]:
        names = collections.defaultdict(set)
        for path in self.befores:
            folder, name = os.path.split(path)
            names[folder].add(name)
        return names

    # The effect of each row, which is the same when it is written and when a restart reads it.

    def _write(self, *row: object) -> None:
        self._ledger.add(*row)
        self._apply(list(row))

    def _apply(self, row: Row) -> None:
        kind, subject, *values = row
        if kind == "before":
            self._add(subject, Before(*values))
        elif kind == "background":
            self.in_background.add(subject)
        elif kind == "linked":
            self.linked.add(subject)
        elif kind == "exclusive":
            self.exclusive.add(subject)
        elif kind == "batch":
            self._add_new_files([path for path in subject if path not in self.befores], values[0])
        elif kind == "left":
            self.left[subject] = Signature(*values)
            self.exclusive.discard(subject)
            self.busy.pop(subject, None)
        elif kind == "busy":
            self.busy[subject] = values[0]
        elif kind == "moment":
            self.moment = subject
            self._last_number = max(subject, self._last_number)
            self._changed_after.setdefault(subject, set())
            if values:
                self.labels[subject] = values
        elif kind == "forget" and self.knows(subject):
            previous = max(number for number in self._changed_after if number < subject)
            self._merge(previous, [subject], drops_temporary=True)
        elif kind == "rewind":
            self.moment = subject
            self._merge(subject, [number for number in self._changed_after if number > subject], drops_temporary=False)
        elif kind == "undone":
            self._changed_after[self.moment].discard(subject)
            self._reduce(subject, [each for each in self.befores.get(subject, ()) if each.moment < self.moment])

    def _add(self, path: str, before: Before) -> None:
        self.befores.setdefault(path, []).append(before)
        self._changed_after.setdefault(before.moment, set()).add(path)
        self.busy[path] = []

    def _add_new_files(self, paths: list[str], newest: int | None) -> None:
        absent = Before(self.moment, ABSENT)
        self.befores.update({path: [absent] for path in paths})
        self._changed_after[self.moment].update(paths)
        if newest is None:
            self.busy.update({path: [] for path in paths})
        else:
            self.left.update(dict.fromkeys(paths, Signature(IN_A_BATCH, newest)))

    def _merge(self, moment: int, later: list[int], *, drops_temporary: bool) -> None:
        """Count the changes after some later moments as changes after `moment`."""
        paths = {path for number in later for path in self._changed_after.pop(number)}
        self._changed_after.setdefault(moment, set()).update(paths)
        for number in later:
            self.labels.pop(number, None)
        merged = {moment, *later}
        for path in paths:
            befores = self.befores[path]
            earlier = [each for each in befores if each.moment < moment]
            needed = [each._replace(moment=moment) for each in _needed([e for e in befores if e.moment in merged])]
            rest = [each for each in befores if each.moment > moment and each.moment not in merged]
            remaining = earlier + needed + rest
            has_come_and_gone = [each.kind for each in remaining] == [ABSENT] and self.left.get(path) == NOTHING
            if drops_temporary and has_come_and_gone and path not in self.busy:
                remaining = []
                self._changed_after[moment].discard(path)
            self._reduce(path, remaining)

    def _reduce(self, path: str, remaining: list[Before]) -> None:
        """Leave only these notes on a path, and drop the copies of the others."""
        wanted = {each.detail for each in remaining if each.kind == FILE}
        for before in self.befores.pop(path, ()):
            if before.kind == FILE and before.detail not in wanted and not self._is_loading:
                self.kept.drop(before.detail)
        if remaining:
            self.befores[path] = remaining
        else:
            self.left.pop(path, None)
            self.in_background.discard(path)

    def _rows(self) -> Iterator[Row]:
        """Yield the fewest rows that give the history as it is now."""
        yield ["moment", self._last_number]
        yield ["rewind", 0]
        for number in sorted(self._changed_after):
            yield ["moment", number, *self.labels.get(number, ())]
        for path, befores in self.befores.items():
            for before in befores:
                yield ["before", path, *before]
        for path in self.linked - self.befores.keys():
            yield ["linked", path]
        for path in self.in_background:
            yield ["background", path]
        for path, signature in self.left.items():
            yield ["left", path, *signature]
        for path, sizes in self.busy.items():
            yield ["busy", path, sizes]
        for path in self.exclusive:
            yield ["exclusive", path]


def _needed(befores: list[Before]) -> list[Before]:
    """Return those of a path's notes that give its state before the first of them, and what others have done."""
    needed: list[Before] = []
    is_state_known = False
    for before in befores:
        if before.kind == OTHERS:
            is_needed = not needed or needed[-1].kind != OTHERS
        elif before.kind == PREFIX:
            is_needed = all(each.kind == OTHERS for each in needed)
        else:
            is_needed = not is_state_known
            is_state_known = True
        if is_needed:
            needed.append(before)
    return needed
