"""A run from start to end: which item goes next, and what follows when one ends."""

from __future__ import annotations

import heapq
import itertools
import json
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress

from pytest_dynworkflow.engine.calls import OnCall
from pytest_dynworkflow.engine.handler import RequestHandler
from pytest_dynworkflow.engine.job import Job, Task, Workflow
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.store import Journal, JournalFailed
from pytest_dynworkflow.model.edits import Landing
from pytest_dynworkflow.model.errors import SetupError, WorkflowError
from pytest_dynworkflow.model.messages import Assignment, ItemEnd
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workflow.graph import ItemNode

_FEW_CHECKS = 8


class Scheduler:
    """Used from the main thread, except for `desk` and the callbacks given to `post`."""

    def __init__(
        self,
        settings: Settings,
        project: Project,
        workflows: list[Workflow],
        mask: Mask,
        on_call: OnCall,
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        """`post` has a callback run on the main thread."""
        self._settings = settings
        self._root = project.root
        self._post = post
        self.journal = Journal.open(settings.journal)
        if settings.journal is None:
            self.journal.notices.append(
                "pytest's cache is off, so answers cannot be kept and a rerun pays for all again. "
                "--wf-journal PATH keeps them elsewhere."
            )
        self.flows = [Job(w, settings, project, self.journal, mask) for w in workflows]
        self.desk = RequestHandler(settings, project.root, self.flows, on_call)
        self.settled: deque[Task] = deque()
        """Tasks with a final outcome that pytest has yet to hear of."""
        self.cut_off = ""
        """Why some item did not run to its end, other than -x."""
        self.halted = ""
        """Why no further item starts."""
        self.stopping = False
        """Items under way are to end too."""
        self.error: WorkflowError | None = None
        self._queue: list[tuple[tuple[float, ...], Task]] = []
        self._numbers = itertools.count(1)
        self._landing = 0
        self._checks: set[tuple[str, ...]] = set()

    @property
    def ready(self) -> int:
        """How many items could start now."""
        return 0 if self._lands_in_turn else len(self._queue)

    @property
    def _lands_in_turn(self) -> bool:
        """One item at a time sees the edits of those before it, while checking them is cheap."""
        alone = self._settings.workers <= 1
        return alone and self._landing > 0 and len(self._checks) <= _FEW_CHECKS

    @property
    def unsettled(self) -> int:
        return len(self._queue) + len(self.desk.tasks) + self._landing

    @property
    def upcoming(self) -> int:
        """Known items that have not settled, those behind a barrier included."""
        held = (s.unfinished for flow in self.flows for s in flow.graph.stages if not s.opened)
        return self.unsettled + sum(held)

    def start(self, ordinary_tests: Iterable[str]) -> None:
        for notice in self.journal.notices:
            self.desk.notice(notice)
        for nodeid in ordinary_tests:
            self._enqueue(Task(nodeid))
        for flow in self.flows:
            flow.folder.heartbeat()
            self._offer(flow, flow.graph.start())

    def next_job(self, worker: str, *, remote: bool) -> tuple[Task, Assignment]:
        task = heapq.heappop(self._queue)[1]
        task.number, task.remote = next(self._numbers), remote
        flow, node = task.flow, task.node
        with self.desk.lock:
            self.desk.tasks[task.number] = task
            if flow is None or node is None:
                return task, Assignment(task.number, task.nodeid)
            record = node.record
            record.status, record.worker, record.started = "running", worker, time.time()
            try:
                flow.begin(node)
            except JournalFailed as error:
                self.desk.give_up(error)
            flow.folder.event("item", item=record.name, status="running", worker=worker)
        return task, flow.job_for(task, node)

    def job_ended(self, task: Task, end: ItemEnd) -> None:
        self.desk.release(task)
        flow, node = task.flow, task.node
        if end.stop == "setup":
            self.fail(SetupError(end.reason))
        elif end.stop == "interrupt":
            self.interrupt(end.reason)
        if flow is None or node is None:
            self.settled.append(task)
            return
        if self.desk.out_of_order:
            # An edit must not land while the answer behind it may be lost: a rerun would redo it.
            end = ItemEnd("not run", self.desk.out_of_order)
            self._give_up()
        elif task.excess:
            end = ItemEnd("failed", task.excess, "error")
        if end.start_over:
            task.rewind = False
            task.why = node.record.calls[-1].why if node.record.calls else ""
            self.run_again(task)
            return
        if end.status == "not run" and not self.halted:
            self.cut_off = self.cut_off or end.reason
        try:
            with self.desk.lock:
                node.record.seconds = time.time() - (node.record.started or 0.0)
                landing = flow.take_end(task, node, end)
        except (WorkflowError, OSError) as error:
            self._conclude(task, end, _not_applied(error))
            return
        if landing is None:
            self._conclude(task, end, None)
            return
        self._landing += 1
        self._checks.update(tuple(check.argv) for check in end.checks)
        landing.add_done_callback(lambda _: self._post(lambda: self._landed(task, end, landing)))

    def run_again(self, task: Task) -> None:
        """Queue a task anew, once the desk has released it."""
        task.base = None
        if task.node is not None:
            record = task.node.record
            record.status, record.sections = "pending", []
            record.calls = [call for call in record.calls if call.attempts]
        self._enqueue(task)
        if self.halted:
            self.halt(self.halted)

    def land_what_waits(self) -> None:
        if self._landing and not self.ready and not self.desk.tasks:
            for flow in self.flows:
                if flow.edits:
                    flow.lander.flush()

    def halt(self, reason: str) -> None:
        """Start no further item. Those under way go on."""
        self.halted = self.halted or reason
        while self._queue:
            task = self._queue.pop()[1]
            if task.flow is not None and task.node is not None:
                task.flow.mark(task.node, "not run", self.halted)
                self._offer(task.flow, self._settle(task, task.flow, task.node))

    def interrupt(self, reason: str) -> None:
        if not self.stopping:
            self.stopping, self.cut_off = True, reason
        self._stop_calls(reason)

    def fail(self, error: WorkflowError) -> None:
        self.error = self.error or error
        self._stop_calls("the run stopped on an error")

    def stop_landing(self) -> None:
        for flow in self.flows:
            if flow.edits:
                with suppress(OSError):  # the next run removes the copies that are left
                    flow.lander.close(cancel=True)

    def close(self) -> None:
        self.desk.calls.close()
        self.stop_landing()
        self.desk.calls.keep_the_rest()
        for flow in self.flows:
            try:
                flow.afresh.close(flow.graph.records.values())
                flow.memory.close()
            except WorkflowError as error:
                flow.notice(str(error))
        self.journal.close()
        for notice in self.journal.notices:
            self.desk.notice(notice)

    def _give_up(self) -> None:
        self.cut_off = self.cut_off or self.desk.out_of_order
        self.halt(self.desk.out_of_order)

    def _stop_calls(self, reason: str) -> None:
        with self.desk.lock:
            self.desk.admission.stop(reason)
        self.halt(reason)

    def _landed(self, task: Task, end: ItemEnd, landing: Future[Landing]) -> None:
        self._landing -= 1
        try:
            outcome = landing.result()
        except (WorkflowError, OSError) as error:
            outcome = _not_applied(error)
        self._conclude(task, end, outcome)

    def _conclude(self, task: Task, end: ItemEnd, landing: Landing | None) -> None:
        assert task.flow is not None and task.node is not None
        try:
            with self.desk.lock:
                task.flow.conclude(task.node, end, landing)
        except (JournalFailed, OSError) as error:
            self.desk.give_up(error)
            self._give_up()
        except WorkflowError as error:
            self.fail(error)
        self._offer(task.flow, self._settle(task, task.flow, task.node))

    def _settle(self, task: Task, flow: Job, node: ItemNode) -> list[ItemNode]:
        record = node.record
        self.settled.append(task)
        with self.desk.lock:
            flow.folder.event("item", item=record.name, status=record.status, reason=record.reason)
            try:
                return flow.graph.finish(node)
            except SetupError as error:
                self.fail(error)
                return []

    def _offer(self, flow: Job, nodes: list[ItemNode]) -> None:
        waiting = deque(nodes)
        while waiting:
            node = waiting.popleft()
            task = Task(node.record.nodeid, flow, node)
            try:
                with self.desk.lock:
                    must_run = flow.must_run(node)
            except (JournalFailed, OSError) as error:
                self.desk.give_up(error)
                self._give_up()
                must_run = True
            if must_run and not self.halted:
                self._enqueue(task)
                continue
            if must_run:
                flow.mark(node, "not run", self.halted)
            waiting += self._settle(task, flow, node)

    def _enqueue(self, task: Task) -> None:
        """Started chains first, then (with workers to keep busy) the longest, then as they came."""
        depth, settled_before, length = 0, False, 0.0
        if task.flow is not None and task.node is not None:
            earlier = task.flow.outcomes.earlier.get(task.node.record.name)
            depth = len(task.node.stage.upstream)
            settled_before = earlier is not None and earlier.status in ("passed", "rejected")
            if self._settings.workers > 1:
                length = earlier.seconds if earlier else self._guess_seconds(task.node)
        later = self._settings.failed_first and settled_before
        heapq.heappush(self._queue, ((later, -depth, -length, next(self._numbers)), task))

    def _guess_seconds(self, node: ItemNode) -> float:
        """From the size of the item's file, at a rough pace for a model that reads it."""
        value = node.record.value or ""
        if value.startswith('"'):
            with suppress(OSError, ValueError):
                return os.path.getsize(f"{self._root}/{json.loads(value)}") / 1000  # noqa: PTH202
        return 0.0


def _not_applied(error: Exception) -> Landing:
    return Landing("conflict", f"its edit could not be applied: {error}")
