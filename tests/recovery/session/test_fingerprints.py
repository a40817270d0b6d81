"""Steps that are redone are compared with their first time."""

import json

from chainer_guard.core.rundir import events, journal
from tests import runs, support

import chainer
import numpy as np
import pytest

TORN = "optimizer", 6, "abrupt"
"""This leaves only the snapshot from before the first step."""


@pytest.fixture(autouse=True)
def only_the_first_snapshot(monkeypatch):
    monkeypatch.setattr("chainer_guard.recovery.checkpoint.schedule._LEAST_SECONDS", 3600)


def verdicts(out):
    return [event.get("reason", event.get("steps")) for event in runs.events(out, "verified", "inexact")]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "lstm"},
        {"model": "gan"},
        {"model": "float16", "updater": "stock"},
        pytest.param({"device": 0}, marks=pytest.mark.gpu),
    ],
)
def test_steps_that_match_are_verified(tmp_path, options):
    runs.crash(tmp_path, TORN, **options)
    runs.train(tmp_path, **options)
    assert [verdict for verdict in verdicts(tmp_path) if verdict != "cudnn"] == [6]
    assert not (tmp_path / "guard/.fingerprints").exists()


@pytest.mark.parametrize("device", [-1, pytest.param(0, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("part", "factor", "reason"),
    [("loss", 1 + 3e-7, "rounding"), ("loss", 1.05, "state-lost"), ("x", 2, "data-differs")],
)
def test_a_mismatch_is_told_with_its_step_and_kind(tmp_path, monkeypatch, part, factor, reason, device):
    runs.crash(tmp_path, TORN, device=device)
    stock = chainer.links.Classifier.forward

    def forward(self, x, t):
        scale = np.float32(factor if runs.Fault.updater.iteration >= 3 else 1)
        return stock(self, x * scale, t) if part == "x" else stock(self, x, t) * scale

    monkeypatch.setattr(chainer.links.Classifier, "forward", forward)
    runs.train(tmp_path, device=device)
    assert verdicts(tmp_path) == [reason]
    assert "Step 4 was redone" in runs.events(tmp_path, "inexact")[0]["message"]


def test_a_warning_during_the_load_rules_out_verified(tmp_path, monkeypatch):
    runs.crash(tmp_path, TORN)
    monkeypatch.setattr(
        "chainer_guard.recovery.state.imports.import_again",
        lambda *_: events.inexact("resume", "a generator starts afresh"),
    )
    runs.train(tmp_path)
    assert verdicts(tmp_path) == ["resume"]


def test_an_edit_is_no_mismatch_then_or_after_the_next_crash(tmp_path):
    runs.crash(tmp_path, TORN)
    runs.crash(tmp_path, ("forward", 1), rate=0.5)
    runs.train(tmp_path, rate=0.5)
    assert not runs.events(tmp_path, "inexact")


def test_a_step_that_was_split_only_the_first_time_is_not_compared(tmp_path):
    def train(*faults):
        runs.Fault.arm()
        trainer = runs.build(tmp_path)
        waiting = support.outside_the_run(faults=list(faults))

        def arm_next(_):
            if waiting.faults and runs.Fault.updater.iteration == waiting.faults[0][1]:
                runs.Fault.arm(*waiting.faults.pop(0))

        trainer.extend(arm_next)
        trainer.run()

    with pytest.raises(runs.Abrupt):
        train(("forward", 3, "memory", 2), TORN)
    train()
    assert [event["iteration"] for event in runs.events(tmp_path, "resume")] == [3]
    assert verdicts(tmp_path) == ["split"]


@pytest.mark.parametrize("contents", [b"", b"\xff" * 1000])
def test_damaged_fingerprints_prove_nothing(tmp_path, contents):
    runs.crash(tmp_path, TORN)
    (tmp_path / "guard/.fingerprints").write_bytes(contents)
    runs.train(tmp_path)
    assert runs.events(tmp_path, "resume") and not verdicts(tmp_path)


LOOP = """
import ctypes, sys
import chainer, numpy as np
model = chainer.links.Linear(3, 1)
optimizer = chainer.optimizers.Adam().setup(model)
draw = ctypes.CDLL(None).rand if sys.argv[1] == "libc" else lambda: np.random.randint(100)
for step in range(30):
    model.cleargrads()
    (chainer.functions.sum(model(np.ones((2, 3), "f")) ** 2) * (1 + draw() % 100)).backward()
    optimizer.update()
open("rows", "a").write("row")
"""


def command(folder, *words, **options):
    return support.python("-m", "chainer_guard", *words, cwd=folder, **options)


def test_a_rehearsal_verifies_a_script_that_resumes_exactly(tmp_path):
    (tmp_path / "train.py").write_text(LOOP)
    done = command(tmp_path, "run", "--rehearse", "--max-restarts", "0", "--dir", "run", "train.py", "numpy")
    assert "finished: 0 faults, 10 steps redone" in done.stderr and done.stderr.endswith("; 1 resume verified\n")
    assert "the resume is verified: 10 redone steps" in done.stderr and not list(tmp_path.glob("run/crash-*"))
    assert json.loads(command(tmp_path, "report", "--json", "run").stdout)["verified"] is True


@pytest.mark.slow
def test_a_rehearsal_finds_the_c_librarys_generator_and_a_later_typo_is_not_retried(tmp_path):
    (tmp_path / "train.py").write_text(LOOP + "print(undefined)")
    done = command(tmp_path, "run", "--rehearse", "--dir", "run", "train.py", "libc", check=False)
    events = list(journal.read(tmp_path / "run"))
    assert [event["reason"] for event in events if event["event"] == "inexact"] == ["state-lost"]
    assert done.returncode == 1 and done.stderr.endswith("; 1 resume NOT exact\n")
    assert [event["kind"] for event in events if event["event"] == "restart"] == ["rehearsal"]
    assert (tmp_path / "rows").read_text() == "row"
    (tmp_path / "train.py").write_text(LOOP)
    assert command(tmp_path, "run", "--dir", "run", "train.py", "libc").stderr.endswith("1 earlier resume NOT exact\n")
