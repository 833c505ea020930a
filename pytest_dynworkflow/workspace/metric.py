"""Reads a metric from a command's output, and tells a gain from noise."""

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

# After so many pairs the test is made, and measuring stops if chance explains it this easily.
_LOOKS = ((10, 0.65), (20, 0.3), (40, 0.05), (60, 0.0))
# For each look. So an edit that changes nothing passes less than once in a hundred times.
_SIGNIFICANCE = 0.0035


@dataclass(frozen=True, slots=True)
class Comparison:
    baseline: float
    """The median, when there were several measurements. So is `candidate`."""
    candidate: float
    gain: float
    """As a share of the baseline. Positive is better, whichever direction that is."""
    accepted: bool
    reason: str


def read_metric(stdout: str) -> float:
    """From JSON with `metric`, `score` or `value`, or else the one number on the last line."""
    text = _COLOUR.sub("", stdout).lstrip("\ufeff").strip()
    value = _from_json(text)
    if value is None:
        last = text[-_TAIL_CHARACTERS:].splitlines()[-1] if text else ""
        numbers = _NUMBER.findall(last)
        if len(numbers) != 1 or last.endswith("}"):
            raise ItemError(
                f"no metric in the command's output, which ends with {last[-200:]!r}. Print one "
                'number on the last line, or JSON such as {"metric": 1.5}.'
            )
        value = numbers[0]
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            number = float(value)
            if math.isfinite(number):
                return number
    raise ItemError(f"the metric must be a finite number, but it is {str(value)[:200]!r}")


def _from_json(text: str) -> object:
    """The metric of the last object that starts a line and has one."""
    starts = [match.start() for match in re.finditer(r"(?m)^\{", text)]
    for start in reversed(starts[-100:]):
        with suppress(ValueError, RecursionError):
            fields, _ = json.JSONDecoder().raw_decode(text, start)
            for key in _KEYS:
                # As in {"metric": "accuracy", "value": 0.9}, a key may only name the metric.
                if isinstance(fields.get(key), int | float):
                    return fields[key]
            if present := [fields[key] for key in _KEYS if key in fields]:
                return "null" if present[-1] is None else present[-1]
    return None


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
    first = baseline(), candidate()
    if not noisy:
        return _judge([first], sign, min_gain, None)
    pairs: list[tuple[float, float]] = []
    for count, hopeless in _LOOKS:
        while len(pairs) < count:
            # Each goes first in turn, so that neither order nor drift favours one.
            pairs.append(
                (candidate(), baseline())[::-1] if len(pairs) % 2 else (baseline(), candidate())
            )
        chance = _chance([sign * (new - old) for old, new in pairs])
        comparison = _judge(pairs, sign, min_gain, chance)
        if comparison.accepted or chance > hopeless:
            break
    return comparison


def _judge(
    pairs: list[tuple[float, float]], sign: int, min_gain: float, chance: float | None
) -> Comparison:
    old, new = median(old for old, _ in pairs), median(new for _, new in pairs)
    step = sign * (new - old)
    gain = step / abs(old) if old else math.copysign(1.0, step) * bool(step)
    if gain <= 0:
        fault = "no gain"
    elif gain < min_gain and not math.isclose(gain, min_gain):
        fault = f"a gain of {gain:.1%} is less than the {min_gain:.1%} asked for"
    elif chance is not None and chance > _SIGNIFICANCE:
        fault = f"a gain of {gain:.1%} is within the noise"
    else:
        fault = ""
    figures = f"{old:.6g} -> {new:.6g}"
    if chance is not None:
        figures += f", medians of {len(pairs)} pairs, p = {chance:.2g}"
    return Comparison(old, new, gain, not fault, f"{fault or f'a gain of {gain:.1%}'} ({figures})")


def _chance(gains: list[float]) -> float:
    """How often a coin would win as many pairs. Sizes do not count, so neither do outliers."""
    wins, decided = sum(gain > 0 for gain in gains), sum(gain != 0 for gain in gains)
    ways = sum(math.comb(decided, count) for count in range(wins, decided + 1))
    return ways / (1 << decided)
