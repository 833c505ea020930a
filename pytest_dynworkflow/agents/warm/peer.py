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
from typing import IO, Literal

from pytest_dynworkflow.agents.cli.transcript import Event, parse_event
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT, end_process, start_process

How = Literal["exit", "timeout", "cancelled", "flood"]
Inbox = SimpleQueue[tuple[Event, bytes] | How]

_LOG_LINES = 200
_LOG_LINE_LIMIT = 4096
_METHOD_NOT_FOUND = -32601


class Peer:
    """Sorts what the child sends into inboxes by topic. No method blocks on a stuck child."""

    def __init__(
        self,
        argv: list[str],
        cwd: str,
        env: dict[str, str],
        topic: Callable[[Event], Hashable],
        *,
        headers: bool,
    ) -> None:
        """With `headers`, a Content-Length header frames each message; else it is one line."""
        self.process: subprocess.Popen[bytes] = start_process(argv, cwd=cwd, env=env)
        self.numbers = itertools.count(1)
        self._topic = topic
        self._headers = headers
        self._inboxes: dict[Hashable, Inbox] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=_LOG_LINES)
        self._logged = threading.Condition()
        self._silenced = False
        self._logger = threading.Thread(target=self._keep_log, daemon=True)
        self._logger.start()
        for job in (self._read, self._write):
            threading.Thread(target=job, daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._silenced and self.process.poll() is None

    def route(self, topic: Hashable, inbox: Inbox) -> None:
        self._inboxes[topic] = inbox
        if self._silenced:
            inbox.put("exit")

    def unroute(self, topic: Hashable) -> None:
        self._inboxes.pop(topic, None)

    def send(self, message: Event) -> None:
        # Encoding replaces lone surrogates, whose JSON escapes some CLIs cannot parse.
        data = json.dumps(message, ensure_ascii=False).encode("utf-8", "replace")
        framed = b"Content-Length: %d\r\n\r\n%b" % (len(data), data)
        self._outbox.put(framed if self._headers else data + b"\n")

    def log(self) -> str:
        """The latest lines of stderr."""
        if not self.alive:
            self._logger.join(1)
        return b"".join(self._log.copy()).decode("utf-8", "replace")

    def log_line(self, holding: str, seconds: float) -> str:
        """Wait for a line of stderr that holds a text. Empty if none comes."""

        def find() -> bytes:
            return next((line for line in self._log if holding.encode("utf-8") in line), b"")

        with self._logged:
            return self._logged.wait_for(find, seconds).decode("utf-8", "replace")

    def footprint(self) -> tuple[float, int]:
        """CPU seconds and resident bytes, with all its descendants."""
        import psutil

        seconds, size = 0.0, 0
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(self.process.pid)
            for process in (top, *top.children(recursive=True)):
                seconds += sum(process.cpu_times()[:2])
                size += process.memory_info().rss
        return seconds, size

    def end(self, grace: float | None = None) -> None:
        # stdin closes last, or a program with no warm mode would take our handshake for a prompt.
        end_process(self.process, grace)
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
        assert self.process.stdout
        try:
            with contextlib.suppress(OSError, ValueError), self.process.stdout as stream:
                for data in self._messages(stream):
                    if (message := parse_event(data)) is not None:
                        self._deliver(message, data)
        finally:
            self._silenced = True
            for inbox in list(self._inboxes.values()):
                inbox.put("exit")

    def _deliver(self, message: Event, data: bytes) -> None:
        if "method" in message and "id" in message:  # a question for a person
            error = {"code": _METHOD_NOT_FOUND, "message": "nobody is here to answer"}
            self.send({"jsonrpc": "2.0", "id": message["id"], "error": error})
        elif inbox := self._inboxes.get(self._topic(message)):
            inbox.put((message, data))

    def _write(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError), self.process.stdin as stream:
            while data := self._outbox.get():
                stream.write(data)
                stream.flush()

    def _keep_log(self) -> None:
        assert self.process.stderr
        with contextlib.suppress(OSError, ValueError), self.process.stderr as stream:
            while line := stream.readline(_LOG_LINE_LIMIT):
                with self._logged:
                    self._log.append(line)
                    self._logged.notify_all()
