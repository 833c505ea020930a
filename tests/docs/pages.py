"""The Markdown that users read."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("skills/**/*.md")])


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda p: p.relative_to(ROOT).as_posix())


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, language):
    return [t.content for t in tokens(page) if t.type == "fence" and t.info == language]


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for t in inline if (target := t.attrs.get("href") or t.attrs.get("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    titles = (found[n + 1].content for n, t in enumerate(found) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
