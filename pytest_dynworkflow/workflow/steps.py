"""The decorators that turn functions into steps."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any, NoReturn, TypeVar, overload

from pytest_dynworkflow.model.errors import Rejected, SetupError
from pytest_dynworkflow.model.run import StepKind
from pytest_dynworkflow.workflow.limits import MAX_ITEMS
from pytest_dynworkflow.workflow.run_context import STEP_ATTRIBUTE
from pytest_dynworkflow.workflow.values import to_json

F = TypeVar("F", bound=Callable[..., Any])

# The name under which a module keeps every step that its import made.
_MADE_STEPS = "__wf_steps__"


def importing_frame() -> FrameType:
    """Return the frame of the innermost module whose top-level code is running."""
    frame = sys._getframe()
    while frame.f_back is not None:
        if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
            break
        frame = frame.f_back
    return frame


def _file_being_imported() -> Path:
    frame = importing_frame()
    return Path(frame.f_globals.get("__file__", frame.f_code.co_filename))


@dataclass(eq=False)
class Step:
    """What a step decorator says about a function: the source of its items, and their needs."""

    kind: StepKind
    function: Callable[..., Any]
    argument: str | None = None
    """The parameter that gets an `@each` value, or the history of `@rounds`."""
    source: Step | list[object] | None = None
    """For `@each`: the values, or the step whose results they are."""
    needs: dict[str, Step] = field(default_factory=dict)
    """The steps that must end first, by the parameter that gets their results."""
    rounds: int = 0
    defined_in: Path = field(default_factory=_file_being_imported)
    """The file whose import made the step. A factory's own module may be another one."""

    def is_defined_in(self, module: ModuleType) -> bool:
        """Return whether the module made this step, and did not import it."""
        return self.defined_in == Path(module.__file__ or "")

    @property
    def arguments(self) -> list[str]:
        """The parameters that the workflow fills in. The function's others are fixtures."""
        if self.argument is None:
            return list(self.needs)
        return [self.argument, *self.needs]

    @property
    def upstream(self) -> list[Step]:
        """The steps whose results it gets."""
        if isinstance(self.source, Step):
            return [self.source, *self.needs.values()]
        return list(self.needs.values())


def step_of(candidate: object) -> Step | None:
    """Return the step that a decorator made of this function, or None for any other object."""
    if type(candidate) is not FunctionType:  # isinstance() would wake a lazy proxy
        return None
    found = vars(candidate).get(STEP_ATTRIBUTE)
    return found if isinstance(found, Step) else None


def steps_made_by(module: ModuleType) -> list[Step]:
    """Return the steps that importing a module made, also those that it has no name for now."""
    return list(vars(module).get(_MADE_STEPS, ()))


def each(**sources: Iterable[object] | Callable[..., Any]) -> Callable[[F], F]:
    """Make one item per value of an iterable, or per result of another step.

        @each(file=files("**/*.py"))
        def review(file, agent): ...

    Further keywords name `@once` or `@gather` steps, whose one result every item gets.
    """
    if not sources:
        raise SetupError('@each needs a source, as in @each(file=files("**/*.py"))')
    (argument, given), *others = sources.items()
    source = step_of(given) or _listed_values(argument, given)
    needs = _single_result_steps("each", dict(others))
    return lambda function: _attach(Step("each", function, argument, source, needs), function)


def gather(**steps: Callable[..., Any]) -> Callable[[F], F]:
    """Make one item that runs after the named steps, with a `Results` list for each.

    @gather(findings=verify)
    def gate(findings): ...
    """
    if not steps:
        raise SetupError("@gather needs a step, as in @gather(findings=verify)")
    needs = _named_steps("gather", steps)
    return lambda function: _attach(Step("gather", function, needs=needs), function)


@overload
def once(function: F, /) -> F: ...
@overload
def once() -> Callable[[F], F]: ...
def once(function: F | None = None, /) -> F | Callable[[F], F]:
    """Make one item with no input: a planner, a baseline, or an agent that finds the items."""
    if function is None:
        return once
    return _attach(Step("once", function), function)


def rounds(count: int, /, **steps: Callable[..., Any]) -> Callable[[F], F]:
    """Make up to `count` items, one after another. A `history` parameter gets the earlier ones.

    Keywords name `@once` or `@gather` steps, whose one result every round gets.
    """
    if not isinstance(count, int) or not 1 <= count <= MAX_ITEMS:
        raise SetupError(f"@rounds needs a count from 1 up, as in @rounds(5); got {count!r}")
    needs = _single_result_steps("rounds", steps)

    def decorate(function: F) -> F:
        argument = "history" if "history" in inspect.signature(function).parameters else None
        return _attach(Step("rounds", function, argument, needs=needs, rounds=count), function)

    return decorate


def reject(reason: object) -> NoReturn:
    """End the item as rejected: its results do not flow on, and its edits do not land."""
    raise Rejected(str(reason))


def _listed_values(argument: str, given: object) -> list[object]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise SetupError(
            f"@each({argument}=...) needs a list, files(...) or another step; got {given!r:.80}"
        )
    values = list(itertools.islice(given, MAX_ITEMS + 1))
    if len(values) > MAX_ITEMS:
        raise SetupError(f"@each({argument}=...) has over {MAX_ITEMS:,} values; split the job")
    if isinstance(given, set | frozenset):
        values.sort(key=to_json)  # a set's own order differs between processes
    return values


def _named_steps(decorator: str, given: dict[str, Any]) -> dict[str, Step]:
    found = {}
    for name, candidate in given.items():
        if (step := step_of(candidate)) is None:
            raise SetupError(
                f"@{decorator}({name}=...) needs a step defined above it; got {candidate!r:.80}"
            )
        found[name] = step
    return found


def _single_result_steps(decorator: str, given: dict[str, Any]) -> dict[str, Step]:
    needs = _named_steps(decorator, given)
    for name, step in needs.items():
        if step.kind not in ("once", "gather"):
            raise SetupError(
                f"@{decorator}({name}=...) takes the one result of a @once or @gather step, "
                f"and {step.function.__name__} is @{step.kind}; put a @gather in between"
            )
    return needs


def _attach(step: Step, function: F) -> F:
    """Check that the function fits the step, and store the step on it."""
    name = getattr(function, "__name__", repr(function))
    if not inspect.isfunction(function):
        raise SetupError(f"@{step.kind} goes on a function, and {name} is none")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise SetupError(f"step {name} is async; make it a plain function, and use parallel()")
    if step_of(function):
        raise SetupError(f"{name} has two step decorators; keep one")
    parameters = inspect.signature(function).parameters
    for argument in step.arguments:
        parameter = parameters.get(argument)
        if parameter is None or parameter.default is not inspect.Parameter.empty:
            raise SetupError(
                f"step {name} needs a parameter {argument!r}, with no default, "
                f"for its @{step.kind}({argument}=...)"
            )
    setattr(function, STEP_ATTRIBUTE, step)
    importing_frame().f_globals.setdefault(_MADE_STEPS, []).append(step)
    return function
