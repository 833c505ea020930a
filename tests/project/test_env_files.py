"""Which values of a project's `.env` files are secrets. Every value here is made up."""

import os
import subprocess

import pytest

from pytest_dynworkflow.project.env_files import env_file_secrets
from pytest_dynworkflow.project.project import Project


def secrets_of(root, files, *, repository=True):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    if repository:
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    return {value for found in env_file_secrets(Project(root)) for value in found.values()}


@pytest.mark.parametrize(
    "content",
    [
        b"API_KEY=madeup-value",
        b"# note\r\nexport API_KEY = 'madeup-value' # note\r\nHOST=db.example.invalid\r\n",
        b'HOST=x\rAPI_KEY="madeup-value"\r',
        b"\xef\xbb\xbfAPI_KEY=madeup-value\n",
        "API_KEY=madeup-value\r\n".encode("utf-16"),
        b"# caf\xe9\nnot an assignment\nAPI_KEY=madeup-value\n",
        b'API_KEY="madeup-value\n',
        b"API_KEY: madeup-value\n",
        b"API_KEY=madeup-value\nAPI_KEY=\n",
        b"URL=redis://:madeup-value@cache\n",
        b"PART=madeup-value\nURL=redis://:${PART}@cache\nTOKEN=$SET_ELSEWHERE\n",
    ],
)
def test_a_file_is_read_as_people_write_it(tmp_path, content):
    assert secrets_of(tmp_path, {".gitignore": b".env", ".env": content}) == {"madeup-value"}


def test_only_ignored_files_count_and_no_value_of_a_template(tmp_path):
    files = {
        ".gitignore": b".env\n.env.*.local\nprivate/\n",
        ".env": b"DB_PASSWORD=postgres\nKEY=from-the-root",
        ".env.example": b"DB_PASSWORD=postgres\nKEY=your-key-here",
        ".env.test": b"KEY=in-the-repository",
        "apps/web/.env.production.local": b"KEY=from-a-subfolder",
        "private/.env.staging": b"KEY=from-an-ignored-folder",
        "tools/.env/pyvenv.cfg": b"",
    }
    (tmp_path / "apps").mkdir()
    os.mkfifo(tmp_path / "apps/.env")
    expected = {"from-the-root", "from-a-subfolder", "from-an-ignored-folder"}
    assert secrets_of(tmp_path, files) == expected


def test_a_folder_without_a_repository_needs_no_gitignore(tmp_path):
    assert secrets_of(tmp_path, {".env": b"KEY=madeup-value"}, repository=False) == {"madeup-value"}
