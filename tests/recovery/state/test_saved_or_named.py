"""Whatever a training changes comes back after a restart and after a roll-back, or else it is named."""

import array
import codecs
import collections
import csv
import datetime
import fractions
import functools
import gzip
import io
import itertools
import json
import pathlib
import queue
import sys
import types

from chainer_guard.recovery.checkpoint import fileformat
from chainer_guard.recovery.checkpoint.state import pack_document
from chainer_guard.recovery.state.capture import capture
from chainer_guard.recovery.state.edits import Edits
from chainer_guard.recovery.state.restore import Restore, put_back
from tests.recovery.state.restoring import Script, restarted

import chainer
import chainer.links as L
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


def assert_goes_on(folder, make, step):
    """`step` changes the value that `make` gives, and returns what it sees. Both ways back must lead to the same."""
    for steps_before in (0, 3):
        script = Script(value=make())
        for _ in range(steps_before):
            step(script.v.value)
        path = script.save(folder)
        expected = [step(script.v.value) for _ in range(4)]

        restart = Script(value=make()).load(path)
        assert [step(restart.value) for _ in range(4)] == expected

        assert put_back(fileformat.read(path), script.roots(), script.setup).inexact == []
        assert [step(script.v.value) for _ in range(4)] == expected


def grow(numbers):
    numbers.append(len(numbers))
    return list(numbers)


def write(stream):
    stream.write(str(stream.tell()))
    return stream.getvalue()


def mask_one(numbers):
    numbers[numbers.argmax()] = np.ma.masked
    return numbers.tolist()


def count_up(counts):
    counts[len(counts)] += 1
    return dict(counts)


def take_from_pool(pool):
    pool.difference_update(list(pool)[::2])
    pool.update(number * 64 + len(pool) for number in range(5))
    return pool.pop(), list(pool)


class Cell:
    """A value whose `__eq__` expects its own class, and whose hashes collide."""

    def __init__(self, number):
        self.number = number

    def __hash__(self):
        return self.number % 3

    def __eq__(self, other):
        return self.number == other.number


def replace_a_cell(cells):
    cells.add(Cell(cells.pop().number + 100))
    return [cell.number for cell in cells]


def add_images(images):
    """The sums round differently if an image's memory is in another order."""
    noise = np.random.RandomState(len(images)).rand(9, 20, 20, 3).astype("f")
    images.extend(image.transpose(2, 0, 1).copy("K") for image in noise[: 1 + len(images) * 3])
    return [(image.strides, image.sum(axis=(1, 2)).tolist()) for image in images]


def add_many_images(images):
    return add_images(images), add_images(images)


def change_weights_behind_an_alias(held):
    if held["alias"] is None:
        held["alias"] = held["link"].W.array
    held["link"].W.array += 1
    return held["alias"].tolist()


def freeze_more(frozen):
    """Sets of these sorts give their items in another order than one that is made from those items."""
    wide = frozenset(range(0, 400, 8))
    made = [wide & frozenset(range(len(frozen), 150)), frozenset([15, 7, 23]), wide - frozenset(range(40, 380))]
    frozen += made * (1 + len(frozen) // 3)
    return [(list(each), 7 in each, len({each, frozenset(list(each))})) for each in frozen]


def freeze_more_once():
    frozen = []
    freeze_more(frozen)
    return frozen


def count_behind_views(held):
    held["counts"][len(held["counts"])] = 1
    held.setdefault("items", held["counts"].items())
    return list(held["a view"]), list(held["items"])


def with_a_view(counts):
    return {"a view": counts.keys(), "counts": counts}


STANDARD = {
    "frozensets": (lambda: [frozenset([15, 7])], freeze_more),
    "a few frozensets": (dict, lambda held: [list(each) for each in held.setdefault(0, freeze_more_once())]),
    "dictionary's views": (lambda: with_a_view({}), count_behind_views),
    "OrderedDict's views": (lambda: with_a_view(collections.OrderedDict()), count_behind_views),
    "transposed arrays": (list, add_images),
    "many transposed arrays": (list, add_many_images),
    "vocabulary": (lambda: collections.defaultdict(itertools.count().__next__), lambda words: words[str(len(words))]),
    "alias": (lambda: {"alias": None, "link": L.Linear(2, 2, initialW=0)}, change_weights_behind_an_alias),
    "set of objects": (lambda: set(map(Cell, range(7))), replace_a_cell),
    "short set": (set, take_from_pool),
    "long set": (lambda: set(range(0, 9000, 9)), take_from_pool),
    "array": (lambda: array.array("d"), grow),
    "bytearray": (bytearray, grow),
    "StringIO": (io.StringIO, write),
    "masked array": (lambda: np.ma.arange(9), mask_one),
    "UserList": (collections.UserList, grow),
    "defaultdict": (lambda: collections.defaultdict(int), count_up),
    "bound method": (lambda: np.random.RandomState(0).rand, lambda draw: draw()),
    "partial": (lambda: functools.partial(grow, []), lambda call: call()),
    "set's iterator": (lambda: iter(set(range(50))), next),
}


@pytest.mark.parametrize("name", STANDARD)
def test_standard_values(tmp_path, name):
    assert_goes_on(tmp_path, *STANDARD[name])


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="itertools no longer says where it stands")
def test_itertools(tmp_path):
    def make():
        return itertools.islice(itertools.chain(range(2), enumerate(itertools.cycle("abc"))), 1, 99)

    assert_goes_on(tmp_path, make, next)


def advance(ring, views):
    """Change an array in place, and return what the views of it that earlier steps made now show."""
    ring += 1
    views.extend(ring[int(ring[0, 0]) % 3, ::-2] for _ in range(ring.shape[1]))
    return [view.tolist() for view in views]


def advance_a_new_ring(held):
    return advance(held.setdefault("ring", np.zeros((3, 4), order="F")), held.setdefault("views", []))


def advance_a_ring_in_a_column(held):
    rings = held.setdefault("rings", [np.zeros((3, 9)) for _ in range(20)])
    return advance(rings[-1], held["views"])


def advance_windows(held, count):
    if not held["views"]:
        dropped = np.zeros((count + 2, 3))
        held["views"] += [dropped[start : start + 3, ::-1] for start in range(count)]
    held["views"][1] += 1
    return [view.tolist() for view in held["views"]]


VIEWS = {
    "of a dropped array": (lambda: {"views": []}, lambda held: advance_windows(held, 2)),
    "many of a dropped array": (lambda: {"views": []}, lambda held: advance_windows(held, 30)),
    "of records": (
        lambda: {"views": [], "records": np.zeros(3, [("state", "f", 4), ("reward", "d")])},
        lambda held: advance(held["records"]["state"], held["views"]),
    ),
    "of the set-up's array": (lambda: {"views": [], "ring": np.zeros((3, 4))}, lambda held: advance(**held)),
    "many": (lambda: {"views": [], "ring": np.zeros(27).reshape(3, 9)}, lambda held: advance(**held)),
    "of the run's array": (lambda: {"views": []}, advance_a_new_ring),
    "of one array among many": (lambda: {"views": []}, advance_a_ring_in_a_column),
    "of a weight": (
        lambda: {"views": [], "link": L.Linear(4, 3, initialW=0)},
        lambda held: advance(held["link"].W.array, held["views"]),
    ),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_that_the_run_makes_stays_a_view(tmp_path, name):
    make, step = VIEWS[name]
    assert_goes_on(tmp_path, lambda: types.SimpleNamespace(**make()), lambda held: step(vars(held)))


def test_a_view_that_would_come_back_as_a_copy_is_named(tmp_path):
    script = Script(model=with_part_of_an_array(), row=None)
    script.v.row = script.v.model.table[1]
    note = "model/main/table is part of a larger array, and the run's views of it are saved as copies"
    Script(model=with_part_of_an_array(), row=None).load(script.save(tmp_path), notes=[note])


def with_part_of_an_array():
    link = chainer.Link()
    link.table = np.zeros((3, 4))[:, :2]
    return link


def test_weights_that_the_run_ties_stay_tied(tmp_path):
    def make():
        return {"model": chainer.Chain(decoder=L.Linear(2, 3), encoder=L.Linear(3, 2))}

    def tie(v):
        v.model.decoder.W.array = v.model.encoder.W.array.T

    then, now = restarted(tmp_path, make, tie)
    now.model.encoder.W.array += 1
    assert now.model.decoder.W.array.tobytes() == (then.model.decoder.W.array + 1).tobytes()


def test_values_that_the_run_makes(tmp_path):
    values = {
        "when": datetime.datetime(2019, 1, 2, 3, tzinfo=datetime.timezone.utc),
        "share": fractions.Fraction(1, 3),
        "path": pathlib.Path("a", "b"),
        "others": [1j, range(3), slice(1, None), collections.defaultdict(list, a=[1])],
    }
    _, now = restarted(tmp_path, dict, lambda v: vars(v).update(values, matrix=np.eye(2).view(np.matrix)))
    assert type(vars(now).pop("matrix")) is np.matrix
    assert vars(now) == values and now.others[3]["new"] == []


def test_a_history_in_pandas(tmp_path):
    pandas = pytest.importorskip("pandas")

    def add_row(history):
        history.loc[len(history)] = [len(history) / 3, "train"]
        return history.to_csv(), str(history.dtypes)

    assert_goes_on(tmp_path, lambda: pandas.DataFrame(columns=["loss", "phase"]), add_row)


def test_every_sort_of_column_in_pandas(tmp_path):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(
        {
            "text": ["x", None],
            "category": pandas.Categorical(["a", "b"]),
            "time": pandas.date_range("2020", periods=2),
            "nullable": pandas.array([1, None], "Int64"),
            "mixed": [pandas.Timestamp("2020"), pandas.NA],
            "bin": pandas.cut([1, 2], 2),
            "span": [pandas.NaT, pandas.Timedelta(1)],
        }
    )
    made = {"plain": table, "indexed": table.set_index(["text", "time"]), "column": table.set_index("time")["bin"]}
    _, now = restarted(tmp_path, dict, lambda v: vars(v).update(made))
    pandas.testing.assert_frame_equal(now.plain, made["plain"])
    pandas.testing.assert_frame_equal(now.indexed, made["indexed"])
    pandas.testing.assert_series_equal(now.column, made["column"])


def test_an_unchanged_table_is_left_out(tmp_path):
    pandas = pytest.importorskip("pandas")
    restarted(tmp_path, lambda: {"table": pandas.DataFrame(np.ones((100_000, 4)))}, lambda v: v.table.sum(), 100_000)


@pytest.mark.filterwarnings("ignore:Changing the sparsity")
@pytest.mark.parametrize("layout", ["csr", "lil", "dok"])
def test_sparse_matrices(tmp_path, layout):
    sparse = pytest.importorskip("scipy.sparse")

    def add_entry(counts):
        counts[counts.nnz, 1] = counts.nnz + 1
        return counts.toarray().tolist()

    assert_goes_on(tmp_path, lambda: sparse.csr_matrix((9, 3)).asformat(layout), add_entry)
    made = sparse.eye(3).asformat(layout)
    _, now = restarted(tmp_path, dict, lambda v: setattr(v, "made", made))
    assert now.made.format == layout and (now.made @ np.arange(3)).tolist() == [0, 1, 2]


READERS = {
    "next": (lambda path: open(path, encoding="utf-8-sig"), next),  # noqa: SIM115
    "readline": (lambda path: open(path, encoding="utf-8"), lambda file: file.readline()),  # noqa: SIM115
    "binary": (lambda path: open(path, "rb"), lambda file: file.read(5000)),  # noqa: SIM115
    "gzip": (lambda path: gzip.open(f"{path}.gz", "rt", encoding="utf-8"), next),  # noqa: SIM115
    "codecs": (lambda path: codecs.getreader("utf-8")(open(path, "rb")), next),  # noqa: SIM115
    "csv": (lambda path: csv.DictReader(open(path, encoding="utf-8", newline="")), next),  # noqa: SIM115
}


def corpus(folder):
    text = "\ufeff" + "".join(f"{number},{'é' * 1500}\r\n" for number in range(20))
    (folder / "corpus").write_bytes(text.encode())
    (folder / "corpus.gz").write_bytes(gzip.compress(text.encode()))
    return folder / "corpus"


@pytest.mark.parametrize("name", READERS)
def test_the_position_in_a_file(tmp_path, name):
    make, read = READERS[name]
    assert_goes_on(tmp_path, functools.partial(make, corpus(tmp_path)), read)


def test_a_file_that_the_run_opens_is_opened_again_in_the_same_way(tmp_path):
    def run(v):
        v.shard = open(corpus(tmp_path), encoding="latin-1", newline="")  # noqa: SIM115
        next(v.shard)

    then, now = restarted(tmp_path, lambda: {"shard": None}, run)
    assert list(now.shard) == list(then.shard) != []


def test_a_counter_behind_a_progress_bar(tmp_path):
    tqdm = pytest.importorskip("tqdm")

    def make():
        batches = chainer.iterators.SerialIterator(range(50), 2, shuffle=False)
        return iter(tqdm.tqdm(enumerate(batches), file=io.StringIO()))

    assert_goes_on(tmp_path, make, next)


def test_a_buffer_that_only_a_csv_writer_refers_to(tmp_path):
    buffers = []

    def make():
        buffers.append(io.StringIO())
        return {"writer": csv.writer(buffers[-1])}

    restarted(tmp_path, make, lambda v: v.writer.writerow([1, 2]))
    assert [buffer.getvalue() for buffer in buffers] == ["1,2\r\n"] * 2


def test_a_link_may_look_into_its_deserializer(tmp_path):
    seen = []

    class Net(L.Linear):
        def serialize(self, serializer):
            super().serialize(serializer)
            if isinstance(serializer, chainer.serializers.NpzDeserializer):
                seen.append(("gain" in serializer.npz.files, serializer.npz[serializer.path + "W"].shape))

    then, now = restarted(tmp_path, lambda: {"model": Net(1, 2)}, lambda v: None)
    assert seen == [(False, (2, 1))] and (now.model.W.array == then.model.W.array).all()


def test_a_classifiers_last_loss_is_there_after_a_resume(tmp_path):
    def make():
        return {"model": L.Classifier(L.Linear(2, 2))}

    then, now = restarted(tmp_path, make, lambda v: v.model(np.ones((1, 2), "f"), np.zeros(1, "i")))
    assert now.model.loss.array == then.model.loss.array


def test_what_cannot_be_saved_is_named_only_once_it_changes(tmp_path):
    script = Script(jobs=queue.Queue())
    first = script.save(tmp_path)
    Script(jobs=queue.Queue()).load(first)

    script.v.jobs.put(1)
    note = "script/module/jobs is a Queue, whose state can't be saved"
    assert put_back(fileformat.read(first), script.roots(), script.setup).inexact == [note]
    Script(jobs=queue.Queue()).load(script.save(tmp_path), notes=[note])


@pytest.mark.parametrize("size", [None, 8])
def test_only_a_cache_of_random_results_is_named(tmp_path, size):
    def start():
        cache = functools.lru_cache(size)
        return Script(noise=cache(lambda word: np.random.rand()), square=cache(lambda number: number**2))

    script = start()
    script.v.square(3)
    start().load(script.save(tmp_path))

    script.v.noise("unknown")
    note = "script/module/noise remembers random results in an lru_cache, which can't be saved as a dictionary could"
    start().load(script.save(tmp_path), notes=[note])


@pytest.mark.parametrize("layers", [1, 20])
@pytest.mark.parametrize("key", [id, lambda param: (id(param.array), "slow")])
def test_state_that_is_filed_under_ids_finds_its_parameters_again(tmp_path, layers, key):
    def make():
        model = L.Linear(2, 2).repeat(layers)
        return {"model": model, "momenta": {}, "frozen": {key(model[0].W)}, "large": 1 << 40}

    def run(v):
        v.momenta.update({key(param): np.full(2, number) for number, param in enumerate(v.model.params())})

    _, v = restarted(tmp_path, make, run)
    assert [v.momenta[key(param)][0] for param in v.model.params()] == list(range(2 * layers))
    assert key(v.model[0].W) in v.frozen and v.large == 1 << 40


@pytest.mark.parametrize("states", [1, 1200])
def test_nested_default_dictionaries_keep_their_factories(tmp_path, states):
    def make():
        return {"values": collections.defaultdict(lambda: collections.defaultdict(lambda: 0.5))}

    def run(v):
        for state in range(states):
            v.values[state]["left"] += 1

    _, v = restarted(tmp_path, make, run)
    assert (v.values[states - 1]["left"], v.values[states - 1]["right"]) == (1.5, 0.5)


def test_a_roll_back_names_what_it_cannot_bring_back(tmp_path):
    script = Script(curve=np.poly1d([1.0]))
    path = script.save(tmp_path)
    script.v.curve = script.v.curve * 2
    restore = put_back(fileformat.read(path), script.roots(), script.setup)
    assert restore.inexact == ["script/module/curve can't be saved, and has been replaced since"]


def test_a_function_that_the_run_has_chosen_is_told_from_another(tmp_path):
    script = Script(activation=np.tanh)
    script.v.activation = np.sinc
    note = "script/module/activation was made during the run and can't be rebuilt"
    Script(activation=np.tanh).load(script.save(tmp_path), notes=[note])


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)


class Endless(list):
    def __len__(self):
        raise RuntimeError("no length")


def test_an_object_that_resists_is_named_and_the_rest_is_saved(tmp_path):
    def start():
        return Script(hostile=Hostile(), endless=Endless(), count=0)

    script = start()
    script.v.count = 5
    note = "script/module/endless can't be saved (RuntimeError: no length)"
    assert start().load(script.save(tmp_path), notes=[note]).count == 5


@pytest.mark.parametrize(
    ("constructor", "argument"),
    [("os:mkdir", "made"), ("copyreg:__newobj__", {"t": "named", "name": f"{__name__}:Hostile"})],
)
def test_a_file_cannot_choose_what_is_called(tmp_path, monkeypatch, constructor, argument):
    monkeypatch.chdir(tmp_path)
    script = Script(value=None)
    script.v.value = fractions.Fraction(1, 3)
    state = capture(script.roots(), script.setup)
    tree = state.document("#tree")
    node = tree["script"]["module"]["v"]["value"]
    node["by"] = constructor
    node["v"]["v"][0]["v"] = [argument]
    state.arrays["#tree"] = pack_document(tree)

    restart = Script(value=None)
    restore = Restore(state, restart.roots(), restart.setup, Edits({}, {}, preloaded=False))
    restore.apply()
    assert restart.v.value is None and restore.inexact and not (tmp_path / "made").exists()


def test_unchanged_text_is_not_written_wherever_the_run_takes_it(tmp_path):
    def start(token):
        return Script(token=token, raw=token.encode(), environment={"KEY": token}, names=[token], phase="warm")

    script = start("first-token-1")
    script.v.names.append("more")
    script.v.calls = [{"key": script.v.token} for _ in range(20)]
    script.v.phase = "hot"
    path = script.save(tmp_path)
    assert b"first-token-1" not in path.read_bytes()

    for token in ("first-token-1", "second-token-2"):
        now = start(token).load(path)
        assert json.dumps([now.token, now.raw.decode(), now.environment, now.names, now.calls]).count(token) == 24
        assert (now.phase, now.names[1]) == ("hot", "more")
