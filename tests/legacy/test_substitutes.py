"""The replacements that tests/oracle doesn't compare with an old release."""

import re

from chainer_guard.legacy import eras
from chainer_guard.legacy.substitutes import python as standard
from tests.legacy.rewritten import run

import numpy
import pytest


def test_pandas(tmp_path):
    pytest.importorskip("pandas")
    (tmp_path / "table").write_text("a  b\n1  2\n3  4\n")
    run(
        """
        import numpy, pandas
        frame = pandas.DataFrame({"w": [1.0, 3.0], "n": [5, 6]}, index=["x", "y"])
        for weights in (numpy.asarray(frame["w"]), frame["w"].values, frame["w"].to_numpy()):
            weights *= 2
        assert weights.tolist() == [8, 24]
        assert frame.as_matrix(["n"]).tolist() == [[5], [6]]
        assert (frame.ix[1, "n"], frame.ix["x", 1], frame.ix[:1, "n"].tolist()) == (6, 5, [5])
        assert frame.append({"w": 0, "n": 7}, ignore_index=True)["n"].tolist() == [5, 6, 7]
        assert [name for name, _ in frame.drop("w", 1).iteritems()] == ["n"]
        assert pandas.Series([1, None]).fillna(method="ffill").tolist() == [1, 1]
        assert pandas.read_csv(path, delim_whitespace=True)["b"].tolist() == [2, 4]
        assert pandas.DataFrame.from_csv(path, sep=r"\\s+", parse_dates=False).index.tolist() == [1, 3]
        assert pandas.DataFrame({"ix": [9]}).ix.tolist() == [9]
        """,
        path=tmp_path / "table",
    )


def test_scikit_learn(tmp_path):
    pytest.importorskip("sklearn")
    from chainer_guard.legacy.substitutes import cross_validation, sklearn

    from scipy.io import savemat

    with pytest.raises(FileNotFoundError, match=r"Put a copy at .*mnist-original\.mat"):
        sklearn.fetch_mldata("MNIST original", data_home=tmp_path)
    (tmp_path / "mldata").mkdir()
    columns = numpy.array([["label", "data"]], object)
    stored = {"data": numpy.ones((4, 3)), "label": [[7, 8, 9]], "mldata_descr_ordering": columns}
    savemat(tmp_path / "mldata/mnist-original.mat", stored)
    digits = sklearn.fetch_mldata("MNIST original", data_home=tmp_path)
    assert (digits.data.shape, digits.target.tolist()) == ((3, 4), [7, 8, 9])
    assert sklearn.linear_assignment([[2, 1], [1, 2]]).tolist() == [[0, 1], [1, 0]]
    assert [test.tolist() for _, test in cross_validation.KFold(4, n_folds=2)] == [[0, 1], [2, 3]]
    assert [test.tolist() for _, test in cross_validation.StratifiedKFold([0, 0, 1, 1], 2)] == [[0, 2], [1, 3]]


def test_a_vectorizer_lists_its_words():
    pytest.importorskip("sklearn")
    run(
        """
        from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
        words = TfidfVectorizer().fit(["the cat", "the dog"]).get_feature_names()
        assert words + ["<unk>"] == ["cat", "dog", "the", "<unk>"]
        assert CountVectorizer(vocabulary=["dog", "cat"]).get_feature_names() == ["dog", "cat"]
        """
    )


def test_drawing():
    pytest.importorskip("matplotlib")
    run(
        """
        import matplotlib.figure, numpy
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from PIL import Image, ImageDraw, ImageFont
        image = Image.new("L", (80 / 2, 40))
        draw, font = ImageDraw.Draw(image), ImageFont.load_default()
        draw.text((0, 0), "Ag", fill=255, font=font)
        width, height = draw.textsize("Ag", font=font)
        assert (width, height) == font.getsize("Ag")
        assert 0 <= width - image.getbbox()[2] <= 2 and 0 <= height - image.getbbox()[3] <= 2
        assert draw.textsize("Ag\\nAg", font=font)[1] > height
        draw.rectangle([39, 39, 0, 0], fill=9)
        assert image.getextrema() == (9, 9)
        noise = Image.fromarray(numpy.random.RandomState(0).randint(256, size=(8, 8), dtype="uint8"))
        assert noise.resize((3.0, 3.0)).tobytes() == noise.resize((3, 3), Image.BICUBIC).tobytes()

        canvas = FigureCanvasAgg(matplotlib.figure.Figure((1, 1), dpi=20))
        axes = canvas.figure.add_subplot(numpy.ceil(0.5), 1, 1)
        axes.set_axis_bgcolor("red")
        assert axes.hist([0, 1], bins=1, normed=True)[0].tolist() == [1]
        canvas.draw()
        assert len(canvas.tostring_rgb()) == 20 * 20 * 3
        """
    )


@pytest.mark.parametrize(("is_old", "words"), [(True, ["ab", "c"]), (False, ["", "a", "b", "", "c", ""])])
def test_only_an_old_script_passes_over_empty_matches(monkeypatch, is_old, words):
    monkeypatch.setattr(eras, "caller_is_old", lambda: is_old)
    assert standard.split(re.split, " *", "ab c") == standard.split(re.compile(" *").split, "ab c") == words
    assert standard.split(re.split, "(?=B)", "aB") == ["a", "B"]


def test_frombuffer_reads_text_in_a_file_that_may_be_python_2(folder):
    folder.write("main.py", "# coding: utf-8\nimport numpy\nprint(numpy.frombuffer('AC', 'u1'))\n")
    result = folder.run("main.py")
    assert result.stdout == "[65 67]\n"
    assert "gives text to frombuffer" in result.stderr
