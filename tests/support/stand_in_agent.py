"""A command agent for tests: `stand_in_agent.py FOLDER` logs each prompt there, and obeys it.

The prompt's lines are orders: `say TEXT`, `unique`, `read PATH`, `write PATH TEXT`,
`append PATH TEXT`, `await-lines PATH N`, `sleep SECONDS`, `exit N`, `complain TEXT`, and, for a
flag file in FOLDER: `touch FLAG`, `await FLAG`, `if FLAG ORDER`, `first FLAG ORDER`.
`repaired ORDER` holds once an answer came back.
"""

import json
import os
import pathlib
import sys
import time

folder, prompt = sys.argv[1], sys.stdin.read()
said = []


def wait_for(condition, what):
    # Longer than a test waits, or an agent that gives up would pass for one that was stopped.
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"{what} never came"
        time.sleep(0.01)


def claim(flag):
    """Create the flag. Of several agents that try at once, only one succeeds."""
    try:
        pathlib.Path(flag).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def obey(line):
    order, _, rest = line.partition(" ")
    first, _, others = rest.partition(" ")
    flag = f"{folder}/{first}"
    if order == "say":
        said.append(rest)
    elif order == "unique":
        said.append(os.urandom(6).hex())
    elif order == "read":
        with pathlib.Path(rest).open(encoding="utf-8") as file:
            said.append(file.read())
    elif order in ("write", "append"):
        with pathlib.Path(first).open(order[0], encoding="utf-8") as file:
            file.write(others + "\n")
    elif order == "sleep":
        time.sleep(float(rest))
    elif order == "exit":
        sys.exit(int(rest))
    elif order == "complain":
        sys.exit(rest)
    elif order == "touch":
        with pathlib.Path(flag).open("w", encoding="utf-8") as file:
            file.write(str(os.getpid()))
    elif order == "await":
        wait_for(pathlib.Path(flag).exists, first)
    elif order == "await-lines":
        wait_for(lambda: pathlib.Path(first).read_bytes().count(b"\n") >= int(others), rest)
    elif order == "if" and pathlib.Path(flag).exists():
        obey(others)
    elif order == "first" and claim(flag):
        obey(f"touch {first}")
        obey(others)
    elif order == "repaired" and "BAD" in prompt.partition(line)[2]:
        said.clear()
        obey(rest)


with pathlib.Path(f"{folder}/calls.jsonl").open("a", encoding="utf-8") as log:
    log.write(json.dumps(prompt) + "\n")
for line in prompt.splitlines():
    obey(line)
print("\n".join(said))
