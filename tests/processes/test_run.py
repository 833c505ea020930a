import os
import random
import sys
import threading

import pytest

from pytest_dynworkflow.processes import pipes
from pytest_dynworkflow.processes import run as running
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import end_process, run_process, start_process
from pytest_dynworkflow.processes.shims import without_shim
from tests.processes.family import living, wait_for


@pytest.fixture(params=["polled", "polled without pidfd", "threaded"])
def run(request, tmp_path, monkeypatch):
    """Each way to read pipes: that of Linux, of macOS and of Windows."""
    if request.param == "threaded":
        monkeypatch.setattr(pipes, "chunks", pipes.threaded_chunks)
        # On a busy machine a reading thread may start late, and must still be waited for.
        monkeypatch.setattr(pipes, "LINGER_SECONDS", 300)
    if request.param == "polled without pidfd":
        monkeypatch.delattr(os, "pidfd_open", raising=False)

    def run(argv, timeout=60, **options):
        return run_process(argv, cwd=tmp_path, env=os.environ, timeout=timeout, **options)

    return run


def test_gives_both_streams_and_the_exit_code(run):
    finished = run("cat; echo oops >&2; exit 3", stdin=b"hello")
    assert finished == running.Finished(3, b"hello", b"oops\n", "exit")


def test_a_large_prompt_and_a_large_answer_arrive_whole(run):
    prompt = random.Random(1).randbytes(300_000)
    # It fills its output before it reads, which would block a writer that does not also read.
    finished = run("head -c 5000000 /dev/zero; cat", stdin=prompt)
    assert finished.stdout == bytes(5_000_000) + prompt


def test_a_process_need_not_read_its_input(run):
    assert run(["echo", "done"], stdin=bytes(1_000_000)).stdout == b"done\n"


def test_a_child_that_holds_the_pipes_delays_nothing_and_is_ended(run, tmp_path, monkeypatch):
    monkeypatch.setattr(pipes, "LINGER_SECONDS", 0.01)
    script = "(sleep 300 && touch waited) <&0 & echo $! > pid"
    finished = run(script, stdin=bytes(300_000), timeout=600)
    assert (finished.ended, finished.exit_code) == ("exit", 0)
    wait_for(lambda: not living([int((tmp_path / "pid").read_bytes())]))
    assert not (tmp_path / "waited").exists()


def test_a_process_that_closes_its_pipes_still_times_out(run):
    assert run("exec sleep 300 >&- 2>&-", timeout=0.2).ended == "timeout"


def test_lines_arrive_whole_with_the_last_unfinished_one(run):
    lines, errors = [], []
    script = r"printf 'one\r\ntw'; head -c 200000 /dev/zero; printf 'o\nend'; echo bad >&2"
    run(script, on_line=lines.append, on_stderr_line=errors.append)
    assert (lines, errors) == ([b"one", b"tw" + bytes(200_000) + b"o", b"end"], [b"bad"])


def test_a_callback_can_stop_the_process(run):
    finished = run("echo $$; exec sleep 300", on_line=lambda line: True)
    assert (finished.ended, finished.exit_code) == ("stopped", None)
    assert not living([int(finished.stdout)])


def test_a_flood_is_cut_off(run, monkeypatch):
    monkeypatch.setattr(running, "OUTPUT_LIMIT", 1_000_000)
    finished = run(["yes"])
    assert finished.ended == "flood"
    assert len(finished.stdout) < 1_100_000


@pytest.mark.parametrize("argv", [["./missing"], ["echo", "a\0b"], ["echo", "\ud800"]])
def test_what_cannot_start_raises_oserror(tmp_path, argv):
    with pytest.raises(OSError):
        run_process(argv, cwd=tmp_path, env=os.environ, timeout=60)


def test_nothing_starts_after_a_cancel(tmp_path):
    cancel = Cancel()
    cancel.set()
    finished = run_process("touch ran", cwd=tmp_path, env=os.environ, timeout=60, cancel=cancel)
    assert finished.ended == "cancelled"
    assert not (tmp_path / "ran").exists()


def test_a_cancel_ends_the_whole_family_and_no_other_call(family, tmp_path):
    bystander = start_process(["cat"], cwd=tmp_path, env=os.environ)
    cancel = Cancel()
    threading.Thread(target=lambda: (family.wait_until_started(), cancel.set())).start()
    finished = run_process(family.argv, cwd=tmp_path, env=os.environ, timeout=60, cancel=cancel)
    assert finished.ended == "cancelled"
    assert not family.alive()
    assert bystander.communicate(b"still here")[0] == b"still here"
    end_process(bystander)


def test_end_process_ends_the_whole_family(family, tmp_path):
    with start_process(family.argv, cwd=tmp_path, env=os.environ) as process:
        family.wait_until_started()
        end_process(process)
        end_process(process)
    assert not family.alive()


def test_a_normal_call_leaves_no_descriptor_open_and_scans_nothing(tmp_path, monkeypatch):
    import psutil

    run_process(["true"], cwd=tmp_path, env=os.environ, timeout=60)
    monkeypatch.delattr(psutil, "pids")
    before = psutil.Process().num_fds()
    for _ in range(5):
        run_process(["true"], cwd=tmp_path, env=os.environ, timeout=60)
    assert psutil.Process().num_fds() <= before


def test_a_child_knows_its_folder_and_that_it_is_inside_a_workflow(tmp_path):
    program = (
        "import os; from pytest_dynworkflow.processes.guard import inside_workflow;"
        "print(inside_workflow(), os.environ['PWD'])"
    )
    finished = run_process([sys.executable, "-c", program], cwd=tmp_path, env={}, timeout=60)
    assert finished.stdout.decode() == f"True {tmp_path}\n"


def test_cancel_calls_back_once_and_only_inside_the_block():
    cancel, calls = Cancel(), []
    with cancel.on_set(lambda: calls.append("left")):
        pass
    with cancel.on_set(lambda: calls.append("inside")):
        cancel.set()
        cancel.set()
    with cancel.on_set(lambda: calls.append("late")):
        assert calls == ["inside", "late"]


def program(path, text=""):
    path.write_text(text, encoding="utf-8")
    path.chmod(0o755)
    return str(path)


def test_an_npm_shim_is_replaced_by_its_target(tmp_path):
    node = program(tmp_path / "node")
    script = 'SET "_prog=%dp0%\\node.exe"\n"%_prog%"  "%dp0%\\node_modules\\cli\\main.js" %*\n'
    program(tmp_path / "cli.cmd", script)
    program(tmp_path / "native.cmd", '"%dp0%\\bin\\native.exe"   %*\n')
    assert without_shim(["cli.cmd", '{"a&b"}'], tmp_path, str(tmp_path)) == [
        node,
        str(tmp_path / "node_modules/cli/main.js"),
        '{"a&b"}',
    ]
    assert without_shim(["./native.cmd"], tmp_path, "") == [str(tmp_path / "bin/native.exe")]


def test_another_batch_file_gets_no_argument_that_would_be_code(tmp_path):
    batch = program(tmp_path / "own.bat", "@echo %*\n")
    assert without_shim([batch, "--plain"], tmp_path, "") == [batch, "--plain"]
    with pytest.raises(OSError, match="as code"):
        without_shim([batch, "a & del b"], tmp_path, "")
