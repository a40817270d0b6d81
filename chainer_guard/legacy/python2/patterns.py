"""Restores Python 2's regular expressions, in which `\\w`, `\\d`, `\\s` and `\\b` knew only ASCII without `re.UNICODE`.

A tokenizer such as `re.findall(r"\\w+", text)` would otherwise find other words than the vocabulary has.
"""

from __future__ import annotations

import functools
import re
from typing import Any, Callable

from ...core.strings import from_library, to_text
from ..substitutes.python import compile_leniently, replace_counting, split_at_text

_INLINE_UNICODE = re.compile(r"\(\?[a-zA-Z]*u[a-zA-Z]*\)")
# The group holds an escaped backslash, which is passed over.
_UNKNOWN_IN_REPLACEMENT = re.compile(r"(\\\\)|\\(?![abfgnrtv])[A-Za-z]")


def compiled(pattern: Any, flags: int = 0) -> Any:
    """Stand for `re.compile`."""
    pattern = to_text(pattern)
    if isinstance(pattern, str):
        flags &= ~(re.LOCALE.value | re.ASCII.value)
        if not flags & re.UNICODE.value and not _INLINE_UNICODE.search(pattern):
            flags |= re.ASCII.value
    return compile_leniently(pattern, flags)


def _call(method: Callable[..., Any], pattern: Any, *arguments: Any, **named: Any) -> Any:
    return from_library(method(pattern, *map(to_text, arguments), **named))


def _function(method: Callable[..., Any], flags_place: int) -> Callable[..., Any]:
    """Return a function of `re`, given a compiled pattern's method and the count of its arguments before `flags`.

    It can be pickled, as a tokenizer that is sent to a worker must be.
    """
    return functools.partial(_compile_and_call, method, flags_place)


def _compile_and_call(
    method: Callable[..., Any], flags_place: int, pattern: Any, *arguments: Any, flags: int = 0, **named: Any
) -> Any:
    if len(arguments) > flags_place:
        flags = arguments[flags_place]
    return method(compiled(pattern, flags), *arguments[:flags_place], **named)


def _subn(pattern: Any, repl: Any, *arguments: Any, **named: Any) -> tuple[Any, int]:
    """Stand for `subn`. A function could return encoded text, and an unknown escape such as `\\d` stayed as it was."""
    if callable(repl):
        return replace_counting(pattern, lambda match: to_text(repl(match)), *arguments, **named)
    if "\\" in repl:
        repl = _UNKNOWN_IN_REPLACEMENT.sub(lambda escape: escape[1] or "\\" + escape[0], to_text(repl))
    return replace_counting(pattern, repl, *arguments, **named)


def _sub(pattern: Any, *arguments: Any, **named: Any) -> Any:
    return _subn(pattern, *arguments, **named)[0]


_SEARCHES = ("findall", "finditer", "match", "search")
# What stands for each method of a compiled pattern, and for each function of `re`.
METHODS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_call, getattr(re.Pattern, name)) for name in _SEARCHES},
    "sub": functools.partial(_call, _sub),
    "subn": functools.partial(_call, _subn),
}
FUNCTIONS: dict[str, object] = {
    **{name: _function(method, 1 if name in _SEARCHES else 3) for name, method in METHODS.items()},
    "compile": compiled,
    "split": _function(functools.partial(_call, split_at_text), 2),
}
