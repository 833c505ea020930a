"""Findings as code hosts take them: SARIF, GitLab Code Quality and GitHub's annotations."""

from __future__ import annotations

import time
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.project.locations import exists, last_line
from pytest_dynworkflow.reports.findings import location_of
from pytest_dynworkflow.reports.fingerprints import anchor_for
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.records import to_json
from pytest_dynworkflow.reports.source import repository_prefix
from pytest_dynworkflow.reports.text import clip, for_terminal, one_line, printable
from pytest_dynworkflow.reports.verdict import describe_gap

TOOL = "pytest-dynworkflow"
# GitHub refuses a run with more results, and a file over 10 MB after gzip.
SARIF_RESULTS = 25_000
SARIF_BYTES = 9_500_000
# GitHub's runner drops further annotations of each kind.
ANNOTATIONS = 10

_SARIF_LEVELS = dict(zip(SEVERITIES, ("error", "error", "warning", "note", "note"), strict=True))
_GITLAB_LEVELS = dict(
    zip(SEVERITIES, ("blocker", "critical", "major", "minor", "info"), strict=True)
)


class _RepositoryPaths:
    """Turns project paths into paths from the repository's top, as code hosts count them."""

    def __init__(self, overview: Overview) -> None:
        self._root = Path(overview.run.root)
        self._prefix = repository_prefix(self._root)
        self.workflow = self._prefix + overview.run.workflow
        self._lines: dict[str, range] = {}

    def can_show(self, finding: FindingRecord) -> bool:
        """Return whether a code host has that line. A deleted file or a folder has none."""
        file = finding.file
        if file not in self._lines:
            self._lines[file] = range(0)
            if exists(self._root, file) and not (self._root / file).is_dir():
                self._lines[file] = range(1, last_line(self._root, file) + 1)
        return (finding.line or 1) in self._lines[file]

    def locate(self, finding: FindingRecord) -> tuple[str, int]:
        """Return a finding's path and line. One that cannot be shown goes on the workflow."""
        if not self.can_show(finding):
            return self.workflow, 1
        return self._prefix + finding.file, finding.line or 1


def _placed(overview: Overview) -> list[FindingRecord]:
    return [finding for finding in overview.findings if not finding.unplaced]


def _no_model_suffix(overview: Overview) -> str:
    if any(agent.no_model for agent in overview.run.agents.values()):
        return " (no model)"
    return ""


def _message(finding: FindingRecord, paths: _RepositoryPaths, limit: int) -> str:
    parts = [one_line(finding.title, 300) or "Untitled finding", clip(finding.description, limit)]
    if finding.suggestion:
        parts.append(f"Suggestion: {clip(finding.suggestion, limit)}")
    if finding.file and not paths.can_show(finding):
        parts.append(f"Reported at {one_line(location_of(finding), 300)}")
    return printable("\n\n".join(filter(None, parts)))


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _sarif_result(
    finding: FindingRecord, rule: str, paths: _RepositoryPaths, limit: int
) -> dict[str, Any]:
    path, line = paths.locate(finding)
    # In a SARIF message, brackets make links and braces make placeholders.
    text = _message(finding, paths, limit)
    text = text.replace("](", "] (").replace("{", "{{").replace("}", "}}")
    location = {
        "artifactLocation": {"uri": quote(path, errors=READABLE.errors)},
        # GitHub requires all four. A finding names a line, so the region marks where it starts.
        "region": {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 2},
    }
    result = {
        "ruleId": rule,
        "level": _SARIF_LEVELS[finding.severity],
        "message": {"text": text},
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"primaryLocationLineHash": finding.fingerprint},
        "properties": {"severity": finding.severity},
    }
    if finding.accepted:
        result["suppressions"] = [{"kind": "external", "justification": "In the baseline."}]
        result["level"] = "note"  # GitHub ignores suppressions
    return result


def _sarif_results(overview: Overview, rule: str, paths: _RepositoryPaths) -> list[dict[str, Any]]:
    """Return as many results as GitHub takes, new findings first."""
    findings = sorted(_placed(overview), key=lambda finding: finding.accepted)[:SARIF_RESULTS]
    text_limit = max(100, min(2000, SARIF_BYTES // 4 // max(1, len(findings))))
    results = []
    size = 0
    for finding in findings:
        result = _sarif_result(finding, rule, paths, text_limit)
        results.append(result)
        size += len(to_json(result["message"])) + len(finding.file) + 100
        if size > SARIF_BYTES:
            break
    return results


def _sarif_invocation(overview: Overview, listed: int) -> dict[str, Any]:
    """Describe the run, as successful only if it checked everything and every finding is listed."""
    run = overview.run
    complete = overview.totals.verdict.all_checked
    lines = [overview.headline, *overview.coverage, *overview.agents]
    placed = len(_placed(overview))
    if listed < placed:
        complete = False
        lines.append(f"Only the worst {listed:,} of {placed:,} findings.")
    return {
        "executionSuccessful": complete,
        "startTimeUtc": _timestamp(run.started),
        "endTimeUtc": _timestamp(run.ended or run.started),
        "toolExecutionNotifications": [
            {"level": "note" if complete else "error", "message": {"text": "\n".join(lines)}}
        ],
    }


def render_sarif(overview: Overview) -> bytes:
    """Return the content of report.sarif."""
    run = overview.run
    paths = _RepositoryPaths(overview)
    # One rule for all severities: a host takes a result under another rule for another alert.
    rule = PurePosixPath(run.workflow).stem
    about = {"text": one_line(f"Finding of {run.workflow}{_no_model_suffix(overview)}", 1024)}
    results = _sarif_results(overview, rule, paths)
    descriptor = {"id": rule, "shortDescription": about, "fullDescription": about, "help": about}
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {
                "tool": {"driver": {"name": TOOL, "rules": [descriptor]}},
                "automationDetails": {"id": f"{paths.workflow}/"},
                "invocations": [_sarif_invocation(overview, listed=len(results))],
                "properties": {"spend": overview.totals.whole.spending},
                "results": results,
            }
        ],
    }
    return READABLE.encode(to_json(log) + "\n")


def render_code_quality(overview: Overview) -> bytes:
    """Return the content of GitLab's Code Quality report."""
    run = overview.run
    paths = _RepositoryPaths(overview)
    check = PurePosixPath(run.workflow).stem + _no_model_suffix(overview)
    findings = [finding for finding in _placed(overview) if not finding.accepted]
    if not overview.totals.verdict.all_checked:
        # The format has no place for coverage, and an empty list would read as "all clear".
        title = f"{run.workflow} {overview.headline}"
        key = anchor_for(run.workflow)
        findings.insert(0, FindingRecord("info", "", None, title, fingerprint=key))
    entries = []
    for finding in findings:
        path, line = paths.locate(finding)
        entries.append(
            {
                "description": one_line(finding.title, 300) or "Untitled finding",
                "check_name": check,
                "fingerprint": finding.fingerprint,
                "severity": _GITLAB_LEVELS[finding.severity],
                "location": {"path": printable(path), "lines": {"begin": line}},
            }
        )
    return READABLE.encode(to_json(entries) + "\n")


def _annotation(kind: str, message: str, **properties: object) -> str:
    def escape(text: str, limit: int) -> str:
        return for_terminal(text, limit).replace("%", "%25").replace("\n", "%0A")

    fields = ",".join(
        f"{name}={escape(str(value), 1024).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{kind} {fields}::{escape(message, 3000)}"


def github_annotations(overview: Overview) -> list[str]:
    """Return GitHub's workflow commands: gaps and failures, then the worst new findings."""
    paths = _RepositoryPaths(overview)
    label = _no_model_suffix(overview)
    lines: dict[str, list[str]] = {"error": [], "warning": [], "notice": []}
    if overview.totals.verdict.word != "passed":
        failures = [
            f"{heading}\n  {one_line(items[0].reason, 200)}" for heading, items in overview.failures
        ]
        gaps = map(describe_gap, overview.totals.verdict.gaps)
        message = "\n".join([*overview.coverage, *failures, *gaps])
        title = f"{overview.run.workflow} {overview.headline}{label}"
        lines["error"].append(_annotation("error", message, title=title))
    for finding in _placed(overview):
        kind = _SARIF_LEVELS[finding.severity].replace("note", "notice")
        if not finding.accepted and len(lines[kind]) < ANNOTATIONS:
            path, line = paths.locate(finding)
            title = f"{finding.severity}{label}: {one_line(finding.title, 200)}"
            message = _message(finding, paths, 1200)
            lines[kind].append(_annotation(kind, message, file=path, line=line, title=title))
    return [line for of_kind in lines.values() for line in of_kind]
