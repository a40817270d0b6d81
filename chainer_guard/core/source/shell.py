"""Recognises a shell script, and finds the Python commands in it without running it.

`run` doesn't depend on this reading: it sees each Python as that starts. The reading is for `check`, and follows
what a `run.sh` usually has: plain variables, `for` loops, `cd` and other shell scripts.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, NamedTuple, Sequence

if TYPE_CHECKING:
    from .shell_syntax import ShellCommand

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh")
_SUFFIXES = (".sh", ".bash", ".zsh", ".sbatch", ".slurm")
PYTHON = re.compile(r"python[\d.]*")
# Tells a job's Python the name by which it was started, such as "python2".
PROGRAM_VARIABLE = "CHAINER_GUARD_PYTHON_NAME"
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*))?\}")
# The usual ways to ask for the script's own folder, such as `$(dirname "$0")` and `$(cd $(dirname $0) && pwd)`.
_DIRNAME = r"""(\$\(|`) *dirname +"?(\$0|\$\{0\}|\$\{?BASH_SOURCE[^ )`"]*)"? *[)`]"""
_OWN_FOLDER = re.compile(rf"""\$\( *cd +"?{_DIRNAME}"? *(;|&&) *pwd *\)|{_DIRNAME}""")
_SUBSTITUTION = re.compile(r"(?:\$\(|`)(?:(?:which|command -v) +(\S+)|.*)[)`]", re.DOTALL)


class PythonCommand(NamedTuple):
    """A place at which a shell script starts Python."""

    words: tuple[str, ...]
    """The script's path and its arguments, or `-m`, a module and its arguments."""
    line: int
    folder: Path
    """The working directory."""
    program: str = ""
    """The name of the Python, such as "python2". It is empty for a script that is started by itself."""


def is_shell_script(path: str | os.PathLike[str]) -> bool:
    """Return whether a file's first line names a shell. Without such a line, its suffix decides."""
    if not os.path.isfile(path) or os.fspath(path).endswith(".py"):
        return False
    if interpreter := _named_interpreter(path):
        return os.path.basename(interpreter[0]) in SHELLS
    return os.fspath(path).endswith(_SUFFIXES)


def shell_of(path: str | os.PathLike[str]) -> list[str]:
    """Return the shell and the options that a script asks for. Most scripts that name none were written for bash."""
    import shutil

    program, *options = _named_interpreter(path) or [shutil.which("bash") or "sh"]
    if not os.path.exists(program):  # Such as /usr/local/bin/bash, from another machine.
        program = os.path.basename(program)
    return [program, *options]


def without_python_options(words: Sequence[str]) -> list[str]:
    """Return what follows Python's own options: `train.py -u` for `-u -W ignore train.py -u`."""
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        option = rest.pop(0)
        if option == "--":
            break
        if match := re.fullmatch(r"-[^-WXcm]*([cm])(.*)", option, re.DOTALL):
            attached = [match[2]] if match[2] else []
            return [f"-{match[1]}", *attached, *rest]
        if re.fullmatch(r"-[^-WX]*[WX]|--check-hash-based-pycs", option):
            del rest[:1]
    return rest


def python_commands(path: str | os.PathLike[str]) -> list[PythonCommand]:
    """Return the Python scripts and modules that a shell script starts, in order. A script may not exist."""
    return list(_ShellReader(Path.cwd(), []).read(Path(path).absolute()))


def _named_interpreter(path: str | os.PathLike[str]) -> list[str]:
    """Return the words of a file's `#!` line, without `env`."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            first_line = file.readline(256)
    except OSError:  # Whoever runs the file will say that it can't be read.
        return []
    if not first_line.startswith("#!"):
        return []
    words = first_line[2:].split()
    if words and os.path.basename(words[0]) == "env":
        return [word for word in words[1:] if word != "-S"]
    return words


class _ShellReader:
    """Follows one shell script's variables and working directory, from its top to its bottom."""

    def __init__(self, folder: Path, callers: list[Path]) -> None:
        self._folder = folder
        self._callers = callers
        # A loop's variable has several values.
        self._variables: dict[str, list[str]] = {}

    def read(self, path: Path) -> Iterator[PythonCommand]:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        self._variables["_own_folder"] = [str(path.parent)]
        yield from self._read_code(_OWN_FOLDER.sub("${_own_folder}", text), path)

    def _read_code(self, text: str, path: Path) -> Iterator[PythonCommand]:
        from .shell_syntax import split  # Every Python of a run imports this module, and few need to read a script.

        for command in split(text):
            self._note_variables(command)
            if "for" not in command.keywords:
                for expanded in self._expansions(command.words):
                    yield from self._follow(expanded, command.line, path)
            if command.document and command.words[:1] and command.words[0] in (*SHELLS, "sbatch", "qsub"):
                yield from self._read_code("\n" * command.line + command.document, path)

    def _note_variables(self, command: ShellCommand) -> None:
        words = command.words
        if "for" in command.keywords and words[1:2] == ["in"] and words[2:]:
            self._variables[words[0]] = [self._expand(word, 0) for word in words[2:]]
        for word in words:
            if match := _ASSIGNMENT.fullmatch(word):
                self._variables[match[1]] = [self._expand(match[2], 0)]

    def _expansions(self, words: list[str]) -> list[list[str]]:
        """Return the command with its variables filled in, once for each pass of the loop that it depends on."""
        passes = max(map(len, self._variables.values()))
        found: list[list[str]] = []
        for number in range(passes):
            expanded = []
            for word in words:
                value = self._expand(word, number)
                expanded += value.split() if _VARIABLE.fullmatch(word) and not os.path.exists(value) else [value]
            if expanded and expanded not in found:
                found.append(expanded)
        return found

    def _expand(self, word: str, loop_pass: int) -> str:
        def value(match: re.Match[str]) -> str:
            values = self._variables.get(match[1] or match[2], [match[3] or match[0]])
            return values[loop_pass % len(values)]

        # Only the output of `which python` is known. Any other command's stays one unknown word.
        return _VARIABLE.sub(value, _SUBSTITUTION.sub(lambda match: match[1] or "$", word))

    def _follow(self, words: list[str], line: int, path: Path) -> Iterator[PythonCommand]:
        while words and _ASSIGNMENT.fullmatch(words[0]):
            words = words[1:]
        if not words or words[0] in ("echo", "printf", "which", "module", "conda", "pip", "apt-get"):
            return
        if words[0] in ("cd", "pushd") and words[1:] and (self._folder / words[1]).is_dir():
            self._folder = Path(os.path.normpath(self._folder / words[1]))
        # Python may follow a wrapper, such as `nohup`, `time` or `srun`.
        for index, word in enumerate(words):
            if PYTHON.fullmatch(os.path.basename(word)):
                for command in self._python(without_python_options(words[index + 1 :]), line):
                    yield command._replace(program=os.path.basename(word))
                return
        if words[0] in (*SHELLS, "source", ".", "exec", "nohup", "time") and words[1:]:
            words = words[1:]
        program = self._folder / words[0]
        if words[0].endswith(".py"):
            yield from self._python(words, line)
        elif is_shell_script(program) and program.resolve() not in (*self._callers, path.resolve()):
            inner = _ShellReader(self._folder, [*self._callers, path.resolve()])
            for command in inner.read(program):
                yield command._replace(line=line)

    def _python(self, words: list[str], line: int) -> Iterator[PythonCommand]:
        if words[:1] == ["-m"] and words[1:]:
            yield PythonCommand(tuple(words), line, self._folder)
        elif words and not words[0].startswith(("-", "<")):
            script = os.path.normpath(self._folder / words[0])
            yield PythonCommand((script, *words[1:]), line, self._folder)
