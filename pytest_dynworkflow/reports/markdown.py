"""report.md, which is also GitHub's job summary."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from urllib.parse import quote

from pytest_dynworkflow.model.run import ItemRecord, Section
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.reports.findings import FATES, TracedFinding, location_of
from pytest_dynworkflow.reports.markup import (
    block,
    code,
    inline,
    prose,
    safe_markdown,
    with_code_spans,
)
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.text import command_line

REPORT_BYTES = 2_000_000
LISTED = 50
# Further findings get one line each.
DESCRIBED_FINDINGS = 300
TABLE_ROWS = 1000


def render_markdown(overview: Overview, limit: int = REPORT_BYTES) -> bytes:
    """Return the report in at most `limit` bytes. What matters most comes first."""
    ending = b"*Cut here for size. The run folder's `run.json` and `items.json` hold everything.*\n"
    parts = (_opening, _failures, _findings, _metrics, _sections, _rejected, _spend, _about)
    chunks = []
    size = len(ending)
    for text in chain.from_iterable(part(overview) for part in parts):
        chunk = READABLE.encode(f"{text}\n\n")
        size += len(chunk)
        if size > limit:
            chunks.append(ending)
            break
        chunks.append(chunk)
    return b"".join(chunks)


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    width = len(columns)
    lines = [_table_row(columns), "|" + "---|" * width]
    lines += [_table_row(_padded(row, width)) for row in rows]
    return "\n".join(lines)


def _table_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(inline(cell) for cell in cells) + " |"


def _padded(cells: Sequence[str], width: int) -> list[str]:
    return list(cells) + [""] * (width - len(cells))


def _bullets(entries: Sequence[str], total: int = 0) -> str:
    """Return a list, which says how many are left out if `total` is more than it shows."""
    lines = [f"- {entry}" for entry in entries]
    if total > len(entries):
        lines.append(f"- and {total - len(entries):,} more")
    return "\n".join(lines)


def _reasons(items: Sequence[ItemRecord]) -> str:
    entries = [f"{code(item.name)} {inline(item.reason)}".rstrip() for item in items[:LISTED]]
    return _bullets(entries, len(items))


def _opening(overview: Overview) -> Iterator[str]:
    yield f"# {inline(overview.run.workflow)}"
    headline = overview.headline
    yield f"**{inline(headline[0].upper() + headline[1:])}** in {overview.elapsed}"
    yield "## Coverage"
    lines = [*overview.coverage, overview.totals.whole.spending, *overview.agents]
    yield _bullets([inline(line, 600) for line in lines])
    for note in overview.notes:
        text = inline(note.text, 1000)
        yield f"**{text}**" if note.warning else text
        if note.entries:
            yield _bullets([code(entry) for entry in note.entries[:LISTED]], note.total)


def _failures(overview: Overview) -> Iterator[str]:
    if overview.failures:
        yield "## Failures"
    for title, items in overview.failures:
        yield f"### {inline(title)}"
        yield _reasons(items)
        yield block("\n".join(overview.rerun(item) for item in items[:3]), 6000)
    if overview.resume:
        yield "To continue with what failed or did not finish:"
        yield block(overview.resume, 6000)


def _findings(overview: Overview) -> Iterator[str]:
    line = overview.findings_line
    if line is None:
        return
    yield "## Findings"
    yield inline(line[0].upper() + line[1:] + ".")
    new = [traced for traced in overview.traced if traced.fate == "new"]
    severity = None
    for number, traced in enumerate(new):
        finding = traced.finding
        if finding.severity != severity:
            severity = finding.severity
            yield f"### {severity.capitalize()}"
        if number >= DESCRIBED_FINDINGS:
            yield f"- {code(location_of(finding))} {inline(finding.title)}"
            continue
        yield f"#### {with_code_spans(finding.title, 300)}"
        yield f"{code(location_of(finding))} ({severity})"
        if finding.description:
            yield prose(finding.description, 3000)
        if finding.suggestion:
            yield "**Suggestion**\n\n" + prose(finding.suggestion, 3000)
    for fate, title in FATES.items():
        if with_fate := [traced for traced in overview.traced if traced.fate == fate]:
            yield f"### {title.capitalize()}"
            yield _bullets([_settled(traced) for traced in with_fate[:LISTED]], len(with_fate))


def _settled(traced: TracedFinding) -> str:
    finding = traced.finding
    text = f"{code(location_of(finding))} {inline(finding.title)} ({finding.severity})"
    reason = traced.reason
    if reason and traced.fate != "accepted":
        text += f": {inline(reason)}"
    return text


def _metrics(overview: Overview) -> Iterator[str]:
    metrics = [
        [_label(item), section.title, f"{section.value:,.10g} {section.text}"]
        for item in overview.run.items.values()
        for section in item.sections
        if section.kind == "metric" and section.value is not None
    ]
    if metrics:
        yield "## Metrics"
        yield from _long_table(["Item", "Metric", "Value"], metrics)


def _sections(overview: Overview) -> Iterator[str]:
    for item in overview.run.items.values():
        shown = [s for s in item.sections if s.kind in ("table", "markdown", "file")]
        if shown:
            yield f"## {inline(_label(item))}"
        for section in shown:
            yield from _section(section)


def _rejected(overview: Overview) -> Iterator[str]:
    """List the rejected items, but for those that are listed as a refuted finding."""
    items = overview.run.items.values()
    settled = {traced.items[-1].name for traced in overview.traced if traced.fate == "refuted"}
    if rejected := [i for i in items if i.status == "rejected" and i.name not in settled]:
        yield "## Rejected"
        yield _reasons(rejected)


def _label(item: ItemRecord) -> str:
    if item.missing:
        return f"{item.name} (partial)"
    if item.status != "passed":
        return f"{item.name} ({item.status})"
    return item.name


def _long_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield _table(columns, rows[:TABLE_ROWS])
    if len(rows) > TABLE_ROWS:
        yield f"And {len(rows) - TABLE_ROWS:,} more rows in `items.json`."


def _section(section: Section) -> Iterator[str]:
    if section.kind == "file":
        link = quote(section.text, errors=READABLE.errors)
        yield f"[{inline(section.title or section.text)}]({link})"
        return
    if section.title:
        yield f"### {inline(section.title)}"
    if section.kind == "markdown":
        yield safe_markdown(section.text, 100_000)
    elif width := max([len(section.columns), *map(len, section.rows)]):
        yield from _long_table(_padded(section.columns, width), section.rows)


def _spend(overview: Overview) -> Iterator[str]:
    rows = []
    for name, tally in overview.totals.steps.items():
        if tally.calls or tally.replayed:
            saved = str(tally.saved) if tally.replayed else ""
            rows.append([name, f"{tally.calls:,}", str(tally.spent), f"{tally.replayed:,}", saved])
    if rows:
        yield "## Spend"
        yield _table(["Step", "Calls", "Spent", "Replayed", "Saved"], rows)


def _about(overview: Overview) -> Iterator[str]:
    run = overview.run
    yield "## Run"
    facts = [f"Id: {code(run.id)}", f"Command: {code(command_line(run.command), 2000)}"]
    if run.commit:
        facts.append(f"Commit: {code(run.commit)}")
    facts += [f"Parameter {code(f'{name}={value}')}" for name, value in run.params.items()]
    yield _bullets(facts)
