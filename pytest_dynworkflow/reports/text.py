"""Wording, and text from agents made short and harmless."""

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
    """At most `limit` characters, from the start. Mask first: half a secret is not recognised."""
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + "…"


def clip_middle(text: str, limit: int) -> str:
    """At most `limit` characters, from both ends: a traceback or a log has its point at the end."""
    if len(text) <= limit:
        return text
    gap = f" [… cut from {len(text):,} characters …] "
    half = (limit - len(gap)) // 2
    return text[:half] + gap + text[-half:] if half >= len(gap) else clip(text, limit)


def printable(text: str) -> str:
    """Without colours, and with every other control code spelled out."""
    text = _COLOUR.sub("", text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def for_terminal(text: str, limit: int) -> str:
    """At most `limit` characters, with no control code and no CI command. Keeps line breaks."""
    shown = clip_middle(printable(clip_middle(text, limit)), limit)
    return clip(_CI_COMMAND.sub(r"\g<0> ", shown), limit)


def one_line(text: str, limit: int) -> str:
    """The start of `text` as one printable line."""
    return clip(printable(" ".join(clip(text, 4 * limit).split())), limit)


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def command_line(argv: Sequence[str]) -> str:
    """Ready to paste into this platform's shell."""
    return subprocess.list2cmdline(argv) if os.name == "nt" else shlex.join(argv)


def join_present(separator: str, parts: list[str | None]) -> str:
    """Join the parts that are neither None nor empty."""
    return separator.join(part for part in parts if part)
