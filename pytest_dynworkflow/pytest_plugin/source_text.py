"""Plain text searches in a Python file that has not been imported yet.

They work on bytes and parse nothing, because every run that names a folder pays for them.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator
from pathlib import Path

PACKAGE = b"pytest_dynworkflow"
DECORATORS = (b"each", b"gather", b"once", b"rounds")

# These are compiled on first use: most runs need none of them.
_IMPORT = rb"(?m)(?:^|[;:])[ \t]*(?:from +([\w.]+) +)?import\b *(\([^)]*|[^;\n]*)"
_DECORATOR_LINE = rb"(?m)^@(?:\w+\.)*(?:" + b"|".join(DECORATORS) + rb")\b"
_FUNCTION = rb"(?s)(@[\w.]*fixture\b.*?)?def (\w+)\(([^)]*)"
_FIXTURE_ALIAS = rb"""name=["'](\w+)"""
_PARAMETRIZED = rb"""parametrize\(\s*(\([^)]*|\[[^]]*|"[^"]*|'[^']*)"""
_FIRST_WORD_OF_ENTRY = rb"(?:^\(?|,)\s*([\w.]+|\*(?!\w))"


def read_source(path: Path) -> bytes:
    """Return a file's bytes. One that cannot be read is empty here, and pytest reports it."""
    try:
        return path.read_bytes()
    except OSError:
        return b""


def read_for_search(path: Path) -> bytes:
    """Return a file's bytes without a byte-order mark, and without the zero bytes of UTF-16.

    Python refuses UTF-16, but can only say so if the file is still taken for a workflow.
    """
    return read_source(path).lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"")


def import_statements(text: bytes) -> Iterator[tuple[bytes | None, list[bytes]]]:
    """Yield the module after `from`, if there is one, and the names after `import`."""
    code = re.sub(rb"#.*|\\\r?\n", b"", text)
    for statement in re.finditer(_IMPORT, code):
        yield statement[1], re.findall(_FIRST_WORD_OF_ENTRY, statement[2])


def imports_step_decorator(text: bytes) -> bool:
    """Return whether the text mentions our package, and imports it whole or a step decorator."""
    if PACKAGE not in text:
        return False
    for _, names in import_statements(text):
        if any(name.partition(b".")[0] in (PACKAGE, b"*", *DECORATORS) for name in names):
            return True
    return False


def has_decorator_line(text: bytes) -> bool:
    """Return whether the text mentions our package, and a line starts with a step decorator."""
    return PACKAGE in text and re.search(_DECORATOR_LINE, text) is not None


def requests_fixture(text: bytes, fixtures: set[str], test_prefixes: list[str]) -> bool:
    """Return whether a test or a fixture in the text takes one of `fixtures` as a parameter.

    A name that the text defines as a fixture, imports or parametrizes is its own, and no request.
    """
    mentioned = {name for name in map(str.encode, fixtures) if name in text}
    if not mentioned:
        return False

    requested: set[bytes] = set()
    own: set[bytes] = set()
    for fixture_decorator, function, signature in re.findall(_FUNCTION, text):
        parameters = re.findall(_FIRST_WORD_OF_ENTRY, signature)
        if fixture_decorator:
            names = re.findall(_FIXTURE_ALIAS, fixture_decorator) or [function]
            own.update(name for name in names if name not in parameters)  # else it wraps ours
            requested.update(parameters)
        elif not mentioned.isdisjoint(parameters) and _is_test_name(function, test_prefixes):
            requested.update(parameters)
    requested &= mentioned
    if requested <= own:
        return False

    for _, names in import_statements(text):
        own.update(names)
    for argument_names in re.findall(_PARAMETRIZED, text):
        own.update(re.findall(rb"\w+", argument_names))
    return not requested <= own


def _is_test_name(function: bytes, test_prefixes: list[str]) -> bool:
    return any(fnmatch.fnmatch(function.decode("ascii"), f"{prefix}*") for prefix in test_prefixes)
