"""The whole plugin with the real claude and codex, whose model is scripted on loopback."""

import re
import signal
import threading
import time
import venv

import psutil
import pytest

from tests.examples.projects import DEDUPE, DOCS, FAST_LINE, PATHS, SHOP, SLOW_LINE, SPAM
from tests.examples.support import Example, finding, verdict
from tests.support import cli_homes
from tests.support.cli_homes import answer, edit, read, script, shell
from tests.support.model_server import ModelServer
from tests.support.projects import wait_for

pytestmark = pytest.mark.external
both_clis = pytest.mark.parametrize("cli", ["claude", "codex"])
ACCEPT = answer(verdict("Fine.", accept=True))


@pytest.fixture
def model(cli, sandbox):
    with ModelServer([{"text": "ok"}]) as server:
        env = cli_homes.prepare(cli, server.url, sandbox.outside / "home")
        sandbox.agents(default={"preset": cli, "env": env})
        yield server


def by_prompt(conversations):
    """The steps of the first conversation whose words are in the request."""

    def step_for(request):
        steps = next(steps for words, steps in conversations.items() if words in request.text)
        return script(*steps)(request)

    return step_for


def editing(cli, file, old, new, last):
    return [*([read(cli, file)] if cli == "claude" else []), edit(cli, file, old, new), last]


@both_clis
def test_review_codebase(sandbox, cli, model):
    example = Example(sandbox, "review_codebase", SHOP, glob="shop/{cart,auth}.py")
    found = [finding("shop/cart.py", 2, "Divides by zero")]
    model.script = by_prompt(
        {
            "File: shop/cart.py": [read(cli, "shop/cart.py"), answer(found)],
            "File: shop/auth.py": [read(cli, "shop/auth.py"), answer([])],
            "Claim: ": [answer(verdict("len([]) is 0.", real=True))],
        }
    )
    assert example.run("-n", "2").parseoutcomes() == {"passed": 4}
    assert any("sum(prices) / len(prices)" in request.text for request in model.requests)
    model.requests.clear()
    assert (example.run().ret, model.requests) == (0, [])
    assert "Divides by zero" in example.report


@both_clis
@pytest.mark.parametrize(
    "name", ["proofread_directory", "migrate_files", "benchmark_optimize", "auto_research"]
)
def test_an_editing_example_lands_what_the_edit_tool_wrote(sandbox, cli, model, name):
    files, settings, (file, old, new), last = {
        "proofread_directory": (
            DOCS,
            {"glob": "docs/install.md"},
            ("docs/install.md", "Teh installer needs Python.", "The installer needs Python."),
            {"text": "A typo."},
        ),
        "migrate_files": (
            PATHS,
            {"glob": "app/names.py", "verify": "python check.py"},
            ("app/names.py", "def stem(p):", "def stem(p: str) -> str:"),
            answer({"note": "Annotated.", "status": "migrated"}),
        ),
        "benchmark_optimize": (
            DEDUPE,
            {"bench": "python cost.py", "test": "python check.py"},
            ("dedupe.py", SLOW_LINE, FAST_LINE),
            {"text": "Hashed."},
        ),
        "auto_research": (
            SPAM,
            {"rounds": 1},
            ("model.py", "WORDS = ['prize']", "WORDS = ['prize', 'free']"),
            answer({"hypothesis": "Add free."}),
        ),
    }[name]
    example = Example(sandbox, name, files, **settings)
    model.script = by_prompt(
        {
            "diff --git a/": [ACCEPT],
            "Tried before:": [answer(["Hash the items."])],
            "": editing(cli, file, old, new, last),
        }
    )
    assert (example.run().ret, example.changed) == (0, [file])
    model.requests.clear()
    assert (example.run().ret, model.requests) == (0, [])
    assert sandbox.read(file) == files[file].replace(old, new)


@both_clis
def test_an_edit_asks_again_only_the_agent_that_read_that_file(sandbox, cli, model):
    for number in range(3):
        sandbox.write(f"data/{number}.txt", "old\n")
    sandbox.workflow("""
        @each(number=range(3))
        def look(number, agent):
            agent("reader", f"Look at case {number}.")
    """)
    model.script = by_prompt(
        {f"case {n}.": [read(cli, f"data/{n}.txt"), {"text": "Seen."}] for n in range(3)}
    )
    assert sandbox.run().ret == 0
    model.requests.clear()
    sandbox.write("data/1.txt", "new\n")
    assert sandbox.run().ret == 0
    assert [re.findall(r"at case (\d)", r.text)[0] for r in model.requests if not r.turn] == ["1"]


@both_clis
def test_a_rate_limit_slows_the_run_down_and_loses_nothing(sandbox, cli, model):
    sandbox.workflow("""
        @each(number=range(30))
        def ask(number, agent):
            agent("a", f"Case {number}.")
    """)
    room = threading.Semaphore(2)
    refused = threading.Event()

    def limited(request):
        if not room.acquire(blocking=False):
            refused.set()
            return {"status": 429}
        refused.wait(60)
        time.sleep(0.3)  # gives a run that does not slow down the chance to be refused again
        room.release()
        return {"text": "ok"}

    model.script = limited
    assert sandbox.run("-n", "8").parseoutcomes() == {"passed": 30}
    assert 30 < len(model.requests) < 45


@both_clis
def test_a_wrong_key_stops_the_run(sandbox, cli, model):
    sandbox.workflow("""
        @each(number=range(30))
        def ask(number, agent):
            agent("a", f"Case {number}.")
    """)
    model.script = [{"status": 401, "message": "Incorrect API key provided"}]
    assert sandbox.run("-n", "2").ret == 2
    assert set(sandbox.statuses().values()) == {"not run"}
    assert len(model.requests) < 10


@pytest.mark.parametrize("cli", ["claude"])
def test_a_broken_edit_fails_despite_an_editable_install(sandbox, cli, model):
    files = {"src/pkg.py": "VALUE = 1\n", "check.py": "import pkg\nassert pkg.VALUE == 1\n"}
    example = Example(sandbox, "migrate_files", files, root="src")
    example.settings["verify"] = f"{sandbox.outside}/env/bin/python check.py"
    venv.create(sandbox.outside / "env", symlinks=True)
    [site] = sandbox.outside.glob("env/lib/*/site-packages")
    (site / "pkg.pth").write_text(str(sandbox.root / "src"), encoding="utf-8")
    done = answer({"note": "Done.", "status": "migrated"})
    model.script = script(*editing(cli, "src/pkg.py", "VALUE = 1", "VALUE = 2", done))
    result = example.run()
    assert (result.ret, example.changed) == (1, [])
    assert "assert pkg.VALUE == 1" in result.stdout.str()


@both_clis
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_no_agent_or_child_of_one_outlives_the_run(sandbox, cli, model, ending):
    sandbox.workflow("""
        @each(number=range(2))
        def work(number, agent):
            agent("a", f"Case {number}.", allow=["shell"])
    """)
    model.script = script(shell(cli, "tail -f /dev/null"), {"hang": True})
    run = sandbox.start("-n", "2")
    family = {}

    def alive(process):
        try:
            family.setdefault(process, process.name())
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def has_started_a_command():
        list(map(alive, psutil.Process(run.pid).children(recursive=True)))
        for process in filter(alive, family):
            try:
                if process.name() == "tail":
                    return True
            except psutil.NoSuchProcess:
                continue
        return False

    try:
        wait_for(has_started_a_command)
        run.send_signal(ending)
        wait_for(lambda: not any(map(alive, family)))
        assert run.wait(60) == (2 if ending == signal.SIGINT else -ending)
    finally:
        run.kill()
        for process in filter(alive, family):
            process.kill()
