"""Turns -k, -m, --deselect and node ids into a workflow's selection."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Callable

import pytest

from pytest_dynworkflow.engine.selection import Selection
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.pytest_plugin.collection import CollectedFile
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.items import PLACEHOLDER, StepDefinition
from pytest_dynworkflow.workflow.graph import Graph, ItemNode, StepNode


def selection_for(
    config: pytest.Config,
    settings: Settings,
    collected: CollectedFile,
    graph: Graph,
    nodeids: list[str],
    survivors: set[str],
    run: Run,
) -> Selection:
    """`survivors` are the node ids that pytest and its plugins left in the collection.

    `run` is marked as a selection once something is left out: a filter in addopts may never do so.
    """
    option = config.option
    prefixes = tuple(option.deselect or ())
    expression = f"{option.keyword} {option.markexpr}".strip()
    dropped = any(item.nodeid not in survivors for item in collected.items)
    narrowing = _narrowing(config, settings)
    description = _description(config, nodeids, dropped, narrowing)
    run.selection = description if nodeids or dropped else shlex.join(narrowing)
    run.changed_only = collected.changed_only
    selection = Selection(shard=settings.shard)
    deselects = any(prefix.startswith(collected.module.nodeid) for prefix in prefixes)
    # Only the names of items that are made at run time can still matter.
    may_drop = (option.keyword or deselects) and any(stage.grows for stage in graph.stages)
    if not (nodeids or dropped or may_drop):
        return selection
    nodeids = [nodeid.removesuffix(f"[{PLACEHOLDER}]") for nodeid in nodeids]
    passes_filters = pytest_internals.keeps_passing_filters(config)
    # With `not`, what does not match was left out on purpose, and must cost nothing.
    leaves_out = not expression or bool(re.search(r"(?<![\w.-])not(?![\w.-])", expression))

    @functools.cache
    def passes(node: ItemNode) -> bool:
        if not node.stage.grows:
            return node.record.nodeid in survivors
        definition = collected.definitions[node.stage.name]
        if not expression:
            return definition.items[node.variant].nodeid in survivors
        return passes_filters(definition.made_later(node.id, node.variant))

    def matches(node: ItemNode) -> bool:
        return passes(node) and (not nodeids or any(_covers(n, node.record.name) for n in nodeids))

    def excludes(node: ItemNode) -> bool:
        excluded = node.record.nodeid.startswith(prefixes) or (leaves_out and not passes(node))
        if excluded:
            run.selection = description
        return excluded

    selection.matches, selection.excludes = matches, excludes
    if nodeids:
        for nodeid in nodeids:
            _seek(selection, graph, collected, nodeid)
    elif not leaves_out:
        definitions = collected.definitions.values()
        matched = {d.name for d in definitions if any(i.nodeid in survivors for i in d.items)}
        for stage in graph.stages:
            if stage.name in matched:
                selection.needed_steps |= {earlier.name for earlier in stage.upstream} - matched
            elif stage.kind == "rounds":
                _seek_rounds(selection, stage, collected.definitions[stage.name], passes_filters)
    return selection


def _seek_rounds(
    selection: Selection,
    stage: StepNode,
    definition: StepDefinition,
    passes: Callable[[pytest.Item], bool],
) -> None:
    """A round that matches exists only after those before it."""
    for variant in range(len(stage.variants)):
        items = [definition.made_later(str(n), variant) for n in range(1, stage.rounds + 1)]
        last = max((n for n, item in enumerate(items, 1) if passes(item)), default=0)
        selection.needed_items.update(item.name for item in items[:last])
        selection.needed_steps.update(earlier.name for earlier in stage.upstream if last)


def _covers(nodeid: str, name: str) -> bool:
    return name == nodeid or name.startswith((f"{nodeid}[", f"{nodeid}::"))


def _seek(selection: Selection, graph: Graph, collected: CollectedFile, nodeid: str) -> None:
    step = nodeid.partition("[")[0]
    stage = next((stage for stage in graph.stages if stage.name == step), None)
    if stage is not None and stage.grows and step != nodeid:
        selection.sought[nodeid] = stage
    elif stage is not None and (step == nodeid or nodeid in graph.records):
        selection.needed_steps |= {earlier.name for earlier in stage.upstream}
    elif not any(_covers(nodeid, name) for name in graph.records):
        steps = ", ".join(stage.name for stage in graph.stages)
        raise SetupError(
            f"not found: {collected.name}::{nodeid}. Its steps are {steps}; "
            "--collect-only -q lists the items."
        )


def _narrowing(config: pytest.Config, settings: Settings) -> list[str]:
    """The options that always make a run a selection."""
    words = ["--lf"] if settings.last_failed else []
    words += ["--wf-since", config.option.wf_since] if config.option.wf_since else []
    return words + (["--wf-shard", config.option.wf_shard] if settings.shard else [])


def _description(
    config: pytest.Config, nodeids: list[str], dropped: bool, narrowing: list[str]
) -> str:
    option = config.option
    words = [*nodeids]
    words += ["-k", option.keyword] if option.keyword else []
    words += ["-m", option.markexpr] if option.markexpr else []
    words += [word for prefix in option.deselect or () for word in ("--deselect", prefix)]
    by_plugin = " (narrowed by a plugin)" if dropped and not words else ""
    return f"{shlex.join([*words, *narrowing])}{by_plugin}".strip()
