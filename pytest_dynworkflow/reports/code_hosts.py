"""Findings as code hosts take them: SARIF, GitLab Code Quality and GitHub's annotations."""

from __future__ import annotations

import hashlib
import time
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.records import to_json
from pytest_dynworkflow.reports.source import is_inside, repository_prefix
from pytest_dynworkflow.reports.text import clip, for_terminal, one_line, printable, to_bytes
from pytest_dynworkflow.reports.trails import location_of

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


class _Places:
    """Paths from the repository's top. A finding with no usable file goes on the workflow."""

    def __init__(self, overview: Overview) -> None:
        self._prefix = repository_prefix(Path(overview.run.root))
        self.workflow = self._prefix + overview.run.workflow

    def of(self, finding: FindingRecord) -> tuple[str, int]:
        if not is_inside(finding.file):
            return self.workflow, 1
        return self._prefix + finding.file, min(max(finding.line or 1, 1), 2**31 - 1)


def _no_model(overview: Overview) -> str:
    return " (no model)" if any(agent.no_model for agent in overview.run.agents.values()) else ""


def _message(finding: FindingRecord, limit: int) -> str:
    parts = [one_line(finding.title, 300) or "Untitled finding", clip(finding.description, limit)]
    if finding.suggestion:
        parts.append(f"Suggestion: {clip(finding.suggestion, limit)}")
    if finding.file and not is_inside(finding.file):
        parts.append(f"Reported at {one_line(location_of(finding), 300)}")
    return printable("\n\n".join(filter(None, parts)))


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _sarif_result(finding: FindingRecord, rule: str, places: _Places, limit: int) -> dict[str, Any]:
    path, line = places.of(finding)
    # In a SARIF message, brackets make links and braces make placeholders.
    text = _message(finding, limit).replace("](", "] (").replace("{", "{{").replace("}", "}}")
    location = {
        "artifactLocation": {"uri": quote(path, errors="replace")},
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


def render_sarif(overview: Overview) -> bytes:
    run, places = overview.run, _Places(overview)
    # One rule for all severities: a host takes a result under another rule for another alert.
    rule = PurePosixPath(run.workflow).stem
    about = {"text": one_line(f"Finding of {run.workflow}{_no_model(overview)}", 1024)}
    findings = sorted(overview.findings, key=lambda finding: finding.accepted)[:SARIF_RESULTS]
    limit = max(100, min(2000, SARIF_BYTES // 4 // max(1, len(findings))))
    results, size = [], 0
    for finding in findings:
        results.append(_sarif_result(finding, rule, places, limit))
        size += len(to_json(results[-1]["message"])) + len(finding.file) + 100
        if size > SARIF_BYTES:
            break
    whole = len(results) == len(overview.findings)
    complete = overview.totals.all_checked and whole
    remarks = [overview.headline, *overview.coverage, *overview.agents]
    if not whole:
        remarks.append(f"Only the worst {len(results):,} of {len(overview.findings):,} findings.")
    invocation = {
        "executionSuccessful": complete,
        "startTimeUtc": _timestamp(run.started),
        "endTimeUtc": _timestamp(run.ended or run.started),
        "toolExecutionNotifications": [
            {"level": "note" if complete else "error", "message": {"text": "\n".join(remarks)}}
        ],
    }
    descriptor = {"id": rule, "shortDescription": about, "fullDescription": about, "help": about}
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [
            {
                "tool": {"driver": {"name": TOOL, "rules": [descriptor]}},
                "automationDetails": {"id": f"{places.workflow}/"},
                "invocations": [invocation],
                "properties": {"spend": overview.totals.whole.spending},
                "results": results,
            }
        ],
    }
    return to_bytes(to_json(log) + "\n")


def render_code_quality(overview: Overview) -> bytes:
    run, places = overview.run, _Places(overview)
    check = PurePosixPath(run.workflow).stem + _no_model(overview)
    findings = [finding for finding in overview.findings if not finding.accepted]
    if not overview.totals.all_checked:
        # The format has no place for coverage, and an empty list would read as "all clear".
        title = f"{run.workflow} {overview.headline}"
        key = hashlib.sha256(to_bytes(run.workflow)).hexdigest()[:32]
        findings.insert(0, FindingRecord("info", "", None, title, fingerprint=key))
    entries = []
    for finding in findings:
        path, line = places.of(finding)
        entries.append(
            {
                "description": one_line(finding.title, 300) or "Untitled finding",
                "check_name": check,
                "fingerprint": finding.fingerprint,
                "severity": _GITLAB_LEVELS[finding.severity],
                "location": {"path": printable(path), "lines": {"begin": line}},
            }
        )
    return to_bytes(to_json(entries) + "\n")


def _annotation(kind: str, message: str, **properties: object) -> str:
    def escape(text: str, limit: int) -> str:
        return for_terminal(text, limit).replace("%", "%25").replace("\n", "%0A")

    fields = ",".join(
        f"{name}={escape(str(value), 1024).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{kind} {fields}::{escape(message, 3000)}"


def github_annotations(overview: Overview) -> list[str]:
    """GitHub's workflow commands: gaps and failures first, then the worst new findings."""
    places, label = _Places(overview), _no_model(overview)
    lines: dict[str, list[str]] = {"error": [], "warning": [], "notice": []}
    if overview.totals.verdict != "passed":
        failures = [f"{title}\n  {one_line(i[0].reason, 200)}" for title, i in overview.failures]
        message = "\n".join([*overview.coverage, *failures])
        title = f"{overview.run.workflow} {overview.headline}{label}"
        lines["error"].append(_annotation("error", message, title=title))
    for finding in overview.findings:
        kind = _SARIF_LEVELS[finding.severity].replace("note", "notice")
        if not finding.accepted and len(lines[kind]) < ANNOTATIONS:
            path, line = places.of(finding)
            title = f"{finding.severity}{label}: {one_line(finding.title, 200)}"
            message = _message(finding, 1200)
            lines[kind].append(_annotation(kind, message, file=path, line=line, title=title))
    return [line for of_kind in lines.values() for line in of_kind]
