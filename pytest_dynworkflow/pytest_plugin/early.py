"""What has to be settled before pytest loads a conftest.py."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from pytest_dynworkflow.pytest_plugin import discovery, options


def leave_coverage_to_the_tests(config: pytest.Config) -> None:
    """The --cov of addopts would erase the suite's data, and fail a workflow on its threshold."""
    given, words = config.known_args_namespace, discovery.typed_words(config)
    if not getattr(given, "cov_source", None) or any(w.split("=")[0] == "--cov" for w in words):
        return
    # The value of an option that a conftest.py adds still passes for a path here.
    arguments = [
        argument
        for argument in discovery.typed(config, given.file_or_dir)
        if os.path.exists(config.invocation_params.dir / argument.partition("::")[0])  # noqa: PTH110
    ]
    named = discovery.NamedFiles(config, arguments)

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


def spare_the_journal(config: pytest.Config) -> None:
    """Do the work of a --cache-clear in addopts, which would make every run pay in full."""
    cache = options.pytests_cache(config)
    config.option.cacheclear = False
    for folder in (cache / "v", *(cache / "d").iterdir()):
        if folder != cache / options.JOURNAL_IN_CACHE.parent:
            shutil.rmtree(folder, ignore_errors=True)


def _may_override(path: Path) -> bool:
    """Whether a conftest.py above the file may have a fixture with a name of ours."""
    text = b"".join(discovery.read_source(folder / "conftest.py") for folder in path.parents)
    signs = [f"def {name}(" for name in discovery.FIXTURES] + [
        "pytest_plugins",
        "import *",
        "name=",
    ]
    signs += [f"import {name}" for name in discovery.FIXTURES]
    return any(sign.encode() in text for sign in signs)


def restart_if_misread(config: pytest.Config, args: list[str]) -> None:
    """pytest picks its rootdir before it knows our options, and takes their values for tests.

    So `--wf-journal ../answers` would move the project. `--wf-journal=../answers` does not.
    """
    typed = discovery.typed_words(config)
    joined, added = _joined(typed), _environment_words()
    if joined != typed or _joined(added) != added:
        given = config.known_args_namespace
        given.noconftest, given.capture, given.cov_source, args[:] = True, "no", [], []
        config.pluginmanager.register(_Restart(joined))


@contextmanager
def environment_read_rightly() -> Iterator[None]:
    """PYTEST_ADDOPTS is misread in the same way."""
    with pytest.MonkeyPatch.context() as patch:
        if words := _environment_words():
            patch.setenv("PYTEST_ADDOPTS", shlex.join(_joined(words)))
        yield


def _environment_words() -> list[str]:
    with suppress(ValueError):  # pytest says what is wrong with the quotes
        return shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    return []


def _joined(words: list[str]) -> list[str]:
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in options.WITH_VALUE and os.path.exists(word):  # noqa: PTH110
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


class _Restart:
    """A pytest plugin."""

    def __init__(self, words: list[str]) -> None:
        self._words = words

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        with environment_read_rightly():
            return pytest.main(self._words, config.invocation_params.plugins)
