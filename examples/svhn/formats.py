"""Reads SVHN's two formats. Images come out as RGB bytes (height, width, 3), and the digit zero as 0, not 10."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import scipy.io
from PIL import Image, ImageOps
from scipy.io.matlab import MatReadError

BOX_FIELDS = ("left", "top", "width", "height")
MAT_ERRORS = (OSError, ValueError, TypeError, IndexError, EOFError, RuntimeError, zlib.error, MatReadError)


class InputError(ValueError):
    """A file that can't be used, with the reason."""


@dataclass
class Number:
    path: Path
    digits: np.ndarray
    boxes: np.ndarray  # left, top, width and height of each digit


def read_cropped(path):
    """The images and the digits of a `*_32x32.mat`."""
    arrays = _read_arrays(path, ["X", "y"])
    images, labels = arrays["X"], arrays["y"]
    if labels.size != max(labels.shape) or not labels.size:
        raise InputError(f"y in {path} has the shape {labels.shape}. It must hold one label for each image.")
    count = labels.size
    # MATLAB drops trailing axes of length 1, and grey images may have no colour axis.
    shapes = [(32, 32, 3, count), (32, 32, 1, count), (32, 32, count), *([(32, 32, 3), (32, 32)] if count == 1 else [])]
    if images.shape not in shapes:
        raise InputError(f"X in {path} has the shape {images.shape}, but {count} labels need (32, 32, 3, {count}).")
    images = _to_bytes(images, path).reshape(32, 32, -1, count).transpose(3, 0, 1, 2)
    return np.ascontiguousarray(np.broadcast_to(images, (count, 32, 32, 3))), _to_digits(labels, path)


def _read_arrays(path, names):
    try:
        if h5py.is_hdf5(path):  # MATLAB 7.3, which stores the axes in reverse.
            with h5py.File(path, "r") as file:
                arrays = {name: file[name][()].T for name in names if name in file}
        else:
            arrays = scipy.io.loadmat(str(path), variable_names=names)
    except MAT_ERRORS as error:
        raise InputError(f"Can't read {path} as a MATLAB file: {error}. If it is cut short, fetch it again.") from error
    for name in names:
        if name not in arrays or arrays[name].dtype.kind not in "buif":
            raise InputError(f"{path} has no numeric array {name}. SVHN's cropped format has images X and labels y.")
    return arrays


def _to_bytes(pixels, path):
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{path} has pixels that are NaN or infinite. Replace them.")
    # Each image is standardised later, so the scale doesn't matter.
    return ((pixels.astype(np.float64) - low) * (255 / (high - low or 1))).round().astype(np.uint8)


def _to_digits(labels, where):
    labels = np.ravel(labels)
    wrong = labels[~np.isin(labels, range(11))]
    if len(wrong):
        raise InputError(f"{where} has the label {wrong[0]}. Labels are 1 to 9, and 10 (or 0) for the digit zero.")
    return labels.astype(np.int32) % 10


def read_numbers(directory):
    """The house numbers that `digitStruct.mat` lists in a directory of full images."""
    path = Path(directory, "digitStruct.mat")
    try:
        entries = list(_entries_hdf5(path) if h5py.is_hdf5(path) else _entries_classic(path))
    except (*MAT_ERRORS, KeyError, AttributeError) as error:
        raise InputError(
            f"Can't read {path}: {error}. It must be a complete MATLAB file with a struct array digitStruct, "
            "whose fields are name and bbox."
        ) from error
    if not entries:
        raise InputError(f"{path} lists no images.")
    numbers = [_number(path, name, fields) for name, fields in entries]
    missing = [number.path for number in numbers if not number.path.is_file()]
    if missing:
        raise InputError(f"{path} lists {len(missing)} missing images, such as {missing[0]}. Unpack them all.")
    return numbers


def _number(path, name, fields):
    where = f"{name} in {path}"
    if len({len(values) for values in fields.values()}) > 1 or not fields["label"]:
        raise InputError(f"{where} needs a label and a whole box for each of its digits, but has {fields}.")
    boxes = np.array([fields[field] for field in BOX_FIELDS], float).T
    return Number(path.parent / name, _to_digits(fields["label"], where), boxes)


def _entries_hdf5(path):
    # Through h5py's low-level interface, which is several times faster on these hundreds of thousands of tiny arrays.
    with h5py.File(path, "r") as file:
        names, boxes = (_elements(file[f"digitStruct/{field}"].id) for field in ("name", "bbox"))
        for name, box in zip(names, boxes):
            fields = {
                field: [
                    value for element in _elements(h5py.h5o.open(box, field.encode())) for value in _values(element)
                ]
                for field in (*BOX_FIELDS, "label")
            }
            yield np.array(_values(name), "<u2").tobytes().decode("utf-16-le"), fields


def _elements(field):
    """A struct array's field holds references to the values. A lone struct's field is the value itself.

    So the box of a one-digit number is stored differently from the box of a longer one.
    """
    if isinstance(field, h5py.h5d.DatasetID) and field.get_type().get_class() == h5py.h5t.REFERENCE:
        return (h5py.h5r.dereference(reference, field) for reference in _values(field, h5py.ref_dtype))
    return [field]


def _values(dataset, dtype=float):
    values = np.empty(dataset.shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values.ravel().tolist()


def _entries_classic(path):
    for entry in scipy.io.loadmat(str(path))["digitStruct"].ravel():
        fields = {
            field: [float(value) for element in entry["bbox"][field].ravel() for value in element.ravel()]
            for field in (*BOX_FIELDS, "label")
        }
        yield entry["name"].item(), fields


def read_image(path):
    """Any image that Pillow reads, upright and in RGB."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            image.load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Can't read the image {path}: {error}") from error
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        image = Image.fromarray(_to_bytes(np.asarray(image), path))
    pixels = np.asarray(image.convert("RGBA")).astype(np.float32)
    colour, opacity = pixels[..., :3], pixels[..., 3:] / 255
    # Behind transparent parts goes whichever of black and white shows up what is drawn.
    backdrop = 255 if (colour * opacity).sum() < 128 * 3 * opacity.sum() else 0
    return (colour * opacity + backdrop * (1 - opacity)).round().astype(np.uint8)
