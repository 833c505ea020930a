"""Makes pytest items of steps, at collection and while the workflow runs."""

from __future__ import annotations

import functools
import inspect
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_dynworkflow.model.errors import ItemError, Rejected, SetupError
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.pytest_plugin import fixtures
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.fixtures import CONTEXT
from pytest_dynworkflow.workflow.arguments import NOT_LISTED, arguments_for
from pytest_dynworkflow.workflow.ids import RepeatCounter, item_id, listed_ids
from pytest_dynworkflow.workflow.results import History
from pytest_dynworkflow.workflow.run_context import STEP_ATTRIBUTE
from pytest_dynworkflow.workflow.steps import Step
from pytest_dynworkflow.workflow.values import results_of, to_json

PLACEHOLDER = "*"
"""The id that stands, at collection, for the items that a step gets at run time."""
_PARAMETER_SET = type(pytest.param())


@dataclass(frozen=True, slots=True)
class _SourceEntry:
    """One value in the list of an `@each`, with the id and marks that `pytest.param` gave it."""

    value: object
    id: object = None
    marks: Sequence[pytest.Mark] = ()


class StepItem(pytest.Function):
    """The pytest item that runs a step once."""

    definition: StepDefinition
    item_id: str | None
    variant: int
    """Which of the step's own parametrizations it is."""
    value: str | None = None
    """Its value from the step's list, as JSON."""
    listed: object = NOT_LISTED
    """That value itself."""

    def setup(self) -> None:
        context = self.stash[CONTEXT]
        arguments = arguments_for(self.definition.step, context.assignment, self.listed)
        self.callspec.params.update(arguments)
        if not self.config.getoption("setupshow", False):
            if self.definition.takes_our_agent:
                from pytest_dynworkflow.fixtures.agent import Agent

                arguments["agent"] = Agent(context)
            pytest_internals.fill_in(self, arguments)
        super().setup()

    def runtest(self) -> None:
        __tracebackhide__ = True
        context = self.stash[CONTEXT]
        arguments = pytest_internals.function_arguments(self)
        try:
            context.results = results_of(self.obj(**arguments))
        except Rejected:
            if '"severity"' in (context.assignment.value or ""):  # spares the others the import
                from pytest_dynworkflow.fixtures.findings import FindingPlacer

                FindingPlacer(context, context.workspace).check_rejection()
            raise
        finally:
            histories = [each for each in arguments.values() if isinstance(each, History)]
            context.ends_loop = any(history.stopped for history in histories)

    @functools.cached_property
    def location(self) -> tuple[str, int | None, str]:
        return (*self.definition.templates[0].location[:2], self.name)

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        return (*self.definition.place, self.name)


class StepDefinition:
    """One step of one module. It makes the step's items from templates that pytest collected."""

    def __init__(
        self, module: pytest.Module, name: str, function: Callable[..., Any], step: Step
    ) -> None:
        self.name = name
        self.step = step
        self.doc = inspect.getdoc(function) or ""
        self.templates = _templates(module, name, function, step)
        self.variants = [template.callspec.id for template in self.templates]
        self.grows = isinstance(step.source, Step) or step.kind == "rounds"
        """Whether its items are made at run time."""
        self.items: list[StepItem] = []
        """The items known at collection. A step that grows has placeholders instead."""

    @functools.cached_property
    def place(self) -> tuple[os.PathLike[str] | str, int | None]:
        return self.templates[0].reportinfo()[:2]

    @functools.cached_property
    def takes_our_agent(self) -> bool:
        return pytest_internals.fixture_modules(self.templates[0], "agent") == [fixtures.__name__]

    def collect(self, mask: Mask) -> list[StepItem]:
        """Make the items that are known before anything runs."""
        if isinstance(self.step.source, list):
            self.items = self._listed_items(self.step.source, mask)
        else:
            id = PLACEHOLDER if self.grows else None
            self.items = [self._make(id, variant) for variant in range(len(self.templates))]
        return self.items

    def made_later(self, id: str | None, variant: int) -> StepItem:
        """Make an item after collection."""
        item = self._make(id, variant)
        if self.grows:
            # With the marks that a conftest.py gave the placeholder.
            item.own_markers = list(self.items[variant].own_markers)
            item.keywords.update((mark.name, mark) for mark in item.own_markers)
        return item

    def _listed_items(self, source: list[object], mask: Mask) -> list[StepItem]:
        entries = [self._unpack(entry) for entry in source]
        try:
            texts = [to_json(entry.value) for entry in entries]
        except ItemError as error:
            raise SetupError(f"the source of step {self.name}: {error}") from None
        items = []
        repeats = RepeatCounter()
        for entry, text, id in zip(entries, texts, listed_ids(texts, mask), strict=True):
            if isinstance(entry.id, str):
                id = item_id(json.dumps(entry.id), mask)
            id = repeats.unique(id)
            for variant in range(len(self.templates)):
                item = self._make(id, variant, entry.value, entry.marks)
                item.value = text
                item.listed = entry.value
                items.append(item)
        return items

    def _unpack(self, entry: object) -> _SourceEntry:
        if not isinstance(entry, _PARAMETER_SET):
            return _SourceEntry(entry)
        if len(entry.values) != 1:
            raise SetupError(
                f"the source of step {self.name}: pytest.param takes one value here; "
                "put several in a tuple"
            )
        marks = [m.mark if isinstance(m, pytest.MarkDecorator) else m for m in entry.marks]
        return _SourceEntry(entry.values[0], entry.id, marks)

    def _make(
        self, id: str | None, variant: int, value: object = None, marks: Iterable[pytest.Mark] = ()
    ) -> StepItem:
        ids = [part for part in (id, self.variants[variant]) if part]
        params = {}
        if self.step.argument:
            params[self.step.argument] = value
        item: StepItem = pytest_internals.item_from_template(
            StepItem, self.templates[variant], ids, params, marks
        )
        item.definition = self
        item.item_id = id
        item.variant = variant
        return item


def _templates(
    module: pytest.Module, name: str, function: Callable[..., Any], step: Step
) -> list[pytest.Function]:
    """Collect the step as an ordinary test, which gives one item for each parametrization."""

    # pytest refuses generator functions, and those whose names do not start with `test`.
    @functools.wraps(function)
    def stand_in() -> None: ...

    del vars(stand_in)[STEP_ATTRIBUTE]
    vars(stand_in)["__test__"] = True
    blanks = pytest.param(*[None] * len(step.arguments), id=pytest.HIDDEN_PARAM)
    pytest.mark.parametrize(step.arguments, [blanks])(stand_in)
    made: list[pytest.Function] = module.ihook.pytest_pycollect_makeitem(
        collector=module, name=name, obj=stand_in
    )
    return made
