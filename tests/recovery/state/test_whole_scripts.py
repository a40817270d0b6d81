"""Scripts that keep their state in awkward places end as on stock Chainer, or are told that they may not."""

import signal

from tests.recovery.drivers.driving import events, guarded, plain, results

import pytest

AWKWARD = """
import itertools, io, wsgiref
from parts import *
from PIL import Image

def indices():
    at = 0
    while True:
        for step in (7, 11):
            at = (at + step) % 24
            yield at

def count():
    import counting
    counting.calls += 1
    return counting.calls

TOKEN = os.environ.get("TOKEN", "") + "-token-1"
model, optimizer = make()
stream = indices()
doubled = (2 * number for number in range(999))
lines = open("parts.py")
notes = io.StringIO()

def adding(amount):
    return lambda x: x + amount

shift = unshifted = adding(0)
for epoch in range(3):
    scale = lambda x: x * (epoch + 1)
    for step in range(6):
        picture = Image.new("L", (2, 2))
        if optimizer.t == 1:
            shift = adding(1)
        rows = list(itertools.islice(stream, 2048))[-8:]
        learn(model, optimizer, unshifted(shift(scale(X[rows]))) + len(next(lines)) / 100 + next(doubled), Y[rows])
        notes.write(f"{count()} ")
        if optimizer.t == 2:
            import wsgiref.headers
print("result", digest(model), notes.getvalue(), wsgiref.headers.__name__)
"""
TRAINER = """
import queue
from parts import *

jobs = queue.Queue()

class Schedule:
    def __call__(self):
        return 1

    def faster(self):
        return 2

schedule = Schedule()

def extension(trainer):
    import counting
    counting.calls += schedule()
    if trainer.updater.iteration == 3:
        Schedule.__call__ = Schedule.faster
    if "queue" in sys.argv:
        jobs.put(1)
    chainer.report({"calls": counting.calls})
    tick(trainer.updater.iteration)

model = L.Classifier(Net())
batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(X, Y), 8)
updater = chainer.training.StandardUpdater(batches, chainer.optimizers.Adam().setup(model))
trainer = chainer.training.Trainer(updater, (14, "iteration"))
trainer.extend(extension)
trainer.run()
print("result", digest(model), trainer.observation["calls"])
"""
LIVE_PLOT = """
from parts import *
from matplotlib.lines import Line2D

curve = Line2D([], [])
rates = Line2D([], [])

def draw(trainer):
    step = trainer.updater.iteration
    curve.set_data(np.append(curve.get_xdata(), step), [*curve.get_ydata(), float(model.loss.array)])
    curve.recache()
    if step == 2:
        rates.set_data([1, 2], [3, 4])
    tick(step)

model = L.Classifier(Net())
batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(X, Y), 8)
updater = chainer.training.StandardUpdater(batches, chainer.optimizers.Adam().setup(model))
trainer = chainer.training.Trainer(updater, (14, "iteration"))
trainer.extend(draw)
trainer.run()
print("result", curve.get_xydata().tolist(), rates.get_xydata().tolist())
"""
HELD_COLUMN = """
from parts import *
import pandas as pd

model, optimizer = make()
frame = pd.DataFrame({"weight": np.zeros(12)})
column = frame["weight"]
for step in range(12):
    learn(model, optimizer, X[:8], Y[:8])
    if step == 1 and "in-the-training" in sys.argv:
        column = frame["weight"]
    if step > 9 or step < 5:
        column[step] = step
print("result", frame["weight"].sum(), column.sum())
"""
LATE_LOOPS = """
from parts import *

model, optimizer = make()
for epoch in range(4):
    if epoch == 0:
        for warm_up in range(2):
            learn(model, optimizer, X, Y)
    elif epoch != 2:
        for first in range(6):
            learn(model, optimizer, X, Y)
    if model.first.W.update_rule.t == 8:
        for second in range(6):
            learn(model, optimizer, X, Y)
print("result", digest(model))
"""


def write(folder, script):
    (folder / "train.py").write_text(script)
    (folder / "counting.py").write_text("calls = 0")


def test_a_loop_with_a_quick_generator_a_file_and_late_imports(tmp_path):
    pytest.importorskip("PIL")
    write(tmp_path, AWKWARD)
    done = guarded(tmp_path, "train.py", strike="SIGKILL:10")
    assert events(tmp_path, "resume")[0]["iteration"] >= 8
    assert results(done.stdout.splitlines()) == results(plain(tmp_path, "train.py")), done.stderr
    assert events(tmp_path, "verified") and not events(tmp_path, "inexact") + events(tmp_path, "warning"), done.stderr
    saved = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("checkpoint-*.h5"))
    assert saved and b"-token-1" not in saved


def test_a_resume_after_a_clean_stop_is_verified(tmp_path):
    write(tmp_path, TRAINER)
    stopped = guarded(tmp_path, "train.py", strike="SIGTERM:5", check=False)
    assert stopped.returncode == 128 + signal.SIGTERM and "NOT saved" not in stopped.stderr
    done = guarded(tmp_path, "train.py")
    assert events(tmp_path, "resume")[0]["iteration"] == 5
    assert events(tmp_path, "verified")[0]["steps"] == 3
    assert results(done.stdout.splitlines()) == results(plain(tmp_path, "train.py")), done.stderr


@pytest.mark.slow
def test_a_resume_without_what_the_run_changed_is_not_verified(tmp_path):
    write(tmp_path, TRAINER)
    done = guarded(tmp_path, "train.py", "queue", strike="SIGKILL:8")
    named, resumed, *_ = (event["message"] for event in events(tmp_path, "inexact"))
    assert "jobs is a Queue" in named and "the resume isn't exact" in resumed
    assert not events(tmp_path, "verified") and "NOT exact" in done.stderr


@pytest.mark.slow
def test_a_stop_does_not_wait_for_a_long_step_that_is_run_ahead(tmp_path):
    write(
        tmp_path, TRAINER.replace("    tick(", "    if trainer.updater.iteration == 6:\n        jobs.get()\n    tick(")
    )
    assert guarded(tmp_path, "train.py", strike="SIGTERM:5", check=False).returncode == 128 + signal.SIGTERM
    assert events(tmp_path, "checkpoint")[-1]["iteration"] == 5


@pytest.mark.slow
def test_a_snapshot_is_taken_only_in_a_loop_that_a_restart_can_get_back_into(tmp_path):
    write(tmp_path, LATE_LOOPS)
    done = guarded(tmp_path, "train.py", strike="SIGKILL:7 SIGKILL:13")
    within_first, before_second = (event["iteration"] for event in events(tmp_path, "resume"))
    assert 2 < within_first <= before_second <= 8
    assert results(done.stdout.splitlines()) == results(plain(tmp_path, "train.py")), done.stderr
    assert not events(tmp_path, "inexact"), done.stderr


@pytest.mark.slow
def test_a_plotted_line_keeps_its_points(tmp_path):
    pytest.importorskip("matplotlib")
    write(tmp_path, LIVE_PLOT)
    done = guarded(tmp_path, "train.py", strike="SIGKILL:8")
    assert events(tmp_path, "resume")[0]["iteration"] > 2
    assert results(done.stdout.splitlines()) == results(plain(tmp_path, "train.py")), done.stderr
    assert not events(tmp_path, "inexact"), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("strike", ["SIGKILL:8", "SIGKILL:9"])
@pytest.mark.parametrize("taken", ["in-the-set-up", "in-the-training"])
def test_a_held_column_of_an_old_script_reaches_its_frame_or_is_named(tmp_path, taken, strike):
    pytest.importorskip("pandas", minversion="3")
    write(tmp_path, HELD_COLUMN)
    (tmp_path / "requirements.txt").write_text("chainer==6.0.0\n")
    done = guarded(tmp_path, "train.py", taken, strike=strike)
    assert events(tmp_path, "fault")
    if taken == "in-the-set-up":
        assert results(done.stdout.splitlines()) == {"result 31.0 31.0"}, done.stderr
        assert not events(tmp_path, "inexact"), done.stderr
    else:
        assert "the column 'weight'" in done.stderr
        assert "NOT exact" in done.stderr
