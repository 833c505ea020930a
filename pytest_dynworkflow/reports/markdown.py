"""report.md, which is also GitHub's job summary."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from urllib.parse import quote

from pytest_dynworkflow.model.run import ItemRecord, Section
from pytest_dynworkflow.reports.markup import (
    block,
    code,
    inline,
    prose,
    safe_markdown,
    with_code_spans,
)
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.text import command_line, to_bytes
from pytest_dynworkflow.reports.trails import FATES, Trail, location_of

REPORT_BYTES = 2_000_000
LISTED = 50
# Further findings get one line each.
DESCRIBED_FINDINGS = 300
TABLE_ROWS = 1000


def render_markdown(overview: Overview, limit: int = REPORT_BYTES) -> bytes:
    """At most `limit` bytes, cut between blocks. What matters most comes first."""
    ending = b"*Cut here for size. The run folder's `run.json` and `items.json` hold everything.*\n"
    parts = (_opening, _failures, _findings, _sections, _about)
    chunks, size = [], len(ending)
    for text in chain.from_iterable(part(overview) for part in parts):
        chunk = to_bytes(f"{text}\n\n")
        size += len(chunk)
        if size > limit:
            chunks.append(ending)
            break
        chunks.append(chunk)
    return b"".join(chunks)


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    width = len(columns)
    lines = [
        "| " + " | ".join(inline(cell) for cell in [*row, *[""] * width][:width]) + " |"
        for row in (columns, *rows)
    ]
    return "\n".join([lines[0], "|" + "---|" * width, *lines[1:]])


def _bullets(entries: Sequence[str], total: int) -> str:
    lines = [*entries, *([f"and {total - len(entries):,} more"] if total > len(entries) else [])]
    return "\n".join(f"- {line}" for line in lines)


def _reasons(items: Sequence[ItemRecord]) -> str:
    entries = [f"{code(item.name)} {inline(item.reason)}".rstrip() for item in items[:LISTED]]
    return _bullets(entries, len(items))


def _opening(overview: Overview) -> Iterator[str]:
    yield f"# {inline(overview.run.workflow)}"
    headline = overview.headline
    yield f"**{inline(headline[0].upper() + headline[1:])}** in {overview.elapsed}"
    yield "## Coverage"
    lines = [*overview.coverage, overview.totals.whole.spending, *overview.agents]
    yield "\n".join(f"- {inline(line, 600)}" for line in lines)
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
    if not (line := overview.findings_line):
        return
    yield "## Findings"
    yield inline(line[0].upper() + line[1:] + ".")
    new = [trail for trail in overview.trails if trail.fate == "new"]
    severity = ""
    for number, trail in enumerate(new):
        finding = trail.finding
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
        if trails := [trail for trail in overview.trails if trail.fate == fate]:
            yield f"### {title.capitalize()}"
            yield _bullets([_settled(trail) for trail in trails[:LISTED]], len(trails))


def _settled(trail: Trail) -> str:
    finding = trail.finding
    text = f"{code(location_of(finding))} {inline(finding.title)} ({finding.severity})"
    reason = "" if trail.fate == "accepted" else trail.items[-1].reason
    return f"{text}: {inline(reason)}" if reason else text


def _sections(overview: Overview) -> Iterator[str]:
    items = overview.run.items.values()
    metrics = [
        [_label(item), section.title, f"{section.value:,.10g} {section.text}"]
        for item in items
        for section in item.sections
        if section.kind == "metric" and section.value is not None
    ]
    if metrics:
        yield "## Metrics"
        yield from _long_table(["Item", "Metric", "Value"], metrics)
    for item in items:
        shown = [s for s in item.sections if s.kind in ("table", "markdown", "file")]
        if shown:
            yield f"## {inline(_label(item))}"
        for section in shown:
            yield from _section(section)
    settled = {trail.items[-1].name for trail in overview.trails if trail.fate == "refuted"}
    if rejected := [i for i in items if i.status == "rejected" and i.name not in settled]:
        yield "## Rejected"
        yield _reasons(rejected)


def _label(item: ItemRecord) -> str:
    if item.missing:
        return f"{item.name} (partial)"
    return item.name if item.status == "passed" else f"{item.name} ({item.status})"


def _long_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield _table(columns, rows[:TABLE_ROWS])
    if len(rows) > TABLE_ROWS:
        yield f"And {len(rows) - TABLE_ROWS:,} more rows in `items.json`."


def _section(section: Section) -> Iterator[str]:
    if section.kind == "file":
        link = quote(section.text, errors="replace")
        yield f"[{inline(section.title or section.text)}]({link})"
        return
    if section.title:
        yield f"### {inline(section.title)}"
    if section.kind == "markdown":
        yield safe_markdown(section.text, 100_000)
    elif width := max([len(section.columns), *map(len, section.rows)]):
        yield from _long_table([*section.columns, *[""] * width][:width], section.rows)


def _about(overview: Overview) -> Iterator[str]:
    run, steps = overview.run, overview.totals.steps
    if overview.totals.whole.calls or overview.totals.whole.replayed:
        yield "## Spend"
        rows = [
            [name, f"{t.calls:,}", str(t.spent), f"{t.replayed:,}", str(t.saved) * bool(t.replayed)]
            for name, t in steps.items()
            if t.calls or t.replayed
        ]
        yield _table(["Step", "Calls", "Spent", "Replayed", "Saved"], rows)
    yield "## Run"
    facts = [f"Id: {code(run.id)}", f"Command: {code(command_line(run.command), 2000)}"]
    if run.commit:
        facts.append(f"Commit: {code(run.commit)}")
    facts += [f"Parameter {code(f'{name}={value}')}" for name, value in run.params.items()]
    yield _bullets(facts, 0)
