"""What every report says about a run, so that they cannot disagree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_dynworkflow.model.edits import LANDED
from pytest_dynworkflow.model.run import SEVERITIES, ItemRecord, Run
from pytest_dynworkflow.reports.patches import UNMASKED
from pytest_dynworkflow.reports.text import command_line, counted, duration, one_line
from pytest_dynworkflow.reports.totals import describe_agent, totals_of
from pytest_dynworkflow.reports.trails import FATES, reports_findings, trails_of

# No report lists more than this under one note; items.json has them all.
NOTE_ENTRIES = 200
_CAUSES = {
    "gate": "its own check",
    "error": "an exception",
    "conflict": "an edit that did not land",
}


@dataclass(slots=True)
class Note:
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
    counts = Counter(values)
    ordered = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    text = ", ".join(f"{one_line(value, 80)} ({count:,})" for value, count in ordered[:limit])
    return text + (f", and {len(counts) - limit:,} more" if len(counts) > limit else "")


class Overview:
    """Made from a run whose secrets are already masked."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.totals = totals_of(run)
        self.trails = trails_of(run)
        self.findings = [t.finding for t in self.trails if t.fate in ("new", "accepted")]
        by_cause: dict[str, list[ItemRecord]] = defaultdict(list)
        for item in run.items.values():
            if item.status == "failed":
                by_cause[item.cause or "error"].append(item)
        self.failures = [
            (f"{len(items):,} failed on {_CAUSES.get(cause, f'an agent error: {cause}')}", items)
            for cause, items in sorted(by_cause.items(), key=lambda pair: (-len(pair[1]), pair[0]))
        ]
        self.notes = [*self._gaps(), *self._edits(), *self._calls(), *self._setting()]

    @property
    def headline(self) -> str:
        """As in `failed, partial coverage: 21 of 36 items checked`."""
        whole, verdict = self.totals.whole, self.totals.verdict
        if self.run.selection:
            verdict += " (selection only)"
        elif verdict in ("passed", "failed") and not self.totals.complete:
            verdict += ", partial coverage"
        return f"{verdict}: {whole.checked:,} of {counted(whole.total, 'item')} checked"

    @property
    def elapsed(self) -> str:
        return duration((self.run.ended or self.run.started) - self.run.started)

    @property
    def coverage(self) -> list[str]:
        return [f"{name}: {tally.coverage}" for name, tally in self.totals.steps.items()]

    @property
    def agents(self) -> list[str]:
        roles: dict[str, list[str]] = defaultdict(list)
        for role, agent in self.run.agents.items():
            roles[describe_agent(agent)].append(role)
        return [one_line(f"{', '.join(names)}: {agent}", 300) for agent, names in roles.items()]

    @property
    def findings_line(self) -> str | None:
        """Empty for a workflow that does not deal in findings."""
        if not self.trails and not reports_findings(self.run):
            return None
        fates = Counter(trail.fate for trail in self.trails)
        severities = Counter(f.severity for f in self.findings if not f.accepted)
        noun = "new finding" if fates["accepted"] else "finding"
        if fates["new"]:
            split = ", ".join(f"{severities[s]:,} {s}" for s in SEVERITIES if severities[s])
            text = f"{counted(fates['new'], noun)} ({split})"
        else:
            sure = self.totals.complete and not fates["unreported"]
            text = f"no {noun}s" if sure else f"no {noun}s reported"
        if not self.totals.complete:
            text += " in this selection" if self.totals.all_checked else " from a partial run"
        return "; ".join([text, *(f"{fates[f]:,} {w}" for f, w in FATES.items() if fates[f])])

    def rerun(self, item: ItemRecord) -> str:
        target = f"{self.run.rerun_path or self.run.workflow}::{item.name}"
        return command_line(["pytest", target, *self.run.rerun_options])

    @property
    def resume(self) -> str:
        """The command that runs what failed or never finished. Empty when there is no such item."""
        outcomes = self.totals.whole.outcomes
        if not outcomes["failed"] and self.totals.verdict != "stopped":
            return ""
        # The user's own command keeps their selection and workers. These would pay again.
        dropped = ("--wf-fresh", "--cache-clear", "--lf", "--last-failed")
        return command_line([*(word for word in self.run.command if word not in dropped), "--lf"])

    def _gaps(self) -> Iterable[Note]:
        run = self.run
        if run.stopped:
            yield Note(f"Stopped early: {run.stopped}", warning=True)
        if run.selection:
            text = f"Selection ({run.selection}): this run does not speak for the whole workflow."
            yield Note(text, warning=True)
        for item in run.items.values():
            if item.missing:
                text = f"{item.name} is partial: {counted(len(item.missing), 'input')} missing"
                yield Note(text, item.missing, warning=True)
        unfinished = ("not run", "pending", "running")
        if names := [item.name for item in run.items.values() if item.status in unfinished]:
            yield Note(f"{counted(len(names), 'item')} not run", names, warning=True)
        if run.left_out:
            files = counted(len(run.left_out), "file")
            entries = [f"{file}: {reason}" for file, reason in run.left_out.items()]
            yield Note(f"{files} left out: {_commonest(run.left_out.values())}", entries)

    def _edits(self) -> Iterable[Note]:
        edits = [(item, item.edit) for item in self.run.items.values() if item.edit]
        if landed := [edit for _, edit in edits if edit.state in LANDED]:
            files = sorted({file for edit in landed for file in edit.files})
            text = f"{counted(len(landed), 'edit')} applied to {counted(len(files), 'file')}"
            if earlier := sum(edit.state == "already applied" for edit in landed):
                text += f" ({earlier:,} already applied)"
            yield Note(text, files)
        if kept := [(item, edit) for item, edit in edits if edit.state not in LANDED]:
            states = _commonest(edit.state for _, edit in kept)
            entries = [f"{item.name}: {edit.patch_file or 'not saved'}" for item, edit in kept]
            yield Note(f"{counted(len(kept), 'edit')} not applied: {states}", entries, warning=True)
        files = [edit.patch_file or "" for _, edit in edits]
        if apart := [file for file in files if file.startswith(UNMASKED)]:
            text = f"{counted(len(apart), 'edit')} with a secret: diffs/ has only a masked copy"
            yield Note(text, apart, warning=True)

    def _calls(self) -> Iterable[Note]:
        calls = [(item, call) for item in self.run.items.values() for call in item.calls]
        if denied := [f"{item.name}: {tool}" for item, call in calls for tool in call.denied]:
            yield Note(f"{counted(len(denied), 'tool use')} denied", denied, warning=True)
        reasons = [call.why for _, call in calls if call.attempts and call.why]
        if reasons and (self.totals.whole.replayed or set(reasons) != {"new item"}):
            yield Note(f"Not replayed: {_commonest(reasons)}")
        attempts = (attempt for _, call in calls for attempt in call.attempts[:-1])
        if causes := [attempt.failure.cause for attempt in attempts if attempt.failure]:
            yield Note(f"Tried again after: {_commonest(causes)}")

    def _setting(self) -> Iterable[Note]:
        if names := sorted({agent.name for agent in self.run.agents.values() if agent.no_model}):
            text = f"{', '.join(names)}: no model is behind this agent's answers."
            yield Note(text, warning=True)
        for notice in dict.fromkeys(self.run.notices):
            yield Note(notice)
