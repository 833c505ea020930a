"""Tests that run in a copy must test the copy, however the project is installed."""

import ensurepip
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from pytest_dynworkflow.model.edits import Base
from tests.workspace.scene import commit, contents, run_in, text, write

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
    write(site, {"dependency.py": "", "sitecustomize.py": ""})
    copy = pool_for(root).acquire(Base())
    python = ".venv/bin/python" if ".venv" in where else tmp_path / where / "bin/python"

    intact = run_in(copy, python, "-c", TEST)
    assert (intact.returncode, intact.stderr) == (0, b"")
    # It is the one above, unless the standard library has its own, as Debian's does.
    which = ["-c", "import sys; print(sys.modules['sitecustomize'].__file__)"]
    usual = subprocess.check_output([tmp_path / where / "bin/python", *which])
    assert run_in(copy, python, *which).stdout == usual
    write(copy.path, {"src/pkg/core.py": "VALUE = 2\n"})
    assert b"AssertionError" in run_in(copy, python, "-c", TEST).stderr
    assert copy.edit().files == ["src/pkg/core.py"]
    shutil.rmtree(copy.path / "src")
    assert run_in(copy, python, "-c", TEST).returncode == 1


def test_a_layer_has_the_data_of_an_environment_but_not_what_lodges_in_it(root, pool_for):
    venv.create(root / ".venv", symlinks=True)
    inside = ["share/tool/data.txt", "src/tool/.git/HEAD", "src/tool/a.py", "other/pyvenv.cfg"]
    write(root / ".venv", dict.fromkeys(inside, "text"))
    copy = pool_for(root).acquire(Base())
    prefix = run_in(copy, ".venv/bin/python", "-c", "import sys; print(sys.prefix)").stdout
    layer = copy.path / os.fsdecode(prefix.strip())
    assert [name for name in inside if (layer / name).exists()] == ["share/tool/data.txt"]


def test_pythonpath_into_the_project_leads_into_the_copy(root, pool_for, monkeypatch):
    write(root, {"src/mod.py": "print(1)"})
    monkeypatch.setenv("PYTHONPATH", str(root / "src"))
    copy = pool_for(root).acquire(Base())
    write(copy.path, {"src/mod.py": "print(2)"})
    assert run_in(copy, sys.executable, "-S", "-c", "import mod").stdout == b"2\n"


def test_the_users_sitecustomize_runs_once(root, pool_for, tmp_path, monkeypatch):
    write(tmp_path, {"theirs/sitecustomize.py": "print('theirs')"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "theirs"))
    assert run_in(pool_for(root).acquire(Base()), sys.executable, "-c", "").stdout == b"theirs\n"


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


def pip_wheel():
    """Return the wheel that ensurepip installs. Debian keeps it outside the standard library."""
    bundled = Path(ensurepip.__file__).with_name("_bundled")
    return max(Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled).glob("pip-*.whl"))


def editable_install(root, folder):
    """A virtual environment with the project installed editable, and with pip's launcher."""
    write(root, {"src/pkg/__init__.py": "", "src/pkg/core.py": "VALUE = 1\n"})
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    write(site, {"pkg.pth": f"{root}/src\n{pip_wheel()}\n", "dependency.py": ""})
    write(site, {"dependency-1.dist-info/METADATA": "Name: dependency\nVersion: 1\n"})
    write(site, {"dependency-1.dist-info/RECORD": "dependency.py,,\n"})
    launcher = f"#!{folder}/bin/python\nfrom pip._internal.cli.main import main\nexit(main())\n"
    write(folder, {"bin/pip": launcher})
    (folder / "bin/pip").chmod(0o755)


@pytest.mark.parametrize("where", ["project/.venv", "elsewhere"])
def test_a_python_that_ignores_pythonpath_still_tests_the_copy(
    root, pool_for, tmp_path, monkeypatch, where
):
    editable_install(root, tmp_path / where)
    monkeypatch.setenv("PATH", f"{tmp_path / where}/bin:{os.environ['PATH']}")
    copy = pool_for(root).acquire(Base())
    write(copy.path, {"src/pkg/core.py": "VALUE = 2\n"})
    for python in (
        ["python", "-I"],
        ["env", "PYTHONPATH=lib", "python"],
        copy.command([str(tmp_path / where / "bin/python"), "-I"]),
    ):
        assert b"AssertionError" in run_in(copy, *python, "-c", TEST).stderr


@pytest.mark.parametrize(
    ("where", "programs"), [("project/.venv", ".venv/bin/"), ("elsewhere", "")]
)
def test_pip_install_lasts_for_one_item_and_spares_the_users_environment(
    root, pool_for, tmp_path, monkeypatch, where, programs
):
    editable_install(root, tmp_path / where)
    if not programs:
        monkeypatch.setenv("PATH", f"{tmp_path / where}/bin:{os.environ['PATH']}")
    wheel = tmp_path / "dependency-2-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("dependency.py", "print('new')")
        archive.writestr(
            "dependency-2.dist-info/METADATA", "Metadata-Version: 2.1\nName: dependency\nVersion: 2"
        )
        archive.writestr(
            "dependency-2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true"
        )
        archive.writestr("dependency-2.dist-info/RECORD", "")
    before, pool = contents(tmp_path / where), pool_for(root)

    copy = pool.acquire(Base())
    installed = run_in(copy, f"{programs}pip", "install", "--no-index", wheel)
    assert installed.returncode == 0, installed.stderr
    assert run_in(copy, f"{programs}python", "-c", TEST).stdout == b"new\n"
    assert (copy.edit().files, contents(tmp_path / where)) == ([], before)
    copy.close()
    later = run_in(pool.acquire(Base()), f"{programs}python", "-c", TEST)
    assert (later.returncode, later.stdout) == (0, b"")


@pytest.mark.external
def test_npm_install_spares_the_users_node_modules(root, pool_for, tmp_path, monkeypatch):
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "cache"))
    npm = ["npm", "install", "--offline", "--no-audit", "--no-fund", "--no-update-notifier"]
    for name, version in (("dep", 1), ("dep", 2), ("other", 1)):
        manifest = json.dumps({"name": name, "version": f"{version}.0.0"})
        write(
            tmp_path, {"package/package.json": manifest, "package/index.js": f"exports.v={version}"}
        )
        shutil.make_archive(str(tmp_path / f"{name}{version}"), "gztar", tmp_path, "package")
    write(root, {".gitignore": "node_modules/\n", "package.json": "{}"})
    subprocess.run(
        [*npm, tmp_path / "dep1.tar.gz", tmp_path / "other1.tar.gz"], cwd=root, check=True
    )
    before = contents(root)

    copy = pool_for(root).acquire(Base())
    installed = run_in(copy, *npm, tmp_path / "dep2.tar.gz", tmp_path / "other1.tar.gz")
    assert installed.returncode == 0, installed.stderr
    assert run_in(copy, "node", "-p", "require('dep').v + require('other').v").stdout == b"3\n"
    assert contents(root) == before


def test_the_projects_own_environment_needs_no_activating(root, pool_for, monkeypatch):
    editable_install(root, root / ".venv")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setattr(sys, "prefix", str(root / ".venv"))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: f"{root}/.venv/bin")
    assert run_in(pool_for(root).acquire(Base()), "python", "-c", TEST).returncode == 0


@pytest.mark.external
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("project", [".", "packages/lib"])
def test_packages_are_the_items_own_and_require_the_copy(
    tmp_path, pool_for, monkeypatch, project, shared
):
    monkeypatch.setattr("os.geteuid", lambda: int(shared))
    top = tmp_path / "monorepo"
    write(top, {".gitignore": "node_modules/\n", "packages/lib/index.js": "module.exports = 1"})
    write(top, {"node_modules/dep/index.js": "module.exports = require('lib')"})
    write(tmp_path, {"linked/index.js": "theirs"})
    (top / "node_modules/lib").symlink_to("../packages/lib")
    (top / "node_modules/linked").symlink_to(tmp_path / "linked")
    commit(top)
    before, pool = contents(top), pool_for(top / project)
    index, up = ("packages/lib/index.js", "") if project == "." else ("index.js", "../../")

    for _ in range(2):
        copy = pool.acquire(Base())
        write(copy.path, {index: "module.exports = 2"})
        assert run_in(copy, "node", "-p", "require('dep')").stdout == b"2\n"
        patch = "chmod u+w dep/index.js; echo broken >dep/index.js; echo x >linked/index.js"
        run_in(copy, "sh", "-c", f"cd {up}node_modules; {patch}")
        assert (contents(top), text(tmp_path / "linked/index.js")) == (before, "theirs")
        with copy.links_opened():
            assert text(copy.path / up / "node_modules/linked/index.js") == "theirs"
        copy.close()


def test_a_python_that_is_no_virtual_environment_tests_the_copy_too(
    root, pool_for, tmp_path, monkeypatch
):
    prefix, base = tmp_path / "conda", Path(sysconfig.get_path("stdlib"))
    library = prefix / base.relative_to(sys.base_prefix)
    write(root, {"src/pkg/__init__.py": "", "src/pkg/core.py": "VALUE = 1\n"})
    write(prefix, {"bin/tool": f"#!{prefix}/bin/python\n{TEST}"})
    (prefix / "bin/tool").chmod(0o755)
    shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python")
    library.mkdir(parents=True)
    for path in base.iterdir():
        if path.name != "site-packages":
            (library / path.name).symlink_to(path)
    ask = [prefix / "bin/python", "-c", "import site; print(site.getsitepackages()[0])"]
    site = Path(subprocess.check_output(ask, encoding="utf-8").strip())
    assert prefix in site.parents
    write(site, {"pkg.pth": f"{root}/src\n", "dependency.py": ""})
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    copy = pool_for(root).acquire(Base())
    assert run_in(copy, "python", "-I", "-c", TEST).returncode == 0
    write(copy.path, {"src/pkg/core.py": "VALUE = 2\n"})
    for command in (
        ["python", "-I", "-c", TEST],
        ["env", "PYTHONPATH=lib", "tool"],
        copy.command([f"{prefix}/bin/python", "-I", "-c", TEST]),
    ):
        assert b"AssertionError" in run_in(copy, *command).stderr
