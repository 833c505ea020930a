"""Tells which lines an agent's search pattern matches, without the program that searched.

Each program has its own regular expressions. A line is ruled out only where all that speak the
dialect would rule it out; any other line may match.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field
from typing import Literal

Dialect = Literal["fixed", "ripgrep", "basic", "extended"]
"""`basic` and `extended` are those of grep."""

_TOKEN = re.compile(
    r"""(?P<repeat>[*+?]|\{\d+(?:,\d*)?\})|(?P<open>\((?:\?:)?)|(?P<close>\))|(?P<choice>\|)
    |(?P<set>\[\^?+(?:[^]\[\\]|\\[^]\[])+\])|(?P<special>[.^$]|\\[bBwWsSdDtnr<>])
    |\\(?P<escaped>[^\w`'])|(?P<plain>[^\\\[{])""",
    re.VERBOSE | re.DOTALL,
)
_PORTABLE_ESCAPES = {"ripgrep": "bwWsSdDtr", "basic": "bwWsS", "extended": "bwWsS"}
_OPERATORS = "|(){}+?"
# Python backtracks, so it gets only patterns and lines on which that stays quick.
_MOST_OPEN_REPEATS = 3
_LONGEST_LINE = 300


class UnknownSyntax(ValueError):
    """The pattern uses something that is not understood here."""


class LineMatch(enum.Enum):
    """Whether a pattern matches a line."""

    NO = enum.auto()
    MAYBE = enum.auto()
    YES = enum.auto()


@dataclass(slots=True)
class _Translation:
    """What is known about one pattern."""

    needles: list[str] = field(default_factory=list)
    """Every match holds at least one of these texts. One may be empty."""
    regex: str = ""
    is_portable: bool = True
    """Whether `regex` means to Python, on a line of ASCII, what the pattern meant."""


class LinePattern:
    """The patterns of one search, any of which makes a line match. Raises UnknownSyntax."""

    def __init__(
        self, patterns: tuple[str, ...], dialect: Dialect, *, ignore_case: bool, words: bool
    ) -> None:
        if any("\n" in pattern for pattern in patterns):
            raise UnknownSyntax(patterns)
        if dialect == "ripgrep" and len(patterns) == 1 and patterns[0].startswith("(?i)"):
            patterns = (patterns[0].removeprefix("(?i)"),)
            ignore_case = True
        parts = [_translate(pattern, dialect) for pattern in patterns]
        self._ignore_case = ignore_case
        self._needles = [self._folded(needle) for part in parts for needle in part.needles]
        self._is_plain = not (words or ignore_case) and all(
            part.regex == re.escape(part.needles[0]) for part in parts
        )
        self._regex = None
        # Programs differ in whether an empty match can be a word.
        is_portable = all(part.is_portable for part in parts) and (all(self._needles) or not words)
        if is_portable and not self._is_plain:
            self._regex = _compile("|".join(part.regex for part in parts), ignore_case, words)

    def may_occur_in(self, text: str) -> bool:
        """Return whether any part of the text may match, across lines too."""
        text = self._folded(text)
        return any(needle in text for needle in self._needles)

    def match(self, line: str) -> LineMatch:
        """Return whether the line, given without its line feed, matches."""
        if not self.may_occur_in(line):
            return LineMatch.NO
        if self._is_plain:
            return LineMatch.YES
        if self._regex is None or not line.isascii() or len(line) > _LONGEST_LINE:
            return LineMatch.MAYBE
        found = self._regex.search(line) is not None
        # Programs differ in whether a carriage return is part of the line.
        if line.endswith("\r") and found != (self._regex.search(line[:-1]) is not None):
            return LineMatch.MAYBE
        if found:
            return LineMatch.YES
        return LineMatch.NO

    def _folded(self, text: str) -> str:
        if self._ignore_case:
            return text.casefold()
        return text


def _compile(regex: str, ignore_case: bool, words: bool) -> re.Pattern[str]:
    flags = re.ASCII
    if ignore_case:
        flags |= re.IGNORECASE
    if words:
        regex = rf"(?<!\w)(?:{regex})(?!\w)"
    try:
        return re.compile(regex, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise UnknownSyntax(regex) from error


def _translate(pattern: str, dialect: Dialect) -> _Translation:
    if dialect == "fixed":
        return _Translation([pattern], re.escape(pattern), pattern.isascii())
    if dialect == "basic":
        pattern = re.sub(r"\[\^?.[^]]*\]|\\?.", _swap_operator, pattern, flags=re.DOTALL)
    tokens = list(_TOKEN.finditer(pattern))
    if "".join(token[0] for token in tokens) != pattern:
        raise UnknownSyntax(pattern)
    regex = "".join(map(_in_python, tokens))
    is_portable = pattern.isascii() and _is_portable(tokens, dialect) and _is_quick(tokens)
    return _Translation(_needles(tokens), regex, is_portable)


def _swap_operator(piece: re.Match[str]) -> str:
    """Return a piece of a basic expression as an extended one spells it."""
    text = piece[0]
    if len(text) == 1 and text in _OPERATORS:
        return f"\\{text}"
    if len(text) == 2 and text[1] in _OPERATORS:
        return text[1]
    return text


def _in_python(token: re.Match[str]) -> str:
    if character := token["plain"] or token["escaped"]:
        return re.escape(character)
    return token[0]


def _needles(tokens: list[re.Match[str]]) -> list[str]:
    """Return, for each alternative, the longest text that all its matches hold."""
    alternatives = [[""]]
    depth = 0
    previous = "open"
    for token in tokens:
        kind = token.lastgroup or ""
        runs = alternatives[-1]
        depth += (kind == "open") - (kind == "close")
        if depth < 0 or (kind == "repeat" and previous in ("open", "choice")):
            raise UnknownSyntax(token.string)
        if kind == "choice" and depth == 0:
            alternatives.append([""])
        elif kind in ("plain", "escaped") and depth == 0:
            runs[-1] += token[kind]
        else:
            if kind == "repeat":
                runs[-1] = runs[-1][:-1]
            runs.append("")
        previous = kind
    if depth:
        raise UnknownSyntax(tokens[0].string)
    return [max(runs, key=len) for runs in alternatives]


def _is_portable(tokens: list[re.Match[str]], dialect: Dialect) -> bool:
    for index, token in enumerate(tokens):
        text = token[0]
        if token["special"] and len(text) == 2 and text[1] not in _PORTABLE_ESCAPES[dialect]:
            return False
        if token["set"] and re.search(r"&&|--|~~|\|\||\\[^wsd\W]", text):
            return False
        follows_repeat = token["repeat"] and index > 0 and tokens[index - 1]["repeat"]
        if follows_repeat and (text != "?" or dialect != "ripgrep"):
            return False
        if dialect == "ripgrep":
            continue
        # To grep, a backslash in a set is a member, and an anchor inside a pattern may be text.
        if text == "(?:" or (token["set"] and "\\" in text):
            return False
        if (text == "^" and index > 0) or (text == "$" and index < len(tokens) - 1):
            return False
    return True


def _is_quick(tokens: list[re.Match[str]]) -> bool:
    open_repeats = 0
    optional = 0
    for index, token in enumerate(tokens):
        if token[0] == "?":
            optional += 1
        elif token["repeat"]:
            open_repeats += 1
            if tokens[index - 1]["close"]:
                return False
    return open_repeats <= _MOST_OPEN_REPEATS and optional <= 2 * _MOST_OPEN_REPEATS
