"""Corrects pytest's settings for a workflow, before pytest and its plugins act on them."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.discovery import (
    FIXTURE_NAMES,
    NamedFiles,
    only_typed,
    typed_words,
)
from pytest_dynworkflow.pytest_plugin.project_root import argument_path
from pytest_dynworkflow.pytest_plugin.source_text import read_source

COVERAGE_TURNED_OFF = pytest.StashKey[bool]()


def turn_off_coverage_for_workflows(config: pytest.Config) -> None:
    """Drop the --cov of addopts if the command line names only what looks like workflows.

    It would erase the suite's data, and fail the workflow on the suite's threshold.
    """
    given = config.known_args_namespace
    if not getattr(given, "cov_source", None):
        return
    if any(word.partition("=")[0] == "--cov" for word in typed_words(config)):
        return
    # The value of an option that a conftest.py adds still passes for a path here.
    arguments = [
        argument
        for argument in only_typed(config, given.file_or_dir)
        if os.path.exists(argument_path(config, argument))  # noqa: PTH110 (never raises)
    ]
    if not arguments:
        return
    named = NamedFiles(config, arguments)
    for argument in arguments:
        if not any(_looks_like_workflow(path, named) for path in named.files_of(argument)):
            return
        for path in argument_path(config, argument).rglob("*.py"):
            if named.is_test_file(path) and not _looks_like_workflow(path, named):
                return
    given.cov_source = []
    config.stash[COVERAGE_TURNED_OFF] = True


def _looks_like_workflow(path: Path, named: NamedFiles) -> bool:
    if path in named.with_decorator_line:
        return True
    if path in named.may_have_steps and not named.is_test_file(path):
        return True
    return path in named.may_use_fixtures and not _conftest_may_replace_fixture(path)


def _conftest_may_replace_fixture(path: Path) -> bool:
    """Return whether a conftest.py above the file may have a fixture with a name of ours."""
    text = b"".join(read_source(folder / "conftest.py") for folder in path.parents)
    signs = ["pytest_plugins", "import *", "name="]
    for name in FIXTURE_NAMES:
        signs += [f"def {name}(", f"import {name}"]
    return any(sign.encode() in text for sign in signs)


def clear_cache_except_journal(config: pytest.Config) -> None:
    """Do the work of --cache-clear but for the journal, which only a workflow's run empties."""
    if config.option.wf_plan and options.clears_cache(config):
        raise pytest.UsageError("--wf-plan changes nothing, so it cannot go with --cache-clear")
    cache = options.pytests_cache(config)
    if not (cache / options.JOURNAL_IN_CACHE).exists():
        return
    config.option.cacheclear = False
    for folder in (cache / "v", *(cache / "d").iterdir()):
        if folder != cache / options.JOURNAL_IN_CACHE.parent:
            shutil.rmtree(folder, ignore_errors=True)


def restart_if_misread(config: pytest.Config, args: list[str]) -> None:
    """Start pytest anew if it took the value of one of our options for a path to test.

    pytest picks its rootdir before it knows our options. So `--wf-journal ../answers` would move
    the project, and `--wf-journal=../answers` does not.
    """
    typed = typed_words(config)
    joined = _join_path_values(typed)
    from_environment = options.environment_words()
    if joined == typed and _join_path_values(from_environment) == from_environment:
        return
    # This first start must load and measure nothing.
    given = config.known_args_namespace
    given.noconftest = True
    given.capture = "no"
    given.cov_source = []
    args.clear()
    config.pluginmanager.register(_RestartPlugin(joined))


@contextmanager
def environment_read_rightly() -> Iterator[None]:
    """Join our options to their values in PYTEST_ADDOPTS, which is misread in the same way."""
    with pytest.MonkeyPatch.context() as patch:
        if words := options.environment_words():
            patch.setenv("PYTEST_ADDOPTS", shlex.join(_join_path_values(words)))
        yield


def _join_path_values(words: list[str]) -> list[str]:
    """Write `--wf-option PATH` as `--wf-option=PATH`, for each path that exists."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in options.WITH_VALUE and os.path.exists(word):  # noqa: PTH110
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


class _RestartPlugin:
    """The plugin that runs pytest with a corrected command line, in place of this run."""

    def __init__(self, words: list[str]) -> None:
        self._words = words

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        with environment_read_rightly():
            return pytest.main(self._words, config.invocation_params.plugins)
