"""Draws from `random` as Python 2 did, so that a seed gives the same shuffles and samples.

The generator and its floats are unchanged. What has changed is how it gets from those to a whole number. Each function
here takes the place of the method of its name.
"""

from __future__ import annotations

import math
import operator
from random import Random
from typing import Any

from .ordering import python2_hash


def _below(generator: Random, limit: int) -> int:
    """Return a whole number below the limit. Python 2 scaled one float, where Python 3 draws bits until they fit."""
    if limit < 2**53:
        return int(generator.random() * limit)
    return generator.randrange(limit)


def seed_number(a: Any) -> Any:
    """Return the number that seeded a generator in the place of `a`. For anything but an int, that was its hash."""
    if hasattr(a, "__index__"):
        return operator.index(a)
    if isinstance(a, (float, tuple, str, bytes)):
        return python2_hash(a) % 2**64
    return a


def first_argument(called: object, argument: object) -> object:
    """Return what to pass in `Random(argument)`. The script may have a class of its own by that name."""
    if isinstance(called, type) and issubclass(called, Random):
        return seed_number(argument)
    return argument


def seed(generator: Random, a: Any = None) -> None:
    generator.seed(seed_number(a))


def gammavariate(generator: Random, alpha: float, beta: float) -> float:
    if alpha != 1 or beta <= 0:
        return Random.gammavariate(generator, alpha, beta)
    drawn = generator.random()
    while drawn <= 1e-7:
        drawn = generator.random()
    return -math.log(drawn) * beta


def betavariate(generator: Random, alpha: float, beta: float) -> float:
    first = gammavariate(generator, alpha, 1.0)
    return first and first / (first + gammavariate(generator, beta, 1.0))


def randrange(generator: Random, start: Any, stop: Any = None, step: Any = 1) -> int:
    bounds = (0, start, 1) if stop is None else (start, stop, step)
    if any(bound != int(bound) for bound in bounds):
        raise ValueError("non-integer argument for randrange()")
    first, end, stride = map(int, bounds)
    count = -((first - end) // stride)
    if count <= 0:
        raise ValueError(f"empty range for randrange{bounds}")
    return first + stride * _below(generator, count)


def randint(generator: Random, a: Any, b: Any) -> int:
    return randrange(generator, a, b + 1)


def choice(generator: Random, seq: Any) -> Any:
    return seq[_below(generator, len(seq))]


def shuffle(generator: Random, x: Any, random: Any = None) -> None:
    draw = random or generator.random
    for last in range(len(x) - 1, 0, -1):
        other = int(draw() * (last + 1))
        x[last], x[other] = x[other], x[last]


def sample(generator: Random, population: Any, k: int) -> list[Any]:
    size = len(population)
    if not 0 <= k <= size:
        raise ValueError("sample larger than population")
    # Which of the two methods applies decides the numbers drawn.
    largest_pool = 21
    if k > 5:
        largest_pool += 4 ** math.ceil(math.log(3 * k, 4))
    is_mapping = hasattr(population, "keys")
    if is_mapping or not hasattr(population, "__getitem__"):
        population = list(population)
    if size <= largest_pool or is_mapping:
        pool = list(population)
        picked = []
        for left in range(size, size - k, -1):
            index = _below(generator, left)
            picked.append(pool[index])
            pool[index] = pool[left - 1]
        return picked
    indices: dict[int, None] = {}
    while len(indices) < k:
        indices[_below(generator, size)] = None
    return [population[index] for index in indices]
