"""The form in which a probe is stored. The journal may be opened in another folder or machine."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass

from pytest_dynworkflow.agents.probes.commands import ShellCommand
from pytest_dynworkflow.agents.probes.queries import FileDigests, FileQuery
from pytest_dynworkflow.model.digests import digest

_VERSION = 1
_MOST_FILES = 100
_SEAL_LENGTH = 8


@dataclass(frozen=True, slots=True)
class StoredProbe:
    """An action, and what it gave: digests by file, or one digest of everything."""

    action: FileQuery | ShellCommand
    result: FileDigests | str

    @classmethod
    def of_query(cls, query: FileQuery, found: FileDigests) -> StoredProbe:
        """Return the probe for a query. It names the files that were found only if they are few."""
        if len(found) > _MOST_FILES:
            return cls(query, digest_of_all(found))
        return cls(query, found)

    def to_text(self) -> tuple[str, str]:
        """Return `Probe.how` and `Probe.result`."""
        if isinstance(self.action, FileQuery):
            how = _compact([_VERSION, "files", self.action.to_json()])
        else:
            how = _compact([_VERSION, "command", dataclasses.asdict(self.action)])
        return how, _compact([_seal(how, self.result), self.result])

    @classmethod
    def from_text(cls, how: str, result: str) -> StoredProbe:
        """Read `Probe.how` and `Probe.result`. Raises ValueError or TypeError."""
        version, kind, fields = json.loads(how)
        seal, found = json.loads(result)
        if version != _VERSION or seal != _seal(how, found):
            raise ValueError("the probe is of another version, or was altered")
        for name, value in dict(fields).items():
            if isinstance(value, list):
                fields[name] = tuple(value)
        if kind == "files":
            return cls(FileQuery(**fields), found)
        return cls(ShellCommand(**fields), found)


def digest_of_all(found: FileDigests) -> str:
    """Return one digest of all that a query found."""
    return digest(_compact(found))


def _seal(how: str, result: FileDigests | str) -> str:
    """Return a check value: a pattern with a secret masked in it would be another search."""
    return digest(how, _compact(result))[:_SEAL_LENGTH]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)
