"""Restores the old behaviour of updaters, evaluators and extensions."""

from __future__ import annotations

import time
from typing import Any

import chainer

from ...core.patches import Change, Edit, Patch, Stock, add, edit, replace, wrap
from . import script
from .devices import shadow
from .names import defaults
from .snapshots import old_snapshot_names

_SHIFTS = (chainer.training.extensions.ExponentialShift, chainer.training.extensions.LinearShift)


def as_inputs(arrays: Any, volatile: bool = False) -> Any:
    """Return a converter's result as the loss function expects it. Chainer 1 wrapped each array in a Variable."""
    if not script.before(2):
        return arrays
    if isinstance(arrays, tuple):
        return tuple(as_inputs(each, volatile) for each in arrays)
    if isinstance(arrays, dict):
        return {key: as_inputs(each, volatile) for key, each in arrays.items()}
    if isinstance(arrays, chainer.get_array_types()):
        return chainer.Variable(arrays, volatile=volatile)
    return arrays


def extend(stock: Stock, trainer: Any, extension: Any, *arguments: Any, **options: Any) -> None:
    """Add an extension. Chainer 1 called those with `invoke_before_training` once before the first step."""
    before = options.pop("invoke_before_training", None)
    if before is None:
        before = getattr(extension, "invoke_before_training", False)
    # Chainer's own shifts now do by themselves what that call was for.
    if before and script.before(2) and not isinstance(extension, _SHIFTS):
        options["call_before_training"] = True
    earlier = set(trainer._extensions)
    stock(trainer, extension, *arguments, **options)
    for name in trainer._extensions.keys() - earlier:
        # `--resume` loads a snapshot after that call, and so must repeat it.
        trainer._extensions[name].invoke_before_training = options.get("call_before_training", False)


def _get_extension(stock: Stock) -> Stock:
    """Find a snapshot extension under its old name too, as in `trainer.get_extension("snapshot")`."""

    def get_extension(trainer: Any, name: str) -> Any:
        if name not in trainer._extensions:
            current_names = {old: current for current, old in old_snapshot_names(trainer).items()}
            name = current_names.get(name, name)
        return stock(trainer, name)

    return get_extension


def _run(stock: Stock) -> Stock:
    """Chainer 1 made that first call also after the script had loaded a snapshot, to put its learning rate back."""

    def run(trainer: Any, *arguments: Any, **options: Any) -> Any:
        if not trainer.is_before_training:
            trainer._start_at = time.perf_counter()
            for entry in sorted(trainer._extensions.values(), key=lambda entry: -entry.priority):
                if entry.call_before_training:
                    entry.extension(trainer)
        return stock(trainer, *arguments, **options)

    return run


def _initialize_shift(stock: Stock) -> Stock:
    def initialize(shift: Any, trainer: Any) -> None:
        shift._is_initialized = True
        stock(shift, trainer)

    return initialize


def _call_shift(stock: Stock) -> Stock:
    """Chainer 1 had no `initialize`. A shift's first call did that, also where a script made the call itself."""

    def call(shift: Any, trainer: Any) -> None:
        if getattr(shift, "_is_initialized", False):
            stock(shift, trainer)
        else:
            shift.initialize(trainer)

    return call


def make_extension(stock: Stock, *arguments: Any, invoke_before_training: bool = False, **options: Any) -> Stock:
    def decorate(function: Stock) -> Stock:
        vars(function)["invoke_before_training"] = invoke_before_training
        return stock(*arguments, **options)(function)

    return decorate


def snapshot(stock: Stock, *arguments: Any, trigger: object = (1, "epoch"), **options: Any) -> Any:
    """A snapshot took its trigger as an argument."""
    extension = stock(*arguments, **options)
    extension.trigger = trigger
    return extension


def folds(stock: Stock, dataset: Any, n_fold: int | None = None, **options: Any) -> Any:
    """The argument `n_folds` was named `n_fold`."""
    return stock(dataset, **{"n_folds": n_fold, **options})


def patches() -> list[Patch]:
    updater = "chainer.training.updaters.standard_updater:StandardUpdater"
    evaluator = "chainer.training.extensions:Evaluator"
    convert = "convert._call_converter(\n                    self.converter, batch, self.device)"
    first: list[Edit | Change] = [
        edit(
            f"{updater}.update_core",
            "optimizer = self._opt",
            "in_arrays = as_inputs(in_arrays); optimizer = self._opt",
            as_inputs,
        ),
        edit(f"{evaluator}.evaluate", convert, f"as_inputs({convert}, True)", as_inputs),
        wrap("chainer.training:Trainer.run", _run),
        add("chainer.training:Extension.invoke_before_training", lambda: False),
    ]
    for shift in _SHIFTS:
        first.append(wrap(f"chainer.training.extensions:{shift.__name__}.initialize", _initialize_shift))
        first.append(wrap(f"chainer.training.extensions:{shift.__name__}.__call__", _call_shift))
        first.append(replace(f"chainer.training.extensions:{shift.__name__}.invoke_before_training", lambda _: True))
    later = [
        wrap("chainer.training:Trainer.get_extension", _get_extension),
        shadow(f"{updater}.device", ("_device", "_input_device"), as_number=script.before(6)),
        shadow(f"{evaluator}.device", ("device",), as_number=script.before(6)),
        # A subclass might set all that it needed by itself, without calling `__init__`.
        *defaults(updater, auto_new_epoch=False, loss_scale=None, _device=None, _input_device=None),
        *defaults(evaluator, _progress_bar=False),
    ]
    return [Patch("old-chainer-trainer", script.before(2), first), Patch("old-chainer-updaters", True, later)]
