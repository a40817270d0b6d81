"""Lays curves and marks out as SVG coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Mapping, NamedTuple, Sequence

from ...core.rundir.journal import Event
from .overview import Marks
from .series import Point

# A chart's measures, in pixels.
WIDTH = 960
LEFT = 56
RIGHT = 936
TOP = 18
BOTTOM_MARGIN = 34
_MARK_SPACING = 4


class Polyline(NamedTuple):
    """A curve as SVG points."""

    label: str
    line: str
    band: str
    """The outline of the extremes, where a point stands for several values."""


@dataclass
class Chart:
    """All that the template needs to draw one chart, in pixels."""

    title: str
    x_label: str
    height: int
    bottom: int
    curves: list[Polyline]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: dict[str, list[tuple[float, Event]]]


def lay_out(
    title: str,
    x_label: str,
    curves: Mapping[str, Sequence[Point]],
    marks: Mapping[str, Marks],
    *,
    height: int,
    x_end: float = 0,
    x_unit: float = 1,
    y_unit: float | None = None,
) -> Chart:
    """Return a chart whose x axis reaches at least `x_end`.

    With a `y_unit`, the y axis starts at zero. Without one, it fits the values, or their logarithms.
    """
    points = [point for curve in curves.values() for point in curve]
    xs = [point.x for point in points] + [x for group in marks.values() for x, _ in group]
    to_x, x_ticks = _linear(0, max(x_end, max(xs, default=1)), LEFT, RIGHT, x_unit, count=8)
    low = min((point.low for point in points), default=0)
    high = max((point.high for point in points), default=1)
    bottom = height - BOTTOM_MARGIN
    if y_unit:
        to_y, y_ticks = _linear(0, high * 1.05, bottom, TOP, y_unit, count=4)
    elif low > 0 and high > 100 * low:
        to_y, y_ticks = _logarithmic(low, high, bottom, TOP)
    else:
        margin = (high - low) / 20
        lowest = low - margin
        if low >= 0:
            lowest = max(0, lowest)
        to_y, y_ticks = _linear(lowest, high + margin, bottom, TOP, unit=1, count=5)
    drawn = [_curve(label, curve, to_x, to_y) for label, curve in curves.items()]
    placed = {kind: _spaced(marks[kind], to_x) for kind in ("checkpoint", "restart", "fault") if kind in marks}
    return Chart(title, x_label, height, bottom, drawn, x_ticks, y_ticks, placed)


_Scale = Callable[[float], float]


def _linear(
    low: float, high: float, start: float, end: float, unit: float, count: int
) -> tuple[_Scale, list[tuple[float, str]]]:
    """Return a function from values to pixels, and about `count` ticks at round multiples of `unit`."""
    if high - low <= max(abs(high) * 1e-9, 1e-100):  # The curve is flat, so it gets some room around it.
        low -= abs(low) / 10
        high += abs(high) / 10 if abs(high) > 1e-90 else unit

    def scale(value: float) -> float:
        return round(start + (value - low) / (high - low) * (end - start), 1)

    rough = (high - low) / unit / count
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * factor for factor in (1, 2, 5, 10, 20) if decade * factor >= rough * 0.8)
    values = [number * step for number in range(math.ceil(low / unit / step), math.floor(high / unit / step) + 1)]
    return scale, [(scale(value * unit), _label(value)) for value in values]


def _logarithmic(low: float, high: float, start: float, end: float) -> tuple[_Scale, list[tuple[float, str]]]:
    first = math.log10(low)
    last = math.log10(high)

    def scale(value: float) -> float:
        return round(start + (math.log10(max(value, low)) - first) / (last - first) * (end - start), 1)

    powers = range(math.ceil(first), math.floor(last) + 1, math.ceil((last - first) / 6))
    return scale, [(scale(10.0**power), _label(10.0**power)) for power in powers]


def _label(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.5g}"


def _curve(label: str, points: Sequence[Point], to_x: _Scale, to_y: _Scale) -> Polyline:
    line = [f"{to_x(point.x)},{to_y(point.mean)}" for point in points]
    outline = [(point.x, point.high) for point in points] + [(point.x, point.low) for point in reversed(points)]
    has_spread = any(point.low < point.high for point in points)
    band = " ".join(f"{to_x(x)},{to_y(y)}" for x, y in outline) if has_spread else ""
    return Polyline(label, " ".join(line * 2 if len(line) == 1 else line), band)  # A line of no length shows as a dot.


def _spaced(marks: Marks, to_x: _Scale) -> list[tuple[float, Event]]:
    kept: list[tuple[float, Event]] = []
    for x, event in marks:
        if not kept or to_x(x) - kept[-1][0] >= _MARK_SPACING:
            kept.append((to_x(x), event))
    return kept
