"""Puts a saved state back into a run's objects, all or nothing: everything is checked before anything changes.

A resume does that in a new process, whose objects are as the set-up made them. A roll-back does it in the process that
took the snapshot, whose objects have moved on since, and so it also removes whatever they have gained.
"""

from __future__ import annotations

import contextlib
import copy
import math
import urllib.parse
from types import SimpleNamespace
from typing import Any, Callable

import chainer
import numpy

from ..._errors import CheckpointError
from ...core.rundir import events
from ...core.source.ownership import is_stock
from ..checkpoint import nodes
from ..checkpoint.nodes import Node, child_path, kind_of
from ..checkpoint.state import State
from . import datasets, handles, members, protocols
from .baseline import DATASETS, HELD, Roots, Setup
from .classes import CannotRebuild, loaded_class
from .decoding import Decoder
from .edits import Edits
from .kinds import CODE, MISSING, NoValue, class_name, rules_for, saves_only_itself, unforced
from .scopes import SCRIPT, belongs_to_a_function, is_scope
from .unsaved import is_fault_of_the_run

_FIELDS_OF_A_HANDLE = {"t", "subject", "opening", "class", "contents", "is_read"}


class Restore(Decoder):
    """The plan for one restore. Making it raises CheckpointError if the state doesn't fit. `apply` carries it out.

    Making the plan changes nothing, except that a generator of the script's may be run on to the saved `yield`.
    """

    def __init__(self, state: State, roots: Roots, setup: Setup, edits: Edits) -> None:
        models = roots.get("model", {})
        device = next((link.device for link in models.values()), chainer.get_device(-1))
        super().__init__(state, setup, edits, device)
        self.unsaved: list[str] = list(state.optional_document("#unsaved", ()))
        """What the saved run had changed, and no snapshot can hold. A new process would do no better."""
        self.other_data = self._find_other_data()
        """The data of which the script now gives other samples than the saved run had, in words for the user."""
        # The objects that load themselves, each with its path and what it saved.
        self._loads: list[tuple[str, Any, Any]] = []
        self._iterators: list[tuple[dict[str, Any], Any, str]] = []
        self._structures: list[tuple[Node, Any, str]] = []
        self._last_actions: list[Callable[[], object]] = []
        self._decoders.update(
            dataset=self._object,
            foreign=self._object,
            iterator=self._iterator,
            link=self._link,
            object=self._object,
            parameter=self._parameter,
        )
        try:
            self._plan(state.document("#tree"), roots)
        finally:
            self._decoders.clear()  # They refer back to this plan, and would keep the old values alive.

    def _plan(self, tree: dict[str, Any], roots: Roots) -> None:
        self.setup.data.look()
        self._fix_roots(tree, roots)
        _check_models(tree.get("model", {}), roots.get("model", {}))
        # A function that the run has made gets its variables from its own node, or else is named there.
        spare = {name: SimpleNamespace() for name in tree.get(SCRIPT, {}) if belongs_to_a_function(name)}
        for name, group in roots.items():
            if name == SCRIPT:
                group = {**spare, **group}
            self._fields(tree.get(name, {}), group, name)
        for data, iterator, path in self._iterators:
            self._dataset_of(data, iterator, path, tree[DATASETS])
        for path, held in tree.get(HELD, {}).items():
            self._fill_held(held, child_path(HELD, path))
        for node, owner, path in self._structures:
            self._later(vars(owner).update, self._fields(node, vars(owner), path + "#structure"))
        if self._is_roll_back:
            # What first changed after the snapshot, a new process would have as the snapshot needs it.
            self.inexact += [note for note in self.setup.unsaved.changed().values() if note not in self.unsaved]
            for name, variables in roots.get(SCRIPT, {}).items():
                if name not in tree[SCRIPT] and any(map(_may_have_changed, vars(variables).values())):
                    self.inexact.append(f"the variables of {name} were imported after the snapshot")

    def _fix_roots(self, tree: dict[str, Any], roots: Roots) -> None:
        for name, link in roots.get("model", {}).items():
            for path, part in members.parts_of(link, child_path("model", name)):
                self._objects[path] = part
                self._fix(part, path)
        for root, group in roots.items():
            for name, value in group.items():
                node = tree.get(root, {}).get(name)
                path = child_path(root, name)
                if root == "optimizer" and "updater" in roots and self._was_switched(node, unforced(value), path):
                    continue  # Restoring the updater puts the saved optimizer in this one's place.
                if kind_of(node) != "same":
                    self._fix(unforced(value), path)

    def _was_switched(self, node: Node, optimizer: Any, path: str) -> bool:
        """Return whether the saved run had given its updater another optimizer, as in going from Adam to SGD."""
        if kind_of(node) != "object":
            return False
        if "new" in node or "origin" in node:
            return True
        if self._is_roll_back and path in self.setup.outlines and self.setup.originals.get(path) is not optimizer:
            raise CheckpointError(f"{path} has been replaced since, and its update rules are gone")
        return False

    def _fill_held(self, held: dict[str, Node], path: str) -> None:
        """Fill in place the objects that only a bound method or a partial function of the set-up holds."""
        for position, node in held.items():
            inner = child_path(path, position)
            with contextlib.suppress(CannotRebuild):  # It is a function or a handle, which the holder still has.
                self.decode(node, self.setup.originals.get(inner, MISSING), inner)

    def _find_other_data(self) -> list[str]:
        now = self.setup.data.identities()
        saved = self.state.optional_document("#data", {})
        differing = [path for path, identity in saved.items() if now.get(path, identity) != identity]
        # The order of a split is compared with its iterator.
        return list(dict.fromkeys(_name_of_data(path) for path in differing if not path.endswith("/_order")))

    def apply(self) -> None:
        self._load_protocols()
        for action in (*self._actions, *self._last_actions):
            action()
        if self.edits.preloaded:  # What the script's own load changed may have passed for a setting.
            self._load_protocols()
        # These refer back to this plan, and hold the old values.
        self._actions = []
        self._last_actions = []
        self._unpacker = None
        if self._is_roll_back:
            for note in (*self.inexact, *self.unsaved):
                events.inexact(
                    "roll-back", f"WARNING: the return to a snapshot isn't exact: {note}.", once=f"back {note}"
                )

    def _load_protocols(self) -> None:
        """Run the users' own loading code. It can fail half-way, so it goes first and is taken back if it does."""
        before = []
        for path, owner, values in self._loads:
            try:
                before.append((owner, copy.deepcopy(protocols.dump(owner))))
                protocols.load(owner, values)
            except Exception as error:
                if is_fault_of_the_run(error):
                    raise
                if isinstance(owner, chainer.Link) and not isinstance(error, CheckpointError):
                    self._note_failure(path, error)  # Its weights and attributes don't depend on its `serialize`.
                    continue
                for changed, original in reversed(before):
                    with contextlib.suppress(Exception):  # It has just failed to load, and may do so again.
                        protocols.load(changed, original)
                raise CheckpointError(f"{path} doesn't accept its saved state: {error}") from error

    # Objects.

    def _object(self, node: Node, current: Any, path: str) -> Any:
        owner = self._object_to_fill(node, current, path)
        self._fill_object(node, owner, path)
        return owner

    def _object_to_fill(self, node: Node, current: Any, path: str) -> Any:
        """Return the live object if it may be filled, or else a blank one."""
        name = node["class"].rpartition(":")[2]
        if type(current).__qualname__ == name:
            if self._claim(node, current, path):
                return current
            if "own" in node:
                return _deep_copy(current)
            blank = object.__new__(loaded_class(node["class"], node["t"], type(current)))
            members.own_dict(blank).update(members.own_dict(current))  # For the sake of what isn't saved.
            return blank
        is_fixed = "new" not in node or (id(current), path) in self._fixed
        if is_fixed and isinstance(current, (chainer.Optimizer, chainer.UpdateRule)):
            raise CheckpointError(f"{path} was a {name} and is now a {type(current).__name__}")
        if isinstance(current, chainer.training.Updater) or ("own" in node and saves_only_itself(current)):
            return current
        lacks_a_handle = node["t"] != "object" and any(map(_is_handle, node["v"].values()))
        if "own" in node or lacks_a_handle:
            raise CannotRebuild
        return object.__new__(loaded_class(node["class"], node["t"], None))

    def _fill_object(self, node: Node, owner: Any, path: str) -> None:
        self._objects[path] = owner
        if "structure" in node:
            self._structures.append((node["structure"], owner, path))
        rules = rules_for(type(owner))
        now = self.setup.attributes_of(owner, path)
        if rules.append_only and "log" in node:
            self.decode(node["log"], now.pop(rules.append_only), path + "#log")
        values = self._fields(node["v"], now, path)
        removed = now.keys() - values.keys() - {*node.get("persistents", ()), *node.get("parts", ())}
        if isinstance(owner, chainer.Sequential):
            removed.discard("_layers")  # The script's stay if they are edited, or the checkpoint lacks them.
        if self._is_roll_back and is_scope(path):
            values.update(dict.fromkeys(removed, NoValue.UNSET))
        self._later(members.set_attributes, owner, values, removed)
        if rules.protocol and "own" in node:
            self._plan_own_load(node["own"], owner, path)

    def _plan_own_load(self, node: Node, owner: Any, path: str) -> None:
        try:
            own = self.decode(node, MISSING, path + "#own")
        except CannotRebuild:
            self.inexact.append(f"{path} saved something that can't be rebuilt")
            return
        if path in self.setup.unserializable:  # It needs the attributes that its first step gave it.
            self._try_later(path, protocols.load, owner, own)
        else:
            self._loads.append((path, owner, own))

    def _left(self, node: Node, current: Any, path: str) -> Any:
        """Return the handle that the restart has in this place, and plan to give it the saved one's contents."""
        handle = super()._left(node, current, path)
        if "contents" not in node:
            return handle
        if class_name(type(handle)) == node["class"] and not handles.counts_by_itself(handle):
            contents = self._fields(node["contents"], handles.contents_of(handle), path + "#contents")
            self._later(handles.put_contents, handle, contents)
        elif node["is_read"]:
            self.inexact.append(f"{path} was made during the run and can't be rebuilt")
        return handle

    # Links.

    def _parameter(self, node: Node, current: Any, path: str) -> Any:
        if not isinstance(current, chainer.Parameter) or not self._claim(node, current, path):
            current = chainer.Parameter(name=path.rpartition("/")[2])
            current.to_device(self._device)
        self._objects[path] = current
        self._parameter_array(node, current, path)
        self._later(current.cleargrad)
        if "grad" in node:
            self._later(current._set_grad_without_check, self._new_array(node["grad"], on_device=True))
        flags = node.get("requires_grad", self.setup.frozen.get(path, members.NOT_FROZEN))
        if tuple(flags) != members.gradient_flags(current):
            self._later(members.set_gradient_flags, current, flags)
        if "rule" in node and (current.update_rule is not None or "new" in node["rule"]):
            rule = self.decode(node["rule"], current.update_rule, path + "#rule")
            self._later(setattr, current, "update_rule", rule)
        self._fill_extras(node, current, members.attributes_of(current), path)
        self._fill_presets(node, current, path)
        return current

    def _fill_presets(self, node: Node, owner: Any, path: str) -> None:
        saved = node.get("presets", {})
        origin = self.setup.originals.path_of(owner)
        for name in self.setup.presets.changed(origin, owner).keys() - saved.keys():
            self._later(self.setup.presets.put_back, origin, owner, name)
        if saved:  # The present values aren't filled in place, since other objects may share them.
            self._later(vars(owner).update, self._fields(saved, {}, path + "#presets"))

    def _parameter_array(self, node: Node, parameter: chainer.Parameter, path: str) -> None:
        array = parameter.raw_array
        was_lazy = self.setup.outlines.get(path) == nodes.LAZY
        if node["v"] is None:
            if was_lazy or "new" in node:
                self._later(parameter._set_array, None)
        elif array is not None and self._was_resized(node, array, path):
            self._later(parameter._set_array, self._new_array(node["v"], on_device=self._saved_on_cpu))
        elif array is not None and ("new" not in node or (id(parameter), path) in self._fixed):
            filled = self._fill(node["v"], array, path)
            if filled is not array:
                self._later(parameter._set_array, filled)
        else:
            saved_dtype = self._host(node["v"]).dtype
            wanted_dtype = chainer.get_dtype(getattr(parameter.initializer, "dtype", None))
            if was_lazy and saved_dtype != wanted_dtype:
                raise CheckpointError(f"{path} was saved as {saved_dtype} and is now {wanted_dtype}")
            self._later(parameter._set_array, self._new_array(node["v"], on_device=self._saved_on_cpu))

    def _was_resized(self, node: Node, array: Any, path: str) -> bool:
        """Return whether a parameter has another shape because of the run, and not because of an edit.

        A run may add rows to an embedding, or put a new last layer in the old one's place.
        """
        if self._host(node["v"]).shape == array.shape:
            return False
        if self._is_roll_back:
            return True
        return "first_shape" in node and tuple(node["first_shape"]) == self.setup.shapes.get(path)

    def _link(self, node: Node, current: Any, path: str) -> Any:
        fits = isinstance(current, chainer.Link)
        if "form" in node and (id(current), path) not in self._fixed:
            fits = fits and members.form_of(current) == node["form"]
        was_in_copy = self._is_in_copy
        if not (fits and self._claim(node, current, path)):
            current = _deep_copy(current if fits else self._link_like(node))
            self._is_in_copy = True
        try:
            with self._on(current.device):
                self._fill_link(node, current, path)
        finally:
            self._is_in_copy = was_in_copy
        return current

    def _link_like(self, node: Node) -> chainer.Link:
        """Return a live link of the saved one's form."""
        name = node["class"].rpartition(":")[2]
        for link in (*self._objects.values(), *self.setup.originals.alive()):
            is_of_the_class = isinstance(link, chainer.Link) and type(link).__qualname__ == name
            if is_of_the_class and members.form_of(link) == node.get("form"):
                return link
        raise CannotRebuild

    def _fill_link(self, node: Node, link: chainer.Link, path: str) -> None:
        own = vars(link)
        parts = {**{name: own[name] for name in link._params}, **dict(members.children_of(link))}
        self._check_parts(node, link, parts, path)
        self._objects[path] = link
        values = {
            name: self.decode(part, parts.get(name), child_path(path, name)) for name, part in node["parts"].items()
        }
        params = {name: value for name, value in values.items() if isinstance(value, chainer.Parameter)}
        persistents = {
            name: self._persistent(value, own.get(name), child_path(path, name))
            for name, value in node["persistents"].items()
        }
        if self._is_roll_back:
            self._remove_added_members(node, link, parts)
        if self.edits.edited(path + "#form"):  # The script now gives a Sequential other functions, or another order.
            node = {**node, "v": {name: value for name, value in node["v"].items() if name != "_layers"}}
        self._fill_object(node, link, path)
        self._fill_presets(node, link, path)
        self._later(_set_members, link, params, persistents)
        for name, child in values.items():
            if isinstance(child, chainer.Link) and child is not parts[name]:
                self._later(members.put_child, link, name, child)
        for name, output in node.get("outputs", {}).items():
            self._later(own.__setitem__, name, self.decode(output, MISSING, child_path(path + "#outputs", name)))

    def _remove_added_members(self, node: Node, link: chainer.Link, parts: dict[str, Any]) -> None:
        for name in link._persistent - node["persistents"].keys():
            self._later(delattr, link, name)
        for name, part in parts.items():
            if name not in node["parts"] and isinstance(part, chainer.Link):
                self._later(members.remove_child, link, name, part)

    def _persistent(self, node: Node, current: Any, path: str) -> Any:
        if kind_of(node) != "array":
            return self.decode(node, current, path)
        is_array = isinstance(current, chainer.get_array_types())
        if is_array and (node.get("original") or self._host(node).shape == current.shape):
            return self._fill(node, current, path)
        return self._new_array(node, self._saved_on_cpu)

    def _check_parts(self, node: Node, link: chainer.Link, parts: dict[str, Any], path: str) -> None:
        for name in sorted(node["parts"].keys() | parts.keys()):
            self._check_part(node["parts"].get(name), parts.get(name), child_path(path, name))
        is_lazy = any(isinstance(part, chainer.Parameter) and part.raw_array is None for part in parts.values())
        if not (is_lazy and is_stock(type(link))):
            return
        # Shapes that aren't known yet will follow from the link's sizes.
        for key, value in members.attributes_of(link).items():
            inner = child_path(path, key)
            if type(value) in (int, tuple) and self.edits.script_wins(inner, node["v"].get(key)):
                raise CheckpointError(f"{inner} was {self.edits.then[inner]} and is now {value}")

    def _check_part(self, saved: Node | None, now: Any, path: str) -> None:
        if path not in self.edits.then and path not in self.edits.now:  # The run made it.
            # A hook may add a parameter in the first step.
            if kind_of(saved) == "parameter" or isinstance(now, chainer.Parameter):
                return
            if now is None:
                raise CheckpointError(f"{path} was added during the run, and has to be made before training starts")
            if saved is None and self._is_roll_back:
                return
        if saved is None:
            raise CheckpointError(f"{path} is only in the script")
        if now is None:
            raise CheckpointError(f"{path} is only in the checkpoint")
        if kind_of(saved) not in ("same", rules_for(type(now)).kind):
            raise CheckpointError(f"{path} was a {kind_of(saved)} and is now a {rules_for(type(now)).kind}")

    # Iterators and their datasets.

    def _iterator(self, node: Node, current: Any, path: str) -> Any:
        if not isinstance(current, chainer.dataset.Iterator):
            raise CannotRebuild
        if not self._claim(node, current, path):
            current = copy.copy(current)
        owned = [*self.setup.surveys.of(current).generators, *[MISSING] * len(node["generators"])]
        for index, saved in enumerate(node["generators"]):
            with contextlib.suppress(CannotRebuild):  # The script's dataset no longer has this generator.
                self.decode(saved, owned[index], f"{path}#dataset/{index}")
        self._fill_object(node, current, path)
        # Its position is loaded once its dataset is known.
        position = self._loads.pop()[2] if self._loads and self._loads[-1][1] is current else None
        self._iterators.append(({**node["data"], "position": position}, current, path))
        return current

    def _dataset_of(self, data: dict[str, Any], iterator: Any, path: str, saved: dict[str, Node]) -> None:
        """Restore an iterator's dataset, and then its position in that."""
        survey = self.setup.surveys.of(iterator)
        position = data["position"]
        is_another = data.get("changed", False)
        self._note_lost_in_dataset(data.get("lost"), path, "which starts afresh")
        self._note_lost_in_dataset(data.get("replaced"), path, "whose workers may not have seen that")
        if "settings" in data:
            self._later(datasets.put_settings, survey, data["settings"])
        if path in saved:
            try:
                dataset = self.decode(saved[path], survey.dataset, child_path(DATASETS, path))
            except CannotRebuild:
                self._note_lost_in_dataset(["everything"] if is_another else [], path, "which starts afresh")
                is_another = False
            else:
                if dataset is not survey.dataset:
                    self._later(datasets.put_dataset, iterator, dataset)
            is_another |= self._is_roll_back and data["length"] != datasets.length(survey.dataset)
        if is_another:
            if position is not None:  # Only once the dataset is back does the position fit.
                self._last_actions.append(lambda: _load_position(iterator, position))
            return
        if position is not None:
            self._loads.append((path, iterator, position))
        self._compare_dataset(data, iterator, survey, path)

    def _note_lost_in_dataset(self, names: list[str] | None, path: str, fate: str) -> None:
        if names:
            self.inexact.append(f"the run had changed {', '.join(names)} in the dataset of {path}, {fate}")

    def _compare_dataset(self, data: dict[str, Any], iterator: Any, survey: datasets.DatasetSurvey, path: str) -> None:
        then = data["length"]
        now = datasets.length(survey.dataset)
        if then != now:
            self.inexact.append(f"{path} had {then} samples and now has {now}")
            if then and now and data["position"] is not None:
                _fit_position(data["position"], protocols.dump(iterator), now / then, now)
        elif data["order"] != survey.order and not self._is_roll_back:
            self.inexact.append(
                f"{path} has other samples than before, as after an unseeded split: validation data may leak into "
                "training. Seed the split, or start the script with `chainer-guard run`"
            )


def plan_return(state: State, roots: Roots, setup: Setup) -> Restore:
    """Plan the return to a state that this same process captured. The script can't have been edited since."""
    return Restore(state, roots, setup, Edits(setup.outlines, setup.outlines, preloaded=False))


def put_back(state: State, roots: Roots, setup: Setup) -> Restore:
    """Return to a state that this same process captured."""
    restore = plan_return(state, roots, setup)
    restore.apply()
    return restore


def _check_models(saved: dict[str, Node], models: dict[str, chainer.Link]) -> None:
    # The run may have given another link an optimizer, which is then restored with whatever holds it.
    added = {name for name, node in saved.items() if "new" in node or "origin" in node}
    if set(saved) - added - set(models) or set(models) - set(saved):
        raise CheckpointError(f"it holds the models {sorted(saved)}, the script {sorted(models)}")


def _is_handle(node: Node) -> bool:
    return kind_of(node) == "opaque" and node.keys() <= _FIELDS_OF_A_HANDLE


def _may_have_changed(value: Any) -> bool:
    return not isinstance(value, (*CODE, NoValue, str))


def _name_of_data(path: str) -> str:
    root, *names = map(urllib.parse.unquote, path.partition("#")[0].split("/"))
    if root == DATASETS:
        return f"the dataset of {names[0]}"
    if root == SCRIPT:
        return f"the variable {names[1]} ({names[0]})"
    return path


def _deep_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds a lock or a file, or too long a graph.
        raise CannotRebuild from None


def _load_position(iterator: Any, position: dict[str, Any]) -> None:
    """Load the position of an iterator whose present order may be that of a dataset of another length."""
    state = getattr(iterator, "_state", None)
    has_order = hasattr(state, "_replace") and getattr(state, "order", None) is not None
    if state is not None and has_order and position.get("order") is not None:
        iterator._state = state._replace(order=numpy.array(position["order"]))
    protocols.load(iterator, position)


def _set_members(link: chainer.Link, params: dict[str, Any], persistents: dict[str, Any]) -> None:
    for name in link._params - params.keys():
        delattr(link, name)
    vars(link).update(params, **persistents)
    link._params.update(params)
    link._persistent.update(persistents)


def _fit_position(saved: dict[str, Any], current: dict[str, Any], growth: float, length: int) -> None:
    """Change a saved position so that it is at the same share of the epoch, in the new dataset's order."""
    for key, value in current.items():
        if getattr(value, "shape", None) != getattr(saved.get(key), "shape", None):
            saved.pop(key, None)
    if "current_position" in saved:
        saved["current_position"] = min(math.ceil(saved["current_position"] * growth), length - 1)
