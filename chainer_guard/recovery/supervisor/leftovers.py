"""Finds out from the disk whether a job's own commands have done harm by running again.

    sed -i 1d data.csv
    [ -d result ] && mv result result.bak
    python train.py

The second time, this job drops another row, and leaves a `result.bak` that an undisturbed job wouldn't. One rule covers
all such commands: a job that has come back to where it was interrupted must have the files that it had then. So its
folder is listed before it runs again, and compared when it reaches its last child.

Nothing marks how far the job had got after that child. So those commands are judged at the job's end, by two signs: a
file has been given its last lines once more, or an edit in place, such as a counter's, has had another result.
"""

from __future__ import annotations

import collections
import glob
import hashlib
import json
import os
import re
import stat
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Iterable, NamedTuple

from ...core.rundir import children, journal
from ...core.rundir.paths import RunPaths
from ...core.rundir.record import RunRecord
from ...core.rundir.units import shown
from ...core.source import shell_files
from ...core.source.shell import is_shell_script
from ...core.source.shell_files import FileUses
from ...core.system.files import open_files, read_from, replacing
from ..replay.ending import childrens_paths, made_paths
from . import rescue, retracing
from .products import Products

# Folders are listed from the top down, until they have given this many names. The rest is most likely a dataset.
_MAX_LISTED = 100_000
# The smallest of the files that the job has written are digested, up to this many bytes. The others have only a size.
_MAX_DIGESTED = 256 << 20
# How many bytes of a file are read on each side of the place where the job went on appending. No note is longer.
_MAX_TEXT = 4 << 20
_MAX_NAMED = 3
# These belong to version control, editors and other tools, so they are never listed.
_OF_OTHER_PROGRAMS = re.compile(
    r"__pycache__|\.(git|hg|svn|venv|ipynb_checkpoints|DS_Store|\w*cache|nfs\w+|.*\.(sw\w|partial)|.*chainer-guard.*)"
)
_ADDED = "added to"
_REPEATED = "repeated lines in"
# Times and durations are left out of each comparison, and so are the formats that hold them in other ways.
_TIME = re.compile(
    rb"(\b[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ |\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d:\d\d([.,]\d+)?"
    rb"|(?<![\d.])[\d.]+ ?(m?s|secs?|seconds|min|it/s)\b|(?i:time|elapsed|took)\W{1,4}[\d.]+"
    rb"|(?<![\d.])(1\d{9}\.\d+|20\d{6}[-_T]\d{4,6})"  # As from `time.time()`, and "20170131_1205".
)
_FORMATS_WITH_TIMES = (".bz2", ".eps", ".gz", ".mat", ".pdf", ".svg", ".tar", ".tgz", ".xz", ".zip")


class ListedFile(NamedTuple):
    """A file as it was at some time. Anything else, such as a folder, has only zeros."""

    size: int = 0
    modified: float = 0
    changed: float = 0
    """When it was last written or renamed."""
    digest: str = ""


class JobFiles(NamedTuple):
    """A job's files before it ran again."""

    folders: list[str]
    files: dict[str, ListedFile]
    others: list[str]
    """The files that another program had open, such as nohup.out, or the log of a `tee` after us."""
    uses: FileUses
    began: float
    """When the job's run began."""
    temporary: list[str]
    """The names of the files that the script removes when it is done with them."""
    hidden: list[str]
    """The patterns of the hidden names that the script writes or removes, as `.old` is for `mv result .old`."""


def note_files(job: Path, script: Path) -> None:
    """List the files of the job in the run directory `job`, because it is about to run again.

    A Python job's restart puts its own files right. Only those that its shell scripts write are listed.
    """
    uses = shell_files.file_uses(script)
    temporary, hidden = rescue.names_in(script)
    folders, files = _list_tree(os.getcwd(), hidden) if is_shell_script(script) else ([], {})
    named = [path for pattern in uses.appended + uses.edited for path in glob.glob(pattern) if os.path.isfile(path)]
    files.update(_list(map(os.path.realpath, named)))
    if not files:
        return
    open_paths = {path for pid in os.listdir("/proc") if pid.isdigit() for path in open_files(int(pid)).values()}
    began = min(_launches(job), default=0)
    room = _MAX_DIGESTED
    of_the_script = files.keys() - childrens_paths(job)
    for path in sorted(of_the_script, key=files.__getitem__):
        if files[path].changed >= began and files[path].size <= room:
            room -= files[path].size
            files[path] = files[path]._replace(digest=_digest(path, files[path].size))
    _write(job, ".files", JobFiles(folders, files, sorted(open_paths & files.keys()), uses, began, temporary, hidden))
    if is_shell_script(script) and not Products(job).kept_copies():  # Else earlier files have yet to be handed over.
        Products(job).keep_files(_written_or_moved(folders, files, began) - open_paths, exposed=of_the_script)


def compare(child: Path) -> None:
    """Note how the job's files differ, if this child is as far as the job had got. `report` has the last word."""
    job = child.parents[1]
    record = RunRecord.read(child)
    if record is None or (record.finished and not all(map(children.has_started, children.directories(job)))):
        return
    before = _read_listing(job)
    if before is None or children.count(job, ".compared") > 1:
        return
    present = [path for folder in before.folders for path in _paths_in(folder, before.folders[0], before.hidden)]
    now = _list([*before.files, *present])
    launched = max(_launches(child), default=0)
    changes = dict.fromkeys(now.keys() - before.files.keys(), "made")
    for path, old in before.files.items():
        # A later change may be one that the job has yet to make again.
        is_settled = 0 < old.changed < launched
        if path not in now:
            changes[path] = "removed" if is_settled or not record.finished else ""
        elif now[path].size > old.size and _has_only_grown(path, before):
            changes[path] = _ADDED
        elif is_settled and _is_rewritten(path, now[path], before):
            changes[path] = "rewrote"
        elif now[path].size < old.size:  # It is being written anew.
            changes[path] = ""
    # The child's `>> log` gets nothing twice that a restart wouldn't print twice.
    outputs = {} if record.finished else dict.fromkeys(open_files(os.getpid()).values(), "")
    _write(job, ".changes", [launched, {**outputs, **changes}])
    rescue.release_intact(
        job, (path for path, old in before.files.items() if old.changed < launched or not record.finished)
    )


def report(job: Path) -> None:
    """Name the differences that have lasted until the job's end. The others were temporary."""
    before = _read_listing(job)
    if before is None:
        return
    compared: tuple[float, dict[str, str]] = _read(job, ".changes") or (0, {})
    launched, changes = compared
    written = [path for path, old in before.files.items() if old.changed >= before.began and path not in changes]
    for path, now in _list(written).items():
        old = before.files[path]
        is_late_edit = old.changed >= launched and shell_files.matches(path, before.uses.edited)
        if now.size > old.size and _has_only_grown(path, before) and _repeats_its_end(path, old.size):
            changes[path] = _REPEATED
        elif is_late_edit and _is_rewritten(path, now, before):
            changes[path] = "rewrote"
    # A child's files are put back, but one that the shell has appended to keeps those lines.
    appended = {path for path in changes if changes[path] in (_ADDED, _REPEATED)}
    by_shell = {path for path in appended if shell_files.matches(path, before.uses.appended)}
    of_children = childrens_paths(job) | rescue.of_started_children(job)
    explained = {*before.others, *(of_children - by_shell), *map(str, made_paths(job))}
    explained.update(path for path in changes if _is_only_kept(path, before))
    deeds = [
        f"{change} {shown(path)}"
        for path, change in sorted(changes.items())
        if change and path not in explained and os.path.lexists(path) != (change == "removed")
    ]
    if deeds:
        retracing.report(
            f"its shell commands ran again, and {_listed(deeds)}. "
            "Check those files, unless an edit of yours or another program explains them."
        )


def rescue_destroyed(job: Path, has_finished: bool) -> str | None:
    """Give the user the earlier files that a shell script has destroyed. Return what to say if some are lost."""
    before = _read_listing(job) if Products(job).kept_copies() else None
    destroyed = rescue.destroyed(job, lambda: _list_tree(os.getcwd(), before.hidden if before else [])[1])
    # A script that has failed may still need its temporary files.
    needed = {product for product in destroyed if not (has_finished and _is_temporary(product.path, before))}
    kept = {product: copy for product, copy in destroyed.items() if product.is_held_by(copy)}
    lost = sorted(shown(product.path) for product in needed - kept.keys())
    if kept:
        try:
            folder = rescue.hand_over(job, kept)
        except OSError as error:
            return f"files that it has replaced can't be moved out of {shown(RunPaths(job).products)}: {error}"
        notes = before.uses.notes if before else []
        paths = [product.path for product in kept if product in needed]
        if names := sorted(shown(path) for path in paths if not _is_new_note(path, notes)):
            journal.say(
                f"the script ran again, and has removed or replaced {_listed(names)}. "
                f"The earlier files are in {shown(folder)}."
            )
    Products(job).drop()
    if not lost:
        return None
    loss = f"its shell commands ran again, and removed or cut {_listed(lost)}, of which no copy could be kept"
    retracing.report(f"{loss}.")
    return loss


def _is_only_kept(path: str, before: JobFiles) -> bool:
    """Return whether a file is hidden, and the script doesn't name it. Another program has probably changed it."""
    if not before.folders or shell_files.matches(path, before.uses.appended + before.uses.edited):
        return False
    return any(_is_hidden(name, before.hidden) for name in os.path.relpath(path, before.folders[0]).split(os.sep))


def _is_hidden(name: str, named: list[str]) -> bool:
    """Return whether a name begins with a dot, and isn't one of those that the script names."""
    return name.startswith(".") and name != os.pardir and not any(fnmatchcase(name, pattern) for pattern in named)


def _is_temporary(path: str, before: JobFiles | None) -> bool:
    """Return whether the script has removed a file that it removes in every run."""
    return before is not None and os.path.basename(path) in before.temporary and not os.path.exists(path)


def _is_new_note(path: str, notes: list[str]) -> bool:
    """Return whether a file is a log or the like, which each run of the script writes differently."""
    return os.path.exists(path) and shell_files.matches(path, notes)


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_NAMED} more" if len(items) > _MAX_NAMED else ""
    return ", ".join(items[:_MAX_NAMED]) + more


def _written_or_moved(folders: list[str], files: dict[str, ListedFile], began: float) -> set[str]:
    """Return the files that have changed since the job began, and those in a folder that was renamed since."""
    moved: set[str] = set()
    for folder in folders[1:]:  # Each comes after its parent.
        try:
            status = os.stat(folder)
        except OSError:  # It has just been removed.
            continue
        # A new or removed entry sets both of a folder's times. A rename sets only this one.
        is_renamed = status.st_ctime >= began and status.st_ctime_ns != status.st_mtime_ns
        if is_renamed or os.path.dirname(folder) in moved:
            moved.add(folder)
    return {
        path for path, file in files.items() if file.size and (file.changed >= began or os.path.dirname(path) in moved)
    }


def _has_only_grown(path: str, before: JobFiles) -> bool:
    """Return whether a file that is now longer has been appended to."""
    if shell_files.matches(path, before.uses.replaced) and not shell_files.matches(path, before.uses.appended):
        return False
    old = before.files[path]
    return not old.digest or _digest(path, old.size) == old.digest


def _is_rewritten(path: str, now: ListedFile, before: JobFiles) -> bool:
    """Return whether a file has other contents, for a reason other than the time or the machine."""
    old = before.files[path]
    if (now.size, now.modified, now.changed) == (old.size, old.modified, old.changed):
        return False
    if old.changed < before.began:  # The job didn't write it the first time.
        return (now.size, now.modified) != (old.size, old.modified)
    is_note = shell_files.matches(path, before.uses.notes) and not shell_files.matches(path, before.uses.edited)
    if is_note or path.endswith(_FORMATS_WITH_TIMES):
        return False
    if old.digest and now.size <= _MAX_DIGESTED:
        return _digest(path, now.size) != old.digest
    return now.size != old.size


def _repeats_its_end(path: str, offset: int) -> bool:
    """Return whether the lines after `offset` begin with those that come just before it.

    That may be chance, as in a file of labels. So they must be many, or the first of them must be there only once.
    """
    start = max(0, offset - _MAX_TEXT)
    earlier = list(filter(bytes.strip, _contents(path, start, offset - start).splitlines()))
    added = list(filter(bytes.strip, _contents(path, offset, _MAX_TEXT).splitlines()))
    places = [index for index, line in enumerate(earlier) if line in added[:1]]
    for index in {*places[:1], *places[-100:]}:
        end = earlier[index:]
        if added[: len(end)] == end and (index == places[0] or sum(map(len, end)) >= 32):
            return True
    return False


def _digest(path: str, size: int) -> str:
    return hashlib.sha256(_contents(path, 0, size)).hexdigest()


def _contents(path: str, start: int, size: int) -> bytes:
    """Return a part of a file. If it is text, its times and durations are left out."""
    try:
        with open(path, "rb") as file:
            file.seek(start)
            data = file.read(size)
    except OSError:  # It has been removed, or is another user's.
        return b""
    if len(data) > _MAX_TEXT or b"\0" in data:
        return data
    return _TIME.sub(b"<time>", data)


def _launches(directory: Path) -> list[float]:
    """Return the times at which a run was started."""
    events = journal.read(directory) if RunPaths(directory).journal.exists() else []
    return [event["time"] for event in events if event["event"] == "launch" and event.get("time")]


def _list_tree(top: str, hidden: list[str]) -> tuple[list[str], dict[str, ListedFile]]:
    folders = []
    files: dict[str, ListedFile] = {}
    waiting = collections.deque([top])
    while waiting and len(files) < _MAX_LISTED:
        folder = waiting.popleft()
        if not RunPaths(Path(folder)).record.exists():  # Else it is a run directory.
            found = _list(_paths_in(folder, top, hidden))
            folders.append(folder)
            files.update(found)
            waiting.extend(path for path, file in found.items() if not file.changed and not os.path.islink(path))
    return folders, files


def _paths_in(folder: str, top: str, hidden: list[str]) -> list[str]:
    """Return what a folder holds, other than the files of other programs.

    The job's own folder, `top`, may be the user's home. So there, hidden files count only if `hidden` names them.
    """
    try:
        names = os.listdir(folder)
    except OSError:  # It has been removed, or is another user's.
        return []
    if folder == top:
        names = [name for name in names if not _is_hidden(name, hidden)]
    return [os.path.join(folder, name) for name in names if not _OF_OTHER_PROGRAMS.fullmatch(name)]


def _list(paths: Iterable[str]) -> dict[str, ListedFile]:
    files = {}
    for path in set(paths):
        try:
            status = os.lstat(path)
        except OSError:  # It has been removed.
            continue
        is_file = stat.S_ISREG(status.st_mode)
        files[path] = ListedFile(status.st_size, status.st_mtime, status.st_ctime) if is_file else ListedFile()
    return files


def _read_listing(job: Path) -> JobFiles | None:
    if found := _read(job, ".files"):
        folders, files, others, uses, *rest = found
        listed = {path: ListedFile(*file) for path, file in files.items()}
        return JobFiles(folders, listed, others, FileUses(*uses), *rest)
    return None


def _read(job: Path, name: str) -> Any:
    return json.loads(read_from(children.starts_folder(job) / name, limit=1 << 30) or "null")


def _write(job: Path, name: str, value: object) -> None:
    try:
        children.starts_folder(job).mkdir(parents=True, exist_ok=True)
        with replacing(children.starts_folder(job) / name, durable=False) as output:
            output.write(json.dumps(value).encode())
    except OSError as error:
        retracing.report(f"what its shell commands did when they ran again can't be checked: {error}")
