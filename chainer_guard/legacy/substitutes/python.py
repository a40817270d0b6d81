"""Functions and leniencies that Python 3 has dropped."""

from __future__ import annotations

import collections.abc
import functools
import itertools
import math
import operator
import re
import sys
import time
from typing import Any, Callable, NamedTuple

from .. import eras
from ..arrays import promotion
from ..reporting import note_repair
from .arguments import Function, whole

clock = time.perf_counter if sys.platform == "win32" else time.process_time
_OUTDATED_SYNTAX = re.compile(r"\\(?P<letter>[ceg-mo-qyzCE-MO-RTVXY])|(?P<known>\\.)|(?P<flags>\(\?[aimsux]+\))")


def gcd(a: int, b: int) -> int:
    """Return the greatest common divisor, with the sign of `b`, or of `a` if `b` is 0."""
    return math.gcd(int(a), int(b)) * (-1 if (b or a) < 0 else 1)


class ArgSpec(NamedTuple):
    """What `inspect.getargspec` returned."""

    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[object, ...] | None


def getargspec(function: Function) -> ArgSpec:
    import inspect

    return ArgSpec(*inspect.getfullargspec(function)[:4])


def unescape(parser: object, text: str) -> str:
    import html

    return html.unescape(text)


def getchildren(element: Any) -> list[Any]:
    return list(element)


def getiterator(element: Any, tag: str | None = None) -> list[Any]:
    return list(element.iter(tag))


def tostring(array: Any, *arguments: str, **options: str) -> bytes:
    return array.tobytes(*arguments, **options)


def fromstring(array: Any, data: bytes) -> None:
    array.frombytes(data)


def without_encoding(stock: Function, /, *arguments: Any, encoding: str | None = None, **options: Any) -> Any:
    if encoding:
        note_repair("passes encoding= to json. Python ignored that until 3.9, so it is left out")
    return stock(*arguments, **options)


def open_universal(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Open a file without the "U" in its mode. Text files have had universal newlines anyway since Python 3.0."""

    def plain(mode: Any) -> Any:
        return "r" + mode.replace("U", "").replace("r", "") if isinstance(mode, str) and "U" in mode else mode

    if "mode" in options:
        options["mode"] = plain(options["mode"])
    return stock(*arguments[:1], *map(plain, arguments[1:2]), *arguments[2:], **options)


def sample(stock: Function, /, population: Any, k: Any, **options: Any) -> Any:
    """Stand for `random.sample`, which took sets and a dictionary's keys, and in Python 2 arrays too."""
    if not isinstance(population, collections.abc.Sequence) or whole(k) is not k:
        note_repair("samples from a set or by a float. Python once took those, so they become a tuple and an int")
        population = population if isinstance(population, collections.abc.Sequence) else tuple(population)
    return stock(population, whole(k), **options)


def shuffle(stock: Function, /, x: Any, random: Callable[[], float] | None = None) -> None:
    if random is None:
        stock(x)
        return
    note_repair("passes a function to shuffle. Python allowed that until 3.11, so it draws the numbers")
    for last in range(len(x) - 1, 0, -1):
        other = int(random() * (last + 1))
        x[last], x[other] = x[other], x[last]


def seed(stock: Function, /, a: Any = None, *arguments: Any, **options: Any) -> None:
    """Stand for `random.seed`, which took the hash of any other object, such as one of NumPy's integers."""
    if not isinstance(a, (type(None), int, float, str, bytes, bytearray)):
        note_repair(f"seeds with a {type(a).__name__}. Python allowed that until 3.11, so its hash is the seed")
        a = hash(a) % (2 * sys.maxsize + 2)
    stock(a, *arguments, **options)


def add_up(stock: Function, /, items: Any, *start: Any, **options: Any) -> Any:
    """Stand for `sum`. It added one item at a time, where Python 3.12 makes up for the rounding of floats."""
    if not eras.caller_has_numpy_1():
        return stock(items, *start, **options)
    total = stock((), *start, **options)
    for item in items:
        if type(item) in (int, float) and type(total) in (int, float):
            total = total + item
        else:
            total = operator.add(*promotion.operands(total, item))
    return total


def arithmetic(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `pow`, `divmod` or a function of `operator`, with the types that it gave in NumPy 1."""
    if len(arguments) == 2 and eras.caller_has_numpy_1():
        arguments = promotion.operands(*arguments)
    return stock(*arguments, **options)


def round_scalar(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for the builtin `round`, which gave one of NumPy's floats back in its own type, and not as an int."""
    numpy: Any = sys.modules.get("numpy")
    is_numpy_float = len(arguments) == 1 and isinstance(arguments[0], getattr(numpy, "floating", ()))
    if is_numpy_float and not options and eras.caller_is_old():
        return numpy.rint(arguments[0])
    return stock(*arguments, **options)


def compile_leniently(pattern: Any, flags: int = 0) -> Any:
    """Compile a pattern as `re` once did. `(?i)` could stand anywhere, and an unknown escape was a plain letter."""
    try:
        return re.compile(pattern, flags)
    except re.error:
        if not isinstance(pattern, str):
            raise
        inline_flags = "".join(match[0] for match in _OUTDATED_SYNTAX.finditer(pattern) if match["flags"])
        mended = inline_flags + _OUTDATED_SYNTAX.sub(lambda match: match["letter"] or match["known"] or "", pattern)
        if mended == pattern:
            raise
    return re.compile(mended, flags)


def compile_pattern(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `re.compile`."""
    if eras.caller_is_old():
        return compile_leniently(*arguments, **options)
    return stock(*arguments, **options)


def split_at_text(pattern: Any, string: Any, maxsplit: int = 0, flags: int = 0) -> list[Any]:
    """Split as `re.split` once did. It passed over empty matches, so `(\\W+)?` gave words rather than letters."""
    pieces = []
    start = 0
    matches = (match for match in re.finditer(pattern, string, flags) if match[0])
    for match in itertools.islice(matches, maxsplit or None):
        pieces += [string[start : match.start()], *match.groups()]
        start = match.end()
    return [*pieces, string[start:]]


def split(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `re.split`, and for a compiled pattern's `split`."""
    compiled = [stock.__self__] if hasattr(stock, "__self__") else []
    if eras.caller_is_old() and (compiled or arguments) and not _matches_no_text((*compiled, *arguments)[0]):
        return split_at_text(*compiled, *arguments, **options)
    return stock(*arguments, **options)


def replace_counting(pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> tuple[Any, int]:
    """Replace as `re.subn` once did. It passed over an empty match right after another, so `.*` matched only once."""
    pattern = compile_leniently(pattern, flags)
    if _lengths_of_matches(pattern)[0]:
        return pattern.subn(repl, string, count)
    pieces = []
    start = 0
    replaced = 0
    for match in pattern.finditer(string):
        if replaced and match.end() == start:
            continue
        pieces += [string[start : match.start()], repl(match) if callable(repl) else match.expand(repl)]
        start = match.end()
        replaced += 1
        if replaced == count:
            break
    return string[:0].join(filter(None, [*pieces, string[start:]])), replaced


def replace(stock: Function, /, *arguments: Any, **options: Any) -> Any:
    """Stand for `re.sub` and `re.subn`, and for a compiled pattern's methods of those names."""
    if not eras.caller_is_old():
        return stock(*arguments, **options)
    compiled = [stock.__self__] if hasattr(stock, "__self__") else []
    text, count = replace_counting(*compiled, *arguments, **options)
    return (text, count) if stock.__name__ == "subn" else text


def _matches_no_text(pattern: Any) -> bool:
    """Return whether a pattern matches only empty text. Python 3.6 refused to split by one, so the script is later."""
    return _lengths_of_matches(pattern)[1] == 0


@functools.lru_cache(maxsize=256)
def _lengths_of_matches(pattern: Any) -> tuple[int, int]:
    """Return the least and the greatest length of a pattern's matches."""
    parser = vars(re).get("_parser") or vars(re)["sre_parse"]
    return parser.parse(getattr(pattern, "pattern", pattern), getattr(pattern, "flags", 0)).getwidth()
