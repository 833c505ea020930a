"""The plugin that keeps the run's secrets out of what pytest writes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, TextIO

import pytest

from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.pytest_plugin.collection import CollectionPlugin
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals


class MaskingPlugin:
    """Masks pytest's reports, errors, terminal and cache, if the run has a workflow."""

    def __init__(self, config: pytest.Config, collection: CollectionPlugin) -> None:
        self._config = config
        self._collection = collection
        self._mask = Mask({})
        self._has_workflow = False
        """Whether one was collected, or may have been had it not failed."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        files = self._collection.files.values()
        if not report.passed and any(file.module.nodeid == report.nodeid for file in files):
            self._has_workflow = True
            _mask_report(report, self._collection.mask)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except pytest.UsageError as error:
            mask = self._collection.mask
            error.args = tuple(mask(str(text)) for text in error.args)
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        self._has_workflow |= bool(self._collection.workflows)
        if not self._has_workflow:
            return
        self._mask = self._collection.mask
        if self._mask.secrets:
            pytest_internals.filter_terminal(self._config, self._mask)
            for stream in (sys.__stdout__, sys.__stderr__):
                if stream is not None:
                    self._filter_stream(stream)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._mask.secrets:
            _mask_report(report, self._mask)

    def pytest_unconfigure(self) -> None:
        """Drop the workflows' node ids with a secret that pytest remembers from earlier runs."""
        cache = getattr(self._config, "cache", None)
        if cache is None or not self._mask.secrets or hasattr(self._config, "workerinput"):
            return
        ours = tuple(f"{file.module.nodeid}::" for file in self._collection.workflows)
        for key in ("cache/nodeids", "cache/lastfailed"):
            ids = cache.get(key, [])
            if not self._mask.secrets_partly_in("\n".join(ids)):
                continue
            kept = [id for id in ids if not id.startswith(ours) or self._mask.with_parts(id) == id]
            cache.set(key, dict.fromkeys(kept, True) if isinstance(ids, dict) else kept)

    def _filter_stream(self, stream: TextIO) -> None:
        """Mask what Python writes past pytest's capture, as it does under -s."""
        write = stream.write

        def write_masked(text: str) -> int:
            write(self._mask(text))
            return len(text)

        patch = pytest.MonkeyPatch()
        patch.setattr(stream, "write", write_masked)
        self._config.add_cleanup(patch.undo)


@dataclass
class _RewrittenFailure:
    """A traceback as plain text. It keeps the message that the short summary and JUnit show."""

    text: str
    reprcrash: Any

    def __str__(self) -> str:
        return self.text

    def toterminal(self, writer: Any) -> None:
        writer.line(self.text)


def rewrite_failure(
    report: pytest.TestReport | pytest.CollectReport, rewrite: Callable[[str], str]
) -> None:
    """Pass a report's failure through a function. One that it does not change stays as it is."""
    text = str(report.longrepr)
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is None:
        if (rewritten := rewrite(text)) != text:
            report.longrepr = rewritten
        return
    failure: Any = _RewrittenFailure(rewrite(text), replace(crash, message=rewrite(crash.message)))
    if failure.text != text or failure.reprcrash.message != crash.message:
        report.longrepr = failure


def _mask_report(report: pytest.TestReport | pytest.CollectReport, mask: Mask) -> None:
    """Mask all that JUnit and other plugins take from a report."""
    if isinstance(report.longrepr, tuple):
        file, line, reason = report.longrepr
        report.longrepr = (file, line, mask(reason))
    elif report.longrepr is not None:
        rewrite_failure(report, mask.with_parts)
    report.sections = [(name, mask(text)) for name, text in report.sections]
    if isinstance(report, pytest.TestReport):
        if hasattr(report, "wasxfail"):
            report.wasxfail = mask(report.wasxfail)
        properties = report.user_properties
        report.user_properties = [(_masked(k, mask), _masked(v, mask)) for k, v in properties]


def _masked(value: Any, mask: Mask) -> Any:
    """Return a value as it is, or its masked text if it holds a secret."""
    text = str(value)
    masked = mask(text)
    return value if masked == text else masked
