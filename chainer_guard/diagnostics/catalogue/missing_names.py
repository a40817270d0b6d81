"""Explains an exception about a missing module, name or argument by looking that name up.

There are two lists. `legacy.table` has what libraries have removed, and `run` and `check` read it too.
`chainer-7-names.txt` has the public names of Chainer's last release: a script that misses one may need that release.
"""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...legacy import table
from ...legacy.rows import Kind, Removal
from .diagnosis import Cause
from .entry import Entry, ErrorText, PossibleCause

_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
# Python 2 doesn't name the module in these messages.
_MISSING_NAME = (
    re.compile(r"(?:module '(?P<module>[\w.]+)'|'module' object) has no attribute '(?P<name>\w+)"),
    re.compile(r"cannot import name '?(?P<name>\w+)'?(?: from '(?P<module>[\w.]+))?"),
    re.compile(r"`(?P<module>np)\.(?P<name>\w+)` was removed"),
)
_UNDEFINED_NAME = re.compile(r"name '(\w+)' is not defined")
_MISSING_MEMBER = re.compile(r"'(?:\w+\.)*(\w+)' object has no attribute '(\w+)")
_UNKNOWN_KEYWORD = re.compile(r"(?:([\w.]+)\(\) )?got (?:an )?unexpected keyword argument(?:\(s\))? '(\w+)")
_REFUSED_KEYWORD = re.compile(r"(\w+) (?:argument is|has been removed since)")
_MAPPINGS = ("OrderedDict", "defaultdict", "Counter", "NpzFile")
_USUAL_ALIASES = {"F": "functions", "L": "links", "np": "numpy", "xp": "numpy", "cp": "cupy", "pd": "pandas"}
_METHODS = ("__init__", "__call__", "forward")
# The modules that a script has to import by itself.
_NOT_IMPORTED_BY_CHAINER = frozenset(
    f"chainer.{name}" for name in ("exporters", "gradient_check", "link_hooks", "links.caffe", "testing")
)
# How a line of source shows that the name after it is Chainer's, for a message that doesn't name the module.
_CHAINERS_PREFIX = r"(\b(chainer[\w.]*|F|L|extensions|optimizers|initializers|training)\.|from chainer\b.* import .*\b)"


class _Candidates(NamedTuple):
    """The removed things that a message may be about."""

    rows: list[Removal]
    is_certain: bool
    """False if only the last part of the name agrees, so that the message may be about a namesake."""


@functools.lru_cache(maxsize=256)
def entry_for(line: str, otherwise: Entry) -> Entry:
    """Return the entry for an exception's line if what it misses is in the table of removed names, or `otherwise`."""
    for name in _python2_names(line):
        if row := table.find_python2(name):
            return _entry(row, is_certain=True)
    candidates = _candidates(line)
    if not candidates.rows:
        return otherwise
    entry = _entry(candidates.rows[0], is_certain=candidates.is_certain)
    if candidates.is_certain or not _search_missing_name(line):
        return entry
    return replace(entry, reader=functools.partial(_read_owner, candidates.rows, otherwise))


def _read_owner(namesakes: list[Removal], otherwise: Entry, entry: Entry, error: ErrorText) -> Entry:
    """Settle which module lacks a name by the line of source, since the message leaves that open.

    `F.Linear` is the `chainer.functions.Linear` of Chainer 1, but `layers.Linear` has nothing to do with it.
    """
    name = namesakes[0].attribute
    found = re.search(rf"(\w+)\.{name}\b|from [\w.]*?(\w+) import .*\b{name}\b", error.code)
    if found is None:
        return entry
    owner = found[1] or found[2]
    owner = _USUAL_ALIASES.get(owner, owner)
    for row in namesakes:
        if _owner_of(row) == owner:
            return _entry(row, is_certain=True)
    if otherwise.reader is None:
        return otherwise
    return otherwise.reader(otherwise, error)


def _owner_of(row: Removal) -> str:
    """Return the last part of the name of the module that had a removed name."""
    module = row.name.rpartition(".")[0]
    return module.rpartition(".")[2]


def read_chainer_name(entry: Entry, error: ErrorText) -> Entry:
    """Blame the installed Chainer's age, if the missing name is one that its last release has."""
    if found := _MISSING_MODULE.search(error.message):
        module, _, name = found[1].rpartition(".")
    elif found := _search_missing_name(error.message):
        module = found["module"] or ""
        name = found["name"]
    else:
        return entry

    is_chainers = module.partition(".")[0] == "chainer"
    if not module:
        is_chainers = re.search(rf"{_CHAINERS_PREFIX}{name}\b", error.code) is not None
    if not is_chainers:
        return entry
    if "has no attribute" in error.message and f"{module}.{name}" in _NOT_IMPORTED_BY_CHAINER:
        unimported = Cause(f"`import chainer` doesn't import {module}.{name}.", f"Add `import {module}.{name}`.")
        return replace(entry, summary=f"{module}.{name} hasn't been imported.", causes=(PossibleCause(unimported),))
    if name not in _names_of_chainer_7():
        return entry
    too_old = Cause(
        f"The installed Chainer is older than the script needs. Chainer 7 has {name}.",
        "Upgrade it: `chainer-guard install` gives the last release.",
    )
    elsewhere = Cause(
        f"Or {name} is in another of Chainer's modules.",
        "If Chainer 7 is installed, look the name up in its reference.",
    )
    causes = (PossibleCause(too_old), PossibleCause(elsewhere))
    return replace(entry, summary=f"The installed {module or 'Chainer'} has no {name}.", causes=causes)


@functools.lru_cache(maxsize=None)
def _names_of_chainer_7() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("chainer-7-names.txt").read_text(encoding="utf-8").split())


def _search_missing_name(line: str) -> re.Match[str] | None:
    for pattern in _MISSING_NAME:
        if found := pattern.search(line):
            return found
    return None


def _python2_names(line: str) -> list[str]:
    """Return what the missing thing would be called among Python 2's names."""
    # Python 2 itself puts no quotes around a missing module, and there the module wasn't removed.
    names = re.findall(r"No module named '([\w.]+)", line)
    names += [f"builtins.{name}" for name in _UNDEFINED_NAME.findall(line)]
    if found := _search_missing_name(line):
        names.append(f"{found['module']}.{found['name']}")
    if found := _MISSING_MEMBER.search(line):
        owner = "dict" if found[1] in _MAPPINGS else found[1]
        names.append(f"builtins.{owner}.{found[2]}")
    return names


def _candidates(line: str) -> _Candidates:
    if found := _MISSING_MODULE.search(line):
        # A name may have one row as a module and another as its package's attribute.
        modules = [row for row in table.ROWS if row.kind is Kind.MODULE and row.name == found[1]]
        row = modules[-1] if modules else table.find(found[1])
        return _Candidates([row] if row else [], is_certain=True)
    if found := _search_missing_name(line):
        module = "numpy" if found["module"] == "np" else found["module"]
        return _removed_names(module or "", found["name"])
    if found := _MISSING_MEMBER.search(line):
        return _removed_members(found[1], found[2])
    if found := _UNKNOWN_KEYWORD.search(line):
        return _removed_keywords(found[1] or "__init__", found[2])
    if found := _REFUSED_KEYWORD.search(line):
        # The message doesn't name the function, so it only helps if all that had the keyword share their remedy.
        rows = [row for row in table.find_keywords(found[1]) if _is_chainers(row)]
        if len({row.remedy for row in rows}) == 1:
            return _Candidates(rows, is_certain=True)
    return _Candidates([], is_certain=False)


def _removed_names(module: str, name: str) -> _Candidates:
    if row := table.find(f"{module}.{name}"):
        return _Candidates([row], is_certain=True)
    namesakes = [row for row in table.ROWS if row.attribute == name and table.find(row.name) is row]
    if module:
        # One of Chainer's modules may have two names, as chainer.cuda does.
        namesakes = [row for row in namesakes if _is_chainers(row) and module.startswith("chainer")]
        namesakes = [row for row in namesakes if _owner_of(row) == module.rpartition(".")[2]]
    return _Candidates(namesakes, is_certain=False)


def _removed_members(class_name: str, member: str) -> _Candidates:
    rows = table.find_members(member)
    if exact := [row for row in rows if row.name.endswith(f".{class_name}.{member}")]:
        return _Candidates(exact, is_certain=True)
    may_be_scripts_subclass = class_name[0].isupper() and class_name != "NoneType"
    return _Candidates([row for row in rows if _is_chainers(row) and may_be_scripts_subclass], is_certain=False)


def _removed_keywords(function: str, keyword: str) -> _Candidates:
    rows = table.find_keywords(keyword)
    parts = function.split(".")
    telling_parts = set(parts).difference(_METHODS)
    if exact := [row for row in rows if telling_parts.intersection(row.name.split(".")[-2:])]:
        return _Candidates(exact, is_certain=True)
    return _Candidates([row for row in rows if _is_chainers(row) and parts[-1] in _METHODS], is_certain=False)


def _is_chainers(row: Removal) -> bool:
    return row.library.lower() == "chainer"


@functools.lru_cache(maxsize=None)
def _entry(row: Removal, is_certain: bool) -> Entry:
    if _is_chainers(row):
        row = row._replace(library="Chainer")

    # `run` decides the script's releases by itself, so a script that ran under it may still have to be told them.
    offer = ""
    if table.find_python2(row.name):
        row = row._replace(target=row.target.replace("builtins:", ""))
        alternative = "Or leave the code as it is, and use `chainer-guard run --python 2`."
    elif _is_chainers(row) and row.repair:
        alternative = f"Or leave the code as it is, and use `chainer-guard run --chainer {int(row.release) - 1}`."
    else:
        alternative = f"Or use a {row.library} older than {row.release}."
        if row.repair:
            offer = "Under `chainer-guard run` it needs no edit."
        # These repairs rewrite the script, which is done only to one that is known to be old.
        if row.repair and (row.is_member or row.keyword):
            alternative += " If `run` took the project for a new one, give it the release, as in `--chainer 6`."

    causes = [Cause(f"The code was written for an older {row.library}.", f"{row.remedy} {alternative}")]
    if not is_certain:
        namesake = "The error doesn't say whose name this is, so it may be another library's or the project's own."
        causes.append(Cause(namesake, "Check its spelling, and install the releases that the project names."))

    problem = row.problem
    if row.keyword:
        problem = f"The argument {row.keyword} was removed in {row.library} {row.release}"
    possible_causes = tuple(PossibleCause(cause) for cause in causes)
    return Entry(row.name, f"{problem}.", possible_causes, kind="python-stack", certain=is_certain, offer=offer)
