"""Python 2's meanings hold beside objects that compute their attributes."""

import pytest

CROP = """
from PIL import Image
assert Image.new("L", (9, 9)).crop((0.5, 1.5, 5.5, 6.6)).size == (5, 5)
"""
SCRIPT = """
import chainer, numpy

class Same(chainer.Function):
    def check_type_forward(self, types):
        chainer.utils.type_check.expect(types[0].dtype.kind == "f")
    def forward(self, inputs):
        return inputs

print Same()(numpy.ones(2, "f")).shape, hasattr(chainer.optimizers.Adam(), "lr"), hasattr(numpy, "float")

import h5py
with h5py.File("words.h5", "w") as file:
    file["words"] = file.attrs["words"] = numpy.array(["cat", "dog"])
    file["words"][:1] = numpy.array(["cow"])
    assert (list(file["words"]), file["words"].dtype) == (["cow", "dog"], "S3")
    labels = file["labels"] = numpy.array(["cat", "dog"], "S8")
    assert ({"dog": 1}.get(labels[1]), file["labels"].dtype) == (1, "S8")
    file.attrs["name"] = numpy.string_("cat")
    file["records"] = numpy.array([("cat", 1)], "S4,i4")
    assert (file.attrs["name"] == "cat", {"cat": 1}.get(file["records"][0][0])) == (True, 1)
    file.create_dataset("more", (2,), dtype=labels.dtype)

points = numpy.array([(1, 2, 3)], [("x", "f"), ("y", "f"), ("z", "f")])
assert points[["x", "z"]].view("f").tolist() == [1, 3]
labels.dtype.kind == "S"
labels.nbytes
assert (labels.view("u1").reshape(2, 8)[:, 0] - 99).tolist() == [0, 1]
codes = labels.view("u1")
words = codes.view("S8")
numpy.clip(1, 0, -1)
numpy.gradient(codes)

import hashlib, json
hashlib.md5("he said 'no' to me")
assert json.dumps({numpy.int64(1): [numpy.arange(3).sum()]}) == '{"1": [3]}'
open("net_%s.txt" % json.loads('["relu"]'), "w").close()

def unrolled():
    for i in range(2):
        exec "h%d = i + 1" % i
    return h0 + h1
assert unrolled() == 3
"""


def test_a_type_check_compares_text_and_hasattr_takes_any_error(folder):
    folder.write("main.py", SCRIPT)
    result = folder.run("--chainer", "1.19", "main.py")
    assert result.stdout == "(2,) False True\n"
    assert 'asks whether an array is of the kind "S"' in result.stderr
    assert "measures an array of text" in result.stderr
    assert result.stderr.count("doesn't reach the other") == 2
    assert "Python 2 wrote u'relu'" in result.stderr
    assert result.stderr.count("Python 2 wrote") == 1
    assert "clips between 0 and -1" in result.stderr
    assert "the gradient of an array of uint8" in result.stderr


def test_crop_rounds_a_half_up(folder):
    pytest.importorskip("PIL")
    folder.write("main.py", CROP)
    folder.run("--python", 2, "main.py")
