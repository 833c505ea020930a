"""The course of one call to any agent CLI: warm where possible, else in a process of its own."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import shutil
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

from pytest_dynworkflow.agents.cli.call import Call, Launch, Unsafe
from pytest_dynworkflow.agents.cli.confinement import sandbox_command
from pytest_dynworkflow.agents.cli.failures import refuses_schema
from pytest_dynworkflow.agents.cli.spool import Spool
from pytest_dynworkflow.agents.cli.transcript import MALFORMED, Transcript
from pytest_dynworkflow.agents.preset import OnActivity, Traits
from pytest_dynworkflow.agents.schema_forms import NativeForm, Schema, with_schema
from pytest_dynworkflow.agents.warm.channel import Ended
from pytest_dynworkflow.agents.warm.mode import Unavailable, WarmMode
from pytest_dynworkflow.agents.warm.pool import Pool
from pytest_dynworkflow.model.calls import Failure, Reply, Request
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import FLOOD_KEPT, Finished, run_process

FileKind = Literal["output", "usage", "telemetry"]


class CliPreset(ABC):
    traits: ClassVar[Traits]
    transcript: ClassVar[type[Transcript]]
    has_sandbox: ClassVar[bool] = False
    """It confines its commands by itself."""

    def __init__(self) -> None:
        self._pool = Pool()
        self._lock = threading.Lock()
        self._scratch: Path | None = None
        self._forms: dict[str, NativeForm | None] = {}
        self._binaries: dict[tuple[str, str | None], str] = {}
        self._files: dict[tuple[str, str], str] = {}

    @staticmethod
    def check_options(options: dict[str, Any], where: str) -> dict[str, Any]:
        from pytest_dynworkflow.agents.settings import CliOptions

        return CliOptions.from_json(options, where).as_written()

    @abstractmethod
    def launch(self, call: Call) -> Launch:
        """The process that serves this call alone. Raises Unsafe."""

    def warm_mode(self, call: Call) -> WarmMode | None:
        """The long-lived process that can serve this call. Raises Unavailable to say why not."""
        return None

    def native_form(self, schema: Schema) -> NativeForm | None:
        return None

    def after_exit(self, call: Call) -> None:  # noqa: B027
        """Take in what a launched process left in files."""

    def run(
        self, request: Request, env: dict[str, str], cancel: Cancel, on_activity: OnActivity
    ) -> Reply:
        cwd = os.path.normpath(Path(request.root, request.agent.cwd or ""))
        binary = self._binary(request, env)

        def attempt(prompt: str, form: NativeForm | None) -> Reply:
            transcript = self.transcript(os.path.normpath(request.root), cwd, on_activity)
            return self._serve(Call(request, binary, cwd, env, prompt, form, cancel, transcript))

        if request.schema is None:
            return attempt(request.prompt, None)
        key = json.dumps(request.schema)
        if key not in self._forms:
            self._forms[key] = self.native_form(request.schema)
        if form := self._forms[key]:
            reply = attempt(request.prompt, form)
            if reply.failure is None:
                return dataclasses.replace(reply, text=form.restore(reply.text))
            if reply.usage.tokens or not refuses_schema(reply.failure.message):
                return reply
            self._forms[key] = None
        return attempt(with_schema(request.prompt, request.schema), None)

    def close(self) -> None:
        self._pool.close()
        with self._lock:
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch, self._files = None, {}

    def scratch(self) -> Path:
        """A private folder outside the project, kept until the preset is closed."""
        with self._lock:
            self._scratch = self._scratch or Path(tempfile.mkdtemp(prefix="dynworkflow-"))
            return self._scratch

    def call_file(self, call: Call, kind: FileKind) -> Path:
        """Where a launched process may leave a file. It is removed after `after_exit`."""
        return self.scratch() / f"{id(call)}-{kind}"

    def file_with(self, text: str, suffix: str) -> str:
        """A file that holds `text`. Equal texts share one, so that command lines stay equal."""
        folder = self.scratch()
        with self._lock:
            if (text, suffix) not in self._files:
                path = folder / f"{len(self._files)}{suffix}"
                path.write_bytes(text.encode("utf-8", "replace"))
                self._files[text, suffix] = str(path)
            return self._files[text, suffix]

    def _binary(self, request: Request, env: dict[str, str]) -> str:
        key = name, path = request.agent.binary or self.traits.name, env.get("PATH")
        if key not in self._binaries:
            self._binaries[key] = shutil.which(name, path=path) or name
        return self._binaries[key]

    def _serve(self, call: Call) -> Reply:
        request, notice = call.request, None
        try:
            argv = [call.binary]
            if request.shell and not self.has_sandbox and call.sandboxed:
                argv[:0] = sandbox_command(call, self.scratch())
            try:
                if request.agent.warm and (mode := self.warm_mode(call)):
                    return self._run_warm(call, mode, argv)
            except Unavailable as reason:
                if not refuses_schema(str(reason)):
                    notice = f"{self.traits.name} runs one process per call: {reason}"
            try:
                reply = self._run_alone(call, argv)
            finally:
                for kind in get_args(FileKind):
                    self.call_file(call, kind).unlink(missing_ok=True)
        except Unsafe as reason:
            reply = Reply(failure=Failure("unsafe", str(reason)))
        return dataclasses.replace(reply, notice=notice)

    def _run_alone(self, call: Call, argv: list[str]) -> Reply:
        launch, transcript = self.launch(call), call.transcript
        argv = [*argv, *launch.arguments]
        run = functools.partial(
            run_process,
            cwd=call.cwd,
            env=call.env | launch.env,
            timeout=call.request.timeout,
            stdin=launch.stdin.encode("utf-8", "replace"),
            cancel=call.cancel,
            on_line=transcript.feed_line,
            on_stderr_line=transcript.feed_log,
        )
        if launch.exits_early and sys.platform != "win32":
            spool = Spool(self.call_file(call, "output"), transcript.feed_line)
            with spool, call.cancel.on_set(spool.stop.set):
                done = run(spool.redirect(argv), cancel=spool.stop)
            if spool.flooded:
                done = Finished(None, bytes(spool.data[:FLOOD_KEPT]), done.stderr, "flood")
            else:
                done = dataclasses.replace(done, stdout=bytes(spool.data))
        else:
            done = run(argv)
        self.after_exit(call)
        stdout, stderr = (data.decode("utf-8", "replace") for data in (done.stdout, done.stderr))
        if (
            done.ended == "exit"
            and not transcript.finished
            and stdout.lstrip().startswith(("{\n", "{\r", "["))
        ):
            transcript.replay(stdout, stderr)  # one JSON document over many lines
        return transcript.reply(stdout, stderr, done.exit_code, _stopped(done.ended, call))

    def _run_warm(self, call: Call, mode: WarmMode, argv: list[str]) -> Reply:
        transcript = call.transcript
        if argv[1:]:
            call = dataclasses.replace(call, binary=argv[0])
            mode = dataclasses.replace(mode, arguments=[*argv[1:], *mode.arguments])
        try:
            with self._pool.channel(call, mode) as channel:
                try:
                    mode.converse(channel, call)
                except Ended as end:
                    stderr = channel.peer.log() if end.how == "exit" else ""
                    return transcript.reply(channel.output(), stderr, None, _stopped(end.how, call))
                except MALFORMED as error:
                    transcript.abandon(Failure("crash", f"a message of unknown shape: {error!r}"))
                return transcript.reply(channel.output(), "", None)
        except Ended as end:
            return transcript.reply("", "", None, _stopped(end.how, call))


def _stopped(how: str, call: Call) -> Failure | None:
    match how:
        case "timeout":
            return Failure("timeout", f"no answer within {call.request.timeout:g} s")
        case "cancelled":
            return Failure("cancelled", "the call was cancelled")
        case "flood":
            return Failure("crash", "the CLI printed more output than can be kept")
    return None
