"""Finds the files that a set-up took long to build, so that a restart needn't build them again.

    if not os.path.exists("features.npy"):
        numpy.save("features.npy", extract_features())

A *cache* is a path that the set-up looked for in vain, then made, and that the run has left alone since. A restart is
shown it ahead of its time. So are the files that match a pattern for which `glob` had found nothing.

That is only a guess: a folder that the script refuses to overwrite looks much the same. So the restart must still come
to the same training, with the same weights, generators, data and variables. If it doesn't, the cache that it used last
is struck off, and the script starts again. Nothing real has changed by then. Where no training is on record to compare
with, a cache is built again, unless that takes over a minute. Such a cache is used and named.
"""

from __future__ import annotations

import collections
import contextlib
import fnmatch
import json
import marshal
import random
import sys
import time
import zlib
from pathlib import Path, PurePath
from typing import Any, Iterable, Mapping, NamedTuple

from .history import ABSENT, OTHERS, FileHistory
from .ledger import Ledger
from .locations import is_file, status_of

# What one line of the script has built in less time than this is simply built again.
_WORTH_KEEPING_SECONDS = 0.5
# A cache that no training can check costs the run its claim to be exact, which is worth this long a wait.
_WORTH_KEEPING_UNCHECKED_SECONDS = 60
# Reading the generators takes longer than writing a small file, so it is done for a line's first questions only.
_MAX_GENERATOR_CHECKS = 100
# A restart matches each pattern with all the run's files, so only a line's first patterns are recorded.
_MAX_PATTERNS = 10


class Miss(NamedTuple):
    """A question about a path that didn't exist."""

    site: int
    time: float
    set_up: int
    """How many trainings had begun."""
    generators: int | None
    """A digest of the global generators' states."""


class Caches:
    """Notes what the set-up misses and then makes, and chooses what a restart is shown."""

    def __init__(self, ledger: Ledger) -> None:
        self.misses: dict[str, Miss] = {}
        """This process's questions about paths that it hasn't made since."""
        self.ever_missed = {row[0] for row in ledger.rows_of("missed")}
        self.ever_missed.update(path for _, paths in ledger.rows_of("still missing") for path in paths)
        self.used: dict[int, str] = {}
        """The caches that this restart has used since it last came to a recorded training, by the call that asked."""
        self._may_have_built = False
        """Whether the set-up has made something that it had looked for, since the last training."""
        self._last_missed: str | None = None
        self._began = time.monotonic()
        self._ledger = ledger
        self._questions: collections.Counter[int] = collections.Counter()
        self._shown: dict[str, Miss] = {}
        self._hidden_matches: dict[str, tuple[Miss, list[str]]] = {}
        self._generators_after = dict(ledger.rows_of("drawn"))

    def note_miss(self, path: str, site: int, set_up: int) -> None:
        self._last_missed = path
        if path not in self.misses or self.misses[path].set_up != set_up:
            self._questions[site] += 1
            generators = None
            if self._questions[site] <= _MAX_GENERATOR_CHECKS:
                generators = _digest(_generator_states())
            self.misses[path] = Miss(site, time.time(), set_up, generators)

    def note_random_bytes(self) -> None:
        """Note that the file which was missed last may be getting a key. No restart could build the same one again."""
        if self._last_missed is not None:
            self._ledger.add_later("random", self._last_missed)
            self._last_missed = None

    def note_made(self, path: str, set_up: int | None) -> None:
        """Note that a path is being made. `set_up` is None during a training."""
        miss = self.misses.pop(path, None)
        if miss is None:
            return
        self._may_have_built |= miss.set_up == set_up
        self._ledger.add_later("missed", path, miss.set_up == set_up, *miss)
        if miss.set_up == set_up and miss.generators is not None:
            states = _generator_states()
            if _digest(states) != miss.generators:
                self._ledger.add_later("drawn", path, states)

    def choose(self, history: FileHistory, boundaries: list[int], unclosed: set[str], *, allows_last: bool) -> set[str]:
        """Return the paths to show ahead of their time.

        `boundaries` are the moments at which trainings began. `allows_last` admits files made after all of them.
        """
        refused = {row[0] for row in self._ledger.rows_of("no cache")}
        contents = history.names_by_folder()
        candidates: dict[str, tuple[Miss, list[str]]] = {}
        seconds: dict[int, float] = collections.defaultdict(float)
        for path, was_made_in_set_up, *values in self._ledger.rows_of("missed"):
            miss = Miss(*values)
            befores = history.befores.get(path)
            if not was_made_in_set_up or miss.site in refused or not befores or befores[0].kind != ABSENT:
                continue
            end = next((moment for moment in boundaries if moment > befores[0].moment), None)
            if end is None and not (allows_last and is_file(path)):
                continue
            paths = _with_contents(path, contents)
            is_complete = status_of(path) is not None and unclosed.isdisjoint(paths)
            if is_complete and all(_is_left_alone(history, each, end) for each in paths):
                candidates[path] = miss, paths
                finished = max(status.st_mtime for status in map(status_of, paths) if status is not None)
                seconds[miss.site] += max(finished - miss.time, 0)
        shown = set()
        keys = {path for (path,) in self._ledger.rows_of("random") if is_file(path)}
        for path, (miss, paths) in candidates.items():
            is_checked = miss.set_up < len(boundaries)
            is_slow = seconds[miss.site] >= (_WORTH_KEEPING_SECONDS if is_checked else _WORTH_KEEPING_UNCHECKED_SECONDS)
            if is_slow or (is_checked and path in keys):
                self._shown[path] = miss
                shown.update(paths)
        return shown

    def note_no_match(self, pattern: str, site: int, set_up: int) -> None:
        self._may_have_built = True
        self._questions[site] += 1
        if self._questions[site] <= _MAX_PATTERNS:
            self._ledger.add_later("no match", pattern, *Miss(site, time.time(), set_up, None))

    def choose_matches(self, history: FileHistory, boundaries: list[int]) -> bool:
        """Choose the files to show when `glob` is given a pattern again. Return whether there are any."""
        refused = {row[0] for row in self._ledger.rows_of("no cache")}
        misses = {pattern: Miss(*values) for pattern, *values in self._ledger.rows_of("no match")}
        for pattern, miss in misses.items():
            paths = fnmatch.filter(history.befores, pattern.replace("**/", "*"))
            statuses = [status for status in map(status_of, paths) if status is not None]
            if miss.site in refused or miss.set_up >= len(boundaries) or not paths or len(statuses) < len(paths):
                continue
            is_worth_keeping = max(status.st_mtime for status in statuses) - miss.time >= _WORTH_KEEPING_SECONDS
            if is_worth_keeping and all(_is_left_alone(history, path, boundaries[miss.set_up]) for path in paths):
                self._hidden_matches[pattern] = miss, paths
        return bool(self._hidden_matches)

    def take_matches(self, pattern: str, set_up: int) -> set[str]:
        """Return the paths to show from now on, because the script asks for a pattern on the stage."""
        if pattern not in self._hidden_matches or self._hidden_matches[pattern][0].set_up != set_up:
            return set()
        miss, paths = self._hidden_matches.pop(pattern)
        self.used[miss.site] = paths[0]
        return {*paths, *(str(folder) for path in paths for folder in PurePath(path).parents)}

    def note_use(self, path: str) -> None:
        """Note that the script has asked about a path on the stage. A cache's random draws are made up for."""
        miss = self._shown.pop(path, None)
        if miss is None:
            return
        self.used[miss.site] = path
        if path in self._generators_after and _digest(_generator_states()) == miss.generators:
            _set_generator_states(self._generators_after[path])

    def unchecked(self, set_up: int) -> list[str]:
        """Return the caches that this set-up has used or will find, and that no training has shown to be harmless."""
        return [*self.used.values(), *(path for path, miss in self._shown.items() if miss.set_up >= set_up)]

    def save_outlines(self, outlines: Mapping[str, str], file: Path) -> None:
        """Save what a set-up has left in memory, if it may have built a cache."""
        if self._may_have_built:
            self._may_have_built = False
            with contextlib.suppress(OSError):  # The disk is full, which the ledger reports.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(outlines))

    def has_other_outlines(self, outlines: Mapping[str, str], file: Path, sources: Iterable[str]) -> bool:
        """Return whether loading a cache has left a variable with another value than building it did."""
        from . import differences  # It imports Chainer, which a training has loaded by now.

        try:
            saved: dict[str, str] = json.loads(file.read_text())
        except (OSError, ValueError):  # That set-up has built nothing, or was killed before its training began.
            return False
        compared = {path: outline for path, outline in outlines.items() if not self._is_timer_reading(outline)}
        return differences.matter(saved, compared, sources)

    def _is_timer_reading(self, outline: str) -> bool:
        """Return whether a value is this process's `perf_counter` or `monotonic`, which no restart repeats."""
        try:
            return "." in outline and self._began <= float(outline) <= time.monotonic()
        except ValueError:
            return False

    def strike_off_last(self) -> None:
        self._ledger.add("no cache", list(self.used)[-1])


def _with_contents(path: str, contents: dict[str, set[str]]) -> list[str]:
    paths = [path]
    for name in contents.get(path, ()):
        paths += _with_contents(f"{path}/{name}", contents)
    return paths


def _is_left_alone(history: FileHistory, path: str, end: int | None) -> bool:
    """Return whether the run has made no change to a path since the moment `end`."""
    return end is None or all(each.moment < end or each.kind == OTHERS for each in history.befores[path])


def _generator_states() -> list[Any]:
    """Return the states of Python's and NumPy's global generators, as JSON can hold them."""
    _, words, gauss = random.getstate()
    states: list[Any] = [list(words), gauss]
    get_state = getattr(sys.modules.get("numpy.random"), "get_state", None)
    if get_state is not None:
        state = get_state(legacy=False)
        if state["bit_generator"] == "MT19937":
            states += [state["state"]["key"].tolist(), state["state"]["pos"], state["has_gauss"], state["gauss"]]
    return states


def _set_generator_states(states: list[Any]) -> None:
    words, gauss, *of_numpy = states
    random.setstate((random.getstate()[0], tuple(words), gauss))
    if of_numpy:
        import numpy.random

        key, position, has_gauss, numpy_gauss = of_numpy
        numpy.random.set_state(("MT19937", key, position, has_gauss, numpy_gauss))


def _digest(states: list[Any]) -> int:
    return zlib.crc32(marshal.dumps(states, 2))
