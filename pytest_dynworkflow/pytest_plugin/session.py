"""A run of the collected workflows, from its header to its exit code."""

from __future__ import annotations

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.engine.clock import Clock
from pytest_dynworkflow.engine.job_lock import lock_job
from pytest_dynworkflow.engine.provenance import Provenance
from pytest_dynworkflow.engine.scheduler import Scheduler
from pytest_dynworkflow.fixtures.context import Resources
from pytest_dynworkflow.journal.backup import backup_of
from pytest_dynworkflow.journal.store import prune
from pytest_dynworkflow.model.errors import SetupError, WorkflowError
from pytest_dynworkflow.model.places import existing_state_folders, state_folder
from pytest_dynworkflow.model.run import CallRecord, ItemRecord, Run
from pytest_dynworkflow.processes.guard import inside_workflow, stop_guard
from pytest_dynworkflow.project.outputs import hide_journal
from pytest_dynworkflow.project.writes import listening_for_writes
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.assembly import assemble
from pytest_dynworkflow.pytest_plugin.collection import CollectionPlugin
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.continuation import Continuation, describe_run
from pytest_dynworkflow.pytest_plugin.discovery import typed_options
from pytest_dynworkflow.pytest_plugin.fork_safety import why_not_fork
from pytest_dynworkflow.pytest_plugin.header import header_lines, show_plan
from pytest_dynworkflow.pytest_plugin.items import PLACEHOLDER
from pytest_dynworkflow.pytest_plugin.last_run import LastRun
from pytest_dynworkflow.pytest_plugin.loop import LocalChannel, Loop
from pytest_dynworkflow.pytest_plugin.reporting import Reporter
from pytest_dynworkflow.pytest_plugin.runtest import ItemRunner
from pytest_dynworkflow.pytest_plugin.signals import Signals
from pytest_dynworkflow.pytest_plugin.terminal import TerminalView
from pytest_dynworkflow.reports.findings import check_baseline
from pytest_dynworkflow.reports.text import counted
from pytest_dynworkflow.reports.verdict import verdict_of
from pytest_dynworkflow.workers.checkout import Checkout
from pytest_dynworkflow.workers.inbox import Inbox
from pytest_dynworkflow.workers.pool import Launcher, WorkerPool
from pytest_dynworkflow.workers.xdist import XdistLauncher, is_remote

_TICK_SECONDS = 0.25


class WorkflowSession:
    """The plugin that runs the workflows. Making it checks all that can be checked first."""

    def __init__(
        self,
        session: pytest.Session,
        collection: CollectionPlugin,
        items: list[pytest.Item],
        signals: Signals,
        continuation: Continuation,
    ) -> None:
        self._continuation = continuation
        self._last_runs: list[LastRun] = []
        self._signals = signals
        config = self._config = session.config
        self._collection = collection
        self._project = collection.run_context.project
        self._settings = settings = options.read_settings(config)
        self._roster = Roster.load(self._project.root, options.agents_file(config), settings.agent)
        if settings.baseline is not None:
            check_baseline(settings.baseline)
        survivors = {item.nodeid for item in items}
        self._workflows = assemble(
            config, collection, settings, self._roster, survivors, continuation.doubtful_params
        )
        self._mask = collection.mask
        ours = [item for collected in collection.workflows for item in collected.items]
        self._ordinary = self._ordinary_tests(items, set(ours))
        if not config.option.collectonly:
            pytest_internals.forget_deselected(config, set(ours))
            real = [item for item in ours if getattr(item, "item_id", None) != PLACEHOLDER]
            items[:] = [*real, *self._ordinary]
        forks = settings.workers and not settings.plan
        self._why_not_fork = why_not_fork(config) if forks else ""
        self._scheduler: Scheduler | None = None
        self._any_test_passed = False
        runs = [workflow.run for workflow in self._workflows]
        self._provenance = Provenance(self._project, self._roster, runs)

    def pytest_report_collectionfinish(self) -> list[str]:
        runs = [workflow.run for workflow in self._workflows]
        if self._config.option.collectonly:
            return []
        lines = header_lines(self._config, self._settings, runs, self._why_not_fork)
        return [self._mask(line) for line in (*self._continuation.header_lines(), *lines)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._config.option.collectonly:
            return None
        try:
            if self._settings.plan:
                show_plan(self._config, self._settings, self._project, self._workflows, self._mask)
                return True
            if inside_workflow():
                raise SetupError(
                    "this pytest was started by a workflow's own agent or command, and no second "
                    "workflow starts inside one. Do the task directly."
                )
            self._signals.take_over()
            scheduler = self._run(session)
        except WorkflowError as error:
            raise pytest.UsageError(self._mask(str(error))) from None
        except OSError as error:
            raise pytest.UsageError(f"the run cannot go on: {error}") from None
        if scheduler.cut_off:
            raise session.Interrupted(self._mask(scheduler.cut_off))
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self._any_test_passed = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        scheduler = self._scheduler
        if scheduler is None:
            if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._settings.plan:
                session.exitstatus = pytest.ExitCode.OK
            return
        stopped = str(scheduler.error or scheduler.cut_off or scheduler.halted or "")
        for job in scheduler.jobs:
            job.end(stopped)
        runs = [job.run for job in scheduler.jobs]
        if self._skips_are_usual():
            for run in runs:
                for item in run.items.values():
                    item.asked_for &= item.status not in ("skipped", "deselected")
        session.exitstatus = self._exit_code(session.exitstatus, runs)
        if session.exitstatus == pytest.ExitCode.OK:
            self._note_passed()
        for job in scheduler.jobs:
            job.finish(int(session.exitstatus))
            self._config.hook.pytest_dynworkflow_finished(run=job.run, folder=job.folder.path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        """Spare pytest its last collection of garbage, which only serves warnings about tests."""
        if not self._ordinary:
            gc.freeze()

    def _run(self, session: pytest.Session) -> Scheduler:
        config = self._config
        settings = self._settings
        with ExitStack() as stack:
            stack.callback(stop_guard)
            launcher, inbox = self._launcher(session)
            stack.callback(inbox.close)
            if launcher is not None:
                stack.callback(launcher.close)
            self._lock_jobs()
            self._prepare_cache()
            stack.callback(self._prepare_cache)  # it may be deleted during the run
            self._forget_answers_if_asked()
            self._secure_landing_records()
            scheduler = Scheduler(
                settings,
                self._project,
                self._workflows,
                self._mask,
                self._on_call,
                inbox.post,
                Clock(),
            )
            stack.callback(scheduler.close)
            self._remember_options()
            self._warn(scheduler.journal.notices)
            runs = [job.run for job in scheduler.jobs]
            folders = [job.folder for job in scheduler.jobs]
            view = TerminalView(config, runs, folders, self._mask)
            config.pluginmanager.register(view, "dynworkflow-terminal")
            stack.callback(view.stop)
            self._scheduler = scheduler
            self._listen_for_writes(scheduler)
            reporter = Reporter(session, self._collection, self._mask)
            scheduler.start(item.nodeid for item in self._ordinary)
            remote = any(map(is_remote, config.getoption("tx", [])))
            checkout = Checkout(self._project) if remote else None
            self._watch(stack, scheduler, view)
            stack.callback(self._provenance.close)
            self._provenance.start()
            chores = stack.enter_context(ThreadPoolExecutor(1, "dynworkflow-history"))
            for folder in folders:
                chores.submit(folder.prune_history)
            loop = Loop(session, scheduler, reporter, inbox, self._signals)
            if launcher is None:
                resources = Resources(self._project, self._roster, LocalChannel(scheduler, inbox))
                loop.run_here(ItemRunner(session, self._collection, resources))
            else:
                loop.run_with(WorkerPool(config, scheduler, reporter, launcher, checkout))
        if scheduler.error:
            raise scheduler.error
        if not (scheduler.halted or scheduler.cut_off or session.testsfailed):
            for job in scheduler.jobs:
                for name in job.selection.sought.keys() - job.graph.records.keys():
                    raise SetupError(f"not found: the steps before it no longer make {name}")
        return scheduler

    def _listen_for_writes(self, scheduler: Scheduler) -> None:
        """Have what hooks and plugins write, up to pytest's very end, count as no change."""
        stack = ExitStack()
        stack.callback(scheduler.note_late_writes)
        stack.enter_context(listening_for_writes(self._project, scheduler.will_write))
        self._config.add_cleanup(stack.close)

    def _launcher(self, session: pytest.Session) -> tuple[Launcher | None, Inbox]:
        if not self._settings.workers:
            return None, Inbox()
        if self._why_not_fork:
            inbox = Inbox()
            taken_over = self._continuation.in_the_clear
            return XdistLauncher(self._config, self._project.root, inbox, taken_over), inbox
        from pytest_dynworkflow.pytest_plugin.worker_setup import fork_launcher

        launcher = fork_launcher(session, self._collection, self._roster, self._settings.workers)
        return launcher, launcher.inbox

    def _lock_jobs(self) -> None:
        """Keep other runs of these workflows out until the reports are written."""
        held = ExitStack()
        self._config.add_cleanup(held.close)
        for workflow in self._workflows:
            lock_job(workflow.run, self._settings, held)

    def _forget_answers_if_asked(self) -> None:
        cache = self._settings.cache
        journal = self._settings.journal
        if not (options.clears_cache(self._config) and cache and journal):
            return
        if journal.is_relative_to(cache):
            backup = backup_of(self._project.root, journal, cache)
            if dropped := prune(journal, backup, unused_days=0, mask=self._mask):
                self._warn([f"--cache-clear dropped {counted(dropped, 'paid answer')}"])

    def _remember_options(self) -> None:
        """Keep what --lf needs to continue this run, even if it is killed."""
        for workflow in self._workflows:
            last = describe_run(
                self._config,
                self._continuation,
                workflow.run,
                self._mask,
                rehearsal=workflow.is_rehearsal(self._settings),
                alone=len(self._workflows) == 1,
            )
            self._last_runs.append(last)
            try:
                last.save(self._project.root)
            except OSError as error:
                workflow.run.notices.append(f"--lf will not know this run's options: {error}")

    def _secure_landing_records(self) -> None:
        root = self._project.root
        if set(existing_state_folders(root, "landings")) - {state_folder(root, "landings")}:
            from pytest_dynworkflow.landing.records import LandingRecords

            with suppress(OSError):  # they are also found where they are
                LandingRecords(root).move_to_state_folder()

    def _note_passed(self) -> None:
        for last in self._last_runs:
            last.passed = True
            with suppress(OSError):
                last.save(self._project.root)

    def _prepare_cache(self) -> None:
        cache, journal = options.cache_folder(self._config), self._settings.journal
        if cache is not None and journal is not None and journal.is_relative_to(cache):
            with suppress(OSError):  # the journal then says that answers cannot be kept
                if self._project.root == self._config.rootpath:
                    self._config.cache.mkdir(journal.parent.name)
                hide_journal(journal, cache)

    def _warn(self, notices: list[str]) -> None:
        terminal: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None:
            return
        for notice in notices:
            terminal.write_line(notice, yellow=True)

    def _watch(self, stack: ExitStack, scheduler: Scheduler, view: TerminalView) -> None:
        """Keep the terminal and the run folder current."""
        ended = threading.Event()

        def tick() -> None:
            while not ended.wait(_TICK_SECONDS):
                view.tick()
                with scheduler.handler.lock:
                    for job in scheduler.jobs:
                        job.folder.heartbeat()

        thread = threading.Thread(target=tick, name="dynworkflow-watch", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(ended.set)

    def _on_call(self, item: ItemRecord, call: CallRecord, prompt: str, answer: str | None) -> None:
        if call.attempts:
            self._provenance.agent_was_called(call.role)
        self._config.hook.pytest_dynworkflow_call(
            item=item, call=call, prompt=prompt, answer=answer
        )

    def _ordinary_tests(
        self, items: list[pytest.Item], ours: set[pytest.Item]
    ) -> list[pytest.Item]:
        """Return the tests that share the run with the workflows, after --lf has had its say."""
        tests = [item for item in items if item not in ours]
        if not self._settings.last_failed:
            return tests
        failed = pytest_internals.last_failed_ids(self._config)
        if not failed:
            return tests
        self._config.hook.pytest_deselected(items=[t for t in tests if t.nodeid not in failed])
        return [test for test in tests if test.nodeid in failed]

    def _skips_are_usual(self) -> bool:
        """Return whether skips and addopts mean here what they mean in any pytest run.

        They do in a suite that has some tests with our fixtures, unless nothing at all passed.
        """
        if self._config.getoption("setuponly", False):
            typed = typed_options(self._config)
            return bool(typed.setuponly or typed.setupplan)
        return self._collection.is_test_suite and self._any_test_passed

    def _exit_code(self, pytests_code: int, runs: list[Run]) -> int:
        """Return the exit code that follows from the verdicts, unless pytest has a worse one."""
        if pytests_code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return pytests_code
        if code := max(verdict_of(run).exit_code for run in runs):
            return pytest.ExitCode(code)
        if any(map(self._may_be_idle, runs)):
            return pytest.ExitCode.OK
        return pytests_code

    def _may_be_idle(self, run: Run) -> bool:
        """Return whether running no item is a result, and not a selection that matched nothing."""
        if self._settings.last_failed and any(item.carried for item in run.items.values()):
            return True
        return run.changed_only or self._settings.shard is not None
