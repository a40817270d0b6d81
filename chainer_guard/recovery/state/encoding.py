"""Turns plain values into the nodes of a state's tree: arrays, containers, streams, files and logs.

`capture` adds the nodes that stand for objects, and `decoding` is this module's opposite. Nothing is copied here: a
state's arrays are the live ones.
"""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import threading
import types
import weakref
from typing import Any, Callable

import chainer
import numpy

from ...core import columns
from ...core.rundir.masking import masked_text
from ..checkpoint import nodes
from ..checkpoint.nodes import OPAQUE, Node, child_path
from ..checkpoint.state import State
from . import caches, functions, generators, handles, members, named, open_files, reducing, sets, streams, unsaved
from .baseline import DATASETS, REGISTERED, Roots, Setup, values_of
from .data import DATA_ITEMS, FEW_ITEMS, Constant, guess_constant, has_compound_items
from .handle_uses import HandleUses
from .kinds import (
    ATOMS,
    CODE,
    CONTAINERS,
    DEFAULT_FACTORIES,
    DICT_VIEWS,
    WITH_ATTRIBUTES,
    NoValue,
    Unsavable,
    buffer_of_csv_writer,
    class_name,
    is_copy_of_memmap,
    is_incidental,
    is_process_queue,
    is_users,
    may_be_id,
    rules_for,
)
from .packing import Packer
from .scopes import SCRIPT, is_scope, saves_itself
from .unsaved import is_fault_of_the_run

# A text this long before the first step is taken for data.
_DATA_CHARACTERS = 1 << 16
# A deeper value would exhaust Python's stack. It is named as unsaved.
_MAX_DEPTH = 40
_NUMBERS = ATOMS - {str}
_WITHOUT_IDENTITY = frozenset({"atom", "scalar", "array", "tuple", "dict_view", "bytes", "variable", "opaque"})
# The node of one of these says whether it is still the script's own object, which a restore then fills in place.
_FILLED = frozenset({"array", "sequence", "dict", "opaque", "reduced", "file"})
_MAY_BE_DATA = CONTAINERS | {"array", "bytes", "atom", "reduced"}
# These attributes tie an optimizer's parts together. They are saved only for parts that the run has made.
_STRUCTURE = ("_parent", "optimizer", "_invalid_timing_fallback")
_CONNECTION_MODULES = ("_io", "socket", "subprocess")
_BOUND_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


class Encoder:
    """Has a method for each kind of value, which is given the value and its path, and returns its node.

    While `surveying`, it notes in the set-up what the script has made where.
    """

    def __init__(self, setup: Setup, *, surveying: bool) -> None:
        self.setup = setup
        self.surveying = surveying
        self.state = State({}, {})
        self._roots: Roots = {}
        # Where each object and each array was first met, by id. An id is unique only while its object lives.
        self._paths: dict[int, str] = {}
        self._array_names: dict[int, str] = {}
        self._alive: list[Any] = []
        self._stored_as_bytes: dict[str, numpy.ndarray] = {}
        known = self._paths, self._array_names, setup.originals.paths
        self.packer = Packer(self.state.arrays, setup.data, self.encode, known)
        self._originals_met: set[str] = set()
        self._depth_in_datasets = 0
        self._unsaved_notes: list[str] = []
        self._new_links: list[str] = []
        self._open_functions: set[int] = set()
        # What is dealt with at the end of the walk, so that it takes no other object's path.
        self._structures: list[tuple[Node, dict[str, Any], str]] = []
        self._held: list[tuple[str, list[Any]]] = []
        self._to_watch: dict[str, Any] = {}
        self._encoders: dict[str, Callable[[Any, str], Node]] = {
            "array": self._array,
            "atom": self._atom,
            "bytes": self._bytes,
            "dict": self._dict,
            "dict_view": self._dict_view,
            "file": self._file,
            "generator": self._generator,
            "opaque": self._opaque,
            "reduced": self._reduced,
            "scalar": self._scalar,
            "sequence": self._sequence,
            "stream": self._stream,
            "summary": self._summary,
            "tuple": self._tuple,
            "variable": self._variable,
        }

    def _name_unsaved(self, note: str) -> None:
        """Tell the user now, and have a resume from this state told that it isn't exact."""
        if note not in self._unsaved_notes:
            self._unsaved_notes.append(note)
            unsaved.announce(note)

    def fields(self, values: dict[str, Any], path: str) -> dict[str, Node]:
        encoded = {}
        for key, value in list(values.items()):  # A thread may be adding to it.
            if type(value) in _NUMBERS and not self.surveying and not may_be_id(value):
                encoded[key] = value
                continue
            inner = child_path(path, key)
            node = encoded[key] = self._encode_or_name(value, inner)
            if self.surveying and "#own" not in path:
                self.setup.outlines[inner] = nodes.outline(node)
                if is_scope(path) and rules_for(type(value)).kind in ("dict", "sequence"):
                    self.setup.outlines[inner + "#filled"] = repr(len(value) > 0)
                if type(value) is numpy.ndarray and nodes.kind_of(node) == "array":
                    self.setup.outlines[inner + "#digest"] = nodes.array_digest(value)
        return encoded

    def _encode_or_name(self, value: Any, path: str) -> Node:
        """Encode a value. If it resists in any way, name it as unsaved, so that everything else is still saved."""
        try:
            return self.encode(value, path)
        except Exception as error:
            holds_weights = path.startswith("model/") and rules_for(type(value)).kind in ("link", "parameter")
            if holds_weights or is_fault_of_the_run(error):
                raise
            self._name_unsaved(f"{path} can't be saved ({type(error).__name__}: {error})")
            return {"t": "left"}

    def encode(self, value: Any, path: str, *, whole: bool = False) -> Node:
        """Return a value's node. With `whole`, it is written out even if it is the set-up's data or text."""
        cls = type(value)
        if cls in _NUMBERS:
            return self._id_or_number(value) if may_be_id(value) else value
        rules = rules_for(cls)
        kind = rules.kind
        if kind == "forced":
            kind = "object"
            value = value.value
        if kind in ("atom", "bytes") and len(value) < _DATA_CHARACTERS and not whole:
            return self._short_text(value, kind, path)
        if path.count("/") > _MAX_DEPTH:
            self._name_unsaved(f"{'/'.join(path.split('/')[:4])} is nested too deeply to be saved whole")
            return OPAQUE
        if rules.is_only_filled:
            if not (self.surveying or self.setup.originals.path_of(value)):
                return self._new_handle(value, path)
            kind = "object"
        key = id(value)
        if key in self.packer.numbers:
            return {"t": "item", "number": self.packer.numbers[key]}
        if not self._can_save(value, kind, path):
            kind = "opaque"
        if kind in _MAY_BE_DATA and not whole and (node := self._as_data(value, kind, path)):
            return node
        if kind not in _WITHOUT_IDENTITY:
            first = self._paths.setdefault(key, path)
            if first != path:
                return {"t": "same", "as": first}
            self._alive.append(value)
        node = self._encoders[kind](value, path)
        if kind in _FILLED or kind in WITH_ATTRIBUTES:
            self._note_origin(node, value, kind, path)
        return node

    def _can_save(self, value: Any, kind: str, path: str) -> bool:
        """Return whether this very value can be saved as others of its class are."""
        if kind == "stream":
            return streams.is_whole(value, saves_itself)
        if kind == "file":
            return open_files.has_position(value)
        if kind == "reduced":
            return reducing.can_take_apart(value)
        if kind == "array":
            return value.dtype == object or not value.dtype.hasobject
        if kind != "foreign":
            return True
        if self.surveying and id(value) not in self._paths and _holds_connection(value):
            self.setup.connected.add(path)
            return False
        return self.setup.originals.path_of(value) not in self.setup.connected

    def _note_origin(self, node: Node, value: Any, kind: str, path: str) -> None:
        """In the survey, note where the script made the object. Later, say in its node whether it is one of those."""
        originals = self.setup.originals
        if is_scope(path) or node["t"] == "left":
            return  # A scope's variables are gathered afresh each time.
        if self.surveying:
            if "#own" not in path:
                originals.add(path, value, keep=kind == "opaque" and not hasattr(type(value), "__len__"))
                if kind in WITH_ATTRIBUTES:
                    originals.with_attributes.append(path)
            return
        origin = originals.path_of(value)
        if origin is None:
            if kind in WITH_ATTRIBUTES:
                self._note_new(node, value, path)
            return
        self._originals_met.add(origin)
        if origin != path and originals.get(path) is not value:
            node["origin"] = origin
        elif kind in _FILLED:
            node["original"] = True

    def _note_new(self, node: Node, value: Any, path: str) -> None:
        node["new"] = True
        if node["t"] == "link":
            node["form"] = members.form_of(value)
        ignored = rules_for(type(value)).ignored
        attributes = members.own_dict(value)
        structure = {key: attributes[key] for key in _STRUCTURE if key in ignored and key in attributes}
        if structure:
            self._structures.append((node, structure, path))

    # Text and data, which are left out while they are unchanged.

    def _short_text(self, text: Any, kind: str, path: str) -> Node:
        if self.surveying and text and not _is_our_own(path):
            self.setup.texts.add(path, text)
        node = self.setup.texts.node_for(text, path)
        if node is not None:
            return node
        if kind == "atom" and masked_text(text) != text:  # The run has built it from a secret of the command line.
            return {"t": "opaque", "made": "secret"}
        return self._encoders[kind](text, path)

    def _as_data(self, value: Any, kind: str, path: str) -> Node | None:
        """Return the node of constant data, or of a view of some. Return None for anything else."""
        if path.startswith((REGISTERED + "/", "progress/")) or "#own" in path or "#rule" in path:
            return None
        data = self.setup.data
        constant = data.find(value)
        is_unmet = constant is None and id(value) not in self._paths and id(value) not in self._array_names
        if is_unmet and self.surveying and (constant := self._new_constant(value, kind, path)):
            data.add(constant)
            if kind in _FILLED:
                self.setup.originals.add(path, value)
        if constant is not None:
            self.packer.uses[constant.path] = 1
            return {"t": "constant", "as": constant.path}
        if type(value) is numpy.ndarray and not self.surveying and (view := data.view_of(value)):
            return {"t": "view", "v": (*view, value.dtype.str, value.shape, value.strides)}
        return None

    def _new_constant(self, value: Any, kind: str, path: str) -> Constant | None:
        is_in_dataset = self._depth_in_datasets > 0 or path.startswith(DATASETS + "/")
        is_in_variable = path.startswith(SCRIPT + "/")
        return guess_constant(value, kind, path, is_in_dataset=is_in_dataset, is_in_variable=is_in_variable)

    # What no checkpoint can hold.

    def _opaque(self, value: Any, path: str) -> Node:
        if type(value) is Unsavable:
            self._name_unsaved(value.note)
        if type(value) in (NoValue, Unsavable):
            return {"t": "left"}
        if handles.is_display(value) and not self.surveying and "#own" not in path:
            return self._new_handle(value, path)
        origin = self.setup.originals.path_of(value)
        if self.surveying and "#own" not in path:
            if type(value) is threading.Event:
                self._note_event(value, origin or path, name=path.rpartition("/")[2])
            elif is_process_queue(value):
                self._note_queue(value, origin or path, name=path.rpartition("/")[2])
            elif origin is None:
                self._note_opaque_original(value, path)
            return dict(OPAQUE)
        if origin is not None and origin not in self._originals_met:
            self._note_opaque_original(value, origin)
        if self.setup.originals.get(path) is value:
            return dict(OPAQUE)
        if name := named.name_of(value):
            return {"t": "named", "name": name}
        if origin is not None:
            return dict(OPAQUE)
        if is_copy_of_memmap(value):
            return self._array(value, path)
        if type(value) is types.MethodType and (node := self._method(value, path)):
            return node
        if not self.surveying and "#own" not in path and (node := self._function(value, path)):
            return node
        return self._made_by_the_run(value, path)

    def _function(self, value: Any, path: str) -> Node | None:
        """Return the node for a lambda, an inner function or a partial one. Return None if it can't be made again."""
        if id(value) in self._open_functions:  # Its closure leads back to itself.
            return None
        parts: tuple[Any, ...]
        if type(value) is functools.partial and not vars(value):
            node = {"t": "partial"}
            parts = value.func, value.args, value.keywords
        elif type(value) is types.FunctionType and functions.can_make_again(value):
            code = functions.digest_of_code(value.__code__)
            node = {"t": "function", "name": f"{value.__module__}:{value.__qualname__}", "code": code}
            parts = tuple(functions.parts_of(value))
        else:
            return None
        self._open_functions.add(id(value))
        try:
            node["v"] = self.encode(parts, path + "#parts", whole=True)
        finally:
            self._open_functions.remove(id(value))
        return {**node, "made": type(value).__name__, "digest": self.setup.unsaved.digest(value)}

    def _method(self, method: types.MethodType, path: str) -> Node | None:
        """Return the node for `self.loss = self.hinge_loss`, or None unless a restart has both of its parts."""
        name = named.name_of(method.__func__)
        owner = method.__self__
        is_saved_original = rules_for(type(owner)).kind in WITH_ATTRIBUTES and self.setup.originals.path_of(owner)
        if name is None or not is_saved_original or "#own" in path:
            return None
        return {"t": "method", "name": name, "of": self.encode(owner, path + "#of")}

    def _note_opaque_original(self, value: Any, path: str) -> None:
        if _is_gpu_generator(value):
            self._name_unsaved(unsaved.note_for(path, value))
            return
        is_harmless = self._note_held(value, path) or is_incidental(value) or isinstance(value, (*CODE, property))
        if not is_harmless or caches.remembers_draws(value):
            self._to_watch[path] = value

    def _note_event(self, event: threading.Event, path: str, name: str) -> None:
        """Watch an Event that serves as a flag. One that threads only wait for is no more state than a lock."""
        if not name.isidentifier() or self._handle_uses().may_be_polled(name):
            self._to_watch[path] = event

    def _note_queue(self, queue: Any, path: str, name: str) -> None:
        """Watch a `multiprocessing` queue that the training reads. One that it only fills is a display."""
        if self._handle_uses().reads_any(name, ("get", "get_nowait")):
            self._to_watch[path] = queue

    def _handle_uses(self) -> HandleUses:
        if self.setup.handle_uses is None:
            self.setup.handle_uses = HandleUses(values_of(self._roots))
        return self.setup.handle_uses

    def _note_held(self, value: Any, path: str) -> bool:
        """Have what a bound method, a partial function or a csv writer holds saved. Return whether it is one."""
        if isinstance(value, _BOUND_METHODS):
            held = [value.__self__]
        elif type(value) is functools.partial:
            held = [value.func, *value.args, *value.keywords.values()]
        elif (buffer := buffer_of_csv_writer(value)) is not None:
            held = [buffer]
        else:
            return False
        # A restore makes most streams anew, and can't give the new one to the holder.
        if any(rules_for(type(each)).kind == "stream" and type(each) is not types.GeneratorType for each in held):
            return False
        self._held.append((path, held))
        return True

    def _made_by_the_run(self, value: Any, path: str) -> Node:
        """Describe it by a digest, which shows whether a restart has made the same again on its way back."""
        if "#own" in path:
            if not self.surveying:
                self._name_unsaved(unsaved.note_for(path, value))
            return dict(OPAQUE)
        if streams.is_iterator(value) and id(value) in streams.feeding_open_loops():
            return {"t": "left"}
        if is_incidental(value) and not _is_gpu_generator(value):
            return self._new_handle(value, path)
        # A pass's opening statements often make a function, and do so again in a restart.
        is_helper_of_a_pass = path.startswith(SCRIPT + "/") and (callable(value) or type(value) is property)
        if is_helper_of_a_pass and type(value) is types.FunctionType and is_users(value):
            is_helper_of_a_pass = functions.is_made_before_running_line(value)
        if not (is_helper_of_a_pass or isinstance(value, types.BuiltinFunctionType) or self._is_in_a_new_link(path)):
            unsaved.announce(f"{path} is a {type(value).__name__} that the run has made, and can't be saved")
        return {"t": "opaque", "made": type(value).__name__, "digest": self.setup.unsaved.digest(value)}

    def _new_handle(self, handle: Any, path: str) -> Node:
        """Return the node of a handle that the run has made. A restore leaves any that it finds in that place."""
        holder, _, name = path.rpartition("/")
        node: dict[str, Any] = {"t": "left"} if is_scope(holder) else dict(OPAQUE)
        if isinstance(handle, concurrent.futures.Future) and not self._handle_uses().reads_results:
            return node
        if (subject := handles.subject_of(handle)) is not None:
            node["subject"] = self.setup.unsaved.digest(subject)
        if (opening := handles.how_to_open(handle)) is not None and self._handle_uses().is_assigned_untested(name):
            node["opening"] = opening
        if not self.surveying and "#own" not in path and (contents := handles.contents_of(handle)):
            self._add_contents(node, handle, contents, path)
        return node

    def _add_contents(self, node: Node, handle: Any, contents: dict[str, Any], path: str) -> None:
        uses = self._handle_uses()
        is_read = uses.reads_any(path.rpartition("/")[2], handles.names_of_contents(handle))
        if isinstance(handle, chainer.Reporter) and uses.asks_for_current_reporter:
            is_read |= uses.reads_under_any_name(["observation"])
        if handles.counts_by_itself(handle):
            if is_read:
                self._name_unsaved(f"{path} is a progress bar around an iterable, whose count `n` can't be saved")
        elif is_read or self._keeps_unread_contents(handle):
            node["class"] = class_name(type(handle))
            node["contents"] = self.fields(contents, path + "#contents")
            node["is_read"] = is_read

    def _keeps_unread_contents(self, handle: Any) -> bool:
        """Return whether to save contents that no code reads under the handle's own name.

        A bar's count is cheap, and may be read under another name. A line of the set-up's may be drawn at the end.
        """
        if handles.is_line(handle):
            return self.setup.originals.path_of(handle) is not None
        return handles.is_display(handle)

    def _is_in_a_new_link(self, path: str) -> bool:
        """Return whether the path lies in a link that the run has copied. A restore copies a live one, whole."""
        return any(path.startswith(link_path + "/") for link_path in self._new_links)

    # Values.

    def _id_or_number(self, number: int) -> Node:
        """Save the `id` of an object as that object's path, as in `momenta[id(param)]`. A restart gives it another."""
        if number in self._paths:
            return {"t": "id", "as": self._paths[number]}
        if number in self._array_names:
            return {"t": "id", "array": self._array_names[number]}
        return number

    def _atom(self, value: str, path: str) -> Node:
        return value

    def _scalar(self, value: Any, path: str) -> Node:
        if value.dtype.hasobject or value.dtype.kind == "V":
            return {"t": "record", "v": self.encode(numpy.array(value), path, whole=True)}
        return nodes.encode_scalar(value)

    def _bytes(self, value: bytes, path: str) -> Node:
        node = {"t": "bytes", "v": self._array(numpy.frombuffer(value, numpy.uint8), path)}
        if type(value) is not bytes:
            node["python2"] = True
        return node

    def _stream(self, value: Any, path: str) -> Node:
        description = streams.describe(value)
        assert description is not None
        if "variables" in description and self._is_unknown_to_setup(path):
            unsaved.announce(f"{path} is a generator that the run has made, and a restart can't make it again")
        labels = {key: description.pop(key) for key in ("kind", "at", "function") if key in description}
        return {"t": "stream", "v": {**labels, **self.fields(description, path + "#at")}}

    def _is_unknown_to_setup(self, path: str) -> bool:
        """Return whether a restart will have nothing at this path. A loop's variables may be set on its way back."""
        if self.surveying or path.startswith(SCRIPT + "/") or "#" in path:
            return False
        is_attribute_of_an_original = self.setup.originals.get(path.rpartition("/")[0]) is not None
        return is_attribute_of_an_original and self.setup.outlines.get(path, "None") == "None"

    def _file(self, value: Any, path: str) -> Node:
        return {"t": "file", "v": self.encode(open_files.describe(value), path + "#own")}

    def _reduced(self, value: Any, path: str) -> Node:
        constructor, *parts = reducing.take_apart(value)
        if not reducing.is_trusted(constructor):
            raise TypeError(f"{type(value).__name__} is made by {constructor}, which a checkpoint may not call")
        node = {
            "t": "reduced",
            "by": f"{constructor.__module__}:{constructor.__qualname__}",
            "library": type(value).__module__,
            "v": self.encode(tuple(parts), path + "#own"),
        }
        if columns.origin_of(value) is not None or columns.has_lost_link(value):
            node["is_column"] = True
        return node

    def _array(self, value: Any, path: str) -> Node:
        if value.dtype == object:
            return {**self._packed(value, "array", path), "shape": value.shape}
        node: dict[str, Any] = {"t": "array", "name": self._array_names.setdefault(id(value), path)}
        self._alive.append(value)
        if isinstance(value, chainer.backends.cuda.ndarray):
            node["gpu"] = self.state.about["gpu"] = True
        elif type(value) is not numpy.ndarray:
            if isinstance(value, numpy.ndarray):
                node["class"] = class_name(type(value))
            value = numpy.asarray(chainer.backend.CpuDevice().send(value))
        if not value.flags.c_contiguous:
            if value.flags.f_contiguous:
                node["order"] = "F"
            elif axes := nodes.axes_in_memory(value.shape, value.strides):
                node["axes"] = axes
        if value.dtype.kind not in "biufc":
            self._stored_as_bytes[node["name"]] = value
            node.update(dtype=numpy.lib.format.dtype_to_descr(value.dtype), shape=value.shape)
            value = numpy.frombuffer(value.tobytes(), numpy.uint8)
        self.state.arrays[node["name"]] = value
        if "#rule/_state/" in path:
            self.state.must_be_finite.add(node["name"])
        return node

    def _generator(self, value: Any, path: str) -> Node:
        state = generators.get_state(value)
        if isinstance(state, tuple):  # Python's 625 words are quicker as one array.
            state = (state[0], numpy.array(state[1], numpy.uint32), state[2])
        return {"t": "generator", "flavour": generators.flavour(value), "v": self.encode(state, path + "#own")}

    # Containers.

    def _is_packed(self, container: Any, path: str) -> bool:
        """Return whether a container is stored in columns. Short ones of the script's aren't, so that edits show."""
        if len(container) <= FEW_ITEMS:
            return False
        if self.surveying:
            return len(container) > DATA_ITEMS and has_compound_items(container)
        if len(container) > DATA_ITEMS:
            return True
        is_setting = self.setup.outlines.get(path, "[]") not in ("[]", "None", "<value>") or isinstance(container, dict)
        return has_compound_items(container) and not is_setting

    def _packed(self, container: Any, kind: str, path: str) -> Node:
        node: dict[str, Any] = {"t": "packed", "kind": kind, "class": class_name(type(container))}
        if kind == "dict":
            node["keys"] = self.packer.pack(members.keys_of(container), path)
        node["v"] = self.packer.pack(members.items_of(container), path)
        return node

    def _items(self, items: Any, path: str) -> list[Node]:
        return [self.encode(item, f"{path}/{index}") for index, item in enumerate(list(items))]

    def _tuple(self, value: Any, path: str) -> Node:
        if self._is_packed(value, path):
            node = self._packed(value, "tuple", path)
        else:
            node = {"t": "tuple", "class": class_name(type(value)), "v": self._items(value, path)}
        if isinstance(value, frozenset) and (slots := sets.unusual_slots(value)):
            node["slots"] = self._array(numpy.frombuffer(slots, numpy.uint8), path + "#slots")
        return node if type(value) is tuple else self._with_extras(node, value, path)

    def _sequence(self, value: Any, path: str) -> Node:
        if self._is_packed(value, path):
            node = self._packed(value, "sequence", path)
        elif isinstance(value, set):
            node = self._short_set(value, path)
        else:
            node = {"t": "sequence", "v": self._items(members.items_of(value), path)}
        node["class"] = class_name(type(value))
        if isinstance(value, collections.deque):
            node["maxlen"] = value.maxlen
        elif isinstance(value, set) and (layout := sets.layout_of(value)):
            slots, node["finger"] = layout
            node["slots"] = self._array(slots, path + "#slots")
        return self._with_extras(node, value, path)

    def _short_set(self, value: set[Any], path: str) -> Node:
        """Sort the items, so that every process gives the same outline, and note the order in which they came."""
        items = members.items_of(value)
        places = sorted(range(len(items)), key=lambda index: sets.sorting_key(items[index]))
        return {"t": "sequence", "v": self._items([items[index] for index in places], path), "places": places}

    def _dict(self, value: dict[Any, Any], path: str) -> Node:
        if self._is_packed(value, path):
            return self._with_extras(self._packed(value, "dict", path), value, path)
        pairs = list(zip(members.keys_of(value), members.items_of(value)))
        node: dict[str, Any] = {"t": "dict", "class": class_name(type(value))}
        if all(type(key) is str for key, _ in pairs):
            node["v"] = self.fields(dict(pairs), path)
        else:
            node["v"] = [self._tuple(pair, f"{path}/#{index}") for index, pair in enumerate(pairs)]
        return self._with_extras(node, value, path)

    def _dict_view(self, view: Any, path: str) -> Node:
        method = next(name for name, cls in DICT_VIEWS.items() if isinstance(view, cls))
        return {"t": "dict_view", "method": method, "v": self.encode(members.dict_behind(view), path + "#of")}

    def _with_extras(self, node: Node, container: Any, path: str) -> Node:
        if members.own_dict(container) is container:
            node["is_own_dict"] = True
        elif extras := members.extras_of(container):
            node["extras"] = self.fields(extras, path + "#extras")
        if isinstance(container, collections.defaultdict) and container.default_factory in DEFAULT_FACTORIES.values():
            node["factory"] = container.default_factory.__name__  # type: ignore[union-attr]
        elif (iterator := members.iterator_behind_defaults(container)) is not None:
            node["next_of"] = self.encode(iterator, path + "#next_of")
        elif name := members.name_of_factory(container):
            node["factory_name"] = name
        return node

    # Chainer's values.

    def _summary(self, value: chainer.DictSummary, path: str) -> Node:
        return {"t": "summary", "v": self.encode(members.sums_of(value), path + "#own")}

    def _log(self, value: Any, path: str) -> Node:
        if isinstance(value, dict):
            return {"t": "logs", "v": {key: self._log(log, child_path(path, key)) for key, log in value.items()}}
        return {"t": "log", "v": self._array(self.setup.logs[path].encode(value), path)}

    def _variable(self, value: chainer.Variable, path: str) -> Node:
        # A graph of the set-up's, such as that of a fixed target, is built again by a restart.
        if value.creator_node is not None and self.setup.originals.path_of(value.raw_array) is None:
            self.setup.graphs.append(weakref.ref(value.creator_node))
        node = self._without_graph(value, path)
        if value.creator_node is None and value._grad is not None and not _is_our_own(path):
            node["grad"] = self._array(value._grad, path + "#grad")
        if not rules_for(type(value)).ignored.issuperset(vars(value)) and not _is_our_own(path):
            node["extras"] = self.fields(members.attributes_of(value), path + "#extras")
        if value.raw_array is not None:
            self._note_origin(node["v"], value.raw_array, "array", path)
        return node

    def _without_graph(self, value: chainer.Variable, path: str) -> Node:
        array = None if value.raw_array is None else self._array(value.raw_array, path)
        node = {"t": "variable", "v": array, "requires_grad": value.requires_grad}
        if "_volatile" in vars(value):  # In a script for Chainer 1.
            node["volatile"] = vars(value)["_volatile"]
        return node


def _is_our_own(path: str) -> bool:
    """Return whether the path leads into the guard's own records, or into what an object says of itself."""
    return path.startswith(("progress/", "recovery/")) or "#own" in path


def _holds_connection(value: Any) -> bool:
    attributes = members.own_dict(value).values()
    return any(type(each).__module__ in _CONNECTION_MODULES and is_incidental(each) for each in attributes)


def _is_gpu_generator(value: Any) -> bool:
    """Return whether it is one of CuPy's generators, whose state cuRAND doesn't show."""
    return str(type(value).__module__).startswith("cupy.random")
