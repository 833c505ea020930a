"""A run's settings, from options, ini values and the environment."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """What the options, the ini file and the environment ask of this run."""

    agent: str | None
    baseline: Path | None
    journal: Path | None
    """None when there is nowhere to keep answers."""
    plan: bool
    fresh: bool
    apply: bool
    shard: tuple[int, int] | None
    concurrency: int | None
    max_calls: int
    max_tokens: int | None
    max_cost: float | None
    workers: int
    """0 when items run in the controller's own process."""
    last_failed: bool
    failed_first: bool
    cache: Path | None = None
    """The folder of pytest's cache. None when that is off, and `--lf` with it."""
