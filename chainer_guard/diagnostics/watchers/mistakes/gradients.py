"""Checks for gradients that are never cleared, and for hooks that the loss scale distorts."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Iterator

import chainer
from chainer import optimizer_hooks

from . import user_lines
from .check import FIRST_STEPS, MistakeCheck, Watched

# How many updates in a row must find an old gradient before we warn.
_UNCLEARED_UPDATES = 3

_HOOKS_FOR_UNSCALED_GRADIENTS = (
    optimizer_hooks.GradientClipping,
    optimizer_hooks.GradientHardClipping,
    optimizer_hooks.GradientNoise,
    optimizer_hooks.Lasso,
)


class UnclearedGradients(MistakeCheck):
    """Warns if, over several updates, each backward pass adds to the gradient that the one before has left.

    A parameter is no longer watched once its gradient has been replaced or zeroed, by whatever means. So a script that
    accumulates gradients between updates gets no warning.
    """

    name = "uncleared-gradients"

    def __init__(self, watched: Watched) -> None:
        super().__init__(watched)
        # Each of these goes by the `id` of a parameter.
        self._cleared: set[int] = set()
        # A weak reference to the gradient that the last backward pass left.
        self._last_gradients: dict[int, Callable[[], Any]] = {}
        # The update counts of its optimizer at which a backward pass has reached it.
        self._updates: dict[int, set[int]] = {}

    def before_backward(self) -> None:
        for _, _, parameter in self._suspects():
            key = id(parameter)
            gradient = parameter._grad
            if key not in self._updates:
                self._last_gradients[key] = _weakly(gradient)
            elif gradient is None or gradient is not self._last_gradients[key]() or not gradient.any():
                self._cleared.add(key)

    def after_backward(self) -> None:
        suspects = list(self._suspects())
        self.is_done = not suspects and bool(self._cleared)
        for optimizer, path, parameter in suspects:
            key = id(parameter)
            gradient = parameter._grad
            earlier = self._last_gradients.get(key)
            self._last_gradients[key] = _weakly(gradient)
            was_reached = earlier is not None and gradient is not None and gradient is not earlier()
            if not was_reached:
                continue
            updates = self._updates.setdefault(key, set())
            updates.add(optimizer.t)
            if len(updates) == _UNCLEARED_UPDATES:
                model = type(optimizer.target).__name__
                self.warn(
                    user_lines.running(),
                    f"gradients, such as that of {model}{path}, are not cleared between updates, so each update "
                    "applies all the earlier ones again. Call the model's cleargrads() before this backward().",
                )
                return

    def stepped(self, count: int) -> None:
        self.is_done = count >= FIRST_STEPS

    def _suspects(self) -> Iterator[tuple[chainer.GradientMethod, str, chainer.Parameter]]:
        """Yield each trained parameter that hasn't been seen cleared, with its optimizer and its path."""
        for optimizer in self.watched.gradient_methods():
            for path, parameter in optimizer.target.namedparams(include_uninit=False):
                is_trained = parameter.update_rule is not None and parameter.update_rule.enabled
                if is_trained and id(parameter) not in self._cleared and not parameter._has_chainerx_array:
                    yield optimizer, path, parameter


def _weakly(gradient: object) -> Callable[[], Any]:
    if gradient is None:
        return lambda: None
    return weakref.ref(gradient)


class ScaledHook(MistakeCheck):
    """Warns of a hook that is in the wrong place for loss scaling.

    An optimizer's hooks run before the gradients are divided by the loss scale, and an update rule's hooks run after
    that. WeightDecay is written for the first place, and Chainer's other hooks for the second.
    """

    name = "scaled-hook"

    def stepped(self, count: int) -> None:
        optimizers = self.watched.gradient_methods()
        if count >= FIRST_STEPS or all(optimizer.t for optimizer in optimizers):
            self.is_done = True
            for optimizer in optimizers:
                self._look_at(optimizer)

    def _look_at(self, optimizer: chainer.GradientMethod) -> None:
        parameters = optimizer.target.params(include_uninit=False)
        scaled = [each for each in parameters if each.update_rule and each._loss_scale]
        if not scaled:
            return
        scale = scaled[0]._loss_scale
        is_dynamic = optimizer._loss_scaling_is_dynamic
        if scale == 1 and not is_dynamic:
            return
        factor = "the dynamic loss scale" if is_dynamic else f"the loss scale of {scale:g}"
        # The float32 copy of a parameter has no loss scale.
        rules = [each.update_rule for each in scaled if each.update_rule._fp32_param is None]
        if any(isinstance(hook, optimizer_hooks.WeightDecay) for rule in rules for hook in _hooks(rule)):
            self.warn(
                user_lines.mentioning(r"WeightDecay\("),
                f"WeightDecay on a parameter's update_rule is multiplied by {factor}. "
                "Add it with optimizer.add_hook() instead.",
            )
        for hook in _hooks(optimizer):
            # A limit as large as the scale has probably been multiplied by it already.
            limit = getattr(hook, "threshold", getattr(hook, "upper_bound", 0))
            allows_for_scale = not is_dynamic and limit >= scale
            if isinstance(hook, _HOOKS_FOR_UNSCALED_GRADIENTS) and not allows_for_scale:
                name = type(hook).__name__
                self.warn(
                    user_lines.mentioning(rf"{name}\("),
                    f"{name} sees gradients that are multiplied by {factor}, so its setting is in effect divided by "
                    "that. Use a fixed scale, and multiply the setting by it.",
                )


def _hooks(owner: chainer.Optimizer | chainer.UpdateRule) -> list[object]:
    return list(owner._hookable._pre_update_hooks.values())
