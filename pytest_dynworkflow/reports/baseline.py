"""The baseline: reads and writes the file of accepted findings.

This module imports pydantic, which is slow, so a run imports it only when it has a baseline.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import SEVERITIES
from pytest_dynworkflow.reports.fingerprints import anchor_of
from pytest_dynworkflow.reports.records import FORMAT_VERSION, replace_file
from pytest_dynworkflow.reports.text import clip

DEFAULT_BASELINE = Path(".dynamic-workflows", "baseline.json")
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
