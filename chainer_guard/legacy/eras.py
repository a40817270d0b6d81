"""Says which Python, Chainer and libraries each file of the running program was written for.

`project.survey` works that out from the evidence, once, and gives a `ProjectEras`. `reviving.install` puts the decision
in force in a process. From then on, every repair asks here:

    eras.of_file("/home/me/old/net.py")  # Era(python=2, chainer=(1, 24), ...)
    eras.of_file(numpy.__file__)         # None: we leave this file alone.
    eras.of_caller().chainer             # The release of the nearest project file on the stack.

Every process imports this module as it starts, so it imports little.
"""

from __future__ import annotations

import enum
import functools
import os
import sys
from types import FrameType
from typing import Any, NamedTuple, Sequence, Tuple

from ..core.source import ownership

Release = Tuple[int, int]
LAST_CHAINER: Release = (7, 8)


class Age(enum.IntEnum):
    """How old the libraries were that a file ran on. Each age gets the repairs of the ages before it too."""

    #: The file runs as it is, with today's results and today's errors.
    TODAY = 0
    #: The project has the habits of Chainer's time, but no proof of it. Only what would raise an error is repaired.
    UNDATED = 1
    #: The project predates NumPy 2, and gets NumPy 1's arithmetic.
    NUMPY_1 = 2
    #: The project is for Python 2 or a Chainer before 7, and gets the old defaults of other libraries too.
    OLD = 3


class Era(NamedTuple):
    """What one file was written for."""

    python: int = 3
    chainer: Release = LAST_CHAINER
    age: Age = Age.TODAY
    #: True if nothing shows whether the file is Python 2 or 3. It runs as 3, and the run says where that matters.
    is_python_open: bool = False
    #: True if a flag or chainer-guard.toml gave the Python, so that not even the file's syntax overrules it.
    is_python_set: bool = False
    #: The oldest and the newest release of Chainer that the evidence allows, if it names none.
    possible_chainers: tuple[Release, Release] | None = None

    def with_settings(self, python: int | None, chainer: Release | None) -> Era:
        """Return this era with the releases that the user has given."""
        era = self
        if python is not None:
            era = era._replace(python=python, is_python_open=False, is_python_set=True)
        if chainer is not None:
            era = era._replace(chainer=chainer, possible_chainers=None)
        if era.python == 2 or era.chainer < (7, 0):
            return era._replace(age=Age.OLD)
        return era._replace(age=min(era.age, Age.NUMPY_1))

    @property
    def syntax(self) -> int | None:
        """Return the `python` argument with which `parsing.parse` is to read the file."""
        if self.python == 2 or self.is_python_set:
            return self.python
        return None


class ProjectEras(NamedTuple):
    """The eras of one project's files. A run records it, and hands it to each of its processes."""

    #: The script or the folder, as `subject_of` names it.
    subject: str
    #: The era of the script, and of any of the project's files that the survey didn't find.
    era: Era
    #: The era of each file that it found, by real path.
    places: dict[str, Era]
    #: The installed packages that are part of the project, by the path of their folder or file.
    installed: list[str]
    #: What was decided and why, in sentences for the user. Empty for a project of today.
    explanation: str = ""
    #: The oldest release among the files that the script uses, which the process imitates.
    chainer: Release = LAST_CHAINER
    #: What the flags gave.
    given_python: int | None = None
    given_chainer: Release | None = None
    #: Whether its Python 2 files decode their text, which decides the order of keys beyond ASCII.
    decodes_text: bool = False

    def era_of(self, file: str | os.PathLike[str]) -> Era:
        """Return the era of one of the project's files."""
        return self.places.get(os.path.realpath(file), self.era)

    def as_json(self) -> dict[str, Any]:
        """Return plain data for `from_json`. Paths are relative to the subject, so that a project may be moved."""
        folder = os.path.dirname(self.subject)
        files_by_era: dict[Era, list[str]] = {}
        for path, era in self.places.items():
            files_by_era.setdefault(era, []).append(os.path.relpath(path, folder))
        places = [{**era._asdict(), "files": files} for era, files in files_by_era.items()]
        return {**self._asdict(), "era": self.era._asdict(), "places": places}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> ProjectEras:
        folder = os.path.dirname(data["subject"])
        places = {}
        for entry in data["places"]:
            paths = (os.path.normpath(os.path.join(folder, file)) for file in entry["files"])
            places.update(dict.fromkeys(paths, _era_from_json(entry)))
        releases = {name: _as_tuples(data[name]) for name in ("chainer", "given_chainer")}
        return cls(**{**data, **releases, "era": _era_from_json(data["era"]), "places": places})


def _era_from_json(data: dict[str, Any]) -> Era:
    era = Era(*(_as_tuples(data[name]) for name in Era._fields))
    return era._replace(age=Age(era.age))


def _as_tuples(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_as_tuples, value))
    return value


def subject_of(words: Sequence[str]) -> str:
    """Return a path that stands for the script or the module that `python WORDS` runs."""
    if words[0] == "-m":
        return os.path.join(os.path.realpath(os.curdir), f"-m {words[1]}")
    return os.path.realpath(words[0])


# The decision that covers all of the process's own code, under `run`.
_whole_process: ProjectEras | None = None
# The decisions that cover one folder each, by that folder.
_by_folder: dict[str, ProjectEras] = {}


def enforce(decision: ProjectEras, folder: str | None) -> None:
    """Let the decision hold for the code under `folder`, or with None for all of the process's own code."""
    global _whole_process
    ownership.adopt(decision.installed)
    if folder is None:
        _whole_process = decision
    else:
        for path in (folder, *decision.installed):
            _by_folder[os.path.realpath(path)] = decision
    of_file.cache_clear()


def covers_whole_process() -> bool:
    """Return whether this is a process under `run`, in which other libraries get removed names too."""
    return _whole_process is not None


@functools.lru_cache(maxsize=None)
def of_file(file: str) -> Era | None:
    """Return the era of a file, or None if it is neither a project's nor that of a library built on Chainer."""
    decision = decision_for(file)
    if decision is not None:
        return decision.era_of(file)
    if _whole_process is not None and ownership.owner_of(file) is ownership.CodeOwner.BUILT_ON_CHAINER:
        # ChainerCV and its like run on Chainer 7, but their last releases are from 2020.
        return Era(age=max(_whole_process.era.age, Age.UNDATED), is_python_set=True)
    return None


def decision_for(file: str) -> ProjectEras | None:
    """Return the decision for the project that a file is part of, if it is part of one."""
    # Every imported file comes here, and this is much quicker than resolving its path.
    if not ownership.is_project_file(file):
        return None
    # A name such as "<string>" is no path.
    if not file.startswith("<"):
        path = os.path.realpath(file)
        for folder in sorted(_by_folder, key=len, reverse=True):
            if ownership.is_within(path, folder):
                return _by_folder[folder]
    return _whole_process


def of_caller() -> Era:
    """Return the era of the innermost frame that has one, from our caller outwards.

    A thread that runs only libraries' code gets the script's era under `run`, and today's otherwise.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        era = of_file(frame.f_code.co_filename)
        if era is not None:
            return era
        frame = frame.f_back
    if _whole_process is not None:
        return _whole_process.era
    return Era()


def caller_is_old() -> bool:
    """Return whether the calling file is for Python 2 or a Chainer before 7, and so expects the old defaults."""
    return of_caller().age >= Age.OLD


def caller_has_numpy_1() -> bool:
    """Return whether the calling file expects NumPy 1's results."""
    return of_caller().age >= Age.NUMPY_1
