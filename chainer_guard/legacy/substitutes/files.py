"""The old defaults of h5py, and of the files that PyYAML writes."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from ...core.patches import Patch, Stock, wrap
from ...core.strings import encoded_array, for_numpy, from_library, to_text
from .. import eras
from .arguments import Function


@property  # type: ignore[misc]
def value(dataset: Any) -> Any:
    """Return all of a dataset's data. h5py 2 read text as str."""
    if _holds_text(dataset):
        return _as_text(dataset[()])
    return dataset[()]


def _holds_text(dataset: Any) -> bool:
    return (dataset.dtype.metadata or {}).get("vlen") is str


def _as_text(found: Any) -> Any:
    """Decode one string of a dataset, or an array of them in place."""
    if not hasattr(found, "flat"):
        return to_text(found)
    found.flat = list(map(to_text, found.flat))
    return found


@functools.lru_cache(maxsize=None)
def restore_text() -> None:
    """Let an old file read and write a dataset's text as it did. Text now comes as bytes, which equal no word."""
    writers = ("Group.create_dataset", "Dataset.__setitem__", "AttributeManager.create")
    parts = [wrap(f"h5py:{writer}", _writing_text) for writer in writers]
    parts.append(wrap("h5py:Dataset.__getitem__", _reading_text))
    Patch("hdf5-text", True, parts).install()


def _writing_text(stock: Stock) -> Stock:
    def write(*arguments: Any, **options: Any) -> Any:
        return stock(*map(_as_in_python_2, arguments), **{name: _as_in_python_2(options[name]) for name in options})

    return write


def _as_in_python_2(data: Any) -> Any:
    """Encode an array of text from a Python 2 file. There `numpy.array(["cat"])` held bytes, which h5py takes."""
    numpy = sys.modules["numpy"]
    if isinstance(data, (numpy.ndarray, numpy.dtype)) and eras.of_caller().python == 2:
        return encoded_array(data)
    return for_numpy(data)


def _reading_text(stock: Stock) -> Stock:
    def __getitem__(dataset: Any, *arguments: Any, **options: Any) -> Any:
        found = stock(dataset, *arguments, **options)
        caller = sys._getframe(1).f_code
        # In a loop over the dataset, it is h5py that asks for each item.
        is_loop = caller.co_name == "__iter__"
        era = eras.of_caller() if is_loop else eras.of_file(caller.co_filename)
        if era is None or era.age is not eras.Age.OLD:
            return found
        if _holds_text(dataset):
            return _as_text(found)
        if era.python == 2:
            return from_library(found)
        return found

    return __getitem__


def open_hdf5(stock: Function, /, name: Any, mode: str | None = None, *arguments: Any, **options: Any) -> Any:
    """Stand for `h5py.File`. Without a mode, it opened a file for writing if it could, and made a missing one."""
    if mode is None and eras.caller_is_old() and isinstance(name, (str, os.PathLike)):
        try:
            return stock(name, "a", *arguments, **options)
        except OSError:  # It is read-only, or another process has it open.
            pass
    return stock(name, mode or "r", *arguments, **options)


def dump_yaml(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `yaml.dump`, which wrote the innermost lists and dicts on one line each."""
    if eras.caller_is_old():
        options.setdefault("default_flow_style", None)
    return stock(*arguments, **options)
