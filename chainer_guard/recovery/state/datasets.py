"""Finds what matters of an iterator's dataset: how it was split, the generators that it owns, and its settings."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import chainer
import numpy
import xxhash

from ..checkpoint import nodes
from . import generators
from .kinds import ATOMS, is_incidental, rules_for
from .members import own_dict
from .references import References

_NOT_DATA = (chainer.Link, chainer.training.Trainer, chainer.training.Updater)


class DatasetSurvey(NamedTuple):
    """What a dataset was made of when it was first seen."""

    dataset: Any
    order: str
    """A digest of the splits and shuffles that the dataset is made of."""
    generators: list[Any]
    """The random generators that loading a sample can reach, other than the global ones."""
    holders: list[tuple[Any, dict[str, Any]]]
    """The objects of the user's classes in it, each with the attributes that it had. Arrays are held weakly."""
    in_step: bool
    """Whether samples are loaded by the step itself, and so see a change to a holder at once."""


class Surveys:
    """Looks through each dataset once. No sample is ever loaded."""

    def __init__(self) -> None:
        self._known: dict[int, DatasetSurvey] = {}

    def of(self, iterator: Any) -> DatasetSurvey:
        dataset = getattr(iterator, "dataset", None)
        survey = self._known.get(id(iterator))
        if survey is None or survey.dataset is not dataset:
            if survey is None:
                weakref.finalize(iterator, _forget, weakref.ref(self), id(iterator)).atexit = False
            survey = self._known[id(iterator)] = survey_of(dataset, in_step=not loads_apart(iterator))
        return survey


def _forget(surveys: weakref.ref[Surveys], key: int) -> None:
    if (alive := surveys()) is not None:
        alive._known.pop(key, None)


def length(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except (TypeError, NotImplementedError, OverflowError):  # It has no end.
        return None


def changed_attributes(survey: DatasetSurvey) -> list[str]:
    """Return the attributes that the run has set in the dataset, other than to open a file or fill a cache."""
    names = set()
    for holder, then in survey.holders:
        for key, value in vars(holder).copy().items():
            old = then.get(key)
            if type(old) is weakref.ref and old() is value:
                continue
            if _is_plain(value):
                is_changed = not (_is_plain(old) and (old is value or value == old))
            else:
                is_changed = old is not None and old is not value and not is_incidental(value)
            if is_changed:
                names.add(key)
    return sorted(names)


def _weakly(value: Any) -> Any:
    return weakref.ref(value) if isinstance(value, numpy.ndarray) else value


def put_dataset(iterator: Any, dataset: Any) -> None:
    iterator.dataset = dataset
    prefetch_loop: Any = vars(iterator).get("_prefetch_loop")  # A stock iterator's gives the dataset to the workers.
    if hasattr(prefetch_loop, "dataset"):
        prefetch_loop.dataset = dataset


def put_settings(survey: DatasetSurvey, settings: dict[str, Any]) -> None:
    """Put back the numbers and texts that the run set on a dataset, which is all that format version 1 kept of it."""
    for index, (holder, then) in enumerate(survey.holders if survey.in_step else ()):
        own = vars(holder)
        own.update({key: value for key, value in then.items() if _is_plain(value) and _is_plain(own.get(key))})
        for key, node in settings.get(str(index), {}).items():
            own[key] = node if type(node) in ATOMS else nodes.decode_scalar(node)


def _is_plain(value: Any) -> bool:
    return type(value) in ATOMS or isinstance(value, (numpy.number, numpy.bool_))


def loads_apart(iterator: Any) -> bool:
    """Return whether an iterator loads its samples in other processes or threads."""
    return hasattr(iterator, "n_processes") or hasattr(iterator, "n_threads")


def references_of(dataset: Any) -> References:
    """Return all that loading a sample can reach, short of the models and the Trainer."""
    return References([dataset], lambda value: () if issubclass(type(value), _NOT_DATA) else None)


def survey_of(dataset: Any, *, in_step: bool = True) -> DatasetSurvey:
    references = references_of(dataset)
    digest = xxhash.xxh3_64()
    holders = []
    for part in references.parts:
        if isinstance(part, chainer.datasets.SubDataset):
            digest.update(f"{part._start} {part._finish}".encode())
            if part._order is not None:
                digest.update(numpy.asarray(part._order, numpy.int64).tobytes())
        elif rules_for(type(part)).may_be_data and type(part).__dictoffset__:
            holders.append((part, {key: _weakly(value) for key, value in vars(part).copy().items()}))
    # The walk doesn't enter a dataset or a sampler of an installed library, which may hold one too.
    reached = [*references.parts, *own_dict(dataset).values(), *references.used]
    found = {id(value): value for value in reached if rules_for(type(value)).kind == "generator"}
    own = [generator for generator in found.values() if generator not in generators.GLOBAL.values()]
    return DatasetSurvey(dataset, digest.hexdigest(), own, holders, in_step)
