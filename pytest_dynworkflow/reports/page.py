"""report.html: one file, whose script draws the run from the data beside it."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.run import CallRecord, ItemRecord, Section
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.reports.markup import markdown_as_html
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.patches import without_binary_content
from pytest_dynworkflow.reports.progress import counts_of
from pytest_dynworkflow.reports.records import to_json
from pytest_dynworkflow.reports.source import read_lines
from pytest_dynworkflow.reports.text import clip, clip_middle, command_line, to_bytes
from pytest_dynworkflow.reports.totals import OUTCOMES, outcome_of, spend_of
from pytest_dynworkflow.reports.trails import FATES

ASSETS = Path(__file__).with_name("assets")
SCRIPTS = ("dom.js", "items.js", "findings.js", "charts.js", "report.js")
# Past these the page leaves out the least interesting, and says so.
PAGE_ITEMS = 20_000
PAGE_FINDINGS = 10_000
FINDINGS_WITH_SOURCE = 3000
CONTEXT_LINES = 4


class _Allowance:
    """Shares out characters: long texts are whole while there is room, and short afterwards."""

    def __init__(self, characters: int) -> None:
        self.left = characters

    def take(self, text: str, limit: int) -> str:
        text = clip_middle(text, limit if self.left > 0 else min(limit, 200))
        self.left -= len(text)
        return text


def _filled(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


class _Page:
    def __init__(self, overview: Overview, folder: Path, mask: Mask) -> None:
        self._overview = overview
        self._run = overview.run
        self._folder = folder
        self._mask = mask
        self._texts = _Allowance(4_000_000)
        self._diffs = _Allowance(3_000_000)
        self._prose = _Allowance(400_000)

    def data(self) -> dict[str, Any]:
        overview, run = self._overview, self._run
        order = {outcome: index for index, outcome in enumerate(OUTCOMES)}
        items = sorted(run.items.values(), key=lambda item: order[outcome_of(item)])
        if len(items) > PAGE_ITEMS:
            items.sort(key=lambda item: item.status == "passed" and not item.sections)
        docs = {step.name: clip(step.doc, 300) for step in run.steps}
        facts = {
            "Run": run.id,
            "Command": command_line(run.command),
            "Commit": run.commit,
            "Workers": run.workers,
            **{f"Parameter {name}": str(value) for name, value in run.params.items()},
            **{f"Setting {name}": str(v) for name, v in run.settings.items() if v is not None},
        }
        return {
            "workflow": run.workflow,
            "verdict": overview.totals.verdict,
            "complete": overview.totals.complete,
            "headline": overview.headline,
            "started": run.started,
            "elapsed": overview.elapsed,
            "agents": overview.agents,
            "noModel": [agent.name for agent in run.agents.values() if agent.no_model],
            "totals": counts_of(overview.totals.whole),
            "tokens": overview.totals.whole.spent.tokens_text,
            "saved": overview.totals.whole.saved.cost_text,
            "steps": [
                counts_of(tally) | {"name": name, "doc": docs.get(name), "spend": str(tally.spent)}
                for name, tally in overview.totals.steps.items()
            ],
            "notes": overview.notes[:200],
            "failures": [
                {"title": title, "total": len(failed), "items": [i.name for i in failed[:5]]}
                for title, failed in overview.failures
            ],
            "resume": overview.resume,
            "findingsLine": overview.findings_line or "",
            "fates": {"new": "reported"} | FATES,
            "findingsTotal": len(overview.trails),
            "findings": self._findings(),
            "items": [self._item(item) for item in items[:PAGE_ITEMS]],
            "facts": [[name, clip(str(value), 2000)] for name, value in facts.items() if value],
        }

    def _findings(self) -> list[dict[str, object]]:
        take = _Allowance(3_000_000).take
        trails = self._overview.trails[:PAGE_FINDINGS]
        rows = [
            _filled(
                severity=trail.finding.severity,
                file=clip(trail.finding.file, 500),
                line=trail.finding.line,
                title=clip(trail.finding.title, 300),
                description=take(trail.finding.description, 5000),
                suggestion=take(trail.finding.suggestion, 5000),
                fate=trail.fate,
                way=[item.name for item in trail.items],
            )
            for trail in trails
        ]
        by_file: dict[str, list[tuple[int, dict[str, object]]]] = defaultdict(list)
        for trail, row in zip(trails[:FINDINGS_WITH_SOURCE], rows, strict=False):
            if trail.finding.line:
                by_file[trail.finding.file].append((trail.finding.line, row))
        for file in self._project_files().intersection(by_file) if by_file else ():
            lines = read_lines(Path(self._run.root), file)
            for line, row in by_file[file]:
                if 0 < line <= len(lines):
                    row["first"] = first = max(1, line - CONTEXT_LINES)
                    around = lines[first - 1 : line + CONTEXT_LINES]
                    row["source"] = [clip(self._mask(text), 240) for text in around]
        return rows

    def _project_files(self) -> set[str]:
        """The page gets sent around, so it never quotes a file that git ignores, such as .env."""
        from pytest_dynworkflow.project.project import Project

        root = Path(self._run.root)
        try:
            files = set(Project(root).paths())
        except WorkflowError:
            return set()
        named = {trail.finding.file for trail in self._overview.trails} & files
        return {file for file in named if not (root / file).is_symlink()}

    def _item(self, item: ItemRecord) -> dict[str, object]:
        take = self._texts.take
        attempts = [attempt for call in item.calls for attempt in call.attempts]
        return _filled(
            name=item.name,
            step=item.step,
            outcome=outcome_of(item),
            reason=clip(item.reason, 500),
            details=item.details and take(item.details, 8000),
            parent=item.parent,
            round=item.round,
            value=item.value and take(item.value, 3000),
            results=[take(result, 3000) for result in item.results[:20]],
            resultCount=len(item.results),
            missing=item.missing[:50],
            missingCount=len(item.missing),
            carried=item.carried,
            worker=item.worker,
            seconds=round(item.seconds, 3),
            spend=attempts and str(spend_of(attempt.usage for attempt in attempts)),
            rerun=self._overview.rerun(item),
            calls=[self._call(call) for call in item.calls[:200]],
            callCount=len(item.calls),
            commands=[
                {
                    "line": take(command_line(command.argv), 1000),
                    "exit": command.exit_code,
                    "seconds": round(command.seconds, 3),
                    "verify": command.verify,
                    "file": command.output_file,
                }
                for command in item.commands[:100]
            ],
            edit=item.edit
            and _filled(
                state=item.edit.state,
                files=item.edit.files[:100],
                file=item.edit.patch_file,
                diff=self._diff(item.edit.patch_file),
            ),
            sections=[self._section(s) for s in item.sections[:200] if s.kind != "findings"],
        )

    def _call(self, call: CallRecord) -> dict[str, object]:
        return _filled(
            role=clip(call.label or call.role, 200),
            agent=call.agent,
            model=call.model,
            state=call.state,
            why=call.why,
            saved=call.saved and str(spend_of([call.saved])),
            denied=[clip(tool, 300) for tool in call.denied[:20]],
            prompt=call.prompt,
            answer=call.answer,
            promptFile=call.prompt_file,
            answerFile=call.answer_file,
            attempts=[
                _filled(
                    at=round(attempt.started - self._run.started, 3),
                    seconds=round(attempt.seconds, 3),
                    agent=attempt.agent != call.agent and attempt.agent,
                    spend=str(spend_of([attempt.usage])),
                    failure=attempt.failure
                    and self._texts.take(
                        f"{attempt.failure.cause}: {attempt.failure.message}", 600
                    ),
                    prompt=attempt.prompt_file != call.prompt_file and attempt.prompt_file,
                    output=attempt.output_file != call.answer_file and attempt.output_file,
                    stderr=attempt.stderr_file,
                )
                for attempt in call.attempts
            ],
        )

    def _diff(self, patch_file: str | None) -> str:
        if not patch_file or self._diffs.left <= 0:
            return ""
        try:
            with (self._folder / patch_file).open(encoding="utf-8", errors="replace") as patch:
                # Read past the cut, so that a secret across it is still recognised.
                text = clip(self._mask(patch.read(100_000)), 60_000)
        except OSError:
            return ""
        return self._diffs.take(without_binary_content(text), 60_000)

    def _section(self, section: Section) -> dict[str, object]:
        fields: dict[str, object] = {"kind": section.kind, "title": clip(section.title, 300)}
        if section.kind == "markdown" and self._prose.left > 0:
            # A short text costs the parser about as much as 200 characters do.
            self._prose.left -= min(len(section.text), 100_000) + 200
            return fields | {"html": markdown_as_html(section.text, 100_000)}
        if section.kind == "table":
            rows = section.rows[: 2000 if self._texts.left > 0 else 5]
            return fields | {
                "columns": [clip(column, 200) for column in section.columns],
                "rows": [[self._texts.take(cell, 1000) for cell in row] for row in rows],
                "rowCount": len(section.rows),
            }
        return fields | {"text": self._texts.take(section.text, 2000), "value": section.value}


def _escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;")


def render_page(overview: Overview, folder: Path, mask: Mask) -> Iterator[bytes]:
    script = "".join((ASSETS / name).read_text(encoding="utf-8") for name in SCRIPTS)
    plain = [overview.headline, *overview.coverage, overview.totals.whole.spending]
    plain += [
        *overview.agents,
        overview.findings_line or "",
        *(n.text for n in overview.notes[:50]),
    ]
    slots = {
        "title": _escape(f"{overview.run.workflow} {overview.headline}"),
        "plain": _escape("\n".join(filter(None, plain))),
        "style": (ASSETS / "report.css").read_text(encoding="utf-8"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(to_bytes(script)).digest()).decode("ascii"),
        "data": to_json(_Page(overview, folder, mask).data()).replace("<", "\\u003c"),
    }
    # Split once rather than run a template engine, whose import would cost every run 30 ms.
    pieces = re.split(r"\{\{(\w+)\}\}", (ASSETS / "report.html").read_text(encoding="utf-8"))
    for index, piece in enumerate(pieces):
        yield to_bytes(slots[piece] if index % 2 else piece)
