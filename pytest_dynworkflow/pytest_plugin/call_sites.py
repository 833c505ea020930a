"""Reads the calls in a workflow file, so that their arguments can be checked before the run."""

from __future__ import annotations

import ast
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_dynworkflow.pytest_plugin.source_text import DECORATORS, read_source

# Evaluating these only looks things up: no function of the workflow is called.
_LOOKUP_NODES = (
    ast.Name,
    ast.Attribute,
    ast.Subscript,
    ast.Constant,
    ast.Tuple,
    ast.List,
    ast.Dict,
    ast.BinOp,
    ast.BitOr,
    ast.Load,
)


class CallSites:
    """The syntax tree of one file, with queries about the calls and names in it."""

    def __init__(self, path: Path) -> None:
        # Importing the file reports its warnings and errors.
        with warnings.catch_warnings(action="ignore"):
            try:
                self._tree = ast.parse(read_source(path))
            except (SyntaxError, ValueError):
                self._tree = ast.Module([], [])

    def used_names(self) -> set[str]:
        """Return the variables that the file reads."""
        names = (node for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Load)}

    def has_step_decorator(self) -> bool:
        """Return whether a function at the top of the file is decorated as a step."""
        for statement in self._tree.body:
            for decorator in getattr(statement, "decorator_list", ()):
                name = ast.unparse(decorator).partition("(")[0].rpartition(".")[2]
                if name.encode() in DECORATORS:
                    return True
        return False

    def imports(self, module: ModuleType) -> Iterator[tuple[str, object]]:
        """Yield each name that a `from` line at the top of the file binds, with its value there."""
        for statement in self._tree.body:
            if not isinstance(statement, ast.ImportFrom):
                continue
            relative_name = "." * statement.level + (statement.module or "")
            origin = sys.modules.get(importlib.util.resolve_name(relative_name, module.__package__))
            members = getattr(origin, "__dict__", {})
            for alias in statement.names:
                if alias.name != "*":
                    yield alias.asname or alias.name, members.get(alias.name)
                    continue
                public = [name for name in members if not name.startswith("_")]
                for name in members.get("__all__", public):
                    yield name, members.get(name)

    def first_arguments(self, function: str) -> list[str]:
        """Return the distinct string literals that calls of `function` have as first argument."""
        found = []
        for statement in self._tree.body:
            for call in _calls_of(function, statement):
                match call.args:
                    case [ast.Constant(value=str(text)), *_] if text not in found:
                        found.append(text)
        return found

    def schemas(self, namespace: dict[str, Any]) -> Iterator[tuple[int, object]]:
        """Yield the line and value of each `schema=` that is made of the module's own names."""
        for statement in self._tree.body:
            for node in _schema_arguments(statement):
                if not _is_global_lookup(node, statement):
                    continue
                try:
                    schema = eval(ast.unparse(node), namespace)
                except Exception:
                    continue  # the item that gets there fails with a proper traceback
                if schema is not None:
                    yield node.lineno, schema


def _calls_of(function: str, statement: ast.stmt) -> Iterator[ast.Call]:
    for node in ast.walk(statement):
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name == function:
                yield node


def _schema_arguments(statement: ast.stmt) -> Iterator[ast.expr]:
    for call in _calls_of("agent", statement):
        for keyword in call.keywords:
            if keyword.arg == "schema":
                yield keyword.value


def _is_global_lookup(expression: ast.expr, statement: ast.stmt) -> bool:
    """Return whether the expression calls nothing, and uses no name that the statement binds."""
    parts = list(ast.walk(expression))
    if not all(isinstance(part, _LOOKUP_NODES) for part in parts):
        return False
    names = {part.id for part in parts if isinstance(part, ast.Name)}
    return names.isdisjoint(_names_bound_in(statement))


def _names_bound_in(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name)
    return names
