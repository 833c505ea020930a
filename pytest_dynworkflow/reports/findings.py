"""What makes a finding the same one in another run, and the baseline of accepted findings."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import SEVERITIES, FindingRecord
from pytest_dynworkflow.reports.records import FORMAT_VERSION, replace_file
from pytest_dynworkflow.reports.source import project_path, read_lines
from pytest_dynworkflow.reports.text import clip, to_bytes

DEFAULT_BASELINE = Path(".dynamic-workflows", "baseline.json")
# Two findings on one line are taken for one when they share this much of their telling words.
# Descriptions need more, as those of different findings are about the same code.
SAME_TITLE = 1 / 3
SAME_TEXT = 1 / 2
COMPARED_CHARACTERS = 600

_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|[^\W\x00-\x7f]{1,2}")
_FILLER = re.compile(
    r"a|an|the|and|or|but|not|no|is|are|was|be|been|has|have|do|does|can|could|may|might|will|"
    r"would|should|of|to|in|on|at|by|for|from|with|without|into|as|if|when|it|its|this|that|which|"
    r"so|than|then|there|here|use[sd]?|using|line|code|file|function|method|value|call(?:s|ed)?|"
    r"bug|error|issue|problem|possible|possibly|potential|missing|never|always|allows?|causes?|"
    r"unsafe|incorrect|wrong|new|old|finding"
)


def rank(finding: FindingRecord) -> tuple[int, str, int, str]:
    """Worst first, then by place."""
    return SEVERITIES.index(finding.severity), finding.file, finding.line or 0, finding.title


def anchor_of(finding: FindingRecord) -> str:
    """The part of a fingerprint that all findings on one line share."""
    return finding.fingerprint.partition("-")[0]


def _line_identities(lines: list[str]) -> list[str]:
    """Each line's text and enclosing blocks, and its rank among the lines with the same two."""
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
    titles: dict[str, dict[str, int]] = defaultdict(dict)
    for finding in sorted(findings, key=rank):
        anchor = anchor_of(finding)
        number = titles[anchor].setdefault(finding.title, len(titles[anchor]) + 1)
        finding.fingerprint = anchor if number == 1 else f"{anchor}-{number}"


def identify(root: Path, findings: list[FindingRecord], baseline: Path | None) -> None:
    """Set `fingerprint` and `accepted`, and tidy `file`. A missing baseline accepts nothing."""
    by_file: dict[str, list[FindingRecord]] = defaultdict(list)
    for finding in findings:
        finding.file = project_path(root, finding.file)
        by_file[finding.file].append(finding)
    accepted = _accepted_by_anchor(baseline) if baseline and findings else {}
    for file, in_file in by_file.items():
        lines = read_lines(root, file)
        identities = _line_identities(lines[: max(0, *(f.line or 0 for f in in_file))])
        by_line: dict[int, list[FindingRecord]] = defaultdict(list)
        for finding in in_file:
            by_line[finding.line or 0].append(finding)
        for line, on_line in by_line.items():
            exists = 0 < line <= len(identities)
            identity = identities[line - 1] if exists else str(line)
            anchor = hashlib.sha256(to_bytes(f"{file}\n{identity}")).hexdigest()[:32]
            for finding in on_line:
                finding.fingerprint = anchor
            _accept(on_line, accepted.get(anchor, []), f"{file} {identity if exists else ''}")
    number_fingerprints(findings)


@functools.lru_cache(maxsize=4096)
def _telling_words(text: str) -> frozenset[str]:
    words = (word.lower() for word in _WORD.findall(text[:COMPARED_CHARACTERS]))
    return frozenset(word[:5] for word in words if not _FILLER.fullmatch(word))


def _likeness(new: FindingRecord, old: FindingRecord, code: str) -> float:
    """From 1 upwards, the two are the same finding."""
    if clip(new.title, COMPARED_CHARACTERS).casefold() == old.title.casefold():
        return math.inf
    # Any two findings about one line repeat its names, so those say nothing.
    names = _telling_words(code)

    def overlap(first: str, second: str) -> float:
        ours, theirs = _telling_words(first) - names, _telling_words(second) - names
        return len(ours & theirs) / max(1, min(len(ours), len(theirs)))

    whole = overlap(f"{new.title} {new.description}", f"{old.title} {old.description}")
    return max(overlap(new.title, old.title) / SAME_TITLE, whole / SAME_TEXT)


def _accept(findings: list[FindingRecord], entries: list[FindingRecord], code: str) -> None:
    """Each entry accepts the one finding that is most like it and no more severe."""
    pairs = [
        (-_likeness(finding, entry, code), finding.title, finding.severity, index)
        for finding in findings
        for index, entry in enumerate(entries)
        if SEVERITIES.index(finding.severity) >= SEVERITIES.index(entry.severity)
    ]
    used, matched = set(), set()
    for unlikeness, title, severity, index in sorted(pairs):
        if -unlikeness >= 1 and index not in used and (title, severity) not in matched:
            used.add(index)
            matched.add((title, severity))
    for finding in findings:
        finding.accepted = (finding.title, finding.severity) in matched


def _accepted_by_anchor(path: Path) -> dict[str, list[FindingRecord]]:
    try:
        stat = path.stat()
    except OSError:
        return {}
    return _index_baseline(path, stat.st_mtime_ns, stat.st_size)


@functools.lru_cache(maxsize=2)
def _index_baseline(path: Path, _modified: int, _size: int) -> dict[str, list[FindingRecord]]:
    by_anchor: dict[str, list[FindingRecord]] = {}
    for entry in _read_baseline(path):
        by_anchor.setdefault(anchor_of(entry), []).append(entry)
    return by_anchor


def _read_baseline(path: Path) -> list[FindingRecord]:
    def broken(problem: str) -> SetupError:
        return SetupError(
            f"baseline {path}: {problem}. Repair it, or delete it and run `dynworkflow baseline`."
        )

    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise broken(f"cannot be read as JSON ({error})") from None
    if not isinstance(document, dict) or not isinstance(document.get("findings"), list):
        raise broken('expected an object with "version" and a list of "findings"')
    if document.get("version") != FORMAT_VERSION:
        raise broken(f"it has version {document.get('version')!r}; this release reads version 1")
    entries = []
    for number, entry in enumerate(document["findings"], 1):
        for key in ("fingerprint", "severity", "file", "title"):
            if not isinstance(entry, dict) or not isinstance(entry.get(key), str):
                raise broken(f'finding {number} needs a string "{key}"')
        if entry["severity"] not in SEVERITIES:
            choices = ", ".join(SEVERITIES)
            raise broken(f"finding {number} has severity {entry['severity']!r}; valid: {choices}")
        entries.append(_from_entry(entry))
    return entries


def _from_entry(entry: dict[str, object]) -> FindingRecord:
    line = entry.get("line")
    return FindingRecord(
        severity=SEVERITIES[SEVERITIES.index(entry["severity"])],
        file=str(entry["file"]),
        line=line if isinstance(line, int) else None,
        title=clip(str(entry["title"]), COMPARED_CHARACTERS),
        description=clip(str(entry.get("description", "")), COMPARED_CHARACTERS),
        fingerprint=str(entry["fingerprint"]),
    )


def check_baseline(path: Path) -> None:
    """Raise SetupError if the file exists and is not a valid baseline."""
    _read_baseline(path)


def write_baseline(run_folder: Path, path: Path) -> int:
    """Accept the findings of the run in `run_folder`, and return how many it reported.

    An entry is dropped only by a run that looked for it again: a complete one of the same
    workflow, with the same settings.
    """
    try:
        run = json.loads((run_folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise SetupError(f"no run to take findings from ({error}); run a workflow first") from None
    if run.get("version") != FORMAT_VERSION or run["ended"] is None:
        raise SetupError(f"the run in {run_folder} has not finished; let it end, or run it again")
    found = [_from_entry(entry) for entry in run["findings"]]
    reported = {(anchor_of(finding), finding.title) for finding in found}
    # A param() inside a step is known only from the command line.
    given = sorted(word for word in run["rerun_options"] if word.startswith("--wf-set="))
    settings = digest(json.dumps(run["params"], sort_keys=True), *given)[:8]
    ours = {"workflow": run["workflow"], "settings": settings}
    whole = run["complete"] and not run["changed_only"]
    listed = [(finding, ours) for finding in found]
    if earlier := _read_baseline(path):
        for entry, fields in zip(earlier, json.loads(path.read_bytes())["findings"], strict=True):
            origin = {key: fields.get(key) for key in ours}
            gone = whole and origin == ours and entry.file not in run["left_out"]
            again = (anchor_of(entry), entry.title) in reported
            if not gone and not (again and origin["workflow"] == run["workflow"]):
                listed.append((entry, origin))
    listed.sort(key=lambda pair: (pair[0].file, pair[0].line or 0, pair[0].title))
    keys = ("file", "line", "severity", "title", "description", "fingerprint")
    entries = [{key: getattr(finding, key) for key in keys} | origin for finding, origin in listed]
    text = json.dumps({"version": FORMAT_VERSION, "findings": entries}, indent=2) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, [text.encode("ascii")])
    except OSError as error:
        raise SetupError(f"cannot write the baseline {path}: {error}") from None
    return len(found)
