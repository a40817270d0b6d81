"""Which patches this stack needs."""

from __future__ import annotations

from typing import Any

import numpy

from . import gpu, promotion, removals
from .patches import Change, Edit
from .stack import release


def needed(cuda: Any) -> dict[str, list[Edit | Change]]:
    """`cuda` is `chainer.backends.cuda`."""
    numpy_release = release(numpy.__version__)
    chosen = {name: patches for name, (since, patches) in removals.PATCHES.items() if numpy_release >= since}
    if (numpy.float32(1) + 1).dtype == numpy.float32:
        chosen.update(promotion.PATCHES)
    if cuda.available and release(cuda.cupy.__version__) >= (8,):
        chosen.update(gpu.PATCHES)
    return chosen
