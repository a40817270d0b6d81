"""Keeps the files that a shell script may destroy when it runs again.

    rm -rf backup
    mv result backup
    python train.py

The second time, this job removes the only copy of the user's earlier results. So before a shell script runs again, the
files that it has written or moved are kept, in the same way as a child's. A file that is intact when the job is back
where it was interrupted is released, since what happens to it later would happen in an undisturbed job too. Any other
file whose contents are gone at the job's end is moved to a folder where the user can find it.
"""

from __future__ import annotations

import collections
import json
import os
import re
import shutil
from pathlib import Path
from typing import Callable, Iterable, Iterator

from ...core.rundir import children
from ...core.rundir.paths import RunPaths
from ...core.source import shell_loops
from ...core.source.shell import is_shell_script
from ...core.source.shell_syntax import ShellCommand
from ...core.system.files import read_from, remove, replacing
from ..replay.ending import childrens_paths, made_paths
from .products import Product, Products, begins_with

_CHANGING_PROGRAMS = ("cp", "mv", "rm", "rsync", "tee")


def names_in(script: Path) -> tuple[list[str], list[str]]:
    """Return the names of a script's temporary files, and patterns for the hidden names that it writes or removes.

    A file is temporary if the script uses it, and last names it to `rm`. An undisturbed job wouldn't leave it either.
    """
    is_last_removed: dict[str, bool] = {}
    hidden: set[str] = set()
    scripts = filter(is_shell_script, shell_loops.scripts_of_job(script)) if os.path.isfile(script) else []
    for command in (command for each in scripts for command in shell_loops.commands_in(each)):
        program = command.words[:1]
        words = [*command.words[1:], *(target for _, target in command.redirections)]
        for name in {os.path.basename(word.rstrip("/")) for word in words}:
            if program != ["rm"]:
                is_last_removed[name] = False
            elif name in is_last_removed:
                is_last_removed[name] = True
        hidden.update(_hidden_names(command))
    return [name for name, is_removed in is_last_removed.items() if is_removed], sorted(hidden)


def _hidden_names(command: ShellCommand) -> Iterator[str]:
    """Yield a pattern for each hidden name that a command may write or remove, such as `.old*` for `.old$i`."""
    words = [target for operator, target in command.redirections if operator == ">"]
    if command.words and command.words[0] in _CHANGING_PROGRAMS:
        words += command.words[1:]
    words += [word.partition("=")[2] for word in command.words]  # A variable or an option may hold the name.
    for word in words:
        for name in word.split("/"):
            if name.startswith(".") and name.strip("."):
                yield re.sub(r"[$`].*", "*", name)


def release_intact(job: Path, paths: Iterable[str]) -> None:
    """Stop keeping those of these files that have lost nothing, so that the job can free their room."""
    due = set(paths)
    intact = {
        product.path: kept
        for product, kept in Products(job).kept_copies().items()
        if product.path in due and _is_intact(product, kept)
    }
    if not intact:
        return
    try:
        with replacing(_released_file(job), durable=False) as file:
            file.write(json.dumps(list(intact)).encode())
    except OSError:  # The disk is full, so they stay until the job's end.
        return
    remove(*intact.values())


def destroyed(job: Path, present_files: Callable[[], Iterable[str]]) -> dict[Product, Path]:
    """Return the kept files whose contents are neither at their path nor in any of `present_files()`."""
    copies = Products(job).kept_copies()
    if not copies:
        return {}
    spared = set(json.loads(read_from(_released_file(job), limit=1 << 30) or "[]"))
    spared |= of_started_children(job)
    missing = [product for product in copies if product.path not in spared and not _is_intact(product, copies[product])]
    if not missing:
        return {}
    alike = collections.defaultdict(list)
    for present in filter(None, map(Product.at, present_files())):
        alike[present.size, present.modified_ns].append(present.path)

    def has_moved(product: Product) -> bool:
        paths = alike[product.size, product.modified_ns]
        if not product.is_held_by(copies[product]):
            return bool(paths)
        return any(begins_with(path, copies[product]) for path in paths)

    return {product: copies[product] for product in missing if not has_moved(product)}


def of_started_children(job: Path) -> set[str]:
    """Return the paths of the children that the job has come back to. Each of those has put its own files back."""
    paths: set[str] = set()
    for child in children.started(job):
        paths.update(map(str, made_paths(child)), childrens_paths(child))
        # The job may have removed them since, as an undisturbed one would.
        paths.update(product.path for product in Products(child).kept_copies())
    return paths


def hand_over(job: Path, copies: dict[Product, Path]) -> Path:
    """Move kept files into a new folder, under their own paths, and return that folder."""
    folder = RunPaths(job).new_folder("replaced")
    for product, kept in copies.items():
        relative = os.path.relpath(product.path)
        if relative.startswith(os.pardir + os.sep):
            relative = product.path.lstrip(os.sep)
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(str(kept), folder / relative)
    return folder


def _is_intact(product: Product, kept: Path) -> bool:
    """Return whether a file is as it was, or has only been added to. Without a copy, only its size can tell."""
    if product.is_held_by(product.path):
        return True
    if product.is_held_by(kept):
        return begins_with(product.path, kept)
    present = Product.at(product.path)
    return present is not None and present.size >= product.size


def _released_file(job: Path) -> Path:
    return RunPaths(job).products / "released.json"
