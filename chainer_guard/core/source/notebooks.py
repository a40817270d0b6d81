"""Reads a Jupyter notebook as the source of one module.

The code cells follow each other, and IPython's own transformer turns their magics into plain Python:

    %cd data          becomes    get_ipython().run_line_magic('cd', 'data')

So a notebook gets the same repairs, checks and guard as a script. nbformat and IPython are optional packages, and
are imported only when a notebook is read.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ..system.line_names import line_name, name_cells, note_notebook

if TYPE_CHECKING:
    from nbformat import NotebookNode

__all__ = [
    "first_line_of_future",
    "is_notebook",
    "line_name",
    "name_cells",
    "plain_python",
    "script_text",
    "without_futures",
    "written_for_python_2",
]

# These magics only time or silence their code. IPython would get it as a string, which no repair or guard can reach.
_WRAPS_CELL = re.compile(r"\A(\s*)%%(time|capture)[ \t]*$", re.MULTILINE)
_WRAPS_LINE = re.compile(r"get_ipython\(\)\.run_line_magic\('time', (.(?![!%]).+)\)$", re.MULTILINE)
# In a cell of one line, IPython takes these commands without their `%`.
_BARE_MAGIC = re.compile(r"\A(\s*)((cd|ls|pwd|pip|mkdir|cat|cp|mv|rm|env|run|matplotlib|pylab)\b( +[^\s=(].*)?\s*)\Z")
# Comments and strings match too, so that an import inside a long string is passed over.
_COMMENT_OR_STRING = r"#.*|(?P<long>\"{3}|'{3})(?s:.*?)(?P=long)|(?P<short>[\"'])(?:\\.|[^\\\n])*?(?P=short)"
_FUTURE_IMPORT = re.compile(rf"{_COMMENT_OR_STRING}|^from __future__ import (?P<names>\([^)]*\)|[\w, ]+)", re.MULTILINE)

# For each notebook that has been read, the line from which each import from `__future__` holds.
_future_starts: dict[Path, dict[str, int]] = {}


def is_notebook(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".ipynb")


@functools.lru_cache(maxsize=None)
def script_text(data: bytes, path: Path) -> str:
    """Return a notebook's code as one module. Raises SyntaxError if the notebook can't be read."""
    try:
        notebook = _read(data)
    except ValueError as error:
        raise SyntaxError(str(error), (str(path), None, None, None)) from None
    futures: dict[str, int] = {}
    cells = []
    cell_starts = []
    next_line = 2  # The first line is kept for the imports from `__future__`.
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type == "code":
            code, imported = without_futures(plain_python(cell.source))
            for name in imported:
                futures.setdefault(name, next_line)
            cells.append(code)
            cell_starts.append((next_line, number))
            next_line += code.count("\n")
    note_notebook(path, cell_starts)
    _future_starts[path] = futures
    first_line = f"from __future__ import {', '.join(futures)}" if futures else ""
    return first_line + "\n" + "".join(cells)


def first_line_of_future(path: Path, name: str) -> int:
    """Return the line from which a file's `from __future__ import NAME` holds. In a script, that is 0.

    In a notebook, the cells before the one with the import keep the old meaning.
    """
    return _future_starts.get(path, {}).get(name, 0)


def written_for_python_2(data: bytes) -> bool:
    """Return whether a readable notebook says that it last ran on Python 2."""
    metadata = _read(data).metadata
    version = str(metadata.get("language_info", {}).get("version", ""))
    if version:
        return version.startswith("2.")
    return metadata.get("kernelspec", {}).get("name") == "python2"


def plain_python(cell: str) -> str:
    """Return a cell's code without IPython's syntax, on the lines that it had."""
    from IPython.core.inputtransformer2 import TransformerManager

    cell = cell.replace("\r\n", "\n")
    cell = _WRAPS_CELL.sub(r"\1", cell)
    if not _is_python_statement(cell):
        cell = _BARE_MAGIC.sub(r"\1%\2", cell)
    if not cell.strip():
        return "\n"
    try:
        code = TransformerManager().transform_cell(cell)
    except SyntaxError:  # The parser will find it again, and say where it is.
        return cell + "\n"
    code = _WRAPS_LINE.sub(lambda match: ast.literal_eval(match[1]), code)
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")  # The transformer drops them.
    return "\n" * blank_lines + code


def _is_python_statement(cell: str) -> bool:
    """Return whether a cell such as `env` or `run += 1` uses a variable that only has a command's name."""
    if _BARE_MAGIC.match(cell) is None:
        return True
    if cell.split()[0] in ("ls", "pwd", "cd"):
        return "=" in cell
    try:
        ast.parse(cell.strip())
    except SyntaxError:
        return False
    return True


def without_futures(code: str) -> tuple[str, list[str]]:
    """Return a cell without its imports from `__future__`, and their names. A module may have them only at its top."""
    futures: list[str] = []

    def take(match: re.Match[str]) -> str:
        if match["names"] is None:
            return match[0]
        futures.extend(re.findall(r"\w+", match["names"]))
        return "pass" + "\n" * match[0].count("\n")

    return _FUTURE_IMPORT.sub(take, code), futures


@functools.lru_cache(maxsize=1)
def _read(data: bytes) -> NotebookNode:
    """Return the notebook in today's format. Raises ValueError with a message for the user."""
    if not all(importlib.util.find_spec(name) for name in ("nbformat", "IPython")):
        raise ValueError("reading a notebook needs two more packages. Install them: pip install nbformat ipython")
    import nbformat

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about metadata, such as the ids that old cells lack.
            notebook = nbformat.convert(nbformat.reader.reads(data.decode("utf-8-sig")), 4)
        for cell in notebook.cells:
            if cell.cell_type == "code" and not isinstance(cell.source, str):
                raise ValueError("a cell's source isn't text")
        kernel = notebook.metadata.get("kernelspec", {})
        language = notebook.metadata.get("language_info", {}).get("name") or kernel.get("language") or "python"
    except Exception as error:  # nbformat raises many kinds for a damaged file.
        cause = str(error).partition("\n")[0][:100]
        raise ValueError(f"it can't be read as a notebook ({cause}). Save it again from Jupyter.") from None
    if "python" not in str(language).lower():
        raise ValueError(f"it is a notebook in {language}, and only Python can be run.")
    return notebook
