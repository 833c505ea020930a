"""Files with a secret in the run folder. Every value here is made up."""

import pytest

from pytest_dynworkflow.reports.history import KEPT_RUNS
from tests.reports.samples import PATCH, Sample

SECRET = "pässword-madeup"


def run(root, workflow, *patches):
    sample = Sample(root, workflow, secrets={"KEY": SECRET})
    for patch in patches:
        sample.edit(sample.item("edit"), "patch only", PATCH + SECRET.encode() + patch)
    return sample.finish()


def test_an_exact_patch_lasts_as_long_as_a_run_that_points_to_it(tmp_path):
    def kept():
        folder = tmp_path / ".dynamic-workflows/runs/.unmasked"
        return {path.read_bytes().rpartition(b" ")[2] for path in folder.iterdir()}

    run(tmp_path, "other.py", b" other", b" shared")
    run(tmp_path, "flow.py", b" first", b" shared")
    for _ in range(KEPT_RUNS):
        run(tmp_path, "flow.py")
    assert kept() == {b"other", b"shared", b"first"}
    run(tmp_path, "flow.py")
    assert kept() == {b"other", b"shared"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "latin-1"])
def test_an_artifact_is_masked_in_its_own_encoding(tmp_path, encoding):
    sample = Sample(tmp_path, secrets={"KEY": SECRET})
    data = f"key={SECRET}".encode(encoding)
    file = sample.folder.save_artifact(sample.item("step"), "settings", data)
    assert (sample.finish().folder.path / file).read_text(encoding) == "key=[masked KEY]"
