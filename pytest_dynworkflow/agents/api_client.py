"""The `api` preset's side of Pydantic AI. Importing this module takes seconds."""

from __future__ import annotations

import asyncio
import concurrent.futures
import dataclasses
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings

from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.model.calls import AgentSpec, Cause, Failure, Reply, Request, Trace, Usage
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.cancel import Cancel

# The first that fits decides.
_CAUSES: dict[type[Exception], Cause] = {
    exceptions.ModelQuotaExceededError: "quota",
    exceptions.ModelRateLimitError: "rate limit",
    exceptions.ModelAuthenticationError: "login",
    exceptions.ModelContextWindowExceededError: "too long",
    exceptions.ModelNotFoundError: "unknown model",
    exceptions.ModelUnavailableError: "overload",
    exceptions.ModelServerError: "overload",
    exceptions.ModelTimeoutError: "timeout",
    exceptions.ModelEmptyResponseError: "empty answer",
}
_NOT_FINISHED: dict[str | None, Failure] = {
    "length": Failure("truncated", 'the answer hit the token limit; raise "maxTokens" in options'),
    "content_filter": Failure("truncated", "the provider's content filter stopped the answer"),
    "tool_call": Failure("refused tool", "the model asked for a tool, and this agent has none"),
    "error": Failure("crash", "the provider ended the answer with an error"),
}


class _MissingApiKey(Exception):
    """The provider needs a key, and none is set. The message names the variable."""


class ApiClient:
    """Sends requests from an event loop in its own thread, so that they share connections."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._models: dict[tuple[str | None, ...], Model] = {}
        self._thread = threading.Thread(target=self._loop.run_forever, name="api", daemon=True)
        self._thread.start()

    def ask(self, request: Request, prompt: str, cancel: Cancel) -> Reply:
        """Send one prompt, and wait for the reply or for `cancel`."""
        future = asyncio.run_coroutine_threadsafe(self._ask(request, prompt), self._loop)

        def abandon() -> None:
            future.cancel()

        try:
            with cancel.on_set(abandon):
                return future.result()
        except concurrent.futures.CancelledError:
            return Reply(failure=Failure("cancelled", "the run was stopped"))
        finally:
            abandon()

    async def _ask(self, request: Request, prompt: str) -> Reply:
        spec = request.agent
        # The SDKs cannot send half of a surrogate pair.
        sendable = READABLE.decode(READABLE.encode(prompt))
        message = ModelRequest.user_text_prompt(sendable, instructions=spec.system_prompt)
        # A suite with `filterwarnings = error` must not lose a call to a retirement notice.
        warnings.filterwarnings("ignore", category=exceptions.DeprecatedModelWarning)
        try:
            model = self._model(spec)
            async with asyncio.timeout(request.timeout):
                response = await model_request(
                    model, [message], model_settings=_settings(request), instrument=False
                )
        except TimeoutError:
            late = f"{spec.name} did not finish in {request.timeout:g} s"
            return Reply(failure=Failure("timeout", late))
        except _MissingApiKey as error:
            return Reply(failure=Failure("login", str(error)))
        except Exception as error:
            # Each provider's SDK has errors of its own, and all of them are the agent's failure.
            return Reply(failure=_failure(error), stderr=str(error))
        return _reply(request, response)

    def _model(self, spec: AgentSpec) -> Model:
        url = spec.options.get("baseUrl")
        name = str(spec.model)
        if url:
            name = f"openai-chat:{name}"
        # The library reads this process's variables, and knows nothing of the entry's `env`.
        prefix = name.partition(":")[0].partition("-")[0].upper()
        url = url or spec.env.get(f"{prefix}_BASE_URL")
        key = _api_key(spec, f"{prefix}_API_KEY")
        if (name, url, key) not in self._models:
            given = {"api_key": key, "base_url": url}

            def provider(kind: str) -> Provider[Any]:
                make: Callable[..., Provider[Any]] = infer_provider_class(kind)
                try:
                    return make(**{each: value for each, value in given.items() if value})
                except exceptions.UserError as error:
                    raise _MissingApiKey(str(error).partition(" or pass it")[0]) from error

            model = infer_model(name, provider)
            # Retries belong to the run, which counts them and shares one back-off.
            client: Any = getattr(model, "client", None)
            if hasattr(client, "max_retries"):
                client.max_retries = 0
            self._models[name, url, key] = model
        return self._models[name, url, key]

    def close(self) -> None:
        """Cancel the requests in flight, close the connections, and end the thread."""
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self) -> None:
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        for model in self._models.values():
            # Leaving the block closes the provider's connections.
            async with model:
                pass
        await self._loop.shutdown_asyncgens()


def _api_key(spec: AgentSpec, usual_variable: str) -> str | None:
    """Return the key. None leaves it to the library, which knows each provider's variables."""
    if variable := spec.options.get("apiKeyEnv"):
        if key := spec.env.get(variable) or os.environ.get(variable):
            return key
        raise _MissingApiKey(f'{variable} is not set; it is the "apiKeyEnv" of {spec.name}')
    if "baseUrl" in spec.options:
        # Else the library would send OPENAI_API_KEY to whichever server this is.
        return "none"
    return spec.env.get(usual_variable)


def _settings(request: Request) -> ModelSettings:
    spec = request.agent
    # Past our own limit, so that the SDK's default of ten minutes never ends a call first.
    chosen: dict[str, Any] = {"timeout": request.timeout + 1}
    if "maxTokens" in spec.options:
        chosen["max_tokens"] = int(spec.options["maxTokens"])
    if "temperature" in spec.options:
        chosen["temperature"] = spec.options["temperature"]
    if spec.effort is not None:
        chosen["thinking"] = spec.effort
    return cast(ModelSettings, chosen)


def _failure(error: Exception) -> Failure:
    status = getattr(error, "status_code", None)
    wait = getattr(error, "retry_after", None)
    by_text = classify(str(error) or repr(error), status, retry_after=wait)
    for kind, cause in _CAUSES.items():
        if isinstance(error, kind):
            return dataclasses.replace(by_text, cause=cause)
    return by_text


def _reply(request: Request, response: ModelResponse) -> Reply:
    used = response.usage
    # The library gives zero for a server that counts nothing, and no request has no tokens.
    usage = Usage()
    if used.input_tokens:
        usage = Usage(used.input_tokens, used.cache_read_tokens, used.output_tokens)
    return Reply(
        text=response.text or "",
        failure=_NOT_FINISHED.get(response.finish_reason),
        usage=usage,
        trace=Trace(files=list(request.inputs)),
        model=response.model_name,
        stdout=response.text or "",
    )
