"""Traces the commands of one codex call, once their folders and their output are known."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath

from pytest_dynworkflow.agents.cli.shell_reads import PlainAction, plain_actions, stays_in_project
from pytest_dynworkflow.agents.cli.tracing import Tracer
from pytest_dynworkflow.agents.cli.transcript import MALFORMED, CliEvent
from pytest_dynworkflow.agents.probes.commands import SHELLS

TOOL_LOG_FILTER = "codex_otel.log_only[{tool_result_seq}]=info"
"""RUST_LOG for the arguments of each tool use. No event of `codex exec` has a command's folder."""

# Such a record spans lines, as it quotes the tool's output.
_RECORD_START = re.compile(r"\d{4}-\d\d-\d\dT\S+ +INFO .*?codex_otel\.log_only: ")
_RECORD_END = re.compile(r" event\.timestamp=\S+ conversation\.id=")
_WARNING = re.compile(r"\d{4}-\d\d-\d\dT\S+ +(?:WARN|ERROR) ")
_ARGUMENTS = re.compile(r" tool_name=exec_command .*? arguments=")
# codex keeps a megabyte of a command's output, and drops the middle of more.
_WHOLE_OUTPUT = 500_000


@dataclass(slots=True)
class _CommandRun:
    """A command as codex last reported it."""

    command: str
    cwd: str | None
    exit_code: int | None
    """None while it runs."""
    output: str

    @property
    def is_whole(self) -> bool:
        """Whether it ended by itself, and all its output is there."""
        has_ended = self.exit_code is not None and 0 <= self.exit_code < 124
        return has_ended and len(self.output) < _WHOLE_OUTPUT


class CodexCommands:
    """The commands of one call."""

    def __init__(self, tracer: Tracer) -> None:
        self.are_confined = False
        """Whether they can neither write nor reach the network."""
        self.read_anywhere = False
        """Whether they can read more than a repeat may."""
        self._tracer = tracer
        self._executions: dict[str, _CommandRun] = {}
        self._expected = 0
        self._logged_folders: defaultdict[str, set[str]] = defaultdict(set)
        """By script."""
        self._log = _ToolLog()

    def read_item(self, item: CliEvent) -> None:
        """Take in an item that says a command has started or ended."""
        self._executions[item.get("id") or str(len(self._executions))] = _CommandRun(
            str(item["command"]),
            item.get("cwd"),
            item.get("exitCode", item.get("exit_code")),
            item.get("aggregatedOutput") or item.get("aggregated_output") or "",
        )

    def expect(self, count: int) -> None:
        """Note that the model asked for at least this many further commands."""
        self._expected += count

    def read_log(self, line: str) -> bool:
        """Take in one line of stderr. Return whether it is part of the record of a tool use."""
        if _RECORD_START.match(line) and (found := _ARGUMENTS.search(line)):
            with contextlib.suppress(*MALFORMED):
                arguments, _ = json.JSONDecoder().raw_decode(line, found.end())
                folder = PurePosixPath(self._tracer.cwd, arguments.get("workdir") or "")
                self._logged_folders[arguments["cmd"]].add(str(folder))
        return self._log.takes(line)

    def trace(self) -> None:
        """Tell the tracer what the commands looked at."""
        if len(self._executions) < self._expected:
            self._tracer.whole_project()
        for execution in self._executions.values():
            try:
                self._trace(execution)
            except MALFORMED:
                self._tracer.whole_project()

    def _trace(self, execution: _CommandRun) -> None:
        program, option, script = shlex.split(execution.command)
        shell = PurePosixPath(program).name
        folders = self._logged_folders[script]
        if execution.cwd is not None:
            folders = {execution.cwd}
        if shell not in SHELLS or option not in ("-c", "-lc") or not folders:
            self._tracer.whole_project()
            return
        actions = plain_actions(script)
        is_exact = actions is not None and all(action.is_exact for action in actions)
        can_run = self.are_confined and execution.is_whole and len(folders) == 1
        if self.read_anywhere:
            can_run = can_run and stays_in_project(script, self._tracer.root)
        if can_run and not is_exact and execution.exit_code is not None:
            ran = (shell, script, min(folders), execution.exit_code, execution.output)
            if self._tracer.command(*ran):
                return
        if actions is None:
            self._tracer.whole_project()
            return
        for folder in folders:
            for action in actions:
                self._trace_plain(action, folder, execution, len(folders) == 1)

    def _trace_plain(
        self, action: PlainAction, folder: str, execution: _CommandRun, ran_there: bool
    ) -> None:
        paths = [os.path.join(folder, path) for path in action.paths]  # noqa: PTH118
        if action.is_read:
            for path in paths:
                self._tracer.read(path)
            return
        traced = self._tracer.search(paths, action.glob, action.query, folder)
        if action.prints_all_matches and execution.is_whole and ran_there:
            traced.output = execution.output


class _ToolLog:
    """Tells the records of tool uses from the rest of codex's log, line by line."""

    def __init__(self) -> None:
        self._in_record = False

    def takes(self, line: str) -> bool:
        """Take in the next line. Return whether it is part of such a record."""
        if _WARNING.match(line):
            self._in_record = False
        is_part = self._in_record or _RECORD_START.match(line) is not None
        self._in_record = is_part and _RECORD_END.search(line) is None
        return is_part


def without_tool_log(stderr: str) -> str:
    """Return the log without the records of tool uses, which quote files and name the account."""
    log = _ToolLog()
    return "\n".join(line for line in stderr.split("\n") if not log.takes(line))
