"""Values that pass between steps: to JSON, and back to their annotated type."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import json
import reprlib
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from pytest_dynworkflow.model.errors import ItemError, SetupError
from pytest_dynworkflow.workflow.limits import MAX_ITEMS, MAX_RESULT_BYTES

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_STREAMS = (collections.abc.Iterator, collections.abc.Iterable, collections.abc.Generator)


def _jsonable(value: object) -> object:
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, by_alias=True, round_trip=True)


_ENCODER = json.JSONEncoder(default=_jsonable, allow_nan=False, separators=(",", ":"))


def to_json(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ItemError(
            f"the value {reprlib.repr(value)} (a {type(value).__name__}) cannot become JSON: "
            f"{error}. Use plain data, a dataclass or a pydantic model."
        ) from None


def results_of(returned: object) -> list[str]:
    """What a step's function gave, as JSON texts. This is what runs a generator's body."""
    __tracebackhide__ = True
    values = _with_return(returned) if inspect.isgenerator(returned) else [returned]
    results: list[str] = []
    size = 0
    for count, value in enumerate(values, 1):
        if value is not None:
            results.append(to_json(value))
            size += len(results[-1])
        if count > MAX_ITEMS + 1:
            raise ItemError(f"the step yields over {MAX_ITEMS:,} results; does it ever end?")
        if size > MAX_RESULT_BYTES:
            raise ItemError(
                f"the item's results are over {MAX_RESULT_BYTES >> 20} MB as JSON; "
                "pass on less, and keep large data with report.file()"
            )
    return results


def _with_return(generator: collections.abc.Generator[object, Any, object]) -> Iterator[object]:
    __tracebackhide__ = True
    yield (yield from generator)


def from_json(text: str, annotation: object) -> Any:
    if annotation is Any or (annotation is str and text.startswith('"')):
        return json.loads(text)
    from pydantic import ValidationError

    try:
        return adapter(annotation).validate_json(text)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        name = inspect.formatannotation(annotation)
        raise ItemError(f"the input {text:.200} is no valid {name}: {problems}") from None


@functools.cache
def adapter(annotation: Any) -> TypeAdapter[Any]:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        raise SetupError(
            f"{inspect.formatannotation(annotation)} cannot be read from JSON; "
            "use plain data, a dataclass or a pydantic model"
        ) from None


@functools.cache
def annotation_of(function: Callable[..., Any], name: str) -> Any:
    """One annotation alone, since those of fixtures may exist only for type checkers."""
    written = inspect.get_annotations(function).get(name, Any)
    holder = types.SimpleNamespace(__annotations__={name: written})
    try:
        scope = inspect.unwrap(function).__globals__
        return typing.get_type_hints(holder, scope, include_extras=True)[name]
    except NameError as error:
        raise SetupError(
            f"step {function.__name__}: cannot resolve the annotation of {name!r}: {error}. "
            "Import that name at the top of the file."
        ) from None


def element_of(annotation: object) -> Any:
    """T for `list[T]`, `Results[T]`, `Iterator[T]` and the like."""
    arguments = typing.get_args(annotation)
    return arguments[0] if arguments else Any


def result_type(function: Callable[..., Any]) -> Any:
    annotation = annotation_of(function, "return")
    if typing.get_origin(annotation) in _STREAMS and inspect.isgeneratorfunction(function):
        return element_of(annotation)
    return Any if annotation is type(None) else annotation
