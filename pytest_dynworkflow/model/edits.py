"""Edits on their way from a workspace to the user's tree."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class Edit:
    """A git patch, with paths relative to the project root."""

    patch: bytes = b""
    files: list[str] = field(default_factory=list)
    """Every path that the patch touches, both sides of a rename included."""


@dataclass(frozen=True, slots=True)
class Check:
    """A `verify` command that held in the item's workspace."""

    argv: list[str]
    """Holds `{workspace}` in place of the workspace's own path."""
    timeout: float


@dataclass(frozen=True, slots=True)
class Landing:
    state: Literal["applied", "already applied", "patch only", "conflict", "broke checks"]
    message: str = ""

    @property
    def failed(self) -> bool:
        return self.state in ("conflict", "broke checks")
