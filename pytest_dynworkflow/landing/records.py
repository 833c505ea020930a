"""What is written down before the user's tree is changed, for repair and for undo."""

from __future__ import annotations

import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.landing.encoding import changes_from_json, pack, unpack
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.places import existing_state_folders, state_folder
from pytest_dynworkflow.project.outputs import make_state_folder
from pytest_dynworkflow.project.snapshot import Changes

# Undo reaches back this far. The newest run is kept whatever its size.
MOST_RUNS = 20
MOST_BYTES = 500 << 20
# A record holds whole files, with any secret in them, since undo must work whatever has changed.
_PRIVATE = 0o600


@dataclass(slots=True)
class LandingRecord:
    """One write of the user's tree. The names of its fields are stored."""

    workflow: str
    run: str
    steps: list[tuple[str, Changes]]
    """Each item's writes, in order."""
    contents: list[str] = field(default_factory=list)
    """Both sides of every step."""
    permissions: dict[str, int] = field(default_factory=dict)
    ledger: dict[str, str] = field(default_factory=dict)
    """The updates to the landing log, which are stored once the files are written."""

    @property
    def is_undo(self) -> bool:
        """Whether this takes edits back. No run is behind such a write."""
        return not self.run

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
        fields["steps"] = [(item, changes_from_json(changes)) for item, changes in fields["steps"]]
        return cls(**fields)

    def save(self, path: Path) -> None:
        scratch = path.with_name("scratch")
        scratch.touch(_PRIVATE)
        with scratch.open("wb") as file:
            file.write(pack({name: getattr(self, name) for name in self.__slots__}))
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)


class LandingRecords:
    """A project's records, which are in its state folder.

    A record is `*.pending` while its files are being written, and `*.landed` afterwards. It is
    `*.written` if a kill came after the last file, until its workflow's landing log has it.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def move_to_state_folder(self) -> None:
        """Move the finished records that lie in the project out of the reach of `git clean`."""
        for path in self._matching("*.landed"):
            if path.parent != state_folder(self._root, "landings"):
                folder = make_state_folder(self._root, "landings")
                (folder / "moving").touch(_PRIVATE)
                shutil.copyfile(path, folder / "moving")
                (folder / "moving").replace(folder / path.name)
                path.unlink()

    def begin(self, record: LandingRecord) -> Path:
        """Save a record as pending, and return its file."""
        folder = make_state_folder(self._root, "landings")
        name = f"{time.time_ns():020}-{_name_part(record.workflow)}-{_name_part(record.run)}"
        path = folder / f"{name}.pending"
        record.save(path)
        return path

    def pending(self) -> list[Path]:
        return self._matching("*.pending")

    def written(self, workflow: str) -> list[Path]:
        return self._matching(f"*-{_name_part(workflow)}-*.written")[::-1]

    def runs(self, workflow: str | None = None, run: str | None = None) -> list[list[Path]]:
        """Return the finished records of each run. Both lists have the newest first."""
        pattern = f"*-{_name_part(workflow)}-{_name_part(run)}.*"
        runs: dict[str, list[Path]] = {}
        for path in self._matching(pattern):
            if path.suffix != ".pending":
                runs.setdefault(path.stem.partition("-")[2], []).append(path)
        return list(runs.values())

    def trim(self) -> None:
        """Drop the records of runs that undo no longer reaches."""
        size = 0
        for number, paths in enumerate(self.runs()):
            size += sum(path.stat().st_size for path in paths)
            if number >= MOST_RUNS or (number and size > MOST_BYTES):
                for path in paths:
                    path.unlink()

    def _matching(self, pattern: str) -> list[Path]:
        """Return the records whose names match, the newest first."""
        folders = existing_state_folders(self._root, "landings")
        found = {path.name: path for folder in folders for path in folder.glob(pattern)}
        return [found[name] for name in sorted(found, reverse=True)]


def _name_part(key: str | None) -> str:
    """Return what stands for a workflow or a run in a record's name, or for any of them."""
    return "*" if key is None else digest(key)[:12]
