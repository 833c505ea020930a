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
        # Neither of these runs a step: one borrows what runs anyway, and one only uses a step.
        "workflows/again.py": "from decorated import work",
        "workflows/uses.py": "from kit import ready\ndef test_helper(): ready()",
        "workflows/script.py": "import json, unrelated\n1 / 0",
        "unrelated.py": "def once(): ...",
    }
    for name, text in sources.items():
        sandbox.write(name, text)
    sandbox.pytest("workflows").assert_outcomes(passed=7)
    sandbox.pytest("workflows/made.py").assert_outcomes(passed=1)


def test_a_helper_module_lists_files_for_the_workflow_beside_it(sandbox):
    sandbox.write("a.txt", "text")
    sandbox.workflow('CHANGED = files("*.txt")', "workflows/common.py")
    sandbox.write(FLOW, "from common import CHANGED, each\n@each(f=CHANGED)\ndef work(f): ...")
    sandbox.commit()
    assert sandbox.pytest("workflows", "--wf-since=HEAD").ret == 0


def test_a_file_that_the_text_search_misses_is_refused(sandbox):
    sandbox.workflow("@once\ndef ready(): ...", "hidden/kit.py")
    sandbox.write(FLOW, "import sys\nsys.path.append('hidden')\nfrom kit import ready")
    result = sandbox.run()
    result.stdout.fnmatch_lines(["*flow.py was not recognised as a workflow*"])
    sandbox.write(FLOW, f"import pytest_dynworkflow\n{sandbox.read(FLOW)}")
    sandbox.run().assert_outcomes(passed=1)


def test_a_test_file_runs_the_steps_that_a_factory_makes_in_it(sandbox):
    factory = "def make():\n    @once\n    def made(): ...\n    return made\nready = make()"
    sandbox.workflow(factory, "kit.py")
    source = "from kit import make, ready\nwork = make()\ndef test_it(): ..."
    sandbox.write("tests/test_it.py", source)
    sandbox.pytest("tests").stdout.fnmatch_lines(["*test_it.py was not recognised as a workflow*"])
    sandbox.write("tests/test_it.py", f"import pytest_dynworkflow\n{source}")
    assert sandbox.pytest("tests").ret == 0
    assert sandbox.statuses("test_it") == {"work": "passed", "test_it": "passed"}


def test_node_ids_select_in_a_file_that_turns_out_to_have_no_steps(sandbox):
    source = """
        def test_a(): ...

        class TestB:
            @pytest.mark.parametrize("n", [1, 2])
            def test_c(self, n): ...
    """
    sandbox.workflow(source, "test_it.py")
    result = sandbox.pytest("test_it.py::TestB::test_c[2]", "-v")
    result.stdout.fnmatch_lines(["*collected 1 item", "*test_c[[]2] PASSED*"])
    sandbox.pytest("test_it.py::TestB", "-n1").assert_outcomes(passed=2)
    result = sandbox.pytest("test_it.py::test_a", "test_it.py::test_z")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*not found: *test_it.py::test_z"])
    assert sandbox.pytest("test_it.py", "--wf-plan").ret == pytest.ExitCode.USAGE_ERROR


def test_auto_workers_go_by_what_collection_finds(sandbox):
    sandbox.write("conftest.py", "def pytest_xdist_auto_num_workers(): return 1")
    sandbox.workflow("def test_it(): ...")
    sandbox.run("-nauto").stdout.fnmatch_lines(["1 worker [[]1 item]"])
    sandbox.workflow("@once\ndef work(): ...")
    for option, count in [("-ra", 16), ("--wf-concurrency=5", 5), ("--maxprocesses=3", 3)]:
        sandbox.run("-nauto", option).stdout.fnmatch_lines([f"workers: up to {count},*"])


@pytest.mark.parametrize("decorator", ["once", "step"])
def test_steps_get_our_fixture_over_a_plugins_but_not_over_a_conftests(sandbox, decorator):
    theirs = "import pytest\n@pytest.fixture\ndef {}(): return 'theirs'\n"
    sandbox.write("their_plugin.py", theirs.format("shell") + theirs.format("report"))
    sandbox.write("conftest.py", theirs.format("report"))
    sandbox.workflow(f"""
        step = once

        @{decorator}
        def work(shell, report):
            assert (shell != "theirs", report) == (True, "theirs")
    """)
    sandbox.run("-p", "their_plugin").assert_outcomes(passed=1)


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
