"""What Chainer uses and NumPy has since removed or changed."""

from __future__ import annotations

from .patches import Change, Edit

#: With the NumPy release that first needs each.
PATCHES: dict[str, tuple[tuple[int, int], list[Edit | Change]]] = {
    "float-alias": (
        (1, 20),
        [Edit("chainer.functions.array.resize_images", "compute_indices_and_weights", "numpy.float)", "float)")],
    ),
    "sctypes": (
        (2, 0),
        [
            Edit(
                "chainer.functions.array.as_strided",
                "AsStridedGrad.forward",
                "gy.dtype not in np.sctypes['float']",
                "gy.dtype.kind != 'f'",
            )
        ],
    ),
}
