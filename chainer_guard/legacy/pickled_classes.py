"""Finds a pickled class when two modules have the name that the pickle gives.

A pickle says only `utils.Scaler`. After `revive`, the program and the old project may each have a `utils`. Python's
unpickler looks straight into `sys.modules`, so no import hook can give it the project's.
"""

from __future__ import annotations

import contextlib
import io
import pickle
from typing import Any, Callable, NamedTuple

from ..core.patches import Patch, Stock, replace, wrap


class Namesake(NamedTuple):
    """Another module that a name in a pickle may mean."""

    module: str
    is_preferred: bool
    """Whether to try it before the module that has the plain name."""


_finders: list[Callable[[str], Namesake | None]] = []


def consult(namesake_of: Callable[[str], Namesake | None]) -> None:
    """Make `pickle.load`, `pickle.loads`, joblib and `numpy.load` give each module's name to this function."""
    if not _finders:
        parts = [
            replace("pickle:load", lambda _: _load),
            replace("pickle:loads", lambda _: _loads),
            wrap("pickle:_Unpickler.find_class", _redirected),  # This is the unpickler that joblib builds on.
        ]
        Patch("pickled classes", True, parts).install()
    _finders.append(namesake_of)


def _redirected(stock: Stock) -> Stock:
    def find_class(unpickler: object, module: str, name: str) -> Any:
        namesakes = [found for namesake_of in _finders if (found := namesake_of(module))]
        if namesakes:
            first = [each.module for each in namesakes if each.is_preferred]
            last = [each.module for each in namesakes if not each.is_preferred]
            for candidate in (*first, module, *last):
                with contextlib.suppress(ImportError, AttributeError):  # The next module may have the class.
                    return stock(unpickler, candidate, name)
        return stock(unpickler, module, name)

    return find_class


class Unpickler(pickle.Unpickler):
    """Python's quick unpickler, which also tries a module's namesakes."""

    find_class = _redirected(pickle.Unpickler.find_class)


def _load(file: Any, **options: Any) -> Any:
    return Unpickler(file, **options).load()


def _loads(data: bytes, /, **options: Any) -> Any:
    return Unpickler(io.BytesIO(data), **options).load()
