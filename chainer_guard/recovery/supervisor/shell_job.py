"""Starts a shell script so that its Pythons are guarded, and so that it gives them the same commands every time.

A few small programs are put first on its PATH:

- `python`, `python2` and the like run this Python, with the guard, whatever the script does to PYTHONPATH.
- `date +FORMAT` and `mktemp` give the answers that they gave when this run first came to that point. Otherwise
  `python train.py --out result/$(date +%s)` would be a new training after every interruption.
- `shuf` and `sort -R` are seeded. Otherwise the job would split its data anew after an interruption, and then test a
  finished model on the samples that it was trained on.
- `mv result r1` and `cp -r result r1` don't make `r1/result` when they come again, and `r1` already has those files.
- `mkdir logs` succeeds again if it did at first, so that `set -e` doesn't end the job there.

The variables of its loops are put in its environment, so that a child can tell which pass it belongs to.
"""

from __future__ import annotations

import codecs
import contextlib
import itertools
import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Iterator, Sequence

from ..._errors import GuardError
from ...core.rundir import children
from ...core.rundir.channel import SCRIPT_PID, STARTUP_FOLDER
from ...core.rundir.paths import RunPaths
from ...core.source import shell, shell_loops
from ...core.system.files import open_files, read_from
from ...core.system.processes import lineage, proc_text

# The shell is the script's process, so no Python may take itself for that.
_NO_PYTHON = "shell"
# Holds what `shell_loops.read_job` returns, as JSON.
_PASS_VARIABLES = "CHAINER_GUARD_LOOPS"
_LOOPING_PROGRAMS = ("xargs", "make", "find", "parallel")
_PYTHON_2_NAMES = ("python", "python2", "python2.7")
_PYTHON_NAMES = (*_PYTHON_2_NAMES, "python3", *(f"python3.{minor}" for minor in range(4, 9)))

_PYTHON = """#!/bin/sh
case ":$PYTHONPATH:" in
*:{startup}:*) ;;
*) export PYTHONPATH={startup}${{PYTHONPATH:+":$PYTHONPATH"}} ;;
esac
export {variable}="${{0##*/}}"
exec {python} "$@"
"""

# Past 1000 calls with the same arguments, the script is stamping its log lines, and gets the true time.
_REPEATING = """#!/bin/sh
[ "${variable}" = {no_python} ] || exec {program} "$@"
case "$*" in {pattern}) ;; *) exec {program} "$@" ;; esac
call=.{name}-$(printf '%s\\n' "$@" | cksum | tr ' ' -)
echo >> {counts}/"$call"
number=$(wc -l < {counts}/"$call")
[ "$number" -le 1000 ] || exec {program} "$@"
record={answers}/$call-$number
if [ -s "$record" ]; then
    answer=$(cat "$record")
    {again}
else
    answer=$({program} "$@") || exit
    printf '%s\\n' "$answer" > "$record"
fi
printf '%s\\n' "$answer"
"""
_MAKE_AGAIN = (
    'case " $* " in *" -u"* | *" --dry"*) ;; *" -d"* | *" --dir"*) mkdir -p "$answer" ;; *) touch "$answer" ;; esac'
)

# The program reads its random bytes from descriptor 3. They depend on the seed, the arguments and the call's number.
_SEEDED = """#!/bin/sh
[ "${variable}" = {no_python} ] || exec {program} "$@"
case "$*" in *--random-source*) exec {program} "$@" ;; {pattern}) ;; *) exec {program} "$@" ;; esac
call=.{name}-$(printf '%s\\n' "$@" | cksum | tr ' ' -)
echo >> {counts}/"$call"
seed={seed}$call-$(wc -l < {counts}/"$call")
{{ {random_bytes} "$seed" 2>/dev/null | {program} --random-source=/dev/fd/3 "$@" 3<&0 <&4; }} 4<&0
"""
_RANDOM_BYTES = """import os, random, sys
random.seed(sys.argv[1])
while True:
    os.write(1, random.getrandbits(8 * 4096).to_bytes(4096, "little"))
"""

# A folder goes into its target if that exists. So a target that this very call has made is noted, and compared.
_PLACING = """#!/bin/sh
case $#:$1 in
2:*) source=$1 target=$2 ;;
{pattern}) source=$2 target=$3 ;;
*) source= ;;
esac
[ "${variable}" = {no_python} ] && [ -d "$source" ] || exec {program} "$@"
call=.{name}-$(printf '%s\\n' "$PWD" "$@" | cksum | tr ' ' -)
echo >> {counts}/"$call"
record={answers}/$call-$(wc -l < {counts}/"$call")
if [ ! -e "$target" ]; then
    : > "$record"
elif [ -e "$record" ] && {has_all_files} "$source" "$target"; then
    {again}
    exit
fi
exec {program} "$@"
"""
_HAS_ALL_FILES = """import filecmp, os, sys
source, target = sys.argv[1:]
for folder, folders, files in os.walk(source):
    copy = os.path.join(target, os.path.relpath(folder, source))
    if os.path.samefile(folder, copy) or len(filecmp.cmpfiles(folder, copy, files, shallow=False)[0]) < len(files):
        sys.exit(1)
    if not all(os.path.isdir(os.path.join(copy, name)) for name in folders):
        sys.exit(1)
"""

_MAKING = """#!/bin/sh
case $1 in {pattern}) exec {program} "$@" ;; esac
[ "${variable}" = {no_python} ] || exec {program} "$@"
call=.{name}-$(printf '%s\\n' "$PWD" "$@" | cksum | tr ' ' -)
echo >> {counts}/"$call"
record={answers}/$call-$(wc -l < {counts}/"$call")
[ ! -e "$record" ] || exec {program} -p "$@"
{program} "$@" || exit
: > "$record"
"""

# Only the job's own shell is seeded. Two scripts that it starts must not draw the same numbers.
_SEED_BASH = """RANDOM={seed}
BASH_ENV={users_file}
if [ -n "$BASH_ENV" ]; then . "$BASH_ENV"; else unset BASH_ENV; fi
"""


def command(words: Sequence[str]) -> list[str]:
    """Return the command that runs a shell script with its arguments. The file needn't be executable."""
    script = Path(words[0]).read_bytes()
    cleaned = script.replace(b"\r\n", b"\n")
    if cleaned.startswith(codecs.BOM_UTF8):
        cleaned = cleaned[len(codecs.BOM_UTF8) :]
    if cleaned == script:
        return [*shell.shell_of(words[0]), *words]
    return [*shell.shell_of(words[0]), "-c", os.fsdecode(cleaned), *words]  # No shell can read a file from Windows.


def prepare(directory: Path, script: str, seed: int) -> dict[str, str]:
    """Write the programs for a shell script's PATH, and return the changes to its environment."""
    programs = RunPaths(directory).children / ".programs"
    with _explaining_failure(directory):
        changes = {SCRIPT_PID: _NO_PYTHON, "PATH": _write_pythons(programs, _PYTHON_NAMES)}
        _write_repeatable_tools(programs, children.starts_folder(directory), seed)
        changes.update(_exported_loop_variables(script))
        if os.path.basename(shell.shell_of(script)[0]) == "bash":
            seeding = programs / ".seed.bash"
            users_file = shlex.quote(os.environ.get("BASH_ENV", ""))
            _write_program(seeding, _SEED_BASH.format(seed=seed, users_file=users_file))
            changes["BASH_ENV"] = str(seeding)
    return changes


def _exported_loop_variables(script: str) -> dict[str, str]:
    """A shell passes on each variable that it has found in its environment, with the value that it then has."""
    found, named_scripts = shell_loops.read_job(Path(script))
    variables = {name: scripts for name, scripts in found.items() if name not in os.environ}
    return {**dict.fromkeys(variables, ""), _PASS_VARIABLES: json.dumps([variables, named_scripts])}


def take_pass(script_name: str) -> str:
    """Return the pass of the loops around this child, such as "i=2", and hide their variables from its script."""
    values = []
    variables, named_scripts = json.loads(os.environ.pop(_PASS_VARIABLES, "[{}, []]"))
    if script_name not in named_scripts:
        script_name = shell_loops.UNNAMED_SCRIPTS
    for name, scripts in variables.items():
        value = os.environ.pop(name, "")
        if value and script_name in scripts:
            values.append(f"{name}={value}")
    return " ".join([*values, *_commands_from_looping_programs()])


def _commands_from_looping_programs() -> Iterator[str]:
    """Yield each command above this process that `xargs` or its like has started, such as `sh -c "... mv result r2"`.

    Those programs loop without a variable, so only the command tells their passes apart.
    """
    ancestors = _ancestors_in_job()
    for pid, parent in zip(ancestors, ancestors[1:]):
        if proc_text(parent, "comm").strip() in _LOOPING_PROGRAMS:
            yield proc_text(pid, "cmdline")


def scripts_of_shells_above() -> Iterator[str]:
    """Yield the code that each of the job's shells above this process runs, from a file or from its `-c`."""
    for pid in _ancestors_in_job():
        program, *words = proc_text(pid, "cmdline").split("\0")
        if os.path.basename(program) not in shell.SHELLS:
            continue
        code = next((word for word in words if not word.startswith("-")), "")
        # The shell may have changed its folder since it opened the script, but it keeps the file open.
        files = [path for path in open_files(pid).values() if os.path.basename(path) == os.path.basename(code)]
        yield read_from(Path(files[0])) if files else code


def _ancestors_in_job() -> list[int]:
    return list(itertools.takewhile(lambda pid: f"{SCRIPT_PID}=" in proc_text(pid, "environ"), lineage(os.getppid())))


def prepare_python_2(directory: Path) -> dict[str, str]:
    """Do as `prepare` does for a script in Python 2, whose `os.system("python2 train.py")` meant its own Python."""
    with _explaining_failure(directory):
        return {"PATH": _write_pythons(directory / ".programs", _PYTHON_2_NAMES)}


@contextlib.contextmanager
def _explaining_failure(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GuardError(f"can't use {directory} for the run: {error}. Name another with --dir.") from None


def _write_pythons(programs: Path, names: Sequence[str]) -> str:
    """Give this Python other names, and return the PATH on which they come first."""
    programs.mkdir(parents=True, exist_ok=True)
    text = _PYTHON.format(
        startup=shlex.quote(STARTUP_FOLDER), python=shlex.quote(sys.executable), variable=shell.PROGRAM_VARIABLE
    )
    for name in names:
        _write_program(programs / name, text)
    return os.pathsep.join([str(programs), *os.get_exec_path()])


def _write_repeatable_tools(programs: Path, counts: Path, seed: int) -> None:
    counts.mkdir(exist_ok=True)
    # Each tool has a template, a pattern for the arguments that need it, and what to redo when an answer is repeated.
    tools = {
        "date": (_REPEATING, "*+*", ":"),
        "mktemp": (_REPEATING, "*", _MAKE_AGAIN),
        "shuf": (_SEEDED, "*", ""),
        "sort": (_SEEDED, "*-*R* | *random*", ""),
        "mkdir": (_MAKING, "-*p*", ""),
        "mv": (_PLACING, "3:-[fv]", 'rm -rf -- "$source"'),
        "cp": (_PLACING, "3:-[arR] | 3:-[arRfpv][arRfpv]", ":"),
    }
    for name, (template, pattern, again) in tools.items():
        program = shutil.which(name)
        if program is None or (template is _SEEDED and Path(program).resolve().name == "busybox"):
            continue  # BusyBox has no `--random-source`.
        text = template.format(
            variable=SCRIPT_PID,
            no_python=_NO_PYTHON,
            name=name,
            program=shlex.quote(program),
            pattern=pattern,
            again=again,
            counts=shlex.quote(str(counts)),
            answers=shlex.quote(str(programs)),
            seed=seed,
            random_bytes=shlex.join([sys.executable, "-I", "-S", "-c", _RANDOM_BYTES]),
            has_all_files=shlex.join([sys.executable, "-I", "-S", "-c", _HAS_ALL_FILES]),
        )
        _write_program(programs / name, text)


def _write_program(path: Path, text: str) -> None:
    """Write a program, unless it is there already. A restart on a full disk must not fail for this."""
    data = os.fsencode(text)
    if not path.exists() or path.read_bytes() != data:
        path.write_bytes(data)
    path.chmod(0o755)
