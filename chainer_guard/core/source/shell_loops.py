"""Finds the variables that say which pass a shell script's loop is in, such as `i` in `for i in 1 2 3`.

The reading is rough. A loop that it misses only leaves that loop's trials to be known by their order. It also finds
what may go otherwise when a script runs again: the trials that it skips, and the files that it appends to.
"""

from __future__ import annotations

import os
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Iterator

from .shell import is_shell_script

_COMMENT = re.compile(r"(^|\s)#.*")
_COMMAND_START = r"(?:^|[;&|({]|(?<=\bdo)|(?<=\bthen)|(?<=\belse))\s*"
_KEYWORD = re.compile(_COMMAND_START + r"(for|while|until|do|done)(?=[\s;()&|<>]|$)", re.M)
_LOOP_VARIABLE = re.compile(r"\A\s*(?:\(\(\s*)?(\w+)\s*(?:=|\bin\b)|\bread\s+(?:-r\s+)?(\w+)")
_COUNTER = re.compile(r"\b(\w+)=(?:\$\(\(|\$\[|\$\(expr |`expr )|(?:\(\(\s*|\blet\s+[\"']?)(\w+)\s*(?:\+\+|\+=|=)")
# A loop that ends by a command's status retries that command. Its passes are not trials.
_RETRIES = re.compile(r"\bbreak\b|\bexit 0|&& *exit\b(?! *[1-9])|\$\?")
_FUNCTION = re.compile(r"^\s*(?:function\s+(\w+)|(\w+)\s*\(\))[\s()]*\{(.*?)(?:^|;)\s*\}", re.M | re.S)
_SCRIPT = re.compile(r"[\w-]+(?=\.py\b)|(?<=-m )[\w.]+")
_INNER_SCRIPT = re.compile(r"[\w./-]+\.(?:ba)?sh\b")
_FILE_TEST = re.compile(r"(\[|\btest)\s+(!\s+)?-[edfs]\s|\b(if|!)\s+(ls|grep)\s")
_ONLY_IF_MISSING = re.compile(r"-[efs] [^;\n]*\|\|[^;\n]*|! -[efs] [^;\n]*&&[^;\n]*|\bif [^\n]*! -[efs] (?s:.*?)\bfi\b")
_APPENDING = re.compile(r"(>>|\btee\s+(?:-a|--append)\s)\s*((?:\$\([^)]*\)|[^\s;&|<>()])+)")
_ASSIGNMENT = re.compile(r"(?:^|[\s;])(\w+)=((?:\$\([^)]*\)|[^\s;])*)")
_SUBSTITUTION = re.compile(r"\$\{?(\w+)\}?|\$\([^)]*\)")
_EXPORTS_ALL = r"\bset\s+-\w*a|\ballexport\b"

# Stands for each script that the text doesn't name, as when a loop runs `sh trial.sh` or `python $script`.
UNNAMED_SCRIPTS = "*"


def read_job(script: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Return the `pass_variables` of a job's script and of the shell scripts that it runs, and their Python scripts."""
    scripts = list(dict.fromkeys(filter(None, _with_inner_scripts(script))))
    everything = named_scripts("\n".join(map(_code_of, scripts)))
    in_inner_scripts = named_scripts("\n".join(map(_code_of, scripts[1:])))
    variables: dict[str, list[str]] = {}
    for each in scripts:
        for name, started in pass_variables(_code_of(each)).items():
            if UNNAMED_SCRIPTS in started:
                started += in_inner_scripts
            if _is_private(name, scripts):
                variables.setdefault(name, []).extend(started)
    return variables, everything


def pass_variables(text: str) -> dict[str, list[str]]:
    """Return each loop's variable, with the scripts that the loop starts. They have no folder or suffix.

    A variable that the script itself passes to its commands is left out.
    """
    text = _COMMENT.sub(r"\1", text)
    functions = {name or bare_name: body for name, bare_name, body in _FUNCTION.findall(text)}
    found: dict[str, list[str]] = {}
    for head, body in _loops(text):
        called = [functions[word] for word in re.findall(r"\w+", body) if word in functions]
        commands = "\n".join([body, *called])
        scripts = named_scripts(commands)
        if re.search(r"\.sh\b|python\S* +(-u +)?\"?\$", commands):
            scripts.append(UNNAMED_SCRIPTS)
        if scripts and not _RETRIES.search(body):
            for name in map("".join, _LOOP_VARIABLE.findall(head) or _COUNTER.findall(body)):
                if not _is_exported(name, text):
                    found.setdefault(name, []).extend(scripts)
    return found


def named_scripts(text: str) -> list[str]:
    """Return the Python scripts and modules that a text names, without their folders and suffixes."""
    return sorted(set(_SCRIPT.findall(_COMMENT.sub(r"\1", text))))


def may_skip_trials(text: str, script: str) -> bool:
    """Return whether a shell's code gives a script one command several times, and tests for files as it does."""
    text = _COMMENT.sub(r"\1", text).replace("\\\n", " ")
    command_pattern = re.compile(rf"[^;&|\n{{]*\b{re.escape(script)}\b[^;&|<>\n]*")
    repeated = [head + body for head, body in _loops(text)] + [body for *_, body in _FUNCTION.findall(text)]
    for code in filter(_FILE_TEST.search, repeated):
        changing = {"1", "2", "@", *map("".join, _LOOP_VARIABLE.findall(code)), *dict(_ASSIGNMENT.findall(code))}
        for command in command_pattern.findall(code):
            if script in named_scripts(command) and changing.isdisjoint(re.findall(r"\$\{?(\w+|@)", command)):
                return True
    commands = [command.strip() for command in command_pattern.findall(text) if script in named_scripts(command)]
    return len(set(commands)) < len(commands) and len(_FILE_TEST.findall(text)) > 1


def appended_files(script: Path) -> list[str]:
    """Return glob patterns for the files that a job's shell scripts append to, and never empty.

    A Python's own `>>` is left out, since a finished child doesn't print into the same file twice.
    """
    if not os.path.isfile(script):
        return []
    text = "\n".join(_code_of(each) for each in _with_inner_scripts(script) if each and is_shell_script(each))
    text = re.sub(r"[\"']|\\\n", "", text)
    values = {**os.environ, **dict(_ASSIGNMENT.findall(text))}
    folders = ["", *re.findall(r"\bcd\s+([^\s;&)]+)", text)]
    patterns = []
    for found in _APPENDING.finditer(text):
        command = re.split(r"[;|\n]|&&", text[: found.start()])[-1]
        is_pythons = found[1] == ">>" and named_scripts(command) and "echo" not in command
        if not (is_pythons or _is_emptied(found[2], text, values)):
            patterns += [_as_pattern(os.path.join(folder, found[2]), values) for folder in folders]
    return patterns


def _is_emptied(file: str, text: str, values: dict[str, str]) -> bool:
    """Return whether a script starts a file anew. One that writes a header only if the file is missing doesn't."""
    unconditional = _ONLY_IF_MISSING.sub("", text)
    if re.search(rf"((?<!>)> *|\btee +){re.escape(file)}(?![^\s;&|)])", unconditional):
        return True
    path = Path(_as_pattern(file, values))
    removed = [word for words in re.findall(r"\brm +([^;&|\n]*)", text) for word in words.split()]
    return any(
        fnmatch(str(each), _as_pattern(word, values).rstrip("/"))
        for word in removed
        for each in (path, *path.parents)
        if each.name
    )


def _as_pattern(word: str, values: dict[str, str]) -> str:
    """Fill in a word's variables. What isn't known, such as a loop's variable, becomes `*`."""

    def fill_in(found: re.Match[str]) -> str:
        others = {name: value for name, value in values.items() if name != found[1]}
        return _as_pattern(values.get(found[1], "*"), others)

    return _SUBSTITUTION.sub(fill_in, word)


def _loops(text: str) -> Iterator[tuple[str, str]]:
    """Yield what each loop has before its `do`, and after it. A loop that tests a script's status is left out."""
    open_loops: list[list[int]] = []
    for keyword in _KEYWORD.finditer(text):
        if keyword[1] not in ("do", "done"):
            open_loops.append([keyword.end()])
        elif open_loops and keyword[1] == "do":
            open_loops[-1].append(keyword.end())
        elif open_loops:
            start, *after_do = open_loops.pop()
            if after_do and "python" not in text[start : after_do[0]]:
                yield text[start : after_do[0]], text[after_do[0] : keyword.start()]


def _is_exported(name: str, text: str) -> bool:
    text = text.replace("\\\n", " ")
    declared = rf"\b(export|declare +-\w*x)\b.*(?<![$\w{{]){name}\b"
    before_command = rf"(^|[\s;]){name}=(?!\$[(\[]|`)[^;\n]* (\S*python|\S+\.py|\S+\.sh|\$)"
    return any(re.search(pattern, text, re.M) for pattern in (_EXPORTS_ALL, declared, before_command))


def _with_inner_scripts(script: Path, callers: tuple[Path, ...] = ()) -> list[Path | None]:
    """Return a shell script, followed by those that it names, at any depth. None stands for one that can't be found."""
    callers += (script.resolve(),)
    found: list[Path | None] = [script]
    for word in dict.fromkeys(_INNER_SCRIPT.findall(_code_of(script))):
        places = [Path(word), script.parent / word, script.parent / Path(word).name]
        inner = next((place for place in places if os.path.isfile(place) and os.access(place, os.R_OK)), None)
        if inner is None:
            found.append(None)
        elif inner.resolve() not in callers:
            found += _with_inner_scripts(inner, callers)
    return found


def _code_of(script: Path) -> str:
    return _COMMENT.sub(r"\1", script.read_text(encoding="utf-8", errors="replace"))


def _may_use(script: Path | None, name: str) -> bool:
    return script is None or re.search(rf"(?<![-\w]){name}\b", _code_of(script)) is not None


def _is_private(name: str, scripts: list[Path]) -> bool:
    """Return whether a variable can be put in the environment, without any of these scripts acting otherwise."""
    for user in (script for script in scripts if _may_use(script, name)):
        if _is_exported(name, _code_of(user)) or any(_may_use(inner, name) for inner in _with_inner_scripts(user)[1:]):
            return False
    return True
