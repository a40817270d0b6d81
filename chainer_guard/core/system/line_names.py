"""Names a line of the user's code the way that the user would look for it.

A notebook runs as one module, so Python knows only a line number such as `train.ipynb:57`. The user needs
`train.ipynb, cell 4, line 3`. Cells are counted from 1, text cells included.
"""

from __future__ import annotations

import os
import re

# For each notebook that this process has read, by file name: each code cell's first line in the module, and its number.
_cell_starts: dict[str, list[tuple[int, int]]] = {}


def note_notebook(path: str | os.PathLike[str], cell_starts: list[tuple[int, int]]) -> None:
    """Remember where a notebook's cells begin."""
    _cell_starts[os.path.basename(path)] = cell_starts


def line_name(path: str | os.PathLike[str], line: int) -> str:
    """Return `train.py:7` for a script, or `train.ipynb, cell 4, line 3` for a notebook."""
    return name_cells(f"{path}:{line}")


def name_cells(text: str) -> str:
    """Name the cell wherever the text has a notebook's line, in a message's form or in a traceback's."""
    for name, cell_starts in _cell_starts.items():
        if name in text:
            text = _name_cells_of(name, cell_starts, text)
    return text


def _name_cells_of(name: str, cell_starts: list[tuple[int, int]], text: str) -> str:
    def with_cell(match: re.Match[str]) -> str:
        line = int(match["line"])
        for start, number in reversed(cell_starts):
            if start <= line:
                return f"{name}{match['quote']}, cell {number}, line {line - start + 1}"
        return match[0]

    return re.sub(rf'{re.escape(name)}(?P<quote>"?)(:|, line )(?P<line>\d+)', with_cell, text)
