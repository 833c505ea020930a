"""The scheduler, with no pytest run and no worker around it, and a clock that the tests move."""

import json

import pytest

from pytest_dynworkflow.agents.probes.repeater import Repeater
from pytest_dynworkflow.engine.decide import Reuse, RunItem, decide
from pytest_dynworkflow.engine.job import Workflow
from pytest_dynworkflow.engine.scheduler import Scheduler
from pytest_dynworkflow.engine.selection import Selection
from pytest_dynworkflow.model.messages import Aborted, ItemEnded, Restart
from pytest_dynworkflow.model.outcome import ItemOutcome
from pytest_dynworkflow.model.run import Run, StepRecord
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workflow.graph import Graph, StepNode
from tests.engine.fakes import FakeClock, settings


class Scene:
    """`first[a]`, `first[b]` and `first[c]`, a `second` item for each result, and a `gate`."""

    def __init__(self, root, **changes):
        first = StepNode("first", "each")
        second = StepNode("second", "each", source=first)
        gate = StepNode("gate", "gather", needs={"results": second})
        graph = Graph("flow.py", [first, second, gate], Mask({}))
        for id in "abc":
            graph.add(first, f"first[{id}]", id, value=json.dumps(id))
        graph.add(gate, "gate")
        steps = [StepRecord(step.name, step.kind) for step in graph.steps]
        run = Run("id", "flow.py", str(root), 0.0, ["pytest"], steps=steps)
        self.clock = FakeClock()
        self.scheduler = Scheduler(
            settings(journal=root / "journal.sqlite", **changes),
            Project(root),
            [Workflow(run, graph, Selection(), Selection(), [], "code", [], Repeater(root, None))],
            Mask({}),
            on_call=lambda *arguments: None,
            post=lambda callback: callback(),
            clock=self.clock,
        )
        self.job = self.scheduler.jobs[0]
        self.records = graph.records
        self.tasks = {}

    def start_next(self):
        task, assignment = self.scheduler.start_next("worker", remote=False)
        self.tasks[assignment.name] = task
        return assignment.name

    def end(self, name, status="passed", results=()):
        outcome = ItemOutcome(status, results=[json.dumps(result) for result in results])
        self.scheduler.task_ended(self.tasks[name], ItemEnded(outcome))

    def run_all(self, seconds=None, failing=()):
        """Run one item at a time, and return their names in that order."""
        self.scheduler.start([])
        names = []
        while self.scheduler.ready:
            names.append(name := self.start_next())
            self.clock.advance((seconds or {}).get(name, 1))
            self.end(name, "failed" if name in failing else "passed")
        return names

    def close(self):
        self.scheduler.close()
        self.job.end("")
        self.job.finish(0)


@pytest.fixture
def new_run(tmp_path):
    """Ends the last run, and gives another on the same journal."""
    scenes = []

    def make(**changes):
        if scenes:
            scenes[-1].close()
        scenes.append(Scene(tmp_path, **changes))
        return scenes[-1]

    yield make
    scenes[-1].close()


def test_a_started_chain_goes_first_and_a_gather_waits_for_all(new_run):
    run = new_run()
    run.scheduler.start([])
    assert [run.start_next(), run.start_next()] == ["first[a]", "first[b]"]
    run.end("first[b]", results=["x"])
    assert [run.start_next(), run.start_next()] == ["second[x]", "first[c]"]
    for name in ("second[x]", "first[c]"):
        run.end(name)
    assert (run.scheduler.ready, run.scheduler.unsettled, run.scheduler.upcoming) == (0, 1, 2)
    run.end("first[a]")
    assert run.start_next() == "gate"


def test_the_next_run_starts_the_longest_items_first(new_run):
    run = new_run()
    run.run_all({"first[a]": 5, "first[b]": 60, "first[c]": 20})
    assert run.records["first[b]"].seconds == 60
    assert new_run().run_all() == ["first[b]", "first[c]", "first[a]", "gate"]


def test_one_worker_keeps_the_listed_order(new_run):
    new_run().run_all({"first[c]": 60})
    assert new_run(workers=1).run_all() == ["first[a]", "first[b]", "first[c]", "gate"]


def test_a_new_item_is_guessed_to_take_as_long_as_its_file_is_large(new_run, tmp_path):
    (tmp_path / "c").write_bytes(bytes(5000))
    assert new_run().run_all()[0] == "first[c]"


def test_failures_come_before_long_items_when_asked(new_run):
    new_run().run_all({"first[a]": 60}, failing=["first[c]"])
    assert new_run(failed_first=True).run_all()[:2] == ["first[c]", "first[a]"]


def test_lf_runs_the_failure_and_the_gather_and_reuses_the_rest(new_run):
    run = new_run()
    run.run_all(failing=["first[b]"])
    assert run.records["gate"].status == "partial"
    run = new_run(last_failed=True)
    assert run.run_all() == ["first[b]", "gate"]
    assert [name for name in run.records if run.records[name].carried] == ["first[a]", "first[c]"]


def test_deciding_changes_nothing(new_run):
    new_run().run_all(failing=["first[b]"])
    run = new_run(last_failed=True, fresh=True)
    items = run.job.start()
    changes = run.scheduler.journal.read("SELECT total_changes()")
    decisions = [decide(item, run.job) for item in items]
    assert [type(each.action) for each in decisions] == [Reuse, RunItem, Reuse]
    assert [bool(each.ask_afresh) for each in decisions] == [False, True, False]
    assert [decide(item, run.job) for item in items] == decisions
    assert {record.status for record in run.records.values()} == {"pending"}
    assert run.scheduler.journal.read("SELECT total_changes()") == changes


def test_an_item_that_restarts_is_queued_again(new_run):
    run = new_run(workers=1)
    run.scheduler.start([])
    run.scheduler.task_ended(run.tasks[run.start_next()], Restart())
    assert (run.records["first[a]"].status, list(run.scheduler.settled)) == ("pending", [])
    assert [run.start_next() for _ in range(3)][-1] == "first[a]"


def test_after_an_interrupt_what_runs_may_end_and_nothing_else_starts(new_run):
    run = new_run()
    run.scheduler.start([])
    run.start_next()
    run.scheduler.task_ended(run.tasks[run.start_next()], Aborted("interrupt", "Ctrl-C"))
    run.end("first[a]", results=["x"])
    statuses = {name: record.status for name, record in run.records.items()}
    assert statuses.pop("first[a]") == "passed"
    assert statuses == dict.fromkeys(["first[b]", "first[c]", "second[x]", "gate"], "not run")
    assert (run.scheduler.cut_off, run.scheduler.unsettled) == ("Ctrl-C", 0)
