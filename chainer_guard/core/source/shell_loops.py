"""Finds the variables that say which pass a shell script's loop is in, such as `i` in `for i in 1 2 3`.

The reading is rough. A loop that it misses only leaves that loop's trials to be known by their order. It also finds
the trials that a script may skip when it runs again.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterator, List

from .shell_syntax import ShellCommand, split

_LOOP_VARIABLE = re.compile(r"\A(?:\(\(\s*)?(?!IFS=)(\w+)\s*(?:=|\bin\b)|\bread\s+(?:-r\s+)?(\w+)")
_COUNTER = re.compile(r"\b(\w+)=(?:\$\(\(|\$\[|\$\(expr |`expr )|(?:\(\(\s*|\blet\s+)(\w+)\s*(?:\+\+|\+=|=)")
_SCRIPT = re.compile(r"[\w-]+(?=\.py\b)|(?<=-m )[\w.]+")
_INNER_SCRIPT = re.compile(r"[\w./-]+\.(?:ba)?sh\b")
_FILE_TEST = re.compile(r"(\[|\btest)\s+(!\s+)?-[edfs]\s")
_ASSIGNED = re.compile(r"(?:^|\s)(\w+)=")
# A longer shell script is an installer with its payload.
_MAX_CHARACTERS = 1 << 18

# Stands for each script that the text doesn't name, as when a loop runs `sh trial.sh` or `python $script`.
UNNAMED_SCRIPTS = "*"

Commands = List[ShellCommand]


def read_job(script: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Return the `pass_variables` of a job's script and of the shell scripts that it runs, and their Python scripts."""
    scripts = scripts_of_job(script)
    in_inner_scripts = _named_scripts([command for each in scripts[1:] for command in commands_in(each)])
    variables: dict[str, list[str]] = {}
    for each in scripts:
        for name, started in pass_variables(commands_in(each)).items():
            if UNNAMED_SCRIPTS in started:
                started += in_inner_scripts
            if _is_private(name, scripts):
                variables.setdefault(name, []).extend(started)
    return variables, _named_scripts(commands_in(script)) + in_inner_scripts


def scripts_of_job(script: Path) -> list[Path]:
    """Return a job's script, followed by the shell scripts that it names, at any depth."""
    return list(dict.fromkeys(filter(None, _with_inner_scripts(script))))


def commands_in(script: Path) -> Commands:
    with open(script, encoding="utf-8-sig", errors="replace") as file:
        return split(file.read(_MAX_CHARACTERS))


def pass_variables(commands: Commands) -> dict[str, list[str]]:
    """Return each loop's variable, with the scripts that the loop starts. They have no folder or suffix.

    A variable that the script itself passes to its commands is left out.
    """
    functions = _functions(commands)
    found: dict[str, list[str]] = {}
    for head, body in _loops(commands):
        called = [command for word in re.findall(r"\w+", _text(body)) for command in functions.get(word, [])]
        scripts = _named_scripts(body + called)
        if re.search(r"\.sh\b|python\S* +(-u +)?\$", _text(body + called)):
            scripts.append(UNNAMED_SCRIPTS)
        if scripts and not any(map(_ends_retries, body)):
            for name in map("".join, _LOOP_VARIABLE.findall(_text(head)) or _COUNTER.findall(_text(body))):
                if not _is_exported(name, commands):
                    found.setdefault(name, []).extend(scripts)
    return found


def may_skip_trials(commands: Commands, script: str) -> bool:
    """Return whether a shell's code gives a script one command several times, and tests for files as it does."""
    repeated = [head + body for head, body in _loops(commands)] + list(_functions(commands).values())
    for block in repeated:
        text = _text(block)
        changing = {"1", "2", "@", *map("".join, _LOOP_VARIABLE.findall(text)), *_ASSIGNED.findall(text)}
        is_same = any(changing.isdisjoint(re.findall(r"\$\{?(\w+|@)", start)) for start in _starts(script, block))
        if is_same and any(map(_tests_for_file, block)):
            return True
    starts = _starts(script, commands)
    return len(set(starts)) < len(starts) and sum(map(_tests_for_file, commands)) > 1


def _starts(script: str, commands: Commands) -> list[str]:
    """Return the words of each command that starts a Python script, without any that only has it in a `$(...)`."""
    lines = [" ".join(command.words) for command in commands]
    return [line for line in lines if script in _SCRIPT.findall(re.sub(r"\$\(.*\)|`.*`", "", line))]


def _tests_for_file(command: ShellCommand) -> bool:
    is_condition = bool({"if", "!"}.intersection(command.keywords))
    return bool(_FILE_TEST.search(command.text)) or (is_condition and command.words[:1] in (["ls"], ["grep"]))


def _ends_retries(command: ShellCommand) -> bool:
    """Return whether a command ends its loop by a status. Such a loop retries, and its passes are not trials."""
    if command.words == ["exit"]:
        return command.follows == "&&"
    return command.words[:1] == ["break"] or command.words == ["exit", "0"] or "$?" in command.text


def _named_scripts(commands: Commands) -> list[str]:
    """Return the Python scripts and modules that some commands name, without their folders and suffixes."""
    return sorted(set(_SCRIPT.findall(_text(commands))))


def _loops(commands: Commands) -> Iterator[tuple[Commands, Commands]]:
    """Yield what each loop has before its `do`, and after it. A loop that tests a script's status is left out."""
    open_loops: list[list[int]] = []
    for index, keyword in _keywords(commands):
        if keyword in ("for", "while", "until"):
            open_loops.append([index])
        elif open_loops and keyword == "do":
            open_loops[-1].append(index)
        elif open_loops and keyword == "done":
            start, *at_do = open_loops.pop()
            if at_do and "python" not in _text(commands[start : at_do[0]]):
                yield commands[start : at_do[0]], commands[at_do[0] : index]


def _functions(commands: Commands) -> dict[str, Commands]:
    functions = {}
    open_braces = []
    for index, keyword in _keywords(commands):
        if keyword == "{":
            open_braces.append(index)
        elif open_braces and keyword == "}":
            start = open_braces.pop()
            if start and "function" in commands[start - 1].keywords:
                functions[commands[start - 1].words[0]] = commands[start:index]
    return functions


def _keywords(commands: Commands) -> list[tuple[int, str]]:
    return [(index, keyword) for index, command in enumerate(commands) for keyword in command.keywords]


def _is_exported(name: str, commands: Commands) -> bool:
    exports_all = r"^set\s+-\w*a|\ballexport\b"
    declared = rf"^(export|declare +-\w*x)\b.*(?<![$\w{{]){name}\b"
    before_command = rf"(^|\s){name}=(?!\$[(\[]|`).* (\S*python|\S+\.py|\S+\.sh|\$)"
    return re.search(f"{exports_all}|{declared}|{before_command}", _text(commands), re.MULTILINE) is not None


def _with_inner_scripts(script: Path, callers: tuple[Path, ...] = ()) -> list[Path | None]:
    """Return a script, followed by those that it names, at any depth. None stands for one that can't be found."""
    callers += (script.resolve(),)
    found: list[Path | None] = [script]
    for word in dict.fromkeys(_INNER_SCRIPT.findall(_text(commands_in(script)))):
        places = [Path(word), script.parent / word, script.parent / Path(word).name]
        inner = next((place for place in places if os.path.isfile(place) and os.access(place, os.R_OK)), None)
        if inner is None:
            found.append(None)
        elif inner.resolve() not in callers:
            found += _with_inner_scripts(inner, callers)
    return found


def _text(commands: Commands) -> str:
    return "\n".join(command.text for command in commands)


def _may_use(script: Path | None, name: str) -> bool:
    return script is None or re.search(rf"(?<![-\w]){name}\b", _text(commands_in(script))) is not None


def _is_private(name: str, scripts: list[Path]) -> bool:
    """Return whether a variable can be put in the environment, without any of these scripts acting otherwise."""
    for user in (script for script in scripts if _may_use(script, name)):
        is_inherited = any(_may_use(inner, name) for inner in _with_inner_scripts(user)[1:])
        if is_inherited or _is_exported(name, commands_in(user)):
            return False
    return True
