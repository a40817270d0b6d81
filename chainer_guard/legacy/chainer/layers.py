"""Makes and calls Chainer's own links as the old releases did. `signatures` says which link goes through what."""

from __future__ import annotations

from typing import Any

import chainer

from ...core.patches import Stock
from ...core.rundir import events
from . import order, script
from .functions import configured, default_eps
from .initializers import with_wscale


def with_attributes(init: Stock, link: Any, *arguments: Any, **options: Any) -> None:
    """Make a link or a function. The arguments that are gone become attributes, which subclasses read."""
    kept = {name: options.pop(name) for name in ("use_cudnn", "deterministic", "train", "wscale") if name in options}
    init(link, *arguments, **options)
    vars(link).update(kept)
    if isinstance(getattr(link, "W", None), chainer.Parameter) and link.W.array is None:
        order.move_to_end(link, "W")
    if kept.get("deterministic"):
        chainer.global_config.cudnn_deterministic = True


def weighted(init: Stock, link: Any, *arguments: Any, bias: Any = None, **options: Any) -> None:
    """Make a link that took `wscale` and `bias`."""
    options["initialW"] = with_wscale(options.get("initialW"), options.get("wscale", 1))
    if bias is not None and options.get("initial_bias") is None:
        options["initial_bias"] = bias
    with_attributes(init, link, *arguments, **options)


def deconvolution(
    init: Stock, link: Any, in_channels: int | None, out_channels: int, *rest: Any, **options: Any
) -> None:
    if script.before(1, 9) and in_channels:  # The fan-in went by the input's channels, and now goes by the output's.
        options["wscale"] = options.get("wscale", 1) * (out_channels / in_channels) ** 0.5
    weighted(init, link, in_channels, out_channels, *rest, **options)


def mlp_convolution(init: Stock, link: Any, *arguments: Any, **options: Any) -> None:
    options["conv_init"] = with_wscale(options.get("conv_init"), options.get("wscale", 1))
    with_attributes(init, link, *arguments, **options)


def bilinear(init: Stock, link: Any, left_size: int, right_size: int, out_size: int, **options: Any) -> None:
    """Each weight had a fan-in of its own."""
    normal = chainer.initializers.Normal
    if options.get("initialW") is None:
        options["initialW"] = normal((left_size * right_size * out_size) ** -0.5)
    if options.get("initial_bias") is None:
        options["initial_bias"] = normal(left_size**-0.5), normal(right_size**-0.5), 0
    init(link, left_size, right_size, out_size, **options)


def n_dimensional(init: Stock, link: Any, *arguments: Any, **options: Any) -> None:
    """An N-dimensional convolution had a bias only if it was given a value to start from."""
    if script.before(2):
        options.setdefault("nobias", options.get("initial_bias") is None)
    with_attributes(init, link, *arguments, **options)


def lstm(init: Stock, link: Any, *arguments: Any, **options: Any) -> None:
    """The forget gate's bias started at 0, not at 1."""
    options.setdefault("forget_bias_init", 0)
    if not script.before(1, 9):
        init(link, *arguments, **options)
        return
    # Each matrix was drawn whole, and is now drawn gate by gate.
    init(link, *arguments, **{**options, "upward_init": 0, "lateral_init": 0})
    for part in (link.upward, link.lateral):
        chainer.initializers.LeCunNormal()(part.W.array)


def recurrent(init: Stock, link: Any, *arguments: Any, **options: Any) -> None:
    if not script.before(2) and script.before(4) and len(arguments) > 3:  # Chainer 3 had initializers in this place.
        given = [options.pop("use_cudnn")] if "use_cudnn" in options else arguments[4:]
        if not any(isinstance(each, bool) for each in given):
            options.update(zip(("initialW", "initial_bias"), given))
        arguments = arguments[:4]
    with_attributes(init, link, *arguments, **options)


def batch_normalization(init: Stock, link: Any, *arguments: Any, **options: Any) -> None:
    if len(arguments) < 3:
        options.setdefault("eps", default_eps())
    if script.before(5):
        options.setdefault("initial_avg_var", 0)
    with_attributes(init, link, *arguments, **options)


def renormalization(init: Stock, link: Any, *arguments: Any, **options: Any) -> None:
    if options.pop("freeze_running_statistics", False):
        events.warning("BatchRenormalization can no longer freeze its statistics: they are updated.", once="freeze")
    if script.before(5):
        options.setdefault("initial_avg_var", 0)
    init(link, *arguments, **options)


def normalizing(forward: Stock, link: Any, x: Any, **options: Any) -> chainer.Variable:
    """Call a BatchNormalization.

    Before 1.15, fine-tuning overruled `test`. Before 1.8, it also weighted the batches the other way round.
    """
    if options.get("finetune") and script.before(1, 15):
        options["test"] = False
        if script.before(1, 8):
            link.N += 1
            usual = link.decay
            link.decay = 1 / link.N
            try:
                return configured(forward, link, x, test=False)
            finally:
                link.decay = usual
    return configured(forward, link, x, **options)


def normalizing_layer(forward: Stock, link: Any, x: Any) -> chainer.Variable:
    """Call a LayerNormalization. It added eps to the standard deviation, and now adds it to the variance."""
    functions = chainer.functions
    if link.gamma.array is None:
        link._initialize_params(x.size // len(x))
    size = x.shape[1]
    centred = x - functions.sum(x, axis=1)[:, None] / size
    deviation = functions.sqrt(functions.sum(functions.square(centred), axis=1) / size)
    normalized = centred / (deviation[:, None] + link.eps)
    return functions.bias(functions.scale(normalized, link.gamma), link.beta)


def in_own_mode(forward: Stock, link: Any, x: Any, test: bool | None = None) -> chainer.Variable:
    """Call a link whose attribute `train` was its mode, unless the call said otherwise."""
    if test is None:
        return configured(forward, link, x, train=getattr(link, "train", True))
    return configured(forward, link, x, test=test)


class GRU(chainer.links.StatelessGRU):
    """Chainer 1's GRU, which had no state, and took the output's size first."""

    def __init__(self, n_units: int, n_inputs: int | None = None, *arguments: Any, **options: Any) -> None:
        if n_inputs is None:
            n_inputs = n_units
        super().__init__(n_inputs, n_units, *arguments, **options)
