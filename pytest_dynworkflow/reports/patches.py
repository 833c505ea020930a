"""A patch has to apply, and the run folder gets uploaded: so one with a secret is kept twice."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from pytest_dynworkflow.model.secrets import Mask

UNMASKED = "../.unmasked/"
_BINARY_HUNK = re.compile(rb"\n(literal|delta) \d+\n((?:[A-Za-z][!-~]+\n)+)")


def write_patch(folder: Path, name: str, patch: bytes, mask: Mask) -> str:
    """Return the path of the exact patch, from the run folder."""
    text = patch.decode("utf-8", "surrogateescape")
    masked = mask(text)
    if masked == text and all(mask(part) == part for part in _binary_contents(patch)):
        (folder / "diffs" / name).write_bytes(patch)
        return f"diffs/{name}"
    (folder / UNMASKED).mkdir(mode=0o700, exist_ok=True)
    (folder / UNMASKED / name).write_bytes(patch)
    copy = without_binary_content(masked).encode("utf-8", "surrogateescape")
    (folder / "diffs" / f"{name}.masked").write_bytes(copy)
    return f"{UNMASKED}{name}"


def without_binary_content(patch: str) -> str:
    """Encoded content tells a reader nothing, and would carry a secret past the mask."""
    return re.sub(r"(?ms)^(GIT binary patch\n).*?(?=^diff --git |\Z)", r"\1", patch)


def _binary_contents(patch: bytes) -> Iterator[str]:
    """Git writes each side deflated, in lines of base 85 that start with their length."""
    for kind, lines in _BINARY_HUNK.findall(patch):
        # Only the last line can be padded, and zlib stops before the padding.
        data = zlib.decompress(b"".join(base64.b85decode(line[1:]) for line in lines.split()))
        data = b"".join(_insertions(data)) if kind == b"delta" else data
        # Without its NULs, UTF-16 text reads as any other.
        yield data.replace(b"\0", b"").decode("utf-8", "surrogateescape")


def _insertions(delta: bytes) -> Iterator[bytes]:
    """After two sizes, each order either copies from the other side or brings up to 127 bytes."""
    at = 0
    for _ in range(2):
        while delta[at] & 0x80:
            at += 1
        at += 1
    while at < len(delta):
        order, at = delta[at], at + 1
        if order & 0x80:
            at += order.bit_count() - 1
        else:
            yield delta[at : at + order]
            at += order
