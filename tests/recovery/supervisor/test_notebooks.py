"""`run` on a notebook."""

import json

import pytest

pytest.importorskip("nbformat")
pytest.importorskip("IPython")


def write_notebook(folder, name, *sources, **metadata):
    """A text cell comes first, so the first of these is cell 2."""
    cells = [{"cell_type": "markdown", "metadata": {}, "source": "# Title"}]
    for source in sources:
        lines = source.splitlines(keepends=True)
        cells.append({"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": lines})
    folder.write(name, json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 2}))


TRAINING = [
    "%load_ext autoreload\n%env WIDTH=3\nimport os, time, chainer, mishaps\nimport numpy as np",
    "!echo started >> starts",
    "from __future__ import print_function\nnet = chainer.links.Linear(int(os.environ['WIDTH']), 1)\n"
    "optimizer = chainer.optimizers.Adam().setup(net)\nnet",
    "%%time\nfor step in range(12):\n    time.sleep(0.1)\n    mishaps.strike(step)\n"
    "    x = np.random.rand(4, 3).astype('f')\n    optimizer.update(lambda: chainer.functions.sum(net(x) ** 2))",
    "!echo step $step\nprint(net.W.array.tobytes().hex())",
]


@pytest.mark.slow
def test_a_killed_training_resumes_to_the_same_weights(folder):
    write_notebook(folder, "train.ipynb", *TRAINING)
    expected = folder.run("--seed", 1, "train.ipynb").stdout.splitlines()[-2:]
    result = folder.run("--seed", 1, "--every", 0.2, "train.ipynb", faults="9:kill")
    assert folder.fired == ["9:kill"] and len(folder.events("resume")) == 1
    assert sorted(result.stdout.splitlines()[-2:]) == sorted(expected) and "step 11" in result.stdout
    assert folder.text("starts") == "started\n" * 2  # Once for each run, and not again for the restart.


def test_it_runs_in_its_own_folder_and_an_error_names_the_cell(folder):
    folder.write("work/beside.py", "DATA = open('data').read()")
    folder.write("work/data", "found")
    write_notebook(folder, "work/a.ipynb", "import beside\ndef fail():\n    1 / 0", "\n\ndisplay(beside.DATA)\nfail()")
    result = folder.run("work/a.ipynb", check=False)
    assert (result.returncode, result.stdout) == (1, "found\n")
    assert 'a.ipynb", cell 3, line 4, in <module>\n    fail()' in result.stderr
    assert 'a.ipynb", cell 2, line 3, in fail\n    1 / 0' in result.stderr


@pytest.mark.slow
def test_python_2_and_its_syntax_errors(folder):
    later = "from __future__ import division, print_function\nprint('print', 7 / 2, sep='=')"
    write_notebook(folder, "old.ipynb", "print 7 / 2", later, language_info={"name": "python", "version": "2.7.12"})
    assert folder.run("old.ipynb").stdout == "3\nprint=3.5\n"
    write_notebook(folder, "common.ipynb", "half = 5 / 2")
    text = 'print """\nfrom __future__ import division""".split()[0]'
    write_notebook(folder, "magics.ipynb", "%run common.ipynb", "%%capture out\nprint half", "print out.stdout,", text)
    assert folder.run("magics.ipynb").stdout.split() == ["2", "from"]
    write_notebook(folder, "bad.ipynb", "x = 1", "y = 2\ndef (:")
    result = folder.run("bad.ipynb", check=False)
    assert result.returncode == 1 and 'bad.ipynb", cell 3, line 2\n    def (:' in result.stderr


def test_a_script_that_fails_under_a_magic_fails_the_run(folder):
    folder.write("bad.py", "raise ValueError('no data')")
    write_notebook(folder, "a.ipynb", "%time !echo timed", "%run bad.py", "print('went on')")
    result = folder.run("a.ipynb", check=False)
    assert result.returncode == 1 and "ValueError: no data" in result.stderr
    assert "timed" in result.stdout and "went on" not in result.stdout


def test_a_file_that_is_no_python_notebook_is_refused(folder):
    folder.write("torn.ipynb", '{"cells": [')
    assert "torn.ipynb: it can't be read as a notebook" in folder.run("torn.ipynb", check=False).stderr
    assert not (folder.path / ".chainer-guard").exists()
