"""Saving an edit's patch in the run folder.

A patch has to stay exact to apply, but the run folder gets uploaded. So a patch that holds a secret
is kept outside the folder, which gets a masked copy, for as long as that copy is kept.
"""

from __future__ import annotations

import re
from pathlib import Path

from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.model.text import EXACT_BYTES
from pytest_dynworkflow.reports.history import HISTORY

UNMASKED = "../.unmasked/"
_MASKED = ".masked"


def write_patch(folder: Path, name: str, patch: bytes, mask: Mask) -> str:
    """Save a patch, and return the path of the exact one, relative to the run folder."""
    if not mask.secrets_in(patch):
        (folder / "diffs" / name).write_bytes(patch)
        return f"diffs/{name}"
    # The copy comes first, since it is what keeps the exact patch from being pruned.
    copy = without_binary_content(EXACT_BYTES.decode(mask.in_file(patch)))
    (folder / "diffs" / f"{name}{_MASKED}").write_bytes(EXACT_BYTES.encode(copy))
    (folder / UNMASKED).mkdir(mode=0o700, exist_ok=True)
    (folder / UNMASKED / name).write_bytes(patch)
    return f"{UNMASKED}{name}"


def prune_unmasked(folder: Path) -> None:
    """Delete the exact patches that no kept run, of any workflow, has a masked copy of."""
    written = {patch: patch.stat().st_mtime_ns for patch in (folder / UNMASKED).glob("*.patch")}
    if not written:
        return
    # In this order, a run that moves to the history meanwhile is seen at least once.
    runs = folder.parent
    copies = [*runs.glob(f"*/diffs/*{_MASKED}"), *runs.glob(f"{HISTORY}/*/*/diffs/*{_MASKED}")]
    wanted = {copy.name.removesuffix(_MASKED) for copy in copies}
    for patch, time in written.items():
        # A live run may have saved the same patch again since.
        if patch.name not in wanted and patch.stat().st_mtime_ns == time:
            patch.unlink()


def without_binary_content(patch: str) -> str:
    """Remove encoded content, which tells a reader nothing and would hide a secret."""
    return re.sub(r"(?ms)^(GIT binary patch\n).*?(?=^diff --git |\Z)", r"\1", patch)
