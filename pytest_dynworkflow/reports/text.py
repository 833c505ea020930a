"""Plain text for reports: counts, durations, and agents' text made short and harmless."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control codes, other line separators, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub obeys `::name` at the start of a line. It, Azure and TeamCity obey `##name[` anywhere.
_CI_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|#(?=#(?:vso|teamcity)?\[)", re.MULTILINE | re.IGNORECASE)


def clip(text: str, limit: int) -> str:
    """Cut the end off, down to `limit` characters. Mask first: half a secret is not recognised."""
    if len(text) <= limit:
        return text
    return text[: max(limit - 1, 0)] + "…"


def clip_middle(text: str, limit: int) -> str:
    """Cut the middle out, down to `limit` characters: a log has its point at the end."""
    if len(text) <= limit:
        return text
    gap = f" [… cut from {len(text):,} characters …] "
    half = (limit - len(gap)) // 2
    if half < len(gap):
        return clip(text, limit)
    return text[:half] + gap + text[-half:]


def printable(text: str) -> str:
    """Remove colours, and spell out every other control code."""
    text = _COLOUR.sub("", text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(spell_out, text)


def spell_out(found: re.Match[str]) -> str:
    """Return the escape that Python would write for the matched character."""
    return ascii(found[0])[1:-1]


def for_terminal(text: str, limit: int) -> str:
    """Return at most `limit` characters, with line breaks but no control code or CI command."""
    shown = clip_middle(printable(clip_middle(text, limit)), limit)
    return clip(_CI_COMMAND.sub(r"\g<0> ", shown), limit)


def one_line(text: str, limit: int) -> str:
    """Return the start of `text` as one printable line."""
    return clip(printable(" ".join(clip(text, 4 * limit).split())), limit)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 file` or `2,000 files`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    """Return a time as in `0.4s`, `2m 05s` or `1h 30m`."""
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    if minutes:
        return f"{minutes}m {rest:02}s"
    return f"{rest}s"


def command_line(argv: Sequence[str]) -> str:
    """Return a command that is ready to paste into this platform's shell."""
    if os.name == "nt":
        return subprocess.list2cmdline(argv)
    return shlex.join(argv)


def join_present(separator: str, parts: list[str | None]) -> str:
    """Join the parts that are neither None nor empty."""
    return separator.join(part for part in parts if part)
