"""Translates Python 2's syntax into Python 3's, and keeps each line where it was.

    print "epoch", epoch,      becomes    __print__("epoch", epoch, newline=False)
    raise ValueError, "bad"    becomes    raise __raise__(ValueError, "bad")

fissix parses the text, and its fixers translate what stays within a token. Those for statements add or drop lines,
so here a statement becomes a call of a name such as `__print__`, by changing tokens in place.
"""

from __future__ import annotations

import ast
import codecs
import functools
import re
import tempfile
from pathlib import Path
from typing import Any, Callable

import fissix

from ...core.strings import to_bytes, to_text
from .handlers import CAUGHT

try:
    import fissix.pygram
except OSError:  # It keeps its grammar under the home folder, which a container may mount read-only.
    with tempfile.TemporaryDirectory() as _folder:
        fissix.CACHE_DIR = Path(_folder)
        import fissix.pygram
from fissix import pytree, refactor
from fissix.pgen2 import driver, parse, token, tokenize

_SYMBOLS = fissix.pygram.python_symbols
_FIXERS = ("ne", "numliterals", "paren", "repr")
_LITERAL = re.compile(r"(\w*)('''|\"\"\"|'|\")(.*)\2", re.S)
_CHANGED_ESCAPE = re.compile(r"\\([uUN]|x[89a-fA-F]|[23][0-7][0-7])")


def translate(text: str, path: Path) -> ast.Module:
    """Return the tree of a Python 2 file, or raise SyntaxError with the file and the line."""
    text += "\n"
    futures = refactor._detect_future_features(text)
    concrete = _parse(text, path, has_print_function="print_function" in futures)
    _fixers().refactor_tree(concrete, str(path))
    editor = _Editor("unicode_literals" in futures)
    for node in list(concrete.post_order()):
        editor.edit(node)
    before = text.split("\n")
    after = _expand_indentation(str(concrete))
    try:
        tree = ast.parse(after, str(path))
    except SyntaxError as error:
        raise _error(error.msg, path, text, error.lineno or 1, 0) from None
    moved = {number for number, (old, new) in enumerate(zip(before, after.split("\n")), 1) if old != new}
    for node in list(ast.walk(tree)):
        editor.finish(node)
    for node in ast.walk(ast.fix_missing_locations(tree)):
        if {getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)} & moved:
            vars(node).update(col_offset=-1, end_col_offset=-1)  # Better no marks in a traceback than wrong ones.
    return tree


@functools.lru_cache(maxsize=None)
def _fixers() -> Any:
    return refactor.RefactoringTool([f"fissix.fixes.fix_{name}" for name in _FIXERS], explicit=True)


def _parse(text: str, path: Path, has_print_function: bool) -> Any:
    grammar = fissix.pygram.python_grammar.copy()
    del grammar.keywords["nonlocal"]
    if has_print_function:
        del grammar.keywords["print"]
    try:
        return driver.Driver(grammar, pytree.convert).parse_string(text)
    except parse.ParseError as error:
        raise _error("invalid syntax", path, text, *error.context[1]) from None
    except tokenize.TokenError as error:
        raise _error(error.args[0], path, text, *error.args[1]) from None
    except IndentationError as error:
        raise _error(error.msg, path, text, error.lineno or 1, 0) from None
    except KeyError as error:  # An operator that Python 2 lacks.
        raise _error(f"invalid syntax: {error}", path, text, 1, 0) from None


def _error(message: str, path: Path, text: str, line: int, column: int) -> SyntaxError:
    lines = text.rstrip().split("\n")
    line = min(line, len(lines))
    return SyntaxError(f"{message} (read as Python 2)", (str(path), line, column + 1, lines[line - 1]))


def _expand_indentation(text: str) -> str:
    """Indent with spaces. A tab went to the next multiple of 8 columns, and Python 3 refuses files that count on it."""
    if "\t" not in text:
        return text
    lines = text.split("\n")
    tokens = tokenize.generate_tokens(functools.partial(next, (line + "\n" for line in text.split("\n"))))
    in_strings = {line for kind, _, start, end, _ in tokens if kind == token.STRING for line in range(start[0], end[0])}
    for index in set(range(len(lines))) - in_strings:
        lines[index] = re.sub(r"^[ \t]+", lambda indent: indent[0].expandtabs(8), lines[index])
    return "\n".join(lines)


class _Editor:
    """Changes fissix's tree in place, and afterwards finishes in Python's tree what has no place in the text."""

    def __init__(self, has_unicode_literals: bool) -> None:
        self._has_unicode_literals = has_unicode_literals
        self._patterns: dict[str, str] = {}
        self._edits: dict[int, Callable[[Any], None]] = {
            token.NAME: self._name,
            token.STRING: self._string,
            _SYMBOLS.print_stmt: self._print,
            _SYMBOLS.exec_stmt: self._exec,
            _SYMBOLS.raise_stmt: self._raise,
            _SYMBOLS.except_clause: self._except,
            _SYMBOLS.tfpdef: self._parameter,
            _SYMBOLS.vfpdef: self._parameter,
        }

    def edit(self, node: Any) -> None:
        if node.type in self._edits:
            self._edits[node.type](node)

    def finish(self, node: ast.AST) -> None:
        """Add the assignments that a handler's target and a tuple among the parameters need."""
        if isinstance(node, ast.ExceptHandler) and getattr(getattr(node.type, "func", None), "id", "") == "__except__":
            node.type, target = node.type.args  # type: ignore[union-attr]
            node.name = CAUGHT
            value = f"{CAUGHT}.args" if isinstance(target, (ast.Tuple, ast.List)) else CAUGHT
            assignment = _statement(f"_ = {value}", node)
            assignment.targets = [_stored(target)]
            node.body.insert(0, assignment)
        elif isinstance(node, (ast.FunctionDef, ast.Lambda)):
            for name in (argument.arg for argument in node.args.args if argument.arg in self._patterns):
                if isinstance(node, ast.Lambda):
                    outer = _statement(f"[_ for {self._patterns[name]} in [{name}]][0]", node).value
                    outer.value.elt = node.body
                    node.body = outer
                else:
                    position = ast.get_docstring(node) is not None
                    node.body.insert(position, _statement(f"{self._patterns[name]} = {name}", node))

    def _name(self, leaf: Any) -> None:
        if leaf.value == "print" and leaf.parent.type == _SYMBOLS.simple_stmt:
            leaf.value = "__print__()"

    def _string(self, leaf: Any) -> None:
        """Rewrite a literal whose prefix or escapes Python 3 reads otherwise, such as "\\xe3\\x81\\x82"."""
        prefix, _, body = _LITERAL.fullmatch(leaf.value).groups()  # type: ignore[union-attr]
        prefix = prefix.lower()
        if prefix == "ur":
            value: object = codecs.decode(body.encode("raw_unicode_escape"), "raw_unicode_escape")
        elif "b" in prefix and not body.isascii():
            value = to_bytes(body) if "r" in prefix else _unescape(body)
        elif not prefix and not self._has_unicode_literals and _CHANGED_ESCAPE.search(body):
            value = to_text(_unescape(body))
        else:
            return
        literal = ascii(value)
        line_breaks = "\\\n" * body.count("\n")
        leaf.value = literal[:-1] + line_breaks + literal[-1]

    def _print(self, node: Any) -> None:
        keyword, first = node.children[:2]
        last = node.children[-1]
        keyword.value = "__print__("
        if first.type == token.RIGHTSHIFT:
            keyword.value = "__print_to__("
            first.value = ""
        _append(node, " newline=False)" if last.type == token.COMMA else ")")

    def _exec(self, node: Any) -> None:
        if len(node.children) > 2:
            node.children[2].value = ","
        node.children[0].value = "__exec__("
        _append(node, ")")

    def _raise(self, node: Any) -> None:
        if len(node.children) > 2 and node.children[2].type == token.COMMA:
            node.children[0].value = "raise __raise__("
            _append(node, ")")

    def _except(self, node: Any) -> None:
        """Mark `except IOError, error:` for `finish`. The name outlived the handler, and could be any target."""
        if len(node.children) == 4:
            node.children[0].value = "except __except__("
            node.children[2].value = ","
            _append(node, ")")

    def _parameter(self, node: Any) -> None:
        """Give a name to the tuple in `def f((a, b)):`, which `finish` then unpacks."""
        if node.parent.type not in (_SYMBOLS.tfplist, _SYMBOLS.vfplist, _SYMBOLS.tfpdef, _SYMBOLS.vfpdef):
            name = f"__tuple{len(self._patterns)}__"
            leaves = list(node.leaves())
            self._patterns[name] = "".join(leaf.value for leaf in leaves)
            leaves[0].value = f" {name}" + "\\\n" * sum(leaf.prefix.count("\n") for leaf in leaves[1:])
            for leaf in leaves[1:]:
                leaf.prefix = leaf.value = ""


def _append(node: Any, text: str) -> None:
    list(node.leaves())[-1].value += text


def _unescape(body: str) -> bytes:
    return codecs.escape_decode(to_bytes(body))[0]


def _statement(text: str, at: ast.AST) -> Any:
    statement = ast.parse(text).body[0]
    line = vars(at)["lineno"]
    for node in ast.walk(statement):
        # Nodes without a place, such as `Load`, are shared by all of a process's trees.
        if hasattr(node, "lineno"):
            vars(node).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)
    return statement


def _stored(target: Any) -> Any:
    target.ctx = ast.Store()
    for element in getattr(target, "elts", ()):
        _stored(element)
    return target
