"""Which items a narrowed run picks, and which others it needs to get at them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pytest_dynworkflow.workflow.graph import ItemNode, StepNode


@dataclass
class Selection:
    matches: Callable[[ItemNode], bool] | None = None
    """By -k, -m and node ids."""
    excludes: Callable[[ItemNode], bool] = lambda node: False
    """Never run, not even as something that a picked item needs or feeds."""
    shard: tuple[int, int] | None = None
    needed_steps: set[str] = field(default_factory=set)
    sought: dict[str, StepNode] = field(default_factory=dict)
    """Node ids of items that are made at run time."""
    needed_items: set[str] = field(default_factory=set)
    _picked: set[ItemNode] = field(default_factory=set)
    _picked_in: set[StepNode] = field(default_factory=set)

    def trace_sought(self, parents: Mapping[str, str | None]) -> None:
        """An item seen before needs only its own ancestors. Any other could come from anywhere."""
        for name, stage in self.sought.items():
            chain = [stage, *stage.upstream]
            if name in parents:
                chain = [s for near in chain for n in near.needs.values() for s in (n, *n.upstream)]
                while (parent := parents.get(name)) and parent not in self.needed_items:
                    self.needed_items.add(name := parent)
            elif stage.kind != "rounds":
                chain.remove(stage)
            self.needed_steps.update(earlier.name for earlier in chain)

    def picks(self, node: ItemNode) -> bool:
        if self.excludes(node) or not self._in_shard(node):
            return False
        if self.matches is None:
            return True
        # What a partial gather hands on would be paid for again by the whole run.
        fed = node.parent is not None and node.parent.record.status != "partial"
        downstream = (fed and node.parent in self._picked) or (
            node.stage.kind == "gather" and not self._picked_in.isdisjoint(node.stage.upstream)
        )
        if picked := downstream or self.matches(node):
            self._picked.add(node)
            self._picked_in.add(node.stage)
        return picked

    def needs(self, node: ItemNode) -> bool:
        needed = node.stage.name in self.needed_steps or node.record.name in self.needed_items
        return needed and not self.excludes(node) and self._in_shard(node)

    def _in_shard(self, node: ItemNode) -> bool:
        """Chains are dealt out where they first fan out. Gathers wait for the merged run."""
        if self.shard is None or node.stage.kind == "once":
            return True
        if node.stage.kind == "gather":
            return False
        # A parent that is carried over in every shard must not bring its children into each.
        while node.parent is not None and node.parent.stage.kind not in ("once", "gather"):
            node = node.parent
        index, count = self.shard
        return zlib.crc32(node.record.name.encode("utf-8", "replace")) % count == index - 1
