"""Fills the page's template, which escapes everything."""

from __future__ import annotations

import json
import os
import re
import shlex
import time
from pathlib import Path
from typing import Iterator, Mapping

import jinja2

from ...core.rundir.paths import CRASH_FACTS, RunPaths
from ...core.rundir.totals import is_validation, loss_keys
from ...core.rundir.units import GIB, MIB, duration
from ...core.system.files import read_from
from . import charts
from .overview import Overview, Plot

# The style sheet has this many colours.
_CURVES_IN_A_CHART = 8
_MOST_OTHER_CHARTS = 8
_MOST_FOLDERS = 20
_LONGEST_TEXT = 6000
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MEMORY_LABELS = {
    "used": "live arrays",
    "peak": "peak of a step",
    "pooled": "pool's cache",
    "context": "context",
    "others": "other processes",
    "outside": "context and other processes",
    "resident": "training process",
    "workers": "workers",
}


def render(overview: Overview, directory: Path, children: Mapping[Path, Overview] | None = None) -> str:
    """Return the page of a run, and of the children that it has started."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(Path(__file__).parent)),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    inside = os.path.join(os.path.abspath(directory), "")
    environment.filters.update(
        text=lambda value: _text(value).replace(inside, ""),
        duration=duration,
        moment=_moment,
        items_of=_items_of,
        commas="{:,}".format,
        command=_command,
        figure=_figure,
    )
    parts = [
        _part(child_overview, child, f"child-{number}-")
        for number, (child, child_overview) in enumerate((children or {}).items(), 1)
    ]
    return environment.get_template("page.html").render(
        layout=charts, run=_part(overview, directory, ""), children=parts
    )


def _part(overview: Overview, directory: Path, prefix: str) -> dict[str, object]:
    """Return what the template shows of one run. `prefix` keeps its anchors apart from those of other runs."""
    return {
        "prefix": prefix,
        "name": "/".join(directory.resolve().parts[1:][-2:]),
        "overview": overview,
        "figures": overview.figures(),
        "value_charts": list(_value_charts(overview)),
        "memory_charts": list(_memory_charts(overview.memory, overview.seconds)),
        "listed_faults": {fault["number"] for fault in overview.listed_faults},
        "folders": [_folder(path) for path in RunPaths(directory).crash_folders()[-_MOST_FOLDERS:]],
    }


def _value_charts(overview: Overview) -> Iterator[charts.Chart]:
    trainings = [plot for plot in overview.trainings if plot.curves or plot.marks]
    for number, plot in enumerate(trainings, 1):
        which = f", training {number} of {len(trainings)}" if len(trainings) > 1 else ""
        last = max((point.x for series in plot.curves.values() for point in series.points()), default=0)
        for index, (title, keys) in enumerate(_groups(sorted(plot.curves))):
            curves = {key: plot.curves[key].points() for key in keys}
            if index == 0:
                yield charts.lay_out(title + which, "iteration", curves, plot.marks, height=250)
            else:
                yield charts.lay_out(title + which, "iteration", curves, {}, height=170, x_end=last)


def _groups(keys: list[str]) -> list[tuple[str, list[str]]]:
    """Sort the reported values into charts: the losses, the accuracies, and then one for each other quantity."""
    groups = {"Loss": loss_keys(keys), "Accuracy": []}
    for key in sorted(keys, key=lambda key: (key.count("/"), not is_validation(key))):
        quantity = key.rpartition("/")[2]
        if key in groups["Loss"]:
            continue
        if "acc" in quantity.lower():
            groups["Accuracy"].append(key)
        elif quantity in groups or is_validation(key) or len(groups) < 2 + _MOST_OTHER_CHARTS:
            groups.setdefault(quantity, []).append(key)
    found = [
        (title, members[start : start + _CURVES_IN_A_CHART])
        for title, members in groups.items()
        for start in range(0, len(members), _CURVES_IN_A_CHART)
    ]
    return found or [("Loss", [])]


def _memory_charts(plot: Plot, seconds: float) -> Iterator[charts.Chart]:
    x_unit, x_label = _time_unit(seconds)
    for place in sorted({key.rpartition("/")[0] for key in plot.curves}):
        curves = {}
        for part, label in _MEMORY_LABELS.items():
            series = plot.curves.get(f"{place}/{part}")
            if series and any(point.high > 0 for point in series.points()):
                curves[label] = series.points()
        if not curves:
            continue
        highest = max(point.high for points in curves.values() for point in points)
        unit, unit_name = (GIB, "GiB") if highest > 2 * GIB else (MIB, "MiB")
        name = place.rpartition("/")[2].replace("gpu", "GPU ").replace("host", "Host")
        title = f"{name} memory, {unit_name}"
        if capacity := plot.curves.get(f"{place}/total") or plot.curves.get(f"{place}/limit"):
            title += f" of {capacity.points()[-1].high / unit:,.0f}"
        yield charts.lay_out(title, x_label, curves, plot.marks, height=150, x_unit=x_unit, y_unit=unit)


def _time_unit(seconds: float) -> tuple[int, str]:
    if seconds > 3 * 3600:
        return 3600, "hours"
    if seconds > 300:
        return 60, "minutes"
    return 1, "seconds"


def _folder(path: Path) -> dict[str, object]:
    try:
        facts = json.loads(read_from(path / CRASH_FACTS))
        kind = facts["diagnosis"]["kind"]
        iteration = facts["iteration"]
    except (ValueError, LookupError, TypeError):  # It is being written, or was cut short.
        kind = iteration = None
    files = {name: read_from(path / name) for name in ("diagnosis.txt", "memory.txt", "stacks.txt")}
    return {"name": path.name, "kind": kind, "iteration": iteration, "files": files}


def _text(value: object) -> str:
    if value is None or isinstance(value, jinja2.Undefined):
        return ""
    text = _COLOUR_CODES.sub("", str(value))
    if len(text) > _LONGEST_TEXT:
        return f"{text[:_LONGEST_TEXT]} … ({len(text):,} characters in all)"
    return text


def _items_of(value: object) -> list[object]:
    if isinstance(value, list):
        return value[:20]
    return [value] if value else []


def _command(words: object) -> str:
    return shlex.join(map(str, words)) if isinstance(words, list) else ""


def _figure(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_figure, value))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return _text(value)


def _moment(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else ""
