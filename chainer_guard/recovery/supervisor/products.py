"""Keeps the files that a child has written, because its job may remove them when it runs again.

    rm -rf result
    python train.py
    cp result/model.npz first.npz

When this job runs again, `train.py` has finished and isn't run. Yet `cp` must find the same model, even if a later
child has since written its own to that path. So a child's files are kept when it ends, and put back when its turn
comes again. They are dropped once the whole job has finished.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Callable, Collection, Iterable, Iterator, NamedTuple

from ...core.rundir import children, journal
from ...core.rundir.paths import RunPaths
from ...core.rundir.units import shown
from ...core.system.files import remove, replacing
from ..replay.ending import made_paths

# A child's newest files are copied, up to this many bytes. The others get a hard link, which takes no room, but
# doesn't survive if the file is overwritten in place.
_MAX_COPIED = 256 << 20
# Files that a shell script may overwrite in place get this many bytes more, but at most a quarter of the free disk.
_MAX_COPIED_IF_EXPOSED = 8 << 30
_CHUNK = 1 << 20
# The size that stands for a folder.
_FOLDER = -1


class Product(NamedTuple):
    """A file as a child left it. A folder has only its path."""

    path: str
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: str | Path) -> Product | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        if os.path.isdir(path):
            return cls(str(path), _FOLDER, 0)
        return cls(str(path), status.st_size, status.st_mtime_ns)

    def is_held_by(self, path: str | Path) -> bool:
        found = Product.at(path)
        return found is not None and found._replace(path=self.path) == self


class Products:
    """The kept files of one child and of its own children."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._folder = RunPaths(directory).products
        self._index = self._folder / "index.json"

    def keep(self) -> None:
        """Keep the files as they are now, unless they have been kept since the child last ran."""
        if self._index.exists():
            return
        runs = [self._directory, *children.descendants(self._directory)]
        self.keep_files({path for run in runs for path in made_paths(run)})

    def keep_files(self, paths: Iterable[str | Path], exposed: Collection[str] = ()) -> None:
        """Keep these files, in place of any that were kept before.

        The `exposed` ones may be overwritten in place, and no child would put them back. They get more room.
        """
        products = sorted(filter(None, map(Product.at, paths)), key=lambda product: -product.modified_ns)
        try:
            self.drop()
            self._folder.mkdir()
            self._store(products, exposed)
            with replacing(self._index, durable=False) as file:
                file.write(json.dumps(products).encode())
        except OSError as error:
            journal.say(f"WARNING: can't keep a copy of the script's files in {shown(self._folder)}: {error}")

    def put_back(self) -> list[str]:
        """Make the files what the child left, and return the paths of those that no longer can be."""
        lost = []
        for product, kept in self.kept_copies().items():
            if product.is_held_by(product.path):
                continue
            if product.size == _FOLDER:
                with contextlib.suppress(OSError):  # A file is in the way, as the script will find for itself.
                    os.makedirs(product.path)
            elif not product.is_held_by(kept):
                lost.append(product.path)
            elif not begins_with(product.path, kept):  # Else it is a log that others have added to.
                self._replace(Path(product.path), kept)
        return lost

    def put_back_overwritten(self, spared: Collection[str]) -> None:
        """Put back only the files that another child has since overwritten, as the trials of a sweep often do."""
        for path, kept in self.overwritten(lambda path: None if path in spared else path):
            present = Product.at(path)
            if present is not None and self._is_kept_by_another(present):
                self._replace(Path(path), kept)

    def overwritten(self, locate: Callable[[str], str | None]) -> Iterator[tuple[str, Path]]:
        """Yield each path that holds another file by now, with the kept one. `locate` says where to look for a path."""
        for product, kept in self.kept_copies().items():
            location = locate(product.path)
            if location is None or not os.path.isfile(location) or product.is_held_by(location):
                continue
            if not product.is_held_by(kept):
                journal.say(f"WARNING: can't put back {shown(product.path)}. The script will find a later version.")
            elif not begins_with(location, kept):
                yield product.path, kept

    def kept_copies(self) -> dict[Product, Path]:
        """Return where each file is kept. That copy may be missing, or be a link that has been overwritten since."""
        return {product: self._folder / str(number) for number, product in enumerate(self._listed())}

    def drop(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _store(self, products: Iterable[Product], exposed: Collection[str]) -> None:
        room = _MAX_COPIED
        room_for_exposed = min(_MAX_COPIED_IF_EXPOSED, shutil.disk_usage(self._folder).free // 4)
        for number, product in enumerate(products):
            if product.size == _FOLDER:
                continue
            kept = self._folder / str(number)
            if product.size <= room and _try_to_copy(product.path, kept):
                room -= product.size
            elif product.path in exposed and product.size <= room_for_exposed and _try_to_copy(product.path, kept):
                room_for_exposed -= product.size
            else:
                with contextlib.suppress(OSError):  # It is on another disk. We will say so if it is missed.
                    os.link(product.path, kept)

    def _listed(self) -> list[Product]:
        try:
            return [Product(*fields) for fields in json.loads(self._index.read_bytes())]
        except (OSError, ValueError, TypeError):  # Nothing was kept, or the machine died meanwhile.
            return []

    def _replace(self, path: Path, kept: Path) -> None:
        """Put a kept file in its place. What is there now is moved aside, unless another child has kept it."""
        present = Product.at(path)
        if present is not None and present.size != 0 and not self._is_kept_by_another(present):
            aside = RunPaths(self._directory).new_folder("replaced") / path.name
            shutil.move(str(path), aside)
            journal.say(f"put back {shown(path)} as this child had left it. The other version is {shown(aside)}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(path)
        shutil.copy2(kept, path)

    def _is_kept_by_another(self, product: Product) -> bool:
        return any(product in Products(other)._listed() for other in children.directories(self._directory.parents[1]))


def _try_to_copy(path: str, copy: Path) -> bool:
    try:
        shutil.copy2(path, copy)
    except OSError:  # The disk is full, or the file is another user's.
        remove(copy)
        return False
    return True


def begins_with(path: str, start: Path) -> bool:
    """Return whether one file's contents begin with another's."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as whole, open(start, "rb") as part:
        while chunk := part.read(_CHUNK):
            if whole.read(len(chunk)) != chunk:
                return False
    return True
