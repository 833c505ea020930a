"""Divides a source file into blocks, such as functions, from its indentation and common keywords.

Branches, loops and statements of several lines stay in the block around them. Anything else that
has a body starts a block. So a language that is not understood gets blocks that are too small.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

_LONGEST_LINE = 400
# `#name() {` is a private method of JavaScript.
_COMMENT = re.compile(r"#(?!\w.*[{(]$)|//|/\*|\*(?:\s|/|$)|--|;")
_TRAILING_COMMENT = re.compile(r"\s+(?:#|//|/\*).*")
_ANNOTATION = re.compile(r"@[\w.]+(?:\(.*(?<![{}]))?$|\[[A-Z].*\]$|template\s*<.*>$")
_CONTINUES_HEAD = re.compile(r"[)\]}{]|(?:end|fi|done|esac|where|begin)\b(?!\s*[=.(\[])")
_CONTROL = re.compile(
    r"(?:[^(]*=\s*|return\s+|async\s+|await\s+|\}\s*)?"
    r"(?:(?:if|elif|elsif|else|for|foreach|while|switch|try|catch|except|finally)\b"
    r"|(?:with|match|case|when|unless|until|loop|select|do|using|guard|rescue|ensure)(?:\s|$)"
    r"|(?:lock|synchronized|unsafe|default)\s*[({:])"
)
_DEFINITION = re.compile(
    # def f, pub(crate) fn f, (defn f, CREATE FUNCTION f
    r"\(?(?:\w+(?:\(\w+\))?\s+){0,4}"
    r"(?:def\w{0,5}(?<!defer)(?<!default)|fn|func|fun|function|sub|proc|class|FUNCTION|PROCEDURE)"
    r"[\s*]+[\w(`$]"
    # f = lambda, f: function, const f = async (x) =>
    r"|[^=(]*[=:]\s*(?:async\s+)?(?:lambda\b|function\b|func\(|(?:\(.*?\)[^=(]*|\w+\s*)=>|\|.*\|)"
)
# int f(x) { ... }, int F(x) => ...
_SHORT_METHOD = re.compile(r"[^=(.]+\(.*?\)[^=(){;]*(?:\{.*\}|=>)")
_OPENS_BODY = re.compile(r"(?:\{|:|=>|->|\bdo|\|)$")
_OPENS_LITERAL = re.compile(r"(?:[=(,\[]|\breturn)\s*\{$")
_UNFINISHED = re.compile(r"""[-+*/%&.,?=\\(\[{"'`]$""")
_CARRIES_ON = re.compile(r"[-+*/%&|.?]")


@dataclass(frozen=True, slots=True)
class _CodeLine:
    """A line that is neither blank nor a comment."""

    index: int
    indent: int
    text: str


def block_numbers(lines: Sequence[str]) -> list[int]:
    """Return a number for each line, which is the same for lines with the same innermost block."""
    code = _code_lines(lines)
    blocks = []
    for position, line in enumerate(code):
        if _CONTINUES_HEAD.match(line.text) or _ANNOTATION.match(line.text):
            continue
        statement = _statement_at(code, position)
        if _is_block(statement):
            blocks.append(range(_start_of_preamble(lines, line.index), statement[-1].index + 1))
    numbers = _top_level_parts(lines, blocks)
    for number, block in enumerate(blocks, len(lines) + 1):  # outer ones come first
        numbers[block.start : block.stop] = [number] * len(block)
    return numbers


def _top_level_parts(lines: Sequence[str], blocks: Sequence[range]) -> list[int]:
    """Give the lines a number that rises at each block, and at each heading or opening comment."""
    starts = {block.start for block in blocks}
    for index in range(1, len(lines)):
        if not lines[index - 1].strip() and _COMMENT.match(lines[index][:_LONGEST_LINE]):
            starts.add(index)
    return list(itertools.accumulate(int(index in starts) for index in range(len(lines))))


def _code_lines(lines: Sequence[str]) -> list[_CodeLine]:
    code = []
    for index, whole in enumerate(lines):
        line = whole[:_LONGEST_LINE].expandtabs()
        text = line.strip()
        if text and not _COMMENT.match(text):
            indent = len(line) - len(line.lstrip())
            code.append(_CodeLine(index, indent, _TRAILING_COMMENT.sub("", text)))
    return code


def _statement_at(code: Sequence[_CodeLine], first: int) -> Sequence[_CodeLine]:
    """Return a line with all that is indented under it, and with the lines that close it."""
    head = code[first]
    end = first + 1
    while end < len(code):
        line = code[end]
        closes = line.indent == head.indent and _CONTINUES_HEAD.match(line.text)
        if line.indent <= head.indent and not closes:
            break
        end += 1
    return code[first:end]


def _is_block(statement: Sequence[_CodeLine]) -> bool:
    head = statement[0]
    if _CONTROL.match(head.text):
        return False
    if _DEFINITION.match(head.text) or _SHORT_METHOD.match(head.text):
        return True
    if len(statement) == 1:
        return False
    if head.indent == 0:
        return True
    for line in statement:
        if _OPENS_BODY.search(line.text) and not _OPENS_LITERAL.search(line.text):
            return True
    return not (_UNFINISHED.search(head.text) or _CARRIES_ON.match(statement[1].text))


def _start_of_preamble(lines: Sequence[str], head: int) -> int:
    """Return where the comments and annotations right above a block's head start."""
    start = head
    while start > 0:
        above = lines[start - 1][:_LONGEST_LINE].strip()
        if not (_COMMENT.match(above) or _ANNOTATION.match(above)):
            break
        start -= 1
    return start
