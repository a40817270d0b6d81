"""Gives a notebook that runs as a script what Jupyter would have given it."""

from __future__ import annotations

import builtins
import functools
import linecache
import os
import sys
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from ..core.source import notebooks

if TYPE_CHECKING:
    from IPython import InteractiveShell


def prepare(path: str) -> None:
    """Enter the notebook's folder, and provide `get_ipython` and `display`. `path` is absolute."""
    # Tracebacks, debuggers and `inspect` look lines up here, and would otherwise show the file's JSON.
    text = notebooks.script_text(Path(path).read_bytes(), Path(path))
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    os.chdir(os.path.dirname(path))
    os.environ.setdefault("MPLBACKEND", "Agg")  # In a notebook, `plt.show()` doesn't wait for a window to be closed.
    vars(builtins).update(get_ipython=functools.partial(_shell, path), display=_display)
    sys.excepthook = _show_exception


def _show_exception(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    import traceback

    text = "".join(traceback.format_exception(kind, error, frames))
    print(notebooks.name_cells(text), end="", file=sys.stderr)


@functools.lru_cache(maxsize=None)
def _shell(notebook: str) -> InteractiveShell:
    """Return a real IPython shell for the magics. It shares the notebook's variables."""
    from IPython import InteractiveShell
    from traitlets.config import Config

    from .embedding import cells

    config = Config()
    config.HistoryManager.enabled = False
    main = sys.modules["__main__"]
    names_before = set(vars(main))
    shell = InteractiveShell.instance(config=config, user_module=main, user_ns=vars(main))
    for name in set(vars(main)) - names_before - {"_dh"}:  # `In`, `Out` and the like would be saved with the loops.
        del vars(main)[name]
    # A command after `!` gets the job's terminal, as a shell script's commands do.
    shell.system = shell.system_raw  # type: ignore[method-assign]
    # `%pylab` asks for an event loop, which only a live session has.
    shell.enable_gui = lambda gui=None: None  # type: ignore[method-assign]
    # IPython would print an error of `%run train.py` and go on, and the run would count as finished.
    shell.showtraceback = _raise_again  # type: ignore[method-assign]
    shell.showsyntaxerror = _raise_again  # type: ignore[method-assign]
    cells.repair_magics(shell, notebook)
    return shell


def _raise_again(*arguments: object, **options: object) -> None:
    """Raise the exception that IPython has caught and is about to show."""
    error = sys.exc_info()[1]
    if error is not None:
        raise error


def _display(*objects: object, **options: object) -> None:
    for each in objects:
        print(each)
