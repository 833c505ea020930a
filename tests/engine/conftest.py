"""Every test here that uses the sandbox runs without workers, with forked ones and with xdist's.

A test that needs certain modes parametrizes `mode` itself, as the marks in `support.projects` do.
"""

import pytest

from tests.support.projects import ALONE, FORKED, XDIST, extra_mode


@pytest.fixture(
    params=[
        pytest.param(ALONE, id="alone"),
        extra_mode(FORKED, "forked"),
        extra_mode(XDIST, "xdist"),
    ]
)
def mode(request):
    return request.param


@pytest.fixture
def sandbox(sandbox, mode):
    sandbox.mode = mode
    return sandbox
