"""The api preset, with the real provider SDKs, against a scripted server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_dynworkflow.processes.cancel import Cancel


def completion(text="hi", finish="stop", **more):
    message = {"role": "assistant", "content": text}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": "small",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    } | more


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.headers, body))
        self.server.path = self.path
        if self.server.hang:
            self.server.hang()
            self.rfile.read(1)
            return
        data = json.dumps(self.server.answer).encode()
        self.send_response(self.server.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after", "3")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.answer, server.hang = [], 200, completion(), None
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.entry = {"preset": "api", "model": "small", "options": {"baseUrl": server.url}}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for provider in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", "made-up-hosted-key")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_inputs_schema_and_settings_are_sent_along(ask, root, server):
    (root / "a.py").write_text("x = 'é'", encoding="utf-8-sig")
    server.entry["options"] |= {"maxTokens": 50, "temperature": 0}
    entry = server.entry | {"systemPrompt": "Be brief."}
    reply = ask(entry, "Review \ud800", inputs=["a.py"], schema={"type": "array"})
    assert (reply.text, reply.usage.tokens, reply.usage.cost) == ("hi", 100, None)
    assert (reply.trace.files, reply.trace.searches) == (["a.py"], [])
    [(_, body)] = server.seen
    system, user = (message["content"] for message in body["messages"])
    assert system == "Be brief."
    assert "'a.py'>\nx = 'é'\n" in user
    assert '{"type":"array"}' in user
    assert (body["max_completion_tokens"], body["temperature"]) == (50, 0)
    assert "tools" not in body


def test_a_server_gets_only_the_key_that_is_meant_for_it(ask, server, monkeypatch):
    monkeypatch.delenv("LOCAL_KEY", raising=False)
    ask(server.entry)
    server.entry["options"]["apiKeyEnv"] = "LOCAL_KEY"
    assert ask(server.entry).failure.cause == "login"
    ask(server.entry | {"env": {"LOCAL_KEY": "local"}})
    keys = [headers["authorization"] for headers, _ in server.seen]
    assert keys == ["Bearer none", "Bearer local"]


def test_a_hosted_model_is_priced(ask, server):
    server.answer = completion(model="gpt-5")
    usage = ask({"preset": "api", "model": "openai-chat:gpt-5"}).usage
    assert usage.estimated
    assert usage.cost > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", ["openai:gpt-5", "anthropic:claude-sonnet-4-5"])
def test_hosted_providers_get_their_key_and_make_no_retries(ask, server, model):
    server.status, server.answer = 429, {"error": {"type": "rate_limit_error", "message": "slow"}}
    failure = ask({"preset": "api", "model": model}).failure
    assert (failure.cause, failure.retry_after) == ("rate limit", 3)
    [(headers, _)] = server.seen
    assert "made-up-hosted-key" in str(headers)


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (401, "invalid_api_key", "login"),
        (429, "insufficient_quota", "quota"),
        (429, "rate_limit_exceeded", "rate limit"),
        (500, None, "overload"),
        (400, "context_length_exceeded", "too long"),
        (404, "model_not_found", "unknown model"),
        (200, None, "crash"),
    ],
)
def test_each_failure_has_its_cause_after_one_request(ask, server, status, code, cause):
    server.status, server.answer = status, {"error": {"message": "no", "code": code}}
    assert ask(server.entry).failure.cause == cause
    assert len(server.seen) == 1


def test_a_cut_off_or_empty_answer_is_a_failure_that_was_paid_for(ask, server):
    for answer, cause in [
        (completion("[", "length"), "truncated"),
        (completion(""), "empty answer"),
    ]:
        server.answer = answer
        reply = ask(server.entry)
        assert (reply.failure.cause, reply.usage.tokens) == (cause, 100)


def test_tokens_that_are_not_counted_are_unknown(ask, server):
    server.answer = completion(usage=None)
    assert ask(server.entry).usage.tokens is None


def test_a_call_ends_on_cancel_and_on_timeout(ask, server):
    cancel = Cancel()
    server.hang = cancel.set
    assert ask(server.entry, cancel=cancel).failure.cause == "cancelled"
    assert ask(server.entry, timeout=0.2).failure.cause == "timeout"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ({"write": True}, "refused tool"),
        ({"shell": True}, "refused tool"),
        ({"inputs": ["missing.py"]}, "refused tool"),
        ({"inputs": ["../private"]}, "unsafe"),
        ({"inputs": ["link"]}, "unsafe"),
    ],
)
def test_what_it_cannot_do_is_refused_before_any_request(ask, root, server, call, cause):
    (root.parent / "private").write_text("private", encoding="utf-8")
    (root / "link").symlink_to(root.parent / "private")
    assert ask(server.entry, **call).failure.cause == cause
    assert server.seen == []


def test_an_entrys_env_chooses_the_server_and_the_key(ask, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/other")
    env = {"OPENAI_BASE_URL": f"{server.url}/own", "OPENAI_API_KEY": "own-key"}
    ask({"preset": "api", "model": "openai-chat:small", "env": env})
    assert server.path == "/own/chat/completions"
    assert server.seen[0][0]["authorization"] == "Bearer own-key"
