"""Turns a checkpoint of an earlier format version into one of today's, as it is read. The file stays as it is."""

from __future__ import annotations

import ast
import re
from typing import Any, Iterator

from ...core.rundir import outputs
from .nodes import Node, outline
from .state import State, pack_document

_STRING_LITERAL = re.compile(r"""b?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def upgrade(state: State, version: int) -> None:
    if "#tree" not in state.arrays:  # It is the file of one constant array.
        return
    if version < 2:
        _add_datasets(state)
    if version < 3 and "#setup" in state.arrays:
        _digest_texts_in_outlines(state)
    if version < 3 and "#files" in state.arrays:
        _add_moment(state)


def _add_datasets(state: State) -> None:
    """Version 1 didn't save datasets. It kept only the numbers and texts that the run had set on them."""
    tree = state.document("#tree")
    for node in _iterators_in(tree):
        if not node["data"].pop("restorable", True):
            settings = node["data"].pop("settings")
            node["data"]["lost"] = sorted({name for names in settings.values() for name in names})
    tree["dataset"] = {}
    state.arrays["#tree"] = pack_document(tree)


def _digest_texts_in_outlines(state: State) -> None:
    """Before version 3, an outline held a text itself."""

    def digested(match: re.Match[str]) -> str:
        return outline(ast.literal_eval(match[0]))

    outlines = state.document("#setup")
    upgraded = {path: _STRING_LITERAL.sub(digested, text) for path, text in outlines.items()}
    state.arrays["#setup"] = pack_document(upgraded)


def _add_moment(state: State) -> None:
    """Version 2 saved the lengths of the script's logs. Only the run's ledger can turn those into a numbered moment."""
    run_id, *lengths = state.document("#files")
    del state.arrays["#files"]
    state.arrays[outputs.ARRAY] = pack_document(outputs.Moment(run_id, -1, old_record=lengths))


def _iterators_in(part: Any) -> Iterator[Node]:
    if isinstance(part, dict):
        if part.get("t") == "iterator" and isinstance(part.get("data"), dict):
            yield part
        part = list(part.values())
    if isinstance(part, list):
        for inner in part:
            yield from _iterators_in(inner)
