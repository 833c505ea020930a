"""A search or a listing of files, and what it gives on the project.

A query takes in no less than the agent's tool did: more files, more lines or more of each line.
So where the query gives the same again, the tool would too.
"""

from __future__ import annotations

import dataclasses
import posixpath
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pytest_dynworkflow.agents.probes.patterns import Dialect, LineMatch, LinePattern
from pytest_dynworkflow.agents.probes.rule_files import RuleDigests
from pytest_dynworkflow.agents.probes.tree import NotRepeatable, ProjectTree
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.text import EXACT_BYTES
from pytest_dynworkflow.project.globs import matcher

Shown = Literal["names", "sizes", "counts", "lines", "numbered lines", "contents"]
"""What the agent learns of each file that is found."""

IgnoreHandling = Literal["skipped", "if named", "perhaps", "included"]
"""Whether a tool sees the files that git ignores.

For ripgrep a glob overrules the ignore rules, which is `if named`. With `perhaps` the tool follows
rules in a way that is not modelled, so all files are taken and the rules must stay the same.
"""

FileDigests = dict[str, str]
"""For each file that was found, a digest of what was shown of it."""

_UNKNOWN = "?"
_DIGEST_LENGTH = 16
_UTF16_MARKS = (EXACT_BYTES.decode(b"\xff\xfe"), EXACT_BYTES.decode(b"\xfe\xff"))


@dataclass(frozen=True)
class FileQuery:
    """A search for text in files or, without patterns, a listing of them."""

    start: str = ""
    """The folder or the file, relative to the root."""
    globs: tuple[str, ...] = ()
    """Each as in `Search.glob`. With none, every file is taken."""
    any_case_names: bool = False
    recursive: bool = True
    ignored: IgnoreHandling = "skipped"
    shown: Shown = "names"
    patterns: tuple[str, ...] = ()
    dialect: Dialect = "ripgrep"
    ignore_case: bool = False
    words: bool = False
    multiline: bool = False
    before: int = 0
    """Lines of context. The same goes for `after`."""
    after: int = 0
    rules: str = ""
    """What `rules_that_count` gave when the query was first made."""

    def to_json(self) -> dict[str, object]:
        """Return the fields that differ from their defaults."""
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}

    @property
    def follows_git(self) -> bool:
        """Whether it leaves out files because git ignores them."""
        return self.ignored in ("skipped", "if named")

    def rules_that_count(self, rules: RuleDigests) -> str:
        """Return a digest of the rules that the agent's tool follows and the query does not."""
        if self.follows_git:
            return rules.of_tools
        if self.ignored == "perhaps":
            return rules.of_all
        return ""

    def covers(self, path: str) -> bool:
        """Return whether the file is one that the query looks at, unless git ignores it."""
        if path == self.start:
            return True
        return path.startswith(self._prefix) and self._is_named(path)

    def run(self, tree: ProjectTree, seconds: float) -> FileDigests:
        """Return all that the query finds. Raises NotRepeatable, UnknownSyntax or OSError.

        `seconds` are of this thread's CPU, so that a busy machine does not change the outcome.
        """
        deadline = time.thread_time() + seconds
        found = {}
        for path in self._walk(tree, deadline):
            if time.thread_time() > deadline:
                raise NotRepeatable(path)
            if (shown := self._digest(tree, path)) is None:
                continue
            # Whether a tool sees such a file turns on the ignore rules, so these are part of it.
            if self.follows_git and path != self.start and path in tree.tracked_but_ignored:
                shown += "!"
            found[path] = shown
        return found

    def run_on(self, tree: ProjectTree, paths: Iterable[str]) -> FileDigests:
        """Return what the query finds in these files alone. Raises like `run`."""
        found = {}
        for path in filter(self.covers, paths):
            mode = tree.mode(path)
            if mode and not stat.S_ISDIR(mode) and (shown := self._digest(tree, path)) is not None:
                found[path] = shown
        return found

    def check_patterns(self) -> None:
        """Raise UnknownSyntax if the lines that the patterns match cannot be told."""
        if self.patterns:
            self.line_pattern.may_occur_in("")

    @cached_property
    def line_pattern(self) -> LinePattern:
        """The patterns, ready for use. Raises UnknownSyntax."""
        return LinePattern(
            self.patterns, self.dialect, ignore_case=self.ignore_case, words=self.words
        )

    @cached_property
    def _prefix(self) -> str:
        return posixpath.join(self.start, "")

    @cached_property
    def _matches_glob(self) -> Callable[[str], bool]:
        return matcher([f"**/{self._folded(glob)}{{,/**}}" for glob in self.globs])

    def _folded(self, name: str) -> str:
        if self.any_case_names:
            return name.casefold()
        return name

    def _is_named(self, path: str) -> bool:
        return not self.globs or self._matches_glob(self._folded(path.removeprefix(self._prefix)))

    def _walk(self, tree: ProjectTree, deadline: float) -> Iterator[str]:
        mode = tree.mode(self.start)
        if stat.S_ISREG(mode):
            yield self.start
            return
        if not stat.S_ISDIR(mode):
            raise NotRepeatable(self.start)
        folders = [self.start]
        while folders:
            if time.thread_time() > deadline:
                raise NotRepeatable(self.start)
            for path, is_folder in tree.children(folders.pop()):
                if self._skips(tree, path):
                    continue
                if is_folder and self.recursive:
                    folders.append(path)
                elif self._is_named(path):
                    yield path

    def _skips(self, tree: ProjectTree, path: str) -> bool:
        if not self.follows_git or path not in tree.ignored:
            return False
        return self.ignored == "skipped" or not self._is_named(path)

    def _digest(self, tree: ProjectTree, path: str) -> str | None:
        """Return a digest of what is shown of a file, or None if it is not found."""
        if not self.patterns:
            if self.shown == "sizes" and stat.S_ISREG(tree.mode(path)):
                return str(tree.size(path))
            if not self.recursive and stat.S_ISDIR(tree.mode(path)):
                return "/"
            return ""
        content = tree.text(path)
        if content is None:
            return None
        if content.is_recent:  # the agent may have seen something else
            return _UNKNOWN
        parts = self._shown_parts(content.text)
        if not parts:
            return None
        return digest(*parts)[:_DIGEST_LENGTH]

    def _shown_parts(self, text: str) -> list[str]:
        if text.startswith(_UTF16_MARKS):  # ripgrep decodes such a file first
            return [text]
        if not self.line_pattern.may_occur_in(text):
            return []
        if self.multiline or "\0" in text:
            return [text]
        lines = text.removesuffix("\n").split("\n")
        matches = {}
        for number, line in enumerate(lines):
            if (match := self.line_pattern.match(line)) is not LineMatch.NO:
                matches[number] = match
        if not matches:
            return []
        # Of an empty file, no line is searched.
        if self.shown == "contents" or not text:
            return [text]
        if self.shown == "names" and LineMatch.YES in matches.values():
            return ["found"]
        if self.shown == "counts" and LineMatch.MAYBE not in matches.values():
            return ["count", str(len(matches))]
        return self._with_context(lines, matches)

    def _with_context(self, lines: list[str], matches: Iterable[int]) -> list[str]:
        parts: list[str] = []
        end = 0
        for match in matches:
            first = max(end, match - self.before)
            if first > end and parts and (self.before or self.after):
                parts.append("gap")
            end = min(len(lines), match + self.after + 1)
            for number in range(first, end):
                if self.shown == "numbered lines":
                    parts.append(str(number))
                parts.append(f":{lines[number]}")
        return parts


FOLDER_LISTING = FileQuery(recursive=False, ignored="included")
"""The names in one folder, as `ls` gives them."""
