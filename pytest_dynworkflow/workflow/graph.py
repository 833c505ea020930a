"""The items of one workflow, and which of them follow when one ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.messages import Earlier, Feed
from pytest_dynworkflow.model.run import ItemRecord, StepKind
from pytest_dynworkflow.workflow.ids import ResultIds, item_id, item_name
from pytest_dynworkflow.workflow.limits import MAX_ITEMS, MAX_RUN_RESULT_BYTES
from pytest_dynworkflow.workflow.results import LACKING

_FLOWING = ("passed", "partial")


class _Result(NamedTuple):
    """One result, on its way to becoming the input of a later step."""

    parent: ItemNode
    place: int
    value: str


@dataclass(eq=False)
class StepNode:
    """A step, with the items that it has so far."""

    name: str
    kind: StepKind
    doc: str = ""
    variants: list[str] = field(default_factory=lambda: [""])
    """Ids of the step's own pytest parametrizations."""
    source: StepNode | None = None
    needs: dict[str, StepNode] = field(default_factory=dict)
    rounds: int = 0
    nodes: list[ItemNode] = field(default_factory=list)
    unfinished: int = 0
    opened: bool = False
    """Every step that it needs has ended, so its items may start."""
    ended: bool = False
    contested: defaultdict[str, list[_Result]] = field(default_factory=lambda: defaultdict(list))
    """By id, the inputs that are named only once the source has ended."""

    @property
    def grows(self) -> bool:
        """Its items are made at run time."""
        return self.source is not None or self.kind == "rounds"

    @property
    def sources(self) -> list[StepNode]:
        return [*([self.source] if self.source else []), *self.needs.values()]

    @cached_property
    def upstream(self) -> list[StepNode]:
        """All steps before this one, earliest first."""
        return list(dict.fromkeys(s for near in self.sources for s in (*near.upstream, near)))

    @cached_property
    def feeds(self) -> dict[str, Feed]:
        """Only for a step that is opened."""
        return {
            name: Feed(stage.results(), stage.not_passed() if self.kind == "gather" else [])
            for name, stage in self.needs.items()
        }

    @cached_property
    def needed_nodes(self) -> list[ItemNode]:
        """Only for a step that is opened."""
        stages = dict.fromkeys(s for near in self.needs.values() for s in (*near.upstream, near))
        return [node for stage in stages for node in stage.in_order()]

    @cached_property
    def needed_edits(self) -> list[ItemNode]:
        return [node for node in self.needed_nodes if node.edit]

    @cached_property
    def needed_lineage(self) -> str:
        return _lineage(*(node.edit for node in self.needed_edits))

    def in_order(self) -> list[ItemNode]:
        return sorted(self.nodes, key=lambda node: node.order)

    def results(self) -> list[str]:
        return [result for node in self.in_order() for result in node.record.results]

    def not_passed(self) -> list[Earlier]:
        earlier = (node for stage in (*self.upstream, self) for node in stage.in_order())
        return [node.told() for node in earlier if node.record.status != "passed"]


@dataclass(eq=False, slots=True)
class ItemNode:
    stage: StepNode
    record: ItemRecord
    id: str | None
    variant: int
    order: tuple[int, ...]
    """Its place among the step's items, from the places of its sources and never from timing."""
    parent: ItemNode | None = None
    edit: str = ""
    """A digest of the edit that it passed on, if any."""
    ends_loop: bool = False

    @property
    def ancestors(self) -> Iterator[ItemNode]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    @property
    def lineage(self) -> str:
        """Changes when an edit made upstream does, since those never count as project changes."""
        edits = (part for node in self.ancestors for part in (node.edit, node.stage.needed_lineage))
        return _lineage(self.stage.needed_lineage, *edits)

    @property
    def edited_upstream(self) -> list[str]:
        chain = [*reversed(list(self.ancestors)), self]
        nodes = (earlier for node in chain for earlier in (*node.stage.needed_edits, node))
        return [node.record.name for node in dict.fromkeys(nodes) if node.edit]

    @property
    def earlier_rounds(self) -> list[ItemNode]:
        return list(self.ancestors)[::-1] if self.stage.kind == "rounds" else []

    @property
    def missing(self) -> list[str]:
        nodes = self.stage.needed_nodes if self.stage.kind == "gather" else []
        return [node.record.name for node in nodes if node.record.status in LACKING]

    @property
    def blocker(self) -> ItemNode | None:
        """The item whose one result this one needs and cannot have."""
        stages = () if self.stage.kind == "gather" else self.stage.needs.values()
        nodes = (node for stage in stages for node in stage.nodes)
        return next((node for node in nodes if node.record.status not in _FLOWING), None)

    def told(self) -> Earlier:
        record = self.record
        return Earlier(record.name, record.status, record.reason, record.value, record.results)


class Graph:
    def __init__(self, nodeid: str, stages: list[StepNode]) -> None:
        """`stages` come in the file's order, so each follows the ones that it depends on."""
        self._nodeid = nodeid
        self.stages = stages
        self.records: dict[str, ItemRecord] = {}
        self.earlier_parents: Mapping[str, str | None] = {}
        """Which item each one was made from in earlier runs."""
        self._names: dict[StepNode, ResultIds] = {}
        self._result_bytes = 0

    def add(
        self,
        stage: StepNode,
        name: str,
        id: str | None = None,
        variant: int = 0,
        value: str | None = None,
        parent: ItemNode | None = None,
        place: int = 0,
    ) -> ItemNode:
        self._check_room(stage, 1)
        record = ItemRecord(name, stage.name, f"{self._nodeid}::{name}", value=value)
        order = (*parent.order, place, variant) if parent and stage.source else (len(stage.nodes),)
        if parent:
            record.parent = parent.record.name
        node = ItemNode(stage, record, id, variant, order, parent)
        self.records[name] = record
        stage.nodes.append(node)
        stage.unfinished += 1
        return node

    def start(self) -> list[ItemNode]:
        """The items that wait for nothing."""
        for stage in self.stages:
            if stage.source is not None:
                self._names[stage] = ResultIds(stage.name, stage.variants[0], self.earlier_parents)
            if stage.kind == "rounds":
                for variant in range(len(stage.variants)):
                    self._add_round(stage, variant, None)
        return self._advance()

    def finish(self, node: ItemNode) -> list[ItemNode]:
        """Note that `node` has its final record, and return the items that can start now."""
        stage, record = node.stage, node.record
        self._result_bytes += sum(map(len, record.results))
        if self._result_bytes > MAX_RUN_RESULT_BYTES:
            raise SetupError(
                f"{record.name} takes the run's results past {MAX_RUN_RESULT_BYTES >> 20} MB; "
                "pass on less, and keep large data with report.file()"
            )
        made = [
            child
            for later in self.stages
            if later.source is stage
            for child in self._fan_out(later, node)
        ]
        went_on = record.status in ("passed", "rejected", "failed") and not node.ends_loop
        if record.round is not None and record.round < stage.rounds and went_on:
            made.append(self._add_round(stage, node.variant, node))
        ready = [child for child in made if child.stage.opened]
        stage.unfinished -= 1
        return ready if stage.unfinished else ready + self._advance()

    def in_order(self) -> list[ItemRecord]:
        return [node.record for stage in self.stages for node in stage.in_order()]

    def _advance(self) -> list[ItemNode]:
        ready: list[ItemNode] = []
        for stage in self.stages:
            fed = stage.source is None or stage.source.ended
            made = self._name_contested(stage) if fed else []
            if stage.opened:
                ready += made
            elif all(needed.ended for needed in stage.needs.values()):
                stage.opened = True
                ready += stage.nodes
            stage.ended = stage.opened and fed and not stage.unfinished
        return ready

    def _check_room(self, stage: StepNode, count: int) -> None:
        if len(self.records) + count > MAX_ITEMS:
            raise SetupError(f"step {stage.name} takes the run past {MAX_ITEMS:,} items; split it")

    def _fan_out(self, stage: StepNode, parent: ItemNode) -> Iterator[ItemNode]:
        self._check_room(stage, len(parent.record.results) * len(stage.variants))
        for place, value in enumerate(parent.record.results):
            id, result = item_id(value), _Result(parent, place, value)
            if unique := self._names[stage].claim(id, parent.record.name):
                yield from self._add_children(stage, unique, result)
            else:
                stage.contested[id].append(result)

    def _name_contested(self, stage: StepNode) -> list[ItemNode]:
        """A result that now comes from another item takes over its name, and so its answers."""
        if stage.source is None or not stage.contested:
            return []
        # Those that gave no results this time may well give the same ones again.
        absent = {node.record.name for node in stage.source.nodes if node.record.status in LACKING}
        made: list[ItemNode] = []
        for id, results in stage.contested.items():
            results.sort(key=lambda result: (result.parent.order, result.place))
            ids = self._names[stage].inherit(id, len(results), absent)
            for unique, result in zip(ids, results, strict=True):
                made += self._add_children(stage, unique, result)
        stage.contested.clear()
        return made

    def _add_children(self, stage: StepNode, id: str, result: _Result) -> list[ItemNode]:
        parent, place, value = result
        return [
            self.add(stage, item_name(stage.name, id, variant), id, index, value, parent, place)
            for index, variant in enumerate(stage.variants)
        ]

    def _add_round(self, stage: StepNode, variant: int, before: ItemNode | None) -> ItemNode:
        number = (before.record.round or 0) + 1 if before else 1
        name = item_name(stage.name, str(number), stage.variants[variant])
        node = self.add(stage, name, str(number), variant, parent=before)
        node.record.round = number
        node.order = (variant, number)
        return node


def _lineage(*edits: str) -> str:
    made = [edit for edit in edits if edit]
    return digest(*made) if made else ""
