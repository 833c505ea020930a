"""What `files` and `param` need to know about the pytest run that imports a workflow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pytest_dynworkflow.model.run import SourceNotes
    from pytest_dynworkflow.project.project import Project

# -k also matches the names of a function's attributes, so this one holds no likely word.
STEP_ATTRIBUTE = "__wf__"


class FileListing(NamedTuple):
    """What one call of `files` returned, with the means to repeat it."""

    files: tuple[str, ...]
    list_again: Callable[[], list[str]]


@dataclass
class RunContext:
    """The state that a pytest run shares with the `files` and `param` calls of its workflows."""

    root: Path
    settings: dict[str, str] = field(default_factory=dict)
    """The values given with --wf-set."""
    since: str | None = None
    outputs: list[Path] = field(default_factory=list)
    """The files and folders that the run itself writes."""
    params: dict[str, Any] = field(default_factory=dict)
    """The value of each `param` so far."""
    listings: list[FileListing] = field(default_factory=list)
    """The calls of `files` in the file that is being imported."""
    deleted: set[str] = field(default_factory=set)
    """The files that a change under review deletes. Findings may still be about them."""
    in_workflow: bool = False
    """False while an ordinary test imports the file, which no empty source should break."""

    @cached_property
    def sources(self) -> SourceNotes:
        """The notes of the file that is being imported, or of the item that is running."""
        from pytest_dynworkflow.model.run import SourceNotes

        return SourceNotes()

    @cached_property
    def project(self) -> Project:
        from pytest_dynworkflow.project.project import Project

        project = Project(self.root)
        project.exclude(self.outputs)
        return project


# A stack, because pytest can run inside pytest. Module-level calls have no other way to the run.
run_contexts: list[RunContext] = []


def current_run_context() -> RunContext:
    """Return the context of the innermost pytest run, or a new one outside pytest."""
    if run_contexts:
        return run_contexts[-1]
    return RunContext(Path.cwd())
