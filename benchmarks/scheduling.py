"""The orchestration alone: the agent is `cat`, or `sleep`."""

import os
import random
import shlex
import sys

from benchmarks.measure import OURS, PEERS, STOCK, Repository, cells, run, side_by_side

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


def _contenders(repository, count, width, command):
    def ours():
        measured = repository.first_run([*OURS, f"-n{width}"])
        assert repository.calls() == count
        return measured

    each = command[2].partition("; ")[2] if command is SLEEPS_AS_TOLD else ""
    program = f"sh -c {shlex.quote('file=$0; ' + each)}" if each else "cat"
    # The best of xdist's modes: few messages for short items, stealing for long ones.
    mode = "--dist=worksteal" if each else "--dist=load"
    return {
        "ours": ours,
        "stock xdist": lambda: repository.first_run([*STOCK, f"-n{width}", mode]),
        "LangGraph": lambda: repository.first_run(_langgraph(width, command), limit=LIMIT),
        "xargs -P": lambda: repository.first_run(f"ls src/* | xargs -P{width} -n1 {program}"),
    }


def instant_agent(folder):
    for count, repeats in ((1, 5), (1_000, 5), (10_000, 3)):
        repository = _repository(folder / str(count), range(count), INSTANT)
        times = side_by_side(_contenders(repository, count, 8, INSTANT), repeats)
        peak = repository.first_run([*OURS, "-n8"], memory=True)
        yield {"Items": f"{count:,}", **cells(times, LIMIT), "our memory": f"{peak.tree_mb:.0f} MB"}


def rerun(folder):
    repository = _repository(folder, range(1_000), INSTANT)
    commands = {"ours": [*OURS, "-n8"], "ours, no -n": OURS, "LangGraph": _langgraph(8, INSTANT)}
    (folder / "test_stock.py").write_text(EMPTY.format(1_000), encoding="utf-8")
    commands["pytest, empty tests"] = STOCK
    for command in commands.values():
        run(command, folder)
    times = side_by_side({name: lambda c=c: run(c, folder) for name, c in commands.items()}, 7)
    assert repository.calls() == 0
    yield {"Items": "1,000", **cells(times)}


def heavy_tail(folder):
    chance = random.Random(1)
    seconds = [round(min(0.4 * chance.paretovariate(1.3), 8), 2) for _ in range(64)]
    ideal = max(sum(seconds) / 8, *seconds)
    # Files of one size, so that the first run has nothing to go by.
    repository = _repository(folder, [f"{s:.2f}" for s in seconds], SLEEPS_AS_TOLD)
    contenders = _contenders(repository, 64, 8, SLEEPS_AS_TOLD)
    first = contenders.pop("ours")
    again = [*OURS, "-n8", "--wf-fresh"]
    contenders = {"ours, first run": first, "ours": lambda: run(again, folder), **contenders}
    times = side_by_side(contenders, 3)
    yield {"ideal": f"{ideal:.2f} s ({ideal / times['ours']:.2f}x)", **cells(times)}


def empty_items(folder):
    workflow = "from pytest_dynworkflow import each\n@each(n=range(8))\ndef nothing(n): ..."
    Repository(folder, {"test_stock.py": EMPTY.format(8)}, workflow)
    commands = {"ours": [*OURS, "-n8"], "stock xdist": [*STOCK, "-n8"], "pytest, no -n": STOCK}
    times = side_by_side({name: lambda c=c: run(c, folder) for name, c in commands.items()}, 7)
    yield {"Items": 8, **cells(times)}


def wide(folder):
    repository = _repository(folder / "long", [2] * 1024, SLEEPS_AS_TOLD)
    times = side_by_side(_contenders(repository, 1024, 64, SLEEPS_AS_TOLD), 1)
    peaks = {}
    for width in (8, 64):
        small = _repository(folder / str(width), [1] * (8 * width), SLEEPS_AS_TOLD)
        peaks[width] = small.first_run([*OURS, f"-n{width}"], memory=True).python_mb
    further = f"{(peaks[64] - peaks[8]) / 56:.1f} MB"
    yield {
        "ideal": f"32 s ({32 / times['ours']:.2f}x)",
        **cells(times),
        "each further worker": further,
    }


def scale(folder):
    for count in (10_000, 100_000):
        repository = _repository(folder / str(count), range(count), INSTANT)
        measured = repository.first_run([*OURS, "-n8"], memory=True)
        assert repository.calls() == count
        yield {
            "Items": f"{count:,}",
            "time": f"{measured.seconds:.1f} s",
            "per item": f"{1000 * measured.seconds / count:.2f} ms",
            "controller (RSS)": f"{measured.first_mb:.0f} MB",
            "all processes (PSS)": f"{measured.tree_mb:.0f} MB",
        }


def ceiling(folder):
    """The controller's own CPU time per call, with workers that it reaches as it would over ssh."""
    hook = "import pathlib, time\ndef pytest_dynworkflow_finished():\n"
    hook += "    pathlib.Path('../cpu').write_text(str(time.process_time()))"
    cpu = {}
    for count in (1_000, 5_000):
        repository = _repository(folder / str(count), range(count), INSTANT)
        (repository.root / "conftest.py").write_text(hook, encoding="utf-8")
        repository.first_run([*OURS, "-d", f"--tx=4*popen//python={sys.executable}//chdir=."])
        cpu[count] = float((folder / "cpu").read_text(encoding="utf-8"))
    each = (cpu[5_000] - cpu[1_000]) / 4_000
    yield {
        "CPU per item with one call": f"{1000 * each:.2f} ms",
        "calls a second": f"{1 / each:.0f}",
    }


SECTIONS = (instant_agent, rerun, heavy_tail, empty_items, wide, scale, ceiling)
