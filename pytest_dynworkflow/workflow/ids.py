"""Makes the ids of items: readable, safe to paste, and from the value alone.

Answers and landed edits are stored under these ids, so the id of a value must never change. Only
where an id would show a secret is it made from the masked value.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.secrets import Mask

_MAX_PATH = 160
_MAX_LABEL = 60
_KEY_FIELDS = ("id", "key", "name")
_LABEL_FIELDS = (*_KEY_FIELDS, "path", "file", "url", "title")
# pytest splits node ids at `::`, `*` stands for items yet to be made, and `~` counts repeats.
_AWKWARD = re.compile(r"::|^\*$|~\d+$|^\s|\s$|##\[")
_NUMBERED = re.compile(r"(.+?)(?:~(\d+))?")


def item_id(value: str, mask: Mask) -> str:
    """Return the id for a value given as JSON text."""
    data = json.loads(value)
    if isinstance(data, str):
        if 0 < len(data) <= _MAX_PATH and data.isprintable() and not _AWKWARD.search(data):
            return mask(data)
    elif not isinstance(data, list | dict) and len(value) <= _MAX_LABEL:
        return mask(value)
    text = json.dumps(data, sort_keys=True)
    label = _label(data)
    # Masked before it is cut, since half a secret is not recognised.
    shown = mask(label)[:_MAX_LABEL]
    if shown != label[:_MAX_LABEL]:
        text = mask(text)
    checksum = digest(text)[:8]
    label = re.sub(r"[^\w./:-]+|::+", "_", shown).strip("_")
    return f"{label}-{checksum}" if label else checksum


def listed_ids(values: Sequence[str], mask: Mask) -> list[str]:
    """Return the ids for a whole source. A record whose key is unique in it goes by that key."""
    keys = [_record_key(value) for value in values]
    key_counts = Counter(keys)
    id_of_value = {}
    for value, key in zip(values, keys, strict=True):
        if key is not None and key_counts[key] == 1:
            id_of_value[value] = item_id(json.dumps(key), mask)
        else:
            id_of_value[value] = item_id(value, mask)

    # Values that differ and read alike, as 1 and "1" do, must not be told apart by their order.
    id_counts = Counter(id_of_value.values())
    for value, id in id_of_value.items():
        if id_counts[id] > 1:
            id_of_value[value] = f"{id}-{digest(value)[:8]}"
    return [id_of_value[value] for value in values]


def item_name(step: str, id: str | None, variant: str) -> str:
    """Return an item's name as pytest shows it, such as `review[app.py]`."""
    parts = [part for part in (id, variant) if part]
    if not parts:
        return step
    return f"{step}[{'-'.join(parts)}]"


class RepeatCounter:
    """A counter that tells equal values of one step apart: `a`, `a~2`, `a~3`."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def unique(self, id: str) -> str:
        """Count one more use of the id, and return it with that number."""
        self._seen[id] += 1
        return _numbered(id, self._seen[id])


class ResultIds:
    """The ids of a step whose values are another step's results, which arrive in any order.

    Equal results get `a`, `a~2`, `a~3`, whatever the order. Each id stays with the parent item that
    gave it in the last run, because answers and landed edits go by it.
    """

    def __init__(self, step: str, variant: str, earlier_parents: Mapping[str, str | None]) -> None:
        self._unclaimed: defaultdict[str, dict[str | None, list[int]]] = defaultdict(dict)
        """For each id and parent, the numbers that it had in the last run, highest first."""
        self._used: set[tuple[str, int]] = set()
        self._highest: Counter[str] = Counter()

        prefix, _, suffix = item_name(step, "\0", variant).partition("\0")
        earlier = []
        for name, parent in earlier_parents.items():
            if not name.startswith(prefix) or not name.endswith(suffix):
                continue
            if match := _NUMBERED.fullmatch(name[len(prefix) : -len(suffix)]):
                earlier.append((int(match[2] or 1), match[1], parent))
        for number, id, parent in sorted(earlier, key=lambda entry: -entry[0]):
            self._unclaimed[id].setdefault(parent, []).append(number)
            self._used.add((id, number))

    def claim(self, id: str, parent: str | None) -> str | None:
        """Take the id for a parent's result.

        Return None if that must wait, as another parent's id may yet turn out to be spare.
        """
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
        """Take `count` ids once every parent has ended: spare ones, lowest first, then new ones."""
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


def _first_field(record: dict[str, object], names: Sequence[str]) -> str | None:
    """Return the first of the names under which the record has a string or an integer."""
    for name in names:
        if isinstance(record.get(name), str | int):
            return name
    return None


def _record_key(value: str) -> object:
    if not value.startswith("{"):
        return None
    record = json.loads(value)
    field = _first_field(record, _KEY_FIELDS)
    return None if field is None else record[field]


def _label(data: object) -> str:
    """Return the part of a value that a person would know it by."""
    if isinstance(data, list):
        return "-".join(str(part) for part in data[:3] if isinstance(part, str | int))
    if not isinstance(data, dict):
        return str(data)
    field = _first_field(data, _LABEL_FIELDS)
    if field is None:
        return _label([data[name] for name in sorted(data)])
    if field in ("path", "file") and isinstance(data.get("line"), int):
        return f"{data[field]}:{data['line']}"
    return str(data[field])
