from tests.examples.helpers import VOXRESNET, load

import numpy as np
import pytest

(volumes,) = load(VOXRESNET, "volumes")
nibabel = pytest.importorskip("nibabel")

RANDOM = np.random.RandomState(0)
IMAGE = RANDOM.randint(1, 120, size=(6, 7, 8))
CLASSES = RANDOM.randint(3, size=IMAGE.shape)
# Slightly oblique, with unequal voxel sides.
AFFINE = np.array([[1, 0.1, 0, -3], [-0.1, 2, 0, 5], [0, 0, 3, 7], [0, 0, 0, 1]])


@pytest.fixture
def save(tmp_path):
    def save(name, voxels, dtype="f4", affine=AFFINE, axes="RAS", kind=nibabel.Nifti1Image):
        file = kind(np.asarray(voxels, float), affine)
        file = file.as_reoriented(nibabel.orientations.axcodes2ornt(axes))
        header = kind.header_class(endianness=">" if ">" in dtype else "<")
        header.set_data_dtype(dtype)
        nibabel.save(kind(np.asarray(file.dataobj).astype(dtype), file.affine, header), str(tmp_path / name))
        return tmp_path / name

    return save


@pytest.mark.parametrize("axes", ["LAS", "LPS", "PIL", "SRA"])
@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "u2", ">f4", "f8", "i8", "c8"])
def test_any_orientation_and_dtype_gives_the_same_and_is_written_back_alike(save, tmp_path, axes, dtype):
    plain = volumes.read_image([save("plain.nii", IMAGE)])
    image = volumes.read_image([save("image.nii.gz", IMAGE, dtype, axes=axes)])
    assert np.array_equal(image.voxels, plain.voxels)
    label = save("label.nii", CLASSES, dtype, axes=axes)
    assert np.array_equal(volumes.read_label(label, plain), CLASSES)

    volumes.write_label(tmp_path / "out.nii.gz", CLASSES, [0, 1, 2], like=image)
    written, expected = nibabel.load(str(tmp_path / "out.nii.gz")), nibabel.load(str(label))
    assert np.array_equal(written.affine, expected.affine)
    assert np.array_equal(written.dataobj, expected.dataobj)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.Nifti1Pair])
@pytest.mark.parametrize("codes", [(1, 0), (0, 4), (1, 2), (0, 0)])
def test_the_result_keeps_both_transforms(tmp_path, kind, codes):
    file = kind(IMAGE.astype("i2"), None)
    file.set_qform(np.diag([-1, 2, 3, 1]), codes[0])
    file.set_sform(AFFINE, codes[1])
    path = tmp_path / ("a.img" if kind is nibabel.Nifti1Pair else "a.nii")
    file.to_filename(str(path))
    volumes.write_label(tmp_path / "out.nii", CLASSES, [0, 1, 2], like=volumes.read_image([path]))
    written = nibabel.load(str(tmp_path / "out.nii"))
    assert np.allclose(written.affine, nibabel.load(str(path)).affine)
    assert (written.header["qform_code"], written.header["sform_code"]) == codes


def test_modalities_in_several_files_or_on_further_axes(save):
    other = 200 - IMAGE
    separate = volumes.read_image([save("a.nii", IMAGE[..., None]), save("b.nii", other, axes="PIL")]).voxels
    assert separate.shape == (2, *IMAGE.shape)
    both = np.stack([IMAGE, other], axis=3)
    for voxels in (both, both[:, :, :, None]):
        assert np.array_equal(volumes.read_image([save("both.nii", voxels, axes="LPS")]).voxels, separate)


def test_colour_and_freesurfer_volumes(tmp_path):
    colour = np.zeros(IMAGE.shape, [(name, "u1") for name in "RGB"])
    colour["R"] = colour["G"] = colour["B"] = IMAGE
    nibabel.save(nibabel.Nifti1Image(colour, AFFINE), str(tmp_path / "a.nii"))
    nibabel.save(nibabel.MGHImage(IMAGE.astype("u1"), AFFINE), str(tmp_path / "b.mgz"))
    image = volumes.read_image([tmp_path / "b.mgz", tmp_path / "a.nii"])
    assert np.array_equal(image.voxels, image.voxels[[0, 0, 0, 0]])
    volumes.write_label(tmp_path / "out.nii", CLASSES, [0, 1, 2], like=image)
    assert np.allclose(nibabel.load(str(tmp_path / "out.nii")).affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_normalisation_ignores_units_background_and_stray_values(save, scale):
    voxels = np.pad(IMAGE * float(scale), 4)
    voxels[0, 0, :3] = np.nan, np.inf, 1e6 * scale
    normalised = volumes.read_image([save("a.nii", voxels, "f8")]).voxels[0]
    assert np.isfinite(normalised).all()
    np.testing.assert_allclose(normalised[4:-4, 4:-4, 4:-4], (IMAGE - IMAGE.mean()) / IMAGE.std(), atol=0.05)


@pytest.mark.parametrize("values", [[0, 128, 255], [-1024, -1, 7], [0, 0.5, 1], [0, 0.01, 0.02], [2, 70_000, 2**40]])
def test_labels_of_any_values_come_back(save, tmp_path, values):
    image = volumes.read_image([save("image.nii", IMAGE)])
    label = volumes.read_label(save("label.nii", np.take(values, CLASSES), "f8"), image)
    found = volumes.label_values([label])
    assert np.array_equal(volumes.to_classes(label, found), CLASSES)
    volumes.write_label(tmp_path / "out.nii", CLASSES, found, like=image)
    assert np.array_equal(nibabel.load(str(tmp_path / "out.nii")).dataobj, np.take(values, CLASSES))


def test_scaled_labels_are_rounded_and_nan_is_unlabelled(save):
    image = volumes.read_image([save("image.nii", IMAGE)])
    label = volumes.read_label(save("label.nii", np.take([np.nan, 0.99998, 2.00003], CLASSES)), image)
    assert volumes.label_values([label]).tolist() == [1, 2]
    assert np.array_equal(volumes.to_classes(label, [1, 2]), CLASSES - 1)


@pytest.mark.parametrize(
    ("voxels", "affine", "message"),
    [
        (CLASSES[1:], AFFINE, r"shapes differ: .*image.nii is 6×7×8 \(RAS\), but .*label.nii is 5×7×8"),
        (CLASSES, AFFINE + np.eye(4, k=3) / 2, "affines differ, by up to 0.49.* voxels"),
        (CLASSES, AFFINE @ np.diag([-1, 1, 1, 1]), "affines differ"),
        (CLASSES[0], AFFINE, "three axes"),
        (np.eye(3)[CLASSES], AFFINE, "holds 3 volumes"),
        (IMAGE, AFFINE, "aren't swapped"),
        (IMAGE * np.nan, AFFINE, "labels nothing"),
    ],
)
def test_wrong_labels(save, tmp_path, voxels, affine, message):
    image = volumes.read_image([save("image.nii", IMAGE)])
    nibabel.save(nibabel.Nifti1Image(voxels.astype("f4"), affine), str(tmp_path / "label.nii"))
    with pytest.raises(volumes.InputError, match=message):
        volumes.read_label(tmp_path / "label.nii", image)


def test_wrong_images(save, tmp_path):
    with pytest.raises(volumes.InputError, match="shapes differ"):
        volumes.read_image([save("a.nii", IMAGE), save("b.nii", IMAGE[1:])])
    with pytest.raises(volumes.InputError, match="is blank"):
        volumes.read_image([save("a.nii", 0 * IMAGE)])
    for path in (tmp_path / "absent.nii", tmp_path):
        with pytest.raises(volumes.InputError, match="Can't read"):
            volumes.read_image([path])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kept", [0, 100, 400])
def test_a_file_cut_short(save, name, kept):
    path = save(name, IMAGE)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(volumes.InputError, match="Can't read"):
        volumes.read_image([path])
