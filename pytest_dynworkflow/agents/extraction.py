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
class ExtractedJson:
    """A JSON value out of an answer, with the text that it was decoded from."""

    text: str
    value: Any


@dataclass(slots=True)
class _Candidates:
    """The JSON values that a scan of an answer has found so far."""

    standalone: list[ExtractedJson] = field(default_factory=list)
    """Values on lines of their own."""
    inline: list[ExtractedJson] = field(default_factory=list)
    """Values inside sentences that say too much to be a citation, an index or an aside."""
    fault: str | None = None
    """What is wrong with something in a sentence that was meant as JSON."""
    brackets: int = 0

    def count_bracket(self) -> None:
        """Count one more step of the scan. Raises InvalidAnswer beyond BRACKET_LIMIT."""
        self.brackets += 1
        if self.brackets > BRACKET_LIMIT:
            raise InvalidAnswer("The answer is too long to search for JSON. Send the JSON alone.")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=without_repeats, parse_constant=_finite, parse_float=_finite
)


def _decode(text: str) -> ExtractedJson:
    try:
        return ExtractedJson(text, _DECODER.decode(text))
    except RecursionError:
        raise InvalidAnswer("The JSON is nested too deeply.") from None


def find_json(answer: str, has_shape: Callable[[Any], bool]) -> ExtractedJson:
    """Return the one JSON value that is the answer. Raises InvalidAnswer.

    `has_shape` tells an attempt at the answer from other JSON.
    """
    text = answer.removeprefix("\ufeff").strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    try:
        return _decode(text)
    except ValueError:
        pass
    candidates = _Candidates()
    for part, fenced in _parts(text):
        _scan(part, fenced, candidates)
    return _choose(candidates, has_shape)


def _parts(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each stretch of prose or fenced JSON, and whether it is fenced. Code is left out."""
    start = 0
    language: str | None = None  # of the open fence
    for fence in _FENCE.finditer(text):
        if language is None or language in _JSON_FENCES:
            yield text[start : fence.start()], language is not None
        start = fence.end()
        closes = language is not None and not fence[1]
        language = fence[1].lower()
        if closes:
            language = None
    if language is None or language in _JSON_FENCES:
        yield text[start:], language is not None


def _scan(part: str, fenced: bool, candidates: _Candidates) -> None:
    """Add the JSON values in one part of the answer to `candidates`."""
    candidates.count_bracket()
    if fenced:
        try:
            candidates.standalone.append(_decode(part.strip()))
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
        closed_at = _closing(part, start, candidates)
        end = closed_at or len(part)
        span = part[start:end]
        before = part[max(0, start - _WINDOW) : start]
        starts_line = _STARTS_LINE.search(before) is not None
        try:
            found = _decode(span)
        except ValueError as error:
            if _MEANT_AS_JSON.match(span):
                fault = f"The JSON that starts {span[:40]!r} is not valid: {error}."
                if closed_at is None:
                    fault += " It ends before its brackets close."
                if starts_line or "\n" in span:
                    raise InvalidAnswer(fault) from None
                candidates.fault = fault
            continue
        after = part[end : end + _WINDOW]
        if after.lstrip().startswith(("]", "}", ',"', ', "', ",{", ", {", ",\n")):
            candidates.fault = "The JSON is not valid: a piece of it stands outside its brackets."
        elif starts_line and _ENDS_LINE.match(after):
            candidates.standalone.append(found)
        elif _is_substantial(found.value, before) or _is_conclusion(found.value, before, after):
            candidates.inline.append(found)


def _closing(text: str, start: int, candidates: _Candidates) -> int | None:
    """Return the position after the bracket that closes the one at `start`, if there is one."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        candidates.count_bracket()
        if token[0] in "[{":
            depth += 1
            if depth > DEPTH_LIMIT:
                raise InvalidAnswer("The JSON is nested too deeply.")
        elif token[0] in "]}":
            depth -= 1
            if depth == 0:
                return token.end()
    return None


def _is_substantial(value: Any, before: str) -> bool:
    """Return whether a value in a sentence is more than a citation, an index or an aside."""
    announced = before.rstrip(" `*").endswith(":") or before.endswith("\n")
    if isinstance(value, dict):
        if not value:
            return False
        return announced or any(value.values()) or not _reads_as_nothing(value)
    if _reads_as_nothing(value):
        return False
    if any(isinstance(each, dict) for each in value):
        return True
    return announced and (len(value) > 1 or isinstance(value[0], str))


def _is_conclusion(value: Any, before: str, after: str) -> bool:
    """Return whether the answer leads up to the value and ends there: `The lines are: [7]`."""
    announced = before.rstrip().endswith(":") and not _reads_as_nothing(value)
    ends = len(after) < _WINDOW and _LAST_WORD.fullmatch(after) is not None
    return ends and (announced or _FENCE_IN_LINE.search(before) is not None)


def _reads_as_nothing(value: Any) -> bool:
    """Return whether a workflow could take this value for "found nothing"."""
    if isinstance(value, dict):
        return not value or any(each == [] for each in value.values())
    return isinstance(value, list) and not any(value)


def _choose(candidates: _Candidates, has_shape: Callable[[Any], bool]) -> ExtractedJson:
    """Return the candidate that is the answer. An empty one must have no rival at all."""
    everything = [*candidates.inline, *candidates.standalone]
    shaped = [found for found in everything if has_shape(found.value)]
    choices = [found for found in candidates.standalone if has_shape(found.value)] or shaped
    if not choices:
        raise InvalidAnswer(candidates.fault or _no_match(everything))
    chosen = choices[-1]
    is_empty = _reads_as_nothing(chosen.value)
    stands_alone = any(chosen is found for found in candidates.standalone)
    if candidates.fault and (is_empty or not stands_alone):
        raise InvalidAnswer(candidates.fault)
    if not chosen.value and chosen.value is not False:
        rivals = everything
    elif is_empty:
        rivals = shaped
    else:
        rivals = choices
    if any(found.value != chosen.value for found in rivals):
        raise InvalidAnswer("The answer holds several different JSON values. Send exactly one.")
    return chosen


def _no_match(found: list[ExtractedJson]) -> str:
    if not found:
        return "The answer holds no JSON value that stands by itself."
    return f"The JSON that starts {found[-1].text[:40]!r} does not have the schema's shape."
