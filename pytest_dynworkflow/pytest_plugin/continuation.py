"""Has `--lf` continue a workflow's last run, with the options that the run had."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

import pytest

from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.model.secrets import Mask, secret_variables
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.discovery import NamedFiles, typed_words
from pytest_dynworkflow.pytest_plugin.last_run import (
    NO_APPLY,
    PATH_OPTIONS,
    SET,
    LastRun,
    OptionValues,
    parse_options,
    run_to_continue,
    unfinished_workflows,
)
from pytest_dynworkflow.pytest_plugin.project_root import find_project_root, path_in_project

_MASKED = re.compile(r"\[masked (\w+)\]")
# No variable has this name, so the value has to be typed again.
_WITHHELD = "[masked 0]"


@dataclass
class Continuation:
    """What this run takes over from the runs that it continues."""

    runs: list[LastRun] = field(default_factory=list)
    typed: OptionValues = field(default_factory=dict)
    from_environment: OptionValues = field(default_factory=dict)
    in_the_clear: OptionValues = field(default_factory=dict)
    """All of those, with the secrets that are masked in them."""

    @property
    def values(self) -> OptionValues:
        """All that is taken over."""
        return self.from_environment | self.typed

    @property
    def doubtful_params(self) -> set[str]:
        """The names of --wf-set that may have been meant for another workflow."""
        if all(run.owns_params for run in self.runs):
            return set()
        return {option.partition(" ")[2] for option in self.values}

    def header_lines(self) -> Iterator[str]:
        """Say which runs are continued, and with what."""
        for run in self.runs:
            kind = "rehearsal" if run.rehearsal else "run"
            yield f"--lf continues {kind} {run.id} of {run.workflow}"
        if self.values:
            yield f"taken over: {_spelled(self.values)} (a run without --lf takes over nothing)"


def continue_last_runs(config: pytest.Config, named: NamedFiles) -> Continuation:
    """Under --lf, give this run the options of the named workflows' last runs, and return them."""
    if not config.getoption("lf", False):
        return Continuation()
    typed = _typed_options(config)
    from_environment = _environment_options(config)
    continuation = Continuation()
    for path in sorted(named.candidates):
        workflow = path_in_project(config, path) or path.name
        last = run_to_continue(named.root, workflow, from_environment | typed)
        if last is None:
            continue
        one = Continuation([last])
        one.typed = _without(last.typed, typed)
        overridden = typed | last.typed | from_environment
        one.from_environment = _without(last.from_environment, overridden)
        if continuation.runs and one.values != continuation.values:
            raise pytest.UsageError(_disagreement(continuation, one))
        one.runs[:0] = continuation.runs
        continuation = one
    continuation.in_the_clear = _with_secrets(config, continuation)
    apply_options(config, continuation.in_the_clear)
    return continuation


def _with_secrets(config: pytest.Config, continuation: Continuation) -> OptionValues:
    """Return the options with each secret taken from its variable. Ask for any that is not."""
    values = continuation.values
    if not any(map(_MASKED.search, values.values())):
        return values
    from pytest_dynworkflow.project.project import Project
    from pytest_dynworkflow.pytest_plugin.secret_sources import find_secrets

    values = _unmasked(values, find_secrets(config, Project(find_project_root(config))))
    if lacking := {option: "..." for option, value in values.items() if _MASKED.search(value)}:
        raise pytest.UsageError(
            f"--lf continues the last run of {continuation.runs[0].workflow}, which had a secret "
            f"in its options, and secrets are not stored. Add {_spelled(lacking)} to the command."
        )
    return values


def apply_options(config: pytest.Config, values: OptionValues) -> None:
    """Set options as if they had been typed."""
    root = find_project_root(config)
    for key, value in values.items():
        option, _, name = key.partition(" ")
        attribute = option.removeprefix("--").replace("-", "_")
        if option == SET:
            config.option.wf_set = [*config.option.wf_set, f"{name}={value}"]
        elif option == NO_APPLY:
            config.option.wf_no_apply = True
        elif option in PATH_OPTIONS:
            setattr(config.option, attribute, str(root / value))
        else:
            setattr(config.option, attribute, value)


def describe_run(
    config: pytest.Config,
    continuation: Continuation,
    run: Run,
    mask: Mask,
    *,
    rehearsal: bool,
    alone: bool,
) -> LastRun:
    """Return what a later --lf needs to know of this run. `alone` if it has no other workflow."""
    typed = continuation.typed | _masked(_typed_options(config), mask)
    from_environment = continuation.from_environment | _masked(_environment_options(config), mask)
    last = LastRun(run.workflow, run.id, run.started, typed, from_environment)
    last.rehearsal = rehearsal
    from_settings = any(word.startswith(SET) for word in _typed_settings(config))
    last.owns_params = alone and not from_settings and not continuation.doubtful_params
    return last


class UnnamedWorkflowsPlugin:
    """The plugin that tells a `pytest --lf` with no path how a workflow is continued."""

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> None:
        root = find_project_root(config)
        for workflow in unfinished_workflows(root):
            path = os.path.relpath(root / workflow, config.invocation_params.dir)
            terminalreporter.write_line(
                f"The last run of {workflow} did not pass, and a workflow runs only when it is "
                f"named: {shlex.join(['pytest', path, '--lf'])}",
                yellow=True,
            )


def _typed_options(config: pytest.Config) -> OptionValues:
    root = find_project_root(config)
    start = config.invocation_params.dir
    settings_folder = config.inipath.parent if config.inipath else start
    settings = parse_options(_typed_settings(config), settings_folder, root)
    return settings | parse_options(typed_words(config), start, root)


def _typed_settings(config: pytest.Config) -> list[str]:
    """Return, as options, the ini settings that the command line gives through -o or -c."""
    typed = typed_words(config)
    overrides = config.option.override_ini or ()
    overridden = {o.partition("=")[0] for o in overrides if any(w.endswith(o) for w in typed)}
    words = []
    for setting in options.JOB_SETTINGS:
        if setting not in overridden and not config.option.inifilename:
            continue
        option = f"--{setting.replace('_', '-')}"
        value = options.ini(config, setting)
        if isinstance(value, list):
            words += [f"{option}={line}" for line in value]
        elif value is not None and value is not False and value != "":
            words.append(f"{option}={value}")
    return words


def _environment_options(config: pytest.Config) -> OptionValues:
    words = []
    for name, variable in options.ENVIRONMENT_VARIABLES.items():
        if value := os.environ.get(variable):
            words.append(f"--wf-{name}={value}")
    words += options.environment_words()
    return parse_options(words, config.invocation_params.dir, find_project_root(config))


def _without(values: OptionValues, others: OptionValues) -> OptionValues:
    return {option: value for option, value in values.items() if option not in others}


def _masked(values: OptionValues, mask: Mask) -> OptionValues:
    """Name each secret by its variable. Withhold a value that could not be put together again."""
    masked = {option: mask(value) for option, value in values.items()}
    restored = _unmasked(masked, mask)
    for option, value in values.items():
        # The setting's own name, or a password in a URL, may show a secret that no variable has.
        rest = {option.partition(" ")[2]: _MASKED.sub("", masked[option])}
        if restored[option] != value or secret_variables(rest):
            masked[option] = _WITHHELD
    return masked


def _unmasked(values: OptionValues, mask: Mask) -> OptionValues:
    secrets = {name: secret for secret, name in mask.secrets.items()}
    return {
        option: _MASKED.sub(lambda label: secrets.get(label[1], label[0]), value)
        for option, value in values.items()
    }


def _spelled(values: OptionValues) -> str:
    words = []
    for key, value in values.items():
        option, _, name = key.partition(" ")
        words.append(option)
        if option == SET:
            words.append(f"{name}={value}")
        elif option != NO_APPLY:
            words.append(value)
    return shlex.join(words).replace(_WITHHELD, "[masked]")


def _disagreement(first: Continuation, second: Continuation) -> str:
    return (
        f"--lf cannot continue {first.runs[0].workflow} and {second.runs[0].workflow} together, "
        "because their last runs had different options. Name one at a time."
    )
