"""Saving an edit's patch in the run folder.

A patch has to stay exact to apply, but the run folder gets uploaded. So a patch that holds a secret
is kept outside the folder, which gets a masked copy.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.model.text import EXACT_BYTES

UNMASKED = "../.unmasked/"
_BINARY_HUNK = re.compile(rb"\n(literal|delta) \d+\n((?:[A-Za-z][!-~]+\n)+)")


def write_patch(folder: Path, name: str, patch: bytes, mask: Mask) -> str:
    """Save a patch, and return the path of the exact one, relative to the run folder."""
    text = EXACT_BYTES.decode(patch)
    masked = mask(text)
    if masked == text and all(mask(part) == part for part in _binary_contents(patch)):
        (folder / "diffs" / name).write_bytes(patch)
        return f"diffs/{name}"
    (folder / UNMASKED).mkdir(mode=0o700, exist_ok=True)
    (folder / UNMASKED / name).write_bytes(patch)
    copy = EXACT_BYTES.encode(without_binary_content(masked))
    (folder / "diffs" / f"{name}.masked").write_bytes(copy)
    return f"{UNMASKED}{name}"


def without_binary_content(patch: str) -> str:
    """Remove encoded content, which tells a reader nothing and would hide a secret."""
    return re.sub(r"(?ms)^(GIT binary patch\n).*?(?=^diff --git |\Z)", r"\1", patch)


def _binary_contents(patch: bytes) -> Iterator[str]:
    """Yield what each binary hunk holds, as text in which to look for secrets."""
    for kind, lines in _BINARY_HUNK.findall(patch):
        # Git writes each side deflated, in lines of base 85 that start with their length.
        # Only the last line can be padded, and zlib stops before the padding.
        data = zlib.decompress(b"".join(base64.b85decode(line[1:]) for line in lines.split()))
        if kind == b"delta":
            data = b"".join(_insertions(data))
        # Without its NULs, UTF-16 text reads as any other.
        yield EXACT_BYTES.decode(data.replace(b"\0", b""))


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
