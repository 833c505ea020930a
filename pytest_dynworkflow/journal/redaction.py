"""Keeps the run's secrets out of the journal.

A value that holds a secret, in whatever encoding, is stored sealed: encrypted under a key that is
derived from the very secrets in it. So the journal gives a secret only to someone who has it
already. Cutting secrets out would not do, since a compressed value must come back byte for byte.

A sealed value is `SEALED`, a line of JSON that names its secrets, and the value under AES-SIV, in
base 64. That cipher seals equal values alike, so they still serve as keys.
"""

from __future__ import annotations

import base64
import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_dynworkflow.model.encodings import spellings
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.model.text import EXACT_TEXT

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

SEALED = b"[sealed]"
# Deriving a key is slow, so that a sealed value is little help in guessing its secret.
_ROUNDS = 20_000
_CHECK_BYTES = 6


class _Derived(NamedTuple):
    """What is derived from a secret: a check, which is stored, and a key, which is not."""

    check: str
    key: bytes


class _Redacted(bytes):
    """A value that has been searched for secrets, and need not be searched again."""


class Redactor:
    """Seals the values that hold a secret. They come back exactly, or not at all."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._derive = cache(_derive)

    def redact(self, data: bytes) -> bytes:
        """Return the data behind a CRC-32 and an empty line, sealed if it holds a secret."""
        body = b"\n" + data
        return _Redacted(self.seal(zlib.crc32(body).to_bytes(4) + body))

    def restore(self, redacted: bytes) -> bytes | None:
        """Return the original, or None if it is damaged or needs a secret that has changed."""
        if not isinstance(redacted, bytes):
            return None
        stored = self.unseal(redacted)
        if zlib.crc32(stored[4:]).to_bytes(4) != stored[:4]:
            return None
        gaps, _, data = stored[4:].partition(b"\n")
        if gaps:
            return self._fill_gaps(data, json.loads(gaps))
        return data

    def seal_row(self, row: Sequence[object]) -> Sequence[object]:
        """Return the row with each of its blobs sealed that holds a secret."""
        if not self.mask.secrets:
            return row
        return [self.seal(value) if type(value) is bytes else value for value in row]

    def unseal_row(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the row with its blobs unsealed, but for those whose secret has changed."""
        if not self.mask.secrets:
            return row
        return tuple([self.unseal(value) if type(value) is bytes else value for value in row])

    def seal(self, data: bytes) -> bytes:
        """Return the data as it is, or sealed if it holds a secret."""
        if data.startswith(SEALED):
            return data
        return self.seal_with(data, self.mask.secrets_in(data))

    def seal_with(self, data: bytes, secrets: Collection[str]) -> bytes:
        """Return the data sealed under these secrets, or as it is if there are none."""
        if not secrets:
            return data
        derived = sorted((self._derive(secret), self.mask.secrets[secret]) for secret in secrets)
        cipher = _cipher(each.key for each, _ in derived)
        needs = json.dumps([(name, each.check) for each, name in derived]).encode("ascii")
        return b"%b%b\n%b" % (SEALED, needs, base64.b64encode(cipher.encrypt(data, None)))

    def unseal(self, stored: bytes) -> bytes:
        """Return what was sealed. Anything else, and what cannot be unsealed, stays as it is."""
        if not stored.startswith(SEALED):
            return stored
        line, _, encoded = stored.removeprefix(SEALED).partition(b"\n")
        try:
            needs = json.loads(line)
            secrets = [self._matching(check, self._secrets(name)) for name, check in needs]
            payload = base64.b64decode(encoded)
        except (LookupError, ValueError, TypeError):
            return stored
        from cryptography.exceptions import InvalidTag

        try:
            return _cipher(self._derive(secret).key for secret in secrets).decrypt(payload, None)
        except (InvalidTag, ValueError):
            return stored

    def _fill_gaps(self, data: bytes, gaps: list[tuple[int, str, str]]) -> bytes | None:
        """Restore a value of format 1, which has a gap wherever a secret was spelled out."""
        parts = []
        position = 0
        for length, name, check in gaps:
            forms = (form for secret in self._secrets(name) for form in spellings(secret))
            try:
                form = self._matching(check, forms)
            except LookupError:
                return None
            parts += [data[position : position + length], EXACT_TEXT.encode(form)]
            position += length
        return b"".join([*parts, data[position:]])

    def _secrets(self, name: str) -> list[str]:
        """Return all secrets, those of this name first. A variable may have been renamed."""
        names = self.mask.secrets
        return sorted(names, key=lambda secret: names[secret] != name)

    def _matching(self, check: str, candidates: Iterable[str]) -> str:
        for candidate in candidates:
            if self._derive(candidate).check == check:
                return candidate
        raise LookupError(check)


def _derive(secret: str) -> _Derived:
    derived = hashlib.pbkdf2_hmac(
        "sha256", EXACT_TEXT.encode(secret), b"pytest-dynworkflow", _ROUNDS
    )
    return _Derived(derived[:_CHECK_BYTES].hex(), derived[_CHECK_BYTES:])


def _cipher(keys: Iterable[bytes]) -> AESSIV:
    # Most runs store no secret, and need not wait for this import.
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(hashlib.sha512(b"".join(keys)).digest())
