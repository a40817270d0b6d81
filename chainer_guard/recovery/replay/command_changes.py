"""Works out which paths a training's command is about to change, so that a redone step can have them put back.

`mkdir -p plots && cp loss.png plots` is *plain*: its words tell all that it changes. `python evaluate.py > score`
isn't, since that program may write anywhere. A run that repeats such a command isn't called exact.
"""

from __future__ import annotations

import collections
import os
import re
import stat

from .command_lines import READERS, CommandLine, SimpleCommand, holds_working_directory
from .history import How
from .locations import is_file, is_folder, status_of, tree

_NVIDIA_SMI_TO_FILE = ("-f", "--filename")
# The options with which a program changes only the paths that its operands give.
_PLAIN_OPTIONS = {
    "bzip2": re.compile(r"-[1-9fkqv]+"),
    "cp": re.compile(r"-[afprRuv]+"),
    "gzip": re.compile(r"-[1-9fknqv]+"),
    "ln": re.compile(r"-[fnsv]+"),
    "mkdir": re.compile(r"-[pv]+"),
    "mv": re.compile(r"-[fnuv]+"),
    "rm": re.compile(r"-[frRv]+"),
    "rmdir": re.compile(r"-v"),
    "tee": re.compile(r"-a"),
    "touch": re.compile(r"-c"),
}
_SUFFIXES_OF_COMPRESSORS = {"bzip2": ".bz2", "gzip": ".gz"}
# The shell works out some of such a line's words, runs a part of it elsewhere, or leaves it running.
_NOT_PLAIN = re.compile(r"[$`~{(]|<<|(?<![&>])&(?!&)")
_QUOTED = re.compile(r"'[^'\"]*'")


class CommandChanges:
    """The changes of one command line. Make it just before the command runs."""

    def __init__(self, line: CommandLine) -> None:
        self.paths: dict[str, How] = {}
        self.growth: collections.Counter[str] = collections.Counter()
        """How many bytes the line's words say that it writes to each path. Any others may be another run's."""
        self.unknown_program: str | None = None
        """The first program whose changes may not all be among the `paths`. It is None for a plain line."""
        self._new_folders: set[str] = set()
        self._has_moved = False
        has_plain_words = not _NOT_PLAIN.search(_QUOTED.sub("", line.shell_text or ""))
        piped = 0
        for command in line.commands():
            if not (has_plain_words and self._add_program(command)) and self.unknown_program is None:
                self.unknown_program = command.name
            self._add_redirections(command)
            self._add_growth(command, piped)
            piped = _output_bytes(command) if not command.redirections else 0
        for command in line.commands_of_scripts():
            self._add_redirections(command)
        if self._has_moved and How.EDIT in self.paths.values():
            # A moved file is kept by a link, which would change if the line overwrote it under its new name.
            self.paths.update({path: How.EDIT for path in self.paths if is_file(path)})

    def _add(self, path: str, how: How) -> None:
        if self.paths.setdefault(path, how) is not how:
            self.paths[path] = How.EDIT

    def _add_written(self, path: str, how: How) -> None:
        if path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/"):
            return
        path = os.path.realpath(path)
        if is_file(path) or status_of(path) is None:
            self._add(path, how)

    def _add_redirections(self, command: SimpleCommand) -> None:
        for operator, name in command.redirections:
            is_descriptor = operator == ">&" and (name.isdigit() or name == "-")
            if operator != "<" and not is_descriptor and not re.search(r"[$`~]", name):
                for path in command.paths([name]):
                    self._add_written(path, How.APPEND if operator == ">>" else How.EDIT)
        if command.program == "tee":
            for path in command.paths(command.operands):
                self._add_written(path, How.APPEND if command.options else How.EDIT)

    def _add_growth(self, command: SimpleCommand, piped: int) -> None:
        """Count what a command's output adds to files. `piped` is the size of the previous command's output."""
        if command.program == "tee":
            names = command.operands
            size = piped
        else:
            names = [name for operator, name in command.redirections if operator == ">>"][:1]
            names += [name for operator, name in command.redirections if operator == ">"]
            size = _output_bytes(command)
        for path in command.paths(names):
            self.growth[os.path.realpath(path)] += size

    def _add_program(self, command: SimpleCommand) -> bool:
        """Add what a program changes, and return whether that is all."""
        program = command.program
        if program == "nvidia-smi":
            return not any(option.startswith(_NVIDIA_SMI_TO_FILE) for option in command.options)
        if program not in _PLAIN_OPTIONS:
            return not program or READERS.fullmatch(program) is not None
        if not all(map(_PLAIN_OPTIONS[program].fullmatch, command.options)):
            return False
        operands = command.paths(command.operands)
        if program in ("cp", "ln", "mv"):
            return self._add_transfer(command, operands)
        if program in ("rm", "rmdir") and any(map(holds_working_directory, operands)):
            return False
        for path in operands:
            if program == "mkdir":
                self._add_folder(path)
            elif program in _SUFFIXES_OF_COMPRESSORS:
                self._add(path, How.UNLINK)
                self._add(path + _SUFFIXES_OF_COMPRESSORS[program], How.UNLINK)
            elif program == "touch":
                self._add_written(path, How.APPEND)
            elif program != "tee" and status_of(path) is not None:
                for inner in tree(path):
                    self._add(inner, How.UNLINK)
        return True

    def _add_folder(self, path: str) -> None:
        if status_of(path) is None or path in self.paths:
            self._add_folder(os.path.dirname(path))
            self._add(path, How.UNLINK)
            self._new_folders.add(path)

    def _add_transfer(self, command: SimpleCommand, operands: list[str]) -> bool:
        """Add the changes of `cp`, `ln` or `mv`, and return whether they are all known."""
        if len(operands) < 2 or any(name.endswith(".") for name in command.operands[:-1]):
            return False
        *sources, target = operands
        replaces_link = command.program == "ln" and "n" in "".join(command.options)
        is_into_folder = target in self._new_folders or is_folder(target if replaces_link else os.path.realpath(target))
        # An earlier part of the line may change what a wildcard matches, or what is in a folder.
        has_wildcard = bool(self.paths) and any(re.search(r"[*?[]", name) for name in command.operands)
        is_known = not (has_wildcard and self.paths.keys() - self._new_folders)
        if target in self.paths and is_folder(target) and target not in self._new_folders:
            is_into_folder = False  # The line has just removed that folder.
        for source in sources:
            destination = f"{os.path.realpath(target)}/{os.path.basename(source)}" if is_into_folder else target
            if command.program == "ln":
                self._add(destination, How.UNLINK)
                continue
            if holds_working_directory(source):
                return False
            if any(path.startswith(source + "/") for path in self.paths) or source in self._new_folders:
                is_known = False
            self._add_tree(source, destination, is_moved=command.program == "mv")
        return is_known

    def _add_tree(self, source: str, destination: str, *, is_moved: bool) -> None:
        self._has_moved |= is_moved
        for path in tree(source):
            new = destination + path[len(source) :]
            status = status_of(path)
            if status is not None and stat.S_ISREG(status.st_mode):
                self.growth[new if is_moved else os.path.realpath(new)] += status.st_size
            if is_moved:
                self._add(path, How.UNLINK)
                self._add(new, How.UNLINK)
            elif is_folder(path):
                self._add_folder(new)
            else:
                self._add_written(new, How.EDIT)


def _output_bytes(command: SimpleCommand) -> int:
    """Return how much `echo` or `cat` prints. The answer is 0 for a program whose words don't tell."""
    if command.program == "cat":
        statuses = [status_of(os.path.realpath(path)) for path in command.paths(command.operands)]
        return sum(status.st_size for status in statuses if status is not None)
    if command.program != "echo":
        return 0
    if command.words[1:2] == ["-n"]:
        return len(os.fsencode(" ".join(command.words[2:])))
    return len(os.fsencode(" ".join(command.words[1:]) + "\n"))
