"""Whether `--lf` can take a finished run any further, and the command that does."""

from __future__ import annotations

import re

from pytest_dynworkflow.model.run import ItemRecord, Run
from pytest_dynworkflow.reports.text import command_line

_INTERNAL_OR_USAGE_ERROR = (3, 4)
# With these the command would pay again, or say the same twice.
_DROPPED = ("--wf-fresh", "--cache-clear", "--lf", "--last-failed")
# Any other exception comes back for as long as the code and the answers are the same.
_PASSING_TROUBLE = re.compile(
    r"run again|timed out|was cancelled|^\w*(Timeout|Connect|OSError|HTTP|URL)\w*:"
)


def continue_command(run: Run) -> str | None:
    """Return the command that continues a run with masked secrets, or None if none would help."""
    if not _can_go_further(run):
        return None
    # The user's own command keeps their selection and workers.
    words = [word for word in run.command if word not in _DROPPED]
    if run.settings.get("cache", True) is None:  # then pytest has no --lf
        return command_line(words) if run.settings["journal"] else None
    words = _without_masked_options(words)
    words.insert(words.index("--") if "--" in words else len(words), "--lf")
    return command_line(words)


def _can_go_further(run: Run) -> bool:
    if run.exit_code in _INTERNAL_OR_USAGE_ERROR:
        return False
    failed = [item for item in run.items.values() if item.status == "failed"]
    left = any(item.status in ("not run", "pending", "running") for item in run.items.values())
    if not failed:
        return left or bool(run.stopped)
    # Without a stop, an item that did not run is behind one that failed.
    if left and run.stopped:
        return True
    gathers = {step.name for step in run.steps if step.kind == "gather"}
    return any(_may_pass_next_time(item, is_gather=item.step in gathers) for item in failed)


def _may_pass_next_time(item: ItemRecord, *, is_gather: bool) -> bool:
    match item.cause:
        case "gate" if any(call.state == "failed" for call in item.calls):
            return True
        case "gate":  # only other answers change it, and a gather's are those of other items
            return not is_gather and bool(item.calls or item.edit)
        case "error" | None:
            return _PASSING_TROUBLE.search(item.reason) is not None
        case cause:
            return cause not in ("unknown model", "unplaced")


def _without_masked_options(words: list[str]) -> list[str]:
    """Leave out each option whose value is masked. `--lf` takes it over, or asks for it."""
    kept: list[str] = []
    for word in words:
        if "[masked " in word and word.startswith("--wf-"):
            continue
        if "[masked " in word and kept[-1].startswith("--wf-") and "=" not in kept[-1]:
            kept.pop()
        else:
            kept.append(word)
    return kept
