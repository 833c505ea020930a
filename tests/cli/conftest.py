import os
import shutil
from dataclasses import dataclass

import pytest

from pytest_dynworkflow.cli.main import main


@dataclass
class Said:
    code: int
    out: str
    err: str


@pytest.fixture
def dynworkflow(sandbox, capsys):
    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Said(code, *capsys.readouterr())

    return run


@pytest.fixture
def program(sandbox, monkeypatch):
    """Leaves only git on PATH, and returns a function that adds a program."""
    folder = sandbox.outside / "bin"
    folder.mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", os.fspath(folder))

    def add(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        (folder / name).chmod(0o755)
        return folder / name

    return add
