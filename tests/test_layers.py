"""Imports point one way."""

import ast
from pathlib import Path

import pytest_dynworkflow

PACKAGE = Path(pytest_dynworkflow.__file__).parent
LAYERS = [
    {"model"},
    {"project", "processes"},
    {"workflow", "agents", "journal", "workspace", "reports"},
    {"landing"},
    {"engine", "fixtures"},
    {"workers"},
    {"pytest_plugin"},
    {"cli"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_package_imports_only_from_those_below_it():
    wrong = []
    for package, height in HEIGHT.items():
        for path in (PACKAGE / package).rglob("*.py"):
            for name in imports_of(path):
                top, second, *_ = f"{name}.".split(".")
                ours = top == PACKAGE.name and second != package
                upward = ours and HEIGHT.get(second, 0) >= max(height, 1)
                knows_pytest = top in ("pytest", "xdist") and height < HEIGHT["workers"]
                if upward or knows_pytest or top == "_pytest":
                    wrong.append(f"{path.relative_to(PACKAGE)}: {name}")
    assert wrong == []
