"""The reference names all that the code offers, and no page names what it does not."""

import argparse
import dataclasses
import inspect
import re
import shlex
from typing import get_args

import pytest

import pytest_dynworkflow as api
from pytest_dynworkflow import hookspecs
from pytest_dynworkflow.cli.main import make_parser
from pytest_dynworkflow.model.calls import Cause
from pytest_dynworkflow.pytest_plugin.options import add_options
from tests.docs.pages import PAGES, ROOT, blocks, for_each

REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")


class Declared:
    """Takes the place of pytest's parser."""

    def __init__(self):
        self.options, self.settings = set(), set()
        add_options(self)

    def getgroup(self, *_):
        return self

    def addoption(self, name, **_):
        self.options.add(name)

    def addini(self, name, *_, **__):
        self.settings.add(name)


def signature(name, function):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parameters = inspect.signature(function).parameters.values()
    listed = [stars.get(p.kind, "") + p.name for p in parameters if p.name != "self"]
    return f"`{name}({', '.join(listed)})`"


def spelling(name, value):
    return signature(name, value) if inspect.isfunction(value) else f"`{name}`"


def members(kind):
    return {name: value for name, value in vars(kind).items() if not name.startswith("_")}


def row_of(name):
    return re.search(rf"^\| `{name}[ `].*", REFERENCE, re.MULTILINE)[0]


def commands(parser):
    nested = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not nested:
        yield parser
    for action in nested:
        for child in action.choices.values():
            yield from commands(child)


def test_every_name_signature_and_hook_is_there():
    wanted = [spelling(name, getattr(api, name)) for name in api.__all__]
    wanted += [signature("agent", api.Agent.__call__), signature("shell", api.Shell.__call__)]
    for kind in (api.Workspace, api.Report):
        wanted += [spelling(f"{kind.__name__.lower()}.{n}", v) for n, v in members(kind).items()]
    wanted += [spelling(n, v) for n, v in vars(hookspecs).items() if n.startswith("pytest_")]
    wanted += [f"`{cause}`" for cause in get_args(Cause)]
    assert [text for text in wanted if text not in REFERENCE] == []


@pytest.mark.parametrize("name", ["Results", "History", "Outcome", "Completed", "Comparison"])
def test_every_member_is_in_its_types_row(name):
    kind = getattr(api, name)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    wanted = [spelling(*pair) for pair in members(kind).items()] + [f"`{f.name}`" for f in fields]
    assert [text for text in wanted if text not in row_of(name)] == []


def test_options_settings_and_variables_are_exactly_those_of_the_code():
    declared = Declared()
    assert set(re.findall(r"^\| `(--wf-[\w-]+)", REFERENCE, re.MULTILINE)) == declared.options
    assert set(re.findall(r"`(wf_\w+)`", REFERENCE)) == declared.settings
    sources = (path.read_text(encoding="utf-8") for path in ROOT.glob("pytest_dynworkflow/**/*.py"))
    variables = set(re.findall(r'"(WF_[A-Z_]+)"', "".join(sources)))
    assert set(re.findall(r"^\| `(WF_\w+)`", REFERENCE, re.MULTILINE)) == variables


def test_every_command_is_there_with_its_own_flags():
    for parser in commands(make_parser()):
        flags = {flag for action in parser._actions for flag in action.option_strings}
        own = flags - {"-h", "--help", "--rootdir"} - Declared().options
        assert set(re.findall(r"--[\w-]+", row_of(parser.prog))) == own


@for_each(PAGES)
def test_a_page_uses_only_real_options_and_commands(page):
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"--wf-[a-z-]*[a-z]", text)) <= Declared().options
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("dynworkflow "):
            assert "run" in make_parser().parse_args(shlex.split(line, comments=True)[1:])
