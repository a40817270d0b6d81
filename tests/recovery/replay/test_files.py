"""After any faults, the script's files are those of a run without faults."""

import gzip
import signal

from chainer_guard.recovery.replay import ending
from tests import support

import h5py
import numpy as np
import pytest


def contents(folder):
    """Of `out`, less the times that some formats hold."""

    def read(path):
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return {name: array.tobytes() for name, array in arrays.items()}
        if path.suffix == ".h5":
            with h5py.File(path) as file:
                return file["predictor/W"][()].tobytes()
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    return {str(path.relative_to(folder.path)): path.is_dir() or read(path) for path in folder.path.glob("out/**/*")}


@pytest.mark.slow
def test_logs_of_several_trainers_hold_each_row_once(make_folder):
    plain, struck = make_folder("plain"), make_folder("struck")
    for folder in (plain, struck):
        for name in ("earlier", "cleared", "rotated"):
            folder.write(f"out/{name}.log", "from another run\n")
    plain.run("--seed", "1", "writes_logs.py")
    faults = "report0.3:kill step0.6:raise after0:kill step1.2:memory report1.7:raise after1:kill"
    struck.run("--seed", "1", "writes_logs.py", faults=faults)
    assert struck.fired == faults.split()
    assert contents(struck) == contents(plain)
    assert len(plain.text("out/buffered.log").splitlines()) == 36
    assert struck.text("out/earlier.log").startswith("from another run\nbefore\n")
    assert not struck.events("warning") + struck.events("inexact")


@pytest.mark.slow
def test_the_way_back_into_a_loop_leaves_good_files_alone(make_folder):
    plain, struck = make_folder("plain"), make_folder("struck")
    plain.run("--seed", "1", "loop_with_openings.py")
    command = "--seed", "1", "--max-restarts", "0", "loop_with_openings.py"
    with struck.start(*command, faults="batch1.4:signal") as process:
        struck.waiting_child()
        process.send_signal(signal.SIGTERM)
        assert process.wait(support.PATIENCE) == 128 + signal.SIGTERM
    stopped, packed = contents(struck), (struck.path / "packed.gz").read_bytes()
    assert struck.events("checkpoint")
    struck.run(*command, faults="opening1:kill", check=False)
    assert contents(struck) == stopped
    struck.run(*command)
    assert struck.fired == ["batch1.4:signal", "opening1:kill"]
    assert (struck.path / "packed.gz.part1").read_bytes() == packed
    assert gzip.decompress((struck.path / "packed.gz").read_bytes()).endswith(b"2 10\n")
    assert [event["reason"] for event in struck.events("inexact")] == ["files"]
    assert contents(struck) == contents(plain)


SHARING = """
import chainer, mishaps, multiprocessing, subprocess
from small import train

def work():
    for name in ("workers", "workers_own"):
        print("own", file=open(name, "a"))
    if not mishaps.fired():
        mishaps.note("workers", "theirs")

def after_step(model, step):
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    for name in ("during", "after", "edited", "own"):
        print(step, file=open(name, "a"))
    if step == 1 and not mishaps.fired():
        subprocess.run("echo own >> commands", shell=True)
        with subprocess.Popen("echo own >> meanwhile", shell=True):
            mishaps.note("meanwhile", "theirs")
        subprocess.run(["sh"], input=b"echo theirs | tee -a during commands")
        print("more", file=open("during", "a"))
        mishaps.strike("step")

train(after_step=after_step, steps=2)
"""


@pytest.mark.slow
def test_a_file_that_others_write_to_is_left_alone_and_named(folder):
    folder.write("sharing.py", SHARING)
    folder.run("sharing.py", faults="step:exit2", check=False)
    folder.write("after", "0\n1\ntheirs\n")
    folder.write("edited", "a\nb\n")
    result = folder.run("sharing.py")
    assert folder.text("during").startswith("0\n1\ntheirs\nmore\n")
    assert folder.text("after").startswith("0\n1\ntheirs\n")
    assert folder.text("edited").startswith("a\nb\n")
    assert folder.text("commands").startswith("own\ntheirs\n") and "have run `sh`" in result.stderr
    assert "theirs" in folder.text("meanwhile")
    assert folder.text("workers").count("theirs") == 2 and folder.text("workers_own") == "own\nown\n"
    assert folder.text("own") == "0\n1\n"
    assert "after, commands, during, edited, meanwhile and 1 more can't be put back" in result.stderr
    assert "NOT exact" in result.stderr


UNCOUNTED = """
import _io, gzip, mishaps, multiprocessing, os, subprocess
from small import train

def append(prefix):
    for name in (prefix + "-own", prefix + "-shared"):
        with gzip.GzipFile(name + ".gz", "a", mtime=0) as file:
            file.write(b"own")
        share(name + ".gz")
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(descriptor, b"own")
        os.close(descriptor)
        share(name)

def share(name):
    if "shared" in name and not mishaps.fired():
        with _io.FileIO(name, "a") as unseen:
            unseen.write(b"theirs")

def after_step(model, step):
    append("script")
    worker = multiprocessing.get_context("fork").Process(target=append, args=["worker"])
    worker.start()
    worker.join()
    line = "cp small.py cp-own; cp small.py cp-shared; echo a > echo-own; echo a > echo-shared"
    with subprocess.Popen(line, shell=True) as command:
        os.waitid(os.P_PID, command.pid, os.WEXITED | os.WNOWAIT)
        share("cp-shared")
        share("echo-shared")
    mishaps.strike("step")

def before_step(model, step):
    print(sorted(name for name in os.listdir() if "-own" in name))
    print([name for name in os.listdir() if "-shared" in name and b"theirs" in open(name, "rb").read()])
    after_step(model, step)

train(after_step=before_step, steps=1)
"""


@pytest.mark.slow
def test_only_bytes_that_are_known_to_be_ours_are_cut(folder):
    folder.write("uncounted.py", UNCOUNTED)
    result = folder.run("uncounted.py", faults="step:kill")
    own, shared = result.stdout.splitlines()[-2:]
    assert folder.fired and own == "[]" and shared.count("-shared") == 6
    assert "NOT exact" in result.stderr


RESPAWNING = """
import multiprocessing

log = open("log", "w", buffering=1)

def after_step(model, step):
    print(step, file=log)
    if step == 1:
        worker = multiprocessing.get_context("spawn").Process(target=int)
        worker.start()
        worker.join()

if __name__ == "__main__":
    from small import train
    train(after_step=after_step, steps=2)
"""


@pytest.mark.slow
def test_a_log_that_passing_workers_would_have_emptied_is_kept_and_named(folder):
    folder.write("respawning.py", RESPAWNING)
    result = folder.run("respawning.py", faults="0:kill")
    assert folder.fired and folder.text("log") == "0\n1\n"
    assert "and so empties log" in result.stderr and "NOT exact" in result.stderr


BACKGROUND = """
import threading, mishaps
from small import train

def after_step(model, step):
    if step == 1 and not mishaps.fired():
        saver = threading.Thread(target=lambda: open("model-0", "w").write("of the step before"))
        saver.start()
        saver.join()

train(after_step=after_step, steps=2)
"""


def test_what_a_thread_saves_for_an_earlier_step_stays(folder):
    folder.write("background.py", BACKGROUND)
    folder.run("background.py", faults="1:raise")
    assert folder.fired and folder.text("model-0") == "of the step before"


PYTHON_2 = """
import chainer, mishaps, numpy
log = open("log", "w")
print >>log, "heading"
model = chainer.links.Classifier(chainer.links.Linear(1, 2))
optimizer = chainer.optimizers.SGD().setup(model)
for step in xrange(6):
    optimizer.update(model, numpy.ones((1, 1), "f"), numpy.ones(1, "i"))
    print >>log, step
    mishaps.strike(step)
"""


def test_python_2s_files(folder):
    folder.write("old.py", PYTHON_2)
    with folder.start("--python", "2", "old.py", faults="3:signal") as process:
        folder.waiting_child()
        process.send_signal(signal.SIGTERM)
        assert process.wait(support.PATIENCE) == 128 + signal.SIGTERM
    folder.run("--python", "2", "old.py")
    assert folder.fired and folder.events("resume")
    assert folder.text("log").split() == ["heading", *"012345"]


AS_USUAL = """
import io, os, pathlib, pickle, shutil, tempfile

class Holder:
    opener = open

with Holder().opener("kept", "w") as file:
    assert (type(file), type(file.buffer.raw), file.name, file.mode) == (io.TextIOWrapper, io.FileIO, "kept", "w")
class Raw(io.FileIO):
    pass

with open("kept", "rb") as file, Raw("kept") as raw:
    assert isinstance(file.raw, io.FileIO) and isinstance(raw, io.FileIO) and not isinstance(file.raw, Raw)
    assert isinstance(raw, io.RawIOBase) and raw.name == "kept" and pickle.loads(pickle.dumps(io.FileIO)) is io.FileIO
assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat] and os.stat in os.supports_fd
with open("kept", "wb") as file:
    assert io.FileIO.writable(file.raw) and io.FileIO.write(file.raw, b"row") == 3
open("dropped", "w").write("text")
open("unbuffered", "wb", 0).write(b"bytes")
assert pathlib.Path("dropped").read_text() + pathlib.Path("unbuffered").read_text() == "textbytes"
for call, arguments in [(open, ("kept", "x")), (open, ("no/where", "w")), (os.remove, ("none",)), (os.mkdir, (".",))]:
    try:
        call(*arguments)
    except OSError as error:
        print(type(error).__name__, error.filename)
os.mkfifo("pipe")
reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
with tempfile.TemporaryDirectory() as scratch, tempfile.NamedTemporaryFile() as named:
    for name in ("pipe", os.devnull, "/dev/stdout", scratch + "/file", named.name):
        open(name, "a").close()
unclosed = open("unclosed", "w")
unclosed.write("at exit")
"""


def test_a_healthy_script_finds_files_as_usual(folder):
    folder.write("usual.py", AS_USUAL)
    errors = ["FileExistsError kept", "FileNotFoundError no/where", "FileNotFoundError none", "FileExistsError ."]
    assert folder.run("usual.py").stdout.splitlines() == errors
    assert folder.text("unclosed") == "at exit"
    tracked = {path.name for path in ending.changed_paths(folder.runs[0])}
    assert tracked == {"kept", "dropped", "unbuffered", "unclosed"}


UNNOTICED = """
import glob, logging, os, pathlib, sys
from small import train

logging.basicConfig(filename="log", level=logging.DEBUG)
sys.stderr = open("errors", "w")
train()
listings = os.listdir(), os.listdir(b"."), glob.glob(".*"), list(os.walk(".")), list(pathlib.Path().rglob("*"))
print("chainer-guard" in repr(listings), "small.py" in repr(listings))
"""


def test_a_script_sees_nothing_of_the_guard(folder):
    folder.write("unnoticed.py", UNNOTICED)
    result = folder.run("unnoticed.py", faults="3:raise")
    assert result.stdout == "False True\n" and "resumed from" in result.stderr
    assert folder.text("log") == folder.text("errors") == ""
