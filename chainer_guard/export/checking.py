"""Runs an exported graph in onnxruntime, and compares its results with Chainer's."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy
import onnx
import onnxruntime

from .._errors import GuardError
from .graph import Arrays, NodeOrigin, OnnxGraph, TensorType
from .tracing import Recording

# The largest difference that passes, as a share of the largest value in the same output.
TOLERANCE = 1e-4

# Protocol Buffers, in which ONNX is stored, can't hold more.
_MAX_BYTES = 2**31 - 1
_ONLY_FATAL_LOG_LINES = 4


class OutputDifference(NamedTuple):
    """How far one output of onnxruntime is from Chainer's."""

    output: str
    largest: float
    # The largest absolute value in Chainer's output.
    scale: float

    @property
    def share(self) -> float:
        if self.largest == 0:
            return 0
        return self.largest / self.scale if self.scale else math.inf

    def __str__(self) -> str:
        return f"{self.largest:.2g}, which is {self.share:.2g} of the scale of `{self.output}` ({self.scale:.3g})"


class OnnxRunner:
    """A graph, as the bytes of its file and as onnxruntime has loaded them."""

    def __init__(self, graph: OnnxGraph, title: str) -> None:
        size = sum(array.nbytes for array in graph.constants.values())
        if size > _MAX_BYTES:
            raise GuardError(f"The weights take {size / 2**30:.1f} GiB, and one ONNX file holds at most 2 GiB.")
        self.graph = graph
        self.data = graph.to_model(title).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL_LOG_LINES  # Its errors are raised as well.
        try:
            onnx.checker.check_model(self.data)
            self._session = onnxruntime.InferenceSession(self.data, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions have no common class.
            raise GuardError(f"onnxruntime can't load the exported model: {error}") from None

    def compare(self, inputs: Arrays, expected: Arrays) -> list[OutputDifference]:
        """Run the graph, and return the difference in each of the expected outputs."""
        feed = {name: inputs[name].copy() for name in self.graph.inputs}
        try:
            results = self._session.run(list(expected), feed)
        except Exception as error:  # As above.
            raise GuardError(f"onnxruntime can't run the exported model: {error}") from None
        return [difference(name, result, expected[name]) for name, result in zip(expected, results)]

    def worst(self, inputs: Arrays, expected: Arrays) -> OutputDifference:
        return max(self.compare(inputs, expected), key=lambda each: each.share)


def difference(name: str, found: numpy.ndarray, expected: numpy.ndarray) -> OutputDifference:
    """Compare two arrays. NaN and infinity have to be in the same places."""
    # With a batch of one, a model that ends in `F.squeeze` drops the batch axis, which the exported model keeps.
    found = found.squeeze().astype(numpy.float64)
    expected = expected.squeeze().astype(numpy.float64)
    is_finite = numpy.isfinite(expected)
    scale = float(numpy.abs(expected[is_finite]).max(initial=0))
    if found.shape != expected.shape or not numpy.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True):
        return OutputDifference(name, math.inf, scale)
    largest = float(numpy.abs(found[is_finite] - expected[is_finite]).max(initial=0))
    return OutputDifference(name, math.inf if math.isnan(largest) else largest, scale)


def are_same(outputs: Arrays, others: Arrays) -> bool:
    """Return whether two runs have given the same outputs, within the tolerance."""
    if outputs.keys() != others.keys():
        return False
    return all(difference(name, outputs[name], others[name]).share <= TOLERANCE for name in outputs)


def first_to_differ(recording: Recording) -> NodeOrigin | None:
    """Return the first function whose result in onnxruntime isn't Chainer's. The recording must have its values."""
    graph = recording.graph
    origins = {name: node.origin for node in graph.nodes for name in node.proto.output if name in recording.values}
    if not origins:
        return None
    expected = {name: recording.values[name] for name in origins}
    graph.outputs = {name: TensorType(array.dtype, array.shape) for name, array in expected.items()}
    for each in OnnxRunner(graph, "every value").compare(recording.inputs, expected):
        if each.share > TOLERANCE:
            return origins[each.output]
    return None
