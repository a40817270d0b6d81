"""Follows a model's inputs through NumPy code.

Old models often step outside Chainer, as in `x = Variable(image.astype("f") / 255)` or `mask = h.data > 0`, and a
function of a project's own is all NumPy inside. So every array that comes from an input is a `TracedArray`. It
computes as any array does, and also records each operation in the graph.

NumPy doesn't tell an array of everything that reads it: `cv2.resize(traced, size)` goes unseen. The values then turn
up in the graph as a constant, which `batch.changing_constants` finds because it changes with the input.
"""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from typing import Any, Callable, Iterator, NamedTuple
from unittest import mock

import numpy

from . import indexing, nesting, operations
from .code_lines import HARMLESS, CodeLine, choices_by_current_value, current_line, is_model_file
from .graph import ExportProblem, NamedArray, OnnxGraph

# NumPy writes these functions in terms of operations that are recorded, or uses only their argument's shape.
_COMPOSITE = {
    *("amax", "amin", "average", "max", "mean", "min", "prod", "std", "sum", "var", "clip"),
    *("array_split", "split", "dstack", "hstack", "stack", "vstack"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "expand_dims"),
    *("flip", "fliplr", "flipud", "moveaxis", "rollaxis", "transpose"),
}
_BY_SHAPE = frozenset(["empty_like", "full_like", "ones_like", "zeros_like"])
# These answer a question about the values with a plain `bool` or `int`.
_GIVING_PYTHON_VALUES = ("allclose", "array_equal", "array_equiv", "count_nonzero")
# These would return a plain array without a word to the traced one, so they are replaced during a recording.
_CONSTRUCTORS = ("array", "asarray", "ascontiguousarray")
# These are replaced too, so that the array that they make notices `buffer[0] = traced`.
_BUFFERS = ("empty", "full", "ones", "zeros")

_GIVING_UP = re.compile(r"raise\b|(sys\.)?exit\(")


def trace(graph: OnnxGraph, array: Any, name: str) -> TracedArray:
    """Return a view of the array that the graph knows by this name."""
    traced = numpy.asanyarray(array).view(numpy.ndarray).view(TracedArray)
    traced.graph = graph
    traced.name = name
    graph.live_arrays[id(traced)] = traced
    return traced


def _record_change(graph: OnnxGraph, array: TracedArray, name: str, region: Any = None) -> None:
    """Record that an array has been changed in place, and that the graph knows its new values by this name.

    A change to a part, as in `row = x[0]; row *= 2`, is recorded for the whole too. Any other array that shares the
    changed memory can no longer be exported. `region` is a view of that memory, if it isn't all of the array's.
    """
    if region is None or not numpy.may_share_memory(region, plain(array)):
        region = plain(array)
    changed = {id(array)}
    array.graph = graph
    array.name = name
    part = array
    while part.part_of is not None:
        whole, index = part.part_of
        whole.name = indexing.write(graph, whole, index, part)
        changed.add(id(whole))
        part = whole
    for key, other in list(graph.live_arrays.items()):
        if key not in changed and numpy.shares_memory(plain(other), region):
            other.name = graph.unsupported("a change through another view of the same array", [other])
    graph.live_arrays[id(array)] = array


def plain(value: Any) -> Any:
    """Return the value with ordinary arrays in the place of traced ones, which may be inside lists and tuples."""
    return nesting.replace(value, lambda _, each: each.view(numpy.ndarray) if isinstance(each, TracedArray) else each)


def traced_in(value: Any) -> list[TracedArray]:
    """Return the traced arrays in a value, which may be inside lists and tuples."""
    return [each for each in nesting.leaves(value).values() if isinstance(each, TracedArray) and each.graph]


def _graph_of(value: Any) -> OnnxGraph | None:
    """Return the graph of the traced arrays in a value, or None if it has none."""
    return next((each.graph for each in traced_in(value)), None)


@contextlib.contextmanager
def following_constructors() -> Iterator[None]:
    """Make `numpy.asarray(traced)` and its like return a traced array."""
    with contextlib.ExitStack() as stack:
        for name in _CONSTRUCTORS:
            stack.enter_context(mock.patch.object(numpy, name, _constructor(name, getattr(numpy, name))))
        for name in _BUFFERS:
            stack.enter_context(mock.patch.object(numpy, name, _buffer_maker(name, getattr(numpy, name))))
        yield


def _buffer_maker(name: str, stock: Callable[..., numpy.ndarray]) -> Callable[..., numpy.ndarray]:
    def make(*arguments: Any, **options: Any) -> numpy.ndarray:
        array = stock(*arguments, **options)
        return _as_buffer(name, array) if is_model_file(sys._getframe(1).f_code.co_filename) else array

    return make


def _as_buffer(function: str, array: numpy.ndarray) -> TracedArray:
    """Return an array that is a constant for now, and is traced once a traced value is put into it."""
    if function.startswith("empty"):
        array[...] = 0  # Whatever was in that memory would make two recordings differ.
    return array.view(TracedArray)


def _constructor(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    def construct(*arguments: Any, **options: Any) -> Any:
        source = arguments[0] if arguments else None
        if type(source) in (list, tuple) and source and isinstance(source[0], TracedArray):  # type: ignore[index]
            source = numpy.stack(source)  # type: ignore[arg-type]
        if not isinstance(source, TracedArray):
            return stock(*arguments, **options)
        return _call(name, stock, source, *arguments[1:], **options)

    return construct


def _call(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call one of NumPy's functions or methods, and record it."""
    result = function(*plain(arguments), **plain(options))
    if name in _BY_SHAPE:
        return _as_buffer(name, result)
    sources = traced_in([arguments, options])
    graph = _graph_of(sources)
    if graph is None:
        return result
    if result is None and arguments and isinstance(arguments[0], TracedArray):
        # Functions such as `putmask` and `sort` change their first argument.
        _record_change(graph, arguments[0], graph.unsupported(f"numpy.{name}", sources))
    if name in _GIVING_PYTHON_VALUES and not _is_array(result):
        _note_decision(graph, current_line())
    if name in operations.BY_NAME and _is_array(result):
        recorded = operations.BY_NAME[name](graph, numpy.asanyarray(result), *arguments, **options)
        if recorded is not None:
            return trace(graph, result, recorded)
    return _without_equivalent(graph, f"numpy.{name}", sources, result)


def _record_ufunc(
    graph: OnnxGraph, ufunc: numpy.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any], result: Any
) -> Any:
    """Return the result of a ufunc's method, such as `add.reduce`, as a traced array."""
    name = None
    if _is_array(result) and options.get("where", True) is True:
        array = numpy.asanyarray(result)
        if method == "__call__":
            name = operations.elementwise(graph, ufunc.__name__, inputs, array)
        elif method == "reduce":
            name = operations.reduce(graph, ufunc.__name__, inputs[0], options.get("axis", 0), array)
    if name is None:
        return _without_equivalent(graph, f"numpy.{ufunc.__name__}", traced_in([inputs, options]), result)
    return trace(graph, result, name)


def _without_equivalent(graph: OnnxGraph, what: str, sources: list[TracedArray], result: Any) -> Any:
    """Return the result with each array in it marked as one that ONNX can't compute."""

    def mark(_: str, each: Any) -> Any:
        return trace(graph, each, graph.unsupported(what, sources)) if _is_array(each) else each

    return nesting.replace(result, mark)


def _note_decision(graph: OnnxGraph, line: CodeLine) -> None:
    branch = line.branch()
    only_raises = any(map(_GIVING_UP.match, branch))
    only_shows = bool(branch) and all(map(HARMLESS.match, branch))
    if not (HARMLESS.match(line.text()) or only_raises or only_shows):
        message = "Python code acts on values that come from the input, and ONNX would repeat this one outcome"
        graph.decisions.append(ExportProblem(line, message))


def _is_array(value: object) -> bool:
    return isinstance(value, (numpy.ndarray, numpy.generic))


def _recorded_method(name: str) -> Callable[..., Any]:
    return functools.partialmethod(_call_method, name)  # type: ignore[return-value]


def _call_method(array: TracedArray, name: str, /, *arguments: Any, **options: Any) -> Any:
    return _call(name, getattr(numpy.ndarray, name), array, *arguments, **options)


class _Selection(NamedTuple):
    """What we know of `x[mask]`, whose length depends on the input.

    Old activation functions are often written as `y[mask] = alpha * y[mask]`. So we also apply each elementwise
    operation to the whole of `x`. An assignment under the same mask is then `where(mask, whole, y)`.
    """

    mask_name: str
    whole: numpy.ndarray


def _apply_to_selections(ufunc: numpy.ufunc, inputs: tuple[Any, ...]) -> _Selection | None:
    selections = [getattr(each, "selection", None) for each in inputs]
    masks = {selection.mask_name for selection in selections if selection}
    if len(masks) != 1 or any(numpy.ndim(each) for each, selection in zip(inputs, selections) if not selection):
        return None
    wholes = [selection.whole if selection else each for each, selection in zip(inputs, selections)]
    with numpy.errstate(all="ignore"):  # The mask may be there to keep out just those values.
        return _Selection(masks.pop(), ufunc(*wholes))


class TracedArray(NamedArray):
    """An array that records what is computed from it. While `graph` is None, it is only a constant."""

    selection: _Selection | None = None
    # If this is a view such as `x[:, 0]`, the array and the index that gave it.
    part_of: tuple[TracedArray, Any] | None = None

    argmax = _recorded_method("argmax")
    argmin = _recorded_method("argmin")
    astype = _recorded_method("astype")
    copy = _recorded_method("copy")
    cumsum = _recorded_method("cumsum")
    dot = _recorded_method("dot")
    fill = _recorded_method("fill")
    flatten = _recorded_method("flatten")
    nonzero = _recorded_method("nonzero")
    put = _recorded_method("put")
    ravel = _recorded_method("ravel")
    repeat = _recorded_method("repeat")
    reshape = _recorded_method("reshape")
    sort = _recorded_method("sort")
    squeeze = _recorded_method("squeeze")
    swapaxes = _recorded_method("swapaxes")
    transpose = _recorded_method("transpose")

    @property
    def T(self) -> TracedArray:
        return self.transpose()

    def __array_finalize__(self, source: object) -> None:
        """NumPy calls this when a method that isn't recorded makes a new array of this one."""
        if isinstance(source, TracedArray) and source.graph:
            self.graph = source.graph
            self.name = source.graph.unsupported("this method of a NumPy array", [source])

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        if function.__name__ in _COMPOSITE:
            return super().__array_function__(function, types, arguments, options)
        return _call(function.__name__, function, *arguments, **options)

    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(each, "creator_node") for each in inputs):
            return NotImplemented  # In `array * variable`, the Variable does the work.
        target = options.get("out", [None])[0]
        operands = plain(inputs)
        if _is_array(target) and not traced_in(target):
            # The graph needs this constant as it is now, and the operation is about to change it.
            inputs = tuple(plain(each).copy() if each is target else each for each in inputs)
        result = getattr(ufunc, method)(*operands, **plain(options))
        graph = _graph_of([inputs, options])
        if graph is None:
            return result if target is None else target
        traced = _record_ufunc(graph, ufunc, method, inputs, options, result)
        if isinstance(target, TracedArray) and isinstance(traced, TracedArray):
            # The operation was in place, as `x -= mean` is.
            name = traced.name
            traced = target
            _record_change(graph, target, name)
        if method == "__call__" and isinstance(traced, TracedArray):
            traced.selection = _apply_to_selections(ufunc, inputs)
        return traced

    def __getitem__(self, index: Any) -> Any:
        result = plain(self)[plain(index)]
        graph = _graph_of([self, index])
        if graph is None:
            return result
        traced = trace(graph, result, indexing.read(graph, self, index, numpy.asanyarray(result)))
        if indexing.is_traced_mask(graph, self, index):
            traced.selection = _Selection(index.name, trace(graph, plain(self).copy(), graph.name_of(self)))
        elif numpy.may_share_memory(result, plain(self)):
            traced.part_of = self, index
        return traced

    def __setitem__(self, index: Any, value: Any) -> None:
        graph = _graph_of([self, index, value])
        if graph is not None:
            selection = getattr(value, "selection", None)
            if selection and graph.knows(index) and selection.mask_name == index.name:
                name = graph.op("Where", index, graph.cast(selection.whole, self.dtype), self)
            else:
                name = indexing.write(graph, self, index, numpy.asanyarray(value))
            _record_change(graph, self, name, plain(self)[plain(index)])
            self.selection = None
        plain(self)[plain(index)] = plain(value)

    def __bool__(self) -> bool:
        self._note_decision()
        return bool(plain(self))

    def __int__(self) -> int:
        self._note_decision()
        return int(plain(self))

    def __index__(self) -> int:
        index = plain(self).__index__()  # NumPy tries this on any index, and expects a TypeError for most.
        self._note_decision()
        return index

    def __float__(self) -> float:
        # A float that goes on into the model is found later, because the graph then changes with the input.
        if self.graph is not None:
            for line in choices_by_current_value():
                _note_decision(self.graph, line)
        return float(plain(self))

    def item(self, *index: Any) -> Any:
        if self.dtype.kind == "f" and self.ndim == 0:
            return float(self)
        self._note_decision()
        return plain(self).item(*index)

    def tolist(self) -> Any:
        self._note_decision()
        return plain(self).tolist()

    def __repr__(self) -> str:
        return repr(plain(self))

    def __str__(self) -> str:
        return str(plain(self))

    def __format__(self, specification: str) -> str:
        return format(plain(self), specification)

    def _note_decision(self) -> None:
        """Note that Python reads this array's values. The graph would hold only what Python then did this time."""
        if self.graph is not None:
            _note_decision(self.graph, current_line())
