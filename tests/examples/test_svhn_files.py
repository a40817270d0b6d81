from tests.examples.helpers import SVHN, load

import h5py
import numpy as np
import pytest

formats, samples, stand_in = load(SVHN, "formats", "samples", "stand_in")
savemat = pytest.importorskip("scipy.io").savemat
Image = pytest.importorskip("PIL.Image")

PIXELS = np.random.RandomState(0).randint(256, size=(32, 32, 3, 3)).astype(np.uint8)
NOWHERE = "no-such-scheme:"
ENTRIES = [
    ("1.png", [10], [(3, 4, 5, 6)]),
    ("häuser 2.png", [1, 10, 9], [(-1, 2, 8, 9), (9, 2, 8, 9), (18, 3, 80, 90)]),
]


def save_hdf5(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = np.atleast_2d(array).T


@pytest.mark.parametrize("save", [savemat, save_hdf5])
@pytest.mark.parametrize("dtype", ["u1", "f8", ">i2"])
@pytest.mark.parametrize("labels", [[[10], [1], [9]], [[0.0, 1.0, 9.0]]])
def test_cropped(tmp_path, save, dtype, labels):
    save(str(tmp_path / "a.mat"), {"X": PIXELS.astype(dtype), "y": np.array(labels)})
    images, digits = formats.read_cropped(tmp_path / "a.mat")
    assert digits.tolist() == [0, 1, 9]
    assert np.array_equal(images, PIXELS.transpose(3, 0, 1, 2))


@pytest.mark.parametrize(
    ("pixels", "count", "expected"),
    [
        (PIXELS[..., 0], 1, PIXELS[..., 0]),
        (PIXELS[..., 0], 3, PIXELS[:, :, [2, 2, 2], 0]),
        (PIXELS[:, :, :1] / 255, 3, PIXELS[:, :, [0, 0, 0], 2]),
    ],
    ids=["one image", "grey", "grey from 0 to 1"],
)
def test_cropped_with_fewer_axes(tmp_path, pixels, count, expected):
    savemat(str(tmp_path / "a.mat"), {"X": pixels, "y": np.ones(count)})
    images, _ = formats.read_cropped(tmp_path / "a.mat")
    assert len(images) == count
    assert np.array_equal(images[-1], expected)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": PIXELS}, "no numeric array y"),
        ({"X": PIXELS, "y": "abc"}, "no numeric array y"),
        ({"X": PIXELS, "y": [1, 2]}, r"2 labels need \(32, 32, 3, 2\)"),
        ({"X": PIXELS, "y": np.eye(3)}, "one label for each image"),
        ({"X": PIXELS, "y": [1, 2, 11]}, "has the label 11"),
        ({"X": PIXELS * np.nan, "y": [1, 2, 3]}, "NaN"),
    ],
)
def test_wrong_cropped(tmp_path, arrays, message):
    savemat(str(tmp_path / "a.mat"), arrays)
    with pytest.raises(formats.InputError, match=message):
        formats.read_cropped(tmp_path / "a.mat")


@pytest.fixture
def full(tmp_path):
    directory = tmp_path / "train"
    directory.mkdir()
    for name, *_ in ENTRIES:
        Image.fromarray(PIXELS[..., 0]).save(directory / name)
    stand_in.write_digit_struct(directory / "digitStruct.mat", ENTRIES)
    return directory


@pytest.mark.parametrize("kept", [0, 10, 127, 200, 1000])
def test_files_cut_short(full, kept):
    savemat(str(full / "a.mat"), {"X": PIXELS, "y": [1, 2, 3]}, do_compression=True)
    for name, read in [
        ("a.mat", formats.read_cropped),
        ("1.png", formats.read_image),
        ("digitStruct.mat", lambda path: formats.read_numbers(path.parent)),
    ]:
        (full / name).write_bytes((full / name).read_bytes()[:kept])
        with pytest.raises(formats.InputError, match=f"Can't read.*{name}"):
            read(full / name)


def listed(directory):
    return [(n.path.name, n.digits.tolist(), n.boxes.tolist()) for n in formats.read_numbers(directory)]


EXPECTED = [(name, [label % 10 for label in labels], [list(box) for box in boxes]) for name, labels, boxes in ENTRIES]


def test_digit_struct_with_one_digit_and_with_several(full):
    with h5py.File(full / "digitStruct.mat", "r") as file:
        one, several = (file[reference]["label"] for (reference,) in file["digitStruct/bbox"])
        assert (one.dtype, one.shape, several.dtype, several.shape) == (float, (1, 1), h5py.ref_dtype, (3, 1))
    assert listed(full) == EXPECTED


def test_digit_struct_of_a_single_image(full):
    with h5py.File(full / "digitStruct.mat", "r+") as file:
        for field in ("digitStruct/name", "digitStruct/bbox"):
            value = file[file[field][1, 0]]
            del file[field]
            file[field] = value
    assert listed(full) == EXPECTED[1:]


def test_digit_struct_saved_in_an_older_matlab_format(full):
    fields = [(field, object) for field in (*formats.BOX_FIELDS, "label")]
    struct = np.empty(len(ENTRIES), [("name", object), ("bbox", object)])
    for place, (name, labels, boxes) in enumerate(ENTRIES):
        struct[place] = name, np.array([(*box, label) for box, label in zip(boxes, labels)], fields)
    savemat(str(full / "digitStruct.mat"), {"digitStruct": struct})
    assert listed(full) == EXPECTED


def test_a_missing_image_is_named(full):
    (full / "1.png").unlink()
    with pytest.raises(formats.InputError, match=r"1 missing images, such as .*1\.png"):
        formats.read_numbers(full)


@pytest.mark.parametrize("zoom", [False, True])
def test_numbers_are_padded_with_blanks_and_some_are_held_out(full, zoom):
    train, test = samples.numbers(full.parent, NOWHERE, 16, zoom)
    assert sorted([train[0][1].tolist(), test[0][1].tolist()]) == [[0, 10, 10], [1, 0, 9]]
    assert train[0][0].shape == (16, 32, 3)


def test_digits_are_cut_from_full_images_when_there_are_no_crops(full):
    train, test = samples.digits(full.parent, NOWHERE)
    assert sorted(digit for _, digit in [*train, *test]) == [0, 0, 1, 9]


def test_a_crop_is_the_square_around_its_box(tmp_path):
    canvas = np.zeros((50, 90, 3), np.uint8)
    canvas[10:42, 40:72] = PIXELS[..., 0]
    Image.fromarray(canvas).save(tmp_path / "a.png")
    crops, _ = samples.cut_digits([formats.Number(tmp_path / "a.png", np.array([7]), np.array([[48, 10, 16, 32]]))])
    assert np.array_equal(crops[0], PIXELS[..., 0])


STROKE = np.zeros((16, 24), np.uint8)
STROKE[:, :8] = 255


@pytest.mark.parametrize(
    ("name", "image"),
    [
        *((f"{mode}.png", Image.fromarray(STROKE).convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("cmyk.jpg", Image.fromarray(STROKE).convert("CMYK")),
        ("16-bit.png", Image.fromarray(STROKE.astype(np.uint16) * 100 + 300)),
        ("float.tif", Image.fromarray(STROKE.astype(np.float32) / 255)),
        ("black on clear.png", Image.fromarray(np.dstack([0 * STROKE, 255 - STROKE]))),
        ("white on clear.png", Image.fromarray(np.dstack([0 * STROKE + 255, STROKE]))),
    ],
)
def test_image_modes(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_allclose(formats.read_image(tmp_path / name), np.dstack([STROKE] * 3), atol=3)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: turn clockwise to show.
    Image.fromarray(np.rot90(STROKE)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_allclose(formats.read_image(tmp_path / "a.jpg")[..., 0], STROKE, atol=3)
