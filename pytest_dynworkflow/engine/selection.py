"""Which items a narrowed run selects, and which others it needs to get at them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.workflow.graph import ItemNode, StepNode, with_upstream


@dataclass
class Selection:
    """A choice of the items to run. By default it selects all."""

    matches: Callable[[ItemNode], bool] | None = None
    """Tells whether -k, -m and the node ids name an item."""
    excludes: Callable[[ItemNode], bool] = lambda item: False
    """Tells whether an item must not run, not even as something that a selected one needs."""
    description: str = ""
    """How the reports name the selection, once it has left an item out."""
    shard: tuple[int, int] | None = None
    sought: dict[str, StepNode] = field(default_factory=dict)
    """The named items that are made at run time, each with its step."""
    needed_steps: set[str] = field(default_factory=set)
    needed_items: set[str] = field(default_factory=set)

    def trace_sought(self, parents: Mapping[str, str | None]) -> None:
        """Work out what must run so that the sought items are made, given earlier runs' parents."""
        for name, step in self.sought.items():
            if name in parents:
                # An item that was seen before needs only its own ancestors, and what they take.
                self._need_ancestors(name, parents)
                taken = [each for link in with_upstream([step]) for each in link.needs.values()]
                steps = with_upstream(taken)
            elif step.kind == "rounds":
                steps = with_upstream([step])
            else:
                steps = step.upstream
            self.needed_steps.update(each.name for each in steps)

    def names(self, item: ItemNode) -> bool:
        """Return whether the item is asked for in its own right."""
        return self.matches is None or self.matches(item)

    def allows(self, item: ItemNode) -> bool:
        """Return whether the item may run at all."""
        return not self.excludes(item) and self._in_shard(item)

    def selects(self, item: ItemNode) -> bool:
        """Return whether the item is asked for, or follows from one that was selected."""
        if not self.allows(item):
            return False
        return self.matches is None or _follows_selected(item) or self.matches(item)

    def needs(self, item: ItemNode) -> bool:
        """Return whether a selected item cannot be reached without this one."""
        needed = item.step.name in self.needed_steps or item.name in self.needed_items
        return needed and self.allows(item)

    def asks_for(self, item: ItemNode) -> bool:
        """Return whether the item is selected or needed, and so is what it cannot run without."""
        if blocker := item.blocker:
            return blocker.record.asked_for and self.selects(item)
        return self.selects(item) or self.needs(item)

    def _need_ancestors(self, name: str, parents: Mapping[str, str | None]) -> None:
        parent = parents.get(name)
        while parent is not None and parent not in self.needed_items:
            self.needed_items.add(parent)
            parent = parents.get(parent)

    def _in_shard(self, item: ItemNode) -> bool:
        """Chains are dealt out where they first fan out. Gathers wait for the merged run."""
        if self.shard is None or item.step.kind == "once":
            return True
        if item.step.kind == "gather":
            return False
        # A parent that is reused in every shard must not bring its children into each.
        while item.parent is not None and item.parent.step.kind not in ("once", "gather"):
            item = item.parent
        index, count = self.shard
        return zlib.crc32(READABLE.encode(item.name)) % count == index - 1


def _follows_selected(item: ItemNode) -> bool:
    if item.step.kind == "gather":
        return any(step.any_selected for step in item.step.upstream)
    # What a partial gather hands on would be paid for again by the whole run.
    parent = item.parent
    return parent is not None and parent.selected and parent.record.status != "partial"
