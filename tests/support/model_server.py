"""A scripted stand-in for a model API, for driving real agent CLIs offline.

Listens on 127.0.0.1 only and speaks enough of four protocols: Anthropic
Messages, OpenAI Responses, OpenAI Chat Completions and Gemini generateContent.

A script is a list of steps. A request that already holds N model turns gets
step N (the last step repeats), so concurrent conversations do not interfere.
A script may also be a function from a `Request` to a step. Steps:

    {"text": "hi"}                          final answer
    {"text": "hi", "truncated": true}       answer stopped at the token limit
    {"tool": "Write", "input": {...}}       tool call; a string input makes a
                                            free-form call (Responses only)
    {"status": 429, "message": "...", "type": "...", "code": "...",
     "headers": {"retry-after": "2"}}       HTTP error ("body" replaces the JSON)
    {"hang": true}                          never answer

Any step may add "delay" (seconds). Every answer reports the same usage: 100
uncached input tokens, 40 cached ones and 7 output tokens.

    with ModelServer([{"text": "hi"}]) as server:
        ...  # server.url, server.requests
"""

from __future__ import annotations

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
FRESH, CACHED, OUTPUT = 100, 40, 7


@dataclass
class Request:
    time: float
    method: str
    path: str
    headers: dict[str, str]
    body: Json

    @property
    def protocol(self) -> str | None:
        path = self.path.partition("?")[0]
        if self.method != "POST":
            return None
        if path.endswith("/messages"):
            return "anthropic"
        if path.endswith("/responses"):
            return "responses"
        if path.endswith("/chat/completions"):
            return "chat"
        if path.lower().endswith("generatecontent"):
            return "gemini"
        return None

    @property
    def history(self) -> list[Json]:
        for key in ("messages", "input", "contents"):
            if isinstance(self.body.get(key), list):
                return self.body[key]
        return []

    @property
    def text(self) -> str:
        """The whole body as JSON, to look for a word in."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tools(self) -> dict[str, Json]:
        """The tools on offer, by name."""
        listed = self.body.get("tools") or []
        flat = [each for tool in listed for each in tool.get("functionDeclarations", [tool])]
        plain = [tool.get("function", tool) for tool in flat]
        return {tool.get("name") or tool["type"]: tool for tool in plain}

    @property
    def schema(self) -> Json | None:
        """The native schema that the answer has to fit, if the CLI sent one."""
        if "StructuredOutput" in self.tools:
            return self.tools["StructuredOutput"]["input_schema"]
        chat = self.body.get("response_format", {}).get("json_schema")
        return (chat or self.body.get("text", {}).get("format") or {}).get("schema")

    @property
    def turn(self) -> int:
        """How many times the model has already spoken in this conversation."""
        return sum(
            item.get("role") in ("assistant", "model")
            or item.get("type") in ("function_call", "custom_tool_call")
            for item in self.history
        )


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def _anthropic(step: Json, request: Request) -> Iterator[Json]:
    if "tool" in step:
        empty = {"type": "tool_use", "id": _id("toolu"), "name": step["tool"], "input": {}}
        block = {**empty, "input": step["input"]}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
        stop = "tool_use"
    else:
        empty = {"type": "text", "text": ""}
        block = {**empty, "text": step["text"]}
        delta = {"type": "text_delta", "text": step["text"]}
        stop = "max_tokens" if step.get("truncated") else "end_turn"
    usage = {
        "input_tokens": FRESH,
        "cache_read_input_tokens": CACHED,
        "cache_creation_input_tokens": 0,
        "output_tokens": OUTPUT,
    }
    message = {
        "id": _id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model"),
        "content": [],
        "stop_reason": None,
        "usage": usage,
    }
    if not request.body.get("stream"):
        yield {**message, "content": [block], "stop_reason": stop}
        return
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": empty}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(step: Json, request: Request) -> Iterator[Json]:
    if "tool" not in step:
        content = [{"type": "output_text", "text": step["text"], "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    elif isinstance(step["input"], str):
        item = {"type": "custom_tool_call", "input": step["input"]}
    else:
        item = {"type": "function_call", "arguments": json.dumps(step["input"])}
    if "tool" in step:
        item.update(name=step["tool"], call_id=_id("call"))
    item.update(id=_id("item"), status="completed")
    response = {
        "id": _id("resp"),
        "object": "response",
        "model": request.body.get("model"),
        "status": "completed",
        "output": [item],
        "usage": {
            "input_tokens": FRESH + CACHED,
            "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens": OUTPUT,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": FRESH + CACHED + OUTPUT,
        },
    }
    if step.get("truncated"):
        response.update(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    if not request.body.get("stream"):
        yield response
        return
    yield {"type": "response.created", "response": {"id": response["id"], "output": []}}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _chat(step: Json, request: Request) -> Iterator[Json]:
    message: Json = {"role": "assistant", "content": step.get("text")}
    finish = "length" if step.get("truncated") else "stop"
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["input"])}
        call = {"index": 0, "id": _id("call"), "type": "function", "function": function}
        message["tool_calls"], finish = [call], "tool_calls"
    head = {"id": _id("chat"), "created": int(request.time), "model": request.body.get("model")}
    usage = {
        "prompt_tokens": FRESH + CACHED,
        "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens": OUTPUT,
        "total_tokens": FRESH + CACHED + OUTPUT,
    }
    if not request.body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        yield {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
        return
    head["object"] = "chat.completion.chunk"
    yield {**head, "choices": [{"index": 0, "delta": message, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}


def _gemini(step: Json, request: Request) -> Iterator[Json]:
    if "tool" in step:
        part: Json = {"functionCall": {"name": step["tool"], "args": step["input"]}}
    else:
        part = {"text": step["text"]}
    finish = "MAX_TOKENS" if step.get("truncated") else "STOP"
    yield {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": finish}],
        "usageMetadata": {
            "promptTokenCount": FRESH + CACHED,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": OUTPUT,
            "totalTokenCount": FRESH + CACHED + OUTPUT,
        },
    }


_ENCODERS = {"anthropic": _anthropic, "responses": _responses, "chat": _chat, "gemini": _gemini}
_ERROR_TYPES = {  # status: (Anthropic and OpenAI, Gemini)
    400: ("invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "UNAUTHENTICATED"),
    404: ("not_found_error", "NOT_FOUND"),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED"),
    529: ("overloaded_error", "UNAVAILABLE"),
}


def _error(step: Json, protocol: str) -> Json:
    status = step["status"]
    kind, gemini_kind = _ERROR_TYPES.get(status, ("api_error", "INTERNAL"))
    error = {"type": step.get("type", kind), "message": step.get("message", f"scripted {status}")}
    if protocol == "anthropic":
        return {"type": "error", "error": error}
    if protocol == "gemini":
        return {"error": {"code": status, "message": error["message"], "status": gemini_kind}}
    return {"error": {**error, "code": step.get("code")}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ModelServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the CLI was killed or gave up
            super().handle()

    def _read_body(self) -> Json:
        if self.headers.get("transfer-encoding") == "chunked":
            raw = b""
            while size := int(self.rfile.readline(), 16):
                raw += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            return json.loads(raw)
        except ValueError:
            return {}

    def _send(self, status: int, text: str, headers: Json | None = None) -> None:
        data = text.encode()
        self.send_response(status)
        defaults = {"content-type": "application/json", "content-length": len(data)}
        for name, value in {**defaults, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def _answer(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(time.time(), self.command, self.path, headers, self._read_body())
        protocol = request.protocol
        if protocol is None:
            if "count" in self.path.lower():
                return self._send(200, json.dumps({"input_tokens": FRESH, "totalTokens": FRESH}))
            return self._send(404, "{}")
        self.server.requests.append(request)
        step = self.server.step_for(request)
        if self.server.closing.wait(None if step.get("hang") else step.get("delay", 0)):
            self.close_connection = True
            return
        if "status" in step:
            body = step.get("body") or _error(step, protocol)
            return self._send(step["status"], json.dumps(body), step.get("headers"))
        events = list(_ENCODERS[protocol](step, request))
        if not (request.body.get("stream") or "streamGenerateContent" in self.path):
            return self._send(200, json.dumps(events[0]), step.get("headers"))
        text = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        if protocol == "chat":
            text += "data: [DONE]\n\n"
        self._send(200, text, {"content-type": "text/event-stream", **step.get("headers", {})})

    do_GET = do_HEAD = do_POST = _answer


class ModelServer(ThreadingHTTPServer):
    """Serves `script` from a background thread while used as a context manager."""

    request_queue_size = 128

    def __init__(self, script: list[Json] | Callable[[Request], Json]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        """Requests for a model's answer, in order of arrival."""
        self.closing = threading.Event()

    def step_for(self, request: Request) -> Json:
        if callable(self.script):
            return self.script(request)
        return self.script[min(request.turn, len(self.script) - 1)]

    def __enter__(self) -> ModelServer:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()
