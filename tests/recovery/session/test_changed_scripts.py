"""A run started again after it finished, after an edit, or from another file."""

import pickle
import shutil
import zipfile

import chainer_guard
from chainer_guard import CheckpointError, GuardError
from tests import runs, support

import chainer
import numpy as np
import pytest
from chainer.training import extensions


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    out = tmp_path_factory.mktemp("crashed")
    runs.crash(out, ("forward", 7))
    return out


@pytest.fixture
def out(crashed_once, tmp_path):
    runs.Fault.arm()
    return shutil.copytree(crashed_once, tmp_path / "out")


def said(out, event):
    return " ".join(each["message"] for each in runs.events(out, event))


def test_more_steps_go_on_exactly(out, tmp_path):
    assert runs.train(out, steps=17) == runs.train(tmp_path / "stock", steps=17, guard=False)
    assert "trigger/training/period was 12 and is now 17" in said(out, "changed")


def test_fewer_steps_than_are_done_stop_at_once(out):
    assert runs.train(out, steps=5)["iteration"] == 7


def test_a_stop_trigger_whose_period_is_not_its_length_goes_on(tmp_path):
    class Until(chainer.training.triggers.IntervalTrigger):
        def __call__(self, trainer):
            return super().__call__(trainer) and trainer.updater.iteration >= 12

    def train(*fault):
        runs.Fault.arm(*fault)
        trainer = runs.build(tmp_path)
        trainer.stop_trigger = Until(2, "iteration")
        trainer.run()
        return trainer.updater.iteration

    with pytest.raises(runs.Injected):
        train("forward", 7)
    assert train() == 12
    assert runs.events(tmp_path, "resume")


def test_a_changed_learning_rate_and_dropout_are_used_and_named(out):
    runs.train(out, rate=0.5, dropout=0.1)
    optimizer = runs.Fault.updater.get_optimizer("main")
    assert (optimizer.lr, optimizer.target.predictor.dropout) == (0.5, 0.1)
    assert "lr was 0.01 and is now 0.5" in said(out, "changed")


def test_a_changed_learning_rate_keeps_its_schedule(tmp_path):
    runs.crash(tmp_path, ("forward", 7), shift="exponential")
    runs.train(tmp_path, shift="exponential", rate=0.5, steps=7)
    assert runs.Fault.updater.get_optimizer("main").lr == pytest.approx(0.5 * 0.9**7)
    assert "now starts at 0.5" in said(tmp_path, "changed")


def test_another_extension_and_hook_join_in(out):
    trainer, calls = runs.build(out), []
    trainer.extend(lambda trainer: calls.append(trainer.updater.iteration), name="late", priority=-(10**9))
    trainer.updater.get_optimizer("main").add_hook(lambda _: calls.append("hook"), name="added")
    trainer.run()
    assert calls[:2] == ["hook", 8]
    assert "extension/late is new" in said(out, "changed")


def test_a_grown_dataset_goes_on_with_a_warning(out):
    assert runs.train(out, length=28)["iteration"] == 12
    assert runs.Fault.updater.epoch == 2
    assert "had 14 samples and now has 28" in said(out, "inexact")


def test_an_unseeded_split_is_noticed(tmp_path):
    def trainer():
        trainer = runs.build(tmp_path)
        iterator = trainer.updater.get_iterator("main")
        iterator.dataset, _ = chainer.datasets.split_dataset_random(runs.Data(40, "f", 1), 14)
        return trainer

    runs.Fault.arm("forward", 3)
    with pytest.raises(runs.Injected):
        trainer().run()
    trainer().run()
    assert "unseeded split" in said(tmp_path, "inexact")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 7}, r"first/W was saved as float32 \(5, 6\) and is now float32 \(7, 6\)"),
        ({"model": "plain"}, "middle is only in the checkpoint"),
        ({"model": "lazy", "width": 7}, "never_used is only in the script"),
        ({"optimizer": "Adam"}, "MomentumSGDRule and is now a AdamRule"),
    ],
)
def test_a_changed_model_is_refused_and_nothing_is_touched(out, change, message):
    trainer = runs.build(out, **change)
    before = runs.outcome(trainer)
    with pytest.raises(CheckpointError, match=f"(?s){message}.*resume=False"):
        trainer.run()
    assert runs.outcome(trainer) == before
    assert runs.saved_iterations(out) == [7]


def test_a_lazy_layer_of_another_size_is_refused(tmp_path):
    runs.crash(tmp_path, ("forward", 2), model="lazy")
    with pytest.raises(CheckpointError, match="out_size was 5 and is now 7"):
        runs.train(tmp_path, model="lazy", width=7)


def test_resume_false_starts_from_zero_and_destroys_nothing(out):
    runs.train(out, guard={"resume": False})
    assert not runs.events(out, "resume")
    assert (out / "guard/replaced-1/checkpoint-7.h5").exists()


def test_a_path_in_the_runs_own_directory_is_saved_again_at_once(out):
    def look():
        support.wait_until((out / "guard/checkpoint-7.h5").exists, 30)

    runs.train(out, ("forward", 9, look), guard={"resume": out / "guard/checkpoint-7.h5"})
    assert runs.Fault.fired and (out / "guard/replaced-1/checkpoint-7.h5").exists()


def test_a_refused_path_leaves_the_unfinished_run_in_place(out, tmp_path):
    runs.train(tmp_path / "other", width=7, steps=1)
    with pytest.raises(CheckpointError, match="doesn't fit"):
        runs.train(out, guard={"resume": tmp_path / "other"})
    runs.train(out)
    assert [event["iteration"] for event in runs.events(out, "resume")] == [7]


def test_a_finished_run_goes_on_from_a_path_and_that_run_resumes_too(tmp_path):
    runs.train(tmp_path / "first")
    longer = {"steps": 20, "guard": {"resume": tmp_path / "first/guard/checkpoint-12.h5"}}
    runs.crash(tmp_path / "second", ("forward", 15), **longer)
    assert runs.train(tmp_path / "second", **longer) == runs.train(tmp_path / "stock", steps=20, guard=False)
    assert [event["iteration"] for event in runs.events(tmp_path / "second", "resume")] == [12, 15]


TWO_STAGES = """
import sys
from tests import runs
first = runs.train(sys.argv[1])
print("trained", runs.Fault.updater.iteration, first["bytes"])
print("trained", runs.train(sys.argv[1], ("forward", 3) if sys.argv[2] == "in training" else (), seed=1)["bytes"])
assert sys.argv[2] != "after training"
"""


@pytest.mark.parametrize("moment", ["in training", "after training"])
@pytest.mark.slow
def test_finished_trainers_are_restored_until_the_script_has_ended(tmp_path, moment):
    assert support.python(TWO_STAGES, tmp_path, moment, check=False).returncode == 1
    again = support.python(TWO_STAGES, tmp_path, "never")
    assert again.stderr.count("restored the finished") == (1 if moment == "in training" else 2)
    afresh = support.python(TWO_STAGES, tmp_path, "never")
    assert "resumed" not in afresh.stderr
    assert "restored" not in afresh.stderr
    assert afresh.stdout == again.stdout
    assert (tmp_path / "guard/finished-1/checkpoint-12.h5").exists()


KILLED_IN_THE_SECOND_STAGE = """
import os, signal, sys
from tests import runs
runs.train(sys.argv[1])
second = runs.build(sys.argv[1], seed=1)
if sys.argv[2] == "killed":
    second.extend(lambda _: os.kill(os.getpid(), signal.SIGKILL), name="kill", call_before_training=True)
second.run()
"""


@pytest.mark.slow
def test_a_kill_before_a_later_trainers_first_checkpoint_repeats_no_finished_training(tmp_path):
    assert support.python(KILLED_IN_THE_SECOND_STAGE, tmp_path, "killed", check=False).returncode == -9
    assert not list(tmp_path.glob("guard/trainer-2/checkpoint-*"))
    again = support.python(KILLED_IN_THE_SECOND_STAGE, tmp_path, "never")
    assert again.stderr.count("restored the finished") == 1
    assert "an earlier process ended" in again.stderr
    assert not list(tmp_path.rglob(".running-*")) + list(tmp_path.rglob("finished-*"))


def autoloading(out, *fault, shift="exponential", **options):
    runs.Fault.arm(*fault)
    trainer = runs.build(out, shift=shift, **options)
    trainer.extend(extensions.snapshot(autoload=True), trigger=(3, "iteration"))
    trainer.run()
    return runs.outcome(trainer)


@pytest.mark.parametrize("phase", ["optimizer", "extension"])
def test_the_scripts_own_autoload_applies_nothing_twice(tmp_path, phase):
    with pytest.raises(runs.Injected):
        autoloading(tmp_path, phase, 7)
    assert autoloading(tmp_path) == autoloading(tmp_path / "stock", guard=False)
    assert not runs.events(tmp_path, "inexact", "changed")


@pytest.mark.parametrize("shift", ["exponential", "step", "multistep"])
@pytest.mark.parametrize("model", ["accumulating", "spectral"])
@pytest.mark.slow
def test_an_autoloaded_snapshot_that_outlives_its_checkpoint_is_passed_over(tmp_path, shift, model):
    with pytest.raises(runs.Injected):
        autoloading(tmp_path, "forward", 7, shift=shift, model=model)
    for iteration in (6, 7):
        (tmp_path / f"guard/checkpoint-{iteration}.h5").unlink()
    stock = autoloading(tmp_path / "stock", shift=shift, model=model, guard=False)
    assert autoloading(tmp_path, shift=shift, model=model) == stock
    assert [event["iteration"] for event in runs.events(tmp_path, "resume", "inexact", "changed")] == [3]


@pytest.mark.parametrize("guarded_steps", [0, 4])
def test_a_snapshot_from_training_without_the_guard_is_kept_with_a_note(tmp_path, guarded_steps):
    if guarded_steps:
        with pytest.raises(runs.Injected):
            autoloading(tmp_path, "forward", guarded_steps)
    with pytest.raises(runs.Injected):
        autoloading(tmp_path, "forward", 10, guard=False)
    autoloading(tmp_path)
    assert "of iteration 9, is a stock snapshot" in said(tmp_path, "inexact")


@pytest.mark.parametrize(("shift", "save"), [("exponential", "npz"), ("multistep", "npz"), ("warmup", "hdf5")])
def test_a_stock_snapshot_is_resumed_with_a_note(tmp_path, shift, save):
    runs.Fault.arm()
    stock = runs.build(tmp_path / "stock", model="lazy", shift=shift, steps=8, updater="stock", guard=False)
    stock.run()
    if save == "hdf5":
        del stock._extensions["LogReport"]  # Chainer can't save it in HDF5.
    getattr(chainer.serializers, f"save_{save}")(str(tmp_path / "snapshot"), stock)
    resumed = runs.build(tmp_path, model="lazy", shift=shift, steps=8, guard={"resume": tmp_path / "snapshot"})
    resumed.run()
    first, second = (trainer.updater.get_optimizer("main") for trainer in (stock, resumed))
    assert (second.t, second.lr) == (8, first.lr)
    assert second.target.predictor.first.W.array.tobytes() == first.target.predictor.first.W.array.tobytes()
    assert "can't be exact" in said(tmp_path, "inexact")


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_a_pickle_in_a_stock_snapshot_is_not_executed(tmp_path):
    runs.Fault.arm()
    stock = runs.build(tmp_path / "stock", steps=2, guard=False)
    stock.run()
    entries = chainer.serializers.npz.serialize(stock)
    entries["updater/model:main/predictor/middle/N"] = np.array(Touch(tmp_path / "executed"))
    np.savez(tmp_path / "snapshot.npz", **entries)
    assert pickle.STOP in zipfile.ZipFile(tmp_path / "snapshot.npz").read("updater/model:main/predictor/middle/N.npy")
    runs.train(tmp_path, guard={"resume": tmp_path / "snapshot.npz"})
    assert not (tmp_path / "executed").exists()


def test_files_that_are_no_trainer_snapshot_are_named(tmp_path):
    chainer.serializers.save_npz(tmp_path / "model.npz", runs.Net("plain", 5))
    (tmp_path / "notes").write_text("hello")
    for name, message in [("model.npz", "load_npz"), ("notes", "neither"), ("absent", "No such file")]:
        with pytest.raises(CheckpointError, match=message):
            runs.train(tmp_path, guard={"resume": tmp_path / name})


@pytest.mark.parametrize(
    "options",
    [{"every": 0}, {"every": "1h"}, {"every": (1, "step")}, {"keep": 0}, {"resume": 3}, {"state": [1]}, {"budget": 5}],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(GuardError, match=f"{next(iter(options))}=.* Give "):
        chainer_guard.extensions.CrashCheckpoint(**options)


def test_dump_graph_and_before_training_extensions_do_not_run_again(tmp_path):
    calls = []

    def train(*fault):
        runs.Fault.arm(*fault)
        trainer = runs.build(tmp_path)
        trainer.extend(extensions.DumpGraph("main/loss"))
        trainer.extend(lambda _: calls.append(1), name="first", trigger=(99, "iteration"), call_before_training=True)
        trainer.run()

    for step in (0, 3):
        with pytest.raises(runs.Injected), chainer.using_config("keep_graph_on_report", False):
            train("forward", step)
    train()
    assert calls == [1]
    assert not chainer.config.keep_graph_on_report


@pytest.mark.gpu(2)
@pytest.mark.slow
def test_a_checkpoint_moves_between_gpus_and_the_cpu(tmp_path):
    runs.crash(tmp_path / "a", ("forward", 7), model="lstm", device=0)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert runs.train(tmp_path / "a", model="lstm", device=1) == runs.train(tmp_path / "whole", model="lstm", device=0)
    runs.crash(tmp_path / "b", ("forward", 9), model="lstm")
    assert runs.train(tmp_path / "b", model="lstm", device=0)["iteration"] == 12
    assert "saved on 1 GPU and goes on with 1 CPU" in said(tmp_path / "b", "inexact")


@pytest.mark.parametrize("correction", ["trigger", "report"])
def test_a_corrected_script_gets_past_the_trigger_that_failed(tmp_path, correction):
    def train(out, corrected):
        runs.Fault.arm()
        trainer, calls = runs.build(out, rate=0.5 if corrected and correction == "report" else None), []
        key = "score" if corrected or correction == "trigger" else "misspelt"
        period = 8 if correction == "trigger" and not corrected else 4
        report = lambda trainer: chainer.report({key: 1 / trainer.updater.iteration})  # noqa: E731
        trainer.extend(report, name="score", trigger=(period, "iteration"), priority=300)
        best = chainer.training.triggers.MinValueTrigger("score", (4, "iteration"))
        trainer.extend(lambda trainer: calls.append(trainer.updater.iteration), name="best", trigger=best)
        trainer.run()
        return calls

    for _ in range(2):
        with pytest.raises(KeyError):
            train(tmp_path, corrected=False)
    assert train(tmp_path, corrected=True) == ([4, 8, 12] if correction == "trigger" else [8, 12])


def test_a_value_that_an_object_loads_for_itself_is_not_said_to_be_used(tmp_path):
    class Scale(chainer.training.Extension):
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, trainer):
            pass

        def serialize(self, serializer):
            self.factor = serializer("factor", self.factor)

    def train(scale, *fault):
        runs.Fault.arm(*fault)
        trainer = runs.build(tmp_path)
        trainer.extend(scale)
        trainer.run()

    with pytest.raises(runs.Injected):
        train(Scale(2), "forward", 3)
    train(edited := Scale(3))
    assert ("new values are used" in said(tmp_path, "changed")) == (edited.factor == 3)
    assert "extension/Scale/factor" in said(tmp_path, "changed")


def test_a_new_rate_with_no_step_left_is_said_to_have_no_effect(out):
    runs.train(out, rate=0.5, steps=7)
    assert "NO effect on its weights: optimizer/main/hyperparam/lr" in said(out, "changed")
