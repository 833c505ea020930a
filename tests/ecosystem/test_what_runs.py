"""Which project a command line means, which of its files run, and with which settings."""

import shlex
import shutil

import pytest

from tests.support.projects import FLOW, IMPORTS, XDIST

ASKS = """
    @each(file=files("**/*.txt"))
    def ask(file, agent):
        agent("a", "say yes", inputs=[])
"""


@pytest.fixture
def project(sandbox):
    """With no settings file, and a neighbour that no agent may be sent."""
    (sandbox.root / "pytest.ini").unlink()
    sandbox.write("ours.txt", "text")
    sandbox.write("../theirs.txt", "text")
    sandbox.workflow(ASKS)
    return sandbox


def test_a_path_in_the_environment_does_not_move_the_project(project, monkeypatch):
    project.write("../my answers/pytest.ini", "[pytest]")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--wf-journal '../my answers'")
    project.run().stdout.fnmatch_lines([f"rootdir: {project.root}"])
    assert project.statuses() == {"ask[ours.txt]": "passed"}


@pytest.mark.parametrize("mode", [(), XDIST], ids=["alone", "xdist"])
def test_a_workflow_kept_elsewhere_runs_on_this_repository(project, mode):
    project.workflow(ASKS, "../shared/flow.py")
    project.pytest("../shared/flow.py", *mode)
    assert project.statuses() == {"ask[ours.txt]": "passed"}


@pytest.mark.parametrize("case", ["repository", "no repository", "workflow elsewhere"])
def test_settings_above_the_project_do_not_widen_it(project, case):
    project.write("../pyproject.toml", "")
    if case == "no repository":
        shutil.rmtree(project.root / ".git")
    flow = "../shared/flow.py" if case == "workflow elsewhere" else FLOW
    project.workflow(ASKS, flow)
    project.pytest(flow)
    assert project.statuses() == {"ask[ours.txt]": "passed"}


def test_a_file_of_arguments_names_a_workflow(project):
    project.write("../arguments", f"{FLOW}\n-q\n")
    project.pytest("@../arguments").assert_outcomes(passed=1)


def test_cache_clear_in_addopts_spares_the_answers(project):
    project.write("pytest.ini", "[pytest]\naddopts = --cache-clear")
    project.run()
    project.write(".pytest_cache/v/theirs", "1")
    assert (project.run().ret, project.new_calls()) == (0, 1)
    assert not (project.root / ".pytest_cache/v/theirs").exists()


def test_the_rerun_command_keeps_the_agent_and_the_way_round_the_set_up(project):
    project.write("conftest.py", "import not_installed")
    project.edit(FLOW, 'agent("a"', 'assert not agent("a"')
    result = project.run("-o", "wf_agent=fake", "--confcutdir=workflows")
    (command,) = (line for line in result.outlines if line.startswith("    pytest "))
    assert (project.pytest(*shlex.split(command)[1:]).ret, project.new_calls()) == (1, 0)


def test_steps_that_come_through_helper_modules_run(sandbox, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(sandbox.root / "site-packages"))
    factory = "def make():\n    @once\n    def made(): ...\n    return made\n"
    sources = {
        "kit/__init__.py": "from .steps import make, once, ready",
        "kit/steps.py": f"{IMPORTS}{factory}@once\ndef ready(): ...",
        "far.py": "import farther",
        "farther.py": "import far\nfrom farthest import make",
        "farthest.py": "from kit import make",
        "workflows/deep.py": "from farther import make\nwork = make()",
        "workflows/cyclic.py": "import far\nwork = far.farther.make()",
        "site-packages/shared-1.dist-info/METADATA": "\nRequires-Dist: pytest-dynworkflow",
        "site-packages/shared-1.dist-info/RECORD": "shared/__init__.py,,",
        "site-packages/shared/__init__.py": "from .outer import once",
        "site-packages/shared/outer.py": "from .inner import once",
        "site-packages/shared/inner.py": IMPORTS,
        "workflows/installed.py": "from shared import once\n@once\ndef work(): ...",
        "workflows/made.py": "from kit import make as new\nwork = new()",
        "workflows/dotted.py": "import kit.steps\nwork = kit.steps.make()",
        "workflows/decorated.py": "from kit import (\n  once,\n)\n@once\ndef work(): ...",
        "workflows/borrowed.py": "from kit.steps import ready",
        # Neither of these is imported: one borrows what runs anyway, and one only uses a step.
        "workflows/again.py": "from decorated import work\n1 / 0",
        "workflows/script.py": "from kit import ready\nready()\n1 / 0",
    }
    for name, text in sources.items():
        sandbox.write(name, text)
    sandbox.pytest("workflows").assert_outcomes(passed=7)
    sandbox.pytest("workflows/made.py").assert_outcomes(passed=1)


def test_a_workflow_that_python_cannot_decode_is_not_passed_over(project):
    (project.root / "workflows/wide.py").write_text(project.read(FLOW), encoding="utf-16")
    assert project.pytest("workflows").ret == pytest.ExitCode.INTERRUPTED


@pytest.mark.parametrize(
    ("settings", "option", "message"),
    [
        ("[pytest]\nwf_set = fail-on=high", "-q", "*'fail-on'*has 'fail_on'*"),
        ("[pytest]\nWF_MAX_CALLS = 0", "-q", "*WF_MAX_CALLS; did you mean wf_max_calls?"),
        ("", "-owf_budget=0", "*no setting wf_budget; the settings are*"),
        ("[tool:pytest]\nwf_max_calls = 0", "-q", "*does not read wf_max_calls there*"),
        ("", "--wf-max-cost=", "*--wf-max-cost*empty*"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(project, settings, option, message):
    project.write("pytest.ini", settings)
    project.write(FLOW, project.read(FLOW) + 'param("fail_on", "critical")')
    result = project.pytester.runpytest_inprocess(FLOW, option)
    assert (result.ret, project.new_calls()) == (pytest.ExitCode.USAGE_ERROR, 0)
    result.stderr.fnmatch_lines([message])


def test_a_linked_folder_does_not_lead_a_reported_file_outside(project):
    project.workflow(
        """
        @once
        def keep(workspace, report):
            (workspace.path / "link").symlink_to(OUTSIDE)
            report.file(workspace.path / "link" / "theirs.txt")
    """.replace("OUTSIDE", repr(str(project.root.parent)))
    )
    project.run().stdout.fnmatch_lines(["*leads outside the project*"])
