"""The base class of the checks for silent mistakes."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple

import chainer

from . import reporting

# A check gives up if it hasn't decided after this many steps, unless it is waiting for an evaluation.
FIRST_STEPS = 100


class Watched(NamedTuple):
    """The training that the checks look at."""

    optimizers: Callable[[], list[chainer.Optimizer]]
    observation: Callable[[], Mapping[str, Any]]
    trainer: chainer.training.Trainer | None

    def gradient_methods(self) -> list[chainer.GradientMethod]:
        """Return the optimizers that have a model, and update it from its gradients."""
        # ChainerMN's optimizer is a proxy for the real one.
        unwrapped = (vars(each).get("actual_optimizer", each) for each in self.optimizers())
        return [each for each in unwrapped if isinstance(each, chainer.GradientMethod) and each.target is not None]


class MistakeCheck:
    """Looks for one mistake, and changes nothing.

    A subclass overrides the methods for the events that it needs. It hears of those until it sets `is_done`.
    """

    # Its name in CHAINER_GUARD_WARN.
    name: str

    def __init__(self, watched: Watched) -> None:
        self.watched = watched
        self.is_done = False

    def warn(self, prefix: str, message: str) -> None:
        """Tell the user of the mistake, and end this check."""
        self.is_done = True
        reporting.warn(self.name, prefix, message)

    def started(self) -> None:
        """The first step is about to run. In an unedited loop, it has just run."""

    def stepped(self, count: int) -> None:
        """A step and its extensions have run. `count` is the number of steps since the start."""

    def sampled(self, values: Mapping[str, float]) -> None:
        """Reported values have been read for the journal."""

    def before_backward(self) -> None:
        """A backward pass begins."""

    def after_backward(self) -> None:
        """A backward pass has left its gradients in the parameters."""

    def used_training_mode(self, x: object) -> None:
        """Dropout or batch normalisation is applied to `x` in training mode."""

    def scored(self, score: chainer.Variable, labels: object) -> None:
        """A common loss or accuracy has been computed."""
