"""Decides, for each file of a project, which release of Chainer it was written for.

The code gives bounds: `init_scope` needs Chainer 2, and `volatile=` needs an earlier one. Within the bounds, a pin
decides, else the README, else the dates of the project's history. With none of them the choice is open, and the files
get the newest release that they allow.
"""

from __future__ import annotations

import datetime
import re
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple

from ..eras import LAST_CHAINER, Release
from ..rewriting.parsing import has_new_syntax
from . import records, release_signs, running_code, sides, versions
from .modules import Modules
from .versions import BEYOND, FIRST, name, parse

__all__ = ["CURRENT", "ChainerChoice", "Release", "choose", "name", "parse"]

CURRENT = LAST_CHAINER
# "Chainer v2", "[Chainer](https://...) 1.19+", "Chainer (>= 4.0)", "pip install chainer==3.2.0", "環境はChainer2".
# A table's cell must have all three numbers, as in "| Chainer | 3.2.0 |". With two, it may be a benchmark's result.
_NAMED_IN_README = re.compile(
    r"(?<![\w./-])chainer(?:\]\([^)\s]*\))?(?: *\|(?= *v?\d\.\d+\.\d)|の?バージョンは?)?"
    r"[ *`\"']*\(?(?P<operator>[=<>~: ]*)[\"']?=*(?:v|ver\.? ?|version:? )?"
    r"(?P<major>[1-7])(?![ -](?:[CG]PUs|layers?|epochs|times)\b)(?:\.(?P<minor>\d+))?(?:\.[\dx*]+)*(?![\da-z])"
    r"(?P<more>\+| *以[上降]|\W*or (?:higher|later|newer|above))?",
    re.IGNORECASE | re.ASCII,
)
# Authors used a release's betas for months before it came out.
_BETA_PERIOD = datetime.timedelta(days=180)


class ChainerChoice(NamedTuple):
    """One file's release of Chainer."""

    release: Release
    reason: str = ""
    #: The oldest and the newest release that the evidence allows, if it doesn't name one.
    possible: tuple[Release, Release] | None = None


class _Bounds(NamedTuple):
    """The releases on which some code runs: from `since`, and before `until`."""

    since: Release = FIRST
    until: Release = BEYOND
    #: The line that gives `until`.
    reason: str = ""

    def allow(self, release: Release) -> bool:
        return self.since <= release < self.until


def choose(
    modules: Modules, record: records.Record, python_2: set[Path], given: set[Path], is_library: bool
) -> dict[Path, ChainerChoice]:
    """Return the release of each file.

    `python_2` has the files that are Python 2. The user has set the release of those in `given`, so they prove nothing
    about the others.
    """
    bounds = {path: each for path, each in _bounds_of_files(modules, is_library).items() if path not in given}
    witnesses = {path: each for path, each in bounds.items() if path in modules.live or is_library}
    newest_need = max((each.since for each in witnesses.values()), default=FIRST)
    old = {path for path, each in bounds.items() if each.until <= newest_need}
    if not old and not modules.is_one_project:
        old = {path for path, each in bounds.items() if each.until < BEYOND}
    oldest_limit = min((bounds[path].until for path in old), default=BEYOND)
    new = {path for path, each in witnesses.items() if each.since >= oldest_limit} - old
    old_side = sides.old_side(modules, old, new)
    new_side = set(modules.sources) - old_side
    linked = sides.linked(modules, modules.used)
    # Files that only share a folder with the script say nothing about it, nor do those of a collection of all ages.
    if not modules.is_one_project:
        old_side &= linked
    if not modules.is_one_project or old & modules.live:
        new_side &= linked
    choices = {}
    for side in (old_side, new_side):
        chooser = _ReleaseChooser(modules, {path: witnesses[path] for path in side & witnesses.keys()}, record)
        for is_python_2, paths in ((True, side & python_2), (False, side - python_2)):
            if not paths:
                continue
            choice = chooser.choose(is_python_2)
            for path in paths:
                own = bounds.get(path, _Bounds())
                choices[path] = choice if own.allow(choice.release) else _from_code(own, is_python_2)
        if 2 * len(side & python_2) > len(side):
            # An f-string among files of Python 2 was written later than their pins and dates.
            for path in side - python_2:
                if has_new_syntax(modules.sources[path].tree):
                    choices[path] = _from_code(bounds.get(path, _Bounds()), False, True)
    return choices


def _bounds_of_files(modules: Modules, is_library: bool) -> dict[Path, _Bounds]:
    """Return the bounds of each file that has to do with Chainer."""
    sources = {path: source for path, source in modules.sources.items() if _may_use_chainer(source.text)}
    found = release_signs.signs({path: source.tree for path, source in sources.items()})
    if any(sign.until for sign in found):
        running = running_code.running_lines(modules.sources.values(), surely=False, is_library=is_library)
        found = [sign for sign in found if sign.since or (sources[sign.path].path, sign.line) in running]
    needs = dict.fromkeys(modules.sources, FIRST)
    for sign in found:
        needs[sign.path] = max(needs[sign.path], sign.since or FIRST)
    bounds = {}
    for path in sources:
        old_signs = [sign for sign in found if sign.path == path and sign.until]
        runs_beside = modules.reached_from(path) if old_signs else {path}
        since = max(needs[each] for each in runs_beside)
        limits = [(sign.until, sign.reason) for sign in old_signs if sign.until and since < sign.until]
        # What can't have run beside the newer code that the file has or imports is left from before a port.
        # Chainer 6 computes as 7 does, and its scripts get the old arguments and names.
        leftovers = [sign for sign in old_signs if sign.is_certain and since < (7, 0)]
        limits += [((7, 0), f"{sign.reason}, beside newer code") for sign in leftovers]
        until, reason = min(limits, key=lambda limit: limit[0], default=(BEYOND, ""))
        bounds[path] = _Bounds(needs[path], until, reason)
    return bounds


def _may_use_chainer(text: str) -> bool:
    return re.search(r"chainer|optimizer|iterator|trainer", text, re.IGNORECASE) is not None


class _ReleaseChooser:
    """Chooses one release for a group of files that don't contradict each other."""

    def __init__(self, modules: Modules, bounds: Mapping[Path, _Bounds], record: records.Record) -> None:
        self._modules = modules
        self._bounds = bounds
        self._record = record
        # Of equal limits, the script's own gives the reason.
        paths = sorted(bounds, key=lambda path: (bounds[path].until, path not in modules.used, path))
        limit = bounds[paths[0]] if paths else _Bounds()
        self._all = limit._replace(since=max((each.since for each in bounds.values()), default=FIRST))

    def choose(self, is_python_2: bool) -> ChainerChoice:
        """Return the release. Proof holds even if a few files can't have it, such as one that today's user added."""
        for choice, may_have_outliers in self._claims(is_python_2):
            outliers = {path for path, each in self._bounds.items() if not each.allow(choice.release)}
            if not outliers or (may_have_outliers and 2 * len(outliers) <= len(self._bounds)):
                return choice
        return _from_code(self._all, is_python_2, self._has_new_syntax())

    def _claims(self, is_python_2: bool) -> Iterator[tuple[ChainerChoice, bool]]:
        """Yield each release that the project's records name, the surest first, and whether it is proof."""
        pin = self._record.pins.get("chainer")
        allowed = [release for release in versions.ALL if pin is None or _allows(pin, release)] or versions.ALL
        if pin and (allowed[-1] < LAST_CHAINER or allowed[0] >= (7, 0)):
            fitting = [release for release in allowed if self._all.allow(release)] or allowed
            release = fitting[-1] if fitting[-1] < (7, 0) else LAST_CHAINER
            if not (is_python_2 and release == LAST_CHAINER):
                yield ChainerChoice(release, f"{pin.place} asks for chainer{pin.specifier}"), True
        named = self._named_in_readme(is_python_2)
        if named in allowed and self._record.readme:
            yield ChainerChoice(named, f"{self._record.readme.name} names it"), False
        if last_day := self._last_day():
            release = min(versions.newest_on(last_day), versions.last_before(self._all.until))
            needed = max(self._all.since, allowed[0])
            if release < needed <= versions.newest_on(last_day + _BETA_PERIOD):
                release = needed
            # A requirement of a later release shows that the project was taken up again.
            if release >= allowed[0]:
                yield ChainerChoice(release, f"the main part of its history in git ends on {last_day}"), True

    def _last_day(self) -> datetime.date | None:
        """Return the day on which the project's history ends, if that was before Chainer 7. Later it proves nothing."""
        dates = self._record.dates
        if dates and dates.last < versions.RELEASED_ON[7, 0]:
            return dates.last
        return None

    def _named_in_readme(self, is_python_2: bool) -> Release | None:
        """Return the one release that the README names, unless something speaks against it."""
        lines = records.statements_in(self._record.readme) if self._record.readme else []
        matches = [match for line in lines for match in _NAMED_IN_README.finditer(line) if "<" not in match["operator"]]
        if len({match["major"] for match in matches}) != 1:
            return None  # It tells a history, or lists what it supports.
        match = matches[0]
        last = versions.last_of(int(match["major"]))
        release = min(last, (last[0], int(match["minor"] or last[1])))
        is_lower_bound = bool(match["more"]) or ">" in match["operator"]
        if release >= (7, 0):
            return None if is_python_2 else LAST_CHAINER
        if is_lower_bound and (self._last_day() or (self._all.until == BEYOND and not is_python_2)):
            return None
        if release < (2, 0) and self._all.until > (2, 0) and self._has_new_syntax():
            return None
        return release

    def _has_new_syntax(self) -> bool:
        """Return whether a file uses Python 3.6, which came out in the last months of Chainer 1."""
        return any(has_new_syntax(self._modules.sources[path].tree) for path in self._bounds)


def _allows(pin: records.Pin, release: Release) -> bool:
    """Return whether a requirement allows any version of this minor release, such as 1.5.0.2 or 4.0.0b1."""
    for specifier in pin.specifier:
        exact = re.match(r"(\d+)\.(\d+)", specifier.version)
        if specifier.operator == "==" and exact:
            return release == (int(exact[1]), int(exact[2]))
    return any(pin.specifier.contains("{}.{}.{}".format(*release, micro)) for micro in (0, 9))


def _from_code(bounds: _Bounds, is_python_2: bool, has_new_syntax: bool = False) -> ChainerChoice:
    """Return the choice where only the code speaks, which leaves it open."""
    newest = versions.last_before(min(bounds.until, (7, 0) if is_python_2 else BEYOND))
    oldest = min(max(bounds.since, (2, 0) if has_new_syntax else FIRST), newest)
    if is_python_2 and oldest[0] < newest[0]:
        # People left Python 2 early, so the oldest line that fits is the likeliest.
        return ChainerChoice(versions.last_of(oldest[0]), "it is Python 2, and uses nothing newer", (oldest, newest))
    return ChainerChoice(newest, bounds.reason or "it is Python 2" * is_python_2, (oldest, newest))
