"""A checkpoint's models as Chainer's own serializers name them. Chainer isn't needed for this."""

from __future__ import annotations

from typing import Any, Iterator

import numpy

from .nodes import child_path, decode_scalar
from .state import State


def stock_weights(state: State) -> dict[str, Any]:
    """One model's entries, or several models' under their optimizers' names, for `load_npz(..., path="name/")`."""
    models = state.document("#tree")["model"]
    by_path = dict(_nodes("model", {"parts": models}))
    weights: dict[str, Any] = {}
    for name, model in models.items():
        prefix = f"{name}/" if len(models) > 1 else ""
        weights.update(_entries(model, prefix, by_path, state))
    return weights


def _nodes(path: str, link: Any) -> Iterator[tuple[str, Any]]:
    for name, node in link.get("parts", {}).items():
        yield child_path(path, name), node
        yield from _nodes(child_path(path, name), node)


def _entries(node: Any, name: str, by_path: dict[str, Any], state: State) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict) and node["t"] == "same":
        node = by_path[node["as"]]
    if not isinstance(node, dict):
        yield name.rstrip("/"), numpy.asarray(node)
    elif node["t"] == "link":
        for key, member in {**node["parts"], **node["persistents"]}.items():
            yield from _entries(member, f"{name}{key}/", by_path, state)
    elif node["t"] in ("parameter", "variable"):
        yield from _entries(node["v"], name, by_path, state)
    elif node["t"] == "array":
        yield name.rstrip("/"), state.arrays[node["name"]]
    elif node["t"] == "scalar":
        yield name.rstrip("/"), decode_scalar(node)
