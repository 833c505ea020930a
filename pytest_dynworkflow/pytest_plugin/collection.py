"""Collects the files that may be workflows, and so finds out which of them are."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.run import SourceNotes
from pytest_dynworkflow.model.secrets import Mask, secret_variables
from pytest_dynworkflow.pytest_plugin import fixtures, options
from pytest_dynworkflow.pytest_plugin.call_sites import CallSites
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.discovery import FIXTURE_NAMES, NamedFiles, named_files
from pytest_dynworkflow.pytest_plugin.items import StepDefinition, StepItem
from pytest_dynworkflow.pytest_plugin.misspellings import check_wf_set
from pytest_dynworkflow.pytest_plugin.project_root import argument_path, path_in_project
from pytest_dynworkflow.pytest_plugin.source_text import PACKAGE, read_source
from pytest_dynworkflow.workflow.ids import RepeatCounter
from pytest_dynworkflow.workflow.run_context import FileListing, current_run_context
from pytest_dynworkflow.workflow.steps import step_of


@dataclass
class CollectedFile:
    """A file that may be a workflow, and what collection found in it."""

    module: pytest.Module
    name: str
    """Its path from the project root."""
    definitions: dict[str, StepDefinition] = field(default_factory=dict)
    items: list[pytest.Item] = field(default_factory=list)
    """All of its items, before any selection."""
    users: list[pytest.Item] = field(default_factory=list)
    """The items that use a fixture of ours."""
    fixtures: set[str] = field(default_factory=set)
    """The fixtures of ours that its items use."""
    sources: SourceNotes = field(default_factory=SourceNotes)
    """The notes of the `files()` and `changes()` calls that importing it made."""
    listings: list[FileListing] = field(default_factory=list)

    @property
    def is_workflow(self) -> bool:
        return bool(self.definitions or self.fixtures)

    @functools.cached_property
    def runs_steps(self) -> bool:
        """Whether the file has steps to run. It must have been imported."""
        return has_steps_to_run(self.module)


def has_steps_to_run(module: pytest.Module) -> bool:
    """Return whether an imported file defines steps, or imports some in order to run them."""
    if _defines_steps(module.obj):
        return True
    named = named_files(module.config)
    path = module.path
    if named.is_test_file(path) or path.name == "__init__.py":
        return False
    imported = {name: step for name, obj in vars(module.obj).items() if (step := step_of(obj))}
    if path in named.named_directly:
        if imported and PACKAGE in read_source(path):
            return True
    else:
        # A step from the same folder runs in the file that defines it.
        folder = path.parent.resolve()
        imported = {
            name: step
            for name, step in imported.items()
            if step.defined_in.parent.resolve() != folder
        }
    # A file that uses every step that it imports is a helper or a script.
    return bool(imported) and not imported.keys() <= CallSites(path).used_names()


def _defines_steps(module: types.ModuleType) -> bool:
    members = list(vars(module).values())
    # A step in a class counts, so that collection goes on to refuse it.
    for cls in [member for member in members if issubclass(type(member), type)]:
        members += vars(cls).values()
    return any(step.is_defined_in(module) for step in filter(None, map(step_of, members)))


class CollectionPlugin:
    """The plugin that turns steps into items. The controller and xdist's workers each have one."""

    def __init__(self, config: pytest.Config, named: NamedFiles) -> None:
        self._config = config
        self._named = named
        self._items: dict[str, pytest.Item] = {}
        self.files: dict[Path, CollectedFile] = {}
        self._has_ordinary_tests = False
        self.imported_files: set[Path] = set()
        self.run_context = current_run_context()
        self.run_context.settings = options.assignments(
            [*options.ini(config, "wf_set"), *config.option.wf_set]
        )
        self.run_context.since = config.option.wf_since
        self.run_context.outputs = options.output_paths(config)
        self._remove_node_ids_from_arguments()
        pytest_internals.stop_filtering_files_by_last_failed(config)

    @property
    def workflows(self) -> list[CollectedFile]:
        return [collected for collected in self.files.values() if collected.is_workflow]

    @property
    def files_with_steps(self) -> set[Path]:
        return {path for path, collected in self.files.items() if collected.definitions}

    @property
    def is_test_suite(self) -> bool:
        """Whether there are no steps, and there are tests that use none of our fixtures."""
        return self._has_ordinary_tests and not self.files_with_steps

    @property
    def items(self) -> Iterable[pytest.Item]:
        return self._items.values()

    @functools.cached_property
    def mask(self) -> Mask:
        """The run's secrets. They are all known once collection has ended."""
        from pytest_dynworkflow.pytest_plugin.secret_sources import find_secrets

        return find_secrets(self._config, self.run_context.project)

    def item(self, nodeid: str, step: str, id: str | None, variant: int) -> pytest.Item | None:
        """Return a collected item, or make one of a step. Return None if neither is known."""
        if nodeid in self._items:
            return self._items[nodeid]
        for collected in self.files.values():
            if nodeid.startswith(f"{collected.module.nodeid}::") and step in collected.definitions:
                return collected.definitions[step].made_later(id, variant)
        return None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Any:
        """Collect a file in a named folder that may have steps, whatever it is called."""
        if file_path not in self._named.may_have_steps or parent.session.isinitpath(file_path):
            return None
        if self._named.is_test_file(file_path):
            return None
        return parent.ihook.pytest_pycollect_makemodule(module_path=file_path, parent=parent)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> Generator[None, pytest.Module, pytest.Module]:
        module = yield
        if module_path in self._named.candidates:
            name = path_in_project(self._config, module_path) or module_path.name
            if not module_path.is_relative_to(self._config.rootpath):
                # pytest gives a file outside its rootdir an empty node id.
                module = pytest_internals.module_with_node_id(name, parent, module_path)
            self.files.setdefault(module_path, CollectedFile(module, name))
        return module

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        collected = self.files.get(collector.path)
        if collected is None:
            return (yield)
        # With --doctest-modules a file has two kinds of Module, and either may import it.
        if isinstance(collector, pytest.Module):
            if type(collector) is type(collected.module) and collector is not collected.module:
                collected = CollectedFile(collector, collected.name)
                self.files[collector.path] = collected
            report = yield from self._watch_import(collected)
            if report.passed:
                self.imported_files.add(collector.path)
        else:
            report = yield
        if report.passed and (node_ids := self._node_ids_to_apply(collected)):
            report.result = [node for node in report.result if _is_selected(node, node_ids)]
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: Any
    ) -> list[StepItem] | None:
        collected = self.files.get(collector.path)
        if collected is None:
            return None
        step = step_of(obj)
        if not collected.runs_steps:
            if step is None and self._named.is_collected_anyway(collector.path):
                return None
            return []

        fixtures.override_other_plugins(self._config)
        if step is None:
            return None
        if collector is not collected.module:
            raise WorkflowError(f"step {name} is inside a class; move it to the top of the file")
        # A test file imports steps to test them, not to run them.
        if not step.is_defined_in(collector.obj) and self._named.is_test_file(collector.path):
            return []
        if any(definition.step is step for definition in collected.definitions.values()):
            return []
        definition = StepDefinition(collected.module, name, obj, step)
        collected.definitions[name] = definition
        self._add_new_secrets()
        return definition.collect(self.mask)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None]:
        """Keep secrets out of the ids that pytest makes of parameters."""
        yield
        if metafunc.definition.path in self.files:
            pytest_internals.rewrite_ids(metafunc, self._without_secrets)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item
        collected = self.files.get(item.path)
        if collected is None or item.getparent(pytest.Module) is not collected.module:
            self._has_ordinary_tests = True
            return
        collected.items.append(item)
        used = {
            name
            for name in FIXTURE_NAMES
            if fixtures.__name__ in pytest_internals.fixture_modules(item, name)
        }
        if used:
            collected.users.append(item)
            collected.fixtures |= used
        else:
            self._has_ordinary_tests = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session) -> None:
        self._share_listings_of_helpers()
        if self.workflows:
            self._add_new_secrets()
        if not session.testsfailed:
            self._check_node_ids()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        if self.workflows:
            settings = options.assignments(options.ini(self._config, "wf_set"))
            check_wf_set(settings, self.run_context)

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[object]) -> None:
        if not isinstance(node, pytest.Collector) or call.excinfo is None:
            return
        if isinstance(call.excinfo.value, WorkflowError):
            raise pytest.UsageError(f"{node.nodeid}: {call.excinfo.value}")

    def _add_new_secrets(self) -> None:
        """Take in the secrets that importing a file has put into the environment."""
        self.mask.add(secret_variables(os.environ))

    def _without_secrets(self, ids: list[str]) -> list[str]:
        """Return the ids masked. Those that would then read alike are numbered."""
        self._add_new_secrets()
        mask = self.mask
        repeats = RepeatCounter()
        return [id if mask(id) == id else repeats.unique(mask(id)) for id in ids]

    def _remove_node_ids_from_arguments(self) -> None:
        """Have pytest collect whole files, as it cannot find an item that is made at run time."""
        arguments = []
        for argument in self._config.args:
            if argument_path(self._config, argument) in self._named.may_have_steps:
                argument = argument.partition("::")[0]
            arguments.append(argument)
        self._config.args[:] = dict.fromkeys(arguments)

    def _node_ids_to_apply(self, collected: CollectedFile) -> list[str]:
        """Return the node ids that were removed for a file that turned out to have no steps."""
        path = collected.module.path
        if path not in self._named.may_have_steps or collected.definitions:
            return []
        return self._named.node_ids[path]

    def _watch_import(
        self, collected: CollectedFile
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Record what the file lists while pytest imports it."""
        context = self.run_context
        context.in_workflow = True
        context.sources = collected.sources
        context.listings = collected.listings
        try:
            return (yield)
        finally:
            context.in_workflow = False
            context.sources = SourceNotes()
            context.listings = []

    def _share_listings_of_helpers(self) -> None:
        """Count a helper module's `files()` calls for the workflows beside it.

        pytest may have imported the helper before they did, and it runs only once.
        """
        for path, helper in self.files.items():
            if helper.is_workflow or self._named.is_collected_anyway(path):
                continue
            for workflow in self.workflows:
                if workflow.module.path.parent == path.parent:
                    workflow.sources.include(helper.sources)
                    workflow.listings += helper.listings

    def _check_node_ids(self) -> None:
        """Refuse a node id that matches nothing, as pytest would have."""
        for path, collected in self.files.items():
            for node_id in self._node_ids_to_apply(collected):
                in_file = (item for item in self.items if item.path == path)
                if not any(_is_selected(item, [node_id]) for item in in_file):
                    raise pytest.UsageError(f"not found: {path}::{node_id}")


def _is_selected(node: pytest.Item | pytest.Collector, node_ids: list[str]) -> bool:
    """Return whether one of the node ids names this node, what holds it, or what it holds."""
    name = node.nodeid.partition("::")[2]
    for node_id in node_ids:
        if name == node_id or name.startswith((f"{node_id}[", f"{node_id}::")):
            return True
        if isinstance(node, pytest.Collector) and node_id.startswith(f"{name}::"):
            return True
    return False
