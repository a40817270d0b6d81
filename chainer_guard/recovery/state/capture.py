"""Walks a run's objects and writes down their state as a tree of nodes. Only GPU arrays are copied.

The same walk runs in two ways. `survey` looks at the objects before the first step, and notes what the script made
where. Each later `capture` leaves out whatever is still as the survey found it.
"""

from __future__ import annotations

import sys
from typing import Any, Collection

import chainer
import numpy

from ..._errors import CheckpointError
from ...core.rundir import events
from ...core.source.ownership import is_stock
from ..checkpoint import nodes
from ..checkpoint.nodes import Node, child_path
from ..checkpoint.state import State, is_finite, pack_document, to_host
from . import datasets, imports, members, open_files, protocols, reducing, views
from .baseline import DATASETS, HELD, REGISTERED, Roots, Setup
from .data import DATA_BYTES, ConstantArray
from .encoding import Encoder
from .gpu_arrays import to_pinned
from .kinds import class_name, rules_for, unforced
from .unsaved import is_fault_of_the_run

_STATISTICS = ("avg_mean", "avg_var")
_CLASSIFIER_OUTPUTS = ("y", "loss", "accuracy")


def survey(roots: Roots) -> Setup:
    """Return the baseline for later captures. Call this before the first step, and before any resume."""
    _check_registered(roots[REGISTERED])
    setup = Setup()
    try:
        state = _Capture(setup, surveying=True).run(roots)
    except Exception as error:  # The guard must not be what ends a healthy run.
        message = f"the run's objects can't be surveyed ({type(error).__name__}: {error})"
        events.inexact("unsaved", f"WARNING: {message}. It may not be saved or resumed.")
        return setup
    setup.originals.release()
    setup.originals.add_arrays(state.arrays.values())
    setup.never_finite = {name for name in state.must_be_finite if not is_finite(to_host(state.arrays[name]))}
    return setup


def _check_registered(registered: dict[str, Any]) -> None:
    for name, value in registered.items():
        kind = rules_for(type(value)).kind
        is_immutable = kind == "reduced" and not reducing.can_overwrite(value)
        is_unread = kind == "file" and not open_files.has_position(value)
        if kind in ("opaque", "stream", "atom", "scalar", "bytes") or is_immutable or is_unread:
            raise CheckpointError(
                f"{name} is a {type(value).__name__}, which can't be saved and put back. Give an array, a list or "
                "dict, a NumPy or Python generator, or an object with `serialize`, or with `state_dict` and "
                "`load_state_dict`.",
                kind="user-error",
            )


def capture(roots: Roots, setup: Setup, gradients_of: Collection[chainer.Link] = ()) -> State:
    """Return the present state. Its arrays on the host are the live ones, so copy them before the next step."""
    setup.data.look()
    walk = _Capture(setup, with_gradient={id(param) for link in gradients_of for param in link.params()})
    state = walk.run(roots)
    setup.data.release(walk.packer.uses)
    setup.originals.release()
    state.must_be_finite -= setup.never_finite
    if state.about.get("gpu"):
        state.arrays.update(to_pinned(state.arrays))
    return state


class _Capture(Encoder):
    """One walk from the roots. It adds the methods for objects, links and iterators."""

    def __init__(self, setup: Setup, *, with_gradient: Collection[int] = (), surveying: bool = False) -> None:
        super().__init__(setup, surveying=surveying)
        self._with_gradient = with_gradient
        self._stepped: set[int] = set()
        """The ids of the parameters that the training's own optimizers update."""
        self._datasets: list[tuple[str, Any]] = []
        self._encoders.update(
            dataset=self._dataset,
            foreign=self._foreign,
            iterator=self._iterator,
            link=self._link,
            object=self._object,
            parameter=self._parameter,
        )

    def run(self, roots: Roots) -> State:
        self._roots = roots
        for name, link in roots.get("model", {}).items():
            for path, part in members.parts_of(link, child_path("model", name)):
                self._paths.setdefault(id(part), path)
        for optimizer in roots.get("optimizer", {}).values():
            for link in members.links_of(unforced(optimizer).target):
                self._stepped.update(id(vars(link)[name]) for name in link._params)
        self.setup.graphs.clear()
        try:
            tree = self._tree(roots)
        finally:
            # These refer back to this walk, and would keep all that it has met alive.
            del self.packer.encode
            self._encoders.clear()
        if self.surveying:
            self.setup.unsaved.watch(self._to_watch)
        else:
            self._add_documents(tree)
        return self.state

    def _tree(self, roots: Roots) -> dict[str, Any]:
        tree = {name: self.fields(group, name) for name, group in roots.items()}
        tree[DATASETS] = {}
        for path, dataset in self._datasets:
            tree[DATASETS][path] = self._encode_or_name(dataset, child_path(DATASETS, path))
        tree[HELD] = {}
        for path, values in self._held:
            by_position = {str(position): value for position, value in enumerate(values)}
            tree[HELD][path] = self.fields(by_position, child_path(HELD, path))
        for node, structure, path in self._structures:
            node["structure"] = self.fields(structure, path + "#structure")
        return tree

    def _add_documents(self, tree: dict[str, Any]) -> None:
        for note in (*self.setup.unsaved.changed().values(), *self.setup.unsaved.graph_notes):
            self._name_unsaved(note)
        live_arrays = {**self.state.arrays, **self._stored_as_bytes}
        sharing = views.describe(live_arrays, self.packer.array_columns, self.packer.numbers, self.setup.originals)
        for name in sharing.lost:
            self._name_unsaved(f"{name} is part of a larger array, and the run's views of it are saved as copies")
        documents = {
            "#tree": tree,
            "#gone": [path for path in self.setup.originals.with_attributes if path not in self._originals_met],
            "#data": self.setup.data.identities(),
            "#unsaved": self._unsaved_notes,
            views.DOCUMENT: sharing.document,
            imports.DOCUMENT: [name for name in list(sys.modules) if name not in self.setup.modules],
        }
        self.state.arrays.update({name: pack_document(document) for name, document in documents.items() if document})

    # Objects.

    def _object(self, value: Any, path: str) -> Node:
        rules = rules_for(type(value))
        own = self._own_state(value, path) if rules.protocol else {}
        attributes = self.setup.attributes_of(value, path)
        log = attributes.pop(rules.append_only, None) if rules.append_only else None
        is_dataset = rules.kind == "dataset" or (rules.may_be_data and hasattr(type(value), "__getitem__"))
        self._depth_in_datasets += is_dataset
        try:
            node = {"t": "object", "class": class_name(type(value)), "v": self.fields(attributes, path)}
        finally:
            self._depth_in_datasets -= is_dataset
        if log is not None:
            node["log"] = self._log(log, path + "#log")
        if own:
            node["own"] = self.encode(own["own"], path + "#own")
        return node

    def _own_state(self, value: Any, path: str) -> dict[str, Any]:
        """Return what the object's `serialize` or `state_dict` gives, under "own". Return nothing if that fails."""
        try:
            return {"own": protocols.dump(value)}
        except Exception as error:
            if is_fault_of_the_run(error):
                raise
            if self.surveying:
                self.setup.unserializable.add(path)
                return {}
            # It may need an attribute that its first call will give it.
            is_too_early = path in self.setup.unserializable and isinstance(error, AttributeError)
            if not is_too_early or rules_for(type(value)).kind == "iterator":
                self._name_unsaved(f"{path} fails to save itself ({type(error).__name__}: {error})")
            return {}

    def _dataset(self, value: Any, path: str) -> Node:
        return {**self._object(value, path), "t": "dataset"}

    def _foreign(self, value: Any, path: str) -> Node:
        return {**self._object(value, path), "t": "foreign"}

    # Links.

    def _parameter(self, value: chainer.Parameter, path: str) -> Node:
        node: dict[str, Any] = {"t": "parameter", "v": None}
        if value.raw_array is not None:
            node["v"] = self._array(value.raw_array, path)
            self.state.must_be_finite.add(node["v"]["name"])
            shape = value.raw_array.shape
            if self.surveying:
                self.setup.shapes[path] = shape
            elif self.setup.shapes.get(path, shape) != shape:
                node["first_shape"] = self.setup.shapes[path]
            if value._grad is not None and self._needs_gradient(value):
                node["grad"] = self._array(value._grad, path + "#grad")
        flags = members.gradient_flags(value)
        if flags != self.setup.frozen.get(path, members.NOT_FROZEN):
            node["requires_grad"] = flags
            if self.surveying:
                self.setup.frozen[path] = flags
        if value.update_rule is not None:
            node["rule"] = self.encode(value.update_rule, path + "#rule")
        if not rules_for(type(value)).ignored.issuperset(vars(value)):  # As after `param.mask = ...`.
            node["extras"] = self.fields(members.attributes_of(value), path + "#extras")
        return self._with_presets(node, value, path)

    def _with_presets(self, node: Node, owner: Any, path: str) -> Node:
        presets = self.setup.presets
        if self.surveying:
            presets.add(path, owner)
        elif changed := presets.changed(self.setup.originals.path_of(owner), owner):
            node["presets"] = self.fields(changed, path + "#presets")
        return node

    def _needs_gradient(self, parameter: chainer.Parameter) -> bool:
        """Return whether a later step may use the gradient that a parameter has.

        Outside the training's own models, nothing tells when a gradient is cleared. It may gather for a whole epoch.
        """
        if id(parameter) in self._with_gradient:
            return True
        if self.surveying or id(parameter) in self._stepped:
            return False
        with chainer.using_device(parameter.device):
            return not parameter.xp.isnan(parameter._grad).all()  # Chainer starts a gradient as NaN.

    def _persistent(self, value: Any, path: str) -> Node:
        """A persistent is part of the weights, so it is written even while it is constant: a large one only once."""
        is_large = type(value) is numpy.ndarray and value.nbytes > DATA_BYTES and value.dtype.kind in "biufc"
        node = self.encode(value, path, whole=not is_large)
        constant = self.setup.data.find(value)
        if isinstance(constant, ConstantArray) and nodes.kind_of(node) == "constant":
            constant.identity = None  # A resume puts the saved numbers back.
            self.state.constants[constant.digest] = value
            return {**node, "t": "stored", "digest": constant.digest}
        if nodes.kind_of(node) == "view":
            return self.encode(value, path, whole=True)
        if nodes.kind_of(node) == "array" and path.endswith(_STATISTICS):  # Others may be masks or bounds.
            self.state.must_be_finite.add(node["name"])
        return node

    def _link(self, link: chainer.Link, path: str) -> Node:
        own = vars(link)
        children = dict(members.children_of(link))
        if not self.surveying and self.setup.originals.path_of(link) is None:
            self._new_links.append(path)
        elif not self.surveying and path.startswith("model/") and path in self.setup.outlines:
            self._warn_of_added_links(children, path)
        if self.surveying and isinstance(link, chainer.Sequential):
            self.setup.outlines[path + "#form"] = members.form_of(link)
        params = {name: own[name] for name in sorted(link._params)}
        parts = self.fields({**params, **children}, path)
        persistents = {name: self._persistent(own[name], child_path(path, name)) for name in sorted(link._persistent)}
        node = {**self._object(link, path), "t": "link", "parts": parts, "persistents": persistents}
        if isinstance(link, chainer.links.Classifier):
            node["outputs"] = self._outputs(link, path + "#outputs")
        return self._with_presets(node, link, path)

    def _outputs(self, classifier: chainer.Link, path: str) -> dict[str, Node]:
        """Return the last step's results, which the script may read after a resume. Their graph is spent."""
        outputs = {name: getattr(classifier, name, None) for name in _CLASSIFIER_OUTPUTS}
        return {
            name: self._without_graph(value, child_path(path, name))
            for name, value in outputs.items()
            if isinstance(value, chainer.Variable)
        }

    def _warn_of_added_links(self, children: dict[str, chainer.Link], path: str) -> None:
        for name in children:
            if child_path(path, name) not in self.setup.outlines:
                message = (
                    f"WARNING: {child_path(path, name)} was added during the run. Its weights are saved, but the run "
                    "can't resume unless the script makes this link before training starts."
                )
                events.inexact("unsaved", message, once="added link")

    # Iterators.

    def _iterator(self, iterator: Any, path: str) -> Node:
        found = self.setup.surveys.of(iterator)
        data: dict[str, Any] = {"length": datasets.length(found.dataset), "order": found.order}
        if self.surveying:
            _warn_of_stock_prefetching(iterator)
            self.setup.lengths[path] = data["length"]
        elif self.setup.lengths.get(path, -1) != data["length"] or not self._is_from_setup(found.dataset):
            data["changed"] = True
        if not found.in_step and (names := datasets.changed_attributes(found)):
            data["replaced"] = names
        if habit := getattr(vars(iterator).get("_pool"), "unsaved_state", ""):
            self._name_unsaved(f"the workers of {path} {habit}, and what a worker holds can't be saved")
        if found.dataset is not None and "dataset" in vars(iterator):
            self._datasets.append((path, found.dataset))
        owned = [self.encode(generator, f"{path}#dataset/{index}") for index, generator in enumerate(found.generators)]
        return {**self._object(iterator, path), "t": "iterator", "data": data, "generators": owned}

    def _is_from_setup(self, dataset: Any) -> bool:
        return dataset is None or bool(self.setup.originals.path_of(dataset) or self.setup.data.find(dataset))


def _warn_of_stock_prefetching(iterator: Any) -> None:
    if protocols.prefetches_unguarded(iterator) and getattr(iterator, "repeat", True):
        name = next(cls.__name__ for cls in type(iterator).__mro__ if is_stock(cls))
        message = (
            f"Chainer's {name} draws random numbers in the background, so this run can't resume bit for bit. "
            f"chainer_guard.iterators.{name} can."
        )
        events.inexact("stock-iterator", message, once=name)
