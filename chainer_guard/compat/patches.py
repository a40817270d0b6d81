"""The two ways in which a function of Chainer's is repaired in memory. Its files are never changed."""

from __future__ import annotations

import dis
import functools
import inspect
import linecache
import warnings
from types import CodeType, ModuleType
from typing import Any, Callable, NamedTuple, Sequence

from . import hooks


class Edit(NamedTuple):
    """Replaces text in one function, which keeps its identity, its line numbers and its speed."""

    module: str
    function: str
    old: str
    new: str
    #: Functions that `new` calls by name.
    uses: tuple[Callable[..., object], ...]

    def apply(self, module: ModuleType) -> bool:
        """False if there is nothing to replace, as in another release of Chainer."""
        function = _find(module, self.function)
        if function is None:
            return False
        source = vars(function).get("_edited_source") or _source(function.__code__)
        if self.old not in source:
            return False
        source = source.replace(self.old, self.new)
        function.__code__ = _compile(source, function.__code__, owner=self.function.partition(".")[0])
        function._edited_source = source
        function.__globals__.update({helper.__name__: helper for helper in self.uses})
        return True


class Change(NamedTuple):
    """Calls `apply(module)`."""

    module: str
    apply: Callable[[ModuleType], object]


class Patch(NamedTuple):
    """Repairs one difference between today's stack and Chainer's own."""

    name: str
    needed: bool
    parts: Sequence[Edit | Change]

    def install(self) -> None:
        """Apply each part, now or once its module is imported."""
        for part in self.parts if self.needed else ():
            hooks.after_import(part.module, functools.partial(self._apply, part))

    def _apply(self, part: Edit | Change, module: ModuleType) -> None:
        try:
            part.apply(module)
        except Exception as error:  # One part of Chainer left as it was is better than no Chainer.
            warnings.warn(f"chainer-guard couldn't apply its patch {self.name!r}: {error!r}", stacklevel=1)


def edit(function: str, old: str, new: str, *uses: Callable[..., object]) -> Edit:
    """`function` is "package.module:Class.method"."""
    module, name = function.split(":")
    return Edit(module, name, old, new, uses)


def _find(module: ModuleType, qualified_name: str) -> Any:
    found: Any = module
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return inspect.unwrap(getattr(found, "fget", found))


def _source(code: CodeType) -> str:
    lines = linecache.getlines(code.co_filename)
    if not lines:
        raise OSError(f"the source of {code.co_filename} is missing")
    # It ends at the next line, after its last statement, that is indented no deeper than `def`.
    # inspect.getsource would tokenize, which alone makes Chainer's import some 4% slower.
    start = code.co_firstlineno - 1
    end = max(line or 0 for _, line in dis.findlinestarts(code))
    body = " " * (len(lines[start]) - len(lines[start].lstrip()) + 1)
    while end < len(lines) and (lines[end].startswith(body) or lines[end].isspace()):
        end += 1
    return "".join(lines[start:end])


def _compile(source: str, original: CodeType, owner: str) -> CodeType:
    is_method = source[0].isspace()
    header = f"class {owner}:\n" if is_method else ""
    padding = "\n" * (original.co_firstlineno - 1 - is_method)
    code = compile(padding + header + source, original.co_filename, "exec", dont_inherit=True)
    for name in [owner, original.co_name] if is_method else [original.co_name]:
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType) and inner.co_name == name)
    return code
