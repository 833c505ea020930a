"""The rules of the code's layout: imports point one way, and each thing has one name."""

import ast
import graphlib
import re
from collections import defaultdict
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


def modules():
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        yield name.removesuffix(".__init__"), path


def test_no_modules_import_each_other_in_a_circle():
    paths = dict(modules())
    graph = {}
    for name, path in paths.items():
        imported = {part for each in imports_of(path) for part in (each, each.rpartition(".")[0])}
        # A package's own module imports nothing at run time, and names all that is public.
        graph[name] = {each for each in imported & paths.keys() if paths[each].stem != "__init__"}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)


def test_no_type_name_means_two_things():
    homes = defaultdict(list)
    for module, path in modules():
        for node in ast.parse(path.read_bytes()).body:
            names = [node.name] if isinstance(node, ast.ClassDef) else []
            for target in getattr(node, "targets", [getattr(node, "target", None)]):
                names.append(getattr(target, "id", ""))
            for name in filter(re.compile("_?[A-Z][a-z]").match, names):
                homes[name.lstrip("_")].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_every_module_and_class_has_a_docstring():
    lacking = [
        (module, getattr(node, "name", ""))
        for module, path in modules()
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert lacking == []


def test_only_the_text_policies_name_an_error_handler():
    handlers = r'"(surrogate\w+|backslashreplace)"|errors="|, "(replace|ignore)"\)'
    named = [module for module, path in modules() if re.search(handlers, path.read_text("utf-8"))]
    assert named == ["pytest_dynworkflow.model.text"]
