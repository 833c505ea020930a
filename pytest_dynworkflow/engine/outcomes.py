"""Outcomes of earlier runs, which a narrowed run reuses for the items that it does not run."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_dynworkflow.engine.fresh import failed_its_gate
from pytest_dynworkflow.journal.cache import JobCache
from pytest_dynworkflow.journal.outcomes import ItemSummary, StoredItem
from pytest_dynworkflow.model import wire
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import LANDED
from pytest_dynworkflow.model.messages import ItemEnded
from pytest_dynworkflow.model.outcome import DONE, ItemOutcome
from pytest_dynworkflow.model.run import ItemRecord, Section
from pytest_dynworkflow.workflow.graph import ItemNode, StepNode

_NOT_REUSABLE = ""


@dataclass(frozen=True)
class EarlierOutcome:
    """An outcome that still holds, with what its item added to the report."""

    outcome: ItemOutcome
    sections: list[Section]
    stored: StoredItem


class Outcomes:
    """Stores how items end, and finds the stored outcomes that hold."""

    def __init__(self, cache: JobCache, code: str) -> None:
        """`code` is a digest of the workflow's source, settings and agents."""
        self.earlier = cache.summaries()
        """How each item ended in the last run that had it, whether or not that still holds."""
        self._cache = cache
        self._code = digest(code, wire.LAYOUT)
        self._step_signatures: dict[StepNode, str] = {}

    def keep(self, item: ItemNode, outcome: ItemOutcome, ended: ItemEnded) -> None:
        record = item.record
        landed = []
        if record.edit is not None and record.edit.state in LANDED:
            landed = record.edit.files
        payload = _NOT_REUSABLE
        if _is_reusable(record):
            payload = wire.encode([outcome, record.sections])
        self._cache.keep_item(
            item.name,
            self._summary(record),
            self._signature(item),
            payload,
            files=ended.files,
            whole_project=ended.whole_project,
            landed=landed,
        )

    def holding(self, item: ItemNode) -> EarlierOutcome | None:
        """Return the item's last outcome if it would end the same way now."""
        stored = self._cache.holding_outcome(item.name, self._signature(item))
        if stored is None or stored.payload == _NOT_REUSABLE:
            return None
        outcome, sections = wire.decode(stored.payload)
        return EarlierOutcome(outcome, sections, stored)

    def _summary(self, record: ItemRecord) -> ItemSummary:
        saved = [call.saved for call in record.calls if call.saved]
        spent = [attempt.usage for call in record.calls for attempt in call.attempts]
        seconds = record.seconds
        if saved and record.name in self.earlier:
            # What it takes when it has to ask is what the next run needs to know.
            seconds = max(seconds, self.earlier[record.name].seconds)
        failed_gate = failed_its_gate(record)
        return ItemSummary(record.status, failed_gate, record.parent, seconds, saved + spent)

    def _signature(self, item: ItemNode) -> str:
        """Return a digest of the workflow's code and of all that the item is handed."""
        step = item.step
        if step not in self._step_signatures:
            self._step_signatures[step] = digest(self._code, wire.encode(step.feeds))
        history = map(wire.encode, item.earlier_rounds)
        return digest(self._step_signatures[step], item.record.value or "", item.lineage, *history)


def _is_reusable(record: ItemRecord) -> bool:
    """Return whether nothing of the item's work is left to do, or kept only in the run folder."""
    if record.status not in DONE:
        return False
    if record.status == "passed" and record.edit and record.edit.state not in LANDED:
        return False
    return all(section.kind != "file" for section in record.sections)
