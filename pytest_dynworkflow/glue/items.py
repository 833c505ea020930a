"""Steps as pytest items."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import pytest

from pytest_dynworkflow.glue import pytest_internals
from pytest_dynworkflow.glue.fixtures import CONTEXT
from pytest_dynworkflow.model.errors import ItemError, SetupError
from pytest_dynworkflow.model.messages import Job
from pytest_dynworkflow.workflow.arguments import NOT_LISTED, arguments_for
from pytest_dynworkflow.workflow.ids import Repeats, listed_ids
from pytest_dynworkflow.workflow.results import History
from pytest_dynworkflow.workflow.scope import STEP_ATTRIBUTE
from pytest_dynworkflow.workflow.steps import Step
from pytest_dynworkflow.workflow.values import results_of, to_json

PLACEHOLDER = "*"


class StepItem(pytest.Function):
    definition: Definition
    item_id: str | None
    variant: int
    value: str | None = None
    listed: object = NOT_LISTED

    def take_arguments(self, job: Job) -> None:
        self.callspec.params.update(arguments_for(self.definition.step, job, self.listed))

    def runtest(self) -> None:
        __tracebackhide__ = True
        end = self.stash[CONTEXT].end
        arguments = pytest_internals.function_arguments(self)
        try:
            end.results = results_of(self.obj(**arguments))
        finally:
            end.ends_loop = any(isinstance(a, History) and a.stopped for a in arguments.values())

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        return (*self.definition.place, self.name)


class Definition:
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

    def collect(self) -> list[StepItem]:
        variants = range(len(self.templates))
        if not isinstance(self.step.source, list):
            self.items = [self._make(PLACEHOLDER if self.grows else None, v) for v in variants]
            return self.items
        try:
            values = [to_json(value) for value in self.step.source]
        except ItemError as error:
            raise SetupError(f"the source of step {self.name}: {error}") from None
        repeats = Repeats()
        ids = [repeats.unique(id) for id in listed_ids(values)]
        for listed, value, id in zip(self.step.source, values, ids, strict=True):
            for variant in variants:
                item = self._make(id, variant, listed)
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

    def _make(self, id: str | None, variant: int, value: object = None) -> StepItem:
        ids = [part for part in (id, self.variants[variant]) if part]
        params = {self.step.argument: value} if self.step.argument else {}
        item: StepItem = pytest_internals.item_from_template(
            StepItem, self.templates[variant], ids, params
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
