"""Reads from a command line which files it names, removes or writes.

This is no shell, so each answer is a guess. It chooses which paths are recorded before a command.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import shlex
from typing import Any, Iterable, Iterator

from .history import How
from .locations import absolute, is_file, is_folder, status_of, tree

_WORD = re.compile(r"""[^\s'"<>|;&=(),\[\]]+""")
_BETWEEN_COMMANDS = re.compile(r"[;&|\n]")
_REDIRECTION = re.compile(r"""(>>|>|\btee\s+-a\s|\btee\s)\s*['"]?([^\s'"<>|;&()$]+)""")
_BEFORE_PROGRAM = frozenset({"-c", "/bin/bash", "/bin/sh", "bash", "do", "else", "sh", "then"})
_REMOVERS = frozenset({"mv", "rm", "rmdir", "unlink"})
_MAKERS = frozenset({"cp", "ln", "mkdir", "touch"})
# The shell works out some of such a line's words.
_NOT_PLAIN = re.compile(r"[$`~{]")
# These refuse a file that has a second hard link.
_COMPRESSORS = frozenset({"bunzip2", "bzip2", "gunzip", "gzip", "pigz", "unxz", "xz"})
# A longer shell script is an installer with its payload.
_MAX_SCRIPT_BYTES = 1 << 16


class CommandLine:
    """A command as `os.system` or `subprocess` is given it, together with the shell scripts that it names."""

    def __init__(self, words: object) -> None:
        parts = words if isinstance(words, (list, tuple)) else [words]
        self._arguments = [os.fsdecode(part) for part in parts if isinstance(part, (str, bytes, os.PathLike))]
        self._text = " ".join(self._arguments)

    def files(self) -> set[str]:
        """Return the existing files that the line itself names."""
        return set(filter(is_file, _paths_of([*self._arguments, *_WORD.findall(self._text)])))

    @functools.cached_property
    def _with_scripts(self) -> str:
        scripts = filter(None, map(absolute, _WORD.findall(self._text)))
        return "\n".join([self._text, *map(_text_of_shell_script, scripts)])

    def may_compress(self) -> bool:
        return not _COMPRESSORS.isdisjoint(map(os.path.basename, _WORD.findall(self._with_scripts)))

    def _commands(self, text: str) -> Iterator[list[str]]:
        """Yield the words of each simple command. After a `cd`, each word begins with that folder."""
        if len(self._arguments) > 1 and self._arguments[0] in _REMOVERS | _MAKERS:
            yield self._arguments  # No shell splits these, so they may have spaces in them.
            return
        folder = ""
        for command in _BETWEEN_COMMANDS.split(text):
            try:
                words = shlex.split(_REDIRECTION.sub("", command))
            except ValueError:  # A quotation goes on past a separator.
                continue
            words = list(itertools.dropwhile(_BEFORE_PROGRAM.__contains__, words))
            if words[:1] == ["cd"]:
                folder = os.path.join(folder, words[-1])
            elif words:
                yield [os.path.join(folder, word) for word in words]

    def removed(self) -> set[str]:
        """Return the existing files and folders that it gives to `rm`, `mv` or a compressor."""
        paths: set[str] = set()
        for command, *words in self._commands(self._with_scripts):
            program = os.path.basename(command)
            if program == "mv" and words and is_folder(absolute(words[-1]) or ""):
                words.pop()  # That folder only receives.
            if program in _REMOVERS:
                paths |= _paths_of(words)
            elif program in _COMPRESSORS:
                paths.update(filter(is_file, _paths_of(words)))
        here = os.getcwd() + "/"
        return {path for path in paths if status_of(path) is not None and not here.startswith(path.rstrip("/") + "/")}

    def outputs(self) -> dict[str, How]:
        """Return the paths that it plainly changes, by a redirection or by `mkdir`, `cp` and the like, and how."""
        outputs: dict[str, How] = {}
        if not _NOT_PLAIN.search(self._text):
            for program, *words in self._commands(self._text):
                operands = [word for word in words if not os.path.basename(word).startswith("-")]
                outputs.update(_changes_by(os.path.basename(program), operands))
        for operator, name in _REDIRECTION.findall(self._with_scripts):
            path = absolute(name)
            if path is not None and not path.startswith("/dev/") and (is_file(path) or status_of(path) is None):
                outputs[path] = How.APPEND if operator == ">>" or "-a" in operator else How.EDIT
        return outputs


def program_of(words: Any) -> str:
    """Return the first word of a command line. The others may be secret."""
    first = words[0] if isinstance(words, (list, tuple)) else words
    return next((word for word in os.fsdecode(first).split() if "=" not in word), "a command")


def _changes_by(program: str, operands: list[str]) -> dict[str, How]:
    if program in ("mkdir", "touch"):
        return {path: How.UNLINK for path in _paths_of(operands) if status_of(path) is None}
    if program in ("rm", "rmdir"):
        return {inner: How.UNLINK for path in _paths_of(operands) if status_of(path) for inner in tree(path)}
    if program not in ("cp", "mv", "ln") or len(operands) != 2:
        return {}
    source, target = (absolute(operand) or "" for operand in operands)
    if is_folder(target):
        target = os.path.join(target, os.path.basename(source))
    if not is_file(source) or is_folder(target):
        return {}
    if program == "mv":
        return {source: How.UNLINK, target: How.UNLINK}
    return {target: How.EDIT if program == "cp" else How.UNLINK}


def _paths_of(words: Iterable[str]) -> set[str]:
    import glob  # Only a script that runs commands needs it.

    names = set(words)
    for pattern in [name for name in names if "*" in name or "?" in name]:
        names.update(glob.glob(pattern))
    return set(filter(None, map(absolute, names)))


def _text_of_shell_script(path: str) -> str:
    """Return nothing for any other file."""
    if not is_file(path) or not (path.endswith(".sh") or os.access(path, os.X_OK)):
        return ""
    with contextlib.suppress(OSError), open(path, "rb") as file:  # The command will fail to read it too.
        text = os.fsdecode(file.read(_MAX_SCRIPT_BYTES))
        if path.endswith(".sh") or re.match(r"#!.*sh\b", text):
            return re.sub(r"(?m)^\s*#.*", "", text)
    return ""
