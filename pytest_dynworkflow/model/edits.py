"""Edits on their way from a workspace to the user's tree."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

LANDED = ("applied", "already applied")
"""The states of an edit that is in the user's tree."""

WORKSPACE = "{workspace}"
"""Stands for the workspace's own path in a check, which may run again in another copy."""


@dataclass(frozen=True, slots=True)
class Edit:
    """A git patch, with paths relative to the project root."""

    patch: bytes = b""
    files: list[str] = field(default_factory=list)
    """Every path that the patch touches, both sides of a rename included."""


@dataclass(frozen=True, slots=True)
class Check:
    """A `verify` command that held in an item's workspace."""

    argv: list[str]
    timeout: float
    variables: dict[str, str | None] = field(default_factory=dict)
    """The environment variables that the item had set, or with None removed, when it ran."""

    @property
    def identity(self) -> str:
        """What is equal for checks that test the same thing."""
        return repr((self.argv, sorted(self.variables.items())))


@dataclass(frozen=True, slots=True)
class Verification:
    """The checks that an edit must pass to land."""

    checks: list[Check] = field(default_factory=list)
    passed_on: str | None = None
    """The id of the snapshot on which all of them passed, unless the item edited on after one."""


@dataclass(frozen=True, slots=True)
class Landing:
    """What became of an edit in the merge queue."""

    state: Literal["applied", "already applied", "patch only", "conflict", "broke checks"]
    message: str = ""

    @property
    def failed(self) -> bool:
        return self.state in ("conflict", "broke checks")


@dataclass(frozen=True, slots=True)
class BaseFile:
    """A file that differs between a base and the worker's checkout."""

    path: str
    mode: int
    """As in git: 0o100644, 0o100755 or 0o120000. Like git, 0 says that there is no such file."""
    content: bytes = b""


@dataclass(frozen=True, slots=True)
class Base:
    """The tree that an item's edit starts from: the worker's checkout, with `files` laid over."""

    files: list[BaseFile] = field(default_factory=list)
    rewound: bool = False
    """Landings of earlier runs were taken out, so this tree is for replays and not for new work."""
    generation: str = ""
    """A digest of this item's earlier landings that are in the tree. It is part of a call's key."""
    replaces: str | None = None
    """The id of the item's own landing that was taken out, and that its new edit stands in for."""
    landed: list[BaseFile] = field(default_factory=list)
    """For a remote worker, what has landed since its last base. It holds for all later ones."""
