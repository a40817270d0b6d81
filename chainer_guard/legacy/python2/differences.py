"""Says, once, where a run meets something that Python 2 did in a way that we can't match."""

from __future__ import annotations

from typing import Any, TypeVar

from ...core.rundir import events
from ...core.strings import to_bytes
from ..reporting import say_at_line

_Value = TypeVar("_Value")
_said: set[str] = set()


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


def ordered_by_address(value: object) -> None:
    kind = type(value).__name__
    what = f"orders two {kind} objects. Python 2 went by their addresses in memory, and here they count as equal."
    say_at_line("address", what, max_lines=1)


def say(topic: str, message: str) -> None:
    if topic not in _said:
        _said.add(topic)
        events.warning(message)
