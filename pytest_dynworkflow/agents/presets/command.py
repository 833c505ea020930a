"""Any program that takes a prompt and prints an answer."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.command_line import (
    CommandLine,
    command_for,
    output_format,
    placeholders,
    prepare,
)
from pytest_dynworkflow.agents.command_scripts import scripts_of
from pytest_dynworkflow.agents.extraction import InvalidAnswer, find_json
from pytest_dynworkflow.agents.preset import OnActivity, Traits
from pytest_dynworkflow.agents.schema_forms import tool_form, with_schema
from pytest_dynworkflow.model.calls import UNTRACED, Cause, Failure, Reply, Request, Trace
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT, Finished, run_process

# Quota and login stop the whole run, so only words that mean nothing else count.
_STATUS = r"\b(?:http|status|error|code)\W{0,4}"
_PLAIN_CAUSES: dict[Cause, str] = {
    "quota": r"insufficient_quota|(?<!disk )quota (?:exceeded|exhausted)|exceeded your \w* ?quota"
    r"|credit balance is too low|usage limit",
    "rate limit": rf"rate[ _-]limit|too many requests|{_STATUS}429\b",
    "login": r"not logged in|please (?:run \S* ?)?/?log ?in|(?:invalid|incorrect)[ _]api[ _]key"
    rf"|authentication[ _](?:error|failed)|401 unauthorized|{_STATUS}401\b",
    "overload": rf"overloaded|service unavailable|{_STATUS}(?:503|529)\b",
    "too long": r"context[ _](?:length|window)|prompt is too long",
}
_RETRY_AFTER = r"retry[ -]after\W{0,3}(\d{1,6})\b"
_SIGNATURES = {
    "claude": r'"type"\s*:\s*"result"',
    "codex": r'"type"\s*:\s*"(?:thread|turn|item)\.(?:started|completed|failed)"',
}


class CommandPreset:
    """Runs the entry's own command, once for each attempt."""

    traits: ClassVar[Traits] = Traits(name="command")

    def __init__(self) -> None:
        self._traces: dict[str, Trace] = {}

    def run(
        self, request: Request, env: dict[str, str], cancel: Cancel, on_activity: OnActivity
    ) -> Reply:
        spec = request.agent
        schema = request.schema
        command = command_for(spec, has_schema=schema is not None)
        if command is None:
            message = f'{spec.name} has only a "schemaCommand"; a call without a schema needs more'
            return Reply(failure=Failure("crash", message))
        wanted = placeholders(command)
        given = {"python": sys.executable, "model": spec.model, "effort": spec.effort}
        values = {name: value for name, value in given.items() if value is not None}
        prompt = request.prompt
        form = None
        if schema is not None and "schema" in wanted:
            if output_format(spec) == "claude-json":
                # `claude --json-schema` takes no list at the top, and no tuples.
                form = tool_form(schema)
            if form is not None:
                schema = form.schema
            values["schema"] = json.dumps(schema, separators=(",", ":"))
        elif schema is not None:
            prompt = with_schema(prompt, schema)
        if missing := sorted(wanted - {*values, "promptFile"}):
            message = f"the command of {spec.name} has {{{missing[0]}}}, but this call has none"
            return Reply(failure=Failure("crash", message))
        if spec.system_prompt:
            prompt = f"{spec.system_prompt}\n\n{prompt}"
        reply = _reply(request, _run(request, command, values, prompt, env, cancel))
        reply = dataclasses.replace(reply, trace=self._trace(request, command, env))
        if form and reply.failure is None:
            reply = dataclasses.replace(reply, text=form.restore(reply.text))
        if spec.model and "model" not in wanted and spec.model not in str([command, spec.args]):
            notice = f"the command of {spec.name} has no {{model}}, so it does not get {spec.model}"
            reply = dataclasses.replace(reply, notice=notice)
        return reply

    def close(self) -> None:
        """No process is kept between calls."""

    def _trace(self, request: Request, command: CommandLine, env: dict[str, str]) -> Trace:
        """Return the command's own scripts. What else it reads is unknown, whatever it prints."""
        spec = request.agent
        cwd = Path(request.root, spec.cwd or "")
        key = f"{spec.name} {cwd} {command}"
        if key not in self._traces:
            values = {name: f"{{{name}}}" for name in placeholders(command)} | {"python": "python"}
            started, variables = prepare(command, spec, values, cwd)
            scripts = scripts_of(started, cwd, env | variables)
            files = [name for script in scripts for name in _names(script, request.root)]
            self._traces[key] = dataclasses.replace(UNTRACED, files=list(dict.fromkeys(files)))
        return self._traces[key]


def _names(script: Path, root: str) -> Iterator[str]:
    """Yield the script as a trace names it, and where its links lead."""
    for spell in (os.path.normpath, os.path.realpath):
        path = Path(spell(script))
        if path.is_relative_to(spell(root)):
            path = path.relative_to(spell(root))
        yield path.as_posix()


def _run(
    request: Request,
    command: CommandLine,
    values: dict[str, str],
    prompt: str,
    env: dict[str, str],
    cancel: Cancel,
) -> Finished:
    stdin = READABLE.encode(prompt)
    cwd = Path(request.root, request.agent.cwd or "")
    with contextlib.ExitStack() as cleanup:
        if request.agent.input == "file":
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dynworkflow-"))
            file = Path(folder, "prompt.md")
            file.write_bytes(stdin)
            values = values | {"promptFile": str(file)}
            stdin = b""
        argv, variables = prepare(command, request.agent, values, cwd)
        start = functools.partial(
            run_process,
            cwd=cwd,
            env=env | variables,
            timeout=request.timeout,
            stdin=stdin,
            cancel=cancel,
        )
        try:
            return start(argv)
        except OSError as error:
            if error.errno != errno.ENOEXEC or sys.platform == "win32":
                raise
            # As in a shell, a script without a #! line is a shell script.
            return start(["/bin/sh", "-c", '"$@"', "sh", *argv])


def _reply(request: Request, finished: Finished) -> Reply:
    stdout = READABLE.decode_document(finished.stdout)
    stderr = READABLE.decode_document(finished.stderr)
    reply = Reply(text=stdout.rstrip("\r\n"), stdout=stdout, stderr=stderr)
    if finished.ended != "exit":
        return dataclasses.replace(reply, text="", failure=_cut_short(request, finished))
    cli = _cli_behind(request, stdout)
    if cli is not None:
        from pytest_dynworkflow.agents.presets import claude, codex

        parse = {"claude": claude.parse_output, "codex": codex.parse_output}[cli]
        reply = parse(stdout, stderr, finished.exit_code, request.root)
    if finished.exit_code != 0 and reply.failure is None:
        failure = _exit_failure(request.agent.name, finished.exit_code, stderr.strip() or stdout)
        return dataclasses.replace(reply, text="", failure=failure)
    if output_format(request.agent) == "json" and request.schema is None and not cli and reply.text:
        try:
            return dataclasses.replace(reply, text=find_json(stdout, lambda value: True).text)
        except InvalidAnswer as error:
            return dataclasses.replace(reply, failure=Failure("invalid answer", str(error)))
    return reply


def _cli_behind(request: Request, stdout: str) -> str | None:
    """Return the CLI whose JSON this output is: by the entry's `output`, or else by its look."""
    declared = output_format(request.agent)
    if declared == "json":
        # Files for the Node runtime give `claude --output-format json` this output.
        if '"is_error"' in stdout and re.search(_SIGNATURES["claude"], stdout):
            return "claude"
        return None
    if declared == "text":
        return None
    cli = declared.removesuffix("-json")
    if request.agent.output or re.search(_SIGNATURES[cli], stdout):
        return cli
    return None


def _cut_short(request: Request, finished: Finished) -> Failure:
    name = request.agent.name
    if finished.ended == "timeout":
        return Failure("timeout", f"{name} did not finish in {request.timeout:g} s")
    if finished.ended == "flood":
        return Failure("crash", f"{name} printed more than the limit of {OUTPUT_LIMIT >> 20} MB")
    return Failure("cancelled", "the run was stopped")


def _exit_failure(name: str, exit_code: int | None, output: str) -> Failure:
    """Return the failure for a non-zero exit, with the cause that the last lines name."""
    last_lines = "\n".join(output.strip()[-1000:].splitlines()[-5:])
    if exit_code is not None and exit_code < 0:
        message = f"{name} was ended by signal {-exit_code}"
    else:
        message = f"{name} exited with code {exit_code}"
    if last_lines:
        message += f": {last_lines}"
    # The indented lines of a traceback quote source code, which proves nothing.
    said = "\n".join(line for line in last_lines.splitlines() if not line.startswith("  "))
    return Failure(_plain_cause(said), message, _requested_wait(said))


def _plain_cause(said: str) -> Cause:
    for cause, words in _PLAIN_CAUSES.items():
        if re.search(words, said, re.IGNORECASE):
            return cause
    return "crash"


def _requested_wait(said: str) -> float | None:
    if seconds := classify(said).retry_after:
        return seconds
    if header := re.search(_RETRY_AFTER, said, re.IGNORECASE):
        return float(header[1])
    return None


PRESET = CommandPreset
