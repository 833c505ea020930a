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

from pytest_dynworkflow.agents.cli.call import CliCall, LaunchSpec, UnsafeCall
from pytest_dynworkflow.agents.cli.confinement import sandbox_command
from pytest_dynworkflow.agents.cli.failures import refuses_schema
from pytest_dynworkflow.agents.cli.spool import Spool
from pytest_dynworkflow.agents.cli.transcript import MALFORMED, Transcript
from pytest_dynworkflow.agents.preset import OnActivity, Traits
from pytest_dynworkflow.agents.probes.recorder import ProbeRecorder
from pytest_dynworkflow.agents.schema_forms import JsonSchema, NativeForm, with_schema
from pytest_dynworkflow.agents.warm.channel import WaitEnded
from pytest_dynworkflow.agents.warm.mode import WarmMode, WarmModeUnavailable
from pytest_dynworkflow.agents.warm.pool import WarmPool
from pytest_dynworkflow.model.calls import Failure, Reply, Request
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import FLOOD_KEPT, Finished, run_process

CallFileKind = Literal["output", "usage", "telemetry"]


class CliPreset(ABC):
    """Base of the presets for agent CLIs. A subclass says how to start its CLI and read it."""

    traits: ClassVar[Traits]
    transcript: ClassVar[type[Transcript]]
    has_sandbox: ClassVar[bool] = False
    """Whether the CLI confines its commands by itself."""

    def __init__(self) -> None:
        self._pool = WarmPool()
        self._lock = threading.Lock()
        self._scratch: Path | None = None
        self._forms: dict[str, NativeForm | None] = {}
        self._binaries: dict[tuple[str, str | None], str] = {}
        self._files: dict[tuple[str, str], str] = {}

    @staticmethod
    def check_options(options: dict[str, Any], where: str) -> dict[str, Any]:
        """Return the options to use. Raises SetupError."""
        from pytest_dynworkflow.agents.settings import CliOptions

        return CliOptions.from_json(options, where).as_written()

    @abstractmethod
    def launch(self, call: CliCall) -> LaunchSpec:
        """Return how to start a process for this call alone. Raises UnsafeCall."""

    def warm_mode(self, call: CliCall) -> WarmMode | None:
        """Return the long-lived mode for this call, or None if the CLI has none.

        Raises WarmModeUnavailable if it has one that cannot serve this call.
        """
        return None

    def native_form(self, schema: JsonSchema) -> NativeForm | None:
        """Return the schema as the CLI takes it. With None, it goes in the prompt."""
        return None

    def after_exit(self, call: CliCall) -> None:  # noqa: B027
        """Take in what a launched process left in files."""

    def run(
        self, request: Request, env: dict[str, str], cancel: Cancel, on_activity: OnActivity
    ) -> Reply:
        """Make one attempt. If the native form of its schema is refused, put it in the prompt."""
        cwd = os.path.normpath(Path(request.root, request.agent.cwd or ""))
        binary = self._binary(request, env)

        def attempt(prompt: str, form: NativeForm | None) -> Reply:
            transcript = self.transcript(os.path.normpath(request.root), cwd, on_activity)
            if "RIPGREP_CONFIG_PATH" not in env:  # that file may change what a search means
                transcript.tracer.recorder = ProbeRecorder(request)
            call = CliCall(request, binary, cwd, env, prompt, form, cancel, transcript)
            return self._serve(call)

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
        """End the warm processes, and remove the scratch folder."""
        self._pool.close()
        with self._lock:
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None
            self._files = {}

    def scratch(self) -> Path:
        """Return a private folder outside the project. It is kept until the preset is closed."""
        with self._lock:
            if self._scratch is None:
                self._scratch = Path(tempfile.mkdtemp(prefix="dynworkflow-"))
            return self._scratch

    def call_file(self, call: CliCall, kind: CallFileKind) -> Path:
        """Return where a launched process may leave a file. It is removed after `after_exit`."""
        return self.scratch() / f"{id(call)}-{kind}"

    def file_with(self, text: str, suffix: str) -> str:
        """Return a file that holds `text`. Equal texts share one, so command lines stay equal."""
        folder = self.scratch()
        with self._lock:
            if (text, suffix) not in self._files:
                path = folder / f"{len(self._files)}{suffix}"
                path.write_bytes(READABLE.encode(text))
                self._files[text, suffix] = str(path)
            return self._files[text, suffix]

    def _binary(self, request: Request, env: dict[str, str]) -> str:
        name = request.agent.binary or self.traits.name
        path = env.get("PATH")
        if (name, path) not in self._binaries:
            self._binaries[name, path] = shutil.which(name, path=path) or name
        return self._binaries[name, path]

    def _serve(self, call: CliCall) -> Reply:
        """Serve the call from a warm process if one can, or else from a process of its own."""
        request = call.request
        notice = None
        try:
            argv = [call.binary]
            if request.shell and not self.has_sandbox and call.sandboxed:
                argv = [*sandbox_command(call, self.scratch()), call.binary]
            try:
                if request.agent.warm and (mode := self.warm_mode(call)):
                    return self._run_warm(call, mode, argv)
            except WarmModeUnavailable as reason:
                if not refuses_schema(str(reason)):
                    notice = f"{self.traits.name} runs one process per call: {reason}"
            try:
                reply = self._run_alone(call, argv)
            finally:
                for kind in get_args(CallFileKind):
                    self.call_file(call, kind).unlink(missing_ok=True)
        except UnsafeCall as reason:
            reply = Reply(failure=Failure("unsafe", str(reason)))
        return dataclasses.replace(reply, notice=notice)

    def _run_alone(self, call: CliCall, argv: list[str]) -> Reply:
        launch = self.launch(call)
        transcript = call.transcript
        argv = [*argv, *launch.arguments]
        run = functools.partial(
            run_process,
            cwd=call.cwd,
            env=call.env | launch.env,
            timeout=call.request.timeout,
            stdin=READABLE.encode(launch.stdin),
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
        stdout = READABLE.decode(done.stdout)
        stderr = READABLE.decode(done.stderr)
        is_document = stdout.lstrip().startswith(("{\n", "{\r", "["))
        if done.ended == "exit" and not transcript.finished and is_document:
            transcript.replay(stdout, stderr)  # one JSON document over many lines
        return transcript.reply(stdout, stderr, done.exit_code, _failure_for(done.ended, call))

    def _run_warm(self, call: CliCall, mode: WarmMode, argv: list[str]) -> Reply:
        transcript = call.transcript
        if len(argv) > 1:  # the CLI runs inside a sandbox program
            call = dataclasses.replace(call, binary=argv[0])
            mode = dataclasses.replace(mode, arguments=[*argv[1:], *mode.arguments])
        try:
            with self._pool.channel(call, mode) as channel:
                try:
                    mode.serve(channel, call)
                except WaitEnded as end:
                    stderr = ""
                    if end.reason == "exit":
                        stderr = channel.process.log()
                    failure = _failure_for(end.reason, call)
                    return transcript.reply(channel.output(), stderr, None, failure)
                except MALFORMED as error:
                    transcript.abandon(Failure("crash", f"a message of unknown shape: {error!r}"))
                return transcript.reply(channel.output(), "", None)
        except WaitEnded as end:
            return transcript.reply("", "", None, _failure_for(end.reason, call))


def _failure_for(reason: str, call: CliCall) -> Failure | None:
    """Return the failure of a call that we stopped, or None if the process ended otherwise."""
    match reason:
        case "timeout":
            return Failure("timeout", f"no answer within {call.request.timeout:g} s")
        case "cancelled":
            return Failure("cancelled", "the call was cancelled")
        case "flood":
            return Failure("crash", "the CLI printed more output than can be kept")
    return None
