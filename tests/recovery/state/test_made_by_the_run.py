"""Objects that the run makes or moves, and those of other libraries, come back as they were shared."""

import argparse
import copy
import functools
import logging
import optparse
import threading

from chainer_guard import CheckpointError
from chainer_guard.recovery.state.capture import capture
from chainer_guard.recovery.state.restore import put_back
from tests.recovery.state.restoring import Script, restarted

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest

X = np.arange(12, dtype="f").reshape(4, 3) / 10


def net(activation=F.relu):
    return chainer.Sequential(L.Linear(3, 4), activation, L.BatchNormalization(4), L.Linear(4, 1))


def learn(model, optimizer):
    optimizer.update(lambda: F.sum(model(X) ** 2))


def output(model):
    with chainer.using_config("train", False):
        return model(X).array.tobytes()


@pytest.mark.parametrize("best", [lambda model: None, lambda model: model, copy.deepcopy], ids=["none", "same", "copy"])
def test_a_copy_of_the_best_model(tmp_path, best):
    np.random.seed(0)  # With some weights every ReLU is off, and nothing is learnt.

    def make():
        decoy, model = net(F.tanh), net()
        return {"decoy": decoy, "best": best(model), "model": model, "adam": chainer.optimizers.Adam().setup(model)}

    def run(v):
        learn(v.model, v.adam)
        v.best, v.shared = copy.deepcopy(v.model), v.model.copy("share")
        learn(v.model, v.adam)

    then, now = restarted(tmp_path, make, run)
    assert output(now.best) == output(then.best) != output(then.model) == output(now.model)
    assert now.shared[0].W is not now.model[0].W and now.shared[0].W.array is now.model[0].W.array


def test_an_optimizer_that_the_run_makes_goes_on(tmp_path):
    def run(v):
        v.student = copy.deepcopy(v.model)
        v.optimizer = chainer.optimizers.MomentumSGD(0.1).setup(v.student)
        v.optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(0.1))
        learn(v.student, v.optimizer)

    then, now = restarted(tmp_path, lambda: {"model": net()}, run)
    for v in then, now:
        v.optimizer.lr /= 2
        learn(v.student, v.optimizer)
    assert output(now.student) == output(then.student)


class Box:
    def __init__(self, size):
        self.size, self.items, self.lock, self.read = size, [size], threading.Lock(), lambda: size

    def doubled(self):
        return 2 * self.size


def test_a_method_that_the_run_has_bound(tmp_path):
    def run(v):
        v.box.read = v.box.doubled
        v.box.size = 4

    _, now = restarted(tmp_path, lambda: {"box": Box(1)}, run)
    assert now.box.read() == 8 and now.box.read.__self__ is now.box


def test_objects_that_change_places_keep_what_cannot_be_saved(tmp_path):
    def run(v):
        v.one, v.other, v.alias, v.nested = v.other, v.one, copy.copy(v.alias), [[v.one]]
        v.alias.size = 9
        v.one.items.append(5)

    def make():
        first = Box(1)
        return {"alias": first, "one": first, "other": Box(2)}

    _, now = restarted(tmp_path, make, run)
    assert (now.one.read(), now.one.items, now.other.read(), now.other.size, now.alias.size) == (2, [2, 5], 1, 1, 9)
    assert now.nested[0][0] is now.other and now.alias.items is now.other.items


def test_modules_classes_and_dtypes_are_values(tmp_path):
    values = {"xp": np, "cls": Box, "link": L.Linear, "scalar": np.float32, "dtype": np.dtype("f")}
    _, now = restarted(tmp_path, lambda: {"xp": None}, lambda v: vars(v).update(values))
    assert vars(now) == values


def test_a_scaler_that_is_fitted_during_the_run(tmp_path):
    preprocessing = pytest.importorskip("sklearn.preprocessing")

    def run(v):
        v.scaler.partial_fit(X)
        v.made = preprocessing.MinMaxScaler().fit(X)

    then, now = restarted(tmp_path, lambda: {"scaler": preprocessing.StandardScaler()}, run)
    for v in then, now:
        v.scaler.partial_fit(X * 3)
    assert (
        now.made.transform(now.scaler.transform(X)).tobytes() == then.made.transform(then.scaler.transform(X)).tobytes()
    )


def test_a_logger_stays_as_the_script_makes_it(tmp_path):
    _, now = restarted(tmp_path, lambda: {"log": logging.Logger("a", 10)}, lambda v: v.log.setLevel(50))
    assert now.log.level == 10


def test_a_link_like_no_other_is_named(tmp_path):
    first = Script(model=net(), extra=None)
    first.v.extra = L.EmbedID(2, 2)
    notes = ["script/module/extra was made during the run and can't be rebuilt"]
    assert Script(model=net(), extra=None).load(first.save(tmp_path), notes=notes).extra is None


def test_a_secret_of_the_command_line_is_not_written(tmp_path, monkeypatch):
    def start(key):
        monkeypatch.setattr("sys.argv", ["train.py", "--api-key", key])
        return Script(args=argparse.Namespace(api_key=key), headers=[f"Bearer {key}"])

    path = start("first-key").save(tmp_path)
    assert b"first-key" not in path.read_bytes()
    now = start("second-key").load(path)
    assert (now.args.api_key, now.headers) == ("second-key", ["Bearer second-key"])


def test_a_layer_that_the_run_has_resized(tmp_path):
    first = Script(model=chainer.Chain(head=L.Linear(3, 2)))
    early = capture(first.roots(), first.setup)
    del first.v.model.head
    first.v.model.add_link("head", L.Linear(3, 5))
    path = first.save(tmp_path)
    now = Script(model=chainer.Chain(head=L.Linear(3, 2))).load(path)
    assert output(now.model.head) == output(first.v.model.head)
    with pytest.raises(CheckpointError, match="was saved as"):
        Script(model=chainer.Chain(head=L.Linear(3, 4))).load(path)
    put_back(early, first.roots(), first.setup)
    assert first.v.model.head.W.shape == (2, 3)


def test_attributes_of_a_parameter_are_saved_and_taken_back(tmp_path):
    first = Script(model=net())
    early = capture(first.roots(), first.setup)
    first.v.model[0].W.mask = X > 0.5
    path = first.save(tmp_path)
    assert np.array_equal(Script(model=net()).load(path).model[0].W.mask, X > 0.5)
    put_back(early, first.roots(), first.setup)
    assert not hasattr(first.v.model[0].W, "mask")


def scaling(factor):
    return lambda x, shift=factor: factor * x + shift


@pytest.mark.parametrize(
    "make",
    [lambda: scaling(3), lambda: functools.partial(np.clip, a_min=0.2, a_max=0.4), lambda: np.exp, lambda: np.max],
    ids=["lambda", "partial", "ufunc", "numpy"],
)
def test_a_function_that_the_run_has_assigned(tmp_path, make):
    first, now = restarted(tmp_path, lambda: {"apply": scaling(2)}, lambda v: setattr(v, "apply", make()))
    assert np.array_equal(now.apply(X), first.apply(X))


def test_a_lambda_is_not_cut_off_from_a_variable_that_will_change(tmp_path):
    first = Script(apply=abs)
    rate = 1
    first.v.apply = lambda: rate
    path = first.save(tmp_path)
    rate = 2
    Script(apply=abs).load(path, notes=["script/module/apply was made during the run and can't be rebuilt"])


def test_freezing_a_parameter_and_adding_a_function_are_saved_and_taken_back(tmp_path):
    first = Script(model=net())
    early = capture(first.roots(), first.setup)
    layers = list(first.v.model)
    first.v.model[0].W.node._requires_grad = False
    first.v.model.append(F.sigmoid)
    now = Script(model=net()).load(first.save(tmp_path))
    assert not now.model[0].W.node.requires_grad and now.model[-1] is F.sigmoid
    put_back(early, first.roots(), first.setup)
    assert first.v.model[0].W.node.requires_grad and list(first.v.model) == layers


class CountedIdentity(chainer.Function):
    calls = 0

    def forward(self, inputs):
        self.calls += 1
        return inputs

    def backward(self, inputs, gradients):
        return gradients


def test_gradients_that_gather_outside_the_optimizers(tmp_path):
    def make():
        return {"side": L.Bias(shape=(1,)), "shift": chainer.Variable(np.ones((2, 1), "f")), "f": CountedIdentity()}

    def run(v):
        v.side.cleargrads()
        F.sum(v.f(v.side(v.shift))).backward()

    _, now = restarted(tmp_path, make, run)
    assert (now.side.b.grad.tolist(), now.shift.grad.tolist(), now.f.calls) == ([2], [[1], [1]], 1)


def test_an_edit_of_the_order_of_a_sequential_takes_effect(tmp_path):
    path = Script(model=chainer.Sequential(F.relu, L.Linear(2, 2))).save(tmp_path)
    link = L.Linear(2, 2)
    assert list(Script(model=chainer.Sequential(link, F.relu)).load(path).model) == [link, F.relu]


def test_initializers_names_and_attributes_of_variables_are_saved_and_taken_back(tmp_path):
    def make():
        shared = chainer.initializers.Normal(0.1)
        layers = L.Linear(2, 2, initialW=shared), L.Linear(2, 2, initialW=shared), L.Linear(2, 2)
        return {"model": chainer.ChainList(*layers), "shift": chainer.Variable(X.copy())}

    def settings(v):
        return [link.W.initializer.scale for link in v.model], v.model[0].name, getattr(v.shift, "uses", 0)

    first = Script(**make())
    early = capture(first.roots(), first.setup)
    before = settings(first.v)
    first.v.model[0].W.initializer = chainer.initializers.Normal(0.5)
    first.v.model[2].W.initializer.scale = 3
    first.v.model[0].name = "frozen"
    first.v.shift.uses = 2
    assert settings(Script(**make()).load(first.save(tmp_path))) == ([0.5, 0.1, 3], "frozen", 2)
    put_back(early, first.roots(), first.setup)
    assert settings(first.v) == before


def test_a_reporter_keeps_its_observation_and_its_observers(tmp_path):
    def make():
        model = net()
        reporter = chainer.Reporter()
        reporter.add_observer("main", model)
        return {"model": model, "reporter": reporter, "passing": None}

    def run(v):
        v.reporter.report({"loss": 2}, v.model)
        v.passing = chainer.Reporter()

    _, now = restarted(tmp_path, make, run)
    now.reporter.report({"accuracy": 1}, now.model)
    assert now.reporter.observation == {"main/loss": 2, "main/accuracy": 1}


def test_the_scripts_instances_of_chainers_functions_and_hooks_keep_their_attributes(tmp_path):
    def make():
        return {"drop": F.noise.dropout.Dropout(0.1), "timer": chainer.function_hooks.TimerHook(), "last": None}

    def run(v):
        v.drop.dropout_ratio = 0.5
        with v.timer:
            v.drop.apply((X,))
            v.last = F.relu(chainer.Variable(X)).creator

    then, now = restarted(tmp_path, make, run)
    assert now.drop.dropout_ratio == 0.5
    assert now.drop.mask.tobytes() == then.drop.mask.tobytes()
    assert now.timer.call_history == then.timer.call_history != []


def test_an_initializer_that_an_earlier_release_left_out_is_no_edit(tmp_path):
    def make(init):
        model = net()
        model.init = init
        return Script(model=model)

    path = make(object()).save(tmp_path)  # It gives the node that an initializer had.
    restore = make(chainer.initializers.HeNormal()).plan(path)
    restore.apply()
    assert restore.edits.notes == {}


def test_distributions_and_the_options_of_optparse_are_saved(tmp_path):
    def normal(mean):
        return chainer.distributions.Normal(np.full(2, mean, "f"), np.ones(2, "f"))

    def make():
        return {"prior": normal(0), "posterior": normal(0), "options": optparse.Values({"rate": 1})}

    def run(v):
        v.prior.loc.array[...] += 1
        v.posterior = normal(2)
        v.options.rate = 3

    _, now = restarted(tmp_path, make, run)
    assert [now.prior.mean.array[0], now.posterior.mean.array[0], now.options.rate] == [1, 2, 3]
