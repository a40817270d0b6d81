"""Loads a Caffe model as the script's release did."""

from __future__ import annotations

import sys
from typing import Any

import chainer
import numpy

from ...core.patches import Patch, Stock, add, edit, wrap
from .. import eras
from . import script

_MODULE = "chainer.links.caffe.caffe_function"


def _drawing_initial_weights(init: Stock) -> Stock:
    """Before 3.2, each layer first got random weights, which Caffe's then replaced.

    Those numbers are drawn here too, so that a seeded script gets the same numbers afterwards, such as the noise from
    which a style transfer starts.
    """

    def __init__(function: Any, *arguments: Any, **options: Any) -> None:
        init(function, *arguments, **options)
        if not script.caused(sys._getframe(1)):
            return
        for child in function.children():
            if isinstance(child, (chainer.links.Linear, chainer.links.Convolution2D)):
                numpy.random.normal(size=child.W.size)

    return __init__


def _divides_statistics() -> bool:
    """Caffe keeps a normalisation's statistics as sums, with a factor to divide by. Before 2.1, that was ignored."""
    return eras.of_caller().chainer >= (2, 1)


def _pads_width_alone() -> bool:
    """Before 5, a layer's `pad_w` was ignored unless it had a `pad_h` too."""
    return eras.of_caller().chainer >= (5, 0)


def patches() -> list[Patch]:
    draws = wrap(f"{_MODULE}:CaffeFunction.__init__", _drawing_initial_weights)
    statistics = edit(
        f"{_MODULE}:CaffeFunction._setup_batchnorm",
        "if len(blobs) >= 3:",
        "if len(blobs) >= 3 and _divides_statistics():",
        _divides_statistics,
    )
    padding = edit(
        f"{_MODULE}:_get_pad", "or param.pad_w > 0", "or (param.pad_w > 0 and _pads_width_alone())", _pads_width_alone
    )
    return [
        Patch("old-chainer-caffe-padding", script.before(5), [padding]),
        Patch("old-chainer-caffe-draws", script.before(3, 2), [draws]),
        Patch("old-chainer-caffe-statistics", script.before(2, 1), [statistics]),
        Patch("old-chainer-caffe-available", script.before(2), [add(f"{_MODULE}:available", lambda: True)]),
    ]
