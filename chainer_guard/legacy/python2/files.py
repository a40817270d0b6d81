"""Restores Python 2's files, which took text and bytes alike, and its print statement and pickles.

After `f = open("model", "w")`, a script could call both `f.write("text")` and `pickle.dump(model, f)`. So a file here
is binary whatever its mode, and converts the text that it is given. The script gets its lines as text, while a library
that calls `read` gets bytes.
"""

from __future__ import annotations

import argparse
import builtins
import codecs
import contextlib
import fileinput
import functools
import gzip
import io
import pickle
import re
import sys
from typing import IO, Any, Callable, Iterable

from ...core.rundir import outputs
from ...core.strings import ByteString, encoded_array, mixable, to_bytes, to_text
from .. import pickled_classes
from . import differences, ordering
from .formatting import shown

_LINE_END = re.compile(rb"[\r\n]")


class TextOrBinary:
    """A mixin for binary files. They take text too, and give it when iterated. Libraries still `read` bytes."""

    #: True if the script opened the file without a "b".
    is_text = False

    def write(self, data: Any) -> int:
        return super().write(to_bytes(encoded_array(data)))  # type: ignore[misc]

    def __next__(self) -> str:
        if line := self.as_text(self.readline()):  # type: ignore[attr-defined]
            return line
        raise StopIteration

    def as_text(self, data: bytes) -> str:
        if not data.isascii():
            differences.characters(getattr(self, "name", "a file"))
        return to_text(data)


class _UniversalReader(TextOrBinary, io.BufferedReader):  # type: ignore[misc]
    """A file that was opened with "U". Its lines may also end with a carriage return, as those from old Macs do."""

    def readline(self, size: int | None = -1) -> bytes:
        limit = sys.maxsize if size is None or size < 0 else size
        line = b""
        while (ahead := self.peek()) and len(line) < limit and not line.endswith((b"\r", b"\n")):
            end = _LINE_END.search(ahead)
            line += self.read(min(end.end() if end else len(ahead), limit - len(line)))
        if line.endswith(b"\r") and ahead.startswith(b"\n"):
            line += self.read(1)
        return line

    def as_text(self, data: bytes) -> str:
        return super().as_text(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))


def _lenient(stock: type) -> type:
    return type("file", (TextOrBinary, stock), {})


_BUFFERED = {stock: _lenient(stock) for stock in (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)}
_GzipFile = _lenient(gzip.GzipFile)


class StringIO(TextOrBinary, io.BytesIO):  # type: ignore[misc]
    """A file in memory that holds text until it is given bytes. This module stands for `StringIO` and `cStringIO`."""

    def __init__(self, initial: str | bytes = "") -> None:
        super().__init__(to_bytes(initial))
        self.is_text = isinstance(initial, str)

    def write(self, data: Any) -> int:
        self.is_text &= isinstance(data, str)
        return super().write(data)

    def getvalue(self) -> Any:
        if self.is_text:
            return to_text(super().getvalue())
        return ByteString(super().getvalue())


def open_file(name: Any, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    """Stand for `open`."""
    if options:  # Only Python 3 has more options, so the script has a branch for it.
        return builtins.open(name, mode, buffering, **options)
    access = "".join(letter for letter in mode if letter in "rwax+") or "r"
    stock: Any = builtins.open(name, f"{access}b")  # noqa: SIM115
    buffer_size = 1 if buffering in (0, 1) else io.DEFAULT_BUFFER_SIZE
    kind = _UniversalReader if "U" in mode and access == "r" else _BUFFERED[type(stock)]
    file = kind(stock.detach(), buffer_size)
    file.is_text = "b" not in mode
    outputs.tracker.rebuffered(file)
    return file


class FileType(argparse.FileType):
    """An `argparse.FileType` that opens files as Python 2's `open` did, which kept the "\\r" of a line's end."""

    def __call__(self, string: str) -> Any:
        if string == "-":
            return super().__call__(string)
        try:
            return open_file(string, self._mode, self._bufsize)
        except OSError as error:
            raise argparse.ArgumentTypeError(f"can't open '{string}': {error}") from error


def open_with_codec(filename: Any, mode: str = "rb", encoding: str | None = None, *rest: Any, **options: Any) -> Any:
    """Stand for `codecs.open`, which was `open` unless it got an encoding."""
    if encoding is None:
        return open_file(filename, mode)
    return codecs.open(filename, mode.replace("U", "") or "r", encoding, *rest, **options)


def lines_of_files(*arguments: Any, **options: Any) -> Any:
    """Stand for `fileinput.input`, which kept the "\\r" of a line's end."""
    if len(arguments) < 2 and options.keys() <= {"files"}:
        options["openhook"] = functools.partial(builtins.open, errors="surrogateescape", newline="\n")
    return fileinput.input(*arguments, **options)


def temporary(name: str) -> Callable[..., Any]:
    """Return what stands for one of `tempfile`'s functions. Its files were binary by default, and took text."""

    def make(*arguments: Any, **options: Any) -> Any:
        import tempfile

        made = getattr(tempfile, name)(*arguments, **options)
        stock = getattr(made, "file", made)
        if type(stock) not in _BUFFERED:
            return made
        file = _BUFFERED[type(stock)](stock.detach())
        if made is stock:
            return file
        made.file = made._closer.file = file
        return made

    return make


def open_descriptor(descriptor: int, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    """Stand for `os.fdopen`. Scripts reopen `sys.stdout` without a buffer, and libraries need it to be a text file."""
    if buffering == 0 and "b" not in mode:
        stream = builtins.open(descriptor, mode + "b", 0, closefd=descriptor > 2)  # noqa: SIM115
        return io.TextIOWrapper(stream, errors="surrogateescape", write_through=True)
    return open_file(descriptor, mode, buffering, **options)


def open_gzip(filename: Any, mode: str = "rb", *arguments: Any, **options: Any) -> Any:
    if "t" in mode:
        return gzip.open(filename, mode, *arguments, **options)
    return _GzipFile(filename, mode, *arguments, **options)


def read(file: Any, size: Any = -1) -> str | bytes:
    """Stand for `read`, which gives text only for the whole of a text file.

    A script that asks for a count of bytes reads a binary format, whatever its mode. For an archive, `size` is a
    member's name.
    """
    data = file.read(size)
    if getattr(file, "is_text", False) and size < 0 and b"\0" not in data:
        return file.as_text(data)
    return mixable(data)


def read_line(file: Any, size: int = -1) -> str | bytes:
    """Stand for `readline`. A library's binary file, such as an archive's member, gives bytes that equal text."""
    line = file.readline(size)
    if isinstance(file, TextOrBinary):
        return file.as_text(line)
    return mixable(line)


def read_lines(file: Any, *hint: int) -> list[str | bytes]:
    return list(map(mixable, file.readlines(*hint)))


def write(file: Any, data: Any) -> int | None:
    """Stand for `write` on any of Python 3's files, each of which takes only text or only bytes."""
    if isinstance(file, io.TextIOWrapper):
        _write_text(file, data)
        return None
    if isinstance(file, io.BufferedIOBase) and not isinstance(file, TextOrBinary):
        data = to_bytes(data)
    return file.write(data)


def _write_text(file: IO[str], data: str | bytes) -> None:
    """Write to one of Python 3's text files, such as `sys.stdout`. What its encoding lacks is written as bytes."""
    vars(file).pop("softspace", None)
    try:
        file.write(to_text(data))
    except UnicodeEncodeError:
        file.flush()
        file.buffer.write(to_bytes(data))  # type: ignore[attr-defined]


def print_to(file: Any, *values: object, newline: bool = True) -> None:
    """Stand for the print statement. After a final comma, `file.softspace` asks the next print for a space."""
    if file is None:
        file = sys.stdout
    text = ""
    needs_space = getattr(file, "softspace", False)
    for value in values:
        if needs_space:
            text += " "
        word = str(shown(value))
        text += word
        needs_space = not word.endswith(("\n", "\t", "\r"))
    if newline:
        text += "\n"
    write(file, text)
    with contextlib.suppress(AttributeError):  # Some files take no attributes.
        file.softspace = needs_space and not newline


def stream_codec(stock: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return what stands for `codecs.getwriter` or `getreader`. The standard streams now convert by themselves."""

    def get(encoding: str) -> Callable[..., object]:
        def wrap(file: object, *rest: object, **named: object) -> object:
            if isinstance(file, io.TextIOBase):
                return file
            return stock(encoding)(file, *rest, **named)

        return wrap

    return get


class _ByteStringUnpickler(pickle._Unpickler):
    """Reads each of Python 2's strings as text if it is ASCII. Python 3's own unpickler has one rule for all."""

    def _decode_string(self, value: bytes) -> str | bytes:
        return value.decode() if value.isascii() else ByteString(value)


def _with_our_classes(unpickler: type[Any]) -> type[Any]:
    def find_class(self: Any, module: str, name: str) -> Any:
        found = unpickler.find_class(self, module, name)
        # A ByteString is pickled as a call of `bytes`, which plain bytes are not.
        return ByteString if found is bytes else ordering.ours(found)

    return type(unpickler.__name__, (unpickler,), {"find_class": find_class})


_UNPICKLERS = (pickled_classes.Unpickler, _ByteStringUnpickler)
_PYTHON_2_UNPICKLERS = (_with_our_classes(pickled_classes.Unpickler), _with_our_classes(_ByteStringUnpickler))


def load_pickle(file: Any, **options: Any) -> Any:
    """Load a pickle that Python 2 may have written, for a file of Python 3."""
    return _load(file, options, *_UNPICKLERS)


def load_python2_pickle(file: Any, **options: Any) -> Any:
    """Load a pickle for a file of Python 2, whose sets keep their order, and whose bytes still equal text."""
    return ordering.loaded(_load(file, options, *_PYTHON_2_UNPICKLERS))


def _load(file: Any, options: dict[str, Any], quick: type[Any], lenient: type[Any]) -> Any:
    if isinstance(file, io.TextIOWrapper):
        file = file.buffer
    if options or not _can_seek(file):
        return quick(file, **options).load()
    start = file.tell()
    try:
        return quick(file).load()  # Many times quicker, where all is ASCII.
    except UnicodeDecodeError:
        file.seek(start)
    return lenient(file).load()


def _can_seek(file: Any) -> bool:
    try:
        return bool(file.seekable())
    except AttributeError:  # A member of a streamed tar file raises it too.
        return False


def load_pickled_string(data: str | bytes, **options: Any) -> Any:
    return load_python2_pickle(io.BytesIO(to_bytes(data)), **options)


def write_lines(file: IO[str], lines: Iterable[str | bytes]) -> None:
    for line in lines:
        write(file, line)
