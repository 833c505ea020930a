"""A process that waits for its owner to die, and then ends all that the owner's run started."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

# It imports next to nothing until the pipe closes. Its settings are in the environment, so that
# `pkill -f pytest` does not match it. The second sweep meets a child that was just being started.
_PROGRAM = """\
import os, sys, time
os.read(0, 1)
package, *sys.path[len(sys.path):] = os.environ["WATCHDOG_PATH"].split(os.pathsep)
name = os.path.basename(package)
sys.modules[name] = type(sys)(name)
sys.modules[name].__path__ = [package]
parts = __import__(name + ".processes", fromlist=["ledger", "sweep"])
run = os.environ["WATCHDOG_RUN"]
for pause in (0.3, 0):
    parts.sweep.sweep(run, parts.ledger.in_flight(1, run))
    time.sleep(pause)
"""

if sys.platform == "win32":
    # Out of reach of the console's Ctrl-C.
    DETACHED = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
else:
    DETACHED = 0


def start_watchdog(run: str, lifeline: int, ledger: int) -> subprocess.Popen[bytes]:
    """`lifeline` is the reading end of a pipe whose other end only the owner holds."""
    package = Path(__file__).absolute().parents[1]
    path = [str(package), *(str(Path(folder).absolute()) for folder in sys.path)]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _PROGRAM],
        stdin=lifeline,
        stdout=ledger,
        stderr=subprocess.DEVNULL,
        cwd=package.anchor,
        env={**os.environ, "WATCHDOG_PATH": os.pathsep.join(path), "WATCHDOG_RUN": f"{run}/"},
        start_new_session=True,
        creationflags=DETACHED,
    )
