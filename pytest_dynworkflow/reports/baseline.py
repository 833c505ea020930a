"""The baseline: the file of accepted findings, and the rule for which findings it accepts.

This module imports pydantic, which is slow, so a run imports it only when it has a baseline.
"""

from __future__ import annotations

import functools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord
from pytest_dynworkflow.reports.fingerprints import anchor_of
from pytest_dynworkflow.reports.records import FORMAT_VERSION, replace_file
from pytest_dynworkflow.reports.text import clip

DEFAULT_BASELINE = Path(".dynamic-workflows", "baseline.json")
# Two findings on one line are taken for one when they share this much of their keywords.
# Descriptions need more, as those of different findings are about the same code.
SAME_TITLE = 1 / 3
SAME_TEXT = 1 / 2
COMPARED_CHARACTERS = 600

_WRITTEN_KEYS = (
    "file",
    "line",
    "severity",
    "title",
    "description",
    "fingerprint",
    "workflow",
    "settings",
)
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|[^\W\x00-\x7f]{1,2}")
_STOP_WORD = re.compile(
    r"a|an|the|and|or|but|not|no|is|are|was|be|been|has|have|do|does|can|could|may|might|will|"
    r"would|should|of|to|in|on|at|by|for|from|with|without|into|as|if|when|it|its|this|that|which|"
    r"so|than|then|there|here|use[sd]?|using|line|code|file|function|method|value|call(?:s|ed)?|"
    r"bug|error|issue|problem|possible|possibly|potential|missing|never|always|allows?|causes?|"
    r"unsafe|incorrect|wrong|new|old|finding"
)


class BaselineEntry(BaseModel):
    """One accepted finding. People edit the file, so only the first four fields are checked."""

    model_config = ConfigDict(strict=True)

    fingerprint: str
    severity: str
    file: str
    title: str
    line: int | None = None
    description: str = ""
    workflow: Any = None
    """The workflow that reported it."""
    settings: Any = None
    """A digest of that run's parameters."""

    @field_validator("line", mode="plain")
    @classmethod
    def _number_or_none(cls, line: object) -> int | None:
        return line if isinstance(line, int) else None

    @field_validator("description", mode="before")
    @classmethod
    def _as_text(cls, description: object) -> str:
        return str(description)

    @field_validator("title", "description")
    @classmethod
    def _compared_part(cls, text: str) -> str:
        return clip(text, COMPARED_CHARACTERS)

    @model_validator(mode="after")
    def _has_known_severity(self) -> Self:
        if self.severity not in SEVERITIES:
            raise ValueError("unknown severity")
        return self


class BaselineFile(BaseModel):
    """The content of baseline.json."""

    version: Literal[1]
    findings: list[BaselineEntry]


def read_baseline(path: Path) -> list[BaselineEntry]:
    """Return the entries, of which a missing file has none. Raise SetupError for a broken file."""
    try:
        # Not pydantic's parser, which refuses UTF-16, a byte-order mark and lone surrogates.
        return BaselineFile.model_validate(json.loads(path.read_bytes())).findings
    except FileNotFoundError:
        return []
    except ValidationError as error:
        problem = _first_problem(error)
    except (OSError, ValueError, RecursionError) as error:
        problem = f"cannot be read as JSON ({error})"
    raise SetupError(
        f"baseline {path}: {problem}. Repair it, or delete it and run `dynworkflow baseline`."
    )


def _first_problem(error: ValidationError) -> str:
    """Say what is wrong in the file's own terms, with findings counted from 1."""
    problems = error.errors()
    if any(problem["loc"] in [(), ("findings",)] for problem in problems):
        return 'expected an object with "version" and a list of "findings"'
    first = problems[0]
    if first["loc"] == ("version",):
        version = None if first["type"] == "missing" else first["input"]
        return f"it has version {version!r}; this release reads version 1"
    _, index, *keys = first["loc"]
    finding = f"finding {int(index) + 1}"
    if first["type"] == "value_error":
        severity = first["input"]["severity"]
        return f"{finding} has severity {severity!r}; valid: {', '.join(SEVERITIES)}"
    # An entry that is not an object lacks every key.
    key = keys[0] if keys else "fingerprint"
    return f'{finding} needs a string "{key}"'


def mark_accepted(
    path: Path, findings: Iterable[FindingRecord], code_by_anchor: Mapping[str, str]
) -> None:
    """Set `accepted` on each finding that an entry on the same line accepts."""
    try:
        stat = path.stat()
    except OSError:
        return
    entries = _entries_by_anchor(path, stat.st_mtime_ns, stat.st_size)
    by_anchor: dict[str, list[FindingRecord]] = defaultdict(list)
    for finding in findings:
        by_anchor[anchor_of(finding.fingerprint)].append(finding)
    for anchor, on_line in by_anchor.items():
        _accept(on_line, entries.get(anchor, []), code_by_anchor[anchor])


@functools.lru_cache(maxsize=2)
def _entries_by_anchor(path: Path, _modified: int, _size: int) -> dict[str, list[BaselineEntry]]:
    """Read the file once for all the items of a run. Its time and size are the cache's key."""
    by_anchor: dict[str, list[BaselineEntry]] = {}
    for entry in read_baseline(path):
        by_anchor.setdefault(anchor_of(entry.fingerprint), []).append(entry)
    return by_anchor


def _accept(findings: list[FindingRecord], entries: list[BaselineEntry], code: str) -> None:
    """Let each entry accept the one finding that is most like it and no more severe."""
    candidates = []
    for finding in findings:
        for index, entry in enumerate(entries):
            if SEVERITIES.index(finding.severity) < SEVERITIES.index(entry.severity):
                continue
            similarity = _similarity(finding, entry, code)
            if similarity >= 1:
                candidates.append((-similarity, finding.title, finding.severity, index))
    used_entries = set()
    # By title and severity, so that a finding that is reported twice is accepted twice.
    accepted = set()
    for _, title, severity, index in sorted(candidates):
        if index not in used_entries and (title, severity) not in accepted:
            used_entries.add(index)
            accepted.add((title, severity))
    for finding in findings:
        finding.accepted = (finding.title, finding.severity) in accepted


def _similarity(finding: FindingRecord, entry: BaselineEntry, code: str) -> float:
    """Return how alike the two are worded. From 1 upwards, they are the same finding."""
    if clip(finding.title, COMPARED_CHARACTERS).casefold() == entry.title.casefold():
        return math.inf
    # Any two findings about one line repeat its names, so those say nothing.
    names = _keywords(code)

    def overlap(first: str, second: str) -> float:
        ours = _keywords(first) - names
        theirs = _keywords(second) - names
        return len(ours & theirs) / max(1, min(len(ours), len(theirs)))

    titles = overlap(finding.title, entry.title)
    texts = overlap(f"{finding.title} {finding.description}", f"{entry.title} {entry.description}")
    return max(titles / SAME_TITLE, texts / SAME_TEXT)


@functools.lru_cache(maxsize=4096)
def _keywords(text: str) -> frozenset[str]:
    """Return the stems of the words that carry meaning."""
    words = (word.lower() for word in _WORD.findall(text[:COMPARED_CHARACTERS]))
    return frozenset(word[:5] for word in words if not _STOP_WORD.fullmatch(word))


def write_baseline(run_folder: Path, path: Path) -> int:
    """Accept the findings of the run in `run_folder`, and return how many it reported.

    An entry is dropped only by a run that looked for it again: a complete one of the same
    workflow, with the same settings.
    """
    run = _read_finished_run(run_folder)
    workflow = run["workflow"]
    settings = _settings_digest(run)
    found = [
        BaselineEntry.model_validate(finding | {"workflow": workflow, "settings": settings})
        for finding in run["findings"]
    ]
    reported = {(anchor_of(entry.fingerprint), entry.title) for entry in found}
    checked_everything = run["complete"] and not run["changed_only"]

    def is_superseded(entry: BaselineEntry) -> bool:
        if entry.workflow != workflow:
            return False
        if (anchor_of(entry.fingerprint), entry.title) in reported:
            return True
        looked_for = entry.settings == settings and entry.file not in run["left_out"]
        return bool(checked_everything and looked_for)

    kept = [entry for entry in read_baseline(path) if not is_superseded(entry)]
    _write_entries(path, found + kept)
    return len(found)


def _read_finished_run(run_folder: Path) -> dict[str, Any]:
    try:
        run: dict[str, Any] = json.loads((run_folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise SetupError(f"no run to take findings from ({error}); run a workflow first") from None
    if run.get("version") != FORMAT_VERSION or run["ended"] is None:
        raise SetupError(f"the run in {run_folder} has not finished; let it end, or run it again")
    return run


def _settings_digest(run: dict[str, Any]) -> str:
    # A param() inside a step is known only from the command line.
    given = sorted(word for word in run["rerun_options"] if word.startswith("--wf-set="))
    return digest(json.dumps(run["params"], sort_keys=True), *given)[:8]


def _write_entries(path: Path, entries: list[BaselineEntry]) -> None:
    ordered = sorted(entries, key=lambda entry: (entry.file, entry.line or 0, entry.title))
    findings = [{key: getattr(entry, key) for key in _WRITTEN_KEYS} for entry in ordered]
    text = json.dumps({"version": FORMAT_VERSION, "findings": findings}, indent=2) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, [text.encode("ascii")])
    except OSError as error:
        raise SetupError(f"cannot write the baseline {path}: {error}") from None
