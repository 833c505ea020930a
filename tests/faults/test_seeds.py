"""A few seeds of the fault harness."""

import pytest

from tests.faults.harness import run_seed, undisturbed

pytestmark = pytest.mark.external


def test_the_undisturbed_run_lands_each_edit_once():
    tree = undisturbed()["tree"]
    assert [tree[f"src/{name}"] for name in "abc"] == [
        "a\nfixed after 1\npolished after 2\n",
        "b\nb\nfixed after 2\n",
        "c\n",
    ]
    assert len(tree["NEWS"].splitlines()) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_resumed_run_ends_like_an_undisturbed_one(seed):
    problem, _ = run_seed(seed)
    assert not problem
