"""Fingerprints, by which a finding is recognised in another run.

A fingerprint starts with an anchor: a hash of the file's name, the text of the line and the blocks
around it. It leaves out the line's number and the finding's wording, so it survives changes to
both. Baselines and code hosts store fingerprints, so the way they are made must not change.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord
from pytest_dynworkflow.reports.source import read_lines
from pytest_dynworkflow.reports.text import spell_out

MOST_DRIFT = 5
"""How many lines away from its entry in the baseline a finding may be reported."""


def rank(finding: FindingRecord) -> tuple[int, str, int, str]:
    """Return the key that sorts findings worst first, and then by location."""
    return SEVERITIES.index(finding.severity), finding.file, finding.line or 0, finding.title


def anchor_of(fingerprint: str) -> str:
    """Return the part of a fingerprint that all findings on one line share."""
    return fingerprint.partition("-")[0]


def anchor_for(text: str) -> str:
    """Hash the text that identifies a place."""
    # A file name that is not valid UTF-8 holds lone surrogates, which are hashed as their escapes.
    valid = re.sub("[\ud800-\udfff]", spell_out, text)
    return hashlib.sha256(valid.encode("utf-8")).hexdigest()[:32]


def anchor_without_code(file: str, line: int | None) -> str:
    """Return the anchor of a whole file, or of a line that cannot be read."""
    return anchor_for(f"{file}\n{line or 0}")


class SourceFile:
    """A file that findings name, with the anchors of its lines, which are counted from 1."""

    def __init__(self, root: Path, file: str, last_line: int) -> None:
        """No line after `last_line` will be asked for."""
        self.root = root
        self.file = file
        self._lines = read_lines(root, file)
        self._identities = _line_identities(self._lines[: max(0, last_line)])

    def has(self, line: int) -> bool:
        return 0 < line <= len(self._identities)

    def text(self, line: int) -> str:
        return self._lines[line - 1]

    def context(self, line: int) -> str:
        """Return what identifies a line: the file's name, the blocks around it and its code."""
        if not self.has(line):
            return self.file
        return f"{self.file}\n{self._identities[line - 1]}"

    def anchor(self, line: int) -> str:
        if not self.has(line):
            return anchor_without_code(self.file, line)
        return anchor_for(self.context(line))

    def in_one_block(self, line: int, other: int) -> bool:
        return self._blocks[line - 1] == self._blocks[other - 1]

    @cached_property
    def _blocks(self) -> list[int]:
        # Its patterns take time to compile, and few runs get here.
        from pytest_dynworkflow.reports.blocks import block_numbers

        return block_numbers(self._lines)


def _line_identities(lines: list[str]) -> list[str]:
    """Describe each line by its enclosing blocks, its text, and its rank among equal lines."""
    identities = []
    blocks: list[tuple[int, str]] = []
    seen: Counter[str] = Counter()
    for line in lines:
        code = "".join(line[:400].split())
        indent = len(line) - len(line.lstrip())
        # `) -> None:` continues the head of a block; it does not open another.
        opens = bool(code) and code[0] not in ")]{#"
        while opens and blocks and blocks[-1][0] >= indent:
            blocks.pop()
        identity = "\n".join([*(head for _, head in blocks[:8]), code])
        seen[identity] += 1
        identities.append(f"{identity}\n{seen[identity]}")
        if opens:
            # Up to the parameters, so that a changed signature leaves the body alone.
            blocks.append((indent, code.partition("(")[0]))
    return identities


def number_fingerprints(findings: Iterable[FindingRecord]) -> None:
    """Tell different findings on one line apart: `<anchor>`, `<anchor>-2`, ..."""
    numbers_by_anchor: dict[str, dict[str, int]] = defaultdict(dict)
    for finding in sorted(findings, key=rank):
        anchor = anchor_of(finding.fingerprint)
        numbers = numbers_by_anchor[anchor]
        number = numbers.setdefault(finding.title, len(numbers) + 1)
        finding.fingerprint = anchor if number == 1 else f"{anchor}-{number}"
