"""Reads from a command line which files it names, removes or is redirected into.

This is no shell, so each answer is a guess. It chooses which files are kept before a command, and never changes one.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from typing import Any, Iterable

from .history import How
from .locations import absolute, is_file, is_folder, status_of

_WORD = re.compile(r"""[^\s'"<>|;&=(),\[\]]+""")
_BETWEEN_COMMANDS = re.compile(r"[;&|\n]")
_REDIRECTION = re.compile(r"""(>>|>|\btee\s+-a\s|\btee\s)\s*['"]?([^\s'"<>|;&()$]+)""")
_REMOVERS = frozenset({"mv", "rm", "rmdir", "unlink"})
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

    def removed(self) -> set[str]:
        """Return the existing files and folders that it gives to `rm`, `mv` or a compressor."""
        paths: set[str] = set()
        for command in _BETWEEN_COMMANDS.split(self._with_scripts):
            words = _WORD.findall(command)
            programs = set(map(os.path.basename, words))
            if command == self._text and len(self._arguments) > 1:
                words = self._arguments + words[:-1]  # An argument may have a space in it.
                words.append(self._arguments[-1])
            if "mv" in programs and is_folder(absolute(words[-1]) or ""):
                words = [word for word in words if word != words[-1]]  # That folder only receives.
            if programs & _REMOVERS:
                paths |= _paths_of(words)
            elif programs & _COMPRESSORS:
                paths.update(filter(is_file, _paths_of(words)))
        here = os.getcwd() + "/"
        return {path for path in paths if status_of(path) is not None and not here.startswith(path.rstrip("/") + "/")}

    def outputs(self) -> dict[str, How]:
        """Return the plain files that its output goes to, each with the way in which that changes it."""
        outputs = {}
        for operator, name in _REDIRECTION.findall(self._with_scripts):
            path = absolute(name)
            if path is not None and not path.startswith("/dev/") and (is_file(path) or status_of(path) is None):
                outputs[path] = How.APPEND if operator == ">>" or "-a" in operator else How.EMPTY
        return outputs


def program_of(words: Any) -> str:
    """Return the first word of a command line. The others may be secret."""
    first = words[0] if isinstance(words, (list, tuple)) else words
    return next((word for word in os.fsdecode(first).split() if "=" not in word), "a command")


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
