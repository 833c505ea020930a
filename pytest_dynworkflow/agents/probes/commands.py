"""A read-only shell command, and a digest of its output that is the same in any checkout."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
from dataclasses import dataclass

from pytest_dynworkflow.agents.probes.tree import NotRepeatable, ProjectTree
from pytest_dynworkflow.model.digests import digest

SHELLS = ("sh", "bash", "zsh")

_ROOT = "\0"
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+")
_WALKS_FOLDERS = re.compile(r"\b(?:rg|[ef]?grep|find|fd)\b")
_AFTER_PATH = re.compile(r":|-\d+-|$")
_LONGEST_PATH = 400
_MOST_PATHS_TRIED = 4


@dataclass(frozen=True, slots=True)
class ShellCommand:
    """A script that an agent ran where it could neither write nor reach the network."""

    agent: str
    """The entry whose CLI confines it."""
    shell: str
    """One of SHELLS."""
    folder: str
    """Where it ran, relative to the root."""
    script: str
    """With a NUL in place of the project's path."""

    def script_in(self, root: str) -> str:
        """Return the script for the project in this folder. Raises NotRepeatable."""
        if _ROOT in self.script and not _NEEDS_NO_QUOTES.fullmatch(root):
            raise NotRepeatable(root)
        return self.script.replace(_ROOT, root)

    def result(self, exit_code: int, output: str, root: str, tree: ProjectTree) -> str:
        """Return a digest of how the command ended and what it printed."""
        lines = without_root(output, root).split("\n")
        if _WALKS_FOLDERS.search(self.script):
            lines = self._in_order_of_files(lines, tree)
        return digest(str(exit_code), "\n".join(lines))

    def _in_order_of_files(self, lines: list[str], tree: ProjectTree) -> list[str]:
        """Sort each run of lines that start with a path: searches meet files in any order.

        The lines of one file keep their order, and so do all other lines.
        """
        named: list[tuple[str, str]] = []
        for line in lines:
            # Between two files, this separator of context goes with neither.
            if line != "--" or not named or not named[-1][0]:
                named.append((self._leading_path(line, tree), line))
        ordered = []
        for _, run in itertools.groupby(named, key=lambda pair: bool(pair[0])):
            ordered += [line for _, line in sorted(run, key=lambda pair: pair[0])]
        return ordered

    def _leading_path(self, line: str, tree: ProjectTree) -> str:
        """Return the project's path that the line starts with, or "" if there is none."""
        ends = _AFTER_PATH.finditer(line, 1, _LONGEST_PATH)
        for end in itertools.islice(ends, _MOST_PATHS_TRIED):
            name = line[: end.start()]
            if name.startswith(f"{_ROOT}/"):
                path = name.removeprefix(f"{_ROOT}/")
            else:
                path = posixpath.join(self.folder, name)
            if name and tree.mode(posixpath.normpath(path)):
                return name
        return ""


def without_root(text: str, root: str) -> str:
    """Return the text with a NUL in place of the project's path, by either of its names."""
    names = sorted({root, os.path.realpath(root)}, key=len, reverse=True)
    return re.sub(rf"(?<![\w./])(?:{'|'.join(map(re.escape, names))})(?![\w.-])", _ROOT, text)
