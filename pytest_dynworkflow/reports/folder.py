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
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.reports import history
from pytest_dynworkflow.reports.code_hosts import render_code_quality, render_sarif
from pytest_dynworkflow.reports.markdown import render_markdown
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.page import render_page
from pytest_dynworkflow.reports.patches import prune_unmasked, write_patch
from pytest_dynworkflow.reports.progress import RefreshTimer, counts_of, status_of
from pytest_dynworkflow.reports.records import (
    FORMAT_VERSION,
    masked_header,
    replace_file,
    to_readable_json,
    without_secrets,
)
from pytest_dynworkflow.reports.text import clip, command_line
from pytest_dynworkflow.reports.totals import Totals, totals_of

SUBFOLDERS = ("prompts", "outputs", "errors", "shell", "diffs", "artifacts")
# GitHub drops a step's whole summary above 1 MiB, and other tools may append to it too.
JOB_SUMMARY_BYTES = 200_000
GITHUB_SUMMARY_LIMIT = 1_048_576

_NOT_IN_A_NAME = re.compile(r"[^\w.]+")


def _slug(text: str) -> str:
    """Return a short piece of a file name that is valid everywhere. Long ones keep both ends."""
    name = _NOT_IN_A_NAME.sub("-", text).strip("-.")
    data = READABLE.encode(name)
    if len(data) > 80:
        # File systems count bytes. A character that a cut splits is dropped.
        name = READABLE.decode(data[:30] + b"--" + data[-48:]).replace("\ufffd", "")
    return name or "item"


def _run_json(run: Run, totals: Totals, findings: Iterable[object]) -> bytes:
    fields = {name: getattr(run, name) for name in run.__dataclass_fields__ if name != "items"}
    document = {
        "version": FORMAT_VERSION,
        "verdict": totals.verdict.word,
        "complete": totals.verdict.complete,
        **fields,
        "gaps": totals.verdict.gaps,
        "totals": counts_of(totals.whole),
        "coverage": {name: counts_of(tally) for name, tally in totals.steps.items()},
        "findings": list(findings),
    }
    return READABLE.encode(to_readable_json(document))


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
        self._command_numbers = itertools.count(1)
        self._preview_characters = 0
        self._usable = False
        self._written: set[str] = set()
        self.problem: str | None = None
        """The first thing that could not be written."""
        self.overview: Overview | None = None
        """The finished run with its secrets masked. Set by `finish`."""
        self.path = Path(run.root) / RUNS / PurePosixPath(run.workflow).stem
        self._open()

    def _open(self) -> None:
        run = self._run
        try:
            self.path, self._lock = history.claim(
                self.path.parent, PurePosixPath(run.workflow).stem
            )
            history.archive(self.path)
            for name in SUBFOLDERS:
                (self.path / name).mkdir(parents=True)
            self._usable = True
            # Unbuffered, so that a killed run loses no event and a forked worker repeats none.
            self._events = (self.path / "events.jsonl").open("ab", buffering=0)
        except OSError as error:
            self._failed(error)
        header = masked_header(run, self._mask)
        self._replace("run.json", lambda: [_run_json(header, totals_of(run), [])])
        self._write_status()
        self.event("start", id=run.id, workflow=run.workflow, commit=run.commit)

    def _reopen_if_deleted(self) -> None:
        """Make the folder anew after a `git clean`, so that the run still gets its reports."""
        if self._usable and not os.path.lexists(self.path):
            self._close()
            self._open()
            self._run.notices.append(
                "The run folder was deleted during the run, with the files saved until then. "
                "A rerun replays the answers and saves them again."
            )

    def event(self, kind: str, /, **fields: object) -> None:
        """Append a line to events.jsonl."""
        if self._events is None:
            return
        record = {"version": FORMAT_VERSION, "time": round(time.time(), 3), "event": kind, **fields}
        _, line = without_secrets(record, self._mask)
        try:
            self._events.write(line.encode("ascii") + b"\n")
        except OSError as error:
            self._failed(error)

    def save_attempt(
        self, item: ItemRecord, call: CallRecord, attempt: Attempt, prompt: str, reply: Reply
    ) -> None:
        """Save one request's prompt, output and errors, and name the files in its records."""
        earlier = sum(other.prompt_file is not None for other in call.attempts)
        name = self._name(call.number, item)
        if earlier:
            name += f".attempt-{earlier + 1}"
        prompt = self._mask(prompt)
        answer = self._mask(reply.text)
        raw = self._mask(reply.stdout) or answer
        attempt.prompt_file = self._write_text(f"prompts/{name}.txt", prompt)
        attempt.output_file = self._write_text(f"outputs/{name}.txt", raw)
        call.answer_file = attempt.output_file
        if answer.strip() and raw.strip() != answer.strip():
            call.answer_file = self._write_text(f"outputs/{name}.answer.txt", answer)
        failure = attempt.failure or reply.failure
        errors = reply.stderr
        if failure and not errors:
            errors = f"{failure.cause}: {failure.message}\n"
        if errors:
            attempt.stderr_file = self._write_text(f"errors/{name}.txt", self._mask(errors))
        if not earlier:
            call.prompt = self._preview(prompt)
            call.prompt_file = attempt.prompt_file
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
        """Save the prompt and answer of a replayed call, and name the files in its record."""
        name = self._name(call.number, item)
        prompt = self._mask(prompt)
        answer = self._mask(answer)
        call.prompt_file = self._write_text(f"prompts/{name}.txt", prompt)
        call.answer_file = self._write_text(f"outputs/{name}.txt", answer)
        call.prompt = self._preview(prompt)
        call.answer = self._preview(answer)
        self.event("replay", item=item.name, call=call.number, role=call.role, saved=call.saved)

    def save_command(
        self, item: ItemRecord, command: CommandRecord, stdout: str, stderr: str
    ) -> None:
        """Save a command's output in shell/, and name the file in its record."""
        ending = "timed out" if command.exit_code is None else f"exit code {command.exit_code}"
        line = command_line([self._mask(word) for word in command.argv])
        text = f"$ {line}\n{ending}\n\n--- stdout\n{stdout}\n--- stderr\n{stderr}"
        name = self._name(next(self._command_numbers), item)
        command.output_file = self._write_text(f"shell/{name}.txt", self._mask(text))
        self.event("command", item=item.name, command=command)

    def save_patch(self, item: ItemRecord, patch: bytes) -> str:
        """Save a patch. Return its path from this folder, or "" if it could not be written."""
        name = f"{_slug(self._mask(item.name))}-{digest(item.name, patch)[:10]}.patch"
        file = None
        if self._usable:
            try:
                file = write_patch(self.path, name, patch, self._mask)
            except OSError as error:
                self._failed(error)
        self.event("patch", item=item.name, file=file)
        return file or ""

    def save_artifact(self, item: ItemRecord, name: str, data: bytes) -> str:
        """Save a step's file. Return its path from this folder, or "" if that failed."""
        data = self._mask.in_file(data)
        folder = f"artifacts/{_slug(self._mask(item.name))}-{digest(item.name, name, data)[:10]}"
        if self._usable:
            with contextlib.suppress(OSError):  # The write then fails, and says why.
                (self.path / folder).mkdir(exist_ok=True)
        return self._write(f"{folder}/{_slug(self._mask(name))}", data) or ""

    def prune_history(self) -> None:
        """Delete the oldest runs. This can be slow, and is safe to call from another thread."""
        if self._usable:
            with contextlib.suppress(OSError):  # also when there is no history
                history.prune(self.path)
            with contextlib.suppress(OSError):
                prune_unmasked(self.path)

    def heartbeat(self) -> None:
        """Refresh status.json, if it is time to."""
        if self.overview is None and self._refresh.is_due():
            self._reopen_if_deleted()
            with self._refresh.timing():
                self._write_status()

    def finish(self) -> None:
        """Write every report, and free the folder. `Run.ended` is set here if it is not yet."""
        run = self._run
        self._reopen_if_deleted()
        run.ended = run.ended or time.time()
        try:
            overview = Overview(self._write_items())
            self.overview = overview
            totals = overview.totals
            self.event("finish", verdict=totals.verdict.word, exit_code=run.exit_code)
            self._replace("run.json", lambda: [_run_json(overview.run, totals, overview.findings)])
            self._replace("report.md", lambda: [render_markdown(overview)])
            self._replace("report.sarif", lambda: [render_sarif(overview)])
            self._replace("gl-code-quality-report.json", lambda: [render_code_quality(overview)])
            self._replace("report.html", lambda: render_page(overview, self.path, self._mask))
            self._write_job_summary(overview)
            self._write_status(totals)
        finally:
            self._close()

    def wrote(self, report: str) -> bool:
        """Return whether this run wrote that report. A file of that name may be older."""
        return report in self._written

    def _write_items(self) -> Run:
        """Write items.json, and return the masked copy of the run that the same pass makes."""
        masked_run = masked_header(self._run, self._mask)

        def items_json() -> Iterator[bytes]:
            yield b'{"version":%d,"items":[' % FORMAT_VERSION
            separator = b"\n"
            for item in self._run.items.values():
                masked, text = without_secrets(item, self._mask)
                masked_run.items[masked.name] = masked
                yield separator + text.encode("ascii")
                separator = b",\n"
            yield b"\n]}\n"

        chunks = items_json()
        self._replace("items.json", lambda: chunks)
        # If the file could not be written, the summary still needs the rest of the items.
        for _ in chunks:
            pass
        return masked_run

    def _close(self) -> None:
        self._usable = False
        if self._events is not None:
            self._events.close()
            self._events = None
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def _name(self, number: int, item: ItemRecord) -> str:
        return f"{number:04}-{_slug(self._mask(item.name))}"

    def _preview(self, text: str) -> str:
        """Return the start of a text. Previews stay in memory, so they shrink as a run grows."""
        if self._preview_characters < 3_000_000:
            limit = 6000
        elif self._preview_characters < 10_000_000:
            limit = 300
        else:
            limit = 60
        self._preview_characters += min(len(text), limit)
        return clip(text, limit)

    def _write_text(self, name: str, text: str) -> str | None:
        return self._write(name, READABLE.encode(text))

    def _write(self, name: str, data: bytes) -> str | None:
        """Write a file and return its name, or None if it could not be written."""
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
        """Write a file that others may be reading. Nothing is rendered for an unusable folder."""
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
        status, _ = without_secrets(status, self._mask)
        self._replace("status.json", lambda: [READABLE.encode(to_readable_json(status))])

    def _write_job_summary(self, overview: Overview) -> None:
        if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            return
        try:
            with Path(path).open("ab") as summary:
                room = min(JOB_SUMMARY_BYTES, GITHUB_SUMMARY_LIMIT - summary.tell() - 1)
                if room <= 1000:
                    return
                separator = b"\n" if summary.tell() else b""
                summary.write(separator + render_markdown(overview, room))
        except OSError as error:
            self.problem = self.problem or f"The job summary could not be written: {error}"
