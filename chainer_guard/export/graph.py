"""An ONNX graph that is being recorded."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from typing import Any, Dict, Iterable, Iterator, Mapping, NamedTuple, Sequence, Tuple, Union

import numpy
import onnx
import xxhash
from onnx import helper, numpy_helper

from .._version import __version__
from .code_lines import CodeLine, current_line

# The newest operator set that onnx_chainer can write, and the version of the file format that came with it.
OPSET = 11
_IR_VERSION = 6

Arrays = Dict[str, numpy.ndarray]
# An operator's input: the name of a value in the graph, or an array.
Operand = Union[str, numpy.ndarray]
# A size that is a string has no fixed value.
Shape = Tuple[Union[int, str], ...]


class NamedArray(numpy.ndarray):
    """An array that was computed from the model's inputs, and that `graph` knows as `name`."""

    graph: OnnxGraph | None = None
    name = ""


class NodeOrigin(NamedTuple):
    """The Chainer function, or the NumPy operation, for which a node was made, and the line that called it."""

    function: str
    line: CodeLine


class ExportProblem(NamedTuple):
    """Something that can't be exported."""

    line: CodeLine
    message: str


class GraphNode(NamedTuple):
    """An ONNX operator. One that has a `problem` only stands in for something that ONNX can't compute."""

    proto: onnx.NodeProto
    origin: NodeOrigin
    problem: str | None = None


class TensorType(NamedTuple):
    """The type of one of the graph's inputs or outputs."""

    dtype: numpy.dtype
    shape: Shape


class OnnxGraph:
    """Nodes in the order in which they ran, and the constants that they use."""

    def __init__(self) -> None:
        self.nodes: list[GraphNode] = []
        self.constants: Arrays = {}
        self.inputs: dict[str, TensorType] = {}
        self.outputs: dict[str, TensorType] = {}
        # Places at which Python itself decides something from an input's values.
        self.decisions: list[ExportProblem] = []
        # The named arrays that still exist, by their `id`. A change to one may change others that share its memory.
        self.live_arrays: weakref.WeakValueDictionary[int, NamedArray] = weakref.WeakValueDictionary()
        # The path of each parameter in its model, by the `id` of its array.
        self.parameter_names: Mapping[int, str] = {}
        self._constants_by_content: dict[object, str] = {}
        self._numbers = itertools.count()
        self._origin: NodeOrigin | None = None

    def new_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    @contextlib.contextmanager
    def inside(self, function: str) -> Iterator[None]:
        """Put all the nodes that are added meanwhile down to this function, and to the line that is running now."""
        outer = self._origin
        self._origin = NodeOrigin(function, current_line())
        try:
            yield
        finally:
            self._origin = outer

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Add an ONNX operator with one output, and return the output's name."""
        output = self.new_name(kind)
        inputs = [self.name_of(operand) for operand in operands]
        self.add(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def add(self, proto: onnx.NodeProto) -> None:
        origin = self._origin or NodeOrigin("NumPy", current_line())
        self.nodes.append(GraphNode(proto, origin))

    def unsupported(self, what: str, operands: Iterable[Operand]) -> str:
        """Add a value that ONNX can't compute. It is a problem only if an output turns out to need it."""
        output = self.new_name("Unsupported")
        inputs = [self.name_of(operand) for operand in operands]
        origin = self._origin or NodeOrigin(what, current_line())
        problem = f"{origin.function} has no equivalent in ONNX"
        self.nodes.append(GraphNode(helper.make_node("Unsupported", inputs, [output]), origin, problem))
        return output

    def knows(self, value: object) -> bool:
        """Return whether this is an array that was computed from the inputs of this graph."""
        return isinstance(value, NamedArray) and value.graph is self

    def name_of(self, operand: Operand) -> str:
        """Return an operand's name. An array that doesn't come from the inputs becomes a constant."""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, NamedArray) and operand.graph is self:
            return operand.name
        if operand.size > 1 and 0 in operand.strides:
            # A broadcast array would take its full size in the file.
            compact = operand[tuple(slice(None) if stride else slice(1) for stride in operand.strides)]
            return self.op("Expand", self._constant(compact), integers(operand.shape))
        return self._constant(operand)

    def _constant(self, array: numpy.ndarray) -> str:
        path = self.parameter_names.get(id(array))
        array = array.view(numpy.ndarray)
        content = array.dtype, array.shape, xxhash.xxh3_128_digest(array.tobytes())
        if content not in self._constants_by_content:
            name = self.new_name(path or "constant")
            self._constants_by_content[content] = name
            # The model may go on to change an array of its own, but not a parameter.
            self.constants[name] = array if path else array.copy()
        return self._constants_by_content[content]

    def cast(self, array: numpy.ndarray, dtype: numpy.dtype) -> Operand:
        """Return the array as an operand of this type."""
        if array.dtype == dtype:
            return array
        if self.knows(array):
            return self.op("Cast", array, to=element_type(dtype))
        return array.astype(dtype)

    def reshape(self, operand: Operand, shape: Sequence[int]) -> str:
        return self.op("Reshape", operand, integers(shape))

    def finish(self, outputs: Arrays) -> None:
        """Declare the outputs, and drop every node, constant and input that they don't need."""
        for name, array in outputs.items():
            self.add(helper.make_node("Identity", [self.name_of(array)], [name]))
            self.outputs[name] = TensorType(array.dtype, array.shape)
        self.prune()

    def prune(self) -> None:
        needed = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if needed.intersection(node.proto.output):
                needed.update(node.proto.input)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: array for name, array in self.constants.items() if name in needed}
        self.inputs = {name: kind for name, kind in self.inputs.items() if name in needed}
        self._constants_by_content.clear()

    def problems(self) -> list[ExportProblem]:
        unsupported = [ExportProblem(node.origin.line, node.problem) for node in self.nodes if node.problem]
        return unsupported + self.decisions

    def to_model(self, title: str) -> onnx.ModelProto:
        inputs = [_declare(name, kind) for name, kind in self.inputs.items()]
        outputs = [_declare(name, kind) for name, kind in self.outputs.items()]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph([node.proto for node in self.nodes], title, inputs, outputs, constants)
        for number, (proto, node) in enumerate(zip(graph.node, self.nodes)):
            # onnxruntime's errors, and viewers such as Netron, show a node's name.
            proto.name = f"{node.origin.function} at {node.origin.line} #{number}"
        return helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="chainer-guard",
            producer_version=__version__,
        )


def integers(values: Any) -> numpy.ndarray:
    """Return the array in which ONNX takes a shape or indexes."""
    return numpy.array(values, numpy.int64)


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(numpy.dtype(dtype))


def _declare(name: str, kind: TensorType) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(kind.dtype), kind.shape)
