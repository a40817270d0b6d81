"""State in handles, libraries, classes and the environment is saved, or it is named."""

import concurrent.futures
import functools
import io
import multiprocessing
import os
import queue
import re
import threading
import weakref

from chainer_guard.recovery.session.objects import TrainingObjects
from chainer_guard.recovery.state.capture import capture, survey
from chainer_guard.recovery.state.handles import subject_of
from chainer_guard.recovery.state.restore import put_back
from tests.recovery.state.restoring import Script

import chainer
import chainer.functions as F
import chainer.links as L
import h5py
import numpy as np
import pytest


class Training(Script):
    """One start of a script whose variables are found from its code."""

    def __init__(self, *functions):
        self.objects = TrainingObjects()
        self.objects.find_variables(functions)
        self.setup = survey(self.roots())

    def roots(self):
        self.last_roots = self.objects.roots()
        return self.last_roots

    def resume(self, path):
        restore = self.plan(path)
        restore.apply()
        self.objects.restored(self.last_roots)
        return [*restore.inexact, *restore.unsaved]

    def roll_back(self, state):
        assert put_back(state, self.roots(), self.setup).inexact == []
        self.objects.restored(self.last_roots)


def mapped(number):
    np.save(f"{number}.npy", np.arange(4))
    return np.load(f"{number}.npy", mmap_mode="r")


def archive(number):
    np.savez(f"{number}.npz", x=np.arange(4))
    return np.load(f"{number}.npz")


def table(number):
    if not os.path.exists(f"{number}.h5"):
        h5py.File(f"{number}.h5", "w").close()
    return h5py.File(f"{number}.h5", "r")


HANDLES = {
    "memmap": mapped,
    "part of a memmap": lambda number: mapped(0)[number : number + 2],
    "npz": archive,
    "hdf5": table,
    "pattern": lambda number: re.compile(str(number)),
    "stock function": lambda number: F.noise.dropout.Dropout(number / 2),
    "converter": lambda number: chainer.dataset.converter()(lambda batch, device: number),
}
REPLACED = "script/module/held/handle was replaced during the run, and can't be saved"


@pytest.mark.parametrize("name", HANDLES)
def test_a_handle_is_named_only_if_a_restart_has_another(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    make = HANDLES[name]
    first = Script(held={"handle": make(0)})
    first.v.held["handle"] = make(1)
    path = first.save(tmp_path)
    Script(held={"handle": make(0)}).load(path, notes=[REPLACED])
    Script(held={"handle": make(1)}).load(path)
    Script(held={"handle": None}).load(path)


def open_shard(held, handle):
    held.shard = handle


def open_on_first_use(held, handle):
    if held.shard is None:
        held.shard = handle


@pytest.mark.parametrize("make", [mapped, lambda number: mapped(number)[:0:-2], archive, table])
def test_a_file_in_an_empty_place_is_opened_again(tmp_path, monkeypatch, make):
    monkeypatch.chdir(tmp_path)
    first = Script(shard=None, step=open_shard)
    first.v.shard = make(1)
    opened = Script(shard=None, step=open_shard).load(first.save(tmp_path)).shard
    assert subject_of(opened) == subject_of(first.v.shard)
    assert list(opened) == list(first.v.shard)


def test_a_file_that_the_script_opens_on_first_use_is_left_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lazy = Script(shard=None, step=open_on_first_use)
    lazy.v.shard = mapped(2)
    assert Script(shard=None, step=open_on_first_use).load(lazy.save(tmp_path)).shard is None


def wait_for(job):
    job.result()


@pytest.mark.parametrize(("step", "notes"), [(lambda job: job.result(), [REPLACED]), (wait_for, [])])
def test_a_job_is_named_only_if_its_result_is_used(tmp_path, step, notes):
    first = Script(held={"handle": concurrent.futures.Future()}, step=step)
    first.v.held["handle"] = concurrent.futures.Future()
    Script(held={"handle": concurrent.futures.Future()}, step=step).load(first.save(tmp_path), notes=notes)


def test_a_copy_out_of_a_mapped_file_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = Script(mean=None)
    first.v.mean = mapped(0).astype("f")
    assert Script(mean=None).load(first.save(tmp_path)).mean.tolist() == [0, 1, 2, 3]


def test_a_weak_dictionary_is_named_once_it_changes(tmp_path):
    first = Script(value=weakref.WeakKeyDictionary())
    Script(value=weakref.WeakKeyDictionary()).load(first.save(tmp_path))
    first.v.value[Script] = 1
    note = "script/module/value is a WeakKeyDictionary, whose state can't be saved"
    Script(value=weakref.WeakKeyDictionary()).load(first.save(tmp_path), notes=[note])


PATIENCE = 60


def wait_and_poll(v):
    while not v.idle.wait(0.1):
        pass
    v.idle.wait(v.seconds)
    return v.warm.wait(0.1)


@pytest.mark.parametrize(
    "step",
    [
        lambda v: v.idle.wait() and v.warm.is_set(),
        lambda v: v.idle.wait(60) and v.warm.wait(0),
        lambda v: v.warm.wait(timeout=0.0),
        lambda v: v.idle.wait(PATIENCE) and v.warm.wait(v.seconds),
        wait_and_poll,
    ],
)
def test_an_event_is_named_only_if_it_serves_as_a_flag(tmp_path, step):
    def start():
        signals = {"warm": threading.Event(), "idle": threading.Event(), "slots": threading.Semaphore()}
        return Script(step=step, **signals)

    first = start()
    first.v.idle.set()
    first.v.slots.acquire()
    start().load(first.save(tmp_path))
    first.v.warm.set()
    start().load(first.save(tmp_path), notes=["script/module/warm is an Event, whose state can't be saved"])


def test_a_multiprocessing_queue_is_named_only_if_the_training_reads_it(tmp_path):
    def start():
        return Script(step=lambda v: v.log.put(v.jobs.get()), jobs=multiprocessing.Queue(), log=multiprocessing.Queue())

    first = start()
    first.v.log.put(1)
    start().load(first.save(tmp_path))

    first.v.jobs.put(1)
    start().load(first.save(tmp_path), notes=["script/module/jobs is a Queue, whose state can't be saved"])


def test_the_count_of_a_progress_bar_is_saved_or_named(tmp_path):
    tqdm = pytest.importorskip("tqdm")

    def start():
        bars = {name: tqdm.tqdm(range(9), file=io.StringIO()) for name in ("shown", "read")}
        return Script(step=lambda v: v.read.n, manual=tqdm.tqdm(total=9, file=io.StringIO()), **bars)

    first = start()
    first.v.manual.update(4)
    note = "script/module/read is a progress bar around an iterable, whose count `n` can't be saved"
    assert start().load(first.save(tmp_path), notes=[note]).manual.n == 4


def test_a_reporter_that_the_run_has_made_is_filled_or_named(tmp_path):
    def start():
        return Script(step=lambda v: v.reporter.observation, reporter=None, unread=None)

    first = start()
    first.v.unread = chainer.Reporter()
    first.v.reporter = chainer.Reporter()
    first.v.reporter.report({"loss": 2})
    path = first.save(tmp_path)
    start().load(path, notes=["script/module/reporter was made during the run and can't be rebuilt"])

    second = start()
    second.v.reporter = chainer.Reporter()
    assert second.load(path).reporter.observation == {"loss": 2}


def test_a_reporter_that_is_read_as_the_current_one_is_filled_or_named(tmp_path):
    def start():
        return Script(step=lambda: chainer.get_current_reporter().observation, held=None)

    first = start()
    first.v.held = chainer.Reporter()
    first.v.held.report({"loss": 2})
    path = first.save(tmp_path)
    start().load(path, notes=["script/module/held was made during the run and can't be rebuilt"])

    second = start()
    second.v.held = chainer.Reporter()
    assert second.load(path).held.observation == {"loss": 2}


def test_a_line_that_the_run_has_plotted_is_named_only_if_it_is_read(tmp_path):
    lines = pytest.importorskip("matplotlib.lines")

    def start():
        return Script(step=lambda v: v.read.get_ydata(), read=None, shown=None)

    first = start()
    first.v.read = lines.Line2D([1], [2])
    first.v.shown = lines.Line2D([3], [4])
    start().load(first.save(tmp_path), notes=["script/module/read was made during the run and can't be rebuilt"])


def test_an_object_that_cannot_be_looked_at_is_not_taken_for_unchanged(tmp_path):
    class Endless(dict):
        def __len__(self):
            raise NotImplementedError

    jobs = queue.Queue()
    jobs.put(Endless())
    first = Script(jobs=jobs)
    jobs.put(1)
    note = "script/module/jobs is a Queue, whose state can't be saved"
    Script(jobs=queue.Queue()).load(first.save(tmp_path), notes=[note])


def test_a_variable_of_the_environment_that_a_library_sets_is_left_alone(tmp_path, monkeypatch):
    def reading():
        return os.environ.get("DEBUG")

    def computing(epoch):
        os.environ[f"DONE_{epoch}"] = "1"

    reader, computer = Training(reading), Training(computing)
    monkeypatch.setenv("GUARD_TEST_TOKEN", "hidden")
    assert "os.environ GUARD_TEST_TOKEN" not in vars(reader.roots()["script"]["libraries"])
    (note,) = Training(computing).resume(computer.save(tmp_path))
    assert "under names that it computes" in note


def test_what_the_training_assigns_in_libraries_and_the_environment_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(F, "relu", F.relu)
    monkeypatch.setattr(L.Linear, "forward", L.Linear.forward)
    monkeypatch.setenv("GUARD_TEST_PHASE", "warm")

    def switch():
        F.relu = F.tanh
        L.Linear.forward = lambda link, x: "replaced"
        os.environ["GUARD_TEST_PHASE"] = "hot"

    def seen():
        return F.relu.__name__, L.Linear.forward.__name__, os.environ["GUARD_TEST_PHASE"]

    first = Training(switch)
    early = capture(first.roots(), first.setup)
    switch()
    path = first.save(tmp_path)
    first.roll_back(early)
    assert seen() == ("relu", "forward", "warm")
    assert Training(switch).resume(path) == []
    assert seen() == ("tanh", "<lambda>", "hot")


def test_a_replaced_property_is_named_and_a_replaced_class_is_saved(tmp_path):
    class Settings:
        rate = property(lambda self: 1)
        optimizer = chainer.optimizers.Adam

    first = Training(Settings)
    early = capture(first.roots(), first.setup)
    Settings.rate = property(lambda self: 2)
    Settings.optimizer = chainer.optimizers.SGD
    path = first.save(tmp_path)
    first.roll_back(early)
    assert (Settings().rate, Settings.optimizer) == (1, chainer.optimizers.Adam)
    (note,) = Training(Settings).resume(path)
    assert note.endswith("/rate was made during the run and can't be rebuilt")
    assert Settings.optimizer is chainer.optimizers.SGD


MADE = []
RATE = 1


class Episode:
    def __init__(self):
        MADE.append(len(MADE))


@functools.singledispatch
def describe(value):
    return "anything"


def test_state_that_only_a_constructor_a_text_or_an_initializer_has_is_saved():
    link = L.Linear(2, 2, initial_bias=np.zeros(2, "f"))

    def step():
        describe(Episode())
        globals()["RATE"] /= 2
        link.b.initializer.fill_value += 1

    training = Training(step)
    early = capture(training.roots(), training.setup)
    step()
    training.roll_back(early)
    assert (MADE, RATE, link.b.initializer.fill_value.tolist()) == ([], 1, [0, 0])
