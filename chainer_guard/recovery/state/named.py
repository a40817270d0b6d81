"""What a checkpoint can't hold, but may name: modules, classes, functions, dtypes and members of enumerations."""

from __future__ import annotations

import enum
import functools
import re
import sys
import types
from typing import Any

import numpy

from . import reducing
from .kinds import MISSING, is_users

# A restored function or class gets called, so a file may not choose among all that are loaded.
_STOCK = ("chainer.functions.", "chainer.optimizer_hooks.", "chainer.links.", "chainer.optimizers.")
_DTYPE = "numpy.dtype"
_DTYPE_CODE = re.compile(r"[?bBhHiIlLqQefdFDO]|[<>|][biufcSUMm]\d+(\[\w+\])?")
# By module, the functions that do nothing but compute. NumPy's ufuncs, such as `numpy.exp`, count too.
_ARITHMETIC = {
    "builtins": "abs max min pow round sum",
    "math": "ceil cos exp floor log log10 log1p log2 sin sqrt tanh",
    "numpy": (
        "amax amin argmax argmin argsort around average clip concatenate cumsum dot flip fliplr flipud hstack max mean "
        "median min nanmax nanmean nanmin nansum ones_like percentile prod roll rot90 round sort stack std sum "
        "transpose var vstack zeros_like"
    ),
    "numpy.linalg": "norm",
    "numpy.random": "beta binomial choice laplace normal permutation rand randint randn random shuffle uniform",
}
# Values of which there is only one.
_SINGLETONS = {"NAType": "pandas:NA", "ellipsis": "builtins:Ellipsis"}


def name_of(value: Any) -> str | None:
    """Return the name for which `find` gives this very value back, or None if there is none."""
    cls = type(value)
    if id(value) in _arithmetic_names():
        return _arithmetic_names()[id(value)][0]
    if issubclass(cls, numpy.dtype):
        code = value.char if value.isbuiltin == 1 and value.kind in "biufcO" else value.str
        return f"{_DTYPE}:{code}" if _DTYPE_CODE.fullmatch(code) else None
    if issubclass(cls, enum.Enum):
        name = f"{cls.__module__}:{cls.__qualname__}.{value.name}"
    elif issubclass(cls, (types.FunctionType, type)):
        name = f"{value.__module__}:{value.__qualname__}"
    elif issubclass(cls, types.ModuleType):
        name = f"{vars(value).get('__name__')}:"
    elif cls.__name__ in _SINGLETONS:
        name = _SINGLETONS[cls.__name__]
    else:
        return None
    return name if find(name) is value else None


def find(name: str) -> Any:
    """Return the value that a checkpoint names, or MISSING if it isn't loaded or may not be named."""
    module, _, qualified = name.partition(":")
    if module == _DTYPE:
        return numpy.dtype(qualified) if _DTYPE_CODE.fullmatch(qualified) else MISSING
    if not qualified:
        found = sys.modules.get(module)
        return found if isinstance(found, types.ModuleType) else MISSING
    found = look_up(name)
    if id(found) in _arithmetic_names():
        return found
    if isinstance(found, (types.FunctionType, type)):
        is_allowed = is_harmless(found) or is_users(found) or str(found.__module__).startswith(_STOCK)
        return found if is_allowed else MISSING
    if isinstance(found, enum.Enum) or (found is not None and name in _SINGLETONS.values()):
        return found
    return MISSING


@functools.lru_cache(maxsize=None)
def _arithmetic_names() -> dict[int, tuple[str, Any]]:
    """Return each of those functions after its name, by its id. Holding the function keeps that id its own."""
    names = [f"{module}:{name}" for module, listed in _ARITHMETIC.items() for name in listed.split()]
    names += [f"numpy:{name}" for name, value in vars(numpy).items() if type(value) is numpy.ufunc]
    functions = {name: look_up(name) for name in names}
    return {id(function): (name, function) for name, function in functions.items() if function is not None}


def is_harmless(function: Any) -> bool:
    """Return whether calling this class or function can do nothing but build a value."""
    is_number_type = isinstance(function, type) and issubclass(function, numpy.number)
    return is_number_type or reducing.is_trusted(function)


def look_up(name: str) -> Any:
    """Return what this process already has under `module:qualified.name`, or None. Nothing is imported or called."""
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        members: Any = found.__members__ if isinstance(found, enum.EnumMeta) else getattr(found, "__dict__", {})
        found = members.get(part)
    return found
