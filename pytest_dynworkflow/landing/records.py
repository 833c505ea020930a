"""What is written down before the user's tree is changed, for repair and for undo."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.landing.packing import changes_from, pack, unpack
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.places import LANDINGS
from pytest_dynworkflow.project.hiding import hide_from_git
from pytest_dynworkflow.workspace.objects import Changes

# Undo reaches back this far. The newest run is kept whatever its size.
MOST_RUNS = 20
MOST_BYTES = 500 << 20


@dataclass(slots=True)
class LandingRecord:
    """One write of the tree."""

    workflow: str
    run: str
    steps: list[tuple[str, Changes]]
    """Each item's writes, in order."""
    contents: list[str] = field(default_factory=list)
    """Both sides of every step."""
    permissions: dict[str, int] = field(default_factory=dict)
    ledger: dict[str, str] = field(default_factory=dict)
    """What goes into the ledger once the files are written, as Latin-1."""

    @property
    def changes(self) -> Changes:
        """The sum of the steps."""
        total: Changes = {}
        for _, changes in self.steps:
            for path, (before, after) in changes.items():
                total[path] = total.get(path, (before, after))[0], after
        return {path: sides for path, sides in total.items() if sides[0] != sides[1]}

    @classmethod
    def load(cls, path: Path) -> LandingRecord:
        fields = unpack(path.read_bytes(), str(path))
        fields["steps"] = [(item, changes_from(changes)) for item, changes in fields["steps"]]
        return cls(**fields)

    def save(self, path: Path) -> None:
        scratch = path.with_name("scratch")
        with scratch.open("wb") as file:
            file.write(pack({name: getattr(self, name) for name in self.__slots__}))
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)


class LandingRecords:
    """A record is `*.pending` while its files are being written, and `*.landed` afterwards.

    It is `*.written` if a kill came after the last file, until its workflow's ledger has it.
    """

    def __init__(self, root: Path) -> None:
        self.folder = root / LANDINGS

    def begin(self, record: LandingRecord) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        hide_from_git(self.folder.parent)
        name = f"{time.time_ns():020}-{digest(record.workflow)[:12]}-{digest(record.run)[:12]}"
        path = self.folder / f"{name}.pending"
        record.save(path)
        return path

    def pending(self) -> list[Path]:
        return sorted(self.folder.glob("*.pending"), reverse=True)

    def written(self, workflow: str) -> list[Path]:
        return sorted(self.folder.glob(f"*-{digest(workflow)[:12]}-*.written"))

    def runs(self, workflow: str | None = None, run: str | None = None) -> list[list[Path]]:
        """The finished records of each run. Newest first, in both lists."""
        keys = ("*" if key is None else digest(key)[:12] for key in (workflow, run))
        runs: dict[str, list[Path]] = {}
        for path in sorted(self.folder.glob(f"*-{'-'.join(keys)}.*"), reverse=True):
            if path.suffix != ".pending":
                runs.setdefault(path.stem.partition("-")[2], []).append(path)
        return list(runs.values())

    def trim(self) -> None:
        size = 0
        for number, paths in enumerate(self.runs()):
            size += sum(path.stat().st_size for path in paths)
            if number >= MOST_RUNS or (number and size > MOST_BYTES):
                for path in paths:
                    path.unlink()
