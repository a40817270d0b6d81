"""Deciding the release of Chainer from a project's code, pins, README and dates."""

import os
import subprocess

from chainer_guard.legacy.project import project, release

import pytest

IMPORTS = "import chainer, chainer.functions as F, chainer.links as L\nfrom chainer import cuda, training\n"
NEWER = "\nwith chainer.using_config('train', False): pass"
FILES = {"readme": "README.md", "requirements": "requirements.txt", "conda": "environment.yml", "setup": "setup.py"}


@pytest.fixture
def survey(write):
    def survey(source, python=None, **files):
        write({".git/HEAD": "", "src/train.py": IMPORTS + source + "\nA, N, U"})
        write({FILES[name]: text for name, text in files.items()})
        return project.survey(["src/train.py"], python)

    return survey


def commit(day):
    environment = {**os.environ, "GIT_AUTHOR_DATE": f"{day}T12:00:00Z"}
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", day]):
        subprocess.run(["git", *words], env=environment, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from chainer import FunctionSet", "1"),
        ("F.EmbedID(3, 4)", "1"),
        ("cuda.zeros(3)", "1"),
        ("chainer.Variable(x, volatile='on')", "1"),
        ("chainer.Variable(x, x.volatile)", "1"),
        ("F.dropout(x, 0.5, train)", "1"),
        ("F.max_pooling_2d(x, 2, use_cudnn=False)", "1"),
        ("L.Linear(3, 4, 0.5)", "1"),
        ("L.Convolution2D(3, 4, 3, 1, 1, math.sqrt(2))", "1"),
        ("class A(L.Linear):\n  def __init__(self): super().__init__(3, 4, wscale=2)", "1"),
        ("net = chainer.Chain(b=L.BatchNormalization(3))\nnet.b(x, test=True)", "1"),
        ("links = [L.BatchNormalization(3)]\nfor f in links: f(x, test=True)", "1"),
        ("optimizer.zero_grads()", "1"),
        ("if args.model_version == 2: F.dropout(x, train=True)", "1"),
        ("try:\n  for x in xs: F.dropout(x, train=True)\nexcept ValueError: pass", "1"),
        ("trainer.extend(plot, invoke_before_training=True)", "2"),
        ("is_new = chainer.__version__[0] == '2'" + NEWER, "2"),
        ("if chainer.__version__.startswith('2.'): pass", "2"),
        ("F.ReLU()" + NEWER, "4"),
        ("class U(training.StandardUpdater):\n  def update_core(self): self.device >= 0", "5"),
        ("class N(chainer.Chain):\n  def __init__(self, gpu): self.device = gpu", "5"),
        ("iterator.current_position = 0", "5"),
        ("from chainer.links.connection.lstm import LSTM", "6"),
        ("F.dropout(x, train=True)" + NEWER, "6"),
    ],
)
def test_old_code_shows_its_release(survey, source, expected):
    found = survey(source)
    assert found.chainer == release.parse(expected)
    assert "train.py:" in found.guesses


@pytest.mark.parametrize(
    "source",
    [
        "chainer.Chain(a=L.Linear(3, 4, True), b=L.Convolution2D(3, 4, 3, 1, 1, nobias))",
        "L.Convolution2D(3, 4, 3, 1, 1, w)" + NEWER,
        "L.BatchNormalization(3)\ndef net(x, train, test): pass\nnet(x, train=True, test=False)",
        "args.weight_decay, args.volatile",
        "class A:\n  def clip_grads(self): pass\nA().clip_grads()",
        "model.zerograds()",
        "class Plot:\n  def __init__(self, invoke_before_training): pass\nPlot(invoke_before_training=True)",
        "def never_called(): chainer.Variable(x, volatile=True)",
        "class Unused:\n  def __call__(self): F.dropout(x, train=True)",
        "if False: chainer.FunctionSet",
        "try:\n  from chainer import FunctionSet\nexcept ImportError:\n  pass",
        "if chainer.__version__ < '2':\n  chainer.Variable(x, volatile=True)",
        "class U(training.StandardUpdater):\n  def update_core(self): self.device is None or self.device.use()",
    ],
)
def test_code_that_works_today_is_left_alone(survey, source):
    found = survey(source)
    assert (found.chainer, found.guesses) == (release.CURRENT, "")


@pytest.mark.parametrize(
    ("source", "files", "expected"),
    [
        ("", {"requirements": "\ufeffnumpy\r\nchainer==3.2.0\r\nchainercv==0.7\r\n"}, "3.2"),
        ("", {"readme": "* [Chainer](https://chainer.org) v2"}, "2"),
        ("F.Linear(2, 3)", {"readme": "chainer 1.12が必要"}, "1.12"),
        ("F.Linear(2, 3)", {"readme": "Chainer 1.19.0+"}, "1.19"),
        ("F.Linear(2, 3); training.Trainer", {"readme": "Chainer 1.5"}, "1"),
        ("F.Linear(2, 3)", {"readme": "Chainer 2"}, "1"),
        (NEWER, {"readme": "Chainer 1.24"}, "7"),
        ("", {"requirements": "chainer>=4.0.0"}, "7"),
        ("", {"readme": "Works on Chainer 3 and on Chainer 7."}, "7"),
        ("", {"readme": "A Chainer 3D U-Net"}, "7"),
        ("", {"readme": "Ported from my old Chainer 1.x code."}, "7"),
        ("print(f'{x}')", {"readme": "Chainer 1.x"}, "7"),
        ("link.W.array", {"readme": "Chainer 2"}, "7"),
        ("", {"readme": "Chainer 2", "requirements": "chainer>=4"}, "7"),
        ("", {"readme": "Chainer 2", "requirements": "chainer==4.0.0b1  # chainer==5"}, "4.0"),
        ("", {"conda": "dependencies:\n- chainer=3.1.0=py36_0"}, "3.1"),
        ("", {"setup": "setup(install_requires=['chainer>=2,<4', 'six'])"}, "3"),
        (NEWER, {"requirements": "chainer==1.24.0"}, "7"),
        ("if hasattr(chainer, 'config'): chainer.config.train = 0", {"requirements": "chainer==1.24.0"}, "1"),
    ],
)
def test_the_release_that_a_project_names_counts_if_its_code_allows(survey, source, files, expected):
    assert survey(source, **files).chainer == release.parse(expected)


@pytest.mark.parametrize(("source", "expected"), [("", "1"), (NEWER, "2"), ("F.ReLU()" + NEWER, "2")])
def test_python_2_is_taken_for_the_oldest_release_that_fits(survey, source, expected):
    assert survey(source, python=2).chainer == release.parse(expected)


def test_the_history_gives_the_release_of_its_day_and_a_later_touch_changes_nothing(write):
    for day in ("2018-05-01", "2018-07-01", "2026-01-01"):
        write({"train.py": f"{IMPORTS}# {day}"})
        commit(day)
        if day > "2018-05-01":
            assert project.survey(["train.py"]).chainer == (4, 2)
    write({"requirements.txt": "chainer>=6"})
    assert project.survey(["train.py"]).chainer == release.CURRENT
    write({"train.py": IMPORTS + "F.dropout(x, train=True)", "requirements.txt": ""})
    assert project.survey(["train.py"]).chainer == (1, 24)


def test_a_recent_history_proves_nothing(write):
    write({"train.py": IMPORTS + "F.dropout(x, train=True)"})
    commit("2026-01-01")
    assert project.survey(["train.py"]).chainer == (1, 24)


@pytest.mark.parametrize("marks", [{}, {"README": ""}], ids=["linked by imports", "one project"])
def test_every_script_gets_the_same_release(write, marks):
    write({"net.py": IMPORTS, "train.py": IMPORTS + "import net\nF.dropout(x, train=True)", **marks})
    write({"predict.py": "import net\nprint(net)"})
    assert [project.survey([script]).chainer for script in ("train.py", "predict.py")] == [(1, 24)] * 2


def test_a_script_that_only_shares_a_folder_says_nothing(write):
    write({"old.py": IMPORTS + "chainer.FunctionSet()", "new.py": IMPORTS})
    assert project.survey(["new.py"]).chainer == release.CURRENT


@pytest.mark.parametrize("proof", [{"requirements.txt": "chainer==1.24.0"}, {"old/io.py": "chainer.FunctionSet"}])
def test_new_code_and_the_old_package_that_it_calls_keep_their_own_releases(write, proof):
    files = {"README": "", "old/__init__.py": "from . import io, net", "old/net.py": "", "old/io.py": "", **proof}
    write({name: IMPORTS * name.endswith(".py") + text for name, text in files.items()})
    write({"serve.py": IMPORTS + "import old\nchainer.get_device(-1)"})
    decision = project.survey(["serve.py"]).decision
    assert (decision.era.chainer, decision.era_of("old/net.py").chainer) == (release.CURRENT, (1, 24))
    assert "Running only old/" in decision.explanation


def test_a_script_left_from_before_a_port_does_not_age_the_project(write):
    write({"README": "", "net.py": IMPORTS, "old_train.py": IMPORTS + "import net\nchainer.FunctionSet()"})
    write(dict.fromkeys(("train.py", "predict.py"), IMPORTS + "import net" + NEWER))
    assert project.survey(["train.py"]).chainer == release.CURRENT
    assert project.survey(["old_train.py"]).chainer == (1, 24)


@pytest.mark.parametrize("text", ["", "0", "8", "1.25", "one", "-1"])
def test_a_release_that_never_was_is_refused(text):
    with pytest.raises(ValueError, match="from 1 to 7"):
        release.parse(text)


def test_a_project_elsewhere_keeps_its_pin_and_its_caller_stays_new(write):
    write({"old/requirements.txt": "chainer==3.1.0", "old/net.py": IMPORTS})
    write({"app/serve.py": IMPORTS + "import sys\nsys.path.append('old')\nimport net"})
    decision = project.survey(["app/serve.py"]).decision
    assert (decision.era.chainer, decision.era_of("old/net.py").chainer) == (release.CURRENT, (3, 1))
    assert decision.chainer == (3, 1)


def test_an_f_string_among_python_2_is_newer_than_the_pin(write):
    write({"requirements.txt": "chainer==1.19.0", "net.py": IMPORTS, "train.py": "import net\nprint 1"})
    write({"serve.py": IMPORTS + "import net\nprint(f'{net}')"})
    decision = project.survey(["serve.py"]).decision
    assert (decision.era.chainer, decision.era_of("net.py").chainer) == (release.CURRENT, (1, 19))


@pytest.mark.parametrize(
    ("files", "python", "release"),
    [
        ({"Dockerfile": "FROM chainer/chainer:v4.0.0-python3"}, 3, (4, 0)),
        ({"Pipfile": 'chainer = "==4.2.0"\n[requires]\npython_version = "2.7"'}, 2, (4, 2)),
        ({"environment.yml": "- python=2.7.13=0\n- chainer=1.22.0=1"}, 2, (1, 22)),
        ({"requirements.txt": "chainer==5.4.0", "requirements-docs.txt": "chainer==1.5"}, 3, (5, 4)),
        ({"requirements.txt": "chainer>=2", "Dockerfile": "FROM python:2.7\nRUN pip install chainer==3.1"}, 2, (3, 1)),
        ({"requirements.txt": "chainer>=4", "requirements-docs.txt": "chainer==1.5"}, 3, (7, 8)),
        ({"requirements.txt": "git+https://github.com/pfnet/chainer.git@v1.9.0#egg=chainer"}, 3, (1, 9)),
        ({"Pipfile.lock": '"chainer": {\n "hashes": [],\n "version": "==3.4.0"\n}'}, 3, (3, 4)),
        ({"poetry.lock": 'name = "chainer"\noptional = false\nversion = "5.1.0"'}, 3, (5, 1)),
        ({"pyproject.toml": 'python = "^3.6"\nchainer = "^5.2"'}, 3, (5, 4)),
        ({"pyproject.toml": 'chainer = "5.2.0"'}, 3, (5, 2)),
        ({"env.yml": "- chainer==4.1.0", ".python-version": "2.7.13\n"}, 2, (4, 1)),
        ({"Dockerfile": "FROM chainer/chainer:v4.0.0-python2"}, 2, (4, 0)),
        ({"Dockerfile": "FROM python:2-slim\nARG V=5.1.0\nRUN pip install chainer==${V}"}, 2, (5, 1)),
        ({"environment.yml": "- python=2\n- chainer=4"}, 2, (4, 5)),
        ({"env.yml": "- chainer==4.1.0", ".python-version": "anaconda2-4.1.0\n"}, 2, (4, 1)),
        ({"README": "Chainer 2 GPUs: 31 seconds"}, 3, (7, 8)),
        ({"README": "| Chainer | 3.5.0 |"}, 3, (3, 5)),
        ({"README": "| Chainer | 3.5 | seconds |"}, 3, (7, 8)),
        ({"README": "環境はchainer3.1.0です"}, 3, (3, 1)),
        ({"README": "環境はChainer 3以上"}, 3, (7, 8)),
        ({"README": "To run the baseline, install Chainer 3."}, 3, (7, 8)),
        ({"README": "See also this Chainer 1 implementation."}, 3, (7, 8)),
    ],
)
def test_each_way_to_record_a_release_is_read(write, files, python, release):
    write({**files, "main.py": "import chainer"})
    found = project.survey(["main.py"])
    assert (found.python, found.chainer) == (python, release)


def test_requirements_that_powershell_has_frozen_are_read(write, tmp_path):
    write({"main.py": IMPORTS})
    (tmp_path / "requirements.txt").write_bytes("chainer==3.2.0\r\nnumpy==1.14.0\r\n".encode("utf-16"))
    assert project.survey(["main.py"]).chainer == (3, 2)
