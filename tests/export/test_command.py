"""`chainer-guard export` on unedited scripts, and scripts that call `onnx_chainer` themselves."""

import textwrap

from tests import support
from tests.export.exported import assert_close, floats, run

import chainer
import chainer.links as L
import numpy as np
import pytest

OLD_NET = """
import numpy as np
import chainer.functions as F
from chainer import FunctionSet, Variable, cuda

class Net(FunctionSet):
    def __init__(self):
        super(Net, self).__init__(conv=F.Convolution2D(1, 2, 3), norm=F.BatchNormalization(2), out=F.Linear(8, 3))

    def predict(self, images, train=True):
        images = images / 255.0
        x = Variable(cuda.cupy.asarray(images), volatile=not train)
        h = F.max_pooling_2d(F.relu(self.norm(self.conv(x), test=not train)), 5 / 2)
        return F.softmax(self.out(F.dropout(h, train=train)))
"""
OLD_SCRIPT = """
import codecs, os, sys
import numpy as np
from chainer import cuda, serializers
from net import Net

sys.stdout = codecs.getwriter("utf_8")(sys.stdout)
np.random.seed(0)
model = Net()
model.predict(np.arange(72, dtype="f").reshape(2, 1, 6, 6))
serializers.save_npz("weights.npz", model)
model = Net()
serializers.load_npz("weights.npz", model)
cuda.get_device(0).use()
model.to_gpu()
images = np.load(sys.argv[2])
os.chdir("elsewhere")
print "predicting"
try:
    np.save("expected.npy", cuda.to_cpu(model.predict(images, train=False).data))
finally:
    open("ended", "w").close()
"""
START = """
import chainer, chainer.functions as F, chainer.links as L, numpy as np
class Encoder(chainer.Chain):
    def __init__(self):
        super().__init__(layer=L.Linear(3, 2))
    def forward(self, image):
        return F.tanh(self.layer(image))
class Decoder(chainer.Chain):
    def __init__(self):
        super().__init__(layer=L.Linear(2, 5))
    def __call__(self, code):
        return {"mean": self.layer(code)}
x = np.ones((1, 3), "f")
"""


def command(folder, script, *words, status=0):
    (folder / "predict.py").write_text(textwrap.dedent(script))
    done = support.python("-m", "chainer_guard", *words, cwd=folder, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_python_2_project_for_chainer_1_and_a_gpu(tmp_path):
    (tmp_path / "net.py").write_text(OLD_NET)
    (tmp_path / "elsewhere").mkdir()
    images = floats(4, 1, 6, 6) * 255
    np.save(tmp_path / "one.npy", images[:1])
    np.save(tmp_path / "four.npy", images)
    said = command(tmp_path, OLD_SCRIPT, "export", "--cpu", "m.onnx", "predict.py", "--model", "one.npy")
    assert "predicting\nExported Net.predict, as called at predict.py:20" in said
    assert "images: float32 (batch, 1, 6, 6)" in said and "largest difference" in said
    assert not list((tmp_path / "elsewhere").iterdir())
    command(tmp_path, OLD_SCRIPT, "run", "--cpu", "predict.py", "--model", "four.npy")
    assert_close(run(tmp_path / "m.onnx", images=images)["output"], np.load(tmp_path / "elsewhere/expected.npy"))


@pytest.mark.slow
def test_one_of_several_models_is_chosen_by_its_class(tmp_path):
    script = START + "encoder, decoder = Encoder(), Decoder()\ndecoder(encoder(x))"
    said = command(tmp_path, script, "export", "m.onnx", "--model", "Decoder", "predict.py")
    assert "--model can name: Encoder" in said and "random weights" in said
    assert run(tmp_path / "m.onnx", code=floats(4, 2))["output.mean"].shape == (4, 5)


@pytest.mark.slow
def test_a_function_that_calls_two_models(tmp_path):
    ending = """
encoder, decoder = Encoder(), Decoder()
print(F.sum(encoder.layer.W))
def translate(image):
    return decoder(encoder(image))["mean"]
translate(x)
"""
    assert "give --model translate" in command(tmp_path, START + ending, "export", "m.onnx", "predict.py")
    command(tmp_path, START + ending, "export", "--model", "translate", "m.onnx", "predict.py")
    assert run(tmp_path / "m.onnx", image=floats(4, 3))["output"].shape == (4, 5)


@pytest.mark.slow
def test_layers_that_a_plain_function_calls_are_one_model(tmp_path):
    weights = chainer.Chain(first=L.Linear(3, 4), second=L.Linear(4, 2))
    chainer.serializers.save_npz(tmp_path / "weights.npz", weights)
    script = """
        import chainer, chainer.functions as F, chainer.links as L, numpy as np
        model = chainer.Chain(first=L.Linear(3, 4), second=L.Linear(4, 2))
        chainer.serializers.load_npz("weights.npz", model)
        def blur(image):
            return L.Convolution2D(1, 1, 1)(image).data
        def block(layer, h):
            return F.tanh(layer(h))
        def forward(data):
            data = chainer.Variable(data)
            return model.second(block(model.first, data))
        forward(blur(np.ones((1, 1, 1, 3), "f")).reshape(1, 3))
    """
    said = command(tmp_path, script, "export", "m.onnx", "predict.py")
    assert "WARNING" not in said
    x = floats(4, 3)
    assert_close(run(tmp_path / "m.onnx", data=x)["output"], weights.second(chainer.functions.tanh(weights.first(x))))


@pytest.mark.slow
def test_of_a_classifier_the_predictor_is_exported(tmp_path):
    script = START + "L.Classifier(Encoder())(x, np.zeros(1, 'i'))"
    command(tmp_path, script, "export", "m.onnx", "-m", "predict")
    assert run(tmp_path / "m.onnx", image=floats(4, 3))["output"].shape == (4, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "options", "message"),
    [
        ("Encoder()", [], "ended without calling a model"),
        ("net = Encoder(); L.Linear(3, 3)(x)", [], "add --model Linear"),
        ("Encoder()(x)", ["--model", "Decodr"], "never called Decodr with an array. It called: Encoder.__call__"),
        ("open('weights.npz')", [], "FileNotFoundError"),
        ("net = chainer.Chain(a=L.Linear(3, 3), b=L.Linear(3, 3)); net.b(net.a(x))", [], "one by one"),
    ],
)
def test_a_script_with_no_call_to_export(tmp_path, ending, options, message):
    assert message in command(tmp_path, START + ending, "export", *options, "m.onnx", "predict.py", status=1)
    assert not list(tmp_path.glob("*onnx*"))


@pytest.mark.slow
def test_a_notebook(tmp_path):
    nbformat = pytest.importorskip("nbformat")
    cells = [nbformat.v4.new_code_cell(cell) for cell in (START, "%xmode Plain\nEncoder()(x)")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "try.ipynb")
    assert "as called at try.ipynb, cell 2, line 2" in command(tmp_path, "", "export", "m.onnx", "try.ipynb")


@pytest.mark.gpu
@pytest.mark.slow
def test_a_model_on_a_gpu(tmp_path):
    ending = """
import cupy, sys
class Padded(Encoder):
    def forward(self, image):
        xp = cupy if "hard-coded" in sys.argv else self.xp
        return F.concat([super().forward(image), xp.zeros((len(image), 1), "f")])
Padded().to_gpu(0)(cupy.asarray(x))
"""
    assert "Add --cpu" in command(tmp_path, START + ending, "export", "m.onnx", "predict.py", "hard-coded", status=1)
    command(tmp_path, START + ending, "export", "m.onnx", "predict.py")
    assert run(tmp_path / "m.onnx", image=floats(4, 3))["output"].shape == (4, 3)


def test_the_script_is_not_taken_for_the_file_to_write(tmp_path):
    assert "doesn't end in .onnx" in command(tmp_path, "1", "export", "predict.py", "predict.py", status=1)
    assert (tmp_path / "predict.py").read_text() == "1"


@pytest.mark.slow
def test_without_onnx_the_remedy_is_named(tmp_path):
    program = """
import sys
sys.modules["onnx"] = None
from chainer_guard import cli
assert cli.main(["export", "m.onnx", "-m", "predict"]) == 1
import onnx_chainer
onnx_chainer.export(None, None)
"""
    done = support.python(program, cwd=tmp_path, check=False)
    assert done.stderr.count("pip install onnx onnxruntime") == 2


@pytest.mark.filterwarnings("ignore")
def test_a_script_may_call_onnx_chainer_itself(tmp_path):
    from chainer_guard.models import SVHNNet

    import onnx_chainer

    model = SVHNNet(width=2)
    shapes = {"input_names": "x", "output_names": "y"}
    onnx_chainer.export(model, floats(1, 3, 8, 8), str(tmp_path / "m.onnx"), input_shapes=("n", 3, 8, 8), **shapes)
    onnx_chainer.export_testcase(model, floats(1, 3, 8, 8), str(tmp_path / "case"), opset_version=7, **shapes)
    for file, x in [("m.onnx", floats(3, 3, 8, 8)), ("case/model.onnx", floats(1, 3, 8, 8))]:
        with chainer.using_config("train", False):
            assert_close(run(tmp_path / file, x=x)["y"], model(x))
