"""Run a big job across many coding agents, as a pytest run."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_dynworkflow.fixtures.agent import Agent
    from pytest_dynworkflow.fixtures.report import Report
    from pytest_dynworkflow.fixtures.shell import Shell
    from pytest_dynworkflow.fixtures.workspace import Workspace
    from pytest_dynworkflow.model.errors import AgentError, GateError, Rejected
    from pytest_dynworkflow.model.run import CallRecord, ItemRecord, Run, Severity
    from pytest_dynworkflow.processes.commands import Completed
    from pytest_dynworkflow.workflow.finding import Finding
    from pytest_dynworkflow.workflow.parallel import parallel
    from pytest_dynworkflow.workflow.results import History, Outcome, Results
    from pytest_dynworkflow.workflow.sources import changes, files, param
    from pytest_dynworkflow.workflow.steps import each, gather, once, reject, rounds
    from pytest_dynworkflow.workspace.metric import Comparison

__all__ = [
    "Agent",
    "AgentError",
    "CallRecord",
    "Comparison",
    "Completed",
    "Finding",
    "GateError",
    "History",
    "ItemRecord",
    "Outcome",
    "Rejected",
    "Report",
    "Results",
    "Run",
    "Severity",
    "Shell",
    "Workspace",
    "changes",
    "each",
    "files",
    "gather",
    "once",
    "parallel",
    "param",
    "reject",
    "rounds",
]

# Every pytest run on the machine imports this file, so each name is loaded on first use.
_NAMES_BY_MODULE = {
    "fixtures.agent": ["Agent"],
    "fixtures.report": ["Report"],
    "fixtures.shell": ["Shell"],
    "fixtures.workspace": ["Workspace"],
    "model.errors": ["AgentError", "GateError", "Rejected"],
    "model.run": ["CallRecord", "ItemRecord", "Run", "Severity"],
    "processes.commands": ["Completed"],
    "workflow.finding": ["Finding"],
    "workflow.parallel": ["parallel"],
    "workflow.results": ["History", "Outcome", "Results"],
    "workflow.sources": ["changes", "files", "param"],
    "workflow.steps": ["each", "gather", "once", "reject", "rounds"],
    "workspace.metric": ["Comparison"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
