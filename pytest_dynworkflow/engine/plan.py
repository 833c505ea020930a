"""What a run would do, from the journal alone. No step runs, and nothing is written."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_dynworkflow.engine.job import Job
from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.reports.totals import spend_of
from pytest_dynworkflow.workflow.graph import ItemNode, StepNode

_LISTED = 10


@dataclass
class _Forecast:
    items: list[str] = field(default_factory=list)
    replayed: int = 0
    uncertain: int = 0
    """Answers that hold, unless the workflow now asks something else."""
    usage: list[Usage] = field(default_factory=list)
    unknown: int = 0
    """Items with nothing to estimate from."""


def plan_lines(flow: Job, *, every_item: bool) -> Iterator[str]:
    forecasts = {stage: _Forecast() for stage in flow.graph.stages}
    waiting = deque(flow.graph.start())
    while waiting:
        node = waiting.popleft()
        picked = flow.picks(node)
        renewed = picked and flow.afresh.since(node.record.name)
        carried = not renewed and not node.blocker and flow.outcomes.carry(node)[0]
        if picked and not carried:
            flow.renew(node)
        if picked or (not carried and flow.selection.needs(node)):
            _add(forecasts[node.stage], flow, node, carried)
        if not carried:
            flow.mark(node, "not run", "")
        waiting += flow.graph.finish(node)
    for stage, forecast in forecasts.items():
        yield from _step_lines(flow, stage, forecast, every_item)
    yield from _total_lines(list(forecasts.values()), flow)


def _add(forecast: _Forecast, flow: Job, node: ItemNode, carried: bool) -> None:
    name = node.record.name
    forecast.items.append(name)
    earlier = flow.outcomes.earlier.get(name)
    fresh = flow.asks_afresh(node)
    holding, total = flow.memory.answers_holding(name, fresh) if earlier else (0, 0)
    if carried:
        forecast.replayed += holding
    elif earlier is None or (not holding and earlier.status not in ("passed", "rejected")):
        forecast.unknown += 1
    else:
        forecast.uncertain += holding
        forecast.usage += earlier.usage[: total - holding]


def _step_lines(flow: Job, stage: StepNode, forecast: _Forecast, every_item: bool) -> Iterator[str]:
    sources = ", ".join(source.name for source in stage.sources)
    line = f"{stage.name} (@{stage.kind}{f' after {sources}' if sources else ''}): "
    line += f"{len(forecast.items)} item{'' if len(forecast.items) == 1 else 's'}"
    feeding = [*stage.upstream, stage] if stage.kind == "rounds" else stage.upstream
    if stage.grows and any(not node.record.carried for s in feeding for node in s.nodes):
        steps = Counter(name.partition("[")[0] for name in flow.outcomes.earlier)
        last = f" ({steps[stage.name]} in earlier runs)" if steps[stage.name] else ""
        line += f" known so far, more are made at run time{last}"
    yield line
    shown = forecast.items if every_item else forecast.items[:_LISTED]
    yield from (f"    {name}" for name in shown)
    if len(shown) < len(forecast.items):
        yield f"    and {len(forecast.items) - len(shown)} more (-v lists them)"


def _total_lines(forecasts: list[_Forecast], flow: Job) -> Iterator[str]:
    replayed = sum(forecast.replayed for forecast in forecasts)
    line = f"{replayed} answer{'' if replayed == 1 else 's'} would replay"
    if uncertain := sum(forecast.uncertain for forecast in forecasts):
        line += f", and {uncertain} more if their prompts and agents are as before"
    yield line
    usage = [usage for forecast in forecasts for usage in forecast.usage]
    unknown = 0
    for stage, forecast in zip(flow.graph.stages, forecasts, strict=True):
        siblings = [
            kept.usage
            for name, kept in flow.outcomes.earlier.items()
            if name.partition("[")[0] == stage.name and kept.status in ("passed", "rejected")
        ]
        unknown += 0 if siblings else forecast.unknown
        for index in range(forecast.unknown if siblings else 0):
            usage += siblings[index % len(siblings)]
    if usage:
        calls = f"{len(usage)} call{'' if len(usage) == 1 else 's'}"
        yield f"estimate from the last run: {calls}, {spend_of(usage)}"
    if unknown:
        yield f"no estimate for {unknown} item{'' if unknown == 1 else 's'} with no earlier run"
