"""Tags, which mark the processes of a run through a variable that their children inherit.

A tag reads `run/owner/number/`, so a prefix of it selects a whole run, one worker or one call.
"""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from urllib.parse import quote

TAG_VARIABLE = "DYNWORKFLOW_CALL"


def owner_prefix(run: str, owner: str) -> str:
    """Return the start of every tag that one worker, or the controller, gives out."""
    return f"{run}/{quote(owner, safe='')}/"


def with_outer_tags(tag: str) -> str:
    """Return the variable's value for a child, which an outer run must be able to find too."""
    return f"{os.environ.get(TAG_VARIABLE, '')} {tag}".lstrip()


def may_be_in_use(prefix: str) -> bool:
    """Return False if no process has a tag with this prefix. Only Linux can tell cheaply."""
    if sys.platform != "linux":
        return True
    marks = [os.fsencode(f"{TAG_VARIABLE}={prefix}"), os.fsencode(f" {prefix}")]
    for process in Path("/proc").glob("[0-9]*"):
        # It may have ended by now, or be another user's.
        with contextlib.suppress(OSError):
            variables = (process / "environ").read_bytes()
            if any(mark in variables for mark in marks):
                return True
    return False
