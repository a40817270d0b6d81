"""Makes Chainer take every GPU that covered code asks for as the CPU."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

import chainer
import numpy
from chainer.backends import cuda

from ...core.devices import resolving
from ...core.patches import Change, Patch, Stock, on_subclass, show, wrap
from . import arrays, cupy, devices, residence, scope

# The methods that Chainer has once for each device, as in `forward_cpu` and `forward_gpu`.
_PAIRED_METHODS = ("forward", "backward", "update_core", "update_one", "init_state")

# The device that Chainer gets when it asks for a GPU, as `concat_examples(batch, 0)` does. It equals the CPU.
IN_PLACE_OF_GPU = chainer.backend.CpuDevice()


def _instead(target: str, on_cpu: Callable[..., Any]) -> Change:
    """Call `on_cpu` in place of the target, whenever the call is for covered code."""
    return wrap(target, functools.partial(_choosing, on_cpu))


def _choosing(on_cpu: Callable[..., Any], stock: Stock) -> Stock:
    def call(*arguments: Any, **options: Any) -> Any:
        if scope.is_active():
            return on_cpu(*arguments, **options)
        return stock(*arguments, **options)

    return call


def _to_gpu(array: Any, device: object = None, stream: object = None) -> Any:
    """Return an array, or each in a list, as it is if it is on a GPU. Otherwise return a copy."""
    on_cpu = chainer.backend.CpuDevice().send(array)
    return chainer._backend._convert_arrays(on_cpu, _one_to_gpu)


def _one_to_gpu(array: numpy.ndarray | None) -> numpy.ndarray | None:
    if array is None or residence.is_on_gpu(array):
        return array
    return residence.put_on_gpu(array.copy())


def _sending_as_to_a_gpu(stock: Stock) -> Stock:
    def send_array(device: chainer.backend.CpuDevice, array: Any) -> Any:
        if device is IN_PLACE_OF_GPU:
            return _one_to_gpu(stock(device, array))
        return stock(device, array)

    return send_array


def _to_cpu(array: Any, stream: object = None) -> Any:
    """Return a copy of an array, or of each in a list. One that isn't known to be on a GPU may be on one too."""
    on_cpu = chainer.backend.CpuDevice().send(array)
    return chainer._backend._convert_arrays(on_cpu, lambda each: None if each is None else each.copy())


def _copy(array: Any, out: Any = None, out_device: object = None, stream: object = None) -> Any:
    return residence.put_on_gpu(arrays.copy_to_host(array, out=out))


def _transferred(array: Any, device: object) -> Any:
    """Return a copy of an array if `device` is across the bus from it, and otherwise the array itself."""
    if not isinstance(array, numpy.ndarray):
        return array
    if device is IN_PLACE_OF_GPU:
        return _one_to_gpu(array)
    if residence.is_on_gpu(array):
        return array.copy()
    return array


def _moving_variables(stock: Stock) -> Stock:
    """Give a Variable arrays of its own when it moves between the host and a GPU.

    Scripts rely on that: `best = model.copy().to_cpu()` shares no weights with a model that is on a GPU.
    """

    def to_device(variable: chainer.Variable, device: Any, allow_unchaining: bool) -> None:
        device = chainer.get_device(device)
        stock(variable, device, allow_unchaining)
        if not isinstance(device, chainer.backend.CpuDevice):
            return
        if device is not IN_PLACE_OF_GPU:
            residence.parameters_on_gpu.pop(id(variable), None)
        elif isinstance(variable, chainer.Parameter):
            residence.parameters_on_gpu[id(variable)] = variable
        array = _transferred(variable._data[0], device)
        if array is variable._data[0]:
            return
        variable._data = [array]  # Shallow copies share the old list, so setting `array` would move them too.
        gradient = variable.grad_var
        if gradient is not None:
            to_device(gradient, device, allow_unchaining)
            variable._grad = gradient._data[0]
        if variable.node._data is not None:
            variable.node.retain_data()

    return to_device


def _moving_persistent_arrays(stock: Stock) -> Stock:
    """Do as `_moving_variables` does for a link's other arrays, such as the averages of batch normalisation."""

    def visit_array(visitor: Any, array: Any) -> Any:
        return _transferred(stock(visitor, array), visitor._device)

    return visit_array


def _variable_to_gpu(variable: chainer.Variable, device: object = None) -> None:
    variable.to_device(IN_PLACE_OF_GPU)


def _initializing_in_place(stock: Stock) -> Stock:
    def initialize(parameter: chainer.Parameter, shape: object) -> None:
        stock(parameter, shape)
        if id(parameter) in residence.parameters_on_gpu:
            residence.put_on_gpu([parameter.array, chainer.as_array(parameter._grad_var)])

    return initialize


def _computing_in_place(stock: Stock) -> Stock:
    """Make a function's results count as being on a GPU if one of its inputs does."""

    def apply(node: chainer.FunctionNode, inputs: Any) -> Any:
        outputs = stock(node, inputs)
        if any(residence.is_on_gpu(chainer.as_array(each)) for each in inputs):
            residence.put_on_gpu([each.array for each in outputs])
        return outputs

    return apply


def _concatenate(converter: object, batch: Any, device: int | None = None, padding: object = None) -> Any:
    """Stand in for the converter that overlaps its transfers with the GPU's work. There is no transfer to hide."""
    return chainer.dataset.concat_examples(batch, device, padding)


def _device_from_id(device_id: int | None) -> object:
    if device_id is None or device_id < 0:
        return cuda.DummyDevice
    return devices.Device(device_id)


def _device_from_anything(*candidates: object) -> object:
    numbers = [each for each in candidates if isinstance(each, (int, numpy.integer)) and not isinstance(each, bool)]
    return _device_from_id(int(numbers[0]) if numbers else None)


def _link_to_gpu(link: chainer.Link, device: int | None = None) -> chainer.Link:
    """Move a link's arrays, and call the `to_gpu` of each child that has one of its own."""
    visitor = chainer.device_resident._ToDeviceVisitor(
        IN_PLACE_OF_GPU,
        entry_method_info=("to_gpu", {"device": devices.Device(device)}),
        starting_device_resident=link,
    )
    link.device_resident_accept(visitor)
    return link


def _adopt_gpu_methods(cls: type) -> None:
    """Run a class's method for the GPU on the CPU, if the class has written none for the CPU.

    Such a method often uses only what NumPy has too. The inherited one would raise, or compute something else.
    """
    if not scope.is_active() or cls.__module__.startswith(("chainer.", "chainer_guard.")):
        return
    for stem in _PAIRED_METHODS:
        inherited = getattr(cls, f"{stem}_cpu", None)
        is_stock = inherited is None or inherited.__module__.startswith(("chainer.", "chainer_guard."))
        if f"{stem}_gpu" in vars(cls) and is_stock:
            setattr(cls, f"{stem}_cpu", _calling_gpu_method(vars(cls)[f"{stem}_gpu"]))


def _calling_gpu_method(method: Stock) -> Stock:
    @functools.wraps(method)
    def call(instance: Any, *arguments: Any) -> Any:
        results = method(instance, *arguments)
        if not isinstance(results, tuple):
            return results
        # CuPy's reductions return arrays, as Chainer demands. NumPy's return scalars.
        return tuple(numpy.asarray(each) if isinstance(each, numpy.generic) else each for each in results)

    return call


def _tell_the_guard(_: ModuleType) -> None:
    resolving.gpus_mean_cpu = scope.is_active


def patches() -> list[Patch]:
    module = "chainer.backends.cuda"
    shown = {
        "available": True,
        "cudnn_enabled": False,
        "cupy": cupy.cupy,
        "cupyx": cupy.cupyx,
        "cuda": cupy.cuda,
        "Device": devices.Device,
        "Event": devices.Event,
        "Stream": devices.Stream,
        "memory_pool": devices.MemoryPool(),
        "pinned_memory_pool": devices.MemoryPool(),
    }
    functions: dict[str, Callable[..., Any]] = {
        "check_cuda_available": devices.do_nothing,
        "to_gpu": _to_gpu,
        "to_cpu": _to_cpu,
        "copy": _copy,
        "get_device_from_id": _device_from_id,
        "get_device": _device_from_anything,
        "elementwise": devices.Kernel,
        "reduce": devices.Kernel,
        "raw": devices.Kernel,
        "GpuDevice.from_device_id": lambda device_id: IN_PLACE_OF_GPU,
    }
    parts = [
        *(show(f"{module}:{name}", value, scope.covers) for name, value in shown.items()),
        # A script's `xp` is NumPy itself where it comes from an array that isn't known to be on the GPU.
        *(show(f"numpy:{name}", function, scope.covers) for name, function in cupy.LIKE.items()),
        *(show(f"numpy.random:{name}", draw, scope.covers) for name, draw in cupy.DRAWS.items()),
        show("numpy:asnumpy", arrays.copy_to_host, scope.covers),
        _instead("chainer.dataset.convert:ConcatWithAsyncTransfer.__call__", _concatenate),
        *(_instead(f"{module}:{name}", function) for name, function in functions.items()),
        _instead("chainer:DeviceResident.to_gpu", _link_to_gpu),
        _instead("chainer:Variable.to_gpu", _variable_to_gpu),
        _instead("chainer:Parameter.to_gpu", _variable_to_gpu),
        wrap("chainer.backend:CpuDevice.send_array", _sending_as_to_a_gpu),
        wrap("chainer:Variable._to_device", _moving_variables),
        wrap("chainer.device_resident:_ToDeviceVisitor.visit_array", _moving_persistent_arrays),
        wrap("chainer:Parameter.initialize", _initializing_in_place),
        wrap("chainer:FunctionNode.apply", _computing_in_place),
        *(
            on_subclass(f"chainer:{name}", _adopt_gpu_methods)
            for name in ("Function", "FunctionNode", "UpdateRule", "Optimizer")
        ),
        Change("numpy", lambda _: arrays.add_members()),
        Change("chainer", _tell_the_guard),
    ]
    return [Patch("cpu", True, parts)]
