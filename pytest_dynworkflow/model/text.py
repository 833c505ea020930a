"""The three ways in which this package turns bytes into text, and text into bytes.

All three are UTF-8. They differ in what happens to data that is not valid.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TextPolicy:
    """UTF-8 with one of Python's error handlers."""

    errors: str

    def decode(self, data: bytes) -> str:
        return data.decode("utf-8", self.errors)

    def decode_document(self, data: bytes) -> str:
        """Decode a whole file or answer, without the byte-order mark that Windows tools add."""
        return data.decode("utf-8-sig", self.errors)

    def encode(self, text: str) -> bytes:
        return text.encode("utf-8", self.errors)


READABLE = TextPolicy("replace")
"""For text that a person, an agent or a parser reads. What is invalid becomes a placeholder."""

EXACT_BYTES = TextPolicy("surrogateescape")
"""For patches and other bytes that are handled as text, and must come back unchanged."""

EXACT_TEXT = TextPolicy("surrogatepass")
"""For text that is stored or hashed, and must come back unchanged, lone surrogates included."""
