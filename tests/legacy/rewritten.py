"""Runs source through the pass for arrays, in this process."""

import ast
import textwrap
from pathlib import Path
from unittest import mock

from chainer_guard.core.source import helpers
from chainer_guard.legacy import eras
from chainer_guard.legacy.arrays import rewriting as arrays
from chainer_guard.legacy.rewriting import parsing as source


def run(text, age=eras.Age.UNDATED, **given):
    """Return the namespace of a module of this age."""
    parsed = source.parse(textwrap.dedent(text).encode(), Path("old.py"), "old")
    helpers.mark_compiled(parsed.tree)
    arrays.rewrite(parsed, age)
    helpers.install()
    namespace = {"__name__": "old", **given}
    with mock.patch.object(eras, "of_caller", lambda frame=None: eras.Era(age=age)):
        exec(compile(ast.fix_missing_locations(parsed.tree), "old.py", "exec", dont_inherit=True), namespace)
    return namespace
