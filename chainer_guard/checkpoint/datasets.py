"""What matters of a dataset: a cheap fingerprint, and the generators that it owns."""

from __future__ import annotations

import functools
from typing import Any, Iterator, NamedTuple

import chainer
import numpy
import xxhash

from . import generators
from .kinds import is_stock, is_users, rules_for

_DEPTH = 6
_MOST_MEMBERS = 16


class Survey(NamedTuple):
    dataset: Any
    order: str
    """A digest of the splits and shuffles that the dataset is made of."""
    generators: list[Any]


class Surveys:
    """Looks through each dataset once. No sample is ever loaded."""

    def __init__(self) -> None:
        self._known: dict[int, Survey] = {}

    def of(self, iterator: Any) -> Survey:
        dataset = getattr(iterator, "dataset", None)
        survey = self._known.get(id(iterator))
        if survey is None or survey.dataset is not dataset:
            if len(self._known) > 64:  # A script that makes an iterator each epoch.
                self._known.clear()
            survey = self._known[id(iterator)] = _survey(dataset)
        return survey


def length(dataset: Any) -> int | None:
    return len(dataset) if hasattr(dataset, "__len__") else None


def _survey(dataset: Any) -> Survey:
    digest, found = xxhash.xxh3_64(), {}
    for part in _parts(dataset, _DEPTH, set()):
        if isinstance(part, chainer.datasets.SubDataset):
            digest.update(f"{part._start} {part._finish}".encode())
            if part._order is not None:
                digest.update(numpy.asarray(part._order, numpy.int64).tobytes())
        elif rules_for(type(part)).kind == "generator" and part not in generators.GLOBAL.values():
            found[id(part)] = part
    return Survey(dataset, digest.hexdigest(), list(found.values()))


def _parts(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen or not depth:
        return
    seen.add(id(value))
    yield value
    for member in _members(value):
        yield from _parts(member, depth - 1, seen)


def _members(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, dict)):
        return list(value.values() if isinstance(value, dict) else value) if len(value) <= _MOST_MEMBERS else []
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if hasattr(type(value), "__self__"):
        return [value.__self__]
    if hasattr(type(value), "__closure__"):
        return [*_cell_contents(value), *(value.__defaults__ or ()), *_globals_used(value)]
    if isinstance(value, (chainer.Link, chainer.training.Trainer)):
        return []
    if is_stock(type(value)) or is_users(type(value)) or isinstance(value, chainer.dataset.DatasetMixin):
        loaders = [getattr(type(value), name, None) for name in ("get_example", "__getitem__", "__call__")]
        return [*getattr(value, "__dict__", {}).values(), *(method for method in loaders if not is_stock(method))]
    return []


def _cell_contents(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue


def _globals_used(function: Any) -> list[Any]:
    used = (function.__globals__.get(name) for name in function.__code__.co_names)
    return [value for value in used if rules_for(type(value)).kind == "generator"]


def sample_of(data: Any) -> Any:
    """A few bytes that probably change if a large array or container does."""
    if hasattr(data, "shape"):
        if not isinstance(data, numpy.ndarray) or not data.size:
            return data.shape
        return data.flat[numpy.linspace(0, data.size - 1, 1024, dtype=numpy.intp)].tobytes()
    ends = (id(data[0]), id(data[-1])) if data and not isinstance(data, (dict, set, frozenset)) else ()
    return len(data), ends
