"""Finds what a call changes in the attributes of a model's links, and undoes it."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, NamedTuple

import chainer
import numpy

from . import nesting

# The attributes in which Chainer lists a link's parts.
_REGISTRIES = ("_children", "_layers", "_params", "_persistent")
NUMBERS = (int, float, numpy.integer, numpy.floating)


class StateAttribute(NamedTuple):
    """An attribute in which a link keeps arrays from one call to the next, as `L.LSTM` does in `h` and `c`."""

    link: chainer.Link
    attribute: str
    # Its name among the graph's inputs, such as "state.lstm.h".
    name: str
    before: Any
    after: Any
    # Whether the first call makes it without the input, and later calls only read it. It is then no input or output.
    is_constant: bool = False


class SavedLink:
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
        for attribute, after in self._own().items():
            before = self._attributes.get(attribute)
            if isinstance(after, NUMBERS) and not (isinstance(before, NUMBERS) and before == after):
                yield StateAttribute(self._link, attribute, f"{self._prefix}.{attribute}", before, after)

    def has_changed(self) -> bool:
        """Return whether `restore` would take an attribute back."""
        now = self._own()
        for name, value in self._attributes.items():
            before = nesting.leaves(value)
            after = nesting.leaves(now.get(name))
            is_same = before.keys() == after.keys() and all(before[path] is after[path] for path in before)
            if not is_same and name not in self._link._persistent:
                return True
        return bool([*self.written(), *self.counted()])

    def restore(self) -> None:
        for each in [*self.written(), *self.counted()]:
            if each.attribute not in self._link._persistent:
                del vars(self._link)[each.attribute]
        for name, value in self._attributes.items():
            # Batch normalisation without a given size makes its averages in the first call.
            if value is not None or name not in self._link._persistent:
                vars(self._link)[name] = value
        for array, values in self._averages:
            if not numpy.array_equal(array, values):
                array[...] = values


def save_links(models: Iterable[chainer.Link]) -> list[SavedLink]:
    """Save the attributes of these links and of all their parts."""
    links = {id(link): (path, link) for model in models for path, link in model.namedlinks()}
    return [SavedLink(path, link) for path, link in links.values()]


def is_input(value: object) -> bool:
    """Return whether an argument of the model becomes an input of the exported graph."""
    if isinstance(value, chainer.Variable):
        return value.array is not None and not is_parameter(value)
    return isinstance(value, chainer.get_array_types()) and value.dtype.kind in "biuf"


def is_parameter(value: object) -> bool:
    return isinstance(value, chainer.Parameter)
