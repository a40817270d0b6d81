"""Gives a restart the standard input that the first start read: piped data, and answers to prompts."""

from __future__ import annotations

import builtins
import codecs
import functools
import gc
import io
import os
import posix
import sys
import threading
import weakref
from pathlib import Path
from typing import IO, Any

from ..._errors import GuardError
from ...core.patches import Patch, Stock
from ...core.rundir import events
from . import interception
from .inputs import Inputs
from .ledger import Ledger

MAX_RECORDED_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 20
# Stands for the position while another thread may be reading, and may hold lines that it hasn't passed on yet.
_UNKNOWN = -1


class StandardInput:
    """Copies what the script reads from a pipe or a file, and serves that copy first after a restart.

    An automatic restart inherits the same pipe, which goes on where the copy ends. A new command brings a new pipe,
    which must be empty or begin with what the copy holds.
    """

    def __init__(self, ledger: Ledger, copy: Path) -> None:
        self._ledger = ledger
        self._copy = copy
        self._command = ""
        self._position = 0
        """How many bytes the script's buffers have been given."""
        self._buffer: weakref.ref[io.BufferedReader] | None = None
        """The buffer that was filled last."""
        self._text_files: weakref.WeakSet[io.TextIOWrapper] | None = None
        self._reading_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._length = copy.stat().st_size if copy.exists() else 0
        self._has_ended = bool(ledger.rows_of("stdin ended"))
        self._was_cut_short = bool(ledger.rows_of("stdin cut short"))
        self._is_recording = True
        self._came_empty = False
        self._differs = False
        self._has_compared = False

    def note_command(self, command: str) -> None:
        """Take the token that is different for each `chainer-guard run`, and the same for the restarts within it."""
        self._command = command
        self._differs = [command] in self._ledger.rows_of("stdin differs")
        self._has_compared = self._ledger.rows_of("stdin read")[-1:] == [[command]]

    def attach(self, file: IO[Any]) -> None:
        """Serve a file object that reads descriptor 0."""
        buffer: Any = getattr(file, "buffer", file)
        raw: Any = getattr(buffer, "raw", None)
        if raw is not None and not raw.isatty():
            raw.readinto = functools.partial(self._read_into, weakref.ref(buffer))
            raw.readall = self._read_all

    def read_descriptor(self, stock: Stock, descriptor: int, count: int, /) -> bytes:
        """Stand for `os.read`."""
        if descriptor == 0 and count > 0 and interception.is_scripts(interception.direct_caller()) and not os.isatty(0):
            return self._read(count)
        return stock(descriptor, count)

    def consumed(self) -> int:
        """Return how many bytes have reached the script's code."""
        if not self._position:
            return 0
        if any(thread.is_alive() for thread in list(self._reading_threads)):
            return _UNKNOWN
        count = self._position - self._count_buffered()
        for file, text in self._unread_texts():
            count -= _size_in_bytes(text, file)
            count -= sum(len(decoder.getstate()[0]) for decoder in _decoders_of(file))
        return count

    def move_to(self, position: int | None) -> None:
        """Go on from where `consumed` once was, for a training that reads its batches from standard input."""
        consumed = self.consumed()
        if position is None or position == consumed != _UNKNOWN:
            return
        if _UNKNOWN in (position, consumed) or not self._is_recording:
            reason = "a thread reads it" if self._is_recording else "it couldn't be kept"
            message = (
                f"WARNING: standard input can't be put back to the saved step, since {reason}. The training may get "
                "some of it twice or not at all. Read the data from a file instead."
            )
            events.inexact("stdin", message, once=message)
            return
        for file, text in self._unread_texts():
            file.read(len(text))
            for decoder in _decoders_of(file):
                decoder.reset()
        buffer = self._open_buffer()
        if buffer is not None:
            buffer.read(self._count_buffered())
        self._position = position

    def _open_buffer(self) -> io.BufferedReader | None:
        buffer = None if self._buffer is None else self._buffer()
        return None if buffer is None or buffer.raw is None or buffer.closed else buffer

    def _count_buffered(self) -> int:
        """Return how far the buffer has read ahead. Only its `tell` shows that, which a pipe would refuse."""
        buffer = self._open_buffer()
        if buffer is None:
            return 0
        vars(buffer.raw)["tell"] = lambda: self._position
        try:
            return self._position - buffer.tell()
        finally:
            del vars(buffer.raw)["tell"]

    def _unread_texts(self) -> list[tuple[io.TextIOWrapper, str]]:
        """Return the text files around the buffer, each with what it has read ahead. Scripts often make their own."""
        buffer = self._open_buffer()
        if buffer is None:
            return []
        from ..state.open_files import unread_text  # That package imports NumPy, which must wait for the script.

        if self._text_files is None:
            holders = gc.get_referrers(buffer)
            self._text_files = weakref.WeakSet(each for each in holders if isinstance(each, io.TextIOWrapper))
        return [(file, unread_text(file)) for file in self._text_files if file.buffer is buffer]

    def _read_into(self, buffer: weakref.ref[io.BufferedReader], memory: Any) -> int:
        if buffer is not self._buffer:
            self._buffer = buffer
            self._text_files = None
        data = self._read(len(memory))
        memory[: len(data)] = data
        return len(data)

    def _read_all(self) -> bytes:
        return b"".join(iter(lambda: self._read(_CHUNK_BYTES), b""))

    def _read(self, count: int) -> bytes:
        if not interception.is_active:
            return posix.read(0, count)
        if threading.current_thread() is not threading.main_thread():
            self._reading_threads.add(threading.current_thread())
        if self._was_cut_short:
            raise GuardError(
                "the script reads standard input, and an earlier start read more of it than could be kept. Read the "
                "data from a file instead, and give the same command again."
            )
        if not self._has_compared and not self._differs:
            self._compare_with_copy()
        if self._differs:
            raise GuardError(
                "standard input differs from what this run was given when it began. Give the same input to continue "
                "the run, or add --fresh to start a new one with this input."
            )
        if self._position < self._length:
            with open(self._copy, "rb") as copy:
                data = os.pread(copy.fileno(), count, self._position)
        elif self._has_ended:
            data = b""
        else:
            data = self._read_new(count)
        self._position += len(data)
        return data

    def _read_new(self, count: int) -> bytes:
        data = posix.read(0, count)
        if not data and self._came_empty:
            message = "WARNING: standard input is shorter than when the run began. Give the script the same input."
            events.inexact("stdin", message, once=message)
        if not data and self._length:
            self._has_ended = True
            self._note("stdin ended")
        elif data and self._is_recording:
            self._record(data)
        return data

    def _compare_with_copy(self) -> None:
        """Read as much of a new command's input as the copy holds, and note whether it is the same."""
        compared = 0
        if self._length:
            with open(self._copy, "rb") as copy:
                while not self._differs and (data := posix.read(0, min(self._length - compared, _CHUNK_BYTES))):
                    self._differs = data != copy.read(len(data))
                    compared += len(data)
        self._came_empty = compared == 0 < self._length
        if compared and not self._differs:
            self._differs = compared < self._length or (self._has_ended and bool(posix.read(0, 1)))
        self._has_compared = True
        self._note("stdin differs" if self._differs else "stdin read", self._command)

    def _record(self, data: bytes) -> None:
        try:
            if self._length + len(data) > MAX_RECORDED_BYTES:
                raise OSError(0, f"it is over {MAX_RECORDED_BYTES >> 30} GiB")
            with open(self._copy, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
                copy.write(data)
            self._length += len(data)
        except OSError as error:
            self._is_recording = False
            self._note("stdin cut short")
            events.warning(
                f"standard input can't be kept ({error.strerror}), so this run can't be resumed. To be safe from a "
                "crash, let the script read the data from a file."
            )

    def _note(self, *row: object) -> None:
        with interception.lock:
            self._ledger.add(*row)


def _size_in_bytes(text: str, file: io.TextIOWrapper) -> int:
    """Return how many bytes a file has read to get a text from its middle."""
    if file.newlines == "\r\n" and "\r" not in text:
        text = text.replace("\n", "\r\n")
    byte_order_mark = "".encode(file.encoding)
    return len(text.encode(file.encoding, file.errors or "strict")) - len(byte_order_mark)


def _decoders_of(file: io.TextIOWrapper) -> list[codecs.IncrementalDecoder | io.IncrementalNewlineDecoder]:
    """Return the decoder of a text file, which may hold the first bytes of a character."""
    kinds = codecs.IncrementalDecoder, io.IncrementalNewlineDecoder
    return [held for held in gc.get_referents(file) if isinstance(held, kinds)]


def install(standard_input: StandardInput, inputs: Inputs) -> None:
    def ask(stock: Stock, /, *prompt: object) -> str:
        """A terminal is read in C, and may also be a debugger's. So only the script's own prompts are recorded."""
        caller = interception.direct_caller()
        if not (interception.is_scripts(caller) and sys.stdin is sys.__stdin__ and os.isatty(0)):
            return stock(*prompt)
        typed = []

        def ask_the_user() -> str:
            typed.append(stock(*prompt))
            return typed[0]

        answer = inputs.repeat("answer", caller, ask_the_user)
        if not typed:
            builtins.print(*prompt, answer, sep="", flush=True)
        return answer

    def read_typed(stock: Stock, /, *arguments: Any) -> Any:
        caller = interception.past_stand_ins(sys._getframe(1))
        if interception.is_active and interception.is_scripts(caller):
            return inputs.repeat("answer", caller, lambda: stock(*arguments))
        return stock(*arguments)

    if sys.stdin is not None:
        standard_input.attach(sys.stdin)
    if sys.stdin is not None and sys.stdin.isatty():
        for name in ("read", "readline", "readlines"):
            setattr(sys.stdin, name, functools.partial(read_typed, getattr(sys.stdin, name)))
    parts = [
        interception.intercept("builtins:input", ask),
        interception.intercept("os:read", standard_input.read_descriptor),
    ]
    Patch("answers", True, parts).install()
