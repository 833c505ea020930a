"""An agent with no model and no process, for rehearsing a workflow and testing its gates."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, ClassVar

from pytest_dynworkflow.agents.preset import OnActivity, Traits
from pytest_dynworkflow.agents.sample_values import NoSample, Sampler
from pytest_dynworkflow.model.calls import Failure, Reply, Request, Trace
from pytest_dynworkflow.processes.cancel import Cancel


class FakePreset:
    """Answers as its `options` script it, or else with a value made up from the schema."""

    traits: ClassVar[Traits] = Traits(name="fake")

    @staticmethod
    def check_options(options: dict[str, Any], where: str) -> dict[str, Any]:
        """Return the options to use. Raises SetupError."""
        from pytest_dynworkflow.agents.settings import FakeOptions, FakeRule

        given = FakeOptions.from_json(options, where)
        rules = [
            FakeRule.from_json(rule, f"{where}.rules[{index}]").as_written()
            for index, rule in enumerate(given.rules)
        ]
        return given.as_written() | {"rules": rules}

    def run(
        self, request: Request, env: dict[str, str], cancel: Cancel, on_activity: OnActivity
    ) -> Reply:
        rule = _rule_for(request)
        if request.write:
            refusal = _write_files(request, rule.get("write", {}), on_activity)
            if refusal is not None:
                return Reply(failure=refusal)
        if "fail" in rule:
            message = "scripted failure of the fake agent"
            return Reply(failure=Failure(rule["fail"], message, rule.get("retryAfter")))
        try:
            text = _answer(request, rule)
        except NoSample as error:
            message = f"the fake agent cannot make up an answer: {error}; script one in its options"
            return Reply(failure=Failure("invalid answer", message))
        return Reply(text=text, stdout=text, trace=Trace(files=list(request.inputs)))

    def close(self) -> None:
        """Nothing is kept between calls."""


def _rule_for(request: Request) -> dict[str, Any]:
    """Return the first rule that fits the call. Without an answer, it gets the role's."""
    options = request.agent.options
    answers = options.get("answers", {})
    by_role = {}
    if request.role in answers:
        by_role["answer"] = answers[request.role]
    for rule in options.get("rules", []):
        fits_role = rule.get("role", request.role) == request.role
        if fits_role and rule.get("when", "") in request.prompt:
            return by_role | dict(rule)
    return by_role


def _answer(request: Request, rule: dict[str, Any]) -> str:
    if "answer" in rule:
        answer = rule["answer"]
        wants_string = request.schema is not None and request.schema.get("type") == "string"
        if isinstance(answer, str) and not wants_string:
            return answer
        return json.dumps(answer)
    if request.schema is None:
        return f"A fake answer for the role {request.role}. No model was asked."
    file = next(iter(request.inputs), None)
    place = "."
    if file and os.path.isfile(Path(request.root, file)):  # noqa: PTH113 (a name may be too long)
        place = file
    return json.dumps(Sampler(request.schema, file, place).value(request.schema))


def _write_files(
    request: Request, files: dict[str, Any], on_activity: OnActivity
) -> Failure | None:
    for name, text in files.items():
        root = Path(request.root).resolve()
        path = (root / name).resolve()
        if not path.is_relative_to(root):
            return Failure("refused tool", f"the scripted edit of {name!r} is outside the project")
        on_activity(f"write {name}")
        if text is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="")
    return None


PRESET = FakePreset
