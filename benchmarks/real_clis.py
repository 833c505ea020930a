"""The real agent CLIs, against a scripted model on loopback."""

import json
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from benchmarks.measure import OURS, PEERS, Repository, cells, run, side_by_side
from pytest_dynworkflow.agents import catalog
from pytest_dynworkflow.agents.cli.call import Call
from pytest_dynworkflow.agents.presets import codex, copilot
from pytest_dynworkflow.model.calls import AgentSpec, Request
from pytest_dynworkflow.processes.cancel import Cancel
from tests.support.cli_homes import CLIS, WARM_CLIS, prepare
from tests.support.model_server import ModelServer

CALLS, WIDTH = 500, 8
WORKFLOW = """
    from pytest_dynworkflow import each, files

    @each(file=files("src/*"))
    def review(file, agent):
        return agent("reviewer", f"Review {file}")
"""
PLAIN = {
    "claude": "-p --output-format json",
    "codex": "exec --json",
    "copilot": "--output-format json",
    "pi": "-p --mode json",
    "gemini": "-o json --skip-trust",
    "opencode": "run --format json --title call",
}


class Contest:
    """One CLI on one repository, as we, xargs and a bare client drive it, with the same flags."""

    def __init__(self, cli, folder, calls, server, preset, options):
        self.cli, self.calls, self.server = cli, calls, server
        self.env = prepare(cli, server.url, folder / "home")
        files = {f"src/{n}.txt": f"file {n}\n" for n in range(calls)}
        agent = {"preset": cli, "env": self.env, "options": options}
        self.repository = Repository(folder / "project", files, WORKFLOW, agent)
        root, self.binary = str(self.repository.root), shutil.which(cli)
        request = Request(AgentSpec(cli, cli, options=options), "", root, 60)
        transcript = preset.transcript(root, root)
        self.preset, self.setup = preset, folder / "setup.json"
        self.call = Call(request, self.binary, root, self.env, "", None, Cancel(), transcript)

    def plain(self):
        """With the CLI's default flags. It also unpacks what a first run has to."""
        command = f"echo Review src/0.txt | {self.binary} {PLAIN[self.cli]}"
        return run(command, self.repository.root, env=self.env)

    def ours(self, width, **options):
        self.repository.forget()
        return self._counted([*OURS, f"-n{width}"], **options)

    def xargs(self, width, **options):
        launch = self.preset.launch(self.call)
        one = f'echo "Review $0" | {shlex.join([self.binary, *launch.arguments])}'
        command = f"find src -type f | xargs -P{width} -n1 sh -c {shlex.quote(one)}"
        return self._counted(command, env=self.env | launch.env, **options)

    def bare(self, width):
        mode = self.preset.warm_mode(self.call)
        session = copilot._session(self.call) if self.cli == "copilot" else {}
        if self.cli == "codex":
            session = {"cwd": self.call.cwd, "ephemeral": True, "approvalPolicy": "never"}
            session["config"] = codex._call_settings(self.call)
        setup = {"cli": self.cli, "argv": [self.binary, *mode.arguments], "env": mode.env}
        self.setup.write_text(json.dumps({**setup, "session": session}), encoding="utf-8")
        client = PEERS / "bare_client.py"
        return self._counted([sys.executable, client, self.setup, str(self.calls), str(width)])

    def requests(self):
        return [request for request in self.server.requests if request.protocol]

    def _counted(self, command, **options):
        self.server.requests.clear()
        measured = run(command, self.repository.root, **options)
        assert len(self.requests()) == self.calls, f"{len(self.requests())} requests by {command}"
        return measured


SIDES = {"ours": Contest.ours, "xargs -P": Contest.xargs, "bare client": Contest.bare}


@contextmanager
def contest(cli, folder, calls, delay=0.0, **options):
    with ModelServer([{"text": "ok"}]) as server, closing(catalog.preset_class(cli)()) as preset:
        made = Contest(cli, folder / cli, calls, server, preset, options)
        made.plain()
        server.script = [{"text": "ok", "delay": delay}]
        yield made


def instant_model(folder):
    rows = [(cli, cli, {}) for cli in WARM_CLIS]
    rows.insert(2, ("codex, reads not confined", "codex", {"sandbox": False}))
    for number, (title, cli, options) in enumerate(rows):
        with contest(cli, folder / str(number), CALLS, **options) as one:
            contenders = {name: partial(side, one, WIDTH) for name, side in SIDES.items()}
            yield {"CLI": title, **cells(side_by_side(contenders, 3))}


def slow_model(folder):
    """Each side takes over five minutes and mostly waits, so the three run at the same time."""
    for cli in WARM_CLIS:
        with ExitStack() as stack, ThreadPoolExecutor(len(SIDES)) as pool:
            contests = [
                stack.enter_context(contest(cli, folder / str(number), CALLS, delay=5.0))
                for number in range(len(SIDES))
            ]
            times = pool.map(lambda side, one: side(one, WIDTH).seconds, SIDES.values(), contests)
            yield {"CLI": cli, **cells(dict(zip(SIDES, times, strict=True)))}


def memory(folder):
    with contest("copilot", folder, 64, delay=20.0) as one:
        ours, xargs = (side(32, memory=True).tree_mb for side in (one.ours, one.xargs))
    yield {
        "CLI": "copilot",
        "ours": f"{ours:.0f} MB",
        "xargs -P": f"{xargs:.0f} MB ({xargs / ours:.1f}x)",
    }


def request_size(folder):
    for cli in CLIS:
        with contest(cli, folder, 1) as one:
            default = len(one.requests()[0].text.encode())
            one.ours(0)
            ours = len(one.requests()[0].text.encode())
        sizes = {"CLI's default": f"{default / 1000:.1f} KB", "ours": f"{ours / 1000:.1f} KB"}
        yield {"CLI": cli, **sizes, "share": f"{ours / default:.0%}"}


SECTIONS = (instant_model, slow_model, memory, request_size)
