"""Write workflows/NAME.py and an agents.json. With no name, list the examples."""

from __future__ import annotations

import argparse
import ast
import json
import os
import re
import sys
from pathlib import Path

from pytest_dynworkflow.agents.config import DEFAULT_FILE
from pytest_dynworkflow.agents.json_input import choices_after
from pytest_dynworkflow.cli import context, installation
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.reports.text import command_line

_MINIMAL = '''\
"""Ask one question about each file, and put the answers in a table."""

from pydantic import BaseModel

from pytest_dynworkflow import Results, each, files, gather, param

QUESTION = param("question", "What is this file for? Answer in one sentence.")


class Answer(BaseModel):
    file: str
    text: str


@each(file=files(*param("glob", ["**/*"]), exclude=[".*/**", "workflows/**"]))
def ask(file: str, agent) -> Answer:
    return Answer(file=file, text=agent("reader", f"{QUESTION}\\nFile: {file}", inputs=[file]))


@gather(answers=ask)
def summary(answers: Results[Answer], report):
    report.table(QUESTION, [answer.model_dump() for answer in answers])
'''
# pytest imports a workflow by its file's name, so these would be mistaken for another module.
_TAKEN = {*sys.stdlib_module_names, "conftest", "git", "py", "pydantic", "pytest", "xdist"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow new`."""
    parser.add_argument("name", nargs="?", help="an example's name, or your own for a minimal one")
    parser.add_argument("--from", dest="example", help="start from this example")
    context.add_pytest_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Write the workflow, and print the commands that run it."""
    examples = installation.examples()
    name = arguments.name or arguments.example or ""
    name = name.removeprefix("workflows/").removesuffix(".py")
    if not name:
        _list(examples)
        return 0
    _check_name(name)
    example = (arguments.example or name).removesuffix(".py").replace("-", "_")
    if arguments.example and example not in examples:
        raise SetupError(f"no example {example!r}; {choices_after(example, examples, 'examples')}")
    config = context.read_config(arguments)
    root = context.project_root(config)
    path = root / "workflows" / f"{name}.py"
    shown = os.path.relpath(path)
    if example in examples:
        content = examples[example].read_bytes()
        message = f"Wrote {shown} from the example {example}."
    else:
        content = _MINIMAL.encode("utf-8")
        message = f"Wrote {shown}, a minimal workflow. `dynworkflow new` lists the examples."
    if not _create(path, content):
        raise SetupError(f"{shown} exists, and is left as it is; choose another name")
    print(message)
    print(_write_agents(root, options.agents_file(config) or root / DEFAULT_FILE))
    command = command_line([*installation.pytest_command(), shown])
    print(f"\nPlan:      {command} --wf-plan")
    print(f"Rehearse:  {command} --wf-agent fake")
    print(f"Run:       {command} -n 8 --wf-max-calls 100")
    return 0


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise SetupError(f"{name!r} cannot name a workflow; use letters, digits and _, as in audit")
    if name in _TAKEN:
        raise SetupError(f"Python already has a module {name!r}; try {name}_workflow")


def _list(examples: dict[str, Path]) -> None:
    width = max(map(len, examples), default=0)
    for name, path in examples.items():
        summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        print(f"{name:{width}}  {summary}")
    print("\n`dynworkflow new NAME` copies one. Any other name gives a minimal workflow.")


def _write_agents(root: Path, file: Path) -> str:
    """Write an agents.json for the installed CLIs if there is none, and say what was done."""
    shown = os.path.relpath(file)
    if os.path.lexists(file):
        return f"Kept {shown}."
    clis = list(installation.installed_clis(root))
    if not clis:
        return "No agent CLI is on PATH; `dynworkflow doctor` says how to install one."
    agents = {"default": clis[0]} | {name: name for name in clis[1:]}
    _create(file, json.dumps({"agents": agents}, indent=2).encode("ascii") + b"\n")
    return f"Wrote {shown}: {clis[0]} plays every role."


def _create(path: Path, content: bytes) -> bool:
    """Write a new file. Return False, and write nothing, if something is there already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True
