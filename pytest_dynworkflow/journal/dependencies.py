"""What an answer or an item rests on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pytest_dynworkflow.journal.scopes import SearchScope


@dataclass(slots=True)
class Dependencies:
    files: dict[str, str] = field(default_factory=dict)
    """Content ids, by path relative to the root."""
    outside: list[tuple[str, str, str]] = field(default_factory=list)
    """For a file outside the root: its absolute path, its relative one, and its content id."""
    scopes: list[SearchScope] = field(default_factory=list)
    tree: str = ""
    """The stored tree in which the scopes were seen."""
    unlisted: list[tuple[SearchScope, str]] = field(default_factory=list)
    """Scopes of which git lists nothing, each with a digest of what is on disk."""
    spoiled: str | None = None
    """A file that was touched while the work ran, so that nothing can show what the work saw."""

    def to_json(self) -> list[Any]:
        return [self.files, self.outside, self.scopes, self.unlisted]

    @classmethod
    def from_json(cls, data: list[Any], tree: str, spoiled: str | None) -> Dependencies:
        files, outside, scopes, unlisted = data
        digests = [(SearchScope(*scope), digest) for scope, digest in unlisted]
        return cls(
            files, outside, [SearchScope(*scope) for scope in scopes], tree, digests, spoiled
        )
