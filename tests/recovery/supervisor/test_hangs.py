"""The watchdog: first its rules on a fake clock, then real processes."""

import os
import signal
import subprocess
import time

from chainer_guard.core.rundir import heartbeat
from chainer_guard.recovery.supervisor.watchdog import Timeouts, Watchdog
from tests.support import wait_until

import psutil
import pytest

DAY = 86_400


class Child:
    """A child's heartbeat and looks, on a clock that goes in half seconds."""

    def __init__(self, hang_timeout=None):
        self.busy = self.advancing = self.suspended = False
        self.timeouts = Timeouts(hang_timeout)
        self.restart()

    def restart(self):
        for cell in range(heartbeat.FURTHEST_TRAINER):
            heartbeat.cells[cell] = 0
        heartbeat.cells[heartbeat.PID] = 1
        self.watchdog = Watchdog(heartbeat.cells, self.timeouts, self)

    def spend(self, phase, seconds):
        """How long it took to call this a hang, or None."""
        if phase is not None:
            heartbeat.begin_trainer(1) if not heartbeat.cells[heartbeat.TRAINER] else None
            heartbeat.beat(phase, heartbeat.cells[heartbeat.STEPS_BEGUN])
        return next((tick / 2 for tick in range(2 * seconds) if self.watchdog.check(0.5)), None)

    def train(self, seconds_a_step=1):
        assert [self.spend(heartbeat.STEP, seconds_a_step) for _ in range(3)] == [None] * 3
        return self

    def is_suspended(self):
        return self.suspended

    def was_busy(self):
        return self.busy

    def python_advances(self):
        return self.advancing

    def awaits_user(self):
        return False

    def awaits_child(self):
        return False

    def forget_work(self):
        pass


@pytest.fixture(autouse=True)
def private_cells(monkeypatch):
    monkeypatch.setattr(heartbeat, "cells", memoryview(bytearray(heartbeat.SIZE)).cast("q"))


def about(seconds):
    return pytest.approx(seconds * 1.13, rel=0.15)


@pytest.mark.parametrize(("step", "timeout"), [(1, 60), (40, 400)])
def test_the_timeout_is_learned_and_has_a_floor(step, timeout):
    assert Child().train(step).spend(heartbeat.STEP, DAY) == about(timeout)


def test_hang_timeout_is_for_steps_only():
    child = Child(hang_timeout=4)
    assert child.spend(None, 600) is None
    assert child.spend(heartbeat.STEP, 200) is None
    assert child.train().spend(heartbeat.EXTENSION, 200) is None
    child.busy = child.advancing = True
    assert child.spend(heartbeat.STEP, DAY) == about(4)


@pytest.mark.parametrize("phase", [heartbeat.EXTENSION, heartbeat.SETUP])
def test_a_long_hang_timeout_covers_every_stage(phase):
    assert Child(hang_timeout=5000).train().spend(phase, DAY) == about(5000)
    assert Child(hang_timeout=float("inf")).train().spend(phase, DAY) is None


def test_a_script_that_trains_nothing_is_never_hung_unless_the_user_has_set_a_timeout(capsys):
    assert Child().spend(None, DAY) is None
    assert capsys.readouterr().err.count("It hasn't trained, so it is left running") == 1
    assert Child(hang_timeout=1000).spend(None, DAY) == about(1000)


def test_a_set_up_that_has_led_to_training_before_can_hang():
    child = Child().train()
    child.restart()
    assert child.spend(None, DAY) == about(900)


def test_a_long_evaluation_does_not_loosen_the_steps():
    child = Child().train()
    assert child.spend(heartbeat.EXTENSION, 250) is None
    assert child.spend(heartbeat.EXTENSION, 2000) is None
    assert child.spend(heartbeat.STEP, DAY) == about(60)


@pytest.mark.parametrize(
    ("phase", "busy", "advancing", "timeout"),
    [
        (heartbeat.STEP, True, False, 60),
        (heartbeat.STEP, True, True, 600),
        (heartbeat.EXTENSION, False, False, 300),
        (heartbeat.EXTENSION, True, False, 1800),
        (heartbeat.EXTENSION, True, True, None),
        (heartbeat.SETUP, False, False, 900),
        (heartbeat.SETUP, True, False, None),
    ],
)
def test_work_buys_time(phase, busy, advancing, timeout):
    child = Child().train()
    child.busy, child.advancing = busy, advancing
    assert child.spend(phase, 20_000) == (timeout and about(timeout))


@pytest.mark.parametrize(
    ("busy", "advancing", "timeout"), [(False, False, 60), (True, False, 1800), (True, True, None)]
)
def test_a_pass_of_a_loop_may_work_for_long(busy, advancing, timeout):
    child = Child().train()
    heartbeat.cells[heartbeat.IN_PASSES], child.busy, child.advancing = 1, busy, advancing
    assert child.spend(heartbeat.STEP, DAY) == (timeout and about(timeout))


def test_a_hang_in_the_first_step_of_a_restart_is_soon_found():
    child = Child(hang_timeout=2).train()
    child.restart()
    assert child.spend(heartbeat.STEP, DAY) == about(10)


def test_a_step_that_was_only_slow_gets_through_after_the_restart():
    child = Child().train()
    assert child.spend(heartbeat.STEP, 150) is not None
    child.timeouts.doubt()
    child.restart()
    assert child.train().spend(heartbeat.STEP, 150) is None


def test_stacks_of_threads_and_workers_are_dumped_before_the_kill(folder):
    folder.write(
        "busy.py",
        "import multiprocessing, threading, time\n"
        "def in_a_thread(): time.sleep(999)\n"
        "def in_a_worker(): ready.set(); time.sleep(999)\n"
        "ready = multiprocessing.get_context('fork').Event()\n"
        "multiprocessing.get_context('fork').Process(target=in_a_worker, daemon=True).start()\n"
        "threading.Thread(target=in_a_thread, daemon=True).start()\n"
        "ready.wait()\n"
        "import steps",
    )
    folder.run("--hang-timeout", "1", "busy.py", faults="3:hang")
    (stacks,) = folder.runs[0].glob("crash-*/stacks.txt")
    assert all(name in stacks.read_text() for name in ("hold_the_gil", "in_a_thread", "in_a_worker"))
    assert "hold_the_gil" in folder.events("fault")[0]["evidence"][0]


def outlast_the_timeout():
    time.sleep(2.5)  # There is no condition to wait for: nothing must happen.


@pytest.mark.slow
def test_a_suspended_job_is_no_hang(folder):
    with folder.start("--hang-timeout", "2", "steps.py", faults="3:wait") as job:
        child = folder.waiting_child()
        child.suspend()
        outlast_the_timeout()
        os.killpg(job.pid, signal.SIGSTOP)
        outlast_the_timeout()
        folder.go()
        os.killpg(job.pid, signal.SIGCONT)
        assert job.wait() == 0
    assert not folder.events("fault")


@pytest.mark.parametrize(("prompt", "answer"), [("breakpoint()", "continue"), ("sys.stdin.readline()", "yes")])
def test_a_prompt_is_no_hang(folder, prompt, answer):
    ask = f"(open('waiting', 'w').write(str(os.getpid())), {prompt})"
    folder.write("ask.py", f"import mishaps, os, sys\nmishaps._FAULTS['ask'] = lambda: {ask}\nimport steps")
    with folder.start("--hang-timeout", "1", "ask.py", faults="3:ask", stdin=subprocess.PIPE) as job:
        child = folder.waiting_child()
        wait_until(lambda: child.status() == psutil.STATUS_SLEEPING)
        outlast_the_timeout()
        job.communicate(answer + "\n")
    assert (job.returncode, folder.events("fault")) == (0, [])
