"""Take a CLI's output through a file, for those that exit before a pipe has drained."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path

from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT

_LOOK_SECONDS = 0.2


class Spool:
    """While in use as a context manager, it hands on each line that arrives in the file."""

    def __init__(self, path: Path, on_line: Callable[[bytes], object]) -> None:
        self.data = bytearray()
        self.stop = Cancel()
        """For the process. It is set here once the file is too large."""
        self._path = path
        self._on_line = on_line
        self._over = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)

    @property
    def flooded(self) -> bool:
        return len(self.data) > OUTPUT_LIMIT

    def redirect(self, argv: list[str]) -> list[str]:
        return ["/bin/sh", "-c", 'exec "$@" >>"$0"', str(self._path), *argv]

    def __enter__(self) -> Spool:
        self._path.touch()
        self._follower.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._over.set()
        self._follower.join()

    def _follow(self) -> None:
        rest, last = b"", False
        with self._path.open("rb") as file:
            while not last:
                last = self._over.wait(_LOOK_SECONDS)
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
