"""`%load_ext chainer_guard`: repairs the cells of a live notebook, and the modules in its folder.

IPython hands each cell to `shell.compile.ast_parse`, once its magics have become plain Python. We take that method's
place, so that a cell may be Python 2, and gets the same rewriting as a file.

The releases are first decided from the folder, and from the saved notebook if Jupyter names it. But a cell that is
typed later may be the first to show its age, so the cells that have run so far are surveyed again before each new one.
"""

from __future__ import annotations

import ast
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterable

from ..._errors import GuardError
from ...core.rundir import events, journal
from ...core.source import notebooks, ownership
from ...core.source.source import Source, deep_recursion
from ...legacy import eras, reviving
from ...legacy.eras import LAST_CHAINER, Era, ProjectEras
from ...legacy.project import project, settings
from ...legacy.rewriting import compiling, parsing
from . import folders

# With these, the passes leave magics alone, and look at run time whether an earlier cell has bound a name like `input`.
_UNKNOWN_NAMES = ("from IPython import get_ipython", "from earlier_cells import *")
_CELLS_FILE = "notebook_cells.py"


def load(shell: Any) -> None:
    """Repair the cells that this IPython shell runs from now on."""
    if not isinstance(getattr(shell.compile.ast_parse, "__self__", None), CellRepairs):
        _LiveCells(shell, os.path.realpath(os.getcwd())).install()


def repair_magics(shell: Any, notebook: str) -> None:
    """Repair the code that a notebook under `run` gives to magics, such as `%timeit` or `%run other.ipynb`."""
    era = eras.of_file(notebook)
    if era is not None:
        parsed = parsing.parse(Path(notebook).read_bytes(), Path(notebook), "__main__", era.syntax)
        CellRepairs(shell, era, _import_statements(parsed.tree)).install()


class CellRepairs:
    """Parses and rewrites the code that a shell compiles, as code of one era."""

    def __init__(self, shell: Any, era: Era, imports: Iterable[str] = ()) -> None:
        self._shell = shell
        self._stock_parse = shell.compile.ast_parse
        self._stock_name = shell.compile.get_code_name
        # This only names the cells. The folder is never made, since a kernel is often killed and couldn't remove it.
        self._cell_folder = os.path.join(os.path.realpath(tempfile.gettempdir()), f"chainer-guard-cells-{os.getpid()}")
        self._imports = dict.fromkeys(imports)
        self._era = era
        self._cover(self._cell_folder, era)

    def install(self) -> None:
        methods = {"ast_parse": self.parse, "get_code_name": self.name_cell}
        vars(self._shell.compile).update(methods)
        # `%run other.ipynb` makes a new compiler for each cell.
        self._shell.compiler_class = type("RepairingCompiler", (type(self._shell.compile),), methods)

    def name_cell(self, *arguments: Any) -> str:
        """Return a cell's file name. The repairs go by a frame's path, and IPython's terminal gives cells none."""
        name: str = self._stock_name(*arguments)
        if name.startswith("<"):
            return os.path.join(self._cell_folder, name.strip("<>") + ".py")
        return name

    @deep_recursion()
    def parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> ast.AST:
        """Return the repaired tree of a cell, or of the code in a magic such as `%time`."""
        try:
            cell = self._parse_with_context(source, filename)
        except SyntaxError:
            return self._stock_parse(source, filename, symbol)  # IPython's own error names the right line.
        self._learn_from(cell, source)
        if not filename.startswith("<"):
            self._cover(filename, self._era)
        parsed = self._parse_with_context(source, filename)
        self._imports.update(dict.fromkeys(_import_statements(parsed.tree)))
        compiling.rewrite(parsed, self._era)
        parsed.tree.body = [statement for statement in parsed.tree.body if getattr(statement, "lineno", 1) > 0]
        return ast.fix_missing_locations(parsed.tree)

    def _parse_with_context(self, source: str, filename: str) -> Source:
        """Parse a cell after a line 0 that has the earlier cells' imports, from which the passes learn what `np` is."""
        imports = sorted(self._imports, key=lambda statement: not statement.startswith("from __future__"))
        # An import from `__future__` has to come before the others, so the cell's own are repeated here.
        own_futures = [f"from __future__ import {name}" for name in notebooks.without_futures(source)[1]]
        header = "; ".join([*own_futures, *imports, *_UNKNOWN_NAMES])
        parsed = parsing.parse(f"{header}\n{source}".encode(), Path(filename), "__main__", self._era.syntax)
        ast.increment_lineno(parsed.tree, -1)
        return parsed

    def _learn_from(self, cell: Source, text: str) -> None:
        """Look at a cell before it is rewritten. Only a live notebook changes its era for that."""

    def _cover(self, path: str, era: Era) -> None:
        """Make the repairs that act at run time count this file, or the files in this folder, as code of this era."""
        reviving.install(ProjectEras(path, era, {}, [], chainer=era.chainer), path)


class _LiveCells(CellRepairs):
    """Repairs a live notebook's cells, and revises their era as they come."""

    def __init__(self, shell: Any, folder: str) -> None:
        self._cells_so_far = ""
        self._given = settings.of_folder(Path(folder))
        self._has_seen_python_3 = False
        self._seen_folders = set(map(os.path.realpath, sys.path))
        decision = _repair_folder(folder)
        super().__init__(shell, decision.era._replace(chainer=decision.chainer).with_settings(*self._given))

    def install(self) -> None:
        super().install()
        reviving.on_unknown_file.append(self._repair_folder_of)

    def _repair_folder_of(self, file: str) -> None:
        """Repair a folder that a cell has added, as with `sys.path.append("../src")` or `%cd project`."""
        if not ownership.is_project_file(file):
            return
        path = os.path.realpath(file)
        holders = [folder for folder in map(os.path.realpath, sys.path) if ownership.is_within(path, folder)]
        folder = max(holders, key=len, default=None)
        if folder is None or folder in self._seen_folders:
            return
        self._seen_folders.add(folder)
        decision = project.survey_folder(Path(folder)).decision
        try:
            reviving.install(decision, folder)
        except GuardError:  # The kernel already imitates another release, and can imitate only one.
            decision = project.survey_folder(Path(folder), None, self._era.chainer).decision
            reviving.install(decision, folder)
        _explain(decision)

    def _learn_from(self, cell: Source, text: str) -> None:
        """Change the releases if this cell, with those before it, shows others."""
        self._cells_so_far += text + "\n"
        known = self._era
        if known.python == 2 and cell.python == 3 and not known.is_python_set:
            self._era = known._replace(python=3)
            self._has_seen_python_3 = True
            journal.say("This cell is Python 3, so the cells that follow run as Python 3 too.")
            return
        decision = self._survey_cells()
        found = decision.era
        era = known._replace(age=max(known.age, found.age))
        if found.python == 2 and not self._has_seen_python_3:
            era = era._replace(python=2, is_python_open=False)
        if known.chainer == LAST_CHAINER:
            era = era._replace(chainer=found.chainer)
        elif found.chainer[0] < known.chainer[0]:
            events.warning(
                f"this cell seems to be for Chainer {found.chainer[0]}, but the kernel already imitates Chainer "
                f'{known.chainer[0]}. Put chainer = "{found.chainer[0]}" in a {settings.FILE_NAME} beside the '
                "notebook, and restart the kernel.",
                once="older cell",
            )
        if era != known:
            self._cover(self._cell_folder, era)
            self._era = era
            _explain(decision)

    def _survey_cells(self) -> ProjectEras:
        """Return the releases that the cells so far show, when they are read as one script."""
        with tempfile.TemporaryDirectory(prefix="chainer-guard-cells-") as folder:
            cells_file = Path(folder, _CELLS_FILE)
            cells_file.write_text(self._cells_so_far, encoding="utf-8")
            return project.survey([str(cells_file)], *self._given).decision


def _repair_folder(folder: str) -> ProjectEras:
    """Install the repairs for the notebook's folder, and return the first guess."""
    # Jupyter sets this to the notebook's path.
    notebook = os.path.basename(os.environ.get("JPY_SESSION_NAME", ""))
    if not notebooks.is_notebook(notebook) or not os.path.isfile(notebook):
        decision = folders.revive_folder(folder, None, None, set())
    else:
        decision = project.survey([notebook]).decision
        reviving.install(decision, folder)
    _explain(decision)
    return decision


def _explain(decision: ProjectEras) -> None:
    """Say which releases were guessed. A kernel has no flags, and the user has never seen the file of its cells."""
    text = re.sub(rf"{_CELLS_FILE}:\d+", "a cell", decision.explanation)
    if text:
        journal.say(re.sub(r"(--python|--chainer)(, --chainer)? or ", "A ", text))


def _import_statements(tree: ast.Module) -> list[str]:
    """Return a cell's own imports as text, one name to a statement."""
    statements = []
    for node in tree.body:
        if isinstance(node, (ast.Import, ast.ImportFrom)) and node.lineno > 0 and not getattr(node, "level", 0):
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                renaming = f" as {alias.asname}" if alias.asname else ""
                statements.append(f"{origin}import {alias.name}{renaming}")
    return statements
