"""Constant data stays out of checkpoints, and long containers are packed."""

import collections
import random
import weakref

from chainer_guard import CheckpointError
from chainer_guard.recovery.checkpoint import constants, fileformat
from chainer_guard.recovery.checkpoint.weights import stock_weights
from chainer_guard.recovery.state.capture import capture
from chainer_guard.recovery.state.restore import put_back
from tests.recovery.state.restoring import Script, restarted

import chainer.links as L
import numpy as np
import pytest

SMALL_FILE = 100_000
Step = collections.namedtuple("Transition", "state reward")


class Record:
    def __init__(self, **values):
        vars(self).update(values)


def described(value, seen):
    """Values, types and sharing, in a form that `==` compares."""
    if isinstance(value, (np.ndarray, list, dict, collections.deque, Record)):
        if id(value) in seen:
            return "same", seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, (dict, Record)):
        return type(value), [(key, described(item, seen)) for key, item in getattr(value, "__dict__", value).items()]
    if isinstance(value, (list, tuple, collections.deque, np.ndarray)):
        return type(value), [described(item, seen) for item in value]
    return type(value), repr(value)


def assert_alike(then, now):
    assert described(dict(sorted(vars(now).items())), {}) == described(dict(sorted(vars(then).items())), {})


def numbers(*shape):
    return np.random.RandomState(0).rand(*shape)


def samples():
    return [(row.copy(), index % 3) for index, row in enumerate(numbers(2000, 100))]


def test_data_and_its_arrangements_add_nothing(tmp_path):
    def make():
        ragged = np.empty(1500, object)
        ragged[:] = [np.arange(100 + index % 7) for index in range(1500)]
        return {"pair": (numbers(500, 400), "x" * 10**6), "train": samples(), "test": samples(), "ragged": ragged}

    def run(v):
        random.Random(0).shuffle(v.train)
        np.random.RandomState(0).shuffle(v.ragged)
        v.test = v.test[::-1]
        v.batches = [v.train[start : start + 50] for start in range(0, 2000, 50)]
        v.views, v.view = np.split(v.pair[0], 50), v.pair[0].T[::-2, 3:]

    then, now = restarted(tmp_path, make, run, SMALL_FILE)
    assert_alike(then, now)
    assert now.view.base is now.views[7].base is now.pair[0]


def test_small_changes_to_large_data_are_saved(tmp_path):
    def run(v):
        v.bank[3_000_001] = v.samples[1234][0][5] = v.records[77]["weight"] = v.counts[100_001] = 7

    def make():
        records = [{"weight": 1.0} for _ in range(1500)]
        return {"bank": np.zeros(5_000_000), "samples": samples(), "records": records, "counts": [0] * 150_000}

    _, now = restarted(tmp_path, make, run)
    assert now.bank.sum() == now.samples[1234][0][5] == now.records[77]["weight"] == sum(now.counts) == 7


def test_the_very_next_snapshot_finds_one_changed_number():
    deep = [[[[[[[0.0]]]]]]]
    script = Script(bank=np.zeros(5_000_000), trees=[deep, *([[[[[[[0.0]]]]]]] for _ in range(1100))])
    assert capture(script.roots(), script.setup).nbytes < SMALL_FILE
    script.v.bank[3_000_001] = deep[0][0][0][0][0][0][0] = 1
    variables = capture(script.roots(), script.setup).document("#tree")["script"]["module"]["v"]
    assert (variables["bank"]["t"], variables["trees"]["t"]) == ("array", "packed")


def test_one_other_number_in_the_scripts_data_is_found_by_a_resume(tmp_path):
    def start(number, folder):
        bank = np.zeros(5_000_000)
        bank[3_000_001] = number
        return Script(bank=bank, files=[f"/{folder}/{index}.png" for index in range(2000)])

    path = start(0, "job1").save(tmp_path)
    assert start(0, "job2").plan(path).other_data == []
    assert start(1, "job1").plan(path).other_data == ["the variable bank (module)"]


def test_dropped_data_is_freed():
    script = Script(x=numbers(500, 400), held={"y": [numbers(500, 400)]}, samples=samples())
    x, y, sample = map(weakref.ref, (script.v.x, script.v.held["y"][0], script.v.samples[0][0]))
    script.v.x = script.v.x[np.arange(500)]
    assert x() is None
    del script.v.held, script.v.samples
    capture(script.roots(), script.setup)
    assert y() is None and sample() is None


def test_a_roll_back_undoes_the_first_change_or_says_that_it_cannot():
    script = Script(order=np.arange(9), samples=samples(), bank=np.zeros(100_000))
    state, first = capture(script.roots(), script.setup), script.v.samples[0]
    script.v.order[0] = script.v.bank[0] = 5
    script.v.samples.reverse()
    notes = put_back(state, script.roots(), script.setup).inexact
    assert script.v.order[0] == 0 and script.v.samples[0] is first
    assert len(notes) == 1 and "module/bank was left out as constant data" in notes[0]


def test_a_constant_persistent_is_written_once_beside_the_checkpoints(tmp_path):
    def start(value):
        model = L.Linear(2, 2)
        model.add_persistent("vectors", np.full(2_200_000, float(value)))
        return Script(model=model)

    first = start(1)
    path = first.save(tmp_path)
    (beside,) = tmp_path.glob("constant-*.h5")
    assert path.stat().st_size < SMALL_FILE
    assert (stock_weights(fileformat.read(path))["vectors"] == 1).all()
    assert (start(2).load(path).model.vectors == 1).all()

    beside.rename(tmp_path / "away")
    assert (start(1).load(path).model.vectors == 1).all()
    with pytest.raises(CheckpointError, match=r"vectors is kept in .*constant-"):
        start(2).load(path)

    (tmp_path / "away").rename(beside)
    first.v.model.vectors[1_000_001] = 5
    assert start(1).load(first.save(tmp_path)).model.vectors[1_000_001] == 5
    constants.remove_unused(tmp_path)
    assert not beside.exists()


def test_a_replay_buffer_is_a_few_arrays_and_keeps_its_sharing(tmp_path):
    def run(v):
        states = [row.copy() for row in numbers(3001, 4)]
        v.first = states[0]
        v.tuples.extend((one, 1, np.float32(0.5), other) for one, other in zip(states, states[1:]))
        v.dicts = [[{"state": one, "next": other, "done": False}] for one, other in zip(states, states[1:])]
        v.last = v.dicts[-1][0]

    assert_alike(*restarted(tmp_path, lambda: {"first": None, "tuples": collections.deque(maxlen=3000)}, run))
    assert len(fileformat.read(tmp_path / "checkpoint-1.h5").arrays) < 50


@pytest.mark.parametrize("seed", range(4))
def test_any_items_come_back(tmp_path, seed):
    source, made = random.Random(seed), [[]]
    plain = [
        None,
        True,
        -1,
        1 << 70,
        float("nan"),
        -0.0,
        "",
        "é\ud800",
        b"\0a\0",
        np.int8(3),
        np.bool_(1),
        np.str_("a"),
    ]

    def item(depth):
        def some():
            return [item(depth - 1) for _ in range(source.randrange(3))]

        leaves = [
            lambda: source.choice(plain),
            lambda: source.choice(made),
            lambda: np.full(source.choice([(), (0,), (2, 3)]), source.randrange(9), source.choice("fi?U")),
        ]
        nested = [
            some,
            lambda: tuple(some()),
            lambda: dict(zip(["a", 1, (2,)], some())),
            lambda: Step(item(depth - 1), 1.0),
            lambda: Record(held=some()),
            lambda: collections.deque(some()),
        ]
        made.append(source.choice(leaves + nested * bool(depth))())
        return made[-1]

    def run(v):
        v.items, v.table = [item(2) for _ in range(1100)], {index: item(1) for index in range(1100)}

    assert_alike(*restarted(tmp_path, dict, run))
