import itertools
import random

import pytest

from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.workspace.metric import compare, read_metric


@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("12\n", 12),
        ("\ufeff-1.5e-3\r\n", -0.0015),
        ("run 1 of 2\np95: \x1b[32m0.25\x1b[0m s\n\n", 0.25),
        ('{"score": 0}', 0),
        ('{"metric": "accuracy", "value": 0.9}', 0.9),
        ('{"metric": 9}\nlog 3\n{\n  "runs": 5,\n  "metric": "2.5"\n}\ndone\n', 2.5),
    ],
)
def test_a_metric_is_read(output, value):
    assert read_metric(output) == value


@pytest.mark.parametrize(
    "output",
    [
        *("", "fast", "1,234", "3 runs in 1.2 s", "nan", "loss at 3: nan", "1e999", '{"time": 3}'),
        *('{"metric": null}', '{"metric": true}', '{"metric": NaN}', '{"value": [1]}'),
        pytest.param('{"a":' * 50_000, id="deep"),
    ],
)
def test_an_unclear_metric_is_refused(output):
    with pytest.raises(ItemError, match="metric"):
        read_metric(output)


@pytest.mark.parametrize(
    ("old", "new", "better", "accepted"),
    [
        (10, 9, "lower", True),
        (10, 9.5, "lower", False),
        (10, 9, "higher", False),
        (-10, -9, "higher", True),
        (0, 1, "higher", True),
        (0, 0, "lower", False),
    ],
)
def test_an_exact_metric_needs_the_minimum_gain(old, new, better, accepted):
    result = compare(lambda: old, lambda: new, better=better, min_gain=0.1, noisy=False)
    assert (result.baseline, result.candidate, result.accepted) == (old, new, accepted)


NOISES = {
    "quiet": lambda randomness, tick: randomness.gauss(1, 0.01),
    "loud": lambda randomness, tick: randomness.lognormvariate(0, 0.15),
    "spikes": lambda randomness, tick: randomness.gauss(1, 0.05) + 2 * (randomness.random() < 0.1),
    "drift": lambda randomness, tick: randomness.gauss(1, 0.03) * 0.98**tick,
    "second is faster": lambda randomness, tick: randomness.gauss(1, 0.03) - 0.1 * (tick % 2),
    "coarse clock": lambda randomness, tick: round(randomness.gauss(1, 0.05), 1),
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_told_from_a_gain(noise):
    randomness = random.Random(7)

    def passes(factor):
        ticks = itertools.count()

        def measure():
            return NOISES[noise](randomness, next(ticks))

        return compare(
            measure, lambda: factor * measure(), better="lower", min_gain=0, noisy=True
        ).accepted

    assert sum(passes(1) for _ in range(200)) <= 4
    assert sum(passes(0.8) for _ in range(200)) >= 190
