"""Text from agents inside Markdown and HTML: no tag, no image, no broken table."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from pytest_dynworkflow.reports.text import clip, clip_middle, one_line, printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Only what would take effect is escaped: people also read `review[a_b.py]` and `$0.42` unrendered.
_SPECIAL = re.compile(
    r"[\\`*|~]|(?<=!)\[|(?<=\])[(\[]|\$(?!\d)|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^[#>+=\[-]"
)
_TAG_OR_IMAGE = re.compile(r"\\*(<|!\[)")
_END = "end-of-section"


def inline(text: str, limit: int = 300) -> str:
    """Return plain text on one line, which is also fit for a table cell."""
    return _escaped(one_line(text, limit))


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text).replace("<", "&lt;")


def code(text: str, limit: int = 300) -> str:
    """Return a code span, for use outside tables."""
    text = one_line(text, limit)
    if not text:
        return ""
    if "`" not in text:
        return f"`{text}`"
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}"


def block(text: str, limit: int) -> str:
    """Return a fenced code block that the text cannot close."""
    text = printable(clip_middle(text, limit)).strip("\n")
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return f"{fence}\n{text}\n{fence}"


def prose(text: str, limit: int) -> str:
    """Return an agent's paragraphs as plain text. What it fenced stays a code block."""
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
    """Return plain text on one line, in which `name` stays code. Not for table cells."""
    # Only spans with nothing that any renderer could take for a tag or an image stay spans.
    parts = re.split(r"(?<!`)`([^`<\n!]+)`(?!`)", one_line(text, limit))
    pieces = []
    for index, part in enumerate(parts):
        if index % 2:
            pieces.append(f"`{part}`")
        else:
            pieces.append(_escaped(part))
    return "".join(pieces)


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


@functools.cache
def _parser(*, html: bool) -> MarkdownIt:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": html}).enable(["table", "strikethrough"])
    if not html:
        parser.disable("image")
    return parser


def _is_tag_or_image(token: Token) -> bool:
    if token.type == "text":
        # `![x]` becomes an image as soon as another section defines `[x]`.
        return "![" in token.content
    return token.type in ("html_block", "html_inline", "image")


def _unsafe_lines(lines: list[str], tokens: list[Token]) -> list[int]:
    """Return the indexes of the lines that hold a tag or an image."""
    unsafe: set[int] = set()
    parsed: set[int] = set()
    for token in tokens:
        if not token.map:
            continue
        if any(map(_is_tag_or_image, [token, *(token.children or [])])):
            unsafe.update(range(*token.map))
        if not token.nesting:
            parsed.update(range(*token.map))
    # A link definition leaves no token, but GitHub reads `[^1]: ...` as a footnote and renders it.
    for index, line in enumerate(lines):
        if index not in parsed and _TAG_OR_IMAGE.search(line):
            unsafe.add(index)
    return [index for index in unsafe if index < len(lines)]


def _as_text(tag_or_image: re.Match[str]) -> str:
    return "&lt;" if tag_or_image[1] == "<" else "! ["


def safe_markdown(text: str, limit: int) -> str:
    """Return a step's Markdown with its formatting, but with tags and images as text."""
    text = printable(clip(text, limit))
    if not any(mark in text for mark in ("<", "![", "```", "~~~")):
        return text
    lines = text.split("\n")
    # One repair can uncover the need for another. What is still unsafe after a few is fenced.
    for _ in range(3):
        # A block that is left open swallows the heading that follows it.
        tokens = _parser(html=True).parse("\n".join([*lines, "", f"# {_END}"]))
        is_closed = len(tokens) > 1 and tokens[-2].content == _END
        if unsafe := _unsafe_lines(lines, tokens):
            for index in unsafe:
                lines[index] = _TAG_OR_IMAGE.sub(_as_text, lines[index])
        elif is_closed:
            return "\n".join(lines)
        else:
            lines.append("```")
    return block(text, 2 * limit)


def markdown_as_html(text: str, limit: int) -> str:
    """Render a step's Markdown, with tags and images as text."""
    return str(_parser(html=False).render(printable(clip(text, limit))))
