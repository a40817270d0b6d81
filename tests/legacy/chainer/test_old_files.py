"""Old files load in the same way through the script and through `--resume`, without locks, and without a GPU."""

import json
import shutil
import subprocess

from tests import support
from tools.oracle import record

import chainer
import pytest

CHECKS = record.SCRIPTS
RESUMING = f"""
import sys
sys.path.insert(0, {str(CHECKS)!r})
import chainer
from old_chainer_checks import files

trainer, model, optimizer = files.make_full_trainer(4)
if sys.argv[2:]:
    load = chainer.serializers.load_hdf5 if sys.argv[2].endswith(".h5") else chainer.serializers.load_npz
    load(sys.argv[2], trainer)
trainer.run()
print([each.data.tobytes() for each in model.params()], optimizer.alpha, trainer.get_extension("LogReport").log[0])
"""
REFUSING_LOCKS = """
#include <errno.h>
int flock(int file, int operation) { errno = ENOLCK; return -1; }
"""
WITHOUT_LOCKS = """
import chainer_guard, chainer, h5py

try:
    h5py.File("locked.h5", "w")
except OSError as error:
    print("unable to lock file" in str(error))
saved, loaded = chainer.links.Linear(2, 2), chainer.links.Linear(2, 2)
chainer.serializers.save_hdf5("model.h5", saved)
chainer.serializers.load_hdf5("model.h5", loaded)
print((saved.W.array == loaded.W.array).all())

from chainer_guard.recovery.state import stock
print(sorted(stock._read("model.h5")))
"""
PICKLING_ON_GPU = """
import chainer_guard, chainer, pickle

link = chainer.links.BatchNormalization(2, initial_gamma=3).to_gpu(0)
with open("model.pickle", "wb") as file:
    pickle.dump(link, file)
"""
UNPICKLING = """
import pickle, sys, chainer, numpy as np

with open("model.pickle", "rb") as file:
    link = pickle.load(file)
old_array = b"ccupy.core.core\\narray\\n(" + pickle.dumps(np.float32([[1, 2]]), 0)[:-1] + b"tR."
with chainer.using_config("train", False):
    print(link.device, link(pickle._loads(old_array)).array.round(2).tolist())
assert chainer.cuda.available or "cupy" not in sys.modules
"""


def run(folder, source, *arguments, options=(), env=None):
    folder.mkdir(exist_ok=True)
    (folder / "script.py").write_text(source)
    result = support.python("-m", "chainer_guard", "run", *options, "script.py", *arguments, cwd=folder, env=env)
    assert "couldn't apply its patch" not in result.stderr
    return result


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("1.24", "full.h5"),
        *(pytest.param(release, "full.npz", marks=pytest.mark.slow) for release in ("1.24", "2.1", "3.5", "5.4")),
    ],
)
def test_resume_gives_what_the_scripts_own_load_gives(tmp_path, release, name):
    snapshot = record.files_folder(CHECKS / "old_chainer.py", release) / name
    options = ("--chainer", release, "--python", "3")

    own = run(tmp_path / "own", RESUMING, release, snapshot, options=options)
    resumed = run(tmp_path / "resumed", RESUMING, release, options=(*options, "--resume", snapshot))

    assert resumed.stdout == own.stdout != ""
    assert "resumed from iteration 5" in resumed.stderr
    for result in (own, resumed):
        assert ("counts epochs fired once more" in result.stderr) == (release in ("1.24", "2.1"))
        assert ("LogReport fired once more" in result.stderr) == (release == "3.5")
        assert ("MinValueTrigger fired once more" in result.stderr) == (release in ("3.5", "5.4"))


class Counting:
    """A trigger of a script's own, with a state."""

    def __init__(self, count):
        self.count = count

    def __call__(self, trainer):
        return False

    def serialize(self, serializer):
        self.count = serializer("count", self.count)


@pytest.mark.parametrize("kind", ["npz", "hdf5"])
@pytest.mark.parametrize("names", [("snapshot_object", "snapshot", "snapshot_object"), (None, None, None)])
def test_the_triggers_of_snapshots_load_under_their_old_names_and_todays(tmp_path, kind, names):
    def make(names, counts):
        model = chainer.links.Linear(1, 1)
        iterator = chainer.iterators.SerialIterator([0], 1)
        optimizer = chainer.optimizers.SGD().setup(model)
        trainer = chainer.training.Trainer(chainer.training.StandardUpdater(iterator, optimizer))
        trainer._start_at = 0
        triggers = [Counting(count) for count in counts]
        for target, name, trigger in zip((model, None, model), names, triggers):
            trainer.extend(chainer.training.extensions.snapshot(target=target), name=name, trigger=trigger)
        return trainer, triggers

    path = str(tmp_path / "snapshot")
    getattr(chainer.serializers, f"save_{kind}")(path, make(names, [1, 2, 3])[0])
    trainer, triggers = make([None] * 3, [0] * 3)

    getattr(chainer.serializers, f"load_{kind}")(path, trainer)

    assert [trigger.count for trigger in triggers] == [1, 2, 3]


def test_hdf5_files_are_written_and_read_on_a_file_system_without_locks(tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("it needs gcc")
    library = tmp_path / "refuse.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=REFUSING_LOCKS, text=True, check=True)

    result = support.python(WITHOUT_LOCKS, cwd=tmp_path, env={"LD_PRELOAD": library, "HDF5_USE_FILE_LOCKING": "TRUE"})

    assert result.stdout == "True\nTrue\n['W', 'b']\n"


@pytest.mark.gpu
def test_a_pickle_from_a_gpu_opens_without_one(tmp_path):
    support.python(PICKLING_ON_GPU, cwd=tmp_path)
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "cupy.py").write_text("raise ImportError('libcuda.so.1: no such file')")

    for first_lines in ("", "import sys\nsys.path.insert(0, 'hidden')\n"):
        result = run(tmp_path, first_lines + UNPICKLING, env={"CUDA_VISIBLE_DEVICES": ""})

        device, _, values = result.stdout.partition(" ")
        assert (device, json.loads(values)) == ("@numpy", [[3, 6]])
        assert "arrays that were on a GPU" in result.stderr
