"""Loads the NPZ and HDF5 snapshots that old releases saved.

Later releases save more entries, and refuse a file that lacks them. Here each such entry gets the value that the old
release would have had after loading. Only loads that would fail are changed, so every script gets these repairs.

They are made in the `serialize` methods and in Chainer's own deserializers. `--resume` reads a snapshot through those
too, and so gives what the script's own `load_npz` gives.
"""

from __future__ import annotations

import collections
import errno
import functools
import re
from typing import Any, Callable

import chainer
import numpy

from ...core.patches import Change, Patch, Stock, replace, wrap
from ...core.rundir import events
from . import script

_EXTENSIONS = "chainer.training.extensions"
_FROM_FILES = (chainer.serializers.NpzDeserializer, chainer.serializers.HDF5Deserializer)
_ABSENT = object()
# What `flock` answers on a file system without locks. NFS and Lustre may give 524, which has no name outside Linux.
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524}


def by_filename(stock: Stock, *arguments: Any, **options: Any) -> None:
    """Call `save_npz` or `load_npz`, whose argument `file` was named `filename`."""
    if "filename" in options:
        options["file"] = options.pop("filename")
    stock(*arguments, **options)


class _Completing(chainer.Deserializer):
    """Reads from another deserializer, and gives a default for each of the named entries that the file lacks."""

    def __init__(self, source: chainer.Deserializer, defaults: dict[str, object]) -> None:
        self._source = source
        self._defaults = defaults

    def __getitem__(self, key: str) -> chainer.Deserializer:
        return self._source[key]

    def __call__(self, key: str, value: Any) -> Any:
        try:
            return self._source(key, value)
        except KeyError:
            if key not in self._defaults:
                raise
            return self._defaults[key]


def _with_defaults(defaults_of: Callable[[Any], dict[str, object]]) -> Callable[[Stock], Stock]:
    """Return what makes a `serialize` method take the entries that a file lacks from `defaults_of(self)`."""

    def make(stock: Stock) -> Stock:
        def serialize(owner: object, serializer: Any) -> None:
            if isinstance(serializer, chainer.Deserializer):
                serializer = _Completing(serializer, defaults_of(owner))
            stock(owner, serializer)

        return serialize

    return make


class _SparingUnused(_Completing):
    """Reads an optimizer's entries. A parameter without a shape may never have been used, and so have no state."""

    def __init__(self, source: chainer.Deserializer, optimizer: chainer.Optimizer) -> None:
        super().__init__(source, {})
        self._shapeless = {path for path, parameter in optimizer.target.namedparams() if parameter.array is None}

    def __getitem__(self, key: str) -> chainer.Deserializer:
        if key in self._shapeless:
            return _Optional(self._source[key], {})
        return self._source[key]


class _Optional(_Completing):
    """Gives None for any entry that the file lacks."""

    def __call__(self, key: str, value: Any) -> Any:
        try:
            return self._source(key, value)
        except KeyError:
            return None


def _serialize_optimizer(stock: Stock) -> Stock:
    """Give each update rule its count of steps, which is saved only since Chainer 3.4.

    Chainer 1 had one count, the optimizer's. From 2.0 to 3.3 the rules had their own, which a load left at zero.
    """

    def serialize(optimizer: Any, serializer: Any) -> None:
        if isinstance(serializer, _FROM_FILES):
            serializer = _SparingUnused(serializer, optimizer)
        stock(optimizer, serializer)
        rules = [parameter.update_rule for parameter in optimizer.target.params()]
        rules += vars(optimizer).get("_rules", {}).values()
        forgets_counts = script.before(3, 4) and not script.before(2)
        for rule in rules:
            if rule is not None and rule.t is None:
                rule.t = 0 if forgets_counts else optimizer.t

    return serialize


class _UnderOldNames(_Completing):
    """Reads a Trainer's triggers. A group that the file lacks is looked for under its extension's old name."""

    def __init__(self, source: chainer.Deserializer, old_names: dict[str, str]) -> None:
        super().__init__(source, {})
        self._old_names = old_names

    def __getitem__(self, key: str) -> chainer.Deserializer:
        if key in self._old_names and not _has_group(self._source, key):
            return self._source[self._old_names[key]]
        return self._source[key]


def _has_group(deserializer: Any, name: str) -> bool:
    if isinstance(deserializer, chainer.serializers.HDF5Deserializer):
        return name in (deserializer.group or ())
    return any(key.startswith(f"{deserializer.path}{name}/") for key in deserializer.npz)


def old_snapshot_names(trainer: Any) -> dict[str, str]:
    """Return the names that the Trainer's snapshot extensions had before Chainer 6, by their names of today.

    Today's "_Snapshot" and "_Snapshot_1" may have been "snapshot" and "snapshot_object".
    """
    names: dict[str, str] = {}
    counts: collections.Counter[str] = collections.Counter()
    for name, entry in trainer._extensions.items():
        if re.fullmatch(r"_Snapshot(_\d+)?", name):
            stem = "snapshot" if entry.extension._target is None else "snapshot_object"
            names[name] = f"{stem}_{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1
    return names


class _TrainerReader(_Completing):
    """Reads a Trainer's entries. Early releases saved no elapsed time, and named some extensions differently."""

    def __init__(self, source: chainer.Deserializer, trainer: chainer.training.Trainer) -> None:
        super().__init__(source, {"_snapshot_elapsed_time": 0.0})
        self._trainer = trainer

    def __getitem__(self, key: str) -> chainer.Deserializer:
        if key == "extension_triggers" and isinstance(self._source, _FROM_FILES):
            return _UnderOldNames(self._source[key], old_snapshot_names(self._trainer))
        return self._source[key]


def _serialize_trainer(stock: Stock) -> Stock:
    def serialize(trainer: chainer.training.Trainer, serializer: Any) -> None:
        if isinstance(serializer, chainer.Deserializer):
            serializer = _TrainerReader(serializer, trainer)
        stock(trainer, serializer)

    return serialize


def _serialize_shift(stock: Stock) -> Stock:
    """Chainer 1's shifts saved no value, and counted the call that they got before the training."""
    completing = _with_defaults(lambda shift: {"_last_value": _ABSENT})(stock)

    def serialize(shift: Any, serializer: Any) -> None:
        completing(shift, serializer)
        if shift._last_value is _ABSENT:
            shift._t = max(shift._t - 1, 0)
            shift._last_value = None
            shift._lacks_value = True

    return serialize


def _initialize_shift(stock: Stock) -> Stock:
    """Compute the value that Chainer 1 didn't save, by repeating the shift's last call."""

    def initialize(shift: Any, trainer: Any) -> None:
        stock(shift, trainer)
        if vars(shift).pop("_lacks_value", False):
            shift._t -= 1
            shift(trainer)

    return initialize


def _serialize_interval(stock: Stock) -> Stock:
    """From 1.18 to 2.1, a trigger forgot its epoch when it was loaded, and so fired in the very next step."""

    def serialize(trigger: Any, serializer: Any) -> None:
        stock(trigger, serializer)
        is_from_file = isinstance(serializer, _FROM_FILES)
        if is_from_file and trigger.unit == "epoch" and script.before(3) and not script.before(1, 18):
            events.warning(
                f"In Chainer {script.version()}, every trigger that counts epochs fired once more right after a "
                "snapshot was loaded, which also moved a learning rate's schedule on. This run leaves that firing "
                "out, and goes on as if it had never stopped.",
                once="trigger after a snapshot",
            )

    return serialize


def _noticing_unsaved_interval(saved_since: int, stock: Stock) -> Stock:
    """From Chainer 3 a Trainer saved its triggers. The one inside a LogReport or a BestValueTrigger came later."""

    def serialize(owner: object, serializer: Any) -> None:
        stock(owner, serializer)
        if isinstance(serializer, _FROM_FILES) and script.before(saved_since) and not script.before(3):
            name = type(owner).__name__
            events.warning(
                f"In Chainer {script.version()}, {name} fired once more in the first step after a snapshot was loaded. "
                "This run leaves that firing out, and keeps to the interval.",
                once=f"{name} after a snapshot",
            )

    return serialize


def _read_npz_entry(stock: Stock) -> Stock:
    """Before Chainer 6, a number was converted to the type of the value that it replaced, even if that lost digits."""

    def read(deserializer: Any, key: str, value: Any) -> Any:
        try:
            return stock(deserializer, key, value)
        except TypeError:
            if not script.before(6) or not isinstance(value, (int, float, numpy.number)):
                raise
            return type(value)(stock(deserializer, key, None))

    return _decoding_text(read)


def _decoding_text(stock: Stock) -> Stock:
    """Python 2 saved text as bytes, which Chainer now turns into their `repr`, such as "b'[]'"."""

    def read(deserializer: Any, key: str, value: Any) -> Any:
        found = stock(deserializer, key, value)
        if type(value) is str and isinstance(found, str) and found.startswith(("b'", 'b"', "np.bytes_")):
            saved = numpy.asarray(stock(deserializer, key, None))[()]
            if isinstance(saved, bytes):
                return saved.decode()
        return found

    return read


class _MissingGroup(KeyError, ValueError):
    """An entry of an HDF5 file is asked for, and its whole group is absent.

    Chainer raises ValueError for that, but its classes make do without an entry only if they get a KeyError.
    """


def _read_hdf5_entry(stock: Stock) -> Stock:
    def read(deserializer: Any, key: str, value: Any) -> Any:
        if deserializer.group is None and deserializer.strict:
            raise _MissingGroup(f"The file has no group for {key!r}.")
        return stock(deserializer, key, value)

    return _decoding_text(read)


def _enter_hdf5_group(stock: Stock) -> Stock:
    """Every group within an absent group is absent too."""

    def enter(deserializer: Any, key: str) -> Any:
        if deserializer.group is None:
            return deserializer
        return stock(deserializer, key)

    return enter


def _without_locks(mode: str, stock: Stock) -> Stock:
    """HDF5 now locks its files, and gives up where it can't. It doesn't lock a file that Python has opened for it."""

    def save_or_load(filename: Any, *arguments: Any, **options: Any) -> None:
        try:
            stock(filename, *arguments, **options)
        except OSError as error:
            cause = re.search(r"unable to lock file, errno = (\d+)", str(error))
            if cause is None or int(cause[1]) not in _NO_LOCKS:
                raise
            with open(filename, mode) as file:
                stock(file, *arguments, **options)

    return save_or_load


def _wrap_hdf5_function(name: str, mode: str) -> list[Change]:
    return [
        wrap(f"chainer.serializers.hdf5:{name}", functools.partial(_without_locks, mode)),
        replace(f"chainer.serializers:{name}", lambda _: getattr(chainer.serializers.hdf5, name)),
    ]


def patches() -> list[Patch]:
    def graph_flags(graph: Any) -> dict[str, object]:
        return {"_original_flag": graph._original_flag, "_flag_called": graph._flag_called}

    entries = [
        wrap("chainer:UpdateRule.serialize", _with_defaults(lambda rule: {"t": None})),
        wrap("chainer:Optimizer.serialize", _serialize_optimizer),
        wrap("chainer.training:Trainer.serialize", _serialize_trainer),
        wrap(f"{_EXTENSIONS}:DumpGraph.serialize", _with_defaults(graph_flags)),
        wrap("chainer.training.triggers:IntervalTrigger.serialize", _serialize_interval),
        wrap(
            "chainer.training.triggers:BestValueTrigger.serialize",
            _with_defaults(lambda trigger: {"best_value": trigger._best_value}),
        ),
        wrap("chainer.training.triggers:BestValueTrigger.serialize", functools.partial(_noticing_unsaved_interval, 6)),
        wrap(f"{_EXTENSIONS}:LogReport.serialize", functools.partial(_noticing_unsaved_interval, 4)),
    ]
    for shift in ("ExponentialShift", "LinearShift"):
        entries.append(wrap(f"{_EXTENSIONS}:{shift}.serialize", _serialize_shift))
        entries.append(wrap(f"{_EXTENSIONS}:{shift}.initialize", _initialize_shift))
    formats = [
        wrap("chainer.serializers:NpzDeserializer.__call__", _read_npz_entry),
        wrap("chainer.serializers:HDF5Deserializer.__call__", _read_hdf5_entry),
        wrap("chainer.serializers:HDF5Deserializer.__getitem__", _enter_hdf5_group),
        *_wrap_hdf5_function("load_hdf5", "rb"),
        *_wrap_hdf5_function("save_hdf5", "w+b"),
    ]
    return [Patch("old-chainer-snapshots", True, [*entries, *formats])]
