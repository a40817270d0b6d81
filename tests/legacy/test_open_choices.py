"""Under `run`, code of today is left as it is, and a choice that the evidence leaves open is said where it matters."""

import textwrap
from pathlib import Path

from chainer_guard.legacy.eras import Era
from chainer_guard.legacy.rewriting import compiling
from tests import support

import numpy

OPEN = """
total = 0.0
for step in range(2000):
    total += step / (total + 1) + step / 1
print([round(0.5), 8 / 2])
for repeat in range(2):
    half = 7 / 2
half = [5]
half[0] /= 2
print(half[0])
"""


def test_an_open_python_is_said_at_the_line_with_both_results(folder):
    folder.write("open/main.py", OPEN)
    assert folder.run("open/main.py").stdout == "[0, 4.0]\n2.5\n"
    rounding, division, in_place = (event["message"] for event in folder.events("warning"))
    assert "main.py:5 rounds 0.5 to 0. Python 2 gave 1.0" in rounding
    assert "main.py:7 divides 7 by 2, which gives 3.5. Python 2 gave 3" in division
    assert "main.py:9 divides 5 by 2" in in_place
    assert "`python = 2`" in division
    folder.write("open/chainer-guard.toml", "python = 2")
    result = folder.run("open/main.py")
    assert (result.stdout, "WARNING" in result.stderr) == ("[1.0, 4]\n2\n", False)


def test_an_open_python_is_said_where_a_set_of_words_is_numbered(folder):
    lines = ["sorted(list(set('ab'))), list(set([1, 2]))", "dict(enumerate(set('ab')))", "words = set('ab')"]
    lines += ["enumerate(words)", "counts = dict(b=1, a=2)", "enumerate(counts)"]
    folder.write("main.py", "\n".join(lines))
    folder.run("--chainer", 1, "main.py")
    made, stored, counted = (event["message"] for event in folder.events("warning"))
    assert "main.py:2 numbers a set of words" in made
    assert "main.py:4 numbers a set of words" in stored
    assert "main.py:6 numbers a dict's words" in counted


def test_an_open_python_is_said_at_an_old_method_a_seeded_draw_and_paired_parameters(folder):
    lines = ["class Ported:", "  __nonzero__ = __bool__ = len", "class Node:", "  def __nonzero__(self): return False"]
    lines += ["import random", "random.randint(0, 9)", "random.seed(0)", "random.randint(0, 9)"]
    lines += ["import chainer", "link = chainer.Link()", "zip(link.params(), link.params())", "zip([], link.params())"]
    folder.write("main.py", "\n".join(lines))
    folder.run("--chainer", 1, "main.py")
    method, draw, order = (event["message"] for event in folder.events("warning"))
    assert "main.py:3 defines a class with __nonzero__" in method
    assert "main.py:8 draws from `random` after a seed" in draw
    assert "main.py:12 goes by the order of a link's parameters" in order


def test_an_open_python_is_said_where_the_order_of_parameters_reaches_a_list_or_the_noise(folder):
    folder.write("main.py", "import chainer\nlist(chainer.Link().params())\nchainer.optimizer.GradientNoise(0.1)")
    folder.run("--chainer", 1, "main.py")
    listed, noise = (event["message"] for event in folder.events("warning"))
    assert "main.py:2 goes by the order of a link's parameters" in listed
    assert "main.py:3 draws noise in the order of the parameters" in noise


def test_an_open_python_is_said_where_a_loop_numbers_words_or_counts_tie(folder):
    text = """
        import collections
        counts, ids, n = collections.Counter("ba"), {}, 0
        for word in counts: ids[word] = len(word)
        sorted(counts.items(), key=lambda item: (item[1], item[0]))
        for word in counts: ids[word] = len(ids) + 1
        for word, _ in counts.items(): ids[word] = n; n += 1
        counts.most_common()
    """
    folder.write("main.py", textwrap.dedent(text).lstrip())
    folder.run("--chainer", 1, "main.py")
    by_length, by_counter, ranked = (event["message"] for event in folder.events("warning"))
    assert "main.py:5 numbers a dict's words" in by_length
    assert "main.py:6 numbers a dict's words" in by_counter
    assert "main.py:7 ranks words" in ranked


def test_keywords_whose_old_order_is_hidden_are_said(folder):
    lines = ["import functools", "class Net(object):", "  def __init__(self, **links): print links.keys()"]
    lines += ["make = functools.partial(Net, a=1); Net(a=1, i=2)", "make(**{'i': 2})"]
    lines += ["functools.partial(Net, a=1, i=2)()", "import presets; presets.preset(Net)(**{'q': 2})"]
    folder.write("main.py", "\n".join(lines))
    folder.write("presets.py", "from functools import partial\npreset = lambda kind: partial(kind, y=long(1))")
    folder.run("--python", 2, "main.py")
    stored, called_at_once, from_another_file = (event["message"] for event in folder.events("warning"))
    assert "main.py:5 passes the keywords a, i" in stored
    assert "main.py:6 passes the keywords a, i" in called_at_once
    assert "main.py:7 passes the keywords y, q" in from_another_file


def test_an_open_chainer_is_said_where_a_link_depends_on_it(folder):
    folder.write("main.py", "import chainer\nchainer.links.BatchNormalization(1)\nchainer.links.LSTM(1, 1)")
    folder.run("main.py")
    (warning,) = folder.events("warning")
    assert "main.py:3 builds LSTM as Chainer 7 did" in warning["message"]
    assert 'chainer = "1"' in warning["message"]


def test_no_pass_touches_code_of_today():
    text = b"import numpy, pickle\na = numpy.load(pickle.load(f))\ndef g(i): yield next(i), a[i / 2] * float(a)"
    assert compiling.compile_file(text, Path("main.py"), "__main__", Era()) is None


def test_an_installed_package_of_the_project_gets_the_projects_meaning(folder):
    folder.write("main.py", "import nets, helpful\nprint nets.HALF, helpful.HALF")
    folder.write("site-packages/nets.py", "if 0:\n  pass\nimport chainer\nHALF = 7 / 2")
    folder.write("site-packages/helpful.py", "HALF = 7 / 2")
    path = f"{folder.path / 'site-packages'}:{support.ROOT}"
    assert folder.run("main.py", env={"PYTHONPATH": path}).stdout == "3 3.5\n"


def test_settings_hold_for_a_folder_that_only_the_run_finds(folder):
    folder.write("main.py", "import sys\nsys.path.append('bil'[::-1])\nimport net\nprint(f'{net.HALF} {7 / 2}')")
    folder.write("lib/net.py", "HALF = 7 / 2")
    folder.write("lib/chainer-guard.toml", "python = 2")
    assert folder.run("main.py").stdout == "3 3.5\n"


DIFFERING = """# coding: utf-8
import six, numpy
print "é"
u"é".strip(), len("é")
if six.PY2:
    pass
isinstance("a", unicode)
chr(12).join("ab").splitlines()
larger = numpy.maximum
"""


def test_what_still_differs_from_python_2_is_said_at_its_line(folder):
    (folder.path / "main.py").write_text(DIFFERING, encoding="utf-8")
    folder.run("main.py", env={"PYTHONUTF8": 1})
    places = [event["message"].split()[0].rpartition("/")[2] for event in folder.events("warning")]
    assert places[:4] == ["main.py:4", "main.py:5", "main.py:7", "main.py:8"]
    assert places[4:] == ["main.py:9"] * (not numpy.__version__.startswith("1."))


def test_a_watched_division_keeps_numpy_1s_types(tmp_path):
    source = "import numpy as np\nx, scale = np.ones(2, 'f'), np.sqrt(3)\nprint((x / scale).dtype)\n"
    (tmp_path / "main.py").write_text(source)

    result = support.python("-m", "chainer_guard", "run", "--chainer", "3", "main.py", cwd=tmp_path)

    assert result.stdout == "float32\n"


def test_watching_shows_neither_in_globals_nor_to_numba():
    text = b"def half(n): return n / 2\ndef third(n): return n / 3\nfast = numba.njit(half)"
    code = compiling.compile_file(text, Path("main.py"), "main", Era(is_python_open=True))
    half, third = (each for each in code.co_consts if hasattr(each, "co_names"))
    assert set(code.co_names) == {"half", "third", "fast", "numba", "njit"}
    assert (half.co_names, third.co_names[0]) == ((), "__chainer_guard__")
