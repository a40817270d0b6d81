"""Splits a shell's code into simple commands. Everything in the package that reads such code begins here.

    if [ -e r$i ]; then best=$(python choose.py) 2> "my log"; fi

This line has four commands: `[ -e r$i ]`, `best=$(python choose.py)`, `python choose.py`, and an empty one with the
keyword `fi`. Quotes are removed, and nothing is expanded. Any text is accepted, even if no shell would run it.
"""

from __future__ import annotations

import re

_KEYWORDS = frozenset(["!", "do", "done", "elif", "else", "fi", "for", "if", "then", "until", "while", "{", "}"])
_ARITHMETIC = r"\$?\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)"
_BETWEEN_WORDS = re.compile(
    rf"""[ \t]+|\\\n|\#.*
    |(?:function[ ]+|(?=[\w-]+[ ]*\(\)))(?P<function>[\w-]+)(?:[ ]*\(\))?
    |(?:&|\d*)(?P<redirection><<<|<<-?|>>|[<>]&|>\||[<>](?!\())
    |(?!{_ARITHMETIC})(?P<separator>&&|\|\||[;&|\n()])""",
    re.VERBOSE,
)
_ANYWHERE = rf"[\w./=-]+|(?P<unexpanded>{_ARITHMETIC}|\$\{{[^}}]*\}})|`(?P<backquoted>[^`]*)`|(?P<quote>\")|\\\n"
_BARE_PIECE = re.compile(rf"{_ANYWHERE}|(?P<opening>[$<>]\()|\\(?P<escaped>.)|'(?P<single>[^']*)'|[^ \t\n<>|;&()]")
_QUOTED_PIECE = re.compile(rf"{_ANYWHERE}|(?P<opening>\$\()|\\(?P<escaped>[$`\"\\])|[\s\S]")


class ShellCommand:
    """One program with its arguments, such as each side of a pipe."""

    def __init__(self, line: int, follows: str) -> None:
        self.line = line
        self.follows = follows
        """The separator before it, such as "&&"."""
        self.keywords: list[str] = []
        """The shell's own words before it, such as "do". "function" says that its only word names a new function."""
        self.words: list[str] = []
        self.redirections: list[tuple[str, str]] = []
        """Each operator with the name after it. The operator is ">", ">>", ">&", or "<" for any input."""
        self.redirects_errors = False
        self.document = ""
        """The lines that a `<<` gives it."""

    @property
    def text(self) -> str:
        return " ".join([*self.words, *(name for _, name in self.redirections), self.document])


def split(text: str) -> list[ShellCommand]:
    """Return the commands in order. Those in a `$(...)` follow the command whose word that is."""
    scanner = _Scanner(text, first_line=1)
    scanner.read_commands(is_nested=False)
    return [command for command in scanner.commands if command.keywords or command.words or command.redirections]


class _Scanner:
    """Moves through a shell's code once, and collects its commands."""

    def __init__(self, text: str, first_line: int) -> None:
        self.commands: list[ShellCommand] = []
        self._text = text
        self._position = 0
        self._line = first_line
        # The commands whose `<<` begins in the next line, each with the word that ends it.
        self._awaiting_documents: list[tuple[ShellCommand, str]] = []

    def read_commands(self, *, is_nested: bool) -> None:
        """Read to the end of the text, or to the parenthesis that ends a nested list of commands."""
        command = self._begin_command("")
        operator = ""
        depth = 0
        while self._position < len(self._text):
            token = self._take(_BETWEEN_WORDS)
            if token is None:
                self._add_word(command, operator)
                operator = ""
            elif token["redirection"]:
                operator = token["redirection"]
                command.redirects_errors |= token[0].startswith(("2>", "&>", ">&"))
            elif token["function"] and command.words:
                command.words += token[0].split()
            elif token["function"]:
                command.keywords.append("function")
                command.words.append(token["function"])
                command = self._begin_command("")
            elif separator := token["separator"]:
                depth += {"(": 1, ")": -1}.get(separator, 0)
                if is_nested and depth < 0:
                    return
                if separator == "\n":
                    self._read_documents()
                command = self._begin_command(separator)

    def _begin_command(self, follows: str) -> ShellCommand:
        self.commands.append(ShellCommand(self._line, follows))
        return self.commands[-1]

    def _add_word(self, command: ShellCommand, operator: str) -> None:
        word = self._read_word()
        if operator in ("<<", "<<-"):
            self._awaiting_documents.append((command, word))
        elif operator:
            command.redirections.append(("<" if "<" in operator else operator.rstrip("|"), word))
        elif word in _KEYWORDS and not command.words:
            command.keywords.append(word)
        else:
            command.words.append(word)

    def _read_word(self) -> str:
        word = ""
        is_quoted = False
        while piece := self._take(_QUOTED_PIECE if is_quoted else _BARE_PIECE):
            if piece.lastgroup == "quote":
                is_quoted = not is_quoted
            elif piece.lastgroup in ("escaped", "single"):
                word += piece[piece.lastgroup]
            elif piece.lastgroup == "opening":
                self.read_commands(is_nested=True)
                word += self._text[piece.start() : self._position]
            elif piece.lastgroup == "backquoted":
                inner = _Scanner(piece["backquoted"], self._line)
                inner.read_commands(is_nested=False)
                self.commands += inner.commands
                word += piece[0]
            elif piece[0] != "\\\n":
                word += piece[0]
        return word

    def _read_documents(self) -> None:
        for command, last_word in self._awaiting_documents:
            pattern = re.compile(rf"(.*?)(?:^\t*{re.escape(last_word)}$|\Z)", re.DOTALL | re.MULTILINE)
            if document := self._take(pattern):
                command.document = document[1]
        self._awaiting_documents.clear()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._position)
        if match is not None:
            self._position = match.end()
            self._line += match[0].count("\n")
        return match
