"""Turn the events of one call into a reply, whether a fresh or a warm process sent them."""

from __future__ import annotations

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from pytest_dynworkflow.agents.cli.failures import MESSAGE_LIMIT, classify
from pytest_dynworkflow.agents.cli.tracing import TracedSearch, Tracer
from pytest_dynworkflow.agents.preset import OnActivity
from pytest_dynworkflow.agents.probes.queries import FileQuery
from pytest_dynworkflow.model.calls import UNTRACED, Failure, Reply, Usage
from pytest_dynworkflow.model.text import READABLE

CliEvent = dict[str, Any]
"""A JSON object that a CLI sends or takes."""

CUT_OFF = Failure("truncated", "the model's output limit or a content filter cut the answer off")
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
"""What reading an event of an unexpected shape raises."""

_LINE_LIMIT = 200
_SUBJECTS = ("command", "pattern", "file_path", "filePath", "path", "dir_path", "url", "query")


def parse_event(data: bytes | str) -> CliEvent | None:
    """Return the JSON object in one line or message, or None if it holds anything else."""
    if not isinstance(data, str):
        data = READABLE.decode(data)
    try:
        event = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not isinstance(event, dict):
        return None
    return event


def text_of(content: str | list[CliEvent]) -> str:
    """Return the text in a message's content, which is a string or a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part.get("type") == "text")


class SearchTool(NamedTuple):
    """How to read the arguments of a tool that searches or lists."""

    folder: str
    """The argument that names the folder."""
    glob: str | None
    """The argument that holds the name pattern."""
    query: Callable[[CliEvent], FileQuery]
    """Reads the other arguments. It may raise any of MALFORMED."""


class Transcript(ABC):
    """What is known about one call so far. A subclass reads one CLI's events."""

    file_tools: ClassVar[Mapping[str, str]] = {}
    """Tools that open one file, with the argument that names it."""
    search_tools: ClassVar[Mapping[str, SearchTool]] = {}
    tools_without_reads: ClassVar[frozenset[str]] = frozenset()
    """Tools that see nothing of the project."""

    def __init__(self, root: str, cwd: str, on_activity: OnActivity = lambda text: None) -> None:
        self.text = ""
        self.finished = False
        """The CLI has said that its turn is over. Without that, no text is an answer."""
        self.abandoned = False
        """The CLI is about to retry by itself, and has to be stopped."""
        self.cut_off = False
        """The last text is the start, or only the end, of an answer that hit the output limit."""
        self.failure: Failure | None = None
        self.usage = Usage()
        self.model: str | None = None
        self.tracer = Tracer(root, cwd)
        self.searches: dict[str, TracedSearch] = {}
        """By the key of the tool use."""
        self.reports_tools = True
        self._on_activity = on_activity
        self._actions: dict[str, str] = {}
        self._denied: dict[str, str] = {}

    @abstractmethod
    def read(self, event: CliEvent) -> None:
        """Take in one event. It may raise any of MALFORMED."""

    def read_log(self, line: str) -> None:  # noqa: B027
        """Take in one line of stderr."""

    def feed(self, event: CliEvent) -> None:
        """Take in one event, whatever its shape."""
        try:
            self.read(event)
        except MALFORMED:
            self.tracer.whole_project()  # the event may have been a read
        self._on_activity("")

    def feed_line(self, line: bytes | str) -> bool:
        """Take in one line of stdout. Return whether the CLI has to be stopped."""
        if not self.abandoned:
            if (event := parse_event(line)) is not None:
                self.feed(event)
            elif line.lstrip()[:1] in ("{", b"{"):
                self.tracer.whole_project()  # a broken event, which may have been a read
        return self.abandoned

    def feed_log(self, line: bytes) -> bool:
        """Take in one line of stderr. Return whether the CLI has to be stopped."""
        self.read_log(READABLE.decode(line))
        return self.abandoned

    def replay(self, stdout: str, stderr: str) -> None:
        """Take in the output of a process that has ended, and so made its own retries."""
        try:
            whole = json.loads(stdout)
        except (ValueError, RecursionError):
            lines = stdout.split("\n")
        else:
            if not isinstance(whole, list):
                whole = [whole]
            lines = [json.dumps(event) for event in whole]
        for line in lines:
            self.feed_line(line)
            if self.abandoned:
                self.abandoned = False
                self.failure = None
        for line in stderr.split("\n"):
            self.read_log(line)

    def tool_used(self, key: str, tool: str, arguments: Any) -> None:
        """Note that the model asked for a tool. Any text before that was not its answer."""
        self.text = ""
        self.cut_off = False
        if not isinstance(arguments, dict):
            arguments = {}
        subject = next((arguments[name] for name in _SUBJECTS if name in arguments), "")
        self.announce(key, tool, subject)
        if tool in self.file_tools:
            self.tracer.read(arguments.get(self.file_tools[tool]))
        elif tool in self.search_tools:
            folder, glob, read_query = self.search_tools[tool]
            query = None
            with contextlib.suppress(*MALFORMED):
                query = read_query(arguments)
            place = arguments.get(folder)
            self.searches[key] = self.tracer.search(place, arguments.get(glob), query)
        elif tool not in self.tools_without_reads:
            self.tracer.whole_project()

    def announce(self, key: str, tool: str, subject: object) -> None:
        """Report a tool action as one short line, and keep the line under `key` for `deny`."""
        action = " ".join(f"{tool} {subject}"[:_LINE_LIMIT].split())
        self._actions[key] = action
        self._on_activity(action)

    def deny(self, key: str, otherwise: str = "a tool") -> None:
        """Note that the action under `key` was refused. `otherwise` names an unannounced one."""
        self._denied[key] = self._actions.get(key, otherwise[:_LINE_LIMIT])

    def abandon(self, failure: Failure) -> None:
        """Fail the call, and have the CLI stopped before it retries."""
        self.failure = failure
        self.abandoned = True

    def add_usage(self, sent: int, cached: int, output: int, cost: float | None = None) -> None:
        """Add one model request. `sent` includes `cached`."""
        so_far = self.usage
        total_cost = so_far.cost
        # A CLI reports zero for a model that has no price in its list.
        if cost:
            total_cost = (total_cost or 0) + float(cost)
        self.usage = Usage(
            (so_far.input_tokens or 0) + int(sent),
            (so_far.cached_tokens or 0) + int(cached),
            (so_far.output_tokens or 0) + int(output),
            total_cost,
        )

    def reply(
        self, stdout: str, stderr: str, exit_code: int | None, ended: Failure | None = None
    ) -> Reply:
        """Return the reply. `ended` is why we stopped the call; an answer before that stands."""
        failure = self._final_failure(stdout, stderr, exit_code, ended)
        text = ""
        if failure is None:
            text = self.text
        else:
            self.tracer.recorder = None  # no answer is kept, so no result is needed
        trace = UNTRACED
        if self.reports_tools:
            trace = self.tracer.trace()
        model = None
        if isinstance(self.model, str):  # an event may have held anything there
            model = self.model
        return Reply(
            text=text,
            failure=failure,
            usage=self.usage,
            trace=trace,
            denied=list(self._denied.values()),
            model=model,
            stdout=stdout,
            stderr=stderr,
        )

    def _final_failure(
        self, stdout: str, stderr: str, exit_code: int | None, ended: Failure | None
    ) -> Failure | None:
        if ended and not (self.finished or self.abandoned):
            return ended
        if self.failure:
            return self.failure
        if self.cut_off and self.finished:
            return CUT_OFF
        if not self.finished or not isinstance(self.text, str) or (exit_code and not ended):
            return _unexplained_end(stdout, stderr, exit_code)
        if self._denied and not self.text.strip():
            return Failure("refused tool", "no answer after: " + "; ".join(self._denied.values()))
        return None


def _unexplained_end(stdout: str, stderr: str, exit_code: int | None) -> Failure:
    """Return the failure of a CLI that ended badly with no event to say why."""
    message = "the CLI ended without finishing its answer"
    if exit_code:
        message = f"the CLI ended with exit code {exit_code}"
    # Events quote files and answers, so only other lines can be the CLI's complaint.
    lines = [line for line in stdout.split("\n") if not line.lstrip().startswith(("{", "["))]
    said = "\n".join([*lines, stderr]).strip()[-MESSAGE_LIMIT // 2 :]
    if said:
        message += f": {said}"
    return classify(message)
