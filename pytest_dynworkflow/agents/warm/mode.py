"""What the pool needs to know about one CLI's long-lived mode.

The makers' SDKs are not used: they wrap these same pipes, but start the process themselves, outside
our guard, and each brings an event loop or a second copy of the CLI.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from pytest_dynworkflow.agents.cli.call import Call
from pytest_dynworkflow.agents.cli.transcript import Event
from pytest_dynworkflow.agents.warm.channel import Channel


class Unavailable(Exception):
    """No warm process can serve this call. No prompt was sent. The message says why."""


@dataclass(frozen=True)
class WarmMode(ABC):
    """How to start a process and talk to it. Calls with equal fields can use the same one."""

    arguments: list[str]
    cwd: str
    env: dict[str, str]

    shared: ClassVar[bool] = False
    """One process serves calls side by side."""
    headers: ClassVar[bool] = False

    @staticmethod
    def topic(message: Event) -> Hashable:
        """Whom a message is for. A process that serves calls in turn has only the topic None."""
        return None

    @abstractmethod
    def greet(self, channel: Channel) -> None:
        """Check that a new process speaks the protocol, without sending a prompt."""

    @abstractmethod
    def converse(self, channel: Channel, call: Call) -> None:
        """Feed the call's transcript to its end, then clean up. Raises Ended or Unavailable."""


def rpc_topic(message: Event, key: str) -> Hashable:
    """The number of the request that a JSON-RPC message answers, or else its conversation."""
    params = message.get("params")
    topic = params.get(key) if isinstance(params, dict) else message.get("id")
    return topic if isinstance(topic, str | int) else None
