"""Calls that edit."""

from pytest_dynworkflow import each, once, reject, rounds

BENCH = ["sh", "bench.sh"]


@once
def create(agent, workspace):
    agent("coder", "Create notes/created.txt", may_write=["notes/created.txt"], inputs=[])
    # This call starts from the edit of the one before.
    agent("coder", "Extend notes/created.txt", may_write=["notes/created.txt"], inputs=[])
    workspace.verify(["grep", "-q", "created", "notes/created.txt"])


@each(file=["notes/changed.txt"])
def change(file: str, agent, workspace):
    agent("coder", f"Extend {file}", may_write=[file], inputs=["docs/intro.txt"])
    workspace.verify(["grep", "-q", "one more line", file])
    return file


@each(file=change)
def quote(file: str, agent):
    return agent("reader", f"Quote {file}", inputs=[file])


@once
def delete(agent, workspace):
    agent("coder", "Delete notes/deleted.txt", may_write="notes/**", inputs=["notes/deleted.txt"])
    workspace.verify(["test", "!", "-e", "notes/deleted.txt"])


@once
def start(workspace):
    return workspace.measure(BENCH)


@rounds(3, first=start)
def shorten(history, first, agent, workspace):
    prompt = f"Shorten, round {len(history) + 1}, from {first}, after {history.results}"
    agent("coder", prompt, may_write=["steps.txt"])
    workspace.verify(["test", "-s", "steps.txt"])
    comparison = workspace.compare(BENCH, better="lower", min_gain=0.1, noisy=False)
    if not comparison.accepted:
        reject(comparison.reason)
    return comparison.candidate
