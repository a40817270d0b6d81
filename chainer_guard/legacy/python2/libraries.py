"""Teaches libraries about the classes that stand for Python 2's strings, dicts and sets.

Every Python 2 file calls `install` as it starts. A library is changed only once something imports it.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from ...core.containers import Python2Dict, Python2FrozenSet, Python2Set
from ...core.patches import Change, Edit, Patch, Stock, edit, wrap
from ...core.strings import ByteString
from .. import eras
from ..substitutes import files
from .formatting import shown, shown_each


@functools.lru_cache(maxsize=None)
def install() -> None:
    parts: list[Edit | Change] = [
        Change("yaml", _teach_yaml),
        Change("multiprocessing.reduction", _teach_multiprocessing),
        edit("xml.etree.ElementTree:_serialize_xml", "list(elem.items())", "_attributes_of(elem)", _attributes_of),
        wrap("logging:LogRecord.getMessage", _formatting_as_python_2),
    ]
    Patch("python-2-classes", True, parts).install()
    files.restore_text()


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


def _attributes_of(element: Any) -> list[Any]:
    """Return an XML element's attributes in the order in which they are written. Python 2 sorted them."""
    if eras.of_caller().python == 2:
        return sorted(element.items())
    return list(element.items())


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
