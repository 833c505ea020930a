"""Find the JSON values in an answer that also holds prose and code fences, in linear time.

A wrong find is worse than none: `[]` out of a sentence, or out of a list that was cut off, would
read as "found nothing". So whatever is doubtful is refused, and the model is asked again.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_dynworkflow.agents.json_input import without_repeats

DEPTH_LIMIT = 100
BRACKET_LIMIT = 1_000_000
"""Brackets and strings that are looked at in an answer that is not pure JSON."""

_FENCE = re.compile(r"^[ \t]*+(?:`{3,}+|~{3,}+)[ \t]*+([\w+#.-]*+)[ \t\r]*+$", re.M)
_JSON_FENCES = ("", "json", "jsonc", "json5", "js", "javascript", "text", "txt", "plaintext")
_OPENER = re.compile(r"[\[{]")
_TOKEN = re.compile(r'[\[\]{}]|"(?:[^"\\\n]|\\.)*+"?')
_INTERVAL = re.compile(r"\[[\w .+-]{1,40},[\w .+-]{1,40}\)")
_MEANT_AS_JSON = re.compile(r"""\{\s*+(?:["'/]|\w++\s*+:|\Z)|\[\s*+(?:[\[{"'/]|-?\d++\s*+,|\Z)""")
_STARTS_LINE = re.compile(r"\n[ \t]*(?:`+(?:json)?|<\w+>)?[ \t]*\Z", re.I)
_ENDS_LINE = re.compile(r"[ \t]*(?:`+|</\w+>)?[ \t\r]*\n")
_FENCE_IN_LINE = re.compile(r"```(?:json)?\s*\Z", re.I)
_LAST_WORD = re.compile(r"\s*`*\.?\s*")
_WINDOW = 40


class InvalidAnswer(Exception):
    """An answer that does not fit its schema. The message is what the model is told."""


@dataclass(frozen=True, slots=True)
class Found:
    text: str
    value: Any


@dataclass(slots=True)
class _Survey:
    apart: list[Found] = field(default_factory=list)
    """Values on lines of their own."""
    inline: list[Found] = field(default_factory=list)
    """Values inside sentences that say too much to be a citation, an index or an aside."""
    fault: str | None = None
    """What is wrong with something in a sentence that was meant as JSON."""
    brackets: int = 0


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=without_repeats, parse_constant=_finite, parse_float=_finite
)


def _decode(text: str) -> Found:
    try:
        return Found(text, _DECODER.decode(text))
    except RecursionError:
        raise InvalidAnswer("The JSON is nested too deeply.") from None


def find_json(answer: str, has_shape: Callable[[Any], bool]) -> Found:
    """The one value that is the answer. `has_shape` tells an attempt at it from other JSON."""
    text = answer.removeprefix("\ufeff").strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    try:
        return _decode(text)
    except ValueError:
        pass
    survey = _Survey()
    for part, fenced in _parts(text):
        _survey(part, fenced, survey)
    return _choose(survey, has_shape)


def _parts(text: str) -> Iterator[tuple[str, bool]]:
    """The prose and the fences, without code in other languages."""
    start, language = 0, None
    for fence in _FENCE.finditer(text):
        if language is None or language in _JSON_FENCES:
            yield text[start : fence.start()], language is not None
        start = fence.end()
        language = fence[1].lower() if language is None or fence[1] else None
    if language is None or language in _JSON_FENCES:
        yield text[start:], language is not None


def _survey(part: str, fenced: bool, survey: _Survey) -> None:
    _count(survey)
    if fenced:
        try:
            survey.apart.append(_decode(part.strip()))
        except ValueError:
            pass
        else:
            return
    part = f"\n{part.strip()}\n"
    end = 0
    while opener := _OPENER.search(part, end):
        start = opener.start()
        if interval := _INTERVAL.match(part, start):
            end = interval.end()
            continue
        closed_at = _closing(part, start, survey)
        end = closed_at or len(part)
        span, before = part[start:end], part[max(0, start - _WINDOW) : start]
        starts_line = _STARTS_LINE.search(before) is not None
        try:
            found = _decode(span)
        except ValueError as error:
            if _MEANT_AS_JSON.match(span):
                cut_off = "" if closed_at else " It ends before its brackets close."
                fault = f"The JSON that starts {span[:40]!r} is not valid: {error}.{cut_off}"
                if starts_line or "\n" in span:
                    raise InvalidAnswer(fault) from None
                survey.fault = fault
            continue
        after = part[end : end + _WINDOW]
        if after.lstrip().startswith(("]", "}", ',"', ', "', ",{", ", {", ",\n")):
            survey.fault = "The JSON is not valid: a piece of it stands outside its brackets."
        elif starts_line and _ENDS_LINE.match(after):
            survey.apart.append(found)
        elif _says_enough(found.value, before) or _is_the_point(found.value, before, after):
            survey.inline.append(found)


def _count(survey: _Survey) -> None:
    survey.brackets += 1
    if survey.brackets > BRACKET_LIMIT:
        raise InvalidAnswer("The answer is too long to search for JSON. Send the JSON alone.")


def _closing(text: str, start: int, survey: _Survey) -> int | None:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        _count(survey)
        if token[0] in "[{":
            depth += 1
            if depth > DEPTH_LIMIT:
                raise InvalidAnswer("The JSON is nested too deeply.")
        elif token[0] in "]}":
            depth -= 1
            if depth == 0:
                return token.end()
    return None


def _says_enough(value: Any, before: str) -> bool:
    announced = before.rstrip(" `*").endswith(":") or before.endswith("\n")
    if isinstance(value, dict):
        return bool(value) and (announced or any(value.values()) or not _is_hollow(value))
    if _is_hollow(value):
        return False
    if any(isinstance(each, dict) for each in value):
        return True
    return announced and (len(value) > 1 or isinstance(value[0], str))


def _is_the_point(value: Any, before: str, after: str) -> bool:
    """As in `The lines are: [7]`, where the answer leads up to the value and ends with it."""
    announced = before.rstrip().endswith(":") and not _is_hollow(value)
    ends = len(after) < _WINDOW and _LAST_WORD.fullmatch(after) is not None
    return ends and (announced or _FENCE_IN_LINE.search(before) is not None)


def _is_hollow(value: Any) -> bool:
    """Whether it could be read as "nothing"."""
    if isinstance(value, dict):
        return not value or any(each == [] for each in value.values())
    return isinstance(value, list) and not any(value)


def _choose(survey: _Survey, has_shape: Callable[[Any], bool]) -> Found:
    everything = [*survey.inline, *survey.apart]
    shaped = [found for found in everything if has_shape(found.value)]
    choices = [found for found in survey.apart if has_shape(found.value)] or shaped
    if not choices:
        raise InvalidAnswer(survey.fault or _no_match(everything))
    chosen = choices[-1]
    hollow = _is_hollow(chosen.value)
    if survey.fault and (hollow or not any(chosen is found for found in survey.apart)):
        raise InvalidAnswer(survey.fault)
    rivals = shaped if hollow else choices
    if not chosen.value and chosen.value is not False:
        rivals = everything
    if any(found.value != chosen.value for found in rivals):
        raise InvalidAnswer("The answer holds several different JSON values. Send exactly one.")
    return chosen


def _no_match(found: list[Found]) -> str:
    if not found:
        return "The answer holds no JSON value that stands by itself."
    return f"The JSON that starts {found[-1].text[:40]!r} does not have the schema's shape."
