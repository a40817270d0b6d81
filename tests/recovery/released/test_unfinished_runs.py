"""Run directories that earlier releases left unfinished resume exactly."""

import re
import shutil
from pathlib import Path

from tests import support

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("way", "directory", "command"),
    [
        ("trainer", "result/guard", []),
        ("loop", "result/guard", []),
        ("run", ".chainer-guard/train-b394384860", ["-m", "chainer_guard", "run"]),
    ],
)
def test_it_resumes_exactly(tmp_path, way, directory, command):
    shutil.copytree(HERE / way, tmp_path / directory)
    shutil.copy(HERE / "train.py", tmp_path)
    resumed = support.python(*command, "train.py", way, cwd=tmp_path).stdout.split()
    unfaulted = support.python(*command, "train.py", way, cwd=tmp_path).stdout.split()  # The first has finished.
    assert (resumed.count("step"), unfaulted.count("step")) == (13, 20)
    assert resumed[-1] == unfaulted[-1]


def test_a_run_of_the_second_release_resumes_with_its_folder_and_logs(tmp_path):
    def files_after_running(folder):
        shutil.copy(HERE / "sweep.py", folder)
        command = ["-m", "chainer_guard", "run", "--seed", "1", "--dir", "run", "sweep.py"]
        result = support.python(*command, cwd=folder, env={"TZ": "UTC"})
        (out,) = folder.glob("out-*")
        return result, {path.name: path.read_text() for path in out.iterdir()}

    shutil.copytree(HERE / "version-2", tmp_path / "resumed")
    (tmp_path / "unfaulted").mkdir()
    result, files = files_after_running(tmp_path / "resumed")
    assert [row.split()[0] for row in result.stdout.splitlines()] == ["1.4", "1.5", "1.6", "1.7"]
    assert files == files_after_running(tmp_path / "unfaulted")[1]
    # The run was stored with NumPy 2.5.5, and any other release is rightly named.
    assert not [line for line in result.stderr.splitlines() if "WARNING" in line and "numpy was 2.5.5" not in line]


@pytest.mark.slow
def test_a_set_up_that_the_first_release_did_not_record_loses_nothing(tmp_path):
    directory = tmp_path / ".chainer-guard/train-b394384860"
    shutil.copytree(HERE / "run", directory)
    set_up = "import os, uuid\nos.system('rm -rf plots')\nos.mkdir('out-' + uuid.uuid4().hex)\nopen('rows', 'w')\n"
    set_up += "os.system('sh clean.sh')\n"
    (tmp_path / "clean.sh").write_text("")
    (tmp_path / "rows").write_text("1")
    (tmp_path / "train.py").write_text(set_up + (HERE / "train.py").read_text())
    (tmp_path / "plots").mkdir()
    (tmp_path / "plots/loss.txt").write_text("0.5")
    result = support.python("-m", "chainer_guard", "run", "train.py", "run", cwd=tmp_path)
    assert [copy.read_text() for copy in directory.rglob("loss.txt")] == ["0.5"]
    assert [copy.read_text() for copy in directory.rglob("rows")] == ["1"]
    assert "`rm` runs again" in result.stderr
    assert re.search(r"`[^`]*sh` runs again", result.stderr)
    (out,) = tmp_path.glob("out-*")
    assert f"the restart has made {out.name}" in result.stderr
