"""Steps as pytest items."""

from __future__ import annotations

import functools
import inspect
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

import pytest

from pytest_dynworkflow.model.errors import ItemError, SetupError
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
_PARAM = type(pytest.param())


class StepItem(pytest.Function):
    definition: StepDefinition
    item_id: str | None
    variant: int
    value: str | None = None
    listed: object = NOT_LISTED

    def setup(self) -> None:
        context, definition = self.stash[CONTEXT], self.definition
        arguments = arguments_for(definition.step, context.job, self.listed)
        self.callspec.params.update(arguments)
        if not self.config.getoption("setupshow", False):
            if definition.takes_our_agent:
                from pytest_dynworkflow.fixtures.agent import Agent

                arguments["agent"] = Agent(context)
            pytest_internals.fill_in(self, arguments)
        super().setup()

    def runtest(self) -> None:
        __tracebackhide__ = True
        end = self.stash[CONTEXT].end
        arguments = pytest_internals.function_arguments(self)
        try:
            end.results = results_of(self.obj(**arguments))
        finally:
            end.ends_loop = any(isinstance(a, History) and a.stopped for a in arguments.values())

    @functools.cached_property
    def location(self) -> tuple[str, int | None, str]:
        return (*self.definition.templates[0].location[:2], self.name)

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        return (*self.definition.place, self.name)


class StepDefinition:
    """One step of one module, and its items."""

    def __init__(
        self, module: pytest.Module, name: str, function: Callable[..., Any], step: Step
    ) -> None:
        self.name = name
        self.step = step
        self.doc = inspect.getdoc(function) or ""
        self.templates = _templates(module, name, function, step)
        self.variants = [template.callspec.id for template in self.templates]
        self.grows = isinstance(step.source, Step) or step.kind == "rounds"
        self.items: list[StepItem] = []
        """Those known at collection. A step that grows has a placeholder in their stead."""

    @functools.cached_property
    def place(self) -> tuple[os.PathLike[str] | str, int | None]:
        return self.templates[0].reportinfo()[:2]

    @functools.cached_property
    def takes_our_agent(self) -> bool:
        return pytest_internals.fixture_modules(self.templates[0], "agent") == [fixtures.__name__]

    def collect(self) -> list[StepItem]:
        variants = range(len(self.templates))
        if not isinstance(self.step.source, list):
            self.items = [self._make(PLACEHOLDER if self.grows else None, v) for v in variants]
            return self.items
        entries = [self._unpack(entry) for entry in self.step.source]
        try:
            values = [to_json(listed) for listed, _, _ in entries]
        except ItemError as error:
            raise SetupError(f"the source of step {self.name}: {error}") from None
        repeats = RepeatCounter()
        for entry, value, usual in zip(entries, values, listed_ids(values), strict=True):
            listed, given, marks = entry
            id = repeats.unique(item_id(json.dumps(given)) if isinstance(given, str) else usual)
            for variant in variants:
                item = self._make(id, variant, listed, marks)
                item.value, item.listed = value, listed
                self.items.append(item)
        return self.items

    def made_later(self, id: str | None, variant: int) -> StepItem:
        item = self._make(id, variant)
        if self.grows:
            # With the marks that a conftest.py gave the placeholder.
            item.own_markers = list(self.items[variant].own_markers)
            item.keywords.update((mark.name, mark) for mark in item.own_markers)
        return item

    def _unpack(self, entry: object) -> tuple[object, object, Iterable[pytest.Mark]]:
        """Its value, and the id and marks that `pytest.param` gave it."""
        if not isinstance(entry, _PARAM):
            return entry, None, ()
        if len(entry.values) != 1:
            raise SetupError(
                f"the source of step {self.name}: pytest.param takes one value here; "
                "put several in a tuple"
            )
        marks = [m.mark if isinstance(m, pytest.MarkDecorator) else m for m in entry.marks]
        return entry.values[0], entry.id, marks

    def _make(
        self, id: str | None, variant: int, value: object = None, marks: Iterable[pytest.Mark] = ()
    ) -> StepItem:
        ids = [part for part in (id, self.variants[variant]) if part]
        params = {self.step.argument: value} if self.step.argument else {}
        item: StepItem = pytest_internals.item_from_template(
            StepItem, self.templates[variant], ids, params, marks
        )
        item.definition, item.item_id, item.variant = self, id, variant
        return item


def _templates(
    module: pytest.Module, name: str, function: Callable[..., Any], step: Step
) -> list[pytest.Function]:
    """What pytest makes of the step as an ordinary test, with its fixtures and parametrizations."""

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
