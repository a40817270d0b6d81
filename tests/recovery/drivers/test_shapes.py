"""Hand-written loops of every shape resume under `run`, and end as the unrewritten script does."""

import collections

from tests.recovery.drivers.driving import events, guarded, plain, results

import pytest


@pytest.mark.parametrize(
    "shapes",
    [
        "nested iterator wrapped_iterator shards growing",
        "methods generator expression warm_up late_episodes",
        "truncated adversarial uncleared much_evaluated summed_in_place",
        "folds another_optimizer two_in_an_epoch hooked",
    ],
)
@pytest.mark.slow
def test_a_killed_loop_resumes_exactly(tmp_path, shapes):
    expected = plain(tmp_path, "shapes.py", *shapes.split())
    done = guarded(tmp_path, "shapes.py", *shapes.split(), strike="SIGKILL:10")
    lines, kills = done.stdout.splitlines(), len(list(tmp_path.glob("struck-*")))
    assert kills >= 3 and len(events(tmp_path, "restart")) == kills
    assert results(lines) == results(expected), done.stderr
    warnings = [event for event in events(tmp_path, "warning") if "not cleared" not in event["message"]]
    assert not events(tmp_path, "inexact") + warnings, done.stderr
    redone = collections.Counter(lines)["step"] - collections.Counter(expected)["step"]
    assert redone <= 4 * kills


@pytest.mark.slow
def test_an_opening_that_a_restart_could_not_run_is_not_saved_within(tmp_path):
    expected = plain(tmp_path, "shapes.py", "taught")
    done = guarded(tmp_path, "shapes.py", "taught", strike="SIGKILL:12")
    assert len(events(tmp_path, "restart")) == 1
    assert results(done.stdout.splitlines()) == results(expected), done.stderr
    assert "because of `teacher`" in done.stderr
