"""A long-lived child that exchanges JSON messages over its pipes."""

from __future__ import annotations

import contextlib
import itertools
import json
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from queue import SimpleQueue
from typing import IO, Literal, NamedTuple

from pytest_dynworkflow.agents.cli.transcript import CliEvent, parse_event
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT, end_process, start_process

WaitEndReason = Literal["exit", "timeout", "cancelled", "flood"]
MessageQueue = SimpleQueue[tuple[CliEvent, bytes] | WaitEndReason]
"""What arrives for one call: each message with its bytes, or why no more will come."""

_LOG_LINES = 200
_LOG_LINE_LIMIT = 4096
_METHOD_NOT_FOUND = -32601


class Footprint(NamedTuple):
    """What a process and all its descendants use."""

    cpu_seconds: float
    resident_bytes: int


class WarmProcess:
    """A running CLI, whose messages are sorted into queues by topic.

    Three threads serve its pipes, so no method blocks on a stuck child.
    """

    def __init__(
        self,
        argv: list[str],
        cwd: str,
        env: dict[str, str],
        topic: Callable[[CliEvent], Hashable],
        *,
        headers: bool,
    ) -> None:
        """With `headers`, a Content-Length header frames each message; else it is one line."""
        self._child: subprocess.Popen[bytes] = start_process(argv, cwd=cwd, env=env)
        self.request_ids = itertools.count(1)
        self._topic = topic
        self._headers = headers
        self._queues: dict[Hashable, MessageQueue] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=_LOG_LINES)
        self.lines_logged = 0
        self._logged = threading.Condition()
        self._stdout_closed = False
        self._logger = threading.Thread(target=self._keep_log, daemon=True)
        self._logger.start()
        for job in (self._read, self._write):
            threading.Thread(target=job, daemon=True).start()

    @property
    def alive(self) -> bool:
        """Whether the process runs and can still send messages."""
        return not self._stdout_closed and self._child.poll() is None

    def route(self, topic: Hashable, queue: MessageQueue) -> None:
        """Put the messages of this topic in `queue` from now on."""
        self._queues[topic] = queue
        if self._stdout_closed:
            queue.put("exit")

    def unroute(self, topic: Hashable) -> None:
        """Drop the messages of this topic from now on."""
        self._queues.pop(topic, None)

    def send(self, message: CliEvent) -> None:
        """Queue a message for the process's stdin."""
        # Encoding replaces lone surrogates, whose JSON escapes some CLIs cannot parse.
        data = READABLE.encode(json.dumps(message, ensure_ascii=False))
        if self._headers:
            self._outbox.put(b"Content-Length: %d\r\n\r\n%b" % (len(data), data))
        else:
            self._outbox.put(data + b"\n")

    def log(self) -> str:
        """Return the latest lines of stderr."""
        if not self.alive:
            self._logger.join(1)
        return READABLE.decode(b"".join(self._log.copy()))

    def log_since(self, lines_logged: int) -> str | None:
        """Return the lines of stderr after that many, or None if some are no longer kept."""
        with self._logged:
            start = len(self._log) - (self.lines_logged - lines_logged)
            if start < 0:
                return None
            return READABLE.decode(b"".join(list(self._log)[start:]))

    def log_line(self, holding: str, seconds: float) -> str:
        """Wait for a line of stderr that holds a text. Empty if none comes."""
        wanted = READABLE.encode(holding)

        def find() -> bytes:
            return next((line for line in self._log if wanted in line), b"")

        with self._logged:
            return READABLE.decode(self._logged.wait_for(find, seconds))

    def footprint(self) -> Footprint:
        """Measure the process, with all its descendants."""
        import psutil

        seconds = 0.0
        size = 0
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(self._child.pid)
            for process in (top, *top.children(recursive=True)):
                times = process.cpu_times()
                seconds += times.user + times.system
                size += process.memory_info().rss
        return Footprint(seconds, size)

    def end(self, grace: float | None = None) -> None:
        """End the process and all that it started."""
        # stdin closes last, or a program with no warm mode would take our handshake for a prompt.
        end_process(self._child, grace)
        self._outbox.put(None)

    def _messages(self, stream: IO[bytes]) -> Iterator[bytes]:
        while 0 < len(line := stream.readline(OUTPUT_LIMIT)) < OUTPUT_LIMIT:
            if not self._headers:
                yield line
            elif line.lower().startswith(b"content-length:"):
                while stream.readline().strip():
                    pass
                yield stream.read(min(int(line.partition(b":")[2]), OUTPUT_LIMIT)) + b"\n"

    def _read(self) -> None:
        assert self._child.stdout
        try:
            with contextlib.suppress(OSError, ValueError), self._child.stdout as stream:
                for data in self._messages(stream):
                    if (message := parse_event(data)) is not None:
                        self._deliver(message, data)
        finally:
            self._stdout_closed = True
            for queue in list(self._queues.values()):
                queue.put("exit")

    def _deliver(self, message: CliEvent, data: bytes) -> None:
        if "method" in message and "id" in message:  # a question for a person
            error = {"code": _METHOD_NOT_FOUND, "message": "nobody is here to answer"}
            self.send({"jsonrpc": "2.0", "id": message["id"], "error": error})
        elif queue := self._queues.get(self._topic(message)):
            queue.put((message, data))

    def _write(self) -> None:
        assert self._child.stdin
        with contextlib.suppress(OSError, ValueError), self._child.stdin as stream:
            while data := self._outbox.get():
                stream.write(data)
                stream.flush()

    def _keep_log(self) -> None:
        assert self._child.stderr
        with contextlib.suppress(OSError, ValueError), self._child.stderr as stream:
            while line := stream.readline(_LOG_LINE_LIMIT):
                with self._logged:
                    self._log.append(line)
                    self.lines_logged += 1
                    self._logged.notify_all()
