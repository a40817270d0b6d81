"""Looking after a real run from a second process."""

import json
import os
import shlex
import subprocess
import sys

from chainer_guard import cli
from chainer_guard.core.rundir import heartbeat
from chainer_guard.core.rundir.channel import ChildChannel
from chainer_guard.core.rundir.paths import RunPaths
from tests import support

import chainer
import pytest

NOTES = "notes; $(touch interpreted)"
NOTIFY = ("--notify", f"tee -a {shlex.quote(NOTES)}")


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """Gives a command in the project's folder, and returns what it printed."""
    monkeypatch.chdir(folder.path)

    def command(*words, status=0):
        assert cli.main(words) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return command


def status_once(command, condition):
    return support.wait_until(lambda: next(filter(condition, command("status", "--json")), None))


def exported_steps(command):
    command("inspect", ".", "--export", "model.npz", "--model", "predictor")
    predictor = chainer.links.Linear(1, 1, nobias=True)
    chainer.serializers.load_npz("model.npz", predictor)
    return predictor.W.array.item()


@pytest.mark.parametrize("driver", ["trainer", "loop", "unedited"])
@pytest.mark.slow
def test_one_run_from_its_start_to_its_end(folder, command, driver):
    folder.write("slow", "")
    words = (*NOTIFY, "--every", 9999, "--keep", 2, "--tolerate", "preview", "watched.py", driver)
    with folder.start(*words, faults="3:segv") as job:
        seen = status_once(command, lambda run: (run["iteration"] or 0) > 8 and run["seconds_left"])
        assert job.stderr.readline() == f"chainer-guard: new run in {seen['directory']}\n"
        assert (seen["state"], seen["total"], seen["pid"]) == ("running", 1000, job.pid)
        assert (seen["faults"], seen["loss"] < 0) == ({"native-crash": 1}, True)
        assert seen["seconds_left"] == pytest.approx((1000 - seen["iteration"]) / seen["iterations_per_second"])
        assert "fault [native-crash] at iteration 3" in support.wait_until(lambda: folder.text(NOTES))

        saved = int(command("save").split()[2])
        assert saved >= seen["iteration"] and RunPaths(seen["directory"]).checkpoint(saved).exists()
        assert saved < exported_steps(command) == folder.events("checkpoint")[-1]["iteration"]
        assert "Choose from" in command("inspect", "--export", "other.npz", "--model", "generator", status=1)
        assert " of 1,000 (" in command("status") and " s ago" in command("status")
        assert command("report", ".", "--json")["state"] == "running"

        assert command("explain", ".", "--json")["kind"] == "native-crash"

        said = command("stop")
        assert job.wait() == 143
        assert "stopped (the same command resumes it)" in job.stderr.read()
    (stopped,) = command("status", "--json")
    assert (stopped["state"], stopped["seconds_left"]) == ("stopped", None)
    assert f"It saved iteration {stopped['iteration']}." in said
    assert exported_steps(command) == stopped["iteration"]
    assert len(RunPaths(seen["directory"]).checkpoints()) == 2
    assert "no live run" in command("save", status=1)

    os.remove("slow")
    result = folder.run(*words)
    assert (result.opening, result.stdout) == (f"resuming the run in {seen['directory']}", "1000.0\n")
    assert result.stderr.count("preview raised OSError: no display. Training goes on") == (driver == "trainer")
    assert command("status", "--json")[0]["state"] == "finished"
    assert "\nfinished: 0 faults" in folder.text(NOTES) and not os.path.exists("interpreted")
    log = folder.text("result/log")
    assert driver != "trainer" or ("main/loss" in log and "memory/" not in log)


def test_a_script_that_uses_the_library_answers_too(folder, command):
    folder.write("slow", "")
    with support.start("watched.py", "loop", cwd=folder.path) as job:
        assert status_once(command, lambda run: run["total"])["directory"] == "result/guard"
        assert exported_steps(command) > 0
        assert "It saved iteration" in command("stop", "result")
        assert job.wait() == 143


def test_a_killed_run_is_not_running_and_every_sets_the_checkpoints(folder, command):
    folder.write("slow", "")
    with folder.start("--every", 0.2, "watched.py", "loop"):
        status_once(command, lambda run: run["state"] == "running" and len(folder.events("checkpoint")) > 2)
    assert command("status", "--json")[0]["state"] == "unfinished"
    assert "no live run" in command("stop", status=1)


def test_an_extension_that_ends_the_run_is_named_and_giving_up_is_told(folder, command):
    result = folder.run(*NOTIFY, "--tolerate", "plot", "watched.py", check=False)
    assert "--tolerate plot: this Trainer has no such extension. It has: preview, LogReport." in result.stderr
    assert "resume with --tolerate preview" in result.stderr
    assert "giving up: it came back at the same step.\nfailed with status 1" in folder.text(NOTES)
    assert command("status", "--json")[0]["state"] == "failed"


def test_the_tree_spares_a_notifiers_child_and_signals_no_pid_that_it_has_reaped(tmp_path):
    script = """
import os, psutil
from chainer_guard.recovery.supervisor.processes import ProcessTree
tree = ProcessTree("token")
reading, writing = os.pipe()
pid = tree.start_unrelated(["sh", "-c", "exec 3<&0; cat <&3 &"], reading)
while tree.status(pid) is None:
    pass
print(len(psutil.Process().children()), tree.members())
tree.dismiss_keeper()
os.kill = print
tree.kill(pid)
"""
    assert support.python(script, cwd=tmp_path).stdout == "2 []\n"


def test_a_process_that_has_the_pid_of_a_rank_is_not_asked_for_its_stack():
    channel = ChildChannel("token")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        channel.cells[heartbeat.PID] = stranger.pid
        assert channel.stack() == []
    assert stranger.returncode == 0


STORM = """
import os, time
from chainer_guard.diagnostics.catalogue import diagnose_kind
from chainer_guard.core.rundir import events
events.inexact("resume", "NumPy has changed.")
while not os.path.exists("notes"):
    time.sleep(0.01)
for _ in range(500):
    events.fault(diagnose_kind("out-of-memory", "`touch interpreted`").as_dict(), "retry")
import steps
"""


@pytest.mark.parametrize(
    ("then", "warning"), [("raise SystemExit(3)", "failed with status 3"), ("sleep(999)", "took too long")]
)
@pytest.mark.slow
def test_a_storm_is_summed_up_and_a_bad_notifier_harms_nothing(folder, then, warning):
    folder.write("storm.py", STORM)
    notifier = f"from time import sleep; print(open(0).read(), '=', file=open('notes', 'a'), flush=True); {then}"
    hurried = (
        "from chainer_guard import cli; from chainer_guard.recovery.supervisor import notifying; notifying.PATIENCE = 3"
    )
    words = "run", "--notify", shlex.join([sys.executable, "-S", "-c", notifier]), "storm.py"
    result = support.python(f"{hurried}; exit(cli.main())", *words, cwd=folder.path)
    assert result.stderr.count(warning) == 1
    first, last = folder.text("notes").split("=")[:-1]
    assert first.startswith("inexact [resume] at iteration 0: NumPy has changed.\nchainer-guard run storm.py on ")
    assert "finished: 500 faults" in last and "fault [out-of-memory] 500 times, last at iteration 0: `touch" in last
    assert not (folder.path / "interpreted").exists()
