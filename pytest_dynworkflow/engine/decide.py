"""The one decision about an item that is ready: run it, reuse its last outcome, or skip it.

The scheduler acts on the decision, and `--wf-plan` prints it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from pytest_dynworkflow.engine.fresh import EVERY, FreshRequests
from pytest_dynworkflow.engine.outcomes import EarlierOutcome, Outcomes
from pytest_dynworkflow.engine.selection import Selection
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.cache import JobCache
from pytest_dynworkflow.model.outcome import ItemOutcome
from pytest_dynworkflow.workflow.graph import ItemNode


@dataclass(frozen=True, slots=True)
class RunItem:
    """The item's Python runs. Its calls replay wherever their answers hold."""

    only_replays: bool = False
    """It lies outside the selection, and is left out after all if it needs a new answer."""


@dataclass(frozen=True, slots=True)
class Reuse:
    """The item does not run, and keeps the outcome of an earlier run."""

    earlier: EarlierOutcome


@dataclass(frozen=True, slots=True)
class Skip:
    """The item does not run, and gives no results."""

    outcome: ItemOutcome


@dataclass(frozen=True, slots=True)
class Decision:
    """What to do with an item."""

    action: RunItem | Reuse | Skip
    selected: bool
    ask_afresh: list[str]
    """The calls whose stored answers are not wanted, by their digests or as `EVERY`."""


class JobState(Protocol):
    """What a decision is based on."""

    settings: Settings
    selection: Selection
    outcomes: Outcomes
    fresh: FreshRequests
    cache: JobCache


def decide(item: ItemNode, job: JobState) -> Decision:
    """Return what to do with an item that is ready. Changes nothing."""
    selected = job.selection.selects(item)
    wanted = selected or job.selection.needs(item)
    action = _action(item, job, selected, wanted)
    ask_afresh = []
    if job.settings.last_failed and wanted and _failed_its_gate(item, job):
        ask_afresh += job.cache.last_calls(item.name)
    if selected and _is_renewed(item, job, action):
        ask_afresh.append(EVERY)
    return Decision(action, selected, ask_afresh)


def _action(item: ItemNode, job: JobState, selected: bool, wanted: bool) -> RunItem | Reuse | Skip:
    if blocker := item.blocker:
        return _blocked_by(blocker) if selected else _deselected(item, job)
    if selected and not _may_reuse_selected(item, job):
        return RunItem()
    earlier = job.outcomes.holding(item)
    if earlier and earlier.project_is_unchanged:
        return Reuse(earlier)
    if wanted:
        return RunItem()
    # Its Python may have read any file. Running that again keeps its work in the report for free.
    if earlier and earlier.only_called_agents and job.selection.allows(item):
        return RunItem(only_replays=True)
    return _deselected(item, job)


def _may_reuse_selected(item: ItemNode, job: JobState) -> bool:
    """Return whether a selected item is spared if its outcome holds, which only --lf does.

    A gather is the gate, so it always runs. So does what a run that was cut off had yet to renew.
    """
    if not job.settings.last_failed or item.step.kind == "gather":
        return False
    return not job.fresh.covers_all_calls(item.name)


def _is_renewed(item: ItemNode, job: JobState, action: RunItem | Reuse | Skip) -> bool:
    """Return whether this run's --wf-fresh applies to a selected item, and is not noted yet."""
    if not job.settings.fresh or job.fresh.covers_all_calls(item.name):
        return False
    if job.settings.last_failed and not isinstance(action, RunItem):
        return False
    return job.selection.names(item)


def _failed_its_gate(item: ItemNode, job: JobState) -> bool:
    earlier = job.outcomes.earlier.get(item.name)
    return earlier is not None and earlier.status == "failed" and earlier.failed_its_gate


def _blocked_by(blocker: ItemNode) -> Skip:
    status = blocker.record.status
    reason = f"{blocker.name} gave no result ({status})"
    if status in ("failed", "not run"):
        return Skip(ItemOutcome("not run", reason))
    if status == "rejected":  # a branch not taken, which leaves nothing unchecked
        return Skip(ItemOutcome("rejected", reason, "upstream"))
    return Skip(ItemOutcome("skipped", reason))


def _deselected(item: ItemNode, job: JobState) -> Skip:
    earlier = job.outcomes.earlier.get(item.name)
    if earlier is not None and earlier.status == "failed":
        return Skip(ItemOutcome("deselected", "failed in an earlier run"))
    return Skip(ItemOutcome("deselected"))
