"""`run --cpu`: a script that hard-codes the GPU computes what its twin for the CPU computes."""

from tests import support

import pytest

TRAINING = """
import chainer, chainer.functions as F, chainer.links as L, numpy as np
from chainer import cuda, training
{set_up}

class Cube(chainer.Function):
    def forward_{place}(self, inputs):
        return (inputs[0] ** 3).sum(),

    def backward_{place}(self, inputs, gradients):
        return 3 * xp.square(inputs[0]) * gradients[0],

np.random.seed(0)
model = L.Classifier(chainer.Sequential(L.Linear(None, 4), L.BatchNormalization(4), F.dropout, L.Linear(4, 2)))
{move}
optimizer = chainer.optimizers.Adam().setup(model)
data = [(np.random.rand(3).astype("f"), np.int32(i % 2)) for i in range(8)]
trainer = training.Trainer(
    training.StandardUpdater(chainer.iterators.SerialIterator(data, 4), optimizer, device={device}), (3, "iteration")
)
evaluation = chainer.iterators.SerialIterator(data, 4, repeat=False, shuffle=False)
trainer.extend(training.extensions.Evaluator(evaluation, model, device={device}))
trainer.run()
optimizer.update(lambda: Cube()(model.predictor({noise})))
print([{fetch}.tobytes().hex() for each in model.params()])
"""
ON_GPU = TRAINING.format(
    set_up="import cupy as xp\ncuda.check_cuda_available(); cuda.get_device(1).use(); xp.cuda.Device(1).use()",
    place="gpu",
    move="model.to_gpu(1)",
    device=1,
    noise="xp.random.uniform(-1, 1, (4, 3), dtype=xp.float32)",
    fetch="each.data.get()",
)
ON_CPU = TRAINING.replace("(inputs[0] ** 3).sum()", "np.asarray((inputs[0] ** 3).sum())").format(
    set_up="xp = np",
    place="cpu",
    move="",
    device=-1,
    noise="np.random.uniform(-1, 1, (4, 3)).astype('f')",
    fetch="each.data",
)
TRANSFERS = """
import pickle, sys, chainer, numpy as np
import cupy.cuda
from cupy.cuda import runtime
from chainer.cuda import cupy as xp

batch = np.zeros(2, "f")
copies = [chainer.cuda.to_gpu(batch, 0), xp.asarray(batch), chainer.cuda.to_cpu(batch), xp.asnumpy(batch), batch.get()]
copies.append(chainer.cuda.get_array_module(batch).asnumpy(batch))
copies.append(chainer.dataset.ConcatWithAsyncTransfer()([batch], 0)[0])
batch += 1
assert not np.any(copies)
with batch.device, cupy.cuda.Stream():
    assert chainer.Variable(xp.sum(batch)).shape == () and batch.sum().get() == 2
for module in (xp, chainer.cuda.get_array_module(batch)):
    assert module.zeros_like(chainer.Variable(batch)).dtype == "f"
assert xp.float is float and xp.product(batch) == 1 and chainer.get_device("@cupy:0").xp is np

lazy = chainer.links.Linear(1).to_gpu()
output = lazy(xp.asarray(batch[None]))
output.grad = xp.ones_like(output)
output.backward()
made = [xp.zeros(2)[1:], xp.exp(xp.ones(2)), xp.random.rand(2).astype("f"), xp.asarray(batch).copy()]
a = xp.ones(2)
made += [a + a, 2 / a, -a, a > 0, a[[1, 0]], a[a > 0], a[None].sum(0), lazy.xp.exp(a), lazy.xp.hstack([a, a])]
made += [lazy.xp.asarray(batch), lazy.xp.zeros(2), a.sum(), a.mean() / 2, -a.max()]
assert chainer.Variable(a.sum() / len(a)).array == 1 and "%.1f" % a.sum() == "2.0" and {0: "first"}[a.argmax()]
assert lazy.xp.asarray(batch) is not batch and lazy.xp.asarray(a) is a
made += [abs(a), chainer.dataset.concat_examples([batch], 0), chainer.dataset.to_device(0, batch)]
for host in (batch, batch + 1, batch[[0]], batch[None].sum(0), lazy.xp.asnumpy(a), ([a] + [batch])[1]):
    assert xp.asarray(host) is not host
for array in (*made, lazy.W.data, lazy.b.data, lazy.W.grad, output.data):
    assert xp.asarray(array) is array and chainer.cuda.to_gpu(array) is array and xp.array(array) is not array
    host = array.get()
    assert not np.shares_memory(xp.asarray(host), host)

def on_host(array):
    xp = np
    return xp.asarray(array), xp.zeros(2)
def on_device_of(link, array):
    xp = link.xp
    return xp.asarray(array)
same, zeros = on_host(batch)
assert same is batch and xp.asarray(zeros) is not zeros and on_device_of(lazy, batch) is not batch
def load(module, array):
    return module.asarray(array)
def fill(xp, array):
    xp.asarray(array)[...] = 7
filled = np.zeros(2)
for module in (lazy.xp, output.xp, chainer.cuda.get_array_module(a), chainer.get_device("@cupy:0").xp):
    fill(module, filled)
    assert module is np and module == np and not filled.any() and load(module, batch) is not batch
    assert module.float is float and module.zeros(2.0).shape == (2,)
def use_what_only_cupy_has(xp):
    xp.cuda.Stream.null.synchronize()
    xp.ElementwiseKernel("T x", "T y", "y = x", "unused")
    counts = xp.zeros(2, "f")
    xp.scatter_add(counts, [0, 0], 1)
    assert chainer.Variable(xp.sum(counts)).array == chainer.Variable(xp.linalg.norm(counts)).array == 2
    assert xp.random.RandomState(0).normal(size=2, dtype="f").dtype == "f"
use_what_only_cupy_has(lazy.xp)
def by_module(array):
    return array.get() if lazy.xp is not np else array
def by_equality(array):
    if chainer.cuda.get_array_module(array) != np:
        array = chainer.cuda.to_cpu(array)
    return array
def by_class(array):
    return array if isinstance(array, np.ndarray) else xp.asnumpy(array)
assert all(fetch(a) is not a for fetch in (by_module, by_equality, by_class))
assert by_equality(batch) is batch and by_class(batch) is batch
def returns_early(xp, array):
    if xp is np:
        return array
    return xp.asarray(array)
def by_name(xp, array):
    if xp.__name__ == "numpy":
        return array
    with chainer.cuda.get_device_from_id(0):
        return xp.asarray(array, dtype=np.float32).reshape(len(array) * 1)
def by_class_of(xp, array):
    return array if isinstance(array, xp.ndarray) else xp.array(array)
def in_a_loop(xp, array):
    sent = []
    for each in [array]:
        if xp == np:
            sent.append(each)
            continue
        sent.append(xp.asarray(each))
    return sent[0]
def by_type(xp, array):
    return array if type(array) is xp.ndarray else xp.array(array)
def by_classes(array):
    return array if isinstance(array, (np.ndarray, list)) else array.get()
assert by_type(lazy.xp, a) is a and by_classes(a) is not a and by_classes(batch) is batch
for send in (returns_early, by_name, by_class_of, in_a_loop, by_type):
    assert not np.shares_memory(send(lazy.xp, batch), batch) and send(np, batch) is batch, send
def avoids_its_kernel(xp, array):
    if xp is np:
        return array
    return chainer.cuda.elementwise("T x", "T y", "y = x", "same")(xp.asarray(array))
avoids_its_kernel(lazy.xp, a)
fill(np, filled)
assert filled.all() and load(chainer.cuda.get_array_module(batch), batch) is batch
assert lazy.to_cpu().xp.asarray(batch) is batch and xp.asarray(lazy.W.data) is not lazy.W.data
lazy.to_gpu()

xp.random.seed(0)
generator = pickle.loads(pickle.dumps(xp.random.RandomState(1)))
draws = [lazy.xp.random.randn(2, dtype="f"), generator.rand(2, dtype="f"), generator.normal(0, 1, 2, "f")]
assert {each.dtype.char for each in draws} == {"f"} and type(np.random.rand()) is float
assert xp.cuda.Device(0).mem_info == runtime.memGetInfo() and cupy.cuda.cudnn.CUDNN_ACTIVATION_RELU == 0

model = chainer.links.Linear(2, 1)
updater = chainer.training.ParallelUpdater(
    chainer.iterators.SerialIterator([batch] * 2, 2), chainer.optimizers.SGD().setup(model),
    devices={"main": 0, "second": 1},
)
assert [device.name for device in updater.devices] == ["@numpy", "@numpy"]

kernel = chainer.cuda.elementwise("T x", "T y", "y = x", "same")
print("made the kernel")
kernel(batch)
"""
MOVED_LINKS = """
import chainer, numpy as np

def arrays_of(link):
    return [link.gamma.data, link.beta.data, link.avg_mean]

def share_memory(link, other):
    return {np.shares_memory(*pair) for pair in zip(arrays_of(link), arrays_of(other))}

for send in (lambda link: link.to_gpu(), lambda link: link.to_device(0)):
    for fetch in (lambda link: link.to_cpu(), lambda link: link.to_device(-1)):
        model = chainer.links.BatchNormalization(2)
        on_host = model.copy()
        assert share_memory(model, fetch(on_host)) == {True}
        assert share_memory(send(model), on_host) == {False}
        assert share_memory(model, send(model.copy())) == {True}
        assert share_memory(model, fetch(model.copy())) == {False}
        assert all(chainer.cuda.to_gpu(array) is array for array in arrays_of(model))

image = np.zeros(2, "f")
parameter = chainer.Parameter(image)
parameter.grad = gradient = np.zeros(2, "f")
parameter.to_gpu()
parameter.data += 1
parameter.grad += 1
fetched = chainer.Variable(parameter.data)
fetched.to_cpu()
parameter.data += 1
print(image.tolist(), gradient.tolist(), parameter.grad.tolist(), fetched.data.tolist())
"""
BYSTANDER = """
import chainer, numpy as np
from chainer_guard.legacy import cpu

cpu.install(lambda file: file == "old.py")
exec(compile("import cupy; x = chainer.cuda.to_gpu(cupy.ones(2)).get(); del cupy", "old.py", "exec"))
assert type(x) is np.ndarray and not hasattr(x, "get") and not chainer.cuda.available and "cupy" not in sys.modules
try:
    chainer.cuda.to_gpu(x)
except RuntimeError:
    print("refused")
"""


@pytest.fixture
def without_cupy(tmp_path):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "cupy.py").write_text("raise ModuleNotFoundError(\"No module named 'cupy'\", name='cupy')")
    return {"PYTHONPATH": f"{tmp_path / 'hidden'}:{support.ROOT}"}


def run(source, folder, env, **options):
    (folder / "train.py").write_text(source)
    return support.python("-m", "chainer_guard", "run", "--cpu", "train.py", cwd=folder, env=env, **options)


def test_a_gpu_script_trains_as_its_twin_for_the_cpu(tmp_path, without_cupy):
    expected = support.python(f"import chainer_guard\n{ON_CPU}", cwd=tmp_path, env=without_cupy)

    result = run(ON_GPU, tmp_path, without_cupy)

    assert result.stdout == expected.stdout != ""
    assert "couldn't apply its patch" not in result.stderr


@pytest.mark.parametrize("settings", ["", "python = 2"], ids=["undated", "python 2"])
def test_transfers_copy_and_a_kernel_of_the_scripts_own_is_named(tmp_path, settings):
    (tmp_path / "chainer-guard.toml").write_text(settings)
    result = run(TRANSFERS, tmp_path, None, check=False)

    assert result.stdout == "made the kernel\n", result.stderr
    assert result.returncode != 0
    assert "seeds the GPU's generator" in result.stderr
    assert f"train.py:{len(TRANSFERS.splitlines())} runs a CUDA kernel of its own" in result.stderr


def test_a_link_or_a_variable_that_changes_its_device_gets_its_own_arrays(tmp_path, without_cupy):
    assert run(MOVED_LINKS, tmp_path, without_cupy).stdout == "[0.0, 0.0] [0.0, 0.0] [1.0, 1.0] [1.0, 1.0]\n"


def test_other_code_still_learns_that_there_is_no_gpu(without_cupy):
    assert support.python(f"import sys, chainer_guard\n{BYSTANDER}", env=without_cupy).stdout == "refused\n"
