"""Seeded properties of ids, of the graph and of ranks, and their cost as a run grows."""

import json
import random
import sys

import pytest

from pytest_dynworkflow.engine.ranks import Ranks
from pytest_dynworkflow.engine.selection import Selection
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.workflow.graph import Graph, StepNode
from pytest_dynworkflow.workflow.ids import RepeatCounter, listed_ids
from pytest_dynworkflow.workflow.values import to_json

seeds = pytest.mark.parametrize("seed", range(5))
PIECES = ["a", "1", "~2", "::", "*", " ", "\n", "[", "]", "é", "\udc80", "null", "x" * 90, "-"]


def any_value(chance, depth=0):
    kind = chance.randrange(5 if depth < 2 else 3)
    if kind == 0:
        return chance.choice([0, 1, 1.0, True, None, 10**70])
    if kind < 3:
        return "".join(chance.choices(PIECES, k=chance.randrange(3)))
    parts = [any_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    return parts if kind == 3 else dict(zip(chance.sample(["id", "x"], 2), parts, strict=False))


@seeds
def test_ids_are_unique_safe_and_free_of_order(seed):
    chance = random.Random(seed)
    values = [to_json(any_value(chance)) for _ in range(300)]
    named = []
    for _ in range(2):
        chance.shuffle(values)
        named.append(
            dict(
                zip(map(RepeatCounter().unique, listed_ids(values, Mask({}))), values, strict=True)
            )
        )
    assert named[0] == named[1]
    assert len(named[0]) == len(values)
    for id in named[0]:
        assert id.isprintable()
        assert 0 < len(id) < 200
        assert "::" not in id
        assert id.strip() == id != "*"


def make_graph(count):
    first = StepNode("first", "each")
    second = StepNode("second", "each", source=first)
    third = StepNode("third", "each", source=second, variants=["x", "y"])
    middle = StepNode("middle", "gather", needs={"seconds": second})
    last = StepNode("last", "each", source=first, needs={"summary": middle})
    gate = StepNode("gate", "gather", needs={"thirds": third, "lasts": last})
    graph = Graph("flow.py", [first, second, third, middle, last, gate], Mask({}))
    for number in range(count):
        graph.add(first, f"first[{number}]", str(number), value=str(number))
    graph.add(middle, "middle")
    graph.add(gate, "gate")
    return graph


def run(graph, chance, seed, spread=6, earlier=None):
    """An item's outcome depends on its input alone, and many results are equal."""
    ready, ran = graph.start(earlier or {}), []
    while ready:
        place = chance.randrange(len(ready))
        ready[place], ready[-1] = ready[-1], ready[place]
        ran.append(node := ready.pop())
        own = random.Random(f"{seed} {node.step.name} {node.record.value}")
        single = node.step.kind == "gather"
        node.record.status = "passed" if single else own.choice(["passed"] * 4 + ["failed"])
        if node.record.status == "passed":
            count = 1 if single else own.randrange(3)
            node.record.results = [json.dumps(own.randrange(spread)) for _ in range(count)]
        # What the engine reads of every item.
        _ = node.lineage, node.blocker, node.missing, node.edited_upstream, node.step.feeds
        ready += graph.finish(node)
    assert sorted(node.record.name for node in ran) == sorted(graph.records)
    assert all(step.ended for step in graph.steps)
    return {name: record.parent for name, record in graph.records.items()}


def summary(graph):
    feeds = {name: feed.results for name, feed in graph.steps[-1].feeds.items()}
    return feeds, sorted(graph.records), [(r.value, r.status) for r in graph.in_order()]


@seeds
def test_any_finishing_order_gives_the_same_items_and_results(seed):
    chance, graphs = random.Random(seed), [make_graph(12) for _ in range(8)]
    for graph in graphs:
        run(graph, chance, seed)
        assert summary(graph) == summary(graphs[0])


@seeds
def test_equal_results_keep_their_names_from_run_to_run(seed):
    chance = random.Random(seed)
    for _ in range(10):
        parents = run(make_graph(12), chance, seed)
        assert run(make_graph(12), chance, seed, earlier=parents) == parents


@seeds
def test_names_from_unrelated_runs_change_nothing_but_names(seed):
    chance, fresh, used = random.Random(seed), make_graph(12), make_graph(12)
    run(fresh, chance, seed)
    run(used, chance, seed, earlier=run(make_graph(15), chance, seed + 1))
    assert summary(used)[::2] == summary(fresh)[::2]


@seeds
def test_each_chain_falls_to_one_shard(seed):
    graph = make_graph(20)
    run(graph, random.Random(seed), seed)
    shards = [Selection(shard=(index, 3)) for index in (1, 2, 3)]
    for node in (node for step in graph.steps if step.kind == "each" for node in step.items):
        picks = [shard.selects(node) for shard in shards]
        assert sum(picks) == 1
        assert picks == [shard.selects(node.parent or node) for shard in shards]


@seeds
def test_branches_get_their_ranks_again_in_any_order(seed):
    chance, journal = random.Random(seed), Journal.open(None)
    calls = [(chance.choice("pq"), f"/{chance.randrange(4)}") for _ in range(20)]
    runs = []
    for _ in range(4):
        ranks, taken = Ranks(journal.table("ranks")), {call: [] for call in calls}
        for call in chance.sample(calls, len(calls)):
            taken[call].append(ranks.take(*call))
        runs.append(taken)
    journal.close()
    assert all(taken == runs[0] for taken in runs)
    for prompt in "pq":
        ranks = [int(rank) for call, got in runs[0].items() if call[0] == prompt for rank in got]
        assert sorted(ranks) == list(range(len(ranks)))


def test_work_in_the_graph_grows_in_step_with_the_items():
    def steps_per_item(count):
        graph, steps = make_graph(count), [0]
        sys.setprofile(lambda *_: steps.append(steps.pop() + 1))
        try:
            run(graph, random.Random(0), 0, spread=10**6)
        finally:
            sys.setprofile(None)
        return steps[0] / len(graph.records)

    assert steps_per_item(1000) < 1.2 * steps_per_item(100)
