"""Declares our command-line options and ini settings, and reads their values.

Every pytest run loads this module, so what only a workflow needs is imported where it is used.
"""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import pytest

from pytest_dynworkflow.pytest_plugin.discovery import typed_words
from pytest_dynworkflow.pytest_plugin.project_root import find_project_root

if TYPE_CHECKING:
    from pytest_dynworkflow.engine.settings import Settings

N = TypeVar("N", int, float)
_DEFAULT_MAX_CALLS = 1000
USUAL_BASELINE = Path(".dynamic-workflows", "baseline.json")
JOURNAL_IN_CACHE = Path("d", "dynworkflow", "journal.sqlite")
PLAN_NEEDS_WORKFLOW = "--wf-plan needs a workflow: name its file on the command line"

# The metavar and help of each option --wf-NAME that is also the ini setting wf_NAME.
_VALUE_OPTIONS = {
    "agent": ("NAME", "Use this entry of agents.json, or this preset, for every role"),
    "agents": ("FILE", "Read agents from FILE (default: .dynamic-workflows/agents.json)"),
    "concurrency": ("N", "Most calls at once, over all workers (default: no limit)"),
    "max-calls": ("N", f"Most requests to agents in one run (default: {_DEFAULT_MAX_CALLS})"),
    "max-tokens": ("N", "Start no call once N tokens are used"),
    "max-cost": ("USD", "Start no call once this many US dollars are spent"),
    "journal": ("PATH", "Keep answers in this file or folder (default: in pytest's cache)"),
    "baseline": ("FILE", "Accepted findings (default: .dynamic-workflows/baseline.json)"),
}
ENVIRONMENT_VARIABLES = {"concurrency": "WF_CONCURRENCY", "journal": "WF_JOURNAL"}
_INI_TYPES: dict[str, Literal["int", "float"]] = {
    "wf_concurrency": "int",
    "wf_max_calls": "int",
    "wf_max_tokens": "int",
    "wf_max_cost": "float",
}
_OUTPUT_OPTIONS = ("xmlpath", "log_file", "basetemp", "htmlpath", "report_log", "json_report_file")
WITH_VALUE = frozenset(f"--wf-{name}" for name in (*_VALUE_OPTIONS, "set", "since", "shard"))
JOB_SETTINGS = [f"wf_{name.replace('-', '_')}" for name in (*_VALUE_OPTIONS, "set", "no-apply")]


def add_options(parser: pytest.Parser) -> None:
    """Declare the --wf-* options and the wf_* settings."""
    group = parser.getgroup("dynworkflow", "workflows of coding agents")
    for name, (metavar, text) in _VALUE_OPTIONS.items():
        group.addoption(f"--wf-{name}", metavar=metavar, help=text)
        setting = _setting_name(name)
        parser.addini(setting, text, _INI_TYPES.get(setting), default=None)
    text = "Set a param() of the workflow; may be repeated"
    group.addoption("--wf-set", action="append", default=[], metavar="NAME=VALUE", help=text)
    parser.addini("wf_set", "NAME=VALUE lines for workflows that have that param()", "linelist")
    group.addoption("--wf-plan", action="store_true", help="Show what would run, and run nothing")
    group.addoption("--wf-fresh", action="store_true", help="Ask afresh for whatever is selected")
    group.addoption("--wf-since", metavar="REF", help="Only files changed since the merge base")
    group.addoption("--wf-shard", metavar="I/N", help="Run the Ith of N parts, with no gather")
    text = "Write patches, and leave the project as it is"
    group.addoption("--wf-no-apply", action="store_true", help=text)
    parser.addini("wf_no_apply", text, "bool", default=False)
    parser.addini(
        "wf_fork", "Fork workers where that is safe (default: true)", "bool", default=True
    )


def read_settings(config: pytest.Config) -> Settings:
    """Return the run's settings. Raise UsageError for one that is misspelled or not valid."""
    from pytest_dynworkflow.engine.settings import Settings
    from pytest_dynworkflow.pytest_plugin.misspellings import check_ini
    from pytest_dynworkflow.workers.xdist import worker_count

    check_ini(config, [*JOB_SETTINGS, "wf_fork"])
    max_calls = _number(config, "max-calls", int, least=0)
    if max_calls is None:
        max_calls = _DEFAULT_MAX_CALLS
    return Settings(
        agent=agent_override(config),
        baseline=_baseline_path(config),
        journal=journal_path(config),
        cache=cache_folder(config),
        plan=config.option.wf_plan,
        fresh=config.option.wf_fresh,
        apply=not (config.option.wf_no_apply or ini(config, "wf_no_apply")),
        shard=_parse_shard(config.option.wf_shard),
        concurrency=concurrency(config),
        max_calls=max_calls,
        max_tokens=_number(config, "max-tokens", int, least=0),
        max_cost=_number(config, "max-cost", float, least=0),
        workers=worker_count(config),
        last_failed=config.getoption("lf", False),
        failed_first=config.getoption("failedfirst", False),
    )


def ini(config: pytest.Config, name: str) -> Any:
    """Return an ini setting. Raise UsageError, with its name, if its value has the wrong type."""
    try:
        return config.getini(name)
    except (TypeError, ValueError, pytest.UsageError) as error:
        match _INI_TYPES.get(name):
            case "int":
                problem = "needs a whole number"
            case "float":
                problem = "needs a number"
            case _:
                problem = "is not valid"
        raise pytest.UsageError(f"the setting {name} {problem}: {error}") from None


def agent_override(config: pytest.Config) -> str | None:
    """Return the agent that --wf-agent gives every role."""
    return _value(config, "agent")


def agents_file(config: pytest.Config) -> Path | None:
    """Return the file that --wf-agents names in place of the project's agents.json."""
    return _path(config, "agents")


def concurrency(config: pytest.Config) -> int | None:
    """Return the limit on calls at once."""
    return _number(config, "concurrency", int, least=1)


def assignments(given: list[str]) -> dict[str, str]:
    """Parse the NAME=VALUE texts of --wf-set. The last value of a name wins."""
    values = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise pytest.UsageError(f"--wf-set {name}{equals}: write it as NAME=VALUE")
        values[name.strip()] = value.strip()
    return values


def repeatable(config: pytest.Config) -> list[str]:
    """Return the options that a command needs in order to repeat a part of this run."""
    words = []
    ours = [f"--wf-{name}" for name in (*_VALUE_OPTIONS, "since")]
    for option in (*ours, "--rootdir", "--confcutdir"):
        if value := config.getoption(option):
            words.append(f"{option}={value}")
    for assignment in config.option.wf_set:
        words.append(f"--wf-set={assignment}")
    if config.option.inifilename:
        words.append(f"--config-file={config.option.inifilename}")
    typed = typed_words(config)
    for setting in config.option.override_ini or ():
        if any(word.endswith(setting) for word in typed):
            words += ["-o", setting]
    for flag in ("--wf-no-apply", "--noconftest"):
        if config.getoption(flag):
            words.append(flag)
    return words


def environment_words() -> list[str]:
    """Return the words of PYTEST_ADDOPTS."""
    try:
        return shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    except ValueError:
        return []  # pytest says what is wrong with the quotes


def clears_cache(config: pytest.Config) -> bool:
    """Return whether --cache-clear was typed. One in addopts would make every run pay in full."""
    return "--cache-clear" in typed_words(config)


def pytests_cache(config: pytest.Config) -> Path:
    """Return the folder of pytest's own cache."""
    return config.rootpath / _cache_dir(config)


def cache_folder(config: pytest.Config) -> Path | None:
    """Return pytest's cache folder as it would be in the project root, or None if it is off."""
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    return find_project_root(config) / _cache_dir(config)


def journal_path(config: pytest.Config) -> Path | None:
    """Return the journal's file, or None if answers are not kept."""
    if given := _path(config, "journal"):
        if given.is_dir() or not given.suffix:
            return given / JOURNAL_IN_CACHE.name
        return given
    if cache := cache_folder(config):
        return cache / JOURNAL_IN_CACHE
    return None


def output_paths(config: pytest.Config) -> list[Path]:
    """Return the files and folders that pytest and its usual plugins write during a run."""
    paths = []
    for option in _OUTPUT_OPTIONS:
        if given := config.getoption(option, None):
            paths.append(config.invocation_params.dir / given)
    paths += filter(None, (cache_folder(config), journal_path(config)))
    return paths


def _baseline_path(config: pytest.Config) -> Path | None:
    if given := _path(config, "baseline"):
        return given
    usual = find_project_root(config) / USUAL_BASELINE
    return usual if usual.exists() else None


def _cache_dir(config: pytest.Config) -> Path:
    return Path(os.path.expandvars(config.getini("cache_dir"))).expanduser()


def _setting_name(name: str) -> str:
    return f"wf_{name.replace('-', '_')}"


def _option_or_variable(config: pytest.Config, name: str) -> str | None:
    option: str | None = config.getoption(_setting_name(name))
    if option == "":  # as from an unset shell variable, which must not lift a cap
        raise pytest.UsageError(f"--wf-{name} was given an empty value")
    if option is None and name in ENVIRONMENT_VARIABLES:
        return os.environ.get(ENVIRONMENT_VARIABLES[name]) or None
    return option


def _value(config: pytest.Config, name: str) -> str | None:
    """Return the value from the command line, else the environment, else the settings file."""
    value = _option_or_variable(config, name) or ini(config, _setting_name(name))
    if value in (None, ""):
        return None
    return str(value)


def _path(config: pytest.Config, name: str) -> Path | None:
    text = _value(config, name)
    if text is None:
        return None
    path = Path(text).expanduser()
    if config.inipath and _option_or_variable(config, name) is None:
        return config.inipath.parent / path
    return config.invocation_params.dir / path


def _number(config: pytest.Config, name: str, kind: Callable[[str], N], *, least: int) -> N | None:
    text = _value(config, name)
    if text is None:
        return None
    with suppress(ValueError):
        number = kind(text)
        if least <= number < math.inf:
            return number
    wanted = "a whole number" if kind is int else "a number, such as 2.50,"
    raise pytest.UsageError(f"--wf-{name} needs {wanted} from {least} up; got {text!r}")


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise pytest.UsageError(f"--wf-shard needs I/N with I from 1 to N, as in 2/4; got {text!r}")
    return int(index), int(count)
