"""Makes a plain function of a model's call: named arrays go in, named arrays come out, and nothing is left changed."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any, Iterator, Sequence

import chainer
import numpy

from .._errors import GuardError
from . import nesting, weights
from .calls import ModelCall
from .graph import Arrays
from .link_state import StateAttribute, is_input, save_links

NEXT_STATE = "next."


class _ScoreLog(chainer.FunctionHook):
    """Keeps the class scores that each cross entropy is given."""

    name = "chainer-guard scores"

    def __init__(self) -> None:
        self.scores: dict[object, numpy.ndarray] = {}

    def forward_preprocess(self, function: object, inputs: Sequence[numpy.ndarray]) -> None:
        if type(function).__name__ in ("SoftmaxCrossEntropy", "SigmoidCrossEntropy"):
            self.scores.setdefault(function, inputs[0])


class ModelFunction:
    """A model's call, which can be repeated with other arrays."""

    def __init__(self, call: ModelCall) -> None:
        self.call = call
        self.models = weights.top_links()
        self.was_on_gpu = any(model.xp is not numpy for model in self.models)
        for model in self.models:
            model.to_device(chainer.backend.CpuDevice())
        self.train = bool(chainer.config.train)
        self._signature = inspect.signature(call.function, follow_wrapped=False)
        self._names = _input_names(call)
        given = nesting.leaves(call.arguments)
        self.inputs = {name: _to_array(given[path]).copy() for path, name in self._names.items()}
        # The attributes to which the last call gave new arrays.
        self.written: list[StateAttribute] = []
        # The attributes to which it gave other plain numbers, such as a counter of steps.
        self.counted: list[StateAttribute] = []
        # If the call gives only its loss, the class scores that went into that loss are the outputs.
        self.returns_loss = False

    def parameter_names(self) -> dict[int, str]:
        """Return the path of each parameter in its model, by the `id` of its array."""
        return {id(each.array): path[1:] for model in self.models for path, each in model.namedparams()}

    def arguments_with_hidden_arrays(self) -> list[str]:
        """Return the paths of the arguments that are objects with arrays in their attributes, apart from `self`."""
        paths = []
        for path, value in nesting.leaves(self.call.arguments).items():
            if path != "self" and not is_input(value) and not isinstance(value, (chainer.Link, chainer.Variable)):
                attributes = nesting.leaves(getattr(value, "__dict__", {}))
                if any(map(is_input, attributes.values())):
                    paths.append(path)
        return paths

    def __call__(self, inputs: Arrays, state: Sequence[StateAttribute] = (), *, rewinds: bool = True) -> Arrays:
        """Call the model. The attributes in `state` are first set from `inputs`, and are returned as more outputs.

        With `rewinds`, the script's variables are first put back to how the export found them.
        """

        def argument(path: str, given: Any) -> Any:
            return _in_place_of(given, inputs[self._names[path]]) if path in self._names else given

        def state_value(path: str, given: Any) -> Any:
            return _in_place_of(given, inputs[path]) if path in inputs else given

        if rewinds:
            self.call.script_state.restore()
        bound = self._signature.bind_partial()
        bound.arguments.update(nesting.replace(self.call.arguments, argument))
        with self._restoring_links(), chainer.using_config("train", self.train), chainer.no_backprop_mode():
            for each in state:
                if each.after is not None or each.attribute in vars(each.link):  # The model may ask `hasattr`.
                    vars(each.link)[each.attribute] = nesting.replace(each.after, state_value, each.name)
            with _ScoreLog() as log:
                outputs = arrays_in(self.call.function(*bound.args, **bound.kwargs), "output")
            self.returns_loss = bool(log.scores) and all(array.ndim == 0 for array in outputs.values())
            if self.returns_loss:
                scores = list(log.scores.values())
                outputs = arrays_in(scores[0] if len(scores) == 1 else scores, "output")
            if not outputs:
                raise GuardError(f"{self.call.name} returns no Variable or array, so there is nothing to export.")
            for each in state:
                if not each.is_constant:
                    outputs.update(arrays_in(vars(each.link).get(each.attribute), NEXT_STATE + each.name))
        return outputs

    @contextlib.contextmanager
    def _restoring_links(self) -> Iterator[None]:
        """Undo what a call does to the links, such as advancing an LSTM or updating running averages."""
        saved = save_links(self.models)
        try:
            yield
        finally:
            self.written = [attribute for each in saved for attribute in each.written()]
            self.counted = [attribute for each in saved for attribute in each.counted()]
            for each in saved:
                each.restore()


def arrays_in(value: Any, name: str) -> Arrays:
    """Return the arrays and the Variables' arrays in a nested value, under names that begin with `name`."""
    leaves = nesting.leaves(value, name)
    numbers = {path: numpy.asarray(leaf) if isinstance(leaf, numpy.number) else leaf for path, leaf in leaves.items()}
    return {path: _to_array(leaf) for path, leaf in numbers.items() if is_input(leaf)}


def _input_names(call: ModelCall) -> dict[str, str]:
    """Return the name of each input in the graph, by its path among the call's arguments."""
    # `Link.__call__` takes `*args` and `**kwargs`, and passes them to `forward`, which has names for them.
    forward = getattr(call.link, "forward", None)
    positional = []
    if call.name.endswith(".__call__") and inspect.ismethod(forward):
        parameters = inspect.signature(forward).parameters.values()
        positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    names = {}
    for path, value in nesting.leaves(call.arguments).items():
        if is_input(value):
            parts = path.split(".")
            if parts[0] == "kwargs" and len(parts) > 1:
                del parts[0]
            elif parts[0] == "args" and parts[1:2] and parts[1].isdigit():
                position = int(parts[1])
                parts[:2] = positional[position : position + 1] or [f"x{position or ''}"]
            if parts[0] == "output":
                parts[0] = "given_output"
            names[path] = ".".join(parts)
    return names


def _to_array(value: Any) -> numpy.ndarray:
    array = chainer.as_array(value)
    return array if isinstance(array, numpy.ndarray) else chainer.backend.CpuDevice().send(array)


def _in_place_of(given: Any, array: numpy.ndarray) -> Any:
    """Return the array in the form in which the script gave its own: as a Variable, or as it is."""
    if not isinstance(given, chainer.Variable):
        return array
    variable = chainer.Variable(array)
    if "_volatile" in vars(given):  # Chainer 1's models often tell the test mode by this flag.
        variable._volatile = given._volatile
    return variable
