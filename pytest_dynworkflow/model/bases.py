"""How a worker makes the tree that an item starts from."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class BaseFile:
    path: str
    mode: int
    """As in git: 0o100644, 0o100755 or 0o120000. With 0, the file must not exist."""
    content: bytes = b""


@dataclass(frozen=True, slots=True)
class Base:
    """The worker's checkout as it is now, with `files` laid over it."""

    files: list[BaseFile] = field(default_factory=list)
    rewound: bool = False
    """Landings of earlier runs have been taken out."""
    generation: str = ""
    """A digest of this item's earlier landings that are in the tree. Empty if there are none."""
    replaces: str = ""
    """The item's own landing that was taken out, and that its new edit stands in for."""
    token: str = ""
    """Tells the copies made from this base from all others."""
    landed: list[BaseFile] = field(default_factory=list)
    """For a remote worker, what has landed since its last base. It holds for all later ones."""
