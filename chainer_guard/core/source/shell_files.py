"""Reads from a job's shell scripts how they write their files. Each answer is a list of glob patterns."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Iterable, NamedTuple

from . import shell_loops
from .shell import is_shell_script
from .shell_syntax import ShellCommand

# What a command with one of these prints depends on the time or the machine.
_VARYING_OUTPUT = re.compile(
    r"(?<![\w./-])(conda|date|df|env|free|git|hostname|lscpu|nvidia-smi|pip|printenv|ps|set|top|uname|uptime)(?![\w./-])"
    r"|/proc/|\$\{?([$!]|HOST|SECONDS|SLURM|PBS|CUDA)"
)
_LOG = re.compile(r"(?<![a-z])(logs?|logfile|pid)(?![a-z])|\.(out|err)$", re.IGNORECASE)
_READERS = ("awk", "cat", "cut", "grep", "head", "sed", "shuf", "sort", "tail", "tr", "uniq")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\{?(\w+)\}?|\$\(.*\)|`.*`")


class FileUses(NamedTuple):
    """The files that a job's own commands write."""

    replaced: list[str]
    """Those that it writes from their start, before it has named them in any other way."""
    notes: list[str]
    """The replaced ones that may hold other text each time: logs, and those such as `nvidia-smi > gpu.txt`."""
    appended: list[str]
    edited: list[str]
    """Those that it changes in place, as with `sed -i`, or reads and then writes, as with a counter."""


def file_uses(script: Path) -> FileUses:
    """Read a job's script, which may be Python, and the shell scripts that it names."""
    scripts = filter(is_shell_script, shell_loops.scripts_of_job(script)) if os.path.isfile(script) else []
    commands = [command for each in scripts for command in shell_loops.commands_in(each)]
    assignments = (_ASSIGNMENT.fullmatch(word) for command in commands for word in command.words)
    values = {**os.environ, **{found[1]: found[2] for found in assignments if found}}
    folders = ["", *(command.words[-1] for command in commands if command.words[:1] == ["cd"])]

    def patterns(words: list[str]) -> list[str]:
        paths = (os.path.join(folder, os.path.expanduser(word)) for word in words for folder in folders)
        found = (_as_pattern(path, values) for path in paths)
        return [pattern for pattern in found if os.path.basename(pattern).strip("*")]

    return FileUses._make(map(patterns, _uses_by_word(commands)))


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Return whether a file has the name in one of the patterns. Folders are ignored, since they are often unknown."""
    return any(fnmatchcase(os.path.basename(path), os.path.basename(pattern)) for pattern in patterns)


def _uses_by_word(commands: list[ShellCommand]) -> FileUses:
    """Return the uses with each file as the script spells it, such as `$out/log`."""
    uses = FileUses([], [], [], [])
    named: set[str] = set()
    read: set[str] = set()
    may_vary = False
    for command in commands:
        program, *arguments = command.words or [""]
        operands = [word for word in arguments if not word.startswith("-")]
        written = [name for operator, name in command.redirections if operator == ">"]
        uses.appended.extend(name for operator, name in command.redirections if operator == ">>")
        may_vary &= command.follows == "|"  # Only a pipe passes the previous command's output on.
        # A command without a program is the end of a block, whose output may be anything.
        may_vary |= command.redirects_errors or not program
        may_vary |= _VARYING_OUTPUT.search(" ".join(command.words)) is not None
        if program == "tee" and {"-a", "--append"}.intersection(arguments):
            uses.appended.extend(operands)
        elif program == "tee":
            written += operands
        elif program != "rm":
            inputs = [name for operator, name in command.redirections if operator == "<"]
            names = re.split(r"[\s()<`]", " ".join(command.words + inputs))
            named.update(names)
            is_reader = program in _READERS or re.search(r"(\$\(|`) *(cat |<)", " ".join(command.words))
            read.update(names if is_reader else inputs)
        if program in ("sed", "perl") and any(re.match(r"-[a-zE]*i|--in-place", word) for word in arguments):
            uses.edited.extend(operands[1:])
        targets = written + operands[-1:] if program == "mv" else written
        uses.edited.extend(name for name in targets if name in read and name not in uses.replaced)
        replaced = [name for name in written if name not in named]
        uses.replaced.extend(replaced)
        uses.notes.extend(name for name in replaced if may_vary or _LOG.search(name))
    return uses


def _as_pattern(word: str, values: dict[str, str]) -> str:
    """Fill in a word's variables. What isn't known, such as a loop's variable, becomes `*`."""

    def fill_in(found: re.Match[str]) -> str:
        others = {name: value for name, value in values.items() if name != found[1]}
        return _as_pattern(values.get(found[1], "*"), others)

    return _SUBSTITUTION.sub(fill_in, word)
