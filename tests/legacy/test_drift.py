"""Libraries whose results have drifted give an old script its old results."""

from chainer_guard.legacy import eras
from chainer_guard.legacy.arrays import lenient
from chainer_guard.legacy.substitutes import librosa, opencv, skimage_resizing
from tests.legacy import rewritten

import numpy
import pytest


@pytest.fixture
def era(monkeypatch):
    return lambda **fields: monkeypatch.setattr(eras, "of_caller", lambda frame=None: eras.Era(**fields))


def test_resize_pads_with_zeros_and_doesnt_blur(era):
    transform = pytest.importorskip("skimage.transform")
    image = numpy.array([[0, 255, 0, 0, 255, 0]] * 3, "uint8")
    era(chainer=(5, 4))
    assert skimage_resizing.resize(transform.resize, image, (1, 2)).tolist() == [[1, 1]]
    # Each outer pixel's centre lies a quarter of a pixel beyond the first one's.
    enlarged = skimage_resizing.rescale(transform.rescale, numpy.ones((2, 2, 3), "float32"), 2, clip=False)
    assert (enlarged.shape, enlarged.dtype, enlarged[0, :2, 0].tolist()) == ((4, 4, 3), "float64", [0.5625, 0.75])
    era(chainer=(6, 0))
    assert skimage_resizing.resize(transform.resize, image, (1, 2)).max() < 0.5


def test_librosa_pads_by_reflection_or_says_that_it_doesnt(era, monkeypatch):
    said = []
    monkeypatch.setattr(librosa, "say_at_line", lambda topic, text: said.append(text))
    era(age=eras.Age.OLD)
    assert (librosa.with_reflection(dict), said) == ({"pad_mode": "reflect"}, [])
    assert librosa.with_reflection(dict, pad_mode="edge") == {"pad_mode": "edge"}
    era(age=eras.Age.UNDATED)
    assert (librosa.with_reflection(dict), len(said)) == ({}, 1)


def test_opencv_5_gets_a_warning(monkeypatch):
    cv2 = pytest.importorskip("cv2")
    said = []
    monkeypatch.setattr(opencv, "say_at_line", lambda topic, text: said.append(text))
    image = numpy.eye(3, dtype="float32")
    assert opencv.warp(cv2.warpAffine, image, numpy.eye(2, 3), (3, 3)).tolist() == image.tolist()
    assert len(said) == (int(cv2.__version__.partition(".")[0]) >= 5)


def test_a_tie_between_two_pixels_is_said(monkeypatch):
    said = []
    monkeypatch.setattr(skimage_resizing, "say_at_line", lambda topic, text, max_lines: said.append(text))
    skimage_resizing._note_ties((12, 10), (4, 10))
    assert not said
    skimage_resizing._note_ties((12, 10), (6, 10))
    assert "12 pixels to 6" in said[0]


@pytest.mark.skipif(numpy.__version__.startswith("1."), reason="NumPy 1 needs no repair")
def test_numpy_1s_ties_and_types_return():
    text = """
        import numpy as np
        x = np.arange(20, dtype="f") % 3
        orders = [np.argsort(x).tolist(), x.astype(int).argsort().tolist()]
        results = np.floor(3), np.fft.rfft(x), np.linspace(x[0], x[1]), np.clip(x, a_min=np.float64(0), a_max=1)
    """
    found = rewritten.run(text, eras.Age.NUMPY_1)
    assert (
        found["orders"] == [[0, 15, 12, 18, 6, 9, 3, 4, 7, 10, 13, 1, 16, 19, 8, 11, 2, 14, 17, 5]] * 2
    )  # As NumPy 1.14 gave.
    assert "".join(result.dtype.char for result in found["results"]) == "dDdf"


@pytest.mark.skipif(numpy.__version__.startswith("1."), reason="NumPy 1 needs no repair")
def test_a_changed_function_that_is_passed_on_is_the_real_one_and_is_said(monkeypatch):
    said = []
    monkeypatch.setattr(lenient, "say_at_line", lambda topic, text: said.append(text.split()[1]))
    text = """
        import numpy as np
        from numpy import floor as down
        stored = down
        called = down(3)
        total = np.ufunc.reduce(np.logaddexp, np.zeros(2))
    """
    found = rewritten.run(text, eras.Age.NUMPY_1)
    assert found["stored"] is numpy.floor and found["called"].dtype == float
    assert found["total"] == numpy.log(2)
    assert said == ["floor", "logaddexp"]


def test_an_old_script_reads_hdf5_text_as_text(folder):
    h5py = pytest.importorskip("h5py")
    with h5py.File(folder.path / "words.h5", "w") as file:
        file["words"] = ["cat", "dog"]
    folder.write("main.py", "import h5py\nwords = h5py.File('words.h5', 'r')['words']\nprint(words[:], [*words])")
    assert folder.run("--python", 3, "--chainer", 5, "main.py").stdout == "['cat' 'dog'] ['cat', 'dog']\n"


def test_a_blur_reflects_as_it_did():
    pytest.importorskip("skimage")
    image = numpy.array([[1.0, 0, 0, 0, 0, 0]])
    small = skimage_resizing._resize(image, (1, 2), mode="reflect", anti_aliasing=True)
    assert small.round(6).tolist() == [[0.295963, 0.000134]]  # As scikit-image 0.14.2 gave.


def test_grey_levels_are_rounded_down_as_in_pillow_5():
    pytest.importorskip("PIL")
    text = """
        import numpy as np
        from PIL import Image, ImageEnhance, ImageOps
        image = Image.fromarray(np.array([[[10, 200, 31], [255, 7, 90], [3, 4, 250]]], "uint8"))
        grey = ImageOps.grayscale(image)
        faded = ImageEnhance.Color(image).enhance(0)
        flat = ImageEnhance.Contrast(image).enhance(0)
    """
    found = rewritten.run(text, eras.Age.OLD)
    assert numpy.asarray(found["grey"]).tolist() == [[123, 90, 31]]
    assert numpy.asarray(found["faded"])[..., 0].tolist() == [[123, 90, 31]]
    assert numpy.asarray(found["flat"])[..., 0].tolist() == [[81, 81, 81]]


@pytest.mark.parametrize(
    ("expression", "with_numpy_1_16"),
    [
        ("round(float(np.percentile(x, 30)), 12)", 0.279999997467),
        ("np.greater(x, np.float64(0.1)).tolist()", [False, True]),
        ("str(round(np.float32(2.5))), str(round(2.5))", ("2.0", "2")),
    ],
)
def test_float32_gives_an_old_script_its_old_results(expression, with_numpy_1_16):
    if "percentile" in expression and numpy.__version__.startswith("1."):
        pytest.skip("percentile is repaired only on NumPy 2")
    found = rewritten.run(f"result = {expression}", eras.Age.OLD, np=numpy, x=numpy.float32([0.1, 0.7]))
    assert found["result"] == with_numpy_1_16


def test_an_old_script_writes_yaml_as_it_did():
    pytest.importorskip("yaml")
    found = rewritten.run("import yaml\ntext = yaml.dump({'sizes': [1, 2]})", eras.Age.OLD)
    assert found["text"] == "sizes: [1, 2]\n"
