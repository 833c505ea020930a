"""The agent of the user model: `agent.py FOLDER`. Its answer is all that it looked at.

It notes each answered prompt in FOLDER. While FOLDER holds `hang`, it answers as many calls as that
file says, and then waits to be interrupted.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

# The job's own files, and the one that its last step writes.
NO_CHANGES = ("workflows/flow.py", ".dynamic-workflows/agents.json", "SUMMARY.md")


def git(root, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=root, encoding="utf-8")


def look(root, prompt):
    """Return what the agent sees for a prompt, which is `WORD file|folder|project [PATH]`."""
    _, kind, *path = prompt.split()
    if kind == "file":
        names = path
    elif kind == "folder":
        names = [str(file.relative_to(root)) for file in (root / path[0]).rglob("*")]
    else:
        names = git(root, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    files = [name for name in sorted(names) if (root / name).is_file() and name not in NO_CHANGES]
    seen = {name: (root / name).read_text(encoding="utf-8") for name in files}
    if kind == "project":
        others = [f":!{name}" for name in NO_CHANGES]
        seen["staged"] = git(root, "diff", "--cached", "--no-renames", "--", *others)
    return json.dumps(seen)


if __name__ == "__main__":
    folder, prompt = Path(sys.argv[1]), sys.stdin.read().strip()
    if (folder / "hang").exists():
        left = int((folder / "hang").read_text(encoding="utf-8"))
        if not left:
            (folder / "hanging").touch()
            time.sleep(600)
        (folder / "hang").write_text(str(left - 1), encoding="utf-8")
    print(look(Path.cwd(), prompt))
    with (folder / "calls").open("a", encoding="utf-8") as log:
        print(prompt, file=log)
