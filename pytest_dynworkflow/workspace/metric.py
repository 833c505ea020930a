"""This module reads a metric from a command's output, and tells a gain from noise."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Literal

from pytest_dynworkflow.model.errors import ItemError

_KEYS = ("metric", "score", "value")
_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)", re.I)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_CHARACTERS = 100_000
_MOST_OBJECTS = 100

# The sign test is made after so many pairs. Measuring stops if its p-value is above the second
# number, since more pairs would then hardly show a gain.
_CHECKPOINTS = ((10, 0.65), (20, 0.3), (40, 0.05), (60, 0.0))
# For each checkpoint. So an edit that changes nothing passes less than once in a hundred times.
_SIGNIFICANCE = 0.0035


@dataclass(frozen=True, slots=True)
class Comparison:
    """How an edit's metric compares with the baseline's, and whether the edit is accepted."""

    baseline: float
    """The median, when there were several measurements. So is `candidate`."""
    candidate: float
    gain: float
    """As a share of the baseline. Positive is better, whichever direction that is."""
    accepted: bool
    reason: str


@dataclass(frozen=True, slots=True)
class _MeasuredPair:
    """One measurement of each side, taken one right after the other."""

    baseline: float
    candidate: float


def read_metric(stdout: str) -> float:
    """Return the `metric`, `score` or `value` of JSON output, or else the last line's number."""
    text = _COLOUR.sub("", stdout).lstrip("\ufeff").strip()
    value = _from_json(text)
    if value is None:
        value = _from_last_line(text)
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            number = float(value)
            if math.isfinite(number):
                return number
    raise ItemError(f"the metric must be a finite number, but it is {str(value)[:200]!r}")


def _from_json(text: str) -> object | None:
    """Return the metric of the last object that starts a line and has one. It may be no number."""
    starts = [match.start() for match in re.finditer(r"(?m)^\{", text)]
    for start in reversed(starts[-_MOST_OBJECTS:]):
        try:
            fields, _ = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        values: list[object] = [fields[key] for key in _KEYS if key in fields]
        if not values:
            continue
        # As in {"metric": "accuracy", "value": 0.9}, a key may only name the metric.
        numbers = [value for value in values if isinstance(value, int | float)]
        if numbers:
            return numbers[0]
        if values[-1] is None:
            return "null"
        return values[-1]
    return None


def _from_last_line(text: str) -> str:
    last = ""
    if text:
        last = text[-_TAIL_CHARACTERS:].splitlines()[-1]
    numbers: list[str] = _NUMBER.findall(last)
    if len(numbers) != 1 or last.endswith("}"):
        raise ItemError(
            f"no metric in the command's output, which ends with {last[-200:]!r}. Print one "
            'number on the last line, or JSON such as {"metric": 1.5}.'
        )
    return numbers[0]


def compare(
    baseline: Callable[[], float],
    candidate: Callable[[], float],
    *,
    better: Literal["lower", "higher"],
    min_gain: float,
    noisy: bool,
) -> Comparison:
    """Accept a candidate that gains at least `min_gain`, a share of the baseline, and more than 0.

    A noisy metric is measured in 10 to 60 pairs, after one to warm up, and its gain must also
    pass the sign test.
    """
    sign = 1 if better == "higher" else -1
    first = _MeasuredPair(baseline(), candidate())
    if not noisy:
        return _decide([first], sign, min_gain, p_value=None)
    pairs: list[_MeasuredPair] = []
    for count, hopeless in _CHECKPOINTS:
        while len(pairs) < count:
            # Each goes first in turn, so that neither order nor drift favours one.
            if len(pairs) % 2:
                pairs.append(_MeasuredPair(candidate=candidate(), baseline=baseline()))
            else:
                pairs.append(_MeasuredPair(baseline=baseline(), candidate=candidate()))
        p_value = _sign_test([sign * (pair.candidate - pair.baseline) for pair in pairs])
        comparison = _decide(pairs, sign, min_gain, p_value)
        if comparison.accepted or p_value > hopeless:
            break
    return comparison


def _decide(
    pairs: list[_MeasuredPair], sign: int, min_gain: float, p_value: float | None
) -> Comparison:
    """Compare the medians. `p_value` is None for a metric that has no noise."""
    old = median(pair.baseline for pair in pairs)
    new = median(pair.candidate for pair in pairs)
    gain = _share(sign * (new - old), old)
    accepted = False
    if gain <= 0:
        verdict = "no gain"
    elif gain < min_gain and not math.isclose(gain, min_gain):
        verdict = f"a gain of {gain:.1%} is less than the {min_gain:.1%} asked for"
    elif p_value is not None and p_value > _SIGNIFICANCE:
        verdict = f"a gain of {gain:.1%} is within the noise"
    else:
        verdict = f"a gain of {gain:.1%}"
        accepted = True
    figures = f"{old:.6g} -> {new:.6g}"
    if p_value is not None:
        figures += f", medians of {len(pairs)} pairs, p = {p_value:.2g}"
    return Comparison(old, new, gain, accepted, f"{verdict} ({figures})")


def _share(change: float, baseline: float) -> float:
    """Return the change as a share of the baseline. Any change from zero counts as 100%."""
    if baseline:
        return change / abs(baseline)
    if change:
        return math.copysign(1.0, change)
    return 0.0


def _sign_test(gains: list[float]) -> float:
    """Return how often a coin would win as many pairs. Sizes do not count, so outliers do not."""
    wins = sum(gain > 0 for gain in gains)
    decided = sum(gain != 0 for gain in gains)
    ways = sum(math.comb(decided, count) for count in range(wins, decided + 1))
    return ways / (1 << decided)
