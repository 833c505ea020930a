"""Notices the files that earlier steps made after a step's `files()` had been listed."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import Gap
from pytest_dynworkflow.workflow.graph import Graph, StepNode
from pytest_dynworkflow.workflow.run_context import FileListing

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_ADVICE = (
    "Run again, or list them later, with `yield from files(...)` in a @gather after the step that "
    "makes them. To leave them out on purpose, use files(..., exclude=...)."
)


class LateFiles:
    """Lists each step's files once more, as soon as all steps above it have ended."""

    def __init__(self, graph: Graph, listings: list[FileListing]) -> None:
        self._steps = graph.steps
        self._waiting: dict[StepNode, list[FileListing]] = {}
        for step in graph.steps[1:]:
            if listings and step.kind == "each" and step.source is None:
                self._waiting[step] = _listings_behind(step, listings)

    def take_gaps(self) -> list[Gap]:
        """Return what is amiss with the steps whose turn has come, each step's only once."""
        gaps = []
        for step in list(self._waiting):
            place = self._steps.index(step)
            earlier = self._steps[:place]
            if not all(each.ended for each in earlier):
                continue
            listings = self._waiting.pop(step)
            if not any(each.items for each in earlier):
                continue
            # With workers, a step that does not wait for the earlier ones may have made its own.
            if late := _new_files(listings) - _edited_by(self._steps[place:]):
                reason = f"made or changed after files() was listed for step {step.name}"
                gaps.append(Gap("file", reason, _ADVICE, sorted(late)))
        return gaps


def _new_files(listings: list[FileListing]) -> set[str]:
    new: set[str] = set()
    for listing in listings:
        with suppress(SetupError):  # nothing matches any more
            new |= set(listing.list_again()).difference(listing.files)
    return new


def _listings_behind(step: StepNode, listings: list[FileListing]) -> list[FileListing]:
    """Return the listings that a step's values come from, also by way of a filter or a record."""
    if not step.items:
        return [listing for listing in listings if not listing.files]
    values = ",".join(item.record.value or "" for item in step.items)
    named = set(json.loads(f"[{','.join(_JSON_STRING.findall(values))}]"))
    used = [listing for listing in listings if not named.isdisjoint(listing.files)]
    # A wider listing, made for another step, shares files with this step's own.
    whole = [listing for listing in used if named.issuperset(listing.files)]
    return whole or used


def _edited_by(steps: Iterable[StepNode]) -> set[str]:
    edits = (item.record.edit for step in steps for item in step.items)
    return {file for edit in edits if edit for file in edit.files}
