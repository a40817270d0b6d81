"""Saves the random generators that installed libraries keep in their own globals, and watches their counters.

    # site-packages/augment/__init__.py
    _rng = numpy.random.RandomState(0)      # Saved, although the script never refers to it.
    _calls = 0                              # Named once it changes, if the training's code uses this package.

A number isn't put back, since it may stand for something that only its own process has, such as a descriptor. Lists
and dictionaries are nearly all caches, so `scopes` saves only those that the user's own code mentions. For what that
code assigns itself, see `assignments`.
"""

from __future__ import annotations

import itertools
import operator
import sys
import types
from typing import Any, Iterator, NamedTuple

from ...core.rundir import events
from . import generators
from .assignments import Assignments, is_assignment
from .kinds import Unsavable, is_library
from .members import own_dict
from .references import References
from .scopes import Scope

# The name of their scope among the script's.
LIBRARIES = "libraries"


class _LibraryGlobal(NamedTuple):
    """One global of a library, or one attribute of a class or an object that is such a global."""

    holder: object
    name: str
    first_value: object

    def get(self) -> object:
        return _namespace_of(self.holder).get(self.name)

    def set(self, value: object) -> None:
        if issubclass(type(self.holder), type):
            type.__setattr__(self.holder, self.name, value)
        else:
            own_dict(self.holder)[self.name] = value


# Where a library has a generator or may put one, by names such as "augment:_rng". Each module is searched once.
_generator_places: dict[str, _LibraryGlobal] = {}
_searched_modules: set[str] = set()


class LibraryGlobals:
    """The libraries' globals, as one training sees them."""

    def __init__(self) -> None:
        self._numbers: dict[str, _LibraryGlobal] = {}
        self._seen_packages: set[str] = set()
        self._assignments = Assignments()

    def scope(self) -> Scope:
        return Scope(self._read, self._write, self._delete)

    def watch(self, references: References) -> None:
        """Begin to watch the numbers of the packages that the training's code has been found to use."""
        self._assignments.watch(references)
        packages = _packages_of([*references.parts, *references.used]) - self._seen_packages
        self._seen_packages |= packages
        libraries = {package for package in packages if is_library(package)}
        for module_name, module in list(sys.modules.items()) if libraries else ():
            if module_name.partition(".")[0] in libraries:
                for name, value in list(own_dict(module).items()):
                    if type(value) in (int, float):
                        self._numbers[f"{module_name}:{name}"] = _LibraryGlobal(module, name, value)

    def _read(self) -> dict[str, Any]:
        values = {**_current_generators(), **self._assignments.changed()}
        for key, place in self._numbers.items():
            if key.replace(":", " ") in values:  # The script has assigned it.
                continue
            value = place.get()
            if value is not place.first_value and not (type(value) in (int, float) and value == place.first_value):
                values[key] = Unsavable(f"{_as_code(key)} is a library's global, whose changes can't be saved")
        return values

    def _write(self, values: dict[str, Any]) -> None:
        for key, value in values.items():
            if is_assignment(key):
                if not self._assignments.put(key, value):
                    events.inexact("resume", f"WARNING: the resume may not be exact: {_as_code(key)} isn't put back.")
            elif key in _generator_places and _is_own_generator(value):
                _generator_places[key].set(value)
            elif _is_own_generator(value):
                message = f"WARNING: the resume may not be exact: the random generator {_as_code(key)} starts afresh."
                events.inexact("resume", message)

    def _delete(self, key: str) -> None:
        """Go back to before a library made this generator, or changed this number, or the script assigned this."""
        place = _generator_places.get(key)
        if is_assignment(key):
            self._assignments.undo(key)
        elif place is not None and place.first_value is None:
            place.set(None)
        else:
            message = f"WARNING: the return to a snapshot may not be exact: {_as_code(key)} stays as it is."
            events.inexact("roll-back", message, once=message)


class LibraryGenerators:
    """The generators in the libraries' globals, for a loader that must soon notice a new one."""

    def __init__(self) -> None:
        self.by_name: dict[str, Any] = {}
        self._search()

    def find_more(self) -> bool:
        """Add those that have been made or imported since the last look, and return whether there are any."""
        is_filled = map(operator.is_not, map(dict.get, self._namespaces, self._empty_names), itertools.repeat(None))
        if len(sys.modules) == self._module_count and not any(is_filled):
            return False
        count = len(self.by_name)
        self._search()
        return len(self.by_name) > count

    def _search(self) -> None:
        self.by_name.update(_current_generators())
        self._module_count = len(sys.modules)
        empty = [place for place in _generator_places.values() if place.first_value is None and place.get() is None]
        self._namespaces = [own_dict(place.holder) for place in empty]
        self._empty_names = [place.name for place in empty]


def _current_generators() -> dict[str, Any]:
    _search_new_modules()
    return {key: value for key, place in _generator_places.items() if _is_own_generator(value := place.get())}


def _search_new_modules() -> None:
    for name in sorted(set(sys.modules) - _searched_modules):
        _searched_modules.add(name)
        if is_library(name):
            _generator_places.update(_places_in(name, sys.modules[name]))


def _places_in(module_name: str, module: object) -> Iterator[tuple[str, _LibraryGlobal]]:
    package = module_name.partition(".")[0]
    for name, value in list(own_dict(module).items()):
        if str(name).startswith("__"):
            continue
        if value is None or _is_own_generator(value):
            yield f"{module_name}:{name}", _LibraryGlobal(module, name, value)
        elif _may_hold_a_generator(value, module_name, package):
            for attribute, inner in list(_namespace_of(value).items()):
                if _is_own_generator(inner):
                    yield f"{module_name}:{name}.{attribute}", _LibraryGlobal(value, attribute, inner)


def _may_hold_a_generator(value: Any, module_name: str, package: str) -> bool:
    """Return whether a global is a class that its module defines, or an instance of one of the package's classes."""
    if issubclass(type(value), type):
        return vars(value).get("__module__") == module_name
    return _package_of(type(value)) == package


def _namespace_of(holder: Any) -> Any:
    return vars(holder) if issubclass(type(holder), type) else own_dict(holder)


def _is_own_generator(value: object) -> bool:
    """Return whether a value is a random generator other than NumPy's and Python's global ones."""
    return value is not None and generators.is_generator(type(value)) and value not in generators.GLOBAL.values()


def _packages_of(values: list[Any]) -> set[str]:
    packages = set(map(_package_of, set(map(type, values))))
    for value in values:
        if type(value) is types.ModuleType:
            packages.add(str(vars(value).get("__name__")).partition(".")[0])
        elif issubclass(type(value), (type, types.FunctionType)):
            packages.add(_package_of(value))
    return packages


def _package_of(class_or_function: Any) -> str:
    return str(getattr(class_or_function, "__module__", "")).partition(".")[0]


def _as_code(key: str) -> str:
    return key.replace(":", ".").replace(" ", ".")
