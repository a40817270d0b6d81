"""The `xp` of a model or an array that is on the GPU: NumPy, whose results count as being on the GPU.

    def load(xp, batch):
        return xp.asarray(batch)

    load(model.xp, batch)    # A copy, as CuPy makes.
    load(numpy, batch)       # The batch itself.

The difference lies in the value, so it holds under any name and through any call. To the script, that value equals
NumPy and `is` NumPy, so a test such as `if xp is numpy` takes the branch that needs no CUDA kernel.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any, Callable, cast

import numpy

from .. import eras, rows, table
from ..arrays import lenient
from . import arrays, cupy, residence


class _NumpyOnGpu(ModuleType):
    """One of NumPy's modules, with the given members in place of its own.

    What only CuPy has, such as `xp.cuda`, comes from `stand_in`.
    """

    def __init__(self, module: ModuleType, stand_in: ModuleType, /, **members: object) -> None:
        super().__init__(module.__name__)
        self._module = module
        self._stand_in = stand_in
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        is_of_today = eras.of_caller().age is eras.Age.TODAY
        removed = table.find(f"{self.__name__}.{name}")
        if not is_of_today and removed and removed.kind is rows.Kind.NAME and removed.source and removed.applies():
            member = rows.load(removed.source)
        elif name not in vars(self._module) and name in vars(self._stand_in):
            return vars(self._stand_in)[name]
        else:
            member = getattr(self._module, name)
        if isinstance(member, type) or not callable(member):
            return member
        if not is_of_today and name in lenient.CALLS:
            member = lenient.function(member, name)
        return cupy.GpuFunction(member, has_array_result=name in cupy.REDUCTIONS)

    def __eq__(self, other: object) -> bool:
        return identity(other) is self._module

    def __hash__(self) -> int:
        return hash(self._module)


def _wrapped(functions: dict[str, Any]) -> dict[str, object]:
    return {name: cupy.GpuFunction(function) for name, function in functions.items()}


_XP = _NumpyOnGpu(
    numpy,
    cupy.cupy,
    asarray=cupy.asarray,
    asanyarray=cupy.asarray,
    asnumpy=arrays.copy_to_host,
    fft=_NumpyOnGpu(numpy.fft, cupy.cupy.fft),
    linalg=_NumpyOnGpu(numpy.linalg, cupy.cupy.linalg),
    random=_NumpyOnGpu(
        numpy.random, cupy.cupy.random, RandomState=cupy.RandomState, seed=cupy.seed, **_wrapped(cupy.DRAWS)
    ),
    **_wrapped(cupy.LIKE),
)


def identity(value: object) -> object:
    """Return what to compare with `is` in a value's place."""
    return value._module if type(value) is _NumpyOnGpu else value


def module_on_gpu(value: object) -> object:
    """Return the script's `cupy` for the `xp` of something on the GPU, and any other value as it is."""
    return cupy.cupy if value is _XP else value


def isinstance_on_gpu(value: object, kind: type | tuple[type, ...]) -> bool:
    """Answer as a GPU's machine would, where `kind` is NumPy's `ndarray`, CuPy's, or a tuple with one of them."""
    if residence.is_on_gpu(value):
        kinds = kind if isinstance(kind, tuple) else (kind,)
        return any(each is not numpy.ndarray and each.__name__ in ("ndarray", "_GpuArray") for each in kinds)
    return isinstance(value, kind)


def type_on_gpu(value: object) -> type:
    """Return the class that a value has on a GPU's machine."""
    if residence.is_on_gpu(value):
        return cast(type, cupy.cupy.ndarray)
    return type(value)


def module_of(owner: Any) -> Any:
    """Return `owner.xp`, or our stand-in for NumPy if the script has sent the owner to the GPU."""
    module = owner.xp
    if module is numpy and _is_on_gpu(owner):
        return _XP
    return module


def choosing_module(get_array_module: Callable[..., Any], /, *values: Any, **options: Any) -> Callable[[], Any]:
    """Return a call of `get_array_module` for the script to make."""
    choose = functools.partial(get_array_module, *values, **options)
    if any(map(_is_on_gpu, values)):
        return lambda: _XP if (module := choose()) is numpy else module
    return choose


def _is_on_gpu(value: Any) -> bool:
    if "chainer" not in sys.modules:
        return residence.is_on_gpu(value)
    import chainer

    from .chainer import IN_PLACE_OF_GPU

    if isinstance(value, chainer.DeviceResident):
        # A copy of a link doesn't say where it is, so all links count as being on the GPU while one is.
        return bool(residence.parameters_on_gpu) or value.device is IN_PLACE_OF_GPU
    if isinstance(value, chainer.Variable):
        return residence.is_on_gpu(value.array)
    return value is IN_PLACE_OF_GPU or residence.is_on_gpu(value)
