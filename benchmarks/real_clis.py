"""The real agent CLIs, against a scripted model on loopback."""

import json
import shlex
import shutil
import sys
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from benchmarks.measure import PEERS, Repository, cells, run
from pytest_dynworkflow.agents import catalog
from pytest_dynworkflow.agents.cli.call import CliCall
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
        self.call = CliCall(request, self.binary, root, self.env, "", None, Cancel(), transcript)

    def plain(self):
        """With the CLI's default flags. It also unpacks what a first run has to."""
        command = f"echo Review src/0.txt | {self.binary} {PLAIN[self.cli]}"
        return run(command, self.repository.root, env=self.env)

    def ours(self, install, width, **options):
        self.repository.forget()
        return self._counted(install.command(f"-n{width}"), **options)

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


DRIVERS = {"xargs -P": Contest.xargs, "bare client": Contest.bare}


@contextmanager
def contest(cli, folder, calls, delay=0.0, **options):
    with ModelServer([{"text": "ok"}]) as server, closing(catalog.preset_class(cli)()) as preset:
        made = Contest(cli, folder / cli, calls, server, preset, options)
        made.plain()
        server.script = [{"text": "ok", "delay": delay}]
        yield made


def _race(lineup, case, contest_of, **options):
    """Return the seconds of each side. `contest_of` maps an install or a peer's name to its own."""

    def trial(install):
        return {"ours": contest_of[install].ours(install, WIDTH).seconds}

    def peer(name):
        return DRIVERS[name](contest_of[name], WIDTH).seconds

    peers = {name: partial(peer, name) for name in DRIVERS}
    return lineup.measure(case, trial, peers=peers, **options)


def _sides(lineup):
    return [*lineup.installs, *DRIVERS] if lineup.with_peers else lineup.installs


def instant_model(folder, lineup):
    rows = [(cli, cli, {}) for cli in WARM_CLIS]
    rows.insert(2, ("codex, reads not confined", "codex", {"sandbox": False}))
    for number, (title, cli, options) in enumerate(rows):
        with contest(cli, folder / str(number), lineup.size(CALLS), **options) as one:
            times = _race(lineup, title, dict.fromkeys(_sides(lineup), one), repeats=3)
        yield {"CLI": title, **cells(times)}


def slow_model(folder, lineup):
    """Each side takes over five minutes and mostly waits, so they run at the same time."""
    for cli in WARM_CLIS:
        with ExitStack() as stack:
            contest_of = {}
            for number, side in enumerate(_sides(lineup)):
                own = contest(cli, folder / str(number), lineup.size(CALLS), delay=5.0)
                contest_of[side] = stack.enter_context(own)
            times = _race(lineup, cli, contest_of, at_once=True)
        yield {"CLI": cli, **cells(times)}


def memory(folder, lineup):
    with contest("copilot", folder, lineup.size(64), delay=20.0) as one:

        def trial(install):
            return {"ours": one.ours(install, 32, memory=True).tree_mb}

        peers = {"xargs -P": lambda: one.xargs(32, memory=True).tree_mb}
        peaks = lineup.measure("copilot", trial, peers=peers, units={"ours": "MB"})
    ours = peaks.pop("ours")
    others = {name: f"{peak:.0f} MB ({peak / ours:.1f}x)" for name, peak in peaks.items()}
    yield {"CLI": "copilot", "ours": f"{ours:.0f} MB", **others}


def request_size(folder, lineup):
    def kilobytes(one):
        return len(one.requests()[0].text.encode()) / 1000

    def trial(one, install):
        one.ours(install, 0)
        return {"ours": kilobytes(one)}

    for cli in CLIS:
        with contest(cli, folder, 1) as one:
            default = kilobytes(one)
            ours = lineup.measure(cli, partial(trial, one), units={"ours": "KB"})["ours"]
        sizes = {"CLI's default": f"{default:.1f} KB", "ours": f"{ours:.1f} KB"}
        yield {"CLI": cli, **sizes, "share": f"{ours / default:.0%}"}


SECTIONS = (instant_model, slow_model, memory, request_size)
