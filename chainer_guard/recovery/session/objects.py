"""The live objects of one training."""

from __future__ import annotations

import contextlib
import inspect
import sys
from types import SimpleNamespace
from typing import Any, Iterable

import chainer
import numpy

from ...core.source.ownership import is_own_module, own_frames
from ...diagnostics.faults.context import context_alive
from ...diagnostics.watchers.errors import warn_on_error
from ..state import generators
from ..state.baseline import REGISTERED, Roots, values_of
from ..state.gpu_random import GpuRandom
from ..state.kinds import is_users
from ..state.libraries import LIBRARIES, LibraryGlobals
from ..state.references import References
from ..state.scopes import (
    SCRIPT,
    Scope,
    ScopeNumbers,
    find_scopes,
    hooks_in_force,
    module_of,
    reached_from,
    running_scope,
)
from ..state.variables import drop_copy
from .job import ranks_of
from .ranks import Ranks
from .repeatability import Repeatability


class TrainingObjects:
    """The optimizers of an updater or a loop, their models, and whatever else a step may change."""

    def __init__(
        self, updater: chainer.training.Updater | None = None, optimizers: list[chainer.Optimizer] | None = None
    ) -> None:
        self._updater = updater
        self._optimizers = [] if optimizers is None else optimizers
        self.has_custom_step = updater is None or _has_users(updater, "update") or _has_foreign_core(updater)
        """Whether the step is the user's own code, which may gather gradients over several steps."""
        self.keeps_gradients = False
        """Whether any step may add to the gradients of the one before."""
        self.registered: dict[str, Any] = {}
        """What the user has named in `state=`."""
        self.scopes: dict[str, Scope] = {}
        """Where the script keeps the variables that the training can change."""
        self.scope_numbers = ScopeNumbers()
        self.drivers_scopes: dict[str, Scope] = {}
        """The scopes that no walk finds, and that the driver knows of."""
        self.is_stepped_by_caller = False
        """Whether the step is the body of a loop in the script's innermost frame, as it is with `loop`."""
        self._libraries = LibraryGlobals()
        self._known_modules = set(sys.modules)
        self.gpu_random = GpuRandom()
        self.repeatability = Repeatability()
        self._counts_before: list[tuple[chainer.Optimizer, int]] = []
        """How many updates each optimizer had made when the last step began."""
        settle_heap()

    def optimizers(self) -> list[chainer.Optimizer]:
        if self._updater is None:
            return self._optimizers
        return list(self._updater.get_all_optimizers().values())

    def models(self) -> list[chainer.Link]:
        return [optimizer.target for optimizer in self.optimizers()]

    def iterators(self) -> dict[str, chainer.dataset.Iterator]:
        iterators = getattr(self._updater, "_iterators", None)
        return dict(iterators) if isinstance(iterators, dict) else {}

    def ranks(self) -> Ranks:
        return ranks_of(self.optimizers())

    def roots(self) -> Roots:
        variables = {name: SimpleNamespace(**scope.variables()) for name, scope in self.scopes.items()}
        # These come last, so that a generator which the script refers to is saved under the script's name for it.
        variables[LIBRARIES] = SimpleNamespace()
        with warn_on_error("look into the libraries' globals"):
            vars(variables[LIBRARIES]).update(self._libraries.scope().read())
        return {
            REGISTERED: self.registered,
            "random": {**generators.GLOBAL, "gpu": self.gpu_random.saved},
            SCRIPT: variables,
        }

    def find_variables(self, roots: Iterable[Any]) -> References:
        """Note the scopes that the code of these objects can reach."""
        references = reached_from(())
        with warn_on_error("find the script's variables"):
            callers = own_frames(sys._getframe())[-1:] if self.is_stepped_by_caller else []
            known = [value for scope in self.drivers_scopes.values() for value in scope.read().values()]
            references = reached_from([*roots, *callers, *known, *hooks_in_force()])
            self.scopes = {**find_scopes(references, self.scope_numbers), **self.drivers_scopes}
            for frame in callers:
                if frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # A module's variables have their scope already.
                    self.scopes["frame"] = running_scope(frame.f_code)
                    drop_copy(frame)
            self._libraries.watch(references)
        return references

    def has_new_modules(self) -> bool:
        return not self._known_modules.issuperset(list(sys.modules))

    def follow_new_modules(self, roots: Roots) -> None:
        """Add the scopes of the user's modules that the training has imported since the last look."""
        new = set(sys.modules) - self._known_modules
        self._known_modules |= new
        if any(map(is_own_module, new)):
            with warn_on_error("find the script's variables"):
                found = find_scopes(reached_from(values_of(roots)), self.scope_numbers)
                self.scopes.update({name: scope for name, scope in found.items() if module_of(name) in new})

    def follow_devices(self) -> None:
        links = [value for value in self.registered.values() if isinstance(value, chainer.Link)]
        self.gpu_random.follow(self.models() + links)
        self.repeatability.watch(self.gpu_random.devices)
        self.has_custom_step |= any(_has_users(optimizer, "update") for optimizer in self.optimizers())

    def context_alive(self) -> bool:
        """Return whether CUDA still works. The model's own device is asked: another would have to start a context."""
        devices = [model.device for model in self.models()]
        try:
            with chainer.using_device(devices[0]) if devices else contextlib.nullcontext():
                return context_alive()
        except RuntimeError:  # Even choosing the device fails.
            return False

    def start_step(self, iteration: int) -> None:
        self.gpu_random.reseed(iteration, "step")
        if self.has_custom_step:
            self._note_counts()

    def restored(self, roots: Roots) -> None:
        """Finish the load of a saved state into `roots`."""
        scopes = {**self.scopes, LIBRARIES: self._libraries.scope()}
        for name, variables in roots[SCRIPT].items():
            scopes[name].put(vars(variables))
        self._counts_before = []

    def accumulating(self) -> list[chainer.Link]:
        """Return the models whose gradients the last step left for the next one."""
        if self.keeps_gradients:
            return self.models()
        if not self.has_custom_step:
            return []
        return [optimizer.target for optimizer, count in self._counts_before if optimizer.t == count]

    def with_needed_gradients(self) -> list[chainer.Link]:
        """Return the models whose gradients a snapshot must hold.

        Nothing tells when the user's own step clears them. A GAN's often leaves some in the discriminator after its
        update. Chainer's updaters step only the optimizer "main". Any other is an extension's, and gathers until
        that runs.
        """
        if self.has_custom_step or self.keeps_gradients or self._updater is None:
            return self.models()
        main = self._updater.get_all_optimizers().get("main")
        return [model for model in self.models() if main is None or model is not main.target]

    def no_optimizer_stepped(self) -> bool:
        """Return whether there are optimizers, and the last step left them all alone."""
        return bool(self._counts_before) and all(optimizer.t == count for optimizer, count in self._counts_before)

    def _note_counts(self) -> None:
        self._counts_before = [(optimizer, optimizer.t) for optimizer in self.optimizers()]


def settle_heap() -> None:
    """Free one large block, whose pages are never touched, so that glibc raises the size at which it trims the heap.

    Otherwise a few bytes of ours at the heap's top can make it give back and fetch again each step's temporary
    arrays, which can slow a small model by a third.
    """
    with contextlib.suppress(MemoryError):  # Then the step is merely slower.
        numpy.empty(16 << 20, numpy.uint8)


def _has_users(owner: object, method: str) -> bool:
    found = getattr(type(owner), method, None)
    return hasattr(found, "__module__") and is_users(found)


def _has_foreign_core(updater: object) -> bool:
    """Return whether `update_core` is neither Chainer's nor ours. A library's is as unknown to us as the user's."""
    core = getattr(type(updater), "update_core", None)
    return not str(getattr(core, "__module__", "")).startswith(("chainer.", "chainer_guard."))
