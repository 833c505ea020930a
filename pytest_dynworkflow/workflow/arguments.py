"""The arguments that a step's function gets from earlier items."""

from __future__ import annotations

import json
from typing import Any

from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.model.messages import Assignment, EarlierItem, Feed
from pytest_dynworkflow.workflow.results import History, Outcome, Results
from pytest_dynworkflow.workflow.steps import Step
from pytest_dynworkflow.workflow.values import (
    adapter,
    annotation_of,
    element_of,
    from_json,
    result_type,
)

NOT_LISTED = object()


def arguments_for(
    step: Step, assignment: Assignment, listed: object = NOT_LISTED
) -> dict[str, Any]:
    """Return what the step's function takes, apart from its fixtures.

    `listed` is the item's value as the workflow file wrote it, where this process has it.
    """
    arguments = {name: _fed(step, name, feed) for name, feed in assignment.feeds.items()}
    if step.argument is None:
        return arguments
    wanted = _input_type(step, step.argument)
    if step.kind == "rounds":
        arguments[step.argument] = History(
            _outcome(earlier, wanted) for earlier in assignment.history
        )
    elif listed is not NOT_LISTED and (wanted is Any or _is_a(listed, wanted)):
        arguments[step.argument] = listed
    else:
        assert assignment.value is not None
        arguments[step.argument] = from_json(assignment.value, wanted)
    return arguments


def check_types(step: Step) -> None:
    """Refuse an annotation that no value could be read into, before anything is paid for."""
    for name in step.arguments:
        wanted = _input_type(step, name)
        listed = name == step.argument and isinstance(step.source, list)
        if wanted not in (Any, str) and not listed:
            adapter(wanted)


def _is_a(value: object, annotation: object) -> bool:
    try:
        return isinstance(annotation, type) and isinstance(value, annotation)
    except TypeError:  # a TypedDict or a Protocol
        return False


def _input_type(step: Step, name: str) -> Any:
    """Return the parameter's own annotation, else that of the function which made the value."""
    wanted = annotation_of(step.function, name)
    is_history = step.kind == "rounds" and name == step.argument
    if step.kind == "gather" or is_history:
        wanted = element_of(wanted)
    maker = step if is_history else step.needs.get(name, step.source)
    if wanted is Any and isinstance(maker, Step):
        return result_type(maker.function)
    return wanted


def _fed(step: Step, name: str, feed: Feed) -> Any:
    wanted = _input_type(step, name)
    results = [from_json(result, wanted) for result in feed.results]
    if step.kind == "gather":
        return Results(results, (_outcome(other, wanted) for other in feed.others))
    if len(results) > 1:
        maker = step.needs[name].function.__name__
        raise ItemError(f"{name}= takes one result, and {maker} gave {len(results)}; return a list")
    return results[0] if results else None


def _outcome(earlier: EarlierItem, wanted: object) -> Outcome[Any]:
    outcome = earlier.outcome
    value = None if earlier.value is None else json.loads(earlier.value)
    result = from_json(outcome.results[-1], wanted) if outcome.results else None
    return Outcome(earlier.name, outcome.status, outcome.reason, value, result)
