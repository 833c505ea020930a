"""The common shape of a problem that an agent found."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from pytest_dynworkflow.model.errors import UnplacedFinding
from pytest_dynworkflow.model.run import SEVERITIES, Severity
from pytest_dynworkflow.project.locations import Location, exists, has_line
from pytest_dynworkflow.workflow.run_context import current_run_context


# Its docstring and its fields are part of the keys of stored answers.
class Finding(BaseModel):
    """One problem at one place in the project."""

    severity: Severity
    file: str = Field(description="Path relative to the project root")
    line: int | None = Field(default=None, description="First line of the problem, from 1")
    title: str = Field(description="The problem in one short line")
    description: str = Field(default="", description="What goes wrong, and when")
    suggestion: str = Field(default="", description="How to fix it")

    def at_least(self, severity: str) -> bool:
        """Return whether this is as severe as `severity`, or more."""
        if severity not in SEVERITIES:
            raise ValueError(f"unknown severity {severity!r}; choose from {', '.join(SEVERITIES)}")
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)

    def check_place(self) -> None:
        """Fail the item, as not checked, unless the file and the line exist.

        A file that `files(deleted=True)` has listed counts as existing.
        """
        __tracebackhide__ = True
        roots = [Path.cwd(), current_run_context().root]
        if problem := why_unplaced(Location(self.file, self.line), roots):
            raise UnplacedFinding(self.title, problem)


def why_unplaced(location: Location, roots: Sequence[Path]) -> str | None:
    """Return why the location is in none of these trees, or None if it is in one."""
    if location.file in current_run_context().deleted:
        return None
    if any(has_line(root, location) for root in roots):
        return None
    if any(exists(root, location.file) for root in roots):
        return f"{location.file} has no line {location.line}"
    return f"{location.file!r:.200} names no file of the project, or fits several"
