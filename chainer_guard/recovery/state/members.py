"""Reads and sets what an object holds, past any methods with which its class would refuse that or do more."""

from __future__ import annotations

import collections
import contextlib
import gc
from typing import Any, Iterable, Iterator

import chainer
import numpy
import xxhash

from ..checkpoint.nodes import child_path
from .kinds import container_base, rules_for

# The `gradient_flags` of an ordinary parameter.
NOT_FROZEN = True, True


def children_of(link: chainer.Link) -> Iterator[tuple[str, chainer.Link]]:
    children = getattr(link, "_children", ())
    if isinstance(children, list):
        return ((str(index), child) for index, child in enumerate(children))
    return ((name, vars(link)[name]) for name in sorted(children))


def links_of(model: chainer.Link) -> list[chainer.Link]:
    """Return the same links as `model.links()`, in a fraction of the time."""
    links = [model]
    for link in links:
        own = link.__dict__
        children = own.get("_children", ())
        links += children if type(children) is list else [own[name] for name in children]
    return links


def own_dict(owner: Any) -> dict[str, Any]:
    """Return an object's dictionary of attributes, or an empty one. Its `__getattr__` isn't asked."""
    if not type(owner).__dictoffset__:
        return {}
    found = object.__getattribute__(owner, "__dict__")
    return found if isinstance(found, dict) else {}


def all_attributes(owner: Any) -> dict[str, Any]:
    """Return a copy of the attributes in an object's dictionary and in its slots."""
    attributes = dict(own_dict(owner))
    for name in rules_for(type(owner)).slots:
        with contextlib.suppress(AttributeError):  # The slot is empty.
            attributes[name] = object.__getattribute__(owner, name)
    return attributes


def attributes_of(owner: Any) -> dict[str, Any]:
    """Return the attributes that may be state. A link's parameters, persistents and children are dealt with apart."""
    rules = rules_for(type(owner))
    left_out = rules.ignored
    if rules.kind == "link":
        left_out = left_out.union(owner._params, owner._persistent, (name for name, _ in children_of(owner)))
    return {key: value for key, value in all_attributes(owner).items() if key not in left_out}


def set_attributes(owner: Any, values: dict[str, Any], removed: Iterable[str] = ()) -> None:
    slots = rules_for(type(owner)).slots
    attributes = own_dict(owner)
    for key in removed:
        if key in slots:
            object.__delattr__(owner, key)
        else:
            attributes.pop(key, None)
    for key, value in values.items():
        if key in slots:
            object.__setattr__(owner, key, value)
        else:
            attributes[key] = value


def gradient_flags(parameter: chainer.Parameter) -> tuple[bool, bool]:
    """Return a parameter's `requires_grad` and its node's. Neither has a setter, so scripts set one or both."""
    return parameter._requires_grad, parameter.node._requires_grad


def set_gradient_flags(parameter: chainer.Parameter, flags: tuple[bool, bool]) -> None:
    parameter._requires_grad, parameter.node._requires_grad = flags


def cells_of(function: Any) -> dict[int, Any]:
    """Return the values in a function's closure, by position."""
    values = {}
    for index, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The variable hasn't been assigned yet.
            values[index] = cell.cell_contents
    return values


def parts_of(link: chainer.Link, path: str) -> Iterator[tuple[str, Any]]:
    """Yield a link's parts with their proper paths, which any other references to them point at."""
    yield path, link
    for name in sorted(link._params):
        yield child_path(path, name), vars(link)[name]
    for name, child in children_of(link):
        yield from parts_of(child, child_path(path, name))


def form_of(link: chainer.Link) -> str:
    """Return a digest of what no checkpoint holds of a link: its classes, and the functions of a `Sequential`."""
    layers = [getattr(layer, "__name__", type(layer).__name__) for layer in vars(link).get("_layers", ())]
    children = [(name, form_of(child)) for name, child in children_of(link)]
    return xxhash.xxh3_64_hexdigest(repr((type(link).__qualname__, layers, children)).encode())


def put_child(link: chainer.Link, name: str, child: chainer.Link) -> None:
    own = vars(link)
    if not isinstance(own["_children"], list):
        own[name] = child
        return
    replaced = own["_children"][int(name)]
    own["_children"][int(name)] = child
    if isinstance(link, chainer.Sequential):
        own["_layers"] = [child if layer is replaced else layer for layer in own["_layers"]]


def remove_child(link: chainer.Link, name: str, child: chainer.Link) -> None:
    if isinstance(link, chainer.ChainList):
        link.remove(child)
    else:
        delattr(link, name)


def keys_of(mapping: dict[Any, Any]) -> list[Any]:
    return list(container_base(type(mapping)).keys(mapping))


def items_of(container: Any) -> list[Any]:
    """Return a container's items. Those of a dictionary are its values, in the order of `keys_of`."""
    if isinstance(container, numpy.ndarray):
        return container.ravel().tolist()
    base = container_base(type(container))
    if isinstance(container, dict):
        return list(base.values(container))
    return list(container if base is None else base.__iter__(container))


def refill(container: Any, items: Any) -> None:
    """Replace the contents of a container. For a dictionary, `items` is a dictionary too."""
    if isinstance(container, numpy.ndarray):
        flat = container.flat
        for item in items:  # One by one, or NumPy would look into them.
            container[flat.coords] = item
            next(flat)
        return
    base = container_base(type(container))
    if isinstance(container, set) and set.__eq__(container, set(items)):
        return  # Filling it anew might change the order in which it gives its items.
    base.clear(container)
    if isinstance(container, dict):
        for key, item in items.items():  # Counter's `update` would add.
            base.__setitem__(container, key, item)
    elif isinstance(container, set):
        base.update(container, items)
    else:
        base.extend(container, items)


def extras_of(container: Any) -> dict[str, Any]:
    """Return the attributes that a subclass of a container has beside its items."""
    return {} if own_dict(container) is container else all_attributes(container)


def iterator_behind_defaults(container: Any) -> Any:
    """Return the iterator of a `defaultdict(itertools.count().__next__)`, and None for any other container."""
    factory = container.default_factory if isinstance(container, collections.defaultdict) else None
    if getattr(factory, "__name__", None) in ("__next__", "next"):
        return getattr(factory, "__self__", None)
    return None


def name_of_factory(container: Any) -> str | None:
    """Return the qualified name of a `defaultdict`'s factory, and None for any other value."""
    if not isinstance(container, collections.defaultdict):
        return None
    return getattr(container.default_factory, "__qualname__", None)


def dict_behind(view: Any) -> dict[Any, Any]:
    """Return the dictionary whose `keys`, `values` or `items` has returned this view."""
    return next(inner for inner in gc.get_referents(view) if isinstance(inner, dict))


def sums_of(summary: chainer.DictSummary) -> dict[str, Any]:
    return {key: (part._x, part._x2, part._n) for key, part in summary._summaries.items()}


def put_sums(summary: chainer.DictSummary, sums: dict[str, Any]) -> None:
    summary._summaries.clear()
    for key, numbers in sums.items():
        part = summary._summaries[key]
        part._x, part._x2, part._n = numbers
