"""Turns -k, -m, --deselect and node ids into a workflow's selection.

Filters from addopts, a conftest.py or a plugin decide what runs as well. But only those that are
typed on the command line narrow what was asked for.
"""

from __future__ import annotations

import argparse
import functools
import os
import re
import shlex
from collections.abc import Callable, Iterator

import pytest

from pytest_dynworkflow.engine.selection import Selection
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import Gap, Run
from pytest_dynworkflow.pytest_plugin.collection import CollectedFile
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.discovery import typed_options
from pytest_dynworkflow.pytest_plugin.items import PLACEHOLDER, StepDefinition
from pytest_dynworkflow.workflow.graph import Graph, ItemNode, StepNode


def selections_for(
    config: pytest.Config,
    settings: Settings,
    collected: CollectedFile,
    graph: Graph,
    nodeids: list[str],
    survivors: set[str],
    run: Run,
) -> tuple[Selection, Selection]:
    """Return the selection that runs, and the one that was typed, which `run` is told of.

    `survivors` are the node ids that pytest and its plugins left in the collection.
    """
    selection = _selection(config, config.option, settings, collected, graph, nodeids, survivors)
    request = selection
    option = config.option
    dropped = any(item.nodeid not in survivors for item in collected.items)
    if dropped or option.keyword or option.deselect:
        option = typed_options(config)
        asked = {item.nodeid for item in typed_selection(config, collected.items)}
        dropped = len(asked) < len(collected.items)
        request = _selection(config, option, settings, collected, graph, nodeids, asked)
    narrowing = _narrowing(config, settings)
    request.description = shlex.join([*nodeids, *_filters(option), *narrowing])
    run.selection = shlex.join(narrowing)
    if nodeids or dropped:
        run.selection = request.description
    run.add_gaps(_narrowed_by_addopts(config))
    return selection, request


def typed_selection(config: pytest.Config, items: list[pytest.Item]) -> list[pytest.Item]:
    """Return the items that the command line's own -k, -m and --deselect leave."""
    typed = typed_options(config)
    prefixes = tuple(typed.deselect or ())
    passing = pytest_internals.passing_filters(config, typed, items)
    return [item for item in passing if not item.nodeid.startswith(prefixes)]


def _selection(
    config: pytest.Config,
    option: argparse.Namespace,
    settings: Settings,
    collected: CollectedFile,
    graph: Graph,
    nodeids: list[str],
    survivors: set[str],
) -> Selection:
    prefixes = tuple(option.deselect or ())
    expression = f"{option.keyword} {option.markexpr}".strip()
    dropped = any(item.nodeid not in survivors for item in collected.items)
    selection = Selection(shard=settings.shard)
    deselects = any(prefix.startswith(collected.module.nodeid) for prefix in prefixes)
    # Only the names of items that are made at run time can still matter.
    may_drop = (option.keyword or deselects) and any(step.grows for step in graph.steps)
    if not (nodeids or dropped or may_drop):
        return selection
    nodeids = [nodeid.removesuffix(f"[{PLACEHOLDER}]") for nodeid in nodeids]
    # With `not`, what does not match was left out on purpose, and must cost nothing.
    leaves_out = not expression or bool(re.search(r"(?<![\w.-])not(?![\w.-])", expression))

    def passes_filters(item: pytest.Item) -> bool:
        return bool(pytest_internals.passing_filters(config, option, [item]))

    @functools.cache
    def passes(node: ItemNode) -> bool:
        if not node.step.grows:
            return node.record.nodeid in survivors
        definition = collected.definitions[node.step.name]
        if not expression:
            return definition.items[node.variant].nodeid in survivors
        return passes_filters(definition.made_later(node.id, node.variant))

    def matches(node: ItemNode) -> bool:
        return passes(node) and (not nodeids or any(_covers(n, node.record.name) for n in nodeids))

    def excludes(node: ItemNode) -> bool:
        return node.record.nodeid.startswith(prefixes) or (leaves_out and not passes(node))

    selection.matches = matches
    selection.excludes = excludes
    if nodeids:
        for nodeid in nodeids:
            _seek(selection, graph, collected, nodeid)
    elif not leaves_out:
        definitions = collected.definitions.values()
        matched = {d.name for d in definitions if any(i.nodeid in survivors for i in d.items)}
        for step in graph.steps:
            if step.name in matched:
                selection.needed_steps |= {earlier.name for earlier in step.upstream} - matched
            elif step.kind == "rounds":
                _seek_rounds(selection, step, collected.definitions[step.name], passes_filters)
    return selection


def _seek_rounds(
    selection: Selection,
    step: StepNode,
    definition: StepDefinition,
    passes: Callable[[pytest.Item], bool],
) -> None:
    """Note the rounds up to the last one that matches, since each needs those before it."""
    for variant in range(len(step.variants)):
        items = [definition.made_later(str(n), variant) for n in range(1, step.rounds + 1)]
        last = max((n for n, item in enumerate(items, 1) if passes(item)), default=0)
        selection.needed_items.update(item.name for item in items[:last])
        selection.needed_steps.update(earlier.name for earlier in step.upstream if last)


def _covers(nodeid: str, name: str) -> bool:
    return name == nodeid or name.startswith((f"{nodeid}[", f"{nodeid}::"))


def _seek(selection: Selection, graph: Graph, collected: CollectedFile, nodeid: str) -> None:
    """Note what must run so that the item with this node id is reached."""
    name = nodeid.partition("[")[0]
    step = next((step for step in graph.steps if step.name == name), None)
    if step is not None and step.grows and name != nodeid:
        selection.sought[nodeid] = step
    elif step is not None and (name == nodeid or nodeid in graph.records):
        selection.needed_steps |= {earlier.name for earlier in step.upstream}
    elif not any(_covers(nodeid, name) for name in graph.records):
        steps = ", ".join(step.name for step in graph.steps)
        raise SetupError(
            f"not found: {collected.name}::{nodeid}. Its steps are {steps}; "
            "--collect-only -q lists the items."
        )


def _narrowing(config: pytest.Config, settings: Settings) -> list[str]:
    """Return the options that always make a run a selection."""
    words = []
    if settings.last_failed:
        words.append("--lf")
    if config.option.wf_since:
        words += "--wf-since", config.option.wf_since
    if settings.shard:
        words += "--wf-shard", config.option.wf_shard
    return words


def _narrowed_by_addopts(config: pytest.Config) -> Iterator[Gap]:
    """Yield a gap for each option of ours that narrows the run, and that nobody typed."""
    if not config.option.wf_since and not config.option.wf_shard:
        return
    addopts = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    given = pytest_internals.parse_options(config, addopts)
    for name, flag in {"wf_since": "--wf-since", "wf_shard": "--wf-shard"}.items():
        if getattr(given, name) and not getattr(typed_options(config), name):
            advice = "Only a selection typed on the command line narrows a run. Type it there."
            yield Gap("run", f"what the {flag} in addopts leaves out", advice)


def _filters(option: argparse.Namespace) -> list[str]:
    words: list[str] = []
    if option.keyword:
        words += "-k", option.keyword
    if option.markexpr:
        words += "-m", option.markexpr
    for prefix in option.deselect or ():
        words += "--deselect", prefix
    return words
