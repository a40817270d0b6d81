"""Rewritten code runs as if Python had compiled it, in every process, and leaves the project as it was."""

from tests import support
from tests.recovery.supervisor.driving import our_lines

import pytest

LOOK = """
from __future__ import absolute_import
import inspect, json, sys, traceback
import sibling
names = sorted(name for name in globals() if name.startswith("__"))
spec, loader = __spec__ and __spec__.name, type(__loader__).__name__
stack = [frame[0] for frame in traceback.extract_stack()]
print(json.dumps([names, __name__, __file__, __package__, spec, loader, sys.argv, sys.path, stack]))
print(inspect.getsource(sibling.fail))
sys.stdout.write(repr(7 / 2))
sibling.fail(0)
"""


def without_ours(stderr):
    return [line for line in stderr.splitlines() if line not in our_lines(stderr)]


@pytest.mark.parametrize("words", [["app/look.py"], ["-m", "app.look"], ["app"]])
def test_only_the_meaning_differs_from_python(folder, words):
    for name in ("app/look.py", "app/__main__.py"):
        folder.write(name, LOOK)
    for name in ("app/sibling.py", "sibling.py"):
        folder.write(name, "def fail(zero):\n    return [][zero / 1 and zero or 0]\n")
    folder.write("app/__init__.py", "")
    supervised = folder.run("--python", 2, *words, "a b", check=False)
    assert not list(folder.path.rglob("*.pyc"))
    plain = support.python("-B", *words, "a b", cwd=folder.path, check=False)
    assert plain.stdout.endswith("3.5")
    # An old script's `__file__` is as it was typed.
    expected = plain.stdout.replace(f'"__main__", "{folder.path / words[0]}"', f'"__main__", "{words[0]}"')
    assert (supervised.stdout, supervised.returncode) == (expected[:-2], 1)
    assert without_ours(supervised.stderr) == plain.stderr.splitlines()


EVERYWHERE = """
import imp_like, multiprocessing, subprocess, sys

def work():
    print 7 / 2, imp_like.load("helper.py").HALF

if __name__ == "__main__" and sys.argv[1:]:
    work()
elif __name__ == "__main__":
    for method in ("spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=work)
        worker.start()
        worker.join()
    for words in (["main.py", "again"], ["-m", "main", "again"], ["-c", "import main; main.work()"], ["other.py"]):
        subprocess.check_call([sys.executable] + words)
"""
BY_PATH = """
import importlib.util

def load(path):
    spec = importlib.util.spec_from_file_location("loaded", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
"""


@pytest.mark.slow
def test_workers_and_subprocesses_get_the_same_meaning(folder):
    folder.write("main.py", EVERYWHERE)
    folder.write("imp_like.py", BY_PATH)
    folder.write("helper.py", "HALF = 9 / 2")
    folder.write("other.py", "print('%s %s' % (7 / 2, 9 / 2))")
    result = folder.run("main.py")
    assert result.stdout == "3 4\n" * 6
    assert result.stderr.splitlines() == [
        "chainer-guard: Running this as Python 2 (main.py:5 has Python 2's syntax) and Chainer 1 (it is Python 2, and "
        "uses nothing newer). --python, --chainer or chainer-guard.toml overrules that."
    ]


def test_a_script_that_a_new_one_starts_is_guessed_by_itself(folder):
    folder.write("sweep.py", "import subprocess, sys; subprocess.run([sys.executable, 'old.py']); print(7 / 2)")
    folder.write("old.py", "import cPickle; print(7 / 2)")
    assert folder.run("sweep.py").stdout == "3\n3.5\n"


NOTEBOOK = """
import matplotlib
get_ipython().magic(u"matplotlib inline")
get_ipython().run_line_magic("load_ext", "autoreload")
print matplotlib.backend
get_ipython().run_cell_magic("time", "", "train()")
"""


def test_an_exported_notebook_does_without_its_display_but_never_skips_work(folder):
    folder.write("main.py", NOTEBOOK)
    folder.write("matplotlib.py", "def use(name): globals()['backend'] = name")
    result = folder.run("main.py", check=False)
    assert (result.stdout, result.returncode) == ("Agg\n", 1)
    assert "exported from a notebook" in result.stderr


def test_neither_cache_serves_the_other_meaning_or_an_old_text(folder):
    folder.write("main.py", "import helper; print(f'{helper.HALF}')")
    folder.write("helper.py", "HALF = 7 / 2")
    assert folder.run("main.py").stdout == "3.5\n"
    assert list(folder.path.glob("__pycache__/helper*.pyc"))  # No pass changed it, so Python compiled it.
    assert folder.run("--python", 2, "main.py").stdout == "3\n"
    assert support.python("main.py", cwd=folder.path).stdout == "3.5\n"
    folder.write("helper.py", "HALF = 9 / 2")
    assert folder.run("--python", 2, "main.py").stdout == "4\n"
    assert folder.run("--python", 2, "main.py", env={"XDG_CACHE_HOME": folder.path / "main.py"}).stdout == "4\n"


def test_a_set_literal_has_the_same_order_in_every_start(folder):
    labels = "print(list({'cat', 'dog', 'fox', 'owl', 'ant', 'bee'}), list({0, 32, 16, 8}))\n"
    folder.write("main.py", "import sys, labels\nhalf = sys.maxsize / 2\n" + labels)
    folder.write("labels.py", labels)
    env = {"PYTHONHASHSEED": 7}
    plain = support.python("-B", "main.py", cwd=folder.path, env=env).stdout
    assert [folder.run("main.py", env=env).stdout for _ in range(2)] == [plain, plain]


def test_errors_and_the_debugger_show_the_users_lines(folder):
    folder.write("commands", "where\np half\ncontinue\n")
    folder.write("main.py", "def look():\n half = 7 / 2\n import pdb; pdb.set_trace()\n print half,\\\n  2\nlook()")
    with open(folder.path / "commands") as commands:
        shown = folder.run("main.py", stdin=commands).stdout
    assert "(Pdb) 3\n" in shown
    assert "main.py(6)<module>()" in shown
    outermost = "print __import__('inspect').stack()[-1][1].endswith('fails.py'),"
    folder.write("fails.py", outermost + "\\\n  2\nmap(open, ['none'])\n")
    failed = folder.run("fails.py", check=False)
    assert failed.stdout == "True 2\n"
    traceback = failed.stderr
    assert "fails.py\", line 3, in <module>\n    map(open, ['none'])\n" in traceback
    assert "chainer_guard" not in shown + traceback


def test_a_fault_in_python_2_is_named_at_its_own_line(folder):
    folder.write("main.py", "import broken")
    folder.write("broken.py", "print 'fine'\n\nprint 'not' fine\n")
    result = folder.run("main.py", check=False)
    assert "broken.py:3 will fail when it is imported" in result.stderr
    assert 'broken.py", line 3' in result.stderr
    assert "chainer_guard" not in result.stderr


def test_an_order_that_cannot_be_matched_is_said(folder):
    folder.write("today.py", "def labels(): return {f'{n * n}x' for n in range(30)}")
    folder.write("main.py", "import today\nwords = today.labels()\nprint sorted(words)\nprint list(words)")
    first, second = (folder.run("--seed", seed, "main.py") for seed in (1, 2))
    assert first.stdout == second.stdout
    assert "main.py:4 goes through a set that a library made" in first.stderr


def test_unseeded_draws_do_not_depend_on_the_repairs(folder):
    folder.write("main.py", "import random\nrandom.seed()\nprint(random.random())")
    assert len({folder.run("--seed", 1, "--python", python, "main.py").stdout[:10] for python in (2, 3)}) == 1


def test_python_3_5_runs_too(folder):
    text = "def pairs(it, async=0):\n    while True: yield f'{async}', next(it) / 2\nprint(*pairs(iter([1]), async=1))"
    (folder.path / "old.pkl").write_bytes(b"\x80\x02U\x02\xc3\xa9.")  # Python 2's pickle of a UTF-8 string.
    folder.write("main.py", text + "\nimport pickle; assert pickle.load(open('old.pkl', 'rb')) == '\\xe9'")
    result = folder.run("main.py")
    (warning,) = result.stderr.splitlines()
    assert (result.stdout, "main.py:2 raises StopIteration" in warning) == ("('1', 0.5)\n", True)


def test_installed_packages_are_rewritten_only_if_built_on_chainer(folder):
    site = folder.path / "target"
    for name, needs in (("built", "chainer (>=2)"), ("chainerrl", "chainer"), ("plain", "chainer>=2; extra == 'more'")):
        (site / f"{name}-1.dist-info").mkdir(parents=True)
        (site / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nRequires-Dist: {needs}\n")
        (site / f"{name}-1.dist-info/RECORD").write_text(f"{name}.py,,\n")
        (site / f"{name}.py").write_text("def items():\n    yield 7 / 2\n    raise StopIteration\n")
    (site / "plain.py").write_text(folder.text("target/plain.py") + "if __name__ == '__main__': print(7 / 2)")
    imports = "import built, chainerrl, plain\n"
    tool = "import subprocess, sys\nsubprocess.call([sys.executable, '-m', 'plain'])\n"
    folder.write("main.py", tool + imports + "print list(built.items()), list(chainerrl.items())\nlist(plain.items())")
    result = folder.run("main.py", env={"PYTHONPATH": f"{site}:{support.ROOT}"}, check=False)
    assert result.stdout == "3.5\n[3] [3.5]\n"
    assert "generator raised StopIteration" in result.stderr


HIDING = """
import queue, json, sys
import chainer, statistics, typing
import queue as again
print(queue.MINE, again is queue is sys.modules["queue"], json.MINE, statistics.MINE, typing.Any)
model = chainer.links.Classifier(chainer.links.Linear(1, 2))
data = chainer.datasets.TupleDataset(model.xp.ones((4, 1), "f"), model.xp.ones(4, "i"))
batches = chainer.iterators.MultithreadIterator(data, 2)
updater = chainer.training.StandardUpdater(batches, chainer.optimizers.SGD().setup(model))
chainer.training.Trainer(updater, (3, "iteration")).run()
"""


def test_files_and_backports_named_like_standard_modules_leave_the_guard_working(folder):
    folder.write("app/main.py", HIDING)
    for name in ("queue", "json", "statistics", "secrets", "logging"):
        folder.write(f"app/{name}.py", "MINE = 1")
    for name in ("typing", "enum", "dataclasses"):
        folder.write(f"site-packages/{name}.py", "raise ImportError('a backport')")
    # As an old installer's .pth file does, this puts them first, for the script alone.
    ahead = "import os, sys\nif 'CHAINER_GUARD_RUN' in os.environ: sys.path.insert(0, os.path.abspath('site-packages'))"
    folder.write("site/sitecustomize.py", ahead)
    result = folder.run("app/main.py", env={"PYTHONPATH": f"{folder.path / 'site'}:{support.ROOT}"})
    assert result.stdout == "1 True 1 1 typing.Any\n"
    assert not folder.events("warning")
    assert folder.events("checkpoint")[-1]["iteration"] == 3


def test_a_package_named_like_a_standard_module_can_be_started(folder):
    folder.write("code/__init__.py", "")
    folder.write("code/net.py", "class Net: pass")
    look = "import importlib, pdb, pickle; print(pickle.loads(pickle.dumps(importlib.import_module('code.net').Net)))"
    folder.write("code/train.py", look)
    assert folder.run("-m", "code.train").stdout == "<class 'code.net.Net'>\n"


def test_a_guard_that_cannot_start_stops_the_script(folder):
    folder.write("main.py", "print('unguarded')")
    # It comes first in each Python, and spares the supervisor.
    breaker = "import os, sys\nif 'CHAINER_GUARD_RUN' in os.environ: sys.modules['mmap'] = None"
    folder.write("site/sitecustomize.py", breaker)
    result = folder.run("main.py", env={"PYTHONPATH": f"{folder.path / 'site'}:{support.ROOT}"}, check=False)
    assert (result.stdout, result.returncode) == ("", 1)
    assert "the guard can't start" in result.stderr
    assert "mmap" in result.stderr
