"""Turns the nodes of a state's tree back into plain values: arrays, containers, streams, files and logs.

`restore` adds the nodes that stand for objects, and `encoding` is this module's opposite.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import types
from typing import Any, Callable, Iterator

import chainer
import numpy

from ..._errors import CheckpointError
from ...core import columns
from ...core.source.ownership import is_stock
from ...core.strings import ByteString
from ..checkpoint import constants, nodes
from ..checkpoint.nodes import Node, child_path, kind_of
from ..checkpoint.state import State
from . import functions, generators, handles, members, named, open_files, protocols, reducing, sets, streams
from .baseline import Setup
from .classes import CannotRebuild, container_class
from .data import ConstantArray, Samples, digest_of_array
from .edits import Edits
from .kinds import (
    ATOMS,
    DEFAULT_FACTORIES,
    DICT_VIEWS,
    MISSING,
    WITH_ATTRIBUTES,
    NoValue,
    container_base,
    is_incidental,
    rules_for,
    unforced,
)
from .logs import decode_log
from .members import refill
from .packing import Unpacker
from .planning import Plan
from .scopes import is_scope
from .unsaved import is_fault_of_the_run

# How many items a generator may give on its way to the saved `yield`. A roll-back gives up sooner, since a restart's
# new generator is sure to come past every place again.
_MOST_ITEMS_IN_A_RESUME = 10_000_000
_MOST_ITEMS_IN_A_ROLL_BACK = 10_000


class Decoder(Plan):
    """Has a method for each kind of node, which returns the value that belongs in the node's place.

    Each method is given the node, the value that is there now or MISSING, and the node's path.
    """

    def __init__(self, state: State, setup: Setup, edits: Edits, device: chainer.backend.Device) -> None:
        super().__init__(state, setup, device)
        self.edits = edits
        self._is_roll_back = edits.then is edits.now
        self._is_in_copy = False  # A deep copy is being filled, which has brought along what can't be saved.
        self._depth_in_reduced = 0
        self._outer_factory: Callable[[], Any] | None = None  # That of the dictionary whose items are being decoded.
        self._unpacker: Unpacker | None = None
        self._decoders: dict[str, Callable[[Node, Any, str], Any]] = {
            "array": self._array,
            "bytes": self._bytes,
            "constant": self._constant,
            "dict": self._dict,
            "dict_view": self._dict_view,
            "file": self._file,
            "function": self._function,
            "generator": self._generator,
            "id": self._id,
            "item": self._item,
            "left": self._left,
            "log": self._log,
            "logs": self._logs,
            "method": self._method,
            "named": self._named,
            "opaque": self._opaque,
            "packed": self._packed,
            "partial": self._partial,
            "record": self._record,
            "reduced": self._reduced,
            "same": self._same,
            "scalar": self._scalar,
            "sequence": self._sequence,
            "stored": self._stored,
            "stream": self._stream,
            "summary": self._summary,
            "text": self._text,
            "tuple": self._tuple,
            "variable": self._variable,
            "view": self._view,
        }

    def decode(self, node: Node, current: Any, path: str) -> Any:
        if not isinstance(node, dict):
            return node
        current = unforced(current)
        if (id(current), path) not in self._fixed:
            node, current = self._with_original(node, current, path)
        value = self._decoders[node["t"]](node, current, path)
        if self._depth_in_reduced and _would_run_code(value):
            raise CannotRebuild
        self._objects[path] = value
        return value

    def _with_original(self, node: Node, current: Any, path: str) -> tuple[Node, Any]:
        """If the node stands for one of the script's own objects, put that in the place of `current`."""
        if "origin" in node:
            original = self.setup.originals.get(node["origin"])
            if original is not None:
                return {**node, "original": True}, original
        elif node.get("original") or (node["t"] in WITH_ATTRIBUTES and "new" not in node):
            return node, self.setup.originals.get(path, current)
        return node, current

    # Attributes, variables, and the items of a dictionary whose keys are text.

    def _fields(self, saved: dict[str, Node], current: dict[str, Any], path: str) -> dict[str, Any]:
        values = {}
        is_complete = True
        for key, node in saved.items():
            now = current.get(key, MISSING)
            try:
                value = self._field(node, now, child_path(path, key))
            except CannotRebuild:
                value = now
                is_complete = False
            if value is not MISSING:
                values[key] = value
        if not is_complete:
            self._reset_flags(values, current, path)
        added = [key for key in current if key not in saved and self.edits.is_new(child_path(path, key))]
        for key in added:
            self.edits.note(child_path(path, key))
        if not added:
            return values
        in_the_scripts_order = {key: value for key, value in current.items() if key in values or key in added}
        return {**in_the_scripts_order, **values}

    def _field(self, node: Node, now: Any, path: str) -> Any:
        if self.edits.script_wins(path, node):
            # An earlier release didn't look into some of Chainer's objects, so their outlines differ without an edit.
            if not (kind_of(node) == "opaque" and is_stock(type(now))):
                self.edits.note(path)
            return now
        try:
            value = self.decode(node, now, path)
        except CannotRebuild:
            if now is MISSING and self._is_spent_iterator(node, path):
                return MISSING
            is_handle = kind_of(node) == "opaque" and "made" not in node
            if not is_handle:
                self.inexact.append(f"{path} was made during the run and can't be rebuilt")
            raise
        except Exception as error:
            if isinstance(error, CheckpointError) or is_fault_of_the_run(error) or kind_of(node) == "link":
                raise
            self._note_failure(path, error)
            raise CannotRebuild from None
        if nodes.is_plain(node):
            return self.edits.reconcile(path, value, now)
        return value

    def _is_spent_iterator(self, node: Node, path: str) -> bool:
        """Return whether a variable holds the last epoch's iterator of a loop that has finished."""
        is_variable = is_scope(path.rpartition("/")[0])
        return is_variable and bool(self.state.about.get("finished")) and kind_of(node) in ("iterator", "stream")

    def _reset_flags(self, values: dict[str, Any], current: dict[str, Any], path: str) -> None:
        """Let the script make a missing object again, although a flag beside it says that it has been made."""
        for key, value in list(values.items()):
            if type(value) is bool and value is not current.get(key):
                self.inexact.append(f"{child_path(path, key)} starts afresh, with an object that can't be saved")
                if key in current:
                    values[key] = current[key]
                else:
                    del values[key]

    # What the checkpoint doesn't hold itself.

    def _left(self, node: Node, current: Any, path: str) -> Any:
        """Return what is in this place now. Name it if the run had put another handle there.

        An empty place gets the run's file again, unless the script fills it on first use.
        """
        if "subject" not in node:
            return current
        is_empty = current is MISSING or type(current) in (*ATOMS, NoValue)
        if not is_empty and self.setup.unsaved.digest(handles.subject_of(current)) != node["subject"]:
            self.inexact.append(f"{path} was replaced during the run, and can't be saved")
        if is_empty and "opening" in node:
            try:
                return handles.open_again(node["opening"])
            except (OSError, KeyError, TypeError, ValueError) as error:  # The file has gone, or holds something else.
                self.inexact.append(f"{path} can't be opened again ({error})")
        return current

    def _opaque(self, node: Node, current: Any, path: str) -> Any:
        if "made" in node and not self._is_made_again(node, current):
            raise CannotRebuild
        is_dropped = node.get("original") and self.setup.originals.get(node.get("origin", path)) is None
        if self._is_roll_back and is_dropped and (not is_incidental(current) or handles.has_subject(current)):
            self.inexact.append(f"{path} can't be saved, and has been replaced since")
        return _present(self._left(node, current, path))

    def _is_made_again(self, node: Node, current: Any) -> bool:
        if type(current).__name__ != node["made"]:
            return False
        return self._is_in_copy or self.setup.unsaved.digest(current) == node.get("digest")

    def _named(self, node: Node, current: Any, path: str) -> Any:
        return _present(named.find(node["name"]))

    def _method(self, node: Node, current: Any, path: str) -> Any:
        owner = self.decode(node["of"], MISSING, path + "#of")
        return types.MethodType(self._named(node, MISSING, path), _present(owner))

    def _function(self, node: Node, current: Any, path: str) -> Any:
        now = tuple(functions.parts_of(current)) if type(current) is types.FunctionType else MISSING
        module, _, name = node["name"].partition(":")
        try:
            parts = functions.FunctionParts(*self.decode(node["v"], now, path + "#parts"))
            code = _present(functions.find_code(module, node["code"]))
        except CannotRebuild:
            return self._opaque(node, current, path)
        return functions.put_together(module, code, name, parts)

    def _partial(self, node: Node, current: Any, path: str) -> Any:
        now = (current.func, current.args, current.keywords) if type(current) is functools.partial else MISSING
        try:
            function, arguments, keywords = self.decode(node["v"], now, path + "#parts")
        except CannotRebuild:
            return self._opaque(node, current, path)
        return functools.partial(function, *arguments, **keywords)

    def _same(self, node: Node, current: Any, path: str) -> Any:
        if node["as"] in self._objects:
            return self._objects[node["as"]]
        return _present(current)

    def _id(self, node: Node, current: Any, path: str) -> int:
        if "array" in node:
            return id(_present(self._arrays.get(node["array"])))
        return id(_present(self._objects.get(node["as"])))

    def _text(self, node: Node, current: Any, path: str) -> Any:
        text = self.setup.texts.find(node, path)
        return _present(current) if text is None else text

    def _constant(self, node: Node, current: Any, path: str) -> Any:
        constant = self.setup.data.by_path.get(node["as"])
        if constant is None and not self._is_roll_back:
            # The script has been edited, and what it gives now is too small to be data.
            return _present(self.setup.originals.get(node["as"], current))
        value = None if constant is None else constant.recover(self._later)
        if value is not None:
            return value
        note = f"{node['as']} was left out as constant data, and has been changed or dropped since"
        if note not in self.inexact:
            self.inexact.append(note)
        return _present(current)

    def _stored(self, node: Node, current: Any, path: str) -> Any:
        current = self.setup.originals.get(node["as"], current)
        constant = self.setup.data.by_path.get(node["as"])
        if not isinstance(current, chainer.get_array_types()):
            return self._device.send(numpy.array(constants.read(self.state, node)))
        if not (isinstance(constant, ConstantArray) and constant.get() is current):
            constant = None
        digest = constant.digest if constant is not None and constant.is_intact else digest_of_array(current)
        if digest == node["digest"]:
            return current
        saved = constants.read(self.state, node)
        protocols.check_fit(saved, current, path)
        self._later(protocols.copy_into, current, saved)
        if constant is not None:
            self._later(constant.renew)
        return current

    def _view(self, node: Node, current: Any, path: str) -> Any:
        return self._view_of(*node["v"])

    def _view_of(self, path: str, offset: int, dtype: str, shape: Any, strides: Any) -> numpy.ndarray:
        whole = self._constant({"as": path}, MISSING, path)
        if not isinstance(whole, numpy.ndarray) or whole.dtype.hasobject or numpy.dtype(dtype).hasobject:
            raise CannotRebuild
        try:
            return numpy.ndarray(shape, dtype, nodes.in_memory_order(whole), offset, strides)
        except (TypeError, ValueError):  # The script now gives less.
            raise CannotRebuild from None

    def _samples(self, path: str) -> list[Any]:
        samples = self.setup.data.by_path.get(path)
        if not isinstance(samples, Samples) or not samples.items_are_intact:
            raise CannotRebuild
        return samples.items

    # Streams, files, and the values of libraries.

    def _stream(self, node: Node, current: Any, path: str) -> Any:
        saved = node["v"]
        try:
            if saved["kind"] == "generator":
                most_items = _MOST_ITEMS_IN_A_ROLL_BACK if self._is_roll_back else _MOST_ITEMS_IN_A_RESUME
                streams.advance_to(current, saved["at"], saved.get("function"), most_items)
            now = streams.description_to_compare(current, saved)
            description = {key: self._part_of_stream(part, now, key, path) for key, part in saved.items()}
            return streams.rebuild(description, current, self._later)
        except streams.OutOfReach:
            raise CannotRebuild from None

    def _part_of_stream(self, node: Node, now: streams.Description, key: str, path: str) -> Any:
        inner = child_path(path + "#at", key)
        if key in ("kind", "at", "function"):
            return node
        if self.edits.script_wins(inner, node):
            return now.get(key)
        return self.decode(node, now.get(key, MISSING), inner)

    def _file(self, node: Node, current: Any, path: str) -> Any:
        description = self.decode(node["v"], MISSING, path + "#own")
        is_original = node.get("original") and rules_for(type(current)).kind == "file" and not current.closed
        if not ((is_original or open_files.is_the_one(current, description)) and self._claim(node, current, path)):
            current = open_files.reopen(description)
        self._try_later(path, open_files.move_to, current, description["position"])
        return current

    def _reduced(self, node: Node, current: Any, path: str) -> Any:
        reducing.import_library(node["library"])
        constructor = named.look_up(node["by"])
        if not reducing.is_trusted(constructor):
            raise CannotRebuild
        self._depth_in_reduced += 1
        try:
            parts = self.decode(node["v"], MISSING, path + "#own")
        finally:
            self._depth_in_reduced -= 1
        value = reducing.put_together(reducing.Parts(constructor, *parts))
        is_in_place = node.get("original") and type(current) is type(value) and reducing.can_overwrite(current)
        if is_in_place and self._claim(node, current, path):
            self._try_later(path, reducing.overwrite, current, value)
            return current
        if node.get("is_column"):
            columns.mark_link_as_lost(value)
        return value

    # Numbers and arrays.

    def _scalar(self, node: Node, current: Any, path: str) -> Any:
        return nodes.decode_scalar(node)

    def _record(self, node: Node, current: Any, path: str) -> Any:
        return self.decode(node["v"], MISSING, path)[()]

    def _bytes(self, node: Node, current: Any, path: str) -> Any:
        data = self._host(node["v"]).tobytes()
        return ByteString(data) if node.get("python2") else data

    def _array(self, node: Node, current: Any, path: str) -> Any:
        if not (node.get("original") and isinstance(current, chainer.get_array_types())):
            return self._new_array(node, on_device=False)
        if path.startswith("iterator/") and self._host(node).shape != current.shape:
            return current  # The dataset's length has changed, which is said elsewhere.
        self.edits.note_array(path, self._host(node))
        return self._fill(node, current, path)

    def _variable(self, node: Node, current: Any, path: str) -> Any:
        variable = self._plain_variable(node, current, path)
        if "grad" in node:
            gradient = self._new_array(node["grad"], on_device=variable.xp is not numpy)
            self._later(variable._set_grad_without_check, gradient)
        elif variable is current:
            self._later(variable.cleargrad)
        if "volatile" in node:
            self._later(vars(variable).__setitem__, "_volatile", node["volatile"])
        self._fill_extras(node, variable, members.attributes_of(variable), path)
        return variable

    def _plain_variable(self, node: Node, current: Any, path: str) -> Any:
        if node["v"] is None:
            return chainer.Variable(requires_grad=node["requires_grad"])
        is_in_place = node["v"].get("original") and isinstance(current, chainer.Variable)
        if is_in_place and current.raw_array is self.decode(node["v"], current.raw_array, path):
            return current
        return chainer.Variable(self._new_array(node["v"], self._saved_on_cpu), requires_grad=node["requires_grad"])

    # Containers.

    def _item(self, node: Node, current: Any, path: str) -> Any:
        return _present(self._unpacker and self._unpacker.numbered.get(node["number"]))

    def _packed(self, node: Node, current: Any, path: str) -> Any:
        if self._unpacker is None:
            self._unpacker = Unpacker(
                self.state.arrays,
                self._decode_new,
                container_class,
                self._samples,
                self._view_of,
                self._array_of_a_column,
            )
        try:
            keys = self._unpacker.unpack(node["keys"]) if "keys" in node else None
            with self._within_dict(node, current):
                items = self._unpacker.unpack(node["v"])
        except LookupError:
            raise CannotRebuild from None
        if node["kind"] != "array":
            unpacked = items if keys is None else dict(zip(keys, items))
            return self._decoders[node["kind"]]({**node, "unpacked": unpacked}, current, path)
        fits = isinstance(current, numpy.ndarray) and current.dtype == object and list(current.shape) == node["shape"]
        if not (node.get("original") and fits):
            current = numpy.empty(node["shape"], object)
            refill(current, items)
        self._later(refill, current, items)
        return current

    def _decode_new(self, node: Node, path: str) -> Any:
        return self.decode(node, MISSING, path)

    def _items(self, node: Node, current: Any, path: str) -> list[Any]:
        if "unpacked" in node:
            return node["unpacked"]
        now = list(current) if isinstance(current, (list, tuple, collections.deque)) else []
        now += [MISSING] * (len(node["v"]) - len(now))
        items = [self.decode(item, now[index], f"{path}/{index}") for index, item in enumerate(node["v"])]
        if any(item is MISSING for item in items):
            raise CannotRebuild
        if "places" in node:  # A set is refilled in the order in which it gave its items.
            items = [item for _, item in sorted(zip(node["places"], items), key=operator.itemgetter(0))]
        return items

    def _tuple(self, node: Node, current: Any, path: str) -> Any:
        items = self._items(node, current, path)
        cls = container_class(node["class"], "tuple", type(current))
        if type(current) is cls and len(current) == len(items) and all(map(operator.is_, current, items)):
            return current
        made = (frozenset if issubclass(cls, frozenset) else tuple).__new__(cls, items)
        if "slots" in node and isinstance(made, frozenset):
            sets.lay_out_frozen(made, items, self._host(node["slots"]).tobytes())
        if "extras" in node:
            members.set_attributes(made, self._fields(node["extras"], {}, path + "#extras"))
        return made

    def _sequence(self, node: Node, current: Any, path: str) -> Any:
        items = self._items(node, current, path)
        cls = container_class(node["class"], "sequence", type(current))
        if not (node.get("original") and type(current) is cls and self._claim(node, current, path)):
            base = container_base(cls)
            current = base.__new__(cls)
            if "maxlen" in node:
                base.__init__(current, (), node["maxlen"])
            refill(current, items)
        self._refilled(node, current, items, path)
        if "slots" in node and isinstance(current, set):
            self._later(sets.lay_out, current, items, self._host(node["slots"]), node["finger"])
        return current

    def _dict(self, node: Node, current: Any, path: str) -> Any:
        now = current if isinstance(current, dict) else {}
        with self._within_dict(node, current) as factory:
            items = self._dict_items(node, dict(zip(members.keys_of(now), members.items_of(now))), path)
        container = current
        if not (node.get("original") and now is current and self._claim(node, current, path)):
            container = self._new_dict(node, current, factory)
            refill(container, items)
        if "next_of" in node:
            iterator = self.decode(node["next_of"], members.iterator_behind_defaults(current), path + "#next_of")
            self._later(setattr, container, "default_factory", _present(iterator).__next__)
        return self._refilled(node, container, items, path)

    @contextlib.contextmanager
    def _within_dict(self, node: Node, current: Any) -> Iterator[Any]:
        """Surround the decoding of a node's items, and yield its factory if it is a `defaultdict`."""
        outer = self._outer_factory
        self._outer_factory = self._factory_for(node, current)
        try:
            yield self._outer_factory
        finally:
            self._outer_factory = outer

    def _factory_for(self, node: Node, current: Any) -> Any:
        """Find a `defaultdict`'s factory. For an inner one of `defaultdict(lambda: defaultdict(...))`, make one."""
        if node.get("factory") in DEFAULT_FACTORIES:
            return DEFAULT_FACTORIES[node["factory"]]
        if isinstance(current, collections.defaultdict):
            return current.default_factory
        if "factory_name" in node and self._outer_factory is not None:
            sibling = self._outer_factory()
            if members.name_of_factory(sibling) == node["factory_name"]:
                return sibling.default_factory
        return None

    def _new_dict(self, node: Node, current: Any, factory: Any) -> Any:
        cls = container_class(node["class"], "dict", type(current))
        made = container_base(cls).__new__(cls)
        if isinstance(made, collections.defaultdict) and "next_of" not in node:
            made.default_factory = _present(factory)
        if node.get("is_own_dict"):
            made.__dict__ = made
        return made

    def _dict_items(self, node: Node, now: dict[Any, Any], path: str) -> dict[Any, Any]:
        if "unpacked" in node:
            return node["unpacked"]
        if isinstance(node["v"], dict):
            return self._fields(node["v"], {key: item for key, item in now.items() if type(key) is str}, path)
        pairs = list(now.items()) + [MISSING] * len(node["v"])
        return dict(self._items(pair, pairs[index], f"{path}/#{index}") for index, pair in enumerate(node["v"]))

    def _dict_view(self, node: Node, current: Any, path: str) -> Any:
        now = members.dict_behind(current) if rules_for(type(current)).kind == "dict_view" else MISSING
        mapping = self.decode(node["v"], now, path + "#of")
        if not isinstance(mapping, dict) or node["method"] not in DICT_VIEWS:
            raise CannotRebuild
        return getattr(container_base(type(mapping)), node["method"])(mapping)

    def _refilled(self, node: Node, container: Any, items: Any, path: str) -> Any:
        self._later(refill, container, items)
        self._fill_extras(node, container, members.extras_of(container), path)
        return container

    def _fill_extras(self, node: Node, owner: Any, now: dict[str, Any], path: str) -> None:
        """Restore the attributes that the script has given a container, a variable or a parameter."""
        if now or "extras" in node:
            extras = self._fields(node.get("extras", {}), now, path + "#extras")
            self._later(members.set_attributes, owner, extras, now.keys() - extras.keys())

    # Random generators and reports.

    def _generator(self, node: Node, current: Any, path: str) -> Any:
        state = self.decode(node["v"], MISSING, path + "#own")
        algorithm = _algorithm_of(state)
        if isinstance(state, tuple):
            state = (state[0], tuple(state[1].tolist()), state[2])
        if rules_for(type(current)).kind != "generator" or not self._claim(node, current, path):
            current = _present(generators.blank(node["flavour"], algorithm))
        saved_as = f"{node['flavour']}({algorithm})"
        found = f"{generators.flavour(current)}({_algorithm_of(generators.get_state(current))})"
        if saved_as != found:
            raise CheckpointError(f"{path} was saved as {saved_as} and is now {found}")
        self._later(generators.set_state, current, state)
        return current

    def _summary(self, node: Node, current: Any, path: str) -> Any:
        if not (isinstance(current, chainer.DictSummary) and self._claim(node, current, path)):
            current = chainer.DictSummary()
        sums = {}
        for key, numbers in self.decode(node["v"], MISSING, path + "#own").items():
            # On the host a sum is a scalar, to which a value from any device can be added.
            sums[key] = [number[()] if isinstance(number, numpy.ndarray) else number for number in numbers]
        self._later(members.put_sums, current, sums)
        return current

    def _log(self, node: Node, current: Any, path: str) -> None:
        self._later(refill, current, decode_log(self._host(node["v"])))

    def _logs(self, node: Node, current: Any, path: str) -> None:
        for key in node["v"].keys() & current.keys():
            self._log(node["v"][key], current[key], path)


def _present(value: Any) -> Any:
    if value is MISSING or value is None:
        raise CannotRebuild
    return value


def _would_run_code(value: Any) -> bool:
    """Return whether a trusted constructor, given this value, might call something that the file has chosen."""
    if streams.is_iterator(value):
        return True
    return callable(value) and rules_for(type(value)).kind != "reduced" and not named.is_harmless(value)


def _algorithm_of(state: Any) -> str:
    return state["bit_generator"] if isinstance(state, dict) else ""


def plain_value(state: State, root: str, name: str, setup: Setup) -> Any:
    """Return one value of a saved state that is made of nothing but numbers, text, arrays and standard containers."""
    # Only the set-up's texts are wanted. With its objects, the live value would be returned in place of the saved one.
    texts_only = Setup()
    texts_only.texts = setup.texts
    decoder = Decoder(state, texts_only, Edits({}, {}, preloaded=False), chainer.get_device(-1))
    return decoder.decode(state.document("#tree")[root][name], MISSING, child_path(root, name))
