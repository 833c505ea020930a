"""Stored bytes hold no secret from the environment, and come back exactly or not at all.

A sealed value is a CRC-32, a line of JSON that lists the gaps, and the bytes around the gaps.
"""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from collections.abc import Mapping
from functools import cache

from pytest_dynworkflow.model.secrets import secret_variables, spellings

# A gap carries a check of its value. It is slow to compute, so that it is no help in guessing one.
_CHECK_ROUNDS = 20_000


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


class Redactor:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._names = {
            to_bytes(form): name
            for name, secret in sorted(secret_variables(environ).items())
            for form in spellings(secret)
        }
        self._check = cache(_check)

    def seal(self, data: bytes) -> bytes:
        gaps = b""
        if found := [form for form in self._names if form in data]:
            longest_first = sorted(found, key=len, reverse=True)
            parts = re.split(b"(%b)" % b"|".join(map(re.escape, longest_first)), data)
            listed = [
                (len(before), self._names[form], self._check(form))
                for before, form in zip(parts[::2], parts[1::2], strict=False)
            ]
            gaps, data = json.dumps(listed).encode("ascii"), b"".join(parts[::2])
        body = gaps + b"\n" + data
        return zlib.crc32(body).to_bytes(4) + body

    def unseal(self, sealed: bytes) -> bytes | None:
        """None when the value is damaged, or needs a variable that is gone or differs."""
        if not isinstance(sealed, bytes) or zlib.crc32(sealed[4:]).to_bytes(4) != sealed[:4]:
            return None
        gaps, _, data = sealed[4:].partition(b"\n")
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
