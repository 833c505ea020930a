"""Gathers a run's one set of secrets, which its ids, its reports and its journal all use."""

from __future__ import annotations

import os
from contextlib import suppress

import pytest

from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.secrets import Mask, secret_variables
from pytest_dynworkflow.project.env_files import env_file_secrets
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.pytest_plugin import options


def find_secrets(config: pytest.Config, project: Project) -> Mask:
    """Return a mask of the secrets in the environment, in `.env` files and in agents.json."""
    mask = Mask(secret_variables(os.environ))
    # Whatever needs the agents, or git, says what is wrong with them.
    with suppress(SetupError):
        for secrets in env_file_secrets(project):
            mask.add(secrets)
    with suppress(SetupError):
        for spec in Roster.load(project.root, options.agents_file(config)).entries.values():
            mask.add(secret_variables(spec.env))
    return mask
