import contextlib
import html.parser
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc

from chainer_guard import cli
from chainer_guard.core.rundir import journal
from chainer_guard.diagnostics.catalogue import diagnose_kind
from chainer_guard.diagnostics.report import Overview, render
from chainer_guard.diagnostics.watchers import crash
from tests.support import PATIENCE, python

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

MARKUP = '</pre></title></svg><b id="from-log">a < b & "c"</b> {{ 6 * 7 }}'


def event(time, name, iteration, **fields):
    return {"time": 1.7e9 + time, "event": name, "iteration": iteration, **fields}


def progress(time, iteration):
    return event(time, "progress", iteration, values={"main/loss": 100 / (iteration + 10), "main/accuracy": 0.5})


def one_restart(text="It died.", pause=0):
    """Ten steps a second. The crash at 200 goes back to 150, and starting again takes 4 s: 9 s in all."""
    memory = {"memory/host/resident": 3e8, "memory/host/limit": 8e9, "memory/gpu0/used": 4e9}
    return [
        event(0, "start", 0, versions={"chainer": text}),
        *(progress(second, 10 * second) for second in range(1, 16)),
        event(15, "checkpoint", 150),
        event(15, "memory", 150, values=memory),
        *(progress(second, 10 * second) for second in range(16, 21)),
        event(20, "fault", 200, **diagnose_kind("native-crash", text, [text]).as_dict(), action=text),
        event(23 + pause, "start", 0),
        event(24 + pause, "resume", 150, message=text),
        *(progress(24 + pause + second, 150 + 10 * second) for second in range(1, 16)),
        event(39 + pause, "memory", 300, values=memory),
        event(39 + pause, "finish", 300),
    ]


def write_journal(directory, events, tail=""):
    directory.mkdir(exist_ok=True)
    (directory / "events.jsonl").write_text("".join(json.dumps(one) + "\n" for one in events) + tail)


def report(capsys, *arguments):
    assert cli.main(["report", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_time_lost_and_saved(tmp_path, capsys):
    write_journal(tmp_path / "guard", one_restart())
    figures = report(capsys, tmp_path)
    assert figures == {
        "report": str(tmp_path / "guard" / "report.html"),
        "state": "finished",
        "iteration": 300,
        "events": 43,
        "faults": {"native-crash": 1},
        "restarts": 1,
        "checkpoints": 1,
        "exact": True,
        "verified": False,
        "resumes": {"verified": 0, "inexact": 0, "unverified": 1},
        "steps_redone": 50,
        "seconds": 39,
        "seconds_lost": pytest.approx(9),
        "seconds_saved": pytest.approx(15),
    }


EVALUATING = """
import chainer, numpy
from chainer.training import extensions
print "training"
data = [(numpy.float32([index / 20.0]), numpy.int32(index > 9)) for index in range(20)]
model = chainer.links.Classifier(chainer.links.Linear(1, 2))
optimizer = chainer.optimizers.SGD()
optimizer.setup(model)
updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 4), optimizer)
trainer = chainer.training.Trainer(updater, (12, "epoch"))
trainer.extend(extensions.Evaluator(chainer.iterators.SerialIterator(data, 20, False, False), model))
trainer.extend(lambda _: chainer.report({"bleu": 0.5}), name="bleu", trigger=(7, "iteration"))
arrays = {"val/iou": numpy.float32([0.1, numpy.nan]), "val/map": numpy.ones(1), "val/image": numpy.ones((40, 40))}
trainer.extend(lambda _: chainer.report(arrays), name="arrays", trigger=(1, "epoch"))
trainer.extend(extensions.LogReport())
trainer.run()
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("git"), reason="needs `run` and git")
def test_the_report_says_what_made_the_model_and_has_every_validation_value(tmp_path, capsys):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *identity, *words], cwd=tmp_path, capture_output=True, text=True, check=True)

    (tmp_path / "my train.py").write_text("")
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(*words)
    (tmp_path / "my train.py").write_text(EVALUATING)
    python("-m", "chainer_guard", "run", "--seed", 7, "my train.py", "--api-key", "hunter2", cwd=tmp_path)
    figures = report(capsys, tmp_path)

    made_from = figures["made_from"]
    commit = git("rev-parse", "HEAD").stdout.strip()
    assert (made_from["command"], made_from["seed"]) == (["my train.py", "--api-key", "***"], 7)
    assert (made_from["git"]["commit"], made_from["git"]["changed"]) == (commit, ["my train.py"])
    assert (made_from["emulated"]["Python"], made_from["packages"]["pytest"]) == ("2", pytest.__version__)
    assert ".chainer-guard" not in git("status", "--porcelain").stdout

    log = json.loads((tmp_path / "result/log").read_text())
    for key in ("validation/main/loss", "validation/main/accuracy"):
        assert [row["values"][key] for row in figures["validation"]] == pytest.approx([entry[key] for entry in log])
    last = figures["validation"][-1]["values"]
    assert (last["val/map"], last["val/image"]) == (1, "an array of shape (40, 40)")
    events = journal.read(os.path.dirname(figures["report"]))
    assert [one["iteration"] for one in events if "bleu" in one.get("values", ())] == list(range(7, 60, 7))
    with open(figures["report"], encoding="utf-8") as file:
        text = Elements(file.read()).text
    assert "Accuracy" in text
    assert all(part in text for part in (commit, "Python 2", "bleu", "[0.1, nan]", "'my train.py' --api-key"))


@pytest.mark.parametrize(
    ("fields", "faults"),
    [({"action": "stopping"}, {}), ({"summary": "the run was sent SIGTERM"}, {}), ({"action": ""}, {"preempted": 1})],
)
def test_an_orderly_stop_is_no_fault_but_a_death_without_a_trace_is(fields, faults):
    overview = Overview([*one_restart()[:4], event(4, "fault", 35, kind="preempted", **fields)])
    assert (overview.faults, overview.listed_faults.count, overview.iteration) == (faults, len(faults), 35)


def test_a_restart_with_nothing_to_resume_from_saves_nothing():
    overview = Overview([*one_restart()[:4], event(4, "start", 0), progress(5, 10), progress(6, 20)])
    figures = overview.figures()
    assert (figures["steps_redone"], figures["seconds_lost"], figures["seconds_saved"]) == (30, pytest.approx(4), 0)
    assert [x for x, _ in overview.trainings[0].marks["restart"]] == [0]


def test_a_night_between_two_starts_is_not_lost_time():
    assert Overview(one_restart(pause=40_000)).figures()["seconds_lost"] == pytest.approx(66)


def test_a_run_after_a_finished_one_gets_its_own_chart(tmp_path):
    overview = Overview([*one_restart(), event(50, "start", 0), progress(51, 10), progress(52, 20)])
    assert "training 2 of 2" in render(overview, tmp_path)
    assert overview.figures()["seconds_lost"] == pytest.approx(9)


def test_a_released_journal_of_a_script_without_a_trainer(tmp_path, capsys):
    fault, restart = event(5, "fault", 0, kind="hang"), event(5, "restart", 0, attempt=1, kind="hang")
    write_journal(tmp_path, [fault, restart, event(9, "summary", 0, faults=1, steps_redone=0, seconds_lost=5)])
    (tmp_path / "run.json").write_text('{"run_id": "a", "seed": 1, "command": ["t.py"], "finished": true}')
    figures = report(capsys, tmp_path)
    assert (figures["state"], figures["restarts"]) == ("finished", 1)


def test_a_roll_back_under_both_of_its_released_names_is_one():
    back = [event(4, "recovery", 34, action="roll"), event(4, "recovery", 20, action="roll-back")]
    overview = Overview([*one_restart()[:4], event(4, "fault", 34), *back, progress(5, 30)])
    assert (overview.steps_redone, overview.notes.count, overview.restarts) == (14, 1, 0)


def test_restoring_a_finished_trainer_is_no_restart_and_redoes_nothing():
    first = [event(0, "start", 0, pid=1), progress(5, 50), event(10, "finish", 100)]
    second = [event(10, "start", 0, pid=1), progress(14, 40), event(15, "fault", 50), event(15, "restart", 50)]
    restored = [event(16, "start", 0, pid=2), event(16, "resume", 100)]
    resumed = [event(16, "start", 0, pid=2), event(16, "resume", 30), progress(19, 60), event(23, "finish", 100)]
    overview = Overview([*first, *second, *restored, *resumed])
    assert (overview.restarts, overview.steps_redone, overview.seconds_lost) == (1, 20, pytest.approx(3))


def test_a_live_run_with_a_torn_last_line(tmp_path, capsys):
    write_journal(tmp_path, one_restart()[:10], tail='{"time": 17, "event": "prog')
    assert report(capsys, tmp_path)["state"] == "unfinished"
    script = "import sys; from chainer_guard import cli; cli.main(sys.argv[1:]); assert 'numpy' not in sys.modules"
    with crash.armed(tmp_path):
        figures = json.loads(python(script, "report", tmp_path, "--json").stdout)
    assert (figures["state"], figures["iteration"]) == ("running", 90)


def test_a_long_journal_gives_a_small_page_that_keeps_a_spike(tmp_path):
    def events():
        for step in range(40_000):
            yield event(step, "progress", step, values={"main/loss": 77.0 if step == 12_345 else 1.0})
            if step % 10 == 0:
                yield event(step, "fault" if step % 20 else "checkpoint", step, kind="bad-sample")

    tracemalloc.start()
    overview = Overview(events())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6
    assert max(point.high for point in overview.trainings[0].curves["main/loss"].points()) == 77
    page = render(overview, tmp_path)
    assert len(page) < 300_000
    assert "2,000 × bad-sample" in page


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["cause", "main/loss"]), inner),
    max_leaves=3,
)
NAMES = ["start", "resume", "recovery", "checkpoint", "progress", "progress", "memory", "fault", "finish", "warning"]
READINGS = st.dictionaries(st.sampled_from(["main/loss", "memory/host/resident", "memory/host/limit"]), st.floats())
FIELDS = dict.fromkeys(["time", "iteration", "kind", "evidence", "causes", "versions", "message"], VALUES)
EVENTS = st.fixed_dictionaries({"event": st.sampled_from(NAMES), "values": READINGS | VALUES}, optional=FIELDS)


@given(st.lists(EVENTS, max_size=6))
@settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@pytest.mark.slow
def test_any_fields_give_a_page(tmp_path_factory, events):
    assert "</html>" in render(Overview(events), tmp_path_factory.getbasetemp() / "nowhere")


def test_mistakes_get_a_cause_and_a_remedy(tmp_path, capsys):
    assert cli.main(["report", str(tmp_path)]) == 1
    assert f"no run in or under {tmp_path}. Give a run directory" in capsys.readouterr().err
    write_journal(tmp_path, one_restart())
    for output in (tmp_path, tmp_path / "events.jsonl"):
        assert cli.main(["report", str(tmp_path), "-o", str(output)]) == 1
        assert "Choose another file with -o" in capsys.readouterr().err


class Elements(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        self.text += data

    def having(self, **wanted):
        return [tag for tag in self.tags if wanted.items() <= tag.items()]


@pytest.fixture
def chromium(tmp_path):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")

    def browse(page, *options):
        quiet = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
        offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
        profile = f"--user-data-dir={tmp_path / 'profile'}"
        command = [program, "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", profile]
        command += [*quiet, *offline, *options, page.as_uri()]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, start_new_session=True
        ) as process:
            try:
                return process.communicate(timeout=PATIENCE)[0]
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    return browse


@pytest.mark.browser
def test_a_browser_draws_the_marks_and_shows_log_text_as_text(tmp_path, capsys, chromium):
    image_module = pytest.importorskip("PIL.Image")
    directory = tmp_path / "run"
    write_journal(directory, [*one_restart(MARKUP), event(40, "progress", 301, values={f"loss{MARKUP}": 1})])
    crash.write_folder(directory, ValueError(MARKUP))
    report(capsys, directory)
    picture = tmp_path / "page.png"
    options = ["--dump-dom", f"--screenshot={picture}", "--window-size=1000,500"]
    page = Elements(chromium(directory / "report.html", *options))

    assert not page.having(id="from-log")
    assert page.text.count(MARKUP) >= 6
    assert not [tag for tag in page.tags if tag["tag"] in ("script", "link") or "src" in tag]
    assert len(page.having(tag="svg")) == 4
    assert {mark["href"] for mark in page.having(tag="a")} == {"#fault-1"}
    assert page.having(id="fault-1")
    with image_module.open(picture) as image:
        plot = image.convert("RGB").crop((0, 220, 1000, 500))
        colours = {colour for _, colour in plot.getcolors(1 << 20)}
    assert {(0x2F, 0x74, 0xD0), (0x1D, 0x7F, 0x52)} <= colours  # The loss curve and a checkpoint.
