"""The graph of one workflow: its items, and what each of them waits for.

A node is an item or a step. It is ready once every node that it waits for has ended. An item waits
for the steps whose results it takes. A step waits for its items and for the steps before it, and
ends as soon as they have, so a step in the graph acts as a barrier.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.messages import EarlierItem, Feed
from pytest_dynworkflow.model.outcome import LACKING, WITH_RESULTS, ItemOutcome
from pytest_dynworkflow.model.run import ItemRecord, StepKind
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.workflow.ids import ResultIds, item_id, item_name
from pytest_dynworkflow.workflow.limits import MAX_ITEMS, MAX_RUN_RESULT_BYTES


@dataclass(eq=False, slots=True, kw_only=True)
class Node:
    """An item or a step, as something that can wait and be waited for."""

    waits: int = 0
    """How many nodes must still end before this one is ready."""
    dependents: list[Node] = field(default_factory=list, repr=False)
    ended: bool = False

    def wait_for(self, other: Node) -> None:
        if not other.ended:
            self.waits += 1
            other.dependents.append(self)


@dataclass(eq=False)
class StepNode(Node):
    """A step, with the items that it has so far."""

    name: str
    kind: StepKind
    doc: str = ""
    variants: list[str] = field(default_factory=lambda: [""])
    """The ids of the step's own pytest parametrizations."""
    source: StepNode | None = None
    """The step from whose results this one's items are made."""
    needs: dict[str, StepNode] = field(default_factory=dict)
    """The steps whose results every item takes, by parameter."""
    rounds: int = 0
    items: list[ItemNode] = field(default_factory=list)
    any_selected: bool = False

    @property
    def grows(self) -> bool:
        """Whether its items are made at run time."""
        return self.source is not None or self.kind == "rounds"

    @property
    def sources(self) -> list[StepNode]:
        """The steps directly before this one."""
        if self.source is None:
            return list(self.needs.values())
        return [self.source, *self.needs.values()]

    @cached_property
    def upstream(self) -> list[StepNode]:
        """All steps before this one, earliest first."""
        return with_upstream(self.sources)

    @cached_property
    def feeds(self) -> dict[str, Feed]:
        """What each item takes. Like the next three, it is known once `needs` have ended."""
        feeds = {}
        for name, step in self.needs.items():
            others = step.not_passed() if self.kind == "gather" else []
            feeds[name] = Feed(step.results(), others)
        return feeds

    @cached_property
    def needed_items(self) -> list[ItemNode]:
        """The items of `needs`, and of all steps before those."""
        return [item for step in with_upstream(self.needs.values()) for item in step.in_order()]

    @cached_property
    def needed_edits(self) -> list[ItemNode]:
        return [item for item in self.needed_items if item.edit_digest]

    @cached_property
    def needed_lineage(self) -> str:
        return _lineage(item.edit_digest for item in self.needed_edits)

    def in_order(self) -> list[ItemNode]:
        return sorted(self.items, key=lambda item: item.order)

    def results(self) -> list[str]:
        return [result for item in self.in_order() for result in item.record.results]

    def not_passed(self) -> list[EarlierItem]:
        """Return the items of this step, and of those before it, that did not pass."""
        items = (item for step in with_upstream([self]) for item in step.in_order())
        return [item.as_earlier() for item in items if item.record.status != "passed"]


@dataclass(eq=False, slots=True)
class ItemNode(Node):
    """An item, with its place in the graph. Its `record` is what the reports show of it."""

    step: StepNode
    record: ItemRecord
    id: str | None
    variant: int
    order: tuple[int, ...]
    """Its place among the step's items, from the places of its sources and never from timing."""
    parent: ItemNode | None = None
    """The item whose result it was made from, or the round before it."""
    selected: bool = False
    edit_digest: str | None = None
    """A digest of the edit that it passed on."""
    ends_loop: bool = False

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def outcome(self) -> ItemOutcome:
        """How the item ended, without its edit, which is too large to keep."""
        record = self.record
        return ItemOutcome(
            record.status, record.reason, record.cause, record.results, ends_loop=self.ends_loop
        )

    def set_outcome(self, outcome: ItemOutcome) -> None:
        """Give the item its final outcome. Only accepted work passes results or an edit on."""
        record = self.record
        record.status = outcome.status
        record.reason = outcome.reason
        record.cause = outcome.cause
        self.ends_loop = outcome.ends_loop
        if outcome.status in WITH_RESULTS:
            record.results = outcome.results
        if outcome.status == "passed" and outcome.edit:
            self.edit_digest = digest(outcome.edit.patch)

    @property
    def ancestors(self) -> list[ItemNode]:
        """Its parent, that one's parent, and so on."""
        ancestors = []
        item = self.parent
        while item is not None:
            ancestors.append(item)
            item = item.parent
        return ancestors

    @property
    def lineage(self) -> str:
        """A digest of the edits made upstream, which never count as changes to the project."""
        edits: list[str | None] = [self.step.needed_lineage]
        for ancestor in self.ancestors:
            edits += ancestor.edit_digest, ancestor.step.needed_lineage
        return _lineage(edits)

    @property
    def edited_upstream(self) -> list[str]:
        """The names of the items whose edits this one starts from, earliest first."""
        items: list[ItemNode] = []
        for item in [*reversed(self.ancestors), self]:
            items += *item.step.needed_edits, item
        return [item.name for item in dict.fromkeys(items) if item.edit_digest]

    @property
    def earlier_rounds(self) -> list[EarlierItem]:
        if self.step.kind != "rounds":
            return []
        return [item.as_earlier() for item in reversed(self.ancestors)]

    @property
    def missing(self) -> list[str]:
        """For a gather, the names of the items whose work it lacks."""
        if self.step.kind != "gather":
            return []
        return [item.name for item in self.step.needed_items if item.record.status in LACKING]

    @property
    def blocker(self) -> ItemNode | None:
        """The item whose one result this one takes, if it ended without one."""
        if self.step.kind == "gather":
            return None
        for step in self.step.needs.values():
            for item in step.items:
                if item.record.status in LACKING or item.record.status == "rejected":
                    return item
        return None

    def as_earlier(self) -> EarlierItem:
        return EarlierItem(self.name, self.record.value, self.outcome)


class _Result(NamedTuple):
    """One result, on its way to becoming the input of a later step's item."""

    parent: ItemNode
    place: int
    value: str


class Graph:
    """Grows as items give results, and tells which items are ready."""

    def __init__(self, nodeid: str, steps: list[StepNode], mask: Mask) -> None:
        """Each of the `steps` comes after those that it depends on."""
        self.steps = steps
        self.records: dict[str, ItemRecord] = {}
        self.unfinished = 0
        """How many of the items so far have not ended."""
        self._nodeid = nodeid
        self._mask = mask
        self._ids: dict[StepNode, ResultIds] = {}
        self._contested: defaultdict[StepNode, dict[str, list[_Result]]] = defaultdict(dict)
        """By id, the results that can be given a name only once their whole step has ended."""
        self._result_bytes = 0

    def add(
        self,
        step: StepNode,
        name: str,
        id: str | None = None,
        variant: int = 0,
        value: str | None = None,
    ) -> ItemNode:
        """Add an item as the last of its step."""
        self._check_room(step, 1)
        record = ItemRecord(name, step.name, f"{self._nodeid}::{name}", value=value)
        item = ItemNode(step, record, id, variant, order=(len(step.items),))
        for needed in step.needs.values():
            item.wait_for(needed)
        step.wait_for(item)
        step.items.append(item)
        self.records[name] = record
        self.unfinished += 1
        return item

    def start(self, earlier_parents: Mapping[str, str | None]) -> list[ItemNode]:
        """Return the items that wait for nothing.

        `earlier_parents` tells which item each one was made from in earlier runs.
        """
        for step in self.steps:
            for source in step.sources:
                step.wait_for(source)
            if step.source is not None:
                self._ids[step] = ResultIds(step.name, step.variants[0], earlier_parents)
            if step.kind == "rounds":
                for variant in range(len(step.variants)):
                    self._add_round(step, variant, None)
        ready = _ready(item for step in self.steps for item in step.items)
        return ready + self._end([step for step in self.steps if not step.waits])

    def finish(self, item: ItemNode) -> list[ItemNode]:
        """Note that an item has its final outcome, and return the items that are ready now."""
        self.unfinished -= 1
        self._result_bytes += sum(map(len, item.record.results))
        if self._result_bytes > MAX_RUN_RESULT_BYTES:
            raise SetupError(
                f"{item.name} takes the run's results past {MAX_RUN_RESULT_BYTES >> 20} MB; "
                "pass on less, and keep large data with report.file()"
            )
        made = []
        for later in self._fed_by(item.step):
            made += self._fan_out(later, item)
        if _has_next_round(item):
            made.append(self._add_round(item.step, item.variant, item))
        return _ready(made) + self._end([item])

    def in_order(self) -> list[ItemRecord]:
        return [item.record for step in self.steps for item in step.in_order()]

    def _end(self, nodes: list[Node]) -> list[ItemNode]:
        """End these nodes, and each step that then waits for nothing. Returns the ready items."""
        ready = []
        while nodes:
            node = nodes.pop(0)
            node.ended = True
            if isinstance(node, StepNode):
                for later in self._fed_by(node):
                    ready += _ready(self._name_contested(later, node))
            for dependent in node.dependents:
                dependent.waits -= 1
                if dependent.waits:
                    continue
                if isinstance(dependent, ItemNode):
                    ready.append(dependent)
                else:
                    nodes.append(dependent)
            node.dependents.clear()
        return ready

    def _fed_by(self, source: StepNode) -> list[StepNode]:
        return [step for step in self.steps if step.source is source]

    def _check_room(self, step: StepNode, count: int) -> None:
        if len(self.records) + count > MAX_ITEMS:
            raise SetupError(f"step {step.name} takes the run past {MAX_ITEMS:,} items; split it")

    def _fan_out(self, step: StepNode, parent: ItemNode) -> list[ItemNode]:
        """Make the step's items for each result of `parent`."""
        self._check_room(step, len(parent.record.results) * len(step.variants))
        made = []
        for place, value in enumerate(parent.record.results):
            id = item_id(value, self._mask)
            result = _Result(parent, place, value)
            if unique := self._ids[step].claim(id, parent.name):
                made += self._add_children(step, unique, result)
            else:
                self._contested[step].setdefault(id, []).append(result)
        return made

    def _name_contested(self, step: StepNode, source: StepNode) -> list[ItemNode]:
        """Make items of results that another parent gave last time.

        They take over the names of those earlier items, and so their answers.
        """
        contested = self._contested.pop(step, None)
        if not contested:
            return []
        # Those that gave no results this time may well give the same ones again.
        absent = {item.name for item in source.items if item.record.status in LACKING}
        made = []
        for id, results in contested.items():
            results.sort(key=lambda result: (result.parent.order, result.place))
            ids = self._ids[step].inherit(id, len(results), absent)
            for unique, result in zip(ids, results, strict=True):
                made += self._add_children(step, unique, result)
        return made

    def _add_children(self, step: StepNode, id: str, result: _Result) -> list[ItemNode]:
        children = []
        for index, variant in enumerate(step.variants):
            child = self.add(step, item_name(step.name, id, variant), id, index, result.value)
            child.parent = result.parent
            child.record.parent = result.parent.name
            child.order = (*result.parent.order, result.place, index)
            children.append(child)
        return children

    def _add_round(self, step: StepNode, variant: int, before: ItemNode | None) -> ItemNode:
        number = 1
        if before is not None and before.record.round is not None:
            number = before.record.round + 1
        name = item_name(step.name, str(number), step.variants[variant])
        item = self.add(step, name, str(number), variant)
        item.record.round = number
        item.order = (variant, number)
        if before is not None:
            item.parent = before
            item.record.parent = before.name
        return item


def with_upstream(steps: Iterable[StepNode]) -> list[StepNode]:
    """Return these steps and all before them, earliest first."""
    return list(dict.fromkeys(each for step in steps for each in (*step.upstream, step)))


def _ready(items: Iterable[ItemNode]) -> list[ItemNode]:
    return [item for item in items if not item.waits]


def _has_next_round(item: ItemNode) -> bool:
    record = item.record
    if record.round is None or record.round >= item.step.rounds or item.ends_loop:
        return False
    return record.status in ("passed", "rejected", "failed") and item.blocker is None


def _lineage(edits: Iterable[str | None]) -> str:
    """Return a digest of the edits. It is part of stored keys, and empty where there is no edit."""
    made = [edit for edit in edits if edit]
    return digest(*made) if made else ""
