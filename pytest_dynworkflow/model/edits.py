"""Edits on their way from a workspace to the user's tree."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

LANDED = ("applied", "already applied")
"""The states of an edit that is in the user's tree."""
# HUP, INT, KILL and TERM, directly or as a shell passes them on. A crash of its own is none.
_KILLED = {code for signal in (1, 2, 9, 15) for code in (-signal, 128 + signal)}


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


def mishap(exit_code: int | None, *output: bytes) -> str:
    """What made a command fail, if that was the machine, and so is no verdict on an edit."""
    if exit_code in _KILLED:
        return f"was killed from outside (exit code {exit_code})"
    full = exit_code and any(b"No space left on device" in stream for stream in output)
    return "ran out of disk space" if full else ""


@dataclass(frozen=True, slots=True)
class Landing:
    state: Literal["applied", "already applied", "patch only", "conflict", "broke checks"]
    message: str = ""

    @property
    def failed(self) -> bool:
        return self.state in ("conflict", "broke checks")
