"""What a file's syntax says about its steps and fixtures, before it is imported."""

from __future__ import annotations

import ast
import fnmatch
import re
import warnings
from collections.abc import Iterable, Iterator

from pytest_dynworkflow.glue.targets import PACKAGE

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
    def __init__(self, text: bytes, test_names: list[str], *, is_test_file: bool) -> None:
        tree = parse(text)
        self._tree = tree or ast.Module([], [])
        self._test_names = test_names
        self._nodes = list(_run_on_import(self._tree))
        self._imported: set[str] = set()
        self.imports_package = False
        decorators: set[str] = set()
        for node in self._nodes:
            if isinstance(node, ast.Import):
                self.imports_package |= any(_is_ours(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                self.imports_package |= _is_ours(node.module)
                self._imported |= {alias.asname or alias.name for alias in node.names}
                decorators |= {a.asname for a in node.names if a.asname and a.name in _DECORATORS}
        # A step inside a function comes from a factory, or, in a test file, is under test.
        nodes = self._nodes if is_test_file else list(ast.walk(self._tree))
        used = {last_name(node) for node in self._nodes if isinstance(node, ast.Call)}
        used |= {last_name(d) for node in nodes for d in getattr(node, "decorator_list", ())}
        self.has_steps = self.imports_package and not used.isdisjoint(_DECORATORS | decorators)
        if tree is None:
            self.has_steps = bool(re.search(rb"(?m)^(from|import) %s\b" % PACKAGE.encode(), text))

    @property
    def borrows_fixtures(self) -> bool:
        """Whether it imports fixtures, which may need ours."""
        users = [node for node in self._nodes if isinstance(node, _Function) and self._takes(node)]
        taken = {name for function in users for name in _parameters(function)}
        return "*" in self._imported or not taken.isdisjoint(self._imported)

    def asks_for(self, fixtures: set[str]) -> bool:
        """Whether a test or a fixture takes one of these, and not the file's own of that name."""
        return self._asks(self._tree, fixtures - self._imported)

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
