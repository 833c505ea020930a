"""`--wf-plan` prints the decisions that the run then acts on."""

import pytest

from tests.support.projects import FLOW

CHAIN = """
    @once
    def rules(agent):
        return agent("a", "say strict", inputs=[])

    @each(n=range(4), rule=rules)
    def ask(n, rule, agent):
        answer = agent("a", f"say {n}\\nif broken{n} exit 1", inputs=[])
        return int(answer)

    @each(n=ask)
    def double(n, agent):
        return agent("a", f"say {2 * n}", inputs=[])

    @gather(results=double)
    def gate(results): ...
"""


def planned(result):
    return {line.strip() for line in result.stdout.lines if line.startswith("    ")}


def ran(sandbox):
    items = sandbox.items().items()
    return {name for name, item in items if not item["carried"] and item["status"] != "deselected"}


@pytest.mark.parametrize(
    "options",
    [[], ["--lf"], ["-k", "double"], ["--deselect", f"{FLOW}::ask[1]"], ["--wf-shard=1/2"]],
    ids=" ".join,
)
def test_a_plan_lists_exactly_the_items_that_run(sandbox, options):
    sandbox.workflow(CHAIN)
    assert sandbox.run().ret == 0
    plan = planned(sandbox.run("--wf-plan", "-v", *options))
    sandbox.run(*options)
    assert plan == ran(sandbox) != set()


def test_a_plan_with_lf_lists_the_failure_and_counts_the_rest(sandbox):
    sandbox.workflow(CHAIN)
    sandbox.flag("broken2").touch()
    assert sandbox.run().ret == 1
    result = sandbox.run("--wf-plan", "--lf")
    assert planned(result) == {"ask[2]", "gate"}
    result.stdout.fnmatch_lines(
        ["ask (*): 1 item; 3 carried over", "double (*): 0 items known so far*; 3 carried over"]
    )


def test_a_first_plan_lists_what_waits_for_a_result_that_is_not_known_yet(sandbox):
    sandbox.workflow(CHAIN)
    assert planned(sandbox.run("--wf-plan")) == {"rules", "gate", *(f"ask[{n}]" for n in range(4))}
