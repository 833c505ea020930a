import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.processes.family import living, wait_for

PRELUDE = """
import os, signal, sys
from pytest_dynworkflow.processes import guard
from pytest_dynworkflow.processes.run import run_process, start_process
signal.signal(signal.SIGINT, signal.default_int_handler)
def call(argv=["sh", "family.sh"]):
    return run_process(argv, cwd=".", env=os.environ, timeout=300)
def say(*words):
    print(*words, flush=True)
"""


@pytest.fixture
def owner(tmp_path):
    started = []

    def start(program):
        process = subprocess.Popen(
            [sys.executable, "-c", PRELUDE + program],
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            encoding="utf-8",
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.kill, signal.SIGKILL),
        (os.killpg, signal.SIGKILL),
        (os.killpg, signal.SIGTERM),
        (os.killpg, signal.SIGINT),
    ],
)
def test_nothing_outlives_the_owner(owner, family, send, number):
    process = owner("call()")
    family.wait_until_started()
    children = [child.pid for child in psutil.Process(process.pid).children()]
    assert len(children) == 2, "the watchdog and the agent"
    send(process.pid, number)
    wait_for(lambda: not family.alive() and not living(children))


def test_a_forked_worker_neither_keeps_its_agent_alive_nor_starts_another(owner, family):
    process = owner("""
guard.start_guard()
if os.fork() == 0:
    guard.adopt_guard("gw0")
    call()
    try:
        call(["true"])
    except OSError as error:
        say(error.strerror)
    os._exit(0)
input()
""")
    family.wait_until_started()
    process.kill()
    wait_for(lambda: not family.alive())
    assert "has ended" in process.stdout.readline()


def test_the_controller_ends_what_one_crashed_worker_started(owner, family):
    process = owner("""
guard.start_guard()
if (worker := os.fork()) == 0:
    guard.adopt_guard("gw1")
    call()
guard.adopt_guard("gw10")
other = start_process(["cat"], cwd=".", env=os.environ)
input()
os.kill(worker, signal.SIGKILL)
guard.end_owned("gw1")
say(other.poll())
input()
""")
    family.wait_until_started()
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "None\n"
    assert not family.alive()


@pytest.mark.parametrize("outer_tag", ["", "outer/main/0/"], ids=["alone", "inside another run"])
def test_the_end_of_a_run_ends_daemons_and_the_watchdog_and_another_run_can_follow(
    owner, monkeypatch, outer_tag
):
    monkeypatch.setenv("DYNWORKFLOW_CALL", outer_tag)
    process = owner("""
import psutil
daemon = "import subprocess as s; print(s.Popen(['sleep', '300'], start_new_session=True).pid)"
pid = int(call([sys.executable, "-S", "-c", daemon]).stdout)
watchdog, = psutil.Process().children()
guard.stop_guard()
say(pid, watchdog.pid, call(["true"]).exit_code)
input()
""")
    daemon, watchdog, exit_code = map(int, process.stdout.readline().split())
    assert not living([daemon, watchdog])
    assert exit_code == 0


def test_a_run_that_left_nothing_behind_ends_without_importing_psutil(owner):
    process = owner("""
call(["true"])
guard.stop_guard()
say("psutil" in sys.modules)
""")
    # Only Linux can tell without psutil that nothing is left.
    assert process.stdout.readline() == f"{sys.platform != 'linux'}\n"
