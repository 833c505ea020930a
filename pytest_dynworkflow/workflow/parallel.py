"""Runs functions side by side inside one item, each in a thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from pytest_dynworkflow.model.errors import CutOff, ItemError, Rejected, StartOver

T = TypeVar("T")
_MAX_THREADS = 64


@dataclass(frozen=True)
class ParallelBranch:
    """One callable of a `parallel` call, or the item's own thread, which is the default."""

    path: str = ""
    """Its index in each `parallel` call around it, as in `/0/2`."""
    outer: ParallelBranch | None = None
    siblings: Sequence[Future[Any]] = ()
    index: int = 0

    def wait_for_earlier(self) -> None:
        """Wait for the branches that would have ended by now if all ran one after another."""
        if self.outer is not None:
            self.outer.wait_for_earlier()
        wait(self.siblings[: self.index])


class _ThreadBranch(threading.local):
    """The branch that each thread runs."""

    branch = ParallelBranch()


_current = _ThreadBranch()


def current_branch() -> ParallelBranch:
    """Return the branch that this thread runs."""
    return _current.branch


def parallel(*callables: Callable[[], T]) -> list[T]:
    """Run the callables side by side, and return their results in order.

        votes = parallel(*[lambda: agent("judge", prompt, schema=bool)] * 3)

    When one raises, the others still end, so that their answers are kept. Then it is raised.
    """
    __tracebackhide__ = True
    for given in callables:
        if not callable(given):
            raise ItemError(
                f"parallel() takes callables, as in parallel(lambda: agent(...)); got {given!r:.80}"
            )
    outer = current_branch()
    futures: list[Future[T]] = []
    pool = ThreadPoolExecutor(_MAX_THREADS, "dynworkflow-parallel")
    try:
        for index, given in enumerate(callables):
            branch = ParallelBranch(f"{outer.path}/{index}", outer, futures, index)
            futures.append(pool.submit(_run, branch, given))
        wait(futures)
    finally:
        # After Ctrl-C the item cancels the calls that are under way; waiting here would hold it up.
        pool.shutdown(wait=False, cancel_futures=True)
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise min(errors, key=_precedence)
    return [future.result() for future in futures]


def _run(branch: ParallelBranch, given: Callable[[], T]) -> T:
    __tracebackhide__ = True
    _current.branch = branch
    return given()


def _precedence(error: BaseException) -> int:
    """Rank errors, so that a branch's `reject` never hides that another failed or was cut off."""
    if isinstance(error, CutOff | StartOver):
        return 0
    if isinstance(error, Rejected):
        return 2
    return 1
