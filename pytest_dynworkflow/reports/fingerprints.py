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
from pathlib import Path

from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord
from pytest_dynworkflow.reports.source import read_lines
from pytest_dynworkflow.reports.text import spell_out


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


def set_anchors(root: Path, findings: Iterable[FindingRecord]) -> dict[str, str]:
    """Set each fingerprint to the finding's anchor. Return the code that each anchor stands for."""
    by_file: dict[str, list[FindingRecord]] = defaultdict(list)
    for finding in findings:
        by_file[finding.file].append(finding)
    code_by_anchor = {}
    for file, in_file in by_file.items():
        last_line = max(0, *(finding.line or 0 for finding in in_file))
        identities = _line_identities(read_lines(root, file)[:last_line])
        for finding in in_file:
            line = finding.line or 0
            if 0 < line <= len(identities):
                code = f"{file}\n{identities[line - 1]}"
                finding.fingerprint = anchor_for(code)
            else:
                code = file
                finding.fingerprint = anchor_for(f"{file}\n{line}")
            code_by_anchor[finding.fingerprint] = code
    return code_by_anchor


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
