"""A patch has to apply, and the run folder gets uploaded: so one with a secret is kept twice."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_dynworkflow.model.secrets import Mask

UNMASKED = "../.unmasked/"


def write_patch(folder: Path, name: str, patch: bytes, mask: Mask) -> str:
    """Return the path of the exact patch, from the run folder."""
    text = patch.decode("utf-8", "surrogateescape")
    masked = mask(text)
    if masked == text:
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
