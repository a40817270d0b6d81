"""The file format, the store, and `inspect`."""

import json
import shutil
from pathlib import Path

import chainer_guard
from chainer_guard import CheckpointError, cli
from chainer_guard.core.rundir.paths import RunPaths
from chainer_guard.recovery.checkpoint import fileformat, store
from chainer_guard.recovery.checkpoint.state import State
from chainer_guard.recovery.checkpoint.weights import stock_weights
from tests import runs, support

import chainer
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

VERSION_1 = Path(__file__).with_name("version-1.h5")
EVERY_STEP = {"every": (2, "iteration")}


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    out = tmp_path_factory.mktemp("crashed")
    runs.crash(out, ("forward", 7), guard=EVERY_STEP)
    return out


@pytest.fixture
def out(crashed_once, tmp_path):
    return Path(shutil.copytree(crashed_once, tmp_path / "out"))


def flip(path, position, bit=0):
    data = bytearray(path.read_bytes())
    data[position] ^= 1 << bit
    path.write_bytes(data)


def test_only_the_newest_are_kept_and_nothing_temporary(out):
    assert runs.saved_iterations(out) == [4, 6, 7]
    assert [path.name for path in (out / "guard").glob(".*")] == [".fingerprints"]


def test_plain_h5py_reads_every_array(out):
    state = fileformat.read(out / "guard/checkpoint-7.h5")
    with h5py.File(out / "guard/checkpoint-7.h5", "r") as file:
        assert (file.attrs["version"], file.attrs["iteration"]) == (3, 7)
        assert file["model/main/predictor/first/W"].shape == (5, 6)
        assert file["model/main/predictor/first/W"].compression is None
        assert json.loads(file["#manifest"][()].tobytes())["about"]["versions"]["chainer"] == chainer.__version__
        for name, array in state.arrays.items():
            assert file[name][()].tobytes() == array.tobytes()


def test_so_many_arrays_that_hdf5_rereads_its_records_make_a_sound_and_small_file(tmp_path):
    arrays = {f"model/{number % 3000}/W{number}": np.full(2, number, "f") for number in range(9000)}
    store.save(State({"iteration": 1}, arrays), tmp_path, 1)
    assert (tmp_path / "checkpoint-1.h5").stat().st_size < 600 * len(arrays)
    np.testing.assert_equal(fileformat.read(tmp_path / "checkpoint-1.h5").arrays["model/5/W6005"], [6005, 6005])
    with h5py.File(tmp_path / "checkpoint-1.h5", "r") as file:
        assert all(file[name][()].tobytes() == arrays[name].tobytes() for name in list(arrays)[::23])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(share=st.floats(0, 1, exclude_max=True), near_start=st.booleans(), bit=st.integers(0, 7), cut=st.booleans())
def test_any_flipped_or_cut_byte_is_refused(crashed_once, share, near_start, bit, cut):
    damaged = Path(shutil.copy(crashed_once / "guard/checkpoint-7.h5", crashed_once / "damaged"))
    position = int(share * (64 if near_start else damaged.stat().st_size))
    damaged.write_bytes(damaged.read_bytes()[:position]) if cut else flip(damaged, position, bit)
    with pytest.raises(CheckpointError):
        fileformat.read(damaged)


def test_a_resume_passes_over_damaged_files_and_is_still_exact(out, tmp_path, capsys):
    flip(out / "guard/checkpoint-7.h5", 3000)
    (out / "guard/checkpoint-6.h5").write_bytes(b"")
    assert runs.train(out) == runs.train(tmp_path / "stock", guard=False)
    assert runs.events(out, "resume")[0]["iteration"] == 4
    assert len(list((out / "guard").glob("*.damaged"))) == 2
    assert "checkpoint-7.h5: the checksum of" in capsys.readouterr().err


def test_with_no_sound_file_it_stops_every_time(out):
    for _, path in RunPaths(out / "guard").checkpoints():
        flip(path, -1)
    for _ in range(2):
        with pytest.raises(CheckpointError, match=r"(?s)No checkpoint.*checkpoint-4.h5.*resume=False"):
            runs.train(out)


def test_a_later_format_is_refused_and_left_alone(out):
    flip(out / "guard/checkpoint-7.h5", 17)
    with pytest.raises(CheckpointError, match="Upgrade"):
        runs.train(out)
    assert runs.saved_iterations(out) == [4, 6, 7]


def test_a_file_of_version_1_resumes_for_ever(tmp_path):
    """Never regenerate the file. It is iteration 7 of this run, with an extension yet to run."""
    options = {"model": "lstm", "optimizer": "Adam", "shift": "exponential", "iterator": "guarded"}
    resumed = runs.train(tmp_path / "a", guard={"resume": VERSION_1}, **options)
    expected = runs.train(tmp_path / "b", guard=False, **options)
    assert runs.events(tmp_path / "a", "resume")[0]["iteration"] == 7
    for got, wanted in zip(json.loads(resumed["log"]), json.loads(expected["log"])):
        assert got == pytest.approx(wanted, rel=1e-4)  # Another machine's BLAS made the first steps.
    assert len(json.loads(resumed["log"])) == 2


def test_inspect_lists_and_exits_1_on_damage(out, capsys):
    assert cli.main(["inspect", str(out)]) == 0
    assert "checkpoint-7.h5" in capsys.readouterr().out
    flip(out / "guard/checkpoint-6.h5", -1)
    assert cli.main(["inspect", str(out / "guard"), "--json"]) == 1
    assert [row["ok"] for row in json.loads(capsys.readouterr().out)["checkpoints"]] == [True, False, True]


def test_inspect_exports_for_load_npz_without_chainer(out, tmp_path):
    without_chainer = "import sys; sys.modules['chainer'] = None; from chainer_guard import cli; sys.exit(cli.main())"
    support.python(without_chainer, "inspect", out, "--export", tmp_path / "model.npz")
    runs.Fault.arm()
    trained = runs.build(tmp_path / "stock", steps=7, guard=False)
    trained.run()
    model = chainer.links.Classifier(runs.Net("normalised", 5))
    chainer.serializers.load_npz(tmp_path / "model.npz", model)
    expected = chainer.serializers.npz.serialize(trained.updater.get_optimizer("main").target)
    np.testing.assert_equal(chainer.serializers.npz.serialize(model), expected)


def test_inspect_exports_the_format_that_the_suffix_names(out, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    for name in ("model.npz", "model.h5", "model.safetensors"):
        assert cli.main(["inspect", str(out), "--export", str(tmp_path / name)]) == 0
    with np.load(tmp_path / "model.npz") as file:
        expected = dict(file)
    model = chainer.links.Classifier(runs.Net("normalised", 5))
    chainer.serializers.load_hdf5(tmp_path / "model.h5", model)
    np.testing.assert_equal(chainer.serializers.npz.serialize(model), expected)
    np.testing.assert_equal(safetensors.load_file(tmp_path / "model.safetensors"), expected)


def test_a_layer_that_was_never_called_is_exported_as_chainer_saves_it(tmp_path):
    model = chainer.Chain(used=chainer.links.Linear(2, 2), unused=chainer.links.Linear(None, 2))
    for _ in chainer_guard.loop(1, tmp_path / "run", model=model):
        pass
    assert cli.main(["inspect", str(tmp_path / "run"), "--export", str(tmp_path / "model.hdf5")]) == 0
    loaded = chainer.Chain(used=chainer.links.Linear(2, 2), unused=chainer.links.Linear(None, 2))
    chainer.serializers.load_hdf5(tmp_path / "model.hdf5", loaded)
    assert loaded.unused.W.array is None
    np.testing.assert_equal(loaded.used.W.array, model.used.W.array)


def test_one_link_is_picked_by_its_path_or_the_end_of_it(crashed_once):
    state = fileformat.read(crashed_once / "guard/checkpoint-7.h5")
    keys = set(chainer.serializers.npz.serialize(runs.Net("normalised", 5)))
    assert set(stock_weights(state, "predictor")) == set(stock_weights(state, "main/predictor")) == keys
    assert set(stock_weights(state, "main")) == {f"predictor/{key}" for key in keys}
    with pytest.raises(CheckpointError, match=r"no model 'dictor'.*Choose from: main, main/predictor\.$"):
        stock_weights(state, "dictor")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "doesn't exist"),
        (["empty"], "holds no"),
        (["out", "--export", "out/guard/checkpoint-4.h5"], "lost"),
        (["out", "--export", "model.onnx"], "chainer-guard export model.onnx predict.py"),
        (["out", "--export", "model.pt"], ".safetensors, which PyTorch"),
    ],
)
def test_inspect_refuses(out, monkeypatch, capsys, words, message):
    monkeypatch.chdir(out.parent)
    Path("empty").mkdir()
    assert cli.main(["inspect", *words]) == 1
    assert message in capsys.readouterr().err
