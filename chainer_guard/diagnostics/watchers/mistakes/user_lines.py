"""Finds the user's line for a warning. Each result is the warning's prefix, such as "train.py:7: ", or is empty."""

from __future__ import annotations

import inspect
import linecache
import os
import re
import sys
import traceback
from typing import Collection

from ....core.source import bytecode
from ....core.source.ownership import is_own_file


def running(skipping: Collection[str] = ()) -> str:
    """Return the innermost of the script's lines that is running, outside the functions with these names."""
    for file, line, function in _own_stack():
        if function not in skipping:
            return _prefix(file, line)
    return ""


def mentioning(pattern: str) -> str:
    """Return the line of the script's running files that matches. Unless there is just one, return the running line."""
    found = []
    for file in {file for file, _, _ in _own_stack()}:
        for number, line in enumerate(linecache.getlines(file), 1):
            code = line.partition("#")[0]
            if re.search(pattern, code):
                found.append(_prefix(file, number))
    if len(found) == 1:
        return found[0]
    return running()


def assigning(owner: object, name: str) -> str:
    """Return the line of the owner's `__init__` that sets this attribute."""
    for cls in type(owner).__mro__:
        constructor = inspect.unwrap(vars(cls).get("__init__", object))
        code = getattr(constructor, "__code__", None)
        if code is None or not is_own_file(code.co_filename):
            continue
        for line, instruction in bytecode.with_lines(code):
            if instruction.opname == "STORE_ATTR" and instruction.argval == name:
                return _prefix(code.co_filename, line)
    return mentioning(rf"\.{re.escape(name)} *=")


def is_in_constructor() -> bool:
    """Return whether one of the script's `__init__` methods is running. Some call their model to size its layers."""
    return any(function == "__init__" for _, _, function in _own_stack())


def _own_stack() -> list[tuple[str, int, str]]:
    """Return the file, the line and the function of each of the script's frames, innermost first."""
    stack = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if is_own_file(code.co_filename):
            stack.append((code.co_filename, line, code.co_name))
    return stack


def _prefix(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}: "
