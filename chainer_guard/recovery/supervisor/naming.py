"""Chooses a run directory for a command, and compares one command with another.

A command's *identity* is a list of words: the script and its arguments, after `seed=N` if the user gave one and the
task's number in an array job. The same identity always gets the same directory.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from ...core.rundir import children
from ...core.rundir.channel import ChildConfig, variable_checksum
from ...core.rundir.masking import MASK, secrets
from ...core.rundir.paths import HOME
from ...core.rundir.record import RunRecord
from . import shell_job, trials

if TYPE_CHECKING:
    from .options import RunOptions

_LENGTH_OPTION = re.compile(
    r"--?(e|steps|((max|num|n|total|train|stop)[-_]?)?(epoch|iter|iteration)s?|(max|num|n|total|train|stop)[-_]?steps?)",
    re.IGNORECASE,
)
# The tasks of an array job have one command line, and tell themselves apart by these.
_TASK_VARIABLES = ("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "SGE_TASK_ID", "LSB_JOBINDEX", "JOB_COMPLETION_INDEX")
# A job may set these differently each time that it runs, and they don't say what a child computes.
_INCIDENTAL_VARIABLE = re.compile(
    r"_|SHLVL|(OLD)?PWD|PS1|TERM|COLUMNS|LINES|DISPLAY|TE?MP(DIR)?|VIRTUAL_ENV.*|.*_NUM_THREADS|MAKE(FLAGS|LEVEL)|MFLAGS"
    r"|(PYTHON|MAN|C|LD_LIBRARY_|LIBRARY_|MODULE|PKG_CONFIG_)?PATH|LOADEDMODULES|_LMFILES_|_+(Module|LMOD).*"
    r"|_?(BASH|LC|CHAINER_GUARD|CUDA|CUPY|CONDA|CE|PYENV|SLURM|PBS|PMIX?|OMPI|LMOD|PARALLEL|JPY)_.*"
)


def identity(options: RunOptions) -> list[str]:
    """Return what makes two commands the same run."""
    script, *arguments = options.words
    added = [f"{name}={os.environ[name]}" for name in _TASK_VARIABLES if name in os.environ]
    if options.seed is not None:
        added.append(f"seed={options.seed}")
    if script != "-m":
        script = os.path.relpath(script)  # So that a project can be moved, or mounted elsewhere.
    return [*added, script, *arguments]


def script_words(command: Sequence[str]) -> list[str]:
    """Return an identity without what was added to the script and its arguments."""
    added = tuple(f"{name}=" for name in ("seed", *_TASK_VARIABLES))
    return list(itertools.dropwhile(lambda word: word.startswith(added), command))


def command_of(record: RunRecord) -> str:
    """Return a run's script and its arguments, as they would be typed."""
    return shlex.join(script_words(record.command))


def default_directory(options: RunOptions) -> Path:
    return HOME.absolute() / f"{script_name(options.words)}-{_digest(identity(options))}"


def take_child_directory(words: Sequence[str], job: ChildConfig) -> Path:
    """Return the directory of this child of a job."""
    loop_pass = _take_pass(words)
    return trials.take(Path(job.directory), _command_name(words, job), loop_pass)


def take_tool_seed(words: Sequence[str], job: ChildConfig) -> int:
    """Return the seed of a child that can't train. It needs no directory, and may be started thousands of times."""
    loop_pass = _take_pass(words)
    name = f".{_command_name(words, job)}-{loop_pass}"
    return child_seed(f"{name}.{children.count(Path(job.directory), name)}", job)


def _take_pass(words: Sequence[str]) -> str:
    """Return a digest of the loop pass that this child belongs to, or "". Its variables leave the environment."""
    loop_pass = shell_job.take_pass(script_name(words))
    return loop_pass and _digest([loop_pass])


def _command_name(words: Sequence[str], job: ChildConfig) -> str:
    """Name a child after its script, its arguments, its working directory and the variables that the job has set."""
    inherited = set(job.variables)
    settings = []
    for name, value in sorted(os.environ.items()):
        is_incidental = _INCIDENTAL_VARIABLE.fullmatch(name) and name not in _TASK_VARIABLES
        if not is_incidental and variable_checksum(name, value) not in inherited:
            settings.append(f"{name}={value}")
    # Paths become relative, so that a project can be moved.
    command = [word.replace(job.folder, os.curdir) for word in (os.getcwd(), *settings, *words)]
    script = re.sub(r"[^\w-]", "_", script_name(words))
    return f"{script}-{_digest(command)}"


def child_seed(name: str, job: ChildConfig) -> int:
    """Return a child's seed. Each has its own, or repeated trials that seed nothing would all be the same."""
    return int(_digest([str(job.seed), name])[:8], 16)


def has_secrets_of(command: Sequence[str], earlier: Sequence[str], its_directory: Path) -> bool:
    """Return whether the masked words of `earlier` were those of `command`. Only its directory's name still tells."""
    values = iter(secrets(command))
    restored = [re.sub(re.escape(MASK), lambda _: next(values, MASK), word) for word in earlier]
    return not secrets(command) or its_directory.name.endswith(_digest(restored))


def is_same_script(command: Sequence[str], other: Sequence[str]) -> bool:
    """Return whether two identities have one script. Two tasks of an array job don't: they are meant to differ."""
    return _task_and_script(command) == _task_and_script(other)


def difference(command: Sequence[str], other: Sequence[str]) -> str:
    """Say how `other` differs from `command`, as in "has `--lr 0.1`, not `--lr 0.2`"."""
    ours = _arguments(command)
    theirs = _arguments(other)
    only_ours = " ".join(argument for argument in ours if argument not in theirs)
    only_theirs = " ".join(argument for argument in theirs if argument not in ours)
    if only_theirs and only_ours:
        return f"has `{only_theirs}`, not `{only_ours}`"
    if only_theirs:
        return f"has `{only_theirs}`"
    if only_ours:
        return f"lacks `{only_ours}`"
    return "has its arguments in another order, or other secrets"


def is_longer(command: Sequence[str], earlier: Sequence[str]) -> bool:
    """Return whether `command` is `earlier` with a greater number of epochs or iterations."""
    rest, lengths = _split_lengths(command)
    earlier_rest, earlier_lengths = _split_lengths(earlier)
    if rest != earlier_rest or not earlier_lengths or lengths == earlier_lengths:
        return False
    return all(lengths.get(name, -1) >= number for name, number in earlier_lengths.items())


def script_name(words: Sequence[str]) -> str:
    """Return a command's module, or its script without the folder and the suffix."""
    if words[0] == "-c":
        return "python"
    if words[0] == "-m":
        return words[1][:60]
    return Path(os.path.abspath(words[0])).stem[:60]


def _digest(command: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(command).encode()).hexdigest()[:10]


def _task_and_script(command: Sequence[str]) -> list[str]:
    tasks = [word for word in command if word.startswith(_TASK_VARIABLES)]
    words = script_words(command)
    length = 2 if words[:1] == ["-m"] else 1
    return [*tasks, *words[:length]]


def _arguments(command: Sequence[str]) -> list[str]:
    """Return an identity's words, with each option joined to its values."""
    words = script_words(command)
    added = command[: len(command) - len(words)]
    arguments = [word.replace("seed=", "run --seed ") for word in added]
    follows_option = False
    for word in words:
        is_option = re.match(r"--?[^\d.]", word) is not None
        if follows_option and not is_option:
            arguments[-1] += f" {word}"
        else:
            arguments.append(word)
        follows_option |= is_option
    return arguments


def _split_lengths(command: Sequence[str]) -> tuple[list[str], dict[str, int]]:
    """Return a command without options such as `--epoch 5`, and the numbers of those options."""
    words: list[str] = []
    for word in command:
        words += word.split("=", 1) if word.startswith("--") else [word]
    rest: list[str] = []
    lengths = {}
    for word in words:
        if rest and word.isdecimal() and _LENGTH_OPTION.fullmatch(rest[-1]):
            lengths[rest.pop()] = int(word)
        else:
            rest.append(word)
    return rest, lengths
