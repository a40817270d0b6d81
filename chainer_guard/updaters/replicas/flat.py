"""A model's arrays, and its gradients, as flat buffers."""

from __future__ import annotations

import types
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import chainer
import numpy
from chainer.backends import cuda
from chainer.types import NdArray

from ...core.system.files import aligned
from ...recovery.state.gpu_arrays import gather_into

ALIGNMENT = 256
"""CUDA's allocator aligns to this many bytes, and its libraries' fastest kernels assume that."""


class ArraySlot(NamedTuple):
    """The place of one array of a link in a flat buffer."""

    link: chainer.Link
    name: str
    shape: tuple[int, ...]
    dtype: Any
    start: int
    stop: int

    @property
    def owner(self) -> Any:
        """Return the Parameter, or the persistent array itself."""
        return vars(self.link)[self.name]


class FlatLayout:
    """Where each array has its place: the state in a buffer of bytes, and gradients in one of float32 or float64."""

    def __init__(self, model: chainer.Link, links: list[chainer.Link], device: chainer.backend.Device) -> None:
        found = [entry for entry in _arrays(links) if isinstance(entry[2], device.xp.ndarray)]
        trained = {id(parameter) for parameter in model.params()}
        learning = [(link, name, array) for link, name, array in found if id(vars(link)[name]) in trained]
        self.state, self.state_size = _lay_out(found, lambda array: array.nbytes)
        self.gradients, self.gradient_size = _lay_out(learning, lambda array: array.size)
        wide = any(slot.dtype == numpy.float64 for slot in self.gradients)
        self.gradient_dtype = numpy.dtype(numpy.float64 if wide else numpy.float32)

    def pack_state(self, buffer: NdArray) -> None:
        for slot, array in _left_over(buffer, [(slot, chainer.as_array(slot.owner)) for slot in self.state]):
            _view(buffer, slot)[...] = array

    def adopt_state(self, buffer: NdArray) -> None:
        """Make the model's arrays views of `buffer`."""
        for slot in self.state:
            if isinstance(slot.owner, chainer.Variable):
                slot.owner.array = _view(buffer, slot)
            else:
                vars(slot.link)[slot.name] = _view(buffer, slot)

    def new_state(self, xp: types.ModuleType) -> NdArray:
        return xp.zeros(self.state_size, numpy.uint8)

    def new_gradients(self, xp: types.ModuleType) -> NdArray:
        return xp.zeros(self.gradient_size, self.gradient_dtype)

    def pack_gradients(self, buffer: NdArray) -> NdArray:
        """Copy the gradients to `buffer`. A parameter that wasn't used has zeros, as an optimizer would give it."""
        for slot, gradient in _left_over(buffer, [(slot, slot.owner.grad) for slot in self.gradients]):
            buffer[slot.start : slot.stop].reshape(slot.shape)[...] = 0 if gradient is None else gradient
        return buffer

    def adopt_gradients(self, buffer: NdArray, scale: float | None) -> None:
        for slot in self.gradients:
            slot.owner.grad = buffer[slot.start : slot.stop].reshape(slot.shape).astype(slot.dtype, copy=False)
            slot.owner._loss_scale = scale  # Backprop sets it only where this process's own samples reached.


def structure(links: Iterable[chainer.Link]) -> list[Any]:
    """Return what must stay the same for running replicas to be copies of the model."""
    links = list(links)
    features: list[Any] = [(id(link), name, array.shape, array.dtype) for link, name, array in _arrays(links)]
    for link in links:
        features.append(id(link))
        for value in vars(link).values():
            if type(value) is types.FunctionType:
                features.append(value.__code__)
        features.extend(vars(link).get("_local_link_hooks") or ())
    return features


def host_persistents(link: chainer.Link) -> list[str]:
    """Return the names of persistents that stay on the host though the link is on a GPU, and so have no slot."""
    if link.xp is numpy:
        return []
    return [name for name in link._persistent if isinstance(vars(link)[name], numpy.ndarray)]


def is_registered(link: chainer.Link, name: str) -> bool:
    return name in link._params or name in link._persistent


def _arrays(links: Iterable[chainer.Link]) -> Iterator[tuple[Any, str, Any]]:
    array_types = chainer.get_array_types()
    seen = set()
    for link in links:
        attributes = vars(link)
        for name in sorted(link._params):
            parameter = attributes[name]
            if parameter.array is not None and id(parameter) not in seen:  # Tied weights count once.
                seen.add(id(parameter))
                yield link, name, parameter.array
        for name in sorted(link._persistent):
            if isinstance(attributes[name], array_types):
                yield link, name, attributes[name]


def _lay_out(arrays: list[tuple[Any, str, Any]], length: Callable[[Any], int]) -> tuple[list[ArraySlot], int]:
    slots = []
    end = 0
    for link, name, array in arrays:
        slots.append(ArraySlot(link, name, array.shape, array.dtype, end, end + length(array)))
        end += aligned(length(array), ALIGNMENT)
    return slots, max(end, ALIGNMENT)


def _left_over(buffer: NdArray, arrays: list[tuple[ArraySlot, Any]]) -> list[tuple[ArraySlot, Any]]:
    """On a GPU, copy with one launch the arrays whose bytes can go to their slots as they are. Return the others."""
    if not isinstance(buffer, cuda.ndarray):
        return arrays
    plain: list[tuple[ArraySlot, Any]] = []
    others: list[tuple[ArraySlot, Any]] = []
    for slot, array in arrays:
        is_here = isinstance(array, cuda.ndarray) and array.data.device_id == buffer.data.device_id
        fits = is_here and array.dtype == slot.dtype and array.nbytes == (slot.stop - slot.start) * buffer.itemsize
        if fits and array.flags.c_contiguous:
            plain.append((slot, array))
        else:
            others.append((slot, array))
    gather_into(buffer, [array for _, array in plain], [slot.start * buffer.itemsize for slot, _ in plain])
    return others


def _view(buffer: NdArray, slot: ArraySlot) -> NdArray:
    return buffer[slot.start : slot.stop].view(slot.dtype).reshape(slot.shape)
