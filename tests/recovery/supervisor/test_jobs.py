"""Trainings that a shell script or a Python script starts as other processes."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time

from chainer_guard import cli
from chainer_guard.core.rundir import children, events, journal
from chainer_guard.core.rundir.paths import RunPaths
from chainer_guard.core.rundir.record import RunRecord
from chainer_guard.core.source import shell_loops, shell_syntax
from chainer_guard.recovery.supervisor import leftovers
from tests import support
from tests.recovery.supervisor.driving import Folder, is_gone, our_lines

import psutil
import pytest

# It removes and reuses its output folder, names another after the clock, and parses what its children print.
SWEEP = """#!/bin/bash
set -e
export PYTHONPATH=.
models=models-$(date +%s%N)-$RANDOM
mkdir $models
for name in a b; do
    rm -rf result
    weights=$(python -u member.py $name)
    cp result/model.npz $models/$name.npz
    echo $name $weights
done
"""


def command(folder, capsys, *words):
    assert cli.main([words[0], str(folder.path), *words[1:]]) == 0
    printed = capsys.readouterr().out
    return json.loads(printed) if "--json" in words else printed


def faults_of_children(folder):
    events = [event for child in children.descendants(folder.runs[0]) for event in journal.read(child)]
    return [event["kind"] for event in events if event["event"] == "restart"]


def models(folder):
    import numpy

    (directory,) = folder.path.glob("models-*")
    return [numpy.load(path)["predictor/W"].tobytes() for path in sorted(directory.iterdir())]


@pytest.mark.slow
def test_a_shell_script_ends_the_same_after_a_kill_and_a_stop(folder, tmp_path_factory, capsys):
    calm = Folder(tmp_path_factory.mktemp("calm"))
    for each in (calm, folder):
        each.write("job.sh", SWEEP)
    expected = calm.run("--seed", 1, "job.sh").stdout
    assert len(set(expected.split())) == 4

    with folder.start("--seed", 1, "job.sh", faults="a3:kill b4:signal") as job:
        folder.waiting_child()
        support.wait_until(lambda: len(children.directories(folder.runs[0])) == 2)
        top, first, second = command(folder, capsys, "status", "--json")
        rows = {row["command"]: (row["state"], row["parent"]) for row in (first, second)}
        assert rows == {"member.py a": ("finished", top["directory"]), "member.py b": ("running", top["directory"])}
        assert "saved iteration 4." in command(folder, capsys, "stop")
        assert job.wait() == 143
        assert "1 of 2 children finished, 1 fault (killed)" in job.stderr.read().splitlines()[-1]
    steps = folder.text("steps")

    assert folder.run("--seed", 1, "job.sh").stdout == expected
    assert folder.text("steps")[len(steps) :].split() == ["b5", "b6", "b7", "b8"]
    assert models(folder) == models(calm)
    figures = command(folder, capsys, "report", "--json")
    assert (figures["state"], figures["faults"]) == ("finished", {})
    assert [child["faults"] for child in figures["children"]] == [{"host-memory": 1}, {}]
    assert "member.py b" in (folder.runs[0] / "report.html").read_text()


@pytest.mark.slow
def test_a_python_job_sees_only_the_final_status_and_only_its_failed_child_runs_again(folder):
    folder.write(
        "job.py",
        "import os, subprocess, sys\n"
        "options = {'env': {**os.environ, 'PYTHONPATH': '.'}, 'stdout': subprocess.PIPE, 'text': True}\n"
        "for _ in range(3):\n"
        "    done = subprocess.run([sys.executable, 'member.py', 'a'], **options)\n"
        "    print(done.returncode, done.stdout.strip())",
    )
    # The second command continues the first trial. That gets no further, so the third begins another.
    first = folder.run("--max-restarts", 0, "job.py", faults="a3:kill*2", check=False)
    assert len(folder.fired) == 2 and first.returncode == 1
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["-9", "-9", "0"]
    assert "the script came to its end, but `member.py a` failed" in first.stderr
    steps = folder.text("steps")

    folder.write("job.py", folder.text("job.py").replace("range(3)", "range(2)"))
    again = folder.run("--max-restarts", 0, "job.py")
    assert folder.text("steps")[len(steps) :].split().count("a8") == 1
    assert again.stdout.splitlines()[1] == first.stdout.splitlines()[2]
    assert len(set(again.stdout.splitlines())) == 2  # Repeated trials have their own seeds.
    assert "finished: 2 of 2 children finished" in our_lines(again.stderr)[-1]


RETRIED = """
until python member.py a; do n=$((n + 1)); done
mv result model
[ -e go ]
"""


@pytest.mark.slow
def test_a_retry_continues_its_trial_and_a_folder_is_not_moved_into_its_own_copy(folder):
    folder.write("job.sh", RETRIED)
    first = folder.run("--max-restarts", 0, "job.sh", faults="a3:kill", check=False)
    assert folder.fired == ["a3:kill"] and "1 of 1 child finished" in first.stderr
    folder.go()
    assert "has finished before" in folder.run("job.sh").stderr
    assert os.listdir(folder.path / "model") == ["model.npz"] and not (folder.path / "result").exists()


SKIPPING = """#!/bin/sh
for i in 1 2 3; do
    [ -e r$i ] && continue
    python draw.py > r$i
    [ $i = "$LAST" ] && exit 1
done
true
"""
XARGS = """seq $LAST | xargs -I{} sh -c '[ -e r{} ] || { python draw.py > drawn; mv drawn r{}; }'; false"""


@pytest.mark.parametrize(
    ("imported", "job"),
    [("math", SKIPPING), ("subprocess", SKIPPING), ("math", "sh trials.sh"), ("math", XARGS)],
    ids=["one process", "supervised", "in an inner script", "under xargs"],
)
def test_a_loop_that_skips_its_finished_trials_goes_on_with_the_next(folder, imported, job):
    folder.write("draw.py", f"import os, random, {imported}; assert 'i' not in os.environ; print(random.random())")
    folder.write("trials.sh", SKIPPING)
    folder.write("job.sh", job)
    for last in "123":
        assert folder.run("job.sh", env={"LAST": last}, check=False).returncode == 1
    assert len({float(folder.text(f"r{number}")) for number in "123"}) == 3


@pytest.mark.slow
def test_a_job_fails_if_a_trial_that_is_known_by_its_order_is_passed_over(folder, capsys):
    # The second trial fails while the file `go` is missing.
    folder.write("trial.py", "import member, os; assert not os.path.exists('r1') or os.path.exists('go')")
    folder.write("job.sh", "trial() { [ -e r$1 ] || { python trial.py a && mv result r$1; }; }; trial 1; trial 2")
    assert "1 of 2 children finished" in folder.run("job.sh", check=False).stderr
    folder.go()
    again = folder.run("job.sh", check=False)
    assert "by its order alone" in again.stderr and again.stderr.endswith("NOT exact\n")
    assert again.returncode == 1 and "an EARLIER trial's results" in again.stderr
    assert command(folder, capsys, "report", "--json")["exact"] is False


@pytest.mark.parametrize(
    ("script", "variables"),
    [
        ("for a in 1 2; do for ((b=0; b<3; b++)); do python src/t.py; done; done", {"a": ["t"], "b": ["t"]}),
        ("while read -r x\ndo python -m t # for y in z\ndone < list; for f in *; do rm $f; done", {"x": ["t"]}),
        ("while [ $n -lt 3 ]; do\n n=`expr $n + 1`\n python t.py\ndone", {"n": ["t"]}),
        ("go() { python t.py; }\nfor i in 1 2; do go; done", {"i": ["t"]}),
        ("say() {\n echo ${1}\n}\nfor f in *; do say $f; done; for i in 1; do sh t.sh; done", {"i": ["*"]}),
        ("for try in 1 2; do python t.py && break; done", {}),
        ("for s in 1 2; do s=$s python t.py; done; for u in 1 2; do export u; python t.py; done", {}),
    ],
)
def test_the_variables_that_tell_a_loop_s_trials_apart(script, variables):
    assert shell_loops.pass_variables(shell_syntax.split(script)) == variables


@pytest.mark.slow
def test_a_job_that_does_not_retrace_its_steps_is_not_called_exact(folder):
    folder.write("job.sh", "python member.py $(cat next || echo a); echo b > next; echo one | tee -a log; [ -e go ]")
    assert "NOT exact" not in folder.run("job.sh", check=False).stderr
    folder.go()
    said = folder.run("job.sh").stderr
    assert "never came back to `member.py a`, and trained `member.py b`" in said
    assert "repeated lines in log" in said and said.endswith("NOT exact\n")


@pytest.mark.slow
def test_a_job_that_comes_back_with_other_files_is_not_called_exact(folder):
    folder.write("job.sh", "[ -d result ] && mv result old; touch lock; python member.py a; rm lock; [ -e go ]")
    folder.run("job.sh", check=False)
    folder.go()
    said = folder.run("job.sh").stderr
    assert "ran again, and made old. " in said and said.endswith("NOT exact\n")


DESTROYING = """
rm -rf .backup scores; mv old .backup; mkdir old scores; echo $$ > busy
[ -e done ] || { echo 0.9 > scores/first; touch done; }
echo same > remade; [ -e scratch ] || echo 1 > scratch
python member.py a
[ -e go ] && rm scratch busy
"""


@pytest.mark.slow
def test_what_a_job_destroys_by_running_again_is_kept(folder):
    (folder.path / "old/deep").mkdir(parents=True)
    folder.write("old/deep/model", "precious")
    precious = folder.text("old/deep/model")
    folder.write("job.sh", DESTROYING)
    folder.run("job.sh", check=False)
    folder.go()
    assert "has removed or replaced .backup/deep/model, scores/first. The earlier" in folder.run("job.sh").stderr
    kept = folder.runs[0] / "replaced-1"
    (kept / "busy").unlink()  # A temporary file is kept without a message.
    assert [path.read_text() for path in sorted(kept.rglob("*")) if path.is_file()] == [precious, "0.9\n"]
    assert not RunPaths(folder.runs[0]).products.exists()


HIDDEN_AND_LARGE = """
cache=.scores$USER_NUMBER
rm -rf result $cache; mkdir -p result/.deep
echo $$ > large; truncate -s 257M large
[ -e go ] || { echo 0.9 | tee result/.best result/.deep/model > $cache; exit 3; }
"""


def test_hidden_files_and_a_large_one_that_is_overwritten_in_place_are_kept(folder):
    folder.write("job.sh", HIDDEN_AND_LARGE)
    folder.run("job.sh", check=False)
    with open(folder.path / "large", "rb") as file:
        first_line = file.readline()
    folder.go()
    assert "has removed or replaced .scores, " in folder.run("job.sh").stderr
    kept = folder.runs[0] / "replaced-1"
    with open(kept / "large", "rb") as file:
        assert file.readline() == first_line
    (kept / "large").unlink()
    assert [(kept / name).read_text() for name in (".scores", "result/.best", "result/.deep/model")] == ["0.9\n"] * 3


def test_a_job_fails_if_it_destroys_a_file_that_could_not_be_kept(folder):
    # The file is too large for a copy, and its link is cut with it. It is sparse, so it takes no room.
    folder.write("job.sh", ": > large; [ -e go ] || { truncate -s 9G large; exit 3; }")
    folder.run("job.sh", check=False)
    folder.go()
    again = folder.run("job.sh", check=False)
    assert again.returncode == 1 and "removed or cut large, of which no copy could be kept" in again.stderr


@pytest.mark.parametrize(
    ("before_child", "after_child", "deeds"),
    [
        ("sed -i s/1/2/ data", "", None),
        ("sed -i y/123/231/ data", "", "rewrote data"),
        ("sed -i 1d data", "", "rewrote data"),
        ("", "sed -i 1d ../outside", "rewrote"),
        ("n=$(cat count); echo $((n + 1)) > count", "", "rewrote count"),
        ("", "n=$(cat count); echo $((n + 1)) > count", "rewrote count"),
        ("", "tail -n +2 data > rest; mv rest data", "rewrote data"),
        ("echo $(($(cat .n) + 1)) > .n", "", "rewrote .n"),
        ("sh -c 'echo 1500000000.$$' > stamp", "sort data > rest; mv rest data", None),
        ("ls r* > found", "touch r1", "rewrote found"),
        ("sh -c 'ls r*' > found", "touch r1", "rewrote found"),
        ("sh -c 'echo took 0.$$ s' > score; sh -c 'echo $$' > a.txt 2>&1", "", None),
        ("", "echo 0.9 >> of_child", "repeated lines in of_child"),
        ("date >> log", "", "added to log"),
        ("", "echo 0.9 >> ../outside", "repeated lines in"),
        ("", "sh -c 'cat data >> all'", "repeated lines in all"),
        ("echo $$ > pid; sh -c 'date +%T.%N > t'; tar czf code.tgz pid", "", None),
        (": > log; echo a >> log", "echo a >> log; cp data copy", None),
        ("echo $$ >> open.log", "", None),
        ("mkdir -p logs; touch logs/.unnamed$$", "", None),
    ],
)
def test_what_a_job_s_commands_change_by_running_again(tmp_path, monkeypatch, before_child, after_child, deeds):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    subprocess.run("seq 3 | tee data > ../outside; echo 0 > count", shell=True, check=True)
    script = tmp_path / "job.sh"
    script.write_text(f"{before_child}\n{after_child}")
    job = tmp_path / "run"
    child = RunPaths(job).children / "train-0"
    child.mkdir(parents=True)
    RunRecord("id", 1, ["train.py"], False).write(child)
    for directory, commands in ((job, before_child), (child, after_child)):
        with journal.opened(directory):
            events.launch()
        _wait_for_the_files_clock(tmp_path)
        subprocess.run(commands, shell=True, check=False)
        _wait_for_the_files_clock(tmp_path)

    said = []
    monkeypatch.setattr(leftovers.retracing, "report", said.append)
    monkeypatch.setattr(leftovers, "childrens_paths", lambda _: {os.path.abspath("of_child")})
    with open("open.log", "a"):
        leftovers.note_files(job, script)
    subprocess.run(before_child, shell=True, check=False)
    leftovers.compare(child)
    subprocess.run(after_child, shell=True, check=False)
    leftovers.report(job)
    assert [f"ran again, and {deeds}" in line for line in said] == ([True] if deeds else [])


def _wait_for_the_files_clock(folder):
    """It lags behind the journal's clock, which is rounded to milliseconds."""
    clock = folder / "clock"
    now = time.time()
    support.wait_until(lambda: clock.touch() or clock.stat().st_ctime > now + 0.001)


@pytest.mark.parametrize(
    ("script", "may_skip"),
    [
        ("for i in 1 2; do [ -e r$i ] && continue; python t.py --gpu $GPU; mv result r$i; done", True),
        ("[ -e r1 ] || python t.py > r1\n[ -e r2 ] || python t.py > r2", True),
        ("for i in 1 2; do out=r$i; [ -e $out ] || python t.py --out $out; done", False),
        ("[ -d data ] || sh get.sh; for i in 1 2; do python t.py; done", False),
    ],
)
def test_the_scripts_that_may_skip_one_of_a_command_s_trials(script, may_skip):
    assert shell_loops.may_skip_trials(shell_syntax.split(script), "t") == may_skip


def test_a_loop_s_variable_that_an_inner_script_uses_keeps_its_meaning(folder):
    folder.write("show.py", "import os; print(os.environ['lr'], 'i' in os.environ)")
    folder.write("inner.sh", "export lr=${lr:-0.5}; python show.py")
    folder.write("job.sh", "for i in 1; do for lr in 2; do sh inner.sh; done; done")
    assert folder.run("job.sh").stdout == "0.5 False\n"


PARALLEL = """
import json, os, random, subprocess, sys, time
out = time.strftime("sweep-%H%M%S") + str(random.random())
os.makedirs(out)
running = [subprocess.Popen([sys.executable, "member.py", name, "--out", out + "/" + name]) for name in "ab"]
for name, process in zip("ab", running):
    with open(out + "/statuses", "a") as file:
        print(name, process.wait(), file=file)
os.makedirs(out + "/c")
os.system(sys.executable + " member.py c --out " + out + "/c &")
"""


@pytest.mark.slow
def test_a_python_job_with_parallel_and_background_children_resumes_only_the_unfinished(folder):
    folder.write("job.py", PARALLEL)
    with folder.start("job.py", faults="c4:signal") as job:
        folder.waiting_child()
        job.terminate()
        job.wait()
    steps = folder.text("steps")
    assert "finished: 3 of 3 children finished" in folder.run("job.py").stderr
    assert folder.text("steps")[len(steps) :].split() == ["c5", "c6", "c7", "c8"]
    (out,) = folder.path.glob("sweep-*")
    assert (out / "statuses").read_text() == "a 0\nb 0\n" and len(list(out.glob("*/model.npz"))) == 3


def test_scripts_that_use_no_chainer_are_left_as_they_are(folder):
    folder.write(
        "tool.py", "import mishaps, os, sys; print(sys.stdin.read().upper(), flush=True); os.kill(os.getpid(), 11)"
    )
    job = "echo ab | python2 tool.py; echo $?; yes | head -1; echo $0 $1; exit 7\n"
    (folder.path / "job.sh").write_bytes(b"\xef\xbb\xbf" + job.replace("\n", "\r\n").encode())
    result = folder.run("job.sh", "$HOME", check=False)
    assert (result.returncode, result.stdout.split()) == (7, ["AB", "139", "y", "job.sh", "$HOME"])
    assert not our_lines(result.stderr) and "Broken pipe" not in result.stderr
    assert not list(folder.runs[0].glob("children/[!.]*"))


def test_a_simple_tool_stays_one_process_and_draws_the_same_numbers_after_an_interruption(folder):
    folder.write("split.py", "import os, random; print(os.getpid(), random.random())")
    folder.write("job.sh", "for _ in 1 2; do python split.py & wait; echo $!; done; mktemp -d -p .; exit 1")
    first, again = (folder.run("job.sh", check=False).stdout.split() for _ in range(2))
    assert first[0] == first[2] and first[1] != first[4]
    assert (first[1], first[4], first[6]) == (again[1], again[4], again[6])


def test_the_shell_shuffles_its_data_the_same_way_after_an_interruption(folder):
    shuffles = ["seq 30 | shuf", "seq 30 | shuf", "seq 30 | sort -R", "shuf -i 1-30", "seq 30 | sort -n"]
    folder.write("job.sh", "".join(f"{shuffle} | xargs\n" for shuffle in shuffles) + "exit 1")
    first, again = (folder.run("job.sh", check=False).stdout.splitlines() for _ in range(2))
    assert first == again and len(set(first)) == len(shuffles)
    assert all(sorted(map(int, line.split())) == list(range(1, 31)) for line in first)


def test_a_job_in_python_2_starts_the_guard_s_python_by_its_old_name(folder):
    folder.write("tool.py", "print 7 / 2")
    lines = 'python2.7 tool.py; python -c"print 9 / 2"; python -c "print(sum(xrange(6)) / 2)"'
    lines += f'; {sys.executable} -c "print(3 / 2)"'
    folder.write("job.py", f"import os\nprint os.system({lines!r})")
    assert folder.run("job.py").stdout.split() == ["3", "4", "7", "1", "0"]


@pytest.mark.slow
def test_a_shell_job_s_own_python_code_has_its_project_s_meaning(folder):
    folder.write("tool.py", "print 7 / 2")
    lines = ["python tool.py", 'python -c "print(9 / 2)"', 'python3 -c "print(9 / 2)"', "echo 'print(5 / 2)' | python"]
    lines.append("""python -c 'print(f"{9 / 2}")'""")
    folder.write("job.sh", "\n".join(lines))
    assert folder.run("job.sh").stdout.split() == ["3", "4", "4.5", "2", "4.5"]


ONE_FOLDER = """
import glob, hashlib, shutil, subprocess, sys
assert "shutil.move" in {keep!r} or not glob.glob("res*/*.npz")
for name in "ab":
    subprocess.run([sys.executable, "member.py", name], stdout=subprocess.DEVNULL)
    print(hashlib.sha256(open("result/model.npz", "rb").read()).hexdigest(), flush=True)
    {keep}
sys.argv[1:] = ["c"]
{last}
"""
COPY = 'shutil.copy("result/model.npz", name + ".npz")'
MOVE = 'shutil.move("result", name); shutil.copy(name + "/model.npz", name + ".npz")'
CHILD = 'subprocess.run([sys.executable, "member.py", "c"])'


@pytest.mark.slow
@pytest.mark.parametrize(("keep", "last"), [(COPY, CHILD), (MOVE, CHILD), (COPY, "import member")])
def test_a_restarted_job_finds_each_child_s_own_file_at_a_path_that_they_share(folder, keep, last):
    folder.write("job.py", ONE_FOLDER.format(keep=keep, last=last))
    with folder.start("job.py", faults="c4:signal") as job:
        folder.waiting_child()
        job.terminate()
        job.wait()
        first = job.stdout.read().split()
    again = folder.run("job.py")
    assert again.stdout.split()[:2] == first[:2] and len(set(first[:2])) == 2 and "WARNING" not in again.stderr
    assert [hashlib.sha256((folder.path / f"{name}.npz").read_bytes()).hexdigest() for name in "ab"] == first[:2]


CLEARING = """
import shutil, subprocess, sys
for name in "ab":
    shutil.rmtree("result", ignore_errors=True)
    subprocess.run([sys.executable, "member.py", name], check=True)
    shutil.copy("result/model.npz", name + ".npz")
"""


@pytest.mark.slow
def test_a_restarted_job_that_clears_its_folder_does_not_copy_a_later_child_s_file(folder):
    folder.write("job.py", CLEARING)
    with folder.start("job.py", faults="b8:signal") as job:
        folder.waiting_child()
        job.terminate()
        job.wait()
    first = (folder.path / "a.npz").read_bytes()
    second = (folder.path / "result/model.npz").read_bytes()
    assert first != second and not (folder.path / "b.npz").exists()
    assert "WARNING" not in folder.run("job.py").stderr
    assert [(folder.path / name).read_bytes() for name in ("a.npz", "b.npz")] == [first, second]


def test_a_shell_script_is_never_restarted(folder):
    folder.write("job.sh", "echo started; kill -9 $$")
    result = folder.run("job.sh", check=False)
    assert (result.returncode, result.stdout) == (137, "started\n")


@pytest.mark.slow
def test_a_training_in_the_background_is_waited_for(folder):
    folder.write("job.sh", "nohup python member.py a > log 2>&1 &")
    result = folder.run("job.sh", faults="a3:segv")
    assert faults_of_children(folder) == ["native-crash"] and (folder.path / "result/model.npz").exists()
    assert "finished: 1 of 1 child finished, 1 fault" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_a_signal_saves_the_child_and_no_later_command_runs(folder, send, number):
    folder.write("job.sh", "(for name in a b; do python member.py $name; touch went-on; done); touch went-on")
    with folder.start("job.sh", faults="a4:signal") as job:
        folder.waiting_child()
        family = psutil.Process(job.pid).children(recursive=True)
        send(job.pid, number)
        job.wait()
        support.wait_until(lambda: all(map(is_gone, family)))
    (child,) = children.directories(folder.runs[0])
    assert (child / "checkpoint-4.h5").exists() and not (folder.path / "went-on").exists()


HOGWILD = """
import multiprocessing, os, time
import chainer, numpy

def work(fate):
    net = chainer.links.Linear(2, 1)
    optimizer = chainer.optimizers.SGD().setup(net)
    optimizer.update(lambda: chainer.functions.sum(net(numpy.ones((1, 2), "f"))))
    stepped.set()
    exec(fate)

forks = multiprocessing.get_context("fork")
for fate in ("pass", "time.sleep(999)", "os.kill(os.getpid(), 9)", "1 / 0"):
    stepped = forks.Event()
    worker = forks.Process(target=work, args=(fate,))
    worker.start()
    stepped.wait()
    if "sleep" in fate:
        worker.terminate()
    worker.join()
"""


def test_forked_trainers_are_said_to_be_unguarded_and_their_deaths_are_faults(folder):
    folder.write("hogwild.py", HOGWILD)
    result = folder.run("hogwild.py", check=False)
    assert result.returncode == 1 and result.stderr.count("is NOT saved or restarted") == 1
    deaths = sorted(fault["summary"].split(None, 5)[-1] for fault in folder.events("fault"))
    assert deaths == ["exited with status 1.", "was killed or crashed."]
    assert "failed with status 1: 2 faults" in result.stderr


def test_another_python_says_that_it_is_unguarded(folder):
    folder.write("chainer.py", "")
    folder.write("job.sh", f"CHAINER_GUARD_PYTHON='/other 1' {sys.executable} -c 'import chainer'")
    assert "runs WITHOUT the guard" in folder.run("job.sh").stderr


@pytest.mark.parametrize("option", [["--resume", "."], ["--launcher", "env"]])
def test_options_for_one_training_are_refused(folder, option):
    folder.write("job.sh", "touch ran")
    result = folder.run(*option, "job.sh", check=False)
    assert result.returncode == 1 and "shell script" in result.stderr and not (folder.path / "ran").exists()
