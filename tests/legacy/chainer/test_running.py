"""What the old releases can't be asked: whom the repairs leave alone, what they say, and how old objects resume."""

import json

from chainer_guard.updaters import legacy
from tests import support

import chainer
import numpy
import pytest

LIBRARY = """
import chainer, chainer.functions as F, chainer.links as L, numpy as np

def observe():
    np.random.seed(0)
    x = chainer.Variable(np.ones((2, 3), "f"))
    chain = chainer.Chain(b=L.Linear(3, 2, True), a=L.LSTM(3, 2), norm=L.BatchNormalization(3), gru=L.GRU(3, 2))
    chain.add_link("conv", L.Convolution2D(1, 2, 2, initialW=chainer.initializers.GlorotNormal()))
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        outputs = [F.dropout(x), chain.norm(x), chain.gru(x)]
    iterator = chainer.iterators.SerialIterator(list(range(5)), 4)
    evaluator = chainer.training.extensions.Evaluator({}, chain, device=-1)
    return repr([
        [(name, each.array.tobytes()) for name, each in chain.namedparams()],
        [(y.array.tobytes(), y.creator) for y in outputs],
        len(x), len(F.split_axis(x, 1, 0)), [iterator.next() for _ in range(3)], evaluator.device,
    ])
"""
TABLE = """
from chainer_guard.legacy import rows
from chainer_guard.legacy.chainer import signatures, table
import importlib, inspect, pickle

for row in table.MODULES:
    if row.library == "chainer":
        importlib.import_module(row.name)
for row in table.NAMES:
    assert rows.load(row.target) is not None, row
for row in signatures.SIGNATURES:
    now = inspect.signature(inspect.unwrap(rows.load(row.target))).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in now.values())
    assert open_ended or set(row.rest) - row.removed <= set(now), row
from chainer.links.connection.linear import cuda, functools, operator
assert (cuda, functools, operator) == (chainer.cuda, sys.modules["functools"], sys.modules["operator"])
assert not hasattr(chainer.functions, "operator")
pickle.dumps(chainer.links.Classifier(chainer.links.MLPConvolution2D(1, (2,), 1)))
"""
OLD_HABITS = """
import numpy as np

stripes = np.uint8([[0, 255] * 3] * 6)
if chainer.links.model.vision.vgg.available:  # The oldest stack has no Pillow.
    for model in ("googlenet", "resnet", "vgg"):
        prepared = getattr(chainer.links.model.vision, model).prepare(stripes, (4, 4))
        assert len(set(prepared[0].ravel())) == 2, "the pixels were interpolated"
link = chainer.links.Linear(1, 1)
assert (repr(link._params), link._params + link._params[:1], link._params.index("b")) == ("['W', 'b']", list("WbW"), 1)
"""
ARRAYS_AS_BATCHES = """
rows = np.arange(6, dtype="f").reshape(3, 2)
for convert in (chainer.dataset.concat_examples, chainer.dataset.ConcatWithAsyncTransfer()):
    assert (convert(rows) == rows).all() and convert(np.zeros(1)).shape == (1,)
for batch in (rows, chainer.Variable(rows)):
    assert [each.array.tolist() for each in F.transpose_sequence(batch)] == rows.T.tolist()
    assert F.concat(batch, 0).shape == (6,)
assert F.transpose_sequence([]) == ()
"""
RESUMING = """
import glob, hashlib, os, signal, chainer, chainer.functions as F, numpy as np
from chainer import training
from tests import support

class Net(chainer.FunctionSet):
    def __init__(self):
        super().__init__(embed=F.Linear(3, 4, 0.5), lstm=chainer.links.LSTM(4, 4), norm=F.BatchNormalization(4))
        self.out = F.Linear(4, 1)
        self.memory = chainer.Variable(np.zeros((2, 4), "f"), volatile=True)
        self.mode, self.device = chainer.flag.OFF, -1

    def __call__(self, x, t):
        self.lstm.reset_state()
        h = self.norm(self.lstm(F.dropout(self.embed(x), train=True)), test=False)
        self.memory = F.tanh(self.memory + h.data)
        assert self.memory.volatile and self.memory.creator is None
        self.mode = chainer.flag.Flag(not self.mode)
        return F.mean_squared_error(self.out(h + self.memory.data * (self.mode == "on")), t)

class Signs(chainer.optimizer.GradientMethod):
    def __init__(self):
        self.rate = 0.01
    def init_state(self, param, state):
        state["sum"] = np.zeros_like(param.data)
    def update_one_cpu(self, param, state):
        state["sum"] += param.grad
        param.data -= self.rate * np.tanh(state["sum"])

class Updater(training.StandardUpdater):
    def update_core(self):
        if self.iteration == 2:  # No other save starts while the first is being written.
            support.wait_until(lambda: glob.glob(".chainer-guard/*/checkpoint-*.h5"), 30)
        if self.iteration == int(os.environ["KILL_AT"]) and not os.path.exists("killed"):
            support.wait_until(lambda: glob.glob(".chainer-guard/*/checkpoint-[1-9]*.h5"), 30)
            os.mknod("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        super().update_core()
        self.get_optimizer("part").update()

@training.make_extension((1, "epoch"), invoke_before_training=True)
def slow_down(trainer):
    whole.alpha *= 0.9

net, whole, part = Net(), chainer.optimizers.Adam(), Signs()
whole.setup(net)
part.setup(net.embed)
data = [(np.random.rand(3).astype("f"), np.random.rand(1).astype("f")) for _ in range(6)]
updater = Updater(chainer.iterators.SerialIterator(data, 2), {"main": whole, "part": part})
trainer = training.Trainer(updater, (4, "epoch"))
trainer.extend(slow_down)
trainer.run()
print(hashlib.sha1(b"".join(each.tobytes() for each in net.parameters)).hexdigest(), whole.alpha)
"""
ON_GPU = """
import pickle, chainer, chainer.functions as F, chainer.links as L, cupy.core, numpy as np
from chainer import cuda, training

cuda.init()
assert cuda.zeros(2).dtype == "f" and cuda.full_like(np.ones(2), 3).sum() == 6 and cupy.core.ndarray is cupy.ndarray
model = chainer.FunctionSet(linear=F.Linear(3, 2, 0.5), norm=F.BatchNormalization(2))
optimizer = chainer.optimizers.SGD()
optimizer.setup(model)

class Updater(training.StandardUpdater):
    def update_core(self):
        x = chainer.Variable(cuda.to_gpu(np.array(self.get_iterator("main").next()), self.device))
        optimizer.zero_grads()
        F.sum(model.norm(model.linear(x), test=False) ** 2 * x.data[:, :2]).backward()
        optimizer.clip_grads(0.01)
        assert self.device == 0 and abs(optimizer.compute_grads_norm() - 0.01) < 1e-6
        optimizer.update()

iterator = chainer.iterators.SerialIterator(np.random.rand(4, 3).astype("f"), 4)
training.Trainer(Updater(iterator, optimizer, device=0), (2, "iteration")).run()
model.add_param("late", (2,))
assert isinstance(model.late.data, cupy.ndarray) and not model._cpu and model._device_id == 0
assert pickle.loads(pickle.dumps(model)).xp is cupy
"""


def run(folder, source, *options, **env):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(source)
    result = support.python("-m", "chainer_guard", "run", *options, "train.py", cwd=folder, env=env)
    assert "couldn't apply its patch" not in result.stderr
    return result


def events(folder, name):
    (journal,) = folder.rglob("events.jsonl")
    return [entry for entry in map(json.loads, journal.read_text().splitlines()) if entry["event"] == name]


@pytest.fixture(scope="module")
def stock():
    return support.python(f"import chainer_guard\n{LIBRARY}\nprint(observe())\nassert not hasattr(F, 'Linear')").stdout


def test_a_library_keeps_its_meaning_beside_a_chainer_1_script(tmp_path, stock):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "chainercv.py").write_text(LIBRARY)
    source = f"import chainer, sys\nsys.path.append({str(tmp_path / 'site-packages')!r})\nimport chainercv\n"
    source += f"print(chainercv.observe())\n{TABLE}\n{OLD_HABITS}"
    assert run(tmp_path, source, "--chainer", "1.5").stdout == stock


def test_a_chainer_7_script_keeps_its_meaning_and_is_told_of_a_misplaced_wscale(tmp_path, stock):
    untouched = "assert not hasattr(F.relu, '__wrapped__') and not hasattr(chainer.Variable.__init__, '__wrapped__')"
    result = run(tmp_path, f"{LIBRARY}\nprint(observe())\n{untouched}\n{ARRAYS_AS_BATCHES}\nL.Linear(*[3, 2, 0.5])")
    assert result.stdout == stock
    assert "Running this as" not in result.stderr
    assert ["--chainer 1" in entry["message"] for entry in events(tmp_path, "warning")] == [True]


@pytest.mark.slow
def test_chainer_1s_objects_resume_exactly(tmp_path):
    options = ("--seed", "3", "--every", "0.001")
    unfaulted = run(tmp_path / "unfaulted", RESUMING, *options, KILL_AT=-1)
    killed = run(tmp_path / "killed", RESUMING, *options, KILL_AT=7)
    assert killed.stdout == unfaulted.stdout
    assert "Chainer 1 " in killed.stderr
    assert [entry["iteration"] > 0 for entry in events(tmp_path / "killed", "resume")] == [True]
    assert not events(tmp_path / "killed", "inexact")


@pytest.mark.gpu
@pytest.mark.slow
def test_a_chainer_1_script_trains_on_a_gpu(tmp_path):
    assert "Chainer 1 " in run(tmp_path, ON_GPU).stderr


def test_a_script_may_swap_the_parallel_updaters_iterators():
    link, optimizer = chainer.links.Linear(1, 1), chainer.optimizers.SGD()
    first, second = (chainer.iterators.SerialIterator(numpy.ones((2, 1), "f"), 1) for _ in range(2))
    updater = legacy.MultiprocessParallelUpdater([first], optimizer.setup(link))
    updater.loss_func = lambda x: chainer.functions.sum(link(x))
    updater._mpu_iterators = [second]
    updater.update()
    assert (first.current_position, second.current_position) == (0, 1)


SHUFFLING = """
import ctypes, glob, os, signal, chainer, numpy as np
from chainer import training
from tests import support

class Updater(training.StandardUpdater):
    def update_core(self):
        if self.iteration == 2:  # No other save starts while the first is being written.
            support.wait_until(lambda: glob.glob(".chainer-guard/*/checkpoint-*.h5"), 30)
        if self.iteration == int(os.environ["KILL_AT"]) and not os.path.exists(os.environ["MARK"]):
            support.wait_until(lambda: glob.glob(".chainer-guard/*/checkpoint-[1-9]*.h5"), 30)
            ctypes.CDLL(None).mkdir(os.environ["MARK"].encode(), 0o700)
            os.kill(os.getpid(), signal.SIGKILL)
        batches = [self.get_iterator(name).next() for name in ("main", "workers")]
        self.get_optimizer("main").update(lambda: chainer.functions.sum(model(np.float32(batches)) ** 2))

model = chainer.links.Linear(2, 1)
noisy = chainer.datasets.TransformDataset(list(range(5)), lambda index: index + np.random.rand())
iterators = {
    "main": chainer.iterators.SerialIterator(noisy, 2),
    "workers": chainer.iterators.MultiprocessIterator(list(range(5)), 2, n_processes=1),
}
training.Trainer(Updater(iterators, chainer.optimizers.Adam().setup(model)), (14, "iteration")).run()
print([each.array.tobytes() for each in model.params()])
"""


@pytest.mark.slow
def test_chainer_4s_shuffles_resume_exactly_and_its_order_of_parameters_is_said(tmp_path):
    options = ("--chainer", "4", "--python", "2", "--seed", "3", "--every", "0.001")

    unfaulted = run(tmp_path / "unfaulted", SHUFFLING, *options, KILL_AT=-1, MARK=tmp_path / "mark")
    killed = run(tmp_path / "killed", SHUFFLING, *options, KILL_AT=8, MARK=tmp_path / "mark")

    assert killed.stdout == unfaulted.stdout != ""
    assert [entry["iteration"] > 0 for entry in events(tmp_path / "killed", "resume")] == [True]
    assert "calls params(), which now goes by the names' alphabetical order" in unfaulted.stderr
    assert "another random order" not in unfaulted.stderr
