"""scikit-image's `resize` and `rescale`, as they were until 0.14.

Release 0.15 of April 2019 began to blur an image before shrinking it, and to reflect it at the border instead of
padding it with zeros. Later ones keep float32, and take a third axis for depth unless they are told of channels.
"""

from __future__ import annotations

from typing import Any

import numpy

from .. import eras
from ..reporting import say_at_line
from .arguments import Function, whole_second
from .skimage import with_channels

_NDIMAGE_MODES = {"edge": "nearest", "symmetric": "reflect", "reflect": "mirror"}
_NEWER_OPTIONS = {"channel_axis"}


def expects_old_resizing(era: eras.Era) -> bool:
    """Return whether a file predates 0.15, which came a month before Chainer 6 and needs Python 3."""
    return era.python == 2 or era.chainer < (6, 0)


def resize(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    if expects_old_resizing(eras.of_caller()):
        return _resize(*arguments, **options)
    _note_new_resizing(options)
    return whole_second(stock, *arguments, **options)


def rescale(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    if expects_old_resizing(eras.of_caller()) and not _NEWER_OPTIONS & options.keys():
        return _rescale(*arguments, **options)
    _note_new_resizing(options)
    return with_channels(stock, *arguments, **options)


def _note_new_resizing(options: dict[str, Any]) -> None:
    """Warn if the script may be older than 0.15, and leaves the blurring to the library."""
    possible = eras.of_caller().possible_chainers
    if possible and possible[0] < (6, 0) and not {"anti_aliasing", *_NEWER_OPTIONS} & options.keys():
        say_at_line(
            "skimage-resizing",
            "resizes with scikit-image, which blurs and reflects at the border since 0.15. "
            "If the project is from before April 2019, give run --chainer 5, or its own release.",
            max_lines=1,
        )


def _rescale(image: Any, scale: Any, *arguments: Any, multichannel: bool | None = None, **options: Any) -> Any:
    has_channels = image.ndim == 3 if multichannel is None else multichannel
    sides = image.shape[:-1] if has_channels else image.shape
    return _resize(image, numpy.round(numpy.multiply(scale, sides)), *arguments, **options)


def _resize(
    image: Any,
    output_shape: Any,
    order: int = 1,
    mode: str | None = None,
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: Any = None,
) -> Any:
    from scipy import ndimage
    from skimage.util import img_as_float

    mode = mode or "constant"
    shape = tuple(int(side) for side in output_shape)
    image = image.reshape(image.shape + (1,) * (len(shape) - image.ndim))
    shape += image.shape[len(shape) :]
    steps = numpy.divide(image.shape, shape)
    if anti_aliasing:
        sigma = numpy.maximum(0, (steps - 1) / 2) if anti_aliasing_sigma is None else anti_aliasing_sigma
        # 0.14 handed "reflect" to SciPy as it was, where it means what NumPy calls "symmetric".
        border = mode if mode == "reflect" else _NDIMAGE_MODES.get(mode, mode)
        image = ndimage.gaussian_filter(image, sigma, cval=cval, mode=border)
    image = image.astype(numpy.float64) if preserve_range else img_as_float(image)
    result = _sample(image, shape, order, mode, cval)
    if clip and order != 0:
        is_padding = (result == cval) & (mode == "constant")
        result = numpy.where(is_padding, result, result.clip(image.min(), image.max()))
    return result


def _note_ties(old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> None:
    """Warn if the centre of a new pixel lies exactly halfway between two old ones.

    0.14 fitted its transform to three corners by a singular value decomposition, so LAPACK's rounding chose the pixel.
    """
    for old_side, new_side in zip(old_shape, new_shape):
        if any((2 * index + 1) * old_side % (2 * new_side) == 0 for index in range(new_side)):
            say_at_line(
                "skimage-ties",
                f"resizes {old_side} pixels to {new_side} with order=0, so some new pixels lie halfway between two old "
                "ones. scikit-image 0.14 chose between them by a rounding error, and this run may choose otherwise.",
                max_lines=1,
            )


def _sample(image: Any, shape: tuple[int, ...], order: int, mode: str, cval: float) -> Any:
    """Interpolate the image at the centres of the new pixels."""
    from scipy import ndimage
    from skimage.transform import warp

    steps = numpy.divide(image.shape, shape)
    starts = (steps - 1) / 2
    if image.ndim in (2, 3) and image.shape[2:] == shape[2:]:
        if order == 0:
            _note_ties(image.shape[:2], shape[:2])
        matrix = numpy.array([[steps[1], 0, starts[1]], [0, steps[0], starts[0]], [0, 0, 1]])
        image = image.astype(numpy.float64)
        return warp(image, matrix, output_shape=shape[:2], order=order, mode=mode, cval=cval, clip=False)
    axes = [step * (numpy.arange(side) + 0.5) - 0.5 for step, side in zip(steps, shape)]
    points = numpy.meshgrid(*axes, indexing="ij")
    return ndimage.map_coordinates(image, points, order=order, mode=_NDIMAGE_MODES.get(mode, mode), cval=cval)
