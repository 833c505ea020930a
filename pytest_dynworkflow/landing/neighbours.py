"""Makes the merge queues of workflows that edit one project at the same time act as one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_dynworkflow.landing.checks import Cancelled
from pytest_dynworkflow.landing.packing import pack, unpack
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import Check
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.workspace.store import CopyStore

_SECONDS_BETWEEN_LOOKS = 0.1

Checks = dict[str, list[Check]]
"""By the item that they belong to."""


@contextmanager
def turn(store: CopyStore, cancel: Cancel) -> Iterator[None]:
    lock = store.queue_lock()
    while not lock.is_locked:
        if cancel.is_set():
            raise Cancelled
        with suppress(TimeoutError):
            lock.acquire(timeout=_SECONDS_BETWEEN_LOOKS)
    try:
        yield
    finally:
        lock.release()


def publish(store: CopyStore, workflow: str, checks: Checks) -> None:
    rows = {item: [(c.argv, c.timeout) for c in found] for item, found in checks.items() if found}
    scratch = store.path / "checks"
    scratch.write_bytes(pack({"workflow": workflow, "checks": rows}))
    scratch.replace(store.checks / digest(workflow))


def checks_of_others(store: CopyStore, workflow: str) -> Checks:
    paths = [path for path in store.checks.iterdir() if path.name != digest(workflow)]
    return {
        f"{other['workflow']}::{item}": [Check(*row) for row in rows]
        for other in (unpack(path.read_bytes(), str(path)) for path in paths)
        for item, rows in other["checks"].items()
    }
