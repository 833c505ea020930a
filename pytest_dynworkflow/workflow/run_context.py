"""What `files` and `param` need to know about the pytest run that imports a workflow."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_dynworkflow.project.project import Project

# -k also matches the names of a function's attributes, so this one holds no likely word.
STEP_ATTRIBUTE = "__wf__"


@dataclass
class RunContext:
    root: Path
    settings: dict[str, str] = field(default_factory=dict)
    """From --wf-set."""
    since: str | None = None
    outputs: list[Path] = field(default_factory=list)
    """What the run itself writes."""
    params: dict[str, Any] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    changed_only: bool = False
    """A source was narrowed to changed files, so that having nothing to do is no mistake."""
    in_workflow: bool = False
    """False while an ordinary test imports the file, which no empty source should break."""

    @cached_property
    def project(self) -> Project:
        from pytest_dynworkflow.project.project import Project

        project = Project(self.root)
        project.exclude(self.outputs)
        return project


# A stack, because pytest can run inside pytest. Module-level calls have no other way to the run.
run_contexts: list[RunContext] = []


def current_run_context() -> RunContext:
    return run_contexts[-1] if run_contexts else RunContext(Path.cwd())
