"""The mark that every process of a run inherits: `run/owner/number/`, after any outer run's."""

from __future__ import annotations

import os
from urllib.parse import quote

TAG_VARIABLE = "DYNWORKFLOW_CALL"


def owner_prefix(run: str, owner: str) -> str:
    return f"{run}/{quote(owner, safe='')}/"


def with_outer_tags(tag: str) -> str:
    """The variable's value for a child, which an outer run must be able to find too."""
    return f"{os.environ.get(TAG_VARIABLE, '')} {tag}".lstrip()
