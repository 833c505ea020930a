"""Sets up a worker process to run this session's items, whether it is forked or xdist's."""

from __future__ import annotations

import functools
from importlib import import_module

import pytest

from pytest_dynworkflow.agents.environment import child_environment
from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.fixtures.context import Resources
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.messages import Hello
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.collection import CollectionPlugin
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.continuation import apply_options
from pytest_dynworkflow.pytest_plugin.discovery import NamedFiles
from pytest_dynworkflow.pytest_plugin.masking import MaskingPlugin
from pytest_dynworkflow.pytest_plugin.runtest import ItemRunner
from pytest_dynworkflow.workers.fork import ForkLauncher
from pytest_dynworkflow.workers.worker import RemoteChannel, Worker
from pytest_dynworkflow.workers.xdist import XdistConnection


def fork_launcher(
    session: pytest.Session, collection: CollectionPlugin, roster: Roster, count: int
) -> ForkLauncher:
    """Return a launcher whose workers are copies of this process, as it is now."""

    def make_worker() -> Worker:
        # What is loaded here is loaded once, and all workers share its memory.
        for name in {name for each in collection.workflows for name in each.fixtures}:
            import_module(f"pytest_dynworkflow.fixtures.{name}")
        for spec in roster.entries.values():
            child_environment(spec)  # compiles its patterns
        return _make_worker(session, collection, roster, remote=False)

    config = session.config
    temporary = pytest_internals.base_temporary_folder(config, collection.items)
    after_fork = functools.partial(pytest_internals.become_worker, config, temporary)
    return ForkLauncher(config, count, make_worker, after_fork)


class XdistWorker:
    """The plugin inside a worker that xdist started. It takes the place of xdist's own loop."""

    def __init__(self, config: pytest.Config, targets: NamedFiles) -> None:
        self._connection = XdistConnection(config)
        apply_options(config, self._connection.options)
        self._collection = CollectionPlugin(config, targets)
        self._errors: list[str] = []
        config.pluginmanager.register(self._collection)
        config.pluginmanager.register(MaskingPlugin(config, self._collection))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(f"{report.nodeid}: {report.longreprtext.strip().splitlines()[-1]}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config = session.config
        project = self._collection.run_context.project
        remote = self._connection.remote
        hello = Hello()
        try:
            agents_file = options.agents_file(config)
            roster = Roster.load(project.root, agents_file, options.agent_override(config))
            if remote:
                hello.checkout = project.snapshot().ids
        except WorkflowError as error:
            self._errors.append(str(error))
        if self._errors:
            self._connection.refuse(self._errors[0])
        else:
            worker = _make_worker(session, self._collection, roster, remote=remote)
            self._connection.serve(worker, hello)
        return True


def _make_worker(
    session: pytest.Session, collection: CollectionPlugin, roster: Roster, *, remote: bool
) -> Worker:
    channel = RemoteChannel()
    resources = Resources(collection.run_context.project, roster, channel, remote)
    return Worker(session.config, channel, ItemRunner(session, collection, resources))
