"""Finds the versions of installed packages, without importing them."""

from __future__ import annotations

import os
import re
import sys

_CUPY_PACKAGE = re.compile(r"(amd-)?cupy(-cuda\d+x?|-rocm[-\d]*)?")
# An egg that is installed in place has no version in its name.
_METADATA_FOLDER = re.compile(r"(?P<name>[^-]+)(-(?P<version>\d[^-]*))?(-.*)?\.(dist|egg)-info")


def versions() -> dict[str, str]:
    """Return the versions of Python, NumPy, Chainer, CuPy, h5py and this package, of those that are installed."""
    found = {"python": sys.version.split()[0]}
    on_disk = {**distributions(), "cupy": ", ".join(cupy_packages().values())}
    for module in ("numpy", "chainer", "cupy", "h5py", "chainer_guard"):
        name = module.replace("_", "-")
        version = getattr(sys.modules.get(module), "__version__", None) or on_disk.get(name)
        if version:
            found[name] = str(version)
    return found


def installed_version(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def distributions() -> dict[str, str]:
    """Return the version of every installed distribution, sorted by name."""
    # The folders' names are enough. importlib.metadata reads each one's files, which takes a hundred times as long.
    found: dict[str, str] = {}
    for folder in sys.path:
        try:
            entries = os.listdir(folder or ".")
        except OSError:  # It is a zip file, or doesn't exist.
            continue
        for info in filter(None, map(_METADATA_FOLDER.fullmatch, entries)):
            version = info["version"] or installed_version(info["name"])
            if version:
                found.setdefault(info["name"].replace("_", "-").lower(), version)
    return dict(sorted(found.items()))


def cupy_packages() -> dict[str, str]:
    """Return every installed distribution that provides `cupy`, with its version."""
    return {name: version for name, version in distributions().items() if _CUPY_PACKAGE.fullmatch(name)}


def release(version: str) -> tuple[int, ...]:
    """Return the major and minor release of a version: (2, 0) for "2.0.0rc1"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
