import json
import random
import re
from urllib.parse import quote

import pytest
from markdown_it import MarkdownIt

from pytest_dynworkflow.model.secrets import Mask, secret_variables
from pytest_dynworkflow.reports import markup
from pytest_dynworkflow.reports.text import for_terminal

PIECES = [
    *("\n", "\n\n", "\r", " ", "    ", "\t", "\x1b[2J", "\x1b[31m", "\x9b", "\u2028", "\u202e"),
    *(":", "::error::", "#", "##[error]", "`", "```", "~~~", "\\", "|", "!", "[", "]", "(", ")"),
    *("<", "<img src=x>", "<!--", "<script>", "![a](http://x/y)", "![a]", "[a]: http://x/y"),
    *("> ", "- ", "word", "\ud800"),
]


def odd_texts(count):
    chance = random.Random(6)
    return ["".join(chance.choices(PIECES, k=chance.randint(1, 14))) for _ in range(count)]


def test_terminal_text_is_bounded_and_holds_no_control_code_or_ci_command():
    for number, text in enumerate(odd_texts(3000)):
        limit = 5 + number % 150
        shown = for_terminal(text, limit)
        assert len(shown) <= limit
        assert all(c.isprintable() or c in "\n\t" for c in shown), text
        assert "##[" not in shown, text
        assert not any(line.lstrip().startswith("::") for line in shown.splitlines()), text


def test_terminal_text_keeps_lines_node_ids_and_both_ends():
    assert for_terminal("a.py::b[c]\r\n\x1b[31mred\x1b[0m", 100) == "a.py::b[c]\nred"
    assert re.fullmatch(r"startx+ \[.*\] x+end", for_terminal(f"start{'x' * 5_000_000}end", 200))


@pytest.mark.parametrize(
    "render", [markup.inline, markup.code, markup.block, markup.prose, markup.safe_markdown]
)
def test_markdown_never_gains_a_tag_or_an_image_nor_swallows_what_follows(render):
    parser = MarkdownIt("commonmark").enable("table")
    for text in odd_texts(700):
        html = parser.render(f"{render(text, 500)}\n\n# Next\n\n[a]: http://x/y")
        assert not re.search("<img|<script|<!--", html), text
        assert html.endswith("<h1>Next</h1>\n"), text


def test_a_cell_cannot_break_its_table():
    parser = MarkdownIt("commonmark").enable("table")
    for text in odd_texts(400):
        html = parser.render(f"| a | b |\n|---|---|\n| {markup.inline(text)} | last |")
        assert html.count("<tr>") == 2 and "<td>last</td>" in html, text


def test_a_steps_markdown_keeps_its_formatting_and_code():
    text = "## Title\n\n**bold** `List<T>`\n\n```html\n<b>x</b>\n```"
    assert markup.safe_markdown(f"{text}\n\n<b>y", 500) == f"{text}\n\n&lt;b>y"


def test_a_footnote_cannot_carry_an_image():
    assert "<img" not in markup.safe_markdown("a[^1]\n\n[^1]: <img src=x>", 500)


def test_secret_variables_are_told_from_others():
    value = "0123456789abcdef"
    secret = ["ANTHROPIC_API_KEY", "GITHUB_TOKEN", "PGPASSWORD", "npm_config__authToken", "DB_PASS"]
    plain = ["PATH", "PWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "MAX_OUTPUT_TOKENS", "TOKEN_FILE"]
    environ = dict.fromkeys(secret + plain, value)
    environ |= {"USE_TOKEN": "true", "DATABASE_URL": "postgres://app:hunter2hunter2@db/app"}
    assert secret_variables(environ) == dict.fromkeys(secret, value) | {
        "DATABASE_URL": "hunter2hunter2"
    }


def test_a_secret_is_masked_in_each_spelling():
    secret = 'pä"ss/w\\ord\n+1'
    mask = Mask({"KEY": secret})
    once = json.dumps(secret)
    for text in (secret, once, json.dumps(once), repr(secret), quote(secret, safe="")):
        assert mask(text).strip("\"'\\") == "[masked KEY]"
