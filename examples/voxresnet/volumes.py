"""Reads and writes NIfTI files. In memory a volume's axes always run to the right, the front and the top (RAS)."""

import contextlib
import itertools
import sys
import zlib
from dataclasses import dataclass

import nibabel
import numpy as np
from nibabel import orientations
from numpy.lib import recfunctions

UNLABELLED = -1
RAS = orientations.axcodes2ornt("RAS")
READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    nibabel.filebasedimages.ImageFileError,
    nibabel.spatialimages.HeaderDataError,
)


class InputError(ValueError):
    """A file that can't be used, with the reason."""


@dataclass
class Volume:
    path: str
    voxels: np.ndarray  # (channel, x, y, z)
    affine: np.ndarray  # of `voxels`
    file: nibabel.spatialimages.SpatialImage  # as stored

    @property
    def spacing(self):
        return nibabel.affines.voxel_sizes(self.affine)


def read(path):
    try:
        file = nibabel.load(str(path))
        if not isinstance(file, nibabel.spatialimages.SpatialImage):
            raise ValueError("it holds no volume")
        voxels = np.asanyarray(file.dataobj)
    except READ_ERRORS as error:
        raise InputError(f"Can't read {path}: {error}\nGive a complete .nii or .nii.gz file.") from error
    if voxels.ndim < 3 or not voxels.size:
        raise InputError(f"{path} has the shape {voxels.shape}. Give a volume with three axes.")
    if not np.isfinite(file.affine).all() or np.linalg.matrix_rank(file.affine[:3, :3]) < 3:
        raise InputError(f"{path} has an affine that describes no grid. Repair its header.\n{file.affine}")
    if voxels.dtype.names:  # RGB
        voxels = recfunctions.structured_to_unstructured(voxels)
    if np.iscomplexobj(voxels):
        voxels = np.abs(voxels)
    turn = orientations.io_orientation(file.affine)
    affine = file.affine @ orientations.inv_ornt_aff(turn, voxels.shape[:3])
    voxels = orientations.apply_orientation(voxels.reshape(*voxels.shape[:3], -1), turn)
    return Volume(
        str(path), np.ascontiguousarray(np.moveaxis(voxels, 3, 0), voxels.dtype.newbyteorder("=")), affine, file
    )


def check_aligned(first, other):
    """Two files may order their axes differently, but their voxels must be at the same places."""
    remedy = "Resample one onto the other's grid, for example with nibabel.processing.resample_from_to."
    shape = first.voxels.shape[1:]
    if other.voxels.shape[1:] != shape:
        raise InputError(
            f"The shapes differ: {first.path} is {_describe(first)}, but {other.path} is {_describe(other)}. {remedy}"
        )
    corners = np.array(list(itertools.product(*((0, side) for side in shape))))
    moved = nibabel.affines.apply_affine(np.linalg.inv(first.affine) @ other.affine, corners)
    distance = np.abs(moved - corners).max()
    if distance > 0.02:  # Headers hold affines in single precision.
        raise InputError(
            f"The affines differ, by up to {distance:.3g} voxels. {remedy}\n"
            f"{first.path}:\n{first.file.affine.round(4)}\n{other.path}:\n{other.file.affine.round(4)}"
        )


def _describe(volume):
    return f"{'×'.join(map(str, volume.file.shape[:3]))} ({''.join(nibabel.aff2axcodes(volume.file.affine))})"


def warn_of_spacing(image, expected):
    if not np.allclose(image.spacing, expected, rtol=0.2):
        found, expected = ("×".join(f"{size:.3g}" for size in sizes) for sizes in (image.spacing, expected))
        print(
            f"Warning: {image.path} has voxels of {found}, but the first training image has {expected}. "
            "The network isn't told their size, so resample it for better results.",
            file=sys.stderr,
        )


def read_image(paths):
    """One subject's modalities, normalised. Each file gives one, or several if it has a fourth axis."""
    first, *others = parts = [read(path) for path in paths]
    for other in others:
        check_aligned(first, other)
    channels = [_normalise(channel, part.path) for part in parts for channel in part.voxels]
    return Volume(first.path, np.stack(channels), first.affine, first.file)


def _normalise(channel, path):
    """Mean 0 and deviation 1 inside the head, whatever the scanner's units and however much background there is."""
    channel = np.nan_to_num(channel.astype(np.float64), nan=0, posinf=0, neginf=0)
    if channel.min() == channel.max():
        raise InputError(f"{path} is blank: every voxel of a modality is {channel.min():g}. Leave that one out.")
    inside = channel[channel != 0]
    inside = inside.clip(*np.percentile(inside, [0.5, 99.5]))  # A few hot voxels mustn't set the scale.
    if inside.min() == inside.max():  # A mask.
        inside = channel
    return ((channel - inside.mean()) / inside.std()).clip(-10, 10).astype(np.float32)


def read_label(path, image):
    """The label values (x, y, z) that go with `image`. NaN means unlabelled."""
    label = read(path)
    check_aligned(image, label)
    if len(label.voxels) != 1:
        raise InputError(
            f"{path} holds {len(label.voxels)} volumes, but a label file has one value for each voxel. "
            "If they are one map for each class, take their argmax."
        )
    voxels = label.voxels[0]
    values = label_values([voxels])
    if not len(values):
        raise InputError(f"{path} labels nothing: every voxel is NaN or infinite.")
    if len(values) > 64 and _is_continuous(voxels):
        raise InputError(
            f"{path} has {len(values)} different values that change from voxel to voxel, like an image or a "
            "probability map. Check that --image and --label aren't swapped, and threshold a map first."
        )
    # A file's scale factor turns a stored 2 into 2.00003.
    if voxels.dtype.kind == "f" and np.abs(values - values.round()).max() < 0.05 and all(np.diff(values.round())):
        return voxels.round()
    return voxels


def _is_continuous(voxels):
    inside = np.isfinite(voxels[1:]) & (voxels[1:] != 0)
    return (voxels[1:] != voxels[:-1])[inside].sum() > 0.75 * inside.sum()


def label_values(labels):
    """The values that occur, in order. Class n stands for the n-th of them."""
    values = np.unique(np.concatenate([np.unique(label) for label in labels]))
    return values[np.isfinite(values)]


def to_classes(label, values):
    return np.where(np.isfinite(label), np.searchsorted(values, label), UNLABELLED).astype(np.int32)


def write_label(path, classes, values, like):
    """Write the classes' label values with the orientation, shape and affine of the file that `like` came from."""
    source = like.file
    back = orientations.ornt_transform(RAS, orientations.io_orientation(source.affine))
    voxels = orientations.apply_orientation(_compact(np.asarray(values))[classes], back)
    kind = nibabel.Nifti2Image if isinstance(source.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    header = kind.header_class()
    header.set_data_dtype(voxels.dtype)
    header.set_intent("label")
    result = kind(voxels, source.affine, header)
    if isinstance(source.header, nibabel.Nifti1Header):
        # Viewers differ in which of the two transforms they believe, so keep both.
        with contextlib.suppress(ValueError):  # An unused qform may hold anything.
            result.set_qform(*source.get_qform(coded=True))
        result.set_sform(*source.get_sform(coded=True))
        result.header["xyzt_units"] = source.header["xyzt_units"]
    nibabel.save(result, str(path))


def _compact(values):
    for dtype in (np.uint8, np.int16, np.int32):
        if np.iinfo(dtype).min <= values.min() and values.max() <= np.iinfo(dtype).max and not (values % 1).any():
            return values.astype(dtype)
    return values
