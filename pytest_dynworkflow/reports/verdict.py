"""The verdict on a run. Its exit code, its headline and `complete` all follow from it.

Exit code 0 means that all the work asked for was checked. Whatever was asked for, did not fail and
was not checked either is a `Gap`.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from pytest_dynworkflow.model.run import Gap, ItemRecord, Run
from pytest_dynworkflow.reports.text import counted, join_present

# pytest's codes for an internal error, a usage error and no test selected.
_BROKEN_EXIT_CODES = (3, 4, 5)
_UNFINISHED = ("not run", "pending", "running")

VerdictWord = Literal["running", "stopped", "failed", "partial", "passed"]


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a run amounts to."""

    word: VerdictWord
    gaps: list[Gap]
    all_checked: bool
    """Every item was checked, and nothing is known to lack an item."""
    complete: bool
    """And the run was not narrowed, so it speaks for the whole workflow."""
    headline: str
    """As in `failed, partial coverage: 21 of 36 items checked`."""

    @property
    def exit_code(self) -> int:
        """The code that pytest ends with, unless it has a worse one of its own."""
        if self.word == "failed":
            return 1
        if self.word == "stopped" or self.gaps:
            return 2
        return 0


RUNNING = Verdict("running", [], all_checked=False, complete=False, headline="running")


def was_checked(item: ItemRecord) -> bool:
    """Return whether the item reached a verdict, good or bad, on all of its input."""
    if item.missing:
        return False
    if item.status in ("failed", "skipped"):  # an xfail is skipped, and has a cause too
        return item.cause == "gate"
    return item.status in ("passed", "rejected")


def verdict_of(run: Run) -> Verdict:
    """Return the verdict on a run."""
    if run.ended is None:
        return RUNNING
    items = list(run.items.values())
    checked = sum(map(was_checked, items))
    word = _word(run, items)
    gaps = [*run.gaps, *_item_gaps(run), *_finding_gaps(items)]
    if word in ("passed", "partial"):
        if not gaps and not checked and any(item.asked_for for item in items):
            gaps.append(_nothing_checked())
        if gaps:
            word = "partial"
    all_checked = word in ("passed", "failed") and checked == len(items) and not gaps

    title: str = word
    if run.selection:
        title += " (selection only)"
    elif word in ("passed", "failed") and not all_checked:
        title += ", partial coverage"
    coverage = f"{checked:,} of {counted(len(items), 'item')} checked"
    details = join_present(", ", [coverage, _without_items(gaps), _caught_failures(items)])
    complete = all_checked and not run.selection
    return Verdict(word, gaps, all_checked, complete, f"{title}: {details}")


def describe_gap(gap: Gap) -> str:
    """Return a gap in two sentences: what was not checked and why, and what to do."""
    if gap.kind == "run":
        return f"Not checked: {gap.reason}. {gap.advice}"
    return f"{counted(len(gap.names), gap.kind)} not checked: {gap.reason}. {gap.advice}"


def _word(run: Run, items: list[ItemRecord]) -> VerdictWord:
    statuses = {item.status for item in items}
    cut_short = run.stopped or not statuses.isdisjoint(_UNFINISHED)
    # After -x, and downstream of a failure, items are not run, yet the run has failed.
    if "failed" in statuses and (run.exit_code == 1 or not cut_short):
        return "failed"
    if cut_short or run.exit_code in _BROKEN_EXIT_CODES:
        return "stopped"
    if any(item.missing for item in items):
        return "partial"
    return "passed"


def _item_gaps(run: Run) -> list[Gap]:
    """Return the items that were asked for, and that a skip or a filter kept from their work."""
    skipped = Gap(
        "item",
        "skipped",
        "A branch not taken is `reject`, or no result. To leave items out on purpose, type -k, -m "
        "or --deselect on the command line.",
    )
    deselected = Gap(
        "item",
        "deselected by addopts, a conftest.py or a plugin",
        "Only a selection typed on the command line narrows a run. Type it there, or turn the "
        "filter off, as with `-o addopts=` or `--confcutdir=workflows`.",
    )
    asked_for = [item for item in run.items.values() if item.asked_for]
    lacked = {name for item in asked_for for name in item.missing}
    for item in asked_for:
        if item.status == "deselected":
            deselected.names.append(item.name)
        elif item.status == "skipped" and (item.name in lacked or not was_checked(item)):
            skipped.names.append(join_present(": ", [item.name, item.reason]))
    return [gap for gap in (skipped, deselected) if gap.names]


def _finding_gaps(items: list[ItemRecord]) -> list[Gap]:
    """Return the reported findings whose place does not exist, unless the baseline accepts them."""
    names = [
        f"{finding.title} ({finding.severity}): {finding.unplaced}"
        for item in items
        for section in item.sections
        for finding in section.findings
        if finding.unplaced and not finding.accepted
    ]
    if not names:
        return []
    advice = "Ask again with --wf-fresh, or accept what is reported with `dynworkflow baseline`."
    return [Gap("finding", "could not be placed", advice, list(dict.fromkeys(names)))]


def _nothing_checked() -> Gap:
    advice = "Select at least one item together with all that it needs."
    return Gap("run", "no item had all of its input", advice)


def _without_items(gaps: list[Gap]) -> str | None:
    """Count what got no item, and so is in no count of items."""
    counts: Counter[str] = Counter()
    for gap in gaps:
        if gap.kind not in ("item", "run"):
            counts[gap.kind] += len(gap.names)
    if not counts:
        return None
    return " and ".join(counted(count, kind) for kind, count in counts.items()) + " not checked"


def _caught_failures(items: list[ItemRecord]) -> str | None:
    """Count the failed calls that are not what their item failed on."""
    caught = 0
    for item in items:
        if item.cause in (None, "gate"):
            caught += sum(call.state == "failed" for call in item.calls)
    if not caught:
        return None
    return f"{counted(caught, 'failed call')} caught"
