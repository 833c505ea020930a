"""The variables that an agent's process may see."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
import sys

from pytest_dynworkflow.agents.catalog import traits_of
from pytest_dynworkflow.model.calls import AgentSpec

_COMMON = """
    PATH HOME USER LOGNAME SHELL TERM TZ LANG LANGUAGE LC_* TMPDIR TEMP TMP XDG_*
    DBUS_SESSION_BUS_ADDRESS __CF_USER_TEXT_ENCODING LD_LIBRARY_PATH
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA NODE_USE_ENV_PROXY
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
    VIRTUAL_ENV CONDA_PREFIX PYTHONPATH PYTHONUTF8 PYTHONDONTWRITEBYTECODE PYENV_ROOT PYENV_VERSION
    NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR
    JAVA_HOME GOPATH GOROOT CARGO_HOME RUSTUP_HOME
    SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT USERNAME USERPROFILE HOMEDRIVE HOMEPATH
    APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES* PROCESSOR_ARCHITECTURE
"""
COMMON = tuple(_COMMON.split())
"""What any program needs to start, find its login and toolchain, and get through a proxy."""


@functools.cache
def name_pattern(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Return a regular expression for these variable names, which may hold `*`."""
    if not patterns:
        return re.compile("(?!)")  # matches nothing
    flags = re.NOFLAG
    if sys.platform == "win32":
        flags = re.IGNORECASE
    return re.compile("|".join(map(fnmatch.translate, patterns)), flags)


@functools.lru_cache(maxsize=32)
def _matching(names: tuple[str, ...], patterns: tuple[str, ...]) -> list[str]:
    return list(filter(name_pattern(patterns).match, names))


def child_environment(spec: AgentSpec) -> dict[str, str]:
    """Return all the variables that this agent's process gets."""
    traits = traits_of(spec.preset)
    if spec.inherit_env:
        env = dict(os.environ)
    else:
        own = (*traits.env, *traits.billing_variables, *traits.model_variables)
        patterns = (*COMMON, *own, *spec.pass_env)
        env = {name: os.environ[name] for name in _matching(tuple(os.environ), patterns)}
    env.update(spec.env)
    if spec.subscription_only:
        billing = name_pattern(traits.billing_variables).match
        return {name: value for name, value in env.items() if not billing(name)}
    return env


def billing_variables(spec: AgentSpec) -> list[str]:
    """Return the variables in force that switch this CLI from a subscription to pay-per-use."""
    names = traits_of(spec.preset).billing_variables
    if not names:
        return []
    is_billing = name_pattern(names).match
    env = child_environment(spec)
    return sorted(name for name, value in env.items() if value and is_billing(name))
