"""Checks for a loss that has exploded, although it is still finite."""

from __future__ import annotations

import math
import re
from typing import Mapping, SupportsFloat

import chainer

from . import user_lines
from .check import MistakeCheck, Watched

# A loss has exploded if it is this many times its first value, in this many samples in a row.
_GROWTH = 1e4
_SAMPLES_IN_A_ROW = 3

# A key with one of these words is a validation's loss, or a sum over many steps.
_NOT_A_STEPS_LOSS = re.compile(r"val|test|sum|acc|total|running|epoch|scale", re.IGNORECASE)


class ExplodedLoss(MistakeCheck):
    """Warns of a loss that stays thousands of times above both 1 and the largest loss of the first step.

    A loss that can be negative, such as a critic's, has no natural size, and neither has one that starts at 0. The
    losses of adversaries swing widely, so a training with several optimizers gets more room.
    """

    name = "exploded-loss"

    def __init__(self, watched: Watched) -> None:
        super().__init__(watched)
        # These stay unread until a loss is large, because reading a value from a GPU waits for it.
        self._first_losses: list[SupportsFloat] = []
        self._high_samples = 0

    def stepped(self, count: int) -> None:
        if count == 1 and not self._first_losses:
            arrays = {key: chainer.as_array(value) for key, value in self.watched.observation().items()}
            scalars = {key: array for key, array in arrays.items() if getattr(array, "ndim", None) == 0}
            self._first_losses = [scalars[key] for key in _losses_among(scalars)]

    def sampled(self, values: Mapping[str, float]) -> None:
        losses = {key: values[key] for key in _losses_among(values) if math.isfinite(values[key])}
        self.is_done = any(value < 0 for value in losses.values())
        if self.is_done or not losses:
            return
        key = max(losses, key=lambda key: losses[key])
        if not self._first_losses:
            self._first_losses = [losses[key]]
        if not self._is_high(losses[key]):
            self._high_samples = 0
            return
        self._high_samples += 1
        if self._high_samples == _SAMPLES_IN_A_ROW:
            classes = "|".join(type(optimizer).__name__ for optimizer in self.watched.gradient_methods())
            self.warn(
                user_lines.mentioning(rf"\b(?:{classes})\("),
                f"{key} has grown from {self._first_loss():.3g} to {losses[key]:.3g}: training has diverged. Lower "
                "the learning rate, scale the inputs, or add the hook chainer.optimizer_hooks.GradientClipping.",
            )

    def _is_high(self, loss: float) -> bool:
        growth = _GROWTH if len(self.watched.optimizers()) == 1 else _GROWTH**2
        return loss > growth and loss > growth * self._first_loss() > 0

    def _first_loss(self) -> float:
        return max(abs(float(each)) for each in self._first_losses)


def _losses_among(reported: Mapping[str, object]) -> list[str]:
    """Return the keys of a training step's whole losses. If there are none, return those of their terms."""
    keys = [key for key in reported if "loss" in str(key) and not _NOT_A_STEPS_LOSS.search(key)]
    whole = [key for key in keys if key.rpartition("/")[2] == "loss"]
    return whole or keys
