"""Gives the warning for a silent mistake, and reads the setting that hides it."""

from __future__ import annotations

import os
from typing import Sequence

from ...._errors import GuardError
from ....core.rundir import events

_VARIABLE = "CHAINER_GUARD_WARN"


def warn(name: str, prefix: str, message: str) -> None:
    """Warn of the mistake with this name, once in a run. `prefix` comes from one of the functions in `user_lines`."""
    events.warning(f"{prefix}{message} ({_VARIABLE}=-{name} hides this.)", once=prefix + message)


def is_wanted(name: str) -> bool:
    """Return whether the user wants to be warned of this mistake."""
    words = _words()
    chosen = {word for word in words if not word.startswith("-")} or {"all"}
    return f"-{name}" not in words and (name in chosen or "all" in chosen)


def check_setting(names: Sequence[str]) -> None:
    """Raise GuardError if the setting has a word that is none of these names."""
    known = {*names, "all", "none"}
    if not _words() <= known | {f"-{name}" for name in known}:
        raise GuardError(
            f"{_VARIABLE}={os.environ[_VARIABLE]} can't be used. Give none, or some of {', '.join(names)}. "
            "A minus before a name leaves that one out.",
            kind="user-error",
        )


def _words() -> set[str]:
    setting = os.environ.get(_VARIABLE) or "all"
    return {word.strip().lower() for word in setting.split(",")}
