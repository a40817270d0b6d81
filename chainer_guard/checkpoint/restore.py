"""Puts a saved state back into a run's objects, all or nothing: everything is checked before anything changes."""

from __future__ import annotations

import collections
import contextlib
import copy
import math
import sys
from typing import Any, Callable, Iterator

import chainer
import numpy

from .._errors import CheckpointError
from . import datasets, generators, nodes, protocols
from .capture import Setup
from .edits import Edits
from .kinds import MISSING, Forced, is_stock, rules_for, saves_only_itself
from .nodes import child_path, kind_of
from .protocols import describe_array
from .state import State

_CPU = chainer.backend.CpuDevice()
_CONTAINERS = {
    f"{cls.__module__}:{cls.__name__}": cls
    for cls in (list, set, tuple, frozenset, dict, collections.deque, collections.OrderedDict, collections.Counter)
}


class _CannotRebuild(Exception):
    """The run made an object that a checkpoint can't describe."""


class Restore:
    """Construction makes the plan, or raises CheckpointError; `apply` carries it out."""

    def __init__(self, state: State, roots: dict[str, Any], setup: Setup, edits: Edits) -> None:
        self.state, self.setup, self.edits = state, setup, edits
        self.inexact: list[str] = []
        self.gradients_restored = False
        self._actions: list[Callable[[], object]] = []
        self._loads: list[tuple[str, Any, Any]] = []
        self._objects: dict[str, Any] = {}
        self._arrays: dict[str, Any] = {}
        models = roots.get("model", {})
        for name, link in models.items():
            self._objects.update(nodes.places_in(link, child_path("model", name)))
        self._device = next((link.device for link in models.values()), _CPU)
        self._saved_on_cpu = not state.about.get("gpu")
        tree = state.document("#tree")
        if set(tree.get("model", {})) != set(models):
            raise CheckpointError(f"it holds the models {sorted(tree.get('model', {}))}, the script {sorted(models)}")
        for name, group in roots.items():
            self._fields(tree.get(name, {}), group, name)

    def apply(self) -> None:
        self._load_protocols()
        for action in self._actions:
            action()
        if self.edits.preloaded:  # What the script's own load changed may have passed for a setting.
            self._load_protocols()

    def _load_protocols(self) -> None:
        """Users' own code, which alone can fail half-way, goes first and is taken back if it does."""
        before = []
        for path, owner, values in self._loads:
            before.append((owner, copy.deepcopy(protocols.dump(owner))))
            try:
                protocols.load(owner, values)
            except Exception as error:
                for changed, original in reversed(before):
                    protocols.load(changed, original)
                raise CheckpointError(f"{path} doesn't accept its saved state: {error}") from error

    def _later(self, action: Callable[..., object], *arguments: Any) -> None:
        self._actions.append(lambda: action(*arguments))

    @contextlib.contextmanager
    def _on(self, device: Any) -> Iterator[None]:
        outer, self._device = self._device, device
        try:
            yield
        finally:
            self._device = outer

    def decode(self, node: Any, current: Any, path: str) -> Any:
        """The value that belongs at `path`. Changes to objects that exist are only planned."""
        if not isinstance(node, dict):
            return node
        if isinstance(current, Forced):
            current = current.value
        if node.get("original"):
            current = self.setup.objects.get(path, self.setup.data.get(path, (current,))[0])
        value = self._objects[path] = getattr(self, f"_{node['t']}")(node, current, path)
        return value

    def _fields(self, saved: dict[str, Any], current: dict[str, Any], path: str) -> dict[str, Any]:
        values, complete = {}, True
        for key, node in saved.items():
            inner, now = child_path(path, key), current.get(key, MISSING)
            if self.edits.script_wins(inner, node):
                self.edits.note(inner)
                value = now
            else:
                try:
                    value = self.decode(node, now, inner)
                except _CannotRebuild:
                    value, complete = now, False
                    if kind_of(node) != "opaque":
                        self.inexact.append(f"{inner} was made during the run and can't be rebuilt")
                else:
                    chosen = self.edits.hyperparameter(inner, value, now) if nodes.is_plain(node) else MISSING
                    value = value if chosen is MISSING else chosen
            if value is not MISSING:
                values[key] = value
        if not complete:  # A flag may say that the missing object has been made. Let the script make it again.
            flags = {key for key, value in values.items() if isinstance(value, bool)}
            values = {
                key: current.get(key) if key in flags else value
                for key, value in values.items()
                if key in current or key not in flags
            }
        added = [key for key in current if key not in saved and self.edits.is_new(child_path(path, key))]
        for key in added:
            self.edits.note(child_path(path, key))
        if added:
            values = {**{key: value for key, value in current.items() if key in values or key in added}, **values}
        return values

    def _opaque(self, node: Any, current: Any, path: str) -> Any:
        if current is MISSING or current is None:
            raise _CannotRebuild
        return current

    def _same(self, node: Any, current: Any, path: str) -> Any:
        return self._objects[node["as"]] if node["as"] in self._objects else self._opaque(node, current, path)

    def _scalar(self, node: Any, current: Any, path: str) -> Any:
        return nodes.decode_scalar(node)

    def _bytes(self, node: Any, current: Any, path: str) -> Any:
        return self._host(node["v"]).tobytes()

    def _host(self, node: Any) -> numpy.ndarray:
        array = self.state.arrays[node["name"]]
        if "dtype" in node:
            return numpy.ndarray(node["shape"], numpy.lib.format.descr_to_dtype(_descr(node["dtype"])), array.tobytes())
        return array

    def _fill(self, node: Any, target: Any, path: str) -> Any:
        saved = self._host(node)
        if (saved.shape, saved.dtype) != (tuple(target.shape), target.dtype):
            raise CheckpointError(f"{path} was saved as {describe_array(saved)} and is now {describe_array(target)}")
        self._later(protocols.copy_into, target, saved)
        self._arrays.setdefault(node["name"], target)
        return target

    def _new_array(self, node: Any, on_device: bool) -> Any:
        if node["name"] not in self._arrays:
            array = numpy.array(self._host(node), order=node.get("order", "C"))
            self._arrays[node["name"]] = self._device.send(array) if on_device or node.get("gpu") else array
        return self._arrays[node["name"]]

    def _array(self, node: Any, current: Any, path: str) -> Any:
        if node.get("original") and isinstance(current, chainer.get_array_types()):
            if path.startswith("iterator/") and self._host(node).shape != current.shape:
                return current  # The dataset's length has changed, which is said elsewhere.
            return self._fill(node, current, path)
        return self._new_array(node, on_device=False)

    def _variable(self, node: Any, current: Any, path: str) -> Any:
        if node["v"] is None:
            return chainer.Variable(requires_grad=node["requires_grad"])
        if node["v"].get("original") and isinstance(current, chainer.Variable):
            if current.raw_array is self.decode(node["v"], current.raw_array, path):
                return current
        return chainer.Variable(self._new_array(node["v"], self._saved_on_cpu), requires_grad=node["requires_grad"])

    def _parameter(self, node: Any, current: Any, path: str) -> Any:
        if not isinstance(current, chainer.Parameter):
            current = chainer.Parameter(name=path.rpartition("/")[2])
            current.to_device(self._device)
        if node["v"] is None:
            if self.setup.outlines.get(path) == nodes.LAZY:
                self._later(current._set_array, None)
        elif current.raw_array is not None:
            self._fill(node["v"], current.raw_array, path)
        else:
            self._check_lazy_dtype(current, self._host(node["v"]), path)
            self._later(current._set_array, self._new_array(node["v"], on_device=True))
        self._later(current.cleargrad)
        if "grad" in node:
            self.gradients_restored = True
            self._later(current._set_grad_without_check, self._new_array(node["grad"], on_device=True))
        if "rule" in node and current.update_rule is not None:
            self.decode(node["rule"], current.update_rule, path + "#rule")
        return current

    def _check_lazy_dtype(self, parameter: chainer.Parameter, saved: numpy.ndarray, path: str) -> None:
        wanted = chainer.get_dtype(getattr(parameter.initializer, "dtype", None))
        if self.setup.outlines.get(path) == nodes.LAZY and saved.dtype != wanted:
            raise CheckpointError(f"{path} was saved as {saved.dtype} and is now {wanted}")

    def _items(self, node: Any, current: Any, path: str) -> list[Any]:
        now = list(current) if isinstance(current, (list, tuple, collections.deque)) else []
        now += [MISSING] * (len(node["v"]) - len(now))
        return [self.decode(item, now[index], f"{path}/{index}") for index, item in enumerate(node["v"])]

    def _tuple(self, node: Any, current: Any, path: str) -> Any:
        items = self._items(node, current, path)
        cls = _CONTAINERS.get(node["class"]) or _loaded_class(node["class"], "tuple", type(current))
        return cls(items) if cls is frozenset else tuple.__new__(cls, items)

    def _sequence(self, node: Any, current: Any, path: str) -> Any:
        cls, items = _CONTAINERS[node["class"]], self._items(node, current, path)
        if node.get("original") and type(current) is cls:
            self._later(refill, current, items)
            return current
        return cls(items, node["maxlen"]) if "maxlen" in node else cls(items)

    def _dict(self, node: Any, current: Any, path: str) -> Any:
        now = current if isinstance(current, dict) else {}
        if isinstance(node["v"], dict):
            items = self._fields(node["v"], now, path)
        else:
            pairs = list(now.items()) + [MISSING] * len(node["v"])
            items = dict(self._items(pair, pairs[index], f"{path}/#{index}") for index, pair in enumerate(node["v"]))
        if node.get("original") and now is current:
            self._later(refill, current, items)
            return current
        if isinstance(current, collections.defaultdict):
            return collections.defaultdict(current.default_factory, items)
        if node["class"] not in _CONTAINERS:
            raise _CannotRebuild
        return _CONTAINERS[node["class"]](items)

    def _generator(self, node: Any, current: Any, path: str) -> Any:
        state = self.decode(node["v"], MISSING, path + "#own")
        algorithm = state["bit_generator"] if isinstance(state, dict) else ""
        if isinstance(state, tuple):
            state = (state[0], tuple(state[1].tolist()), state[2])
        if rules_for(type(current)).kind != "generator":
            current = self._opaque(node, generators.blank(node["flavour"], algorithm), path)
        now = generators.get_state(current)
        now_algorithm = now["bit_generator"] if isinstance(now, dict) else ""
        saved_as, found = f"{node['flavour']}({algorithm})", f"{generators.flavour(current)}({now_algorithm})"
        if saved_as != found:
            raise CheckpointError(f"{path} was saved as {saved_as} and is now {found}")
        self._later(generators.set_state, current, state)
        return current

    def _summary(self, node: Any, current: Any, path: str) -> Any:
        current = current if isinstance(current, chainer.DictSummary) else chainer.DictSummary()
        summaries = collections.defaultdict(chainer.Summary)
        for key, sums in self.decode(node["v"], MISSING, path + "#own").items():
            summaries[key]._x, summaries[key]._x2, summaries[key]._n = sums
        self._later(setattr, current, "_summaries", summaries)
        return current

    def _log(self, node: Any, current: Any, path: str) -> Any:
        self._later(refill, current, nodes.decode_log(self._host(node["v"])))

    def _logs(self, node: Any, current: Any, path: str) -> Any:
        for key in node["v"].keys() & current.keys():
            self._log(node["v"][key], current[key], path)

    def _object(self, node: Any, current: Any, path: str) -> Any:
        same_name = type(current).__qualname__ == node["class"].rpartition(":")[2]
        if node["t"] == "object" and not same_name:
            if isinstance(current, (chainer.Optimizer, chainer.UpdateRule)):
                raise CheckpointError(
                    f"{path} was a {node['class'].rpartition(':')[2]} and is now a {type(current).__name__}"
                )
            if not isinstance(current, chainer.training.Updater):
                current = object.__new__(_loaded_class(node["class"], "object" if "own" not in node else "", None))
        self._objects[path] = current
        rules = rules_for(type(current))
        now = {} if saves_only_itself(current) else nodes.attributes_of(current)
        if rules.append_only and "log" in node:
            self.decode(node["log"], now.pop(rules.append_only), path + "#log")
        values = self._fields(node["v"], now, path)
        self._later(
            nodes.set_attributes,
            current,
            values,
            now.keys() - values.keys() - set(node.get("persistents", ())) - set(node.get("parts", ())),
        )
        if rules.protocol and "own" in node:
            with contextlib.suppress(_CannotRebuild):
                self._loads.append((path, current, self.decode(node["own"], MISSING, path + "#own")))
        return current

    def _link(self, node: Any, current: Any, path: str) -> Any:
        if not isinstance(current, chainer.Link):
            raise _CannotRebuild
        own = vars(current)
        parts = {**{name: own[name] for name in current._params}, **dict(nodes.children_of(current))}
        self._check_parts(node, current, parts, path)
        self._objects[path] = current
        with self._on(current.device):
            values = {
                name: self.decode(part, parts.get(name), child_path(path, name)) for name, part in node["parts"].items()
            }
            params = {name: value for name, value in values.items() if isinstance(value, chainer.Parameter)}
            persistents = {
                name: self._persistent(value, own.get(name), child_path(path, name))
                for name, value in node["persistents"].items()
            }
            self._object(node, current, path)
        self._later(_set_members, current, params, persistents)
        return current

    def _persistent(self, node: Any, current: Any, path: str) -> Any:
        if kind_of(node) != "array":
            return self.decode(node, current, path)
        if isinstance(current, chainer.get_array_types()) and (
            node.get("original") or self._host(node).shape == current.shape
        ):
            return self._fill(node, current, path)
        return self._new_array(node, self._saved_on_cpu)

    def _check_parts(self, node: Any, link: chainer.Link, parts: dict[str, Any], path: str) -> None:
        for name in sorted(node["parts"].keys() | parts.keys()):
            inner, saved, now = child_path(path, name), node["parts"].get(name), parts.get(name)
            # A hook may add a parameter in the first step.
            made_by_run = inner not in self.edits.then and inner not in self.edits.now
            if made_by_run and (kind_of(saved) == "parameter" or isinstance(now, chainer.Parameter)):
                continue
            if saved is None or now is None:
                raise CheckpointError(f"{inner} is only in the {'script' if saved is None else 'checkpoint'}")
            if kind_of(saved) not in ("same", rules_for(type(now)).kind):
                raise CheckpointError(f"{inner} was a {kind_of(saved)} and is now a {rules_for(type(now)).kind}")
        if any(isinstance(part, chainer.Parameter) and part.raw_array is None for part in parts.values()):
            # Shapes that aren't known yet follow from the link's sizes.
            for key, value in nodes.attributes_of(link).items():
                inner = child_path(path, key)
                if (
                    type(value) in (int, tuple)
                    and is_stock(type(link))
                    and self.edits.script_wins(inner, node["v"].get(key))
                ):
                    raise CheckpointError(f"{inner} was {self.edits.then[inner]} and is now {value}")

    def _iterator(self, node: Any, current: Any, path: str) -> Any:
        if not isinstance(current, chainer.dataset.Iterator):
            raise _CannotRebuild
        survey = self.setup.surveys.of(current)
        for index, (saved, generator) in enumerate(zip(node["generators"], survey.generators)):
            self.decode(saved, generator, f"{path}#dataset/{index}")
        self._object(node, current, path)
        then, now = node["data"]["length"], datasets.length(survey.dataset)
        if then != now:
            self.inexact.append(f"{path} had {then} samples and now has {now}")
            if then and now and self._loads and self._loads[-1][1] is current:
                _fit_position(self._loads[-1][2], protocols.dump(current), now / then, now)
        elif node["data"]["order"] != survey.order:
            self.inexact.append(
                f"{path} has other samples than before, as after an unseeded split: validation data may leak into "
                "training. Seed the split, or start the script with `chainer-guard run`"
            )
        return current


def refill(container: Any, items: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():
            container[key] = item
    else:
        container.update(items) if isinstance(container, set) else container.extend(items)


def _set_members(link: chainer.Link, params: dict[str, Any], persistents: dict[str, Any]) -> None:
    for name in link._params - params.keys():
        delattr(link, name)
    vars(link).update(params, **persistents)
    link._params.update(params)
    link._persistent.update(persistents)


def _fit_position(saved: dict[str, Any], current: dict[str, Any], growth: float, length: int) -> None:
    """Go on at the same share of the epoch, in the new dataset's order."""
    for key, value in current.items():
        if getattr(value, "shape", None) != getattr(saved.get(key), "shape", None):
            saved.pop(key, None)
    if "current_position" in saved:
        saved["current_position"] = min(math.ceil(saved["current_position"] * growth), length - 1)


def _descr(saved: Any) -> Any:
    """JSON has turned the tuples of a structured dtype's description into lists."""
    return (
        saved if isinstance(saved, str) else [(name, _descr(kind), *map(tuple, shape)) for name, kind, *shape in saved]
    )


def _loaded_class(name: str, kind: str, likely: Any) -> Any:
    """A class that this process already has. Nothing is imported or called on a file's say-so."""
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if likely is not None and likely.__qualname__ == qualified:
        found = likely
    if not isinstance(found, type) or rules_for(found).kind != kind:
        raise _CannotRebuild
    if kind == "object" and (found.__new__ is not object.__new__ or hasattr(found, "__del__")):
        raise _CannotRebuild
    return found
