"""Write data/91ea0bb, by running the workflows of data/project with that commit.

From the repository's root:

    git clone . /tmp/old
    git -C /tmp/old checkout 91ea0bb
    python3 /tmp/old/scripts/test.py tests/test_layers.py    # makes its .venv
    python3 -m tests.released.record /tmp/old

The data stands for what users have on disk. When a test of it fails, fix the code or migrate the
format. Record again only to cover more, and never with a later commit.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.released import layout
from tests.released.layout import EDIT, REVIEW

ROOT = Path("/tmp/project")
"""The run folder names the project's path, so that is a neutral one."""
COMMANDS = [
    # The second page goes first. Its `cache` gets the plain id, which no rerun would give it anew.
    (["pytest", f"{REVIEW}::terms[docs/usage.txt]"], 0),
    (["pytest", REVIEW], 1),
    (["dynworkflow", "baseline"], 0),
    (["pytest", EDIT], 0),
    # The edits changed the project, so its whole-project call ends up with two answers.
    (["pytest", REVIEW], 1),
]
"""Each with its exit code."""
LEFT_OUT = {".history", "prompts", "outputs", "shell", "README.md"}
"""Names of files and folders that only people read."""


def check_commit(checkout):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=checkout, encoding="utf-8")

    if not git("rev-parse", "HEAD").startswith(layout.WRITTEN.name) or git("status", "--short"):
        sys.exit(f"{checkout} is not a clean checkout of {layout.WRITTEN.name}")


def run_commands(checkout, home):
    env = {
        "PATH": "/usr/bin:/bin",
        "HOME": home,
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "CALL_LOG": f"{home}/calls",
        "DEPLOY_TOKEN": layout.TOKEN,
        # The first branch of `parallel` gets the last rank, and only the journal knows that.
        "VOTE_DELAY": "0.5",
    }
    layout.create_project(ROOT, env)
    for (program, *arguments), expected in COMMANDS:
        command = [checkout / ".venv" / "bin" / program, *arguments]
        code = subprocess.run(command, cwd=ROOT, env=env, check=False).returncode
        if code != expected:
            sys.exit(f"{program} {' '.join(arguments)} exited with {code}, not {expected}")


def main(checkout):
    check_commit(checkout)
    ROOT.mkdir()
    try:
        with tempfile.TemporaryDirectory() as home:
            run_commands(checkout, home)
        after = layout.read_files(ROOT)
    finally:
        shutil.rmtree(ROOT)

    before = layout.load(layout.PROJECT)
    assert before.keys() - after.keys() == {layout.DELETED}
    written = {
        name: content
        for name, content in after.items()
        if content != before.get(name) and LEFT_OUT.isdisjoint(name.split("/"))
    }
    for name, content in written.items():
        for private in (str(checkout), f"{Path.home()}/", home, layout.TOKEN):
            assert private.encode() not in content, f"{name} holds {private}"
    shutil.rmtree(layout.WRITTEN, ignore_errors=True)
    layout.store(layout.WRITTEN, written)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
