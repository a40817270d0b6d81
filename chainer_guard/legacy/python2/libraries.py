"""Teaches libraries about the classes that stand for Python 2's strings, dicts and sets.

Every Python 2 file calls `install` as it starts. A library is changed only once something imports it.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from ...core.containers import Python2Dict, Python2FrozenSet, Python2Set
from ...core.patches import Change, Patch, Stock, wrap
from ...core.strings import ByteString, from_library, mixable
from .. import eras
from .formatting import shown, shown_each


@functools.lru_cache(maxsize=None)
def install() -> None:
    parts = [
        Change("yaml", _teach_yaml),
        Change("multiprocessing.reduction", _teach_multiprocessing),
        wrap("h5py:Dataset.__getitem__", _reading_text),
        wrap("logging:LogRecord.getMessage", _formatting_as_python_2),
    ]
    Patch("python-2-classes", True, parts).install()


def _teach_yaml(yaml: ModuleType) -> None:
    """PyYAML looks a value's exact type up, and would refuse ours or write them as Python objects."""
    for representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
        representer.add_representer(Python2Dict, representer.represent_dict)
        representer.add_representer(Python2Set, representer.represent_set)
        representer.add_representer(ByteString, lambda dumper, text: dumper.represent_str(str(text)))


def _teach_multiprocessing(reduction: ModuleType) -> None:
    """A pickle for a file holds builtins. One for a worker keeps our classes, since the worker runs Python 2 code."""
    reduction.register(ByteString, lambda text: (ByteString, (memoryview(text).tobytes(),)))
    for kind in (Python2Set, Python2FrozenSet):
        reduction.register(kind, lambda keys: (type(keys), (list(keys),)))


def _formatting_as_python_2(stock: Stock) -> Stock:
    def getMessage(record: Any) -> str:
        era = eras.of_file(record.pathname or "<unknown>")
        if era is None or era.python != 2:
            return stock(record)
        message = str(shown(record.msg))
        if record.args:
            message %= shown_each(message, record.args)
        return message

    return getMessage


def _reading_text(stock: Stock) -> Stock:
    def __getitem__(dataset: Any, *arguments: Any, **options: Any) -> Any:
        value = stock(dataset, *arguments, **options)
        caller = sys._getframe(1).f_code
        era = eras.of_file(caller.co_filename)
        if era is not None and era.python == 2:
            return from_library(value)
        # In a loop over the dataset, it is h5py that asks for each item.
        if caller.co_name == "__iter__" and isinstance(value, bytes) and eras.of_caller().python == 2:
            return mixable(value)
        return value

    return __getitem__
