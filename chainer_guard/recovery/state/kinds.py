"""Sorts values into kinds, each of which is saved in a way of its own. Every walk over a run's objects uses this.

atom, scalar, bytes         None, numbers and text
array, variable, parameter  NumPy's and CuPy's arrays, and Chainer's wrappers for them
tuple, sequence, dict       Containers, and their subclasses
dict_view                   What a dictionary's `keys`, `values` or `items` has returned
generator                   A random number generator. Python's own generators are streams.
stream                      An iterator: see `streams`.
file                        An open file: see `open_files`.
reduced                     A library's value, such as a DataFrame: see `reducing`.
link, iterator, summary     Chainer's objects, which need more than their attributes
dataset, object, foreign    Saved by their attributes. A foreign object is an instance of a library's class.
opaque                      Anything else, which a restart has to make again: see `unsaved`.
"""

from __future__ import annotations

import argparse
import array
import collections
import csv
import enum
import functools
import gc
import io
import optparse
import random
import re
import sys
import types
from typing import Any, NamedTuple

import chainer
import numpy

from ...core.source.ownership import is_installed, is_own, is_own_module, is_standard, is_stock
from ...core.strings import ByteString
from . import generators, open_files, reducing, streams

ATOMS = frozenset({type(None), bool, int, float, str})
CONTAINERS = frozenset({"sequence", "tuple", "dict"})
WITH_ATTRIBUTES = frozenset({"object", "dataset", "foreign", "link", "parameter", "iterator", "generator", "summary"})
CODE = (types.FunctionType, types.BuiltinFunctionType, numpy.ufunc, types.ModuleType, types.CodeType, type)
# The factories with which a checkpoint may have a `defaultdict` made.
DEFAULT_FACTORIES: dict[str, Any] = {cls.__name__: cls for cls in (dict, float, int, list, set, collections.Counter)}
# The classes of a dictionary's views, by the methods that return them.
DICT_VIEWS: dict[str, type] = {"keys": type({}.keys()), "values": type({}.values()), "items": type({}.items())}
LRU_CACHE = type(functools.lru_cache(len))
MISSING: Any = object()
# A 64-bit process keeps its objects above this address, and a counter that gets so far will hardly hit one.
_LOWEST_ID = 1 << 32


class NoValue(enum.Enum):
    """Stands for a variable's value on its way to or from a snapshot."""

    LEFT_ALONE = "The value isn't state, so a restore keeps whatever the variable holds."
    UNSET = "The variable didn't exist yet, so a roll-back deletes it."


class Unsavable:
    """Stands for a variable's value that the training has changed, and that no snapshot may hold."""

    def __init__(self, note: str) -> None:
        self.note = note


class Forced(NamedTuple):
    """An object to look into although its class is a library's."""

    value: Any


_KINDS_BY_CLASS: dict[type, str] = {
    list: "sequence",
    collections.deque: "sequence",
    set: "sequence",
    tuple: "tuple",
    frozenset: "tuple",
    dict: "dict",
    collections.OrderedDict: "dict",
    collections.defaultdict: "dict",
    collections.Counter: "dict",
    bytes: "bytes",
    ByteString: "bytes",
    Forced: "forced",
    types.SimpleNamespace: "object",
    argparse.Namespace: "object",
    optparse.Values: "object",
}
# The first row that fits counts.
_KINDS_BY_BASE: tuple[tuple[Any, str], ...] = (
    (numpy.generic, "scalar"),
    (tuple(DICT_VIEWS.values()), "dict_view"),
    ((numpy.memmap, numpy.ma.MaskedArray), "opaque"),
    (chainer.get_array_types(), "array"),
    (chainer.Parameter, "parameter"),
    (chainer.Variable, "variable"),
    ((random.SystemRandom, enum.Enum), "opaque"),
    (generators.CLASSES, "generator"),
    (chainer.Link, "link"),
    (chainer.DictSummary, "summary"),
    (chainer.dataset.Iterator, "iterator"),
    ((chainer.dataset.DatasetMixin, chainer.datasets.TupleDataset, chainer.datasets.DictDataset), "dataset"),
    ((chainer.training.Trainer, chainer.FunctionNode, chainer.Function, type), "opaque"),
)
_STATEFUL = (
    chainer.Optimizer,
    chainer.UpdateRule,
    chainer.optimizer.Hyperparameter,
    chainer.Distribution,
    chainer.Initializer,
    chainer.LinkHook,
    chainer.Reporter,
    chainer.Summary,
    chainer.iterators.OrderSampler,
    chainer.training.Extension,
    chainer.training.Updater,
    chainer.utils.CooMatrix,
)
_STATEFUL_MODULES = ("chainer.optimizer", "chainer.training.triggers")
# A method called `serialize` isn't Chainer's protocol if its first argument has one of these names.
_NOT_A_SERIALIZER = re.compile(r"path|file|name|dir|stream|format|^(f|fp|out|obj|data|value)$")

# The packages whose objects are handles, caches and displays. No result depends on where they stand. Some may depend
# on which handle is in a place: see `handles`.
_HANDLES = re.compile(
    r"(_abc|_csv|_?ctypes(?=\b.*(DLL|FuncPtr))|_thread(?!\._local)|argparse|asyncio|chainer|chainer_guard|concurrent"
    r"|cupy|cupy_backends|dbm|functools(?=\._lru)|h5py|http|logging|matplotlib|mmap|mpl_toolkits|numba|optparse|os"
    r"|multiprocessing(?!\.sharedctypes)|tensorflow|theano"
    r"|re|requests|shelve|socket|sqlite3|ssl|subprocess|tarfile|tempfile|typing|zipfile|_?pytest"
    r"|threading(?!\.Event)|weakref(?!\.Weak\w+Dictionary)"
    r"|chainermn|chainerui|comet_ml|lmdb|mlflow|mpi4py|neptune|optuna|PIL\.\w+ImagePlugin|progressbar|psutil|pygame"
    r"|pyglet|rich|sacred|tensorboard\w*|tqdm|visdom|wandb)\b"
)
# The parts of Chainer whose objects are such handles, or last for one step. Its other objects are saved or compared.
_CHAINERS_HANDLES = re.compile(
    r"chainer\.(_?backends?|_runtime_info|computational_graph|configuration|dataset\.convert|datasets\.pickle_dataset"
    r"|device_resident|functions?|function_hooks?|graph_optimizations|iterators|link_hook|reporter"
    r"|serializers?|training|utils\.type_check|variable)\b"
)
_ALSO_INCIDENTAL = (
    chainer.training.Trainer,
    chainer.FunctionNode,
    chainer.Function,
    numpy.memmap,
    numpy.lib.npyio.NpzFile,
    numpy.dtype,
    numpy.vectorize,
    types.TracebackType,
    types.FrameType,
)
# The script's own instances of these are saved by their attributes, but a restore can't make another. A Reporter, for
# one, knows its observers by their ids.
_ONLY_FILLED = (chainer.Reporter,)
_ONLY_FILLED_IF_STOCK = (chainer.FunctionNode, chainer.Function, chainer.FunctionHook)
_CSV_WRITER = type(csv.writer(io.StringIO()))
_WITH_NATIVE_CONTENTS = (array.array, bytearray, io.BytesIO, io.StringIO, int, float, str, bytes, tuple)
# The Python objects of these packages are shells around native ones, or have kinds of their own.
_NATIVE = re.compile(r"(chainerx?|cupyx|numpy|pandas|PIL|torch)\b")
# The only modules of the standard library whose classes are saved by their attributes.
_PLAIN_STANDARD = re.compile(r"(codecs|collections|csv|encodings)\b")

_MULTIPROCESS = "chainer.iterators.multiprocess_iterator.MultiprocessIterator"
_MULTITHREAD = "chainer.iterators.multithread_iterator.MultithreadIterator"
# By class, the attributes that are structure which the script builds, caches, or displays.
_NOT_STATE = {
    "chainer.link.Link": (
        "_params _persistent _children _within_init_scope _Link__init_done _device _overridden_to_methods"
    ),
    "chainer.variable.Variable": (
        "_data _device _node _layout _requires_grad _volatile _loss_scale _grad _grad_var _grad_valid "
        "_has_chainerx_array _chainerx_name _chainerx_grad_cache _chainerx_fallback_array _chainerx_nobp_array_cache"
    ),
    "chainer.variable.Parameter": "_grad_initializer _initial_device update_rule",
    "chainer.function.Function": "_node _owned_node",
    "chainer.function_node.FunctionNode": (
        "inputs outputs rank stack lazy_grad_sum _output_count _input_layouts _output_layouts _local_function_hooks "
        "_input_indexes_to_retain _output_indexes_to_retain _retained_output_data"
    ),
    "chainer.links.model.classifier.Classifier": "y loss accuracy",
    "chainer.optimizer.Hyperparameter": "_parent",
    "chainer.optimizer._Hookable": "optimizer _invalid_timing_fallback",
    "chainer.optimizer.Optimizer": "call_hooks",
    "chainer.optimizers.adam.AdamRule": "_dummy",
    "chainer.reporter.Reporter": "_observer_names",
    "chainer.training._updater.Updater": "update",
    "chainer.training.updaters.standard_updater.StandardUpdater": "_device _input_device _devices",
    "chainer_guard.updaters.guarded.GuardedUpdater": "_stepper _faults_to_heal _replicas _shares devices _master",
    "chainer.dataset.iterator.Iterator": "dataset serialize",
    "chainer.iterators.serial_iterator.SerialIterator": "_state _previous_epoch_detail",
    _MULTIPROCESS: "_state _previous_epoch_detail _finalized _comm _prefetch_loop",
    _MULTITHREAD: "_state _previous_epoch_detail _next _next_state _pool",
    "chainer.training.extension.Extension": "name",
    "chainer.training.extensions.print_report.PrintReport": "_header _templates _entries",
    "chainer.training.extensions.computational_graph.DumpGraph": "_original_flag",
    "chainer.training.triggers.once_trigger.OnceTrigger": "_flag_resumed",
    "builtins.function": "name default_name priority trigger initialize finalize on_error",
    "threading.Thread": "_ident _native_id _started _is_stopped _target _args _kwargs _invoke_excepthook _context",
    "multiprocessing.process.BaseProcess": "_identity _config _parent_pid _popen _closed _sentinel",
}
# By class, the attributes that are saved only once the run has changed them: see `presets`.
_PRESETS = {"chainer.link.Link": "name", "chainer.variable.Parameter": "initializer"}
_APPEND_ONLY = {
    "chainer.training.extensions.log_report.LogReport": "_log",
    "chainer.training.extensions.plot_report.PlotReport": "_data",
}


class Rules(NamedTuple):
    """How the instances of one class are walked."""

    kind: str
    ignored: frozenset[str]
    """The attributes that aren't state, or are dealt with apart."""
    presets: tuple[str, ...]
    append_only: str | None
    """The attribute that holds a log, or a dictionary of logs."""
    protocol: str | None
    """How the class saves itself, if it has a way of its own: by "state_dict" or "serialize"."""
    slots: tuple[str, ...]
    prefetches: bool
    """Whether it is one of the stock iterators that load ahead."""
    may_be_data: bool
    """Whether it is a class of the user's that has no part in Chainer, such as the node of a tree."""
    is_handle: bool
    is_only_filled: bool
    """Whether a restore can fill an instance, but can't make one."""
    container_base: type | None


_rules_by_class: dict[type, Rules] = {}


def rules_for(cls: type) -> Rules:
    try:
        return _rules_by_class[cls]
    except KeyError:
        return _rules_by_class.setdefault(cls, _work_out(cls))


def _work_out(cls: type) -> Rules:
    bases = [qualified_name(base) for base in cls.__mro__]
    ignored = {name for base in bases for name in _NOT_STATE.get(base, "").split()}
    ignored.update(getattr(cls, "_internals", ()))
    presets = tuple(_PRESETS[base] for base in bases if base in _PRESETS)
    return Rules(
        kind=_kind(cls),
        ignored=frozenset(ignored.union(presets)),
        presets=presets,
        append_only=next((_APPEND_ONLY[base] for base in bases if base in _APPEND_ONLY), None),
        protocol=_protocol(cls),
        slots=_slots(cls),
        prefetches=_MULTIPROCESS in bases or _MULTITHREAD in bases,
        may_be_data=is_users(cls) and not issubclass(cls, (chainer.Link, *_STATEFUL)),
        is_handle=_is_handle(cls),
        is_only_filled=issubclass(cls, _ONLY_FILLED) or (issubclass(cls, _ONLY_FILLED_IF_STOCK) and is_stock(cls)),
        container_base=_container_base(cls),
    )


def _container_base(cls: type) -> type | None:
    return next((base for base in cls.__mro__ if _KINDS_BY_CLASS.get(base) in ("sequence", "dict")), None)


def _slots(cls: type) -> tuple[str, ...]:
    names = []
    for base in cls.__mro__:
        if "__slots__" in vars(base):
            names += [name for name, member in vars(base).items() if isinstance(member, types.MemberDescriptorType)]
    return tuple(names)


def _is_handle(cls: type) -> bool:
    if issubclass(cls, enum.Enum) or is_users(cls):
        return issubclass(cls, _ALSO_INCIDENTAL)
    name = qualified_name(cls)
    handles = _CHAINERS_HANDLES if name.startswith("chainer.") else _HANDLES
    return issubclass(cls, _ALSO_INCIDENTAL) or bool(handles.match(name))


def _protocol(cls: type) -> str | None:
    if hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict"):
        return "state_dict"
    serialize = getattr(cls, "serialize", None)
    if issubclass(cls, chainer.dataset.Iterator) and serialize is not chainer.dataset.Iterator.serialize:
        return "serialize"
    if not isinstance(serialize, types.FunctionType) or is_stock(serialize):
        return None
    arguments = serialize.__code__.co_varnames[1 : serialize.__code__.co_argcount]
    if arguments and not _NOT_A_SERIALIZER.search(arguments[0]):
        return "serialize"
    return None


def _kind(cls: type) -> str:
    if cls in ATOMS:
        return "atom"
    if cls in _KINDS_BY_CLASS:
        return _KINDS_BY_CLASS[cls]
    if cls in streams.CLASSES:
        return "stream"
    if reducing.is_trusted(cls):
        return "reduced"
    if issubclass(cls, io.IOBase) and not is_users(cls):
        return "file"
    if issubclass(cls, frozenset) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return "tuple"
    if _is_dataset_with_state(cls):
        return "object"
    if issubclass(cls, (chainer.FunctionNode, chainer.Function)) and is_users(cls):  # It may count its calls.
        return "object"
    for base, kind in _KINDS_BY_BASE:
        if issubclass(cls, base):
            return kind
    if is_guards_extension(cls):
        return "opaque"
    base = _container_base(cls)
    if base is not None and not _protocol(cls):
        return _KINDS_BY_CLASS[base]
    if issubclass(cls, _STATEFUL) or str(cls.__module__).startswith(_STATEFUL_MODULES) or _protocol(cls):
        return "object"
    if is_users(cls):
        # A protobuf message, for one, is of the user's class, but keeps everything in its native base.
        is_native = _has_native_base(cls) and not cls.__dictoffset__
        return "opaque" if is_native or issubclass(cls, _WITH_NATIVE_CONTENTS) else "object"
    return "foreign" if _is_plain(cls) else "opaque"


def _is_dataset_with_state(cls: type) -> bool:
    if issubclass(cls, chainer.dataset.DatasetMixin):
        return bool(_protocol(cls))
    return issubclass(cls, (chainer.datasets.TupleDataset, chainer.datasets.DictDataset)) and is_users(cls)


def _has_native_base(cls: type) -> bool:
    return any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in cls.__mro__[:-1])


def _is_plain(cls: type) -> bool:
    """Return whether a library's class keeps all that it is in its attributes."""
    module = str(cls.__module__)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if not file.endswith(".py") or _is_handle(cls) or _NATIVE.match(module):
        return False
    if is_standard(file) and not _PLAIN_STANDARD.match(module):
        return False
    return bool(cls.__dictoffset__) and not _has_native_base(cls)


def is_incidental(value: Any) -> bool:
    """Return whether a value that can't be saved needn't be: a lock, a logger, a plot, or a file that isn't read."""
    rules = rules_for(type(value))
    if issubclass(type(value), io.IOBase):
        return not open_files.is_being_read(value)
    if buffer_of_csv_writer(value) is not None or is_copy_of_memmap(value):
        return False
    # Whatever its package, an iterator has a position.
    return rules.is_handle and not streams.is_iterator(value)


def is_process_queue(value: Any) -> bool:
    cls = type(value)
    return cls.__module__ == "multiprocessing.queues" and hasattr(cls, "qsize")


def is_copy_of_memmap(value: Any) -> bool:
    """Return whether a value is an ordinary array that has kept its source's class, as `mapped[indices]` does."""
    return type(value) is numpy.memmap and value.mode is None


def buffer_of_csv_writer(value: Any) -> io.StringIO | None:
    """Return the StringIO that a value writes to, if it is such a `csv.writer`. The script may refer to no other."""
    if type(value) is not _CSV_WRITER:
        return None
    targets = (getattr(inner, "__self__", None) for inner in gc.get_referents(value))
    return next((target for target in targets if isinstance(target, io.StringIO)), None)


def is_librarys(function: types.FunctionType) -> bool:
    """Return whether a function comes from an installed library whose plain Python objects are saved."""
    return _is_library_module(str(function.__module__), function.__code__.co_filename)


def is_library(module_name: str) -> bool:
    """Return whether a loaded module is part of such a library."""
    module = sys.modules.get(module_name)
    # A lazy module's `__getattribute__` would import it.
    file = object.__getattribute__(module, "__dict__").get("__file__") if type(module).__dictoffset__ else None
    return isinstance(file, str) and _is_library_module(module_name, file)


def _is_library_module(module: str, file: str) -> bool:
    if _HANDLES.match(module) or _NATIVE.match(module) or is_standard(file):
        return False
    return is_installed(file) and not is_own(module, file)


def may_be_id(value: Any) -> bool:
    """Return whether a value is an integer that `id` may have returned."""
    return type(value) is int and value > _LOWEST_ID


def container_base(cls: type) -> Any:
    """Return the standard container that a class is or derives from, or None."""
    return rules_for(cls).container_base


def has_state_beside_items(container: type) -> bool:
    """Return whether a container's attributes may change while its items don't.

    Those of our containers for Python 2 only say in which order the items come, and are filled on first use.
    """
    has_attributes = bool(container.__dictoffset__ or rules_for(container).slots)
    return has_attributes and not container.__module__.startswith("chainer_guard.")


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def class_name(cls: type) -> str:
    """Return a class's name as checkpoints spell it."""
    return f"{cls.__module__}:{cls.__qualname__}"


def is_guards_extension(cls: type) -> bool:
    return str(cls.__module__).startswith("chainer_guard.extensions")


def is_users(cls: Any) -> bool:
    """Return whether a class or function comes from the user's own code, rather than from a library."""
    return is_own_module(str(cls.__module__))


def saves_only_itself(value: Any) -> bool:
    """Return whether an object's own protocol is all there is to it.

    That isn't so for Chainer's own sorts of object, whose `serialize` often leaves attributes out.
    """
    rules = rules_for(type(value))
    return rules.kind == "object" and bool(rules.protocol) and not isinstance(value, _STATEFUL) and not callable(value)


def as_root(value: Any) -> Any:
    """Have an extension or trigger looked into, wherever its class comes from. A method stands for its object."""
    if isinstance(value, types.MethodType):
        value = value.__self__
    is_closed = rules_for(type(value)).kind in ("opaque", "foreign") and not is_guards_extension(type(value))
    if is_closed and isinstance(getattr(value, "__dict__", None), dict):
        return Forced(value)
    return value


def unforced(root: Any) -> Any:
    return root.value if isinstance(root, Forced) else root
