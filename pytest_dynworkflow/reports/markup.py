"""Text from agents inside Markdown and HTML: no tag, no image, no broken table."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from pytest_dynworkflow.reports.text import clip, clip_middle, one_line, printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Only what would take effect is escaped: people also read `review[a_b.py]` and `$0.42` unrendered.
_SPECIAL = re.compile(
    r"[\\`*|~]|(?<=!)\[|(?<=\])[(\[]|\$(?!\d)|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^[#>+=\[-]"
)
_TAG_OR_IMAGE = re.compile(r"\\*(<|!\[)")
_END = "end-of-section"


def inline(text: str, limit: int = 300) -> str:
    """Plain text on one line, also fit for a table cell."""
    return _SPECIAL.sub(r"\\\g<0>", one_line(text, limit)).replace("<", "&lt;")


def code(text: str, limit: int = 300) -> str:
    """A code span, outside tables."""
    text = one_line(text, limit)
    if "`" not in text:
        return f"`{text}`" if text else ""
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}"


def block(text: str, limit: int) -> str:
    text = printable(clip_middle(text, limit)).strip("\n")
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return f"{fence}\n{text}\n{fence}"


def prose(text: str, limit: int) -> str:
    """An agent's paragraphs as plain text. What it fenced stays a code block."""
    parts = re.split(r"^ *```.*$", clip(text, limit), flags=re.MULTILINE)
    paragraphs = []
    for index, part in enumerate(parts):
        if index % 2:
            paragraphs.append(block(part, limit))
        else:
            for paragraph in re.split(r"\n\s*\n", part.strip()):
                lines = (with_code_spans(line, limit) for line in paragraph.split("\n"))
                paragraphs.append("  \n".join(lines))
    return "\n\n".join(filter(None, paragraphs))


def with_code_spans(text: str, limit: int) -> str:
    """Like `inline`, but `name` stays code. Not for table cells."""
    # Only spans with nothing that any renderer could take for a tag or an image stay spans.
    parts = re.split(r"(?<!`)`([^`<\n!]+)`(?!`)", one_line(text, limit))
    return "".join(
        f"`{part}`" if index % 2 else _SPECIAL.sub(r"\\\g<0>", part).replace("<", "&lt;")
        for index, part in enumerate(parts)
    )


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


@functools.cache
def _parser(*, html: bool) -> MarkdownIt:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": html}).enable(["table", "strikethrough"])
    return parser if html else parser.disable("image")


def _unsafe_lines(text: str) -> set[int] | None:
    """The lines that hold a tag or an image. None when a block is open at the end."""
    tokens = _parser(html=True).parse(f"{text}\n\n# {_END}")
    lines: set[int] = set()
    for token in tokens:
        # `![x]` becomes an image as soon as another section defines `[x]`.
        if token.map and any(
            part.type in ("html_block", "html_inline", "image")
            or (part.type == "text" and "![" in part.content)
            for part in (token, *(token.children or ()))
        ):
            lines.update(range(*token.map))
    # A link definition leaves no token, but GitHub reads `[^1]: ...` as a footnote and renders it.
    parsed = {
        number
        for token in tokens
        if token.map and not token.nesting
        for number in range(*token.map)
    }
    for number, line in enumerate(text.split("\n")):
        if number not in parsed and _TAG_OR_IMAGE.search(line):
            lines.add(number)
    closed = len(tokens) > 1 and tokens[-2].content == _END
    return lines if lines or closed else None


def safe_markdown(text: str, limit: int) -> str:
    """A step's Markdown with its formatting, but with tags and images as text."""
    text = printable(clip(text, limit))
    if not any(mark in text for mark in ("<", "![", "```", "~~~")):
        return text
    lines = text.split("\n")
    for _ in range(3):
        unsafe = _unsafe_lines("\n".join(lines))
        if unsafe is None:
            lines.append("```")
        elif not unsafe:
            return "\n".join(lines)
        else:
            for number in unsafe.intersection(range(len(lines))):
                lines[number] = _TAG_OR_IMAGE.sub(
                    lambda found: "&lt;" if found[1] == "<" else "! [", lines[number]
                )
    return block(text, 2 * limit)


def markdown_as_html(text: str, limit: int) -> str:
    return str(_parser(html=False).render(printable(clip(text, limit))))
