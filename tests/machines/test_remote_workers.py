"""Workers with their own checkout, over a real sshd and over execnet's socket server."""

import getpass
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.projects import is_alive, wait_for

REVIEW = """
    import os

    @each(file=files("src/*"))
    def review(file, agent):
        text = agent("a", f"{param('order', '')}\\nread {file}", inputs=[file])
        return [text.strip(), os.getcwd()]

    @gather(seen=review)
    def gate(seen, report):
        report.file("count.txt", str(len(seen)))
        return seen
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _listens(process, port):
    assert process.poll() is None, "the server ended"
    connections = psutil.Process(process.pid).net_connections()
    return any(each.laddr.port == port and each.status == "LISTEN" for each in connections)


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """The start of a --tx spec that reaches a private sshd on loopback."""
    folder, port = tmp_path_factory.mktemp("sshd"), _free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nUsePAM no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
        f"SetEnv HOME={folder}\n",
        encoding="utf-8",
    )
    host_key = (folder / "host.pub").read_text(encoding="utf-8")
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {host_key}", encoding="utf-8")
    (folder / "ssh_config").write_text(
        f"Host box\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nBatchMode yes\n"
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\n",
        encoding="utf-8",
    )
    sshd = shutil.which("sshd")
    assert sshd, "sshd is not on PATH"
    with subprocess.Popen([sshd, "-D", "-e", "-f", folder / "sshd_config"]) as server:
        try:
            wait_for(lambda: _listens(server, port))
            yield f"ssh=box//ssh_config={folder}/ssh_config//python={sys.executable}"
        finally:
            server.terminate()


@pytest.fixture
def project(sandbox):
    for name in "abcd":
        sandbox.write(f"src/{name}", f"text of {name}\n")
    sandbox.workflow(REVIEW)
    sandbox.commit()
    return sandbox


def checkout(project, name):
    project.git("clone", "-q", ".", project.outside / name)
    return project.outside / name


def machines(transport, *folders):
    return ["-d", *(f"--tx={transport}//chdir={folder}" for folder in folders)]


@pytest.mark.external
def test_journal_budget_and_reports_work_over_ssh(project, ssh):
    folders = [checkout(project, name) for name in ("one", "two")]
    spread = machines(ssh, *folders)
    assert (project.run(*spread, "--wf-max-calls=3").ret, project.new_calls()) == (2, 3)
    assert (project.run(*spread).ret, project.new_calls()) == (0, 1)
    seen = project.items()["gate"]["results"][0]
    assert [text for text, _ in seen] == [f"text of {name}" for name in "abcd"]
    assert {where for _, where in seen} <= set(map(str, folders))
    assert [path.read_text() for path in (project.folder() / "artifacts").rglob("*.txt")] == ["4"]
    for folder in folders:
        assert project.git("-C", folder, "status", "--porcelain") == ""
        assert not (folder / ".dynamic-workflows" / "runs").exists()
    assert (project.run().ret, project.new_calls()) == (0, 0)


@pytest.mark.external
def test_a_checkout_that_differs_is_caught_before_it_spends(project, ssh):
    folder = checkout(project, "behind")
    project.write("src/b", "newer\n")
    result = project.run(*machines(ssh, folder))
    assert (result.ret, project.new_calls()) == (pytest.ExitCode.USAGE_ERROR, 0)
    result.stderr.fnmatch_lines(["*checkout differs from this one in src/b*"])


@pytest.mark.external
def test_the_items_of_a_lost_machine_run_elsewhere(project, ssh):
    folders = [checkout(project, name) for name in ("one", "two")]
    order = "--wf-set=order=first held await never"
    process = project.start(*machines(ssh, *folders), order)
    wait_for(lambda: project.flag("held").exists() and project.flag("held").stat().st_size)
    agent = psutil.Process(int(project.flag("held").read_text()))
    next(parent for parent in agent.parents() if parent.name().startswith("sshd")).kill()
    assert process.wait(60) == 0
    assert set(project.statuses().values()) == {"passed"}
    assert project.new_calls() == 5
    wait_for(lambda: not is_alive(agent))


@pytest.mark.external
def test_edits_land_in_the_controllers_tree_and_later_steps_see_them(project, ssh):
    project.workflow("""
        from pathlib import Path

        @each(file=files("src/[ab]"))
        def edit(file, agent, workspace):
            agent("a", f"write {file} edited", may_write=file)
            workspace.verify(["grep", "-q", "edited", file])
            return file

        @each(file=edit)
        def look(file, agent):
            return [agent("a", f"read {file}").strip(), Path(file).read_text().strip()]
    """)
    project.commit()
    folder = checkout(project, "one")
    assert project.run(*machines(ssh, folder)).ret == 0
    assert project.git("status", "--porcelain") == " M src/a\n M src/b\n"
    assert project.git("-C", folder, "status", "--porcelain") == ""
    assert project.items()["look[src/b]"]["results"] == [["edited", "edited"]]


def test_a_file_edited_here_during_the_run_does_not_validate_a_remote_answer(project):
    folder = checkout(project, "one")
    order = "--wf-set=order=touch started\nawait go"
    process = project.start(*machines("popen", folder), order)
    wait_for(project.flag("started").exists)
    project.write("src/d", "newer\n")
    project.flag("go").touch()
    assert process.wait(60) == 0
    project.run(order)
    assert project.items()["review[src/d]"]["results"][0][0] == "newer"


def test_a_worker_behind_a_socket(project):
    folder, port = checkout(project, "one"), _free_port()
    command = [sys.executable, "-m", "execnet.script.socketserver", f"127.0.0.1:{port}"]
    with subprocess.Popen(command, cwd=project.outside, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: _listens(server, port))
            result = project.run(*machines(f"socket=127.0.0.1:{port}", folder))
        finally:
            server.kill()
    assert (result.ret, project.new_calls()) == (0, 4)
    assert project.items()["review[src/a]"]["results"] == [["text of a", str(folder)]]


def test_a_machine_that_cannot_be_reached_is_named(project):
    result = project.run(*machines(f"socket=127.0.0.1:{_free_port()}", project.outside))
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*no worker is left*socket=127.0.0.1*"])
