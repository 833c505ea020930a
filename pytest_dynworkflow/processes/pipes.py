"""Feed a process and read it until it exits, which may be long before its pipes close."""

from __future__ import annotations

import contextlib
import os
import queue
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from typing import IO

STDOUT = 0
STDERR = 1
Chunks = Generator[tuple[int, bytes], None, None]
"""Pairs of a stream and its next bytes. An empty chunk each tick lets the reader time out."""

TICK_SECONDS = 0.1
# For the last bytes of a helper such as `tee`, which outlives the process by a moment.
LINGER_SECONDS = 0.1
_CHUNK = 65536
# No pipe holds more than this many chunks, so whatever comes later is a leftover's.
_CHUNKS_IN_A_PIPE = 16
# What else the selector waits for.
_STDIN = -1
_EXIT = -2
# Unlike epoll and kqueue, poll needs no descriptor of its own.
_PipeSelector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def polled_chunks(process: subprocess.Popen[bytes], stdin: bytes) -> Chunks:
    """Write `stdin` and yield the output, all in the calling thread."""
    assert process.stdin and process.stdout and process.stderr
    with _PipeSelector() as selector, contextlib.ExitStack() as cleanup:
        selector.register(process.stdout.fileno(), selectors.EVENT_READ, STDOUT)
        selector.register(process.stderr.fileno(), selectors.EVENT_READ, STDERR)
        os.set_blocking(process.stdin.fileno(), False)
        unsent = _send(process.stdin, memoryview(stdin))
        if unsent:
            selector.register(process.stdin.fileno(), selectors.EVENT_WRITE, _STDIN)
        if sys.platform == "linux":
            # Old kernels, some builds and some sandboxes lack it, and the tick serves instead.
            with contextlib.suppress(OSError, AttributeError):
                exit_event = os.pidfd_open(process.pid)
                cleanup.callback(os.close, exit_event)
                selector.register(exit_event, selectors.EVENT_READ, _EXIT)
        linger_until = None
        reads_left = _CHUNKS_IN_A_PIPE
        while selector.get_map() and reads_left:
            if linger_until is None and process.poll() is not None:
                linger_until = time.monotonic() + LINGER_SECONDS
            wait = TICK_SECONDS
            if linger_until is not None:
                wait = linger_until - time.monotonic()
            ready = selector.select(wait)
            if wait <= 0:
                # Time is up, so take only what is in the pipes already.
                if not ready:
                    break
                reads_left -= 1
            for key, _ in ready:
                if key.data == _STDIN:
                    unsent = _send(process.stdin, unsent)
                    if not unsent:
                        selector.unregister(key.fd)
                elif key.data == _EXIT:
                    selector.unregister(key.fd)
                elif chunk := os.read(key.fd, _CHUNK):
                    yield key.data, chunk
                else:
                    selector.unregister(key.fd)
            if linger_until is None:
                yield STDOUT, b""
    yield from _until_exit(process)


def _send(pipe: IO[bytes], unsent: memoryview) -> memoryview:
    """Write what the pipe takes and return the rest. Close the pipe once nothing is left."""
    try:
        unsent = unsent[os.write(pipe.fileno(), unsent) :]
    except BlockingIOError:
        pass
    except BrokenPipeError:
        unsent = unsent[:0]
    if not unsent:
        pipe.close()
    return unsent


def _until_exit(process: subprocess.Popen[bytes]) -> Chunks:
    while process.poll() is None:
        yield STDOUT, b""
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(TICK_SECONDS)


def threaded_chunks(process: subprocess.Popen[bytes], stdin: bytes) -> Chunks:
    """Write `stdin` and yield the output with a thread per pipe, as Windows cannot poll them."""
    arrived: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
    wanted = True

    def write(pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            unsent = memoryview(stdin)
            while unsent:
                unsent = unsent[os.write(pipe.fileno(), unsent) :]

    def read(pipe: IO[bytes], stream: int) -> None:
        with contextlib.suppress(OSError), pipe:
            while wanted and (chunk := os.read(pipe.fileno(), _CHUNK)):
                arrived.put((stream, chunk))
        arrived.put((stream, b""))

    threading.Thread(target=write, args=(process.stdin,), daemon=True).start()
    threading.Thread(target=read, args=(process.stdout, STDOUT), daemon=True).start()
    threading.Thread(target=read, args=(process.stderr, STDERR), daemon=True).start()
    # Each thread closes its own pipe, so the caller must not.
    process.stdin = process.stdout = process.stderr = None
    open_pipes = 2
    try:
        while open_pipes:
            exited = process.poll() is not None
            try:
                stream, chunk = arrived.get(timeout=LINGER_SECONDS if exited else TICK_SECONDS)
            except queue.Empty:
                if exited:
                    return
                yield STDOUT, b""
                continue
            if not chunk:
                open_pipes -= 1
            yield stream, chunk
        yield from _until_exit(process)
    finally:
        wanted = False


chunks = threaded_chunks if sys.platform == "win32" else polled_chunks
