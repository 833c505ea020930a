"""A stand-in agent whose children get away in each way that real ones do."""

import contextlib
import time

import psutil

MEMBERS = 6
SCRIPT = """
note='echo $$ >> pids; exec sleep 300'
sh -c "$note" &
setsid sh -c "trap '' TERM; $note" &
(setsid sh -c "$note" &)
setsid env -i sh -c "$note" &
(env -i sh -c "$note" &)
exec env -i sh -c "trap '' TERM; $note"
"""


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.01)


def living(pids):
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class Family:
    def __init__(self, folder):
        self.folder = folder
        # Only Linux has a setsid command.
        setsid = "setsid() { exec perl -MPOSIX -e 'setsid; exec @ARGV' -- \"$@\"; }"
        (folder / "family.sh").write_text(setsid + SCRIPT, encoding="utf-8")
        (folder / "pids").touch()
        self.argv = ["sh", str(folder / "family.sh")]

    def pids(self):
        return [int(pid) for pid in (self.folder / "pids").read_bytes().split()]

    def wait_until_started(self):
        wait_for(lambda: len(self.pids()) == MEMBERS)

    def alive(self):
        return living(self.pids())
