"""Who is measured: this checkout beside its peers, or beside another install of this package."""

import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

RUN_ONCE_SECONDS = 30
SMOKE_DIVISOR = 50


@dataclass(frozen=True)
class Install:
    """A Python that has this package, and the options that keep its other plugins out."""

    name: str
    python: str
    options: tuple[str, ...] = ()

    def command(self, *arguments):
        """Return the command that runs a benchmark's workflow."""
        pytest = [self.python, "-m", "pytest", "-q", *self.options]
        return [*pytest, "workflows/flow.py", "--wf-max-calls=1000000", *arguments]


class Lineup:
    """Lets the contenders take turns, so that a slow spell of the machine hits them all.

    The first install is this checkout. With a second one no peer runs, and `comparisons` collects
    a row for every figure of ours.
    """

    def __init__(self, installs, *, smoke):
        self.installs = installs
        self.with_peers = len(installs) == 1
        self.comparisons = []
        self._smoke = smoke

    def size(self, full):
        """Return how many items or files to use."""
        if self._smoke:
            return max(1, full // SMOKE_DIVISOR)
        return full

    def measure(self, case, trial, *, peers=None, repeats=1, units=None, at_once=False):
        """Return the medians of this checkout's figures and of the peers', by name.

        `trial(install)` returns a dict of figures, and each of `peers` returns one. A figure is in
        seconds unless `units` names it. With `at_once`, all run one time, in threads.
        """
        contenders = {install: partial(trial, install) for install in self.installs}
        peers = peers if peers and self.with_peers else {}
        for name, peer in peers.items():
            contenders[name] = partial(_named, name, peer)
        if at_once:
            figures = _run_at_once(contenders)
        else:
            figures = _take_turns(contenders, 1 if self._smoke else repeats)
        ours = figures[self.installs[0]]
        for other in self.installs[1:]:
            self._compare(case, ours, figures[other], units or {})
        return ours | {name: figures[name][name] for name in peers}

    def _compare(self, case, ours, theirs, units):
        for name, value in ours.items():
            unit = units.get(name, "s")
            # A figure that is a difference of two times may drown in their noise.
            is_usable = value > 0 and theirs[name] > 0
            self.comparisons.append(
                {
                    "Case": case,
                    "figure": name,
                    "this checkout": _show(value, unit),
                    "the other": _show(theirs[name], unit),
                    "this / other": f"{value / theirs[name]:.2f}" if is_usable else "",
                }
            )


def _named(name, peer):
    return {name: peer()}


def _show(value, unit):
    if unit != "s":
        return f"{value:.1f} {unit}"
    if value < 1:
        return f"{1000 * value:.4g} ms"
    return f"{value:.2f} s"


def _run_at_once(contenders):
    with ThreadPoolExecutor(len(contenders)) as pool:
        futures = {key: pool.submit(contender) for key, contender in contenders.items()}
    return {key: future.result() for key, future in futures.items()}


def _take_turns(contenders, repeats):
    samples = {key: defaultdict(list) for key in contenders}
    order = list(contenders)
    for _ in range(repeats):
        for key in list(order):
            started = time.perf_counter()
            for name, value in contenders[key]().items():
                samples[key][name].append(value)
            if time.perf_counter() - started >= RUN_ONCE_SECONDS:
                order.remove(key)
        order.reverse()  # so that nobody always goes first
    return {
        key: {name: statistics.median_high(values) for name, values in figures.items()}
        for key, figures in samples.items()
    }
