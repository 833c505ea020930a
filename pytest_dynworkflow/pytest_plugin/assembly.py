"""Makes runnable workflows of what was collected, and refuses bad input before any call."""

from __future__ import annotations

import dataclasses
import inspect
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_dynworkflow.agents.answers import answer_type
from pytest_dynworkflow.agents.prices import NO_PRICE_LIST, has_price_list
from pytest_dynworkflow.agents.probes.repeater import Repeater
from pytest_dynworkflow.agents.roster import (
    Roster,
    cost_is_known,
    describe,
    identity,
    tokens_are_known,
)
from pytest_dynworkflow.engine.job import Workflow
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import Gap, Run, StepRecord
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.call_sites import CallSites
from pytest_dynworkflow.pytest_plugin.collection import CollectedFile, CollectionPlugin
from pytest_dynworkflow.pytest_plugin.discovery import named_files
from pytest_dynworkflow.pytest_plugin.items import PLACEHOLDER, StepItem
from pytest_dynworkflow.pytest_plugin.project_root import path_in_project
from pytest_dynworkflow.pytest_plugin.selection import selections_for
from pytest_dynworkflow.pytest_plugin.source_text import read_source
from pytest_dynworkflow.pytest_plugin.unreached import hidden_steps, unreached_work
from pytest_dynworkflow.workers.xdist import is_remote
from pytest_dynworkflow.workflow.arguments import check_types
from pytest_dynworkflow.workflow.graph import Graph, StepNode
from pytest_dynworkflow.workflow.sources import gaps_of_helpers
from pytest_dynworkflow.workflow.steps import Step
from pytest_dynworkflow.workflow.values import to_json


def assemble(
    config: pytest.Config,
    collection: CollectionPlugin,
    settings: Settings,
    roster: Roster,
    survivors: set[str],
    doubtful_params: set[str],
) -> list[Workflow]:
    """Return each collected workflow with its graph, selection and agents. Raises SetupError."""
    named = named_files(config)
    modules = _local_modules(named.root, config.rootpath)
    beside = {path.parent for path in collection.files_with_steps}
    files = {collected.module.path for collected in collection.workflows}
    with_params = files | {path for path in modules if path.parent in beside}
    _check_params(config, collection, with_params, doubtful_params)
    _check_names(collection.workflows)
    own = files | _step_helpers(collection, modules, beside)
    own |= {roster.file, settings.baseline or named.root / options.USUAL_BASELINE}
    sources = sorted({path.resolve() for path in (*modules, *own)})
    code = digest(*map(read_source, sources), to_json(collection.run_context.params))
    own_files = [name for path in sorted(own) if (name := path_in_project(config, path))]
    repeater = Repeater(named.root, roster)
    shared_gaps = [*_unread_repository(collection), *unreached_work(config, collection)]
    helper_gaps = list(gaps_of_helpers([each.module.obj for each in collection.workflows]))
    workflows = []
    for collected in collection.workflows:
        graph = _graph(collected, collection.mask)
        agents = _agents(config, collected, roster, settings)
        nodeids = named.node_ids[collected.module.path]
        run = _run(config, collection, collected, settings, graph)
        listings = collected.listings
        run.add_source_notes(collected.sources)
        run.add_gaps([*helper_gaps, *hidden_steps(collected)])
        if _names_single_items(nodeids, graph):
            run.gaps.clear()  # what has no item was not asked for
            listings = []
        run.add_gaps(shared_gaps)
        selection, request = selections_for(
            config, settings, collected, graph, nodeids, survivors, run
        )
        run.agents = {role: describe(spec, with_version=False) for role, spec in agents.items()}
        played_by = digest(code, settings.agent or "", *map(identity, agents.values()))
        workflows.append(
            Workflow(run, graph, selection, request, listings, played_by, own_files, repeater)
        )
    return workflows


def _names_single_items(nodeids: list[str], graph: Graph) -> bool:
    """Return whether there are node ids, and each is that of one item of an `@each`."""
    starts = tuple(f"{step.name}[" for step in graph.steps if step.kind == "each")
    single = (id.startswith(starts) and not id.endswith(f"[{PLACEHOLDER}]") for id in nodeids)
    return bool(nodeids) and all(single)


def _unread_repository(collection: CollectionPlugin) -> Iterator[Gap]:
    if problem := collection.run_context.project.repository_problem:
        reason = "the files that only git knows of, since it will not read the repository"
        yield Gap("run", reason, f"Git says: {problem}")


def _check_names(workflows: list[CollectedFile]) -> None:
    first: dict[str, Path] = {}
    for path in (collected.module.path for collected in workflows):
        if first.setdefault(path.stem, path) != path:
            raise SetupError(
                f"{first[path.stem]} and {path} would write their reports to the same folder; "
                "rename one, or run them one after the other"
            )


def _check_params(
    config: pytest.Config, collection: CollectionPlugin, files: set[Path], doubtful: set[str]
) -> None:
    given = [name for name in options.assignments(config.option.wf_set) if name not in doubtful]
    if not given:
        return
    # A param() inside a step has not been called yet.
    late = [name for file in files for name in CallSites(file).first_arguments("param")]
    known = [*collection.run_context.params, *late]
    for name in given:
        if name not in known:
            valid = ", ".join(dict.fromkeys(known)) or "none"
            problem = f"--wf-set {name}: no such param(); this workflow has: {valid}"
            if config.getoption("lf", False):
                problem += ". To drop a setting of the last run, leave out --lf."
            raise SetupError(problem)


def _agents(
    config: pytest.Config, collected: CollectedFile, roster: Roster, settings: Settings
) -> dict[str, AgentSpec]:
    """Return the agent of each role that the file names, having checked them and its schemas."""
    if config.option.collectonly or not collected.fixtures & {"agent", "workspace"}:
        return {}
    sites = CallSites(collected.module.path)
    for line, schema in sites.schemas(vars(collected.module.obj)):
        try:
            answer_type(schema)
        except SetupError as error:
            raise SetupError(f"{collected.name}:{line}: {error}") from None
    roles = sites.first_arguments("agent")
    try:
        agents = roster.check(roles) if roles or "agent" in collected.fixtures else {}
    except SetupError:
        if not _may_never_call_here(config, collected, settings):
            raise
        agents = {}
    for spec in agents.values():
        if settings.max_cost is not None and not cost_is_known(spec):
            fix = 'give it a "model" whose price is known' if has_price_list() else NO_PRICE_LIST
            raise SetupError(
                f"--wf-max-cost cannot be kept: the cost of the agent {spec.name!r} is unknown. "
                f"Use --wf-max-calls, or {fix}."
            )
        if settings.max_tokens is not None and not tokens_are_known(spec):
            raise SetupError(
                f"--wf-max-tokens cannot be kept: the agent {spec.name!r} reports no tokens. "
                "Use --wf-max-calls."
            )
    return agents


def _may_never_call_here(
    config: pytest.Config, collected: CollectedFile, settings: Settings
) -> bool:
    """Return whether no agent may be needed on this machine, so that a missing one is no error."""
    if settings.workers and all(map(is_remote, config.option.tx)):
        return True
    marks = ({mark.name for mark in item.iter_markers()} for item in collected.users)
    return all(names & {"skip", "skipif"} for names in marks)


def _graph(collected: CollectedFile, mask: Mask) -> Graph:
    nodes: dict[Step, StepNode] = {}
    definitions = {definition.step: definition for definition in collected.definitions.values()}

    def node_of(step: Step) -> StepNode:
        if step not in definitions:
            raise SetupError(
                f"{collected.name}: the step {step.function.__name__} is a source, but this file "
                "does not define it, or defines that name twice"
            )
        if step not in nodes:
            definition = definitions[step]
            source = node_of(step.source) if isinstance(step.source, Step) else None
            needs = {name: node_of(needed) for name, needed in step.needs.items()}
            nodes[step] = StepNode(
                definition.name, step.kind, definition.doc, definition.variants, source, needs
            )
            nodes[step].rounds = step.rounds
        return nodes[step]

    for step, definition in definitions.items():
        if step.source == [] and not (collected.sources.changed_only or collected.sources.gaps):
            raise SetupError(
                f"{collected.name}: the source of step {definition.name} is empty, so there is "
                "nothing to do; check its filters"
            )
        check_types(step)
        node_of(step)
    graph = Graph(collected.module.nodeid, list(nodes.values()), mask)
    tests: dict[str, StepNode] = {}
    for item in collected.items:
        name = item.nodeid.partition("::")[2]
        if not isinstance(item, StepItem):
            step_name = name.partition("[")[0]
            graph.add(
                tests.setdefault(step_name, StepNode(step_name, "test")), name, value=_params(item)
            )
        elif not item.definition.grows:
            graph.add(nodes[item.definition.step], name, item.item_id, item.variant, item.value)
    graph.steps += tests.values()
    return graph


def _params(item: pytest.Item) -> str | None:
    """Return those of a plain test's parameters that may name its own files, as JSON."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    named = {k: os.fspath(v) for k, v in params.items() if isinstance(v, str | os.PathLike)}
    return json.dumps(named) if named else None


def _run(
    config: pytest.Config,
    collection: CollectionPlugin,
    collected: CollectedFile,
    settings: Settings,
    graph: Graph,
) -> Run:
    started = time.time()
    return Run(
        id=f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(started))}-{os.urandom(3).hex()}",
        workflow=collected.name,
        root=str(collection.run_context.root),
        started=started,
        command=["pytest", *map(str, config.invocation_params.args)],
        rerun_options=options.repeatable(config),
        rerun_path=os.path.relpath(collected.module.path, config.invocation_params.dir),
        workers=max(1, settings.workers),
        settings=json.loads(to_json(dataclasses.asdict(settings))),
        params=json.loads(to_json(collection.run_context.params)),
        steps=[
            StepRecord(node.name, node.kind, [s.name for s in node.sources], node.doc)
            for node in graph.steps
        ],
    )


def _local_modules(root: Path, rootdir: Path) -> list[Path]:
    """Return the files of the project's imported modules, also where a link leads to rootdir."""
    prefixes = tuple(f"{folder}{os.sep}" for folder in (root, rootdir))
    return [Path(file) for file in _module_files() if file.startswith(prefixes)]


def _module_files() -> Iterator[str]:
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and "site-packages" not in file:
            yield file


def _step_helpers(
    collection: CollectionPlugin, modules: list[Path], beside: set[Path]
) -> set[Path]:
    """Return the project's modules that define steps, or that help to from beside a workflow.

    Any other module is application code, wherever it lies.
    """
    defining = {
        Path(inspect.unwrap(definition.step.function).__code__.co_filename)
        for collected in collection.workflows
        for definition in collected.definitions.values()
    }
    return {
        path
        for path in modules
        if path in defining
        or (path.parent in beside and b"pytest_dynworkflow" in read_source(path))
    }
