"""The options of each workflow's last runs, as they are kept for `--lf`.

Options are a mapping such as `{"--wf-agent": "codex", "--wf-set task": "docs"}`. A flag has an
empty value, and a path in the project is relative to its root.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.places import RUNS, existing_state_folders
from pytest_dynworkflow.project.outputs import make_state_folder
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.reports.history import HISTORY
from pytest_dynworkflow.reports.status import SMOKE

OptionValues = dict[str, str]

SET = "--wf-set"
NO_APPLY = "--wf-no-apply"
JOURNAL = "--wf-journal"
SHARD = "--wf-shard"
PATH_OPTIONS = ("--wf-agents", "--wf-baseline", JOURNAL)


@dataclass
class LastRun:
    """A run that `--lf` can continue. The names of its fields are stored."""

    workflow: str
    id: str
    started: float
    typed: OptionValues
    """What its command line gave, with secrets masked."""
    from_environment: OptionValues = field(default_factory=dict)
    """What PYTEST_ADDOPTS and our own variables gave."""
    rehearsal: bool = False
    passed: bool = False
    owns_params: bool = True
    """False if a `--wf-set` may have been meant for another workflow."""

    def value_of(self, option: str) -> str:
        """Return the value that the run had for an option, or "" if it had none."""
        return (self.from_environment | self.typed).get(option, "")

    def save(self, root: Path) -> None:
        """Keep this run in place of the last one with the same journal and shard.

        A rehearsal replaces only a rehearsal. Raises OSError.
        """
        kind = digest(self.value_of(JOURNAL), self.value_of(SHARD), str(self.rehearsal))
        path = make_state_folder(root, "jobs") / f"{_prefix(self.workflow)}-{kind[:12]}.json"
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(dataclasses.asdict(self)), encoding="ascii")
        draft.replace(path)


def run_to_continue(root: Path, workflow: str, given: OptionValues) -> LastRun | None:
    """Return the workflow's last run, or its last one with the journal and shard that are given.

    A rehearsal that passed leaves nothing to continue, so it does not hide a real run that did not.
    """
    runs = _saved_runs(root, _prefix(workflow))
    if not runs:
        runs = _runs_in_folders(root, workflow)
    for option in (JOURNAL, SHARD):
        alike = [run for run in runs if run.value_of(option) == given.get(option)]
        runs = alike or runs
    if not runs:
        return None
    real = [run for run in runs if not run.rehearsal]
    if runs[0].passed and real and not real[0].passed:
        return real[0]
    return runs[0]


def unfinished_workflows(root: Path) -> list[str]:
    """Return the workflows whose last run did not pass."""
    runs = [*_saved_runs(root, "*"), *_read_run_files(root, (root / RUNS).glob("*/run.json"))]
    unfinished = []
    for workflow in sorted({run.workflow for run in runs}):
        if PurePosixPath(workflow).stem == SMOKE:
            continue
        last = run_to_continue(root, workflow, {})
        if last is not None and not last.passed and (root / workflow).is_file():
            unfinished.append(workflow)
    return unfinished


def parse_options(words: list[str], folder: Path, root: Path) -> OptionValues:
    """Return those of our options in a command line that describe its job.

    `folder` is where its relative paths start.
    """
    found = {}
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if option == NO_APPLY:
            found[option] = ""
        elif option in options.WITH_VALUE:
            if not equals:
                value = next(remaining, "")
            if option == SET:
                name, _, value = value.partition("=")
                found[f"{SET} {name.strip()}"] = value
            elif option in PATH_OPTIONS:
                found[option] = _portable(folder / Path(value).expanduser(), root)
            else:
                found[option] = value
    return found


def _portable(path: Path, root: Path) -> str:
    path = path.parent.resolve() / path.name
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    return str(path)


def _prefix(workflow: str) -> str:
    return digest(workflow)[:12]


def _saved_runs(root: Path, prefix: str) -> list[LastRun]:
    runs = []
    for folder in existing_state_folders(root, "jobs"):
        for path in folder.glob(f"{prefix}-*.json"):
            with suppress(OSError, ValueError, TypeError):
                runs.append(LastRun(**json.loads(path.read_bytes())))
    return sorted(runs, key=lambda run: -run.started)


def _runs_in_folders(root: Path, workflow: str) -> list[LastRun]:
    """Return the workflow's runs by their run.json, which is all that earlier versions left."""
    stem = PurePosixPath(workflow).stem
    files = [root / RUNS / stem / "run.json", *(root / RUNS / HISTORY / stem).glob("*/run.json")]
    runs = [run for run in _read_run_files(root, files) if run.workflow == workflow]
    return sorted(runs, key=lambda run: -run.started)


def _read_run_files(root: Path, files: Iterable[Path]) -> list[LastRun]:
    runs = []
    for file in files:
        with suppress(OSError, ValueError, KeyError, TypeError):
            runs.append(_from_run_json(root, json.loads(file.read_bytes())))
    return runs


def _from_run_json(root: Path, run: dict[str, Any]) -> LastRun:
    words = []
    for word in run["rerun_options"]:
        setting, _, value = word.partition("=")
        if setting == "wf_no_apply":
            if not run["settings"]["apply"]:
                words.append(NO_APPLY)
        elif setting.startswith("wf_"):  # after -o, which an option beats
            words.insert(0, f"--{setting.replace('_', '-')}={value}")
        else:
            words.append(word)
    if shard := run["settings"]["shard"]:
        words.append(f"{SHARD}={shard[0]}/{shard[1]}")
    typed = parse_options(words, _folder_of_start(run), Path(run["root"]))
    rehearsal = "fake" in (run["settings"]["agent"], *(a["preset"] for a in run["agents"].values()))
    last = LastRun(run["workflow"], run["id"], run["started"], typed, rehearsal=rehearsal)
    last.passed = run["exit_code"] == 0
    last.owns_params = False
    return last


def _folder_of_start(run: dict[str, Any]) -> Path:
    """Return a folder from which the run's `rerun_path` leads to its workflow."""
    folder = Path(run["root"], run["workflow"])
    parts = PurePath(run["rerun_path"]).parts
    climbs = parts.count(os.pardir)
    for _ in parts[climbs:]:
        folder = folder.parent
    # The names below that are not known, and a path that climbs as far does not need them.
    return folder.joinpath(*["_"] * climbs)
