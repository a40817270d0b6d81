"""Splits a command line into its simple commands, and reads from them which files it names or removes.

This is no shell, so each answer is a guess. It chooses which paths are recorded before a command.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from dataclasses import dataclass, field
from typing import Iterable, Iterator

from ...core.source import shell_syntax
from .locations import absolute, is_file, is_folder, status_of

_WORD = re.compile(r"""[^\s'"<>|;&=(),\[\]]+""")
# These programs write only to their standard output.
READERS = re.compile(
    "cat|cd|clear|cut|date|df|du|echo|free|grep|head|hostname|ls|md5sum|nproc|printf|ps|pwd|sleep|stty|sync|tail|test|"
    "tput|tr|true|uname|uptime|wc|which|whoami"
)
_SHELLS = frozenset({"bash", "sh"})
_REMOVERS = frozenset({"mv", "rm", "rmdir", "unlink"})
# These refuse a file that has a second hard link.
_COMPRESSORS = frozenset({"bunzip2", "bzip2", "gunzip", "gzip", "pigz", "unxz", "xz"})
# These programs start no compressor on a file. Any other may, as `make` or a Python script does.
_NEVER_COMPRESSING = re.compile(
    f"{READERS.pattern}|chmod|cp|curl|dot|ffmpeg|git|ln|mkdir|mv|nvidia-smi|rm|rmdir|rsync|sed|sort|tar|tee|touch|"
    "unlink|unzip|wget|zip"
)
# A longer shell script is an installer with its payload.
_MAX_SCRIPT_BYTES = 1 << 16


@dataclass
class SimpleCommand:
    """One program with its arguments, such as each side of a pipe."""

    folder: str
    """The folder that it runs in."""
    words: list[str] = field(default_factory=list)
    redirections: list[tuple[str, str]] = field(default_factory=list)
    """Each operator, such as ">>", with the name after it."""

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0]) if self.words else ""

    @property
    def name(self) -> str:
        """What messages call it. Its other words may be secret, and so may a variable that is set before it."""
        return next((word for word in self.words if "=" not in word), "a command")

    @property
    def options(self) -> list[str]:
        return [word for word in self.words[1:] if word.startswith("-")]

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if not word.startswith("-")]

    def paths(self, names: Iterable[str]) -> list[str]:
        """Return the absolute paths that these names stand for, with their wildcards expanded."""
        import glob  # Only a script that runs commands needs it.

        found = []
        for name in filter(None, names):
            matches = glob.glob(os.path.join(glob.escape(self.folder), name)) if re.search(r"[*?[]", name) else []
            found += sorted(matches) or [os.path.join(self.folder, name)]
        return list(filter(None, map(absolute, found)))


class CommandLine:
    """A command as `os.system` or `subprocess` is given it, together with the shell scripts that it names."""

    def __init__(self, words: object, folder: object = None) -> None:
        parts = words if isinstance(words, (list, tuple)) else [words]
        self._arguments = [os.fsdecode(part) for part in parts if isinstance(part, (str, bytes, os.PathLike))]
        self._folder = os.fsdecode(folder) if isinstance(folder, (str, bytes, os.PathLike)) else ""
        self._text = " ".join(self._arguments)

    @property
    def shell_text(self) -> str | None:
        """The text that a shell reads, or None if the arguments go straight to a program."""
        arguments = self._arguments
        if len(arguments) == 3 and os.path.basename(arguments[0]) in _SHELLS and arguments[1] == "-c":
            return arguments[2]
        return self._text if len(arguments) <= 1 else None

    @property
    def name(self) -> str:
        """What messages call it, which is the name of its first command."""
        return next((command.name for command in self._commands), "a command")

    def commands(self) -> list[SimpleCommand]:
        """Return the simple commands of the line itself."""
        return self._commands

    @functools.cached_property
    def _commands(self) -> list[SimpleCommand]:
        if self.shell_text is None:
            return [SimpleCommand(self._folder, self._arguments)]
        return list(_split(self.shell_text, self._folder))

    def commands_of_scripts(self) -> list[SimpleCommand]:
        return [command for script in self._scripts for command in _split(script, self._folder)]

    def files(self) -> set[str]:
        """Return the existing files that the line itself names."""
        names = [*self._arguments, *_WORD.findall(self._text)]
        return set(filter(is_file, SimpleCommand(self._folder).paths(names)))

    @functools.cached_property
    def _scripts(self) -> list[str]:
        paths = (absolute(os.path.join(self._folder, word)) for word in _WORD.findall(self._text))
        return [_text_of_shell_script(path) for path in paths if path is not None]

    def may_compress(self) -> bool:
        """Return whether it may start a program such as `gzip`, which refuses a file that we keep by a hard link."""
        programs = [command.program for command in self.commands() if command.program]
        return not all(map(_NEVER_COMPRESSING.fullmatch, programs))

    def removed(self) -> set[str]:
        """Return the existing files and folders that it gives to `rm`, `mv` or a compressor."""
        paths: set[str] = set()
        for command in self.commands() + self.commands_of_scripts():
            if command.program in _COMPRESSORS:
                paths.update(filter(is_file, command.paths(command.operands)))
            elif command.program in _REMOVERS:
                operands = command.paths(command.operands)
                if command.program == "mv" and operands and is_folder(operands[-1]):
                    operands.pop()  # That folder only receives.
                paths.update(operands)
        return {path for path in paths if status_of(path) is not None and not holds_working_directory(path)}


def holds_working_directory(path: str) -> bool:
    return f"{absolute('.')}/".startswith(path.rstrip("/") + "/")


def _split(text: str, folder: str) -> Iterator[SimpleCommand]:
    for found in shell_syntax.split(text):
        command = SimpleCommand(folder, found.words, found.redirections)
        if command.words or command.redirections:
            yield command
        if command.program == "cd":
            folder = os.path.join(folder, command.words[-1])


def _text_of_shell_script(path: str) -> str:
    """Return nothing for any other file."""
    if not is_file(path) or not (path.endswith(".sh") or os.access(path, os.X_OK)):
        return ""
    with contextlib.suppress(OSError), open(path, "rb") as file:  # The command will fail to read it too.
        text = os.fsdecode(file.read(_MAX_SCRIPT_BYTES))
        if path.endswith(".sh") or re.match(r"#!.*sh\b", text):
            return text
    return ""
