"""A restart takes the first start's path, destroys nothing on the way, and is finished only if that is true."""

import shutil
import signal
import sqlite3
import subprocess

from tests import support
from tests.recovery.supervisor.driving import Folder

import pytest

OPENING = (
    "import glob, os, shutil, sqlite3, subprocess, sys, time\nimport chainer, mishaps, numpy\nfrom small import *\n"
)


def stop_at(folder, moment, *words):
    with folder.start(*words, faults=f"{moment}:signal") as process:
        folder.waiting_child()
        process.send_signal(signal.SIGTERM)
        assert process.wait(support.PATIENCE) == 128 + signal.SIGTERM


HABITS = """
if os.path.exists("model.npz"):
    sys.exit(print("already trained"))
open("lock", "x").close()
if os.path.exists("out"):
    shutil.rmtree("out.bak", ignore_errors=True)
    shutil.move("out", "out.bak")
os.makedirs("out")
os.system("rm -rf plots; echo once >> commands")
os.mkdir("plots")
if not os.path.isdir("data"):
    os.mkdir("data")
    os.rename("raw", "data/clean")
    open("data/all.csv", "w").write("heading\\n")
start = int(open("epoch").read()) if os.path.exists("epoch") else 0
warm = open("best").read()
totals = numpy.memmap("totals", "f", "w+", shape=2)

def after_step(model, step):
    totals[step % 2] += 1
    open(f"plots/{step}", "w").write(warm)
    open("best", "w").write(str(step))
    open("epoch", "w").write(str(step + 1))
    with open("model.npz", "wb") as file:
        mishaps.strike(f"saving{step}")
        chainer.serializers.save_npz(file, model)

train("", after_step, steps=6 - start)
open("data/all.csv", "a").write("ours\\n")
os.remove("lock")
print(totals.tolist())
"""


@pytest.mark.slow
def test_the_habits_of_scripts_that_look_after_themselves(folder):
    folder.write("habits.py", OPENING + HABITS)
    for name in ("out/model", "raw", "best"):
        folder.write(name, "yesterday")
    stop_at(folder, 2, "habits.py")
    folder.write("data/all.csv", "heading\ntheirs\n")
    folder.write("out/notes", "theirs")
    result = folder.run("habits.py", faults="saving4:kill")
    assert folder.fired == ["2:signal", "saving4:kill"] and result.stdout == "[3.0, 3.0]\n"
    assert [folder.text(f"plots/{step}") for step in range(6)] == ["yesterday"] * 6
    assert folder.text("out.bak/model") == folder.text("data/clean") == "yesterday"
    assert (folder.text("data/all.csv"), folder.text("out/notes")) == ("heading\ntheirs\nours\n", "theirs")
    assert (folder.text("commands"), folder.text("epoch")) == ("once\n", "6")
    assert not folder.events("inexact") + folder.events("warning")
    assert [path.name for path in (folder.runs[0] / ".replay").iterdir()] == ["ledger.jsonl"]


NUMBERED = """
out = f"runs/{len(os.listdir('runs'))}"
os.mkdir(out)
train(after_step=lambda _, step: open(f"{out}/{step}", "w").close())
"""


def test_a_folder_keeps_its_number_although_other_runs_add_theirs(folder):
    folder.write("numbered.py", OPENING + NUMBERED)
    (folder.path / "runs").mkdir()
    folder.run("numbered.py", faults="3:exit2", check=False)
    folder.write("runs/1/model", "of another run")
    folder.run("numbered.py")
    assert sorted(path.name for path in folder.path.glob("runs/0/*")) == list("012345")
    assert len(list(folder.path.glob("runs/*"))) == 2


@pytest.mark.slow
def test_a_run_that_goes_elsewhere_is_not_finished(folder):
    folder.write("once.py", OPENING + 'open("log", "w")\nif not os.path.exists("done"):\n    train()')
    stop_at(folder, 2, "once.py")
    folder.write("done", "by someone else")
    folder.write("log", "precious")
    result = folder.run("once.py", check=False)
    assert result.returncode == 1 and folder.text("log") == "precious"
    assert all(words in result.stderr for words in ("NOT finished", "small.py:", "once.py:5 had looked at done"))
    (folder.path / "done").unlink()
    assert "resumed from iteration 3" in folder.run("once.py").stderr


CACHES = """
import pathlib

def slowly(name):
    mishaps.note("built", name)
    time.sleep(0.6)

began = time.perf_counter()
was_cached = os.path.exists("features.npy")
if not was_cached:
    slowly("features")
    numpy.save("features.npy", numpy.random.rand(3))
features = numpy.load("features.npy")
if not any(pathlib.Path("shards").glob("*.npy")):
    slowly("shards")
    os.mkdir("shards")
    numpy.save("shards/1.npy", features)
if os.path.exists("settings"):
    sys.exit("won't overwrite")
slowly("settings")
open("settings", "w").close()
title = "process %d, ready after %f s" % (os.getpid(), time.perf_counter() - began)
model, optimizer = build()
for step in range(6):
    optimizer.update(model, x, t)
    print(title, file=sys.stderr)
    mishaps.strike(step)
print(model.predictor.W.array.tobytes().hex())
"""

IN_MEMORY = """
import _io, concurrent.futures, tempfile, tensorboardX

vocabulary = {}
if not os.path.exists("words"):
    time.sleep(0.6)
    vocabulary["word"] = 0
    open("words", "w").close()
scale = 1
if not os.path.exists("statistics"):
    time.sleep(0.6)
    scale = 3
    open("statistics", "w").close()
threads = concurrent.futures.ThreadPoolExecutor(1)
threads.submit(os.system, "echo once >> commands").result()
unseen = _io.FileIO("unseen", "w")
scratch = tempfile.TemporaryFile("w+")
writer = tensorboardX.SummaryWriter("board")

def after_step(model, step):
    print(step, file=scratch)
    unseen.write(b"row")
    writer.add_scalars("words", {"known": len(vocabulary)}, step)

train(after_step=after_step)
writer.export_scalars_to_json("scalars.json")
writer.close()
print(vocabulary, scale)
"""


@pytest.mark.slow
def test_what_only_the_first_start_had_in_memory_is_built_again_or_named(folder):
    pytest.importorskip("tensorboardX")
    folder.write("memory.py", OPENING + IN_MEMORY)
    result = folder.run("--every", "0.001", "memory.py", faults="4:kill")
    assert folder.fired and result.stdout == "{'word': 0} 3\n" and folder.text("commands") == "once\n"
    assert "unseen is written by code that the guard can't follow" in result.stderr
    assert b"row" in next(folder.runs[0].glob("rescued/1/**/unseen")).read_bytes()
    assert len(list(folder.path.glob("board/words/known/*"))) == 1
    assert "`tempfile.TemporaryFile`" in result.stderr and "`export_scalars_to_json`" in result.stderr


@pytest.mark.slow
def test_a_cache_is_not_built_again_and_what_only_looks_like_one_is_found_out(make_folder):
    plain, struck = make_folder("plain"), make_folder("struck")
    for folder in (plain, struck):
        folder.write("cached.py", OPENING + CACHES)
    result = struck.run("--seed", "1", "cached.py", faults="3:kill")
    assert result.stdout == plain.run("--seed", "1", "cached.py").stdout
    assert struck.fired and struck.text("built").split() == ["features", "shards", "settings", "settings"]
    assert len(struck.events("fault")) == 1


EDITED = """
open("settings", "w").write({rate!r})
log = open("log", "a")
{more}
train(after_step=lambda model, step: print(step, file=log))
open("model", "w").write("weights")
print("trained", file=log)
{last}
"""


@pytest.mark.slow
def test_what_an_edit_adds_becomes_real(folder):
    def edit(rate, more="", last=""):
        folder.write("edited.py", OPENING + EDITED.format(rate=rate, more=more, last=last))

    edit("0.1")
    stop_at(folder, 2, "edited.py")
    more = 'os.mkdir("new"); open("new/a", "w").write("a"); os.system("cat new/a >> copy")'
    edit("0.2", more, last="mistake")
    assert "NameError" in folder.run("edited.py", check=False).stderr
    edit("0.2", more, last='print("tested", open("model").read(), file=log)')
    folder.run("edited.py")
    assert folder.text("log").split() == [*"012345", "trained", "tested", "weights"]
    assert (folder.text("settings"), folder.text("copy")) == ("0.2", "a")


DATABASE = """
database = sqlite3.connect("log.db", isolation_level=None)
database.execute("drop table if exists steps")
database.execute("create table steps (step)")

def after_step(model, step):
    database.execute("insert into steps values (?)", (step,))
    if step == 3 and not mishaps.fired():
        open("results", "w").write("ours\\n")
        mishaps.note("results", "theirs")

train(after_step=after_step)
"""


def test_a_database_and_a_file_with_another_runs_row_are_named_and_kept_whole(folder):
    folder.write("database.py", OPENING + DATABASE)
    result = folder.run("database.py", faults="3:raise")
    assert "the database log.db can't be put back" in result.stderr and "NOT exact" in result.stderr
    (copy,) = folder.runs[0].glob("rescued/**/log.db")
    assert sqlite3.connect(copy).execute("select * from steps").fetchall() == [(0,), (1,), (2,), (3,)]
    assert "results can't be put back" in result.stderr and folder.text("results") == "ours\ntheirs\n"


OUT_OF_SIGHT = """
import multiprocessing

def insert():
    with sqlite3.connect("log.db") as database:
        database.execute("create table if not exists steps (step)")

seen = [os.listdir("out"), os.path.exists("old"), glob.glob("*.tmp")]
os.system("rm -r out *.tmp; mv old older; echo a > a.txt")
os.mkdir("out")
open("old", "w").close()
seen += [open("a.txt").read(), os.system("gzip *.txt")]
del sys.modules["__main__"].__file__  # The spawned worker needn't load this script.
append = "print('row', file=open('rows', 'a'))"
for method, *task in (("fork", insert), ("fork", os.system, ["true"]), ("spawn", exec, [append])):
    worker = multiprocessing.get_context(method).Process(None, task[0], None, *task[1:])
    worker.start()
    worker.join()
os.system("echo row >> twice" + ("" if mishaps.fired() else "; echo prepared:kill >> fired; kill -9 $PPID"))
train(after_step=lambda _, step: os.system(f"echo {step} >> steps"))
print(seen)
"""


@pytest.mark.slow
def test_what_commands_remove_is_seen_and_what_workers_hide_is_told(folder):
    folder.write("unseen.py", OPENING + OUT_OF_SIGHT)
    folder.write("out/model", "")
    folder.write("old", "")
    folder.write("a.tmp", "")
    result = folder.run("unseen.py", faults="3:kill")
    assert "interrupted after adding to twice" in result.stderr
    assert len(folder.fired) == 2 and result.stdout == "[['model'], True, ['a.tmp'], 'a\\n', 0]\n"
    assert folder.text("rows") == "row\n" and folder.text("steps").split() == list("012345")
    assert "the database log.db can't be put back" in result.stderr and "has run `true`" in result.stderr
    assert result.stderr.endswith("NOT exact\n")


BEYOND_REACH = """
import multiprocessing, preloaded

if __name__ == "__main__":
    os.path.exists("old")
    os.system("find . -name old -delete")
    multiprocessing.set_forkserver_preload(["preloaded"])
    del sys.modules["__main__"].__file__  # The workers needn't load this script.

    def work(method, code):
        worker = multiprocessing.get_context(method).Process(target=exec, args=[code])
        worker.start()
        worker.join()

    def after_step(model, step):
        print(step, file=preloaded.log)

    work("forkserver", "print('row', file=open('rows', 'a'))")
    train(after_step=after_step)
"""


@pytest.mark.slow
def test_an_indirect_removal_is_told_and_a_fork_server_empties_no_log(folder):
    folder.write("beyond.py", OPENING + BEYOND_REACH)
    folder.write("preloaded.py", "print('once', file=open('imports', 'a')); log = open('log', 'w', buffering=1)")
    folder.write("old", "")
    result = folder.run("beyond.py", faults="3:kill")
    assert folder.fired and "old has been changed or removed" in result.stderr
    assert folder.text("log").split() == list("012345") and folder.text("rows") == "row\n"
    assert folder.text("imports").split() == ["once", "once"]
    assert result.stderr.endswith("NOT exact\n")


STUDY = """
import optuna

def objective(trial):
    trial.suggest_float("rate", 0, 1)
    train(f"trial{trial.number}.", steps=2)
    return 0

study = optuna.create_study(storage=sys.argv[1] or None, study_name="study")
study.optimize(objective, n_trials=2)
print(*(trial.params["rate"] for trial in study.trials))
"""


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["", "sqlite:///study.db"])
def test_a_study_does_not_repeat_its_trials(folder, storage):
    pytest.importorskip("optuna")
    folder.write("study.py", OPENING + STUDY)
    result = folder.run("study.py", storage, faults="trial1.1:kill")
    assert folder.fired and len(set(result.stdout.split())) == len(result.stdout.split()) == 2
    assert ("database study.db" in result.stderr) == bool(storage)


BOARD = """
import tensorboardX

writer = tensorboardX.SummaryWriter()
train(after_step=lambda model, step: writer.add_scalar(f"step-{step}", 0, step))
writer.close()
"""


@pytest.mark.slow
def test_tensorboards_events_are_in_one_file_and_each_once(folder):
    pytest.importorskip("tensorboardX")
    folder.write("board.py", OPENING + BOARD)
    folder.run("board.py", faults="2:kill 4:kill")
    (events,) = folder.path.glob("runs/*/*")
    assert len(folder.fired) == 2
    assert [events.read_bytes().count(b"step-%d" % step) for step in range(6)] == [1] * 6


OPENINGS = """
class History:
    def __init__(self):
        self.best = {}

    def last(self, epoch):
        return self.best[epoch - 1]

numpy.random.seed(0)  # Some weights are at the optimum already, and the loop would end early.
history, losses = History(), []
model, optimizer = build()
untrained = float(model(x, t).array)
for epoch in range(3):
    if epoch:
        rate = 0.1 * losses[-1].array / history.last(epoch) / optimizer.t
        if float(model(x, t).array) == untrained:
            break
    for step in range(3):
        optimizer.update(model, x, t)
        losses.append(chainer.Variable(model.loss.array))
        mishaps.strike(f"{epoch}.{step}")
    history.best[epoch] = min(loss.array for loss in losses)
print(optimizer.t, len(losses))
"""


def test_opening_statements_see_the_containers_that_they_saw_at_first(folder):
    folder.write("openings.py", OPENING + OPENINGS)
    stop_at(folder, 2.0, "openings.py")
    assert folder.run("openings.py").stdout == "9 9\n"


INBOX = """
import os, mishaps
for name in sorted(os.listdir("inbox")):
    print(name, file=open("scores", "a"))
    os.remove(f"inbox/{name}")
    mishaps.note("seen", name)
    mishaps.strike(name)
"""


def test_a_script_that_trains_nothing_is_left_alone(folder):
    folder.write("score.py", INBOX)
    for name in "abcd":
        folder.write(f"inbox/{name}", "")
    folder.run("score.py", faults="b:kill")
    assert folder.fired and folder.text("scores").split() == folder.text("seen").split() == list("abcd")


def test_a_copy_of_a_project_resumes_with_its_own_files(folder, tmp_path):
    script = 'os.mkdir("out")\ntrain(after_step=lambda _, step: print(step, file=open("out/log", "a")))'
    folder.write("logs.py", OPENING + script)
    folder.run("--dir", "guard", "logs.py", faults="4:exit2", check=False)
    copy = Folder(shutil.copytree(folder.path, tmp_path / "copy", copy_function=shutil.copy))
    copy.run("--dir", "guard", "logs.py")
    assert (folder.text("out/log").split(), copy.text("out/log").split()) == (list("01234"), list("012345"))


OTHER_PROCESSES = """
import codecs, multiprocessing, tempfile

def sort(name):
    os.system(f"sort {name} > sorted")
    return open("sorted").read()

def copy(name):
    open(name + ".copy", "w").write(open(name).read())

if os.path.exists("best"):
    sys.exit("already trained")
out = f"runs/{len(os.listdir('runs'))}"
os.system(f"mkdir {out}")
os.system("rm -rf plots; mkdir plots")
assert not os.listdir("plots")
raw = open("raw", "ab")
seen = sort("first") + sort("second")
os.system("cat second > /dev/null; rm sorted")
with tempfile.TemporaryDirectory(dir=".") as work:
    open(f"{work}/part", "w").write("c\\n")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(copy, [f"{work}/part"])
    seen += open(f"{work}/part.copy").read()
unread = subprocess.Popen(["echo", "d"], stdout=subprocess.PIPE, text=True)
os.waitid(os.P_PID, unread.pid, os.WEXITED | os.WNOWAIT)
unwatched = subprocess.Popen("read go; echo once >> commands", shell=True, stdin=subprocess.PIPE)
rows = codecs.open(f"{out}/rows", "w", "utf-8-sig")

def after_step(model, step):
    rows.write(str(step))
    numpy.int8([step]).tofile(raw)
    if step == 1:
        subprocess.call("touch best plots/1", shell=True)
        unwatched.stdin.close()
        os.waitid(os.P_PID, unwatched.pid, os.WEXITED | os.WNOWAIT)

train(after_step=after_step)
print(*(seen + unread.communicate()[0]).split())
"""


@pytest.mark.slow
def test_a_set_up_that_works_through_commands_and_workers(folder):
    folder.write("others.py", OPENING + OTHER_PROCESSES)
    folder.write("first", "a")
    folder.write("second", "b")
    (folder.path / "runs").mkdir()
    stop_at(folder, 3, "others.py")
    assert folder.run("others.py").stdout == "a b c d\n"
    assert (folder.path / "runs/0/rows").read_bytes() == "012345".encode("utf-8-sig")
    assert folder.text("commands") == "once\n" and (folder.path / "raw").read_bytes() == bytes(range(6))
    assert "files" not in [event["reason"] for event in folder.events("inexact")]
    assert not list(folder.path.glob("tmp*")) and not (folder.path / "sorted").exists()


ROUNDED_CACHE = """
def make(name, layout):
    mishaps.note("built", name)
    time.sleep(0.6)
    numpy.savetxt(name, numpy.arange(20) / 7, layout)
    return numpy.arange(20) / 7

try:
    whole = numpy.loadtxt("whole")
except OSError:
    whole = make("whole", "%.18e")
rounded = numpy.loadtxt("rounded") if os.path.exists("rounded") else make("rounded", "%.1f")
model, optimizer = build()
for step in range(6):
    optimizer.update(model, numpy.stack([whole, rounded], 1).astype("f"), numpy.zeros(20, "i"))
    mishaps.strike(step)
"""


@pytest.mark.slow
def test_a_cache_that_a_library_looks_for_is_used_unless_it_gives_other_data(folder):
    folder.write("rounded.py", OPENING + ROUNDED_CACHE)
    stop_at(folder, 3, "rounded.py")
    folder.run("rounded.py")
    assert folder.text("built").split() == ["whole", "rounded", "rounded"] and not folder.events("inexact")


WORKERS = """
import multiprocessing
fork = multiprocessing.get_context("fork")

def convert(name):
    if not os.path.exists(f"data/{name}"):
        mishaps.note("built", name)
        time.sleep(0.3)
        shutil.copyfile(f"raw/{name}", f"data/{name}")
        os.remove(f"raw/{name}")
    print(name, file=open("list", "a"))

def evaluate(step):
    print(step, file=open("scores", "a"))
    open("best", "w").write(str(step))

def keep_log(rows):
    with open("log", "a", buffering=1) as log:
        rows.send("ready")
        for row in iter(rows.recv, None):
            print(row, file=log)
            rows.send("written")

if os.path.exists("best"):
    sys.exit("already trained")
os.mkdir("data")
with fork.Pool(2) as pool:
    pool.map(convert, "abc")
mishaps.strike("prepared")
assert sorted(open("list").read().split()) == sorted(os.listdir("data")) == list("abc")
rows, its_rows = fork.Pipe()
fork.Process(target=keep_log, args=[its_rows], daemon=True).start()
rows.recv()

def after_step(model, step):
    worker = fork.Process(target=evaluate, args=[step])
    worker.start()
    worker.join()
    rows.send(step)
    rows.recv()

train(after_step=after_step)
"""


@pytest.mark.slow
def test_forked_workers_are_recorded_and_share_the_stage(folder):
    folder.write("workers.py", OPENING + WORKERS)
    for name in "abc":
        folder.write(f"raw/{name}", name)
    result = folder.run("workers.py", faults="prepared:kill 3:kill")
    assert len(folder.fired) == 2 and sorted(folder.text("list").split()) == list("abc")
    assert [folder.text(f"data/{name}") for name in "abc"] == list("abc")
    assert len(folder.text("built").split()) == 6  # The second restart has a training to check them by.
    assert folder.text("scores").split() == list("012345")
    assert set(folder.text("log").split()) == set("012345") and "log can't be put back" in result.stderr


LESS_USUAL = """
sys.path.append(os.path.abspath("site-packages"))
import io, secrets, library

if not os.path.exists("cache"):
    time.sleep(0.6)
    open("cache", "w").close()
out = f"out-{secrets.token_hex(4)}-{os.urandom(4).hex()}"
os.mkdir(out)
mishaps.note("keys", secrets.token_hex())
mishaps.strike("prepared")
library.prepare()
if not os.path.exists("key"):
    with open("key", "w") as file:
        file.write(secrets.token_hex())
mishaps.note("read keys", open("key").read())
with open("toggled") as file:
    print(oct(os.stat("toggled").st_mode))
    if len(mishaps.fired()) == 2:
        os.fchmod(file.fileno(), 0o777)
wrapped = io.TextIOWrapper(io.BufferedWriter(io.FileIO("wrapped", "a")))
detached = io.FileIO("detached", "w")
heading = io.TextIOWrapper(detached)
heading.write("rows ")
os.system("true")
heading.detach()

def after_step(model, step):
    with io.FileIO(f"{out}/rows", "a") as file:
        file.write(b"%d" % step)
    wrapped.write(str(step))
    detached.write(b"%d" % step)
    for name in ("toggled", out):
        mishaps.note(".modes", oct(os.stat(name).st_mode))
        os.chmod(name, os.stat(name).st_mode & 0o770 | step + 1)

train(after_step=after_step)
wrapped.close()
"""


@pytest.mark.slow
def test_less_usual_ways_to_name_and_change_files_are_exact(folder):
    folder.write("unusual.py", OPENING + LESS_USUAL)
    folder.write("site-packages/library.py", "import os\ndef prepare():\n    os.system('echo once >> commands')")
    folder.write("toggled", "")
    (folder.path / "toggled").chmod(0o640)
    result = folder.run("--every", "0.001", "unusual.py", faults="prepared:kill 3:kill", env={"PYTHONUNBUFFERED": "1"})
    assert len(folder.fired) == 2 and not folder.events("inexact") + folder.events("warning")
    (rows,) = folder.path.glob("out-*/rows")
    assert rows.read_text() == folder.text("wrapped") == "012345" and folder.text("commands") == "once\n"
    assert folder.text("read keys").split() == [folder.text("key")] * 2
    assert folder.text("detached") == "rows 012345"
    assert len(set(folder.text("keys").split())) == 3
    assert result.stdout.split() == ["0o100640"] * 2
    modes = folder.text(".modes").split()
    redone = len(modes) - 12
    assert redone > 0 and modes[8 - redone : 8] == modes[8 : 8 + redone]


UNTOLD = """
import ctypes, threading

libc = ctypes.CDLL(None)
os.mkdir(f"process-{os.getpid()}")
for name in ("listed", "tried", "plain", "samples"):
    os.mkdir(name)
with open("key", "wb") as file:
    file.write(os.urandom(16))

def save(step):
    number = 0
    while os.path.exists(f"tried/{number}"):
        number += 1
    for name in (f"listed/{len(os.listdir('listed'))}", f"tried/{number}", f"plain/{step}"):
        open(name, "w").close()
    for name in ("samples/0", f"samples/{step}"):
        if not os.path.exists(name):
            open(name, "w").close()
        open(name).close()

def after_step(model, step):
    if step >= 2:
        thread = threading.Thread(target=save, args=[step])
        thread.start()
        thread.join()
    descriptor = libc.open(b"rows", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    libc.write(descriptor, b"row", 3)
    libc.close(descriptor)
    if not mishaps.fired():
        mishaps.note("theirs", "row")

train(after_step=after_step)
"""


@pytest.mark.slow
def test_numbering_threads_and_appends_by_ctypes_are_named(folder):
    folder.write("untold.py", OPENING + UNTOLD)
    folder.run("--every", "0.001", "untold.py", faults="3:kill")
    told = " ".join(event["message"] for event in folder.events("inexact"))
    assert folder.fired and "rows has changed since the saved step, perhaps through ctypes" in told
    assert "listed/1" in told and "tried/1" in told and "the restart has made process-" in told
    assert "writes random bytes to key" in told
    assert "plain" not in told and "samples" not in told and "theirs" not in told


BY_OTHER_ROUTES = """
import asyncio, ctypes, dbm.dumb
import best

async def prepare():
    await (await asyncio.create_subprocess_shell("echo row >> prepared")).wait()

asyncio.run(prepare())
os.spawnlp(os.P_WAIT, "sh", "sh", "-c", "echo once >> spawned")
piped = os.read(0, 100)
library = ctypes.CDLL("./rows.so")
shelf = dbm.dumb.open("shelf")

def after_step(model, step):
    library.add_row()
    shelf[str(step)] = "row"
    open("best.py", "w").write(f"step = {step}")

train(after_step=after_step)
os.utime("best.py", (1, 1))
print(piped, os.path.getctime("best.py") == os.path.getmtime("best.py") == 1)
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_what_goes_around_the_usual_functions_is_repeated_or_named(folder):
    folder.write("routes.py", OPENING + BY_OTHER_ROUTES)
    folder.write("best.py", "step = None")
    folder.write("rows.c", '#include <stdio.h>\nvoid add_row() { fclose(fopen("rows", "w")); }')
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "rows.so", "rows.c"], cwd=folder.path, check=True)
    folder.write("input", "data")
    with open(folder.path / "input") as data:
        result = folder.run("routes.py", faults="3:kill", stdin=data)
    assert folder.fired and result.stdout == "b'data' True\n" and folder.text("spawned") == "once\n"
    assert "rows has changed since the saved step, perhaps through rows.so" in result.stderr
    assert "the set-up runs `echo` for the second time" in result.stderr
    assert "shelf.dir is written by code that the guard can't follow" in result.stderr
    assert "the script imports best.py, which it has since rewritten" in result.stderr
