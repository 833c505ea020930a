"""The run folder: the evidence as it arrives, and the reports at the end."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from pytest_dynworkflow.model.calls import Reply
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.places import RUNS
from pytest_dynworkflow.model.run import Attempt, CallRecord, CommandRecord, ItemRecord, Run
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.reports import history
from pytest_dynworkflow.reports.code_hosts import render_code_quality, render_sarif
from pytest_dynworkflow.reports.markdown import render_markdown
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.page import render_page
from pytest_dynworkflow.reports.patches import write_patch
from pytest_dynworkflow.reports.progress import RefreshTimer, counts_of, status_of
from pytest_dynworkflow.reports.records import (
    FORMAT_VERSION,
    masked_header,
    replace_file,
    to_readable_json,
    without_secrets,
)
from pytest_dynworkflow.reports.text import clip, command_line, to_bytes
from pytest_dynworkflow.reports.totals import Totals, totals_of

SUBFOLDERS = ("prompts", "outputs", "errors", "shell", "diffs", "artifacts")
# GitHub drops a step's whole summary above 1 MiB, and other tools may append to it too.
JOB_SUMMARY_BYTES = 200_000
GITHUB_SUMMARY_LIMIT = 1_048_576

_NOT_IN_A_NAME = re.compile(r"[^\w.]+")


def _slug(text: str) -> str:
    """A short piece of a file name that is valid everywhere. Long ones keep both ends."""
    name = to_bytes(_NOT_IN_A_NAME.sub("-", text).strip("-."))
    if len(name) > 80:
        name = name[:30] + b"--" + name[-48:]
    return name.decode("utf-8", "ignore") or "item"


class RunFolder:
    """The only writer of one run's folder. Not thread-safe.

    No method raises when the disk refuses: `problem` says what went wrong, and the run goes on.
    """

    def __init__(self, run: Run, mask: Mask) -> None:
        self._run = run
        self._mask = mask
        self._lock: sqlite3.Connection | None = None
        self._events: BinaryIO | None = None
        self._refresh = RefreshTimer(0.9)
        self._commands = itertools.count(1)
        self._previewed = 0
        self._usable = False
        self._written: set[str] = set()
        self.problem = ""
        self.overview: Overview | None = None
        """The finished run with its secrets masked. Set by `finish`."""
        runs, stem = Path(run.root) / RUNS, PurePosixPath(run.workflow).stem
        self.path = runs / stem
        try:
            self.path, self._lock = history.claim(runs, stem)
            history.archive(self.path)
            for name in SUBFOLDERS:
                (self.path / name).mkdir(parents=True)
            self._usable = True
            # Unbuffered, so that a killed run loses no event and a forked worker repeats none.
            self._events = (self.path / "events.jsonl").open("ab", buffering=0)
        except (OSError, sqlite3.Error) as error:
            self._failed(error)
        header = masked_header(run, mask)
        self._replace("run.json", lambda: [self._run_json(header, totals_of(run), [])])
        self._write_status()
        self.event("start", id=run.id, workflow=run.workflow, commit=run.commit)

    def event(self, kind: str, /, **fields: object) -> None:
        if self._events is None:
            return
        record = {"version": FORMAT_VERSION, "time": round(time.time(), 3), "event": kind, **fields}
        try:
            self._events.write(without_secrets(record, self._mask)[1].encode("ascii") + b"\n")
        except OSError as error:
            self._failed(error)

    def save_attempt(
        self, item: ItemRecord, call: CallRecord, attempt: Attempt, prompt: str, reply: Reply
    ) -> None:
        earlier = sum(other.prompt_file is not None for other in call.attempts)
        name = self._name(call.number, item) + (f".attempt-{earlier + 1}" if earlier else "")
        prompt, answer = self._mask(prompt), self._mask(reply.text)
        raw = self._mask(reply.stdout) or answer
        attempt.prompt_file = self._write(f"prompts/{name}.txt", to_bytes(prompt))
        attempt.output_file = call.answer_file = self._write(f"outputs/{name}.txt", to_bytes(raw))
        if answer.strip() and raw.strip() != answer.strip():
            call.answer_file = self._write(f"outputs/{name}.answer.txt", to_bytes(answer))
        failure = attempt.failure or reply.failure
        if errors := reply.stderr or (failure and f"{failure.cause}: {failure.message}\n"):
            attempt.stderr_file = self._write(f"errors/{name}.txt", to_bytes(self._mask(errors)))
        if not earlier:
            call.prompt, call.prompt_file = self._preview(prompt), attempt.prompt_file
        call.answer = self._preview(answer)
        self.event(
            "attempt",
            item=item.name,
            call=call.number,
            role=call.role,
            why=call.why,
            attempt=attempt,
        )

    def save_replay(self, item: ItemRecord, call: CallRecord, prompt: str, answer: str) -> None:
        name = self._name(call.number, item)
        prompt, answer = self._mask(prompt), self._mask(answer)
        call.prompt_file = self._write(f"prompts/{name}.txt", to_bytes(prompt))
        call.answer_file = self._write(f"outputs/{name}.txt", to_bytes(answer))
        call.prompt, call.answer = self._preview(prompt), self._preview(answer)
        self.event("replay", item=item.name, call=call.number, role=call.role, saved=call.saved)

    def save_command(
        self, item: ItemRecord, command: CommandRecord, stdout: str, stderr: str
    ) -> None:
        ending = "timed out" if command.exit_code is None else f"exit code {command.exit_code}"
        line = command_line([self._mask(word) for word in command.argv])
        text = f"$ {line}\n{ending}\n\n--- stdout\n{stdout}\n--- stderr\n{stderr}"
        name = self._name(next(self._commands), item)
        command.output_file = self._write(f"shell/{name}.txt", to_bytes(self._mask(text)))
        self.event("command", item=item.name, command=command)

    def save_patch(self, item: ItemRecord, patch: bytes) -> str:
        """Returns "" when it could not be written."""
        name = f"{_slug(self._mask(item.name))}-{digest(item.name, patch)[:10]}.patch"
        try:
            file = write_patch(self.path, name, patch, self._mask) if self._usable else ""
        except OSError as error:
            self._failed(error)
            file = ""
        self.event("patch", item=item.name, file=file or None)
        return file

    def save_artifact(self, item: ItemRecord, name: str, data: bytes) -> str:
        """Returns "" when it could not be written."""
        text = self._mask(data.decode("utf-8", "surrogateescape"))
        data = text.encode("utf-8", "surrogateescape")
        folder = f"artifacts/{_slug(self._mask(item.name))}-{digest(item.name, name, data)[:10]}"
        if self._usable:
            with contextlib.suppress(OSError):  # The write then fails, and says why.
                (self.path / folder).mkdir(exist_ok=True)
        return self._write(f"{folder}/{_slug(self._mask(name))}", data) or ""

    def prune_history(self) -> None:
        """Slow after large runs, and safe to call from another thread."""
        if self._usable:
            with contextlib.suppress(OSError):  # also when there is no history
                history.prune(self.path)

    def heartbeat(self) -> None:
        if self.overview is None and self._refresh.is_due():
            with self._refresh.timing():
                self._write_status()

    def finish(self) -> None:
        """Write every report, and free the folder. `Run.ended` is set here if it is not yet."""
        run = self._run
        run.ended = run.ended or time.time()
        shown = masked_header(run, self._mask)

        def items_json() -> Iterator[bytes]:
            yield b'{"version":%d,"items":[' % FORMAT_VERSION
            for index, item in enumerate(run.items.values()):
                masked, text = without_secrets(item, self._mask)
                shown.items[masked.name] = masked
                yield (b",\n" if index else b"\n") + text.encode("ascii")
            yield b"\n]}\n"

        try:
            # One pass serves both the file and the masking, and goes on if the file cannot.
            chunks = items_json()
            self._replace("items.json", lambda: chunks)
            for _ in chunks:
                pass
            overview = self.overview = Overview(shown)
            totals, findings = overview.totals, overview.findings
            self.event("finish", verdict=totals.verdict, exit_code=run.exit_code)
            self._replace("run.json", lambda: [self._run_json(shown, totals, findings)])
            self._replace("report.md", lambda: [render_markdown(overview)])
            self._replace("report.sarif", lambda: [render_sarif(overview)])
            self._replace("gl-code-quality-report.json", lambda: [render_code_quality(overview)])
            self._replace("report.html", lambda: render_page(overview, self.path, self._mask))
            self._write_job_summary(overview)
            self._write_status(totals)
        finally:
            for held in (self._events, self._lock):
                if held is not None:
                    held.close()
            self._events = self._lock = None
            self._usable = False

    def wrote(self, report: str) -> bool:
        """Whether this run wrote that report. A file of that name may be an earlier run's."""
        return report in self._written

    def _name(self, number: int, item: ItemRecord) -> str:
        return f"{number:04}-{_slug(self._mask(item.name))}"

    def _preview(self, text: str) -> str:
        """The start of a text. Previews stay in memory, so they shrink as a run grows."""
        limit = 6000 if self._previewed < 3e6 else 300 if self._previewed < 1e7 else 60
        self._previewed += min(len(text), limit)
        return clip(text, limit)

    def _write(self, name: str, data: bytes) -> str | None:
        if not self._usable:
            return None
        try:
            # Twice for each call, where pathlib would cost as much as the write.
            with open(f"{self.path}/{name}", "wb", buffering=4096) as file:  # noqa: PTH123
                file.write(data)
        except OSError as error:
            self._failed(error)
            return None
        return name

    def _replace(self, name: str, render: Callable[[], Iterable[bytes]]) -> None:
        if self._usable:
            try:
                replace_file(self.path / name, render())
                self._written.add(name)
            except OSError as error:
                self._failed(error)

    def _failed(self, error: Exception) -> None:
        if not self.problem:
            self.problem = f"The run folder {self.path} is incomplete: {error}"
            self._run.notices.append(self.problem)

    def _write_status(self, totals: Totals | None = None) -> None:
        status = status_of(self._run, self._mask, totals) | {"pid": os.getpid()}
        status = without_secrets(status, self._mask)[0]
        self._replace("status.json", lambda: [to_bytes(to_readable_json(status))])

    @staticmethod
    def _run_json(run: Run, totals: Totals, findings: Iterable[object]) -> bytes:
        fields = {name: getattr(run, name) for name in run.__dataclass_fields__ if name != "items"}
        outcome = {"verdict": totals.verdict, "complete": totals.complete}
        steps = {name: counts_of(tally) for name, tally in totals.steps.items()}
        counts = {"totals": counts_of(totals.whole), "coverage": steps, "findings": list(findings)}
        return to_bytes(to_readable_json({"version": FORMAT_VERSION} | outcome | fields | counts))

    def _write_job_summary(self, overview: Overview) -> None:
        if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            return
        try:
            with Path(path).open("ab") as summary:
                room = min(JOB_SUMMARY_BYTES, GITHUB_SUMMARY_LIMIT - summary.tell() - 1)
                if room > 1000:
                    summary.write(b"\n" * bool(summary.tell()) + render_markdown(overview, room))
        except OSError as error:
            self.problem = self.problem or f"The job summary could not be written: {error}"
