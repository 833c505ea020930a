"""Converts the values that pass between steps to JSON, and back to their annotated type."""

from __future__ import annotations

import collections.abc
import dataclasses
import functools
import inspect
import itertools
import json
import re
import reprlib
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from pytest_dynworkflow.model.errors import ItemError, SetupError
from pytest_dynworkflow.workflow.limits import MAX_ITEMS, MAX_NESTING, MAX_RESULT_BYTES

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_STREAMS = (collections.abc.Iterator, collections.abc.Iterable, collections.abc.Generator)
_ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}


def _jsonable(value: object) -> object:
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, set | frozenset):
        return sorted(value, key=_ENCODER.encode)
    if isinstance(value, Iterator):
        values = list(itertools.islice(value, MAX_ITEMS + 1))
        if len(values) > MAX_ITEMS:
            raise ValueError(f"it gives over {MAX_ITEMS:,} values")
        return values
    from pydantic_core import to_jsonable_python

    # By field names: a model may write one alias and read another.
    return _sort_sets(value, to_jsonable_python(value, by_alias=False, round_trip=True))


def _sort_sets(value: Any, data: Any) -> Any:
    """Return `data`, which pydantic made of `value`, with each list that was a set sorted.

    pydantic writes a set in its own order, which differs between processes.
    """
    if not isinstance(data, list | dict):
        return data
    if getattr(value, "__pydantic_root_model__", False):
        return _sort_sets(value.root, data)
    if isinstance(data, dict) and (dataclasses.is_dataclass(value) or hasattr(value, "model_dump")):
        return {key: _sort_sets(getattr(value, key, None), part) for key, part in data.items()}
    if not isinstance(value, collections.abc.Collection) or len(value) != len(data):
        return data
    if isinstance(data, list):
        parts = list(map(_sort_sets, value, data))
        if isinstance(value, set | frozenset):
            parts.sort(key=_ENCODER.encode)
        return parts
    if isinstance(value, collections.abc.Mapping):
        return dict(zip(data, map(_sort_sets, value.values(), data.values()), strict=True))
    return data


_ENCODER = json.JSONEncoder(default=_jsonable, allow_nan=False, separators=(",", ":"))


def to_json(value: object) -> str:
    """Return a value as compact JSON. Raise ItemError if it cannot be, or is nested too deep."""
    try:
        text = _ENCODER.encode(value)
    except RecursionError:
        text = None
    except (TypeError, ValueError) as error:
        raise ItemError(
            f"the value {_describe(value)} cannot become JSON: "
            f"{error}. Use plain data, a dataclass or a pydantic model."
        ) from None
    if text is None or _is_too_deep(text):
        raise ItemError(f"the value {_describe(value)} is nested over {MAX_NESTING} levels deep")
    return text


def _describe(value: object) -> str:
    try:
        return f"{reprlib.repr(value)} (a {type(value).__name__})"
    except ValueError:  # an integer with too many digits to print
        return f"of type {type(value).__name__}"


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    levels = itertools.accumulate(map(_DEPTH_CHANGE.__getitem__, _ALL_BUT_BRACKETS.sub("", text)))
    return max(levels, default=0) > MAX_NESTING


def results_of(returned: object) -> list[str]:
    """Return what a step's function gave, as JSON texts. This runs a generator to its end."""
    __tracebackhide__ = True
    results: list[str] = []
    size = 0
    for count, value in enumerate(_values_given(returned), 1):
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


def _values_given(returned: object) -> Iterator[object]:
    """Yield all that a generator yields and then returns, or else the one value."""
    __tracebackhide__ = True
    if inspect.isgenerator(returned):
        returned = yield from returned
    yield returned


def from_json(text: str, annotation: object) -> Any:
    """Return JSON text as a value of the annotated type. Raise ItemError if it does not fit."""
    if annotation is Any or (annotation is str and text.startswith('"')):
        return json.loads(text)
    from pydantic import ValidationError

    try:
        return adapter(annotation).validate_json(text, by_alias=True, by_name=True)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        name = inspect.formatannotation(annotation)
        raise ItemError(f"the input {text:.200} is no valid {name}: {problems}") from None


@functools.cache
def adapter(annotation: Any) -> TypeAdapter[Any]:
    """Return pydantic's validator for a type. Raise SetupError if it has none."""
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
    """Resolve one annotation alone, since those of fixtures may exist only for type checkers."""
    written = inspect.get_annotations(function).get(name, Any)
    holder = types.SimpleNamespace(__annotations__={name: written})
    try:
        namespace = inspect.unwrap(function).__globals__
        return typing.get_type_hints(holder, namespace, include_extras=True)[name]
    except NameError as error:
        raise SetupError(
            f"step {function.__name__}: cannot resolve the annotation of {name!r}: {error}. "
            "Import that name at the top of the file."
        ) from None


def element_of(annotation: object) -> Any:
    """Return T for `list[T]`, `Results[T]`, `Iterator[T]` and the like."""
    arguments = typing.get_args(annotation)
    return arguments[0] if arguments else Any


def result_type(function: Callable[..., Any]) -> Any:
    """Return the type of one result of a step, or Any if its annotation does not say."""
    annotation = annotation_of(function, "return")
    if typing.get_origin(annotation) in _STREAMS and inspect.isgeneratorfunction(function):
        return element_of(annotation)
    return Any if annotation is type(None) else annotation
