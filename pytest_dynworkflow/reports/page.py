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
from pytest_dynworkflow.model.run import (
    Attempt,
    CallRecord,
    CommandRecord,
    EditRecord,
    ItemRecord,
    Section,
)
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.reports.findings import FATES, TracedFinding
from pytest_dynworkflow.reports.markup import markdown_as_html
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.patches import without_binary_content
from pytest_dynworkflow.reports.progress import counts_of
from pytest_dynworkflow.reports.records import to_json
from pytest_dynworkflow.reports.source import read_lines
from pytest_dynworkflow.reports.text import clip, clip_middle, command_line, join_present
from pytest_dynworkflow.reports.totals import OUTCOMES, outcome_of, spend_of

ASSETS = Path(__file__).with_name("assets")
SCRIPTS = ("dom.js", "items.js", "findings.js", "charts.js", "report.js")
# Past these the page leaves out the least interesting, and says so.
PAGE_ITEMS = 20_000
PAGE_FINDINGS = 10_000
FINDINGS_WITH_SOURCE = 3000
CONTEXT_LINES = 4


class _CharacterBudget:
    """A limit on the page's size: texts are whole while there is room, and short afterwards."""

    def __init__(self, characters: int) -> None:
        self.left = characters

    def take(self, text: str, limit: int) -> str:
        """Return the text cut to `limit`, or shorter once the budget is spent, and count it."""
        if self.left <= 0:
            limit = min(limit, 200)
        text = clip_middle(text, limit)
        self.left -= len(text)
        return text


def _without_empty(**fields: object) -> dict[str, object]:
    """Return the fields that have a value. The script takes a missing key for an empty one."""
    return {name: value for name, value in fields.items() if value}


class _PageData:
    """Builds the JSON that the page's script draws. The scripts in assets/ read its keys."""

    def __init__(self, overview: Overview, folder: Path, mask: Mask) -> None:
        self._overview = overview
        self._run = overview.run
        self._folder = folder
        self._mask = mask
        self._texts = _CharacterBudget(4_000_000)
        self._diffs = _CharacterBudget(3_000_000)
        self._prose = _CharacterBudget(400_000)

    def build(self) -> dict[str, Any]:
        """Return the data. Call this once, because it spends the budgets."""
        overview = self._overview
        run = self._run
        docs = {step.name: clip(step.doc, 300) for step in run.steps}
        return {
            "workflow": run.workflow,
            "verdict": overview.totals.verdict.word,
            "complete": overview.totals.verdict.complete,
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
            "resume": overview.resume or "",
            "findingsLine": overview.findings_line or "",
            "fates": {"new": "reported"} | FATES,
            "findingsTotal": len(overview.traced),
            "findings": self._findings(),
            "items": [self._item(item) for item in self._shown_items()],
            "facts": self._facts(),
        }

    def _shown_items(self) -> list[ItemRecord]:
        """Return the items, worst first. Of too many, those that passed with no report go."""
        order = {outcome: index for index, outcome in enumerate(OUTCOMES)}
        items = sorted(self._run.items.values(), key=lambda item: order[outcome_of(item)])
        if len(items) > PAGE_ITEMS:
            items.sort(key=lambda item: item.status == "passed" and not item.sections)
        return items[:PAGE_ITEMS]

    def _facts(self) -> list[list[str]]:
        run = self._run
        facts = {
            "Run": run.id,
            "Command": command_line(run.command),
            "Commit": run.commit,
            "Workers": run.workers,
        }
        for name, value in run.params.items():
            facts[f"Parameter {name}"] = str(value)
        for name, value in run.settings.items():
            if value is not None:
                facts[f"Setting {name}"] = str(value)
        return [[name, clip(str(value), 2000)] for name, value in facts.items() if value]

    def _findings(self) -> list[dict[str, object]]:
        budget = _CharacterBudget(3_000_000)
        shown = self._overview.traced[:PAGE_FINDINGS]
        rows = [
            _without_empty(
                severity=traced.finding.severity,
                file=clip(traced.finding.file, 500),
                line=traced.finding.line,
                title=clip(traced.finding.title, 300),
                description=budget.take(traced.finding.description, 5000),
                suggestion=budget.take(traced.finding.suggestion, 5000),
                fate=traced.fate,
                unplaced=traced.finding.unplaced and clip(traced.reason, 300),
                way=[item.name for item in traced.items],
            )
            for traced in shown
        ]
        self._add_source(shown[:FINDINGS_WITH_SOURCE], rows)
        return rows

    def _add_source(self, findings: list[TracedFinding], rows: list[dict[str, object]]) -> None:
        """Add the lines around each finding to its row."""
        by_file: dict[str, list[tuple[int, dict[str, object]]]] = defaultdict(list)
        for traced, row in zip(findings, rows, strict=False):
            if traced.finding.line:
                by_file[traced.finding.file].append((traced.finding.line, row))
        if not by_file:
            return
        root = Path(self._run.root)
        for file in _quotable_files(root, set(by_file)):
            lines = read_lines(root, file)
            for line, row in by_file[file]:
                if 0 < line <= len(lines):
                    first = max(1, line - CONTEXT_LINES)
                    around = lines[first - 1 : line + CONTEXT_LINES]
                    row["first"] = first
                    row["source"] = [clip(self._mask(text), 240) for text in around]

    def _item(self, item: ItemRecord) -> dict[str, object]:
        take = self._texts.take
        attempts = [attempt for call in item.calls for attempt in call.attempts]
        return _without_empty(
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
            commands=[self._command(command) for command in item.commands[:100]],
            edit=item.edit and self._edit(item.edit),
            sections=[self._section(s) for s in item.sections[:200] if s.kind != "findings"],
        )

    def _command(self, command: CommandRecord) -> dict[str, object]:
        return {
            "line": self._texts.take(command_line(command.argv), 1000),
            "exit": command.exit_code,
            "seconds": round(command.seconds, 3),
            "verify": command.verify,
            "file": command.output_file,
        }

    def _edit(self, edit: EditRecord) -> dict[str, object]:
        return _without_empty(
            state=edit.state,
            files=edit.files[:100],
            file=edit.patch_file,
            diff=self._diff(edit.patch_file),
        )

    def _call(self, call: CallRecord) -> dict[str, object]:
        return _without_empty(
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
            attempts=[self._attempt(call, attempt) for attempt in call.attempts],
        )

    def _attempt(self, call: CallRecord, attempt: Attempt) -> dict[str, object]:
        """Describe an attempt, without what its call already says."""
        fields: dict[str, object] = {
            "at": round(attempt.started - self._run.started, 3),
            "seconds": round(attempt.seconds, 3),
        }
        if attempt.agent != call.agent:
            fields["agent"] = attempt.agent
        fields["spend"] = str(spend_of([attempt.usage]))
        if failure := attempt.failure:
            fields["failure"] = self._texts.take(f"{failure.cause}: {failure.message}", 600)
        if attempt.prompt_file != call.prompt_file:
            fields["prompt"] = attempt.prompt_file
        if attempt.output_file != call.answer_file:
            fields["output"] = attempt.output_file
        return _without_empty(**fields, stderr=attempt.stderr_file)

    def _diff(self, patch_file: str | None) -> str | None:
        if not patch_file or self._diffs.left <= 0:
            return None
        path = self._folder / patch_file
        try:
            with path.open("rb") as patch:
                # Read past the cut, so that a secret across it is still recognised.
                data = self._mask.in_file(patch.read(400_000))
        except OSError:
            return None
        text = clip(re.sub(r"\r\n?", "\n", READABLE.decode(data)), 60_000)
        return self._diffs.take(without_binary_content(text), 60_000)

    def _section(self, section: Section) -> dict[str, object]:
        fields: dict[str, object] = {"kind": section.kind, "title": clip(section.title, 300)}
        if section.kind == "markdown" and self._prose.left > 0:
            # A short text costs the parser about as much as 200 characters do.
            self._prose.left -= min(len(section.text), 100_000) + 200
            return fields | {"html": markdown_as_html(section.text, 100_000)}
        if section.kind == "table":
            row_limit = 2000 if self._texts.left > 0 else 5
            rows = section.rows[:row_limit]
            return fields | {
                "columns": [clip(column, 200) for column in section.columns],
                "rows": [[self._texts.take(cell, 1000) for cell in row] for row in rows],
                "rowCount": len(section.rows),
            }
        return fields | {"text": self._texts.take(section.text, 2000), "value": section.value}


def _quotable_files(root: Path, named: set[str]) -> set[str]:
    """Leave out links and what git ignores, such as .env, because the page gets sent around."""
    from pytest_dynworkflow.project.project import Project

    try:
        in_project = named.intersection(Project(root).paths())
    except WorkflowError:
        return set()
    return {file for file in in_project if not (root / file).is_symlink()}


def _escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;")


def render_page(overview: Overview, folder: Path, mask: Mask) -> Iterator[bytes]:
    """Yield the content of report.html, piece by piece."""
    script = "".join((ASSETS / name).read_text(encoding="utf-8") for name in SCRIPTS)
    script_hash = hashlib.sha256(READABLE.encode(script)).digest()
    without_script = [
        overview.headline,
        *overview.coverage,
        overview.totals.whole.spending,
        *overview.agents,
        overview.findings_line,
        *(note.text for note in overview.notes[:50]),
    ]
    slots = {
        "title": _escape(f"{overview.run.workflow} {overview.headline}"),
        "plain": _escape(join_present("\n", without_script)),
        "style": (ASSETS / "report.css").read_text(encoding="utf-8"),
        "script": script,
        "script_hash": base64.b64encode(script_hash).decode("ascii"),
        "data": to_json(_PageData(overview, folder, mask).build()).replace("<", "\\u003c"),
    }
    # Split once rather than run a template engine, whose import would cost every run 30 ms.
    pieces = re.split(r"\{\{(\w+)\}\}", (ASSETS / "report.html").read_text(encoding="utf-8"))
    for index, piece in enumerate(pieces):
        is_slot = index % 2 == 1
        yield READABLE.encode(slots[piece] if is_slot else piece)
