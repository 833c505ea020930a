"""Ranks for the identical calls of one item."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from pytest_dynworkflow.model.digests import digest

if TYPE_CHECKING:
    from pytest_dynworkflow.journal.store import KeyValueTable


class Ranks:
    """Calls take the lowest free rank, so that moving one within a step costs nothing.

    Branches of `parallel` arrive in any order. Each keeps the rank that it had last time, so that
    it gets the same answer again.
    """

    def __init__(self, shelf: KeyValueTable) -> None:
        self._shelf = shelf
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._lowest_free: Counter[str] = Counter()
        self._seen: Counter[tuple[str, str]] = Counter()

    def take(self, call: str, branch: str = "") -> str:
        taken = self._taken[call]
        while self._lowest_free[call] in taken:
            self._lowest_free[call] += 1
        rank = self._lowest_free[call]
        if branch:
            self._seen[call, branch] += 1
            slot = digest(call, branch, str(self._seen[call, branch]))
            last = self._shelf.get(slot)
            if last is not None and int(last) not in taken:
                rank = int(last)
            else:
                self._shelf.put(slot, b"%d" % rank)
        taken.add(rank)
        return str(rank)
