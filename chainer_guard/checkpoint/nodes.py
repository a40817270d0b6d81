"""The vocabulary of the state's JSON tree, which capture writes and restore reads. See docs/format.md."""

from __future__ import annotations

import functools
import json
import urllib.parse
from typing import Any, Iterator

import chainer
import numpy

from .kinds import rules_for

OPAQUE = {"t": "opaque"}
_PLAIN_CONTAINERS = ("sequence", "tuple", "dict")


@functools.lru_cache(maxsize=1 << 14)
def _escape(key: str) -> str:
    return urllib.parse.quote(key, safe=" :@+,", errors="surrogatepass") if key.strip(".") else f"%{key}"


def child_path(path: str, key: str) -> str:
    """Paths double as HDF5 names. A key never holds `/` or `#`, which leaves `#` for the format's own names."""
    return f"{path}/{_escape(key)}" if path else _escape(key)


def kind_of(node: Any) -> str:
    return node["t"] if isinstance(node, dict) else "atom"


def is_plain(node: Any) -> bool:
    """Whether a node is only numbers and text, and containers of those."""
    kind = kind_of(node)
    if kind in _PLAIN_CONTAINERS:
        return all(map(is_plain, node["v"].values() if isinstance(node["v"], dict) else node["v"]))
    return kind in ("atom", "scalar")


def outline(node: Any) -> str:
    """What is compared to tell whether the script or the run has changed a value: all of a plain one."""
    kind = kind_of(node)
    if kind == "scalar":
        return repr(decode_scalar(node).item())
    if kind == "atom":
        return repr(node)
    if kind in ("sequence", "tuple") and is_plain(node):
        return f"[{', '.join(map(outline, node['v']))}]"
    if kind in ("sequence", "tuple"):
        return f"<{len(node['v'])} items>"
    if kind == "object":
        return f"<{node['class'].rpartition(':')[2]}>"
    if kind == "parameter" and node["v"] is None:
        return LAZY
    return "<value>"


LAZY = "<lazy>"


def encode_scalar(value: numpy.generic) -> dict[str, Any]:
    return {"t": "scalar", "dtype": value.dtype.str, "hex": value.tobytes().hex()}


def decode_scalar(node: dict[str, Any]) -> Any:
    return numpy.ndarray((), node["dtype"], bytes.fromhex(node["hex"]))[()]


def children_of(link: chainer.Link) -> Iterator[tuple[str, chainer.Link]]:
    children = getattr(link, "_children", ())
    if isinstance(children, list):
        return ((str(index), child) for index, child in enumerate(children))
    return ((name, vars(link)[name]) for name in sorted(children))


def attributes_of(owner: Any) -> dict[str, Any]:
    """The attributes that may be state. A link's parameters, persistents and children are dealt with apart."""
    rules = rules_for(type(owner))
    left_out = rules.ignored
    if rules.kind == "link":
        left_out = left_out.union(owner._params, owner._persistent, (name for name, _ in children_of(owner)))
    attributes = {key: value for key, value in getattr(owner, "__dict__", {}).items() if key not in left_out}
    attributes.update({key: getattr(owner, key) for key in rules.slots if hasattr(owner, key)})
    return attributes


def set_attributes(owner: Any, values: dict[str, Any], removed: Any = ()) -> None:
    """Past `__setattr__`, which Chainer's classes override."""
    slots = rules_for(type(owner)).slots
    for key in removed:
        object.__delattr__(owner, key) if key in slots else vars(owner).pop(key)
    for key, value in values.items():
        object.__setattr__(owner, key, value) if key in slots else vars(owner).update({key: value})


def places_in(link: chainer.Link, path: str) -> Iterator[tuple[str, Any]]:
    """The proper paths of a link's parts, which other references to them point at."""
    yield path, link
    for name in sorted(link._params):
        yield child_path(path, name), vars(link)[name]
    for name, child in children_of(link):
        yield from places_in(child, child_path(path, name))


class GrowingLog:
    """A log as JSON lines, encoded once an entry, so that a snapshot's cost doesn't grow with it."""

    def __init__(self) -> None:
        self._text = numpy.empty(0, numpy.uint8)
        self._settled = self._settled_bytes = 0
        self._newest_settled: Any = None

    def encode(self, entries: list[Any]) -> numpy.ndarray:
        if self._settled and (len(entries) <= self._settled or entries[self._settled - 1] is not self._newest_settled):
            self._settled = self._settled_bytes = 0
        # The last entry stays unsettled: a later extension may still add to it.
        fresh, last = entries[self._settled : -1], _lines(entries[-1:])
        text = _lines(fresh) + last
        end = self._settled_bytes + len(text)
        if end > len(self._text):
            self._text = numpy.concatenate([self._text, numpy.empty(end, numpy.uint8)])
        self._text[self._settled_bytes : end] = numpy.frombuffer(text, numpy.uint8)
        if fresh:
            self._settled, self._newest_settled = self._settled + len(fresh), fresh[-1]
        self._settled_bytes = end - len(last)
        return self._text[:end]


def decode_log(text: numpy.ndarray) -> list[Any]:
    return json.loads(b"[" + b",".join(text.tobytes().splitlines()) + b"]")


def _lines(entries: list[Any]) -> bytes:
    return "".join(json.dumps(entry, default=_jsonable) + "\n" for entry in entries).encode()


def _jsonable(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
