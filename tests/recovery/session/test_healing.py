"""Faults that need no restart."""

import json
import re
import signal
import sys

import chainer_guard
from chainer_guard import GuardedUpdater, GuardError
from chainer_guard.recovery.checkpoint.schedule import Schedule
from tests import runs, support

import chainer
import numpy as np
import pytest


def stock(tmp_path, **options):
    return runs.train(tmp_path / "stock", updater="stock", guard=False, **options)


def actions(out):
    return [event["action"] for event in runs.events(out, "fault")]


@pytest.mark.parametrize(
    ("model", "phase", "fault"),
    [
        ("lazy", "backward", "memory"),
        ("accumulating", "backward", "memory"),
        ("lstm", "optimizer", "memory"),
        ("normalised", "evaluation", "memory"),
        ("plain", "extension", "memory"),
        ("normalised", "forward", "nan"),
        ("spectral", "backward", "nan"),
        ("accumulating", "backward", "nan"),
        ("gan", "after optimizer", "memory"),
    ],
)
def test_a_passing_fault_changes_nothing(tmp_path, model, phase, fault):
    healed = runs.train(tmp_path, (phase, 4, fault), model=model, shift="step")
    assert actions(tmp_path) == ["retry"]
    assert healed == stock(tmp_path, model=model, shift="step")


@pytest.mark.parametrize(
    "fault",
    [("backward", 4, "memory"), ("optimizer", 4, "memory"), ("backward", 4, "nan"), ("evaluation", 4, "memory")],
)
def test_a_trainer_without_the_guard_heals_too_and_gets_no_file(tmp_path, fault):
    healed = runs.train(tmp_path / "plain", fault, guard=False)
    assert runs.Fault.fired
    assert healed == stock(tmp_path)
    assert [path.name for path in (tmp_path / "plain").iterdir()] == ["log"]


def test_redone_steps_print_no_row_twice(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("chainer_guard.recovery.checkpoint.schedule._LEAST_SECONDS", 3600)
    runs.Fault.arm("forward", 11, "memory")
    trainer = runs.build(tmp_path)
    trainer.extend(chainer.training.extensions.PrintReport(["iteration"], out=sys.__stdout__))
    trainer.run()
    assert re.findall(r"(\d+) +\n", capfd.readouterr().out) == ["5", "10"]
    assert runs.events(tmp_path, "recovery")[-1]["iteration"] == 0


def test_a_progress_bar_survives_a_return_to_before_its_first_update(tmp_path, monkeypatch):
    monkeypatch.setattr("chainer_guard.recovery.checkpoint.schedule._LEAST_SECONDS", 3600)
    runs.Fault.arm("forward", 11, "memory")
    trainer = runs.build(tmp_path)
    trainer.extend(chainer.training.extensions.ProgressBar(update_interval=5))
    trainer.run()
    assert actions(tmp_path) == ["retry"]


def test_frequent_faults_bring_snapshots_closer():
    schedule = Schedule(budget=0.01, save_seconds=None, now=0)
    for second in range(5):
        schedule.took(second, second + 0.1, saved=False)
    assert not schedule.snapshot_due(13)
    for second in (5, 10, 15, 20):
        schedule.lost_work(second)
    schedule.took(19.9, 20, saved=False)
    assert not schedule.snapshot_due(20.9) and schedule.snapshot_due(21.1)  # The square root of 2 * 0.1 * 5.


limit = support.outside_the_run(room=99, sizes=None)


class Small(chainer.Chain):
    """Runs out of memory on more than `room` samples."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.layer = chainer.links.Linear(6, 3, initialW=np.arange(18, dtype="f").reshape(3, 6) / 20)

    def forward(self, x):
        limit.sizes.append(len(x))
        np.empty(1 << 60 if len(x) > limit.room else 1, "B")
        return self.layer(x)


def small_run(out, room, steps):
    runs.Fault.arm()
    limit.room, limit.sizes = room, []
    source = np.random.RandomState(0)
    data = chainer.datasets.TupleDataset(source.randn(7, 6).astype("f"), source.randint(3, size=7).astype("i"))
    optimizer = chainer.optimizers.SGD(0.1).setup(chainer.links.Classifier(Small()))
    optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(0.1))
    updater = GuardedUpdater(chainer.iterators.SerialIterator(data, 7, shuffle=False), optimizer)
    trainer = chainer_guard.guard(chainer.training.Trainer(updater, (steps, "iteration"), out=str(out)))
    trainer.extend(chainer.training.extensions.LogReport())
    return trainer


def test_a_split_step_matches_the_whole_one(tmp_path):
    whole = small_run(tmp_path / "whole", 99, 3)
    whole.run()
    split = small_run(tmp_path, 3, 3)
    split.run()
    assert actions(tmp_path) == ["retry", "split the batch in 2", "split the batch in 4"]
    assert limit.sizes[-4:] == [2, 2, 2, 1]
    assert "BatchNormalization" in runs.events(tmp_path, "inexact")[0]["message"]
    first, second = (trainer.updater.get_optimizer("main") for trainer in (whole, split))
    assert second.t == 3
    np.testing.assert_allclose(second.target.predictor.layer.W.array, first.target.predictor.layer.W.array, atol=1e-6)
    losses = [[entry["main/loss"] for entry in each.get_extension("LogReport").log] for each in (whole, split)]
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_the_split_is_remembered_and_the_whole_batch_tried_later(tmp_path):
    first = small_run(tmp_path, 4, 400)
    first.extend(lambda _: 1 / 0, name="crash", trigger=(150, "iteration"))
    with pytest.raises(ZeroDivisionError):
        first.run()
    assert limit.sizes.count(7) == 3  # Twice at first, and once at step 100.
    small_run(tmp_path, 99, 302).run()
    assert limit.sizes == [4, 3] * 150 + [7, 7]


def test_one_sample_that_does_not_fit_stops_with_the_users_own_error(tmp_path, capsys):
    with pytest.raises(MemoryError):
        small_run(tmp_path, 0, 3).run()
    assert "not even one sample fits" in capsys.readouterr().err


def test_a_custom_step_is_retried_and_then_stops(tmp_path, capsys):
    runs.crash(tmp_path, ("forward", 4, "memory", -1), MemoryError, model="accumulating")
    assert runs.Fault.fired == 2
    assert "custom update_core can't be split" in capsys.readouterr().err
    assert runs.train(tmp_path, model="accumulating") == stock(tmp_path, model="accumulating")


def test_recurrent_state_is_not_split(tmp_path):
    assert "carries state" in str(runs.crash(tmp_path, ("forward", 4, "memory", 2), GuardError, model="lstm"))
    assert runs.train(tmp_path, model="lstm") == stock(tmp_path, model="lstm")


@pytest.mark.parametrize("iterator", ["stock", "guarded"])
def test_evaluation_goes_on_in_smaller_batches(tmp_path, iterator):
    healed = runs.train(tmp_path, ("evaluation", 4, "memory", 2), iterator=iterator)
    assert actions(tmp_path) == ["retry", "evaluate in batches of 2"]
    assert all("validation/main/loss" in entry for entry in json.loads(healed["log"]))
    assert runs.events(tmp_path, "inexact")


@pytest.mark.parametrize(("model", "iterator"), [("normalised", "stock"), ("lstm", "guarded"), ("gan", "stock")])
def test_a_batch_with_nan_is_skipped_and_named(tmp_path, model, iterator):
    assert runs.train(tmp_path, poisoned=[5], model=model, iterator=iterator)["iteration"] == 12
    skipped = runs.events(tmp_path, "skipped")
    assert len(skipped) in (3, 4)
    assert all(5 in event["samples"] and len(event["samples"]) == 4 for event in skipped)
    assert "first in the input of" in skipped[0]["message"]
    assert runs.saved_iterations(tmp_path) == [12]
    assert model == "gan" or runs.Fault.updater.get_optimizer("main").epoch == 3


def test_a_nan_that_never_reaches_the_loss_is_found_and_skipped_without_a_false_alarm(tmp_path):
    runs.Fault.arm()
    trainer = runs.build(tmp_path, model="plain")
    optimizer = trainer.updater.get_optimizer("main")
    with optimizer.target.init_scope():
        optimizer.target.unused = chainer.Parameter(np.zeros(2, "f"))
    optimizer.target.unused.update_rule = optimizer.create_update_rule()
    del trainer._extensions["Wanderer"], trainer._extensions["validation"]

    def spoil(optimizer):
        if trainer.updater.iteration == 1:
            optimizer.target.unused.grad[0] = np.nan

    optimizer.add_hook(spoil)
    trainer.run()
    assert (optimizer.t, optimizer.target.unused.array.tolist()) == (runs.STEPS - 1, [0, 0])
    assert [event["reason"] for event in runs.events(tmp_path, "inexact")] == ["skipped-batch"]


def test_nan_that_keeps_coming_stops_with_the_layer(tmp_path):
    error = runs.crash(tmp_path, ("forward", 4, "nan", -1), GuardError, guard={"every": (2, "iteration")})
    assert error.kind == "non-finite"
    assert "the input of /predictor/last (Linear)" in str(error)
    assert runs.saved_iterations(tmp_path) == [2, 4]
    assert runs.train(tmp_path) == stock(tmp_path)


def test_a_corrupted_weight_is_rolled_back(tmp_path):
    def corrupt():
        runs.Fault.updater.get_optimizer("main").target.predictor.last.W.array[0] = np.nan

    assert runs.train(tmp_path, ("after optimizer", 2, corrupt)) == stock(tmp_path)
    assert actions(tmp_path) == ["retry"]


def test_with_no_snapshot_a_fault_stops_the_run(tmp_path):
    def spoil_every_snapshot(trainer):
        trainer.updater.get_optimizer("main").target.predictor.never_used.b.array[0] = np.nan

    runs.Fault.arm("optimizer", 3, "memory")
    trainer = runs.build(tmp_path, model="lazy", heal=["out-of-memory"])
    trainer.extend(spoil_every_snapshot, call_before_training=True)
    with pytest.raises(MemoryError):
        trainer.run()
    assert runs.Fault.fired and "retry" not in actions(tmp_path)


def test_nan_in_a_later_optimizer_is_rolled_back_and_skipped(tmp_path):
    runs.Fault.arm()
    trainer = runs.build(tmp_path, model="gan")

    def spoil(optimizer):
        if trainer.updater.iteration == 5:
            optimizer.target.last.W.grad[0] = np.inf

    trainer.updater.get_optimizer("maker").add_hook(spoil)
    trainer.run()
    assert [optimizer.t for optimizer in trainer.updater.get_all_optimizers().values()] == [11, 11]


@pytest.mark.filterwarnings("ignore:Non finite number")
def test_an_overflow_under_dynamic_loss_scaling_is_no_fault(tmp_path):
    runs.train(tmp_path, ("backward", 4, "nan"), model="float16")
    assert runs.Fault.fired == 1
    assert not actions(tmp_path)


def test_healing_can_be_switched_off(tmp_path, monkeypatch):
    runs.crash(tmp_path / "a", ("forward", 4, "memory"), MemoryError, heal=["cuda", "non-finite"], guard=False)
    monkeypatch.setenv("CHAINER_GUARD_HEAL", "none")
    assert "NaN" in runs.train(tmp_path / "b", ("forward", 4, "nan"), guard=False)["log"]


@pytest.mark.gpu
@pytest.mark.parametrize(("point", "code"), [("cublas", 13), ("launch", 999), ("memcpy", 999)])
def test_a_cuda_error_over_a_live_context_is_retried_exactly(tmp_path, cudasim, point, code):
    healed = runs.train(tmp_path, ("forward", 4, lambda: cudasim.fail(point, code)), device=0)
    assert actions(tmp_path) == ["retry"]
    assert healed == runs.train(tmp_path / "whole", device=0)


@pytest.mark.gpu
def test_a_dead_context_is_resumed_from_memory(tmp_path, cudasim):
    dying = "import sys, cudasim; from tests import runs\n"
    dying += "runs.train(sys.argv[1], ('forward', 6, lambda: cudasim.fail('cublas', 13, sticky=True)), device=0)"
    assert support.python(dying, tmp_path, check=False).returncode == 1
    assert [event["kind"] for event in runs.events(tmp_path, "fault")] == ["dead-context"]
    assert runs.saved_iterations(tmp_path)
    assert runs.train(tmp_path, device=0) == runs.train(tmp_path / "whole", device=0)


@pytest.mark.gpu
def test_a_passing_nan_on_a_gpu_is_one_fault(tmp_path):
    runs.train(tmp_path, ("backward", 4, "nan"), device=0)
    assert actions(tmp_path) == ["retry"]


@pytest.mark.gpu
def test_gpu_random_numbers_differ_between_steps_and_follow_the_scripts_seed(tmp_path):
    def draws(seed):
        found = []
        draw = lambda: found.append(tuple(chainer.cuda.cupy.random.rand(3).tolist()))  # noqa: E731
        runs.train(tmp_path, ("forward", 0, draw, -1), device=0, seed=seed, guard=False)
        return found

    assert draws(0) == draws(0)
    assert len({*draws(0), *draws(1)}) == 2 * runs.STEPS


VOXRESNET = """
import json, sys, chainer_guard, chainer, numpy as np
from chainer_guard import models
np.random.seed(0)
labels = np.random.randint(3, size=(8, 1, 1, 1)).astype("i") * np.ones((8, 8, 8), "i")
labels[:, :4] = 0
data = chainer.datasets.TupleDataset(labels[:, None].astype("f"), labels)
optimizer = chainer.optimizers.Adam(0.02).setup(models.VoxResNetLoss(models.VoxResNet(3, width=4)))
updater = chainer_guard.GuardedUpdater(chainer_guard.iterators.SerialIterator(data, 8), optimizer, device=0)
losses = []
def evaluate(trainer):
    with chainer.no_backprop_mode():
        losses.append(float(optimizer.target(*updater.converter(data[:1], updater.device)).array))
trainer = chainer.training.Trainer(updater, (3, "iteration"), out=sys.argv[1])
trainer.extend(evaluate)
trainer.run()
print(json.dumps(losses))
"""


@pytest.mark.gpu
@pytest.mark.slow
def test_voxresnet_trains_on_a_gpu_too_small_for_its_batch(tmp_path, cudasim):
    done = support.python(VOXRESNET, tmp_path, env={"CUDASIM_GPUS": "3", "CUDASIM_CUDNN": 0, "CUDASIM_CONTEXTS": 0})
    assert "split the batch" in done.stderr
    losses = json.loads(done.stdout)
    assert losses[-1] < losses[0]


def test_a_roll_back_is_journalled_once(tmp_path):
    runs.train(tmp_path, ("optimizer", 4, "memory"))
    assert runs.Fault.fired
    assert [event["action"] for event in runs.events(tmp_path, "recovery")] == ["retry", "roll-back"]


@pytest.mark.parametrize("phase", ["backward", "optimizer"])
def test_healing_reaches_through_an_update_of_the_users(tmp_path, phase):
    def train(out, *fault):
        runs.Fault.arm(*fault)
        trainer = runs.build(out)

        class Careful(GuardedUpdater):
            def update(self):
                self.noise = np.random.rand()
                try:
                    super().update()
                except Exception:
                    pytest.fail("a fault that heals is not the script's to see")

        trainer.updater.__class__ = Careful
        trainer.run()
        return runs.outcome(trainer)

    assert train(tmp_path, phase, 4, "memory") == train(tmp_path / "unfaulted")
    assert actions(tmp_path) == ["retry"]


def test_a_step_that_an_extension_takes_heals(tmp_path):
    def train(out, *fault):
        runs.Fault.arm(*fault)
        trainer = runs.build(out)
        once = chainer.training.triggers.ManualScheduleTrigger(4, "iteration")
        trainer.extend(lambda _: trainer.updater.update(), name="extra", trigger=once)
        trainer.run()
        return runs.outcome(trainer)

    assert train(tmp_path, "forward", 4, "memory") == train(tmp_path / "unfaulted")
    assert actions(tmp_path) == ["retry"]


def test_a_nan_loss_with_finite_gradients_is_trained_on(tmp_path):
    def train(out, **options):
        runs.Fault.arm()
        trainer = runs.build(out, model="plain", **options)
        classifier = trainer.updater.get_optimizer("main").target
        classifier.lossfun = lambda y, t: chainer.functions.softmax_cross_entropy(y, t) + np.float32("nan")
        trainer.run()
        return runs.outcome(trainer)

    assert train(tmp_path) == train(tmp_path / "stock", updater="stock", guard=False)
    assert len(runs.events(tmp_path, "warning")) == 1 and not actions(tmp_path)


@pytest.mark.parametrize(("beside", "saved"), [(0.5, [12]), (1e30, [0]), (np.nan, [0])])
def test_a_weight_that_is_set_to_infinity_is_saved(tmp_path, beside, saved):
    def close_gate(_):
        gate[:] = -np.inf, beside

    runs.Fault.arm()
    trainer = runs.build(tmp_path, model="lazy", heal=False)
    gate = trainer.updater.get_optimizer("main").target.predictor.never_used.b.array
    trainer.extend(close_gate)
    trainer.run()
    assert runs.saved_iterations(tmp_path) == saved


def test_a_large_persistent_is_rolled_back_even_if_it_changes_late(tmp_path):
    def train(out, *fault):
        runs.Fault.arm(*fault)
        trainer = runs.build(out, model="plain")
        net = trainer.updater.get_optimizer("main").target.predictor
        net.add_persistent("table", np.zeros(1 << 20, "f"))
        net.first.add_hook(Counting(net.table))
        trainer.run()
        return net.table[12345], runs.outcome(trainer)

    class Counting(chainer.LinkHook):
        def __init__(self, table):
            self.write = lambda: np.add.at(table, 12345, runs.Fault.updater.iteration >= 6)

        def forward_preprocess(self, _):
            self.write()

    assert train(tmp_path / "early", "backward", 3, "memory") == train(tmp_path / "unfaulted")
    assert train(tmp_path / "late", "backward", 8, "memory") == train(tmp_path / "unfaulted again")
    assert (actions(tmp_path / "early"), actions(tmp_path / "late")) == (["retry"], ["retry"])


@pytest.mark.parametrize("step", [0, 5])
def test_a_variable_that_steps_change_is_rolled_back_even_if_only_the_failed_step_changed_it(tmp_path, step):
    def train(out, *fault):
        calls = errors = 0

        def loss(y, t):
            nonlocal calls, errors
            calls += chainer.config.train
            try:
                runs.Fault.at("loss")
            except MemoryError:
                errors += 1
                raise
            return chainer.functions.softmax_cross_entropy(y, t) / calls

        runs.Fault.arm(*fault)
        trainer = runs.build(out, model="plain")
        trainer.updater.get_optimizer("main").target.lossfun = loss
        trainer.run()
        return runs.outcome(trainer), errors

    assert train(tmp_path, "loss", step, "memory") == train(tmp_path / "unfaulted")


@pytest.mark.parametrize("iteration", [1, 2])
def test_nan_that_is_gathered_before_the_first_update_stays_out_of_snapshots(tmp_path, monkeypatch, iteration):
    monkeypatch.setattr("chainer_guard.recovery.checkpoint.schedule.Schedule.snapshot_due", lambda *_: True)
    healed = runs.train(tmp_path, ("backward", iteration, "nan"), model="accumulating")
    assert actions(tmp_path) == ["retry"]
    assert healed == stock(tmp_path, model="accumulating")


@pytest.mark.parametrize(
    ("bad_steps", "fault"), [({1, 5}, ()), (set(range(3, 12)), ()), ({1, 5, 6, 10}, ("backward", 9, "nan"))]
)
def test_an_updater_that_skips_its_own_update_is_left_alone(tmp_path, bad_steps, fault):
    def train(out, *fault, **options):
        runs.Fault.arm(*fault)
        trainer = runs.build(out, model="plain", **options)
        skipped = []

        class Wary(type(trainer.updater)):
            def update_core(self):
                optimizer = self.get_optimizer("main")
                loss = optimizer.target(*self.converter(self.get_iterator("main").next()))
                if self.iteration in bad_steps:
                    loss *= np.float32("nan")
                optimizer.target.cleargrads()
                loss.backward()
                if np.isfinite(loss.array):
                    optimizer.update()
                else:
                    skipped.append(self.iteration)

        trainer.updater.__class__ = Wary
        trainer.run()
        assert set(skipped) == bad_steps
        return runs.outcome(trainer)

    assert train(tmp_path, *fault) == train(tmp_path / "stock", updater="stock", guard=False)
    assert actions(tmp_path) == (["retry"] if fault else [])
    assert not runs.events(tmp_path, "warning") + runs.events(tmp_path, "inexact")
    assert runs.saved_iterations(tmp_path)[-1] == 12


def test_a_stop_waits_for_the_next_step_to_clear_unused_nan(tmp_path):
    runs.Fault.arm()
    trainer = runs.build(tmp_path, model="plain")

    class Interrupted(type(trainer.updater)):
        def update_core(self):
            if self.iteration != 5:
                super().update_core()
                return
            for param in self.get_optimizer("main").target.params():
                param.grad = np.full_like(param.array, np.nan)
            signal.raise_signal(signal.SIGINT)

    trainer.updater.__class__ = Interrupted
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert runs.saved_iterations(tmp_path)[-1] == 7
