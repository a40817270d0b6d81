"""Methods, defaults and leniencies that Pillow has dropped."""

from __future__ import annotations

from typing import Any

import numpy
from PIL import Image

from .. import eras
from ..python2.operators import round_away
from ..reporting import note_repair
from .arguments import Function, whole_first

_NEAREST, _BICUBIC = 0, 3
_LUMINANCE = numpy.array([19595, 38470, 7471])  # ITU-R 601-2, in 16 bits.


def isImageType(value: object) -> bool:
    return isinstance(value, Image.Image)


def getsize(font: Any, text: str, *arguments: Any, **options: Any) -> tuple[int, int]:
    """Return the text's size: from the origin to the far corner of the ink, and any ink to the left of the origin."""
    options.update(zip(("direction", "features", "language", "stroke_width"), arguments))
    left, _, right, bottom = font.getbbox(text, **options)
    return right - left, bottom + options.get("stroke_width", 0)


def getoffset(font: Any, text: str) -> tuple[int, int]:
    return font.getbbox(text)[:2]


def getsize_multiline(font: Any, text: str, direction: Any = None, spacing: int = 4, **options: Any) -> tuple[int, int]:
    lines = text.split("\n")
    width = max(getsize(font, line, direction, **options)[0] for line in lines)
    return width, len(lines) * (getsize(font, "A", **options)[1] + spacing) - spacing


def multiline_textsize(draw: Any, text: str, font: Any = None, spacing: int = 4, **options: Any) -> tuple[int, int]:
    return getsize_multiline(font or draw.getfont(), text, spacing=spacing, **options)


def textsize(draw: Any, text: str, font: Any = None, spacing: int = 4, **options: Any) -> tuple[int, int]:
    if "\n" in text:
        return multiline_textsize(draw, text, font, spacing, **options)
    return getsize(font or draw.getfont(), text, **options)


# Each of the rest is called in the place of Pillow's own function, which is its first argument.


def resize(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    if eras.caller_is_old() and len(arguments) < 2:
        options.setdefault("resample", _NEAREST)
    return whole_first(stock, *arguments, **options)


def thumbnail(stock: Any, /, size: Any, resample: int = _BICUBIC, *arguments: Any, **options: Any) -> None:
    """Stand for `thumbnail`, which rounded each side down and shrank the image in one step."""
    if not eras.caller_is_old() or arguments or options:
        stock(size, resample, *arguments, **options)
        return
    image = stock.__self__
    width, height = image.size
    if width > size[0]:
        width, height = int(size[0]), max(int(height * size[0] / width), 1)
    if height > size[1]:
        width, height = max(int(width * size[1] / height), 1), int(size[1])
    image.draft(None, (width, height))
    image.im, image._size, image.readonly = image.resize((width, height), resample).im, (width, height), 0


def crop(stock: Function, /, box: Any = None) -> Any:
    """Stand for `crop`. It rounds the corners with `round`, which in Python 2 took a half away from zero."""
    if box is not None and eras.of_caller().python == 2:
        box = tuple(int(round_away(float(edge))) for edge in box)
    return stock(box)


def convert(stock: Any, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `convert`, which rounded grey levels down."""
    image = stock.__self__
    if not (eras.caller_is_old() and (*arguments, *options.values()) == ("L",) and image.mode in ("RGB", "RGBA")):
        return stock(*arguments, **options)
    grey = Image.fromarray((numpy.asarray(image)[..., :3] @ _LUMINANCE >> 16).astype(numpy.uint8)).copy()
    grey.info = image.info.copy()
    return grey


def grayscale(stock: Function, /, image: Any) -> Any:
    return convert(image.convert, "L")


def enhancer(stock: Function, /, image: Any) -> Any:
    """Stand for `ImageEnhance.Color` or `Contrast`, which blend the image with one made from its grey levels."""
    made = stock(image)
    if eras.caller_is_old() and image.mode == "RGB":
        made.degenerate = stock(convert(image.convert, "L").convert("RGB")).degenerate
    return made


def fit(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    if eras.caller_is_old() and len(arguments) < 3:
        options.setdefault("method", _NEAREST)
    return stock(*arguments, **options)


def draw_in_box(stock: Function, /, xy: Any, *arguments: Any, **options: Any) -> Any:
    """Stand for `rectangle` or `ellipse`, which took the corners in either order."""
    try:
        return stock(xy, *arguments, **options)
    except (ValueError, TypeError):
        x0, y0, x1, y1 = map(float, xy if len(xy) == 4 else (*xy[0], *xy[1]))
    note_repair("draws a box with its corners swapped. Older releases of Pillow allowed that, so they are sorted")
    return stock([min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)], *arguments, **options)


def fromarray(stock: Function, /, obj: Any, mode: str | None = None) -> Any:
    """Stand for `fromarray`. Given a mode, it took the array's bytes as that mode's, whatever their type."""
    try:
        return stock(obj, mode)
    except (TypeError, ValueError):
        if mode is None or getattr(obj, "ndim", 0) not in (2, 3):
            raise
    note_repair(f"makes a {mode} image of a {obj.dtype} array. Its bytes are taken as they are, as in older Pillow")
    return Image.frombytes(mode, (obj.shape[1], obj.shape[0]), obj.tobytes())
