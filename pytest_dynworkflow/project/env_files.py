"""The secrets in a project's ignored `.env` files."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.secrets import secret_variables
from pytest_dynworkflow.model.text import EXACT_BYTES
from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.project.project import Project

_TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env.dist")
_REFERENCE = re.compile(r"\$\{[^}]*\}|\$[A-Z_][A-Z0-9_]*")


def env_file_secrets(project: Project) -> Iterator[dict[str, str]]:
    """Yield the secrets of each ignored `.env` and `.env.*` file, by name.

    A value that is still as in the template beside the file, such as `postgres`, is no secret.
    """
    files = _env_files(project)
    for file in sorted(files, key=lambda file: (len(file.parts), file)):
        templates = {file.with_name(name) for name in _TEMPLATES} - files
        public = {value for template in templates for _, value in _secrets_of(template)}
        for name, value in _secrets_of(file):
            if value not in public:
                yield {name: value}


def _env_files(project: Project) -> set[Path]:
    """Return the ignored files, and those directly inside an ignored folder."""
    root = project.root
    ignored = []
    with suppress(SetupError):  # listing the project then fails too, and says why
        ignored = project.ignored_paths()
    files = {root / path for path in ignored if _is_env_name(path.rpartition("/")[2])}
    folders = [path for path in ignored if path.endswith("/") and not ignore.is_byproduct(path)]
    if not project.in_repository:
        folders.append("")  # with no repository there may be no .gitignore
    for folder in folders:
        with suppress(OSError):
            names = filter(_is_env_name, os.listdir(root / folder))  # noqa: PTH208
            files.update(root / folder / name for name in names if name not in _TEMPLATES)
    return files


def _is_env_name(name: str) -> bool:
    return name == ".env" or name.startswith(".env.")


def _secrets_of(file: Path) -> Iterator[tuple[str, str]]:
    for name, value in _variables_of(file):
        for secret in secret_variables({name: value}).values():
            if not _REFERENCE.fullmatch(secret):
                yield name, secret


def _variables_of(file: Path) -> Iterator[tuple[str, str]]:
    """Yield every value that a program might take from the file, overridden ones included."""
    text = _text_of(file)
    if not text:
        return
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    known = dict(os.environ)
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.error:
            # Other readers take such a line as it stands: Docker knows no quotes.
            for name, value in re.findall(r"(\w+)\s*[=:](.*)", binding.original.string):
                yield name, value.strip().strip("\"'")
        elif binding.key and binding.value:
            expanded = "".join(atom.resolve(known) for atom in parse_variables(binding.value))
            known[binding.key] = expanded
            yield binding.key, binding.value
            yield binding.key, expanded


def _text_of(file: Path) -> str:
    """Return a file's text, which is empty for a folder, a pipe, or what cannot be read."""
    try:
        if not file.is_file():
            return ""
        data = file.read_bytes()
    except OSError:
        return ""
    with suppress(UnicodeError):
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # as PowerShell's > writes it
            return data.decode("utf-16")
    return EXACT_BYTES.decode_document(data)
