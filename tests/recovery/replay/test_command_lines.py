import os

from chainer_guard.recovery.replay.command_lines import CommandLine
from chainer_guard.recovery.replay.history import How

import pytest


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    for name in ("out/model", "a.tmp", "a b"):
        (tmp_path / name).touch()
    (tmp_path / "pack.sh").write_text("for f in *.tmp; do gzip $f; done\nrm -r out\n")


@pytest.mark.parametrize(
    ("words", "removed"),
    [
        ("mv *.tmp out", ["a.tmp"]),
        ("cd out && rm model", ["out/model"]),
        (["rm", "a b"], ["a b"]),
        ("sh pack.sh", ["out"]),
        ('rm -rf "$UNKNOWN"/* .', []),
        ("python tool.py rm out", []),
    ],
)
def test_what_a_line_removes(words, removed):
    assert list(map(os.path.relpath, CommandLine(words).removed())) == removed


def test_a_compressor_in_a_shell_script_is_found():
    assert CommandLine("sh pack.sh").may_compress() and not CommandLine("rm a.tmp").may_compress()


def test_what_a_line_writes():
    outputs = CommandLine("mkdir -p new; cp a.tmp out; date >> log 2> /dev/null").outputs()
    changes = {os.path.relpath(path): how for path, how in outputs.items()}
    assert changes == {"new": How.UNLINK, "out/a.tmp": How.EDIT, "log": How.APPEND}
