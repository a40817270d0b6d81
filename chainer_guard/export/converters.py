"""Chainer's functions, as ONNX operators.

Chainer's own `onnx_chainer` translates most of them. The converters here are for functions that it lacks, or for which
it ignores an argument, such as the dilation of a deconvolution. A function with no converter at all is followed
through its NumPy code instead.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, NamedTuple, Sequence

import chainer
import numpy
from onnx.helper import make_node
from onnx_chainer import mapping, onnx_helper
from onnx_chainer.functions.converter import FunctionConverterParams

from . import arrays
from .graph import OPSET, OnnxGraph, Operand, element_type, integers

# onnx_chainer's converters for these are wrong for some arguments, or miss an argument that comes from the input.
_BETTER_FOLLOWED = frozenset(
    [
        "Clip",
        "GetItem",
        "NormalizeL2",
        "Pad",
        "Permutate",
        "Repeat",
        "Rollaxis",
        "SoftmaxCrossEntropy",
        "Squeeze",
        "Tile",
        "Transpose",
        "Where",
    ]
)


class Application(NamedTuple):
    """One call of a Chainer function, which has already run."""

    function: Any
    inputs: Sequence[numpy.ndarray]
    outputs: Sequence[numpy.ndarray]


# A converter returns the names of the outputs. It raises NotImplementedError for a call that it doesn't cover.
Converter = Callable[[OnnxGraph, Application], Sequence[str]]


def find(class_name: str) -> Converter | None:
    """Return the converter for one of Chainer's function classes."""
    if class_name in _CONVERTERS:
        return _CONVERTERS[class_name]
    if class_name in mapping.converters and class_name not in _BETTER_FOLLOWED:
        return lambda graph, call: _by_onnx_chainer(graph, call, class_name)
    return None


class _ConverterContext(NamedTuple):
    """What onnx_chainer's converters add their constants to."""

    graph: OnnxGraph

    def add_const(self, array: numpy.ndarray, name: str) -> str:
        return self.graph.name_of(array)

    def add_param(self, array: numpy.ndarray, name: str) -> str:
        return self.graph.name_of(array)


def _by_onnx_chainer(graph: OnnxGraph, call: Application, class_name: str) -> list[str]:
    # The converters read the inputs' shapes from the function, which keeps them only for a backward pass.
    call.function.inputs = [chainer.Variable(array, requires_grad=False).node for array in call.inputs]
    input_names = [graph.name_of(array) for array in call.inputs]
    output_names = [graph.new_name(class_name) for _ in call.outputs]
    onnx_helper.set_func_name(output_names[0])
    parameters = FunctionConverterParams(call.function, OPSET, input_names, output_names, _ConverterContext(graph))
    try:
        nodes = mapping.converters[class_name](parameters)
    except (ValueError, RuntimeError) as refusal:
        raise NotImplementedError(str(refusal)) from refusal
    for node in nodes:
        graph.add(node)
    return output_names


class _Window(NamedTuple):
    """How a convolution or a pooling moves over the spatial axes."""

    stride: Sequence[int]
    pad: Sequence[int]
    dilation: Sequence[int]

    @classmethod
    def of(cls, function: Any) -> _Window:
        if hasattr(function, "ndim"):
            return cls(function.stride, function.pad, getattr(function, "dilate", [1] * function.ndim))
        dilation = [getattr(function, "dy", 1), getattr(function, "dx", 1)]
        return cls([function.sy, function.sx], [function.ph, function.pw], dilation)

    def pad_after(self, kernel: Sequence[int], steps: Sequence[int], sizes: Sequence[int]) -> list[int]:
        """Return how far the last of `steps` windows reaches beyond `sizes`. It is negative if it stops short."""
        return [
            (count - 1) * stride + (width - 1) * dilation + 1 - pad - size
            for count, width, size, stride, pad, dilation in zip(steps, kernel, sizes, *self)
        ]


def _sliding(call: Application, kernel: Sequence[int], steps: Sequence[int] = ()) -> dict[str, Any]:
    """Return a window's attributes. With `cover_all`, Chainer pads the far side until the last window fits."""
    window = _Window.of(call.function)
    needed = window.pad_after(kernel, steps or call.outputs[0].shape[2:], call.inputs[0].shape[2:])
    after = [max(pair) for pair in zip(needed, window.pad)]
    return {"kernel_shape": list(kernel), "strides": list(window.stride), "pads": [*window.pad, *after]}


def _convolution(graph: OnnxGraph, call: Application) -> list[str]:
    attributes = _sliding(call, call.inputs[1].shape[2:])
    dilation = list(_Window.of(call.function).dilation)
    return [graph.op("Conv", *call.inputs, dilations=dilation, group=call.function.groups, **attributes)]


def _max_pooling(graph: OnnxGraph, call: Application) -> list[str]:
    """With `cover_all`, the last window may lie wholly in the padding. ONNX refuses that, and Chainer gives -inf."""
    function = call.function
    (x,) = call.inputs
    counts = call.outputs[0].shape[2:]
    steps = [
        min(count, math.ceil((size + pad) / stride))
        for count, size, pad, stride in zip(counts, x.shape[2:], function.pad, function.stride)
    ]
    empty = [count - filled for count, filled in zip(counts, steps)]

    def with_empty_windows(name: str, value: numpy.ndarray) -> str:
        if not any(empty):
            return name
        return graph.op("Pad", name, integers([0] * (x.ndim + 2) + empty), value)

    attributes = _sliding(call, function.ksize, steps)
    if function.ndim == 2:
        positions = with_empty_windows(_positions_of_maxima(graph, call, attributes, steps), integers(0))
        function.indexes = arrays.trace(graph, function.indexes, positions)
    return [with_empty_windows(graph.op("MaxPool", x, **attributes), numpy.array(-numpy.inf, x.dtype))]


def _positions_of_maxima(graph: OnnxGraph, call: Application, attributes: dict[str, Any], steps: Sequence[int]) -> str:
    """Return `indexes`, which SegNet's upsampling uses. Chainer counts within a window, and ONNX through the batch."""
    function = call.function
    height, width = call.inputs[0].shape[2:]
    flat = graph.new_name("Indices")
    graph.add(make_node("MaxPool", [graph.name_of(call.inputs[0])], [graph.new_name("Unused"), flat], **attributes))
    rows = graph.op("Mod", graph.op("Div", flat, integers(width)), integers(height))
    columns = graph.op("Mod", flat, integers(width))
    tops, lefts = (
        integers(range(count)) * stride - pad for count, stride, pad in zip(steps, function.stride, function.pad)
    )
    row_starts = graph.op("Mul", graph.op("Sub", rows, tops.reshape(-1, 1)), integers(function.ksize[1]))
    return graph.op("Add", row_starts, graph.op("Sub", columns, lefts))


def _average_pooling(graph: OnnxGraph, call: Application) -> list[str]:
    counts_padding = call.function.pad_value is not None
    attributes = _sliding(call, call.function.ksize)
    return [graph.op("AveragePool", call.inputs[0], count_include_pad=int(counts_padding), **attributes)]


def _transposed_convolution(
    graph: OnnxGraph, call: Application, x: Operand, weights: Sequence[numpy.ndarray], groups: int
) -> str:
    window = _Window.of(call.function)
    excess = window.pad_after(weights[0].shape[2:], call.inputs[0].shape[2:], call.outputs[0].shape[2:])
    return graph.op(
        "ConvTranspose",
        x,
        *weights,
        strides=list(window.stride),
        dilations=list(window.dilation),
        pads=[*window.pad, *(max(each, 0) for each in excess)],
        output_padding=[max(-each, 0) for each in excess],
        group=groups,
    )


def _deconvolution(graph: OnnxGraph, call: Application) -> list[str]:
    return [_transposed_convolution(graph, call, call.inputs[0], call.inputs[1:], call.function.groups)]


def _unpooling(graph: OnnxGraph, call: Application) -> list[str]:
    """Unpooling is a deconvolution of each channel by itself, with a kernel of ones."""
    function = call.function
    kernel = function.ksize if hasattr(function, "ndim") else (function.kh, function.kw)
    channels = call.inputs[0].shape[1]
    ones = numpy.ones((channels, 1, *kernel), call.inputs[0].dtype)
    return [_transposed_convolution(graph, call, call.inputs[0], [ones], channels)]


def _upsampling(graph: OnnxGraph, call: Application) -> list[str]:
    """Each value goes to the channel of its place in the window, and a deconvolution then puts it in that place."""
    function = call.function
    (x,) = call.inputs
    batch, channels, height, width = x.shape
    places = function.kh * function.kw
    indexes = graph.op("Unsqueeze", graph.cast(function.indexes, numpy.dtype(numpy.int64)), axes=[2])
    is_the_place = graph.op("Equal", indexes, integers(range(places)).reshape(-1, 1, 1))
    spread = graph.op("Where", is_the_place, graph.op("Unsqueeze", x, axes=[2]), numpy.zeros((), x.dtype))
    spread = graph.reshape(spread, [batch, channels * places, height, width])
    kernels = numpy.tile(numpy.eye(places, dtype=x.dtype), (channels, 1)).reshape(-1, 1, function.kh, function.kw)
    return [_transposed_convolution(graph, call, spread, [kernels], channels)]


def _resize(graph: OnnxGraph, call: Application) -> list[str]:
    if call.function.mode == "nearest":
        attributes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        coordinates = "align_corners" if call.function.align_corners else "half_pixel"
        attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    unused = numpy.zeros(0, numpy.float32)
    return [graph.op("Resize", call.inputs[0], unused, unused, integers(call.outputs[0].shape), **attributes)]


def _fixed_batch_normalization(graph: OnnxGraph, call: Application) -> list[str]:
    x, _, _, mean, variance = call.inputs
    if tuple(call.function.key_axis) == (1,):
        return [graph.op("BatchNormalization", *call.inputs, epsilon=float(call.function.eps))]
    centred = graph.op("Sub", x, _along_channels(graph, call, mean))
    return [_normalize(graph, call, centred, _along_channels(graph, call, variance))]


def _batch_normalization(graph: OnnxGraph, call: Application) -> list[str]:
    """This is the training mode, which uses the statistics of the batch itself."""
    x = call.inputs[0]
    axes = list(call.function.axis)
    centred = graph.op("Sub", x, graph.op("ReduceMean", x, axes=axes))
    variance = graph.op("ReduceMean", graph.op("Mul", centred, centred), axes=axes)
    return [_normalize(graph, call, centred, variance)]


def _normalize(graph: OnnxGraph, call: Application, centred: str, variance: str) -> str:
    x, gamma, beta = call.inputs[:3]
    deviation = graph.op("Sqrt", graph.op("Add", variance, numpy.array(call.function.eps, x.dtype)))
    scale = graph.op("Div", _along_channels(graph, call, gamma), deviation)
    return graph.op("Add", graph.op("Mul", centred, scale), _along_channels(graph, call, beta))


def _along_channels(graph: OnnxGraph, call: Application, statistic: numpy.ndarray) -> str:
    shape = [size if axis in call.function.key_axis else 1 for axis, size in enumerate(call.inputs[0].shape)]
    return graph.reshape(statistic, shape)


def _prelu(graph: OnnxGraph, call: Application) -> list[str]:
    """Chainer lines the slopes up with the axes that follow the batch, and ONNX with the last axes."""
    x, slopes = call.inputs
    shape = slopes.shape + (1,) * (x.ndim - slopes.ndim - 1)
    return [graph.op("PRelu", x, graph.reshape(slopes, shape))]


def _leaky_relu(graph: OnnxGraph, call: Application) -> list[str]:
    return [graph.op("LeakyRelu", call.inputs[0], alpha=float(call.function.slope))]


def _softplus(graph: OnnxGraph, call: Application) -> list[str]:
    beta = numpy.array(call.function.beta, call.inputs[0].dtype)
    return [graph.op("Div", graph.op("Softplus", graph.op("Mul", call.inputs[0], beta)), beta)]


def _crelu(graph: OnnxGraph, call: Application) -> list[str]:
    (x,) = call.inputs
    return [graph.op("Relu", graph.op("Concat", x, graph.op("Neg", x), axis=call.function.axis))]


def _broadcast(graph: OnnxGraph, call: Application) -> list[str]:
    return [graph.op("Expand", x, integers(y.shape)) for x, y in zip(call.inputs, call.outputs)]


def _split(graph: OnnxGraph, call: Application) -> list[str]:
    """ONNX's Split has fixed sizes, whereas the bounds of a Slice may follow the batch size."""
    axis = call.function.axis
    stops = list(itertools.accumulate(y.shape[axis] for y in call.outputs))
    bounds = zip([0, *stops], stops)
    return [graph.op("Slice", call.inputs[0], *map(integers, ([start], [stop], [axis]))) for start, stop in bounds]


def _transpose_sequences(graph: OnnxGraph, call: Application) -> list[str]:
    """Output `n` has row `n` of each input that is long enough."""
    names = []
    for row in range(len(call.outputs)):
        rows = [graph.op("Gather", x, integers([row]), axis=0) for x in call.inputs if len(x) > row]
        names.append(graph.op("Concat", *rows, axis=0))
    return names


def _pad_sequences(graph: OnnxGraph, call: Application) -> list[str]:
    length = call.outputs[0].shape[1]
    rows = []
    for x in call.inputs:
        widths = [0] * (2 * x.ndim)
        widths[x.ndim] = length - len(x)
        padded = graph.op("Pad", x, integers(widths), numpy.array(call.function.padding, x.dtype))
        rows.append(graph.op("Unsqueeze", padded, axes=[0]))
    return [graph.op("Concat", *rows, axis=0)]


def _lstm(graph: OnnxGraph, call: Application) -> list[str]:
    """Chainer interleaves the four gates along axis 1."""
    cell, x = call.inputs
    if len(cell) != len(x):
        raise NotImplementedError("The batch shrinks from step to step.")
    gates = graph.reshape(x, [-1, cell.shape[1], 4, *cell.shape[2:]])
    candidate, input_gate, forget_gate, output_gate = (graph.op("Gather", gates, integers(n), axis=2) for n in range(4))
    added = graph.op("Mul", graph.op("Tanh", candidate), graph.op("Sigmoid", input_gate))
    kept = graph.op("Mul", graph.op("Sigmoid", forget_gate), cell)
    new_cell = graph.op("Add", added, kept)
    return [new_cell, graph.op("Mul", graph.op("Sigmoid", output_gate), graph.op("Tanh", new_cell))]


def _sampler(graph: OnnxGraph, call: Application) -> list[str]:
    """A spatial transformer blends the four pixels around each point, in an image with a border of zeros.

    ONNX has an operator for this, GridSample, but only in operator sets that onnx_chainer can't write.
    """
    images, grid = call.inputs
    batch, channels, height, width = images.shape
    bordered = graph.op("Pad", images, integers([0, 0, 1, 1, 0, 0, 1, 1]))
    pixels = graph.reshape(bordered, [batch, channels, -1])
    points = graph.reshape(grid, [batch, 2, -1])
    columns = _neighbours(graph, graph.op("Gather", points, integers([0]), axis=1), width, grid.dtype)
    rows = _neighbours(graph, graph.op("Gather", points, integers([1]), axis=1), height, grid.dtype)
    terms = []
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        position = graph.op("Add", graph.op("Mul", row, integers(width + 2)), column)
        in_each_channel = graph.op("Expand", position, integers([1, channels, 1]))
        values = graph.op("GatherElements", pixels, in_each_channel, axis=2)
        terms.append(graph.op("Mul", values, graph.op("Mul", row_weight, column_weight)))
    return [graph.reshape(graph.op("Sum", *terms), call.outputs[0].shape)]


def _neighbours(graph: OnnxGraph, coordinate: Operand, size: int, dtype: numpy.dtype) -> list[tuple[str, str]]:
    """Return the two pixels next to a coordinate that runs from -1 to 1, each with its weight."""

    def number(value: float) -> numpy.ndarray:
        return numpy.array(value, dtype)

    scaled = graph.op("Mul", graph.op("Add", coordinate, number(1)), number((size - 1) / 2))
    exact = graph.op("Clip", graph.op("Add", scaled, number(1)), number(0), number(size + 1))
    lower = graph.op("Min", graph.op("Floor", exact), number(size))
    fraction = graph.op("Sub", exact, lower)
    index = graph.op("Cast", lower, to=element_type(numpy.int64))
    return [(index, graph.op("Sub", number(1), fraction)), (graph.op("Add", index, integers(1)), fraction)]


_CONVERTERS: dict[str, Converter] = {
    "AveragePoolingND": _average_pooling,
    "BatchNormalization": _batch_normalization,
    "Broadcast": _broadcast,
    "CReLU": _crelu,
    "Convolution2DFunction": _convolution,
    "ConvolutionND": _convolution,
    "Deconvolution2DFunction": _deconvolution,
    "DeconvolutionND": _deconvolution,
    "FixedBatchNormalization": _fixed_batch_normalization,
    "LSTM": _lstm,
    "LeakyReLU": _leaky_relu,
    "MaxPoolingND": _max_pooling,
    "PReLUFunction": _prelu,
    "PadSequence": _pad_sequences,
    "ResizeImages": _resize,
    "Softplus": _softplus,
    "SpatialTransformerSampler": _sampler,
    "SplitAxis": _split,
    "TransposeSequence": _transpose_sequences,
    "Unpooling2D": _unpooling,
    "UnpoolingND": _unpooling,
    "Upsampling2D": _upsampling,
}
