"""`--wf-plan`: the decision for each item, and what it would cost. No step runs."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_dynworkflow.engine.decide import Reuse, RunItem, decide
from pytest_dynworkflow.engine.job import Job
from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.model.outcome import DONE
from pytest_dynworkflow.reports.text import counted
from pytest_dynworkflow.reports.totals import spend_of
from pytest_dynworkflow.workflow.graph import ItemNode, StepNode

_LISTED = 10


@dataclass
class _Forecast:
    """What one step would do."""

    items: list[str] = field(default_factory=list)
    """The items that would run."""
    reused: int = 0
    replayed: int = 0
    uncertain: int = 0
    """Answers that hold, unless the workflow now asks something else."""
    usage: list[Usage] = field(default_factory=list)
    """What the calls that would be made again used last time."""
    without_history: int = 0


def plan_lines(job: Job, *, every_item: bool) -> Iterator[str]:
    """Walk the graph as a run would, and describe it. The job's journal must be read-only."""
    forecasts = {step: _Forecast() for step in job.graph.steps}
    ready = deque(job.start())
    while ready:
        item = ready.popleft()
        decision = decide(item, job)
        job.apply(item, decision)
        if isinstance(decision.action, RunItem):
            _pretend_to_run(item, job, forecasts[item.step])
        elif isinstance(decision.action, Reuse):
            forecasts[item.step].reused += 1
        ready += job.graph.finish(item)
    for step, forecast in forecasts.items():
        yield from _step_lines(job, step, forecast, every_item)
    yield from _total_lines(job, forecasts)


def _pretend_to_run(item: ItemNode, job: Job, forecast: _Forecast) -> None:
    """Count an item that would run. Unless its outcome can be foreseen, it stays pending."""
    forecast.items.append(item.name)
    summary = job.outcomes.earlier.get(item.name)
    if summary is None:
        forecast.without_history += 1
        return
    holding, total = job.cache.answers_holding(item.name, job.fresh.not_before(item.name))
    foreseen = None
    if not job.fresh.covers_all_calls(item.name):
        foreseen = job.outcomes.holding(item)
    if foreseen is not None:
        item.set_outcome(foreseen.outcome)
        forecast.replayed += holding
    elif holding or summary.status in DONE:
        forecast.uncertain += holding
        forecast.usage += summary.usage[: total - holding]
    else:
        forecast.without_history += 1


def _step_lines(job: Job, step: StepNode, forecast: _Forecast, every_item: bool) -> Iterator[str]:
    kind = f"@{step.kind}"
    if step.sources:
        kind += f" after {', '.join(source.name for source in step.sources)}"
    line = f"{step.name} ({kind}): {counted(len(forecast.items), 'item')}"
    if _may_get_more_items(step):
        line += " known so far, more are made at run time"
        earlier = Counter(name.partition("[")[0] for name in job.outcomes.earlier)[step.name]
        if earlier:
            line += f" ({earlier:,} in earlier runs)"
    if forecast.reused:
        line += f"; {forecast.reused:,} carried over"
    yield line
    shown = forecast.items if every_item else forecast.items[:_LISTED]
    yield from (f"    {name}" for name in shown)
    if len(shown) < len(forecast.items):
        yield f"    and {len(forecast.items) - len(shown):,} more (-v lists them)"


def _may_get_more_items(step: StepNode) -> bool:
    if not step.grows:
        return False
    feeding = list(step.upstream)
    if step.kind == "rounds":
        feeding.append(step)
    return any(item.record.status == "pending" for each in feeding for item in each.items)


def _total_lines(job: Job, forecasts: dict[StepNode, _Forecast]) -> Iterator[str]:
    replayed = sum(forecast.replayed for forecast in forecasts.values())
    line = f"{counted(replayed, 'answer')} would replay"
    if uncertain := sum(forecast.uncertain for forecast in forecasts.values()):
        line += f", and {uncertain:,} more if their prompts and agents are as before"
    yield line
    usage = []
    unknown = 0
    for step, forecast in forecasts.items():
        usage += forecast.usage
        siblings = [
            summary.usage
            for name, summary in job.outcomes.earlier.items()
            if name.partition("[")[0] == step.name and summary.status in DONE
        ]
        if not siblings:
            unknown += forecast.without_history
            continue
        for index in range(forecast.without_history):
            usage += siblings[index % len(siblings)]
    if usage:
        yield f"estimate from the last run: {counted(len(usage), 'call')}, {spend_of(usage)}"
    if unknown:
        yield f"no estimate for {counted(unknown, 'item')} with no earlier run"
