"""What has to be settled before pytest loads a conftest.py."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_dynworkflow.glue import options, targets


def leave_coverage_to_the_tests(config: pytest.Config) -> None:
    """The --cov of addopts would erase the suite's data, and fail a workflow on its threshold."""
    given, words = config.known_args_namespace, map(str, config.invocation_params.args)
    if not getattr(given, "cov_source", None) or any(w.split("=")[0] == "--cov" for w in words):
        return
    # The value of an option that a conftest.py adds still passes for a path here.
    arguments = [
        argument
        for argument in targets.typed(config, given.file_or_dir)
        if os.path.exists(config.invocation_params.dir / argument.partition("::")[0])  # noqa: PTH110
    ]
    named = targets.Targets(config, arguments)

    def is_workflow(path: Path) -> bool:
        return path in named.with_steps or (path in named.candidates and not _may_override(path))

    def holds_only_workflows(argument: str) -> bool:
        files = named.files_of(argument)
        if not any(map(is_workflow, files)):
            return False
        tests = filter(named.is_test_file, named.path_of(argument).rglob("*.py"))
        return all(map(is_workflow, tests))

    if arguments and all(map(holds_only_workflows, arguments)):
        given.cov_source = []


def _may_override(path: Path) -> bool:
    """Whether a conftest.py above the file may have a fixture with a name of ours."""
    text = b"".join(targets.read_source(folder / "conftest.py") for folder in path.parents)
    signs = [f"def {name}(" for name in targets.FIXTURES] + ["pytest_plugins", "import *", "name="]
    signs += [f"import {name}" for name in targets.FIXTURES]
    return any(sign.encode() in text for sign in signs)


def restart_if_misread(config: pytest.Config, args: list[str]) -> None:
    """pytest picks its rootdir before it knows our options, and takes their values for tests.

    So `--wf-journal ../answers` would move the project. `--wf-journal=../answers` does not.
    """
    typed = [str(word) for word in config.invocation_params.args]
    joined = list(_joined(typed, config.invocation_params.dir))
    if joined != typed:
        given = config.known_args_namespace
        given.noconftest, given.capture, given.cov_source, args[:] = True, "no", [], []
        config.pluginmanager.register(_Restart(joined))


def _joined(words: list[str], folder: Path) -> Iterator[str]:
    rest = words[::-1]
    while rest:
        word = rest.pop()
        has_value = word in options.WITH_VALUE and rest
        is_path = has_value and os.path.exists(folder / rest[-1])  # noqa: PTH110 (never raises)
        yield f"{word}={rest.pop()}" if is_path else word


class _Restart:
    """A pytest plugin."""

    def __init__(self, words: list[str]) -> None:
        self._words = words

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        return pytest.main(self._words, config.invocation_params.plugins)
