"""Turn the events of one call into a reply, whether a fresh or a warm process sent them."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from pytest_dynworkflow.agents.cli.failures import MESSAGE_LIMIT, classify
from pytest_dynworkflow.agents.cli.tracing import Tracer
from pytest_dynworkflow.agents.preset import OnActivity
from pytest_dynworkflow.model.calls import UNTRACED, Failure, Reply, Usage

Event = dict[str, Any]

CUT_OFF = Failure("truncated", "the model's output limit or a content filter cut the answer off")
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
"""What reading an event of an unexpected shape raises."""

_LINE_LIMIT = 200
_SUBJECTS = ("command", "pattern", "file_path", "filePath", "path", "dir_path", "url", "query")


def parse_event(data: bytes | str) -> Event | None:
    try:
        event = json.loads(data if isinstance(data, str) else data.decode("utf-8", "replace"))
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


def text_of(content: str | list[Event]) -> str:
    """The text in a message's content, which is a string or a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part.get("type") == "text")


class Transcript(ABC):
    """What is known about one call so far. A subclass reads one CLI's events."""

    file_tools: ClassVar[Mapping[str, str]] = {}
    """Tools that open one file, with the argument that names it."""
    search_tools: ClassVar[Mapping[str, tuple[str, str | None]]] = {}
    """Tools that search or list, with the arguments for the folder and for the name pattern."""
    blind_tools: ClassVar[frozenset[str]] = frozenset()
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
        self.reports_tools = True
        self._on_activity = on_activity
        self._actions: dict[str, str] = {}
        self._denied: dict[str, str] = {}

    @abstractmethod
    def read(self, event: Event) -> None:
        """Take in one event. It may raise any of MALFORMED."""

    def read_log(self, line: str) -> None:  # noqa: B027
        """Take in one line of stderr."""

    def feed(self, event: Event) -> None:
        try:
            self.read(event)
        except MALFORMED:
            self.tracer.anything()  # the event may have been a read
        self._on_activity("")

    def feed_line(self, line: bytes | str) -> bool:
        """Take in one line of stdout, and say whether the CLI has to be stopped."""
        if not self.abandoned:
            if (event := parse_event(line)) is not None:
                self.feed(event)
            elif line.lstrip()[:1] in ("{", b"{"):
                self.tracer.anything()
        return self.abandoned

    def feed_log(self, line: bytes) -> bool:
        self.read_log(line.decode("utf-8", "replace"))
        return self.abandoned

    def replay(self, stdout: str, stderr: str) -> None:
        """Take in the output of a process that has ended, and so made its own retries."""
        try:
            whole = json.loads(stdout)
        except (ValueError, RecursionError):
            lines = stdout.split("\n")
        else:
            lines = [json.dumps(event) for event in (whole if isinstance(whole, list) else [whole])]
        for line in lines:
            if self.feed_line(line):
                self.abandoned, self.failure = False, None
        for line in stderr.split("\n"):
            self.read_log(line)

    def use(self, key: str, tool: str, arguments: Any) -> None:
        """The model asked for a tool. Any text before that was not its answer."""
        self.text, self.cut_off = "", False
        arguments = arguments if isinstance(arguments, dict) else {}
        self.announce(key, tool, next((arguments[k] for k in _SUBJECTS if k in arguments), ""))
        if tool in self.file_tools:
            self.tracer.read(arguments.get(self.file_tools[tool]))
        elif tool in self.search_tools:
            folder, glob = self.search_tools[tool]
            self.tracer.search(arguments.get(folder), arguments.get(glob))
        elif tool not in self.blind_tools:
            self.tracer.anything()

    def announce(self, key: str, tool: str, subject: object) -> None:
        self._actions[key] = action = " ".join(f"{tool} {subject}"[:_LINE_LIMIT].split())
        self._on_activity(action)

    def deny(self, key: str, otherwise: str = "a tool") -> None:
        self._denied[key] = self._actions.get(key, otherwise[:_LINE_LIMIT])

    def abandon(self, failure: Failure) -> None:
        self.failure, self.abandoned = failure, True

    def spend(self, sent: int, cached: int, output: int, cost: float | None = None) -> None:
        """Add one model request. `sent` includes `cached`."""
        so_far = self.usage
        self.usage = Usage(
            (so_far.input_tokens or 0) + int(sent),
            (so_far.cached_tokens or 0) + int(cached),
            (so_far.output_tokens or 0) + int(output),
            # A CLI reports zero for a model that has no price in its list.
            (so_far.cost or 0) + float(cost) if cost else so_far.cost,
        )

    def reply(
        self, stdout: str, stderr: str, exit_code: int | None, ended: Failure | None = None
    ) -> Reply:
        """`ended` is why we stopped the call. A complete answer that came before that stands."""
        failure = self._verdict(stdout, stderr, exit_code, ended)
        return Reply(
            text="" if failure else self.text,
            failure=failure,
            usage=self.usage,
            trace=self.tracer.trace() if self.reports_tools else UNTRACED,
            denied=list(self._denied.values()),
            model=self.model if isinstance(self.model, str) else None,
            stdout=stdout,
            stderr=stderr,
        )

    def _verdict(
        self, stdout: str, stderr: str, exit_code: int | None, ended: Failure | None
    ) -> Failure | None:
        if ended and not (self.finished or self.abandoned):
            return ended
        if self.failure:
            return self.failure
        if self.cut_off and self.finished:
            return CUT_OFF
        if not self.finished or not isinstance(self.text, str) or (exit_code and not ended):
            # Events quote files and answers, so only other lines can be the CLI's complaint.
            lines = [
                line for line in stdout.split("\n") if not line.lstrip().startswith(("{", "["))
            ]
            said = "\n".join([*lines, stderr]).strip()[-MESSAGE_LIMIT // 2 :]
            how = f"with exit code {exit_code}" if exit_code else "without finishing its answer"
            return classify(f"the CLI ended {how}" + (f": {said}" if said else ""))
        if self._denied and not self.text.strip():
            return Failure("refused tool", "no answer after: " + "; ".join(self._denied.values()))
        return None
