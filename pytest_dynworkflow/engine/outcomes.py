"""Outcomes of earlier runs, which a narrowed run reuses for the items that it does not run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pytest_dynworkflow.engine.fresh import failed_its_gate
from pytest_dynworkflow.journal.cache import JobCache
from pytest_dynworkflow.journal.outcomes import ItemSummary, StoredItem
from pytest_dynworkflow.model import wire
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import LANDED, Edit
from pytest_dynworkflow.model.outcome import DONE, AnsweredCall, ItemOutcome
from pytest_dynworkflow.model.run import ItemRecord, Section, SourceNotes
from pytest_dynworkflow.model.text import EXACT_BYTES
from pytest_dynworkflow.workflow.graph import ItemNode, StepNode
from pytest_dynworkflow.workflow.limits import MAX_RESULT_BYTES

_NOT_REUSABLE = ""


@dataclass(frozen=True)
class EarlierOutcome:
    """An item's last outcome, whose calls would all replay, with what the reports showed of it."""

    outcome: ItemOutcome
    sections: list[Section]
    calls: list[AnsweredCall]
    sources: SourceNotes
    only_called_agents: bool
    """Whether it ran no command and had no workspace, so that running it again costs little."""
    project_is_unchanged: bool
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

    def keep(
        self,
        item: ItemNode,
        outcome: ItemOutcome,
        calls: list[AnsweredCall],
        sources: SourceNotes,
        *,
        used_workspace: bool,
    ) -> None:
        record = item.record
        landed = []
        if record.edit is not None and record.edit.state in LANDED:
            landed = record.edit.files
        payload = _NOT_REUSABLE
        size = sum(len(call.prompt) + len(call.answer) for call in calls)
        if _is_reusable(record) and size <= MAX_RESULT_BYTES:
            only_called_agents = not used_workspace and not record.commands
            edit = outcome.edit or Edit()
            shown = record.sections, calls, sources
            fields = [replace(outcome, edit=None), *shown, only_called_agents]
            # The patch stays as it is, so that the journal can find secrets in it.
            payload = f"{wire.encode([*fields, edit.files])}\n{EXACT_BYTES.decode(edit.patch)}"
        signature = self._signature(item)
        self._cache.keep_item(item.name, self._summary(record), signature, payload, landed=landed)

    def holding(self, item: ItemNode) -> EarlierOutcome | None:
        """Return the item's last outcome, if it is handed the same and all its calls hold."""
        stored = self._cache.holding_outcome(item.name, self._signature(item))
        if stored is None or stored.payload == _NOT_REUSABLE:
            return None
        line, _, patch = stored.payload.partition("\n")
        outcome, sections, calls, sources, only_called_agents, files = wire.decode(line)
        if patch:
            outcome = replace(outcome, edit=Edit(EXACT_BYTES.encode(patch), files))
        unchanged = self._cache.project_is_unchanged(stored)
        return EarlierOutcome(
            outcome, sections, calls, sources, only_called_agents, unchanged, stored
        )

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
    if record.status not in DONE or any(call.state == "failed" for call in record.calls):
        return False
    if record.status == "passed" and record.edit and record.edit.state not in LANDED:
        return False
    return all(section.kind != "file" for section in record.sections)
