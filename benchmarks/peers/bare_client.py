"""The limit: a CLI's long-lived protocol and nothing else. bare_client.py SETUP.json CALLS WIDTH"""

import itertools
import json
import queue
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

setup, calls, width = json.loads(Path(sys.argv[1]).read_bytes()), *map(int, sys.argv[2:])
cli = setup["cli"]


class Server:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(setup["argv"], env=setup["env"], **pipes)
        self.inboxes = defaultdict(queue.SimpleQueue)
        self.numbers = itertools.count(1)
        self.lock = threading.Lock()

    def messages(self):
        for line in self.process.stdout:
            if cli != "copilot":
                yield json.loads(line)
            elif line.startswith(b"Content-Length"):
                self.process.stdout.readline()
                yield json.loads(self.process.stdout.read(int(line.split()[1])))

    def send(self, message):
        data = json.dumps(message).encode()
        frame = b"Content-Length: %d\r\n\r\n%b" % (len(data), data)
        with self.lock:
            self.process.stdin.write(frame if cli == "copilot" else data + b"\n")
            self.process.stdin.flush()

    def inbox(self, topic):
        with self.lock:
            return self.inboxes[topic]

    def route(self):
        for message in self.messages():
            params = message.get("params") or {}
            topic = params.get("threadId") or params.get("sessionId") or message.get("id")
            self.inbox(topic).put(message)

    def ask(self, method, **params):
        number = next(self.numbers)
        self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return self.inbox(number).get()["result"]

    def events(self, topic):
        return iter(self.inbox(topic).get, None)


def claude(server, prompt):
    for text, extra in ((prompt, {"client_composed": True}), ("/clear", {})):
        server.send({"type": "user", "message": {"role": "user", "content": text}, **extra})
        assert not next(m for m in server.messages() if m["type"] == "result")["is_error"]


def pi(server, prompt):
    server.send({"type": "prompt", "message": prompt})
    next(m for m in server.messages() if m["type"] == "agent_settled")
    server.send({"type": "new_session"})
    next(m for m in server.messages() if m.get("command") == "new_session")


def codex(server, prompt):
    thread = server.ask("thread/start", **setup["session"])["thread"]["id"]
    server.ask("turn/start", threadId=thread, input=[{"type": "text", "text": prompt}])
    next(m for m in server.events(thread) if m["method"] == "turn/completed")
    server.ask("thread/unsubscribe", threadId=thread)


def copilot(server, prompt):
    session = server.ask("session.create", **setup["session"])["sessionId"]
    server.ask("session.send", sessionId=session, prompt=prompt)
    events = (m["params"].get("event", {}) for m in server.events(session))
    next(event for event in events if event.get("type") == "session.idle")
    server.ask("session.delete", sessionId=session)


shared = cli in ("codex", "copilot")
servers = [Server()] * width if shared else [Server() for _ in range(width)]
if shared:
    threading.Thread(target=servers[0].route, daemon=True).start()
if cli == "codex":
    servers[0].ask("initialize", clientInfo={"name": "bare", "version": "1"})
    servers[0].send({"method": "initialized"})
numbers = iter(range(calls))


def work(server):
    for number in numbers:
        globals()[cli](server, f"Review src/{number}.txt")


with ThreadPoolExecutor(width) as pool:
    list(pool.map(work, servers))
for server in servers:
    server.process.kill()
