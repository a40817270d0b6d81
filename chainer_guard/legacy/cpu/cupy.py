"""The stand-in for the `cupy` and `cupyx` packages: NumPy, plus what CuPy adds to it.

Random numbers come from NumPy's global generator, as they do in a script that is written for both devices.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

import numpy

from .. import rows, table
from ..reporting import say_at_line
from . import arrays, devices, residence

# The functions that return a scalar in NumPy.
REDUCTIONS = frozenset(
    {"all", "amax", "amin", "any", "argmax", "argmin", "average", "det", "dot", "einsum", "inner", "max", "mean", "min"}
    | {"nanmax", "nanmean", "nanmin", "nansum", "norm", "prod", "std", "sum", "trace", "var", "vdot"}
)


class _StandIn(ModuleType):
    """A module that has the given members, and takes all others from a module of NumPy's."""

    def __init__(self, name: str, numpy_module: ModuleType | None = None, /, **members: object) -> None:
        super().__init__(name)
        self._numpy_module = numpy_module
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        member = self._from_numpy(name)
        if callable(member) and not isinstance(member, type):
            member = GpuFunction(member, has_array_result=name in REDUCTIONS)
        setattr(self, name, member)
        return member

    def _from_numpy(self, name: str) -> Any:
        is_private = name.startswith("_") and name != "__all__"
        if self._numpy_module is not None and not is_private:
            # Old CuPy had the names of the NumPy of its time.
            removed = table.find(f"{self._numpy_module.__name__}.{name}")
            if removed is not None and removed.source and removed.applies():
                return rows.load(removed.source)
            if hasattr(self._numpy_module, name):
                return getattr(self._numpy_module, name)
        raise AttributeError(f"{self.__name__}.{name} has no counterpart on the CPU. Run the script without --cpu.")


class _CudnnStandIn(_StandIn):
    """The stand-in for cuDNN's module. Scripts read its constants as they are imported, though cuDNN is off."""

    def _from_numpy(self, name: str) -> Any:
        if name.startswith("CUDNN_"):
            return 0
        return super()._from_numpy(name)


class GpuFunction:
    """A function of NumPy's whose results count as being on a GPU. It keeps its attributes, such as `add.at`.

    With `has_array_result`, a scalar becomes an array without axes, as CuPy returns and as Chainer accepts.
    """

    def __init__(self, function: Callable[..., Any], has_array_result: bool = False) -> None:
        self._function = function
        self._has_array_result = has_array_result

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = self._function(*arguments, **options)
        if self._has_array_result and isinstance(result, numpy.generic):
            result = numpy.asarray(result)
        return residence.put_on_gpu(result)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__name__":  # `pickle` looks for these before the function is set.
            raise AttributeError(name)
        return getattr(self._function, name)


def asarray(a: Any, dtype: Any = None, order: Any = "K") -> numpy.ndarray:
    """Return a GPU's array as it is, and a copy of anything else."""
    if residence.is_on_gpu(a):
        return residence.put_on_gpu(numpy.asarray(a, dtype, order=order))
    return residence.put_on_gpu(numpy.array(a, dtype, order=order))


def array(obj: Any, dtype: Any = None, copy: bool = True, order: Any = "K", **options: Any) -> numpy.ndarray:
    if copy:
        return residence.put_on_gpu(numpy.array(obj, dtype, order=order, **options))
    return numpy.array(asarray(obj, dtype, order), copy=False, **options)


def _taking_variables(make_like: Callable[..., numpy.ndarray]) -> Callable[..., numpy.ndarray]:
    """CuPy's `zeros_like` and its kin read only the shape and the dtype, so they took a Variable too."""

    def call(a: Any, *arguments: Any, **options: Any) -> numpy.ndarray:
        if type(a).__module__ == "chainer.variable":
            a = a.array
        return make_like(a, *arguments, **options)

    return call


def _with_dtype(draw: Callable[..., Any], place: int | None) -> Callable[..., numpy.ndarray]:
    """CuPy's random functions also take a dtype: by keyword, or as the argument at index `place`."""

    def call(*arguments: Any, dtype: Any = None, **options: Any) -> numpy.ndarray:
        if place is not None and len(arguments) > place:
            dtype = arguments[place]
            arguments = arguments[:place]
        return residence.put_on_gpu(numpy.asarray(draw(*arguments, **options), dtype))

    return call


def _draw(name: str, /, *arguments: Any, **options: Any) -> Any:
    """Call `numpy.random.NAME`, which takes CuPy's dtype too. Without one, the result is NumPy's own."""
    draw = vars(numpy.random)[name]
    place = _DTYPE_PLACES[name]
    if "dtype" in options or (place is not None and len(arguments) > place):
        draw = _with_dtype(draw, place)
    return draw(*arguments, **options)


def seed(seed: int | None = None) -> None:
    say_at_line("seed on the CPU", "seeds the GPU's generator. With --cpu that is NumPy's, which draws other numbers.")
    numpy.random.seed(seed)


def _fuse(*arguments: Any, **options: Any) -> Any:
    """Fusing only makes a function faster, so this decorator returns it as it is."""
    if len(arguments) == 1 and callable(arguments[0]):
        return arguments[0]
    return lambda function: function


def _memoize(for_each_device: bool = False) -> Callable[..., Any]:
    return functools.lru_cache(maxsize=None)


class _GpuArray:
    """Calling this makes a NumPy array. Nothing is an instance of it, so a script's test takes the CPU's branch."""

    def __new__(cls, shape: Any, dtype: Any = float, order: Any = "C") -> Any:
        return residence.put_on_gpu(numpy.empty(shape, dtype, order))


# The index of `dtype` among the arguments of each of CuPy's random functions.
_DTYPE_PLACES: dict[str, int | None] = {
    **dict.fromkeys(["rand", "randn"], None),
    **dict.fromkeys(["random", "random_sample", "ranf", "sample", "standard_normal"], 1),
    **dict.fromkeys(["chisquare", "dirichlet", "exponential", "geometric", "poisson"], 2),
    **dict.fromkeys(["beta", "binomial", "gamma", "gumbel", "laplace", "logistic", "lognormal"], 3),
    **dict.fromkeys(["normal", "uniform"], 3),
}


class RandomState(numpy.random.RandomState):
    """CuPy's own generator of random numbers. Its methods take a dtype too."""

    def __init__(self, seed: Any = None, method: object = None) -> None:
        super().__init__(seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return RandomState, (0,), self.get_state(legacy=False)


for _name, _place in _DTYPE_PLACES.items():
    if hasattr(numpy.random.RandomState, _name):
        setattr(RandomState, _name, _with_dtype(getattr(numpy.random.RandomState, _name), _place and _place + 1))

DRAWS = {name: functools.partial(_draw, name) for name in _DTYPE_PLACES}
LIKE = {
    name: _taking_variables(getattr(numpy, name)) for name in ("empty_like", "full_like", "ones_like", "zeros_like")
}
_KERNELS = dict.fromkeys(["ElementwiseKernel", "ReductionKernel", "RawKernel", "RawModule"], devices.Kernel)

cuda = _StandIn(
    "cupy.cuda",
    Device=devices.Device,
    Event=devices.Event,
    Stream=devices.Stream,
    MemoryPool=devices.MemoryPool,
    PinnedMemoryPool=devices.MemoryPool,
    compile_with_cache=devices.Kernel,
    get_current_stream=lambda: devices.Stream.null,
    get_device_id=lambda: 0,
    get_elapsed_time=devices.get_elapsed_time,
    is_available=lambda: True,
    malloc_managed=devices.do_nothing,
    set_allocator=devices.do_nothing,
    set_pinned_memory_allocator=devices.do_nothing,
    cudnn_enabled=False,
    cudnn=_CudnnStandIn("cupy.cuda.cudnn", getVersion=lambda: 0),
    device=_StandIn("cupy.cuda.device", Device=devices.Device, get_device_id=lambda: 0),
    runtime=_StandIn(
        "cupy.cuda.runtime",
        deviceSynchronize=devices.do_nothing,
        driverGetVersion=lambda: 0,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        memGetInfo=devices.free_and_total_memory,
        runtimeGetVersion=lambda: 0,
        setDevice=devices.do_nothing,
    ),
)
cupy = _StandIn(
    "cupy",
    numpy,
    __version__="7.8.0",
    ndarray=_GpuArray,
    array=array,
    asarray=asarray,
    asanyarray=asarray,
    asnumpy=arrays.copy_to_host,
    get_array_module=lambda *_: numpy,
    scatter_add=arrays.scatter_add,
    fuse=_fuse,
    memoize=_memoize,
    get_default_memory_pool=devices.MemoryPool,
    get_default_pinned_memory_pool=devices.MemoryPool,
    **_KERNELS,
    **{name: GpuFunction(function) for name, function in LIKE.items()},
    cuda=cuda,
    core=_StandIn(
        "cupy.core", ndarray=_GpuArray, core=_StandIn("cupy.core.core", ndarray=_GpuArray, **_KERNELS), **_KERNELS
    ),
    util=_StandIn("cupy.util", memoize=_memoize),
    fft=_StandIn("cupy.fft", numpy.fft),
    linalg=_StandIn("cupy.linalg", numpy.linalg),
    random=_StandIn(
        "cupy.random",
        numpy.random,
        RandomState=RandomState,
        seed=seed,
        **{name: _with_dtype(getattr(numpy.random, name), place) for name, place in _DTYPE_PLACES.items()},
    ),
)
cupyx = _StandIn("cupyx", scatter_add=arrays.scatter_add, rsqrt=lambda x: 1 / numpy.sqrt(x))


def import_stand_in(name: str, wants_package: bool) -> ModuleType:
    """Return what `__import__` returns for one of CuPy's modules: the module itself, or its top-level package."""
    arrays.add_members()
    first, *rest = name.split(".")
    package = cupyx if first == "cupyx" else cupy
    try:
        module: ModuleType = functools.reduce(getattr, rest, package)
    except AttributeError as error:
        raise ModuleNotFoundError(str(error), name=name) from None
    if wants_package:
        return package
    return module
