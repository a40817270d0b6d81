"""Restores the gradients that the old releases gave where a function has a kink, or where their formula was another.

A kink is met more often than it may seem: padding, dropout and ReLU all give exact zeros.
"""

from __future__ import annotations

from typing import Any

import chainer

from ...core.patches import Patch, Stock, edit, wrap
from .. import eras
from . import script


def _passing_at_zero(init: Stock) -> Stock:
    """`leaky_relu` had a gradient of 1 at zero. Now it has the slope there."""

    def __init__(node: Any, cond: Any, slope: float) -> None:
        release = eras.of_caller().chainer
        # Since Chainer 2, `cond` is the output, which a slope of 0 makes zero for negative inputs too.
        if release < (5, 2) and (slope or release >= (2, 0)):
            with chainer.using_device(chainer.backend.get_device_from_array(cond)):
                cond = cond + (cond == 0)
        init(node, cond, slope)

    return __init__


def _stopping_at_bounds(init: Stock) -> Stock:
    """`clip` had a gradient of 0 at its bounds. Now it has 1 there."""

    def __init__(node: Any, x: Any, x_min: float | None, x_max: float | None) -> None:
        init(node, x, x_min, x_max)
        if eras.of_caller().chainer < (6, 0) and x_min is not None and x_max is not None:
            node.cond = (x_min < x) * (x < x_max)

    return __init__


def _variance_in_gradient(variance: chainer.Variable, eps: float) -> chainer.Variable:
    """The gradient of `layer_normalization` divided by the variance without eps. A zero keeps eps, and gives no NaN."""
    if eras.of_caller().chainer >= (5, 0):
        return variance + eps
    return variance + (variance.array == 0).astype(variance.dtype) * eps


def _least_distance() -> float:
    """Return the least distance by which the gradient of `contrastive` divides."""
    if eras.of_caller().chainer < (5, 0):
        return 1e-8
    return 1e-7


def _marks_recomputation() -> bool:
    """Before 5.3, a BatchNormalization inside `forget` updated its statistics again during the backward pass."""
    return eras.of_caller().chainer >= (5, 3)


def patches() -> list[Patch]:
    leaky_relu = wrap("chainer.functions.activation.leaky_relu:_LeakyReLUGrad.__init__", _passing_at_zero)
    clip = wrap("chainer.functions.math.clip:ClipGrad.__init__", _stopping_at_bounds)
    normalization = edit(
        "chainer.functions.normalization.layer_normalization:LayerNormalization.backward",
        "(var + self.eps)",
        "_variance_in_gradient(var, self.eps)",
        _variance_in_gradient,
    )
    contrastive = edit(
        "chainer.functions.loss.contrastive:Contrastive.backward",
        "else 1e-7",
        "else _least_distance()",
        _least_distance,
    )
    forget = edit(
        "chainer.functions.util.forget:Forget.backward",
        "'in_recomputing', True",
        "'in_recomputing', _marks_recomputation()",
        _marks_recomputation,
    )
    return [
        Patch("old-chainer-contrastive", script.before(5), [contrastive]),
        Patch("old-chainer-forget", script.before(5, 3), [forget]),
        Patch("old-chainer-leaky-relu", script.before(5, 2), [leaky_relu]),
        Patch("old-chainer-clip", script.before(6), [clip]),
        Patch("old-chainer-layer-normalization", script.before(5), [normalization]),
    ]
