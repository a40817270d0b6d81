"""`chainer-guard report` writes one HTML page about a run."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from .._errors import GuardError
from ..core.rundir import children, journal
from ..core.rundir.paths import RunPaths
from ..core.rundir.record import RunRecord
from ..diagnostics.report import Overview, render
from ..diagnostics.runs import find_job
from ..diagnostics.status import state_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", metavar="DIR", nargs="?", type=Path, default=Path(), help="a run, or a folder with one"
    )
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="default: report.html in the run directory")
    parser.add_argument("--json", action="store_true", help="print the page's figures as JSON")


def main(arguments: argparse.Namespace) -> int:
    path = arguments.directory
    source = path if path.is_file() else RunPaths(find_job(path)).journal
    directory = source.parent
    overview = _overview(source)
    if not overview.counts:
        raise GuardError(f"{source} has no events. Give a run directory, once its run has started.")
    of_children = {child: _overview(RunPaths(child).journal) for child in children.descendants(directory)}
    of_children = dict(sorted(of_children.items(), key=lambda item: item[1].first_time or 0))
    overview.has_inexact_child = not all(child.is_exact for child in of_children.values())
    output = arguments.output or RunPaths(directory).report
    _write(render(overview, directory, of_children), output, source)
    if not arguments.json:
        print(output)
        return 0
    figures = {"report": str(output), **overview.figures()}
    if of_children:
        figures["children"] = [{"directory": str(child), **its.figures()} for child, its in of_children.items()]
    print(json.dumps(figures, indent=2))
    return 0


def _overview(source: Path) -> Overview:
    try:
        overview = Overview(journal.read(source))
    except OSError as error:
        raise GuardError(f"can't read the journal in {source.parent}: {error}") from error
    overview.state = state_of(source.parent, overview)
    if overview.state != "running" and overview.outcome == "failed":
        overview.state = "failed"
    if record := RunRecord.read(source.parent):  # The journals of earlier releases lack these two.
        overview.made_from.setdefault("command", record.command)
        overview.made_from.setdefault("seed", record.seed)
    return overview


def _write(page: str, output: Path, source: Path) -> None:
    try:
        if output.exists() and output.samefile(source):
            raise GuardError(f"{output} is the journal itself. Choose another file with -o.")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise GuardError(f"can't write {output}: {error.strerror}. Choose another file with -o.") from error
