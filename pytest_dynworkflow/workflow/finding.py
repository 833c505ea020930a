"""The common shape of a problem that an agent found."""

from pydantic import BaseModel, Field

from pytest_dynworkflow.model.run import SEVERITIES, Severity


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
