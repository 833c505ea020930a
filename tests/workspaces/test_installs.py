"""Tests that run in a copy must test the copy, however the project is installed."""

import shutil
import sys
import venv

import pytest

from pytest_dynworkflow.model.bases import Base
from tests.workspaces.scene import commit, run_in, text, write

FINDER = """\
import importlib.util, sys
MAPPING = {{"pkg": {src!r} + "/pkg"}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""
INSTALLS = {
    "path": {"pkg.pth": "{src}\n"},
    "setuptools": {
        "pkg.pth": "import __editable___pkg_finder",
        "__editable___pkg_finder.py": FINDER,
    },
    "other finder": {"pkg.pth": "import _pkg_loader", "_pkg_loader.py": FINDER},
}
TEST = "import dependency, pkg.core; assert pkg.core.VALUE == 1"


@pytest.mark.parametrize("where", ["project/.venv", "elsewhere"])
@pytest.mark.parametrize("install", INSTALLS)
def test_a_broken_edit_fails_despite_an_editable_install(root, pool_for, tmp_path, install, where):
    write(root, {"src/pkg/__init__.py": "", "src/pkg/core.py": "VALUE = 1\n"})
    venv.create(tmp_path / where, symlinks=True)
    [site] = (tmp_path / where).glob("lib/*/site-packages")
    write(site, {k: v.format(src=str(root / "src")) for k, v in INSTALLS[install].items()})
    write(site, {"dependency.py": "", "sitecustomize.py": "print('theirs')"})
    copy = pool_for(root).acquire(Base())
    python = ".venv/bin/python" if ".venv" in where else tmp_path / where / "bin/python"

    intact = run_in(copy, python, "-c", TEST)
    assert (intact.returncode, intact.stdout, intact.stderr) == (0, b"theirs\n", b"")
    write(copy.path, {"src/pkg/core.py": "VALUE = 2\n"})
    assert b"AssertionError" in run_in(copy, python, "-c", TEST).stderr
    assert copy.edit().files == ["src/pkg/core.py"]
    shutil.rmtree(copy.path / "src")
    assert run_in(copy, python, "-c", TEST).returncode == 1


def test_pythonpath_into_the_project_leads_into_the_copy(root, pool_for, monkeypatch):
    write(root, {"src/mod.py": "print(1)"})
    monkeypatch.setenv("PYTHONPATH", str(root / "src"))
    copy = pool_for(root).acquire(Base())
    write(copy.path, {"src/mod.py": "print(2)"})
    assert run_in(copy, sys.executable, "-S", "-c", "import mod").stdout == b"2\n"


def test_stale_bytecode_never_hides_an_edit(root, pool_for):
    write(root, {"mod.py": "print(1)"})
    copy = pool_for(root).acquire(Base())
    run_in(copy, sys.executable, "-m", "py_compile", "--", "mod.py")
    run_in(
        copy, "sh", "-c", "touch -r mod.py ../t; printf 'print(2)' >mod.py; touch -r ../t mod.py"
    )
    assert copy.edit().files == ["mod.py"]
    assert run_in(copy, sys.executable, "-S", "-c", "import mod").stdout == b"2\n"


@pytest.mark.external
@pytest.mark.parametrize("project", [".", "packages/lib"])
def test_a_workspace_package_in_node_modules_is_the_copy(tmp_path, pool_for, project):
    top = tmp_path / "monorepo"
    write(top, {".gitignore": "node_modules/\n", "packages/lib/index.js": "module.exports = 1"})
    write(top, {"node_modules/dep/index.js": "module.exports = 10", "node_modules/@us/x/a": ""})
    (top / "node_modules/@us/lib").symlink_to("../../packages/lib")
    commit(top)
    copy = pool_for(top / project).acquire(Base())
    index = "packages/lib/index.js" if project == "." else "index.js"
    write(copy.path, {index: "module.exports = 2"})

    assert run_in(copy, "node", "-p", "require('dep') + require('@us/lib')").stdout == b"12\n"
    run_in(copy, "rm", "-rf", "node_modules/")
    assert copy.edit().files == [index]
    assert text(top / "node_modules/dep/index.js") == "module.exports = 10"
