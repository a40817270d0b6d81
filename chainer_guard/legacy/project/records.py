"""Reads what a project has on record about itself: where its top is, what it requires, and when it was written."""

from __future__ import annotations

import codecs
import datetime
import functools
import os
import re
import subprocess
import tempfile
import urllib.parse
from pathlib import Path
from typing import Iterator, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from ...core.source import ownership

# In the order in which they count. A frozen list says what the author ran, and setup.py only what they allowed.
_REQUIREMENT_FILES = (
    "requirements.txt",
    "requirements*.txt",
    "requirements/*.txt",
    "env*.y*ml",
    "conda*.y*ml",
    "Pipfile.lock",
    "Pipfile",
    "poetry.lock",
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
    "Dockerfile",
    "docker/Dockerfile",
)
# pyenv's file holds a bare version. It doesn't mark a project, since people also put it in a folder of many.
_PYENV_FILE = ".python-version"
_README = "[Rr][Ee][Aa][Dd][Mm][Ee]*"
_ABOUT_OTHER_CODE = re.compile(
    r"\b(port(ed)?|old(er)?|original(ly)?|previous(ly)?|former(ly)?|earlier|migrated|upgraded|no longer|not|branch)\b"
    r"|\b(see also|inspired|baselines?|compar(e[ds]?|ison)|another|converted|unlike)\b",
    re.IGNORECASE,
)
_TOP_MARKS = (".git", "setup.py", "pyproject.toml")
_OTHER_MARKS = ("chainer-guard.toml", _README, *_REQUIREMENT_FILES)
_MAX_FOLDERS_UP = 5
_MAX_CHARACTERS = 200_000
# `chainer==3.2.0`, conda's `chainer=3.2.0=py36_0`, a Pipfile's `chainer = "==3.2.0"`, or a wheel's `chainer (>=2,<4)`.
_REQUIREMENT = re.compile(
    r"""(?<![\w./-])(?P<name>[A-Za-z][\w.-]*)(?:\[[\w, -]*\])?(?:\ *=\ *["'](?=[=<>~^]))?\ *\(?
    (?P<specifier>(?:(?:[=<>~!]=|[=<>^])\ *\d[\w.*]*(?:\ *,\ *(?=[=<>~!]))?)+)""",
    re.VERBOSE,
)
# Other ways to name a release, each with the requirement that it means.
_OTHER_SPELLINGS = {
    r"^(FROM +chainer/chainer:\S+)-python([23])\b": r"\1 python=\2",
    r"^FROM +chainer/chainer:v(\d[\d.]*\d)": r"chainer==\1",
    r"^FROM +python:(\d(\.\d+)*)": r"python=\1",
    # What pyenv's file may hold.
    r"\A([23]\.\d+(\.\d+)?)$": r"python==\1",
    r"\A(?:ana|mini)conda([23])-[\w.]+$": r"python=\1",
    # A tag in git, and an archive of one.
    r"github\.com/(?:pfnet|chainer)/chainer(?:\.git@|@|/archive/)v(\d+\.\d+\.\d+)": r" chainer==\1 ",
    # An entry of Pipfile.lock, and one of poetry.lock.
    r'"([\w.-]+)": \{[^{}]*"version": "(==[^"]+)"': r"\1\2",
    r'^name = "([\w.-]+)"\n(?:\w.*\n)*?version = "(\d[^"]*)"': r"\1==\2",
    r"""^python_version *= *["'](\d\.\d+)["']""": r"python==\1",
    # Poetry's "5.4.0" is that release, and its "^5.2" is any later one that begins with 5.
    r'^([\w.-]+) *= *"(\d+\.[\d.]+)"': r"\1==\2",
    r'"\^((0\.\d+|[1-9]\d*)[\d.]*)"': r'">=\1,==\2.*"',
    # Conda may add a build's number, as in `python=2.7.13=0`.
    r"(\w=[\d.]+)=\d\w*": r"\1",
    # Conda's `python=2` is any release that begins with 2.
    r"(?<=\w)=(\d)(?![\w.*])": r"==\1.*",
}
# A Dockerfile's `ARG CHAINER_VERSION=5.4.0`, or its `ENV CHAINER_VERSION 5.4.0`.
_VERSION_VARIABLE = re.compile(r"""^(?:ARG|ENV) +(\w+)[= ] *["']?(\d[\w.]*)""", re.MULTILINE)
# A project that rests for this long is over. What follows is a typo's fix, or today's user's own commits.
_LONGEST_PAUSE = datetime.timedelta(days=365)


class Pin(NamedTuple):
    """The releases of one library that a project's own file asks for."""

    specifier: SpecifierSet
    path: Path
    line: int

    @property
    def place(self) -> str:
        return f"{self.path.name}:{self.line}"


class Dates(NamedTuple):
    """The first and the last day of the time in which most of a project's Python code was committed."""

    first: datetime.date
    last: datetime.date


class Record(NamedTuple):
    """All that a project has on record."""

    #: The project's top folder. None for a script that is part of no project.
    root: Path | None
    #: The versions that it asks for, by each library's canonical name.
    pins: dict[str, Pin]
    readme: Path | None
    dates: Dates | None


def read(folder: Path) -> Record:
    """Return the record of the project that `folder` is in, or of the installed package."""
    if ownership.installed_top(str(folder / "__init__.py")):
        files = [Path(info, name) for info in _distributions_of(folder) for name in ("METADATA", "requires.txt")]
        return Record(folder, {name: pin for file in files for name, pin in pins_in(file)}, None, None)
    root = find_root(folder)
    if root is None:
        return Record(None, {}, None, None)
    folders = folders_up_to(root, folder)
    readmes = (file for each in folders for file in sorted(each.glob(_README)) if file.is_file())
    return Record(root, read_pins(*folders), next(readmes, None), read_dates(root))


def source_folder(folder: Path) -> Path:
    """Return the folder from which pip installed the package that `folder` is in, if it still exists, else `folder`."""
    for info in _distributions_of(folder):
        found = re.search(r'"url": *"file://([^"]+)"', read_text(Path(info, "direct_url.json")))
        if found and os.path.isdir(urllib.parse.unquote(found[1])):
            return Path(urllib.parse.unquote(found[1]))
    return folder


def _distributions_of(folder: Path) -> list[Path]:
    top = ownership.installed_top(str(folder / "__init__.py"))
    return ownership.distributions_of(top) if top else []


def statements_in(readme: Path) -> list[str]:
    """Return the sentences of a README, without those that tell of the project's past or of another project."""
    sentences = re.split(r"\n|(?<=[a-z)])\. ", read_text(readme))
    return [sentence for sentence in sentences if not _ABOUT_OTHER_CODE.search(sentence)]


def find_root(folder: Path) -> Path | None:
    """Return the top folder of the project that `folder` is in, or None if nothing marks it as part of one.

    That is the nearest folder with `.git`, `setup.py` or `pyproject.toml`. Failing that, it is the nearest with a
    README, a list of requirements or a chainer-guard.toml. The home folder and /tmp are nobody's project.
    """
    folder = folder.resolve()
    shared = [os.path.realpath(each) for each in (os.path.expanduser("~"), tempfile.gettempdir(), folder.anchor)]
    candidates = []
    for candidate in [folder, *folder.parents][:_MAX_FOLDERS_UP]:
        if str(candidate) in shared:
            break
        if candidate.name in ("site-packages", "dist-packages"):
            break
        candidates.append(candidate)
    for marks in (_TOP_MARKS, _OTHER_MARKS):
        for candidate in candidates:
            if any(any(candidate.glob(mark)) for mark in marks):
                return candidate
    return None


def folders_up_to(root: Path, folder: Path) -> list[Path]:
    """Return `folder` and the folders above it, up to `root`."""
    folder = folder.resolve()
    return [each for each in (folder, *folder.parents) if each == root or root in each.parents] or [root]


def read_pins(*folders: Path) -> dict[str, Pin]:
    """Return the versions that the folders' lists of requirements ask for, by canonical name: {"pyyaml": Pin(...)}.

    A requirement without a version is left out. The first folder and the first file that name a library count, unless
    they give only a lower bound and a later file narrows that.
    """
    pins: dict[str, Pin] = {}
    for folder in folders:
        for pattern in (*_REQUIREMENT_FILES, _PYENV_FILE):
            for path in sorted(folder.glob(pattern)):
                for name, pin in pins_in(path):
                    if name not in pins or _narrows(pin, pins[name]):
                        pins[name] = pin
    return pins


def _narrows(pin: Pin, earlier: Pin) -> bool:
    """Return whether the pin sets an upper limit that the earlier one lacks and allows, as `==3.5` does for `>=2`."""
    limits = _upper_limits(pin)
    return bool(limits) and not _upper_limits(earlier) and all(map(earlier.specifier.contains, limits))


def _upper_limits(pin: Pin) -> list[str]:
    return [each.version.rstrip(".*") for each in pin.specifier if each.operator in ("==", "~=", "<", "<=")]


def pins_in(path: Path) -> Iterator[tuple[str, Pin]]:
    """Yield each requirement with a version in one file, whatever the file's format."""
    for number, line in enumerate(_in_pips_spelling(read_text(path)).splitlines(), 1):
        for match in _REQUIREMENT.finditer(line.partition("#")[0]):
            text = re.sub(r"(?<![=<>~!])=(?!=)", "==", match["specifier"]).replace("^", ">=")
            try:
                specifier = SpecifierSet(text)
            except InvalidSpecifier:  # It only looked like a requirement.
                continue
            yield canonicalize_name(match["name"]), Pin(specifier, path, number)


def _in_pips_spelling(text: str) -> str:
    """Return the text with each of `_OTHER_SPELLINGS` replaced. All lines keep their numbers."""

    def respell(requirement: str, match: re.Match[str]) -> str:
        return match.expand(requirement) + "\n" * match[0].count("\n")

    for name, version in dict(_VERSION_VARIABLE.findall(text)).items():
        text = re.sub(rf"\$(\{{{name}\}}|{name}\b)", version, text)
    for spelling, requirement in _OTHER_SPELLINGS.items():
        text = re.sub(spelling, functools.partial(respell, requirement), text, flags=re.MULTILINE)
    return text


def read_text(path: Path) -> str:
    """Return the beginning of a text file, or nothing if it can't be read."""
    try:
        with path.open("rb") as file:
            # PowerShell writes `pip freeze > requirements.txt` in UTF-16, and pip reads that.
            is_utf_16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with path.open(encoding="utf-16" if is_utf_16 else "utf-8-sig", errors="replace") as text:
            return text.read(_MAX_CHARACTERS)
    except OSError:
        return ""


def read_dates(root: Path) -> Dates | None:
    """Return when the project was written, by git's history of its Python files. None if there is no history.

    An old date proves that the code is old. A recent one proves nothing, since an old project may have been copied
    into a new repository.
    """
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return None
    command = ["git", "log", "--no-show-signature", "--format=%at", "--", "*.py", "*.ipynb"]
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    environment["GIT_NO_LAZY_FETCH"] = "1"
    try:
        log = subprocess.run(command, cwd=root, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:  # Git isn't installed.
        return None
    moments = sorted(int(word) for word in log.stdout.split() if word.isdigit())
    periods: list[list[datetime.date]] = []
    for moment in moments:
        day = datetime.datetime.fromtimestamp(moment, datetime.timezone.utc).date()
        if not periods or day - periods[-1][-1] > _LONGEST_PAUSE:
            periods.append([])
        periods[-1].append(day)
    if not periods:
        return None
    busiest = max(periods, key=len)
    return Dates(busiest[0], busiest[-1])
