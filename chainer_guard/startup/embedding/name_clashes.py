"""Lets a revived project import its own `utils.py`, although the program or a library has a `utils` too.

Run by itself, the project would come first on `sys.path`. As a guest it comes last, so that it hides nothing from its
host. Where a name is taken, the project's imports get its own module instead, which is loaded under a private
package: `import utils` finds `_revived_1.utils`.

A pickle that names `utils` may mean either. The module of whoever loads it is tried first, and then the other.
"""

from __future__ import annotations

import builtins
import functools
import importlib.util
import itertools
import os
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Callable, Sequence

from ...core.source import ownership
from ...legacy import pickled_classes
from ...legacy.project import modules

_numbers = itertools.count(1)


def resolve(folder: str, is_project_file: Callable[[str], bool]) -> None:
    """Serve the project's own modules to its files. Nothing is installed if no name clashes, which is usual."""
    taken = {module.name for module in pkgutil.iter_modules([folder]) if _is_taken(module.name, folder)}
    in_subfolders = _taken_in_subfolders(folder)
    if not taken and not in_subfolders:
        return
    private = f"_revived_{next(_numbers)}"
    spec = ModuleSpec(private, None, is_package=True)
    locations = [folder]
    spec.submodule_search_locations = locations
    sys.modules[private] = importlib.util.module_from_spec(spec)
    is_project_file = functools.lru_cache(maxsize=None)(is_project_file)
    stock_import = builtins.__import__
    stock_import_module = importlib.import_module

    def is_taken(name: str) -> bool:
        top = name.partition(".")[0]
        if top in in_subfolders:
            added = [entry for entry in map(os.path.realpath, sys.path) if entry in in_subfolders[top]]
            if added:
                taken.add(top)
                locations.extend(entry for entry in added if entry not in locations)
        return top in taken

    def is_projects_own(name: str, caller: FrameType) -> bool:
        if not is_taken(name):
            return False
        while caller.f_back is not None and _is_our_wrapper(caller):
            caller = caller.f_back  # Another revived folder, or `cpu=True`, has wrapped the import too.
        return is_project_file(caller.f_globals.get("__file__") or "<none>")

    def __import__(
        name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        # C code such as `pickle` passes an empty list, and then looks for the plain name in `sys.modules`.
        is_from_c = isinstance(fromlist, list) and not fromlist
        if level or is_from_c or not is_projects_own(name, sys._getframe(1)):
            return stock_import(name, globals, locals, fromlist, level)
        module = stock_import(f"{private}.{name}", globals, locals, fromlist, level)
        if fromlist:
            return module
        return sys.modules[f"{private}.{name.partition('.')[0]}"]

    @functools.wraps(stock_import_module)
    def import_module(name: str, package: str | None = None) -> ModuleType:
        if is_projects_own(name, sys._getframe(1)):
            name = f"{private}.{name}"
        return stock_import_module(name, package)

    def namesake_of(name: str) -> pickled_classes.Namesake | None:
        if not is_taken(name):
            return None
        loaders = ownership.own_frames(sys._getframe())[-1:]
        is_preferred = any(is_project_file(frame.f_code.co_filename) for frame in loaders)
        return pickled_classes.Namesake(f"{private}.{name}", is_preferred)

    pickled_classes.consult(namesake_of)
    builtins.__import__ = __import__
    importlib.import_module = import_module


def _is_our_wrapper(frame: FrameType) -> bool:
    is_ours = str(frame.f_globals.get("__name__")).startswith("chainer_guard.")
    return is_ours and frame.f_code.co_name in ("__import__", "import_module")


def _is_taken(name: str, folder: str) -> bool:
    """Return whether `import name` finds a module outside the folder."""
    if name.startswith("__") or name in sys.builtin_module_names:
        return False
    origin = _origin(name)
    return origin is None or not ownership.is_within(os.path.realpath(origin), folder) or ownership.is_installed(origin)


def _taken_in_subfolders(folder: str) -> dict[str, set[str]]:
    """Return the program's modules that have a namesake deeper in the project, each with the folders that hold one.

    The project may add such a folder to `sys.path`, as in `sys.path.append("lib")`, and then import from it.
    """
    holders: dict[str, set[str]] = {}
    for file in itertools.islice(modules.python_files(Path(folder)), modules.MAX_FILES):
        module = file.parent if file.name == "__init__.py" else file.with_suffix("")
        if module.name.isidentifier() and not module.name.startswith("__") and Path(folder) in module.parent.parents:
            holders.setdefault(module.name, set()).add(str(module.parent))
    origins = {name: _origin(name) for name in holders}
    return {
        name: holders[name]
        for name, origin in origins.items()
        if origin and os.path.isfile(origin) and ownership.is_project_file(origin) and _is_taken(name, folder)
    }


def _origin(name: str) -> str | None:
    """Return the file that `import name` finds, if there is one."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    return getattr(importlib.util.find_spec(name), "origin", None)
