"""Makes a plain function of a model's call: named arrays go in, named arrays come out, and nothing is left changed."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any, Iterator, NamedTuple, Sequence

import chainer
import numpy

from .._errors import GuardError
from . import nesting, weights
from .calls import ModelCall, is_input
from .graph import Arrays

# The attributes in which Chainer lists a link's parts.
_REGISTRIES = ("_children", "_layers", "_params", "_persistent")
NEXT_STATE = "next."
NUMBERS = (int, float, numpy.integer, numpy.floating)


class StateAttribute(NamedTuple):
    """An attribute in which a link keeps arrays from one call to the next, as `L.LSTM` does in `h` and `c`."""

    link: chainer.Link
    attribute: str
    # Its name among the graph's inputs, such as "state.lstm.h".
    name: str
    before: Any
    after: Any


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

    def __call__(self, inputs: Arrays, state: Sequence[StateAttribute] = ()) -> Arrays:
        """Call the model. The attributes in `state` are first set from `inputs`, and are returned as more outputs."""

        def argument(path: str, given: Any) -> Any:
            return _in_place_of(given, inputs[self._names[path]]) if path in self._names else given

        def state_value(path: str, given: Any) -> Any:
            return _in_place_of(given, inputs[path]) if path in inputs else given

        bound = self._signature.bind_partial()
        bound.arguments.update(nesting.replace(self.call.arguments, argument))
        with self._restoring_links(), chainer.using_config("train", self.train), chainer.no_backprop_mode():
            for each in state:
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
                outputs.update(arrays_in(vars(each.link)[each.attribute], NEXT_STATE + each.name))
        return outputs

    @contextlib.contextmanager
    def _restoring_links(self) -> Iterator[None]:
        """Undo what a call does to the links, such as advancing an LSTM or updating running averages."""
        links = {id(link): (path, link) for model in self.models for path, link in model.namedlinks()}
        saved = [_SavedLink(path, link) for path, link in links.values()]
        try:
            yield
        finally:
            self.written = [attribute for each in saved for attribute in each.written()]
            self.counted = [attribute for each in saved for attribute in each.counted()]
            for each in saved:
                each.restore()


class _SavedLink:
    """A link's attributes before a call."""

    def __init__(self, path: str, link: chainer.Link) -> None:
        self._prefix = "state" + path.rstrip("/").replace("/", ".")
        self._link = link
        self._attributes = {name: nesting.replace(value, lambda _, leaf: leaf) for name, value in self._own().items()}
        persistent = [vars(link)[name] for name in link._persistent]
        self._averages = [(array, array.copy()) for array in persistent if isinstance(array, numpy.ndarray)]

    def _own(self) -> dict[str, Any]:
        """Return the attributes, without the layers and parameters, which a first call may add for good."""
        return {
            name: value
            for name, value in vars(self._link).items()
            if name not in _REGISTRIES and not isinstance(value, (chainer.Link, chainer.Parameter))
        }

    def written(self) -> Iterator[StateAttribute]:
        for attribute, after in self._own().items():
            name = f"{self._prefix}.{attribute}"
            before = self._attributes.get(attribute)
            old = nesting.leaves(before)
            is_new = any(is_input(leaf) and leaf is not old.get(path) for path, leaf in nesting.leaves(after).items())
            if is_new and attribute not in self._link._persistent:
                yield StateAttribute(self._link, attribute, name, before, after)

    def counted(self) -> Iterator[StateAttribute]:
        for attribute, before in self._attributes.items():
            after = vars(self._link).get(attribute)
            if isinstance(after, NUMBERS) and not (isinstance(before, NUMBERS) and before == after):
                yield StateAttribute(self._link, attribute, f"{self._prefix}.{attribute}", before, after)

    def restore(self) -> None:
        for each in list(self.written()):
            del vars(self._link)[each.attribute]
        for name, value in self._attributes.items():
            # Batch normalisation without a given size makes its averages in the first call.
            if value is not None or name not in self._link._persistent:
                vars(self._link)[name] = value
        for array, values in self._averages:
            if not numpy.array_equal(array, values):
                array[...] = values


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
