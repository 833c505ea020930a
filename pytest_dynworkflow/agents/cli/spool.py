"""Take a CLI's output through a file, for those that exit before a pipe has drained."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path

from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT

_POLL_SECONDS = 0.2


class Spool:
    """A file that takes a process's output. Inside `with`, each new line goes to `on_line`."""

    def __init__(self, path: Path, on_line: Callable[[bytes], object]) -> None:
        self.data = bytearray()
        self.stop = Cancel()
        """Ends the process. The spool sets it once the file is too large."""
        self._path = path
        self._on_line = on_line
        self._closing = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)

    @property
    def flooded(self) -> bool:
        """Whether the process printed more than can be kept."""
        return len(self.data) > OUTPUT_LIMIT

    def redirect(self, argv: list[str]) -> list[str]:
        """Return a command that runs `argv` with its stdout going to the file."""
        return ["/bin/sh", "-c", 'exec "$@" >>"$0"', str(self._path), *argv]

    def __enter__(self) -> Spool:
        self._path.touch()
        self._follower.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing.set()
        self._follower.join()

    def _follow(self) -> None:
        rest = b""
        last = False
        with self._path.open("rb") as file:
            while not last:
                last = self._closing.wait(_POLL_SECONDS)
                chunk = file.read(OUTPUT_LIMIT + 1 - len(self.data))
                self.data += chunk
                if self.flooded:
                    self.stop.set()
                    return
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._on_line(line)
        if rest:
            self._on_line(rest)
