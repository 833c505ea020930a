"""The findings of a run: identified when a step reports them, and traced when the run is over.

Steps hand findings on as results. Tracing follows them from step to step, so that the reports
also show those that were refuted, never checked or never reported.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord, ItemRecord, Run
from pytest_dynworkflow.reports.fingerprints import (
    MOST_DRIFT,
    SourceFile,
    anchor_of,
    number_fingerprints,
    rank,
)
from pytest_dynworkflow.reports.source import project_path

Fate = Literal["new", "unreported", "unchecked", "accepted", "refuted"]
"""What became of a finding."""

FATES: dict[Fate, str] = {
    "unreported": "found but not reported",
    "unchecked": "not checked",
    "accepted": "in the baseline",
    "refuted": "refuted",
}
"""The reports' words for each fate but `new`."""

_FindingKey = tuple[str, int | None, str]
"""File, line and title, by which a finding is recognised from one step to the next."""


@dataclass(slots=True)
class TracedFinding:
    """A finding, what became of it, and the items that it passed through."""

    finding: FindingRecord
    fate: Fate
    items: list[ItemRecord]
    """From the item that raised it to the one that settled it."""

    @property
    def reason(self) -> str:
        """Why it was refuted or not checked."""
        if self.finding.unplaced:
            return f"could not be placed: {self.finding.unplaced}"
        return self.items[-1].reason


class AcceptedFindings:
    """The findings that the baseline has accepted in one run, so that no entry serves two lines."""

    def __init__(self) -> None:
        self._by_file: dict[str, list[FindingRecord]] = defaultdict(list)

    def add(self, findings: Iterable[FindingRecord]) -> None:
        """Note those of the findings that are accepted."""
        for finding in findings:
            if finding.accepted:
                self._by_file[finding.file].append(finding)

    def in_file(self, file: str) -> list[FindingRecord]:
        return self._by_file.get(file, [])


def identify(
    root: Path,
    findings: list[FindingRecord],
    baseline: Path | None,
    earlier: AcceptedFindings | None = None,
) -> None:
    """Set `fingerprint` and `accepted`, and tidy `file`. A missing baseline accepts nothing."""
    earlier = earlier or AcceptedFindings()
    by_file: dict[str, list[FindingRecord]] = defaultdict(list)
    for finding in findings:
        finding.file = project_path(root, finding.file)
        by_file[finding.file].append(finding)
    if baseline is not None and _is_missing(baseline):
        baseline = None
    for file, in_file in by_file.items():
        last_line = max(finding.line or 0 for finding in in_file)
        source = SourceFile(root, file, last_line + MOST_DRIFT)
        for finding in in_file:
            finding.fingerprint = source.anchor(finding.line or 0)
            finding.accepted = False
        if baseline is not None:
            from pytest_dynworkflow.reports.acceptance import mark_accepted

            mark_accepted(baseline, source, in_file, earlier.in_file(file))
    number_fingerprints(findings)


def check_baseline(path: Path) -> None:
    """Raise SetupError if the file exists and is not a valid baseline."""
    if not _is_missing(path):
        from pytest_dynworkflow.reports.baseline import read_baseline

        read_baseline(path)


def _is_missing(path: Path) -> bool:
    """Return whether there is no such file. One that is out of reach is not missing."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def location_of(finding: FindingRecord) -> str:
    """Return `file:line`, or only the file if the finding names no line."""
    return f"{finding.file}:{finding.line}" if finding.line else finding.file


def reports_findings(run: Run) -> bool:
    """Return whether any step has called `report.findings`, even with none."""
    sections = (section for item in run.items.values() for section in item.sections)
    return any(section.kind == "findings" for section in sections)


def trace_findings(run: Run) -> list[TracedFinding]:
    """Return each reported finding once, worst first; then those that no step reported."""
    handlers, dropped = _follow_results(run)
    reported = _reported(run)
    for traced in reported:
        earlier = handlers.get(_key(traced.finding), [])[:10]
        traced.items = _with_ancestors(run, earlier + traced.items)
    number_fingerprints(traced.finding for traced in reported)
    reported_keys = {_key(traced.finding) for traced in reported}
    others = [traced for traced in dropped if _key(traced.finding) not in reported_keys]
    if not reports_findings(run):
        others += _left_standing(run, others)
    return reported + sorted(others, key=lambda traced: rank(traced.finding))


def _follow_results(run: Run) -> tuple[dict[_FindingKey, list[ItemRecord]], list[TracedFinding]]:
    """Return the items that got or made each finding, and the findings whose item did not pass."""
    root = Path(run.root)
    handlers: dict[_FindingKey, list[ItemRecord]] = defaultdict(list)
    dropped = []
    for item in run.items.values():
        given_key = None
        if given := _as_finding(item.value, root):
            given_key = _key(given)
            handlers[given_key].append(item)
            # One that never started was rejected along with a step that it needs.
            if item.status == "rejected" and item.cause != "upstream":
                dropped.append(TracedFinding(given, "refuted", _lineage(run, item)))
            elif item.status != "passed":
                dropped.append(TracedFinding(given, "unchecked", _lineage(run, item)))
        for result in item.results:
            made = _as_finding(result, root)
            if made and _key(made) != given_key:
                handlers[_key(made)].append(item)
    return handlers, dropped


def _reported(run: Run) -> list[TracedFinding]:
    """Return copies of the reported findings, worst first. Of duplicates, the most urgent stays."""
    unique: dict[tuple[str, _FindingKey], TracedFinding] = {}
    for item in run.items.values():
        for section in item.sections:
            for finding in section.findings:
                key = (anchor_of(finding.fingerprint), _key(finding))
                if key not in unique or _urgency(finding) < _urgency(unique[key].finding):
                    unique[key] = TracedFinding(replace(finding), _fate_of(finding), [item])
    return sorted(unique.values(), key=lambda traced: rank(traced.finding))


def _fate_of(reported: FindingRecord) -> Fate:
    if reported.accepted:
        return "accepted"
    if reported.unplaced:
        return "unchecked"
    return "new"


def _left_standing(run: Run, dropped: list[TracedFinding]) -> list[TracedFinding]:
    """Return the findings that no item took further, for a run whose reporting step never ran."""
    root = Path(run.root)
    handed_on = {(item.parent, item.value) for item in run.items.values()}
    settled = {_key(traced.finding) for traced in dropped}
    standing = {}
    for item in run.items.values():
        for result in item.results:
            finding = _as_finding(result, root)
            if finding and (item.name, result) not in handed_on and _key(finding) not in settled:
                standing[_key(finding)] = TracedFinding(finding, "unreported", _lineage(run, item))
    return list(standing.values())


def _as_finding(text: str | None, root: Path) -> FindingRecord | None:
    """Read an item's input or result, which is JSON, as a finding if it has that shape."""
    if not text or not text.startswith("{") or '"severity"' not in text:
        return None
    try:
        value = json.loads(text)
    except ValueError:
        return None
    has_shape = (
        value.get("severity") in SEVERITIES
        and isinstance(value.get("file"), str)
        and isinstance(value.get("title"), str)
        and isinstance(value.get("line"), int | None)
    )
    if not has_shape:
        return None
    return FindingRecord(
        severity=value["severity"],
        file=project_path(root, value["file"]),
        line=value.get("line"),
        title=value["title"],
        description=str(value.get("description") or ""),
        suggestion=str(value.get("suggestion") or ""),
    )


def _lineage(run: Run, item: ItemRecord) -> list[ItemRecord]:
    """Return the item's ancestors, oldest first, and then the item."""
    chain = [item]
    while len(chain) <= len(run.steps) and chain[0].parent in run.items:
        chain.insert(0, run.items[chain[0].parent])
    return chain


def _with_ancestors(run: Run, items: list[ItemRecord]) -> list[ItemRecord]:
    """Return the items and their ancestors, each once, in the order of the steps."""
    order = {step.name: index for index, step in enumerate(run.steps)}
    by_name = {link.name: link for item in items for link in _lineage(run, item)}
    return sorted(by_name.values(), key=lambda item: order.get(item.step, 0))


def _key(finding: FindingRecord) -> _FindingKey:
    return finding.file, finding.line, finding.title


def _urgency(finding: FindingRecord) -> tuple[bool, int]:
    """Return the key that sorts new findings before accepted ones, and then worst first."""
    return finding.accepted, SEVERITIES.index(finding.severity)
