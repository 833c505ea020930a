"""Command-line options and ini settings."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import pytest

from pytest_dynworkflow.pytest_plugin.discovery import typed_words
from pytest_dynworkflow.pytest_plugin.project_root import find_project_root

if TYPE_CHECKING:
    from pytest_dynworkflow.engine.settings import Settings

N = TypeVar("N", int, float)
_DEFAULT_MAX_CALLS = 1000
JOURNAL_IN_CACHE = Path("d", "dynworkflow", "journal.sqlite")
PLAN_NEEDS_WORKFLOW = "--wf-plan needs a workflow: name its file on the command line"

# Each of these is also the ini setting wf_NAME.
_VALUES = {
    "agent": ("NAME", "Use this entry of agents.json, or this preset, for every role"),
    "agents": ("FILE", "Read agents from FILE (default: .dynamic-workflows/agents.json)"),
    "concurrency": ("N", "Most calls at once, over all workers (default: no limit)"),
    "max-calls": ("N", f"Most requests to agents in one run (default: {_DEFAULT_MAX_CALLS})"),
    "max-tokens": ("N", "Start no call once N tokens are used"),
    "max-cost": ("USD", "Start no call once this many US dollars are spent"),
    "journal": ("PATH", "Keep answers in this file or folder (default: in pytest's cache)"),
    "baseline": ("FILE", "Accepted findings (default: .dynamic-workflows/baseline.json)"),
}
_VARIABLES = {"concurrency": "WF_CONCURRENCY", "journal": "WF_JOURNAL"}
_INI_TYPES: dict[str, Literal["int", "float"]] = {
    "concurrency": "int",
    "max-calls": "int",
    "max-tokens": "int",
    "max-cost": "float",
}
WITH_VALUE = frozenset(f"--wf-{name}" for name in (*_VALUES, "set", "since", "shard"))


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("dynworkflow", "workflows of coding agents")
    for name, (metavar, text) in _VALUES.items():
        group.addoption(f"--wf-{name}", metavar=metavar, help=text)
        parser.addini(_ini(name), text, _INI_TYPES.get(name), default=None)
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
    from pytest_dynworkflow.engine.settings import Settings
    from pytest_dynworkflow.pytest_plugin.misspellings import check_ini
    from pytest_dynworkflow.workers.xdist import worker_count

    check_ini(config, [_ini(name) for name in (*_VALUES, "set", "no-apply", "fork")])
    max_calls = _number(config, "max-calls", int, 0)
    usual_baseline = find_project_root(config) / ".dynamic-workflows" / "baseline.json"
    return Settings(
        agent=agent_override(config),
        baseline=_path(config, "baseline") or (usual_baseline if usual_baseline.exists() else None),
        journal=journal_path(config),
        plan=config.option.wf_plan,
        fresh=config.option.wf_fresh,
        apply=not (config.option.wf_no_apply or ini(config, "wf_no_apply")),
        shard=_shard(config.option.wf_shard),
        concurrency=concurrency(config),
        max_calls=_DEFAULT_MAX_CALLS if max_calls is None else max_calls,
        max_tokens=_number(config, "max-tokens", int, 0),
        max_cost=_number(config, "max-cost", float, 0),
        workers=worker_count(config),
        last_failed=config.getoption("lf", False),
        failed_first=config.getoption("failedfirst", False),
    )


def ini(config: pytest.Config, name: str) -> Any:
    try:
        return config.getini(name)
    except (TypeError, ValueError, pytest.UsageError) as error:
        kind = _INI_TYPES.get(name.removeprefix("wf_").replace("_", "-"), "")
        wanted = {"int": "needs a whole number", "float": "needs a number"}.get(
            kind, "is not valid"
        )
        raise pytest.UsageError(f"the setting {name} {wanted}: {error}") from None


def agent_override(config: pytest.Config) -> str | None:
    return _value(config, "agent")


def agents_file(config: pytest.Config) -> Path | None:
    return _path(config, "agents")


def concurrency(config: pytest.Config) -> int | None:
    return _number(config, "concurrency", int, 1)


def assignments(given: list[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    for name, equals, _ in pairs:
        if not equals or not name.strip():
            raise pytest.UsageError(f"--wf-set {name}{equals}: write it as NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in pairs}


def repeatable(config: pytest.Config) -> list[str]:
    """The options that a command needs to repeat a part of this run."""
    option, typed = config.option, tuple(typed_words(config))
    names = [f"wf-{name}" for name in (*_VALUES, "since")] + ["rootdir", "confcutdir"]
    words = [f"--{name}={value}" for name in names if (value := config.getoption(_dest(name)))]
    words += [f"--wf-set={text}" for text in option.wf_set]
    words += [f"--config-file={option.inifilename}"] if option.inifilename else []
    for setting in option.override_ini or ():
        words += ["-o", setting] if any(word.endswith(setting) for word in typed) else []
    return words + [flag for flag in ("--wf-no-apply", "--noconftest") if config.getoption(flag)]


def pytests_cache(config: pytest.Config) -> Path:
    return config.rootpath / _cache_dir(config)


def cache_folder(config: pytest.Config) -> Path | None:
    """pytest's cache, but under the project root where that is not pytest's rootdir."""
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    return find_project_root(config) / _cache_dir(config)


def journal_path(config: pytest.Config) -> Path | None:
    if given := _path(config, "journal"):
        return given / JOURNAL_IN_CACHE.name if given.is_dir() or not given.suffix else given
    cache = cache_folder(config)
    return cache and cache / JOURNAL_IN_CACHE


def output_paths(config: pytest.Config) -> list[Path]:
    """What pytest and its usual plugins write during a run."""
    names = ("xmlpath", "log_file", "basetemp", "htmlpath", "report_log", "json_report_file")
    given = [config.getoption(name, None) for name in names]
    written = [config.invocation_params.dir / path for path in given if path]
    return written + [path for path in (cache_folder(config), journal_path(config)) if path]


def _cache_dir(config: pytest.Config) -> Path:
    return Path(os.path.expandvars(config.getini("cache_dir"))).expanduser()


def _dest(option: str) -> str:
    return option.replace("-", "_")


def _ini(name: str) -> str:
    return _dest(f"wf-{name}")


def _given(config: pytest.Config, name: str) -> str | None:
    """The command line wins over the environment, and both over the ini file."""
    option: str | None = config.getoption(_ini(name))
    if option == "":  # as from an unset shell variable, which must not lift a cap
        raise pytest.UsageError(f"--wf-{name} was given an empty value")
    return option or os.environ.get(_VARIABLES.get(name, "")) or None


def _value(config: pytest.Config, name: str) -> str | None:
    value = _given(config, name) or ini(config, _ini(name))
    return None if value in (None, "") else str(value)


def _path(config: pytest.Config, name: str) -> Path | None:
    text = _value(config, name)
    file = None if _given(config, name) else config.inipath
    folder = file.parent if file else config.invocation_params.dir
    return folder / Path(text).expanduser() if text else None


def _number(config: pytest.Config, name: str, kind: Callable[[str], N], least: int) -> N | None:
    text = _value(config, name)
    if text is None:
        return None
    try:
        number = kind(text)
    except ValueError:
        pass
    else:
        if least <= number < math.inf:
            return number
    wanted = "a whole number" if kind is int else "a number, such as 2.50,"
    raise pytest.UsageError(f"--wf-{name} needs {wanted} from {least} up; got {text!r}")


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise pytest.UsageError(f"--wf-shard needs I/N with I from 1 to N, as in 2/4; got {text!r}")
    return int(index), int(count)
