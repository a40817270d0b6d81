"""Runs a model, and records what it computes as an ONNX graph.

`onnx_chainer.export` reads the graph that Chainer builds for the backward pass. A prediction often builds none: it has
`volatile` variables, or it wraps `h.data` in a new Variable. So we watch `FunctionNode.apply`, through which every
function goes, and tell by the arrays themselves which values come from the inputs.
"""

from __future__ import annotations

import collections
import sys
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import chainer
import numpy

from ..core.source import ownership
from . import arrays, converters
from .code_lines import only_keeps_a_record, running_code
from .graph import Arrays, OnnxGraph, TensorType
from .interception import Variables, intercepting

_FORWARD_METHODS = ("forward", "forward_cpu")
# In training mode these drop values at random. An exported model leaves them out, and so passes this input on.
_INPUT_OF_NOISE = {"Dropout": 0, "Zoneout": 1}


class Recording(NamedTuple):
    """One run of a model."""

    graph: OnnxGraph
    inputs: Arrays
    outputs: Arrays
    # How often each parameter was used, by its `id`.
    parameter_uses: Mapping[int, int]
    # The result of each function by its name in the graph, if that was asked for.
    values: Arrays


def record(
    run: Callable[[Arrays], Arrays], inputs: Arrays, parameter_names: Mapping[int, str], keep_values: bool = False
) -> Recording:
    """Call `run(inputs)`, and return the graph of what it computes."""
    graph = OnnxGraph()
    graph.parameter_names = parameter_names
    graph.inputs = {name: TensorType(array.dtype, array.shape) for name, array in inputs.items()}
    traced: Arrays = {name: arrays.trace(graph, array.copy(), name) for name, array in inputs.items()}
    tracer = _FunctionTracer(graph, keep_values)

    def apply(node: chainer.FunctionNode, inputs: Sequence[Any]) -> Variables:
        return tracer.apply(node, inputs)

    with intercepting(lambda _: apply), arrays.following_constructors(), running_code() as codes:
        outputs = run(traced)
    graph.decisions = [each for each in graph.decisions if not only_keeps_a_record(each.line, codes)]
    graph.finish(outputs)
    return Recording(graph, inputs, arrays.plain(outputs), tracer.parameter_uses, tracer.values)


def unwrap(node: chainer.FunctionNode) -> Any:
    """Return the function itself. One in the style of Chainer 1 and 2 is applied through an adapter."""
    return node.function if isinstance(node, chainer.FunctionAdapter) else node


class _FunctionTracer:
    """Takes the place of `FunctionNode.apply`."""

    def __init__(self, graph: OnnxGraph, keep_values: bool) -> None:
        self.parameter_uses: collections.Counter[int] = collections.Counter()
        self.values: Arrays = {}
        self._graph = graph
        self._keep_values = keep_values
        self._stock_apply = chainer.FunctionNode.apply

    def apply(self, node: chainer.FunctionNode, given: Sequence[Any]) -> Variables:
        self.parameter_uses.update(id(each) for each in given if isinstance(each, chainer.Parameter))
        function = unwrap(node)
        class_name = _stock_class_name(function)
        inputs = [chainer.as_array(each) for each in given]
        if class_name in _INPUT_OF_NOISE:
            function.mask = None
            return (chainer.as_variable(given[_INPUT_OF_NOISE[class_name]]),)
        if not arrays.traced_in([inputs, vars(function)]):
            return self._run(node, inputs)  # The result depends on weights alone, so it is a constant.
        with self._graph.inside(_display_name(function, class_name)):
            outputs = self._convert(node, class_name, inputs) or self._follow(node, inputs)
        if self._keep_values:
            self.values.update({each.array.name: arrays.plain(each.array).copy() for each in outputs})
        return outputs

    def _run(self, node: chainer.FunctionNode, inputs: Sequence[numpy.ndarray]) -> Variables:
        with chainer.using_config("enable_backprop", False):
            return self._stock_apply(node, inputs)

    def _convert(self, node: chainer.FunctionNode, class_name: str, inputs: list[numpy.ndarray]) -> Variables | None:
        """Apply a function that has a converter. Return None for any other."""
        converter = converters.find(class_name)
        if converter is None:
            return None
        outputs = self._run(node, arrays.plain(inputs))
        call = converters.Application(unwrap(node), inputs, [each.array for each in outputs])
        try:
            names = converter(self._graph, call)
        except NotImplementedError:
            return None
        for output, name in zip(outputs, names):
            output.array = arrays.trace(self._graph, output.array, name)
        return outputs

    def _follow(self, node: chainer.FunctionNode, inputs: list[numpy.ndarray]) -> Variables:
        """Apply a function to traced arrays, so that the NumPy operations inside it are recorded."""
        graph = self._graph
        # The weights are traced too, because NumPy wouldn't tell us of `weights[traced]`.
        traced = [each if graph.knows(each) else arrays.trace(graph, each, graph.name_of(each)) for each in inputs]
        decisions = len(graph.decisions)
        try:
            outputs = self._run(node, traced)
            is_followed = len(graph.decisions) == decisions
        except Exception:
            # Compiled code may accept plain arrays only. If the fault is the function's own, it is raised again here.
            outputs = self._run(node, arrays.plain(inputs))
            is_followed = False
        del graph.decisions[decisions:]
        for output in outputs:
            if not is_followed or not graph.knows(output.array):
                output.array = arrays.trace(graph, output.array, graph.unsupported("", traced))
        return outputs


def _stock_class_name(function: object) -> str:
    """Return the name of Chainer's class whose computation this is, or "" if the project wrote its own."""
    for cls in type(function).__mro__:
        if ownership.is_stock(cls):
            return cls.__name__
        if any(method in vars(cls) for method in _FORWARD_METHODS):
            break
    return ""


def _display_name(function: object, class_name: str) -> str:
    """Return the name by which the user knows a function, as in "F.batch_det (BatchDet)"."""
    public = ""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("chainer.function", "chainer_guard.")):
        if frame.f_code.co_name in vars(chainer.functions):
            public = frame.f_code.co_name
        if frame.f_code.co_name in _FORWARD_METHODS:
            break
        frame = frame.f_back
    if public and class_name:
        return f"F.{public} ({class_name})"
    return type(function).__name__
