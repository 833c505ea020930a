"""Makes the merge queues of workflows that edit one project at the same time act as one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_dynworkflow.landing.checks import LandingCancelled
from pytest_dynworkflow.landing.encoding import checks_from_json, checks_to_json, pack, unpack
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import Check
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.workspace.store import CopyStore

_SECONDS_BETWEEN_LOOKS = 0.1

ChecksByItem = dict[str, list[Check]]


@contextmanager
def turn(store: CopyStore, cancel: Cancel) -> Iterator[None]:
    """Wait until no other queue is landing, and keep them all waiting during the block."""
    lock = store.queue_lock()
    while not lock.is_locked:
        if cancel.is_set():
            raise LandingCancelled
        with suppress(TimeoutError):
            lock.acquire(timeout=_SECONDS_BETWEEN_LOOKS)
    try:
        yield
    finally:
        lock.release()


def publish(store: CopyStore, workflow: str, checks: ChecksByItem) -> None:
    """Tell the other queues which checks their edits must not break."""
    rows = {item: checks_to_json(found) for item, found in checks.items() if found}
    scratch = store.path / "checks"
    scratch.write_bytes(pack({"workflow": workflow, "checks": rows}))
    scratch.replace(store.checks / digest(workflow))


def checks_of_others(store: CopyStore, workflow: str) -> ChecksByItem:
    """Return the checks that the other workflows which run now have published."""
    checks = {}
    for path in store.checks.iterdir():
        if path.name != digest(workflow):
            other = unpack(path.read_bytes(), str(path))
            for item, rows in other["checks"].items():
                checks[f"{other['workflow']}::{item}"] = checks_from_json(rows)
    return checks
