"""Warns of a process that trains nothing, and yet predicts with dropout or batch normalisation in training mode.

Chainer starts in training mode, so a script that only loads weights and calls its model gets random or skewed answers.

When such a layer first runs, we can't yet know that no training will follow. If none of the program's own modules so
much as mentions an optimizer or `backward`, we warn at once, since a server may never exit. Otherwise we warn at exit,
if nothing was trained. A script that asks for training mode by name, as Monte Carlo dropout does, gets no warning.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import linecache
import os
import re
import sys
from typing import Sequence

from ....core import backward, hooks
from ....core.source import ownership
from ..errors import warn_on_error
from . import reporting, user_lines

NAME = "training-mode"

_SIGN_OF_TRAINING = re.compile(r"optimizer|\.backward\(|Trainer", re.IGNORECASE)


@functools.lru_cache(maxsize=None)
def watch() -> None:
    """Watch this process from the time that it imports Chainer."""
    if reporting.is_wanted(NAME):
        hooks.after_import("chainer", lambda _: _PredictionCheck().start())


class _PredictionCheck:
    """Waits for the first layer in training mode. It stops listening for good at the first backward pass."""

    def __init__(self) -> None:
        self._listening_to_layers = contextlib.ExitStack()
        self._listening_to_backward = contextlib.ExitStack()
        self._prefix = ""
        self._has_forked = False

    def start(self) -> None:
        from . import probes

        self._listening_to_layers.enter_context(probes.listening_in_any_thread(self._used_training_mode))
        self._listening_to_backward.enter_context(backward.listen(before=self._stop))
        atexit.register(self._at_exit)
        if sys.platform != "win32":
            os.register_at_fork(after_in_parent=self._note_fork)

    def _note_fork(self) -> None:
        """Note that a child may do the training, as Hogwild's workers do."""
        self._has_forked = True

    def _stop(self, roots: Sequence[object] = ()) -> None:
        self._listening_to_layers.close()
        self._listening_to_backward.close()
        atexit.unregister(self._at_exit)

    def _used_training_mode(self) -> None:
        from . import probes

        if probes.is_mode_chosen() or user_lines.is_in_constructor():
            return
        self._listening_to_layers.close()
        with warn_on_error(f"check for the mistake {NAME}"):
            self._prefix = user_lines.running(skipping=("forward", "__call__")) or user_lines.running()
            if not _may_train():
                self._warn()

    def _at_exit(self) -> None:
        has_failed = hasattr(sys, "last_value")
        if self._prefix and not has_failed and not self._has_forked and not _has_trained():
            self._warn()

    def _warn(self) -> None:
        self._stop()
        reporting.warn(
            NAME,
            self._prefix,
            "this prediction runs dropout or batch normalisation in training mode, so its results are random or "
            "depend on the rest of the batch. Put it inside `with chainer.using_config('train', False):`. "
            "In a model for Chainer 1, pass train=False or test=True.",
        )


def _may_train() -> bool:
    """Return whether any of the program's own modules that are loaded has a word to do with training."""
    if not os.path.isfile(getattr(sys.modules["__main__"], "__file__", "")):
        return True  # In a notebook, the code for training may not have been typed yet.
    files = [getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values()]
    own_files = [file for file in files if isinstance(file, str) and ownership.is_own_file(file)]
    return any(_SIGN_OF_TRAINING.search(line) for file in own_files for line in linecache.getlines(file))


def _has_trained() -> bool:
    """Return whether an optimizer has made updates. A finished training is restored without any backward pass."""
    optimizer_class = sys.modules["chainer"].Optimizer
    optimizers = [each for each in gc.get_objects() if optimizer_class in type(each).__mro__]
    return any(each.t for each in optimizers)
