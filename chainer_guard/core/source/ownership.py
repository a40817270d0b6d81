"""Tells whose code a file is. `owner_of` decides that, and the other questions here are short ways to ask it.

owner_of("/home/me/project/net.py")                 # CodeOwner.SCRIPT
owner_of(".../site-packages/chainercv/__init__.py")  # CodeOwner.BUILT_ON_CHAINER
owner_of(".../site-packages/scipy/__init__.py")      # CodeOwner.OTHER
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType
from typing import Iterable

FRAMEWORK = frozenset({"chainer", "chainermn", "chainerx", "chainer_guard", "cupy", "cupyx", "numpy", "onnx_chainer"})
_MAIN = ("__main__", "__mp_main__")
STANDARD_LIBRARY = os.path.dirname(os.__file__)
STANDARD_PATH = [STANDARD_LIBRARY, os.path.join(STANDARD_LIBRARY, "lib-dynload")]
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages(?=[/\\])")
# In a wheel's METADATA or an egg's requires.txt. What only an extra needs doesn't count.
_NEEDS_CHAINER = re.compile(rb"^(?:Requires-Dist: )?chainer(?:cv|rl)? *(?:$|[(<>=~!](?!.*extra))", re.M | re.I)

# The names of the installed packages that are part of the user's project.
_adopted_packages: set[str] = set()


class CodeOwner(enum.Enum):
    """Whose code a file is."""

    #: Source that isn't installed, the package that was started with `-m`, and the packages given to `adopt`.
    SCRIPT = enum.auto()
    #: An installed package that requires Chainer or is named after it.
    BUILT_ON_CHAINER = enum.auto()
    #: Chainer, its array libraries and this package, wherever they lie.
    FRAMEWORK = enum.auto()
    #: The standard library, any other installed package, and compiled modules.
    OTHER = enum.auto()


def owner_of(file: str, module: str | None = None) -> CodeOwner:
    """Return whose code a file is. Without the module's name, as for a frame's file, only the folders tell."""
    site = _site(file)
    package = ""
    if module is not None:
        package = module.partition(".")[0]
    elif site is not None:
        package = _package_in(site, file)
    if package in FRAMEWORK:
        return CodeOwner.FRAMEWORK
    if package in _MAIN or package in _adopted_packages or package == _started_package():
        return CodeOwner.SCRIPT
    if site is not None:
        is_built_on = package.startswith("chainer") or package in _packages_requiring_chainer(site)
        return CodeOwner.BUILT_ON_CHAINER if is_built_on else CodeOwner.OTHER
    if file.startswith((STANDARD_LIBRARY + os.sep, "<frozen ")):
        return CodeOwner.OTHER
    if module is not None:
        return CodeOwner.SCRIPT if file.endswith(".py") else CodeOwner.OTHER
    # The framework may be a clone that was installed in place.
    homes = (getattr(sys.modules.get(name), "__file__", None) for name in FRAMEWORK)
    if any(is_within(file, os.path.dirname(home)) for home in homes if home):
        return CodeOwner.FRAMEWORK
    return CodeOwner.SCRIPT


def adopt(paths: Iterable[str]) -> None:
    """Count these installed packages, each given by its folder or its one file, as the script's own code."""
    _adopted_packages.update(Path(path).stem for path in paths)


def is_own(module: str, file: str) -> bool:
    return owner_of(file, module) is CodeOwner.SCRIPT


def is_own_file(file: str) -> bool:
    return owner_of(file) is CodeOwner.SCRIPT


def is_own_module(name: str | None) -> bool:
    """Return whether a loaded module is the script's own."""
    return name is not None and is_own(name, getattr(sys.modules.get(name), "__file__", None) or "")


def is_own_namespace(name: str | None) -> bool:
    """Return whether a `__module__` is the script's. Code of no loaded module, as `exec` makes, counts as that."""
    return name not in sys.modules or is_own_module(name)


def is_project_file(file: str) -> bool:
    """Return whether a file is the script's own, and not that of a tool such as pip that was started with `-m`."""
    top = installed_top(file)
    return is_own_file(file) and (top is None or Path(top).stem in _adopted_packages)


def is_repaired_file(file: str) -> bool:
    """Return whether a file is the script's own, or that of a package built on Chainer."""
    return owner_of(file) in (CodeOwner.SCRIPT, CodeOwner.BUILT_ON_CHAINER)


def own_frames(frame: FrameType | None, *, with_packages: bool = False) -> list[FrameType]:
    """Return the script's frames among this one and its callers, outermost first.

    `with_packages` adds the frames of installed packages that are built on Chainer.
    """
    frames = []
    while frame is not None:
        owner = owner_of(frame.f_code.co_filename, str(frame.f_globals.get("__name__")))
        if owner is CodeOwner.SCRIPT or (with_packages and owner is CodeOwner.BUILT_ON_CHAINER):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def is_stock(thing: object) -> bool:
    """Return whether a class or function is Chainer's own."""
    return str(getattr(thing, "__module__", "")).startswith("chainer.")


def is_within(path: str, folder: str) -> bool:
    """Return whether the path is the folder itself, or lies under it."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def installed_top(file: str) -> str | None:
    """Return the folder or the one file of the installed top-level package that a file is in, if it is in one."""
    site = _site(file)
    if site is None:
        return None
    return os.path.join(site, file[len(site) + 1 :].split(os.sep)[0])


def distributions_of(top: str) -> list[Path]:
    """Return the metadata folders of the distributions that installed a top-level package."""
    return [info for info in Path(top).parent.glob("*-info") if Path(top).stem in _packages_of(info)]


def _package_in(site: str, file: str) -> str:
    return re.split(r"[/\\.]", file[len(site) + 1 :])[0]


def _site(file: str) -> str | None:
    """Return the folder into which the file was installed. `pip install --target` makes one of any name."""
    return _site_among(file, os.environ.get("PYTHONPATH", ""))


@functools.lru_cache(maxsize=4096)
def _site_among(file: str, search_path: str) -> str | None:
    if found := _INSTALLED.match(file):
        return found[0]
    for folder in map(os.path.abspath, filter(None, search_path.split(os.pathsep))):
        if file.startswith(folder + os.sep) and _package_in(folder, file) in _recorded_packages(folder):
            return folder
    return None


def is_standard(file: str) -> bool:
    """Return whether a file is the standard library's. Packages may be installed inside its folder."""
    return file.startswith((STANDARD_LIBRARY + os.sep, "<frozen ")) and "-packages" not in file


def is_installed(file: str) -> bool:
    return file.startswith(STANDARD_LIBRARY + os.sep) or _site(file) is not None


def hiding_standard_modules(folders: Iterable[str]) -> dict[str, str]:
    """Return the files in these folders that have the name of a standard module, by that name."""
    search = list(folders)
    standard = _module_names(STANDARD_PATH) - {"test", "sitecustomize"}  # No library imports these two.
    specs = (PathFinder.find_spec(name, search) for name in sorted(_module_names(search) & standard))
    return {spec.name: spec.origin for spec in specs if spec and spec.origin}


def _module_names(folders: list[str]) -> set[str]:
    names: set[str] = set()
    for folder in folders:
        with contextlib.suppress(OSError):  # `sys.path` may name folders that don't exist.
            names.update(name.partition(".")[0] for name in os.listdir(folder or "."))
    return {name for name in names if name.isidentifier() and not name.startswith("__")}


def _started_package() -> str | None:
    running = getattr(sys.modules.get("__main__"), "__package__", None) or ""
    return running.partition(".")[0] or None


@functools.lru_cache(maxsize=None)
def _packages_requiring_chainer(site: str) -> frozenset[str]:
    # Every process comes here as it starts, and importlib.metadata takes longer to import than all of this to run.
    packages = set()
    for info in Path(site).glob("*-info"):
        requirements = _read(info / "METADATA").partition(b"\n\n")[0] or _read(info / "requires.txt").split(b"[")[0]
        if b"hainer" in requirements and _NEEDS_CHAINER.search(requirements):
            packages.update(_packages_of(info))
    return frozenset(packages)


@functools.lru_cache(maxsize=None)
def _recorded_packages(folder: str) -> frozenset[str]:
    return frozenset(package for info in Path(folder).glob("*.dist-info") for package in _packages_of(info))


def _packages_of(info: Path) -> list[str]:
    files = _read(info / "top_level.txt") or _read(info / "RECORD")
    return re.findall(r"^\w+", files.decode(errors="replace"), re.M)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
