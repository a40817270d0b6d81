import os

from chainer_guard.recovery.replay.command_changes import CommandChanges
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


def test_any_unknown_program_may_compress():
    assert CommandLine("sh pack.sh").may_compress() and CommandLine(["make", "pack"]).may_compress()
    assert not CommandLine("rm a.tmp; git log | head > log").may_compress()


def test_a_lines_words_tell_how_much_it_appends():
    line = CommandLine("echo 'a  b' c >> x; echo -n é >> x; echo 12 | tee -a y; date >> z; cat y.txt >> w")
    with open("y.txt", "w") as file:
        file.write("four")
    growth = {os.path.relpath(path): size for path, size in CommandChanges(line).growth.items()}
    assert growth == {"x": 9, "y": 3, "z": 0, "w": 4}


@pytest.mark.parametrize(
    ("words", "folder", "expected"),
    [
        ("mkdir -p x/y; cp a.tmp x/y 2>&1", None, {"x": How.UNLINK, "x/y": How.UNLINK, "x/y/a.tmp": How.EDIT}),
        ("cd out && date >> log 2> /dev/null", None, {"out/log": How.APPEND}),
        (["rm", "model"], "out", {"out/model": How.UNLINK}),
        ("mv out new", None, dict.fromkeys(["out", "out/model", "new", "new/model"], How.UNLINK)),
        ("mv *.tmp out/", None, {"a.tmp": How.UNLINK, "out/a.tmp": How.UNLINK}),
        ("gzip -9 a.tmp", None, {"a.tmp": How.UNLINK, "a.tmp.gz": How.UNLINK}),
        ("cp -r out new", None, {"new": How.UNLINK, "new/model": How.EDIT}),
        ("mv a.tmp b; echo > b", None, {"a.tmp": How.EDIT, "b": How.EDIT}),
        ("echo '1 > 2' | grep 1", None, {}),
        (["echo", ">", "2"], None, {}),
    ],
)
def test_what_a_plain_line_changes(words, folder, expected):
    changes = CommandChanges(CommandLine(words, folder))
    assert {os.path.relpath(path): how for path, how in changes.paths.items()} == expected
    assert changes.unknown_program is None


@pytest.mark.parametrize(
    ("words", "program"),
    [
        ("date; KEY=secret python plot.py", "python"),
        ("cp --backup a.tmp b", "cp"),
        ("rm $OLD", "rm"),
        ("cp a.tmp b &", "cp"),
        ("sh pack.sh", "sh"),
    ],
)
def test_a_line_that_may_change_anything_is_named(words, program):
    assert CommandChanges(CommandLine(words)).unknown_program == program
