"""Give a cause to the error texts and HTTP statuses of CLIs and providers."""

from __future__ import annotations

import re

from pytest_dynworkflow.model.calls import Cause, Failure

MESSAGE_LIMIT = 2000


def _any_of(*phrases: str) -> str:
    # Not compiled here: that takes 2 ms of every start, and most runs have no failure.
    return "(?i)" + "|".join(phrases)


_STATUS = re.compile(r"(?:^|\b(?:status|error|http|code)\W{1,3})([45]\d\d)\b", re.I)
_PER_MINUTE = _any_of(r"per.?min", r"retry in [\d.]+m?s")
_QUOTA = _any_of(
    r"quota",
    r"credit balance",
    r"(usage|spend(ing)?|weekly|daily|session) limit",
    r"hit your (\w+ )?limit",
    r"insufficient (credits|balance|funds)",
    r"out of (credits|extra usage)",
)
_TOO_LONG = _any_of(
    r"(prompt|input) is too long",
    r"context.?(window|length|overflow)",
    r"token count.{0,40}exceeds",
    r"request.too.large",
    r"prompt budget",
)
_TRUNCATED = _any_of(r"reason: max_output_tokens", r"output token maximum", r"content.?filter")
_BY_TEXT: tuple[tuple[Cause, str], ...] = (
    (
        "login",
        _any_of(
            r"not (logged|signed) in",
            r"/login",
            r"(log|sign) ?in again",
            r"unauthori[sz]ed",
            r"authenticat",
            r"auth method",
            r"(invalid|incorrect|no|missing) (x-)?api.key",
            r"api.key.{0,20}(not valid|missing|environment variable)",
            r"missing environment variable",
            r"oauth token",
        ),
    ),
    ("empty answer", _any_of(r"empty response", r"no response was returned")),
    ("rate limit", _any_of(r"rate.?limit", r"too many requests", r"resource.{0,10}exhausted")),
    (
        "unknown model",
        _any_of(
            r"^model: ",
            r"model.?not.?found",
            r"(unknown|invalid) model",
            r"model.{0,80}(not found|not exist|not supported|not available)",
        ),
    ),
    (
        "overload",
        _any_of(
            r"overloaded",
            r"high demand",
            r"at capacity",
            r"internal server error",
            r"service unavailable",
            r"connection (error|failed|refused|reset)",
            r"(cannot|unable to) connect",
            r"stream disconnected",
            r"fetch failed",
        ),
    ),
)
_SCHEMA_REFUSED = _any_of(r"--json-schema", r"invalid.(json.)?schema", r"response_format")
_WAIT = re.compile(
    r"(?:try again|retry(?:ing)?|resets?) (?:in|after) ((?:[\d.]+ ?[a-z]+ ?)+)", re.I
)
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhd])")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def classify(
    message: str,
    status: int | None = None,
    *,
    retry_after: float | None = None,
    otherwise: Cause = "crash",
) -> Failure:
    """Return the failure that an error message stands for. Never pass it an answer."""
    message = message.strip()[:MESSAGE_LIMIT]
    if status is None and (found := _STATUS.search(message)):
        status = int(found[1])
    if retry_after is None and (wait := _WAIT.search(message)):
        retry_after = seconds_in(wait[1])
    return Failure(_cause(message, status) or otherwise, message, retry_after)


def seconds_in(text: str) -> float | None:
    """Read a span such as `1m30s`, `250ms` or `2 hours 5 minutes`."""
    return sum(float(count) * _SECONDS[unit] for count, unit in _SPAN.findall(text)) or None


def refuses_schema(message: str) -> bool:
    """Return whether a CLI or its provider turned down the native form of a schema."""
    return bool(re.search(_SCHEMA_REFUSED, message))


def _cause(message: str, status: int | None) -> Cause | None:
    # Providers send these under 400 and 429 alike, so the text decides.
    if status == 402 or re.search(_QUOTA, message):
        if re.search(_PER_MINUTE, message):
            return "rate limit"
        return "quota"
    if status == 413 or re.search(_TOO_LONG, message):
        return "too long"
    if re.search(_TRUNCATED, message):
        return "truncated"
    match status:
        case 401 | 403:
            return "login"
        case 404:
            return "unknown model"
        case 429:
            return "rate limit"
        case int() if status == 408 or status >= 500:
            return "overload"
    for cause, pattern in _BY_TEXT:
        if re.search(pattern, message):
            return cause
    return None
