"""What a file's syntax says about its steps and fixtures, before it is imported."""

from __future__ import annotations

import ast
import fnmatch
import re
import warnings
from collections.abc import Iterable, Iterator

from pytest_dynworkflow.pytest_plugin.discovery import PACKAGE

_DECORATORS = frozenset({"each", "gather", "once", "rounds"})
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse(text: bytes) -> ast.Module | None:
    """What is wrong with a file is for its import to say."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError):
            return None


def last_name(node: ast.AST) -> str:
    """`c` for `c`, `a.b.c` and `a.b.c(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", "")


class Outline:
    def __init__(self, text: bytes, test_names: list[str], makers: set[str]) -> None:
        """`makers` are the names under which other modules offer decorators and factories."""
        tree = parse(text)
        self._tree = tree or ast.Module([], [])
        self._test_names = test_names
        self._nodes = list(_run_on_import(self._tree))
        imports = [node for node in self._nodes if isinstance(node, ast.ImportFrom)]
        modules = [a.name for n in self._nodes if isinstance(n, ast.Import) for a in n.names]
        self.imports_package = any(map(_is_ours, [*modules, *(n.module for n in imports)]))
        self._imported = {a.asname or a.name: a.name for node in imports for a in node.names}
        given = makers | (_DECORATORS if self.imports_package else set())
        given |= {alias for alias, name in self._imported.items() if name in given}
        self.makers = _with_factories(self._tree, given) if given else given
        """The names that make steps when they are called."""
        used = {last_name(node) for node in self._nodes if isinstance(node, ast.Call)}
        used |= {last_name(d) for node in self._nodes for d in getattr(node, "decorator_list", ())}
        self.has_steps = not used.isdisjoint(self.makers)
        if tree is None:
            self.has_steps = bool(makers) or PACKAGE.encode() in text

    @property
    def step_names(self) -> set[str]:
        def is_step(node: ast.stmt) -> bool:
            made_by = getattr(node, "decorator_list", [])
            if isinstance(node, ast.Assign) and isinstance(call := node.value, ast.Call):
                made_by = [call.func]
            return not self.makers.isdisjoint(map(last_name, made_by))

        return {name for node in _members(self._tree) if is_step(node) for name in _bound(node)}

    def only_imports(self, names: set[str]) -> bool:
        """Whether it imports one of these and never uses it, which is how steps are borrowed."""
        aliases = {alias for alias, name in self._imported.items() if name in names}
        used = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}
        return bool((names if "*" in self._imported else aliases) - used)

    @property
    def borrows_fixtures(self) -> bool:
        """Whether it imports fixtures, which may need ours."""
        users = [node for node in self._nodes if isinstance(node, _Function) and self._takes(node)]
        taken = {name for function in users for name in _parameters(function)}
        return "*" in self._imported or not taken.isdisjoint(self._imported)

    def asks_for(self, fixtures: set[str]) -> bool:
        """Whether a test or a fixture takes one of these, and not the file's own of that name."""
        return self._asks(self._tree, fixtures - self._imported.keys())

    def _asks(self, scope: ast.Module | ast.ClassDef, fixtures: set[str]) -> bool:
        members = list(_members(scope))
        functions = [node for node in members if isinstance(node, _Function) and self._takes(node)]
        marks = [node for node in members if isinstance(node, ast.Assign)]
        fixtures = fixtures - _parametrized([*marks, *getattr(scope, "decorator_list", ())])
        fixtures -= {name for f in functions if (name := _fixture_name(f)) not in _parameters(f)}
        return any(
            (fixtures - _parametrized(function.decorator_list)) & _parameters(function)
            for function in functions
        ) or any(self._asks(node, fixtures) for node in members if isinstance(node, ast.ClassDef))

    def _takes(self, function: _Function) -> bool:
        """Whether its parameters are fixtures."""
        is_test = any(fnmatch.fnmatch(function.name, f"{name}*") for name in self._test_names)
        return is_test or bool(_fixture_name(function))


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == PACKAGE


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _Function):
            yield from _run_on_import(child)


def _members(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
            if not isinstance(child, _Function | ast.ClassDef):
                yield from _members(child)


def _with_factories(tree: ast.Module, makers: set[str]) -> set[str]:
    mentions = {}
    for node in _members(tree):
        body = node.body if isinstance(node, _Function | ast.ClassDef) else [node]
        for name in _bound(node):
            mentions[name] = {last_name(part) for line in body for part in ast.walk(line)}
    while more := {name for name, names in mentions.items() if names & makers} - makers:
        makers = makers | more
    return makers


def _bound(node: ast.stmt) -> set[str]:
    if isinstance(node, _Function | ast.ClassDef):
        return {node.name}
    return {target.id for target in getattr(node, "targets", ()) if isinstance(target, ast.Name)}


def _parameters(function: _Function) -> set[str]:
    return {argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)}


def _fixture_name(function: _Function) -> str:
    for decorator in function.decorator_list:
        if last_name(decorator) == "fixture":
            given = [k.value for k in getattr(decorator, "keywords", ()) if k.arg == "name"]
            return str(getattr(given[0], "value", "")) if given else function.name
    return ""


def _parametrized(marks: Iterable[ast.AST]) -> set[str]:
    calls = (node for mark in marks for node in ast.walk(mark) if isinstance(node, ast.Call))
    names = (call.args[0] for call in calls if last_name(call) == "parametrize" and call.args)
    return {word for node in names for word in re.findall(r"\w+", ast.unparse(node))}
