"""The variables that the script's code can change: in frames, globals, closures, classes and Chainer's config."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import sys
import types
import weakref
from typing import Any, Callable, Iterable, Mapping, NamedTuple

import chainer
import numpy

from ...core.rundir import outputs
from ...core.source.ownership import is_own_namespace, is_stock
from . import caches, handles, named, open_files, streams
from .kinds import (
    ATOMS,
    NoValue,
    class_name,
    is_incidental,
    is_library,
    is_librarys,
    is_process_queue,
    is_users,
    rules_for,
)
from .members import cells_of, own_dict
from .references import References, named_in
from .variables import drop_copy, is_read_later, locals_of, set_locals, variables_of

# The root of a checkpoint's tree that holds them.
SCRIPT = "script"
_NOT_ENTERED = (chainer.Variable, chainer.UpdateRule, chainer.training.Trainer)
# The function inside one of these is saved under a name such as "schedule staticmethod".
_METHOD_WRAPPERS: dict[str, Any] = {"staticmethod": staticmethod, "classmethod": classmethod}
_CHANGED_IN_PLACE = ("sequence", "dict", "array")
# Descriptors for slots and for the fields of native classes.
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Scope(NamedTuple):
    """One place where variables live."""

    read: Callable[[], Mapping[str, Any]]
    write: Callable[[dict[str, Any]], object]
    delete: Callable[[str], object] = lambda name: None
    is_needed: Callable[[str], bool] = lambda name: True
    """Says whether the present value of a variable may still be used."""

    def variables(self) -> dict[str, Any]:
        """Return the variables by name, with a placeholder for each whose value isn't state."""
        return {
            name: value if self._is_state(name, value) else NoValue.LEFT_ALONE
            for name, value in list(self.read().items())
            if not name.startswith(("__", ".")) or type(value) is types.FunctionType
        }

    def put(self, values: Mapping[str, Any]) -> None:
        now = self.read()
        changed = {}
        for name, value in values.items():
            if value is NoValue.UNSET:
                self.delete(name)
            elif value is not NoValue.LEFT_ALONE and (name not in now or now[name] is not value):
                changed[name] = value
        if changed:
            self.write(changed)

    def _is_state(self, name: str, value: Any) -> bool:
        if type(value) in ATOMS or caches.remembers_draws(value):
            return True
        if rules_for(type(value)).is_only_filled or handles.is_display(value):
            return self.is_needed(name) or any(value is entered for entered in chainer.reporter._get_reporters())
        if _is_unsavable(value):
            may_matter = not is_incidental(value) or handles.has_subject(value) or is_process_queue(value)
            return may_matter and self.is_needed(name)
        if type(value) in (list, tuple) and any(map(_is_unsavable, value[:2])):  # Such as a picture with its label.
            return self.is_needed(name)
        return True


def is_scope(path: str) -> bool:
    return path.startswith(SCRIPT + "/") and path.count("/") == 1


def reached_from(roots: Iterable[Any]) -> References:
    return References(roots, lambda value: () if issubclass(type(value), _NOT_ENTERED) else None)


class ScopeNumbers:
    """Tells apart the scopes of functions that have the same name, such as two lambdas from one factory.

    A loop's scopes are found anew for each snapshot. Those of the set-up keep their numbers, so that a restore never
    fills one of them from a function that the run has made.
    """

    def __init__(self) -> None:
        # By the scope's name and its owner's id: the owner, and its number.
        self._kept: dict[tuple[str, int], tuple[weakref.ref[Any], int]] = {}
        self._latest: dict[tuple[str, int], tuple[weakref.ref[Any], int]] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def start(self) -> None:
        """Begin another search for scopes."""
        self._latest = {}
        self._counts = collections.Counter(name for name, _ in self._kept)

    def keep(self) -> None:
        """Take the scopes of the last search for the set-up's."""
        self._kept = self._latest

    def number(self, name: str, owner: Any) -> int:
        key = name, id(owner)
        if key in self._kept and self._kept[key][0]() is owner:
            return self._kept[key][1]
        self._counts[name] += 1
        self._latest[key] = weakref.ref(owner), self._counts[name]
        return self._counts[name]


def find_scopes(references: References, numbers: ScopeNumbers) -> dict[str, Scope]:
    """Return the scopes, under names that are the same in every start of the script. For frames see `frame_scope`."""
    scopes = {"config": _attributes(chainer.global_config), "thread's config": _attributes(chainer.config._local)}
    scopes["Chainer's classes"] = _stock_classes_scope(references)
    scopes["function hooks"] = _hooks_scope(chainer.get_function_hooks())
    scopes["link hooks"] = _hooks_scope(chainer._get_link_hooks())
    for namespace in references.globals.values():
        scopes[f"module {namespace.get('__name__')}"] = _module_scope(namespace, references.names)
    for module in _libraries_mentioned(references):
        scope = _library_scope(vars(module), references.names)
        if scope.read():
            scopes[f"library {module.__name__}"] = scope
    if "fill_value" in references.names:
        scopes["initializers"] = _initializers_scope(references)
    numbers.start()
    for value in (*references.parts, *references.used):
        for kind, scope in _scopes_within(value).items():
            name = f"{kind} {value.__module__}:{value.__qualname__}"
            scopes[f"{name} {numbers.number(name, value)}"] = scope
    return scopes


def _scopes_within(value: Any) -> dict[str, Scope]:
    """Return the scopes of a class or a function, by their kind."""
    if issubclass(type(value), type) and is_own_namespace(value.__module__):
        return _class_scopes(value)
    if type(value) is not types.FunctionType or value.__globals__ is vars(functools):  # `singledispatch` has a cache.
        return {}
    if is_own_namespace(value.__module__):
        return _function_scopes(value)
    if value.__closure__ and is_librarys(value):  # Such as the wrappers that ChainerRL puts around an environment.
        return {"closure": _closure_scope(value)}
    return {}


def belongs_to_a_function(scope_name: str) -> bool:
    return scope_name.startswith(("closure ", "defaults "))


def module_of(scope_name: str) -> str:
    """Return the module that is named in "module helpers" or in "class helpers:Counter 1"."""
    return scope_name.partition(" ")[2].partition(":")[0]


def frame_scope(frame: types.FrameType) -> Scope:
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(frame.f_locals) is not dict:
        # Since Python 3.13, a module shows the variables of a comprehension that it is running. They can't be set: a
        # value that is written there would only hide all their later ones.
        return Scope(read=lambda: variables_of(frame), write=lambda values: None)
    return Scope(
        read=lambda: variables_of(frame),
        write=functools.partial(set_locals, frame),
        is_needed=functools.partial(is_read_later, frame),
    )


def running_scope(code: types.CodeType) -> Scope:
    """Return the variables of the innermost call of a function that is running whenever they are used.

    Unlike `frame_scope` it doesn't hold the frame, whose variables are thus freed as soon as the function returns.
    """

    def find_frame() -> types.FrameType | None:
        frame: types.FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not code:
            frame = frame.f_back
        return frame

    def read() -> dict[str, Any]:
        frame = find_frame()
        return {} if frame is None else locals_of(frame)

    def write(values: dict[str, Any]) -> None:
        if frame := find_frame():
            set_locals(frame, values)
            drop_copy(frame)

    def is_needed(name: str) -> bool:
        frame = find_frame()
        return frame is None or is_read_later(frame, name)

    return Scope(read, write, is_needed=is_needed)


def _attributes(owner: object) -> Scope:
    return Scope(
        read=lambda: vars(owner),
        write=lambda values: vars(owner).update(values),
        delete=lambda name: vars(owner).pop(name, None),
    )


def hooks_in_force() -> list[Any]:
    """Return the user's hooks that a `with` has entered. No variable need refer to them."""
    return [*_users_hooks(chainer.get_function_hooks()).values(), *_users_hooks(chainer._get_link_hooks()).values()]


def _users_hooks(registry: dict[str, Any]) -> dict[str, Any]:
    return {name: hook for name, hook in registry.items() if is_users(type(hook))}


def _hooks_scope(registry: dict[str, Any]) -> Scope:
    def write(hooks: dict[str, Any]) -> None:
        for name, hook in hooks.items():
            if name in registry or not outputs.tracker.is_edited:  # An edit may have taken the hook out.
                registry[name] = hook

    return Scope(lambda: _users_hooks(registry), write, registry.pop)


def _module_scope(namespace: dict[str, Any], mentioned: set[str]) -> Scope:
    names = sorted(mentioned)

    def is_needed(name: str) -> bool:
        frame = _frame_running(namespace)
        return frame is None or is_read_later(frame, name)

    return Scope(
        read=lambda: {name: namespace[name] for name in names if name in namespace},
        write=namespace.update,
        delete=namespace.pop,
        is_needed=is_needed,
    )


def _stock_classes_scope(references: References) -> Scope:
    """Return the settings on Chainer's classes that the script mentions, as in `Classifier.compute_accuracy`."""
    mentioned = references.names
    used = set(map(type, (*references.parts, *references.used)))
    classes = sorted({base for cls in used for base in cls.__mro__ if is_stock(base)}, key=class_name)

    def read() -> dict[str, Any]:
        return {
            f"{class_name(cls)} {name}": value
            for cls in classes
            for name, value in vars(cls).items()
            if name in mentioned and type(value) in ATOMS and not name.startswith("__")
        }

    def write(values: dict[str, Any]) -> None:
        for key, value in values.items():
            owner, _, name = key.partition(" ")
            cls = named.look_up(owner)
            if isinstance(cls, type) and is_stock(cls) and type(value) in ATOMS:
                setattr(cls, name, value)

    return Scope(read, write)


def _initializers_scope(references: References) -> Scope:
    """Return the arrays that parameters are initialized from, which `presets` doesn't look into."""
    parameters = [
        value for value in (*references.parts, *references.used) if issubclass(type(value), chainer.Parameter)
    ]
    values = [own_dict(parameter.initializer).get("fill_value") for parameter in parameters]
    arrays = {str(index): value for index, value in enumerate(values) if type(value) is numpy.ndarray}
    return Scope(lambda: arrays, lambda _: None)  # They can change only in place.


def _libraries_mentioned(references: References) -> list[types.ModuleType]:
    """Return the installed modules that the user's code refers to, as `augment` or as `augment.colours`."""
    found: dict[str, types.ModuleType] = {}
    pending = [*references.parts, *references.used]
    while pending:
        value = pending.pop()
        if type(value) is types.ModuleType and value.__name__ not in found and is_library(value.__name__):
            found[value.__name__] = value
            pending += named_in(own_dict(value), references.names).values()
    return [found[name] for name in sorted(found)]


def _library_scope(namespace: dict[str, Any], mentioned: set[str]) -> Scope:
    """Return the containers and arrays among a library's globals that the user's code mentions.

    The library's others are nearly all caches. For its generators and numbers, see `libraries`.
    """

    def read() -> dict[str, Any]:
        values = named_in(namespace, mentioned)
        return {name: value for name, value in values.items() if rules_for(type(value)).kind in _CHANGED_IN_PLACE}

    return Scope(read, namespace.update)


def _frame_running(namespace: dict[str, Any]) -> types.FrameType | None:
    """Return the frame of a module's own statements, if the training runs within them."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and not (frame.f_globals is namespace and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    # A notebook's cell isn't the whole module: the cells after it may use any of the variables.
    is_whole_module = frame is not None and frame.f_code.co_filename == namespace.get("__file__")
    return frame if is_whole_module else None


def _class_scopes(cls: type) -> dict[str, Scope]:
    def read() -> dict[str, Any]:
        values = {}
        for name, value in list(vars(cls).items()):
            if type(value) in _METHOD_WRAPPERS.values():
                values[f"{name} {type(value).__name__}"] = value.__func__
            elif not isinstance(value, _DESCRIPTORS):  # A script may replace any other: `Net.__call__ = quantized`.
                values[name] = value
        return values

    def write(values: dict[str, Any]) -> None:
        for key, value in values.items():
            name, _, wrapper = key.rpartition(" ")
            if wrapper in _METHOD_WRAPPERS and name:
                type.__setattr__(cls, name, _METHOD_WRAPPERS[wrapper](value))
            else:
                type.__setattr__(cls, key, value)

    def delete(key: str) -> None:
        type.__delattr__(cls, key if key in vars(cls) else key.rpartition(" ")[0])

    if issubclass(cls, (tuple, enum.Enum)):
        return {}
    return {"class": Scope(read, write, delete)}


def _function_scopes(function: Any) -> dict[str, Scope]:
    scopes = {}
    if set(function.__code__.co_freevars) - {"__class__"}:
        scopes["closure"] = _closure_scope(function)
    defaults = {**dict(enumerate(function.__defaults__ or ())), **(function.__kwdefaults__ or {})}
    mutable = {str(key): value for key, value in defaults.items() if type(value) not in ATOMS}
    if mutable:
        scopes["defaults"] = Scope(lambda: mutable, lambda _: None)  # They can change only in place.
    # A function that mentions itself may give itself attributes later: `if not hasattr(step, "count"): ...`.
    if named_in(vars(function), set(vars(function))) or function.__name__ in function.__code__.co_names:
        scopes["function"] = _attributes(function)
    return scopes


def _closure_scope(function: Any) -> Scope:
    names = function.__code__.co_freevars
    cells = dict(zip(names, function.__closure__))

    def write(values: dict[str, Any]) -> None:
        for name in values.keys() & cells.keys():
            cells[name].cell_contents = values[name]

    return Scope(
        read=lambda: {names[index]: value for index, value in cells_of(function).items()},
        write=write,
        delete=lambda name: delattr(cells[name], "cell_contents"),
    )


def saves_itself(iterator: Any) -> bool:
    """Return whether a snapshot holds the position of an iterator that is no stream.

    A library's iterator may well keep its position where we can't see it.
    """
    kind = rules_for(type(iterator)).kind
    if kind == "file":
        return open_files.has_position(iterator)
    return kind not in ("opaque", "foreign")


def _is_unsavable(value: Any) -> bool:
    kind = rules_for(type(value)).kind
    if kind == "stream":
        return not streams.is_whole(value, saves_itself)
    if kind == "file":
        return not open_files.has_position(value)
    return kind == "opaque" and named.name_of(value) is None
