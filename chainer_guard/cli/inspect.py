"""`chainer-guard inspect`: lists and verifies checkpoints, and exports their weights."""

from __future__ import annotations

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any, Dict

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from .._errors import CheckpointError, GuardError
from ..core.rundir import journal
from ..core.rundir.paths import RunPaths, run_directory_at
from ..core.rundir.totals import Totals
from ..diagnostics import asking
from ..diagnostics.runs import find_run, find_runs
from ..diagnostics.status import active_training, is_running
from ..recovery.checkpoint import fileformat
from ..recovery.checkpoint.weights import stock_weights
from . import weight_files

# What is known of one checkpoint, as `--json` prints it. It has "path" and "ok", and then either details or "error".
_Row = Dict[str, Any]

_DETAILS = ("iteration", "finished", "time", "devices", "versions")
# A pipe has no width, and rich would cut the table at 80 columns.
_WIDTH_IN_A_PIPE = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        default=Path(),
        metavar="PATH",
        help="a checkpoint, a run, or a folder with one run",
    )
    parser.add_argument(
        "--export", type=Path, metavar="FILE", help="write the newest good weights, as .npz, .h5 or .safetensors"
    )
    parser.add_argument("--model", metavar="NAME", help="export only this network, such as gen or predictor")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(arguments: argparse.Namespace) -> int:
    if arguments.model and not arguments.export:
        raise GuardError("--model chooses what --export writes. Add --export FILE.")
    if arguments.export:
        weight_files.check_name(arguments.export)
        _save_if_live(arguments.path)
    examined = map(_examine, _find_checkpoints(arguments.path))
    rows = [row for row in examined if row is not None]
    exported = None
    if arguments.export:
        exported = _export(rows, arguments.export, arguments.model)
    if arguments.json:
        print(json.dumps({"checkpoints": rows, "exported": exported}, indent=2))
    else:
        _show(rows, arguments.path)
        if exported:
            print(f"Exported the weights of {exported['from']} to {exported['to']}")
    return 0 if all(row["ok"] for row in rows) else 1


def _find_checkpoints(path: Path) -> list[Path]:
    """Return the checkpoints that a file, a run directory or a folder with one run stands for, oldest first."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise CheckpointError(f"{path} doesn't exist. Name a checkpoint or a run directory.")
    files = _checkpoints_in(run_directory_at(path))
    if not files and find_runs(path):
        run = find_run(path)
        files = _checkpoints_in(run) or _checkpoints_elsewhere(run)
    if not files:
        raise CheckpointError(
            f"{path} holds no checkpoint-<iteration>.h5. Name the run directory, such as result/guard. "
            "A live run writes one on `chainer-guard save`."
        )
    return files


def _checkpoints_in(run: Path) -> list[Path]:
    ranks = [rank for training in RunPaths(run).trainings() for rank in RunPaths(training).ranks()]
    return [file for rank in ranks for _, file in RunPaths(rank).checkpoints()]


def _checkpoints_elsewhere(run: Path) -> list[Path]:
    """Return the checkpoints of a script that names a directory of its own for them. The journal says where."""
    if not RunPaths(run).journal.is_file():
        return []
    last = Totals.of(run).last.get("checkpoint")
    if not last:
        return []
    return _checkpoints_in(Path(str(last.get("path"))).parent)


def _save_if_live(path: Path) -> None:
    """Ask a run that is still training for a checkpoint of its current weights."""
    if not path.is_dir() or not find_runs(path):
        return
    run = find_run(path)
    if is_running(active_training(run)):
        try:
            asking.save(run)
        except GuardError as error:
            journal.say(f"WARNING: the weights may not be the current ones: {error}")


def _examine(path: Path) -> _Row | None:
    """Read and verify a checkpoint. Return None if a live run has just replaced it with a newer one."""
    try:
        size = path.stat().st_size
        state = fileformat.read(path)
    except FileNotFoundError:
        return None
    except (CheckpointError, OSError) as error:
        return {"path": str(path), "ok": False, "error": str(error)}
    details = {key: state.about[key] for key in _DETAILS}
    return {"path": str(path), "ok": True, "bytes": size, **details}


def _export(rows: list[_Row], target: Path, model: str | None) -> dict[str, str]:
    """Write the weights of the newest sound checkpoint, and return what `--json` says of that."""
    sound = [Path(row["path"]) for row in rows if row["ok"]]
    if not sound:
        raise CheckpointError(
            f"No checkpoint is intact, so nothing was exported. The newest is {rows[-1]['path']}: {rows[-1]['error']}."
        )
    if target.is_file() and fileformat.is_ours(target):
        raise CheckpointError(
            f"{target} is a checkpoint, and would be lost. Export to another name, such as model.npz."
        )
    newest = sound[-1]
    weights = stock_weights(fileformat.read(newest), model)
    if not weights:
        raise CheckpointError(f"{newest} holds no Chainer model. Its arrays can be read with h5py.")
    weight_files.write(target, weights)
    return {"from": str(newest), "to": str(target)}


def _show(rows: list[_Row], given: Path) -> None:
    folder = given if given.is_dir() else given.parent
    table = Table("Checkpoint", "Iteration", "Saved", "Size", "State", box=None)
    for row in rows:
        name = os.path.relpath(row["path"], folder)
        # As Text, a name with square brackets isn't read as rich's markup.
        table.add_row(*map(Text, [name, *_cells(row)]))
    console = Console()
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    console.print(table)


def _cells(row: _Row) -> list[str]:
    if not row["ok"]:
        return ["", "", "", f"DAMAGED: {row['error']}"]
    saved = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row["time"]))
    state = "ok, finished" if row["finished"] else "ok"
    return [str(row["iteration"]), saved, decimal(row["bytes"]), state]
