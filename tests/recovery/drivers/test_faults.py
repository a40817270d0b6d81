"""What an unedited loop gets besides a resume, and what it is told when it can't have one."""

import signal

from tests.recovery.drivers.driving import events, guarded, plain, results

import pytest


@pytest.mark.slow
def test_a_signal_loses_no_step_and_an_exception_only_a_few(tmp_path):
    expected = plain(tmp_path, "shapes.py", "nested")
    strike = "SIGTERM:4 SIGINT:8 raise:14"
    runs = [guarded(tmp_path, "shapes.py", "nested", strike=strike, check=False) for _ in range(3)]
    assert [done.returncode for done in runs] == [128 + signal.SIGTERM, 128 + signal.SIGINT, 0]
    assert [done.stdout.count("step") for done in runs[:2]] == [7, 7]  # Each runs three steps ahead.
    assert [event["iteration"] for event in events(tmp_path, "resume")] == [4, 8, pytest.approx(12.5, abs=0.5)]
    assert results(runs[-1].stdout.splitlines()) == results(expected)
    assert list((tmp_path / "run").glob("crash-*")) and events(tmp_path, "progress") and events(tmp_path, "memory")


CATCHING = """from parts import *
model, optimizer = make()
try:
    for step in range(6):
        learn(model, optimizer, X, Y)
        if step == 3 and "MENDED" not in os.environ:
            raise {}
except Exception:
    print("caught")
"""


@pytest.mark.slow
def test_a_script_that_swallows_a_fault_is_not_finished(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(CATCHING.format("MemoryError"))
    struck = guarded(tmp_path, "train.py", check=False)
    assert (struck.returncode, "caught" in struck.stdout) == (1, True)
    assert "NOT finished: memory or CUDA failed after iteration 3" in struck.stderr
    monkeypatch.setenv("MENDED", "1")
    assert "caught" not in guarded(tmp_path, "train.py").stdout
    assert events(tmp_path, "resume") and events(tmp_path, "finish")


def test_a_script_may_stop_early_with_an_exception_of_its_own(tmp_path):
    (tmp_path / "train.py").write_text(CATCHING.format("StopIteration"))
    assert "the last training ended early, after iteration 3" in guarded(tmp_path, "train.py").stderr


@pytest.mark.slow
def test_a_queue_of_one_epoch_falls_back_to_the_epochs_head(tmp_path):
    expected = plain(tmp_path, "fed.py", "epoch")
    done = guarded(tmp_path, "fed.py", "epoch", strike="SIGKILL:10")
    assert [event["iteration"] for event in events(tmp_path, "resume")] == [6]
    assert "because of the Queue in `batches`. A crash loses up to one whole pass" in done.stderr
    assert results(done.stdout.splitlines()) == results(expected) and not events(tmp_path, "inexact")


def test_a_queue_of_the_whole_run_is_named_as_lost(tmp_path):
    guarded(tmp_path, "fed.py", "run", strike="SIGKILL:10")
    assert "the Queue in `" in events(tmp_path, "warning")[0]["message"]
    assert any("it lacks the Queue" in event["message"] for event in events(tmp_path, "inexact"))


def test_training_that_is_not_saved_says_so_and_counts_what_it_redoes(tmp_path):
    done = guarded(tmp_path, "fed.py", "thread", strike="SIGKILL:12")
    assert "this training is NOT saved" in done.stderr and "12 steps redone" in done.stderr


@pytest.mark.slow
def test_more_epochs_go_on_from_a_finished_loop_after_an_edit(tmp_path):
    script = """from parts import *
model, optimizer = make()
for epoch in range({}):
    order = np.random.permutation(24)
    for start in range(0, 24, 8):
        learn(model, optimizer, X[order[start:][:8]], Y[order[start:][:8]])
print("result", digest(model))
"""
    (tmp_path / "train.py").write_text(script.format(2))
    guarded(tmp_path, "train.py")
    (tmp_path / "train.py").write_text("# Every line has moved.\n" + script.format(4))
    lines = guarded(tmp_path, "--resume", "run", "train.py").stdout.splitlines()
    assert lines.count("step") == 6 and results(lines) == results(plain(tmp_path, "train.py"))


def test_marked_code_behaves_as_written(tmp_path):
    (tmp_path / "train.py").write_text(
        """import inspect, multiprocessing, pickle, traceback
from parts import *

def items(closed):
    try:
        for item in range(3):
            yield 1 / (2 - item)
    finally:
        closed.append("closed")

def work(count):
    total = 0
    for _ in range(count):
        total += eval("1")
    return total, sorted(locals())

model, optimizer = make()
closed = []
for item in items(closed):
    learn(model, optimizer, X, Y)
    break
print(closed, inspect.getsource(work), pickle.loads(pickle.dumps(work))(3000))
try:
    for item in items(closed):
        learn(model, optimizer, X, Y)
except ZeroDivisionError as error:
    print([(frame.name, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(work, [2]), [name for name in globals() if "guard" in name])
"""
    )
    assert guarded(tmp_path, "train.py").stdout.splitlines() == plain(tmp_path, "train.py")


@pytest.mark.slow
def test_a_graph_that_a_later_pass_needs_falls_back_before_it_is_lost(tmp_path):
    done = guarded(tmp_path, "shapes.py", "carried_graph", strike="SIGKILL:3 SIGKILL:11")
    assert "because of a graph that is backpropagated in a later pass" in done.stderr
    assert [event["iteration"] for event in events(tmp_path, "resume")] in ([4], [8])
    assert results(done.stdout.splitlines()) == results(plain(tmp_path, "shapes.py", "carried_graph"))
