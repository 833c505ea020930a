"""Item ids: readable, safe to paste, and made from the value alone."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence

from pytest_dynworkflow.model.digests import digest

_MAX_PATH = 160
_MAX_LABEL = 60
_LABEL_KEYS = ("id", "key", "name", "path", "file", "url", "title")
# pytest splits node ids at `::`, `*` stands for items yet to be made, and `~` counts repeats.
_AWKWARD = re.compile(r"::|^\*$|~\d+$|^\s|\s$|##\[")
_NUMBERED = re.compile(r"(.+?)(?:~(\d+))?")


def item_id(value: str) -> str:
    """The id for a value given as JSON text."""
    data = json.loads(value)
    if isinstance(data, str):
        if 0 < len(data) <= _MAX_PATH and data.isprintable() and not _AWKWARD.search(data):
            return data
    elif not isinstance(data, list | dict) and len(value) <= _MAX_LABEL:
        return value
    mark = digest(json.dumps(data, sort_keys=True))[:8]
    label = re.sub(r"[^\w./:-]+|::+", "_", _label(data)[:_MAX_LABEL]).strip("_")
    return f"{label}-{mark}" if label else mark


def listed_ids(values: Sequence[str]) -> list[str]:
    """Ids for a whole source at once. A record whose key is unique in it goes by that key."""
    keys = [_key(value) for value in values]
    uses = Counter(keys)
    ids = {
        value: item_id(json.dumps(key) if key is not None and uses[key] == 1 else value)
        for value, key in zip(values, keys, strict=True)
    }
    # Values that differ and read alike, as 1 and "1" do, must not be told apart by their order.
    alike = Counter(ids.values())
    return [
        ids[value] if alike[ids[value]] == 1 else f"{ids[value]}-{digest(value)[:8]}"
        for value in values
    ]


def item_name(step: str, id: str | None, variant: str) -> str:
    parts = [part for part in (id, variant) if part]
    return f"{step}[{'-'.join(parts)}]" if parts else step


class RepeatCounter:
    """Tells equal values of one step apart: `a`, `a~2`, `a~3`."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def unique(self, id: str) -> str:
        self._seen[id] += 1
        return _numbered(id, self._seen[id])


class ResultIds:
    """The same for results of another step, which arrive in any order.

    Equal results have one set of ids, whatever the order. Each id then stays with the parent that
    had it, because answers and landed edits go by it.
    """

    def __init__(self, step: str, variant: str, earlier_parents: Mapping[str, str | None]) -> None:
        start, _, end = item_name(step, "\0", variant).partition("\0")
        self._unclaimed: defaultdict[str, dict[str | None, list[int]]] = defaultdict(dict)
        self._used: set[tuple[str, int]] = set()
        self._highest: Counter[str] = Counter()
        earlier = [
            (_NUMBERED.fullmatch(name[len(start) : -len(end)]), parent)
            for name, parent in earlier_parents.items()
            if name.startswith(start) and name.endswith(end)
        ]
        found = [(int(match[2] or 1), match[1], parent) for match, parent in earlier if match]
        for number, id, parent in sorted(found, key=lambda entry: -entry[0]):
            self._unclaimed[id].setdefault(parent, []).append(number)
            self._used.add((id, number))

    def claim(self, id: str, parent: str | None) -> str | None:
        """None while another parent's id may yet turn out to be spare."""
        owners = self._unclaimed.get(id)
        if not owners:
            return self._new(id)
        if parent not in owners:
            return None
        number = owners[parent].pop()
        if not owners[parent]:
            del owners[parent]
        return _numbered(id, number)

    def inherit(self, id: str, count: int, reserved: Container[str | None]) -> list[str]:
        """Once every parent has ended: the spare ids, lowest first, and then new ones."""
        owners = self._unclaimed.pop(id)
        spare = sorted(n for owner in owners if owner not in reserved for n in owners[owner])
        ids = [_numbered(id, number) for number in spare[:count]]
        return ids + [self._new(id) for _ in range(count - len(ids))]

    def _new(self, id: str) -> str:
        number = self._highest[id] + 1
        while (id, number) in self._used:
            number += 1
        self._highest[id] = number
        return _numbered(id, number)


def _numbered(id: str, number: int) -> str:
    return id if number == 1 else f"{id}~{number}"


def _key(value: str) -> str | int | None:
    data = json.loads(value) if value.startswith("{") else {}
    return next(
        (data[k] for k in ("id", "key", "name") if isinstance(data.get(k), str | int)), None
    )


def _label(data: object) -> str:
    if isinstance(data, dict):
        key = next((key for key in _LABEL_KEYS if isinstance(data.get(key), str | int)), None)
        if key is None:
            return _label([data[name] for name in sorted(data)])
        line = data.get("line") if key in ("path", "file") else None
        return f"{data[key]}:{line}" if isinstance(line, int) else str(data[key])
    if isinstance(data, list):
        return "-".join(str(part) for part in data[:3] if isinstance(part, str | int))
    return str(data)
