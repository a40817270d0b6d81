"""Says so when the run meets an operation whose result depends on a choice that the evidence has left open.

    train.py:12 divides 7 by 2, which gives 3.5. Python 2 gave 3, and nothing shows which Python this file is for. ...

Nothing here changes a result. `python2.open_python` puts the calls for division, rounding and sets into the file.
"""

from __future__ import annotations

import collections
import functools
import math
import sys
from typing import Any, Callable, NamedTuple

from ..core import hash_order
from ..core.patches import Patch, wrap
from ..core.source import helpers, ownership
from . import eras, reporting
from .arrays import promotion
from .eras import Age, Release

# How often a line is looked at. One that has divided only floats for so long isn't going to divide ints.
_MAX_LOOKS = 1000
_SET_THE_PYTHON = (
    "and nothing shows which Python this file is for. Say which in chainer-guard.toml, as `python = 2` or "
    "`python = 3`, or with --python."
)
_KEYS_OF_DICT: type = type({"": 0}.keys())
_SETS_AND_DICTS = (set, frozenset, dict, collections.defaultdict, collections.Counter, _KEYS_OF_DICT)
_looks: dict[str, int] = collections.defaultdict(int)
# Whether the script has given `random` a seed.
_is_seeded = False


def watch_division(left: Any, right: Any, flag: str) -> tuple[Any, Any]:
    _look(flag, _division_difference(left, right))
    # The watched form is a call, so the pass for NumPy 1's arithmetic hasn't seen this division.
    if eras.caller_has_numpy_1():
        return promotion.operands(left, right)
    return left, right


def watch_divisor(left: Any, right: Any, flag: str) -> Any:
    _look(flag, _division_difference(left, right))
    return right


def watch_rounding(number: Any, flag: str) -> Any:
    difference = ""
    if isinstance(number, float) and math.isfinite(number) and abs(number) % 2 == 0.5:
        old = math.copysign(abs(number) + 0.5, number)
        difference = f"rounds {number} to {round(number)}. Python 2 gave {old}"
    _look(flag, difference)
    return number


def watch_seed(seed: Any, flag: str) -> Any:
    global _is_seeded
    _is_seeded = seed is not None
    _look(flag, "")
    return seed


def watch_draw(argument: Any, flag: str) -> Any:
    """Return the argument of a call such as `random.shuffle`. Without a seed, any result is as good as another."""
    difference = ""
    if _is_seeded and eras.caller_is_old():
        difference = "draws from `random` after a seed. Python 2 drew other numbers, which a split of the data may need"
    _look(flag, difference)
    return argument


def watch_parameters(link: Any, flag: str) -> Any:
    """Return the link of `zip(link.params(), arrays)`. Chainer 1 kept its parts in the order of their keywords."""
    difference = ""
    if eras.of_caller().chainer < (2, 0):
        difference = "goes by the order of a link's parameters. Python 2 may have had another, which saved arrays need"
    _look(flag, difference)
    return link


def watch_method(name: str, flag: str) -> None:
    _look(flag, f"defines a class with {name}, which Python 3 ignores. Python 2 called it")


def watch_numbering(keys: Any, flag: str) -> Any:
    """Return what the script is about to number, as in `enumerate(set(words))` or `enumerate(counts)`."""
    _look(flag, _order_difference(keys))
    return keys


def watch_ranking(counts: Any, flag: str) -> Any:
    """Return the counts that the script is about to sort, as in `counts.most_common(10000)`."""
    difference = ""
    if eras.caller_is_old() and _holds_words(counts) and isinstance(counts, dict) and _has_other_ties(counts):
        difference = (
            "ranks words by their counts. Python 2 put equal ones in another order, which saved weights may need"
        )
    _look(flag, difference)
    return counts


def _has_other_ties(counts: dict[str, Any]) -> bool:
    if not all(type(count) is int for count in counts.values()):
        return False
    return sorted(counts, key=counts.__getitem__) != sorted(hash_order.insertion_order(counts), key=counts.__getitem__)


def _holds_words(keys: Any) -> bool:
    return type(keys) in _SETS_AND_DICTS and len(keys) > 1 and isinstance(next(iter(keys)), str)


def _order_difference(keys: Any) -> str:
    """Return how Python 2's order of these words would have differed, or nothing if it is no such collection."""
    if not _holds_words(keys):
        return ""
    if type(keys) in (set, frozenset):
        return (
            "numbers a set of words, whose order is another in each run. In Python 2 it was always the same, "
            "so saved weights may need that order"
        )
    # Code of today numbers dicts all the time, and counts on their order.
    if eras.caller_is_old() and hash_order.insertion_order(keys) != list(keys):
        return "numbers a dict's words in the order of adding. Python 2 had another, which saved weights may need"
    return ""


def _look(flag: str, difference: str) -> None:
    _looks[flag] += 1
    if difference or _looks[flag] >= _MAX_LOOKS:
        helpers.lower_flag(flag)
    if difference:
        reporting.say_at_line("open Python", f"{difference}, {_SET_THE_PYTHON}")


def _division_difference(left: Any, right: Any) -> str:
    """Return how Python 2's quotient would have differed, or nothing if it has the same value."""
    if not (_is_whole(left) and _is_whole(right)):
        return ""
    if getattr(left, "ndim", 0) or getattr(right, "ndim", 0):
        return "divides an array of ints, which keeps the fractions. Python 2 rounded them down"
    dividend, divisor = int(left), int(right)
    if divisor == 0 or dividend % divisor == 0 or abs(dividend) > sys.maxsize:
        return ""
    return f"divides {dividend} by {divisor}, which gives {dividend / divisor:.6g}. Python 2 gave {dividend // divisor}"


def _is_whole(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic)):
        return value.dtype.kind in "iu"
    return isinstance(value, int)


class _LinkChange(NamedTuple):
    """A link that old and new code build with the same words, and that then computes something else."""

    name: str
    release: Release
    before: str
    after: str
    #: The keyword with which a script chooses for itself.
    keyword: str = ""


_LINK_CHANGES = (
    _LinkChange("LSTM", (2, 0), "its forget bias starts at 0", "its forget bias starts at 1", "forget_bias_init"),
    _LinkChange("StatelessLSTM", (2, 0), "its forget bias starts at 0", "it starts at 1", "forget_bias_init"),
    _LinkChange("BatchNormalization", (5, 0), "its running variance starts at 0", "it starts at 1", "initial_avg_var"),
)


def install() -> None:
    parts = [
        wrap(f"chainer.links:{change.name}.__init__", functools.partial(_watching_link, change))
        for change in _LINK_CHANGES
    ]
    parts.append(wrap("chainer.optimizer_hooks:GradientNoise.__init__", _watching_noise))
    Patch("open-choices", True, parts).install()


def _watching_noise(init: Callable[..., None]) -> Callable[..., None]:
    def __init__(hook: object, *arguments: Any, **options: Any) -> None:
        era = eras.of_caller()
        callers = ownership.own_frames(sys._getframe(1))
        if callers and era.is_python_open and era.chainer < (2, 0):
            difference = "draws noise in the order of the parameters. Python 2 may have had another"
            reporting.say_at_line("open Python", f"{difference}, {_SET_THE_PYTHON}", frame=callers[-1])
        init(hook, *arguments, **options)

    return __init__


def _watching_link(change: _LinkChange, init: Callable[..., None]) -> Callable[..., None]:
    def __init__(link: object, *arguments: Any, **options: Any) -> None:
        if change.keyword not in options:
            _report_link(change)
        init(link, *arguments, **options)

    return __init__


def _report_link(change: _LinkChange) -> None:
    frame = reporting.calling_frame()
    era = frame and eras.of_file(frame.f_code.co_filename)
    if not era or not era.possible_chainers:
        return
    oldest, newest = era.possible_chainers
    # Almost any script could have run on Chainer 4. Only one with the habits of that time raises the doubt.
    is_in_doubt = era.age is not Age.TODAY or change.release <= (2, 0)
    if is_in_doubt and oldest < change.release <= newest:
        major = change.release[0]
        reporting.say_at_line(
            f"open {change.name}",
            f"builds {change.name} as Chainer {era.chainer[0]} did, but nothing shows the project's release. "
            f"Before Chainer {major} {change.before}, and since then {change.after}. Say which in chainer-guard.toml, "
            f'as in `chainer = "{major - 1}"` or `chainer = "{newest[0]}"`, or with --chainer.',
            max_lines=1,
        )
