"""Decides how old the libraries were that some files ran on. `eras.Age` says what each age gets."""

from __future__ import annotations

import datetime
import re
from typing import Iterator, Sequence

from ...core.source import names
from ...core.source.source import Source
from ...core.stack import release
from .. import table
from ..eras import Age
from ..rewriting.parsing import has_module
from ..rows import Removal
from . import records, running_code

_NUMPY_2_DAY = datetime.date(2024, 6, 16)
# The last release of each library before NumPy 2 came out, and NumPy 2 itself.
_BY_THEN = {"NumPy": (2, 0), "Python": (3, 12), "SciPy": (1, 13), "Pillow": (10, 3), "scikit-learn": (1, 5)}
# What people wrote in Chainer's time, and have no reason to write today.
_OLD_HABITS = re.compile(
    r"""^from\ __future__\ import\ \(?\s*(print_function|division|absolute_import|unicode_literals)
    | ^(import|from)\ six\b | \A(.*\n)?\#.*coding[:=]
    | \bsuper\(\w+,\ ?self\) | ^class\ \w+\(object\)
    | \.zerograds\( | \bchainer\.cuda\b | ^from\ chainer\ import\ .*\bcuda\b
    | \byaml\.load\((?!.*Loader) | \.as_matrix\( | \.get_data\(\) | \.ix\[ | \.tostring\( | \.fromstring\(
    | \bxp\.(float|int)\b | \[slice\( | ["']r?U["']\)""",
    re.MULTILINE | re.VERBOSE,
)


def choose(sources: Sequence[Source], record: records.Record | None, is_library: bool = False) -> tuple[Age, str]:
    """Return the age of files for Python 3 and Chainer 7, and the proof of it if they predate NumPy 2."""
    pin = record and record.pins.get("numpy")
    if pin and not any(pin.specifier.contains(f"1.{minor}.{micro}") for minor in range(27) for micro in range(7)):
        return Age.TODAY, ""
    if pin and not pin.specifier.contains("2.0"):
        return Age.NUMPY_1, f"{pin.place} asks for numpy{pin.specifier}"
    uses = list(_uses_of_removed_names(sources))
    if uses:
        running = running_code.running_lines(sources, surely=False, is_library=is_library)
        for source, line, row in uses:
            if _is_long_gone(row) and (source.path, line) in running:
                return Age.NUMPY_1, f"{source.path.name}:{line} uses {row.name}"
    if record and record.dates and record.dates.last < _NUMPY_2_DAY:
        return Age.NUMPY_1, f"the main part of its history in git ends on {record.dates.last}"
    if uses or any(source.refusal or _OLD_HABITS.search(source.text) for source in sources):
        return Age.UNDATED, ""
    return Age.TODAY, ""


def _uses_of_removed_names(sources: Sequence[Source]) -> Iterator[tuple[Source, int, Removal]]:
    """Yield each place that isn't prepared to do without a name that a library has removed."""
    for source in sources:
        rows = ((table.find(name), node) for name, node in names.dotted_names(source.tree))
        uses = [(row, node) for row, node in rows if row and not row.until]
        optional = names.guarded(source.tree) if uses else set()
        for row, node in uses:
            if node not in optional and not has_module(source.root, row.name.partition(".")[0]):
                yield source, node.lineno, row


def _is_long_gone(row: Removal) -> bool:
    # setuptools still provides distutils.
    return not row.name.startswith("distutils") and release(row.release) <= _BY_THEN.get(row.library, ())
