"""What a workflow file's calls spell out, so that it can be checked before any of them runs."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_dynworkflow.pytest_plugin.discovery import read_source
from pytest_dynworkflow.pytest_plugin.outline import last_name, parse

# Evaluating these only looks things up: no function of the workflow is called.
_PLAIN = (
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Tuple, ast.List, ast.Dict),
    *(ast.BinOp, ast.BitOr, ast.Load),
)


class CallSites:
    def __init__(self, path: Path) -> None:
        self._statements = (parse(read_source(path)) or ast.Module([], [])).body

    def first_arguments(self, function: str) -> list[str]:
        calls = (call for statement in self._statements for call in _calls(statement, function))
        texts = (c.args[0].value for c in calls if c.args and isinstance(c.args[0], ast.Constant))
        return list(dict.fromkeys(text for text in texts if isinstance(text, str)))

    def schemas(self, namespace: dict[str, Any]) -> Iterator[tuple[int, object]]:
        """Each `schema=` that is made of the module's own names, with its line."""
        for statement in self._statements:
            keywords = [k for call in _calls(statement, "agent") for k in call.keywords]
            for node in (keyword.value for keyword in keywords if keyword.arg == "schema"):
                parts = list(ast.walk(node))
                names = {part.id for part in parts if isinstance(part, ast.Name)}
                if names & _bound_in(statement) or not all(isinstance(p, _PLAIN) for p in parts):
                    continue
                try:
                    schema = eval(ast.unparse(node), namespace)
                except Exception:
                    continue  # the item that gets there fails with a proper traceback
                if schema is not None:
                    yield node.lineno, schema


def _calls(statement: ast.stmt, function: str) -> Iterator[ast.Call]:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return (call for call in calls if last_name(call) == function)


def _bound_in(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name)
    return names
