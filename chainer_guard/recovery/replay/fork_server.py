"""Notices when the script's own code changes files in a fork server, where no file call is intercepted.

`multiprocessing` may import the script, or modules of its choice, in the server from which it forks its workers. The
workers inherit what was noticed there, and report it.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from . import interception

_CHANGING_EVENTS = frozenset(
    {"os.link", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.system", "os.truncate", "subprocess.Popen"}
)

has_changed_files = False


def watch() -> None:
    """Call this in the fork server, before it imports anything."""
    server = os.getpid()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        global has_changed_files
        is_writing = event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_writing or event in _CHANGING_EVENTS) and os.getpid() == server:
            has_changed_files |= interception.asking_script(sys._getframe(1)) is not None

    sys.addaudithook(audit)
