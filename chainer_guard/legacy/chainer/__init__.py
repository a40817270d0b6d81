"""Gives a script that was written for an older Chainer the names and the meanings of that release.

The script runs on Chainer 7.8.1, whose functions and classes are wrapped in memory. For example, Chainer 1 had
`F.dropout(x, 0.5, train=False)`. A row in `signatures` says so, and `arguments` wraps `F.dropout` accordingly. The
wrapper looks at who is calling. The script's call is read by the old signature, and runs as

    with chainer.using_config("train", False):
        F.dropout(x, 0.5)

A call from Chainer itself, or from a library of today, passes through unchanged.

`script` knows the release, and which code is the script's. `table` and `signatures` list what has changed, and load
without Chainer, since `check` reads them too. Most other modules restore one part of Chainer each, and have a function
`patches` that says for which releases. The tests compare the results with those of the real old releases.
"""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Callable, Sequence

from ...core import hooks
from . import gpu_pickles, script

# These change only what would fail, or they only warn.
_FOR_ANY_SCRIPT = ("cuda", "notices", "pickles", "regressions")
_FOR_OLD_SCRIPTS = (
    "names",
    "variables",
    "functions",
    "function_classes",
    "gradients",
    "initializers",
    "iterators",
    "order",
    "links",
    "caffe",
    "pretrained",
    "optimizers",
    "training",
    "summaries",
    "refusals",
    # This wraps what the others have made, so that it is the first to see a call.
    "arguments",
)


def install(release: Sequence[int], is_own: Callable[[str], bool]) -> None:
    """Repair Chainer for this (major, minor) release, now or whenever it is imported. This imports nothing by itself.

    Call it for Chainer 7 as well, whose scripts may load old files. After that it may be called once more, for an old
    release. `is_own` says whether a file is the script's own code, which alone gets the old meanings.
    """
    script.describe((release[0], release[1]), is_own)
    _install_for_any_script()
    if script.before(7):
        hooks.after_import("chainer", functools.partial(_repair, _FOR_OLD_SCRIPTS))


@functools.lru_cache(maxsize=None)
def _install_for_any_script() -> None:
    gpu_pickles.install()
    hooks.after_import("chainer", functools.partial(_repair, _FOR_ANY_SCRIPT))


def _repair(module_names: Sequence[str], _: ModuleType) -> None:
    # All are imported before any patch is applied, since they build on the stock classes.
    modules = [importlib.import_module(f".{name}", __name__) for name in module_names]
    patches = [patch for module in modules for patch in module.patches()]
    for patch in patches:
        patch.install()
