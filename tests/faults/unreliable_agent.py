"""The fault harness's agent: `unreliable_agent.py FOLDER` counts or appends lines.

It first takes one file from FOLDER/mischief, if there is any, and misbehaves as that is named.
"""

import os
import sys
import time

folder, prompt = sys.argv[1], sys.stdin.read()
order = next(line for line in prompt.splitlines() if line.startswith(("count ", "append ")))
verb, path, *words = order.split()


def log(line):
    descriptor = os.open(f"{folder}/log", os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, f"{line}\n".encode())


def take_mischief():
    for name in sorted(os.listdir(f"{folder}/mischief")):  # noqa: PTH208 (pathlib loads slowly)
        try:
            os.unlink(f"{folder}/mischief/{name}")  # noqa: PTH108
        except FileNotFoundError:
            continue
        return name.partition(" ")[2]
    return ""


def work():
    """Appends are not idempotent, so an edit that lands twice shows in the tree."""
    with open(path, "a+" if verb == "append" else "r", encoding="utf-8") as file:  # noqa: PTH123
        if verb == "append":
            file.write(" ".join(words) + "\n")
        file.seek(0)
        return '{"lines": %d}' % len(file.readlines())  # noqa: UP031


log(f"asked {order}")
if mischief := take_mischief():
    log(f"mischief {mischief}")
if mischief == "agent hangs":
    work()
    if not os.fork():
        os.setsid()
    time.sleep(600)
elif mischief == "agent floods":
    while True:
        os.write(1, b"\0\xff" * 32768)
elif mischief == "agent prints garbage":
    os.write(1, b'\x1b[2J\xfe{"lines": [\0')
elif mischief == "agent fails with exit code 0":
    print("Error: something went wrong", file=sys.stderr)
elif mischief == "agent succeeds with exit code 1":
    print(work())
    sys.exit(1)
elif mischief == "agent killed":
    work()
    os.kill(os.getpid(), 9)
else:
    print(work())
