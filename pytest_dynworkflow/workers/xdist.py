"""Workers that xdist starts, here or on other machines. Every use of its internals is here."""

from __future__ import annotations

import os
import signal
import sys
import threading
import types
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_dynworkflow.model.errors import SetupError

if TYPE_CHECKING:
    from pytest_dynworkflow.model.messages import Hello
    from pytest_dynworkflow.workers.inbox import Inbox
    from pytest_dynworkflow.workers.pool import WorkerHandle
    from pytest_dynworkflow.workers.worker import Worker

_OWN_PLUGINS = ("dsession", "terminaldistreporter")


def worker_count(config: pytest.Config) -> int:
    if config.getoption("dist", "no") == "no" or not config.option.tx or config.option.collectonly:
        return 0
    from xdist.workermanage import parse_tx_spec_config

    return len(parse_tx_spec_config(config))


def is_remote(spec: str) -> bool:
    """Return whether a `--tx` entry names a worker with a checkout of its own."""
    return not spec.rpartition("*")[2].startswith("popen") or "chdir=" in spec or "via=" in spec


def replace_auto_worker_count(config: pytest.Config, count: int) -> None:
    """Make `-n auto` mean `count` workers, in place of the number that xdist worked out."""
    given = getattr(config.known_args_namespace, "numprocesses", None)
    if given not in ("auto", "logical") or config.getoption("usepdb", False):
        return
    config.option.numprocesses = count
    config.option.tx = ["popen"] * min(count, config.option.maxprocesses or count)
    if config.option.dist == "no":
        config.option.dist = "load"


class XdistTakeover:
    """The plugin that holds xdist's session back until collection shows if there is a workflow."""

    def __init__(self) -> None:
        self._held: dict[str, Any] = {}
        self._handed_back = False
        self._skipped_files: list[pytest.CollectReport] = []

    def pytest_plugin_registered(
        self, plugin: object, plugin_name: str, manager: pytest.PytestPluginManager
    ) -> None:
        if plugin_name in _OWN_PLUGINS and not self._handed_back:
            self._held[plugin_name] = plugin
            manager.unregister(plugin)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._skipped_files.append(report)

    def hand_back(self, session: pytest.Session) -> None:
        """Let xdist start its workers and run the session, as it would have."""
        self._handed_back = True
        for name, plugin in self._held.items():
            session.config.pluginmanager.register(plugin, name)
        if dsession := self._held.get("dsession"):
            # The workers collect anew, and what they report must not count twice.
            for report in self._skipped_files:
                dsession._failed_collection_errors[report.longrepr] = True
            dsession.pytest_sessionstart(session)

    @property
    def holds_session(self) -> bool:
        """Whether this run would be xdist's, but for us."""
        return "dsession" in self._held


class _NodeLike:
    """As much of xdist's node as pytest's reporters read."""

    def __init__(self, id: str) -> None:
        self.gateway = types.SimpleNamespace(id=id)
        self.workerinfo = {
            "id": id,
            "sysplatform": sys.platform,
            "version_info": tuple(sys.version_info),
            "executable": sys.executable,
        }


def node_like(id: str) -> object:
    """Return a stand-in for xdist's node, for a forked worker."""
    return _NodeLike(id)


def pose_as_xdist_worker(config: Any, id: str, count: int, run: str) -> None:
    """Set up what xdist documents for its workers, such as the `worker_id` fixture."""
    run = config.option.testrunuid or run
    config.workerinput = {"workerid": id, "workercount": count, "testrunuid": run}
    config.workerinput["mainargv"] = sys.argv
    config.workeroutput = {}
    os.environ["PYTEST_XDIST_WORKER"] = id
    os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(count)
    os.environ["PYTEST_XDIST_TESTRUNUID"] = run


class _XdistHandle:
    """The controller's end of a worker that xdist started."""

    def __init__(self, node: Any, remote: bool, options: dict[str, str]) -> None:
        self.id: str = node.gateway.id
        self.remote = remote
        self.node: object = node
        node.workerinfo = _NodeLike(self.id).workerinfo
        self.channel = node.gateway.newchannel()
        self._alarm = node.gateway.newchannel()
        node.workerinput["dynworkflow"] = (self.channel, self._alarm, remote, options)

    def send(self, text: str) -> None:
        with suppress(OSError):
            self.channel.send(text)

    def interrupt(self) -> None:
        with suppress(OSError):
            self._alarm.send(None)


class XdistLauncher:
    """Starts workers through xdist. As a pytest plugin, it is handed each node before that."""

    def __init__(
        self, config: pytest.Config, root: Path, inbox: Inbox, options: dict[str, str]
    ) -> None:
        """`options` are those that the run has besides its command line, which xdist sends."""
        from xdist.workermanage import NodeManager

        self._config = config
        self._root = root
        self._options = options
        self.inbox = inbox
        self._manager: Any = NodeManager(config)
        self._synced = bool(config.option.rsyncdir or config.getini("rsyncdirs"))
        if not self._synced:
            self._manager.roots = []  # or xdist would copy pytest itself into each checkout
        self._specs: list[Any] = list(self._manager.specs)
        self._handles: dict[Any, _XdistHandle] = {}
        self._retired: set[WorkerHandle] = set()
        config.pluginmanager.register(self)
        config.hook.pytest_xdist_setupnodes(config=config, specs=self._specs)

    @property
    def room(self) -> int:
        return len(self._specs)

    def pytest_configure_node(self, node: Any) -> None:
        self._handles[node] = _XdistHandle(
            node, is_remote(_spelled(node.gateway.spec)), self._options
        )

    def start(
        self, on_text: Callable[[WorkerHandle, str], None], on_end: Callable[[WorkerHandle], None]
    ) -> WorkerHandle:
        spec = self._specs.pop(0)

        def on_event(event: tuple[str, dict[str, Any]]) -> None:
            self.inbox.post(lambda: self._on_event(spec, *event, on_end))

        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(self._config.invocation_params.dir)
                if not self._synced:
                    patch.setattr("xdist.workermanage.make_reltoroot", self._in_checkout)
                node = self._manager.setup_node(spec, on_event)
        except Exception as error:  # execnet has a kind of its own for each transport
            raise SetupError(f"worker {_spelled(spec)} could not be started: {error!r}") from None
        handle = self._handles[node]
        handle.channel.setcallback(lambda text: self.inbox.post(lambda: on_text(handle, text)))
        return handle

    def retire(self, handle: WorkerHandle) -> None:
        self._retired.add(handle)

    def close(self) -> None:
        self._manager.group.terminate(1.0)

    def _in_checkout(self, roots: object, arguments: list[str]) -> list[str]:
        """Rewrite pytest's arguments for a remote worker, which starts in its checkout's root."""
        named = {self._path_of(argument) for argument in self._config.args}
        rewritten = []
        for argument in arguments:
            path = self._path_of(argument)
            if path in named and path.is_relative_to(self._root):
                _, separator, name = argument.partition("::")
                rewritten.append(path.relative_to(self._root).as_posix() + separator + name)
            else:
                rewritten.append(argument.replace(str(self._root), "."))
        return rewritten

    def _path_of(self, argument: str) -> Path:
        path = self._config.invocation_params.dir / argument.partition("::")[0]
        return Path(os.path.normpath(path))

    def _on_event(
        self, spec: Any, name: str, details: dict[str, Any], on_end: Callable[[WorkerHandle], None]
    ) -> None:
        node, hook = details.get("node"), self._config.hook
        if name == "workerready" and node is not None:
            node.workerinfo = {**details["workerinfo"], "id": node.gateway.id, "spec": spec}
            hook.pytest_testnodeready(node=node)
        elif name == "warning_recorded":
            hook.pytest_warning_recorded.call_historic(kwargs=details)
        elif name in ("workerfinished", "errordown") and node in self._handles:
            handle = self._handles.pop(node)
            hook.pytest_testnodedown(node=node, error=details.get("error"))
            on_end(handle)
            if handle not in self._retired:
                spec.id = None
                self._manager.group.allocate_id(spec)
                self._specs.append(spec)


def _spelled(spec: object) -> str:
    return str(spec).removeprefix("execmodel=main_thread_only//")


class XdistConnection:
    """The worker's end of the channels that `XdistLauncher` opened to it."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._channel, self._alarm, remote, options = config.workerinput["dynworkflow"]
        self.options: dict[str, str] = options
        """What `--lf` took over from the last run."""
        self.remote: bool = remote
        """Whether this worker has a checkout of its own."""

    def serve(self, worker: Worker, hello: Hello) -> None:
        # Also called when the controller dies, which must not leave an agent running.
        self._alarm.setcallback(lambda _: _interrupt_main_thread(), endmarker=None)
        _stop_relaying_reports(self._config)
        with suppress(EOFError, OSError):
            worker.serve(self._channel, hello)

    def refuse(self, reason: str) -> None:
        """Tell the controller why this worker cannot serve."""
        from pytest_dynworkflow.workers.worker import refuse

        refuse(self._channel, reason)


def _stop_relaying_reports(config: pytest.Config) -> None:
    """Turn off xdist's own relay of reports, which insists on its own item numbers."""
    for implementation in config.hook.pytest_runtest_logreport.get_hookimpls():
        if type(implementation.plugin).__name__ == "WorkerInteractor":
            setattr(implementation, "function", lambda report: None)  # noqa: B010


def _interrupt_main_thread() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
