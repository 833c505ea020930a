"""Runs an editing workflow under seeded faults: `python -m tests.faults.harness 0 500 --jobs 2`.

Needs Linux and `unshare`. A seed fixes the faults and about when they strike, but not the
interleaving of processes, so a failed seed's log and output are kept.
"""

import argparse
import functools
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TRIAL = Path(__file__).with_name("trial.py")


def _trial(folder, *seed):
    command = ["unshare", "--map-root-user", "--mount", sys.executable, TRIAL, folder, *seed]
    return json.loads(subprocess.check_output(command))


@functools.cache
def undisturbed():
    with tempfile.TemporaryDirectory() as folder:
        report = _trial(folder)
    assert not report["problem"], report["problem"]
    return report["green"][0]


def run_seed(seed):
    """What went wrong, if anything did, and the faults that were injected."""
    folder = tempfile.mkdtemp(prefix=f"faults-{seed}-")
    report = _trial(folder, str(seed))
    wrong = [f"a green run ended with {end}" for end in report["green"] if end != undisturbed()]
    problem = report["problem"] or next(iter(wrong), "")
    if not problem:
        shutil.rmtree(folder)
    return problem and f"seed {seed}: {problem} (see {folder})", Counter(report["injected"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--jobs", type=int, default=1, help="seeds at once")
    arguments = parser.parse_args()
    seeds = range(arguments.start, arguments.stop)
    undisturbed()
    passed, injected = 0, Counter()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for problem, faults in pool.map(run_seed, seeds):
            passed += not problem
            injected += faults
            if problem:
                print(problem, flush=True)
    print(f"{passed} of {len(seeds)} seeds passed, with {injected.total()} faults:")
    for name, count in injected.most_common():
        print(f"{count:6} {name}")
    return passed != len(seeds)


if __name__ == "__main__":
    sys.exit(main())
