import pytest

from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.reports.totals import junit_properties, spend_of, totals_of
from tests.reports.samples import USAGE, Sample


@pytest.mark.parametrize(
    ("usages", "text"),
    [
        ([], "nothing spent"),
        ([Usage()], "cost unknown, tokens unknown"),
        ([USAGE, USAGE], "$0.06, 18,800 tokens"),
        ([Usage(10, 0, 2, 0.0004, estimated=True)], "$0.0004 (estimated), 12 tokens"),
        ([Usage(10, 0, 2, 0.00001)], "under $0.0001, 12 tokens"),
        ([USAGE, Usage()], "at least $0.03 (unknown for 1 request), at least 9,400 tokens"),
        ([Usage(cost=0), Usage()], "cost unknown, tokens unknown"),
    ],
)
def test_spend_never_shows_unknown_as_zero(usages, text):
    assert str(spend_of(usages)) == text


def test_coverage_counts_only_items_that_reached_a_verdict(tmp_path):
    sample = Sample(tmp_path)
    for number in range(18):
        dead = number >= 3
        sample.item(f"verify[{number}]", "failed" if dead else "passed", cause=dead and "crash")
    sample.item("gate", "passed", missing=["verify[3]"])
    assert sample.finish(1).folder.overview.coverage == [
        "verify: 3 of 18 checked (15 failed, 3 passed)",
        "gate: 0 of 1 checked (1 partial), 1 input missing",
    ]


@pytest.mark.parametrize(
    ("item", "run", "headline"),
    [
        ({}, {}, "passed: 1 of 1 item checked"),
        ({"status": "failed", "cause": "gate"}, {}, "failed: 1 of 1 item checked"),
        ({"status": "failed", "cause": "crash"}, {}, "failed, partial coverage: 0 of"),
        ({"status": "skipped"}, {}, "partial: 0 of"),
        ({"status": "running"}, {}, "stopped: 0 of"),
        ({"missing": ["a"]}, {}, "partial: 0 of"),
        ({}, {"selection": "-k a"}, "passed (selection only): 1 of"),
        ({}, {"exit_code": 4}, "stopped: 1 of"),
    ],
)
def test_the_headline_claims_no_more_than_was_done(tmp_path, item, run, headline):
    sample = Sample(tmp_path)
    sample.item("step", **item)
    for name, value in run.items():
        setattr(sample.run, name, value)
    assert sample.finish(sample.run.exit_code).folder.overview.headline.startswith(headline)


def test_a_call_under_way_does_not_make_the_cost_unknown(tmp_path):
    sample = Sample(tmp_path)
    item = sample.item("step", "running")
    sample.call(item)
    sample.call(item, usage=Usage()).state = "running"
    assert totals_of(sample.run).whole.spending == "2 agent calls: $0.03, 9,400 tokens"


def test_junit_properties(tmp_path):
    sample = Sample(tmp_path)
    item = sample.item("step", "rejected")
    sample.call(item, usage=Usage(5, 0, 2))
    assert dict(junit_properties(item)) == {
        "outcome": "rejected",
        "calls": "1",
        "replayed": "0",
        "tokens": "7",
        "cost": "unknown",
    }
