"""What scripts keep beside Chainer's own objects: it is restored, or the run says that it isn't."""

import argparse
import collections
import enum
import io
import itertools
import queue

import chainer_guard
from chainer_guard import CheckpointError
from tests import runs, support

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from chainer import optimizer_hooks, training


def train(out, equip, *fault, **options):
    runs.Fault.arm(*fault)
    trainer = runs.build(out, **options)
    equip(trainer)
    trainer.run()
    return runs.outcome(trainer)


def resumed(out, equip, fault=("forward", 7), then=None, **options):
    with pytest.raises(runs.Injected):
        train(out, equip, *fault, **options)
    return train(out, then or equip, **options)


def said(out, event="inexact"):
    return " ".join(each["message"] for each in runs.events(out, event))


def assert_exact(tmp_path, equip, fault=("forward", 7), **options):
    assert resumed(tmp_path, equip, fault, **options) == train(tmp_path / "stock", equip, guard=False, **options)
    assert not said(tmp_path)


class Keeper(training.Extension):
    """Changes its value at each step, and reports a number that depends on it."""

    priority = training.PRIORITY_WRITER

    def __init__(self, value, change, read):
        self.value, self.change, self.read = value, change, read

    def __call__(self, trainer):
        changed = self.change(self.value, trainer.updater.iteration)
        self.value = self.value if changed is None else changed
        chainer.report({"kept": float(self.read(self.value))})


class Stage(enum.Enum):
    WARM = 1
    HOT = 2


class Settings(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.__dict__ = self


class History(list):
    best = 0

    def note(self, step):
        self.append(step)
        self.best += step


def grow(holder, step):
    holder.size += step


def add_to_one(items, step):
    items[500 + step] += step


def halve(x):
    return x / 2


def grow_all(holders, step):
    for holder in holders:
        holder.size += step


def shift(variable, step):
    variable.array += step


class Counter:
    size = 0


VALUES = {
    "enum": (lambda: Stage.WARM, lambda _, step: Stage.HOT if step == 3 else None, lambda stage: stage.value),
    "function": (lambda: abs, lambda _, step: halve if step == 3 else None, lambda function: function(4)),
    "namespace": (lambda: argparse.Namespace(size=0), grow, lambda holder: holder.size),
    "dict subclass": (lambda: Settings(size=0), grow, lambda holder: holder.size + holder["size"]),
    "new dict subclass": (lambda: Settings(size=0), lambda old, step: Settings(size=old.size + step), lambda s: s.size),
    "list subclass": (History, History.note, lambda history: sum(history) + history.best),
    "new deque": (tuple, lambda old, step: collections.deque([*old, step], 3), lambda new: sum(new) + new.maxlen),
    "long list": (lambda: [0] * 2000, add_to_one, sum),
    "long dict": (lambda: dict.fromkeys(range(2000), 0), add_to_one, lambda table: sum(table.values())),
}


@pytest.mark.parametrize("phase", ["forward", "optimizer"])
@pytest.mark.parametrize("name", VALUES)
def test_a_value_that_the_run_changes_is_restored(tmp_path, name, phase):
    make, change, read = VALUES[name]
    assert_exact(tmp_path, lambda trainer: trainer.extend(Keeper(make(), change, read)), (phase, 7))


CHANGED_IN_PLACE = {
    "many objects": (lambda: [Counter() for _ in range(100)], grow_all, lambda all: sum(each.size for each in all)),
    "variable": (lambda: chainer.Variable(np.zeros(1)), shift, lambda variable: variable.array[0]),
}


@pytest.mark.parametrize("name", CHANGED_IN_PLACE)
def test_a_change_just_before_the_fault_is_undone(tmp_path, name):
    make, change, read = CHANGED_IN_PLACE[name]

    def change_and_fail(value, step):
        change(value, step)
        runs.Fault.at("changed")

    assert_exact(tmp_path, lambda trainer: trainer.extend(Keeper(make(), change_and_fail, read)), ("changed", 7))
    assert runs.events(tmp_path, "resume")[0]["iteration"] == 7


def test_one_parameters_rate_is_undone(tmp_path):
    def decay(trainer):
        trainer.updater.get_optimizer("main").target.predictor.last.W.update_rule.hyperparam.lr *= 0.5
        runs.Fault.at("decayed")

    assert_exact(tmp_path, lambda trainer: trainer.extend(decay), ("decayed", 3))


def test_a_built_in_iterator_is_named(tmp_path):
    def first_of_next(pairs):
        return next(pairs)[0]

    train(
        tmp_path, lambda trainer: trainer.extend(Keeper(itertools.product(range(99)), lambda *_: None, first_of_next))
    )
    assert "Keeper/value is a product, whose state can't be saved" in said(tmp_path)


def test_a_built_in_iterator_goes_on(tmp_path):
    def equip(trainer):
        trainer.extend(Keeper(enumerate(range(50, 99)), lambda value, _: value, lambda value: sum(next(value))))

    assert_exact(tmp_path, equip)


class Lines(chainer.dataset.Iterator):
    epoch = epoch_detail = previous_epoch_detail = is_new_epoch = 0

    def __init__(self):
        self.file = io.BytesIO(np.random.RandomState(0).randn(99, 6).astype("f").tobytes())

    def __next__(self):
        return [(np.frombuffer(self.file.read(24), "f"), np.int32(label)) for label in (0, 1)]

    def serialize(self, serializer):
        self.file.seek(int(serializer("offset", self.file.tell())))


def test_an_iterator_over_an_open_file_loses_no_batch(tmp_path):
    def equip(trainer):
        trainer.updater._iterators["main"] = Lines()

    assert resumed(tmp_path, equip) == train(tmp_path / "stock", equip, guard=False)


class EveryThird(chainer.optimizers.SGD):
    calls, use_auto_new_epoch = 0, True

    def update(self, loss, *inputs):
        if self.calls % 3 == 0:
            self.target.cleargrads()
        loss(*inputs).backward()
        self.calls += 1
        if self.calls % 3 == 0:
            super().update()


@pytest.mark.parametrize("updater", ["stock", "guarded"])
def test_gradients_that_an_optimizer_gathers_are_saved(tmp_path, updater):
    def equip(trainer):
        optimizers = trainer.updater._optimizers
        optimizers["main"] = EveryThird(0.1).setup(optimizers["main"].target)

    assert_exact(tmp_path, equip, updater=updater)


def test_gradients_that_a_step_leaves_after_its_update_are_saved(tmp_path):
    class Uncleared(chainer_guard.GuardedUpdater):
        def update_core(self):
            optimizer = self.get_optimizer("main")
            if not self.iteration:
                optimizer.target.cleargrads()
            optimizer.target(*self.converter(self.get_iterator("main").next())).backward()
            optimizer.update()

    def equip(trainer):
        trainer.updater.__class__ = Uncleared

    assert resumed(tmp_path, equip) == train(tmp_path / "stock", equip, guard=False)
    assert not said(tmp_path)


def test_an_installed_package_that_was_started_is_the_users(tmp_path):
    package = tmp_path / "site-packages/project"
    package.mkdir(parents=True)
    (package / "helpers.py").write_text("class Helper: pass")
    (package / "train.py").write_text(
        "from chainer_guard.recovery.state.kinds import is_users; from .helpers import Helper; import psutil\n"
        "assert is_users(Helper) and not is_users(psutil.Process)"
    )
    assert support.python("-m", "project.train", cwd=package.parent).returncode == 0


def test_what_the_run_sets_on_the_trainer_and_its_triggers(tmp_path):
    def slow_down(trainer):
        trainer.calls = getattr(trainer, "calls", 0) + 1
        next(trainer.updater.get_optimizer("main").target.params()).array[...] /= trainer.calls
        entry = trainer._extensions["slow_down"]
        if trainer.calls == 1:
            entry.trigger.period = 1
        elif trainer.calls == 2:
            assert trainer.updater.iteration == 3
            entry.trigger = chainer.training.triggers.IntervalTrigger(4, "iteration")

    assert_exact(tmp_path, lambda trainer: trainer.extend(slow_down, trigger=(2, "iteration")))


def test_replaced_static_and_class_methods(tmp_path):
    def equip(trainer):
        class Schedule:
            factor = staticmethod(lambda: 1.0)
            shift = classmethod(lambda cls: 0.0)

        def shrink(trainer):
            weights = next(trainer.updater.get_optimizer("main").target.params()).array
            weights[...] = weights * Schedule().factor() + Schedule.shift()
            if trainer.updater.iteration == 2:
                Schedule.factor = staticmethod(lambda: 0.5)
                Schedule.shift = classmethod(lambda cls: 0.1)

        trainer.extend(shrink)

    assert_exact(tmp_path, equip)


def test_what_the_run_replaces_in_a_trainer(tmp_path):
    def shrink(trainer):
        next(trainer.updater.get_optimizer("main").target.params()).array[...] *= 0.5

    def reorganize(trainer):
        trainer.reporter.add_observer("renamed", trainer.updater.get_optimizer("main").target)
        entry = trainer._extensions["reorganize"]
        entry.extension = shrink
        earlier = entry.trigger
        entry.trigger = chainer.training.triggers.IntervalTrigger(3, "iteration")
        assert earlier.period == 2 and not earlier(trainer)

    assert_exact(tmp_path, lambda trainer: trainer.extend(reorganize, trigger=(2, "iteration")))


def test_a_setting_on_one_of_chainers_classes(tmp_path, monkeypatch):
    def switch_on(trainer):
        chainer.Optimizer.use_auto_new_epoch = True

    def equip(trainer):
        monkeypatch.setattr(chainer.Optimizer, "use_auto_new_epoch", False)
        trainer.extend(switch_on, trigger=chainer.training.triggers.ManualScheduleTrigger(1, "iteration"))

    resumed(tmp_path, equip)
    assert chainer.Optimizer.use_auto_new_epoch


def test_gradients_gather_for_an_optimizer_that_an_extension_steps(tmp_path):
    def equip(trainer):
        model = trainer.updater.get_optimizer("main").target
        side = L.Bias(shape=(1,))
        side.cleargrads()
        optimizer = trainer.updater._optimizers["side"] = chainer.optimizers.SGD().setup(side)
        trainer.updater.loss_func = lambda *batch: model(*batch) * F.exp(side.b[0])

        def step_side(trainer):
            optimizer.update()
            side.cleargrads()

        trainer.extend(step_side, trigger=(4, "iteration"))

    assert_exact(tmp_path, equip)


def counting_function():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count


@pytest.mark.parametrize("made", [queue.Queue, counting_function])
def test_an_object_that_cannot_be_restored_is_named(tmp_path, made):
    resumed(tmp_path, lambda trainer: trainer.extend(Keeper(print, lambda *_: made(), lambda _: 0)))
    assert "extension/Keeper/value was made during the run" in said(tmp_path)


def test_a_file_may_name_no_function_of_a_library():
    from chainer_guard.recovery.state import kinds, named

    assert named.find("shutil:rmtree") is kinds.MISSING
    assert named.find(named.name_of(F.relu)) is F.relu


def test_a_flag_that_starts_afresh_with_a_file_is_named(tmp_path):
    class Writer(training.Extension):
        file, opened = None, False

        def __call__(self, trainer):
            if not self.opened:
                self.file, self.opened = open(tmp_path / "notes", "a"), True  # noqa: SIM115
            self.file.write("step\n")

        def finalize(self):
            self.file.close()

    assert resumed(tmp_path, lambda trainer: trainer.extend(Writer()))["iteration"] == 12
    assert "Writer/opened starts afresh" in said(tmp_path)


def test_a_hook_that_is_added_during_the_run_keeps_its_function(tmp_path):
    def add_noise(trainer):
        if trainer.updater.iteration == 3:
            trainer.updater.get_optimizer("main").add_hook(optimizer_hooks.GradientNoise(0.01))

    assert_exact(tmp_path, lambda trainer: trainer.extend(add_noise))


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("device", [-1, pytest.param(0, marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_an_extension_that_fails_with_other_weights_swapped_in_saves_none_of_them(tmp_path, in_place, device):
    def evaluate_average(trainer):
        params = list(trainer.updater.get_optimizer("main").target.params())
        real = [param.array.copy() if in_place else param.array for param in params]

        def put(arrays):
            for param, array in zip(params, arrays):
                param.array = param.array if in_place else array
                param.array[...] = array

        put([array / 2 for array in real])
        runs.Fault.at("swapped")
        put(real)

    def equip(trainer):
        trainer.extend(evaluate_average)

    assert resumed(tmp_path, equip, ("swapped", 7), device=device) == train(tmp_path / "whole", equip, device=device)


class Node:
    def __init__(self, following):
        self.following = following


class Vocabulary:
    def __init__(self):
        self.size = 0

    def serialize(self, path):
        raise AssertionError("this is not Chainer's protocol")


class LateState(training.Extension):
    priority = training.PRIORITY_WRITER

    def __call__(self, trainer):
        self.count = getattr(self, "count", 0) + 1
        chainer.report({"count": self.count})

    def serialize(self, serializer):
        self.count = serializer("count", self.count)


def test_objects_that_are_hard_to_look_into_do_not_stop_a_healthy_run(tmp_path):
    def equip(trainer):
        chain = None
        for _ in range(5000):
            chain = Node(chain)
        trainer.updater.get_optimizer("main").target.chain = chain
        trainer.extend(Keeper(Vocabulary(), grow, lambda vocabulary: vocabulary.size))

    assert resumed(tmp_path, equip) == train(tmp_path / "stock", equip, guard=False)
    assert "nested too deeply" in said(tmp_path)


def test_a_serialize_that_works_only_after_the_first_step_is_no_obstacle(tmp_path):
    assert_exact(tmp_path, lambda trainer: trainer.extend(LateState()))


def test_a_stream_without_a_length_is_trained_on(tmp_path):
    class Stream(chainer.dataset.Iterator):
        dataset = chainer.dataset.DatasetMixin()

        def __next__(self):
            return np.random.rand()

    batches = Stream()
    assert [batches.next() < 1 for _ in chainer_guard.loop(2, tmp_path, batches=batches)] == [True, True]
    assert (tmp_path / "checkpoint-2.h5").exists()


def test_a_mask_of_infinities_made_during_the_run_is_saved(tmp_path):
    def add_mask(trainer):
        if trainer.updater.iteration == 2:
            trainer.updater.get_optimizer("main").target.add_persistent("mask", np.full(3, -np.inf, "f"))

    assert_exact(tmp_path, lambda trainer: trainer.extend(add_mask))
    assert runs.events(tmp_path, "resume")[0]["iteration"] == 7


def test_a_link_that_is_added_during_the_run_is_warned_of_before_it_matters(tmp_path):
    def add_layer(trainer):
        if trainer.updater.iteration == 2:
            trainer.updater.get_optimizer("main").target.add_link("extra", L.Swish(None))

    with pytest.raises(CheckpointError, match="extra was added during the run"):
        resumed(tmp_path, lambda trainer: trainer.extend(add_layer))
    assert "makes this link before training starts" in said(tmp_path)


class Curriculum(runs.Data):
    def __init__(self):
        super().__init__(14, "f", 1)
        self.scale, self.served = 1.0, 0

    def get_example(self, index):
        self.served += 1
        x, t = super().get_example(index)
        return x * np.float32(self.scale + self.served / 100), t


def with_curriculum(change):
    def equip(trainer):
        dataset = trainer.updater.get_iterator("main").dataset = Curriculum()
        trainer.extend(lambda _: change(dataset), name="harder", trigger=(3, "iteration"))

    return equip


@pytest.mark.parametrize("iterator", ["stock", "guarded"])
def test_a_datasets_settings_are_restored(tmp_path, iterator):
    assert_exact(tmp_path, with_curriculum(lambda data: setattr(data, "scale", data.scale / 2)), iterator=iterator)


def test_a_datasets_settings_beside_a_new_array_are_restored(tmp_path):
    assert_exact(tmp_path, with_curriculum(lambda data: vars(data).update(scale=2.0, x=data.x * 2)))


def test_a_datasets_numpy_number_is_restored(tmp_path):
    assert_exact(tmp_path, with_curriculum(lambda data: setattr(data, "scale", np.cos(data.scale))))


@pytest.mark.parametrize("phase", ["forward", "optimizer"])
def test_a_dataset_that_is_shuffled_in_place_is_restored(tmp_path, phase):
    assert_exact(tmp_path, with_curriculum(lambda data: np.random.shuffle(data.x)), (phase, 7))


@pytest.mark.parametrize("iterator", ["stock", "guarded"])
def test_a_curriculum_may_swap_the_dataset_and_the_iterator(tmp_path, iterator):
    def grow(trainer):
        old, step = trainer.updater.get_iterator("main"), trainer.updater.iteration
        longer = chainer.datasets.ConcatenatedDataset(runs.Data(5, "f", step), old.dataset)
        if step == 3:
            old.dataset = longer
            old.reset()
        else:
            trainer.updater._iterators["main"] = type(old)(longer, 3)

    assert_exact(tmp_path, lambda trainer: trainer.extend(grow, trigger=(3, "iteration")), iterator=iterator)


def test_generators_are_found_in_many_shards_under_many_wrappers(tmp_path):
    def equip(trainer):
        dataset = chainer.datasets.ConcatenatedDataset(*(runs.Data(1, "f", seed) for seed in range(20)))
        for _ in range(8):
            dataset = chainer.datasets.TransformDataset(dataset, tuple)
        trainer.updater._iterators["main"] = chainer.iterators.SerialIterator(dataset, 4)

    assert_exact(tmp_path, equip)


def test_edits_that_the_checkpoint_overrules_are_named(tmp_path):
    def equip(start):
        def extend(trainer):
            trainer.extend(Keeper(start, lambda value, _: value + 1, float))
            trainer.updater.get_optimizer("main").target.class_weight = np.full(3, start)

        return extend

    resumed(tmp_path, equip(1), then=equip(50))
    assert "Keeper/value now starts at 50, but had reached 8" in said(tmp_path, "changed")
    assert "class_weight has other contents" in said(tmp_path, "changed")


@pytest.mark.parametrize("fault_step", [5, 6, 8])
def test_a_graph_that_spans_steps_is_never_cut(tmp_path, fault_step):
    def weights(directory, fail_at=None):
        np.random.seed(0)
        model = L.LSTM(2, 2)
        optimizer, loss = chainer.optimizers.SGD(0.5).setup(model), 0
        for step in chainer_guard.loop(12, directory, every=(1, "iteration"), model=model, optimizer=optimizer):
            if step == fail_at:
                return None
            loss += F.sum(model(np.random.randn(1, 2).astype("f")))
            if step % 4 == 3:
                model.cleargrads()
                loss.backward()
                loss.unchain_backward()
                optimizer.update()
                loss = 0
        return model.upward.W.array.tobytes()

    assert weights(tmp_path / "guard", fault_step) is None
    assert weights(tmp_path / "guard") == weights(tmp_path / "whole")
    assert runs.events(tmp_path, "resume")[0]["iteration"] == fault_step // 4 * 4


def test_a_failed_step_leaves_a_datasets_cursors_as_they_were(tmp_path):
    class Balanced(chainer.dataset.DatasetMixin):
        def __init__(self, samples):
            self.samples, self.cursors = samples, [0, 0]

        def __len__(self):
            return len(self.samples)

        def get_example(self, index):
            self.cursors[index % 2] += 1
            return self.samples[self.cursors[index % 2] % len(self)]

    def equip(trainer):
        batches = trainer.updater.get_iterator("main")
        batches.dataset = Balanced(batches.dataset)

    assert_exact(tmp_path, equip)


def test_a_graph_that_outlives_its_update_is_named(tmp_path):
    model = L.LSTM(2, 2)
    optimizer = chainer.optimizers.SGD().setup(model)
    for _ in chainer_guard.loop(4, tmp_path / "guard", every=(1, "iteration"), model=model, optimizer=optimizer):
        optimizer.update(lambda: F.sum(model(np.ones((1, 2), "f"))))
    assert "a graph that an earlier step has kept" in said(tmp_path)
