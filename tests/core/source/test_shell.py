"""Reading a shell script without running it."""

import os

from chainer_guard.core.source import shell, shell_syntax

import pytest

JOB = """#!/usr/bin/env bash
# python commented.py
PY=${PY:-python2 -u}
cd "$(dirname "$0")"
echo python echoed.py
for model in small large; do
    CUDA_VISIBLE_DEVICES=0 nohup $PY train_$model.py \\
        --out "a b" > log 2>&1 &
done
cd tools && ./plot.py; sh inner.sh
best=$(python3 -W ignore -m package.choose)
python -c "print(1)"
$(which python) last.py $best
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_python_commands_are_found(tmp_path, monkeypatch, line_end):
    (tmp_path / "project/tools").mkdir(parents=True)
    (tmp_path / "project/job").write_bytes(JOB.replace("\n", line_end).encode())
    (tmp_path / "project/tools/inner.sh").write_text("python ../score.py\nsh inner.sh\n")
    monkeypatch.chdir(tmp_path)
    found = [
        (command.line, " ".join(command.words).replace(f"{tmp_path}/", ""), os.path.relpath(command.folder))
        for command in shell.python_commands("project/job")
    ]
    assert found == [
        (7, "project/train_small.py --out a b", "project"),
        (7, "project/train_large.py --out a b", "project"),
        (10, "project/tools/plot.py", "project/tools"),
        (10, "project/score.py", "project/tools"),
        (11, "-m package.choose", "project/tools"),
        (13, "project/tools/last.py $", "project/tools"),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a 'b # c' \\\n d\\ e $# # f", [["a", "b # c", "d e", "$#"]]),
        ('x="$(a "b)")" `c` &> log', [['x=$(a "b)")', "`c`"], ["a", "b)"], ["c"]]),
        ("cat <<EOF\nit's; rm a\nEOF\nb '\n'", [["cat"], ["b", "\n"]]),
        ("for ((i=0; i<3; i++)); do f() { a; }; done", [["((i=0; i<3; i++))"], ["f"], ["a"], [], []]),
        ("a 'b $(", [["a", "'b", "$("]]),
    ],
)
def test_code_is_split_into_commands(text, expected):
    assert [command.words for command in shell_syntax.split(text)] == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [("a.sh", "", True), ("a", "#!/bin/sh -e", True), ("a", "#!/usr/bin/env python", False), ("a", "x = 1", False)],
)
def test_a_shell_script_is_recognised(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert shell.is_shell_script(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("words", "rest"),
    [("-u -W ignore a.py -u", "a.py -u"), ("-um a -c", "-m a -c"), ("-Xdev -ma", "-m a"), ("-u - x", "- x")],
)
def test_pythons_own_options_are_passed_over(words, rest):
    assert shell.without_python_options(words.split()) == rest.split()
