"""Runaway steps and agents are refused, under a cap on memory and on processor time."""

import resource
import subprocess
import sys

from tests.support.projects import FLOW


def run_capped(sandbox, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command = [sys.executable, "-m", "pytest", FLOW, *arguments]
    return subprocess.run(command, preexec_fn=cap, capture_output=True, encoding="utf-8")


def test_a_step_that_never_ends_fails_alone(sandbox):
    sandbox.agents(default={"command": ["yes"]})
    sandbox.workflow("""
        @each(kind=["small", "none", "large"])
        def endless(kind):
            while True:
                yield {"small": 1, "none": None, "large": kind == "large" and "x" * 1_000_000}[kind]

        @once
        def talks(agent):
            agent("a", "hi")

        @once
        def prints(shell):
            shell(["yes"])

        @once
        def reports(report):
            while True:
                report.markdown("x" * 10_000_000)

        @once
        def logs(report):
            while True:
                report.log("more")

        @once
        def fine(): ...
    """)
    assert run_capped(sandbox).returncode == 1
    reasons = {name: item["reason"] for name, item in sandbox.items().items()}
    for name, words in {
        "endless[small]": "over 250,000 results",
        "endless[none]": "over 250,000 results",
        "endless[large]": "over 64 MB",
        "talks": "limit of 64 MB",
        "prints": "output limit",
        "logs": "over 100,000 calls, commands and report entries",
        "reports": "over 64 MB to the report",
    }.items():
        assert words in reasons[name]
    assert sandbox.statuses()["fine"] == "passed"
    assert sum(path.stat().st_size for path in sandbox.folder().glob("[os]*/*")) < 1_000_000


def test_a_step_that_calls_for_ever_meets_the_default_cap(sandbox):
    sandbox.workflow("""
        @once
        def endless(agent):
            while True:
                try:
                    agent("a", "again", inputs=[])
                except Exception:
                    pass
    """)
    result = run_capped(sandbox, "--wf-agent=fake")
    assert result.returncode == 2
    assert "--wf-max-calls 1000" in result.stdout


def test_too_many_items_are_refused_before_any_is_made(sandbox):
    sandbox.workflow("import itertools\n@each(n=itertools.count())\ndef step(n): ...")
    result = run_capped(sandbox)
    assert (result.returncode, "over 250,000 values" in result.stderr) == (4, True)
    sandbox.workflow("""
        @once
        def many():
            yield from range(200_000)

        @pytest.mark.parametrize("side", "ab")
        @each(n=many)
        def step(n, side): ...
    """)
    result = run_capped(sandbox)
    assert (result.returncode, "past 250,000 items" in result.stderr) == (4, True)
