"""Any program that takes a prompt and prints an answer."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import ClassVar

from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.command_line import command_for, placeholders, prepare, prints
from pytest_dynworkflow.agents.extraction import InvalidAnswer, find_json
from pytest_dynworkflow.agents.preset import OnActivity, Traits
from pytest_dynworkflow.agents.schema_forms import tool_form, with_schema
from pytest_dynworkflow.model.calls import UNTRACED, Cause, Failure, Reply, Request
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


class Command:
    traits: ClassVar[Traits] = Traits(name="command")

    def run(
        self, request: Request, env: dict[str, str], cancel: Cancel, on_activity: OnActivity
    ) -> Reply:
        spec, schema = request.agent, request.schema
        command = command_for(spec, has_schema=schema is not None)
        if command is None:
            message = f'{spec.name} has only a "schemaCommand"; a call without a schema needs more'
            return Reply(failure=Failure("crash", message))
        wanted = placeholders(command)
        given = {"python": sys.executable, "model": spec.model, "effort": spec.effort}
        values = {name: value for name, value in given.items() if value is not None}
        prompt, form = request.prompt, None
        if schema is not None and "schema" in wanted:
            # `claude --json-schema` takes no list at the top, and no tuples.
            form = tool_form(schema) if prints(spec) == "claude-json" else None
            values["schema"] = json.dumps(form.schema if form else schema, separators=(",", ":"))
        elif schema is not None:
            prompt = with_schema(prompt, schema)
        if missing := sorted(wanted - {*values, "promptFile"}):
            message = f"the command of {spec.name} has {{{missing[0]}}}, but this call has none"
            return Reply(failure=Failure("crash", message))
        if spec.system_prompt:
            prompt = f"{spec.system_prompt}\n\n{prompt}"
        reply = _reply(request, _run(request, command, values, prompt, env, cancel))
        if form and reply.failure is None:
            reply = dataclasses.replace(reply, text=form.restore(reply.text))
        if spec.model and "model" not in wanted and spec.model not in str([command, spec.args]):
            notice = f"the command of {spec.name} has no {{model}}, so it does not get {spec.model}"
            reply = dataclasses.replace(reply, notice=notice)
        return reply

    def close(self) -> None:
        """Nothing is kept between calls."""


def _run(
    request: Request,
    command: list[str] | str,
    values: dict[str, str],
    prompt: str,
    env: dict[str, str],
    cancel: Cancel,
) -> Finished:
    stdin = prompt.encode("utf-8", "backslashreplace")
    cwd = Path(request.root, request.agent.cwd or "")
    with contextlib.ExitStack() as cleanup:
        if request.agent.input == "file":
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dynworkflow-"))
            file = Path(folder, "prompt.md")
            file.write_bytes(stdin)
            values, stdin = values | {"promptFile": str(file)}, b""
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
    stdout = finished.stdout.decode("utf-8-sig", "replace")
    stderr = finished.stderr.decode("utf-8-sig", "replace")
    reply = Reply(text=stdout.rstrip("\r\n"), stdout=stdout, stderr=stderr)
    if finished.ended != "exit":
        return dataclasses.replace(reply, text="", failure=_cut_short(request, finished))
    if cli := _cli_behind(request, stdout):
        from pytest_dynworkflow.agents.presets import claude, codex

        parse = claude.parse_output if cli == "claude" else codex.parse_output
        # The command's flags are not ours, so its events may not show all that it read.
        reply = dataclasses.replace(
            parse(stdout, stderr, finished.exit_code, request.root), trace=UNTRACED
        )
    if finished.exit_code != 0 and reply.failure is None:
        failure = _exit_failure(request.agent.name, finished.exit_code, stderr.strip() or stdout)
        return dataclasses.replace(reply, text="", failure=failure)
    if prints(request.agent) == "json" and request.schema is None and not cli and reply.text:
        try:
            return dataclasses.replace(reply, text=find_json(stdout, lambda value: True).text)
        except InvalidAnswer as error:
            return dataclasses.replace(reply, failure=Failure("invalid answer", str(error)))
    return reply


def _cli_behind(request: Request, stdout: str) -> str | None:
    """The CLI whose JSON this is. Unless the entry says so, only if it looks like that."""
    declared = prints(request.agent)
    if declared == "json":
        # Files for the Node runtime give `claude --output-format json` this output.
        is_claude = '"is_error"' in stdout and re.search(_SIGNATURES["claude"], stdout)
        return "claude" if is_claude else None
    if declared == "text":
        return None
    cli = declared.removesuffix("-json")
    return cli if request.agent.output or re.search(_SIGNATURES[cli], stdout) else None


def _cut_short(request: Request, finished: Finished) -> Failure:
    name = request.agent.name
    if finished.ended == "timeout":
        return Failure("timeout", f"{name} did not finish in {request.timeout:g} s")
    if finished.ended == "flood":
        return Failure("crash", f"{name} printed more than the limit of {OUTPUT_LIMIT >> 20} MB")
    return Failure("cancelled", "the run was stopped")


def _exit_failure(name: str, exit_code: int | None, output: str) -> Failure:
    last_words = "\n".join(output.strip()[-1000:].splitlines()[-5:])
    # The indented lines of a traceback quote source code, which proves nothing.
    said = "\n".join(line for line in last_words.splitlines() if not line.startswith("  "))
    causes = (cause for cause, words in _PLAIN_CAUSES.items() if re.search(words, said, re.I))
    header = re.search(_RETRY_AFTER, said, re.I)
    wait = classify(said).retry_after or (float(header[1]) if header else None)
    signal = -(exit_code or 0)
    how = f"was ended by signal {signal}" if signal > 0 else f"exited with code {exit_code}"
    message = f"{name} {how}: {last_words}" if last_words else f"{name} {how}"
    return Failure(next(causes, "crash"), message, wait)


PRESET = Command
