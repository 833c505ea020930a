"""A finding's way through the steps, also for those that were refuted or never checked."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord, ItemRecord, Run
from pytest_dynworkflow.reports.findings import anchor_of, number_fingerprints, rank
from pytest_dynworkflow.reports.source import project_path

# What can become of a finding, other than being reported as new.
FATES = {
    "unreported": "found but not reported",
    "unchecked": "not checked",
    "accepted": "in the baseline",
    "refuted": "refuted",
}

_Place = tuple[str, int | None, str]


@dataclass(slots=True)
class Trail:
    finding: FindingRecord
    fate: str
    """`new`, or a key of `FATES`."""
    items: list[ItemRecord]
    """From the item that raised it to the one that settled it."""


def _place(finding: FindingRecord) -> _Place:
    return finding.file, finding.line, finding.title


def _as_finding(text: str | None, root: Path) -> FindingRecord | None:
    if not text or not text.startswith("{") or '"severity"' not in text:
        return None
    try:
        value = json.loads(text)
    except ValueError:
        return None
    file, line, title = value.get("file"), value.get("line"), value.get("title")
    if value.get("severity") not in SEVERITIES or not (
        isinstance(file, str) and isinstance(title, str) and isinstance(line, int | None)
    ):
        return None
    texts = (str(value.get(key) or "") for key in ("description", "suggestion"))
    finding = FindingRecord(value["severity"], project_path(root, file), line, title)
    finding.description, finding.suggestion = texts
    return finding


def _lineage(run: Run, item: ItemRecord) -> list[ItemRecord]:
    chain = [item]
    while len(chain) <= len(run.steps) and (parent := run.items.get(chain[0].parent or "")):
        chain.insert(0, parent)
    return chain


def reports_findings(run: Run) -> bool:
    return any(s.kind == "findings" for item in run.items.values() for s in item.sections)


def _unreported(run: Run, dropped: list[Trail]) -> list[Trail]:
    """The findings that were left standing when the step that reports them never ran."""
    root = Path(run.root)
    handed_on = {(item.parent, item.value) for item in run.items.values()}
    settled = {_place(trail.finding) for trail in dropped}
    standing = {
        _place(finding): Trail(finding, "unreported", _lineage(run, item))
        for item in run.items.values()
        for result in item.results
        if (finding := _as_finding(result, root)) and (item.name, result) not in handed_on
    }
    return [trail for place, trail in standing.items() if place not in settled]


def trails_of(run: Run) -> list[Trail]:
    """Each reported finding once, worst first; then those that no step reported in the end."""
    root = Path(run.root)
    reported: dict[tuple[str, _Place], Trail] = {}
    handlers: dict[_Place, list[ItemRecord]] = defaultdict(list)
    dropped = []
    for item in run.items.values():
        if given := _as_finding(item.value, root):
            handlers[_place(given)].append(item)
            if item.status != "passed":
                fate = "refuted" if item.status == "rejected" else "unchecked"
                dropped.append(Trail(given, fate, _lineage(run, item)))
        for result in item.results:
            if (made := _as_finding(result, root)) and not (
                given and _place(given) == _place(made)
            ):
                handlers[_place(made)].append(item)
        for section in item.sections:
            for finding in section.findings:
                key = anchor_of(finding), _place(finding)
                if key not in reported or _urgency(finding) < _urgency(reported[key].finding):
                    fate = "accepted" if finding.accepted else "new"
                    reported[key] = Trail(replace(finding), fate, [item])
    order = {step.name: index for index, step in enumerate(run.steps)}
    for (_, place), trail in reported.items():
        way = {
            link.name: link
            for item in (*handlers.get(place, ())[:10], *trail.items)
            for link in _lineage(run, item)
        }
        trail.items = sorted(way.values(), key=lambda item: order.get(item.step, 0))
    trails = sorted(reported.values(), key=lambda trail: rank(trail.finding))
    number_fingerprints(trail.finding for trail in trails)
    places = {place for _, place in reported}
    dropped = [trail for trail in dropped if _place(trail.finding) not in places]
    if not reports_findings(run):
        dropped += _unreported(run, dropped)
    return trails + sorted(dropped, key=lambda trail: rank(trail.finding))


def _urgency(finding: FindingRecord) -> tuple[bool, int]:
    return finding.accepted, SEVERITIES.index(finding.severity)


def location_of(finding: FindingRecord) -> str:
    return f"{finding.file}:{finding.line}" if finding.line else finding.file
