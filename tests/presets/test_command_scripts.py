"""A command agent's own script is one of its inputs. Its interpreter and its arguments are not."""

import sys

import pytest

from pytest_dynworkflow.model.calls import AgentSpec, Request
from pytest_dynworkflow.processes.cancel import Cancel


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        (["{python}", "-S", "-W", "ignore", "tools/a.py", "log.txt"], ["tools/a.py"]),
        ([sys.executable, "-m", "tools.a", "log.txt"], ["tools/a.py"]),
        (["{python}", "-c", "print(1)", "log.txt"], []),
        (["tools/b", "log.txt"], ["tools/b"]),
        (["env", "A=1", "sh", "tools/b"], ["tools/b"]),
        (["sh", "-c", "{python} tools/a.py log.txt"], ["tools/a.py"]),
        ("cd tools && {python} a.py 2>../log.txt | ./b", ["tools/a.py", "tools/b"]),
        ("cat log.txt", []),
        ('sh "$HOME/outside.sh"', ["{home}/outside.sh"]),
    ],
)
def test_the_script_is_traced(runner, tmp_path, command, scripts):
    root = tmp_path / "project"
    (root / "tools").mkdir(parents=True)
    texts = {"tools/a.py": "print(1)", "tools/b": "#!/bin/sh\necho 1", "log.txt": "1"}
    for name, text in {**texts, "../outside.sh": "echo 1"}.items():
        (root / name).write_text(text, encoding="utf-8")
    (root / "tools/b").chmod(0o755)
    spec = AgentSpec("a", "command", command=command, env={"HOME": str(tmp_path)})

    reply = runner.run(Request(spec, "Look.", str(root), 30), Cancel(), lambda text: None)

    assert (reply.failure, reply.trace.reported) == (None, False)
    assert reply.trace.files == [name.format(home=tmp_path) for name in scripts]
