"""Keep long-lived processes, and lend them to calls."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.agents.cli.call import Call
from pytest_dynworkflow.agents.cli.failures import refuses_schema
from pytest_dynworkflow.agents.cli.transcript import MALFORMED
from pytest_dynworkflow.agents.warm.channel import Channel, Ended, Refused
from pytest_dynworkflow.agents.warm.mode import Unavailable, WarmMode
from pytest_dynworkflow.agents.warm.peer import Peer

# A CLI that is still starting uses CPU, so a busy machine does not make the handshake fail.
SILENCE_SECONDS = 3.0
HANDSHAKE_SECONDS = 30.0
_BUSY_CPU_SECONDS = 0.05

IDLE_SECONDS = 120.0
SPARE_PROCESSES = 2
"""Idle processes that are kept beyond the most calls that were ever in flight."""
WEIGH_EVERY = 50
GROWTH_LIMIT = 256 << 20
# An idle CLI exits in 30 ms, unless it is backing off from a lock to save its statistics.
_IDLE_GRACE_SECONDS = 0.2


@dataclass(eq=False)
class _Member:
    key: Hashable
    peer: Peer
    lendable: bool = False
    """False before the handshake, and once it is to end with the calls that it has."""
    users: int = 1
    calls: int = 0
    first_size: int = 0
    idle_since: float = 0.0


class Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        self._members: list[_Member] = []
        self._peak = 0
        self._proven: set[str] = set()
        self._failed: dict[Hashable, str] = {}
        """Why there is no warm mode for a binary, or for one way of starting it."""

    @contextlib.contextmanager
    def channel(self, call: Call, mode: WarmMode) -> Iterator[Channel]:
        """Raises Unavailable, or Ended if the call is cancelled before it has a process."""
        member = self._lease(call, mode)
        channel = Channel(member.peer, call.request.timeout)
        try:
            if not mode.shared:
                channel.listen(None)
            with call.cancel.on_set(channel.cancel):
                yield channel
        finally:
            channel.close()
            self._release(member, reusable=channel.clean)

    def close(self) -> None:
        with self._lock:
            members, self._members = self._members, []
        _end(members)

    def _lease(self, call: Call, mode: WarmMode) -> _Member:
        if call.cancel.is_set():
            raise Ended("cancelled")
        # A folder that was removed and made again is another folder to a process that sits in it.
        folder = mode.cwd, Path(mode.cwd).stat().st_ino
        key = call.binary, tuple(mode.arguments), folder, frozenset(mode.env.items())
        if member := self._reuse(key, call, mode):
            return member
        if mode.shared or call.binary not in self._proven:
            with self._turn_to_start(call):
                if mode.shared or call.binary not in self._proven:
                    return self._reuse(key, call, mode) or self._start(key, call, mode)
        return self._reuse(key, call, mode) or self._start(key, call, mode)

    @contextlib.contextmanager
    def _turn_to_start(self, call: Call) -> Iterator[None]:
        while not self._starting.acquire(timeout=0.1):
            if call.cancel.is_set():
                raise Ended("cancelled")
        try:
            yield
        finally:
            self._starting.release()

    def _reuse(self, key: Hashable, call: Call, mode: WarmMode) -> _Member | None:
        if reason := self._failed.get(call.binary) or self._failed.get(key):
            raise Unavailable(reason)
        if call.request.shell:
            return None
        with self._lock:
            for member in self._members:
                free = member.lendable and (mode.shared or not member.users)
                if free and member.key == key and member.peer.alive:
                    member.users += 1
                    return member
        return None

    def _start(self, key: Hashable, call: Call, mode: WarmMode) -> _Member:
        argv = [call.binary, *mode.arguments]
        peer = Peer(argv, mode.cwd, mode.env, mode.topic, headers=mode.headers)
        member = _Member(key, peer)
        with self._lock:
            self._members.append(member)
            self._peak = max(self._peak, sum(other.users > 0 for other in self._members))
        try:
            self._greet(member, call, mode)
        except BaseException:
            self._release(member, reusable=False)
            raise
        self._proven.add(call.binary)
        # What a command leaves running ends only with the process, so that is never lent again.
        member.lendable = not call.request.shell
        return member

    def _greet(self, member: _Member, call: Call, mode: WarmMode) -> None:
        channel = Channel(member.peer, HANDSHAKE_SECONDS)
        channel.patience = _while_busy(member.peer)
        channel.listen(None)
        try:
            with call.cancel.on_set(channel.cancel):
                return mode.greet(channel)
        except (Refused, *MALFORMED) as refusal:
            said = str(refusal)
        except Ended as end:
            if end.how == "cancelled":
                raise
            said = member.peer.log().strip()[-300:] if end.how == "exit" else ""
        finally:
            channel.close()
        reason = "the handshake of its long-lived mode failed: " + " ".join(
            (said or "no answer").split()
        )
        only_this_way = call.binary in self._proven or refuses_schema(said)
        self._failed[member.key if only_this_way else call.binary] = reason
        raise Unavailable(reason)

    def _release(self, member: _Member, *, reusable: bool) -> None:
        with self._lock:
            member.calls += 1
            weigh = reusable and member.calls % WEIGH_EVERY == 0
        if weigh:
            size = member.peer.footprint()[1]
            member.first_size = member.first_size or size
            reusable = size - member.first_size < GROWTH_LIMIT
        with self._lock:
            member.users -= 1
            member.lendable &= reusable
            member.idle_since = now = time.monotonic()
            idle = sorted((m for m in self._members if not m.users), key=lambda m: -m.idle_since)
            usable = [m for m in idle if m.lendable and now - m.idle_since < IDLE_SECONDS]
            kept = usable[: self._peak + SPARE_PROCESSES]
            surplus = [m for m in idle if m not in kept]
            for gone in surplus:
                self._members.remove(gone)
        _end(surplus)


def _while_busy(peer: Peer) -> Callable[[], bool]:
    used, since = -math.inf, time.monotonic()

    def busy() -> bool:
        nonlocal used, since
        if (now := peer.footprint()[0]) - used > _BUSY_CPU_SECONDS:
            used, since = now, time.monotonic()
        return time.monotonic() - since < SILENCE_SECONDS

    return busy


def _end(members: list[_Member]) -> None:
    """Side by side, because each may take a second to save its settings."""
    graces = [_IDLE_GRACE_SECONDS if m.lendable and not m.users else None for m in members]
    threads = [
        threading.Thread(target=member.peer.end, args=(grace,))
        for member, grace in zip(members, graces, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
