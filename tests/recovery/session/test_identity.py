"""Scripts with several trainings, which skip finished work when they are started again."""

import os
import runpy
import sys
import textwrap
from pathlib import Path

from chainer_guard import CheckpointError
from chainer_guard.core.rundir import journal, supervision
from chainer_guard.recovery.session import identity, placement, source
from tests import support

import pytest

OPENING = """
import os
import chainer_guard, chainer, numpy as np
from chainer import links as L, training

np.random.seed(0)
X = np.random.randn(16, 3).astype("f")
Y = (X[:, 0] > 0).astype("i")

def strike(place):
    if os.path.exists(f"strike-{place}"):
        os.remove(f"strike-{place}")
        raise InterruptedError(place)

def prepare(seed):
    if seed is not None:
        np.random.seed(seed)

def done(name):
    return os.path.exists(f"model-{name}")

def train(name, seed=None, lr=0.1, model=None, rows=slice(None)):
    prepare(seed)
    model = model or L.Classifier(L.Linear(3, 2))
    batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(X[rows], Y[rows]), 4)
    updater = training.StandardUpdater(batches, chainer.optimizers.SGD(lr).setup(model))
    trainer = training.Trainer(updater, (4, "iteration"))
    trainer.extend(lambda _: strike(f"in-{name}"), trigger=(2, "iteration"), name="strike")
    chainer_guard.guard(trainer)
    trainer.run()
    strike(f"unsaved-{name}")
    with open(f"model-{name}", "wb") as file:
        file.write(model.predictor.W.array.tobytes())
    strike(f"after-{name}")
"""
SWEEPS = {
    "seeds": "for k in range(3):\n if not done(k): train(k, seed=k)",
    "rates": "for k, lr in enumerate([0.1, 0.2, 0.3]):\n if not done(k): train(k, seed=5, lr=lr)",
    "folds": "[train(k, seed=5, rows=slice(k, None, 2)) for k in range(3) if not done(k)]",
    "what is left": "for k in [k for k in range(3) if not done(k)]:\n train(k, seed=k)",
    "while": "k = 0\nwhile k < 3:\n if not done(k): train(k, seed=k)\n k += 1",
    "stages": "if not done(0): train(0, 0)\nif not done(1): train(1, 1)\nif not done(2): train(2, 2)",
    "one model": "model = L.Classifier(L.Linear(3, 2))\nfor k in range(3):\n train(k, model=model)",
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs a script as a new process would, in the folder of that name."""
    own_frames = identity.own_frames
    monkeypatch.setattr(
        identity, "own_frames", lambda frame: [f for f in own_frames(frame) if f.f_code.co_filename == "script.py"]
    )

    def start(name, body, strike=None, supervised=True):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        Path("script.py").write_text(OPENING + textwrap.dedent(body))
        run = supervision.Supervision(Path("run").absolute(), "the run", restarts=False) if supervised else None
        monkeypatch.setattr(supervision, "_installed", run)
        monkeypatch.setattr(sys, "argv", ["script.py"])
        placement._claimed.clear()
        source.text_of.cache_clear()
        if strike is None:
            runpy.run_path("script.py", run_name="__main__")
        else:
            Path(f"strike-{strike}").touch()
            with pytest.raises(InterruptedError):
                runpy.run_path("script.py", run_name="__main__")
        return {path.name: path.read_bytes() for path in Path().glob("model-*")}

    yield start
    source.text_of.cache_clear()


def events(name):
    return [event for event in journal.read("run") if event["event"] == name]


@pytest.mark.parametrize("sweep", SWEEPS)
def test_each_training_gets_its_own_checkpoint(start, sweep):
    expected = start("whole", SWEEPS[sweep])
    assert len(set(expected.values())) == 3
    start("struck", SWEEPS[sweep], "in-1")
    start("struck", SWEEPS[sweep], "after-1")
    assert [event["iteration"] for event in events("resume") if not event.get("finished")] == [2]
    start("struck", SWEEPS[sweep], "unsaved-2")
    assert start("struck", SWEEPS[sweep]) == expected
    assert len(events("finish")) == 3 and not events("inexact") + events("changed")


def test_trainings_that_share_a_directory_without_a_supervisor(start):
    expected = start("whole", SWEEPS["seeds"], supervised=False)
    start("struck", SWEEPS["seeds"], "in-1", supervised=False)
    assert start("struck", SWEEPS["seeds"], supervised=False) == expected


def test_a_pruned_trial_is_not_resumed_by_the_next(start):
    body = "for k in range(2):\n try: train(k, seed=k)\n except InterruptedError: pass"
    expected = start("whole", body, supervised=False)
    os.makedirs("../pruned")
    Path("../pruned/strike-in-0").touch()
    assert start("pruned", body, supervised=False) == {"model-1": expected["model-1"]}


def test_a_member_that_would_be_a_copy_is_named(start):
    body = "for k in range(2):\n if not done(k): train(k)"
    start("struck", body, "after-0")
    start("struck", body)
    assert "may end as a copy" in events("warning")[0]["message"]


def test_in_doubt_nothing_is_loaded(start):
    body = "while not done(1):\n k = int(done(0))\n train(k, seed=k)"
    start("struck", body, "after-0")
    with pytest.raises(CheckpointError, match=r"(?s)may or may not.*differ in: k.*--fresh.*--resume"):
        start("struck", body)
    assert not events("resume")


def test_an_edit_is_no_other_training(start):
    start("struck", "train(0, lr=0.1)", "in-0")
    start("struck", "def main():\n rate = 0.5\n train(0, lr=rate)\nmain()", "unsaved-0")
    assert "lr was 0.1 and is now 0.5" in events("changed")[0]["message"]
    start("struck", "def main():\n rate = 0.7\n train(0, lr=rate)\nmain()")
    assert [event["iteration"] for event in events("resume")] == [2, 4]
    assert all(words in events("changed")[-1]["message"] for words in ("NO effect", "now 0.7", "main in", "--fresh"))


def test_a_training_that_is_put_first_does_not_take_the_others_checkpoint(start):
    expected = start("whole", "train(9, seed=9)\ntrain(0, seed=0)")
    start("struck", "train(0, seed=0)", "in-0")
    assert start("struck", "train(9, seed=9)\ntrain(0, seed=0)") == expected
    assert [event["iteration"] for event in events("resume")] == [2]


@pytest.mark.parametrize("change", ["Y[3] = 1 - Y[3]", "X, Y = X[::-1], Y[::-1]"])
def test_other_labels_or_another_order_are_named(start, change):
    start("struck", "train(0)", "in-0")
    start("struck", f"{change}\ntrain(0)")
    assert "the dataset of iterator/main: other samples" in events("inexact")[0]["message"]


def test_an_edited_function_is_named_and_a_comment_is_not(start):
    body = "def loss(y, t):\n return chainer.functions.{}(y, t){}\ntrain(0, model=L.Classifier(L.Linear(3, 2), loss))"
    start("struck", body.format("softmax_cross_entropy", ""), "in-0")
    start("struck", body.format("softmax_cross_entropy", "  # As before.\n"), "in-0")
    assert not events("changed")
    start("struck", body.format("hinge", ""))
    assert [event["message"].partition(": ")[2] for event in events("changed")] == ["loss in script.py."]


LOOPS = """
def learn(model, optimizer, name, step):
    model.cleargrads()
    model(X + np.random.rand(), Y).backward()
    optimizer.update()
    if step == 4 and name == os.environ["STRIKE"] and not os.path.lexists("struck"):
        os.mknod("struck")
        raise RuntimeError

for name in "abc":
    if not os.path.lexists(name):
        np.random.seed(ord(name))
        model = L.Classifier(L.Linear(3, 2))
        optimizer = chainer.optimizers.Adam().setup(model)
        for step in range(6):
            learn(model, optimizer, name, step)
        os.symlink(model.predictor.W.array.tobytes().hex(), name)
print([os.readlink(name) for name in "abc"])
"""


def test_hand_written_loops_that_skip_finished_work(tmp_path):
    def outcome(name, *command):
        (tmp_path / name).mkdir()
        (tmp_path / name / "script.py").write_text(OPENING + LOOPS)
        return support.python(*command, "script.py", cwd=tmp_path / name, env={"STRIKE": name})

    struck = outcome("b", "-m", "chainer_guard", "run")
    assert struck.stdout == outcome("whole").stdout
    assert "trainer-2" in struck.stderr and struck.stderr.endswith("; 1 resume verified\n")


def test_a_comprehension_that_shares_its_variable_with_a_closure_resumes(start):
    """Python 3.13.0 to 3.13.2 crash when such a variable is read from the frame."""
    sweep = "[train(k, seed=k) for k in range(2)]\n[lambda: k for k in range(2)]"
    start("plain", sweep)
    start("struck", sweep, strike="in-1")
    start("struck", sweep)
    for model in ("model-0", "model-1"):
        assert Path(model).read_bytes() == Path("..", "plain", model).read_bytes()
    assert [event["iteration"] for event in events("resume") if not event.get("finished")] == [2]
