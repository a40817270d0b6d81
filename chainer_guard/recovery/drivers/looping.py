"""The guard for a hand-written training loop."""

from __future__ import annotations

import contextlib
import operator
import os
from pathlib import Path
from typing import Any, Generator, Iterator

import chainer

from ..._errors import CheckpointError, GuardError
from ...core.rundir import paths, supervision
from ...diagnostics.watchers import crash
from ..checkpoint.options import BUDGET, EVERY_SECONDS, KEEP, CheckpointOptions
from ..session.healing import Place
from ..session.objects import TrainingObjects
from ..session.session import Session
from ..session.step import Stepper
from ..state.baseline import Roots


def loop(
    steps: int,
    directory: str | os.PathLike[str] | None = None,
    *,
    every: float | tuple[int, str] = EVERY_SECONDS,
    keep: int = KEEP,
    resume: bool | str | os.PathLike[str] | None = True,
    budget: float = BUDGET,
    **objects: Any,
) -> Iterator[int]:
    """Count from 0, or from where an earlier run stopped, up to `steps`, saving and restoring `objects`.

    The variables of the function that holds the loop are saved too.
    `every` is seconds or `(n, "iteration")`. The directory defaults to `result/guard`.
    """
    options = CheckpointOptions(directory, every, keep, resume, objects, budget)
    if options.seconds is None and (callable(every) or options.every[1] != "iteration"):
        raise GuardError(f"every={every!r} needs a Trainer. Give seconds, or (n, 'iteration').", kind="user-error")
    if isinstance(steps, bool) or not hasattr(steps, "__index__") or steps < 0:
        raise GuardError(f"steps={steps!r} can't be used. Give the number of steps.", kind="user-error")
    return _Loop(operator.index(steps), options).run()


class _Loop:
    """The training that `loop` counts: the named objects, and the number of the next step."""

    def __init__(self, length: int, options: CheckpointOptions) -> None:
        self._length = length
        self._objects = dict(options.state)
        self._period = None if options.seconds else options.every[0]
        self._progress = {"step": 0}
        self._optimizers = {name: value for name, value in self._objects.items() if _is_optimizer(value)}
        objects = TrainingObjects(optimizers=list(self._optimizers.values()))
        objects.registered = {name: value for name, value in self._objects.items() if name not in self._optimizers}
        objects.is_stepped_by_caller = True
        self._stepper = Stepper(objects)
        self._session = Session(self, self._stepper, options, paths.default_directory(), supervision.of_process())

    def iteration(self) -> int:
        return self._progress["step"]

    def roots(self) -> Roots:
        models = {name: value for name, value in self._objects.items() if isinstance(value, chainer.Link)}
        named = {id(link) for model in models.values() for link in model.links()}
        models.update({name: each.target for name, each in self._optimizers.items() if id(each.target) not in named})
        iterators = {
            name: value for name, value in self._objects.items() if isinstance(value, chainer.dataset.Iterator)
        }
        return {
            "model": models,
            "optimizer": self._optimizers,
            "iterator": iterators,
            "trigger": {"training": self._length},
            "progress": {"loop": self._progress},
        }

    def observation(self) -> dict[str, Any]:
        """Classifier and its kin keep their loss."""
        return {f"{name}/loss": getattr(model, "loss", None) for name, model in self.roots()["model"].items()}

    def total(self) -> int:
        return self._length

    def load_stock(self, path: Path) -> list[str]:
        raise CheckpointError(f"{path} is not a checkpoint of chainer-guard. `loop` can't resume from stock snapshots.")

    def run(self) -> Generator[int, None, None]:
        session = self._session
        session.open()
        with contextlib.closing(session), crash.armed(session.journal_directory) as recorder:
            session.stop_requests.install()
            first = self.iteration()
            while (step := self.iteration()) < self._length and not session.resumption.is_finished:
                session.between_steps(save=bool(self._period and step > first and step % self._period == 0))
                self._stepper.begin(step)
                try:
                    yield step
                except GeneratorExit as leaving:  # The body raised or used `break`. They look alike from here.
                    session.fail(leaving, Place(step))
                    raise
                self._progress["step"] = step + 1
                recorder.step(step + 1)
            session.finish()


def _is_optimizer(value: Any) -> bool:
    return isinstance(getattr(value, "actual_optimizer", value), chainer.Optimizer)
