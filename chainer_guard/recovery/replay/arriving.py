"""Ends the catching up: the real files take over from the stage."""

from __future__ import annotations

import collections
import contextlib
import filecmp
import functools
import itertools
import os
import shutil
from typing import Collection, Iterator, Mapping

from ...core.rundir import events, supervision
from ...core.rundir.units import shown
from ...core.system.files import open_files as targets_of_descriptors
from . import descriptors
from .ending import childrens_paths
from .history import LOST, NOTHING, FileHistory, How
from .locations import forget_links, is_file, is_folder, is_link, status_of
from .open_files import OpenFiles
from .stage import Stage
from .undoing import CHANGED_BY_OTHERS, Undoing, is_changed_by_others, report


class Arrival:
    """One arrival. Call `undo` if there is a moment to return to, then `adopt`, and in any case `hand_over`."""

    def __init__(self, history: FileHistory, stage: Stage, open_files: OpenFiles) -> None:
        self.leftover_folders: set[str] = set()
        self.adopted: set[str] = set()
        """The real paths that now hold what this start has made on the stage."""
        self._history = history
        self._stage = stage
        self._open_files = open_files
        self._failures: dict[str, str] = {}
        self._streams = {each.path for each in open_files if each.is_stream and each.is_draft}

    def undo(self, moment: int, spared: Collection[str]) -> None:
        undoing = Undoing(self._history, moment)
        undoing.run({*spared, *self._streams})
        self._failures.update(undoing.failures)
        self.leftover_folders = undoing.leftover_folders

    def adopt(self, paths: Collection[str]) -> None:
        """Make real what the script has done to these paths on the stage."""
        changes = {path: location for path, location in self._stage.changed.items() if path in paths}
        for path, location in changes.items():
            if location is not None and path not in self._streams:
                with self._noting_failure(path):
                    self._put(path, location)
        removed = [path for path, location in changes.items() if location is None]
        for path in sorted(removed, reverse=True):
            if self._is_made_anew_by_a_child(path):
                continue
            if not is_folder(path) and self._stage.is_newcomer(path):
                message = f"the restart would remove {shown(path)}, which someone else has made meanwhile. It is left."
                events.warning(message, once="made meanwhile")
                continue
            with self._noting_failure(path):
                self._remove(path)
        forget_links()

    def _is_made_anew_by_a_child(self, path: str) -> bool:
        """Return whether a path has been filled again by a child, like a `result` that a sweep moves after each."""
        return self._history.left.get(path) == NOTHING and status_of(path) is not None and path in self._childrens_paths

    @functools.cached_property
    def _childrens_paths(self) -> set[str]:
        supervised = supervision.of_process()
        if supervised is None:
            return set()
        return childrens_paths(supervised.directory)

    def _put(self, path: str, location: str) -> None:
        if _is_alike(path, location):
            self.adopted.add(path)
        elif status_of(path) is None or self._is_ours(path):
            self._remove(path, unless_file=is_file(location))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with self._recording(path, How.EMPTY):
                if is_folder(location):
                    os.mkdir(path)
                else:
                    shutil.copy2(location, path, follow_symlinks=False)
            self.adopted.add(path)

    def _remove(self, path: str, *, unless_file: bool = False) -> None:
        if status_of(path) is None or (unless_file and is_file(path)) or not self._is_ours(path):
            return
        if is_folder(path) and os.listdir(path):
            self.leftover_folders.add(path)
            return
        with self._recording(path, How.UNLINK):
            (os.rmdir if is_folder(path) else os.unlink)(path)

    def _is_ours(self, path: str) -> bool:
        if path in self._history.befores and is_changed_by_others(self._history, path, self._stage.moment):
            self._failures[path] = CHANGED_BY_OTHERS
        return path not in self._failures

    @contextlib.contextmanager
    def _recording(self, path: str, how: How) -> Iterator[None]:
        self._history.before_change(path, how, status_of(path))
        try:
            yield
        finally:
            self._history.seal(path, status_of(path))

    @contextlib.contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failures[path] = str(error.strerror)

    def hand_over(self, offsets: Mapping[str, int]) -> None:
        """Connect all that is open on a draft to the real file. `offsets` says where the run was writing each."""
        stage = self._stage
        paths = {draft: path for path, draft in stage.changed.items() if draft and stage.is_draft(draft)}
        # A bare descriptor is known by its draft's inode, so it would seem closed once it has been reconnected.
        open_drafts = [each for each in self._open_files if each.is_draft]
        connected = collections.defaultdict(list)
        for descriptor, draft in targets_of_descriptors(os.getpid()).items():
            if draft in paths and is_file(draft):
                connected[draft].append(descriptor)
        maps = [each for each in descriptors.memory_maps() if each.path in paths]
        held = {draft for pid in stage.workers for draft in targets_of_descriptors(pid).values() if draft in paths}
        for draft in filter(is_file, held):
            with self._noting_failure(paths[draft]):
                self._give_name_to(draft, paths[draft], is_inherited=draft in connected)
        for draft in filter(is_file, {*connected, *(each.path for each in maps)}):
            path = paths[draft]
            with self._noting_failure(path):
                if path in self._streams:
                    self._begin_stream_again(path, draft)
                elif status_of(path) is None:
                    self._put(path, draft)
                descriptors.reconnect(connected[draft], path)
                for memory in maps:
                    if memory.path == draft:
                        descriptors.remap(memory, path)
                        self._open_files.keep_mapped(path)
        for opened in open_drafts:
            opened.is_draft = False
            with contextlib.suppress(OSError):  # Another thread has just closed it.
                opened.inode = os.fstat(opened.descriptor).st_ino
                if opened.path not in self.adopted and not opened.is_stream:
                    opened.seek(None if opened.path in self._failures else offsets.get(opened.path))
        with contextlib.suppress(OSError):  # The working directory has been removed, by the script itself.
            os.chdir(stage.true_path(os.getcwd()))
        stage.discard()
        report(self._failures)

    def _give_name_to(self, draft: str, path: str, *, is_inherited: bool) -> None:
        """Make a draft the real file, because a worker has it open, and its descriptors are out of our reach."""
        is_shared = path in self._history.befores and is_changed_by_others(self._history, path, 0)
        is_movable = os.stat(draft).st_dev == os.stat(os.path.dirname(path)).st_dev
        if is_inherited and (is_shared or not is_movable):
            return  # The script's own descriptor matters more than one that the worker may never use.
        if not is_movable:
            lasting = self._history.kept.rescue(path, draft)
            if lasting is not None:
                os.replace(draft, lasting)
                self._failures[path] = f"a worker has it open, and goes on writing in {shown(lasting)}"
            return
        if path in self._streams or not (is_inherited or path in self._stage.appended):
            self._begin_stream_again(path, draft)
        elif is_file(path):
            shutil.copy2(path, draft)
            if not is_inherited:
                self._failures[path] = "a worker has it open"
        with self._recording(path, How.UNLINK):
            os.replace(draft, path)

    def _begin_stream_again(self, path: str, draft: str) -> None:
        """Start a file again, and keep the old one beside it. A compressor's state is lost with its process."""
        self.adopted.add(path)
        if _is_alike(path, draft):
            return
        if is_file(path):
            names = (f"{path}.part{number}" for number in itertools.count(1))
            aside = next(name for name in names if status_of(name) is None)
            os.rename(path, aside)
            self._history.add(path, LOST)
            message = (
                f"WARNING: {shown(path)} was open when the run stopped, and a file of its kind can't be continued. "
                f"It starts again, and what it held is now in {shown(aside)}."
            )
            events.inexact("files", message)
        with self._recording(path, How.EMPTY):
            shutil.copyfile(draft, path)


def _is_alike(path: str, location: str) -> bool:
    if is_link(location):
        return is_link(path) and os.readlink(path) == os.readlink(location)
    if is_folder(location):
        return is_folder(path)
    return is_file(path) and (os.path.samefile(path, location) or filecmp.cmp(path, location, shallow=False))
