"""The orchestration alone: the agent is `cat`, or `sleep`."""

import os
import random
import shlex
from functools import partial

from benchmarks.measure import PEERS, STOCK, Repository, cells, run, timer

WORKFLOW = """
    from pytest_dynworkflow import each, files

    @each(file=files("src/*"))
    def ask(file, agent):
        return agent("any", file, inputs=[file])
"""
TEST = """
import os, subprocess, pytest

@pytest.mark.parametrize("file", sorted(os.listdir("src")))
def test_ask(file):
    assert subprocess.run({command!r}, input=f"src/{{file}}", capture_output=True, text=True).stdout
"""
EMPTY = "import pytest\n@pytest.mark.parametrize('n', range({}))\ndef test_nothing(n): ..."
INSTANT = ["cat"]
SLEEPS_AS_TOLD = ["sh", "-c", 'read -r file; read -r time < "$file"; sleep "$time"; echo ok']
LIMIT = 120


def _repository(folder, texts, command):
    files = {f"src/{n:06}.txt": f"{text}\n" for n, text in enumerate(texts)}
    files["test_stock.py"] = TEST.format(command=command)
    return Repository(folder, files, WORKFLOW, {"command": command})


def _langgraph(width, command):
    return [os.environ["LANGGRAPH_PYTHON"], PEERS / "langgraph_fan_out.py", str(width), *command]


def _first_run(repository, count, width, install):
    measured = repository.first_run(install.command(f"-n{width}"))
    assert repository.calls() == count
    return {"ours": measured.seconds}


def _peak_memory(repository, install):
    return {"memory": repository.first_run(install.command("-n8"), memory=True).tree_mb}


def _peers(repository, width, command):
    # The best of xdist's modes: few messages for short items, stealing for long ones.
    if command is SLEEPS_AS_TOLD:
        program = f"sh -c {shlex.quote('file=$0; ' + command[2].partition('; ')[2])}"
        mode = "--dist=worksteal"
    else:
        program = "cat"
        mode = "--dist=load"

    def seconds(command, limit=None):
        return repository.first_run(command, limit=limit).seconds

    return {
        "stock xdist": lambda: seconds([*STOCK, f"-n{width}", mode]),
        "LangGraph": lambda: seconds(_langgraph(width, command), LIMIT),
        "xargs -P": lambda: seconds(f"ls src/* | xargs -P{width} -n1 {program}"),
    }


def instant_agent(folder, lineup):
    for full, repeats in ((1, 5), (1_000, 5), (10_000, 3)):
        count = lineup.size(full)
        case = f"{count:,} items"
        repository = _repository(folder / str(full), range(count), INSTANT)
        trial = partial(_first_run, repository, count, 8)
        times = lineup.measure(case, trial, peers=_peers(repository, 8, INSTANT), repeats=repeats)
        peak = lineup.measure(case, partial(_peak_memory, repository), units={"memory": "MB"})
        yield {
            "Items": f"{count:,}",
            **cells(times, LIMIT),
            "our memory": f"{peak['memory']:.0f} MB",
        }


def rerun(folder, lineup):
    count = lineup.size(1_000)
    repositories = {}
    for install in lineup.installs:
        repositories[install] = _repository(folder / install.name, range(count), INSTANT)
        run(install.command("-n8"), repositories[install].root)

    def trial(install):
        times = {}
        for name, options in (("ours", ["-n8"]), ("ours, no -n", [])):
            times[name] = run(install.command(*options), repositories[install].root).seconds
            assert repositories[install].calls() == 0
        return times

    peers = {}
    if lineup.with_peers:
        root = _repository(folder / "peers", range(count), INSTANT).root
        (root / "test_stock.py").write_text(EMPTY.format(count), encoding="utf-8")
        peers["LangGraph"] = timer(_langgraph(8, INSTANT), root)
        peers["pytest, empty tests"] = timer(STOCK, root)
        for first_run in peers.values():
            first_run()
    times = lineup.measure(f"{count:,} items", trial, peers=peers, repeats=7)
    yield {"Items": f"{count:,}", **cells(times)}


def heavy_tail(folder, lineup):
    count = lineup.size(64)
    chance = random.Random(1)
    seconds = [round(min(0.4 * chance.paretovariate(1.3), 8), 2) for _ in range(count)]
    ideal = max(sum(seconds) / 8, *seconds)
    # Files of one size, so that the first run has nothing to go by.
    repository = _repository(folder, [f"{s:.2f}" for s in seconds], SLEEPS_AS_TOLD)

    def trial(install):
        first = _first_run(repository, count, 8, install)["ours"]
        again = run(install.command("-n8", "--wf-fresh"), folder).seconds
        return {"ours, first run": first, "ours": again}

    # Our runs differ little, since they mostly wait. The peers' order of items is left to chance.
    repeats = 3 if lineup.with_peers else 1
    peers = _peers(repository, 8, SLEEPS_AS_TOLD)
    times = lineup.measure(f"{count} items", trial, peers=peers, repeats=repeats)
    yield {"ideal": f"{ideal:.2f} s ({ideal / times['ours']:.2f}x)", **cells(times)}


def empty_items(folder, lineup):
    workflow = "from pytest_dynworkflow import each\n@each(n=range(8))\ndef nothing(n): ..."
    for install in lineup.installs:
        Repository(folder / install.name, {}, workflow)
    root = Repository(folder / "peers", {"test_stock.py": EMPTY.format(8)}, "").root

    def trial(install):
        return {"ours": run(install.command("-n8"), folder / install.name).seconds}

    peers = {"stock xdist": timer([*STOCK, "-n8"], root), "pytest, no -n": timer(STOCK, root)}
    yield {"Items": 8, **cells(lineup.measure("8 items", trial, peers=peers, repeats=7))}


def wide(folder, lineup):
    count = lineup.size(1024)
    case = f"{count:,} items at -n 64"
    repository = _repository(folder / "long", [2] * count, SLEEPS_AS_TOLD)
    trial = partial(_first_run, repository, count, 64)
    times = lineup.measure(case, trial, peers=_peers(repository, 64, SLEEPS_AS_TOLD))
    short = {
        width: _repository(folder / str(width), [1] * lineup.size(8 * width), SLEEPS_AS_TOLD)
        for width in (8, 64)
    }
    further = "each further worker"

    def growth(install):
        peaks = {
            width: short[width].first_run(install.command(f"-n{width}"), memory=True).python_mb
            for width in short
        }
        return {further: (peaks[64] - peaks[8]) / 56}

    memory = lineup.measure(case, growth, units={further: "MB"})
    yield {
        "ideal": f"32 s ({32 / times['ours']:.2f}x)",
        **cells(times),
        further: f"{memory[further]:.1f} MB",
    }


def scale(folder, lineup):
    units = {"controller (RSS)": "MB", "all processes (PSS)": "MB"}

    def trial(repository, count, install):
        measured = repository.first_run(install.command("-n8"), memory=True)
        assert repository.calls() == count
        return {
            "time": measured.seconds,
            "controller (RSS)": measured.first_mb,
            "all processes (PSS)": measured.tree_mb,
        }

    for count in map(lineup.size, (10_000, 100_000)):
        repository = _repository(folder / str(count), range(count), INSTANT)
        figures = lineup.measure(f"{count:,} items", partial(trial, repository, count), units=units)
        yield {
            "Items": f"{count:,}",
            "time": f"{figures['time']:.1f} s",
            "per item": f"{1000 * figures['time'] / count:.2f} ms",
            **{name: f"{figures[name]:.0f} MB" for name in units},
        }


def ceiling(folder, lineup):
    """The controller's own CPU time per call, with workers that it reaches as it would over ssh."""
    hook = "import pathlib, time\ndef pytest_dynworkflow_finished():\n"
    hook += "    pathlib.Path('../cpu').write_text(str(time.process_time()))"
    few, many = map(lineup.size, (1_000, 5_000))
    repositories = {n: _repository(folder / str(n), range(n), INSTANT) for n in (few, many)}
    for repository in repositories.values():
        (repository.root / "conftest.py").write_text(hook, encoding="utf-8")
    name = "CPU per item with one call"

    def trial(install):
        workers = f"--tx=4*popen//python={install.python}//chdir=."
        cpu = {}
        for count, repository in repositories.items():
            repository.first_run(install.command("-d", workers))
            cpu[count] = float((folder / "cpu").read_text(encoding="utf-8"))
        return {name: (cpu[many] - cpu[few]) / (many - few)}

    each = lineup.measure("the controller", trial)[name]
    yield {name: f"{1000 * each:.2f} ms", "calls a second": f"{1 / each:.0f}"}


SECTIONS = (instant_agent, rerun, heavy_tail, empty_items, wide, scale, ceiling)
