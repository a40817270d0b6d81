"""Runs the user's script in this process, until its model's call has been exported."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Callable, NoReturn, Sequence

from .._errors import GuardError
from ..core import hooks
from ..core.system.processes import flush_output
from ..diagnostics.catalogue import diagnose_exception
from ..legacy.compat.onnx_chainer import NO_ONNX
from .code_lines import is_model_file

if TYPE_CHECKING:
    from .calls import CallWatcher, ModelCall


def require_onnx() -> None:
    """Import the optional packages now, before the script spends minutes on its set-up."""
    try:
        for package in ("onnx", "onnxruntime"):
            importlib.import_module(package)
    except ImportError as error:
        raise GuardError(f"{error}. {NO_ONNX}") from None


def prepare(words: Sequence[str]) -> None:
    """Set `sys.argv` and `sys.path` as `python WORDS` would."""
    if words[0] == "-m":
        sys.argv[:] = [words[0], *words[2:]]
        sys.path[0] = os.getcwd()
    else:
        sys.argv[:] = words
        sys.path[0] = os.path.dirname(os.path.realpath(words[0]))


def run_until_exported(words: Sequence[str], target: Path, wanted: str | None) -> NoReturn:
    """Run `python WORDS`. An export ends the process, so this raises GuardError if the script comes to its end."""
    watchers: list[CallWatcher] = []

    def watch(_: object) -> None:
        # The script may set Chainer's environment variables, so Chainer isn't imported before the script does so.
        from . import calls, weights

        weights.remember_initial_values()
        watchers.append(calls.CallWatcher(wanted, lambda find_call: _export_and_exit(find_call, target)))
        watchers[0].install()

    hooks.after_import("chainer", watch)
    try:
        if words[0] == "-m":
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise GuardError(f"the script exited with {ending.code!r} before it called a model.") from None
    except Exception as error:
        _show(error)
        raise GuardError("the script failed before it called a model. Nothing was written.") from None
    finally:
        sys.settrace(None)
    seen = ", ".join(watchers[0].seen) if watchers else ""
    if wanted and seen:
        raise GuardError(f"the script never called {wanted} with an array. It called: {seen}.")
    layer = watchers[0].loose_layer if watchers else None
    if layer:
        raise GuardError(
            f"the script builds a network, but called only a separate {layer} layer. "
            f"To export that layer, add --model {layer}. Otherwise name a script that calls the network."
        )
    raise GuardError(
        "the script ended without calling a model on an array, in its own process. "
        "Name a script, and give it arguments, that load the weights and make a prediction."
    )


def _export_and_exit(find_call: Callable[[], ModelCall], target: Path) -> NoReturn:
    """Export from inside the script's call, where its devices and its configuration are in force."""
    status = 1
    try:
        from . import exporting

        lines = exporting.export(find_call(), target)
        flush_output()
        # The script may have replaced `sys.stdout`, as Python 2 programs do to write UTF-8.
        print("\n".join(lines), file=sys.__stdout__, flush=True)
        status = 0
    except GuardError as error:
        print(f"chainer-guard export: {error}\nNothing was written.", file=sys.__stderr__, flush=True)
    except Exception as error:
        _show(error)
        print("chainer-guard export: the model's call failed. Nothing was written.", file=sys.__stderr__, flush=True)
    finally:
        flush_output()
        for worker in multiprocessing.active_children():
            worker.kill()
        # An exception would run the script's `finally` and `atexit` code, which may save over its model or results.
        os._exit(status)


def _show(error: Exception) -> None:
    """Print the traceback from the script's first frame on, and the diagnosis."""
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None and not is_model_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    traceback.print_exception(type(error), error, entry, file=sys.__stderr__)
    print(diagnose_exception(error).render(), file=sys.__stderr__, flush=True)
