"""Finds NaN and infinity before an optimizer can spread them, and the layer that they came from."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterator

import chainer
import numpy

from .._errors import GuardError
from ..checkpoint.state import is_finite

_STATISTICS = ("avg_mean", "avg_var")


class NonFinite(GuardError):
    kind = "non-finite"


class FiniteCheck:
    """Runs after an optimizer's hooks, which may tame a gradient, and before it changes anything."""

    def __init__(self) -> None:
        self.loss: Any = None
        self.refuse = False
        """Fail whatever the values are."""
        self._watched: list[Any] = []

    def attach(self, optimizers: list[Any]) -> None:
        self.loss = None
        for given in optimizers:
            optimizer = vars(given).get("actual_optimizer", given)  # ChainerMN's is a proxy.
            if isinstance(optimizer, chainer.GradientMethod) and "call_hooks" not in vars(optimizer):
                optimizer.call_hooks = functools.partial(self._call_hooks, optimizer)  # type: ignore[method-assign]
                self._watched.append(optimizer)

    def detach(self) -> None:
        while self._watched:
            vars(self._watched.pop()).pop("call_hooks", None)

    def watching(self, loss_func: Callable[..., Any], optimizer: Any) -> Callable[..., Any]:
        # An optimizer of the user's may do more with the loss function than call it, and ranks differ in their loss.
        if optimizer not in self._watched or type(optimizer).update is not chainer.GradientMethod.update:
            return loss_func

        def remembering(*args: Any, **kwargs: Any) -> Any:
            loss = loss_func(*args, **kwargs)
            self.loss = getattr(loss, "raw_array", None)
            return loss

        return remembering

    def _call_hooks(self, optimizer: Any, timing: str = "pre") -> None:
        type(optimizer).call_hooks(optimizer, timing)
        if timing == "pre" and (self.refuse or not all_finite([array for _, _, array in self._arrays(optimizer)])):
            names = {id(link): path for path, link in optimizer.target.namedlinks()}
            bad = ((link, name) for link, name, array in self._arrays(optimizer) if not all_finite([array]))
            found = [name if link is None else name.format(names[id(link)].rstrip("/")) for link, name in bad]
            raise NonFinite(f"NaN or infinity in {found[0] if found else 'a later part of the step'}")

    def _arrays(self, optimizer: Any) -> Iterator[tuple[Any, str, Any]]:
        if self.loss is not None:
            yield None, "the loss", self.loss
        overflow_expected = getattr(optimizer, "_loss_scaling_is_dynamic", False)
        for link in optimizer.target.links():
            own = link.__dict__
            for name in () if overflow_expected else link._params:
                param = own[name]
                if param._grad is not None and param.update_rule is not None and param.update_rule.enabled:
                    yield link, "the gradient of {}/" + name, param._grad
            if link._persistent and "avg_var" in link._persistent and own["avg_var"] is not None:
                yield from ((link, "{}/" + name, own[name]) for name in _STATISTICS if name in own)


def all_finite(arrays: list[Any]) -> bool:
    """With one synchronisation for each GPU among them."""
    flags: dict[int, Any] = {}
    for array in arrays:
        if isinstance(array, numpy.ndarray):
            if not is_finite(array):
                return False
        elif isinstance(array, chainer.backends.cuda.ndarray) and array.dtype.kind == "f":
            with array.device:
                if array.device.id not in flags:
                    flags[array.device.id] = chainer.backends.cuda.cupy.zeros(1, numpy.int32)
                _flag_kernel()(array, flags[array.device.id])
    return not any(flag.get()[0] for flag in flags.values())


@functools.lru_cache(maxsize=None)
def _flag_kernel() -> Any:
    kernel = chainer.backends.cuda.cupy.ElementwiseKernel
    return kernel("T x", "raw int32 flag", "if (!isfinite(x)) flag[0] = 1", "chainer_guard_flag_non_finite")


class FirstBadLayer(chainer.LinkHook):
    """Watches one forward pass. It synchronises at every link, so it is for a retry only."""

    name = "chainer-guard-first-bad-layer"

    def __init__(self, models: list[chainer.Link]) -> None:
        self._paths = {id(link): path for model in models for path, link in model.namedlinks()}
        self.found: str | None = None

    def forward_preprocess(self, args: Any) -> None:
        self._look(args.link, [*args.args, *args.kwargs.values()], "the input of")

    def forward_postprocess(self, args: Any) -> None:
        self._look(args.link, list(args.out) if isinstance(args.out, (tuple, list)) else [args.out], "the output of")

    def _look(self, link: chainer.Link, values: list[Any], what: str) -> None:
        if self.found is None and not all_finite([getattr(value, "raw_array", value) for value in values]):
            self.found = f"{what} {self._paths.get(id(link), 'a link')} ({type(link).__name__})"
