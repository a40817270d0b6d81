"""Says, once, where a run meets something that Python 2 did in a way that we can't match."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from ...core import hash_order
from ...core.rundir import events
from ...core.strings import to_bytes
from ..reporting import say_at_line

_Value = TypeVar("_Value")
_said: set[str] = set()
# Text as `repr` shows it, alone or in a container: the 'relu' of "net_['relu', 3].npz". A quotation in a sentence
# follows a word.
_QUOTED_TEXT = re.compile(r"(?<![A-Za-z0-9])(?<![A-Za-z0-9] )'[^'\n]*'(?![A-Za-z0-9])")
# Longer text is data, as is text of several lines. It is neither a file's name nor settings that are hashed.
_MAX_NAME_LENGTH = 4096


def characters(file_name: object) -> None:
    say(
        "characters",
        f"{file_name} has text beyond ASCII. Where the script doesn't decode it, Python 2 counted, indexed and split "
        "it by bytes, and this run does so by characters.",
    )


def version_test(result: _Value) -> _Value:
    """Return the result of a condition that asks for Python's version."""
    say_at_line("version", "asks which Python this is, and so takes its branch for Python 3.", max_lines=1)
    return result


def tested_for_unicode(value: Any) -> Any:
    """Return the value, or the type, of which the script asks whether it is `unicode` rather than `str`."""
    if isinstance(value, str) or value is str:
        what = "asks whether text is unicode. Here all text is unicode, even what Python 2 held as str."
        say_at_line("unicode", what, max_lines=1)
    return value


def split_lines(text: str, keepends: bool = False) -> list[str]:
    """Stand for `splitlines`, as `unicode` had it."""
    lines = text.splitlines(keepends)
    if len(lines) != len(to_bytes(text).splitlines()):
        what = (
            "ends a line at a form feed or its like, as Python 2 did in unicode. In a str, only \\n and \\r ended one."
        )
        say_at_line("lines", what, max_lines=1)
    return lines


def used_as_name(name: _Value, has_unicode_literal: bool) -> _Value:
    """Return a file's name, or text that is about to be hashed, with a warning if Python 2 may have had a `u` in it."""
    may_be_unicode = has_unicode_literal or hash_order.text_is_unicode
    if may_be_unicode and isinstance(name, str) and len(name) < _MAX_NAME_LENGTH and "\n" not in name:
        quoted = _QUOTED_TEXT.search(name)
        if quoted:
            say_at_line(
                "repr in a name",
                f"makes a file's name or a hash from text that holds {quoted[0]}. If that is the repr of unicode, "
                f"Python 2 wrote u{quoted[0]}, and the files that it saved have other names.",
            )
    return name


def ordered_by_address(value: object) -> None:
    kind = type(value).__name__
    what = f"orders two {kind} objects. Python 2 went by their addresses in memory, and here they count as equal."
    say_at_line("address", what, max_lines=1)


def say(topic: str, message: str) -> None:
    if topic not in _said:
        _said.add(topic)
        events.warning(message)
