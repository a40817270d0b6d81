"""Hand-written loops, and the objects that users register."""

import collections
import contextlib
import dataclasses
import gc
import random
import types
import weakref

import chainer_guard
from chainer_guard import CheckpointError, GuardError
from chainer_guard.core.rundir import journal
from chainer_guard.recovery.state import generators
from chainer_guard.recovery.state.logs import GrowingLog, decode_log
from tests import runs, support

import chainer
import numpy as np
import pytest

Transition = collections.namedtuple("Transition", "observation reward")


@dataclasses.dataclass
class Note:
    step: int


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0


class Serializing:
    def __init__(self):
        self.total = np.zeros(2)

    def serialize(self, serializer):
        self.total = serializer["inner"]("total", self.total)


class Dictionary:
    def __init__(self):
        self.total = 0.0

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def train(directory, fail=None, leave=None, **options):
    np.random.seed(0)
    random.seed(0)
    model = chainer.links.Classifier(runs.Net("normalised", 5))
    optimizer = chainer.optimizers.Adam().setup(model)
    batches = chainer.iterators.SerialIterator(runs.Data(14, "f", 1), 4)
    own = {
        "rng": np.random.default_rng(1),
        "dice": random.Random(2),
        "replay": collections.deque(maxlen=3),
        "seen": {"by step": {}, "a/b": set(), "counts": collections.Counter(), "notes": []},
        "average": np.zeros(3, order="F"),
        "serializing": Serializing(),
        "dictionary": Dictionary(),
        "slotted": Slotted(),
    }
    runs.Fault.arm()
    steps = range(10)
    if directory:
        steps = chainer_guard.loop(10, directory, model=model, optimizer=optimizer, batches=batches, **own, **options)
    done = []
    with contextlib.closing(iter(step for step in steps) if not directory else steps) as counting:
        for step in counting:
            x, t = chainer.dataset.concat_examples(batches.next())
            own["replay"].append(Transition(x[0], np.float16(own["dice"].random())))
            own["seen"]["by step"][step, 1] = b"\0" * step, np.array(["é" * step]), float("inf")
            own["seen"]["a/b"].add(step)
            own["seen"]["counts"][step % 2] += 1
            own["seen"]["notes"].append(Note(step))
            own["average"] += own["rng"].random(3)
            own["serializing"].total += np.random.randn(2)
            own["dictionary"].total += step
            own["slotted"].count += 1
            loss = model(x, t) * float(sum(each.reward for each in own["replay"]))
            if fail == (step, "before"):
                raise runs.Injected
            if step == leave:
                break
            optimizer.update(lambda loss=loss: loss)
            if fail == (step, "after"):
                raise runs.Injected
            done.append(step)
    weights = {name: np.asarray(value).tobytes() for name, value in chainer.serializers.npz.serialize(model).items()}
    totals = own["average"], own["serializing"].total, own["dictionary"].total, own["slotted"].count
    return done, (weights, repr((own["replay"], own["seen"], totals)), np.random.rand())


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_loop_resumes_exactly_with_all_that_it_was_given(tmp_path, moment):
    with pytest.raises(runs.Injected):
        train(tmp_path, (6, moment), every=(4, "iteration"))
    done, result = train(tmp_path)
    assert any(event["event"] == "resume" and event["iteration"] >= 4 for event in journal.read(tmp_path))
    assert done == list(range(10))  # A local variable that `loop` wasn't given.
    assert result == train(None)[1]


def test_a_finished_loop_whose_script_crashed_goes_on_to_a_later_end(tmp_path):
    script = "import sys, chainer_guard; print(list(chainer_guard.loop(int(sys.argv[1]), 'run'))); 1 / 0"
    counted = [support.python(script, end, cwd=tmp_path, check=False).stdout.strip() for end in (2, 2, 4)]
    assert counted == ["[0, 1]", "[]", "[2, 3]"]


def test_break_leaves_the_objects_as_they_are(tmp_path):
    assert train(tmp_path, leave=5) == train(None, leave=5)


def test_an_object_that_cannot_be_saved_is_refused_before_the_first_step(tmp_path):
    with pytest.raises(CheckpointError, match=r"lines is a generator.*state_dict"):
        next(chainer_guard.loop(3, tmp_path, lines=(line for line in "ab")))
    with pytest.raises(CheckpointError, match="best is a float"):
        next(chainer_guard.loop(3, tmp_path, best=0.0))


@pytest.mark.parametrize("arguments", [{"steps": 1e4}, {"steps": -1}, {"steps": 3, "every": (1, "epoch")}])
def test_bad_arguments_are_refused_at_once(arguments):
    with pytest.raises(GuardError, match="Give"):
        chainer_guard.loop(**arguments)


def test_a_load_that_fails_half_way_is_taken_back(tmp_path):
    class Refusing(Dictionary):
        def load_state_dict(self, state):
            if state["total"]:
                raise ValueError("no")

    first, second, weights = Dictionary(), Dictionary(), np.zeros(2)
    for step in chainer_guard.loop(5, tmp_path, every=(1, "iteration"), first=first, second=second, weights=weights):
        first.total = second.total = weights[:] = step + 1
        if step == 3:
            break
    first, weights = Dictionary(), np.zeros(2)
    with pytest.raises(CheckpointError, match="second"):
        next(chainer_guard.loop(5, tmp_path, first=first, second=Refusing(), weights=weights))
    assert (first.total, weights.tolist()) == (0, [0, 0])


def test_a_large_array_that_a_step_may_have_changed_is_not_saved_half_way(tmp_path):
    def count(fail=None):
        table = np.zeros(100_000)
        with contextlib.closing(chainer_guard.loop(6, tmp_path, every=(2, "iteration"), table=table)) as steps:
            for step in steps:
                table[12_345] += 1
                if step == fail:
                    break
        return table[12_345]

    count(fail=3)
    assert count() == 6


def test_a_trainer_saves_what_is_registered_and_what_a_mask_holds(tmp_path):
    def train(*fault):
        runs.Fault.arm(*fault)
        rng, draws = np.random.default_rng(0), []
        trainer = runs.build(tmp_path, guard={"state": {"rng": rng, "draws": draws}})
        trainer.updater.get_optimizer("main").target.add_persistent("mask", np.full(3, -np.inf))
        trainer.extend(lambda _: draws.append(rng.random()), name="draw")
        trainer.run()
        return draws

    with pytest.raises(runs.Injected):
        train("forward", 5)
    assert train() == np.random.default_rng(0).random(12).tolist()
    assert runs.events(tmp_path, "resume")[0]["iteration"] == 5


def test_the_last_steps_graph_is_not_kept_alive(tmp_path):
    alive = []

    class Keeping(chainer.links.Linear):
        loss = None

        def forward(self, x):
            before = self.loss is not None and weakref.ref(self.loss.creator_node)
            self.loss = None
            alive.append(before and before() is not None)
            self.loss = chainer.functions.sum(super().forward(x))
            return self.loss

    batches = chainer.iterators.SerialIterator(np.ones((4, 2), "f"), 2)
    updater = chainer_guard.GuardedUpdater(batches, chainer.optimizers.SGD().setup(Keeping(2, 1)))
    gc.collect()
    for _ in range(3):
        updater.update()
    assert alive == [False] * 3


@pytest.mark.parametrize("draws", [0, 1, 2, 625])
def test_the_quick_look_at_numpys_generator_misses_nothing(draws):
    np.random.seed(3)
    np.random.randn(draws)
    peeked = generators.peek(generators.GLOBAL["numpy"])
    expected = np.random.randn(700)
    generators.rewind(generators.GLOBAL["numpy"], peeked)
    assert isinstance(peeked, bytes)
    assert np.random.randn(700).tolist() == expected.tolist()


@pytest.mark.parametrize("draws", [0, 1, 2, 311, 312])
def test_the_quick_look_at_pythons_generator_misses_nothing(draws):
    random.seed(3)
    for _ in range(draws):
        random.gauss(0, 1)
    peeked, expected = generators.peek(generators.GLOBAL["python"]), random.getstate()
    random.seed(4)
    generators.rewind(generators.GLOBAL["python"], peeked)
    assert random.getstate() == expected and isinstance(peeked, tuple if draws % 2 else bytes)


def test_a_log_is_encoded_right_as_it_grows_shrinks_and_is_amended():
    encoder, entries = GrowingLog(), []
    for change in "++=+-++=--+":
        if change == "+":
            entries.append({"loss": random.random()})
        elif change == "=":
            entries[-1]["more"] = 1
        else:
            entries.pop()
        assert decode_log(encoder.encode(entries)) == entries


def test_a_reported_tensor_of_another_library_is_left_out_of_the_curve(tmp_path):
    model = chainer.Link()
    for _ in chainer_guard.loop(3, tmp_path, model=model):
        model.loss = types.SimpleNamespace(ndim=0, dtype="torch.float32")
    assert [event["values"] for event in journal.read(tmp_path) if event["event"] == "progress"] == [{}, {}]
