"""Short stable digests of text."""

import hashlib

from pytest_dynworkflow.model.text import EXACT_TEXT


def digest(*parts: str | bytes) -> str:
    """Return 32 hex digits for the parts. Stored keys are made of these, so they never change."""
    hashed = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = EXACT_TEXT.encode(part) if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()
