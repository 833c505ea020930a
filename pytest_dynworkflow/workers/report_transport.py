"""pytest's reports on their way from a worker to the controller."""

from __future__ import annotations

from typing import Any

import pytest

_BARE_SIZE = len(vars(pytest.TestReport("", ("", None, ""), {}, "passed", None, "call")))


def pack(config: pytest.Config, reports: list[pytest.TestReport]) -> list[dict[str, Any]]:
    """Return reports as plain data. Those of an item that simply passed are cut short."""
    first = reports[0] if reports else None
    if first is not None and all(_is_bare(report, first) for report in reports):
        phases = [(r.when, r.duration, r.start, r.stop) for r in reports]
        return [{"bare": (first.nodeid, first.location, first.keywords, phases)}]
    serialize = config.hook.pytest_report_to_serializable
    return [serialize(config=config, report=report) for report in reports]


def unpack(
    config: pytest.Config, packed: list[dict[str, Any]], node: object
) -> list[pytest.TestReport]:
    """Return the reports that `pack` was given, as coming from `node`."""
    if packed and "bare" in packed[0]:
        nodeid, location, keywords, phases = packed[0]["bare"]
        place = tuple(location)
        return [
            pytest.TestReport(nodeid, place, keywords, "passed", None, when, (), *times, node=node)
            for when, *times in phases
        ]
    reports = []
    for data in packed:
        # JSON has made lists of these tuples.
        data["location"] = tuple(data["location"])
        data["sections"] = [tuple(section) for section in data["sections"]]
        data["user_properties"] = [tuple(pair) for pair in data["user_properties"]]
        if isinstance(data["longrepr"], list):
            data["longrepr"] = tuple(data["longrepr"])
        report = config.hook.pytest_report_from_serializable(config=config, data=data)
        report.node = node
        reports.append(report)
    return reports


def _is_bare(report: pytest.TestReport, first: pytest.TestReport) -> bool:
    return (
        report.passed
        and not (report.sections or report.user_properties or report.longrepr)
        and len(vars(report)) == _BARE_SIZE
        and (report.nodeid, report.keywords) == (first.nodeid, first.keywords)
    )
