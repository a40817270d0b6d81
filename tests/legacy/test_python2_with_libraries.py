"""Python 2's meanings hold beside objects that compute their attributes."""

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
"""


def test_a_type_check_compares_text_and_hasattr_takes_any_error(folder):
    folder.write("main.py", SCRIPT)
    assert folder.run("--chainer", "1.19", "main.py").stdout == "(2,) False True\n"
