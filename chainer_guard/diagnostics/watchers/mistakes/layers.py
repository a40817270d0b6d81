"""Checks for a layer that is used but never trained."""

from __future__ import annotations

import math
import re
from typing import Iterable, Iterator, NamedTuple, Union

import chainer
import numpy
from chainer import initializers

from . import user_lines
from .check import FIRST_STEPS, MistakeCheck, Watched

_Part = Union[chainer.Link, chainer.Parameter]

# An attribute with such a name is meant to stay untrained.
_DELIBERATE = re.compile(r"target|teacher|frozen|freeze|fixed|pretrain|random|(?<![a-z])ema(?![a-z])", re.IGNORECASE)
# How many of a parameter's values are read.
_SAMPLED_VALUES = 4096
# A GAN may update one of its networks only every few steps. We wait this long for every optimizer's first update.
_STEPS_FOR_ALL_OPTIMIZERS = 10
# The weights are read twice, this many steps apart.
_STEPS_BETWEEN_READINGS = 2


class _Attribute(NamedTuple):
    """An attribute of a link that holds parameters with no update rule."""

    owner: chainer.Link
    name: str
    parts: list[_Part]

    def parameters(self) -> list[chainer.Parameter]:
        return [parameter for part in self.parts for parameter in _parameters(part)]

    def read_values(self) -> list[numpy.ndarray]:
        """Return a copy of the first values of each parameter."""
        to_host = chainer.backend.CpuDevice().send
        return [numpy.array(to_host(each.raw_array.reshape(-1)[:_SAMPLED_VALUES]), float) for each in self.parameters()]


class UntrainedLayer(MistakeCheck):
    """Warns of a part of the model that gets gradients, has no optimizer, and still has its first random weights.

    Leaving a network out of `init_scope` is also a way to freeze it. But then its weights have been loaded or copied.
    """

    name = "untrained-layer"

    def __init__(self, watched: Watched) -> None:
        super().__init__(watched)
        self._trained_links: list[chainer.Link] = []
        self._first_readings: list[tuple[_Attribute, list[numpy.ndarray]]] = []
        self._second_reading_due: int | None = None

    def stepped(self, count: int) -> None:
        self.is_done = count >= FIRST_STEPS
        if self._second_reading_due is None:
            self._find_suspects(count)
        elif count >= self._second_reading_due:
            self.is_done = True
            mistaken = [attribute for attribute, before in self._first_readings if self._is_mistake(attribute, before)]
            if mistaken:
                self._warn_of(mistaken)

    def _find_suspects(self, count: int) -> None:
        optimizers = self.watched.gradient_methods()
        have_updated = [bool(each.t) for each in optimizers]
        if not any(have_updated) or (count < _STEPS_FOR_ALL_OPTIMIZERS and not all(have_updated)):
            return
        self._trained_links = [link for each in optimizers for link in each.target.links()]
        self._first_readings = [(each, each.read_values()) for each in _without_update_rules(self._trained_links)]
        self._second_reading_due = count + _STEPS_BETWEEN_READINGS
        self.is_done = not self._first_readings

    def _is_mistake(self, attribute: _Attribute, before: list[numpy.ndarray]) -> bool:
        parameters = attribute.parameters()
        now = attribute.read_values()
        is_used = any(each._grad_var is not None for each in parameters)
        is_trained = any(each.update_rule for each in parameters) or not all(map(numpy.array_equal, before, now))
        if not is_used or is_trained:
            return False
        if any(_is_twin(part, link) for part in attribute.parts for link in self._trained_links):
            return False
        verdicts = list(map(_looks_initial, parameters, now))
        return True in verdicts and False not in verdicts

    def _warn_of(self, mistaken: list[_Attribute]) -> None:
        names = ", ".join(dict.fromkeys(f"{type(each.owner).__name__}.{each.name}" for each in mistaken))
        owner, name, _ = mistaken[0]
        if name in owner._params or name in getattr(owner, "_children", ()):
            why = "it was added after optimizer.setup(). Call setup() once the model is whole."
        elif isinstance(vars(owner)[name], (list, tuple, dict)):
            why = (
                "Chainer doesn't look into a list or a dict. Use a chainer.ChainList, inside `with self.init_scope():`."
            )
        else:
            why = "it isn't registered, so it isn't saved either. Assign it inside `with self.init_scope():`."
        self.warn(user_lines.assigning(owner, name), f"the model uses {names} but never trains it: {why}")


def _without_update_rules(links: list[chainer.Link]) -> Iterator[_Attribute]:
    for link in links:
        for name, value in vars(link).items():
            if name in ("_children", "_layers") or _DELIBERATE.search(name):
                continue
            parts = [each for each in _contents(value) if isinstance(each, (chainer.Link, chainer.Parameter))]
            attribute = _Attribute(link, name, parts)
            parameters = attribute.parameters()
            if parameters and all(each.update_rule is None for each in parameters):
                yield attribute


def _contents(value: object) -> Iterable[object]:
    """Return the items of a plain container, or else the value itself. A ChainList is a sequence too, but not plain."""
    if type(value) is dict:
        return value.values()
    if type(value) is list or type(value) is tuple:
        return value
    return [value]


def _parameters(part: _Part) -> list[chainer.Parameter]:
    every = part.params() if isinstance(part, chainer.Link) else [part]
    return [parameter for parameter in every if parameter.raw_array is not None]


def _is_twin(part: _Part, trained: chainer.Link) -> bool:
    """Return whether the part is a second instance of a network that is trained, as a target network is."""
    if type(part) is not type(trained) or not isinstance(part, (chainer.Chain, chainer.ChainList)):
        return False
    own_shapes = [each.shape for each in _parameters(part)]
    others = _parameters(trained)
    return own_shapes == [each.shape for each in others] and any(each.update_rule for each in others)


def _looks_initial(parameter: chainer.Parameter, values: numpy.ndarray) -> bool | None:
    """Return whether the parameter's initializer could have made these values, or None if that can't be told."""
    initializer = parameter.initializer
    was_given_an_array = numpy.ndim(getattr(initializer, "fill_value", 0)) > 0
    if not values.size or was_given_an_array:
        return False
    if parameter.ndim <= 1 and isinstance(initializer, initializers.constant._Constant):
        # An LSTM sets the bias of its forget gate to 1.
        return bool(numpy.isin(values, [0, 1, initializer.fill_value]).all())
    if isinstance(initializer, initializers.Normal):
        expected_deviation = initializer.scale
    elif isinstance(initializer, (initializers.LeCunNormal, initializers.HeNormal)) and parameter.ndim > 1:
        gain = 2 if isinstance(initializer, initializers.HeNormal) else 1
        expected_deviation = initializer.scale * math.sqrt(gain * parameter.shape[0] / parameter.size)
    else:
        return None
    # A filter that is set by hand has few different values.
    is_varied = len(numpy.unique(values)) > values.size / 4
    deviation = math.sqrt(numpy.mean(values**2))
    sampling_error = 3 * expected_deviation / math.sqrt(values.size)
    return bool(is_varied and abs(deviation - expected_deviation) <= sampling_error)
