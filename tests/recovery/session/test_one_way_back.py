"""What follows a failed step under `run`, in Trainers and in hand-written loops."""

import os
import signal
import threading

from chainer_guard.core.rundir import journal
from chainer_guard.recovery.session.signals import StopRequests
from tests import support

import pytest

OPENING = """
import ctypes, os, sys
import chainer, numpy as np
from chainer.training import extensions

np.random.seed(0)
data = chainer.datasets.TupleDataset(100 * np.random.randn(8, 4).astype("f"), np.arange(8, dtype="i") % 3)

def make(rate=0.001):
    model = chainer.links.Classifier(chainer.links.Linear(4, 3))
    return model, chainer.optimizers.MomentumSGD(rate).setup(model), chainer.iterators.SerialIterator(data, 4)

def is_first_time():
    # Through C, where no restart takes it back.
    return ctypes.CDLL(None).symlink(b"fired", b"fired") == 0
"""


def run(folder, body, *arguments):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(OPENING + body)
    words = ["run", "--dir", "run", "train.py", *arguments]
    return support.python("-m", "chainer_guard", *words, cwd=folder, check=False)


def events(folder, name):
    return [event for event in journal.read(folder / "run") if event["event"] == name]


SWEEP = """
class Pruned(Exception):
    pass

def prune(trainer):
    global calls
    calls += 1
    print("step", trainer.updater.iteration)
    if calls == 3:
        raise Pruned

for rate in (0.001, 1e38, 0.002):
    model, optimizer, batches = make(rate)
    trainer = chainer.training.Trainer(chainer.training.StandardUpdater(batches, optimizer), (20, "epoch"))
    trainer.extend(extensions.Evaluator(chainer.iterators.SerialIterator(data, 8, repeat=False, shuffle=False), model))
    trainer.extend(log := extensions.LogReport(trigger=(20, "epoch")))
    if rate == 0.002:
        calls = 0
        trainer.extend(prune)
    try:
        trainer.run(show_loop_exception_msg=False)
    except Pruned:
        print("pruned", calls, optimizer.t)
    else:
        print(np.isfinite([model.loss.item(), log.log[-1]["validation/main/loss"]]).tolist())
"""


def test_a_sweep_finds_a_diverged_and_a_pruned_member_as_chainer_leaves_them(tmp_path):
    done = run(tmp_path, SWEEP)
    lines = ["[True, True]", "[False, False]", "step 1", "step 2", "step 3", "pruned 3 3"]
    assert done.stdout.splitlines() == lines, done.stderr
    assert done.returncode == 1
    assert len(events(tmp_path, "diverged")) == 1 and not events(tmp_path, "restart")


KILLED_SWEEP = """
def with_trainer(model, optimizer, batches, compute_loss):
    updater = chainer.training.StandardUpdater(batches, optimizer, loss_func=compute_loss)
    chainer.training.Trainer(updater, (20, "iteration")).run()

def with_loop(model, optimizer, batches, compute_loss):
    for step in range(20):
        optimizer.update(compute_loss, *chainer.dataset.concat_examples(batches.next()))

for train, factor in ((with_trainer, np.nan), (with_loop, np.nan), (with_trainer, 1.0)):
    model, optimizer, batches = make()

    def compute_loss(x, t):
        print("step of", factor, flush=True)
        if factor == 1 and optimizer.t == 5 and is_first_time():
            print("killed", flush=True)
            os.kill(os.getpid(), 9)
        return model(x, t) * factor

    train(model, optimizer, batches, compute_loss)
    print("result", optimizer.t, model.predictor.b.array.tolist(), np.random.rand(), flush=True)
"""


@pytest.mark.slow
def test_a_restart_restores_the_diverged_members_of_a_sweep(tmp_path):
    done = run(tmp_path, KILLED_SWEEP)
    before, after = done.stdout.split("killed")
    assert done.returncode == 1 and "step of nan" not in after, done.stderr
    results = [[line for line in part.splitlines() if line.startswith("result")] for part in (before, after)]
    assert results[0][-2:] == results[1][:2]
    assert not list(tmp_path.rglob("diverged.h5"))


FAILING_SWEEP = """
for factor in (float("nan"), 1.0):
    model, optimizer, batches = make()
    updater = chainer.training.StandardUpdater(batches, optimizer, loss_func=lambda x, t: model(x, t) * factor)
    trainer = chainer.training.Trainer(updater, (20, "epoch"))
    trainer.extend(extensions.FailOnNonNumber())
    try:
        trainer.run(show_loop_exception_msg=False)
        print("trained")
    except RuntimeError:
        print("diverged")
"""


@pytest.mark.slow
def test_a_sweep_that_asks_for_an_error_on_divergence_gets_one(tmp_path):
    done = run(tmp_path, FAILING_SWEEP)
    assert (done.returncode, done.stdout.split()) == (1, ["diverged", "trained"]), done.stderr
    assert len(events(tmp_path, "diverged")) == 1


LOOP = """
model, optimizer, batches = make()
for step in range(30):
    x, t = chainer.dataset.concat_examples(batches.next())
    if step == 17 and sys.argv[1] == "raise":
        raise ValueError
    if step == 17 and (sys.argv[1] == "nan" or (sys.argv[1] == "nan once" and is_first_time())):
        x = x * np.nan
    optimizer.update(model, x, t)
print(model.predictor.W.array.tolist())
"""


COMPREHENSION = """
def train(rate):
    model, optimizer, batches = make()
    for step in range(4):
        optimizer.update(model, *chainer.dataset.concat_examples(batches.next()))
        if (rate, step) == (0.2, 3) and is_first_time():
            raise ValueError

[train(rate) for rate in (0.1, 0.2)]
"""


@pytest.mark.slow
def test_a_sweep_in_a_modules_comprehension_resumes(tmp_path):
    done = run(tmp_path, COMPREHENSION)
    assert done.returncode == 0, done.stderr
    assert len(events(tmp_path, "restart")) == 1 and "starts from zero" not in done.stderr
    assert "restored the finished training" in done.stderr


def test_a_loop_that_keeps_failing_is_saved_at_its_last_whole_step(tmp_path):
    assert run(tmp_path, LOOP, "raise").returncode == 1
    assert events(tmp_path, "checkpoint")[-1]["iteration"] == 17


@pytest.mark.slow
def test_nan_in_a_loop_gets_one_restart(tmp_path):
    healed = run(tmp_path / "once", LOOP, "nan once")
    assert (healed.returncode, healed.stdout) == (0, run(tmp_path / "never", LOOP, "none").stdout)
    diverged = run(tmp_path / "always", LOOP, "nan")
    assert diverged.returncode == 1 and "nan" in diverged.stdout
    assert [len(events(tmp_path / name, "restart")) for name in ("once", "always")] == [1, 1]


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_helper_that_is_forked_just_after_a_stop_signal_is_not_stuck():
    requests = StopRequests()
    requests.install()
    holding, forked = threading.Event(), threading.Event()

    def hold_the_timers_lock():
        with requests._timer.finished._cond:  # As the timer's own thread does for a moment when it starts.
            holding.set()
            forked.wait()

    try:
        signal.raise_signal(signal.SIGTERM)
        threading.Thread(target=hold_the_timers_lock).start()
        holding.wait()
        child = os.fork()
        if child == 0:
            os._exit(0)
    finally:
        forked.set()
        requests.uninstall()
    try:
        support.wait_until(lambda: os.waitpid(child, os.WNOHANG)[0], timeout=30)
    except AssertionError:
        os.kill(child, signal.SIGKILL)
        raise
