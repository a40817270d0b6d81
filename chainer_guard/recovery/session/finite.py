"""Finds NaN and infinity, and the layer that they came from.

Reading every gradient at every step would slow a healthy run. So the weights are checked only now and then, with
`WeightsCheck`. If they have gone bad, the run goes back to a snapshot, and redoes its steps under a `GradientCheck`,
which stops the guilty step before its optimizer spreads the NaN.

NaN in a gradient that no optimizer has used is no fault, since the script may have noticed it and left out its update.
It may also be gathering gradients for a later update, so snapshots wait while such NaN is there. If it does reach the
weights, the newest snapshot is then from before the guilty batch. Only when a retry has brought the NaN to an optimizer
again are the steps that gathered it taken for faults.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterable

import chainer
import numpy

from ..._errors import GuardError
from ...core.rundir import events
from ..checkpoint.state import is_finite
from ..state.gpu_arrays import HostCopy, by_gpu, flag_non_finite
from ..state.members import links_of
from .objects import TrainingObjects


class NonFinite(GuardError):
    """A step has made NaN or infinity."""

    kind = "non-finite"


class ArraysCheck:
    """Finds whether some arrays are all finite. Making it starts the work on a GPU, and only `passes` waits for it."""

    def __init__(self, arrays: Iterable[object]) -> None:
        self._is_finite_on_host = True
        self._flags: list[HostCopy] = []
        on_gpu = []
        for array in arrays:
            if isinstance(array, numpy.ndarray):
                if not is_finite(array):
                    self._is_finite_on_host = False
                    return
            elif isinstance(array, chainer.backends.cuda.ndarray) and array.dtype.kind == "f":
                on_gpu.append(array)
        self._flags = [flag_non_finite(group) for group in by_gpu(on_gpu)]

    def passes(self) -> bool:
        return self._is_finite_on_host and not any(map(_is_set, self._flags))


def _is_set(flag: HostCopy) -> bool:
    value = flag.get(wait=False)
    if value is None:
        value = flag.get(wait=True)
    return bool(value)


class WeightsCheck(ArraysCheck):
    """Checks all that a bad gradient leaves behind: the weights and BatchNormalization's statistics."""

    def __init__(self, optimizers: list[chainer.Optimizer]) -> None:
        arrays: list[object] = []
        for optimizer in optimizers:
            for link in links_of(optimizer.target):
                arrays += [link.__dict__[name].raw_array for name in link._params]
                if link._persistent:
                    arrays += _gradients_and_statistics(link, with_gradients=False).values()
        super().__init__(arrays)


class GatheredGradients:
    """Watches the gradients that a step leaves in the models which it didn't update.

    Chainer starts every gradient as NaN. So a model counts only once it has been updated, or seen without that NaN.
    """

    def __init__(self, objects: TrainingObjects) -> None:
        self._objects = objects
        self._ids_of_cleared: set[int] = set()
        self.nan_since: int | None = None
        """The iteration since which these gradients are known to have held NaN or infinity."""

    def note_cleared(self) -> None:
        for optimizer in self._objects.optimizers():
            if self._counts(optimizer):
                continue
            is_initialized = all(param.raw_array is not None for param in optimizer.target.params())
            if is_initialized and _has_finite_gradients(optimizer):
                self._ids_of_cleared.add(id(optimizer.target))

    def look(self, iteration: int) -> None:
        """Set `nan_since` after the step that followed this iteration."""
        if self._objects.accumulating():
            self.note_cleared()
        if all(map(_has_finite_gradients, self.optimizers())):
            self.nan_since = None
        elif self.nan_since is None:
            self.nan_since = iteration

    def optimizers(self) -> list[chainer.Optimizer]:
        """Return the optimizers for which the last step has left gradients."""
        gathering = set(map(id, self._objects.accumulating()))
        return [each for each in self._objects.optimizers() if id(each.target) in gathering and self._counts(each)]

    def _counts(self, optimizer: chainer.Optimizer) -> bool:
        return optimizer.t > 0 or id(optimizer.target) in self._ids_of_cleared


def _has_finite_gradients(optimizer: chainer.Optimizer) -> bool:
    arrays: list[object] = []
    for link in links_of(optimizer.target):
        gradients = _gradients_and_statistics(link, with_gradients=True)
        arrays += [gradients.get(name) for name in link._params]
    return ArraysCheck(arrays).passes()


class GradientCheck:
    """Raises NonFinite after an optimizer's hooks, which may tame a gradient, and before it changes anything."""

    def __init__(self) -> None:
        self.loss: object = None
        self._watched: list[chainer.GradientMethod] = []

    def attach(self, optimizers: list[chainer.Optimizer]) -> None:
        self.loss = None
        for given in optimizers:
            optimizer = vars(given).get("actual_optimizer", given)  # ChainerMN's is a proxy.
            if isinstance(optimizer, chainer.GradientMethod) and "call_hooks" not in vars(optimizer):
                optimizer.call_hooks = functools.partial(self._call_hooks, optimizer)  # type: ignore[method-assign]
                self._watched.append(optimizer)

    def detach(self) -> None:
        while self._watched:
            vars(self._watched.pop()).pop("call_hooks", None)

    def watching(self, loss_func: Callable[..., Any], optimizer: chainer.Optimizer) -> Callable[..., Any]:
        """Return a loss function that also tells this check its result."""
        # An optimizer of the user's may do more with the loss function than call it, and ranks differ in their loss.
        if optimizer not in self._watched or type(optimizer).update is not chainer.GradientMethod.update:
            return loss_func

        def remembering(*args: Any, **kwargs: Any) -> Any:
            loss = loss_func(*args, **kwargs)
            self.loss = getattr(loss, "raw_array", None)
            return loss

        return remembering

    def check_gathered(self, optimizers: list[chainer.Optimizer]) -> None:
        """Check the gradients that a step has left for a later update by these optimizers."""
        for optimizer in self._watched:
            if any(optimizer.target is each.target for each in optimizers):
                self._require_finite(optimizer)

    def _call_hooks(self, optimizer: chainer.GradientMethod, timing: str = "pre") -> None:
        type(optimizer).call_hooks(optimizer, timing)
        if timing == "pre":
            self._require_finite(optimizer)

    def _require_finite(self, optimizer: chainer.GradientMethod) -> None:
        with_gradients = not scales_loss_dynamically(optimizer)
        arrays = [] if with_gradients else [self.loss]
        for link in links_of(optimizer.target):
            arrays += _gradients_and_statistics(link, with_gradients).values()
        if not ArraysCheck(arrays).passes():
            raise NonFinite(f"NaN or infinity in {self._culprit(optimizer.target, with_gradients)}")

    def _culprit(self, model: chainer.Link, with_gradients: bool) -> str:
        if not ArraysCheck([self.loss]).passes():
            return "the loss"
        for path, link in model.namedlinks():
            for name, array in sorted(_gradients_and_statistics(link, with_gradients).items()):
                if not ArraysCheck([array]).passes():
                    what = "the gradient of " if name in link._params else ""
                    return f"{what}{path.rstrip('/')}/{name}"
        return "the step"


def scales_loss_dynamically(optimizer: chainer.Optimizer) -> bool:
    """Return whether the optimizer's gradients overflow by design, so that only the loss can show a fault."""
    return bool(getattr(optimizer, "_loss_scaling_is_dynamic", False))


def warn_of_harmless_nan() -> None:
    message = (
        "the loss is NaN or infinite, but its gradients are finite, so training goes on as it would. "
        "Look for a term such as 0 / 0 that adds no gradient."
    )
    events.warning(message, once="non-finite loss")


def _gradients_and_statistics(link: chainer.Link, with_gradients: bool) -> dict[str, object]:
    attributes = link.__dict__
    arrays = {}
    if with_gradients:
        for name in link._params:
            rule = attributes[name].update_rule
            if rule is not None and rule.enabled:
                arrays[name] = attributes[name]._grad
    if "avg_var" in link._persistent:
        arrays.update(avg_mean=attributes.get("avg_mean"), avg_var=attributes["avg_var"])
    return arrays


class FirstBadLayer(chainer.LinkHook):
    """Watches one forward pass. It waits for the GPU at every link, so it is for a retry only."""

    name = "chainer-guard-first-bad-layer"

    def __init__(self, models: list[chainer.Link]) -> None:
        self._paths = {id(link): path for model in models for path, link in model.namedlinks()}
        self.found: str | None = None

    def forward_preprocess(self, args: Any) -> None:
        self._look(args.link, [*args.args, *args.kwargs.values()], "the input of")

    def forward_postprocess(self, args: Any) -> None:
        outputs = args.out if isinstance(args.out, (tuple, list)) else [args.out]
        self._look(args.link, outputs, "the output of")

    def _look(self, link: chainer.Link, values: Iterable[object], what: str) -> None:
        if self.found is None and not ArraysCheck(getattr(value, "raw_array", value) for value in values).passes():
            self.found = f"{what} {self._paths.get(id(link), 'a link')} ({type(link).__name__})"
