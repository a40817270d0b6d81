"""Describes where an iterator stands, and brings one back there.

A stream is one of Python's own iterators, or a generator of the script's. Its description is a dictionary with a
"kind". Whatever it reads from is in the description as the very object, and is saved like any other value:

    describe(enumerate(batches))  ==  {"kind": "enumerate", "parts": (batches, 17)}

Most streams can't be moved, so a restore makes a new one. A generator can't be made, so a restore runs the script's
own to the same `yield`, and then sets its variables and the iterators of its loops.
"""

from __future__ import annotations

import collections
import csv
import gc
import inspect
import itertools
import operator
import re
import sys
import types
import warnings
from typing import Any, Callable, Dict, Iterator

import numpy

from ...core.source.ownership import is_repaired_file
from . import tracking
from .tracking import Swappable
from .variables import is_read_later, set_locals, variables_of

Description = Dict[str, Any]

_RANGE = type(iter(range(0)))
_INDEXED = set(map(type, (iter([]), iter(()), iter(""), iter("\x80"), iter(b""), iter(numpy.empty(0)))))
_REVERSED = {reversed, type(reversed([]))}
# These are described by a list of the items that they have left.
_UNINDEXED = set(map(type, (iter({}), iter({}.values()), iter({}.items()), iter({0}), iter(collections.OrderedDict()))))
_CSV_READER = type(csv.reader(()))
# These take their items from other iterators, and `__reduce__` says how to make them again.
_COMBINERS: dict[str, Any] = {cls.__name__: cls for cls in (enumerate, zip, map, filter)}
if sys.version_info < (3, 14):  # Python 3.14 took `__reduce__` away from itertools.
    _NAMES = "chain compress cycle dropwhile filterfalse islice repeat starmap takewhile zip_longest"
    _COMBINERS.update((name, getattr(itertools, name)) for name in _NAMES.split())
CLASSES = frozenset(
    {_RANGE, *_INDEXED, *_REVERSED, *_UNINDEXED, *_COMBINERS.values(), _CSV_READER, itertools.count}
    | {types.GeneratorType}
)
_QUICK_SOURCES = {range, itertools.count, list, tuple, str, bytes, numpy.ndarray, dict}
_QUICK_SOURCES |= {*_UNINDEXED, type(iter(collections.deque()))}


class OutOfReach(Exception):
    """The stream can't be brought to where the saved one stood."""


def is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__")


def describe(stream: Any) -> Description | None:
    """Return where the stream stands, or None if that can't be told, as for a library's generator."""
    cls = type(stream)
    if cls is types.GeneratorType:
        return _describe_generator(stream)
    if cls is itertools.count:
        return _describe_count(stream)
    if cls is _CSV_READER:
        return {"kind": "csv", "parts": tuple(iterators_in(stream))}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            _, arguments, *state = stream.__reduce__()
    except RuntimeError:  # Its dictionary has changed size, so it will never give another item.
        return None
    if cls is _RANGE:
        left = arguments[0][state[0] :]
        return {"kind": "range", "numbers": (left.start, left.stop, left.step)}
    if cls in _COMBINERS.values():
        description = {"kind": cls.__name__, "parts": arguments}
        if state:
            description["state"] = state[0]
        return description
    kind = "reversed" if cls in _REVERSED else "iter"
    return {"kind": kind, "of": arguments[0], "index": state[0] if state else None}


def _describe_count(count: Any) -> Description | None:
    numbers = re.fullmatch(r"count\((-?\d+)(?:, (-?\d+))?\)", repr(count))
    if numbers is None:
        return None
    return {"kind": "count", "numbers": (int(numbers[1]), int(numbers[2] or 1))}


def _describe_generator(generator: Any) -> Description | None:
    frame = generator.gi_frame
    if frame is None:
        return {"kind": "generator", "at": "end"}
    inner = _behind_progress_bar(generator)
    if inner is not None:
        return {"kind": "progress bar", "parts": (inner,)} if is_iterator(inner) else None
    if generator.gi_running or not is_repaired_file(frame.f_code.co_filename):
        return None
    if _has_started(generator) and _has_fixed_loop(generator):
        return None
    variables = {}
    for name, value in variables_of(frame).items():
        if not name.startswith(".") and is_read_later(frame, name):
            variables[name] = value
    description = {
        "kind": "generator",
        "function": frame.f_code.co_name,
        "at": _paused_at(generator),
        "parts": tuple(_without_progress_bar(cell[0]) for cell in _loop_cells(generator)),
        "variables": variables,
    }
    if generator.gi_yieldfrom is not None:
        description["delegate"] = generator.gi_yieldfrom
    return description


def _has_started(generator: Any) -> bool:
    return inspect.getgeneratorstate(generator) != inspect.GEN_CREATED


def _paused_at(generator: Any) -> str:
    """Name the `yield` at which a generator waits. The name still holds when lines above the function move."""
    if not _has_started(generator):
        return "start"
    frame = generator.gi_frame
    return f"line {frame.f_lineno - frame.f_code.co_firstlineno}"


def iterators_in(holder: Any) -> list[Any]:
    """Return the iterators that an object refers to. For a generator they include those of its `for` loops."""
    if type(holder) is types.GeneratorType and sys.version_info < (3, 11):
        holder = holder.gi_frame
    return [inner for inner in gc.get_referents(holder) if is_iterator(inner)]


def _loop_cells(generator: Any) -> list[list[Any]]:
    """Return the lists that hold the iterators of a generator's open loops, outermost first."""
    wrappers = {id(inner): inner for inner in iterators_in(generator) if type(inner) is Swappable}
    return [_cell_of(wrapper) for wrapper in wrappers.values()]


def _cell_of(wrapper: Swappable) -> list[Any]:
    (repeat,) = iterators_in(wrapper)
    return next(inner for inner in gc.get_referents(repeat) if type(inner) is list)


def _has_fixed_loop(generator: Any) -> bool:
    """Return whether a generator waits in a `for` loop that wasn't rewritten, whose iterator can't be replaced."""
    frame = generator.gi_frame
    plain_variables = set(frame.f_code.co_varnames) - set(frame.f_code.co_cellvars)
    unexplained = collections.Counter(id(inner) for inner in iterators_in(generator) if type(inner) is not Swappable)
    unexplained.subtract(id(value) for name, value in variables_of(frame).items() if name in plain_variables)
    unexplained[id(generator.gi_yieldfrom)] -= 1
    return any(count > 0 for count in unexplained.values())


def _progress_bar_of(stream: Any) -> Any:
    """Return the tqdm object whose `__iter__` made this generator, or None."""
    frame = stream.gi_frame if type(stream) is types.GeneratorType else None
    if frame is None or not str(frame.f_globals.get("__name__")).startswith("tqdm."):
        return None
    return frame.f_locals.get("self")


def _behind_progress_bar(stream: Any) -> Any:
    iterable = getattr(_progress_bar_of(stream), "iterable", None)
    if type(iterable) is Swappable:
        return _cell_of(iterable)[0]
    return iterable


def _without_progress_bar(stream: Any) -> Any:
    """Return the iterator from which a running progress bar takes its items. Any other stream stands for itself."""
    if _progress_bar_of(stream) is None or is_iterator(_behind_progress_bar(stream)):
        return stream
    return next(iter(iterators_in(stream)), stream)


def sources(stream: Any) -> Iterator[Any]:
    """Yield the iterators and collections that a stream takes its items from, behind `enumerate`, `zip` and `tqdm`."""
    cls = type(stream)
    if cls in (enumerate, zip):
        parts = _combined_iterators(stream)
    elif (inner := _behind_progress_bar(stream)) is not None:
        parts = [inner]
    elif cls is _RANGE or cls in _INDEXED or cls in _REVERSED:
        parts = [stream.__reduce__()[1][0]]
    else:
        yield stream
        return
    for part in parts:
        yield from sources(part)


def _combined_iterators(stream: Any) -> list[Any]:
    return [part for part in stream.__reduce__()[1] if not isinstance(part, int)]


def only_counts(stream: Any) -> bool:
    """Return whether the number of items that a stream has given is all there is to know of it."""
    return all(type(source) in (range, itertools.count) for source in sources(stream))


def numbers_left(stream: Any, again: int = 0) -> list[Any] | None:
    """Describe what a stream over ranges has left, with its last `again` items. Any other stream gives None.

    A range gives `[start, stop, step, None]`. `enumerate` around it puts its next index in the last place, and `zip`
    gives `["zip", parts, index]` likewise. Progress bars are looked through.
    """
    cls = type(stream)
    if cls is enumerate:
        inner, index = stream.__reduce__()[1]
        found = numbers_left(inner, again)
        if found is None or found[-1] is not None:
            return None
        return [*found[:-1], index - again]
    if cls is zip:
        iterators = _combined_iterators(stream)
        parts = [numbers_left(iterator, again) for iterator in iterators]
        if None in parts or len(set(map(id, iterators))) < len(iterators):
            return None
        return ["zip", parts, None]
    if cls is _RANGE:
        _, (whole,), taken = stream.__reduce__()
        left = whole[taken:]
        return [left.start - again * left.step, left.start + len(left) * left.step, left.step, None]
    if _progress_bar_of(stream) is None or not only_counts(stream):
        return None
    if not _has_started(stream):
        return numbers_left(iter(_behind_progress_bar(stream)), again)
    return next(filter(None, (numbers_left(inner, again) for inner in iterators_in(stream))), None)


def from_numbers(description: list[Any]) -> Iterator[Any]:
    """Return a stream that gives what `numbers_left` has described."""
    *parts, index = description
    stream: Iterator[Any]
    if parts[0] == "zip":
        stream = zip(*map(from_numbers, parts[1]))
    else:
        stream = iter(range(*parts))
    return stream if index is None else enumerate(stream, index)


def is_quick(stream: Any) -> bool:
    """Return whether passing over a stream's items runs no Python, and changes nothing else."""
    return all(type(source) in _QUICK_SOURCES for source in sources(stream))


def items_left(stream: Any) -> int | None:
    """Return how many items a stream has left, or None if only running it would tell."""
    cls = type(stream)
    if cls in (enumerate, zip):
        counts = [items_left(part) for part in _combined_iterators(stream)]
        known = [count for count in counts if count is not None]
        return min(known, default=0) if known == counts else None
    if not is_quick(stream):
        return None
    if cls is types.GeneratorType and not _has_started(stream):
        return operator.length_hint(_behind_progress_bar(stream)) or None
    return operator.length_hint(stream) if hasattr(cls, "__length_hint__") else None


def is_whole(stream: Any, saves_itself: Callable[[Any], bool]) -> bool:
    """Return whether a description says all there is to say. `saves_itself` is asked about other sorts of iterator."""
    pending = [stream]
    seen = {}
    while pending:
        inner = pending.pop()
        if id(inner) in seen:
            continue
        seen[id(inner)] = inner
        if type(inner) not in CLASSES:
            if not saves_itself(inner):
                return False
        elif (description := describe(inner)) is None:
            return False
        else:
            pending += filter(is_iterator, _values_in(description))
    return True


def _values_in(description: Description) -> Iterator[Any]:
    yield from description.get("parts", ())
    yield from description.get("variables", {}).values()
    yield description.get("delegate")
    if type(description.get("state")) is tuple:
        yield from description["state"]


def feeding_open_loops() -> set[int]:
    """Return the ids of the iterators from which the script's open loops draw, however many wrappers lie between.

    A restart takes a loop's iterator past as many items as before, so these need no saving.
    """
    found: dict[int, Any] = {}
    pending: list[Any] = [loop.iterator for loop in tracking.open_loops() if loop.iterator is not None]
    while pending:
        iterator = pending.pop()
        if id(iterator) not in found:
            found[id(iterator)] = iterator
            pending += filter(is_iterator, drawn_from(iterator))
    return set(found)


def drawn_from(iterator: Any) -> list[Any]:
    """Return the iterators, containers and functions from which an iterator makes its items."""
    if type(iterator) is types.GeneratorType:
        inner = iterators_in(iterator)
        return [_cell_of(each)[0] if type(each) is Swappable else each for each in inner]
    inner = gc.get_referents(iterator)
    if type(iterator) in _INDEXED or type(iterator) in _UNINDEXED:
        return inner
    # `zip` keeps its iterators in a tuple, and a class written in Python keeps them in its dictionary.
    return inner + gc.get_referents(*(holder for holder in inner if type(holder) in (tuple, dict)))


def pass_over(stream: Any, count: int) -> None:
    collections.deque(itertools.islice(stream, count), maxlen=0)


def advance_to(generator: Any, at: str, function: str | None, most_items: int) -> None:
    """Run a generator until it waits where the saved one did. The restore then undoes what it did on the way."""
    if type(generator) is not types.GeneratorType:
        raise OutOfReach
    if at == "end":
        generator.close()
        return
    if generator.gi_running or function not in (None, generator.gi_code.co_name):
        raise OutOfReach
    for _ in range(most_items):
        if generator.gi_frame is None:
            break
        if _paused_at(generator) == at:
            return
        if at == "start":
            break
        next(generator, None)
    raise OutOfReach


def description_to_compare(current: Any, saved: dict[str, Any]) -> Description:
    """Describe the live stream so that its parts line up with those of a saved one, which is given by its nodes."""
    now = describe(current) if type(current) in CLASSES else None
    if now is None:
        return {}
    if saved["kind"] == now["kind"] == "generator" and "parts" in saved:
        # Before format version 3, each open `while` had a null among a generator's parts.
        iterators = iter(now["parts"])
        now["parts"] = tuple(None if part is None else next(iterators, None) for part in saved["parts"].get("v", ()))
    return now


def rebuild(description: Description, current: Any, later: Callable[..., object]) -> Any:
    """Return the stream that is described, which may be `current`.

    `later` is given what has to wait until the restore has refilled the script's containers.
    """
    kind = description["kind"]
    if kind == "range":
        return iter(range(*description["numbers"]))
    if kind == "count":
        return itertools.count(*description["numbers"])
    if kind == "generator":
        return _set_generator(description, current, later)
    if kind == "progress bar":
        return _behind_the_same_bar(description["parts"][0], current, later)
    if kind == "csv":
        if type(current) is not _CSV_READER:  # Only the script knows the dialect.
            raise OutOfReach
        return csv.reader(description["parts"][0], current.dialect)
    if kind in ("iter", "reversed"):
        stream: Any = iter(description["of"]) if kind == "iter" else reversed(description["of"])
        if description["index"] is not None:
            later(stream.__setstate__, description["index"])
        return stream
    if kind not in _COMBINERS:
        raise OutOfReach
    return _combine(_COMBINERS[kind], description)


def _combine(cls: Any, description: Description) -> Any:
    stream = cls(*description["parts"])
    if "state" in description:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            stream.__setstate__(description["state"])
    return stream


def _set_generator(description: Description, generator: Any, later: Callable[..., object]) -> Any:
    if "variables" not in description:
        return generator
    cells = _loop_cells(generator)
    iterators = [part for part in description["parts"] if part is not None]
    if len(cells) != len(iterators) or description.get("delegate") is not generator.gi_yieldfrom:
        raise OutOfReach
    later(set_locals, generator.gi_frame, description["variables"])
    for cell, iterator in zip(cells, iterators):
        later(cell.__setitem__, 0, iterator)
    return generator


def _behind_the_same_bar(inner: Any, current: Any, later: Callable[..., object]) -> Any:
    """Return the script's progress bar, now drawing from `inner`. If it can't be made to, go on without a bar."""
    bar = _progress_bar_of(current)
    if bar is None:
        return inner
    if type(bar.iterable) is Swappable:
        later(_cell_of(bar.iterable).__setitem__, 0, inner)
    elif not _has_started(current):
        later(setattr, bar, "iterable", Swappable(next, itertools.repeat([inner])))
    elif bar.iterable is not inner:
        return inner
    return current
