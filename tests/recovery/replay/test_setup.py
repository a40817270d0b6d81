"""A restart's set-up sees what the first start saw: the clock, names, input, commands and folders."""

import json
import os
import time

# A script that would go on to train, which spares these tests Chainer's import.
TRAINS = "def train():\n    chainer.optimizers.SGD()\n"

CLOCKS = (
    TRAINS
    + """
import copy, datetime, json, logging, pickle, time
from datetime import datetime as Moment
import mishaps

class Later(Moment):
    timer = time.time

deadline = time.time() + 0.05
while time.time() < deadline:
    time.sleep(0.001)
readings = [
    time.time(), time.time_ns(), time.localtime(), time.gmtime(None), time.ctime(), time.asctime(), time.strftime("%c"),
    Moment.now(), Moment.utcnow(), Moment.today(), Moment.now(datetime.timezone.utc), Later.now(), Later.now().timer(),
    [time.time() for _ in range(3)],
]
for moment in (Moment.now(), Moment(2017, 1, 1) + datetime.timedelta(1), Later.now()):
    assert pickle.loads(pickle.dumps(moment)) == copy.deepcopy(moment) == moment and isinstance(moment, Moment)
assert type(Later.now()) is Later and time.gmtime(0).tm_year == 1970 and time.strftime("%Y", time.gmtime(0)) == "1970"
print(json.dumps([str(readings), logging.makeLogRecord({}).created]), flush=True)
mishaps.strike("end")
"""
)


def test_the_clock_repeats_for_the_script_alone(folder):
    folder.write("clocks.py", CLOCKS)
    first, logged = json.loads(folder.run("clocks.py", faults="end:exit2", check=False).stdout)
    time.sleep(max(logged + 1 - time.time(), 0))  # Into another second.
    folder.write("clocks.py", "# An edit moves every line.\n" + CLOCKS)
    began = time.time()
    again = [json.loads(line) for line in folder.run("clocks.py", faults="end:kill").stdout.splitlines()]
    assert [readings for readings, _ in again] == [first, first]
    assert all(logged >= began for _, logged in again)
    assert json.loads(folder.run("clocks.py").stdout)[0] != first, "that run has finished"


TIME_LIMIT = """
import time
from small import train

began = time.time()
train(after_step=lambda model, step: print(time.time() - began, flush=True))
"""


def test_the_time_that_a_run_is_down_does_not_count(folder):
    folder.write("limit.py", TIME_LIMIT)
    *_, before = map(float, folder.run("limit.py", faults="3:exit2", check=False).stdout.split())
    stopped = time.time()
    time.sleep(1)
    *_, after = map(float, folder.run("limit.py").stdout.split())
    assert 0 < after < before + (time.time() - stopped) - 1 and folder.events("resume")
    assert after - before < (folder.events("finish")[0]["time"] - folder.events("resume")[0]["time"]) + 0.5


OUTSIDE = (
    TRAINS
    + """
import os, subprocess, sys, tempfile, uuid
import mishaps

count = "echo ran >> commands; wc -l < commands"
got = [
    input(),
    sys.stdin.read(),
    uuid.uuid4().hex,
    os.listdir(tempfile.mkdtemp(dir=".")),
    tempfile.NamedTemporaryFile(dir=".", delete=False).name,
    os.system("exit 3"),
    os.popen(count).read(),
    subprocess.check_output(count, shell=True),
    subprocess.run(f"cat; {count} >&2; exit 4", shell=True, input="in", capture_output=True, text=True),
    subprocess.call(["true"]),
]
print(ascii([getattr(each, "__dict__", each) for each in got]), flush=True)
mishaps.strike("end")
"""
)


def test_input_names_and_commands_repeat(folder):
    folder.write("outside.py", OUTSIDE)
    folder.write("rows", "first\nsecond\n")
    with open(folder.path / "rows") as rows:
        options = {"faults": "end:kill*2", "stdin": rows, "check": False}
        lines = folder.run("--max-restarts", "1", "outside.py", **options).stdout.splitlines()
    lines += folder.run("outside.py").stdout.splitlines()
    assert lines == lines[:1] * 3 and lines[0].startswith("['first', 'second\\n'")
    assert folder.text("commands") == "ran\n" * 3 and len(list(folder.path.glob("tmp*"))) == 2


STREAMED = """
import io, sys, mishaps
from small import build, t, x

model, optimizer = build()
lines = io.TextIOWrapper(sys.stdin.detach(), encoding="utf-8")
got = [lines.readline()]
for step, line in enumerate(lines):
    optimizer.update(model, x, t)
    got += [line, lines.readline()]
    mishaps.strike(step)
print([int(line.strip("\\u3042\\n")) for line in got])
"""


def test_a_training_goes_on_at_its_place_in_standard_input(folder):
    folder.write("streamed.py", STREAMED)
    (folder.path / "rows").write_bytes("".join("\u3042" * 900 + f"{row}\r\n" for row in range(13)).encode())
    with open(folder.path / "rows") as rows:
        result = folder.run("--every", "0.001", "streamed.py", faults="4:kill", stdin=rows)
    assert folder.fired and folder.events("resume")[0]["iteration"] > 0
    assert result.stdout == f"{list(range(13))}\n"


def test_a_new_command_with_other_input_is_refused(folder):
    folder.write("piped.py", TRAINS + "import os, sys\nos.mkdir('out')\nprint(sys.stdin.read())\nsys.exit(2)")
    results = []
    for text in ("first", "other", "first"):
        folder.write("rows", text)
        with open(folder.path / "rows") as rows:
            results.append(folder.run("piped.py", stdin=rows, check=False))
    assert [result.stdout for result in results] == ["first\n", "", "first\n"]
    assert "standard input differs" in results[1].stderr


ASKING = """
import mishaps, sys
print(input(), sys.stdin.readline(), flush=True)
mishaps.strike("end")
"""


def test_an_answer_at_a_terminal_is_asked_for_once(folder):
    folder.write("ask.py", TRAINS + ASKING)
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"yes\nsure\nno\nnever\n")
    printed = folder.run("ask.py", faults="end:kill", stdin=terminal).stdout
    os.close(keyboard)
    os.close(terminal)
    assert printed.split() == ["yes", "sure", "yes", "yes", "sure"], "a prompt's answer is shown in place of the echo"


def test_a_command_that_ended_the_script_is_tried_again(folder):
    folder.write("needy.py", TRAINS + "import subprocess\nsubprocess.check_call(['cat', 'needed'])")
    assert folder.run("needy.py", check=False).returncode
    folder.write("needed", "here")
    assert folder.run("needy.py").stdout == "here"


def test_a_file_that_the_user_has_mended_is_seen_by_the_next_start(folder):
    script = """
import os, sys
if not os.path.exists("settings"):
    open("settings", "w").write("?")
sys.exit(open("settings").read() == "?")
"""
    folder.write("settings.py", TRAINS + script)
    assert folder.run("settings.py", check=False).returncode == 1
    folder.write("settings", "filled in")
    folder.run("settings.py")
    assert folder.text("settings") == "filled in"


def test_a_row_that_the_set_up_adds_twice_to_a_shared_file_is_named(folder):
    script = 'import os\nprint("ours", file=open("log", "a"))\nassert os.path.exists("data")\n'
    folder.write("logs.py", TRAINS + script)
    assert folder.run("logs.py", check=False).returncode == 1
    folder.write("log", "ours\ntheirs\n")
    folder.write("data", "")
    assert "log can't be put back" in folder.run("logs.py").stderr
    assert folder.text("log") == "ours\ntheirs\nours\n"


THREADS = """
import random, threading

for _ in range(3):
    thread = threading.Thread(target=lambda: print(random.Random().random()), name="loader")
    thread.start()
    thread.join()
"""


def test_threads_of_one_name_get_seeds_of_their_own(folder):
    folder.write("threads.py", THREADS)
    draws = folder.run("--seed", "1", "threads.py").stdout.split()
    assert len(set(draws)) == 3 and folder.run("--seed", "1", "threads.py").stdout.split() == draws


FOLDERS = (
    TRAINS
    + """
import glob, os, pathlib, sys
import mishaps

def refuses(make):
    try:
        make()
    except FileExistsError:
        return True
    return False

for name, exists in [("a", os.path.exists), ("b", os.path.isdir), ("c", lambda name: pathlib.Path(name).exists())]:
    if exists(name):
        sys.exit("won't overwrite")
    os.mkdir(name)
    assert exists(name) and refuses(lambda: os.mkdir(name))
os.makedirs("deep/er")
pathlib.Path("path/lib").mkdir(parents=True)
assert refuses(lambda: os.mkdir("runs/0"))

number = 0
while os.path.exists(f"runs/{number}"):
    number += 1
os.mkdir(f"runs/{number}")
os.mkdir(f"runs/{len(os.listdir('runs'))}")
os.mkdir(f"runs/{len(glob.glob('runs/*'))}")
os.mkdir(f"runs/{len(list(pathlib.Path('runs').glob('*')))}")
os.mkdir(f"runs/{len(list(pathlib.Path('runs').iterdir()))}")

if not os.path.exists("converted"):
    pathlib.Path("converted").write_text("data")
    print("converted", file=open("index", "a"))
mishaps.strike("end")
"""
)


def test_folders_are_made_again_under_the_same_names(folder):
    folder.write("folders.py", FOLDERS)
    (folder.path / "runs/0").mkdir(parents=True)
    folder.run("folders.py", faults="end:kill*2")
    assert len(folder.fired) == 2
    assert sorted(path.name for path in folder.path.glob("runs/*")) == list("012345")
    assert folder.text("index") == "converted\n"
    assert "won't overwrite" in folder.run("folders.py", check=False).stderr, "they are not the next run's"


PACKAGE = """
import datetime, os

def prepare():
    name = datetime.datetime.now().strftime("out-%H%M%S.%f")
    assert not os.path.exists(name)
    os.makedirs(name)
"""


def test_a_package_built_on_chainer_repeats_its_set_up_too(folder):
    folder.write("site-packages/chainertools.py", PACKAGE)
    script = "import sys, os, mishaps; sys.path.append(os.path.abspath('site-packages')); import chainertools"
    folder.write("main.py", TRAINS + script + "; chainertools.prepare(); mishaps.strike('end')")
    folder.run("main.py", faults="end:kill")
    assert folder.fired and len(list(folder.path.glob("out-*"))) == 1


SOLVER = """
class Solver:
    def train(self):
        chainer.optimizers.SGD()

    def predict(self):
        pass
"""
BACKUP = """
import os, mishaps, solver
if os.path.exists("out"):
    os.replace("out", "out.bak")
open("out", "w").write("today")
mishaps.strike("loading")
if os.path.exists("data"):
    solver.Solver().{method}()
"""


def test_a_script_trains_if_the_code_that_it_refers_to_does(make_folder):
    for method, backup in [("train", "yesterday"), ("predict", "today")]:
        folder = make_folder(method)
        folder.write("solver.py", SOLVER)
        folder.write("main.py", BACKUP.format(method=method))
        folder.write("out", "yesterday")
        folder.run("main.py", faults="loading:kill")
        assert folder.fired and folder.text("out.bak") == backup
