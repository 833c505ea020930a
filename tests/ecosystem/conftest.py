import pytest

from tests.ecosystem.installs import REPOSITORY, run


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--out-dir", folder, REPOSITORY)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}
