"""The files of rules that keep a search tool from seeing other files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.git import GitFailed, run_git, split_names

RULE_FILES = (".gitignore", ".ignore", ".rgignore", ".fdignore", ".geminiignore")


@dataclass(frozen=True, slots=True)
class RuleDigests:
    """What the rule files in and above a project hold."""

    of_tools: str
    """A digest of those that git does not follow. It is empty if there are none."""
    of_all: str
    """The same with the project's .gitignore files."""
    may_show_ignored: bool
    """Tools may see what git ignores: there is no repository, or a rule takes a file back in."""


def read_rules(root: str) -> RuleDigests:
    """Read a project's rule files. Raises OSError."""
    names = set(RULE_FILES)
    in_repository = True
    try:
        pathspecs = [f":(glob)**/{name}" for name in RULE_FILES]
        command = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
        names.update(split_names(run_git(Path(root), *command, *pathspecs)))
    except GitFailed:
        in_repository = False
    for depth in range(1, len(Path(root).parents) + 1):
        names.update("../" * depth + name for name in RULE_FILES[1:])
    files = {name: Path(root, name) for name in sorted(names)}
    texts = {name: file.read_bytes() for name, file in files.items() if file.is_file()}
    of_tools = {name: text for name, text in texts.items() if not name.endswith(".gitignore")}
    takes_back = any(b"\n!" in b"\n" + text for text in of_tools.values())
    return RuleDigests(_digest(of_tools), _digest(texts), takes_back or not in_repository)


def _digest(texts: dict[str, bytes]) -> str:
    if not texts:
        return ""
    return digest(*texts, *texts.values())
