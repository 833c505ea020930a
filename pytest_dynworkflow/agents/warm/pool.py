"""Keep long-lived processes, and lend them to calls."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.agents.cli.call import CliCall
from pytest_dynworkflow.agents.cli.failures import refuses_schema
from pytest_dynworkflow.agents.cli.transcript import MALFORMED
from pytest_dynworkflow.agents.warm.channel import RequestRefused, WaitEnded, WarmChannel
from pytest_dynworkflow.agents.warm.mode import WarmMode, WarmModeUnavailable
from pytest_dynworkflow.agents.warm.process import WarmProcess

# A CLI that is still starting uses CPU, so a busy machine does not make the handshake fail.
SILENCE_SECONDS = 3.0
HANDSHAKE_SECONDS = 30.0
_BUSY_CPU_SECONDS = 0.05

IDLE_SECONDS = 120.0
SPARE_PROCESSES = 2
"""Idle processes that are kept beyond the most calls that were ever in flight."""
MEASURE_EVERY = 50
"""Calls of one process between two measurements of its memory."""
GROWTH_LIMIT = 256 << 20
"""Bytes by which a process may grow before it is replaced."""
# An idle CLI exits in 30 ms, unless it is backing off from a lock to save its statistics.
_IDLE_GRACE_SECONDS = 0.2


@dataclass(eq=False)
class _PooledProcess:
    """A warm process, with what the pool knows about its use."""

    key: Hashable
    """How it was started. Only calls with an equal key can use it."""
    process: WarmProcess
    lendable: bool = False
    """False before the handshake, and once it is to end with the calls that it has."""
    users: int = 1
    calls: int = 0
    first_size: int | None = None
    """Its resident bytes at the first measurement."""
    idle_since: float = 0.0


class WarmPool:
    """The warm processes of one preset. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        """Held to start a shared process, or the first of a binary, so that only one starts."""
        self._members: list[_PooledProcess] = []
        self._peak = 0
        """The most processes that were ever in use at once."""
        self._proven: set[str] = set()
        """The binaries that have passed a handshake."""
        self._failed: dict[Hashable, str] = {}
        """Why there is no warm mode for a binary, or for one way of starting it."""

    @contextlib.contextmanager
    def channel(self, call: CliCall, mode: WarmMode) -> Iterator[WarmChannel]:
        """Lend a process to the call.

        Raises WarmModeUnavailable, or WaitEnded if the call is cancelled before it has one.
        """
        member = self._lease(call, mode)
        channel = WarmChannel(member.process, call.request.timeout)
        try:
            if not mode.shared:
                channel.listen(None)
            with call.cancel.on_set(channel.cancel):
                yield channel
        finally:
            channel.close()
            self._release(member, reusable=channel.clean)

    def close(self) -> None:
        """End every process."""
        with self._lock:
            members = self._members
            self._members = []
        _end(members)

    def _lease(self, call: CliCall, mode: WarmMode) -> _PooledProcess:
        if call.cancel.is_set():
            raise WaitEnded("cancelled")
        # A folder that was removed and made again is another folder to a process that sits in it.
        folder = mode.cwd, Path(mode.cwd).stat().st_ino
        key = call.binary, tuple(mode.arguments), folder, frozenset(mode.env.items())
        if member := self._lease_running(key, call, mode):
            return member
        if self._starts_one_at_a_time(call, mode):
            with self._turn_to_start(call):
                # The call before this one may have proven the binary meanwhile.
                if self._starts_one_at_a_time(call, mode):
                    return self._lease_running(key, call, mode) or self._start(key, call, mode)
        return self._lease_running(key, call, mode) or self._start(key, call, mode)

    def _starts_one_at_a_time(self, call: CliCall, mode: WarmMode) -> bool:
        return mode.shared or call.binary not in self._proven

    @contextlib.contextmanager
    def _turn_to_start(self, call: CliCall) -> Iterator[None]:
        while not self._starting.acquire(timeout=0.1):
            if call.cancel.is_set():
                raise WaitEnded("cancelled")
        try:
            yield
        finally:
            self._starting.release()

    def _lease_running(self, key: Hashable, call: CliCall, mode: WarmMode) -> _PooledProcess | None:
        if reason := self._failed.get(call.binary) or self._failed.get(key):
            raise WarmModeUnavailable(reason)
        if call.request.shell:
            return None
        with self._lock:
            for member in self._members:
                free = member.lendable and (mode.shared or not member.users)
                if free and member.key == key and member.process.alive:
                    member.users += 1
                    return member
        return None

    def _start(self, key: Hashable, call: CliCall, mode: WarmMode) -> _PooledProcess:
        argv = [call.binary, *mode.arguments]
        process = WarmProcess(argv, mode.cwd, mode.env, mode.topic, headers=mode.headers)
        member = _PooledProcess(key, process)
        with self._lock:
            self._members.append(member)
            self._peak = max(self._peak, sum(other.users > 0 for other in self._members))
        try:
            self._handshake(member, call, mode)
        except BaseException:
            self._release(member, reusable=False)
            raise
        self._proven.add(call.binary)
        # What a command leaves running ends only with the process, so that is never lent again.
        member.lendable = not call.request.shell
        return member

    def _handshake(self, member: _PooledProcess, call: CliCall, mode: WarmMode) -> None:
        channel = WarmChannel(member.process, HANDSHAKE_SECONDS)
        channel.keep_waiting = _StartUpWatch(member.process).poll
        channel.listen(None)
        try:
            with call.cancel.on_set(channel.cancel):
                return mode.handshake(channel)
        except (RequestRefused, *MALFORMED) as refusal:
            said = str(refusal)
        except WaitEnded as end:
            if end.reason == "cancelled":
                raise
            said = ""
            if end.reason == "exit":
                said = member.process.log().strip()[-300:]
        finally:
            channel.close()
        detail = " ".join((said or "no answer").split())
        reason = f"the handshake of its long-lived mode failed: {detail}"
        if call.binary in self._proven or refuses_schema(said):
            self._failed[member.key] = reason  # only this way of starting it fails
        else:
            self._failed[call.binary] = reason
        raise WarmModeUnavailable(reason)

    def _release(self, member: _PooledProcess, *, reusable: bool) -> None:
        """Take a process back from a call, and end the idle ones that are not worth keeping."""
        with self._lock:
            member.calls += 1
            measure = reusable and member.calls % MEASURE_EVERY == 0
        if measure:
            size = member.process.footprint().resident_bytes
            if not member.first_size:
                member.first_size = size
            reusable = size - member.first_size < GROWTH_LIMIT
        with self._lock:
            member.users -= 1
            member.lendable &= reusable
            member.idle_since = time.monotonic()
            surplus = self._surplus(member.idle_since)
            for gone in surplus:
                self._members.remove(gone)
        _end(surplus)

    def _surplus(self, now: float) -> list[_PooledProcess]:
        """Return the idle processes that are spent, idle for too long, or more than is needed."""
        idle = [each for each in self._members if not each.users]
        idle.sort(key=lambda each: each.idle_since, reverse=True)
        usable = [each for each in idle if each.lendable and now - each.idle_since < IDLE_SECONDS]
        kept = usable[: self._peak + SPARE_PROCESSES]
        return [each for each in idle if each not in kept]


class _StartUpWatch:
    """Tells a CLI that is slow to start from one that will never answer, by its use of CPU."""

    def __init__(self, process: WarmProcess) -> None:
        self._process = process
        self._cpu_seconds = -math.inf
        self._busy_at = time.monotonic()

    def poll(self) -> bool:
        """Measure the process. Return whether it was busy within the last SILENCE_SECONDS."""
        cpu_seconds = self._process.footprint().cpu_seconds
        if cpu_seconds - self._cpu_seconds > _BUSY_CPU_SECONDS:
            self._cpu_seconds = cpu_seconds
            self._busy_at = time.monotonic()
        return time.monotonic() - self._busy_at < SILENCE_SECONDS


def _end(members: list[_PooledProcess]) -> None:
    """End processes side by side, because each may take a second to save its settings."""
    threads = []
    for member in members:
        grace = None
        if member.lendable and not member.users:
            grace = _IDLE_GRACE_SECONDS
        thread = threading.Thread(target=member.process.end, args=(grace,))
        thread.start()
        threads.append(thread)
    for thread in threads:
        thread.join()
