import pytest

from tests.processes.family import Family


@pytest.fixture
def family(tmp_path):
    family = Family(tmp_path)
    yield family
    for process in family.alive():
        process.kill()
