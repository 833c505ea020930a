"""Random days of a user's work. USER_MODEL_EXAMPLES=200 tries more of them, and other ones."""

import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.user_model.user import User

EXAMPLES = os.environ.get("USER_MODEL_EXAMPLES")


def test_no_run_is_stale_or_pays_twice():
    run_state_machine_as_test(
        User,
        settings=settings(
            max_examples=int(EXAMPLES or 3),
            stateful_step_count=25,
            derandomize=not EXAMPLES,
            database=None,
            deadline=None,
            # Each step starts programs, so shrinking a failure would take hours.
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
