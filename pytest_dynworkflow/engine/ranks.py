"""Ranks, which tell the identical calls of one item apart."""

from __future__ import annotations

from collections import Counter, defaultdict

from pytest_dynworkflow.journal.store import KeyValueTable
from pytest_dynworkflow.model.digests import digest


class Ranks:
    """Gives each call the lowest free rank, so that moving one within a step costs nothing.

    Branches of `parallel` arrive in any order. Each keeps the rank that it had last time, so that
    it gets the same answer again.
    """

    def __init__(self, table: KeyValueTable) -> None:
        self._table = table
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._lowest_free: Counter[str] = Counter()
        self._seen: Counter[tuple[str, str]] = Counter()

    def take(self, call: str, branch: str = "") -> str:
        """Return the rank of the next such call. `branch` is empty outside `parallel`."""
        taken = self._taken[call]
        while self._lowest_free[call] in taken:
            self._lowest_free[call] += 1
        rank = self._lowest_free[call]
        if branch:
            self._seen[call, branch] += 1
            key = digest(call, branch, str(self._seen[call, branch]))
            last = self._table.get(key)
            if last is not None and int(last) not in taken:
                rank = int(last)
            else:
                self._table.put(key, b"%d" % rank)
        taken.add(rank)
        return str(rank)
