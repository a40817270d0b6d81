"""What it takes for Chainer's modules to import at all, and quietly."""

from __future__ import annotations

import contextlib
import warnings
from types import ModuleType
from typing import Iterator

from . import hooks

NO_CHAINER = "No module named 'chainer'. Install it with: chainer-guard install"


def register() -> None:
    hooks.explain_absence("chainer", NO_CHAINER)
    hooks.instead_of_import("chainer._environment_check", skip_environment_check)
    hooks.around_import("chainer.functions.array.as_strided", lend_sctypes)
    for name in ("cupy.cuda.cudnn", "cupy.cuda.nccl", "cupy.cudnn"):
        hooks.around_import(name, quiet_optional_library)


def skip_environment_check(module: ModuleType) -> None:
    """It needs numpy.distutils and pkg_resources, which are gone, and it only warns: mostly, to go back to CuPy 7."""
    vars(module)["check"] = lambda: None


@contextlib.contextmanager
def lend_sctypes(module: ModuleType) -> Iterator[None]:
    """NumPy 2 has no `sctypes`. It gets one for as long as this module takes to import."""
    import numpy

    if "sctypes" in vars(numpy):
        yield
        return
    vars(numpy)["sctypes"] = {"int": [numpy.int8, numpy.int16, numpy.int32, numpy.int64]}
    try:
        yield
    finally:
        del vars(numpy)["sctypes"]


@contextlib.contextmanager
def quiet_optional_library(module: ModuleType) -> Iterator[None]:
    """Chainer tries cuDNN and NCCL on import, even for a CPU run, and CuPy prints a screenful for each it lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*(cudnn|nccl) library could not be loaded")
        warnings.filterwarnings("ignore", r"cupy\.cudnn is deprecated")
        yield
