"""What is said before the first item: the header, and `--wf-plan`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pytest

from pytest_dynworkflow.engine.job import Job, Workflow
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.backup import backup_of
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.calls import AgentInfo
from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.project.project import Project


def header_lines(
    config: pytest.Config, settings: Settings, runs: list[Run], why_not_fork: str | None
) -> Iterator[str]:
    agents = {role: info for run in runs for role, info in run.agents.items()}
    roles = defaultdict(list)
    for role, info in agents.items():
        roles[_label(info)].append(role)
    for label, names in roles.items():
        yield f"agent for {', '.join(names)}: {label}"
    for name, variables in {i.name: i.billing_variables for i in agents.values()}.items():
        if variables:
            yield (
                f"billing: {', '.join(variables)} makes {name} pay per use; "
                '"subscriptionOnly": true in agents.json withholds it'
            )
    if config.get_verbosity() < 0:
        return
    if runs[0].root != str(config.rootpath):
        yield f"project: {runs[0].root}"
    caps = [f"{settings.max_calls} calls"]
    if settings.max_tokens is not None:
        caps.append(f"{settings.max_tokens} tokens")
    if settings.max_cost is not None:
        caps.append(f"${settings.max_cost:g}")
    if settings.concurrency:
        caps.append(f"{settings.concurrency} at once")
    yield f"caps: {', '.join(caps)}"
    if settings.workers and not settings.plan:
        how = f"started by xdist ({why_not_fork})" if why_not_fork else "forked as items need them"
        yield f"workers: up to {settings.workers}, {how}"


def _label(info: AgentInfo) -> str:
    details = []
    if info.preset != info.name:
        details.append(info.preset)
    if info.no_model:
        details.append("no model")
    elif info.model:
        details.append(info.model)
    return f"{info.name} ({', '.join(details)})" if details else info.name


def show_plan(
    config: pytest.Config, settings: Settings, project: Project, found: list[Workflow], mask: Mask
) -> None:
    from pytest_dynworkflow.engine.plan import plan_lines

    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is None:
        return
    backup = backup_of(project.root, settings.journal, settings.cache)
    journal = Journal.open(settings.journal, backup=backup, mask=mask, read_only=True)
    try:
        for workflow in found:
            job = Job(workflow, settings, project, journal, mask)
            terminal.write_sep("-", f"plan for {job.run.workflow}")
            for name, value in job.run.params.items():
                terminal.write_line(mask(f"{name} = {value!r}"))
            for line in plan_lines(job, every_item=config.get_verbosity() > 0):
                terminal.write_line(mask(line))
    finally:
        journal.close()
