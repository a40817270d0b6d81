"""Trainers that are nested, run twice or sent back by their script resume under `run`."""

from tests.recovery.drivers.driving import events, guarded, plain, results

import pytest


@pytest.mark.slow
def test_a_killed_trainer_resumes_exactly(tmp_path):
    words = "trainers.py", "twice", "reloading", "nested"
    expected = plain(tmp_path, *words)
    done = guarded(tmp_path, *words, strike="SIGKILL:10")
    assert len(list(tmp_path.glob("struck-*"))) == len(events(tmp_path, "restart")) == 3
    assert results(done.stdout.splitlines()) == results(expected), done.stderr
    assert not events(tmp_path, "inexact"), done.stderr
