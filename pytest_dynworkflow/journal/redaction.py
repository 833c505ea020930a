"""Keeps the environment's secrets out of the journal.

A redacted value is a CRC-32, a line of JSON that lists the gaps, and the bytes around the gaps.
"""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from collections.abc import Mapping
from functools import cache

from pytest_dynworkflow.model.secrets import secret_variables, spellings
from pytest_dynworkflow.model.text import EXACT_TEXT

# A gap carries a check of its value. It is slow to compute, so that it is no help in guessing one.
_CHECK_ROUNDS = 20_000


class Redactor:
    """Cuts secrets out of stored bytes, which then come back exactly or not at all."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._names = {
            EXACT_TEXT.encode(form): name
            for name, secret in sorted(secret_variables(environ).items())
            for form in spellings(secret)
        }
        self._check = cache(_check)

    def redact(self, data: bytes) -> bytes:
        gaps = b""
        if found := [form for form in self._names if form in data]:
            longest_first = sorted(found, key=len, reverse=True)
            parts = re.split(b"(%b)" % b"|".join(map(re.escape, longest_first)), data)
            listed = [
                (len(before), self._names[form], self._check(form))
                for before, form in zip(parts[::2], parts[1::2], strict=False)
            ]
            gaps = json.dumps(listed).encode("ascii")
            data = b"".join(parts[::2])
        body = gaps + b"\n" + data
        return zlib.crc32(body).to_bytes(4) + body

    def restore(self, redacted: bytes) -> bytes | None:
        """Return the original, or None if it is damaged or needs a variable that has changed."""
        if not isinstance(redacted, bytes) or zlib.crc32(redacted[4:]).to_bytes(4) != redacted[:4]:
            return None
        gaps, _, data = redacted[4:].partition(b"\n")
        if not gaps:
            return data
        parts = []
        position = 0
        for length, name, check in json.loads(gaps):
            forms = sorted(self._names, key=lambda form: self._names[form] != name)
            secret = next((form for form in forms if self._check(form) == check), None)
            if secret is None:
                return None
            parts += [data[position : position + length], secret]
            position += length
        return b"".join([*parts, data[position:]])


def _check(form: bytes) -> str:
    return hashlib.pbkdf2_hmac("sha256", form, b"pytest-dynworkflow", _CHECK_ROUNDS, 6).hex()
