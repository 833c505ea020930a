"""A model behind an API, with no tools: hosted providers and local OpenAI-style servers."""

from __future__ import annotations

import importlib.util
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_dynworkflow.agents.preset import OnActivity, Traits
from pytest_dynworkflow.agents.schema_forms import with_schema
from pytest_dynworkflow.model.calls import AgentSpec, Failure, Reply, Request
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.project.globs import matcher
from pytest_dynworkflow.project.project import Project

if TYPE_CHECKING:
    from pytest_dynworkflow.agents.api_client import ApiClient

INPUT_LIMIT = 8 * 1024 * 1024
"""Bytes of input files in one call: more than any model's context."""


class ApiPreset:
    """Sends the prompt, with the text of the call's input files, to a model's API."""

    traits: ClassVar[Traits] = Traits(
        name="api",
        install="pip install 'pytest-dynworkflow[api]'",
        model_variables=("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"),
        reports_tokens=True,
        # The library takes seconds to import, so the workers of a machine share one client.
        warm=True,
    )

    def __init__(self) -> None:
        self._client: ApiClient | None = None
        self._lock = threading.Lock()

    @staticmethod
    def check_options(options: dict[str, Any], where: str) -> dict[str, Any]:
        """Return the options to use. Raises SetupError."""
        from pytest_dynworkflow.agents.settings import ApiOptions

        given = ApiOptions.from_json(options, where)
        if given.base_url and not given.base_url.startswith(("http://", "https://")):
            raise SetupError(f"{where}.baseUrl must start with http:// or https://")
        return given.as_written()

    @classmethod
    def check_agent(cls, spec: AgentSpec) -> None:
        """Raise SetupError if the library is missing, or the entry names no usable model."""
        who = f"the agent {spec.name!r}"
        if importlib.util.find_spec("pydantic_ai") is None:
            raise SetupError(f"{who} needs the api extra; install it with `{cls.traits.install}`")
        if spec.model is None or not (":" in spec.model or "baseUrl" in spec.options):
            raise SetupError(
                f'{who} needs a "model" in agents.json: "provider:name", as in "openai:...", '
                'or any name together with "options": {"baseUrl": ...}'
            )

    def run(
        self, request: Request, env: dict[str, str], cancel: Cancel, on_activity: OnActivity
    ) -> Reply:
        grants = {"edit files": request.write, "run commands": request.shell, "browse": request.web}
        for action, wanted in grants.items():
            if wanted:
                message = f"{request.agent.name} has no tools and cannot {action}; use an agent CLI"
                return Reply(failure=Failure("refused tool", message))
        try:
            prompt = "".join([*_input_files(request), request.prompt])
        except _BadInput as error:
            return Reply(failure=error.failure)
        if request.schema is not None:
            prompt = with_schema(prompt, request.schema)
        with self._lock:
            if self._client is None:
                from pytest_dynworkflow.agents.api_client import ApiClient

                self._client = ApiClient()
            client = self._client
        return client.ask(request, prompt, cancel)

    def close(self) -> None:
        with self._lock:
            client = self._client
            self._client = None
        if client is not None:
            client.close()


class _BadInput(Exception):
    """An input file cannot be sent. That fails the call: an answer without it is a guess."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _input_files(request: Request) -> list[str]:
    """Return each input file as a section of the prompt. Raises _BadInput."""
    root = Path(request.root).resolve()
    room = INPUT_LIMIT
    sections = []
    for name in _named_files(root, request.inputs):
        path = (root / name).resolve()
        if not path.is_relative_to(root):
            raise _BadInput(Failure("unsafe", f"the input {name!r} leads outside the project"))
        if not path.is_file():
            raise _BadInput(Failure("refused tool", f"the input {name!r} is not a file"))
        room -= path.stat().st_size
        if room < 0:
            message = f"the inputs are larger than the limit of {INPUT_LIMIT >> 20} MB"
            raise _BadInput(Failure("too long", message))
        text = path.read_text(encoding="utf-8-sig", errors=READABLE.errors)
        if "\0" in text:
            raise _BadInput(Failure("refused tool", f"the input {name!r} is not UTF-8 text"))
        sections.append(f"<file path={name!r}>\n{text}\n</file>\n\n")
    return sections


def _named_files(root: Path, inputs: list[str]) -> list[str]:
    """Return the inputs, with each folder or pattern replaced by the project's files in it."""
    patterns = {name for name in inputs if not (root / name).is_file()}
    if not patterns:
        return list(dict.fromkeys(inputs))
    paths = Project(root).paths()
    files = []
    for name in inputs:
        matches = []
        if name in patterns:
            matches = list(filter(matcher([name]), paths))
        # A pattern without a match stays, to be reported as no file.
        files += matches or [name]
    return list(dict.fromkeys(files))


PRESET = ApiPreset
