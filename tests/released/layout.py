"""Where the recorded data lies, and how it becomes a project again.

`data/project` is the project before any run. `data/91ea0bb` holds the files that the runs of that
commit added or changed. A leading dot in a name is stored as `dot-`, so that no ignore rule of git
or of the sdist applies.
"""

import subprocess
from pathlib import Path

PROJECT = Path(__file__).parent / "data" / "project"
WRITTEN = Path(__file__).parent / "data" / "91ea0bb"
DELETED = "notes/deleted.txt"
REVIEW = "workflows/review.py"
EDIT = "workflows/edit.py"
TOKEN = "made-up-value-1234"


def read_files(folder):
    """The bytes of each file below the folder, by its relative path."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not {".git", "__pycache__"} & set(path.relative_to(folder).parts)
    }


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def load(folder):
    """The files of a data folder, under their real names."""
    files = read_files(folder)
    return {f"/{name}".replace("/dot-", "/.")[1:]: content for name, content in files.items()}


def store(folder, files):
    renamed = {f"/{name}".replace("/.", "/dot-")[1:]: content for name, content in files.items()}
    write_files(folder, renamed)


def create_project(root, env=None):
    """Write the project and commit it. Only .DS_Store is left untracked."""
    write_files(root, load(PROJECT))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", ".", ":!.DS_Store"], ["commit", "-qm", "state"]):
        subprocess.run([*git, *arguments], cwd=root, env=env, check=True)
