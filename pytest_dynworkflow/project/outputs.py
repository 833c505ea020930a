"""Files that pytest's own output goes to, as in `pytest > log.txt` or `pytest | tee log.txt`."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path


def redirected_files() -> list[Path]:
    if sys.platform == "win32":
        return []
    import fcntl

    import psutil

    found = []
    # Capture has moved the real stdout and stderr to descriptors that only pytest knows.
    with suppress(psutil.Error):
        for file in psutil.Process().open_files():
            with suppress(OSError):
                if fcntl.fcntl(file.fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
                    found.append(Path(file.path))
    # A shell puts all the commands of a pipeline in one process group.
    group = os.getpgrp()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid != os.getpid() and os.getpgid(pid) == group:
                process = psutil.Process(pid)
                is_tee = process.name() == "tee"
                found += [
                    Path(file.path)
                    for file in process.open_files()
                    if file.fd in (1, 2) or (is_tee and file.fd > 2)
                ]
    return found
