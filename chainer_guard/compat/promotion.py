"""NumPy 2 promotes scalars differently (NEP 50). These patches give Chainer back the arithmetic it was written for.

Before, a Python number and a NumPy scalar gave a 64-bit result; now they give the scalar's dtype, which can overflow.
Before, a NumPy scalar left an array's dtype alone; now a float64 scalar makes a float32 array float64.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy

from .patches import Change, Edit

_WIDE = {"f": numpy.float64, "i": numpy.int64, "u": numpy.int64, "b": numpy.int64}


def _wide(value: Any) -> Any:
    """A NumPy scalar in 64 bits. Anything else as it is."""
    if isinstance(value, (numpy.generic, numpy.ndarray)) and not value.ndim and value.dtype.kind in _WIDE:
        return _WIDE[value.dtype.kind](value)
    return value


def _weak(value: Any) -> Any:
    """A NumPy scalar as a Python number, which takes on the dtype of the array it meets. Anything else as it is."""
    if isinstance(value, (numpy.generic, numpy.ndarray)) and not value.ndim:
        return value.item()
    return value


def _edit(function: str, old: str, new: str) -> Edit:
    module, _, name = function.partition(":")
    return Edit(f"chainer.{module}", name, old, new, uses=(_wide, _weak))


def keep_hyperparameters_weak(optimizer: ModuleType) -> None:
    """StepShift, and any schedule that calls NumPy, would otherwise turn every update into float64 arithmetic."""

    def set_attribute(self: object, name: str, value: object) -> None:
        object.__setattr__(self, name, value.item() if isinstance(value, numpy.number) else value)

    optimizer.Hyperparameter.__setattr__ = set_attribute


_CLIPPING = "optimizer_hooks.gradient_clipping"
_LARS = "optimizer_hooks.gradient_lars:GradientLARS.__call__"

PATCHES: dict[str, list[Edit | Change]] = {
    "hyperparameters": [Change("chainer.optimizer", keep_hyperparameters_weak)],
    "reported-means": [
        _edit(
            "reporter:Summary.add",
            "self._x += weight * value",
            "value, weight = _wide(value), _wide(weight); self._x += weight * value",
        ),
    ],
    "gradient-clipping": [
        _edit(f"{_CLIPPING}:_sum_sqnorm_grads", "g.dot(g)", "_wide(g.dot(g))"),
        _edit(f"{_CLIPPING}:GradientClipping.__call__", "*= rate", "*= _weak(rate)"),
    ],
    "gradient-lars": [
        _edit(_LARS, "xp.linalg.norm(p)", "_wide(xp.linalg.norm(p))"),
        _edit(_LARS, "xp.linalg.norm(g)", "_wide(xp.linalg.norm(g))"),
        _edit(_LARS, "  g *= rate\n", "  g *= _weak(rate)\n"),
    ],
}
