"""One seed of the fault harness. It runs in a mount namespace of its own, and prints JSON."""

import contextlib
import ctypes
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

AGENT = Path(__file__).with_name("unreliable_agent.py")
CALLS = 10
WORKFLOW = """
import os
from pydantic import BaseModel
from pytest_dynworkflow import each, files, gather, parallel, reject

TIMEOUT = float(os.environ["AGENT_TIMEOUT"])

class Count(BaseModel):
    lines: int

def ask(agent, prompt, **options):
    return agent("a", prompt, schema=Count, timeout=TIMEOUT, **options).lines

@each(file=files("src/*"))
def survey(file, agent):
    yield {"file": file, "lines": ask(agent, f"count {file}", inputs=[file])}

@each(found=survey)
def fix(found, agent, workspace):
    file = found["file"]
    lines = ask(agent, f"append {file} fixed after {found['lines']}", may_write=[file])
    if file == "src/c":
        reject("no better")
    workspace.verify(["grep", "-q", "fixed", file])
    return {"file": file, "lines": lines}

@each(fixed=fix)
def polish(fixed, agent):
    file = fixed["file"]
    if file == "src/a":
        return ask(agent, f"append {file} polished after {fixed['lines']}", may_write=[file])

@gather(fixed=fix, polished=polish)
def close(fixed, polished, agent):
    if not polished.missing:
        votes = parallel(*[lambda f=f: ask(agent, f"count {f['file']} again") for f in fixed])
        return ask(agent, f"append NEWS {fixed} {polished} {votes}", may_write=["NEWS"])
"""
# The second hook is called once an answer is in the journal.
CONFTEST = """
import os

def log(line):
    with open(os.environ["FAULT_LOG"], "a", encoding="utf-8") as file:
        file.write(line + "\\n")

def pytest_collection_finish():
    log("began")

def pytest_dynworkflow_call(prompt, answer):
    if answer is not None:
        log(f"kept {prompt}")
"""
MISCHIEF = (
    "agent hangs",
    "agent floods",
    "agent prints garbage",
    "agent fails with exit code 0",
    "agent succeeds with exit code 1",
    "agent killed",
)
_PR_SET_CHILD_SUBREAPER = 36
_RUN_SECONDS = 120


class Trial:
    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.project, self.temp, self.log = folder / "project", folder / "temp", folder / "log"
        self.injected = Counter()
        (folder / "mischief").mkdir()
        self.log.touch()
        for disk in (self.project, self.temp):
            disk.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
        command = [sys.executable, "-I", "-S", str(AGENT), str(folder)]
        agents = {"agents": {"default": {"command": command}}}
        texts = {"workflows/flow.py": WORKFLOW, "conftest.py": CONFTEST, "pytest.ini": ""}
        texts |= {"src/a": "a\n", "src/b": "b\nb\n", "src/c": "c\n", ".gitignore": "__pycache__\n"}
        for name, text in {**texts, ".dynamic-workflows/agents.json": json.dumps(agents)}.items():
            (self.project / name).parent.mkdir(exist_ok=True)
            (self.project / name).write_text(text, encoding="utf-8")
        self._git("init", "-q", "--template=")
        self._git("add", "-A")
        self._git("-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-qm", "t")

    def disturbed_run(self):
        chance = self.chance
        mischief = chance.sample(MISCHIEF, chance.choice((0, 0, 1, 2)))
        blows = [self._kill_controller, self._kill_all, self._kill_worker, self._interrupt]
        blow = chance.choice([*blows, self._fill_disk, self._fill_disk])
        options = self._options(workers=blow == self._kill_worker)
        first = self._count("asked", "began")
        left = max(1, CALLS - len({line for line in self._lines() if line.startswith("kept")}))
        # Moments are counted in calls, so that they fall within the run on a machine of any speed.
        moments = [(chance.randrange(left), name) for name in mischief]
        moments.append((chance.randint(0 if chance.random() < 0.3 else 1, left), ""))
        delay = chance.random() ** 2 / 8
        deadline = time.monotonic() + _RUN_SECONDS
        with self._running(options, 1 if "agent hangs" in mischief else 60) as process:
            for calls, name in sorted(moments):
                while process.poll() is None and self._count("asked", "began") <= first + calls:
                    assert time.monotonic() < deadline, "the run hangs"
                    time.sleep(0.005)
                if name:
                    (self.folder / "mischief" / f"{calls} {name}").touch()
                    continue
                time.sleep(delay)
                with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                    if process.poll() is None and (done := blow(process)):
                        self.injected[done] += 1
        for path in (self.project / ".git/ballast", self.temp / "ballast"):
            path.unlink(missing_ok=True)
        for path in (self.folder / "mischief").iterdir():
            path.unlink()
        return process.returncode

    def calm_run(self):
        with self._running(self._options(workers=False), 60) as process:
            pass
        assert process.returncode == 0, f"the last run exited with {process.returncode}"

    def outcome(self):
        items = (self.project / ".dynamic-workflows/runs/flow/items.json").read_bytes()
        results = {i["name"]: [i["status"], i["results"]] for i in json.loads(items)["items"]}
        names = self._git("ls-files", "--cached", "--others", "--exclude-standard").splitlines()
        tree = {name: (self.project / name).read_text("utf-8", "replace") for name in names}
        del tree[".dynamic-workflows/agents.json"]
        return {"results": results, "tree": tree}

    def check_remains(self):
        kept = set()
        for word, _, rest in (line.partition(" ") for line in self._lines()):
            assert word != "asked" or rest not in kept, f"paid again for: {rest}"
            kept.update([rest] if word == "kept" else [])
            self.injected.update([rest] if word == "mischief" else [])
        left = [*self.temp.glob("dynworkflow-copies-*/*/"), *self.project.rglob("*.pending")]
        assert not left, f"left behind: {left}"

    def _options(self, workers):
        count = self.chance.choice((2, 3) if workers else (0, 2, 3))
        return ["-n", str(count), *self.chance.choice(((), ("--lf",)))]

    @contextlib.contextmanager
    def _running(self, options, timeout):
        env = {
            k: v for k, v in os.environ.items() if not k.startswith(("WF_", "PYTEST_", "GITHUB"))
        }
        env |= {"TMPDIR": str(self.temp), "FAULT_LOG": str(self.log), "AGENT_TIMEOUT": str(timeout)}
        plugins = ["--disable-plugin-autoload", "-pxdist.plugin", "-ppytest_dynworkflow.plugin"]
        with (self.folder / "output").open("ab") as output:
            output.write(f"\n$ pytest {' '.join(options)}\n".encode())
            output.flush()
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", "workflows/flow.py", *plugins, *options],
                cwd=self.project,
                env=env,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        yield process
        process.wait(_RUN_SECONDS)
        deadline = time.monotonic() + _RUN_SECONDS
        while alive := descendants():
            assert time.monotonic() < deadline, f"still alive: {[p.cmdline() for p in alive]}"
            time.sleep(0.02)
        text = (self.folder / "output").read_text(encoding="utf-8", errors="replace")
        assert "INTERNALERROR" not in text, "pytest had an internal error"
        assert "\nTraceback (most recent call last)" not in text, "pytest printed a traceback"

    def _kill_controller(self, process):
        process.kill()
        return "controller killed"

    def _kill_all(self, process):
        """As when the machine goes down: the watchdog dies too."""
        kill_descendants()
        return "every process killed"

    def _kill_worker(self, process):
        controller = psutil.Process(process.pid)
        # Workers are children of a forked parent. A command that is just starting looks like one.
        family = controller.children(recursive=True)
        if workers := [p for p in family if p.cmdline() == controller.cmdline()]:
            self.chance.choice(workers).kill()
            return "worker killed"
        return None

    def _interrupt(self, process):
        number = self.chance.choice((signal.SIGINT, signal.SIGTERM))
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        return number.name

    def _fill_disk(self, process):
        name, path = self.chance.choice(
            [("project", self.project / ".git/ballast"), ("temporary", self.temp / "ballast")]
        )
        spare = self.chance.choice((0, 0, 8, 64)) * 1024
        with path.open("wb", buffering=0) as ballast, contextlib.suppress(OSError):
            ballast.write(bytes(max(0, shutil.disk_usage(path).free - spare)))
        if self.chance.random() < 0.3:
            time.sleep(self.chance.random() / 5)
            path.unlink()
        return f"{name} disk full"

    def _lines(self):
        return self.log.read_text(encoding="utf-8").splitlines()

    def _count(self, *words):
        return sum(line.startswith(words) for line in self._lines())

    def _git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.project, encoding="utf-8")


def descendants():
    alive = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            alive += [] if process.status() == psutil.STATUS_ZOMBIE else [process]
    return alive


def kill_descendants():
    while alive := descendants():
        for victim in alive:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()


def main(folder, seed):
    """With no seed, nothing disturbs the run."""
    # Orphans become this process's children, so that none goes unseen.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    trial = Trial(folder, seed)
    report = {"problem": "", "green": []}
    try:
        for _ in range(0 if seed is None else trial.chance.randint(1, 3)):
            # A disk that filled up at the very end may have kept the report from being written.
            if trial.disturbed_run() == 0:
                with contextlib.suppress(OSError):
                    report["green"].append(trial.outcome())
        trial.calm_run()
        report["green"].append(trial.outcome())
        trial.check_remains()
    except (AssertionError, subprocess.TimeoutExpired) as error:
        report["problem"] = str(error)
    finally:
        kill_descendants()
    print(json.dumps({**report, "injected": trial.injected}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None)
