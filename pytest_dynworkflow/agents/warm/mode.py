"""What the pool needs to know about one CLI's long-lived mode.

The makers' SDKs are not used: they wrap these same pipes, but start the process themselves, outside
our guard, and each brings an event loop or a second copy of the CLI.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from pytest_dynworkflow.agents.cli.call import CliCall
from pytest_dynworkflow.agents.cli.transcript import CliEvent
from pytest_dynworkflow.agents.warm.channel import WarmChannel


class WarmModeUnavailable(Exception):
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
    """A Content-Length header frames each message. Otherwise a message is one line."""

    @staticmethod
    def topic(message: CliEvent) -> Hashable:
        """Return which conversation a message is for. None, if calls are served one at a time."""
        return None

    @abstractmethod
    def handshake(self, channel: WarmChannel) -> None:
        """Check that a new process speaks the protocol, without sending a prompt."""

    @abstractmethod
    def serve(self, channel: WarmChannel, call: CliCall) -> None:
        """Send the prompt, feed the call's transcript to its end, and clean up.

        Raises WaitEnded or WarmModeUnavailable.
        """


def rpc_topic(message: CliEvent, key: str) -> Hashable:
    """Return the conversation of a JSON-RPC message, or the number of the request it answers."""
    params = message.get("params")
    topic = message.get("id")
    if isinstance(params, dict):
        topic = params.get(key)
    if isinstance(topic, str | int):
        return topic
    return None
