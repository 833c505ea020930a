"""The rule for which findings the baseline accepts."""

from __future__ import annotations

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord
from pytest_dynworkflow.project.locations import Location, exists
from pytest_dynworkflow.project.loose_paths import could_mean
from pytest_dynworkflow.reports.baseline import COMPARED_CHARACTERS, BaselineEntry, read_baseline
from pytest_dynworkflow.reports.fingerprints import (
    MOST_DRIFT,
    SourceFile,
    anchor_of,
    anchor_without_code,
)
from pytest_dynworkflow.reports.text import clip

# Two findings on one line are taken for one when they share this much of their keywords.
# Descriptions need more, as those of different findings are about the same code.
SAME_TITLE = 1 / 3
SAME_TEXT = 1 / 2

_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|[^\W\x00-\x7f]{1,2}")
_STOP_WORD = re.compile(
    r"a|an|the|and|or|but|not|no|is|are|was|be|been|has|have|do|does|can|could|may|might|will|"
    r"would|should|of|to|in|on|at|by|for|from|with|without|into|as|if|when|it|its|this|that|which|"
    r"so|than|then|there|here|use[sd]?|using|line|code|file|function|method|value|call(?:s|ed)?|"
    r"bug|error|issue|problem|possible|possibly|potential|missing|never|always|allows?|causes?|"
    r"unsafe|incorrect|wrong|new|old|finding"
)
# Stems that one wording of a title has and the next lacks.
_FILLER = frozenset({"via", "throu", "due", "becau", "vulne", "risk", "leads"})


@dataclass(frozen=True, slots=True)
class _EntryIndex:
    """A baseline's entries, ready to be looked up."""

    by_anchor: dict[str, list[BaselineEntry]]
    unplaced: list[BaselineEntry]
    """Those that were written with a path that names no file, such as a loosely spelt one."""


@dataclass(frozen=True, slots=True)
class _Match:
    """An entry that could accept a finding."""

    finding: FindingRecord
    entry: BaselineEntry
    drift: int
    similarity: float


def mark_accepted(
    path: Path,
    source: SourceFile,
    findings: Sequence[FindingRecord],
    earlier: Sequence[FindingRecord],
) -> None:
    """Let each entry accept the one finding in this file that is nearest and most like it.

    `earlier` are the findings in the file that the run has accepted so far.
    """
    try:
        stat = path.stat()
    except OSError:
        return
    entries = _read_entries(path, source.root, stat.st_mtime_ns, stat.st_size)
    matches = [
        match
        for finding in findings
        for match in _matches(finding, source, entries)
        if SEVERITIES.index(finding.severity) >= SEVERITIES.index(match.entry.severity)
        and not _is_taken(match, earlier)
    ]
    used_entries = set()
    accepted: dict[tuple[int, str, str], _Match] = {}
    for match in sorted(matches, key=_precedence):
        if id(match.entry) not in used_entries and _sameness(match.finding) not in accepted:
            used_entries.add(id(match.entry))
            accepted[_sameness(match.finding)] = match
    for finding in findings:
        if chosen := accepted.get(_sameness(finding)):
            finding.accepted = True
            finding.drift = chosen.drift
            if chosen.drift:
                # Code hosts keep their alert, and the next baseline keeps its line.
                finding.fingerprint = anchor_of(chosen.entry.fingerprint)


def _sameness(finding: FindingRecord) -> tuple[int, str, str]:
    """Return the key by which a finding that is reported twice is accepted twice."""
    return finding.line or 0, finding.title, finding.severity


def _precedence(match: _Match) -> tuple[object, ...]:
    return abs(match.drift), -match.similarity, *_sameness(match.finding)


@functools.lru_cache(maxsize=2)
def _read_entries(path: Path, root: Path, _modified: int, _size: int) -> _EntryIndex:
    """Read the file once for all the items of a run. Its time and size are the cache's key."""
    entries = _EntryIndex(defaultdict(list), [])
    for entry in read_baseline(path):
        anchor = anchor_of(entry.fingerprint)
        entries.by_anchor[anchor].append(entry)
        if anchor == anchor_without_code(entry.file, entry.line) and not exists(root, entry.file):
            entries.unplaced.append(entry)
    return entries


def _matches(finding: FindingRecord, source: SourceFile, entries: _EntryIndex) -> Iterator[_Match]:
    line = finding.line or 0
    for entry in _entries_at(finding.line, source, entries):
        similarity = _similarity(finding, entry, source.context(line))
        if similarity >= 1:
            yield _Match(finding, entry, 0, similarity)
    for near in range(line - MOST_DRIFT, line + MOST_DRIFT + 1):
        if near == line or not source.has(near) or not source.has(line):
            continue
        for entry in entries.by_anchor.get(source.anchor(near), []):
            if (
                _is_worded_alike(finding, entry)
                and not _names_other_code(finding, entry, source, near)
                and source.in_one_block(line, near)
            ):
                yield _Match(finding, entry, line - near, _similarity(finding, entry, ""))


def _entries_at(
    line: int | None, source: SourceFile, entries: _EntryIndex
) -> Iterator[BaselineEntry]:
    yield from entries.by_anchor.get(source.anchor(line or 0), [])
    here = Location(source.file, line)
    for entry in entries.unplaced:
        if entry.file != source.file and could_mean(
            Location(entry.file, entry.line), here, source.root
        ):
            yield entry


def _is_taken(match: _Match, earlier: Sequence[FindingRecord]) -> bool:
    """Return whether the entry has already accepted a finding on another line."""
    anchor = anchor_of(match.entry.fingerprint)
    return any(
        other.drift != match.drift
        and anchor_of(other.fingerprint) == anchor
        and _similarity(other, match.entry, "") >= 1
        for other in earlier
    )


def _similarity(finding: FindingRecord, entry: BaselineEntry, code: str) -> float:
    """Return how alike the two are worded. From 1 upwards, two on one line are the same."""
    if _has_same_title(finding, entry):
        return math.inf
    # Any two findings about one line repeat its names, so those say nothing.
    names = _keywords(code)

    def overlap(first: frozenset[str], second: frozenset[str]) -> float:
        ours = first - names
        theirs = second - names
        return len(ours & theirs) / max(1, min(len(ours), len(theirs)))

    titles = overlap(_keywords(finding.title), _keywords(entry.title))
    texts = overlap(_all_keywords(finding), _all_keywords(entry))
    return max(titles / SAME_TITLE, texts / SAME_TEXT)


def _is_worded_alike(finding: FindingRecord, entry: BaselineEntry) -> bool:
    """Return whether one says all that the other's title says. Two lines need that much."""
    if _has_same_title(finding, entry):
        return True
    ours = _keywords(finding.title) - _FILLER
    theirs = _keywords(entry.title) - _FILLER
    if len(ours & theirs) < 2:
        return False
    return ours <= _all_keywords(entry) or theirs <= _all_keywords(finding)


def _names_other_code(
    finding: FindingRecord, entry: BaselineEntry, source: SourceFile, entry_line: int
) -> bool:
    """Return whether the two speak of different names, each on its own line."""
    line = finding.line or 0
    only_here = _keywords(source.text(line)) - _keywords(source.text(entry_line))
    only_there = _keywords(source.text(entry_line)) - _keywords(source.text(line))
    ours = _all_keywords(finding) - _all_keywords(entry) - _keywords(source.context(entry_line))
    theirs = _all_keywords(entry) - _all_keywords(finding)
    if ours & only_here & _keywords(finding.title):
        return True
    return bool(ours & only_here and theirs & only_there)


def _has_same_title(finding: FindingRecord, entry: BaselineEntry) -> bool:
    return clip(finding.title, COMPARED_CHARACTERS).casefold() == entry.title.casefold()


def _all_keywords(finding: FindingRecord | BaselineEntry) -> frozenset[str]:
    return _keywords(f"{finding.title} {finding.description}")


@functools.lru_cache(maxsize=4096)
def _keywords(text: str) -> frozenset[str]:
    """Return the stems of the words that carry meaning."""
    words = (word.lower() for word in _WORD.findall(text[:COMPARED_CHARACTERS]))
    return frozenset(word[:5] for word in words if not _STOP_WORD.fullmatch(word))
