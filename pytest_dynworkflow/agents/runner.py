"""One attempt at a call, by whichever preset serves it."""

from __future__ import annotations

import contextlib
import dataclasses
import threading

from pytest_dynworkflow.agents import catalog
from pytest_dynworkflow.agents.command_line import command_for
from pytest_dynworkflow.agents.environment import child_environment
from pytest_dynworkflow.agents.preset import OnActivity, Preset
from pytest_dynworkflow.agents.prices import NO_PRICE_LIST, has_price_list, with_estimate
from pytest_dynworkflow.model.calls import AgentSpec, Failure, Reply, Request, Usage
from pytest_dynworkflow.processes.cancel import Cancel

_FREE = Usage(input_tokens=0, cached_tokens=0, output_tokens=0, cost=0.0)


def runs_warm(spec: AgentSpec) -> bool:
    """Return whether this agent's calls are best served by one Runner for the whole machine."""
    return (
        spec.warm
        and command_for(spec, has_schema=False) is None
        and catalog.traits_of(spec.preset).warm
    )


class Runner:
    """Runs requests on presets, and keeps one instance of each preset in use. Thread-safe."""

    def __init__(self) -> None:
        self._presets: dict[str, Preset] = {}
        self._lock = threading.Lock()

    def run(self, request: Request, cancel: Cancel, on_activity: OnActivity) -> Reply:
        """Make one attempt. An agent's failure comes back in the reply, and is never raised."""
        if cancel.is_set():
            return Reply(failure=Failure("cancelled", "the run was stopped before the call"))
        spec = request.agent
        if command_for(spec, has_schema=request.schema is not None) is None:
            preset = self._preset(spec.preset)
        else:
            preset = self._preset("command")
        try:
            reply = preset.run(request, child_environment(spec) | request.env, cancel, on_activity)
        except OSError as error:
            return Reply(failure=Failure("crash", f"{spec.name} could not be started: {error}"))
        failure = reply.failure
        # A call that writes may end without a word.
        needs_text = request.schema is not None or not request.write
        if failure is None and needs_text and not reply.text.strip():
            failure = Failure("empty answer", f"{spec.name} ended without an answer")
        usage = _FREE
        if not spec.no_model:
            usage = with_estimate(reply.usage, reply.model, spec.model)
        notice = reply.notice
        if usage.cost is None and usage.tokens and not has_price_list():
            notice = notice or f"{spec.name} reports no cost; {NO_PRICE_LIST}"
        return dataclasses.replace(reply, failure=failure, usage=usage, notice=notice)

    def _preset(self, name: str) -> Preset:
        with self._lock:
            if name not in self._presets:
                self._presets[name] = catalog.preset_class(name)()
            return self._presets[name]

    def close(self) -> None:
        """Close every preset, even if one of them raises."""
        with self._lock:
            presets = self._presets
            self._presets = {}
        with contextlib.ExitStack() as closing:
            for preset in presets.values():
                closing.callback(preset.close)
