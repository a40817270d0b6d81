"""Tells what a handle stands for, so that a restore notices when the run had put another in its place.

    if epoch == 10:
        dataset.images = numpy.load("hard.npy", mmap_mode="r")

No checkpoint holds a handle, and a restart has the one that its own set-up made. That doesn't matter for a logger or a
lock. But a handle from which the training gets values has a *subject*, here the file, and the two have to agree.
Where the restart has no handle at all, a file that was open only for reading is opened again.

A few handles have *contents* that a script may read back, such as a progress bar's count, the points of a plotted line
or a Reporter's observation. Those are saved, and put into the handle that the restart has made in the same place.
"""

from __future__ import annotations

import functools
import operator
import os
import weakref
from typing import Any, Callable

import chainer
import numpy

from .kinds import ATOMS, qualified_name, rules_for
from .members import attributes_of, set_attributes

_LINE = "matplotlib.lines.Line2D"
# By the name of a class or of its base, the attributes that hold what a display shows.
_SHOWN = {
    "tqdm.std.tqdm": ("n", "last_print_n"),
    _LINE: ("_xorig", "_yorig"),
}
_GETTERS_OF_A_LINE = ("get_data", "get_xdata", "get_xydata", "get_ydata")

_tokens_of_jobs: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


def subject_of(handle: Any) -> Any:
    """Return a value that is equal for handles which give the same results, or None if this one gives none."""
    cls: Any = type(handle)
    find = _finder_for(cls)
    if find is None:
        return None
    try:
        return find(handle)
    except (AttributeError, ValueError):  # It has been closed.
        return None


def has_subject(value: Any) -> bool:
    return subject_of(value) is not None


def is_display(value: Any) -> bool:
    """Return whether a value is a `tqdm` bar or a plotted line, whose contents are saved."""
    return _display_class(value) is not None


def is_line(value: Any) -> bool:
    return _display_class(value) == _LINE


def _display_class(value: Any) -> str | None:
    cls: Any = type(value)
    return _display_among_bases(cls)


@functools.lru_cache(maxsize=4096)
def _display_among_bases(cls: type) -> str | None:
    if not rules_for(cls).is_handle:
        return None
    return next((name for name in map(qualified_name, cls.__mro__) if name in _SHOWN), None)


def counts_by_itself(handle: Any) -> bool:
    """Return whether this is a progress bar around an iterable. It keeps its count where no restore can set it."""
    return is_display(handle) and vars(handle).get("iterable") is not None


def contents_of(handle: Any) -> dict[str, Any]:
    """Return the attributes of a handle that a script may read back."""
    if (name := _display_class(handle)) is not None:
        return {key: value for key, value in vars(handle).items() if key in _SHOWN[name]}
    if issubclass(type(handle), (chainer.Reporter, chainer.FunctionHook)):
        return attributes_of(handle)
    return {}


def names_of_contents(handle: Any) -> list[str]:
    """Return the attributes and methods through which a script would read a handle's contents."""
    if is_line(handle):
        return list(_GETTERS_OF_A_LINE)
    return list(contents_of(handle))


def put_contents(handle: Any, contents: dict[str, Any]) -> None:
    set_attributes(handle, contents)
    if is_line(handle):  # It draws from a converted copy of its points.
        set_attributes(handle, {"_invalidx": True, "_invalidy": True})


def how_to_open(handle: Any) -> dict[str, Any] | None:
    """Return what `open_again` needs, or None unless this is a handle for reading a file that has a name."""
    subject = subject_of(handle)
    if subject is None:
        return None
    opening: dict[str, Any]
    if isinstance(handle, numpy.memmap) and handle.mode == "r":
        file, start, shape, strides = subject
        dtype = numpy.lib.format.dtype_to_descr(handle.dtype)
        opening = {"format": "mapped", "start": start, "shape": shape, "strides": strides, "dtype": dtype}
    elif isinstance(handle, numpy.lib.npyio.NpzFile) and not handle.allow_pickle:  # A pickle could run code.
        file = subject
        opening = {"format": "npz"}
    elif type(handle).__module__.startswith("h5py."):
        file, name = subject
        opening = {"format": "hdf5", "name": None if type(handle).__name__ == "File" else name}
    else:
        return None
    return {**opening, "file": os.fsdecode(file)} if os.path.isfile(file) else None


def open_again(opening: dict[str, Any]) -> Any:
    file = opening["file"]
    if not os.path.isfile(file):
        raise FileNotFoundError(f"{file} is missing")
    if opening["format"] == "npz":
        return numpy.load(file, allow_pickle=False)
    if opening["format"] == "hdf5":
        import h5py  # Few scripts need this slow import.

        root = h5py.File(file, "r")
        return root if opening["name"] is None else root[opening["name"]]
    dtype = numpy.lib.format.descr_to_dtype(opening["dtype"])
    if dtype.hasobject:
        raise TypeError("a file can't hold objects")
    whole = numpy.memmap(file, numpy.uint8, "r")
    part = numpy.ndarray.__new__(numpy.memmap, opening["shape"], dtype, whole, opening["start"], opening["strides"])
    part.__array_finalize__(whole)  # As for any other view, this passes on the file's name and mode.
    return part


def _mapped_part(array: Any) -> Any:
    """Return the file and the part of it that a memory map shows, or None if the map can write to the file."""
    if array.mode not in ("r", "c"):
        return None
    whole = array
    while isinstance(whole.base, numpy.ndarray):
        whole = whole.base
    start = array.offset + array.ctypes.data - whole.ctypes.data
    return str(array.filename), start, array.shape, array.strides


def _part_of_hdf5(part: Any) -> Any:
    if not part or part.file.mode != "r":  # A closed one is false.
        return None
    return part.file.filename, part.name


def _token_of_job(job: Any) -> bytes:
    """Return a value that no other job has, since its result may not even be there yet."""
    return _tokens_of_jobs.setdefault(job, os.urandom(8))


def _settings(function: Any) -> Any:
    attributes = attributes_of(function).items()
    settings = {name: value for name, value in attributes if type(value) in ATOMS and not name.startswith("_")}
    return type(function).__name__, settings


# By the name of a class or of its base, since most of these modules needn't be imported.
_FINDERS: dict[str, Callable[[Any], Any]] = {
    "chainer.dataset.convert._ArbitraryCallableConverter": operator.attrgetter("base_callable"),
    "chainer.function.Function": _settings,
    "chainer.function_node.FunctionNode": _settings,
    "concurrent.futures._base.Future": _token_of_job,
    "functools._lru_cache_wrapper": operator.attrgetter("__wrapped__"),
    "h5py._hl.base.HLObject": _part_of_hdf5,
    "multiprocessing.pool.ApplyResult": _token_of_job,
    "re.Pattern": operator.attrgetter("pattern", "flags"),
    qualified_name(numpy.lib.npyio.NpzFile): operator.attrgetter("zip.filename"),
    qualified_name(numpy.memmap): _mapped_part,
    qualified_name(numpy.vectorize): operator.attrgetter("pyfunc"),
}


@functools.lru_cache(maxsize=4096)
def _finder_for(cls: type) -> Callable[[Any], Any] | None:
    return next((_FINDERS[name] for name in map(qualified_name, cls.__mro__) if name in _FINDERS), None)
