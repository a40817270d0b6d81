"""Carries a replica's exception to the main process."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from typing import Any, Iterator, NamedTuple

from ...faults.catalogue.exceptions import chain
from .settings import is_plain

MOST_CAUSES = 8


class ReplicaTraceback(Exception):
    """The text of a traceback in another process, shown as the cause of the exception raised for it here."""


class _Record(NamedTuple):
    pickled: bytes | None
    lineage: list[tuple[str, str]]
    text: str
    attributes: dict[str, Any]


class Failure:
    """An exception and its causes, in a form that can always be pickled."""

    def __init__(self, error: BaseException, *, fatal: bool) -> None:
        self.fatal = fatal
        """Whether the replica can't go on: its CUDA context is dead, or it failed outside the user's code."""
        self._text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        self._chain = [_record(link) for link, _ in zip(chain(error), range(MOST_CAUSES))]

    def rebuild(self, replica: str) -> BaseException:
        error: BaseException = ReplicaTraceback(f"in {replica}:\n\n{self._text}")
        for record in reversed(self._chain):
            cause, error = error, _rebuild(record)
            error.__cause__ = cause
        if hasattr(error, "add_note"):
            error.add_note(f"Raised in {replica}.")
        return error


def _record(error: BaseException) -> _Record:
    pickled = None
    with contextlib.suppress(Exception):  # It is then rebuilt from its class's name.
        pickled = pickle.dumps(error)
    lineage = [(kind.__module__, kind.__name__) for kind in type(error).__mro__]
    return _Record(pickled, lineage, str(error), {k: v for k, v in vars(error).items() if is_plain(v)})


def _rebuild(record: _Record) -> BaseException:
    for make in _makers(record):
        with contextlib.suppress(Exception):  # A class with unusual arguments: try the next way.
            error = make()
            if record.text in str(error):
                return error
    return RuntimeError(f"{record.lineage[0][1]}: {record.text}")


def _makers(record: _Record) -> Iterator[Any]:
    yield lambda: _unpickled(record)
    known = {(kind.__module__, kind.__name__): kind for kind in _descendants(BaseException)}
    for name in record.lineage:
        if name in known:
            yield lambda kind=known[name]: _bare(kind, record)


def _unpickled(record: _Record) -> BaseException:
    error = pickle.loads(record.pickled or b"")
    if str(error) != record.text:
        raise ValueError("its constructor changed the message")
    return error


def _bare(kind: type[BaseException], record: _Record) -> BaseException:
    error = kind.__new__(kind)
    error.args = (record.text,)
    vars(error).update(record.attributes)
    return error


def _descendants(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _descendants(subclass)
