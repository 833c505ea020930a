"""Collects the named workflow files. The controller and xdist's workers both do."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.pytest_plugin import fixtures, options
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.discovery import FIXTURES, NamedFiles
from pytest_dynworkflow.pytest_plugin.items import StepDefinition, StepItem
from pytest_dynworkflow.pytest_plugin.misspellings import check_wf_set
from pytest_dynworkflow.workflow.reads import Reads
from pytest_dynworkflow.workflow.run_context import current_run_context
from pytest_dynworkflow.workflow.steps import step_of


@dataclass
class CollectedFile:
    """One named file."""

    module: pytest.Module
    name: str
    """Its path from the project root."""
    definitions: dict[str, StepDefinition] = field(default_factory=dict)
    items: list[pytest.Item] = field(default_factory=list)
    """All of them, before any selection."""
    users: list[pytest.Item] = field(default_factory=list)
    """Those that use a fixture of ours."""
    fixtures: set[str] = field(default_factory=set)
    """Those of ours that its items use."""
    left_out: dict[str, str] = field(default_factory=dict)
    changed_only: bool = False

    @property
    def is_workflow(self) -> bool:
        return bool(self.definitions or self.fixtures)


class CollectionPlugin:
    def __init__(self, config: pytest.Config, targets: NamedFiles) -> None:
        self._config = config
        self._targets = targets
        self.files: dict[Path, CollectedFile] = {}
        self.reads = Reads(targets.root)
        """What importing them read, such as a prompt kept in a file."""
        self._items: dict[str, pytest.Item] = {}
        self.run_context = scope = current_run_context()
        scope.settings = options.assignments(
            [*options.ini(config, "wf_set"), *config.option.wf_set]
        )
        scope.since = config.option.wf_since
        scope.outputs = options.outputs(config)
        # pytest cannot find an item that is made at run time, so the controller does the choosing.
        config.args[:] = dict.fromkeys(
            argument.partition("::")[0]
            if targets.path_of(argument) in targets.with_steps
            else argument
            for argument in config.args
        )
        pytest_internals.stop_filtering_files_by_last_failed(config)

    @property
    def workflows(self) -> list[CollectedFile]:
        return [collected for collected in self.files.values() if collected.is_workflow]

    @property
    def items(self) -> Iterable[pytest.Item]:
        return self._items.values()

    def item(self, nodeid: str, step: str, id: str | None, variant: int) -> pytest.Item | None:
        if nodeid in self._items:
            return self._items[nodeid]
        for collected in self.files.values():
            if nodeid.startswith(f"{collected.module.nodeid}::") and step in collected.definitions:
                return collected.definitions[step].made_later(id, variant)
        return None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Any:
        """A workflow in a named folder need not be called test_*.py."""
        if file_path not in self._targets.with_steps or parent.session.isinitpath(file_path):
            return None
        if self._targets.is_test_file(file_path):
            return None
        return parent.ihook.pytest_pycollect_makemodule(module_path=file_path, parent=parent)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> Generator[None, pytest.Module, pytest.Module]:
        module = yield
        if module_path in self._targets.candidates:
            name = self._targets.in_project(module_path) or module_path.name
            if not module_path.is_relative_to(self._config.rootpath):
                # pytest gives a file outside its rootdir an empty node id.
                module = pytest_internals.module_called(name, parent, module_path)
            self.files.setdefault(module_path, CollectedFile(module, name))
        return module

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """With --doctest-modules a file has two collectors, and either may import it."""
        collected, scope = self.files.get(collector.path), self.run_context
        if collected is None or not isinstance(collector, pytest.Module):
            return (yield)
        if type(collector) is type(collected.module) and collector is not collected.module:
            collected = self.files[collector.path] = CollectedFile(collector, collected.name)
        scope.in_workflow, scope.changed_only, scope.left_out = True, False, collected.left_out
        try:
            with self.reads:
                return (yield)
        finally:
            collected.changed_only |= scope.changed_only
            scope.in_workflow, scope.left_out = False, {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: Any
    ) -> list[StepItem] | None:
        step, collected = step_of(obj), self.files.get(collector.path)
        if step is None or collected is None:
            return None
        if collector is not collected.module:
            raise WorkflowError(f"step {name} is inside a class; move it to the top of the file")
        # A test file imports steps to test them, not to run them.
        if obj.__module__ != collector.obj.__name__ and self._targets.is_test_file(collector.path):
            return []
        if any(definition.step is step for definition in collected.definitions.values()):
            return []
        definition = collected.definitions[name] = StepDefinition(collected.module, name, obj, step)
        return definition.collect()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item
        collected = self.files.get(item.path)
        if collected is not None and item.getparent(pytest.Module) is collected.module:
            collected.items.append(item)
            modules = functools.partial(pytest_internals.fixture_modules, item)
            if used := {name for name in FIXTURES if fixtures.__name__ in modules(name)}:
                collected.users.append(item)
                collected.fixtures |= used

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        check_wf_set(options.assignments(options.ini(self._config, "wf_set")), self.run_context)

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[object]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if isinstance(node, pytest.Collector) and isinstance(error, WorkflowError):
            raise pytest.UsageError(f"{node.nodeid}: {error}")
