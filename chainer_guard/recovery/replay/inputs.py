"""Gives a restart's set-up the values that the first start got from outside, such as temporary names and UUIDs.

Random bytes from `os.urandom` or `secrets` may be a key, which must be neither stored nor used twice. They are
recorded only once the script has put them in a file's name, where anyone can read them.
"""

from __future__ import annotations

import collections
import os
import sys
from types import FrameType
from typing import Any, Callable, Iterator, TypeVar

from ...core.patches import Patch, Stock
from ...core.rundir import events
from ...core.rundir.supervision import Supervision
from . import interception
from .caches import Caches
from .ledger import Ledger
from .locations import is_file

# How many results of one call in the source are recorded in one set-up. A call that runs more often is polling.
MAX_RECORDED_CALLS = 10_000
# A shorter token might be in a path by chance.
_MIN_TOKEN_LENGTH = 4
# A longer one fits in no file's name.
_MAX_TOKEN_LENGTH = 255
_MAX_PENDING_TOKENS = 16
# A file's contents are longer than its path, so a token must be longer not to be in them by chance.
_MIN_LENGTH_IN_CONTENTS = 8
_MAX_SEARCHED_BYTES = 1 << 16

Value = TypeVar("Value")


class Inputs:
    """Records values outside trainings. A value is known by the call that asked, and by how often that has asked."""

    def __init__(self, ledger: Ledger, supervision: Supervision, on_input: Callable[[FrameType | None], None]) -> None:
        self._ledger = ledger
        self._supervision = supervision
        self._on_input = on_input
        self._recorded = {tuple(key): value for *key, value in ledger.rows_of("input")}
        self._counts: collections.Counter[tuple[str, int, int]] = collections.Counter()
        self._tokens: collections.deque[tuple[tuple[str, int, int, int], str]]
        self._tokens = collections.deque(maxlen=_MAX_PENDING_TOKENS)
        """The set-up's newest random tokens that aren't on record, each after its call."""

    @property
    def is_in_set_up(self) -> bool:
        return not self._supervision.open_sessions

    def repeat(self, kind: str, caller: FrameType | None, get: Callable[[], Value]) -> Value:
        """Return what this call got in an earlier start. Otherwise, record and return `get()`, which JSON must hold."""
        if not self.is_in_set_up:
            return get()
        call, count = self._count(kind, caller)
        if (*call, count) in self._recorded:
            return self._recorded[(*call, count)]
        value = get()
        if count <= MAX_RECORDED_CALLS:
            with interception.lock:
                self._on_input(caller)
                self._ledger.add("input", *call, count, value)
        elif count == MAX_RECORDED_CALLS + 1 and (*call, 1) in self._recorded and caller is not None:
            events.warning(
                f"{caller.f_code.co_filename}:{caller.f_lineno} asks for the {kind} more than {MAX_RECORDED_CALLS:,} "
                "times. A restart repeats only that many answers, so the later ones differ from the first start's."
            )
        return value

    def repeat_if_public(self, caller: FrameType | None, token: str) -> str:
        """Return the token that this call got in an earlier start, if that named a file. Otherwise return this one."""
        call, count = self._count(f"token of {len(token)}", caller)
        if (*call, count) in self._recorded:
            return self._recorded[(*call, count)]
        if len(token) >= _MIN_TOKEN_LENGTH:
            with interception.lock:
                self._tokens.append(((*call, count), token))
        return token

    def note_path(self, path: str) -> None:
        """Record the tokens that are part of a path which the script is about to change. Hold the lock."""
        for call, token in self._tokens.copy():
            if token in path:
                self._tokens.remove((call, token))
                self._ledger.add("input", *call, token)

    def has_new_token(self, file: str) -> bool:
        """Return whether the beginning of a file holds a token that this start has drawn, and no other start had."""
        tokens = [token for _, token in self._tokens.copy() if len(token) >= _MIN_LENGTH_IN_CONTENTS]
        if not tokens or not is_file(file) or not os.access(file, os.R_OK):
            return False
        with open(file, "rb") as opened:
            contents = opened.read(_MAX_SEARCHED_BYTES)
        return any(token.encode() in contents or token in contents.hex() for token in tokens)

    def _count(self, kind: str, caller: FrameType | None) -> tuple[tuple[str, int, int], int]:
        """Return what a call is known by, and how often it has now asked."""
        with interception.lock:
            call = kind, self._supervision.trainers_started, interception.site(caller)
            self._counts[call] += 1
            return call, self._counts[call]


def install(inputs: Inputs, caches: Caches) -> None:
    def temporary_names(stock: Stock) -> Iterator[str]:
        names = stock()
        caller = interception.responsible(sys._getframe(1))
        if not interception.is_scripts(caller):
            return names
        return iter(lambda: inputs.repeat("temporary name", caller, lambda: next(names)), None)

    def new_uuid(stock: Stock, /, *arguments: Any, **options: Any) -> Any:
        caller = interception.direct_caller()
        if not interception.is_scripts(caller):
            return stock(*arguments, **options)
        return sys.modules["uuid"].UUID(inputs.repeat("UUID", caller, lambda: stock(*arguments, **options).hex))

    def new_token(stock: Stock, /, *arguments: Any, **options: Any) -> Any:
        token = stock(*arguments, **options)
        if not inputs.is_in_set_up or len(token) > _MAX_TOKEN_LENGTH:
            return token
        caller = interception.direct_caller()
        if not interception.is_scripts(caller):
            return token
        with interception.lock:
            caches.note_random_bytes()
        if isinstance(token, bytes):
            return bytes.fromhex(inputs.repeat_if_public(caller, token.hex()))
        return inputs.repeat_if_public(caller, token)

    tokens = ("os:urandom", "secrets:token_bytes", "secrets:token_hex", "secrets:token_urlsafe")
    parts = [
        *(interception.intercept(target, new_token) for target in tokens),
        interception.intercept("tempfile:_get_candidate_names", temporary_names),
        interception.intercept("uuid:uuid1", new_uuid),
        interception.intercept("uuid:uuid4", new_uuid),
    ]
    Patch("temporary names", True, parts).install()
