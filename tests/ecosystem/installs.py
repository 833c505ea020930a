"""Environments apart from the one that runs the tests."""

import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def run(*command, cwd=None):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8", timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, *requirements, python=sys.executable):
    """Returns its Python."""
    run("uv", "venv", "--no-python-downloads", "--python", python, folder)
    run("uv", "pip", "install", "--python", folder, *requirements)
    return folder / "bin" / "python"
