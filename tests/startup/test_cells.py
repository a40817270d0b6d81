"""`%load_ext chainer_guard` in a real kernel, and in IPython's terminal."""

import contextlib
import os
import re

from tests import support

import pytest

pytest.importorskip("ipykernel")
manager = pytest.importorskip("jupyter_client.manager")


@contextlib.contextmanager
def kernel(folder, **environment):
    """Yield a function that runs a cell, and returns all that the notebook would show under it."""
    process = manager.KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json"))
    environment = {**os.environ, "IPYTHONDIR": str(folder / ".ipython"), **environment}
    process.start_kernel(cwd=str(folder), env=environment)
    client = process.client()

    def run(cell):
        shown = []

        def collect(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            shown.extend(content.get("traceback", []))

        client.execute_interactive(cell, output_hook=collect, timeout=support.PATIENCE)
        return re.sub(r"\x1b\[[\d;]*m", "", "".join(shown)).strip()

    try:
        client.start_channels()
        client.wait_for_ready(support.PATIENCE)
        yield run
    finally:
        client.stop_channels()
        process.shutdown_kernel(now=True)


def test_an_old_notebook_runs_in_a_kernel(tmp_path, tmp_path_factory):
    (tmp_path / "sizes.py").write_text("def half(n):\n    print 'halving'\n    return n / 2\n")
    (tmp_path / "chainer-guard.toml").write_text('chainer = "1.24"\n')
    temporary = tmp_path_factory.mktemp("temporary")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "other.py").write_text("print 9 / 2\n")
    with kernel(tmp_path, TMPDIR=str(temporary)) as run:
        assert "Error" not in run("%load_ext chainer_guard")
        assert run("import numpy as np\nimport chainer\nimport chainer.functions as F\nimport sizes") == ""
        assert run("print sizes.half(7), 7 / 2").endswith("halving\n3 3")
        assert run("model = chainer.FunctionSet(l1=F.Linear(3, 2))\ninput = np.ones((4, 3), np.float32)") == ""
        assert run("y = model.l1(chainer.Variable(input, volatile=True))\ny.creator is None, len(y)") == "(True, 8)"
        assert run("np.zeros(2, np.int)[1.0]").endswith(("0", "np.int64(0)"))
        assert run("%time n = 9 / 2").startswith("CPU times") and run("n") == "4"
        assert run("%xmode Plain") == "Exception reporting mode: Plain"
        assert re.search(r"line 2\s+1 / 0", run("x = 1\n1 / 0"))
        assert re.search(r"line 3", run("x = 1\n\ny = = 2"))
        assert run(f"import sys; sys.path.append({str(elsewhere)!r}); import other").endswith("4")
        assert run(f"%run {elsewhere}/other.py") == "4"
        assert run("from __future__ import (division,\n    print_function)\nprint(7 / 2, 1)") == "3.5 1"
        assert run("print(7 / 2, 1, sep='-')") == "3.5-1"
    assert not list(temporary.glob("chainer-guard*"))  # Though the kernel was killed.


@pytest.mark.slow
def test_cells_alone_show_their_age_in_the_terminal(tmp_path):
    program = """
from IPython import InteractiveShell
shell = InteractiveShell.instance()
for cell in [
    "%load_ext chainer_guard",
    "%reload_ext chainer_guard",
    "import chainer, numpy as np; print(7 / 2)",
    "x = chainer.Variable(np.ones((2, 3), 'f'), volatile='on'); print((x * 2).creator)",
    "print 7 / 2",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""
    done = support.python(program, cwd=tmp_path, env={"IPYTHONDIR": tmp_path / ".ipython"})
    assert done.stdout.split() == ["3.5", "None", "3"]
    assert "Python 2" in done.stderr


@pytest.mark.slow
def test_the_saved_notebook_dates_its_cells_before_they_run(tmp_path):
    nbformat = pytest.importorskip("nbformat")
    cells = ["%load_ext chainer_guard", "half = 7 / 2", "print half", "print(f'{7 / 2}')", "print(7 / 2)"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells[:3]])
    nbformat.write(notebook, tmp_path / "old.ipynb")
    program = f"""
from IPython import InteractiveShell
for cell in {cells!r}:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""
    environment = {"IPYTHONDIR": tmp_path / ".ipython", "JPY_SESSION_NAME": "work/old.ipynb"}
    assert support.python(program, cwd=tmp_path, env=environment).stdout.split() == ["3", "3.5", "3.5"]
