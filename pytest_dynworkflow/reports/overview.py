"""What every report says about a run, so that they cannot disagree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_dynworkflow.model.edits import LANDED
from pytest_dynworkflow.model.run import SEVERITIES, ItemRecord, Run
from pytest_dynworkflow.reports.findings import FATES, reports_findings, trace_findings
from pytest_dynworkflow.reports.next_step import continue_command
from pytest_dynworkflow.reports.patches import UNMASKED
from pytest_dynworkflow.reports.text import command_line, counted, duration, one_line
from pytest_dynworkflow.reports.totals import describe_agent, totals_of
from pytest_dynworkflow.reports.verdict import describe_gap

# No report lists more than this under one note; items.json has them all.
NOTE_ENTRIES = 200
_CAUSES = {
    "gate": "its own check",
    "error": "an exception",
    "unplaced": "a finding that could not be placed",
    "conflict": "an edit that did not land",
}


@dataclass(slots=True)
class ReportNote:
    """A fact about the run that its reader should know, with examples."""

    text: str
    entries: list[str] = field(default_factory=list)
    warning: bool = False
    total: int = 0
    """How many entries there were before they were cut to `NOTE_ENTRIES`."""

    def __post_init__(self) -> None:
        self.text = one_line(self.text, 1000)
        self.total = len(self.entries)
        self.entries = [one_line(entry, 300) for entry in self.entries[:NOTE_ENTRIES]]


def _commonest(values: Iterable[str], limit: int = 4) -> str:
    """List the most frequent values with their counts, as in `binary (3), too large (1)`."""
    counts = Counter(values)
    ordered = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    parts = [f"{one_line(value, 80)} ({count:,})" for value, count in ordered[:limit]]
    if len(counts) > limit:
        parts.append(f"and {len(counts) - limit:,} more")
    return ", ".join(parts)


def _failures_by_cause(run: Run) -> list[tuple[str, list[ItemRecord]]]:
    """Return the failed items in groups, each with its heading, the largest group first."""
    by_cause: dict[str, list[ItemRecord]] = defaultdict(list)
    for item in run.items.values():
        if item.status == "failed":
            by_cause[item.cause or "error"].append(item)
    groups = []
    for cause, items in sorted(by_cause.items(), key=lambda pair: (-len(pair[1]), pair[0])):
        wording = _CAUSES.get(cause, f"an agent error: {cause}")
        groups.append((f"{len(items):,} failed on {wording}", items))
    return groups


class Overview:
    """The facts and wordings of a finished run, whose secrets are already masked."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.totals = totals_of(run)
        self.traced = trace_findings(run)
        """Every finding, whatever became of it."""
        self.findings = [
            traced.finding
            for traced in self.traced
            if traced.fate in ("new", "accepted") or traced.finding.unplaced
        ]
        """The findings that a step reported."""
        self.failures = _failures_by_cause(run)
        self.notes = [
            *self._coverage_notes(),
            *self._edit_notes(),
            *self._call_notes(),
            *self._setup_notes(),
        ]

    @property
    def headline(self) -> str:
        """The verdict, as in `failed, partial coverage: 21 of 36 items checked`."""
        return self.totals.verdict.headline

    @property
    def elapsed(self) -> str:
        """How long the run took."""
        return duration((self.run.ended or self.run.started) - self.run.started)

    @property
    def coverage(self) -> list[str]:
        """A line for each step, on what it checked."""
        return [f"{name}: {tally.coverage}" for name, tally in self.totals.steps.items()]

    @property
    def agents(self) -> list[str]:
        """A line for each agent, with the roles that it played."""
        roles: dict[str, list[str]] = defaultdict(list)
        for role, agent in self.run.agents.items():
            roles[describe_agent(agent)].append(role)
        return [one_line(f"{', '.join(names)}: {agent}", 300) for agent, names in roles.items()]

    @property
    def findings_line(self) -> str | None:
        """The count of findings. None for a workflow that does not deal in findings."""
        if not self.traced and not reports_findings(self.run):
            return None
        fates = Counter(traced.fate for traced in self.traced)
        severities = Counter(each.finding.severity for each in self.traced if each.fate == "new")
        noun = "new finding" if fates["accepted"] else "finding"
        if fates["new"]:
            split = ", ".join(f"{severities[s]:,} {s}" for s in SEVERITIES if severities[s])
            text = f"{counted(fates['new'], noun)} ({split})"
        elif self.totals.verdict.complete and not fates["unreported"]:
            text = f"no {noun}s"
        else:
            text = f"no {noun}s reported"
        if not self.totals.verdict.all_checked:
            text += " from a partial run"
        elif not self.totals.verdict.complete:
            text += " in this selection"
        for fate, wording in FATES.items():
            if fates[fate]:
                text += f"; {fates[fate]:,} {wording}"
        return text

    def rerun(self, item: ItemRecord) -> str:
        """Return the command that runs this item again."""
        target = f"{self.run.rerun_path or self.run.workflow}::{item.name}"
        return command_line(["pytest", target, *self.run.rerun_options])

    @property
    def resume(self) -> str | None:
        """The command that runs what failed or never finished. None if that cannot help."""
        return continue_command(self.run)

    def _coverage_notes(self) -> Iterable[ReportNote]:
        run = self.run
        if run.stopped:
            yield ReportNote(f"Stopped early: {run.stopped}", warning=True)
        if run.selection:
            text = f"Selection ({run.selection}): this run does not speak for the whole workflow."
            yield ReportNote(text, warning=True)
        for ref, commit in run.compared_with.items():
            yield ReportNote(f"Compared with {ref}, from the merge base {commit[:12]}")
        for gap in self.totals.verdict.gaps:
            yield ReportNote(describe_gap(gap), gap.names, warning=True)
        for item in run.items.values():
            if item.missing:
                text = f"{item.name} is partial: {counted(len(item.missing), 'input')} missing"
                yield ReportNote(text, item.missing, warning=True)
        unfinished = ("not run", "pending", "running")
        if names := [item.name for item in run.items.values() if item.status in unfinished]:
            yield ReportNote(f"{counted(len(names), 'item')} not run", names, warning=True)
        if run.left_out:
            files = counted(len(run.left_out), "file")
            entries = [f"{file}: {reason}" for file, reason in run.left_out.items()]
            yield ReportNote(f"{files} left out: {_commonest(run.left_out.values())}", entries)

    def _edit_notes(self) -> Iterable[ReportNote]:
        edits = [(item, item.edit) for item in self.run.items.values() if item.edit]
        if landed := [edit for _, edit in edits if edit.state in LANDED]:
            files = sorted({file for edit in landed for file in edit.files})
            text = f"{counted(len(landed), 'edit')} applied to {counted(len(files), 'file')}"
            if earlier := sum(edit.state == "already applied" for edit in landed):
                text += f" ({earlier:,} already applied)"
            yield ReportNote(text, files)
        if kept := [(item, edit) for item, edit in edits if edit.state not in LANDED]:
            states = _commonest(edit.state for _, edit in kept)
            entries = [f"{item.name}: {edit.patch_file or 'not saved'}" for item, edit in kept]
            yield ReportNote(
                f"{counted(len(kept), 'edit')} not applied: {states}", entries, warning=True
            )
        files = [edit.patch_file for _, edit in edits if edit.patch_file]
        if apart := [file for file in files if file.startswith(UNMASKED)]:
            text = f"{counted(len(apart), 'edit')} with a secret: diffs/ has only a masked copy"
            yield ReportNote(text, apart, warning=True)

    def _call_notes(self) -> Iterable[ReportNote]:
        calls = [(item, call) for item in self.run.items.values() for call in item.calls]
        if denied := [f"{item.name}: {tool}" for item, call in calls for tool in call.denied]:
            yield ReportNote(f"{counted(len(denied), 'tool use')} denied", denied, warning=True)
        reasons = [call.why for _, call in calls if call.attempts and call.why]
        if reasons and (self.totals.whole.replayed or set(reasons) != {"new item"}):
            yield ReportNote(f"Not replayed: {_commonest(reasons)}")
        attempts = (attempt for _, call in calls for attempt in call.attempts[:-1])
        if causes := [attempt.failure.cause for attempt in attempts if attempt.failure]:
            yield ReportNote(f"Tried again after: {_commonest(causes)}")

    def _setup_notes(self) -> Iterable[ReportNote]:
        if names := sorted({agent.name for agent in self.run.agents.values() if agent.no_model}):
            text = f"{', '.join(names)}: no model is behind this agent's answers."
            yield ReportNote(text, warning=True)
        for notice in dict.fromkeys(self.run.notices):
            yield ReportNote(notice)
