"""The forms that a piece of text takes in what this package stores, so that it can be found there.

`byte_forms` gives what to look for, and `contents` gives where to look. Both leave out NUL bytes,
without which UTF-16 reads like any other text.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, unquote

from pytest_dynworkflow.model.text import EXACT_BYTES, EXACT_TEXT, READABLE

_SHORTEST_LINE = 32
# Git writes each side deflated, in lines of base 85 that start with their length. The lines may be
# inside a JSON string.
_BINARY_HUNK = re.compile(rb"(literal|delta) \d+((?:(?:\n|\\+n)[A-Za-z][!#-\[\]-~]{5,})+)")
_LINE_START = re.compile(rb"(?:\n|\\+n).")
_ZLIB_HEADERS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
# More than any edit may hold. An answer can imitate a patch that inflates without end.
_MOST_INFLATED = 128 << 20


def spellings(text: str) -> set[str]:
    """Return the text as it is spelled in JSON, JSON inside JSON, a repr, a URL and a patch."""
    utf8 = READABLE.encode(text)
    forms = {text, unquote(text), quote(utf8, safe="")}
    forms |= {repr(text)[1:-1], ascii(text)[1:-1], repr(utf8)[2:-1]}
    escaped = {text}
    for _ in range(2):
        escaped = {
            json.dumps(form, ensure_ascii=ascii_only)[1:-1]
            for form in escaped
            for ascii_only in (True, False)
        }
        forms |= escaped
    forms.add(json.dumps(text)[1:-1].replace("/", "\\/"))
    forms.update(text.replace("\n", f"\n{mark}") for mark in "+- ")
    # A key of many lines is also met line by line, indented or numbered.
    forms.update(line for line in text.split() if len(line) >= _SHORTEST_LINE)
    return forms


def in_files(text: str) -> set[bytes]:
    """Return the text's bytes in each encoding that a file is likely to have."""
    forms = {EXACT_TEXT.encode(text)}
    with suppress(UnicodeError):
        forms.add(EXACT_BYTES.encode(text))
    for encoding in ("utf-16-le", "utf-16-be", "latin-1", "cp1252"):
        with suppress(UnicodeError):
            forms.add(text.encode(encoding))
    return forms


def byte_forms(text: str) -> set[bytes]:
    """Return what shows that one of the `contents` of some data holds the text."""
    forms = {form for spelling in spellings(text) for form in in_files(spelling)}
    for form in list(forms):
        # The landing log puts a file into JSON with a character for each byte.
        logged = json.dumps(form.decode("latin-1"), ensure_ascii=False)[1:-1]
        forms.add(EXACT_TEXT.encode(logged))
        # An outcome holds its patch as text.
        forms.add(EXACT_TEXT.encode(EXACT_BYTES.decode(form)))
    # Base 64 takes three bytes at a time, and the text may start at any of them.
    utf8 = EXACT_TEXT.encode(text)
    for start in range(3):
        forms.add(base64.b64encode(utf8[start : len(utf8) - (len(utf8) - start) % 3]))
    return set(map(_without_nuls, forms))


def contents(data: bytes) -> Iterator[bytes]:
    """Yield the data, and all that is compressed in it: the whole, or a binary patch's hunks."""
    yield _without_nuls(data)
    if data.startswith(_ZLIB_HEADERS):
        with suppress(zlib.error):
            yield _without_nuls(_inflated(data))
    if b"GIT binary patch" not in data:
        return
    for kind, lines in _BINARY_HUNK.findall(data):
        with suppress(ValueError, IndexError, zlib.error):  # text that only looks like a hunk
            # Only the last line can be padded, and zlib stops before the padding.
            hunk = _inflated(base64.b85decode(_LINE_START.sub(b"", lines)))
            if kind == b"delta":
                hunk = b"".join(_insertions(hunk))
            yield _without_nuls(hunk)


def _without_nuls(data: bytes) -> bytes:
    return data.replace(b"\0", b"").replace(b"\\u0000", b"")


def _inflated(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, _MOST_INFLATED)


def _insertions(delta: bytes) -> Iterator[bytes]:
    """Yield the new bytes in one of git's binary deltas."""
    at = 0
    # It starts with two sizes, each of which ends at a byte whose top bit is clear.
    for _ in range(2):
        while delta[at] & 0x80:
            at += 1
        at += 1
    while at < len(delta):
        instruction = delta[at]
        at += 1
        if instruction & 0x80:
            # A copy from the other side, with a byte of arguments for each other bit that is set.
            at += instruction.bit_count() - 1
        else:
            yield delta[at : at + instruction]
            at += instruction
