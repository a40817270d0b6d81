"""The parts of `pkg_resources` that scripts use: versions, requirements, data files and entry points."""

from __future__ import annotations

import importlib
import os
import pkgutil
import re
import sys
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import IO, Any, Iterator

from packaging.requirements import Requirement
from packaging.version import parse as parse_version

from ..compat.requirements import ResolutionError


class DistributionNotFound(ResolutionError):
    """What is required isn't installed."""


class VersionConflict(ResolutionError):
    """What is required is installed in another version."""


class Distribution:
    """An installed package."""

    def __init__(self, name: str, version: str, location: str) -> None:
        self.project_name = name
        self.key = name.lower()
        self.version = version
        self.location = location

    @property
    def parsed_version(self) -> object:
        return parse_version(self.version)

    def __str__(self) -> str:
        return f"{self.project_name} {self.version}"


def _installed(found: metadata.Distribution) -> Distribution:
    return Distribution(found.metadata["Name"], found.version, str(found.locate_file("")))


def _in_checkout(name: str) -> Distribution:
    """Describe the project's own package, which `run` puts on the path without installing it, by its setup.py."""
    file = getattr(sys.modules.get(name.replace("-", "_")), "__file__", None)
    for folder in list(Path(file).parents)[1:3] if file else ():
        if (folder / "setup.py").is_file():
            text = (folder / "setup.py").read_text(encoding="utf-8", errors="replace")
            version = re.search(r"""version_* *= *["'](\d[\w.]*)["']""", text, re.IGNORECASE)
            return Distribution(name, version[1] if version else "0", str(folder))
    raise DistributionNotFound(name)


def get_distribution(requirement: object) -> Distribution:
    wanted = Requirement(str(requirement))
    try:
        found = _installed(metadata.distribution(wanted.name))
    except metadata.PackageNotFoundError:
        found = _in_checkout(wanted.name)
    if not wanted.specifier.contains(found.version, prereleases=True):
        raise VersionConflict(f"{wanted} is required, and {found} is installed")
    return found


def add_checkouts(stock: ModuleType) -> None:
    """Have setuptools' own `pkg_resources`, where that still exists, ask ours for what it doesn't find."""
    stock_get_distribution = stock.get_distribution

    def get_either(requirement: object) -> object:
        try:
            return stock_get_distribution(requirement)
        except stock.DistributionNotFound as error:
            try:
                return get_distribution(requirement)
            except ResolutionError:
                raise error from None  # The script expects setuptools' own error.

    vars(stock)["get_distribution"] = get_either


class _AllInstalled:
    """All that is installed."""

    def __iter__(self) -> Iterator[Distribution]:
        return map(_installed, metadata.distributions())

    def require(self, *requirements: object) -> list[Distribution]:
        return [get_distribution(each) for each in requirements]


WorkingSet = _AllInstalled
working_set = WorkingSet()
require = working_set.require


def iter_entry_points(group: str, name: str | None = None) -> Iterator[Any]:
    points = (point for found in metadata.distributions() for point in found.entry_points)
    return (point for point in points if point.group == group and name in (None, point.name))


def declare_namespace(name: str) -> None:
    sys.modules[name].__path__ = pkgutil.extend_path(sys.modules[name].__path__, name)


def resource_filename(module: str, name: str) -> str:
    return os.path.join(os.path.dirname(importlib.import_module(module).__file__ or ""), *name.split("/"))


def resource_stream(module: str, name: str) -> IO[bytes]:
    return open(resource_filename(module, name), "rb")


def resource_string(module: str, name: str) -> bytes:
    with resource_stream(module, name) as file:
        return file.read()


def resource_exists(module: str, name: str) -> bool:
    return os.path.exists(resource_filename(module, name))


def resource_listdir(module: str, name: str) -> list[str]:
    return os.listdir(resource_filename(module, name))
