"""Read what only gemini's telemetry tells: why the model stopped, and that it started over."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from pytest_dynworkflow.agents.cli.transcript import MALFORMED, Transcript
from pytest_dynworkflow.model.calls import Failure

# The file is a row of indented JSON documents, and can be large, so it is searched by line.
_MAIN_AGENT = b'    "role": "main",'
_RESPONSE = b'    "response_text": '
_RETRIES = (
    b'    "event.name": "gemini_cli.chat.content_retry"',
    b'    "event.name": "gemini_cli.network_retry_attempt"',
)


def telemetry_variables(file: Path) -> dict[str, str]:
    """Return the variables that make gemini write its telemetry to this file, and nowhere else."""
    return {
        "GEMINI_TELEMETRY_ENABLED": "true",
        "GEMINI_TELEMETRY_TARGET": "local",
        "GEMINI_TELEMETRY_OUTFILE": str(file),
        "GEMINI_TELEMETRY_USE_CLI_AUTH": "false",
        "GEMINI_TELEMETRY_LOG_PROMPTS": "true",  # and the responses
        "GEMINI_TELEMETRY_TRACES_ENABLED": "false",
    }


def check_answer(transcript: Transcript, file: Path) -> None:
    """Correct a finished transcript by the model's last response, as the telemetry has it."""
    if not (transcript.finished and transcript.text) or transcript.failure:
        return
    try:
        response, retried = _last_response(file)
        candidates = [
            each for chunk in json.loads(response) for each in chunk.get("candidates", ())
        ]
        reasons = [each["finishReason"] for each in candidates if each.get("finishReason")]
        transcript.cut_off = reasons[-1:] != ["STOP"]
        if retried:  # its output then holds the broken start too
            parts = [
                part for each in candidates for part in each.get("content", {}).get("parts", ())
            ]
            transcript.text = "".join(p.get("text", "") for p in parts if not p.get("thought"))
    except MALFORMED:
        message = "its telemetry does not say whether the answer is whole; update gemini"
        transcript.failure = Failure("crash", message)


def _last_response(file: Path) -> tuple[str, bool]:
    """Return the text of the main agent's last response, and whether gemini retried at all."""
    previous = b""
    response = b""
    retried = False
    with contextlib.suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            if line.startswith(_RESPONSE) and previous.startswith(_MAIN_AGENT):
                response = line
            retried |= line.startswith(_RETRIES)
            previous = line
    return json.loads(response.removeprefix(_RESPONSE).rstrip(b",\r\n")), retried
