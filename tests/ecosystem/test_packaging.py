"""What is published, installed outside the checkout."""

import shutil
import sys
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest

from tests.ecosystem.installs import REPOSITORY, environment, run

external = pytest.mark.external
NEWEST = "python3.15"
REVIEW = ("workflows/review_codebase.py", "-n", "2", "--wf-agent", "fake", "--wf-set=fail_on=never")
CORE = "stable_order or marks_ids or outside_the_rootdir or (strict_project and forked)"


@pytest.fixture
def project(sandbox):
    shutil.rmtree(sandbox.root / ".dynamic-workflows")
    sandbox.write("app.py", "print(1)\n")
    return sandbox


def assert_reviewed(project):
    assert project.statuses("review_codebase")["review[app.py]"] == "passed"
    assert (project.folder("review_codebase") / "report.html").exists()


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@external
def test_the_wheel_holds_every_file_that_is_needed_at_run_time(dist):
    homes = {
        "pytest_dynworkflow": "pytest_dynworkflow",
        "example_workflows": "pytest_dynworkflow/data/examples",
        "skills/pytest-dynworkflow": "pytest_dynworkflow/data/skill",
    }
    wanted = {
        f"{home}/{path.relative_to(REPOSITORY / source).as_posix()}"
        for source, home in homes.items()
        for path in (REPOSITORY / source).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    names = contents(dist["wheel"]).keys()
    assert {name for name in names if ".dist-info/" not in name} == wanted
    assert "pytest_dynworkflow/data/skill/SKILL.md" in names
    assert any(name.endswith("licenses/LICENSE") for name in names)


@external
def test_a_git_url_installs_and_runs_the_review(project, dist, tmp_path):
    with tarfile.open(dist["sdist"]) as archive:
        archive.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "state"]):
        project.git("-C", source, *command)
    python = environment(tmp_path / "environment", f"git+{source.as_uri()}")
    run(python.with_name("dynworkflow"), "new", "review_codebase")
    run(python.with_name("pytest"), *REVIEW)
    assert_reviewed(project)
    assert not list(python.parents[1].glob("**/pytest_dynworkflow/engine/*/*-pytest-*.pyc"))


@external
def test_uvx_runs_the_review_from_the_sdist(project, dist):
    uvx = ["uvx", "--python", sys.executable, "--from", dist["sdist"]]
    run(*uvx, "dynworkflow", "new", "review_codebase")
    run(*uvx, "pytest", *REVIEW)
    assert_reviewed(project)


@external
@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_the_core_on_the_oldest_and_the_newest_versions(tmp_path, age):
    if age == "oldest":
        options, python = ["--resolution=lowest-direct"], sys.executable
    else:
        options, python = [], shutil.which(NEWEST)
        assert python, f"{NEWEST} is not on PATH"
    python = environment(tmp_path / "environment", *options, "-e", REPOSITORY, python=python)
    tests = ["tests/engine/test_steps.py", "tests/ecosystem/test_project_setup.py"]
    chosen = ["-k", f"({CORE}) and not alone", "-p", "no:cacheprovider"]
    run(python, "-m", "pytest", *tests, *chosen, f"--basetemp={tmp_path / 'runs'}", cwd=REPOSITORY)


TYPED = """
    from typing import assert_type

    from pytest_dynworkflow import Agent, Finding, Results, each, files, gather, param

    assert_type(param("limit", 3), int)

    @each(file=files("*.py"))
    def review(file: str, agent: Agent) -> list[Finding]:
        assert_type(agent("role", "prompt"), str)
        assert_type(agent("role", "prompt", schema=Finding, inputs=[file]), Finding)
        return assert_type(agent("role", "prompt", schema=list[Finding]), list[Finding])

    @gather(findings=review)
    def gate(findings: Results[Finding]) -> None:
        assert_type(findings[0], Finding)
"""


@external
def test_an_answer_has_the_type_of_its_schema(dist, tmp_path):
    python = environment(tmp_path / "environment", dist["wheel"])
    (tmp_path / "flow.py").write_text(textwrap.dedent(TYPED), encoding="utf-8")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python]
    assert "Success" in run(*mypy, "flow.py", cwd=tmp_path)
    assert "0 errors" in run("uvx", "pyright", "--pythonpath", python, "flow.py", cwd=tmp_path)


def test_nothing_posix_only_is_imported_on_windows():
    run(sys.executable, Path(__file__).with_name("import_as_on_windows.py"))


def test_an_ordinary_run_imports_next_to_nothing(sandbox):
    sandbox.write(
        "tests/test_it.py",
        """
        import sys

        def test_it():
            ours = [name for name in sys.modules if name.startswith("pytest_dynworkflow")]
            assert len(ours) <= 16, ours
            assert not {"pydantic", "git", "jsonschema", "psutil", "sqlite3"} & set(sys.modules)
        """,
    )
    sandbox.pytest("tests").assert_outcomes(passed=1)
