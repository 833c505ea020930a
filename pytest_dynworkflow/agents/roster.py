"""Which agent plays each role, and what is known about an agent without calling it."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from pytest_dynworkflow.agents import catalog, config, environment
from pytest_dynworkflow.agents.command_line import as_argv, command_for, output_format
from pytest_dynworkflow.agents.default_models import default_models
from pytest_dynworkflow.agents.json_input import choices_after
from pytest_dynworkflow.agents.prices import has_price
from pytest_dynworkflow.model.calls import AgentInfo, AgentSpec
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.secrets import secret_variables
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.run import run_process

VERSION_SECONDS = 15.0


class Roster:
    """The agents of a run. One that no role uses need not be installed."""

    def __init__(
        self, root: Path, file: Path, entries: dict[str, AgentSpec], override: str | None
    ) -> None:
        self.root = root
        self.file = file
        self.entries = entries
        self._override = override
        self._named: dict[tuple[str, str | None], AgentSpec] = {}
        self._found_on_path: str | None = None

    @classmethod
    def load(cls, root: Path, file: Path | None = None, override: str | None = None) -> Roster:
        """Read agents.json. Raises SetupError if it is broken, or `override` names no agent."""
        root = root.absolute()
        path = root / (file or config.DEFAULT_FILE)
        entries = {}
        if file is not None or os.path.lexists(path):
            entries = config.read_agents(path, root)
        roster = cls(root, path, entries, override)
        if override is not None:
            roster._entry(override)
        return roster

    def resolve(self, role: str, model: str | None = None) -> AgentSpec:
        """Return the agent of a role. Raises SetupError if there is none that can run here."""
        if self._override is not None:
            return self.named(self._override, model)
        for name in (role, "default"):
            if name in self.entries:
                return self.named(name, model)
        return self.named(self._first_on_path(role), model)

    def named(self, name: str, model: str | None = None) -> AgentSpec:
        """Return the entry of that name, or else the preset. Raises SetupError like `resolve`."""
        if (name, model) not in self._named:
            spec = _with_variables(self._entry(name))
            if model is not None and not spec.no_model:
                spec = dataclasses.replace(spec, model=model)
            self._named[name, model] = self._runnable(spec)
        return self._named[name, model]

    def check(self, roles: Iterable[str]) -> dict[str, AgentSpec]:
        """Resolve these roles and their fallbacks. With none, see that some agent can be had."""
        agents = {role: self.resolve(role) for role in roles}
        if not agents:
            self._check_any()
        for agent in agents.values():
            while agent.fallback is not None:
                agent = self.named(agent.fallback)
        return agents

    def _check_any(self) -> None:
        errors = []
        for role in self.entries or ["default"]:
            try:
                self.resolve(role)
            except SetupError as error:
                errors.append(error)
            else:
                return
        raise errors[0]

    def _entry(self, name: str) -> AgentSpec:
        if name in self.entries:
            return self.entries[name]
        if not catalog.is_preset(name.lower()):
            known = dict.fromkeys([*self.entries, *catalog.preset_names()])
            hint = choices_after(name, [each for each in known if each != "command"], "agents")
            raise SetupError(f"unknown agent {name!r}; {hint}. Add others to {self.file}")
        return config.preset_agent(name, self.root)

    def _first_on_path(self, role: str) -> str:
        if self._found_on_path is None:
            self._found_on_path = _first_installed_cli()
        if self._found_on_path is not None:
            return self._found_on_path
        installs = "".join(f"\n  {catalog.traits_of(n).install}" for n in catalog.CLI_PRESETS)
        configured = ""
        if self.entries:
            configured = f" It has: {', '.join(self.entries)}."
        raise SetupError(
            f"no agent for the role {role!r}: none of {', '.join(catalog.CLI_PRESETS)} is on PATH, "
            f"and {self.file} names none for it.{configured}\n"
            f"Add one there, rehearse with --wf-agent fake, or install one of:{installs}"
        )

    def _runnable(self, spec: AgentSpec) -> AgentSpec:
        """Return the agent with its program's full path. Raises SetupError if it cannot run."""
        who = f"the agent {spec.name!r}"
        if spec.cwd is not None and not (self.root / spec.cwd).is_dir():
            raise SetupError(f'{who}: its "cwd" {spec.cwd!r} is not a folder in {self.root}')
        commands = [command_for(spec, has_schema=False), command_for(spec, has_schema=True)]
        for command in commands:
            if command is None:
                continue
            argv = as_argv(command)
            if argv and "{" not in argv[0] and not self._locate(argv[0], spec):
                raise SetupError(
                    f"{who}: the program {argv[0]!r} is not found or not executable; "
                    f"install it, or correct the command in {self.file}"
                )
        if all(commands):
            return spec  # no call is left to the preset
        preset = catalog.preset_class(spec.preset)
        if check := getattr(preset, "check_agent", None):
            check(spec)
        binary = spec.binary or preset.traits.binary
        if binary is None:
            return spec
        if found := self._locate(os.path.expanduser(binary), spec):  # noqa: PTH111
            return dataclasses.replace(spec, binary=found)
        install = "install it"
        if preset.traits.install:
            install += f" with `{preset.traits.install}`"
        raise SetupError(
            f"{who}: the program {binary!r} is not found or not executable; "
            f'{install}, or set "binary" in {self.file}'
        )

    def _locate(self, program: str, spec: AgentSpec) -> str | None:
        """Return the full path of a program: a bare name is on PATH, others are in the project."""
        if Path(program).name == program:
            if found := shutil.which(program, path=spec.env.get("PATH")):
                return str(Path(found).absolute())
            return None
        for folder in (self.root / (spec.cwd or ""), self.root):
            if found := shutil.which(str(folder / program)):
                return found
        return None


def _first_installed_cli() -> str | None:
    for name in catalog.CLI_PRESETS:
        if shutil.which(_binary_from_variable(name) or name):
            return name
    return None


def _binary_from_variable(preset: str) -> str | None:
    if preset == "copilot":
        return os.environ.get("WF_COPILOT_BIN")
    return None


def _with_variables(spec: AgentSpec) -> AgentSpec:
    """Apply WF_TIMEOUT_MS and WF_COPILOT_BIN. They are set for one run, so they beat the file."""
    if timeout := os.environ.get("WF_TIMEOUT_MS", "").strip():
        seconds = config.timeout_from_variable("WF_TIMEOUT_MS", timeout)
        spec = dataclasses.replace(spec, timeout=seconds)
    return dataclasses.replace(spec, binary=_binary_from_variable(spec.preset) or spec.binary)


def identity(spec: AgentSpec) -> str:
    """Return a digest of all that changes this agent's answers, the same in any folder or machine.

    It is part of the key of every stored answer, so a change here makes users pay again.
    """
    traits = catalog.traits_of(spec.preset)
    variables = dict(spec.env)
    models = []
    if spec.model:
        models = [spec.model]
    if traits.binary or traits.model_variables or spec.pass_env or spec.inherit_env:
        chooses_model = environment.name_pattern((*traits.model_variables, "*MODEL")).match
        visible = environment.child_environment(spec)
        variables |= {name: value for name, value in visible.items() if chooses_model(name)}
        models = models or default_models(spec.preset, visible)
    if variables:
        secret = secret_variables(variables)
        common = environment.name_pattern(environment.COMMON).match
        variables = {n: v for n, v in variables.items() if n not in secret and not common(n)}
    program = traits.binary
    if spec.binary:
        program = Path(spec.binary).stem
    parts = [
        [spec.preset, models, spec.effort, spec.args, spec.system_prompt, spec.cwd],
        [spec.command, spec.json_command, spec.schema_command, spec.input, spec.output],
        [program, sorted(spec.allow), spec.no_model, spec.options, variables],
    ]
    text = json.dumps(parts, sort_keys=True)
    for path, name in ((sys.executable, "{python}"), (spec.project, "{project}")):
        if len(path) > 1:
            text = text.replace(json.dumps(path)[1:-1], name)
    return digest(text)


def describe(spec: AgentSpec, *, with_version: bool) -> AgentInfo:
    """Return what reports say of an agent. `with_version` starts the CLI, which takes a second."""
    version = None
    if with_version:
        version = _version(spec)
    return AgentInfo(
        name=spec.name,
        preset=spec.preset,
        model=spec.model,
        version=version,
        no_model=spec.no_model,
        billing_variables=environment.billing_variables(spec),
    )


def _version(spec: AgentSpec) -> str | None:
    binary = spec.binary or catalog.traits_of(spec.preset).binary
    if binary is None or command_for(spec, has_schema=False):
        return None
    try:
        finished = run_process(
            [binary, "--version"],
            # Not the project, whose settings a CLI might load.
            cwd=Path(sys.prefix).anchor,
            env=environment.child_environment(spec),
            timeout=VERSION_SECONDS,
        )
    except OSError:
        return None
    output = READABLE.decode(finished.stdout)
    number = re.search(r"\d{1,9}\.\d{1,9}(?:[.+-]\w{1,20}){0,4}", output, re.ASCII)
    if number is None or finished.exit_code != 0:
        return None
    return number[0]


def _usage_sources(spec: AgentSpec) -> set[str]:
    """Return the presets that report this agent's usage. The preset `command` reports none."""
    sources = set()
    for has_schema in (False, True):
        command = command_for(spec, has_schema=has_schema)
        if command is None:
            sources.add(spec.preset)
        elif output_format(spec).endswith("-json") and (spec.output or "json" in str(command)):
            sources.add(output_format(spec).removesuffix("-json"))
        else:
            sources.add("command")
    return sources


def tokens_are_known(spec: AgentSpec) -> bool:
    """Return whether a limit on tokens could be enforced for this agent."""
    return spec.no_model or all(catalog.traits_of(n).reports_tokens for n in _usage_sources(spec))


def cost_is_known(spec: AgentSpec) -> bool:
    """Return whether a limit on cost could be enforced for this agent."""
    if spec.no_model or all(catalog.traits_of(name).reports_cost for name in _usage_sources(spec)):
        return True
    return tokens_are_known(spec) and spec.model is not None and has_price(spec.model)
