"""Frees a recorded graph from the batch size that it was recorded with.

A model reads its batch size as a plain number, as in `F.reshape(h, (len(x) * 3, -1))` or `xp.zeros((len(x), 256))`,
and a recording holds only the result. So we record the model with batches of 2 and of 3, and compare the graphs:

    with 2:  Reshape(h, [6, -1])
    with 3:  Reshape(h, [9, -1])
    freed:   Reshape(h, [3, 0] * batch + [0, -1])

Two sizes only suggest a formula. The caller has to check the graph with a third.
"""

from __future__ import annotations

import itertools
from typing import Iterator, Mapping

import numpy

from .graph import Arrays, ExportProblem, GraphNode, OnnxGraph, TensorType, element_type, integers

# Not 1, because Chainer skips a reshape or a broadcast that changes nothing, and `squeeze` would drop the batch axis.
SMALL = 2
LARGE = 3

# A constant that was computed from weights is rounded differently from one batch size to the next.
_ROUNDING = 1e-5

# How many times larger than the script's own values those of an unusual input are.
_UNUSUAL_SCALE = 1000

# The batch axis of each input that has one.
BatchAxes = Mapping[str, int]


class GraphsDiffer(Exception):
    """Two recordings of a model can't be made into one graph."""

    def __init__(self, node: GraphNode, how: str) -> None:
        super().__init__(f"{node.origin.line}: {how}")
        self.line = node.origin.line


def likely_axes(inputs: Arrays) -> list[BatchAxes]:
    """Return the ways in which these inputs may hold a batch, the likeliest first."""
    first_name, first = next(iter(inputs.items()))
    ways: list[BatchAxes] = []
    # Axis 1 is the batch axis of a sequence that has time on axis 0.
    for axis, size in enumerate(first.shape[:2]):
        every = {}
        for name, array in inputs.items():
            matches = [each for each in (axis, 1 - axis) if array.shape[each : each + 1] == (size,)]
            if matches:
                every[name] = matches[0]
        ways.append(every)
        if len(every) > 1:
            ways.append({first_name: axis})  # The other sizes may be the same by chance.
    return ways


def made_up_inputs(real: Arrays, axes: BatchAxes, size: int) -> Arrays:
    """Return random inputs with this batch size, in the range of the real ones. They are the same at every call."""
    random = numpy.random.default_rng(size)
    inputs = {}
    for name, array in real.items():
        shape = list(array.shape)
        if name in axes:
            shape[axes[name]] = size
        finite = array[numpy.isfinite(array)]
        low = float(finite.min()) if finite.size else 0
        high = float(finite.max()) if finite.size else 0
        values: numpy.ndarray
        if array.dtype.kind == "f":
            values = random.uniform(low, high if high > low else low + 1, shape)
        else:
            # These are likely to be indexes, so they must not be larger than the real ones, except for 1.
            values = random.integers(int(min(low, 0)), int(max(high, 1)), shape, endpoint=True)
        inputs[name] = values.astype(array.dtype)
    return inputs


def unusual_inputs(real: Arrays) -> Iterator[Arrays]:
    """Yield inputs of the real shapes, with values for which code often has a case of its own.

    Those are zeros, large and negative numbers, and the -1 that pads a sequence of indexes.
    """
    yield {name: numpy.zeros_like(array) for name, array in real.items()}
    inputs = made_up_inputs(real, {}, 0)
    for array in inputs.values():
        if array.dtype.kind == "f":
            array *= _UNUSUAL_SCALE
            array.flat[1::2] *= -1
        elif array.dtype.kind == "i":
            array.flat[1::2] = -1
    yield inputs


def changing_constants(one: OnnxGraph, other: OnnxGraph) -> list[ExportProblem]:
    """Compare two recordings with inputs of the same shapes. They differ if we didn't see all that the model does."""
    problems = []
    try:
        for node, position, second in _constant_pairs(one, other):
            if not _are_close(one.constants[node.proto.input[position]], second):
                message = (
                    f"{node.origin.function} uses values that are random, or kept from an earlier call, "
                    "or that were computed from the input in a way that can't be followed"
                )
                problems.append(ExportProblem(node.origin.line, message))
    except GraphsDiffer as difference:
        problems.append(ExportProblem(difference.line, "the model takes other steps when its input has other values"))
    return problems


def free(small: OnnxGraph, large: OnnxGraph, axes: BatchAxes) -> OnnxGraph:
    """Change `small` into a graph for any batch size, and return it. Raise GraphsDiffer if there is none."""
    pairs = list(_constant_pairs(small, large))
    batched = [name for name in small.inputs if name in axes]
    if not batched:
        raise GraphsDiffer(small.nodes[-1], "the outputs don't depend on the batch")
    recorded = small.nodes
    small.nodes = []
    size = small.op("Gather", small.op("Shape", batched[0]), integers(axes[batched[0]]))
    formulas: dict[tuple[str, int], str] = {}
    for node, position, second in pairs:
        name = node.proto.input[position]
        if (name, id(second)) not in formulas:
            formula = _formula(small, size, name, second)
            if formula is None:
                raise GraphsDiffer(node, f"{node.origin.function} uses values that follow no simple rule of the batch")
            formulas[name, id(second)] = formula
        node.proto.input[position] = formulas[name, id(second)]
    small.nodes += recorded
    small.prune()
    small.inputs = {name: _free_type(name, kind, large.inputs[name]) for name, kind in small.inputs.items()}
    small.outputs = {name: _free_type(name, kind, large.outputs[name]) for name, kind in small.outputs.items()}
    return small


def _constant_pairs(one: OnnxGraph, other: OnnxGraph) -> Iterator[tuple[GraphNode, int, numpy.ndarray]]:
    """Yield each use of a constant in `one`: the node, the position among its inputs, and the constant in `other`."""
    counterparts = {name: name for name in one.inputs}
    for node, twin in itertools.zip_longest(one.nodes, other.nodes):
        if node is None or twin is None or _signature(node) != _signature(twin):
            raise GraphsDiffer(node or twin, "the model takes other steps for another batch size, as a loop would")
        counterparts.update(zip(node.proto.output, twin.proto.output))
        for position, (name, twin_name) in enumerate(zip(node.proto.input, twin.proto.input)):
            if name in one.constants and twin_name in other.constants:
                yield node, position, other.constants[twin_name]
            elif counterparts.get(name) != twin_name:
                raise GraphsDiffer(node, "the model combines other values for another batch size")


def _signature(node: GraphNode) -> object:
    proto = node.proto
    return proto.op_type, len(proto.input), len(proto.output), list(proto.attribute)


def _formula(graph: OnnxGraph, size: str, name: str, large: numpy.ndarray) -> str | None:
    """Add the nodes that compute a constant from the batch size, and return the name of their result."""
    small = graph.constants[name]
    if _are_close(small, large):
        return name
    if small.dtype != large.dtype or small.ndim != large.ndim:
        return None
    if small.shape != large.shape:
        return _growing_array(graph, size, small, large)
    size = graph.op("Cast", size, to=element_type(small.dtype))
    if small.dtype.kind == "i":
        slope = numpy.asarray((large - small) // (LARGE - SMALL), small.dtype)
        return graph.op("Add", graph.op("Mul", size, slope), numpy.asarray(small - slope * SMALL, small.dtype))
    if small.dtype.kind == "f" and _are_close(small / SMALL, large / LARGE):
        return graph.op("Mul", numpy.asarray(small / SMALL, small.dtype), size)
    if small.dtype.kind == "f" and _are_close(small * SMALL, large * LARGE):
        return graph.op("Div", numpy.asarray(small * SMALL, small.dtype), size)
    return None


def _growing_array(graph: OnnxGraph, size: str, small: numpy.ndarray, large: numpy.ndarray) -> str | None:
    """Add the nodes for an array that has the same block once for each sample, such as an LSTM's first state."""
    grows = integers(numpy.not_equal(small.shape, large.shape))
    block = small[tuple(slice(length // SMALL if flag else None) for length, flag in zip(small.shape, grows))]
    for array, count in ((small, SMALL), (large, LARGE)):
        if not _are_close(numpy.tile(block, grows * count + 1 - grows), array):
            return None
    counts = graph.op("Add", graph.op("Mul", size, grows), 1 - grows)
    return graph.op("Tile", block.copy(), counts)


def _are_close(one: numpy.ndarray, other: numpy.ndarray) -> bool:
    if one.shape != other.shape:
        return False
    if numpy.array_equal(one, other):
        return True
    if one.dtype.kind != "f":
        return False
    scale = numpy.abs(one[numpy.isfinite(one)]).max(initial=0)
    return numpy.allclose(one, other, rtol=0, atol=_ROUNDING * scale, equal_nan=True)


def _free_type(name: str, small: TensorType, large: TensorType) -> TensorType:
    shape: list[int | str] = []
    for axis, (small_size, large_size) in enumerate(zip(small.shape, large.shape)):
        factor = int(small_size) // SMALL
        if small_size == large_size:
            shape.append(small_size)
        elif (small_size, large_size) != (factor * SMALL, factor * LARGE):
            shape.append(f"{name}_axis_{axis}")
        else:
            shape.append("batch" if factor == 1 else f"{factor}*batch")
    return TensorType(small.dtype, tuple(shape))
