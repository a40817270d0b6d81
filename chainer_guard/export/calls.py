"""Notices the script's first call of its model.

There is no one method to hook. A model may be called as `model(x)` or as `model.forward_one_step(x, state)`, and in
the style of 2015 it is a plain function that calls `model.l1`, `model.l2` and so on. But each of these soon applies a
Chainer function, and at that moment the model's call is on the stack. A frame's arguments may have been reassigned by
then, so a trace function keeps them as each call begins. It keeps the links' attributes and the script's variables
too, since the call may have cleared a flag such as `self.first` before its first function.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import gc
import inspect
import os
import sys
import threading
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable, Iterator, NamedTuple, NoReturn, Sequence

import chainer

from .._errors import GuardError
from . import nesting, weights
from .code_lines import CodeLine, current_line, is_model_file
from .interception import Apply, Variables, intercepting
from .link_state import SavedLink, is_input, is_parameter, save_links
from .script_state import ScriptState

_LOADERS = ("load_npz", "load_hdf5")
_NOT_A_PLAIN_CALL = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# A function that is given arrays more often, and still hasn't called the model, is preparing the data.
_MAX_SAVED_CALLS = 100
_calls_by_code: collections.Counter[CodeType] = collections.Counter()


class ModelCall(NamedTuple):
    """A call that can be made again."""

    # As `--model` takes it, such as "Net.predict".
    name: str
    function: Callable[..., Any]
    # By the names of the function's parameters.
    arguments: dict[str, Any]
    # The link whose method this is. It is None for a plain function.
    link: chainer.Link | None
    line: CodeLine
    # The calls inside this one that could be exported instead.
    inner_names: Sequence[str] = ()
    # The script's function that makes this call, if it was given arrays too.
    outer_name: str | None = None
    # The script's variables as each of our calls finds them.
    script_state: ScriptState = ScriptState()
    # The same as the script's call began, and the names of those that it changed before its first function.
    entry_state: ScriptState = ScriptState()
    set_up_names: Sequence[str] = ()


class _CallEntry:
    """The arguments with which a call began, the attributes of the links among them, and the script's variables.

    It is the frame's local trace function, which does nothing. In that way it lives exactly as long as the frame.
    """

    def __init__(self, frame: FrameType, may_be_exported: bool) -> None:
        self.arguments = dict(frame.f_locals)
        self.saved_links: list[SavedLink] = []
        self.script_state = ScriptState()
        if not may_be_exported or not any(map(is_input, nesting.leaves(self.arguments).values())):
            return
        # A link that is still being built has no `_persistent`.
        links = [each for each in self.arguments.values() if weights.is_link(each) and "_persistent" in vars(each)]
        self.saved_links = save_links(links)
        _calls_by_code[frame.f_code] += 1
        if _calls_by_code[frame.f_code] <= _MAX_SAVED_CALLS:
            self.script_state = ScriptState(frame, self.arguments)

    def __call__(self, frame: FrameType, event: str, argument: object) -> _CallEntry:
        return self


class _RunningCall(NamedTuple):
    """A call on the stack that was given arrays."""

    frame: FrameType
    arguments: dict[str, Any]
    entry: _CallEntry

    @property
    def owner(self) -> object:
        """Return the object whose method this is, or None for a plain function."""
        first = next(iter(self.arguments.values()))
        is_method = "self" in self.arguments or hasattr(type(first), self.frame.f_code.co_name)
        return first if is_method and not is_input(first) else None

    @property
    def link(self) -> chainer.Link | None:
        return self.owner if weights.is_link(self.owner) else None

    @property
    def name(self) -> str:
        function = self.frame.f_code.co_name
        if self.owner is None:
            return function
        return f"{type(self.owner).__name__}.{function}"


class CallWatcher:
    """Hands the first call of the model to `on_call`, which ends the process. `wanted` is the value of `--model`."""

    def __init__(self, wanted: str | None, on_call: Callable[[Callable[[], ModelCall]], NoReturn]) -> None:
        # The calls that were passed over, because they aren't the wanted one.
        self.seen: dict[str, None] = {}
        # The class of a layer that was passed over, because the script has a real network too.
        self.loose_layer: str | None = None
        self._wanted = wanted
        self._on_call = on_call
        self._has_network = False
        self._pid = os.getpid()
        self._interception = contextlib.ExitStack()

    def install(self) -> None:
        self._interception.enter_context(intercepting(self._watching))
        threading.settrace(_keep_arguments)
        sys.settrace(_keep_arguments)

    def _watching(self, stock: Apply) -> Apply:
        def apply(node: chainer.FunctionNode, inputs: Sequence[Any]) -> Variables:
            self._look_at_stack(inputs)
            return stock(node, inputs)

        return apply

    def _look_at_stack(self, inputs: Sequence[Any]) -> None:
        if os.getpid() != self._pid:
            return
        frames = list(_stack())
        calls = list(_calls_with_arrays(frames))
        if not calls:
            return  # The script is only computing something from the weights, such as their norms.
        uses_model = any(call.link is not None for call in calls) or any(map(is_parameter, inputs))
        if not uses_model or _is_warm_up(frames, calls):
            return
        if self._wanted and not any(_is_called(call, self._wanted) for call in calls):
            self.seen.update(dict.fromkeys(call.name for call in calls if not is_layer(call.link)))
            return
        if not self._wanted and self._is_in_loose_layer(calls):
            self.loose_layer = next(type(call.link).__name__ for call in calls if call.link is not None)
            return
        sys.settrace(None)
        self._interception.close()
        self._on_call(lambda: _repeatable(self._choose(calls), calls))

    def _is_in_loose_layer(self, calls: list[_RunningCall]) -> bool:
        """Return whether this is a loose layer beside a real network. Scripts use those to blur or scale an input."""
        links = [call.link for call in calls if call.link is not None]
        if not links or not is_layer(links[0]) or links[0].name is not None:
            return False
        if not self._has_network:
            self._has_network = not all(map(is_layer, weights.top_links()))
        return self._has_network

    def _choose(self, calls: list[_RunningCall]) -> _RunningCall:
        if self._wanted:
            return next(call for call in calls if _is_called(call, self._wanted))
        # A Classifier only adds the loss to its predictor.
        methods = [call for call in calls if call.link is not None and type(call.link) is not chainer.links.Classifier]
        if methods and (not is_layer(methods[0].link) or _is_the_only_layer(methods[0].link)):
            return methods[0]
        # The layers are called one by one. A function that is handed a layer is only a helper of the one that does so.
        for call in reversed(calls):
            if call.link is None and not any(map(is_layer, call.arguments.values())):
                return call
        for frame in _stack():
            if is_model_file(frame.f_code.co_filename) and _is_method_of_link(frame):
                raise GuardError(
                    f"the model's {frame.f_code.co_name}(), which is running at {current_line()}, was given no NumPy "
                    "array or Variable, and ONNX needs one as its input. Name a script that passes the input as one."
                )
        raise GuardError(
            f"{current_line()} calls the model's layers one by one, outside any function that is given the input. "
            "Put those lines in a function that takes arrays and returns the result."
        )


def _keep_arguments(frame: FrameType, event: str, argument: object) -> _CallEntry | None:
    code = frame.f_code
    is_method = code.co_varnames[:1] == ("self",)
    if code.co_flags & _NOT_A_PLAIN_CALL or not code.co_flags & inspect.CO_OPTIMIZED:
        return None
    if is_model_file(code.co_filename) or (is_method and _is_method_of_link(frame)):
        frame.f_trace_lines = False
        # Chainer's own methods, such as `__setattr__`, are given arrays too, and many are called as a model is built.
        may_be_exported = code.co_name == "__call__" or (is_model_file(code.co_filename) and code.co_name != "__init__")
        return _CallEntry(frame, may_be_exported)
    return None


def _is_method_of_link(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_argcount > 0 and weights.is_link(frame.f_locals.get(code.co_varnames[0]))


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _calls_with_arrays(frames: list[FrameType]) -> Iterator[_RunningCall]:
    """Yield the calls that were given an array, outermost first."""
    for frame in reversed(frames):
        if isinstance(frame.f_trace, _CallEntry):
            names = _parameter_names(frame)
            arguments = {name: frame.f_trace.arguments[name] for name in names}
            if any(map(is_input, nesting.leaves(arguments).values())):
                yield _RunningCall(frame, arguments, frame.f_trace)


def _parameter_names(frame: FrameType) -> list[str]:
    names, star, double_star = inspect.getargs(frame.f_code)
    return [name for name in [*names, star, double_star] if name is not None]


def is_layer(value: object) -> bool:
    """Return whether this is one of Chainer's own layers, rather than a whole network."""
    module = type(value).__module__
    return module.startswith("chainer.links.") and not module.startswith(("chainer.links.model", "chainer.links.caffe"))


def _is_the_only_layer(layer: chainer.Link) -> bool:
    own = set(map(id, layer.params()))
    return all(id(parameter) in own for model in weights.top_links() for parameter in model.params())


def _is_called(call: _RunningCall, wanted: str) -> bool:
    if call.name == wanted:
        return True
    return call.owner is not None and wanted in [cls.__name__ for cls in type(call.owner).__mro__]


def _is_warm_up(frames: list[FrameType], calls: list[_RunningCall]) -> bool:
    """Return whether this call only gives the layers their sizes, before the script loads the weights."""
    own_frames = [frame for frame in frames if is_model_file(frame.f_code.co_filename)]
    for frame in own_frames:
        if frame.f_code.co_name == "__init__" and _is_method_of_link(frame):
            return True
    links = [call.link for call in calls if call.link is not None]
    if not links or not weights.are_initial(links[0].params()):
        return False
    return any(_last_load(frame.f_code) > frame.f_lasti for frame in own_frames)


@functools.lru_cache(maxsize=None)
def _last_load(code: CodeType) -> int:
    """Return the offset of the last instruction that names one of Chainer's loaders, or -1."""
    return max((each.offset for each in dis.get_instructions(code) if each.argval in _LOADERS), default=-1)


def _repeatable(call: _RunningCall, calls: list[_RunningCall]) -> ModelCall:
    """Undo what the call has done to the links so far, and return what is needed to make it again."""
    position = [each.frame for each in calls].index(call.frame)
    has_changed_links = False
    for running in reversed(calls[position:]):
        for link in running.entry.saved_links:
            has_changed_links |= link.has_changed()
            link.restore()
    outer_names = [each.name for each in calls[:position] if each.link is None]
    outer_name = outer_names[-1] if outer_names else None
    inner = calls[position + 1 :]
    inner_names = [each.name for each in inner if each.link is not None and not is_layer(each.link)]
    caller = call.frame.f_back
    while caller is not None and not is_model_file(caller.f_code.co_filename):
        caller = caller.f_back
    line = CodeLine(caller.f_code.co_filename, caller.f_lineno) if caller else current_line()
    function = _function_of(call.frame)
    repeatable = ModelCall(call.name, function, call.arguments, call.link, line, inner_names, outer_name)
    entry_state = call.entry.script_state
    entry_state.add_closure(function, call.entry.arguments)
    # If the links have gone back to the call's beginning, the rest must go there too.
    if has_changed_links or not entry_state.may_restore_in_part():
        entry_state.restore()
        return repeatable._replace(script_state=entry_state)
    present_state = ScriptState(call.frame, call.entry.arguments)
    present_state.add_closure(function, call.frame.f_locals)
    return repeatable._replace(
        script_state=present_state, entry_state=entry_state, set_up_names=entry_state.changed_variables()
    )


def _function_of(frame: FrameType) -> FunctionType:
    """Return the function that a frame runs. Several closures may share its code."""
    code = frame.f_code
    functions = [each for each in gc.get_referrers(code) if isinstance(each, FunctionType) and each.__code__ is code]
    for function in functions:
        cells = zip(code.co_freevars, function.__closure__ or ())
        if all(name not in frame.f_locals or cell.cell_contents is frame.f_locals[name] for name, cell in cells):
            return function
    return functions[0]
