"""`status`, and finding runs, on directories that are written by hand."""

import json
import os
import time

from chainer_guard import cli
from chainer_guard.core.rundir import journal
from chainer_guard.core.rundir.contact import Contact, Owner, send
from chainer_guard.core.rundir.paths import RunPaths
from chainer_guard.core.rundir.totals import Totals
from chainer_guard.diagnostics import asking
from chainer_guard.diagnostics.status import status_of
from tests.diagnostics.test_report import event, one_restart, progress, write_journal
from tests.support import python

import pytest


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def make_run(directory, events=None, tail=""):
    directory.mkdir(parents=True)
    write_journal(directory, one_restart() if events is None else events, tail)
    return RunPaths(directory)


def states(capsys):
    assert cli.main(["status", "--json"]) == 0
    return {run["directory"]: run["state"] for run in json.loads(capsys.readouterr().out)}


def test_each_run_gets_one_line_whatever_it_holds(project, tmp_path, capsys):
    assert states(capsys) == {}
    make_run(project / ".chainer-guard/a")
    make_run(project / ".chainer-guard/a/finished-1")
    make_run(project / "stages")
    make_run(project / "stages/trainer-2", one_restart()[:9])
    make_run(project / "zeros", [], "\0" * 99)
    make_run(project / "odd", [event(0, "start", 0), event(1, "progress", 1, values=7, total="x")])
    make_run(project / "torn").record.write_text('{"run_id": ')
    make_run(tmp_path / "scratch/guard")
    (project / "result").symlink_to(tmp_path / "scratch")
    (project / "circle").symlink_to(project)
    damaged = dict.fromkeys(["zeros", "odd", "torn"], "damaged")
    assert states(capsys) == {
        ".chainer-guard/a": "finished",
        "result/guard": "finished",
        "stages": "unfinished",
        **damaged,
    }
    script = "import sys; from chainer_guard import cli; cli.main(['status']); assert 'numpy' not in sys.modules"
    lines = python(script).stdout.splitlines()
    assert len(lines) == 7 and lines[1].split()[:6] == [".chainer-guard/a", "finished", "300", "of", "300", "(100%)"]
    assert lines[5].split(None, 1) == ["torn", "damaged: run.json can't be read"]


def test_a_run_on_another_machine_is_running_only_while_it_gives_signs_of_life(project, capsys):
    for name, age in (("alive", 20), ("dead", 600), ("ahead", -7200)):
        owner = Owner("node7", os.getpid(), "another machine", "1", 95, time.time() - age)
        make_run(project / name, one_restart()[:9]).owner.write_text(json.dumps(owner))
    assert states(capsys) == {"alive": "running", "dead": "silent", "ahead": "silent"}


def test_the_loss_outlasts_samples_without_one_but_not_its_training(project):
    samples = [event(0, "start", 0), event(1, "progress", 1, values={"main/loss": 2.5}), event(2, "progress", 2)]
    assert status_of(make_run(project / "gpu", samples).directory).loss == 2.5
    later = [*samples, event(3, "finish", 2), event(4, "start", 0)]
    assert status_of(make_run(project / "later", later).directory).loss is None


def test_a_pid_that_another_process_has_now_is_not_the_run(project, capsys):
    paths = make_run(project / "run", one_restart()[:9])
    Contact(paths.directory, ["stop"])
    assert states(capsys) == {"run": "running"}
    paths.owner.write_text(json.dumps(Owner.read(paths.directory)._replace(birth="1")))
    assert states(capsys) == {"run": "unfinished"}
    assert cli.main(["stop"]) == 1
    assert "no live run" in capsys.readouterr().err


def test_a_request_that_is_not_answered_fails_and_does_not_reach_the_next_process(project, capsys, monkeypatch):
    monkeypatch.setattr(asking, "PATIENCE", 0)
    paths = make_run(project / "run", one_restart()[:9])
    Contact(paths.directory, ["stop"])
    assert cli.main(["stop"]) == 1
    assert "hasn't answered" in capsys.readouterr().err and paths.requests.read_text() == "stop\n"
    following = Contact(paths.directory, ["save", "stop"])
    assert following.poll(1, 0) is None
    send(paths.directory, "save")
    assert following.poll(2, 0) == "save"


@pytest.mark.parametrize("name", ["report", "inspect", "explain", "save", "stop"])
def test_several_runs_are_listed(project, capsys, name):
    for run in ("a", "b/guard"):
        Contact(make_run(project / run).directory, ["stop"])
    assert cli.main([name, "."]) == 1
    assert capsys.readouterr().err.endswith("Name one:\n  a\n  b/guard\n")


def test_a_warning_during_the_load_keeps_a_resume_from_being_verified():
    resume = [event(2, "resume", 5), event(3, "verified", 6)]
    warned = [event(0, "start", 0), event(1, "inexact", 5, reason="resume"), *resume]
    assert Totals([*warned, event(4, "start", 0), *resume]).resumes == {"verified": 1, "inexact": 1, "unverified": 0}


def test_kept_totals_equal_those_of_the_whole_journal(project):
    def assert_equal():
        kept, whole = Totals.of(paths.directory), Totals(journal.read(paths.directory))
        assert json.dumps(vars(kept)) == json.dumps(vars(whole))

    events = [*one_restart()[:-1], *(progress(second, 10 * second) for second in range(40, 600))]
    paths = make_run(project / "run", events, tail='{"time": 1')
    assert_equal()
    assert paths.totals.exists()
    write_journal(paths.directory, [*events, event(600, "fault", 6000, kind="hang"), event(601, "start", 0)])
    assert_equal()
    write_journal(paths.directory, [event(-5, "fault", 0, kind="nccl"), *events])  # Another run's.
    assert_equal()
    paths.totals.write_text("[1, 2")
    assert_equal()
